import warnings
from collections import Counter

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from onnx.backend.test.loader import load_model_tests
from onnxruntime import quantization

from robeval.models.onnx_graph import opset_of
from robeval.models.runtime import NoTwinError
from robeval.models.twin.graph import Graph, as_tensor
from robeval.models.twin.networks import spellings
from robeval.models.twin.registry import OPERATORS
from robeval.search.model import SearchModel
from tests import builders
from tests.builders import SAMPLE, node
from tests.test_attacks import linear_optimum

nn = torch.nn
ARCHITECTURES = [
    "alexnet", "vgg11_bn", "resnet18", "mobilenet_v2", "mobilenet_v3_small", "efficientnet_b0", "densenet121",
    "convnext_tiny", "vit_b_32", "swin_t",
]  # fmt: skip


def node_test_outcome(case):
    """Of the first spelling that is not declined. Only `require`, or an unknown operator or type, declines."""
    for model in spellings(case.model):
        try:
            return "passed" if is_right(model, case.data_sets) else "wrong"
        except NoTwinError as error:
            if not isinstance(error.__cause__, NotImplementedError | None):
                return "crashed"
    return "declined"


def is_right(model, data_sets):
    graph = model.graph
    twin = Graph(graph, opset_of(model), [value.name for value in graph.output])
    for inputs, expected in data_sets:
        given, wanted = ([as_tensor(as_proto(value)) for value in side] for side in (inputs, expected))
        outputs = twin(dict(zip((value.name for value in graph.input), given, strict=True)))
        # The twin computes in float32, so it does not round as float16 does.
        is_half = any(as_proto(value).data_type == onnx.TensorProto.FLOAT16 for value in (*inputs, *expected))
        tolerance = 1e-2 if is_half else 1e-3, 1e-2 if is_half else 1e-5
        for output, truth in zip(outputs, wanted, strict=True):
            if output.shape != truth.shape or not torch.allclose(output.double(), truth.double(), *tolerance, True):
                return False
    return True


def as_proto(value):
    return value if isinstance(value, onnx.TensorProto) else onnx.numpy_helper.from_array(np.asarray(value))


def is_for_the_twin(case):
    values = [value for data_set in case.data_sets for side in data_set for value in side]
    if not all(isinstance(value, np.ndarray | np.generic | onnx.TensorProto) for value in values):
        return False  # sequences and optionals
    if case.name == "test_log1p_near_negative_one_float64":
        return False  # its input is −1 in float32
    return {node.op_type for node in next(spellings(case.model)).graph.node} <= set(OPERATORS)


def test_onnx_node_tests_pass_or_are_declined():
    with warnings.catch_warnings(action="ignore"):
        outcomes = {
            case.name: node_test_outcome(case) for case in load_model_tests(kind="node") if is_for_the_twin(case)
        }
    print(Counter(outcomes.values()), len(OPERATORS), "operators")
    assert {name: outcome for name, outcome in outcomes.items() if outcome in ("wrong", "crashed")} == {}
    assert Counter(outcomes.values())["passed"] > 1000
    assert {outcomes[f"test_{name}"] for name in ("mvn", "shrink_soft", "depthtospace_example", "tan")} == {"passed"}


def twin_of(path, shape):
    pixels = np.random.default_rng(0).random((3, *shape), np.float32)
    search_model = SearchModel(builders.subject_of(path, data=pixels, scale=1).classifier, pixels)
    assert search_model.twin, search_model.why_no_twin
    return search_model, torch.from_numpy(pixels)


def assert_same_gradient(module, path, shape):
    search_model, pixels = twin_of(path, shape)
    logits, gradient = search_model.gradient(pixels, lambda logits, _: logits[:, 0] - logits[:, 1])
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


