"""A gate that is refused, crashes or is killed leaves no earlier verdict for CI to show in its place."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from robeval.report.ci import append_github_error, write_junit_error
from robeval.report.pages import PAGE, renew_run_page
from robeval.runs.record import RECORD, VERDICT
from robeval.runs.run import Run
from robeval.spec.config import gate_paths
from robeval.spec.errors import RobevalError


@dataclass(frozen=True)
class Outputs:
    """Where a gate would leave its verdict."""

    junit: Path | None
    folder: Path | None

    @classmethod
    def of(cls, subject: Any, options: dict[str, Any]) -> "Outputs":
        paths = gate_paths(options)
        named = subject.folder if isinstance(subject, Run) else subject
        folder = Path(named) if isinstance(named, str | Path) and Path(named).is_dir() else paths.get("out")
        return cls(paths.get("junit"), folder if folder and (folder / RECORD).exists() else None)

    @contextmanager
    def withdrawn(self) -> Iterator[None]:
        """The old verdict goes first, since nothing runs after a kill."""
        self._withdraw("The gate did not finish.")
        try:
            yield
        except RobevalError as error:
            self.refuse(str(error))
            raise
        except BaseException as error:  # its text could hold an image's name
            self.refuse(f"The gate did not finish: {type(error).__name__}.")
            raise
        self._restore_page()

    def refuse(self, message: str) -> None:
        with suppress(OSError):  # the first fault is the one to report
            self._withdraw(message)
            append_github_error(message)
        self._restore_page()

    def _withdraw(self, message: str) -> None:
        if self.junit:
            write_junit_error(message, self.junit)
        if self.folder and (self.folder / VERDICT).exists():
            (self.folder / PAGE).unlink(missing_ok=True)
            (self.folder / VERDICT).unlink()

    def _restore_page(self) -> None:
        """Where the folder has had a report, with whatever verdict it now holds."""
        if self.folder and (self.folder / "tables").exists():
            with suppress(RobevalError, OSError):  # an unfinished run has no report
                renew_run_page(Run(self.folder))
