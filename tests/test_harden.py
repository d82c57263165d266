from pathlib import Path

import numpy as np
import onnx
import pytest
import torch

import robeval
from robeval.defences.trainee import Trainee
from tests import builders
from tests.builders import SAMPLE, SAMPLE_DATA, SAMPLE_SCRIPT, node

BRIEF = {"data": SAMPLE_DATA, "epochs": 3, "pixels": 1, "pairs": 3, "effort": "quick", "output": "new.onnx"}


def test_the_conformity_loss_equals_the_formula():
    loss = robeval.ConformityLoss(3, 2)
    loss.update(torch.tensor([[0.0, 0], [4, 0], [0, 6]]), torch.arange(3))
    # f = (1, 1) of class 0: 2·2 / mean(4 + 4, 6 + 6) = 0.4. f = (4, 1) of class 1: 2·1 / mean(5 + 4, 9 + 10) = 1/7.
    assert loss.eval()(torch.tensor([[1.0, 1], [4, 1]]), torch.arange(2)).item() == pytest.approx((0.4 + 1 / 7) / 2)


def test_each_layers_loss_reaches_no_deeper_weight(fashion):
    subject = builders.subject_of(SAMPLE, data=fashion[0], labels=fashion[1])
    runtime, pixels = subject.classifier.runtime, subject.pixels(range(60))
    trainee = Trainee(subject.classifier, runtime, runtime.feature_layers(()), pixels, torch.device("cpu"))
    reached = []
    for features in trainee(torch.from_numpy(pixels))[1]:
        loss = robeval.ConformityLoss(10, features.shape[1])(features, torch.from_numpy(fashion[1]))
        gradients = torch.autograd.grad(loss, [*trainee.weights.values()], retain_graph=True, allow_unused=True)
        reached.append([gradient is not None for gradient in gradients])
    assert reached == [[True] * 4 + [False] * 4, [True] * 6 + [False] * 2]


@pytest.mark.parametrize("model", [SAMPLE, SAMPLE_SCRIPT])
def test_feature_scores_equal_the_formula(model, fashion):
    run = robeval.features(model, data=fashion[0], labels=fashion[1], scale=1)
    labels = fashion[1]
    with torch.no_grad():
        values = builders.sample_module()[:11](torch.from_numpy(builders.as_pixels(fashion[0]))).numpy()
    centroids = np.stack([values[labels == label].mean(0) for label in range(10)])
    scores = []
    for f, label in zip(values, labels, strict=True):
        others = [abs(f - w).sum() + abs(centroids[label] - w).sum() for w in np.delete(centroids, label, 0)]
        scores.append(2 * abs(f - centroids[label]).sum() / np.mean(others))
    assert len(run.tables["layers"]) == 2 and (run.folder / "plots/features.png").exists()
    assert run.tables["layers"].conformity[1] == pytest.approx(np.mean(scores), abs=1e-4)


def test_defences_combine_and_keep_the_interface():
    original = SAMPLE.read_bytes()
    compared = robeval.harden(SAMPLE, drop_max=True, conformity=True, adversarial="pixels:1", **BRIEF)
    old, new = onnx.load(SAMPLE), onnx.load("new.onnx")
    onnx.checker.check_model(new)
    for part in (
        lambda m: m.graph.input,
        lambda m: m.graph.output,
        lambda m: m.metadata_props,
        lambda m: m.opset_import,
    ):
        assert part(old) == part(new)
    assert [n.op_type for n in new.graph.node].count("MaxPool") == 1 and SAMPLE.read_bytes() == original
    assert compared.runs["new.onnx"].metrics["accuracy"]["value"] > 0.75 and "possibly seen" in compared.notes[0]


def test_adversarial_training_raises_its_metric():
    compared = robeval.harden(SAMPLE_SCRIPT, adversarial="linf:8/255", **BRIEF | {"effort": "standard"})
    assert compared.to_json()["changes"]["new.onnx"]["linf:8/255"]["low"] > 0.1


def test_snapshots_from_scratch():
    robeval.harden(SAMPLE, from_scratch=True, snapshots="60,80", **BRIEF | {"epochs": 12})
    first, second = (robeval.inspect(f"new-{n}.onnx", data=SAMPLE_DATA).accuracy.value for n in (60, 80))
    assert 0.55 < first < second < 0.9


def test_refusals(refused, small):
    work = *small[1:], "--scale", 1, "--drop-max", "--output"
    Path("old.onnx").write_text("mine")
    refused("overwrites nothing", "harden", SAMPLE, *work, "old.onnx")
    refused("Choose a defence", "harden", *small, "--output", "new.onnx")
    refused("windows of 5", "harden", SAMPLE, *work, "new.onnx", "--drop", 2)
    grid = {"s": np.float32(1 / 255), "z": np.uint8(0)}
    int8 = [node("QuantizeLinear", ["x", *grid], ["q"]), node("DequantizeLinear", ["q", *grid], ["pixels"])]
    refused("is int8", "harden", builders.saved(builders.wrapped_sample(int8, weights=grid)), *work, "new.onnx")
    refused("is int8", "features", "model.onnx", *small[1:])
    path, _, _, pixels, labels = builders.linear()
    np.savez("small.npz", images=pixels, labels=labels)
    refused("no max pooling", "harden", path, *work, "new.onnx")
    assert Path("old.onnx").read_text() == "mine" and not Path("new.onnx").exists()
