"""Models whose true gradient is zero on images that can be broken all the same."""

import numpy as np
import pytest
import torch

from robeval import attack
from tests import builders
from tests.builders import node, survivors

BUDGET = 0.05


class Plateau(torch.nn.Module):
    """Says class 1 only once its one hidden unit wakes."""

    def __init__(self, direction, bias, activation):
        super().__init__()
        self.direction, self.bias, self.activation = direction, bias, activation

    def forward(self, x):
        return self.activation(x.flatten(1) @ self.direction[:, None] + self.bias) @ torch.tensor([[50.0]]) - 1


@pytest.mark.parametrize("form", ["relu", "relu6", "Relu in ONNX"])
def test_a_dead_layer_hides_nothing(form):
    random = np.random.default_rng(0)
    direction = random.normal(size=400).astype(np.float32)
    pixels = random.uniform(0.2, 0.8, (120, 1, 20, 20)).astype(np.float32)
    heights, reach = pixels.reshape(120, -1) @ direction, BUDGET * np.abs(direction).sum()
    bias = float(-np.median(heights) - reach)
    if form == "Relu in ONNX":
        nodes = [node("Flatten", ["x"], ["a"]), node("Gemm", ["a", "w", "b"], ["h"]), node("Relu", ["h"], ["r"])]
        nodes.append(node("Gemm", ["r", "k", "c"], ["y"]))
        weights = {"w": direction[:, None], "b": [bias], "k": [[50]], "c": [-1]}
        weights = {name: np.float32(values) for name, values in weights.items()}
        model = builders.saved(builders.graph_model(nodes, ["N", 1, 20, 20], weights))
    else:
        model = Plateau(torch.tensor(direction), bias, getattr(torch.nn.functional, form))
    run = attack(model, data=pixels, scale=1, linf=BUDGET)
    assert (heights + bias < 0).all()
    assert np.array_equal(survivors(run, f"linf:{BUDGET}"), 50 * (heights + reach + bias) < 1)
    assert not run.checks and run.record["passes"][-1]["reason"] == "a dead layer"


THRESHOLDS = {  # each with the label's lead
    "Relu": ([node("Sub", ["flat", "floor"], ["raised"]), node("Relu", ["raised"], ["lit"])], 0.9),
    "Where": ([node("Greater", ["flat", "floor"], ["is_lit"]), node("Where", ["is_lit", "flat", "zero"], ["lit"])], 5),
}


def thresholding_model(form):
    """The model ignores changes below 0.1 to black pixels. Of 200 images, that hides the way to fool just three."""
    threshold, lead = THRESHOLDS[form]
    nodes = [node("Flatten", ["x"], ["flat"]), *threshold, node("Gemm", ["lit", "w", "b"], ["y"], transB=1)]
    slopes = np.float32([[0] * 64, [1] * 63 + [-80]])
    weights = {"floor": np.float32(0.1), "zero": np.float32(0), "w": slopes, "b": np.float32([lead, 0])}
    path = builders.saved(builders.graph_model(nodes, ["N", 1, 8, 8], weights))
    pixels = np.zeros((200, 1, 8, 8), np.float32)
    pixels[3:, 0, 7, 7] = np.linspace(0.5, 1, 197)
    return path, pixels


@pytest.mark.parametrize("form", THRESHOLDS)
def test_a_few_images_whose_gradients_vanish_are_broken(form):
    path, pixels = thresholding_model(form)
    run = attack(path, data=pixels, scale=1, linf=0.12)
    assert np.flatnonzero(~survivors(run, "linf:0.12")).tolist() == [0, 1, 2]
    assert ("black-box" in run.record["passes"][-1]["reason"]) == (form == "Where")
