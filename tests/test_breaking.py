import json
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy import optimize, stats

from robeval.runs.statistics import median, paired_medians
from robeval.search.passes import CurveHistory, History, Pass
from robeval.spec.threats import Threat
from tests import builders
from tests.builders import SAMPLE, attack, node

KINDS = ["linf", "l2", "pixels"]


def closed_form(weights, bias, pixels, labels, kind):
    x = pixels.reshape(len(pixels), 1, -1)
    slopes = weights[None] - weights[labels][:, None]
    margins = -((slopes * x).sum(2) + bias - bias[labels, None])
    if kind == "pixels":
        gains = (slopes * ((slopes > 0) - x)).reshape(*margins.shape, pixels.shape[1], -1).sum(2)
        needed = 1.0 + (np.sort(gains)[..., ::-1].cumsum(2) <= margins[..., None]).sum(2)
    else:
        needed = margins / np.linalg.norm(slopes, 1 if kind == "linf" else 2, axis=2).clip(1e-30)
    return np.where(np.eye(len(bias))[labels], np.inf, needed).min(1)


@pytest.mark.parametrize("classes", [2, 30])
@pytest.mark.parametrize("kind", KINDS)
def test_breaking_points_of_a_linear_model(kind, classes):
    path, weights, bias, pixels, labels = builders.linear((3, 24, 24), classes, 40)
    run = attack(path, data=pixels, labels=labels, scale=1, threat=kind, images=False)
    expected = closed_form(weights, bias, pixels, labels, kind)
    assert run.tables["breaking"].breaking_point.to_numpy() == pytest.approx(expected, rel=0.01, abs=1e-6)
    assert run.metrics[f"breaking:{kind}"]["value"] == pytest.approx(np.sort(expected)[19], rel=0.01)


@pytest.mark.parametrize("kind", ["linf", "l2"])
def test_breaking_points_of_a_linear_model_whose_values_reach_black_or_white(kind):
    random = np.random.default_rng(0)
    slopes = np.float32(random.normal(size=64) * np.exp(2 * random.normal(size=64)))
    pixels = np.float32(random.random((12, 1, 8, 8)) > 0.7)
    bias = np.float32(-slopes.sum() / 2 - 0.4 * np.abs(slopes).sum())
    pixels = pixels[pixels.reshape(-1, 64) @ slopes + bias < 0]
    nodes = [node("Flatten", ["x"], ["flat"]), node("Gemm", ["flat", "w", "b"], ["y"], transB=1)]
    weights = {"w": np.stack([0 * slopes, slopes]), "b": np.float32([0, bias])}
    path = builders.saved(builders.graph_model(nodes, ["N", 1, 8, 8], weights))

    def least(x):
        def change(multiple):
            return (x + multiple * (np.sign(slopes) if kind == "linf" else slopes)).clip(0, 1) - x

        multiple = optimize.brentq(lambda multiple: (x + change(multiple)) @ slopes + bias, 0, 1e6)
        return np.linalg.norm(change(multiple), np.inf if kind == "linf" else 2)

    run = attack(path, data=pixels, scale=1, threat=kind, images=False)
    expected = [least(x) for x in pixels.reshape(-1, 64).astype(float)]
    assert run.tables["breaking"].breaking_point.to_numpy() == pytest.approx(expected, rel=0.01)


def test_a_budget_reaches_further_once_it_proves_the_curve_wrong():
    broken_at = np.array([np.inf] * 4)
    curve, budget = CurveHistory(Threat.parse("l2"), broken_at), History(Threat.parse("l2:1"), broken_at)

    def add(history, images, distances):
        searched = dict.fromkeys(["closed", "promised", "dead", "flat", "gradients"], np.zeros(len(images)))
        found = {"image": images, "distance": np.array(distances)}
        history.add(Pass(np.array(images), ""), searched | {"image": images}, found)

    add(curve, [0, 1, 2, 3], [0.5, 1.9, 2.5, 9])
    assert curve.near(budget).tolist() == [True, True, False, False]
    add(budget, [1], [1])
    assert curve.near(budget).tolist() == [True, True, True, False]


