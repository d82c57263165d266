"""The benchmark's cases, fixed before any tuning."""

import json
import os
from pathlib import Path
from typing import NamedTuple

import numpy as np

from robeval.setup.preparation import prepare
from robeval.spec.progress import Progress
from robeval.spec.settings import Settings

CORPUS = Path(os.environ.get("ROBEVAL_CORPUS", "corpus")).absolute()
PRETRAINED = Path(os.environ.get("ROBEVAL_PRETRAINED", "pretrained")).absolute()
HELD_OUT = {"cifar_keras_softmax", "cifar_resnet8_qop_batch16", "resnet50", "vit_tiny"}  # never used for tuning
STEEL_TEST_IMAGES = 60  # the first ones, which fine-tuning leaves out
PHOTO_MODELS = {
    "resnet18": {"data": CORPUS / "data/imagenet_50", "preprocess": "imagenet"},
    "steel": {"data": CORPUS / "data/steel_360.npz", "preprocess": "signed"},
    "resnet50": {"data": CORPUS / "data/imagenet_50", "preprocess": "imagenet"},
    "vit_tiny": {"data": CORPUS / "data/imagenet_50", "preprocess": "signed"},
}


class Case(NamedTuple):
    model: str
    threat: str
    images: int


DENSE = [
    Case("cifar_resnet2b_adv", "linf:2/255", 500),
    Case("cifar_resnet2b_adv", "l2:0.5", 200),
    Case("blood_cnn", "linf:2/255", 200),
    Case("mnist_eth_eps01", "linf:40/255", 200),
    Case("cifar_vit_pgd", "linf:2/255", 200),
    Case("cifar_tinymobilenet_qop", "linf:1/255", 100),
    Case("cifar_keras_softmax", "linf:1/255", 200),
    Case("cifar_keras_softmax", "l2:0.15", 200),
    Case("cifar_resnet8_qop_batch16", "l2:0.1", 100),
]
SPARSE = [
    Case("cifar_resnet2b_adv", "pixels:1", 100),
    Case("cifar_resnet2b_adv", "pixels:5", 100),
    Case("blood_cnn", "pixels:1", 100),
    Case("blood_cnn", "pixels:5", 100),
    Case("mnist_eth_eps01", "pixels:5", 100),
    Case("mnist_eth_eps01", "pixels:20", 100),
    Case("cifar_vit_pgd", "pixels:5", 100),
    Case("cifar_vit_pgd", "pixels:20", 100),
    Case("cifar_tinymobilenet_qop", "pixels:1", 100),
    Case("cifar_keras_softmax", "pixels:1", 100),
    Case("cifar_keras_softmax", "pixels:5", 100),
    Case("cifar_resnet8_qop_batch16", "pixels:1", 100),
]
DESCENT = [
    Case("cifar_resnet2b_adv", "linf:2/255", 500),
    Case("blood_cnn", "linf:2/255", 500),
    Case("cifar_vit_pgd", "linf:2/255", 500),
    Case("cifar_keras_softmax", "linf:1/255", 500),
]
ONE_PIXEL = [Case("cifar_resnet2b_adv", "pixels:1", 100), Case("cifar_keras_softmax", "pixels:1", 100)]
BREAKING = ["cifar_resnet2b_adv", "blood_cnn", "cifar_keras_softmax", "mnist_matlab_tanh", "mnist_eth_eps01"]
SWEEPS = [  # with the number of pairs in place of a threat
    Case("cifar_resnet2b_adv", "500", 1000),
    Case("blood_cnn", "500", 1000),
    Case("cifar_keras_softmax", "500", 1000),
    Case("resnet18", "12", 50),
    Case("steel", "12", STEEL_TEST_IMAGES),
]


def name_of(model):
    return model + " (held out)" * (model in HELD_OUT)


def stored_breaking_points(model, kind):
    entries = json.loads((CORPUS / "breaking-points.json").read_text())
    return [entry for entry in entries if (entry["model"], entry["kind"]) == (f"{model}.onnx", kind)]


def settings_of(model):
    if model in PHOTO_MODELS:
        return Settings(model=PRETRAINED / f"{model}.onnx", **PHOTO_MODELS[model])
    entry = next(e for e in json.loads((CORPUS / "models.json").read_text()) if e["model"] == f"{model}.onnx")
    recipe = {key: entry[key] for key in ("scale", "mean", "std", "bgr")}
    return Settings(model=CORPUS / "models" / entry["model"], data=CORPUS / "data" / entry["data"], **recipe)


def subject_of(case):
    """The model with the first images of its data, as in the corpus's peer results."""
    return prepare(settings_of(case.model), Progress()).take(np.arange(case.images))
