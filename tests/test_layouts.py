"""Folders and tables as public data sets have them."""

import json
import re
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

import robeval
from robeval.data.labels import match_labels
from tests import builders
from tests.builders import SAMPLE, encoded, open_data

PICTURE = encoded(Image.new("L", (4, 4)))


def folder(*names, **texts):
    for name in names:
        Path("data", name).parent.mkdir(parents=True, exist_ok=True)
        Path("data", name).write_bytes(PICTURE)
    for name, text in texts.items():
        Path("data", f"{name}.csv").write_text(text)
    return "data"


def labelled(data, *labels, **request):
    dataset = open_data(data, *labels, **request)
    return dict(zip(dataset.ids.tolist(), dataset.labels.tolist(), strict=True))


@pytest.mark.parametrize(
    "masks",
    [
        ("cat/a_mask.png", "dog/b_mask.png", "dog/b_mask_1.png"),
        ("cat/masks/a.png", "dog/masks/b.png"),
        ("ground_truth/cat/a_mask.png",),
    ],
)
def test_masks_are_counted_and_not_measured(masks):
    assert labelled(folder("cat/a.png", "dog/b.png", *masks)) == {"cat/a.png": "cat", "dog/b.png": "dog"}
    assert open_data("data").left_out == {"masks": len(masks)}


@pytest.mark.parametrize("prefix", ["", "left_"])
def test_masks_beside_a_folder_of_images(prefix):
    assert list(labelled(folder(f"cat/{prefix}images/a.png", f"cat/{prefix}masks/a.png"))) == [
        f"cat/{prefix}images/a.png"
    ]


def test_a_class_may_be_named_mask_or_valid():
    names = [
        "mask/1.png",
        "with_mask/1_mask.png",
        "valid/1.png",
        "bullet train/1.png",
        "test tube/1.png",
        "other images/1.png",
    ]
    assert len(labelled(folder(*names))) == 6
    assert len(labelled(folder(*(f"all/archive/test/{name}" for name in names)) + "/all")) == 6


def test_the_labels_of_one_split_never_go_to_another():
    folder("train/0.png", "test/0.png", labels="file,label,split\n0.png,cat,train\n0.png,dog,test")
    assert labelled("data") == {"0.png": "dog"}
    for text, words in {"file,label,split\n0.png,cat,train": "no picture", "file,label\n0.png,cat": "any of"}.items():
        with pytest.raises(robeval.InputError, match=words):
            open_data(folder(labels=text))


def test_every_file_is_measured_or_counted_for_the_user(cli, fashion):
    paths = builders.class_folders("data", *fashion)
    paths[0].rename(paths[0].with_suffix(""))
    paths[1].rename(paths[1].with_suffix(".001"))
    for name in ("notes.txt", "1/boxes.xml", "1/.DS_Store"):
        Path("data", name).write_text("text")
    result = cli("attack", SAMPLE, "--data", "data", "--linf", 0, "--out", "run")
    assert re.search(r"other files than pictures.{,30}: 2\)", " ".join((result.out + result.err).split()))
    assert robeval.Run("run").record["data"]["images"] == 60


@pytest.mark.parametrize(
    ("test", "train"),
    [
        ("test_set", "training_set"),
        ("seg_test/seg_test", "seg_train/seg_train"),
        ("Val", "Train"),
        ("Set9_Task3_Test_Input", "Set9_Task3_Training_Input"),
    ],
)
def test_splits_by_their_usual_names(test, train):
    folder(f"{test}/cat/a.png", f"{test}/dog/b.png", f"{train}/cat/c.png", f"{train}/dog/d.png")
    assert labelled("data") == {"cat/a.png": "cat", "dog/b.png": "dog"}
    assert list(labelled("data", training=True)) == ["cat/c.png", "dog/d.png"]


def test_splits_inside_folders_are_not_pooled():
    with pytest.raises(robeval.InputError, match="each have splits"):
        open_data(folder("cable/train/good/a.png", "cable/test/cut/b.png", "screw/test/good/c.png"))


def test_one_table_for_all_splits():
    folder("train/a.png", "test/b.png", "test/c.png", labels="file,label\na.png,cat\nb.png,dog\nc.png,cat")
    assert labelled("data") == {"b.png": "dog", "c.png": "cat"}


def test_a_column_of_splits():
    folder("a.png", "b.png", labels="file,label,split\na.png,cat,train\nb.png,dog,test")
    assert labelled("data") == {"b.png": "dog"}


def test_an_id_does_not_move_the_labels_of_an_array():
    images = np.zeros((3, 4, 4), np.uint8)
    Path("labels.csv").write_text("id,label\n907,cat\n15,dog\n402,fox")
    assert open_data(images, "labels.csv").labels.tolist() == ["cat", "dog", "fox"]
    Path("labels.csv").write_text("id,label\n2,cat\n0,dog\n1,fox")
    with pytest.raises(robeval.InputError, match="head it 'row'"):
        open_data(images, "labels.csv")
    Path("labels.csv").write_text("row,label\n2,cat\n0,dog\n1,fox")
    assert open_data(images, "labels.csv").labels.tolist() == ["dog", "fox", "cat"]


