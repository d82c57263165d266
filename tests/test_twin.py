import warnings
from collections import Counter

import numpy as np
import onnx
import pytest
import torch
from onnx.backend.test.loader import load_model_tests
from onnxruntime import quantization

from robeval.engine.searcher import Searcher
from robeval.models.runtime import NoTwinError
from robeval.models.twin.graph import Graph, as_tensor, opset_of
from robeval.models.twin.registry import OPERATORS
from tests import builders
from tests.builders import SAMPLE

nn = torch.nn
ARCHITECTURES = [
    "alexnet", "vgg11_bn", "resnet18", "mobilenet_v2", "mobilenet_v3_small", "efficientnet_b0", "densenet121",
    "convnext_tiny", "vit_b_32", "swin_t",
]  # fmt: skip


def node_test_outcome(case):
    graph = case.model.graph
    try:
        twin = Graph(graph, opset_of(case.model), [value.name for value in graph.output])
        for inputs, expected in case.data_sets:
            if not all(isinstance(value, np.ndarray | np.generic | onnx.TensorProto) for value in (*inputs, *expected)):
                return "declined"
            given, wanted = ([as_tensor(as_proto(value)) for value in side] for side in (inputs, expected))
            outputs = twin(dict(zip((value.name for value in graph.input), given, strict=True)))
            # The twin computes in float32, so it does not round as float16 does.
            is_half = any(as_proto(value).data_type == onnx.TensorProto.FLOAT16 for value in (*inputs, *expected))
            tolerance = 1e-2 if is_half else 1e-3, 1e-2 if is_half else 1e-5
            for output, truth in zip(outputs, wanted, strict=True):
                if output.shape != truth.shape or not torch.allclose(output.double(), truth.double(), *tolerance, True):
                    return "wrong"
    except NoTwinError:
        return "declined"
    return "passed"


def as_proto(value):
    return value if isinstance(value, onnx.TensorProto) else onnx.numpy_helper.from_array(np.asarray(value))


def test_onnx_node_tests_pass_or_are_declined():
    with warnings.catch_warnings(action="ignore"):
        cases = [c for c in load_model_tests(kind="node") if {n.op_type for n in c.model.graph.node} <= set(OPERATORS)]
        outcomes = {case.name: node_test_outcome(case) for case in cases}
    print(Counter(outcomes.values()), len(OPERATORS), "operators")
    assert [name for name, outcome in outcomes.items() if outcome == "wrong"] == []
    assert Counter(outcomes.values())["passed"] > 700


def twin_of(path, shape):
    pixels = np.random.default_rng(0).random((3, *shape), np.float32)
    searcher = Searcher(builders.subject_of(path, data=pixels, scale=1).classifier, pixels)
    assert searcher.twin, searcher.why_no_twin
    return searcher, torch.from_numpy(pixels)


def assert_same_gradient(module, path, shape):
    searcher, pixels = twin_of(path, shape)
    logits, gradient = searcher.gradient(pixels, lambda logits, _: logits[:, 0] - logits[:, 1])
    expected = module(pixels := pixels.clone().requires_grad_())
    [truth] = torch.autograd.grad((expected[:, 0] - expected[:, 1]).sum(), pixels)
    assert (logits - expected).abs().max() <= 1e-3 * expected.abs().max()
    assert (gradient - truth).norm() <= 0.02 * truth.norm() and truth.norm() > 0


class Mixed(nn.Module):
    """A strided stem, depthwise and dense-like convolutions, attention and the usual activations."""

    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(
            *(nn.Conv2d(3, 8, 5, 2, 2), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(3, 2, 1, ceil_mode=True)),
            *(nn.Conv2d(8, 8, 3, padding=1, groups=8), nn.Hardswish(), nn.GroupNorm(2, 8), nn.SiLU()),
            nn.AvgPool2d(2, 1, 1, count_include_pad=False),
        )
        self.attention = nn.TransformerEncoderLayer(8, 2, 16, 0, "gelu", batch_first=True, norm_first=True)
        self.whole, self.head = nn.Conv2d(8, 8, (6, 7)), nn.Linear(8, 4)

    def forward(self, x):
        maps = self.body(x)
        return self.head(self.attention(maps.flatten(2).transpose(1, 2)).mean(1) + self.whole(maps).flatten(1))


@pytest.mark.parametrize("dynamo", [True, False])
def test_gradients_are_torchs_even_where_the_file_fixes_its_batch(dynamo):
    torch.manual_seed(0)
    module = Mixed().eval()
    assert_same_gradient(module, builders.export(module, (1, 3, 16, 20), dynamo=dynamo), (3, 16, 20))


@pytest.mark.slow
@pytest.mark.parametrize("dynamo", [True, False])
@pytest.mark.parametrize("name", ARCHITECTURES)
def test_torchvision_architectures(name, dynamo):
    torch.manual_seed(0)
    module = pytest.importorskip("torchvision").models.get_model(name, num_classes=10)
    for layer in module.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = 1
        if isinstance(layer, nn.Linear) and not layer.weight.any():
            layer.reset_parameters()
    with torch.no_grad():
        module.train()(torch.rand(4, 3, 224, 224))  # or random batch norms would let the signal die out
    assert_same_gradient(module.eval(), builders.export(module, (1, 3, 224, 224), dynamo=dynamo), (3, 224, 224))


@pytest.mark.parametrize("form", ["QDQ", "QOperator", "dynamic"])
def test_int8_files_have_gradients_and_are_judged_by_their_own_outputs(form, fashion):
    pixels = builders.as_pixels(fashion[0])

    class Reader(quantization.CalibrationDataReader):
        batches = iter([{"pixels": pixels}])

        def get_next(self):
            return next(self.batches, None)

    types = {"weight_type": quantization.QuantType.QUInt8}
    if form == "dynamic":
        quantization.quantize_dynamic(SAMPLE, "int8.onnx", **types)
    else:
        types["activation_type"] = quantization.QuantType.QUInt8
        quantization.quantize_static(SAMPLE, "int8.onnx", Reader(), quantization.QuantFormat[form], **types)
    options = {"data": pixels[:30], "labels": fashion[1][:30], "scale": 1, "linf": "4/255"}
    run, plain = builders.attack("int8.onnx", **options), builders.attack(SAMPLE, **options)
    alone = [builders.plain_scores("int8.onnx", image[None]).argmax() for image in pixels[:30]]
    assert run.record["twin"]["available"] and not run.checks
    assert run.tables["images"].prediction.tolist() == alone
    assert run.metrics["linf:4/255"]["count"] <= plain.metrics["linf:4/255"]["count"] + 1
