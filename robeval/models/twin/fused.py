"""Operators that onnxruntime's optimiser leaves in a file, each of which is two or three plain ones."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from robeval.models.twin.arithmetic import gemm
from robeval.models.twin.layers import convolution
from robeval.models.twin.registry import OPERATORS, operator, require

OPERATORS.update(
    BiasGelu=lambda x, bias: F.gelu(x + bias),
    FastGelu=lambda x, bias=None: F.gelu(x if bias is None else x + bias, approximate="tanh"),
    QuickGelu=lambda x, alpha=1.702: x * torch.sigmoid(alpha * x),
)


def _activated(x: Tensor, name: str, parameters: Sequence[float]) -> Tensor:
    require(name in OPERATORS, f"the activation {name}")
    return OPERATORS[name](x, *parameters)


@operator("FusedConv")
def fused_convolution(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    added: Tensor | None = None,
    activation: str = "Identity",
    activation_params: Sequence[float] = (),
    **geometry: Any,
) -> Tensor:
    result = convolution(x, weight, bias, **geometry)
    return _activated(result if added is None else result + added, activation, activation_params)


@operator("FusedGemm")
def fused_gemm(*operands: Any, activation: str = "Identity", **options: Any) -> Tensor:
    parameters = [options.pop(key) for key in ("activation_alpha", "activation_beta") if key in options]
    return _activated(gemm(*operands, **options), activation, parameters)
