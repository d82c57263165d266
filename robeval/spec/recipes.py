"""Preprocessing recipes: model input = (pixel in [0, 1] × scale − mean) / std."""

from dataclasses import dataclass, replace
from typing import Any

from robeval.spec.errors import InputError, suggest


@dataclass(frozen=True)
class Recipe:
    scale: float = 1.0
    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)
    bgr: bool = False
    resize: str = "stretch"  # or "crop", or the shorter side's length before a centre crop

    def suits(self, channels: int) -> bool:
        return {len(self.mean), len(self.std)} <= {1, channels} and (channels == 3 or not self.bgr)

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {"mean": list(self.mean), "std": list(self.std)}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Recipe":
        return cls(stored["scale"], tuple(stored["mean"]), tuple(stored["std"]), stored["bgr"], stored["resize"])

    def flags(self) -> str:
        """As typed on the command line."""
        parts = [f"--scale {self.scale:.10g}"]
        for name, values, default in (("mean", self.mean, 0), ("std", self.std, 1)):
            if any(value != default for value in values):
                parts.append(f"--{name} {','.join(f'{value:.10g}' for value in values)}")
        parts += ["--bgr"] * self.bgr + [f"--resize {self.resize}"] * (self.resize != "stretch")
        return " ".join(parts)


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
