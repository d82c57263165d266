"""The design's promises: one place for a kind of threat, one for a method, and no import cycle."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

import grimp
import numpy as np
import pandas as pd
import pytest

from robeval.runs.outcomes import Curve, Outcomes
from robeval.spec.methods import METHODS, Method, Parameter, register
from robeval.spec.settings import Settings
from robeval.spec.threats import KINDS, Threat
from tests import builders


@pytest.fixture
def toy():
    class Offset(Threat):
        kind, example, summary, axis = "offset", "0.1", "an even change of brightness", "added to every pixel"

        @property
        def in_words(self):
            return f"add up to {self.spelling} to all pixels alike"

        def distances(self, change):
            is_even = np.ptp(change, axis=(1, 2, 3)) < 1e-6
            return np.where(is_even, abs(change).max(axis=(1, 2, 3)), np.inf)

    def both_ends(probe, share):
        for sign in (-share, share):
            rows = probe.rows
            probe.logits(rows, probe.clean[rows] + sign * probe.radius[rows, None, None, None].float())

    register(Method("ends", both_ends, "tries both ends", {Offset: 2}, {"share": Parameter(1.0, 0, 1)}, "unused"))
    yield
    del KINDS["offset"], METHODS["ends"]


def test_a_toy_threat_and_a_toy_method_get_tables_plots_and_a_gate(toy, cli):
    path, weights, bias, pixels, labels = builders.linear(count=40)
    np.savez("data.npz", images=pixels, labels=labels)
    work = path, "--data", "data.npz", "--scale", 1
    result = cli("attack", *work, "--threat", "offset:0.02,0.2", "--method", "ends", "--out", "run")
    assert result.status == 0 and "offset:0.2" in result.out

    ends = [((pixels + change).reshape(40, -1) @ weights.T + bias).argmax(1) == labels for change in (-0.2, 0.2)]
    held, table = np.all(ends, axis=0), pd.read_csv("run/tables/attacks.csv").query("threat == 'offset:0.2'")
    assert 0 < held.sum() < 40 and (table.status == "survived").tolist() == held.tolist()
    assert {"accuracy.png", "examples-offset-0.2.png"} <= {path.name for path in Path("run/plots").iterdir()}
    assert all(words in Path("run/report.html").read_text() for words in ("add up to 0.2", "tries both ends"))

    metric = "ends/offset:0.2"
    assert cli("gate", *work, "--min", f"{metric}={held.mean()}", "--save-baseline", "baseline.json").status == 0
    assert cli("gate", "run", "--min", f"{metric}={held.mean() + 0.01}").status == 1
    assert cli("gate", *work, "--max-drop", f"{metric}=0%", "--baseline", "baseline.json").status == 0


def test_no_module_is_in_an_import_cycle():
    graph = grimp.build_graph("robeval", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) - {"robeval"} for module in graph.modules}
    assert len(list(TopologicalSorter(imports).static_order())) == len(imports)


def test_nothing_branches_on_the_name_of_a_kind():
    for path in (builders.ROOT / "robeval").rglob("*.py"):
        comparisons = (node for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.Compare))
        constants = {part.value for node in comparisons for part in ast.walk(node) if isinstance(part, ast.Constant)}
        assert not constants & KINDS.keys(), path


def test_an_image_that_was_not_searched_has_not_survived():
    curve = Curve(broken_at=np.array([0, 1, np.inf, np.inf]), searched_to=np.array([0, 2, 2, 1]))
    outcomes = Outcomes(["a", "b"], np.arange(4), np.zeros(4), np.array([1, 0, 0, 0]), (), {(None, "l2"): curve}, None)
    assert outcomes.statuses(Threat.parse("l2:2")).tolist() == ["misclassified", "broken", "survived", "unsearched"]


def test_the_long_and_the_short_forms_of_a_threat_agree():
    long = Settings.checked({"threat": ["L2: 0.5", "linf:8/255,2/255, pixels:5"], "pixels": 1}).threats
    assert [*map(str, long)] == ["pixels:1", "pixels:5", "linf:2/255", "linf:8/255", "l2:0.5"]
