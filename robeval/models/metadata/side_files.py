"""The files that timm, Hugging Face's transformers and PaddleX save beside a model."""

import json
import math
import re
from pathlib import Path
from typing import Any

import yaml

from robeval.models.metadata.description import Description, UnusableError, described, recipe_of, size_of
from robeval.spec import limits
from robeval.spec.classes import names_from_document
from robeval.spec.recipes import RECIPES

_PROCESSOR, _CONFIG, _PADDLE = "preprocessor_config.json", "config.json", "inference.yml"
_PILLOW_FILTERS = {0: "nearest", 1: "lanczos", 2: "bilinear", 3: "bicubic"}
_PADDLE_FILTERS = {
    ("cv2", "linear"): "opencv", ("cv2", "bilinear"): "opencv", ("cv2", "area"): "opencv-area",
    ("pil", "nearest"): "nearest", ("pil", "bilinear"): "bilinear", ("pil", "bicubic"): "bicubic",
}  # fmt: skip
# Those whose output has been compared with ours. Others, such as Perceiver's, give the same keys other meanings.
_PROCESSORS = (
    "beit", "bit", "clip", "convnext", "deit", "efficientnet", "levit", "mobilenetv1", "mobilenetv2", "mobilevit",
    "poolformer", "pvt", "segformer", "siglip", "vit",
)  # fmt: skip
# What transformers' image processors do where their file is silent.
_BY_SHORTEST_EDGE = ("bit", "clip", "convnext", "levit", "mobilenet", "mobilevit", "poolformer")
_BILINEAR = ("mobilenet", "vit")
_UNCROPPED = ("beit", "efficientnet")


def from_side_files(model: Path) -> Description | None:
    folder = model.absolute().parent
    if folder.name == "onnx" and not any((folder / name).is_file() for name in (_PROCESSOR, _CONFIG)):
        folder = folder.parent  # where a Hugging Face repository keeps them
    if (folder / _PROCESSOR).is_file():
        return described(_PROCESSOR, lambda: _of_transformers(_read(folder / _PROCESSOR), _read(folder / _CONFIG)))
    if (folder / _CONFIG).is_file() and b'"pretrained_cfg"' in _start(folder / _CONFIG):
        return described(_CONFIG, lambda: _of_timm(_read(folder / _CONFIG)))
    if (folder / _PADDLE).is_file():
        return described(_PADDLE, lambda: _of_paddle(_read(folder / _PADDLE)))
    return None


