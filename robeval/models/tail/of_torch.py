"""The tail of a torch model. Loaded TorchScript takes no hooks, but each of its operators passes the dispatcher."""

from collections import Counter
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from robeval.models.tail.tail import Dataflow, Role, Step, Tail

_IMAGE = "image"
_LAYERS = ("addmm", "mm", "bmm", "mv", "addmv", "matmul", "linear", "linear_dynamic", "convolution", "_convolution")
_ROLES = dict.fromkeys((*_LAYERS, "conv2d", "conv2d_relu", "linear_relu", "mkldnn_convolution"), Role.LAYER) | {
    **dict.fromkeys(("zeros_like", "ones_like", "full_like", "empty_like"), Role.SHAPE),
    **dict.fromkeys(("new_zeros", "new_ones", "new_full", "new_empty"), Role.SHAPE),
    **dict.fromkeys(("_softmax", "softmax"), Role.SOFTMAX),
    **dict.fromkeys(("sigmoid", "sigmoid_"), Role.SIGMOID),
    **dict.fromkeys(("topk", "sort", "max", "amax"), Role.SORT),
}


class Place(NamedTuple):
    """Where a tensor is read, in terms that hold for any batch size, and with or without gradients."""

    operator: str
    width: float  # the tensor's values for each image
    turn: int  # how many such tensors the operator has read before


class Call(NamedTuple):
    function: Any
    arguments: Any  # positional and by keyword
    results: list[Tensor]
    places: list[Place]  # of its tensor arguments


def _tensors(tree: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Tensor)]


def plain(tensor: Tensor) -> Tensor:
    return tensor.dequantize() if tensor.is_quantized else tensor.to_dense() if tensor.is_mkldnn else tensor


class _Watcher(TorchDispatchMode):
    def __init__(self, batch: int) -> None:
        super().__init__()
        self.batch, self.turns = batch, Counter[tuple[str, float]]()

    def place_of(self, operator: str, tensor: Tensor) -> Place:
        kind = operator, tensor.numel() / self.batch
        self.turns[kind] += 1
        return Place(*kind, self.turns[kind] - 1)


class Recorder(_Watcher):
    """Keeps every call of one forward pass."""

    def __init__(self, batch: int) -> None:
        super().__init__(batch)
        self.calls: list[Call] = []

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        arguments = args, kwargs or {}
        places = [self.place_of(func.overloadpacket.__name__, tensor) for tensor in _tensors(arguments)]
        result = func(*args, **arguments[1])
        self.calls.append(Call(func, arguments, _tensors(result), places))
        return result


class Tapper(_Watcher):
    """Copies the tensors that are read at some places, with their gradients' history."""

    def __init__(self, batch: int, places: Collection[Place]) -> None:
        super().__init__(batch)
        self.places, self.operators = places, {place.operator for place in places}
        self.found: dict[Place, Tensor] = {}

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if (operator := func.overloadpacket.__name__) in self.operators:
            for tensor in _tensors((args, kwargs)):
                if (place := self.place_of(operator, tensor)) in self.places:
                    # A copy, because the model may go on to overwrite the tensor.
                    with torch.overrides.enable_reentrant_dispatch(), torch.set_grad_enabled(tensor.requires_grad):
                        self.found[place] = plain(tensor).clone()
        return func(*args, **(kwargs or {}))


class TorchTail(Tail):
    def __init__(self, forward: Callable[[Tensor], Tensor], inputs: Tensor) -> None:
        self.batch = len(inputs)
        with torch.no_grad(), Recorder(self.batch) as recorder:
            scores = forward(inputs)
            scores.clone()  # so that a last step depends on whatever was written into the scores in place
        self.places: dict[str, Place] = {}  # where each tensor is first read
        self._made: dict[str, tuple[Call, Tensor]] = {}
        self.flow = Dataflow(self._steps(recorder.calls, inputs), _IMAGE)
        *_, last = self.flow.steps.items()
        self.output = last[1].inputs[0] if len(last[1].inputs) == 1 else last[0]
        tensors = {name: self._made[name][1] if name in self._made else inputs for name in self.flow.steps}
        self._tensors = tensors
        self.recorded = {name: _as_array(tensors[name]) for name in self.flow.leading_to(self.output)}
        self._plans: dict[tuple[str, ...], list[str]] = {}

    def representable(self, name: str, values: np.ndarray) -> np.ndarray:
        return _as_array(self._like(name, super().representable(name, values)))

    def replay(self, given: dict[str, np.ndarray], wanted: str) -> np.ndarray:
        fresh: dict[
            int, Tensor
        ] = {}  # by the identity of the recorded tensor, so that views and overwriting carry over
        for name in self._plan(tuple(given), wanted):
            if name in given:
                fresh[id(self._tensors[name])] = self._like(name, given[name])
                continue
            call = self._made[name][0]
            args, kwargs = tree_map_only(Tensor, lambda tensor: fresh.get(id(tensor), tensor), call.arguments)
            fresh.update(zip(map(id, call.results), _tensors(call.function(*args, **kwargs)), strict=True))
        return _as_array(fresh[id(self._tensors[wanted])])

    def _plan(self, given: tuple[str, ...], wanted: str) -> list[str]:
        """The steps to run again. Those that make constants are among them, since a later step may overwrite one."""
        if (key := (wanted, *given)) not in self._plans:
            needed = {wanted}
            for name, step in reversed(self.flow.steps.items()):
                if name in needed and name not in given and step.role is not Role.SHAPE:
                    needed.update(step.inputs)
            self._plans[key] = [name for name in self.flow.steps if name in needed]
        return self._plans[key]

    def _like(self, name: str, values: np.ndarray) -> Tensor:
        recorded, tensor = self._tensors[name], torch.tensor(np.ascontiguousarray(values))
        if recorded.is_quantized:
            return torch.quantize_per_tensor(
                tensor.float(), recorded.q_scale(), recorded.q_zero_point(), recorded.dtype
            )
        return tensor.to(recorded.dtype)

    def _steps(self, calls: list[Call], image: Tensor) -> dict[str, Step]:
        steps, names = {_IMAGE: Step(Role.LAYER)}, {id(image): _IMAGE}
        overwritten: dict[int, str] = {}  # the last step that wrote into a tensor, or into a view of it
        for number, call in enumerate(calls):
            read = _tensors(call.arguments)
            for tensor, place in zip(read, call.places, strict=True):
                self.places.setdefault(names.get(id(tensor), ""), place)
            sources = [names.get(id(tensor)) for tensor in read] + [overwritten.get(_owner(tensor)) for tensor in read]
            inputs = tuple(dict.fromkeys(filter(None, sources)))
            for position, result in enumerate(call.results):
                name = names[id(result)] = f"{call.function.overloadpacket.__name__} {number}.{position}"
                role = _ROLES.get(call.function.overloadpacket.__name__, Role.OTHER)
                steps[name] = Step(Role.RANK if role is Role.SORT and position else role, inputs)
                self._made[name] = call, result
                if any(result is tensor for tensor in read):
                    overwritten[_owner(result)] = name
        return steps


def _owner(tensor: Tensor) -> int:
    return id(tensor if tensor._base is None else tensor._base)


def _as_array(tensor: Tensor) -> np.ndarray:
    values = plain(tensor.detach())
    return (values.float() if values.dtype == torch.bfloat16 else values).numpy()
