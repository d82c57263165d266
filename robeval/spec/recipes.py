"""Preprocessing recipes: how a file becomes pixels at the model's size, and those the model's input."""

from dataclasses import dataclass, field, fields, replace
from typing import Any, NamedTuple

from robeval.spec.errors import InputError, suggest

FILTERS = ("bilinear", "bicubic", "lanczos", "nearest", "opencv", "opencv-area")
CROPS = ("torchvision", "huggingface", "paddle")  # they round the sizes and the place of a crop differently


class Reading(NamedTuple):
    exif: bool = True  # whether a picture is turned as its EXIF says
    frame: int | None = None  # counting from 1
    bits: int | None = None
    window: tuple[float, float] | None = None

    def frame_among(self, count: int) -> int:
        """Counting from 0."""
        if count > 1 and self.frame is None:
            raise InputError(f"it has {count:,} frames or pages. Save each as a file, or choose one with --frame N")
        if (self.frame or 1) > count:
            raise InputError(f"--frame {self.frame} is past its last, number {count:,}")
        return (self.frame or 1) - 1


class Resizing(NamedTuple):
    resize: str = "stretch"  # or "crop"; or the shorter side's length, or both sides', before a centre crop
    resample: str = "bilinear"
    crop_as: str = "torchvision"


@dataclass(frozen=True)
class Recipe:
    """Model input = (pixel in [0, 1] × scale − mean) / std. The fields are named as the flags are."""

    scale: float = 1.0
    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)
    bgr: bool = False
    resize: str = "stretch"
    resample: str = "bilinear"
    crop_as: str = "torchvision"
    exif: bool = True
    frame: int | None = None
    bits: int | None = None
    window: tuple[float, float] | None = None
    grey: bool = False
    levels: int = 255  # the data's steps from black to white; no flag sets it

    @property
    def resizing(self) -> Resizing:
        return Resizing(self.resize, self.resample, self.crop_as)

    @property
    def scope(self) -> dict[str, Any]:
        """The stated flags that change what a budget means, or which picture a file gives."""
        return {key: value for key, value in self.settings().items() if key in ("grey", "bits", "window", "frame")}

    def normalising_as(self, other: "Recipe") -> "Recipe":
        return replace(self, scale=other.scale, mean=other.mean, std=other.std, bgr=other.bgr)

    def suits(self, channels: int) -> bool:
        return {len(self.mean), len(self.std)} <= {1, channels} and (channels == 3 or not self.bgr)

    def to_json(self) -> dict[str, Any]:
        return {key: list(value) if isinstance(value, tuple) else value for key, value in vars(self).items()}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Recipe":
        keys = ["scale", "mean", "std", "bgr", "resize", *(known.name for known in fields(cls) if known.name in stored)]
        values: dict[str, Any] = {
            key: tuple(stored[key]) if isinstance(stored[key], list) else stored[key] for key in keys
        }
        return cls(**values)

    def settings(self) -> dict[str, Any]:
        """Those that state it. The first are always there, so that a model's metadata cannot stand in for them."""
        always, plain = ("scale", "mean", "std", "bgr", "resize", "resample"), Recipe().to_json()
        own = {key: value for key, value in self.to_json().items() if key in always or value != plain[key]}
        return {key: value for key, value in own.items() if key != "levels"}

    def flags(self) -> str:
        """As typed on the command line."""
        parts, neutral = [], {"mean": 0, "std": 1}
        for key, value in self.settings().items():
            flag = "--" + key.replace("_", "-")
            if isinstance(value, bool):
                parts += [flag] if value else ["--no-exif"] if key == "exif" else []
            elif key not in neutral or set(value) != {neutral[key]}:
                texts = (
                    part if isinstance(part, str) else f"{part:.10g}"
                    for part in (value if isinstance(value, list) else [value])
                )
                parts.append(f"{flag} {','.join(texts)}")
        return " ".join(parts)

    def numbers(self) -> str:
        """The flags that set it apart from the other recipes that are tried on the same images."""
        return self.flags().partition(" --resample")[0].removesuffix(" --resize stretch")

    def in_words(self) -> str:
        depth = "" if self.levels == 255 else f" ({self.levels + 1:,} levels)"
        return self.flags() + depth


@dataclass(frozen=True)
class Preprocessing:
    recipe: Recipe
    origin: str  # stated, metadata, inferred (from labels), guessed (without them) or assumed
    near_ties: list[Recipe] = field(default_factory=list)

    def to_json(self) -> dict[str, Any]:
        return {**self.recipe.to_json(), "origin": self.origin, "near_ties": [tie.to_json() for tie in self.near_ties]}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Preprocessing":
        return cls(Recipe.from_json(stored), stored["origin"], [Recipe.from_json(tie) for tie in stored["near_ties"]])


# Commonest first: when recipes tie, the earlier one is taken.
RECIPES = {
    "unit": Recipe(),
    "imagenet": Recipe(mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225)),
    "signed": Recipe(mean=(0.5,), std=(0.5,)),
    "byte": Recipe(scale=255),
    "mnist": Recipe(mean=(0.1307,), std=(0.3081,)),
    "cifar10": Recipe(mean=(0.4914, 0.4822, 0.4465), std=(0.247, 0.2435, 0.2616)),
    "cifar10-narrow": Recipe(mean=(0.4914, 0.4822, 0.4465), std=(0.2023, 0.1994, 0.201)),
    "caffe": Recipe(scale=255, mean=(103.939, 116.779, 123.68), bgr=True),
    "byte-bgr": Recipe(scale=255, bgr=True),
    "unit-bgr": Recipe(bgr=True),
}


def imagenet_resize(height: int, width: int) -> str:
    """ImageNet models are evaluated on the central 224 of 256 pixels. There is no such custom for oblong inputs."""
    return str(round(height * 256 / 224)) if height == width else "stretch"


def named_recipe(name: str, height: int, width: int) -> Recipe:
    if name not in RECIPES:
        raise InputError(f"There is no recipe '{name}'.{suggest(name, RECIPES)} Recipes: {', '.join(RECIPES)}.")
    return replace(RECIPES[name], resize=imagenet_resize(height, width)) if name == "imagenet" else RECIPES[name]
