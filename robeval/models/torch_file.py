"""Loads TorchScript and `.pt2` files, and takes modules from the Python API."""

import copy
import hashlib
import io
import re
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.export.passes import move_to_device_pass
from torch.jit._serialization import load as load_torchscript  # torch.jit.load is gone from torch 2.16; this is not
from torch.utils._pytree import tree_leaves

from robeval.models.tail.of_torch import Recorder, plain
from robeval.models.torch_screen import screen
from robeval.spec.errors import InputError, cause


class Source(NamedTuple):
    name: str
    kind: str
    content: Any  # a file's bytes, or a module


def checked_source(model: Any, kind: str, trust: bool) -> Source:
    if kind == "module":
        if not isinstance(model, torch.nn.Module):
            raise InputError(f"The model must be a path or a torch.nn.Module, not a {type(model).__name__}.")
        return Source(type(model).__name__, kind, model)
    path = Path(model)
    if not trust and kind == "pt2":
        raise InputError(f"A .pt2 file can run any code as it loads. If you trust {path}, pass --trust-model.")
    content = path.read_bytes()
    if not trust:
        screen(content, str(path))
    return Source(path.name, kind, content)


def load_module(source: Source, device: Any = "cpu") -> torch.nn.Module:
    """Ready for inference, and never the caller's own object."""
    try:
        with warnings.catch_warnings(action="ignore"):
            if source.kind == "torchscript":
                module = load_torchscript(io.BytesIO(source.content), map_location=device)
            elif source.kind == "pt2":
                module = move_to_device_pass(torch.export.load(io.BytesIO(source.content)), device).module()
            else:
                module = copy.deepcopy(source.content).to(device)
    except Exception as error:
        if re.search("xnnpack|prepacked::", str(error)):
            raise InputError(
                f"{source.name} was made by optimize_for_mobile, whose operators this torch lacks. Give the file as it "
                "was before that step, or an ONNX export."
            ) from error
        raise InputError(f"torch {torch.__version__} cannot load {source.name}: {cause(error)}") from error
    with suppress(NotImplementedError):  # a .pt2 module keeps the mode that it was exported in
        module.eval()
    for parameter in module.parameters():
        parameter.requires_grad_(False)
    return module


def module_hash(module: torch.nn.Module, inputs: torch.Tensor) -> str:
    """A module has no file. Its weights, its plain attributes and the calls that it makes on `inputs` identify it."""
    with torch.no_grad(), torch.jit.optimized_execution(False), Recorder(len(inputs)) as recorder:
        module(inputs)
    made = {id(result) for call in recorder.calls for result in call.results}
    attributes = [{key: value for key, value in vars(part).items() if key[0] != "_"} for part in module.modules()]
    calls = [(str(call.function), call.arguments) for call in recorder.calls]
    digest = hashlib.sha256(repr(module).encode())
    for value in tree_leaves([module.state_dict(), attributes, calls]):
        if id(value) not in made:
            digest.update(_identity(value))
    return digest.hexdigest()


def _identity(value: Any) -> bytes:
    """Nothing for an object whose text would hold its address."""
    if isinstance(value, torch.Tensor):
        return plain(value.detach()).reshape(-1).contiguous().view(torch.uint8).numpy().tobytes()
    if isinstance(value, np.ndarray):
        return value.tobytes()
    return repr(value).encode() if isinstance(value, int | float | str | np.generic | torch.dtype) else b""


def example_input(module: Any) -> torch.Tensor | None:
    """What the model was traced or exported with, where the file keeps that."""
    with suppress(AttributeError, KeyError, IndexError):
        return module._c._retrieve_traced_inputs()["forward"][0]
    if isinstance(module, torch.fx.GraphModule):
        return next(node.meta.get("val") for node in module.graph.nodes if node.op == "placeholder")
    return None
