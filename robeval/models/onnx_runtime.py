"""An ONNX file on onnxruntime."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime

from robeval.models import onnx_graph
from robeval.models.batches import in_batches, same_scores
from robeval.models.inputs import Dims, Hints, InputForm, form_of_declared
from robeval.models.onnx_expansion import with_steps_exposed
from robeval.models.onnx_file import description_of
from robeval.models.onnx_session import on_cuda, open_session
from robeval.models.runtime import Network, Runtime
from robeval.models.tail.of_onnx import OnnxTail, dataflow
from robeval.models.tail.readout import Readout
from robeval.models.tail.tail import Tail
from robeval.spec.errors import InputError, RobevalError, cause, some, suggest

_IMAGE_TYPES = ("float32", "float16", "float64", "uint8", "int8")
_QUANTISING = ("Quantize", "Dequantize", "DynamicQuantize")
_BATCH_DEPENDENT = ("DynamicQuantizeLinear", "DynamicQuantizeMatMul")


class OnnxRuntime(Runtime):
    format = "ONNX"

    def __init__(
        self, model: onnx.ModelProto, name: str, sha256: str, provider: str, side_files: tuple[Path, ...] = ()
    ) -> None:
        self.model, self.name, self.sha256, self.provider = model, name, sha256, provider
        self.side_files = side_files
        self.description = description_of(self.model)
        self._zip_order = self.description.class_names
        try:
            self.session = open_session(self.model, provider)
        except RobevalError:
            raise
        except Exception as error:
            opset = next((entry.version for entry in self.model.opset_import if not entry.domain), 7)
            hint = f" It is of opset {opset}; export it again with opset 7 or later." if opset < 7 else ""
            raise InputError(f"onnxruntime cannot load {name}.{hint} It says: {cause(error)}") from error
        self.exposed = with_steps_exposed(self.model)  # what searches run; the judge runs `model`
        self.runs_on = "cuda" if on_cuda(self.session) else "cpu"
        self.versions = {"onnxruntime": onnxruntime.__version__}
        self.input_name, self.dtype, declared = self._declared_input()
        self.has_batch_axis = _has_batch_axis(declared)
        self.dims = declared[1:] if self.has_batch_axis else declared
        self.batch = declared[0] if self.has_batch_axis else 1

    @classmethod
    def standing_for(cls, original: Runtime, model: onnx.ModelProto, threshold: float | None) -> "OnnxRuntime":
        """Another graph with the original's name, input and head."""
        runtime = cls(model, original.name, original.sha256, "cpu")
        runtime.input_form(original.form.hints(original.head, threshold))
        return runtime

    def input_form(self, hints: Hints) -> InputForm:
        count = self.batch or 1
        form, outputs = self._running_form(hints._replace(layout=hints.layout or self._named_layout()), count)
        self.form, self.declares_size = form, None not in self.dims
        names = [output.name for output in self.session.get_outputs()]
        self._choose_head(dict(zip(names, outputs, strict=True)), count, hints)

        trial = form.trial_inputs(3)
        # Dynamic quantisation takes its scales from the whole batch, so each image goes alone, as it does in use.
        self.batch_dependent = any(node.op_type in _BATCH_DEPENDENT for node in self.exposed.graph.node)
        if self.batch is None and (self.batch_dependent or not _runs(lambda: self._scores_by_row(trial))):
            self.batch = 1
        self.quick_is_batched = self.batch is None or (self.has_batch_axis and not self.batch_dependent)
        self._choose_readout(hints.threshold)
        self._confirm_any_batch(self.form.trial_inputs(3))
        return self.form

    def outputs(self, inputs: np.ndarray, names: list[str]) -> list[np.ndarray]:
        return self._in_batches(partial(self._outputs, names), inputs, self.batch)

    def quick_scores(self, inputs: np.ndarray) -> np.ndarray:
        if self._file_is_quickest:
            return self.scores(inputs)
        names = [self.scores_tensor]
        return self._in_batches(lambda batch: self._copy.run(names, self._feed(batch)), inputs, None)[0]

    def logits(self, inputs: np.ndarray) -> np.ndarray:
        if self.readout.names == [self.scores_tensor]:
            return self.readout.of_rows([self.quick_scores(inputs)], np)
        return self._logits_on(self._copy, inputs, None if self.quick_is_batched else self.batch)

    def exact_logits(self, inputs: np.ndarray) -> np.ndarray:
        if not self.is_quantised:
            return self.logits(inputs)
        session = open_session(self._ending_at(self.readout.names), self.provider, exact_int8=True)
        return self._logits_on(session, inputs, self.batch)

    def confirm_quick(self, inputs: np.ndarray) -> None:
        self._confirm_any_batch(inputs)
        super().confirm_quick(inputs)

    def tail(self, head: str) -> Tail | None:
        tensor = self._scores_tensor(head)
        if dataflow(self.exposed.graph, tensor).is_layer(tensor):
            return None
        # A free batch may yet prove to be fixed inside the graph.
        for batch in [self.batch] if self.batch else [2, 1]:
            with suppress(Exception):
                return OnnxTail(self.exposed, tensor, batch, partial(self._values, self.form.trial_inputs(batch)))
        return None

    @cached_property
    def scores_tensor(self) -> str:
        return self._scores_tensor(self.head)

    def networks(self, device: Any) -> Iterator[Network]:
        from robeval.models.twin.networks import onnx_networks

        return onnx_networks(self, device)

    def graph_networks(self, device: Any, cheap: bool) -> Iterator[Network]:
        from robeval.models.twin.networks import onnx_networks

        return onnx_networks(self, device, cheap)

    def layers(self) -> dict[str, list[str]]:
        nodes = onnx_graph.needed_for([self.scores_tensor], self.exposed.graph.node)
        pooling = [node.output[0] for node in nodes if node.op_type == "MaxPool"]
        pooling = [name for name in pooling if onnx_graph.DROP_MAX not in name]
        return {"pooling": pooling, "features": onnx_graph.feature_layers(nodes)}

    def tensor_named(self, name: str) -> str:
        """A layer goes by its output's name, or by its node's."""
        nodes = self.exposed.graph.node
        known = {node.name: node.output[0] for node in nodes} | {node.output[0]: node.output[0] for node in nodes}
        if not name or name not in known:
            usual = some([*self.layers()["pooling"], *self.layers()["features"]])
            raise InputError(f"{self.name} has no layer '{name}'.{suggest(name, known)} Among its layers: {usual}.")
        return known[name]

    def feature_layers(self, wanted: tuple[str, ...]) -> tuple[str, ...]:
        if self.is_quantised:
            raise InputError(f"{self.name} is int8. Measure the features of the float model that it was made from.")
        if not (layers := tuple(dict.fromkeys(map(self.tensor_named, wanted))) or tuple(self.layers()["features"])):
            raise InputError(f"{self.name} has no convolution or hidden dense layer. Name a layer with --layer.")
        return layers

    @property
    def is_quantised(self) -> bool:
        return any(node.op_type.startswith(_QUANTISING) for node in self.exposed.graph.node)

    @property
    def has_steps(self) -> bool:
        return self.is_rounded or any(
            node.op_type in ("Round", "Floor", "Ceil", "Sign") for node in self.exposed.graph.node
        )

    def tap(self, layers: tuple[str, ...]) -> Callable[[np.ndarray], list[np.ndarray]]:
        """From inputs to each layer's values, flattened."""
        session = open_session(self._ending_at(list(layers)), self.provider)
        return lambda inputs: self._in_batches(lambda batch: session.run(None, self._feed(batch)), inputs, self.batch)

    def values_of(self, tensors: list[str], inputs: np.ndarray) -> list[np.ndarray]:
        """Unflattened, for the first input."""
        return self._values(inputs[:1].repeat(self.batch or 1, axis=0), tensors)

    def __getstate__(self) -> dict[str, Any]:
        """Sessions do not pickle, so a cluster's worker opens its own."""
        return {key: value for key, value in vars(self).items() if key not in ("session", "_copy")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, session=open_session(state["model"], state["provider"]))

    @cached_property
    def _copy(self) -> Any:
        freed = self.batch if self.quick_is_batched else None
        return open_session(self._ending_at([self.scores_tensor, *self.readout.names], freed), self.provider)

    @property
    def _file_is_quickest(self) -> bool:
        return self.batch is None or not self.quick_is_batched

    def _named_layout(self) -> str | None:
        """A free axis may say by its name that it holds the channels."""
        names = [dim.dim_param.lower() for dim in onnx_graph.inputs_of(self.model.graph)[0].type.tensor_type.shape.dim]
        is_channels = [name == "c" or "channel" in name for name in names]
        return None if len(names) != 4 else "nchw" if is_channels[1] else "nhwc" if is_channels[3] else None

    def _running_form(self, hints: Hints, count: int) -> tuple[InputForm, list[np.ndarray]]:
        """Where the file leaves its channels free, the data's may not be the model's."""
        form, failures = form_of_declared(self.dims, self.dtype, hints), []
        has_free_channels = len(self.dims) == 3 and self.dims[2 if form.channels_last else 0] is None
        others = [form.with_channels(3), form.with_channels(1)] if has_free_channels else []
        for tried in [form, *others]:
            try:
                return tried, self._outputs(None, tried.trial_inputs(count))
            except Exception as error:
                failures.append(error)
        raise InputError(f"{self.name} does not run on a {form.shape} image: {cause(failures[0])}") from failures[0]

    def _confirm_any_batch(self, inputs: np.ndarray) -> None:
        def is_equal() -> bool:
            tolerance = 1e-2 if self.dtype == "float16" else 1e-3
            if not same_scores(self.scores(inputs), self.quick_scores(inputs), tolerance):
                return False
            if self.readout.names == [self.scores_tensor]:
                return True
            return same_scores(self._logits_on(self._copy, inputs, self.batch), self.logits(inputs), tolerance)

        if not self._file_is_quickest and not _runs(is_equal):
            self.quick_is_batched = False
            vars(self).pop("_copy", None)

    def _use(self, readout: Readout) -> None:
        super()._use(readout)
        vars(self).pop("_copy", None)

    def _scores_tensor(self, head: str) -> str:
        maker = onnx_graph.producers(self.exposed.graph.node).get(head)
        return maker.input[0] if maker is not None and maker.op_type == "ZipMap" else head

    def _ending_at(self, tensors: list[str], freed: int | None = None) -> onnx.ModelProto:
        return onnx_graph.reaching(self.exposed, tensors, freed)

    def _values(self, batch: np.ndarray, tensors: list[str]) -> list[np.ndarray]:
        return open_session(self._ending_at(tensors), self.provider).run(tensors, self._feed(batch))

    def _logits_on(self, session: Any, inputs: np.ndarray, fixed: int | None) -> np.ndarray:
        def run(batch: np.ndarray) -> list[np.ndarray]:
            return [self.readout.logits(session.run(self.readout.names, self._feed(batch)), len(batch), np)]

        return self._in_batches(run, inputs, fixed)[0]

    def _in_batches(
        self, run: Callable[[np.ndarray], list[np.ndarray]], inputs: np.ndarray, fixed: int | None
    ) -> list[np.ndarray]:
        return in_batches(run, inputs, fixed, on_gpu=self.runs_on == "cuda")

    def _feed(self, batch: np.ndarray) -> dict[str, np.ndarray]:
        return {self.input_name: batch if self.has_batch_axis else batch[0]}

    def _outputs(self, names: list[str] | None, batch: np.ndarray) -> list[np.ndarray]:
        return [self._as_array(output) for output in self.session.run(names, self._feed(batch))]

    def _as_array(self, output: Any) -> np.ndarray:
        if isinstance(output, list) and output and isinstance(output[0], dict):  # a ZipMap, whose keys come sorted
            keys = {str(key): key for key in output[0]}
            return np.array([[row[keys[name]] for name in self._zip_order or keys] for row in output], np.float32)
        return np.asarray(output)

    def _scores_by_row(self, inputs: np.ndarray) -> bool:
        """A file may declare a free batch and still fix it in a Reshape."""
        return self._outputs([self.head], inputs)[0].size == len(inputs) * self.scores(inputs[:1]).size

    def _declared_input(self) -> tuple[str, str, Dims]:
        inputs = onnx_graph.inputs_of(self.model.graph)
        tensors = [value.type.tensor_type for value in inputs]
        dtypes = [onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type or 8).name for tensor in tensors]
        described = some(f"{value.name} ({dtype})" for value, dtype in zip(inputs, dtypes, strict=True))
        if not set(dtypes) & set(_IMAGE_TYPES):
            raise InputError(f"{self.name} takes {described}, as a text model does. robeval needs an image input.")
        if len(inputs) != 1:
            raise InputError(f"{self.name} has several inputs: {described}. robeval needs one input, the image.")
        dims = tuple(dim.dim_value if dim.dim_value > 0 else None for dim in tensors[0].shape.dim)
        return inputs[0].name, dtypes[0], dims or (None,) * 4


def _has_batch_axis(dims: Dims) -> bool:
    if len(dims) == 3:  # (N, H, W), unless it reads as a colour image or as (H, W, 1)
        return dims[0] is None or dims[0] == 1 or (dims[0] != 3 and dims[2] not in (1, 3))
    return len(dims) > 1


def _runs(check: Callable[[], bool]) -> bool:
    """onnxruntime's errors share no base class but Exception."""
    try:
        return check()
    except Exception:
        return False
