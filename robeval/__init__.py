"""robeval measures how easily an image classifier is fooled. Each command is also a function here."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from robeval.spec import VERSION
from robeval.spec.errors import InputError, RobevalError, UntrustworthyError

# onnxruntime reads this as it is imported, and otherwise sends telemetry.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
# torch's idle threads otherwise spin for milliseconds, which on a busy machine makes a search many times slower.
os.environ.setdefault("GOMP_SPINCOUNT", "20000")

__version__ = VERSION

if TYPE_CHECKING:
    from robeval.api.comparing import compare
    from robeval.api.gating import gate
    from robeval.api.hardening import harden
    from robeval.api.inspecting import init, inspect
    from robeval.api.measuring import attack, evaluate, features, interpolate
    from robeval.defences.conformity import ConformityLoss
    from robeval.defences.drop_max import DropMaxPool2d
    from robeval.runs.run import Run

# Imported on first use, so that `--help` answers at once.
_HOMES = {
    "api.comparing": ("compare",),
    "api.gating": ("gate",),
    "api.hardening": ("harden",),
    "api.inspecting": ("init", "inspect"),
    "api.measuring": ("attack", "evaluate", "features", "interpolate", "report"),
    "defences.conformity": ("ConformityLoss",),
    "defences.drop_max": ("DropMaxPool2d",),
    "runs.run": ("Run",),
}
__all__ = [
    "ConformityLoss", "DropMaxPool2d", "InputError", "RobevalError", "Run", "UntrustworthyError", "attack", "compare",
    "evaluate", "features", "gate", "harden", "init", "inspect", "interpolate", "report",
]  # fmt: skip

# `report` is a verb as well as a subpackage. Python binds a subpackage's name only on its first import.
import_module("robeval.report")
del globals()["report"]


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"robeval.{home}"), name)
    raise AttributeError(f"module 'robeval' has no attribute '{name}'")
