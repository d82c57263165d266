"""Loads TorchScript and `.pt2` files, and takes modules from the Python API."""

import copy
import hashlib
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from torch.jit._serialization import load as load_torchscript  # torch.jit.load is gone from torch 2.16; this is not

from robeval.models.torch_screen import screen
from robeval.spec.errors import InputError, cause


def load_module(model: Any, kind: str, trust: bool, device: Any = "cpu") -> torch.nn.Module:
    """Ready for inference, and never the caller's own object."""
    if kind == "module":
        if not isinstance(model, torch.nn.Module):
            raise InputError(f"The model must be a path or a torch.nn.Module, not a {type(model).__name__}.")
        module = copy.deepcopy(model).to(device)
    else:
        module = _load_file(Path(model), kind, trust, device)
    with suppress(NotImplementedError):  # a .pt2 module keeps the mode that it was exported in
        module.eval()
    for parameter in module.parameters():
        parameter.requires_grad_(False)
    return module


def _load_file(path: Path, kind: str, trust: bool, device: Any) -> torch.nn.Module:
    if not trust and kind == "pt2":
        raise InputError(f"A .pt2 file can run any code as it loads. If you trust {path}, pass --trust-model.")
    if not trust:
        screen(path)
    try:
        with warnings.catch_warnings(action="ignore"):
            if kind == "pt2":
                with path.open("rb") as file:
                    return torch.export.load(file).module().to(device)
            return load_torchscript(str(path), map_location=device)
    except Exception as error:
        raise InputError(f"torch {torch.__version__} cannot load {path}: {cause(error)}") from error


def content_hash(model: Any, module: torch.nn.Module) -> str:
    if isinstance(model, str | Path):
        with Path(model).open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    digest = hashlib.sha256(repr(module).encode())
    for value in module.state_dict().values():
        plain = isinstance(value, torch.Tensor) and not value.is_quantized
        digest.update(value.double().numpy().tobytes() if plain else repr(value).encode())
    return digest.hexdigest()


def example_input(module: Any) -> torch.Tensor | None:
    """What the model was traced or exported with, where the file keeps that."""
    with suppress(AttributeError, KeyError, IndexError):
        return module._c._retrieve_traced_inputs()["forward"][0]
    if isinstance(module, torch.fx.GraphModule):
        return next(node.meta.get("val") for node in module.graph.nodes if node.op == "placeholder")
    return None
