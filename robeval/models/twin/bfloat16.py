"""Runs a graph's heavy layers in bfloat16, which some processors multiply several times as fast as float32."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from robeval.models.twin.graph import Graph

_HEAVY = ("Conv", "Gemm", "MatMul", "Attention")


def is_fast_here() -> bool:
    """Without these instructions, torch emulates bfloat16, more slowly than it runs float32."""
    capabilities = torch.cpu.get_capabilities()
    return bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))


def use_bfloat16(graph: Graph) -> bool:
    """Says whether it applies. The first layer stays in float32, which a faint change needs, and so do the logits.

    Timed on two cores, a gradient of ResNet-18, ResNet-50 or ViT-B is 1.8 to 3.6 times as fast. MobileNet's is slower,
    because of its grouped convolutions. The graph decides, and not a timing, so that a run repeats exactly.
    """
    heavy = [step for step in graph.steps if step.operator in _HEAVY]
    if len(heavy) < 3 or any(getattr(step.function, "keywords", {}).get("group", 1) > 1 for step in heavy):
        return False
    for step in heavy[1:-1]:
        for place, name in enumerate(step.inputs):
            if name in graph.constants and graph.constants[name].is_floating_point():
                step.inputs[place] = f"{name}/bfloat16"
                graph.constants[step.inputs[place]] = graph.constants[name].bfloat16()
        step.function = partial(_in_precision, torch.bfloat16, step.function)
    first = heavy[0].function
    heavy[0].function = lambda *inputs: first(*inputs).bfloat16()
    heavy[-1].function = partial(_in_precision, torch.float32, heavy[-1].function)
    used = {*graph.outputs, *(name for step in graph.steps for name in step.inputs)}
    graph.constants = {name: value for name, value in graph.constants.items() if name in used}
    return True


def _in_precision(dtype: torch.dtype, function: Callable[..., Any], *inputs: Tensor | None) -> Any:
    return function(*(x.to(dtype) if x is not None and x.is_floating_point() else x for x in inputs))