@pytest.mark.parametrize(
    "text",
    [
        "image,MEL,NV\na,1.0,0.0\nb,0.0,1.0",
        "image,MEL,NV\n-,(0/1),(0/1)\na,1e0,0e0\nb,0,1",
        "filename, NV, MEL\na.png, 0, 1\nb.png, 1, 0",
        "Image Index,Finding Labels,Patient ID,PixelSpacing[x,y],\na.png,MEL,1,0.1,0.1,\nb.png,NV,2,0.2,0.2,",
    ],
)
def test_one_hot_tables_and_odd_headers(text):
    assert labelled(folder("a.png", "b.png", labels=text)) == {"a.png": "MEL", "b.png": "NV"}


def test_neither_a_row_nor_a_column_stands_in_for_a_missing_one():
    folder("a.png", "b.png", labels="image,MEL,NV\nlost,0,1\na,1,0\nb,0,1")
    assert labelled("data", skip_missing=True) == {"a.png": "MEL", "b.png": "NV"}
    with pytest.raises(robeval.InputError, match="has no label"):
        open_data(folder(labels="image,label,age\na,,0\nb,,1"))


def test_an_unclear_column_is_asked_for():
    folder("a.png", "b.png", labels="image,dx,site\na,mel,arm\nb,nv,leg")
    with pytest.raises(robeval.InputError, match="--label-column"):
        open_data("data")
    assert labelled("data", label_column="DX") == {"a.png": "mel", "b.png": "nv"}
    assert labelled(folder(labels="a,7,mel\nb,9,nv"), label_column="3") == {"a.png": "mel", "b.png": "nv"}


def test_tables_with_fewer_or_more_rows_than_there_are_pictures():
    folder("a.png", "b.png", "c.png", labels="file,label\na.png,cat\nb.png,dog")
    assert open_data("data").left_out == {"pictures that labels.csv does not list": 1}
    folder(labels="file,label\ny.png,cat\nz.png,cat\na.png,cat\nb.png,dog")
    with pytest.raises(robeval.InputError, match=r"lists 2 pictures that are not in.*--skip-missing"):
        open_data("data")
    assert labelled("data", skip_missing=True) == {"a.png": "cat", "b.png": "dog"}


def test_wordnet_ids_and_several_folders_for_one_class():
    def outputs(labels, classes):
        return match_labels(np.array(labels), classes, None, None, len(classes))[0].tolist()

    assert outputs(["n01443537", "n01440764"], ["n01440764 tench, Tinca", "n01443537 goldfish", "n01484850 x"]) == [
        1,
        0,
    ]
    assert outputs(["0", "1"], ["grade=1", "grade=0"]) == [0, 1]
    assert outputs(["crack", "good", "hole"], ["good", "defect=*"]) == [1, 0, 1]
    assert outputs(["crack", "good", "hole"], ["defect=crack+hole", "good"]) == [0, 1, 0]
    with pytest.raises(robeval.InputError, match="does not have"):
        outputs(["crack", "good"], ["goood", "defect=*"])
    with pytest.raises(robeval.InputError, match="does not have"):
        outputs(["crack", "good_parts"], ["good=good", "defect=*"])


def test_accents_match_however_they_are_stored():
    composed, apart = "caf\xe9", "cafe\u0301"
    assert labelled(folder(f"{apart}.png", labels=f"file,label\n{composed}.png,x")) == {f"{apart}.png": "x"}
    assert match_labels(np.array([apart, "tea"]), None, ["tea", composed], None, 2)[0].tolist() == [1, 0]


def test_hugging_face_repositories():
    Path("hub/data").mkdir(parents=True)
    features = {"huggingface": json.dumps({"info": {"features": {"kind": {"names": ["cat", "dog"]}}}})}
    for split, labels in {"train": [0, 0], "validation": [1, 0], "test": [-1, -1]}.items():
        table = pa.table({"image": [{"bytes": PICTURE}] * 2, "kind": labels}, metadata=features)
        pq.write_table(table, f"hub/data/{split}-00000-of-00001.parquet")
    with pytest.raises(robeval.InputError, match="--split validation"):
        open_data("hub")
    dataset = open_data("hub", split="validation")
    assert (dataset.labels.tolist(), dataset.class_names) == (["1", "0"], ["cat", "dog"])

    for split, corruption in {"train": "blur", "validation": "fog", "test": "snow"}.items():
        Path(f"hub/data/{split}-00000-of-00001.parquet").rename(f"hub/data/{corruption}-00000-of-00001.parquet")
    with pytest.raises(robeval.InputError, match="several splits: blur, fog, snow"):
        open_data("hub")

    folder("test/a.png", "train/b.png")
    Path("data/test/metadata.jsonl").write_text('{"file_name": "a.png", "label": "cat"}')
    assert labelled("data") == {"a.png": "cat"}
