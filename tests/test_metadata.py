"""What exports say of themselves, and what is inferred where they say nothing."""

import json
import zipfile
from pathlib import Path

import cv2
import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image

import robeval
from tests import builders
from tests.builders import SAMPLE, model_inputs, node, pooling

FREE = (3, "height", "width")
MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
TIMM = {
    "num_classes": 3,
    "label_names": ["cat", "dog", "fox"],
    "pretrained_cfg": {
        "input_size": [3, 32, 32], "interpolation": "bicubic", "crop_pct": 0.9, "mean": MEAN, "std": STD,
    },
}  # fmt: skip
PROCESSOR = {"feature_extractor_type": "ConvNextFeatureExtractor", "size": 32, "image_mean": MEAN, "image_std": STD}
PADDLE = """
PreProcess:
  transform_ops:
  - ResizeImage: {resize_short: 36}
  - CropImage: {size: 32}
  - NormalizeImage: {scale: 1.0/255.0, mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225], order: ''}
  - ToCHWImage: null
PostProcess:
  Topk: {topk: 1, label_list: [cat, dog, fox]}
"""
ULTRALYTICS = {"task": "classify", "imgsz": [32, 32], "names": {0: "cat", 1: "dog", 2: "fox"}}


@pytest.fixture
def photo():
    picture = Image.fromarray(np.random.default_rng(0).integers(0, 256, (60, 97, 3), np.uint8))
    picture.save("photo.png")
    return picture


def check(model, expected, mean=MEAN, std=STD):
    fed = model_inputs(model, data="photo.png")[0].transpose(1, 2, 0)
    assert np.allclose(fed, (np.asarray(expected) / 255 - mean) / std, atol=1e-5)
    found = robeval.inspect(model, data="photo.png")
    assert found.record["classes"] == ["cat", "dog", "fox"] and not found.checks


@pytest.mark.parametrize("change", [{}, {"interpolation": None}])
def test_timm(change, photo):
    Path("config.json").write_text(json.dumps(TIMM | {"pretrained_cfg": TIMM["pretrained_cfg"] | change}))
    check(pooling(FREE), photo.resize((56, 35), Image.BICUBIC).crop((12, 2, 44, 34)))


def test_files_of_the_models_size_are_cropped_and_arrays_are_not(photo):
    Path("config.json").write_text(json.dumps(TIMM))
    (small := photo.crop((0, 0, 32, 32))).save("photo.png")
    check(pooling(FREE), small.resize((35, 35), Image.BICUBIC).crop((2, 2, 34, 34)))
    fed = model_inputs("model.onnx", data=np.asarray(small)[None], scale=255)
    assert np.allclose(fed[0].transpose(1, 2, 0), small)


def test_flags_that_replace_the_models_own_numbers_say_so(photo):
    Path("config.json").write_text(json.dumps(TIMM))
    assert robeval.inspect(pooling(FREE), data="photo.png", bgr=True).record["preprocessing"]["std"] == STD
    assert "--std 0.229" in robeval.inspect(pooling(FREE), data="photo.png", mean=0.5).checks[0].remedy


def test_transformers(photo):
    Path("preprocessor_config.json").write_text(json.dumps(PROCESSOR))
    Path("config.json").write_text(json.dumps({"id2label": ULTRALYTICS["names"]}))
    Path("onnx").mkdir()
    check(pooling(FREE, name="onnx/model.onnx"), photo.resize((58, 36), Image.BICUBIC).crop((13, 2, 45, 34)))


@pytest.mark.parametrize(
    "change", [{"feature_extractor_type": "PerceiverFeatureExtractor"}, {"crop_pct": 1.15}], ids=["unknown", "padded"]
)
def test_a_processor_that_cannot_be_followed_is_named(change, photo):
    Path("preprocessor_config.json").write_text(json.dumps(PROCESSOR | change))
    causes = {check.name: check.cause for check in robeval.inspect(pooling((3, 32, 32)), data="photo.png").checks}
    assert "preprocessor_config.json" in causes["metadata-unused"]


