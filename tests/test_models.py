import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch

import robeval
from robeval.models.inputs import Hints
from robeval.models.loading import open_model
from robeval.spec.images import Shape
from tests import builders
from tests.builders import SAMPLE, SAMPLE_SCRIPT, node, saved, wrapped_sample

nn = torch.nn
TO_IMAGE = {"shape": np.array([-1, 1, 28, 28])}
RESHAPE = [node("Reshape", ["x", "shape"], ["pixels"])]
CAST = [node("Cast", ["x"], ["pixels"], to=1)]
ONNX_FORMS = {
    "batch of 1": {"input_shape": [1, 1, 28, 28]},
    "batch of 16 in a Reshape": {
        "before": RESHAPE,
        "weights": {"shape": np.array([16, 1, 28, 28])},
        "input_shape": [16, 28, 28],
    },
    "free batch, fixed by a Reshape": {"before": RESHAPE, "weights": {"shape": np.array([1, 1, 28, 28])}},
    "no batch axis in the output": {
        "after": [node("Reshape", ["logits", "shape"], ["y"])],
        "weights": {"shape": np.array([10])},
        "input_shape": [1, 1, 28, 28],
    },
    "NHWC": {"before": RESHAPE, "weights": TO_IMAGE, "input_shape": ["N", 28, 28, 1]},
    "flat": {"before": RESHAPE, "weights": TO_IMAGE, "input_shape": ["N", 784]},
    "any size": {"input_shape": ["N", 1, "H", "W"]},
    "float16": {"before": CAST, "dtype": np.float16},
    "float64": {"before": CAST, "dtype": np.float64},
    "uint8": {
        "before": [node("Cast", ["x"], ["a"], to=1), node("Div", ["a", "k"], ["pixels"])],
        "weights": {"k": np.float32(255)},
        "dtype": np.uint8,
    },
    **{head: {"after": [node(head, ["logits"], ["y"])]} for head in ("Softmax", "LogSoftmax", "Sigmoid")},
    "label first": {
        "after": [node("ArgMax", ["logits"], ["label"], axis=1), node("Softmax", ["logits"], ["y"])],
        "outputs": ("label", "y"),
    },
}


@pytest.fixture(scope="module")
def verdicts(fashion, tmp_path_factory):
    def of(model, **options):
        out = tmp_path_factory.mktemp("run")
        options |= {"data": fashion[0][:25], "labels": fashion[1][:25], "linf": "4/255", "method": "ifgsm", "out": out}
        return builders.attack(model, **options).tables["attacks"].status.tolist()

    expected = of(SAMPLE)
    assert {"broken", "survived"} <= set(expected)
    return lambda model, **options: of(model, **options) == expected


@pytest.mark.parametrize("form", ONNX_FORMS)
def test_onnx_forms_give_the_same_verdicts(form, verdicts):
    assert verdicts(saved(wrapped_sample(**ONNX_FORMS[form])), scale=255 if form == "uint8" else 1)


def test_weights_in_a_symlinked_side_file(verdicts, refused):
    onnx.save(onnx.load(SAMPLE), "model.onnx", save_as_external_data=True, location="weights.bin")
    before = robeval.inspect("model.onnx").record["model"]["sha256"]
    Path("weights.bin").rename("blob")
    refused("weights.bin", "inspect", "model.onnx")
    Path("weights.bin").symlink_to("blob")
    assert verdicts("model.onnx")
    Path("blob").write_bytes(b"\0" + Path("blob").read_bytes()[1:-4] + bytes(4))
    assert robeval.inspect("model.onnx").record["model"]["sha256"] != before


class Around(nn.Module):
    def __init__(self, call):
        super().__init__()
        self.inner, self.call = builders.sample_module(), call

    def forward(self, x):
        return self.call(self.inner, x)


