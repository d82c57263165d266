"""Notices input files that change during a run, whose result would then be taken for that of the new ones."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from robeval.spec.errors import ChangedError


class Stamps(dict[Path, tuple[int, int] | None]):
    """The size and the modification time of each file."""

    @classmethod
    def of(cls, *sources: Any) -> "Stamps":
        """Of those sources that name files."""
        paths = (Path(source).absolute() for source in sources if isinstance(source, str | Path))
        return cls({path: stamp for path in paths if (stamp := _stamp(path))})

    def require_unchanged(self) -> None:
        if any(_stamp(path) != stamp for path, stamp in self.items()):
            raise ChangedError("The model or the data")


def _stamp(path: Path) -> tuple[int, int] | None:
    with suppress(OSError, ValueError):
        if path.is_file():
            status = path.stat()
            return status.st_size, status.st_mtime_ns
    return None