def test_paddle(photo):
    Path("inference.yml").write_text(PADDLE)
    check(pooling(FREE), cv2.resize(np.asarray(photo), (58, 36))[2:34, 13:45])
    Path("inference.yml").unlink()
    assert robeval.inspect(pooling(character="0\n90\n180")).record["classes"] == ["0", "90", "180"]


def test_ultralytics(photo):
    expected = photo.resize((51, 32), Image.BILINEAR).crop((10, 0, 42, 32))
    check(pooling(FREE, **{key: str(value) for key, value in ULTRALYTICS.items()}), expected, 0, 1)
    module = torch.nn.Sequential(torch.nn.Conv2d(3, 3, 1), torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten())
    traced = builders.trace(module.eval(), torch.zeros(1, 3, 32, 32))
    builders.save_script(traced, "model.torchscript", {"config.txt": json.dumps(ULTRALYTICS)})
    check("model.torchscript", expected, 0, 1)


@pytest.mark.parametrize("model", [{"classes": 4}, {"shape": (3, 48, 48)}])
def test_the_side_file_of_another_model_is_not_used(model, photo):
    Path("config.json").write_text(json.dumps(TIMM))
    found = robeval.inspect(pooling(**{"shape": (3, 32, 32), **model}), data="photo.png")
    assert found.record["preprocessing"]["origin"] != "metadata" and "cat" not in found.record["classes"]
    assert "metadata-unused" in [check.name for check in found.checks]


def test_a_size_from_the_pictures_is_stated_and_never_gated(cli, refused):
    images = np.random.default_rng(0).integers(0, 256, (6, 20, 24, 3), np.uint8)
    np.savez(
        "data.npz", images=images, labels=builders.plain_scores(pooling(FREE), builders.as_pixels(images)).argmax(1)
    )
    options = "model.onnx", "--data", "data.npz", "--scale", 1
    assert "20x24" in cli("inspect", *options, "--json").json["checks"][0]["cause"]
    refused("--size", "gate", *options, "--min", "accuracy=1%")
    assert cli("gate", *options, "--min", "accuracy=1%", "--size", 16).status == 0


def test_free_axes_are_read_by_their_names(small):
    model = builders.saved(builders.wrapped_sample(input_shape=["batch", "num_channels", "height", "width"]))
    assert robeval.inspect(model, data="small.npz").accuracy == robeval.inspect(SAMPLE, data="small.npz").accuracy


@pytest.mark.parametrize("threshold", [None, 0.02, 0.9])
def test_neither_balance_nor_a_threshold_misleads_inference(threshold):
    """Under a wrong recipe, this model gives the common class for every image, and is right more often."""
    random, labels = np.random.default_rng(0), np.arange(400) % 20 == 0
    images = (random.normal(np.where(labels, 150, 110), 20)[:, None, None] * np.ones((4, 4))).clip(0, 255)
    nodes = [
        node("ReduceMean", ["x"], ["mean"], axes=[2, 3], keepdims=0),
        node("Round", ["mean"], ["level"]),
        node("Gemm", ["level", "w", "b"], ["y"]),
    ]
    model = builders.saved(
        builders.graph_model(nodes, ["N", 1, 4, 4], {"w": np.float32([[0.1]]), "b": np.float32([-13])})
    )
    found = robeval.inspect(model, data=images.astype(np.uint8), labels=labels, threshold=threshold)
    assert (found.record["preprocessing"]["scale"], found.record["preprocessing"]["std"]) == (255, [1])


def test_files_for_mobile_runtimes_are_named(refused):
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = "model.ort"
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    onnxruntime.InferenceSession(str(SAMPLE), options)
    refused("ORT format", "inspect", "model.ort")

    # Builds of torch without XNNPACK cannot write such a file, so its type is added to an ordinary one.
    builders.save_script(builders.script(torch.nn.Flatten()), "plain.pt")
    attribute = b"  training : bool\n"
    mobile = attribute + b"  context : __torch__.torch.classes.xnnpack.LinearOpContext\n"
    with zipfile.ZipFile("plain.pt") as plain, zipfile.ZipFile("mobile.ptl", "w") as optimised:
        for name in plain.namelist():
            optimised.writestr(name, plain.read(name).replace(attribute, mobile))
    refused("optimize_for_mobile", "inspect", "mobile.ptl")
