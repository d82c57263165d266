"""The table of operators. An ONNX node's inputs are a function's arguments, and its attributes the keywords.

Where a later opset turned an attribute into an input, the same parameter takes both. A parameter named `opset` or
`outputs` is given the model's opset or the node's number of outputs. Whatever a function cannot take, it declines by
raising, and the model is then searched black-box.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import torch
from onnx import TensorProto
from torch import Tensor

Function = TypeVar("Function", bound=Callable[..., Any])
Ints = Tensor | list[int]

OPERATORS: dict[str, Callable[..., Any]] = {}

# The twin computes in float32, whatever the file's precision.
DTYPES: dict[int, torch.dtype] = {
    TensorProto.FLOAT: torch.float32,
    TensorProto.FLOAT16: torch.float32,
    TensorProto.DOUBLE: torch.float32,
    TensorProto.BOOL: torch.bool,
    TensorProto.INT8: torch.int8,
    TensorProto.UINT8: torch.uint8,
    TensorProto.INT16: torch.int16,
    TensorProto.UINT16: torch.uint16,
    TensorProto.INT32: torch.int32,
    TensorProto.INT64: torch.int64,
}


def operator(*names: str) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        OPERATORS.update(dict.fromkeys(names, function))
        return function

    return register


def ints(values: Ints | None) -> list[int]:
    return [] if values is None else values.reshape(-1).tolist() if isinstance(values, Tensor) else list(values)


def require(condition: object, what: str) -> None:
    if not condition:
        raise NotImplementedError(what)


def straight_through(x: Tensor, stepped: Callable[[Tensor], Tensor]) -> Tensor:
    """A step function's value with the identity's gradient: its true gradient of zero would hide every attack."""
    return x + (stepped(x) - x).detach() if torch.is_grad_enabled() and x.is_floating_point() else stepped(x)
