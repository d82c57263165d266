"""The model's input beside that of the user's own pipeline."""

import io
import sys
import tomllib
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from PIL import Image, TiffImagePlugin

import robeval
from robeval.data.pictures import decode
from robeval.spec.recipes import Reading
from tests import builders
from tests.builders import SAMPLE, model_inputs, node, pooling

SHAPE = (3, 32, 32)


@pytest.fixture
def photos():
    random, paths = np.random.default_rng(0), [Path(f"photos/{number}.png") for number in range(4)]
    Path("photos").mkdir()
    for path, size in zip(paths, [(75, 50), (41, 90), (20, 27), (64, 64)], strict=True):
        Image.fromarray(random.integers(0, 256, (*size, 3), np.uint8)).save(path)
    return paths


def levels_fed(**options):
    return np.rint(model_inputs(pooling(SHAPE), data="photos", scale=255, **options)).transpose(0, 2, 3, 1)


@pytest.mark.parametrize("name", ["bilinear", "bicubic", "lanczos", "nearest"])
def test_pillows_filters(name, photos):
    expected = [Image.open(path).resize((32, 32), Image.Resampling[name.upper()]) for path in photos]
    assert np.array_equal(levels_fed(resample=name), expected)


@pytest.mark.parametrize(("name", "flag"), [("opencv", cv2.INTER_LINEAR), ("opencv-area", cv2.INTER_AREA)])
def test_opencvs_filters(name, flag, photos):
    expected = [cv2.resize(cv2.imread(str(path)), (32, 32), interpolation=flag) for path in photos]
    assert np.array_equal(levels_fed(resample=name, bgr=True), expected)


def test_opencv_is_asked_for_where_it_is_missing(photos, refused, monkeypatch):
    monkeypatch.setitem(sys.modules, "cv2", None)
    refused("pip install opencv-python-headless", "inspect", pooling(SHAPE), "--data", "photos", "--resample", "opencv")


@pytest.mark.parametrize("name", ["bilinear", "bicubic"])
def test_torchvisions_crop(name, photos):
    transforms = pytest.importorskip("torchvision.transforms")
    steps = transforms.Compose([transforms.Resize(37, transforms.InterpolationMode(name)), transforms.CenterCrop(32)])
    assert np.array_equal(levels_fed(resample=name, resize=37), [steps(Image.open(path)) for path in photos])


def test_exif_rotation_can_be_left_off():
    stored, exif = np.random.default_rng(0).integers(0, 256, (32, 32, 3), np.uint8), Image.Exif()
    exif[0x0112] = 6
    Path("photos").mkdir()
    Image.fromarray(stored).save("photos/turned.png", exif=exif)
    assert np.array_equal(levels_fed()[0], np.rot90(stored, -1))
    assert np.array_equal(levels_fed(exif=False)[0], stored)


@pytest.mark.parametrize("suffix", ["tif", "gif", "png"])
def test_several_frames_are_never_cut_to_the_first(suffix, refused):
    first, *others = (Image.new("L", (32, 32), level) for level in (10, 20, 30))
    Path("photos").mkdir()
    first.save(f"photos/stack.{suffix}", save_all=True, append_images=others)
    refused("3 frames", "inspect", pooling(SHAPE), "--data", "photos")
    refused("past its last", "inspect", pooling(SHAPE), "--data", "photos", "--frame", 4)
    assert (levels_fed(frame=2) == 20).all()


def test_a_tiffs_thumbnail_is_not_a_page():
    def pages(*kinds):
        with TiffImagePlugin.AppendingTiffWriter(content := io.BytesIO()) as writer:
            for level, kind in enumerate(kinds):
                Image.new("L", (4, 4), level).save(writer, "tiff", tiffinfo={254: kind})
                writer.newFrame()
            return content.getvalue()

    assert (decode(pages(1, 0), "", Reading()).pixels == 1).all()
    assert (decode(pages(0, 1, 0), "", Reading(frame=2)).pixels == 2).all()


def test_the_whole_pipeline_is_stated_and_repeated(cli, photos):
    options = pooling(SHAPE), "--data", "photos", "--scale", 1, "--resize", 40, "--resample", "opencv", "--no-exif"
    assert "--resize 40 --resample opencv --no-exif" in " ".join(cli("inspect", *options).out.split())
    assert cli("attack", *options, "--linf", "1/255", "--out", "run").status == 0
    assert "--resize 40 --resample opencv --no-exif" in Path("run/report.html").read_text()
    assert cli("init", *options).status == 0
    written = tomllib.loads(Path("robeval.toml").read_text())
    assert (written["resample"], written["exif"]) == ("opencv", False)


@pytest.mark.parametrize("threat", [{"linf": "6/255"}, {"pixels": 1}])
def test_grey_attacks_leave_the_survivors_of_the_same_model_with_one_channel(threat, refused, photos):
    _, weights, bias, pixels, labels = builders.linear()
    expected = builders.attack("model.onnx", data=pixels, labels=labels, scale=1, **threat)
    # The channels' weights add up to the grey model's, and each alone is far larger.
    spread = 5 * np.random.default_rng(1).normal(size=weights.shape).astype(np.float32)
    nodes = [node("Flatten", ["x"], ["flat"]), node("Gemm", ["flat", "w", "b"], ["y"], transB=1)]
    constants = {"w": np.hstack([spread, weights, -spread]), "b": bias}
    model = builders.saved(builders.graph_model(nodes, ["N", 3, 6, 6], constants), "colour.onnx")
    grey, free = (builders.attack(model, data=pixels, labels=labels, scale=1, grey=flag, **threat) for flag in (1, 0))
    name = "{}:{}".format(*next(iter(threat.items())))
    assert np.array_equal(builders.survivors(grey, name), builders.survivors(expected, name))
    assert free.metrics[name]["count"] < grey.metrics[name]["count"]
    refused("these have colour", "inspect", model, "--data", "photos", "--grey")


def test_a_crop_is_inferred(fashion):
    framed = np.pad(fashion[0], [(0, 0), (0, 0), (20, 20), (0, 0)], constant_values=255)
    found = robeval.inspect(builders.saved(builders.wrapped_sample()), data=framed, labels=fashion[1])
    assert found.record["preprocessing"]["resize"] == "crop"
    assert found.accuracy.value >= robeval.inspect(SAMPLE, data=fashion[0], labels=fashion[1]).accuracy.value


def test_a_sequence_of_pairs_is_data(fashion):
    images, labels = (values[:20] for values in fashion)
    expected = robeval.attack(SAMPLE, data=images, labels=labels, scale=1, linf="3/255").metrics
    tensors = torch.utils.data.TensorDataset(torch.tensor(builders.as_pixels(images)), torch.tensor(labels))
    pictures = [(Image.fromarray(image[..., 0]), int(label)) for image, label in zip(images, labels, strict=True)]
    for pairs in (tensors, pictures):
        assert robeval.attack(SAMPLE, data=pairs, scale=1, linf="3/255").metrics == expected
    with pytest.raises(robeval.InputError, match="already normalised"):
        robeval.inspect(SAMPLE, data=[(image - 0.5, label) for image, label in tensors])
