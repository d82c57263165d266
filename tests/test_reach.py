"""`auto` covers its threat: every class that is within reach, every colour, and outputs that are not numbers."""

import numpy as np
import pytest
import torch

import robeval
from tests import builders
from tests.builders import attack, node, survivors
from tests.exports import shipped
from tests.test_attacks import linear_optimum


def linear_file(weights, bias, shape, front=None):
    nodes = [node("Flatten", ["x"], ["flat"]), *(front or [node("Identity", ["flat"], ["in"])])]
    nodes.append(node("Gemm", ["in", "w", "b"], ["y"], transB=1))
    return builders.saved(builders.graph_model(nodes, ["N", *shape], {"w": np.float32(weights), "b": np.float32(bias)}))


@pytest.mark.parametrize("classes", [5, 16, 40, 600])
@pytest.mark.parametrize(("norm", "budget"), [("linf", 0.004), ("l2", 0.07), ("pixels", 1), ("pixels", 3)])
def test_the_class_with_the_lowest_logit_is_within_reach(classes, norm, budget):
    """The last class is far behind, and forty times as steep as the others."""
    random = np.random.default_rng(0)
    pixels = random.integers(100, 156, (60, 1, 20, 20)).astype(np.float32) / 255
    weights, labels = 0.03 * random.normal(size=(classes, 400)), np.zeros(60, int)
    weights[-1] *= 40
    flat = pixels.reshape(60, -1)
    weights[-1] -= 0.95 * np.linalg.lstsq(flat - 0.5, (flat - 0.5) @ weights[-1])[0]  # so that no image is near it
    bias = -weights.sum(1) / 2 + np.eye(classes)[0] * 0.5
    bias[-1] -= np.median(linear_optimum(weights, bias, pixels, labels, norm, budget)[:, -1])
    assert ((flat @ weights.T + bias).argmin(1) == classes - 1).all()

    leads = linear_optimum(weights, bias, pixels, labels, norm, budget)[:, 1:].max(1)
    run = attack(linear_file(weights, bias, (1, 20, 20)), data=pixels, scale=1, images=False, **{norm: budget})
    assert (leads > 1e-3).sum() > 20 and (survivors(run, f"{norm}:{budget}") == (leads < 0))[abs(leads) > 1e-3].all()


@pytest.mark.parametrize(("norm", "budget"), [("linf", 0.01), ("l2", 0.2)])
def test_a_thousand_classes_of_every_steepness(norm, budget):
    random = np.random.default_rng(0)
    pixels = random.integers(60, 196, (80, 1, 20, 20)).astype(np.float32) / 255
    steepness = random.uniform(0.2, 2, (1000, 1))
    weights = steepness * random.normal(size=(1000, 400))
    weights -= 0.9 * np.linalg.lstsq(pixels.reshape(80, -1) - 0.5, (pixels.reshape(80, -1) - 0.5) @ weights.T)[0].T
    weights[0] /= 10
    bias = -weights.sum(1) / 2 - 3 * steepness[:, 0] + np.eye(1000)[0] * 3
    labels = np.zeros(80, int)
    bias[0] += np.median(linear_optimum(weights, bias, pixels, labels, norm, budget)[:, 1:].max(1))

    expected = linear_optimum(weights, bias, pixels, labels, norm, budget).max(1) <= 1e-6
    run = attack(linear_file(weights, bias, (1, 20, 20)), data=pixels, scale=1, images=False, **{norm: budget})
    assert 20 < expected.sum() <= survivors(run, f"{norm}:{budget}").sum() <= expected.sum() + 1


def test_a_far_class_is_reached_without_gradients_too():
    random = np.random.default_rng(0)
    weights = 0.03 * random.normal(size=(30, 100))
    weights[-1] *= 100
    bias = -weights.sum(1) / 2 + np.eye(30)[0] * 2 - np.eye(30)[-1] * 3
    pixels = 0.5 + 0.005 * random.normal(size=(6, 1, 10, 10)).astype(np.float32)
    path = linear_file(weights, bias, (1, 10, 10), builders.opaque("flat", "in"))
    run = attack(path, data=pixels, scale=1, linf=0.025, effort="quick")
    assert not run.record["twin"]["available"] and set(run.tables["attacks"].adversarial_label) == {29}


