"""A hardened file says which job made it, so that the same command can carry on after an interruption."""

import hashlib
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from robeval.setup.subject import Subject
from robeval.spec import VERSION
from robeval.spec.errors import InputError
from robeval.spec.settings import Hardening, Settings

_MARK = "Hardened by robeval, job "


def snapshot_path(output: Path, accuracy: int) -> Path:
    return output.with_stem(f"{output.stem}-{accuracy}")


def mark_of(training: Subject, options: Hardening, settings: Settings) -> str:
    classifier, runtime = training.classifier, training.classifier.runtime
    job = [
        [VERSION, runtime.sha256, runtime.head, classifier.form, classifier.recipe],
        [training.dataset.sha256(), training.classes],
        [options.model_dump(exclude={"output", "test_data", "test_labels"}), settings.layer, settings.seed],
    ]
    return _MARK + hashlib.sha256(repr(job).encode()).hexdigest()[:16]


def marked(model: onnx.ModelProto, mark: str) -> bytes:
    model.doc_string = f"{model.doc_string}\n{mark}".lstrip()
    return model.SerializeToString()


def require_own_files(options: Hardening, mark: str = _MARK) -> None:
    """Whatever lies where the job would write must bear its mark; before that is known, any job's."""
    for path in (options.output, *(snapshot_path(options.output, accuracy) for accuracy in options.snapshots)):
        if path.exists() and not _last_note(path).startswith(mark):
            raise InputError(f"{path} exists, and harden overwrites nothing. Give another --output.")


def _last_note(path: Path) -> str:
    try:
        return onnx.load_model_from_string(path.read_bytes()).doc_string.rpartition("\n")[2]
    except (OSError, DecodeError):
        return ""