EXAMPLE = torch.zeros(1, 1, 28, 28)
SCRIPTS = {
    "scripted in training mode": lambda: builders.script(builders.sample_module().train()),
    "frozen": lambda: torch.jit._freeze.freeze(builders.trace(builders.sample_module(), EXAMPLE)),
    "a view": lambda: builders.trace(Around(lambda m, x: m[9:](m[:8](x).view(-1, 784))), EXAMPLE),
    "a batch of 1": lambda: builders.trace(Around(lambda m, x: m(x.reshape(1, 1, 28, 28))), EXAMPLE),
    "NHWC": lambda: builders.trace(Around(lambda m, x: m(x.permute(0, 3, 1, 2))), EXAMPLE.permute(0, 2, 3, 1)),
    "a tuple": lambda: builders.trace(Around(lambda m, x: (m[:9](x), m(x).softmax(1))), EXAMPLE),
    "a dict": lambda: builders.trace(Around(lambda m, x: {"logits": m(x)}), EXAMPLE, strict=False),
}


@pytest.mark.parametrize("form", SCRIPTS)
def test_torchscript_forms_give_the_same_verdicts(form, verdicts):
    builders.save_script(SCRIPTS[form](), "model.pt")
    assert verdicts("model.pt", scale=1)


def test_torchscript_is_searched_on_a_copy_only_where_that_is_equal(capfd):
    class Branching(nn.Module):
        def forward(self, x):
            return x.flatten(1)[:, :4] if x.sum() > 0 else -x.flatten(1)[:, 4:8]

    builders.save_script(builders.trace(Around(lambda m, x: torch.fft.fft(m(x)).real), EXAMPLE), "unconvertible.pt")
    images = np.random.default_rng(0).random((2, 1, 28, 28), np.float32)
    for model, is_copied in ((SAMPLE_SCRIPT, True), ("unconvertible.pt", False), (Branching(), False)):
        runtime = open_model(model)
        runtime.input_form(Hints((28, 28), None, (Shape(1, 28, 28),)))
        runtime.confirm_quick(images)
        assert runtime.quick_is_batched == is_copied
        assert np.allclose(runtime.quick_scores(-images), runtime.scores(-images), atol=1e-3)
    assert capfd.readouterr() == ("", "")


def test_torchscript_saved_on_a_gpu(verdicts):
    with zipfile.ZipFile(SAMPLE_SCRIPT) as source, zipfile.ZipFile("gpu.pt", "w") as target:
        for name in source.namelist():
            content = source.read(name)
            assert not name.endswith("data.pkl") or b"\x03\x00\x00\x00cpu" in content
            target.writestr(name, content.replace(b"\x03\x00\x00\x00cpu", b"\x06\x00\x00\x00cuda:0"))
    assert verdicts("gpu.pt", scale=1)


def test_a_module_is_measured_in_eval_mode_and_left_as_it_was(verdicts):
    module = builders.sample_module().train()
    assert verdicts(module) and module.training and all(weight.requires_grad for weight in module.parameters())


def test_pt2_needs_trust_that_no_file_can_give(verdicts, refused):
    torch.export.save(torch.export.export(builders.sample_module(), (EXAMPLE,)), "model.pt2")
    refused("--trust-model", "inspect", "model.pt2")
    assert verdicts("model.pt2", trust_model=True)
    Path("robeval.toml").write_text("trust_model = true")
    refused("cannot vouch", "inspect", "model.pt2")


@pytest.mark.parametrize(("layer", "words"), [(nn.Dropout(), "different outputs"), (nn.BatchNorm2d(1), "its batch")])
def test_a_trace_in_training_mode_gets_no_verdict(layer, words, cli, small):
    module = nn.Sequential(layer.train(), builders.sample_module())
    builders.save_script(builders.trace(module, torch.rand(2, 1, 28, 28), check_trace=False), "model.pt")
    result = cli("attack", "model.pt", *small[1:], "--pixels", 1)
    assert result.status == 3 and words in result.err and "model.eval()" in result.err


def test_outputs_that_are_not_numbers_are_untrustworthy(cli, small):
    after = [node("Log", ["logits"], ["y"])]
    result = cli("interpolate", saved(wrapped_sample(after=after)), *small[1:], "--scale", 1, "--pairs", 3, "--json")
    assert result.status == 3 and "not-finite" in [check["name"] for check in result.json["checks"]]


