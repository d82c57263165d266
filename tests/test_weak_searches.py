"""Survivors of a search without useful gradients get no verdict."""

import json
from pathlib import Path

import numpy as np
import pytest

import robeval
from tests import builders
from tests.builders import SAMPLE, attack, node

FRONTS = {
    "an unknown operator": (builders.opaque("x", "pixels"), {}),
    "a threshold": (
        [node("Greater", ["x", "half"], ["a"]), node("Cast", ["a"], ["pixels"], to=1)],
        {"half": np.float32(0.3)},
    ),
    "a zero gradient": (
        [node("Mod", ["x", "step"], ["rest"], fmod=1), node("Sub", ["x", "rest"], ["pixels"])],
        {"step": np.float32(2**-16)},
    ),
    "a gradient that is noise": (
        [
            *(node("Mul", ["x", "phases"], ["a"]), node("Sin", ["a"], ["b"]), node("Mul", ["b", "c"], ["d"])),
            node("Add", ["x", "d"], ["pixels"]),
        ],
        {"phases": np.random.default_rng(0).uniform(1e8, 2e8, (28, 28)).astype(np.float32), "c": np.float32(1e-5)},
    ),
}


@pytest.fixture
def few(fashion):
    np.savez("few.npz", images=fashion[0][:12], labels=fashion[1][:12])
    return "--data", "few.npz", "--scale", 1


def hiding(name):
    nodes, weights = FRONTS[name]
    return builders.saved(builders.wrapped_sample(nodes, weights=weights))


@pytest.mark.parametrize("name", FRONTS)
def test_the_gate_exits_with_3_and_says_what_to_export(name, cli, few):
    result = cli("gate", hiding(name), *few, "--min", "linf:8/255=1%", "--out", "run", "--junit", "junit.xml")
    assert result.status == 3 and "no useful gradients" in result.err and "Export the float network" in result.err
    assert robeval.Run("run").status == "untrustworthy" and not Path("run/verdict.json").exists()
    assert "<error" in Path("junit.xml").read_text() and "Do not rely" in Path("run/report.html").read_text()


def test_naming_the_method_asks_for_the_weaker_figure(cli, few):
    model = hiding("an unknown operator")
    assert cli("gate", model, *few, "--min", "square:queries=50/l2:0.5=1%").status == 0
    named = cli("gate", model, *few, "--min", "auto/linf:12/255=1%", "--out", "run")
    assert named.status == 0 and "no useful gradients" in named.out
    assert cli("gate", "run", "--min", "auto/linf:12/255=99%").status == 1
    for thresholds in (["linf:12/255=1%"], ["auto/linf:12/255=1%", "--min", "linf:12/255=1%"], ["accuracy=1%"]):
        assert cli("gate", "run", "--min", *thresholds).status == 3

    # A release that only warned wrote such runs as complete.
    record = json.loads(Path("run/run.json").read_text())
    Path("run/run.json").write_text(json.dumps(record | {"status": "complete", "checks": []}))
    assert cli("gate", "run", "--min", "linf:12/255=1%").status == 3


def test_without_gradients_pixels_and_searches_that_break_everything_get_a_verdict(cli, few):
    model = hiding("an unknown operator")
    assert cli("gate", model, *few, "--min", "pixels:1=1%").status == 0
    assert cli("gate", model, *few, "--min", "linf:0.5=1%").status == 1
    with pytest.raises(robeval.InputError, match="SequenceConstruct"):
        attack(model, data="few.npz", scale=1, linf=0.1, method="fgsm")


def test_several_pixels_get_no_verdict_where_the_scores_never_move():
    nodes = [node("Flatten", ["x"], ["a"]), node("Greater", ["a", "half"], ["b"]), node("Cast", ["b"], ["c"], to=1)]
    nodes += [node("Slice", ["c", "start", "end", "axis"], ["d"]), node("ReduceMin", ["d"], ["y"], axes=[1])]
    weights = {"half": np.float32(0.5), "start": [0], "end": [3], "axis": [1]}  # class 1 needs three given pixels
    path = builders.saved(builders.graph_model(nodes, ["N", 1, 12, 12], weights))
    run = attack(path, data=np.zeros((3, 1, 12, 12), np.float32), scale=1, pixels=3, effort="quick")
    assert run.status == "untrustworthy" and "weak-search" in [check.name for check in run.checks]


def test_the_black_box_search_is_as_strong_as_ten_gradient_steps(fashion):
    options = {"data": fashion[0][:8], "labels": fashion[1][:8], "scale": 1, "linf": "6/255"}
    blind, stepped = attack(hiding("an unknown operator"), **options), attack(SAMPLE, method="ifgsm", **options)
    assert blind.metrics["linf:6/255"]["count"] <= stepped.metrics["linf:6/255"]["count"]


@pytest.mark.parametrize("is_smooth", [True, False])
def test_on_photos_the_black_box_search_is_strong_or_gives_no_verdict(is_smooth):
    """At 128 px it nudges cells of 7 px. A linear model whose weights change from pixel to pixel eludes that."""
    random, side = np.random.default_rng(0), 128
    block = 16 if is_smooth else 1
    weights = np.kron(random.choice([-1, 1], (3, side // block, side // block)), np.ones((block, block))).ravel()
    pixels = random.uniform(0.45, 0.55, (3, 3, side, side)).astype(np.float32)
    bias = -(pixels.reshape(3, -1) @ weights).mean() - 0.6 * weights.size * 4 / 255  # 60% of the budget breaks them
    nodes = [node("Flatten", ["x"], ["a"]), *builders.opaque("a", "b"), node("Gemm", ["b", "w", "c"], ["y"])]
    constants = {"w": np.float32(weights[:, None]), "c": np.float32([bias])}
    path = builders.saved(builders.graph_model(nodes, ["N", 3, side, side], constants))
    run = attack(path, data=pixels, scale=1, linf="4/255", images=False, effort="quick")
    assert (run.metrics["linf:4/255"]["count"], run.status) == ((0, "complete") if is_smooth else (3, "untrustworthy"))
