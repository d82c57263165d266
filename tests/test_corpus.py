"""Real models, where ROBEVAL_CORPUS names a folder of them."""

import json

import numpy as np
import pytest

import robeval
from tests import builders
from tests.benchmarks import cases


def listed(name):
    path = cases.CORPUS / name
    return json.loads(path.read_text()) if path.exists() else []


def options_of(entry, corpus):
    """The first images, as the corpus counts them, with the stated preprocessing."""
    options = {key: entry[key] for key in ("scale", "mean", "std", "bgr")}
    if entry["data"] and entry["data"].endswith(".npz"):
        with np.load(corpus / "data" / entry["data"]) as arrays:
            return options | {
                key: arrays[name][: entry["images"]] for key, name in (("data", "images"), ("labels", "labels"))
            }
    resize = {"resize": 256} if entry["data"] == "imagenet_50" else {}
    return options | resize | ({"data": corpus / "data" / entry["data"]} if entry["data"] else {})


@pytest.mark.parametrize("entry", listed("models.json"), ids=lambda entry: entry["model"])
def test_every_model(entry, corpus, refused):
    model = corpus / "models" / entry["model"]
    if "opset1." in entry["model"]:
        refused("opset 7 or later", "inspect", model)
        return
    options = options_of(entry, corpus)
    found = robeval.inspect(model, **options)
    assert found.record["twin"]["available"]
    if "correct" in entry:
        overflows = "int8-overflow" in [check.name for check in found.checks]
        assert overflows or abs(found.accuracy.hits - entry["correct"]) <= 2
        inferred = robeval.inspect(model, **{key: options[key] for key in ("data", "labels") if key in options})
        assert inferred.accuracy.value >= found.accuracy.value - 0.03
    run = robeval.evaluate(model, limit=4, pairs=1, steps=4, linf="8/255", effort="quick", **options)
    assert run.status == "complete" and "linf:8/255" in run.metrics


@pytest.mark.parametrize("row", listed("peer-results.json"), ids=lambda row: f"{row['model']}-{row['threat']}")
def test_no_more_survivors_than_the_peers(row, corpus):
    entry = next(entry for entry in listed("models.json") if entry["model"] == row["model"])
    options = options_of(entry | {"images": row["images"]}, corpus) | dict([row["threat"].split(":")])
    run = builders.attack(corpus / "models" / row["model"], images=False, **options)
    assert run.metrics["accuracy"]["count"] == row["clean"] and run.status == "complete"
    assert run.metrics[row["threat"]]["count"] <= row["survivors"]


def test_the_adversarially_trained_resnet_on_all_its_images(corpus):
    run = builders.attack(**cases.settings_of("cifar_resnet2b_adv").model_dump(exclude_unset=True), linf="2/255")
    assert run.metrics["accuracy"]["count"] == 703 and run.metrics["linf:2/255"]["count"] <= 555


@pytest.mark.slow
@pytest.mark.parametrize("name", ["resnet18", "vit"])
def test_pretrained_imagenet_models(name, corpus):
    """docs/models.md has the recipe that exports them."""
    if not (model := cases.PRETRAINED / f"{name}.onnx").exists():
        pytest.skip("ROBEVAL_PRETRAINED does not hold this model")
    data = corpus / "data/imagenet_50"
    assert robeval.inspect(model, data=data).accuracy.value > 0.7
    run = builders.attack(model, data=data, preprocess={"vit": "signed"}.get(name, "imagenet"), limit=6, linf="4/255")
    assert run.metrics["linf:4/255"]["count"] == 0 < run.metrics["accuracy"]["count"]