def _start(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(limits.METADATA_BYTES + 1)


def _read(path: Path) -> dict[str, Any]:
    if not path.is_file():
        return {}
    if len(content := _start(path)) > limits.METADATA_BYTES:
        raise UnusableError(f"{path.name} is past robeval's limit of {limits.METADATA_BYTES:,} bytes")
    try:
        return json.loads(content) if path.suffix == ".json" else yaml.safe_load(content)
    except yaml.YAMLError:
        raise ValueError("not YAML") from None


def _of_timm(config: dict[str, Any]) -> Description:
    """As `timm.data.create_transform` does for evaluation."""
    own = config["pretrained_cfg"]
    height, width = size_of(*own["input_size"][1:])
    mode, share = own.get("crop_mode", "center"), own.get("crop_pct") or 0.875
    if mode != "squash" and (mode != "center" or height != width):
        raise UnusableError(f"robeval has no crop like its '{mode}' at {height}x{width}")
    sides = [math.floor(side / share) for side in (height, width)]
    resize = "{}x{}".format(*sides) if mode == "squash" else str(sides[0])
    recipe = recipe_of(mean=own["mean"], std=own["std"], resize=resize, resample=own.get("interpolation") or "bicubic")
    names = config.get("label_names") or own.get("label_names")
    count = int(config.get("num_classes", own.get("num_classes")))
    return Description(size=(height, width), recipe=recipe, class_names=_names(names), class_count=count)


def _of_transformers(processor: dict[str, Any], config: dict[str, Any]) -> Description:
    names = config.get("id2label")
    if "pretrained_cfg" in config:  # a timm model in transformers' wrapper
        return _of_timm(config)
    kind = processor.get("image_processor_type") or processor.get("feature_extractor_type") or config["model_type"]
    kind = re.sub("(imageprocessor|featureextractor).*", "", kind.lower())
    if kind not in _PROCESSORS:
        raise UnusableError(f"robeval does not know the image processor '{kind}'")
    size, resize = _transformers_geometry(processor, kind)
    resample = _PILLOW_FILTERS[processor.get("resample", 2 if kind.startswith(_BILINEAR) else 3)]

    scale = 255 * processor.get("rescale_factor", 1 / 255) if processor.get("do_rescale", True) else 255
    is_normalised = processor.get("do_normalize", kind != "mobilevit")
    mean, std = (_listed(processor[key]) for key in ("image_mean", "image_std")) if is_normalised else ([0], [1])
    if kind == "efficientnet":
        mean = [value + processor.get("rescale_offset", False) for value in mean]
        if processor.get("include_top", True):  # it then divides by the deviation once more
            std = [first * second for first, second in zip(std * 3, _listed(processor["image_std"]), strict=False)]
    bgr = processor.get("do_flip_channel_order", kind == "mobilevit")
    numbers = {"scale": round(scale, 9), "mean": mean, "std": std, "bgr": bgr}
    recipe = recipe_of(**numbers, resize=resize, resample=resample, crop_as="huggingface")
    return Description(size=size, recipe=recipe, class_names=_names(names), class_count=len(names) if names else None)


def _transformers_geometry(processor: dict[str, Any], kind: str) -> tuple[tuple[int, int], str]:
    size, crop = processor["size"], processor.get("crop_size", 224 if kind in ("levit", "poolformer") else None)
    if not processor.get("do_resize", True):
        raise UnusableError("it does not resize")
    if isinstance(size, int):
        size = {"shortest_edge": size} if kind.startswith(_BY_SHORTEST_EDGE) else {"height": size, "width": size}
    edge = size.get("shortest_edge")
    if kind == "convnext":
        return size_of(edge, edge), str(int(edge / (processor.get("crop_pct") or 0.875))) if edge < 384 else "stretch"
    if not (crop and processor.get("do_center_crop", not kind.startswith(_UNCROPPED))):
        if edge:
            raise UnusableError("it gives each image another size")
        return size_of(size["height"], size["width"]), "stretch"
    if kind == "poolformer" and not edge and size["height"] == size["width"]:
        edge = size["height"]
    share = {"levit": edge and 0.875, "poolformer": processor.get("crop_pct", 0.9)}.get(kind) or 1
    resize = str(int(edge / share)) if edge else "x".join(str(int(size[side] / share)) for side in ("height", "width"))
    return size_of(crop, crop) if isinstance(crop, int) else size_of(crop["height"], crop["width"]), resize


def _of_paddle(config: dict[str, Any]) -> Description:
    """As PaddleX's predictor for classification does."""
    steps = {name: options or {} for step in config["PreProcess"]["transform_ops"] for name, options in step.items()}
    if unknown := steps.keys() - {"ResizeImage", "CropImage", "NormalizeImage", "ToCHWImage"}:
        raise UnusableError(f"robeval has no step like its {min(unknown)}")
    resizing, normalising = steps["ResizeImage"], steps["NormalizeImage"]
    how = resizing.get("backend", "cv2").lower(), resizing.get("interpolation", "linear").lower()
    if how not in _PADDLE_FILTERS:
        raise UnusableError(f"robeval has no filter like its {' '.join(how)}")
    size = _height_and_width(steps["CropImage"].get("size", 224) if "CropImage" in steps else resizing["size"])
    resize = str(resizing.get("resize_short") or "{}x{}".format(*_height_and_width(resizing["size"])))
    top, _, bottom = str(normalising.get("scale", 1 / 255)).partition("/")
    recipe = recipe_of(
        scale=round(255 * float(top) / float(bottom or 1), 9),
        mean=normalising.get("mean", RECIPES["imagenet"].mean),
        std=normalising.get("std", RECIPES["imagenet"].std),
        resize=resize if "CropImage" in steps else "stretch",
        resample=_PADDLE_FILTERS[how],
        crop_as="paddle",
    )
    names = config.get("PostProcess", {}).get("Topk", {}).get("label_list")
    return Description(size=size, recipe=recipe, class_names=_names(names), class_count=len(names) if names else None)


def _height_and_width(size: Any) -> tuple[int, int]:
    """Paddle gives the width first."""
    return size_of(size, size) if isinstance(size, int) else size_of(size[1], size[0])


def _listed(value: Any) -> list[float]:
    return value if isinstance(value, list) else [value]


def _names(document: Any) -> list[str] | None:
    """transformers calls classes that have no names LABEL_0 and so on."""
    if not document:
        return None
    names = names_from_document(document)
    return None if names[0] == "LABEL_0" else names
