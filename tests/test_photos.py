"""The searches that only large images get."""

import itertools

import numpy as np
import pytest
import torch
from torch import nn

from robeval.search.auto.screening import screen
from robeval.search.judged_probe import JudgedProbe
from robeval.search.model import SearchModel
from robeval.spec.task import Task
from robeval.spec.threats import Threat
from tests import builders
from tests.card import card
from tests.test_breaking import closed_form

SHAPE = (3, 130, 130)


class Spotter(nn.Module):
    """Its second class wins once enough places hold a pixel that is nearly white. Elsewhere its gradient misleads."""

    def __init__(self, needed):
        super().__init__()
        self.needed = needed

    def forward(self, x):
        grey = x.mean(1, keepdim=True)
        spots = nn.functional.max_pool2d(torch.relu(grey - 0.9) * 10 - 1e-4 * grey, 5)
        for _ in range(8):  # so that the spots lie in the first half
            spots = -spots
        score = spots.sum((1, 2, 3))
        return torch.stack([0 * score + self.needed - 0.5, score], 1)


def photos(count):
    return np.random.default_rng(0).integers(60, 120, (count, *SHAPE)).astype(np.float32) / 255


def exported(module):
    return builders.export(module, (2, *SHAPE), dynamo=False, input_names=["x"], dynamic_axes={"x": [0]})


def convolutional():
    torch.manual_seed(0)
    layers = [(nn.Conv2d(inputs, 8, 3, 2, 1), nn.ReLU()) for inputs in (3, 8, 8, 8, 8)]
    return nn.Sequential(*itertools.chain(*layers), nn.Flatten(), nn.Linear(200, 4)).eval()


def search_model(model):
    return SearchModel(builders.subject_of(model, data=photos(2), scale=1).classifier, photos(2))


@pytest.mark.parametrize("kind", ["linf", "l2", "pixels"])
def test_breaking_points_of_a_large_linear_model(kind):
    path, weights, bias, pixels, labels = builders.linear(SHAPE, 3, 3)
    run = builders.attack(path, data=pixels, labels=labels, scale=1, threat=kind, images=False, effort="quick")
    expected = closed_form(weights, bias, pixels, labels, kind)
    assert run.tables["breaking"].breaking_point.to_numpy() == pytest.approx(expected, rel=0.01, abs=1e-6)


@pytest.mark.parametrize("kind", ["linf", "l2", "pixels"])
def test_a_budget_on_a_large_linear_model_breaks_just_what_it_can(kind):
    path, weights, bias, pixels, labels = builders.linear(SHAPE, 3, 4)
    needed = np.sort(closed_form(weights, bias, pixels, labels, kind))
    threat = f"{kind}:{needed[2]:.0f}" if kind == "pixels" else f"{kind}:{needed[2] * 1.001:.6f}"
    run = builders.attack(path, data=pixels, labels=labels, scale=1, threat=threat, images=False, effort="quick")
    assert run.metrics[threat]["count"] == 1


@pytest.mark.parametrize("needed", [3, 12])
def test_screening_finds_pixels_that_no_input_gradient_points_to(needed):
    probe = JudgedProbe(
        search_model(exported(Spotter(needed))), photos(2), np.zeros(2, int), Threat.parse("pixels:12"), Task()
    )
    screen(probe, 0)
    assert (probe.distance <= 12).all() and (probe.distance >= needed).all()


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_a_photos_curve_and_budgets_agree_with_the_truth(device):
    path, options = exported(Spotter(12)), {"data": photos(2), "labels": [0, 0], "scale": 1, "images": False}
    with card():
        curve = builders.attack(path, threat="pixels", device=device, **options)
        budgets = builders.attack(path, threat="pixels:11,12", device=device, effort="quick", **options)
    assert curve.tables["breaking"].breaking_point.tolist() == [12, 12]
    assert [budgets.metrics[f"pixels:{budget}"]["count"] for budget in (11, 12)] == [2, 0]


@pytest.mark.parametrize("form", ["ONNX", "module"])
def test_the_feature_map_is_the_networks_own(form):
    module, x = convolutional(), torch.from_numpy(photos(2))
    found = search_model(exported(module) if form == "ONNX" else module).feature_map
    stages = [module[:depth](x).movedim(1, -1).flatten(1, 2) for depth in (2, 4, 6)]
    [expected] = [stage for stage in stages if stage.shape == found.features(x).shape]
    assert torch.allclose(found.features(x), expected, atol=0.02)


def test_cheap_passes_leave_breaking_points_as_they_are(monkeypatch):
    path, points = exported(convolutional()), []
    for is_fast in (False, True):
        monkeypatch.setattr("robeval.models.twin.twin.is_fast_here", lambda is_fast=is_fast: is_fast)
        assert (search_model(path).cheap_twin is not None) == is_fast
        run = builders.attack(path, data=photos(2), scale=1, threat="l2", images=False, effort="quick")
        points.append(run.tables["breaking"].breaking_point.to_numpy())
    assert points[1] == pytest.approx(points[0], rel=0.03)
