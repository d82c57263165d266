"""Hooks on the backward pass, for where the true gradient says nothing. They need no access to a model's code."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

_STEPS = ("RoundBackward", "FloorBackward", "CeilBackward", "TruncBackward", "SignBackward")
_RECTIFIERS = ("ReluBackward", "ThresholdBackward", "ClampMinBackward0")
_SATURATING = ("HardtanhBackward", "ClampBackward1", "SigmoidBackward", "HardsigmoidBackward", "TanhBackward")

Gradients = tuple[Tensor | None, ...]


def pass_through_steps(logits: Tensor) -> bool:
    """Gradients pass straight through rounding. Returns whether there is any."""
    steps = _nodes(logits, _STEPS)
    for node in steps:
        node.register_hook(lambda _, incoming: incoming)
    return bool(steps)


def pass_through_dead_layers(logits: Tensor) -> None:
    """Where an image leaves every unit of a layer off or saturated, its gradient points to where they would wake."""
    for node in _nodes(logits, _RECTIFIERS + _SATURATING):
        node.register_hook(partial(_revived, node.name().startswith(_RECTIFIERS)))


def _revived(only_rises: bool, outgoing: Gradients, incoming: Gradients) -> Gradients:
    (own,), (wanted,) = outgoing, incoming
    if own is None or wanted is None:
        return outgoing
    is_alive = own.any(dim=tuple(range(1, own.ndim)), keepdim=True)
    return (torch.where(is_alive, own, wanted.clamp(min=0) if only_rises else wanted),)


def _nodes(result: Tensor, kinds: tuple[str, ...]) -> list[Any]:
    waiting: list[Any] = [result.grad_fn] if result.grad_fn else []
    nodes = set(waiting)
    while waiting:
        earlier = {node for node, _ in waiting.pop().next_functions if node is not None} - nodes
        nodes |= earlier
        waiting += earlier
    return [node for node in nodes if node.name().startswith(kinds)]
