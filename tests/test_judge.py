from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

from robeval.models.twin.graph import OPERATORS
from robeval.search.judge import judge
from robeval.search.model import SearchModel
from robeval.spec.methods import METHODS
from tests import builders
from tests.builders import SAMPLE, attack


def test_every_saved_example_is_in_budget_and_fools_plain_onnxruntime(cli, small, fashion):
    budgets = {"pixels:2": 2, "linf:0.7/255": 0.7 / 255, "linf:4/255": 4 / 255, "l2:0.3": 0.3}
    result = cli("attack", *small, "--pixels", 2, "--linf", "0.7/255,4/255", "--l2", 0.3, "--out", "run", "--json")
    table = pd.read_csv("run/tables/attacks.csv")
    broken = table[table.status == "broken"]
    assert set(broken.threat) == set(budgets) and {name[-4:] for name in broken.example} == {".png", ".npy"}
    for row in broken.itertuples():
        path = f"run/{row.example}"
        example = np.load(path) if path.endswith(".npy") else np.asarray(Image.open(path), np.float32)[..., None] / 255
        change = example.astype(float) - fashion[0][row.id].astype(np.float32) / 255
        size = {"pixels": np.count_nonzero(change), "linf": np.abs(change).max(), "l2": np.linalg.norm(change)}
        assert size[row.threat.split(":")[0]] <= budgets[row.threat] + 1e-6
        assert example.min() >= 0 and example.max() <= 1 and row.survives_png == path.endswith(".png")
        prediction = builders.plain_scores(SAMPLE, example.transpose(2, 0, 1)[None]).argmax()
        assert prediction == row.adversarial_label != fashion[1][row.id]
    for threat, rows in table.groupby("threat"):
        assert result.json["metrics"][threat]["count"] == (rows.status == "survived").sum()


@pytest.mark.parametrize("lie", ["another image", "out of range", "not a number", "a forged image", "a forged label"])
def test_a_lying_attack_breaks_nothing(lie, fashion, monkeypatch):
    """Each lie breaks one rule only, and the model is fooled by it, so only the judge's check can stop it."""
    judged = []

    def liar(probe, **parameters):
        inputs = probe.clean.roll(1, 0)
        if lie == "out of range":  # no more pixels than the budget allows
            inputs = probe.clean.clone()
            inputs[:, :, 14, 14] = 1000
        elif lie == "not a number":
            inputs = probe.clean.clone()
            inputs[:, :, 10:18, 10:18] = torch.nan
            monkeypatch.setattr(probe.model, "logits", lambda *_: probe.clean_logits.roll(1, 1))
        elif lie == "a forged image":
            probe.clean.copy_(inputs)
        elif lie == "a forged label":
            inputs = probe.clean
            probe.labels.add_(1).remainder_(10)
        probe.logits(probe.rows, inputs)
        probe.standing[:] = False

    def watched(classifier, threat, target, clean, labels, inputs):
        judged.extend(inputs)
        return judge(classifier, threat, target, clean, labels, inputs)

    monkeypatch.setitem(METHODS, "sparse-rs", replace(METHODS["sparse-rs"], function=liar))
    monkeypatch.setattr("robeval.search.judged_probe.judge", watched)
    run = attack(SAMPLE, data=fashion[0], labels=fashion[1], pixels=64, method="sparse-rs")
    assert len(judged) > 20 and "found" not in run.facts


def test_a_twin_that_is_always_fooled_breaks_nothing_and_is_reported(fashion, monkeypatch):
    honest = SearchModel.gradient

    def fooled(self, x, loss, *options):
        logits, gradient = honest(self, x, loss)
        return logits.roll(1, 1), 0 * gradient

    monkeypatch.setattr(SearchModel, "gradient", fooled)
    run = attack(SAMPLE, data=fashion[0], labels=fashion[1], linf="8/255", method="ifgsm")
    assert "broken" not in set(run.tables["attacks"].status)
    assert run.status == "untrustworthy" and {"twin-misleads", "flat-gradients"} <= {c.name for c in run.checks}


def test_a_twin_that_differs_from_the_file_is_never_used(fashion, monkeypatch):
    monkeypatch.setitem(OPERATORS, "Flatten", lambda x, axis: x.flatten(1).flip(1))
    run = attack(SAMPLE, data=fashion[0][:5], labels=fashion[1][:5], pixels=1, effort="quick")
    assert not run.record["twin"]["available"] and "off by" in run.record["twin"]["reason"]


def test_a_black_box_method_that_beats_a_gradient_one_is_reported(fashion):
    methods = ["ifgsm:steps=1,step_size=0.01", "square:queries=100"]
    run = attack(SAMPLE, data=fashion[0], labels=fashion[1], linf="12/255", method=methods)
    assert {"black-box-wins"} <= {check.name for check in run.checks}


def test_successes_at_the_last_step_are_reported(fashion):
    run = attack(SAMPLE, data=fashion[0], labels=fashion[1], linf="8/255", method="ifgsm:steps=2")
    assert "late-successes" in {check.name for check in run.checks}
