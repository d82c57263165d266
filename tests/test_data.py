import json
import os
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import robeval
from robeval.data.class_lists import read_class_names
from robeval.data.pictures import decode
from robeval.data.resizing import fit
from robeval.spec.images import Shape
from robeval.spec.recipes import Reading, Resizing
from tests import builders
from tests.builders import SAMPLE, encoded, open_data

NAMES = ["T-shirt", "Trouser", "Pullover", "Dress", "Coat", "Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"]


def data_forms(images, labels):
    names = [NAMES[label] for label in labels]
    builders.class_folders("numbered", images, labels)
    builders.class_folders("named", images, [name.upper() for name in names], suffix=".PNG")
    for clutter in ("named/.DS_Store", "named/BAG/._x.jpg", "named/BAG/Thumbs.db"):
        Path(clutter).write_text("clutter")
    flat = builders.class_folders(".", images, ["flat"] * len(labels))
    Path("table.csv").write_text("".join(f"{path.name},{name}\n" for path, name in zip(flat, names, strict=True)))
    np.savez("keras.npz", x_train=images[:2], y_train=labels[:2], x_test=images[..., 0], y_test=np.eye(10)[labels])
    np.savez_compressed("medmnist.npz", test_images=images.astype(float), test_labels=labels[:, None])
    np.save("images.npy", builders.as_pixels(images))
    np.save("labels.npy", names)
    cells = [{"bytes": encoded(Image.fromarray(image[..., 0])), "path": None} for image in images]
    features = json.dumps({"info": {"features": {"label": {"names": NAMES[::-1]}}}})
    pq.write_table(pa.table({"image": cells, "label": 9 - labels}, metadata={"huggingface": features}), "hub.parquet")
    alone = ("numbered", "named", "keras.npz", "medmnist.npz", "hub.parquet")
    return [
        *({"data": data} for data in alone),
        {"data": "flat", "labels": "table.csv"},
        {"data": "images.npy", "labels": "labels.npy"},
    ]


def test_every_form_gives_the_same_verdicts(fashion):
    def verdicts(**data):
        run = builders.attack(SAMPLE, pixels=2, linf="3/255", **data)
        hashes = np.tile(run.facts["images"]["hash"], 2)
        return sorted(zip(hashes, *(run.tables["attacks"][key] for key in ("threat", "label", "status")), strict=True))

    images, labels = (values[:30] for values in fashion)
    expected = verdicts(data=images, labels=labels)
    for form in data_forms(images, labels):
        assert verdicts(**form) == expected, form


@pytest.mark.parametrize(
    "text",
    [
        "file,label\na.png,cat\nb.png,dog\n",
        "\ufeffFile Name;Label\r\na.png;cat\r\n;\r\nb.png;dog\r\n",
        "Ward 3 export\n\nid\tlabel\timage\n1\tcat\tA.PNG\n2\tdog\tB.PNG\n",
        "path,class,note\nC:\\scans\\images\\b.png , dog ,\nC:\\scans\\images\\a.png,cat,blurred\n",
        "a,cat\nb,dog",
    ],
)
def test_label_tables_as_spreadsheets_save_them(text):
    Path("images").mkdir()
    for name in "ab":
        Image.new("L", (4, 4)).save(f"images/{name}.png")
    Path("labels.csv").write_text(text, encoding="utf-8", newline="")
    assert open_data("images", "labels.csv").labels.tolist() == ["cat", "dog"]


@pytest.mark.parametrize(
    "text",
    [
        "cat\nbig dog\nfox",
        "\ufeffclass\r\ncat\r\n\r\nbig dog\r\nfox\r\n",
        "cat;big dog;fox",
        "2,fox\n0,cat\n1,big dog",
        "note,id,name\n,0.0,cat\nrare,1.0,big dog\n,2.0,fox",
    ],
)
def test_class_lists(text):
    Path("classes.txt").write_text(text, encoding="utf-8", newline="")
    assert read_class_names("classes.txt", 3) == ["cat", "big dog", "fox"]


def test_picture_modes_are_read_rightly():
    colours = np.random.default_rng(0).integers(0, 256, (4, 6, 3), np.uint8)
    picture, exif = Image.fromarray(colours), Image.Exif()
    exif[0x0112] = 6  # to be turned a quarter clockwise
    contents = [
        encoded(picture.convert("RGBA")),
        encoded(picture.quantize(24)),
        encoded(picture.convert("CMYK"), "tiff"),
        encoded(picture.rotate(90, expand=True), exif=exif),
    ]
    for content in contents:
        assert np.allclose(fit(decode(content, "", Reading()).pixels, Shape(3, 4, 6), Resizing("256")), colours)
    deep = np.array([[0, 300, 65535]], np.uint16)
    assert np.allclose(decode(encoded(Image.fromarray(deep)), "", Reading()).pixels[..., 0], deep / 65535)


