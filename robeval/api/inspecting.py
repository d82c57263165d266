"""What robeval understands of a model and its data, shown or written down."""

import tomllib
from pathlib import Path
from typing import Any

from robeval.api import SILENT
from robeval.gating.proposal import settings_text, thresholds_text
from robeval.gating.refusals import require_trusted
from robeval.runs.files import write_atomically
from robeval.runs.inspection import Inspection
from robeval.runs.run import Run, saved_run
from robeval.spec.config import DEFAULT_FILE, load_settings
from robeval.spec.errors import InputError
from robeval.spec.progress import Progress


def inspect(model: Any = None, *, progress: Progress = SILENT, **options: Any) -> Inspection:
    """Writes nothing."""
    from robeval.engine.inspection import inspect_subject

    return inspect_subject(load_settings(model=model, **options), progress)


def init(subject: Any, *, output: str | Path | None = None, progress: Progress = SILENT, **options: Any) -> Path:
    """Writes `robeval.toml` for a model. From a run, it also proposes thresholds, or adds them to the existing file."""
    path = Path(output or DEFAULT_FILE)
    if run := saved_run(subject):
        text = _with_thresholds(run, path)
    elif path.exists():
        raise InputError(f"{path} exists, and robeval does not overwrite it. Edit it, or give --output another name.")
    else:
        found = inspect(subject, progress=progress, **options)
        text = settings_text(found.info, path.parent, found.in_words())
    write_atomically(path, text)
    return path


def _with_thresholds(run: Run, path: Path) -> str:
    require_trusted(run, accept_inferred=not path.exists())
    if not path.exists():
        return settings_text(run.info, path.parent, {}) + thresholds_text(run)
    existing, model = load_settings(path), run.info.model.path
    if existing.model and model and Path(existing.model).resolve() != Path(model).resolve():
        raise InputError(f"{path} is for {existing.model}, and this run is of {model}. Give --output another name.")
    text = path.read_text(encoding="utf-8-sig")
    if {"min", "max"} & {key.lower() for key in tomllib.loads(text)}:
        raise InputError(
            f"{path} has thresholds, and robeval does not overwrite them. It proposes:\n{thresholds_text(run)}"
        )
    return text.rstrip("\n") + "\n" + thresholds_text(run)
