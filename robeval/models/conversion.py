"""Any model as an ONNX graph, which features and hardening need."""

from dataclasses import replace
from typing import TYPE_CHECKING, cast

import onnx

from robeval.models.classifier import Classifier
from robeval.models.onnx_runtime import OnnxRuntime

if TYPE_CHECKING:
    from robeval.models.torch_runtime import TorchRuntime


def as_onnx(classifier: Classifier) -> tuple[Classifier, OnnxRuntime]:
    own = classifier.runtime
    runtime = own if isinstance(own, OnnxRuntime) else cast("TorchRuntime", own).converted()
    return replace(classifier, runtime=runtime), runtime


def with_graph(classifier: Classifier, model: onnx.ModelProto) -> tuple[Classifier, OnnxRuntime]:
    """The same input and preprocessing, on another graph and with no threshold."""
    runtime = OnnxRuntime.standing_for(classifier.runtime, model, threshold=None)
    return replace(classifier, runtime=runtime), runtime