@pytest.mark.parametrize("opset", [13, 18])
def test_an_operator_that_onnx_defines_through_others_has_gradients(opset):
    nodes = [node("MeanVarianceNormalization", ["x"], ["a"], axes=[2, 3]), node("Shrink", ["a"], ["b"], lambd=0.2)]
    nodes += [node("Flatten", ["b"], ["c"]), node("MatMul", ["c", "w"], ["y"])]
    weights = torch.randn(25, 3, generator=torch.Generator().manual_seed(0))

    def module(x):
        normalised = (x - x.mean((2, 3), True)) / x.std((2, 3), correction=0, keepdim=True)
        return torch.nn.functional.hardshrink(normalised, 0.2).flatten(1) @ weights

    path = builders.saved(builders.graph_model(nodes, ["N", 1, 5, 5], {"w": weights.numpy()}, opset=opset))
    assert_same_gradient(module, path, (1, 5, 5))


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("kind", ["LogisticRegression", "SGDClassifier", "RidgeClassifier", "one-vs-rest"])
def test_scikit_learns_linear_models_meet_the_closed_form(kind, classes):
    from skl2onnx import convert_sklearn
    from skl2onnx.common.data_types import FloatTensorType
    from sklearn import decomposition, impute, linear_model, multiclass, pipeline, preprocessing

    _, _, _, pixels, labels = builders.linear(classes=classes, count=200)
    rows, model = pixels.reshape(200, -1), getattr(linear_model, kind, linear_model.LogisticRegression)(random_state=0)
    model = multiclass.OneVsRestClassifier(model) if kind == "one-vs-rest" else model
    steps = impute.SimpleImputer(), preprocessing.StandardScaler(), decomposition.PCA(30), model
    fitted = pipeline.make_pipeline(*steps).fit(rows, labels)
    path = builders.saved(convert_sklearn(fitted, initial_types=[("x", FloatTensorType([None, 36]))]))

    def logits(rows):
        scores = fitted.decision_function(rows.astype(float))
        return np.c_[0 * scores, scores] if classes == 2 else scores

    bias = logits(np.zeros((1, 36)))[0]
    weights = (logits(np.eye(36)) - bias).T
    predictions = fitted.predict(rows[:60])
    leads = linear_optimum(weights, bias, pixels[:60], predictions, "linf", 6 / 255).max(1)
    run = builders.attack(path, data=pixels[:60], labels=predictions, scale=1, linf="6/255")
    assert not run.checks and 5 < (leads <= 1e-6).sum() < 55
    assert np.array_equal(builders.survivors(run, "linf:6/255"), leads <= 1e-6)


@pytest.mark.parametrize("is_a_direction", [True, False])
def test_a_twin_that_drifts_from_an_int8_file_serves_if_it_points_the_way(is_a_direction, fashion, monkeypatch):
    grid = {"s": np.float32(1 / 255), "z": np.uint8(0)}
    int8 = [node("QuantizeLinear", ["x", *grid], ["q"]), node("DequantizeLinear", ["q", *grid], ["pixels"])]
    path, options = builders.saved(builders.wrapped_sample(int8, weights=grid)), {"scale": 1, "linf": "4/255"}
    faithful = builders.attack(path, data=fashion[0][:12], **options)
    gemm, gain = OPERATORS["Gemm"], 1.6 if is_a_direction else -1
    monkeypatch.setitem(OPERATORS, "Gemm", lambda a, b, c, **rest: gemm(a, b, c, **rest) * gain ** (len(b) == 10))
    run = builders.attack(path, data=fashion[0][:12], **options | {"effort": "standard" if is_a_direction else "quick"})
    assert run.record["twin"]["available"] == is_a_direction == (run.status == "complete")
    if is_a_direction:
        assert run.record["twin"]["disagreement"] > 0.3
        assert run.metrics["linf:4/255"]["count"] <= faithful.metrics["linf:4/255"]["count"] < 12


def test_a_file_that_onnxruntime_has_optimised():
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = "fused.onnx"
    onnxruntime.InferenceSession(SAMPLE, options)
    assert {"FusedConv", "FusedGemm"} <= {node.op_type for node in onnx.load("fused.onnx").graph.node}
    assert_same_gradient(builders.sample_module(), "fused.onnx", (1, 28, 28))