class Stain(torch.nn.Module):
    """Says class 1 once enough pixels are near one colour. Further off, it does not see them at all."""

    def __init__(self, colour, radius, needed):
        super().__init__()
        self.colour, self.radius, self.needed = torch.tensor(colour)[:, None, None], radius, needed

    def forward(self, x):
        nearness = (1 - (x - self.colour).abs().amax(1) / self.radius).relu()
        return nearness.flatten(1).sum(1, keepdim=True) + 0.02 * x.mean((1, 2, 3))[:, None] - (self.needed - 0.3)


@pytest.mark.parametrize(
    ("colour", "radius", "pixels"),
    [([0.5], 0.3, 1), ([0.31], 0.06, 1), ([0.5], 0.2, 4), ([0.6, 0.25, 0.7], 0.2, 1), ([0.6, 0.25, 0.7], 0.25, 3)],
)
def test_a_colour_inside_the_cube_is_found(colour, radius, pixels):
    random = np.random.default_rng(0)
    images = np.abs(random.integers(0, 2, (30, len(colour), 12, 12)) - random.integers(0, 9, (30, 1, 12, 12)) / 255)
    options = {"data": images.astype(np.float32), "scale": 1, "layout": "nchw", "pixels": pixels, "images": False}
    model = Stain(colour, radius, pixels)
    assert survivors(attack(model, method="sparse-rs:queries=200", **options), f"pixels:{pixels}").all()
    assert not survivors(attack(model, **options), f"pixels:{pixels}").any()


@pytest.mark.parametrize("target", [None, 2])
@pytest.mark.parametrize("threat", ["linf:8/255", "pixels:1"])
def test_an_input_that_makes_the_output_nan_breaks_its_image(threat, target):
    """The model takes a root of each pixel less a black level, and is otherwise unbreakable."""
    front = [node("Constant", [], ["black"], value_float=0.1), node("Sub", ["flat", "black"], ["lit"])]
    path = linear_file(
        np.arange(48).reshape(3, 16) / 1000, [5, 0, 0], (1, 4, 4), [*front, node("Sqrt", ["lit"], ["in"])]
    )
    pixels = np.full((10, 1, 4, 4), 0.5, np.float32)
    pixels[:4, 0, 1, 2] = 0.12
    run = robeval.attack(path, data=pixels, scale=1, target=target, **dict([threat.split(":")]))
    assert survivors(run, threat).tolist() == [False] * 4 + [threat != "pixels:1"] * 6
    assert run.status == "complete" and "not-finite-examples" in [check.name for check in run.checks]
    assert set(run.tables["attacks"].adversarial_label.dropna()) == {-1}


class Overflowing(torch.nn.Module):
    def __init__(self, weights):
        super().__init__()
        self.weights = torch.tensor(weights)

    def forward(self, x):
        powers = (8 * ((x.flatten(1) - 0.5) @ self.weights + torch.tensor([9.0, 0, 0]))).exp()
        return powers / powers.sum(1, keepdim=True)


@pytest.mark.parametrize("form", ["ONNX", "TorchScript"])
def test_a_softmax_that_overflows_within_the_budget(form):
    """No other class is within reach, and the way to NaN is to make the model surer."""
    random = np.random.default_rng(0)
    weights, pixels = random.normal(size=(36, 3)).astype(np.float32), random.uniform(0.4, 0.6, (40, 1, 6, 6))
    highest = 9 + (pixels.reshape(40, -1) - 0.5) @ weights[:, 0] + 0.07 * np.abs(weights[:, 0]).sum()
    run = attack(shipped(Overflowing(weights), form, (1, 6, 6)), data=np.float32(pixels), scale=1, size=6, linf=0.07)
    expected = 8 * highest < np.log(np.finfo(np.float32).max)
    assert 5 < expected.sum() < 35 and np.array_equal(survivors(run, "linf:0.07"), expected)