@given(st.lists(st.integers(1, 60), min_size=1, max_size=6), st.integers(1, 100), st.integers(0, 9))
def test_a_sample_keeps_class_proportions(sizes, count, seed):
    labels = np.repeat(range(len(sizes)), sizes)
    chosen = open_data(np.zeros((len(labels), 2, 2), np.uint8), labels).sample(count, seed)
    assert len(set(chosen)) == min(count, len(labels))
    shares = np.array(sizes) / len(labels)
    assert (
        np.abs(np.bincount(labels[chosen], minlength=len(sizes)) - shares * len(chosen)) <= 1 + shares * len(sizes)
    ).all()


def test_images_of_small_classes_are_sampled_as_often_as_others():
    labels = np.r_[np.zeros(920, int), 1:81]
    dataset = open_data(np.zeros((1000, 2, 2), np.uint8), labels)
    assert np.mean([np.count_nonzero(labels[dataset.sample(100, seed)]) for seed in range(100)]) == pytest.approx(
        8, 0.1
    )
    dataset = open_data(np.zeros((1000, 2, 2), np.uint8), labels > 0)
    assert np.mean([np.count_nonzero(labels[dataset.sample(5, seed)]) for seed in range(200)]) == pytest.approx(
        0.4, 0.3
    )


def test_bad_data_is_named(refused, fashion):
    images, labels = fashion
    pixels = images / 255
    arrays = {
        "already normalised": {"images": (pixels - 0.3) / 0.3, "labels": labels},
        "NaN": {"images": np.where(pixels > 0.99, np.nan, pixels), "labels": labels},
        "multi-hot": {"images": images, "labels": np.ones((60, 10))},
        "but 59 labels": {"images": images, "labels": labels[1:]},
        "count from 1": {"images": images, "labels": labels + 1},
        "Did you mean Bag?": {"images": images, "labels": [NAMES[label].replace("Bag", "Bagg") for label in labels]},
        "never loads": {"images": np.array([{}])},
        "Images are (N, H, W)": {"images": images[None]},
    }
    for words, content in arrays.items():
        np.savez("data.npz", **content)
        refused(words, "inspect", SAMPLE, "--data", "data.npz")
    Path("empty").mkdir()
    refused("no images in empty", "inspect", SAMPLE, "--data", "empty")
    refused("does not exist", "inspect", SAMPLE, "--data", "missing")
    paths = builders.class_folders("images", images, labels)
    paths[7].write_bytes(paths[7].read_bytes()[:60])
    refused(paths[7].name, "inspect", SAMPLE, "--data", "images")


def test_an_array_past_the_limit_is_refused_from_its_header(refused):
    with Path("huge.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"shape": (10**9, 28, 28), "fortran_order": False, "descr": "|u1"})
    refused("past robeval's limit", "inspect", SAMPLE, "--data", "huge.npy")


def test_unlabelled_images_get_no_accuracy(fashion):
    run = robeval.attack(SAMPLE, data=fashion[0][:6], pixels=1)
    assert list(run.metrics) == ["pixels:1"] and "no labels" in run.caveat


def test_a_picture_is_decoded_once_while_there_is_room(fashion, monkeypatch):
    builders.class_folders("images", *fashion)
    decoded = []
    monkeypatch.setattr(
        "robeval.data.files.decode", lambda content, *rest: decoded.append(content) or decode(content, *rest)
    )
    monkeypatch.setattr("robeval.data.sources._BYTES_KEPT", 40 * 28 * 28)
    dataset, shape = open_data("images"), Shape(1, 28, 28)
    first = dataset.pixels(range(60), shape, Resizing())
    assert np.array_equal(dataset.take(np.arange(60)[::-1]).pixels(range(60), shape, Resizing()), first[::-1])
    assert len(decoded) == 60 + 20
    assert dataset.pixels([0, 0], Shape(3, 14, 14), Resizing()).shape == (2, 3, 14, 14)


def test_names_that_are_not_utf_8(cli, fashion):
    odd = os.fsdecode(b"caf\xe9")
    builders.class_folders(odd, *fashion, stem=odd)
    shutil.copy(builders.SAMPLE, f"{odd}.onnx")
    for _ in range(2):
        assert cli("attack", f"{odd}.onnx", "--data", odd, "--linf", "8/255", "--out", "run").status == 0
    assert "/caf\\xe9000.png" in Path("run/tables/attacks.csv").read_text()
    assert cli("gate", "run", "--min", "accuracy=99%", "--junit", "junit.xml", "--model", f"{odd}.onnx").status == 1
