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
_INDEXING = ("index", "index_select", "embedding", "gather", "take")
_ROLES = dict.fromkeys((*_LAYERS, "conv2d", "conv2d_relu", "linear_relu", "mkldnn_convolution"), Role.LAYER) | {
    **dict.fromkeys(("zeros_like", "ones_like", "full_like", "empty_like"), Role.SHAPE),
    **dict.fromkeys(("new_zeros", "new_ones", "new_full", "new_empty"), Role.SHAPE),
    **dict.fromkeys(("_softmax", "softmax"), Role.SOFTMAX),
    **dict.fromkeys(("sigmoid", "sigmoid_"), Role.SIGMOID),
    **dict.fromkeys(("argmax", "argmin"), Role.RANK),
    **dict.fromkeys(("topk", "sort", "max", "amax"), Role.SORT),
}


class Place(NamedTuple):
    """Where a tensor is read, in terms that hold for any batch size, and with or without gradients."""

    operator: str
    position: int  # among its tensor arguments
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
    """Of a kind that NumPy has."""
    if tensor.is_quantized:
        return tensor.dequantize()
    dense = tensor.to_dense() if tensor.is_mkldnn else tensor
    return dense.float() if dense.dtype == torch.bfloat16 else dense


class _Watcher(TorchDispatchMode):
    def __init__(self, batch: int) -> None:
        super().__init__()
        self.batch, self.turns = batch, Counter[tuple[str, int, float]]()

    def places_of(self, operator: str, tensors: list[Tensor]) -> list[Place]:
        kinds = [(operator, position, tensor.numel() / self.batch) for position, tensor in enumerate(tensors)]
        self.turns.update(kinds)
        return [Place(*kind, self.turns[kind] - 1) for kind in kinds]


class Recorder(_Watcher):
    """Keeps every call of one forward pass."""

    def __init__(self, batch: int) -> None:
        super().__init__(batch)
        self.calls: list[Call] = []

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        arguments = args, kwargs or {}
        places = self.places_of(func.overloadpacket.__name__, _tensors(arguments))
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
            tensors = _tensors((args, kwargs))
            for tensor, place in zip(tensors, self.places_of(operator, tensors), strict=True):
                if place in self.places:
                    # A copy, because the model may go on to overwrite the tensor.
                    with torch.overrides.enable_reentrant_dispatch(), torch.set_grad_enabled(tensor.requires_grad):
                        self.found[place] = plain(tensor).clone()
        return func(*args, **(kwargs or {}))


class Recording:
    """One forward pass, as a dataflow."""

    def __init__(self, forward: Callable[[Tensor], Tensor], inputs: Tensor) -> None:
        with Recorder(len(inputs)) as recorder:
            forward(inputs).clone()  # so that a last step depends on whatever was written into the result in place
        self.places: dict[str, Place] = {}  # where each tensor is first read
        self.calls: dict[str, Call] = {}  # that made it
        self.tensors = {_IMAGE: inputs}
        self.flow = Dataflow(self._steps(recorder.calls, inputs), _IMAGE)
        *_, (name, step) = self.flow.steps.items()
        self.output = step.inputs[0] if len(step.inputs) == 1 else name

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
                self.calls[name], self.tensors[name] = call, result
                if any(result is tensor for tensor in read):
                    overwritten[_owner(result)] = name
        return steps

    def loses_gradient(self) -> bool:
        """Whether a layer gives none, as under `no_grad` or in int8, or whether the pixels index a look-up table."""
        flow, area = self.flow, self.tensors[_IMAGE].numel() / 4
        for name in flow.ancestors([self.output]):
            tensor, is_indexing = self.tensors[name], name.partition(" ")[0] in _INDEXING
            # An int8 operator's result may claim a gradient, which is then zero.
            is_int8 = name in self.calls and self.calls[name].function.namespace == "quantized"
            has_gradient = tensor.requires_grad and not is_int8
            if not has_gradient and (flow.is_layer(name) or (is_indexing and tensor.numel() >= area)):
                return True
        return False

    def detaches(self) -> bool:
        return any(name.startswith("detach") for name in self.flow.ancestors([self.output]))


class TorchTail(Tail):
    def __init__(self, forward: Callable[[Tensor], Tensor], inputs: Tensor) -> None:
        with torch.no_grad():
            recording = Recording(forward, inputs)
        self.batch, self.flow, self.output = len(inputs), recording.flow, recording.output
        self.places, self._calls, self._tensors = recording.places, recording.calls, recording.tensors
        self.recorded = {name: _as_array(self._tensors[name]) for name in self.flow.leading_to(self.output)}
        self._plans: dict[tuple[str, ...], list[str]] = {}

    def representable(self, name: str, values: np.ndarray) -> np.ndarray:
        return _as_array(self._like(name, super().representable(name, values)))

    def replay(self, given: dict[str, np.ndarray], wanted: str) -> np.ndarray:
        # By the identity of the recorded tensor, so that views and overwriting carry over.
        fresh: dict[int, Tensor] = {}
        for name in self._plan(tuple(given), wanted):
            if name in given:
                fresh[id(self._tensors[name])] = self._like(name, given[name])
                continue
            if self.flow.is_layer(name):  # one that is not given keeps its recorded values
                fresh[id(self._tensors[name])] = self._tensors[name].clone()
                continue
            call = self._calls[name]
            args, kwargs = tree_map_only(Tensor, lambda tensor: fresh.get(id(tensor), tensor), call.arguments)
            fresh.update(zip(map(id, call.results), _tensors(call.function(*args, **kwargs)), strict=True))
        return _as_array(fresh[id(self._tensors[wanted])])

    def _plan(self, given: tuple[str, ...], wanted: str) -> list[str]:
        """The steps to run again. Those that make constants are among them, since a later step may overwrite one."""
        if (key := (wanted, *given)) not in self._plans:
            needed = {wanted}
            for name, step in reversed(self.flow.steps.items()):
                if (
                    name in needed
                    and name not in given
                    and step.role is not Role.SHAPE
                    and not self.flow.is_layer(name)
                ):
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


def _owner(tensor: Tensor) -> int:
    return id(tensor if tensor._base is None else tensor._base)


def _as_array(tensor: Tensor) -> np.ndarray:
    return plain(tensor.detach()).numpy()
