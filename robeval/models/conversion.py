"""torch models as ONNX: features and hardening need a graph, and onnxruntime is often the faster."""

import tempfile
import warnings
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any
from unittest import mock

import onnx

from robeval.models.batches import same_scores
from robeval.models.classifier import Classifier
from robeval.models.inputs import InputForm
from robeval.models.onnx_runtime import OnnxRuntime
from robeval.models.runtime import Runtime
from robeval.spec.errors import InputError, cause


def as_onnx(classifier: Classifier) -> tuple[Classifier, OnnxRuntime]:
    own = classifier.runtime
    runtime = own if isinstance(own, OnnxRuntime) else converted(own, classifier.form)
    return replace(classifier, runtime=runtime), runtime


def with_graph(classifier: Classifier, model: onnx.ModelProto) -> tuple[Classifier, OnnxRuntime]:
    """The same input and preprocessing, on another graph and with no threshold."""
    runtime = _opened(model, classifier.runtime, classifier.form, None)
    return replace(classifier, runtime=runtime), runtime


@lru_cache(maxsize=4)  # a second export would name the layers differently
def converted(original: Runtime, form: InputForm) -> OnnxRuntime:
    trial = form.trial_inputs(2)
    try:
        runtime = _opened(_exported(original, form), original, form, original.decision.threshold)
        if not same_scores(original.scores(trial), runtime.scores(trial)):
            raise ValueError("the result gives other outputs")
    except Exception as error:
        raise InputError(
            f"This needs an ONNX graph, and {original.name} could not be converted ({cause(error)}). "
            "Export the model to ONNX from its Python code."
        ) from error
    return runtime


def _opened(model: onnx.ModelProto, original: Runtime, form: InputForm, threshold: float | None) -> OnnxRuntime:
    runtime = OnnxRuntime(model, original.name, original.sha256, "cpu")
    runtime.input_form(form.hints(original.head, threshold))
    return runtime


def _exported(runtime: Runtime, form: InputForm) -> onnx.ModelProto:
    import torch

    from robeval.models.torch_runtime import TorchRuntime

    assert isinstance(runtime, TorchRuntime)
    example = torch.tensor(form.trial_inputs(runtime.batch or 1))
    free = None if runtime.batch else {"input": {0: "batch"}}
    with (
        tempfile.TemporaryDirectory() as folder,
        warnings.catch_warnings(action="ignore"),
        mock.patch("torch._C._jit_onnx_log"),  # a failed export prints its whole graph, among the JSON
    ):
        path = Path(folder) / "model.onnx"
        # Only the older exporter reads TorchScript.
        names: dict[str, Any] = {"input_names": ["input"], "output_names": runtime.output_names}
        torch.onnx.export(runtime.module, (example,), path, dynamo=False, opset_version=17, dynamic_axes=free, **names)
        return onnx.load(path)
