"""Metadata inside a model file: ONNX's standard keys, Ultralytics' and Paddle's."""

import ast
import io
import json
import zipfile
from contextlib import suppress
from dataclasses import replace
from typing import Any

from robeval.models.metadata.description import Description, described, size_of
from robeval.spec import limits
from robeval.spec.classes import names_from_document
from robeval.spec.recipes import RECIPES, Recipe

_PIXEL_RANGES = {"nominalrange_0_255": "byte", "normalized_0_1": "unit", "normalized_1_1": "signed"}
_CLASS_KEYS = ("classes", "class_names", "labels", "names", "id2label")
_UNREADABLE = (ValueError, SyntaxError, TypeError, AttributeError, LookupError, MemoryError, RecursionError)


def from_properties(properties: dict[str, str]) -> Description:
    """Each value is text: JSON, a Python literal as Ultralytics writes it, or a plain list."""
    metadata = {key.lower(): text for key, text in properties.items() if len(text) <= limits.METADATA_BYTES}
    return described("its metadata", lambda: _description(metadata))._replace(class_names=_class_names(metadata))


def from_torchscript(content: bytes) -> Description:
    """Ultralytics keeps the same keys as JSON, in an extra file."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive, suppress(*_UNREADABLE):
        for entry in archive.infolist():
            if entry.filename.endswith("/extra/config.txt") and entry.file_size <= limits.METADATA_BYTES:
                return from_properties({key: str(value) for key, value in json.loads(archive.read(entry)).items()})
    return Description()


def _description(metadata: dict[str, str]) -> Description:
    if metadata.get("task") == "classify" and "imgsz" in metadata:  # Ultralytics' classify_transforms
        sides = _literal(metadata["imgsz"])
        height, width = size_of(*sides) if isinstance(sides, list | tuple) else size_of(sides, sides)
        return Description(size=(height, width), recipe=Recipe(resize="crop" if height == width else "stretch"))
    bgr = metadata.get("image.bitmappixelformat", "").lower().startswith("bgr")
    name = _PIXEL_RANGES.get(metadata.get("image.nominalpixelrange", "").lower())
    return Description(recipe=replace(RECIPES[name], bgr=bgr) if name else None, bgr=bgr)


def _class_names(metadata: dict[str, str]) -> list[str] | None:
    for text in (metadata[key] for key in _CLASS_KEYS if key in metadata):
        with suppress(*_UNREADABLE):
            return names_from_document(_literal(text))
        return [name.strip() for name in text.split(",")]
    return metadata["character"].splitlines() if "character" in metadata else None  # in conversions from Paddle


def _literal(text: str) -> Any:
    try:
        return ast.literal_eval(text)
    except _UNREADABLE:
        raise ValueError("no literal") from None