class Quantised(nn.Module):
    def __init__(self):
        super().__init__()
        self.enter, self.leave = torch.ao.quantization.QuantStub(), torch.ao.quantization.DeQuantStub()
        self.body = builders.sample_module()
        for start in (0, 4):
            torch.ao.quantization.fuse_modules(self.body, [str(start + place) for place in range(3)], inplace=True)
        self.softmax = torch.ao.nn.quantized.Softmax(1, 1 / 256, 0)

    def forward(self, x):
        logits = self.body(self.enter(x))
        return self.leave(self.softmax(logits) if logits.is_quantized else logits)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_quantised_torchscript_that_ends_in_a_quantised_softmax(fashion):
    module, pixels = Quantised().eval(), torch.tensor(builders.as_pixels(fashion[0]))
    module.qconfig = torch.ao.quantization.get_default_qconfig()
    torch.ao.quantization.prepare(module, inplace=True)(pixels)
    builders.save_script(builders.trace(torch.ao.quantization.convert(module), pixels[:2]), "int8.pt")
    options = {"data": fashion[0][:20], "labels": fashion[1][:20], "scale": 1, "pixels": 2}
    run, plain = builders.attack("int8.pt", **options), builders.attack(SAMPLE, **options)
    assert run.status == "complete" and run.metrics["pixels:2"]["count"] <= plain.metrics["pixels:2"]["count"] + 1


def test_other_files_are_named(refused):
    contents = {
        "Git LFS": b"version https://git-lfs.github.com/spec/v1",
        "cut off": SAMPLE.read_bytes()[:9000],
        "cut off or damaged": SAMPLE_SCRIPT.read_bytes()[:9000],
        "is empty": b"",
    }
    for words, content in contents.items():
        Path("model.onnx").write_bytes(content)
        refused(words, "inspect", "model.onnx")
    identity, image = [node("Identity", ["x"], ["y"])], ["N", 3, 8, 8]
    two_inputs = builders.graph_model([node("Add", ["x", "z"], ["y"])], image)
    two_inputs.graph.input.append(onnx.helper.make_tensor_value_info("z", 1, image))
    models = {
        "segmenter": builders.graph_model(identity, image),
        "detector": builders.graph_model([node("Flatten", ["x"], ["boxes"])], image, outputs=["boxes"]),
        "text model": builders.graph_model(identity, ["N", 128], dtype=np.int64),
        "several inputs": two_inputs,
        "not that of one image": builders.graph_model(identity, ["N", 3, 8, 8, 8]),
        "limit of 2,048": builders.graph_model(identity, ["N", 3, 5000, 5000]),
        "limit of 50,000": builders.graph_model([node("Flatten", ["x"], ["y"])], ["N", 3, 200, 200]),
    }
    for words, model in models.items():
        refused(words, "inspect", saved(model))


@pytest.mark.parametrize("threshold", [None, 0.2, 0.9])
@pytest.mark.parametrize("head", ["Identity", "Sigmoid"])
def test_one_output_becomes_two_classes_at_the_threshold(head, threshold):
    _, weights, bias, pixels, _ = builders.linear(classes=1, count=60)
    nodes = [node("Flatten", ["x"], ["a"]), node("Gemm", ["a", "w", "b"], ["z"], transB=1), node(head, ["z"], ["y"])]
    path = saved(builders.graph_model(nodes, ["N", 1, 6, 6], {"w": weights, "b": bias}))
    odds = pixels.reshape(60, -1) @ weights[0] + bias - np.log((threshold or 0.5) / (1 - (threshold or 0.5)))
    run = builders.attack(path, data=pixels, labels=odds > 0, scale=1, threshold=threshold, linf="4/255")
    assert run.metrics["accuracy"]["value"] == 1
    assert (builders.survivors(run, "linf:4/255") == (np.abs(odds) > np.abs(weights).sum() * 4 / 255)).all()
