from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import robeval
from robeval.measures.pairs import choose_pairs
from robeval.models.classifier import Classifier
from robeval.spec.plan import Sweeps
from tests import builders
from tests.builders import SAMPLE, SAMPLE_SCRIPT, node


@pytest.mark.parametrize("steps", [100, 400])
def test_area_matches_a_closed_form(steps):
    """Logits (a(1 − 2T), −a(1 − 2T), c): the third class has e^c / (e^c + 2 cosh(a(1 − 2T))), which integrates."""
    a, c = 6.0, 2.0
    weights = {"w": np.float32([[-a / 2] * 4, [a / 2] * 4, [0] * 4]), "b": np.float32([a, -a, c])}
    nodes = [node("Flatten", ["x"], ["flat"]), node("Gemm", ["flat", "w", "b"], ["y"], transB=1)]
    path = builders.saved(builders.graph_model(nodes, ["N", 1, 2, 2], weights))
    ends = np.stack([np.zeros((2, 2, 1)), np.ones((2, 2, 1))])
    run = robeval.interpolate(path, data=ends, labels=[0, 1], scale=1, steps=steps)
    k = np.exp(c) / 2
    area = 100 / a * 2 * k / np.sqrt(k**2 - 1) * np.arctanh(np.sqrt((k - 1) / (k + 1)) * np.tanh(a / 2))
    assert run.metrics["interference_area"]["value"] == pytest.approx(area, abs=0.01)
    assert run.metrics["interference_share"]["value"] == pytest.approx(c / a, abs=1.5 / steps)
    assert run.tables["pairs"].label_changes.tolist() == [2]


def test_the_onnx_and_torchscript_samples_agree():
    first, second = (
        robeval.interpolate(m, data=builders.SAMPLE_DATA, pairs=40).metrics for m in (SAMPLE, SAMPLE_SCRIPT)
    )
    assert first["accuracy"] == second["accuracy"] and first["accuracy"]["value"] > 0.88
    assert first["interference_area"]["value"] == pytest.approx(second["interference_area"]["value"], abs=1e-3)


@pytest.mark.parametrize("seed", range(3))
def test_skipping_points_finds_the_intruders_of_all_points_in_far_fewer_passes(seed, monkeypatch):
    passes, classify = Counter(), Classifier.classify_values
    tables = {}
    for effort in ("standard", "thorough"):

        def counted(classifier, values, effort=effort):
            passes[effort] += len(values)
            return classify(classifier, values)

        monkeypatch.setattr(Classifier, "classify_values", counted)
        run = robeval.interpolate(SAMPLE, data=builders.SAMPLE_DATA, pairs=100, seed=seed, effort=effort, images=False)
        tables[effort] = run.facts
    skipped, every = tables["standard"], tables["thorough"]
    assert all(np.array_equal(skipped["intrusions"][key], every["intrusions"][key]) for key in ("pair", "intruder"))
    assert skipped["pairs"]["interference_area"] == pytest.approx(every["pairs"]["interference_area"], abs=0.5)
    assert passes["thorough"] >= 101 * 100 and passes["standard"] < 0.35 * passes["thorough"]


def test_a_model_that_rounds_its_input_is_swept_at_every_point():
    rounding = [node("Mul", ["x", "k"], ["a"]), node("Round", ["a"], ["b"]), node("Div", ["b", "k"], ["pixels"])]
    path = builders.saved(builders.wrapped_sample(rounding, weights={"k": np.float32(4)}))
    options = {"data": builders.SAMPLE_DATA, "scale": 1, "pairs": 20, "images": False}
    usual, every = (robeval.interpolate(path, effort=effort, **options) for effort in ("standard", "thorough"))
    assert usual.tables["pairs"].equals(every.tables["pairs"])


def test_two_classes_have_no_interference(cli):
    path, _, _, pixels, labels = builders.linear(classes=2)
    np.savez("data.npz", images=pixels, labels=labels)
    result = cli("interpolate", path, "--data", "data.npz", "--scale", 1, "--pairs", 9)
    assert result.status == 0 and "not applicable" in result.out and "label changes" in result.out


def test_a_pair_of_files(cli, fashion):
    first, second = builders.class_folders("images", fashion[0][:2], fashion[1][:2])
    assert (
        cli("interpolate", SAMPLE, "--pair", first, second, "--json").json["metrics"]["interference_area"]["total"] == 1
    )


@given(st.lists(st.integers(1, 9), min_size=2, max_size=7), st.integers(1, 200))
def test_pairs_are_distinct_cross_class_and_even(sizes, wanted):
    labels = np.repeat(range(len(sizes)), sizes)
    pairs = choose_pairs(labels, Sweeps(wanted, None, 100), 0)
    possible = np.sum(labels[:, None] < labels)
    assert len({*map(tuple, pairs)}) == len(pairs) == min(wanted, possible)
    counts = Counter(map(tuple, labels[pairs]))
    assert all(first < second for first, second in counts)
    assert all(
        n >= min(max(counts.values()) - 1, sizes[first] * sizes[second]) for (first, second), n in counts.items()
    )


def test_the_papers_protocol_gives_its_189_pairs():
    assert len(choose_pairs(np.arange(70) % 7, Sweeps(500, 3, 100), 0)) == 189


def test_only_the_worst_paths_of_all_shards_keep_pictures():
    run = robeval.interpolate(SAMPLE, data=builders.SAMPLE_DATA, pairs=600, steps=10)
    paths, areas = run.facts["paths"], run.facts["pairs"]["interference_area"]
    assert len(list(run.folder.glob("shards/sweep-*"))) > 1
    assert paths["strip"].shape == (4, 11, 28, 28, 1) and set(paths["pair"]) == set(np.argsort(-areas)[:4])
