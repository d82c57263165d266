"""Small models and data sets, and plain ways to check robeval's results on them."""

import io
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import torch
from onnx import helper, numpy_helper
from PIL import Image

from robeval.data import loading
from robeval.data.request import Request
from robeval.engine.execution import Measurement, execute
from robeval.runs.outcomes import Outcomes
from robeval.setup.preparation import SAMPLES, prepare
from robeval.spec.plan import Plan, attacks_of
from robeval.spec.progress import Progress
from robeval.spec.settings import Settings

ROOT = Path(__file__).parents[1]
SAMPLE, SAMPLE_SCRIPT, SAMPLE_DATA = (
    SAMPLES / name for name in ("fashion_cnn.onnx", "fashion_cnn.pt", "fashion_test.npz")
)
STORED = ROOT / "tests/fixtures/schema-1"  # written by robeval 0.1.0 on the first 30 sample images
COMMAND = [sys.executable, "-m", "robeval"]
node = helper.make_node
# These are gone from the public names of torch 2.16.
trace, script, save_script = torch.jit._trace.trace, torch.jit._script.script, torch.jit._serialization.save


def graph_model(nodes, input_shape, weights=None, dtype=np.float32, opset=17, outputs=("y",)):
    source = helper.make_tensor_value_info("x", helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), input_shape)
    constants = [numpy_helper.from_array(np.asarray(value), name) for name, value in (weights or {}).items()]
    graph = helper.make_graph(nodes, "test", [source], [onnx.ValueInfoProto(name=n) for n in outputs], constants)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=8)


def saved(model, name="model.onnx"):
    onnx.save(model, name)
    return Path(name)


def opaque(source, result):
    """Nodes that change nothing, and that the twin cannot run."""
    return [
        node("SequenceConstruct", [source], ["sequence"]),
        node("ConcatFromSequence", ["sequence"], [result], axis=0),
    ]


def linear(shape=(1, 6, 6), classes=3, count=24):
    """A linear model's file, weights and bias, and mid-grey 8-bit images with its own predictions as labels."""
    random = np.random.default_rng(0)
    weights = random.normal(size=(classes, np.prod(shape))).astype(np.float32)
    bias = -weights.sum(1) / 2
    nodes = [node("Flatten", ["x"], ["flat"]), node("Gemm", ["flat", "w", "b"], ["y"], transB=1)]
    path = saved(graph_model(nodes, ["N", *shape], {"w": weights, "b": bias}))
    pixels = random.integers(60, 196, (count, *shape)).astype(np.float32) / 255
    return path, weights, bias, pixels, (pixels.reshape(count, -1) @ weights.T + bias).argmax(1)


def wrapped_sample(before=(), after=(), weights=None, input_shape=("N", 1, 28, 28), dtype=np.float32, outputs=("y",)):
    """The sample model between other nodes, which lead from x to `pixels` and from `logits` to y."""
    inner = onnx.load(SAMPLE).graph
    before, after = before or [node("Identity", ["x"], ["pixels"])], after or [node("Identity", ["logits"], ["y"])]
    model = graph_model([*before, *inner.node, *after], input_shape, weights, dtype, outputs=outputs)
    model.graph.initializer.extend(inner.initializer)
    return model


def sample_module():
    """The sample's weights in an eager module."""
    nn = torch.nn

    def block(inputs):
        return [nn.Conv2d(inputs, 16, 3, padding=1), nn.BatchNorm2d(16), nn.ReLU(), nn.MaxPool2d(2)]

    module = nn.Sequential(*block(1), *block(16), nn.Flatten(), nn.Linear(784, 48), nn.ReLU(), nn.Linear(48, 10))
    module.load_state_dict(torch.jit._serialization.load(str(SAMPLE_SCRIPT)).state_dict())
    return module.eval()


def export(module, shape, name="model.onnx", **options):
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(module.eval(), (torch.zeros(shape),), name, verbose=False, **options)
    return Path(name)


def as_pixels(images):
    return images.transpose(0, 3, 1, 2).astype(np.float32) / 255


def plain_scores(path, inputs):
    session = onnxruntime.InferenceSession(str(path))
    return session.run(None, {session.get_inputs()[0].name: inputs})[0]


def class_folders(folder, images, labels, stem="image", suffix=".png"):
    paths = [Path(folder, str(label), f"{stem}{row:03}{suffix}") for row, label in enumerate(labels)]
    for path, image in zip(paths, images, strict=True):
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image.squeeze()).save(path)
    return paths


def encoded(picture, form="png", **options):
    picture.save(content := io.BytesIO(), form, **options)
    return content.getvalue()


def open_data(data, labels=None, **request):
    return loading.open_data(data, Request(labels, **request))


def pooling(shape=(3, 224, 224), classes=3, name="model.onnx", **metadata):
    """A linear model of each channel's mean, which runs at any size."""
    weights = np.random.default_rng(0).normal(size=(shape[0], classes)).astype(np.float32)
    nodes = [node("GlobalAveragePool", ["x"], ["a"]), node("Flatten", ["a"], ["b"]), node("MatMul", ["b", "w"], ["y"])]
    model = graph_model(nodes, ["N", *shape], {"w": weights})
    helper.set_model_props(model, metadata)
    return saved(model, name)


def model_inputs(model, **options):
    subject = subject_of(model, **options)
    return subject.classifier.inputs(subject.pixels(range(len(subject.dataset))))


def subject_of(model, **options):
    return prepare(Settings.checked({"model": model, **options}), Progress())


def attack(model, **options):
    """`robeval.attack` without the report, which takes longer than a small search."""
    settings = Settings.checked({"model": model, **options})
    plan = Plan.of(settings, attacks_of(settings, []))
    return execute([Measurement.of("attack", settings, plan, prepare(settings, Progress()))], Progress())[0]


def outcomes_of(classes, labels, predictions, pairs=None):
    pairs = pairs and pairs | {f"{end}_label": labels[pairs[end]] for end in ("first", "second")}
    return Outcomes(classes, np.arange(len(labels)), labels, predictions, (), {}, pairs)


def survivors(run, threat):
    table = run.tables["attacks"]
    return (table.status[table.threat == threat] == "survived").to_numpy()


def imports_of(*arguments):
    """The exit status of a command in a new process, and the top-level modules that it imported."""
    command = [sys.executable, "-X", "importtime", *COMMAND[1:], *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True)
    return result.returncode, {line.rpartition("|")[2].strip().split(".")[0] for line in result.stderr.splitlines()}
