"""A TorchScript file, a `.pt2` file or a module, on torch."""

import hashlib
import re
import warnings
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor

from robeval.models.batches import best_batch, in_batches, same_scores
from robeval.models.inputs import Hints, InputForm, form_of_declared
from robeval.models.metadata.embedded import from_torchscript
from robeval.models.onnx_runtime import OnnxRuntime
from robeval.models.runtime import Network, NoTwinError, Runtime
from robeval.models.tail.of_torch import Recording, Tapper, TorchTail, plain
from robeval.models.tail.readout import Readout
from robeval.models.tail.tail import Tail
from robeval.models.torch_export import exported
from robeval.models.torch_file import checked_source, example_input, load_module, module_hash
from robeval.spec.errors import InputError, cause
from robeval.spec.images import Shape

_FORMATS = {"torchscript": "TorchScript", "pt2": "torch.export", "module": "torch module"}
_USUAL_SIDES = (224, 28, 32, 64, 96, 128, 256, 299, 384)
_LARGEST_COPIED = 150_000_000  # bytes; exporting takes several times a model's memory


class TorchRuntime(Runtime):
    runs_on = "cpu"
    _copy: Runtime | None = None  # on onnxruntime, where that is shown equal

    def __init__(self, model: Any, kind: str, trust: bool) -> None:
        self.source = checked_source(model, kind, trust)
        self.module = load_module(self.source)
        self.format = _FORMATS[kind]
        self.versions = {"torch": str(torch.__version__)}
        self.name = self.source.name
        self._conversion: list[OnnxRuntime | str] = []  # or why it failed; the runtimes of side readouts share it
        if kind == "torchscript":
            self.description = from_torchscript(self.source.content)
        if kind != "module":
            self.sha256 = hashlib.sha256(self.source.content).hexdigest()

    def input_form(self, hints: Hints) -> InputForm:
        form, count, outputs = self._find_form(hints)
        self.form, self.batch, self.declares_size = form, count, example_input(self.module) is not None
        self._choose_head(outputs, count, hints)
        with suppress(Exception):  # a trace may have fixed the batch
            if self._outputs(form.trial_inputs(3))[self.head].size == 3 * outputs[self.head].size // count:
                self.batch = None
        self._find_readouts(hints.threshold)
        if self.batch is None and not self._reads_any_batch():
            self.batch = 1
            self._find_readouts(hints.threshold)
        if self.source.kind == "module":
            self.sha256 = module_hash(self.module, torch.tensor(form.trial_inputs(count)))
        return self.form

    def outputs(self, inputs: np.ndarray, names: list[str]) -> list[np.ndarray]:
        def run(batch: np.ndarray) -> list[np.ndarray]:
            outputs = self._outputs(batch)
            return [outputs[name] for name in names]

        return in_batches(run, inputs, self.batch)

    def quick_scores(self, inputs: np.ndarray) -> np.ndarray:
        return self._copy.quick_scores(inputs) if self._copy else self.scores(inputs)

    def logits(self, inputs: np.ndarray) -> np.ndarray:
        if self._copy:
            return self._copy.logits(inputs)
        with torch.no_grad():
            return in_batches(
                lambda batch: [self._logits(self.module, torch.tensor(batch)).numpy()], inputs, self.batch
            )[0]

    def confirm_quick(self, inputs: np.ndarray) -> None:
        """onnxruntime runs a network up to several times as fast. A module's trace could miss a branch of its code."""
        super().confirm_quick(inputs)
        if (
            self.source.kind != "torchscript"
            or len(self.source.content) > _LARGEST_COPIED
            or not (copy := self._as_onnx())
        ):
            return
        copy.confirm_quick(inputs)
        own, copied = (
            logits - logits.max(axis=1, keepdims=True) for logits in (self.logits(inputs), copy.logits(inputs))
        )
        is_equal = same_scores(self.scores(inputs), copy.quick_scores(inputs)) and same_scores(own, copied)
        if is_equal and copy.quick_is_batched and not copy.is_quantised:
            self._copy, self.quick_is_batched = copy, True

    def networks(self, device: Any) -> Iterator[Network]:
        from robeval.models.twin.networks import torch_networks

        module = self.module if device.type == "cpu" else load_module(self.source, device)
        own = torch_networks(partial(self._logits, module), self.batch)
        # A cast to bytes, `detach` or int8 kernels stop torch's gradients, but not those of the same steps in ONNX.
        of_export = self.graph_networks(device, cheap=False)
        trial = torch.tensor(self.form.trial_inputs(self.batch or 1))
        if not trial.is_floating_point():
            yield from chain(own, of_export)
            return
        with torch.enable_grad():
            recording = Recording(partial(self._logits, self.module), trial.requires_grad_())
        if recording.loses_gradient():
            yield from of_export
            raise NoTwinError("a part of it gives no gradient, as int8 layers, look-up tables and torch.no_grad() do")
        yield from chain(of_export, own) if recording.detaches() else chain(own, of_export)

    def graph_networks(self, device: Any, cheap: bool) -> Iterator[Network]:
        if copy := self._as_onnx():
            is_side = self.readout in self.side_readouts
            copy = copy.on_side_readout(self.side_readouts.index(self.readout)) if is_side else copy
            yield from copy.graph_networks(device, cheap)

    def converted(self) -> OnnxRuntime:
        """Once, whether or not it works: a second export would name the layers differently."""
        if not self._conversion:
            trial = self.form.trial_inputs(2)
            try:
                example = torch.tensor(self.form.trial_inputs(self.batch or 1))
                model = exported(self.module, example, self.output_names, any_batch=not self.batch)
                runtime = OnnxRuntime.standing_for(self, model, self.decision.threshold)
                is_equal = same_scores(self.scores(trial), runtime.scores(trial))
                self._conversion.append(runtime if is_equal else "the result gives other outputs")
            except Exception as error:
                self._conversion.append(cause(error))
        if isinstance(result := self._conversion[0], str):
            raise InputError(
                f"This needs an ONNX graph, and {self.name} could not be converted ({result}). "
                "Export the model to ONNX from its Python code."
            )
        return result

    def tail(self, head: str) -> Tail | None:
        with suppress(Exception):  # whatever a torch model raises
            trial = torch.tensor(self.form.trial_inputs(self.batch or 2))
            return TorchTail(lambda inputs: _call(self.module, inputs)[head], trial)
        return None

    @property
    def is_rounded(self) -> bool:
        return self.form.dtype == "float16" or "quantized" in str(getattr(self.module, "inlined_graph", self.module))

    @property
    def has_steps(self) -> bool:
        code = str(getattr(self.module, "inlined_graph", None) or getattr(self.module, "code", ""))
        return self.is_rounded or bool(re.search(r"aten(::|\.)(round|floor|ceil|trunc|sign)_?\b", code))

    def __getstate__(self) -> dict[str, Any]:
        """TorchScript does not pickle, so a cluster's worker loads it again."""
        return {key: value for key, value in vars(self).items() if key != "module"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, module=load_module(state["source"]))

    def _find_readouts(self, threshold: float | None) -> None:
        tail = self._choose_readout(threshold)
        names = {name for readout in (self.readout, *self.side_readouts) for name in readout.names}
        self._places = {name: place for name, place in getattr(tail, "places", {}).items() if name in names}
        layers = [tail.width(name) for name in tail.recorded if tail.flow.is_layer(name)] if tail else []
        self._is_split = tail is not None and layers == [tail.width(tail.output) / tail.batch] * tail.batch

    def _reads_any_batch(self) -> bool:
        """A model may take its batch apart, and then its logits are in no one tensor."""
        if self.readout.names == [self.head]:
            return not self._is_split
        trial = self.form.trial_inputs(3 if self.form.shape.is_large else best_batch(self.form.shape.values))
        try:
            return same_scores(self.logits(trial[-1:]), self.logits(trial)[-1:], 0.05)
        except Exception:
            return False

    def _use(self, readout: Readout) -> None:
        super()._use(readout)
        self._copy, self.quick_is_batched = None, False

    def _as_onnx(self) -> Runtime | None:
        with suppress(InputError):
            return self.converted()
        return None

    def _logits(self, module: torch.nn.Module, inputs: Tensor) -> Tensor:
        if self.readout.names == [self.head]:
            return self.readout.logits([_call(module, inputs)[self.head]], len(inputs), torch)
        places = [self._places[name] for name in self.readout.names]
        with Tapper(len(inputs), places) as tapper:
            scores = _call(module, inputs)[self.head]
        if len(tapper.found) < len(set(places)):  # the model's code took another branch
            return self._plain_readout.logits([scores], len(inputs), torch)
        return self.readout.logits([tapper.found[place] for place in places], len(inputs), torch)

    def _outputs(self, inputs: np.ndarray) -> dict[str, np.ndarray]:
        with torch.no_grad():
            return {name: value.numpy() for name, value in _call(self.module, torch.tensor(inputs)).items()}

    def _find_form(self, hints: Hints) -> tuple[InputForm, int, dict[str, np.ndarray]]:
        """torch models declare no input, so the likely ones are tried."""
        example = example_input(self.module)
        counts = [1] if example is None or not isinstance(len(example), int) else sorted({1, len(example)})
        failure = ""

        def working(size: tuple[int, int]) -> Iterator[tuple[InputForm, int, dict[str, np.ndarray]]]:
            nonlocal failure
            for form in self._forms(size, hints, example):
                for count in counts:
                    try:
                        yield form, count, self._outputs(form.trial_inputs(count))
                    except Exception as error:
                        failure = failure or f"on a {form.shape} image it says: {cause(error)}"

        known = hints.size or _size_of(example, hints) or hints.usual_size
        data_sizes = {(shape.height, shape.width) for shape in hints.shapes}
        if (known or len(data_sizes) == 1) and (found := next(working(known or data_sizes.pop()), None)):
            return found
        fits = [] if hints.size else [found for side in _USUAL_SIDES if (found := next(working((side, side)), None))]
        if len(fits) == 1 or (fits and not hints.shapes):
            return fits[0]
        if fits:
            raise InputError(f"{self.name} runs on images of several sizes. Give the one it expects: --size 224")
        raise InputError(f"Cannot find the input of {self.name}: {failure} Give its --size and --layout.")

    def _forms(self, size: tuple[int, int], hints: Hints, example: Tensor | None) -> Iterator[InputForm]:
        weights = [*self.module.parameters()]
        dtype = str(next((t.dtype for t in [example, *weights] if t is not None), "float32")).removeprefix("torch.")
        for channels in dict.fromkeys([*(shape.channels for shape in hints.shapes), 3, 1]):
            shape = Shape(channels, *size)
            if hints.layout != "nhwc":
                yield InputForm(shape, False, tuple(shape), dtype)
            if hints.layout != "nchw":
                yield InputForm(shape, True, (*size, channels), dtype)
            if channels == 1:
                yield InputForm(shape, False, size, dtype)
            if channels == 1 or hints.layout:
                yield InputForm(shape, hints.layout == "nhwc", (shape.values,), dtype)


def _size_of(example: Tensor | None, hints: Hints) -> tuple[int, int] | None:
    if example is None:
        return None
    dims = tuple(side if isinstance(side, int) else None for side in example.shape[1:])
    return form_of_declared(dims, "float32", hints).shape[1:]


def _call(module: torch.nn.Module, inputs: Tensor) -> dict[str, Tensor]:
    # The profiling executor would recompile for every batch size, and batches shrink as images fall.
    with torch.jit.optimized_execution(False), warnings.catch_warnings(action="ignore"):
        return dict(_tensors("output", module(inputs)))


def _tensors(name: str, value: Any) -> Iterator[tuple[str, Tensor]]:
    if isinstance(value, Tensor):
        yield name, plain(value)
    elif isinstance(value, Mapping | tuple | list):
        named = value._asdict() if hasattr(value, "_asdict") else value
        for key, part in named.items() if isinstance(named, Mapping) else enumerate(named):
            yield from _tensors(f"{name}.{key}", part)
