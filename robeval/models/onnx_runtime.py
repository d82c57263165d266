"""An ONNX file on onnxruntime."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import numpy as np
import onnx
import onnxruntime

from robeval.models import onnx_graph
from robeval.models.batches import in_batches, outputs_in_batches, same_scores
from robeval.models.inputs import Dims, Hints, InputForm, form_of_declared
from robeval.models.onnx_file import stated_classes, stated_recipe
from robeval.models.onnx_session import on_cuda, open_session
from robeval.models.runtime import Network, Runtime
from robeval.models.scores import choose_scores
from robeval.spec.errors import InputError, RobevalError, cause, some, suggest

_IMAGE_TYPES = ("float32", "float16", "float64", "uint8", "int8")
_QUANTISING = ("Quantize", "Dequantize", "DynamicQuantize")
_BATCH_DEPENDENT = ("DynamicQuantizeLinear", "DynamicQuantizeMatMul")


class OnnxRuntime(Runtime):
    format = "ONNX"

    def __init__(self, model: onnx.ModelProto, name: str, sha256: str, provider: str) -> None:
        self.model, self.name, self.sha256, self.provider = model, name, sha256, provider
        self.recipe, self.bgr = stated_recipe(self.model)
        self.class_names = stated_classes(self.model)
        try:
            self.session = open_session(self.model, provider)
        except RobevalError:
            raise
        except Exception as error:
            opset = next((entry.version for entry in self.model.opset_import if not entry.domain), 7)
            hint = f" It is of opset {opset}; export it again with opset 7 or later." if opset < 7 else ""
            raise InputError(f"onnxruntime cannot load {name}.{hint} It says: {cause(error)}") from error
        self.runs_on = "cuda" if on_cuda(self.session) else "cpu"
        self.versions = {"onnxruntime": onnxruntime.__version__}
        self.input_name, self.dtype, declared = self._declared_input()
        self.has_batch_axis = _has_batch_axis(declared)
        self.dims = declared[1:] if self.has_batch_axis else declared
        self.batch = declared[0] if self.has_batch_axis else 1

    def input_form(self, hints: Hints) -> InputForm:
        form = form_of_declared(self.dims, self.dtype, hints)
        count = self.batch or 1
        try:
            outputs = self._outputs(None, form.trial_inputs(count))
        except Exception as error:
            raise InputError(f"{self.name} does not run on a {form.shape} image: {cause(error)}") from error
        names = [output.name for output in self.session.get_outputs()]
        self.output = choose_scores(dict(zip(names, outputs, strict=True)), count)
        maker = onnx_graph.producers(self.model.graph.node).get(self.output)
        tensor = maker.input[0] if maker is not None and maker.op_type == "ZipMap" else self.output
        logits = onnx_graph.beneath_head(self.model.graph.node, tensor)
        self.has_head = logits is not None
        self.taps = [tensor, logits] if logits else [tensor]

        trial = form.trial_inputs(3)
        # Dynamic quantisation takes its scales from the whole batch, so each image goes alone, as it does in use.
        self.batch_dependent = any(node.op_type in _BATCH_DEPENDENT for node in self.model.graph.node)
        if self.batch is None and (self.batch_dependent or not _runs(lambda: self._scores_by_row(trial))):
            self.batch = 1
        self.quick_is_batched = self.batch is None or (self.has_batch_axis and not self.batch_dependent)
        self.confirm_quick(trial)
        return form

    def scores(self, inputs: np.ndarray) -> np.ndarray:
        return in_batches(lambda batch: self._outputs([self.output], batch)[0], inputs, self.batch)

    def quick(self, inputs: np.ndarray, beneath: bool) -> np.ndarray:
        beneath = beneath and self.has_head
        if not beneath and (self.batch is None or not self.quick_is_batched):
            return self.scores(inputs)
        tap = [self.taps[-1] if beneath else self.taps[0]]
        fixed = None if self.quick_is_batched else self.batch
        return in_batches(lambda batch: self._copy.run(tap, self._feed(batch))[0], inputs, fixed)

    def exact(self, inputs: np.ndarray) -> np.ndarray:
        if not self.is_quantised:
            return super().exact(inputs)
        session = open_session(onnx_graph.reaching(self.model, self.taps, None), self.provider, exact_int8=True)
        return in_batches(lambda batch: session.run(self.taps[-1:], self._feed(batch))[0], inputs, self.batch)

    def confirm_quick(self, inputs: np.ndarray) -> None:
        if self.batch is None or not self.quick_is_batched:
            return
        tolerance = 1e-2 if self.dtype == "float16" else 1e-3
        if not _runs(lambda: same_scores(self.scores(inputs), self.quick(inputs, beneath=False), tolerance)):
            self.quick_is_batched = False
            self.__dict__.pop("_copy", None)

    def networks(self, device: Any) -> Iterator[Network]:
        from robeval.models.twin.networks import onnx_networks

        return onnx_networks(self, device)

    def layers(self) -> dict[str, list[str]]:
        nodes = onnx_graph.needed_for(self.taps, self.model.graph.node)
        pooling = [node.output[0] for node in nodes if node.op_type == "MaxPool"]
        pooling = [name for name in pooling if onnx_graph.DROP_MAX not in name]
        return {"pooling": pooling, "features": onnx_graph.feature_layers(nodes)}

    def tensor_named(self, name: str) -> str:
        """A layer goes by its output's name, or by its node's."""
        nodes = self.model.graph.node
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
        return any(node.op_type.startswith(_QUANTISING) for node in self.model.graph.node)

    def tap(self, layers: tuple[str, ...]) -> Callable[[np.ndarray], list[np.ndarray]]:
        """From inputs to each layer's values, flattened."""
        session = open_session(onnx_graph.reaching(self.model, list(layers), None), self.provider)
        return lambda inputs: outputs_in_batches(lambda batch: session.run(None, self._feed(batch)), inputs, self.batch)

    def values_of(self, tensors: list[str], inputs: np.ndarray) -> list[np.ndarray]:
        """Unflattened, for the first input."""
        session = open_session(onnx_graph.reaching(self.model, tensors, None), self.provider)
        return session.run(None, self._feed(inputs[:1].repeat(self.batch or 1, axis=0)))

    def __getstate__(self) -> dict[str, Any]:
        """Sessions do not pickle, so a cluster's worker opens its own."""
        return {key: value for key, value in vars(self).items() if key not in ("session", "_copy")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, session=open_session(state["model"], state["provider"]))

    @cached_property
    def _copy(self) -> Any:
        batch = self.batch if self.quick_is_batched else None
        return open_session(onnx_graph.reaching(self.model, self.taps, batch), self.provider)

    def _feed(self, batch: np.ndarray) -> dict[str, np.ndarray]:
        return {self.input_name: batch if self.has_batch_axis else batch[0]}

    def _outputs(self, names: list[str] | None, batch: np.ndarray) -> list[np.ndarray]:
        return [self._as_array(output) for output in self.session.run(names, self._feed(batch))]

    def _as_array(self, output: Any) -> np.ndarray:
        if isinstance(output, list) and output and isinstance(output[0], dict):  # a ZipMap, whose keys come sorted
            keys = {str(key): key for key in output[0]}
            return np.array([[row[keys[name]] for name in self.class_names or keys] for row in output], np.float32)
        return np.asarray(output)

    def _scores_by_row(self, inputs: np.ndarray) -> bool:
        """A file may declare a free batch and still fix it in a Reshape."""
        return self._outputs([self.output], inputs)[0].size == len(inputs) * self.scores(inputs[:1]).size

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