def test_every_point_has_an_example_and_the_budgets_agree_with_the_curves(cli, small, fashion):
    result = cli("evaluate", *small, "--pairs", 0, "--out", "run")
    assert result.status == 0 and "Half of the images fall to" in result.out and "interference" not in result.out
    points, attacks = (pd.read_csv(f"run/tables/{name}.csv") for name in ("breaking", "attacks"))
    assert set(points.kind) == set(KINDS) and (points.query("status == 'misclassified'").breaking_point == 0).all()
    for row in points.query("status != 'misclassified'").itertuples():
        path = f"run/{row.example}"
        example = np.load(path) if path.endswith(".npy") else np.asarray(Image.open(path), np.float32)[..., None] / 255
        change = example.astype(float) - fashion[0][row.id].astype(np.float32) / 255
        size = {"pixels": np.count_nonzero(change), "linf": np.abs(change).max(), "l2": np.linalg.norm(change)}
        assert size[row.kind] == pytest.approx(row.breaking_point)
        assert builders.plain_scores(SAMPLE, example.transpose(2, 0, 1)[None]).argmax() == row.adversarial_label
    budgets = {"pixels:1": 1, "pixels:5": 5, "linf:2/255": 2 / 255, "linf:8/255": 8 / 255, "l2:0.5": 0.5}
    alone = attack(SAMPLE, data="small.npz", threat=list(budgets), images=False).metrics
    for name, budget in budgets.items():
        held = (attacks.query("threat == @name").status == "survived").to_numpy()
        assert (held == (points[points.kind == name.partition(":")[0]].breaking_point > budget + 1e-6)).all()
        assert held.sum() <= alone[name]["count"]

    assert cli("init", "run").status == cli("gate", "run").status == 0
    floors = tomllib.loads(Path("robeval.toml").read_text())["min"]
    assert {f"breaking:{kind}" for kind in KINDS} <= floors.keys() and "0%" not in floors.values()


@pytest.mark.parametrize("seed", range(5))
def test_a_gate_tells_a_slightly_more_fragile_copy_from_the_model(seed, cli):
    """The copy has a ripple that changes nothing on these images, and makes a faint change a quarter larger."""
    ripple = [node("Mul", ["x", "k"], ["a"]), node("Sin", ["a"], ["b"]), node("Mul", ["b", "c"], ["d"])]
    with np.load(builders.SAMPLE_DATA) as arrays:  # on images of multiples of 51 levels, the ripple can be slow
        images, labels = arrays["images"][:100], arrays["labels"][:100]
        np.savez("coarse.npz", images=np.uint8(np.rint(images / 51) * 51), labels=labels)
    weights = {"k": np.float32(10 * np.pi), "c": np.float32(0.25 / (10 * np.pi))}
    fragile = builders.saved(builders.wrapped_sample([*ripple, node("Add", ["x", "d"], ["pixels"])], weights=weights))
    gate = "--data", "coarse.npz", "--scale", 1, "--seed", seed, "--max-drop", "breaking:linf=10%", "--json"
    first = cli("gate", SAMPLE, *gate, "--save-baseline", "baseline.json")
    same, worse = (cli("gate", model, *gate, "--baseline", "baseline.json") for model in (SAMPLE, fragile))
    assert (first.status, same.status, worse.status) == (0, 0, 1)
    changes = worse.json["baseline"]["metrics"]
    assert changes["accuracy"]["change"]["value"] == 0 and -0.25 < changes["breaking:linf"]["change"]["value"] < -0.1


def test_without_gradients_there_are_breaking_points_but_no_verdict(cli, fashion):
    np.savez("few.npz", images=fashion[0][:3], labels=fashion[1][:3])
    model = builders.saved(builders.wrapped_sample(builders.opaque("x", "pixels")))
    gate = "gate", model, "--data", "few.npz", "--scale", 1, "--min"
    assert cli(*gate, "breaking:linf=0.1/255", "--out", "run").status == 3
    assert cli("gate", "run", "--min", "auto/breaking:linf=0.1/255").status == 0
    assert pd.read_csv("run/tables/breaking.csv").breaking_point.between(1e-3, 0.2).all()


def test_a_comparison_of_breaking_points_replays_examples_and_does_not_sweep(cli, small):
    result = cli(
        "compare", small[0], SAMPLE.with_stem("fashion_cnn_hardened"), *small[1:], "--threat", "linf", "--json"
    )
    changes = result.json["changes"]["fashion_cnn_hardened.onnx"]
    assert changes["breaking:linf"]["low"] > 0 and "interference_area" not in json.dumps(changes)


@pytest.mark.parametrize(
    ("words", "threshold"),
    [("breaking:linf", "linf=1%"), ("not a budget", "breaking:linf=10%"), ("never fail", "breaking:l2=0")],
)
def test_thresholds_that_mean_nothing_are_refused(words, threshold, refused, small):
    refused(words, "gate", *small, "--min", threshold)


@pytest.mark.parametrize("total", [1, 5, 6, 20, 101])
def test_the_medians_interval_covers(total):
    found = median(np.arange(1.0, total + 1), limit=total + 1)
    assert stats.binom.cdf(found.high - 1, total, 0.5) - stats.binom.cdf(found.low - 1, total, 0.5) >= 0.95


@pytest.mark.parametrize("total", [8, 60])
def test_the_interval_of_a_change_in_the_median_covers(total):
    random, covered = np.random.default_rng(0), 0
    for _ in range(60):
        before = random.lognormal(0, 0.8, total)
        found = paired_medians(before, 0.8 * before * random.lognormal(0, 0.3, total), 1e3)
        covered += found.low <= -0.2 <= found.high
    assert covered >= 0.93 * 60
