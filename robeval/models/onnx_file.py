"""Reads an ONNX file with its weights and its metadata."""

import hashlib
from pathlib import Path, PurePosixPath

import onnx
from google.protobuf.message import DecodeError
from onnx.external_data_helper import ExternalDataInfo, _get_all_tensors, uses_external_data

from robeval.models.metadata.description import Description
from robeval.models.metadata.embedded import from_properties
from robeval.spec import limits
from robeval.spec.errors import InputError


def read_onnx(path: Path) -> tuple[onnx.ModelProto, str, tuple[Path, ...]]:
    """The model, a hash that covers weights kept in side files, and those files."""
    content = path.read_bytes()
    try:
        model = onnx.load_model_from_string(content)
    except DecodeError:
        model = onnx.ModelProto()
    if not model.graph.node:
        raise InputError(f"{path} is not an ONNX or TorchScript model, or it is cut off.")
    digest, size, side_files = hashlib.sha256(content), len(content), set()
    # onnx.load refuses side files that are symlinks, as those in a Hugging Face cache are.
    for tensor in filter(uses_external_data, _get_all_tensors(model)):
        weights = _side_weights(info := ExternalDataInfo(tensor), path)
        side_files.add(path.parent / info.location)
        size += len(weights)
        limits.require_within(size, limits.MODEL_BYTES, f"The size in bytes of {path} with its weights")
        digest.update(weights)
        tensor.raw_data = weights
        tensor.ClearField("data_location")
        tensor.ClearField("external_data")
    return model, digest.hexdigest(), tuple(side_files)


def _side_weights(info: ExternalDataInfo, model: Path) -> bytes:
    location = PurePosixPath(info.location)
    if location.is_absolute() or ".." in location.parts:
        raise InputError(f"{model} points to weights outside its folder ({location}), which is refused.")
    try:
        with (model.parent / location).open("rb") as file:
            file.seek(info.offset or 0)
            weights = file.read(info.length or -1)
    except OSError as error:
        raise InputError(
            f"{model} keeps its weights in {location}, which must lie beside it: {error.strerror}."
        ) from None
    if len(weights) < (info.length or 0):
        raise InputError(f"{location}, which holds the weights of {model}, is cut off.")
    return weights


def description_of(model: onnx.ModelProto) -> Description:
    described = from_properties({entry.key: entry.value for entry in model.metadata_props})
    # The last are the whole model's: one-vs-rest has earlier ones for each of its parts.
    for attribute in (attribute for node in reversed(model.graph.node) for attribute in node.attribute):
        if attribute.name.startswith("classlabels_"):
            names = [name.decode() for name in attribute.strings] or [str(number) for number in attribute.ints]
            return described._replace(class_names=names)
    return described
