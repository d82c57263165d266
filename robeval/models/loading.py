"""Tells model formats apart by their content, before anything in them is loaded."""

import hashlib
import zipfile
from pathlib import Path, PurePosixPath
from typing import Any

from robeval.models.metadata.side_files import from_side_files
from robeval.models.runtime import Runtime
from robeval.spec import limits
from robeval.spec.errors import InputError

_HOW_TO_EXPORT = (
    "Build the model in Python, load its weights, and export it: "
    "torch.onnx.export(model.eval(), (torch.zeros(1, 3, HEIGHT, WIDTH),), 'model.onnx')"
)
_OTHER_FORMATS = {
    ".h5": "Keras",
    ".keras": "Keras",
    ".pb": "TensorFlow",
    ".tflite": "TensorFlow Lite",
    ".safetensors": "weights-only",
    ".engine": "TensorRT",
    ".mlmodel": "Core ML",
}


def open_model(model: Any, *, trust: bool = False, provider: str = "auto") -> Runtime:
    runtime = _runtime_of(model, trust, provider)
    own = runtime.description
    if isinstance(model, str | Path) and not own.recipe and (beside := from_side_files(Path(model))):
        runtime.description = beside._replace(class_names=own.class_names or beside.class_names)
    return runtime


def _runtime_of(model: Any, trust: bool, provider: str) -> Runtime:
    kind = model_format(Path(model)) if isinstance(model, str | Path) else "module"
    if kind == "onnx":
        from robeval.models.onnx_file import read_onnx
        from robeval.models.onnx_runtime import OnnxRuntime

        graph, sha256, side_files = read_onnx(Path(model))
        return OnnxRuntime(graph, Path(model).name, sha256, provider, side_files)
    if provider == "cuda":
        raise InputError("--provider cuda is for ONNX files. A torch model uses the GPU through --device cuda.")
    from robeval.models.torch_runtime import TorchRuntime

    return TorchRuntime(model, kind, trust)


def file_hash(path: Path) -> str:
    """Without running the model, or importing torch."""
    if model_format(path) == "onnx":
        from robeval.models.onnx_file import read_onnx

        return read_onnx(path)[1]
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def model_format(path: Path) -> str:
    try:
        with path.open("rb") as file:
            start = file.read(64)
    except OSError as error:
        raise InputError(f"Cannot read the model {path}: {error.strerror}.") from None
    limits.require_within(path.stat().st_size, limits.MODEL_BYTES, f"The size in bytes of {path}")
    if not start:
        raise InputError(f"{path} is empty.")
    if start.startswith(b"version https://git-lfs"):
        raise InputError(f"{path} is a Git LFS pointer, not the model. Fetch the model with: git lfs pull")
    if start[4:8] == b"ORTM":
        raise InputError(
            f"{path} is in onnxruntime's ORT format, which keeps no graph that robeval can differentiate. Give the "
            ".onnx file that it was converted from."
        )
    if start.startswith(b"PK"):
        return _zip_format(path)
    if start.startswith(b"\x80"):
        raise _pickle_refusal(path)
    if path.suffix.lower() in _OTHER_FORMATS:
        raise _format_refusal(path)
    return "onnx"


def _zip_format(path: Path) -> str:
    try:
        with zipfile.ZipFile(path) as archive:
            entries = {PurePosixPath(name).name for name in archive.namelist()}
    except zipfile.BadZipFile:
        raise InputError(f"{path} is cut off or damaged. Copy or export it again.") from None
    if "archive_format" in entries:
        return "pt2"
    if "constants.pkl" in entries:
        return "torchscript"
    raise _pickle_refusal(path) if "data.pkl" in entries else _format_refusal(path)


def _pickle_refusal(path: Path) -> InputError:
    return InputError(f"{path} is a pickle (a state_dict or a saved module), which is never loaded. {_HOW_TO_EXPORT}")


def _format_refusal(path: Path) -> InputError:
    kind = _OTHER_FORMATS.get(path.suffix.lower(), "zip")
    return InputError(f"{path} is a {kind} file. robeval reads ONNX, TorchScript and .pt2: export the model to ONNX.")
