import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

from robeval.attacks import METHODS
from robeval.engine.searcher import Searcher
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


@pytest.mark.parametrize("lie", ["another image", "out of range", "not a number", "a forged clean image"])
def test_a_lying_attack_breaks_nothing(lie, fashion, monkeypatch):
    def liar(probe):
        rows, others = probe.rows, probe.clean.roll(1, 0)
        if lie == "a forged clean image":
            probe.clean.copy_(others)
            probe.labels += 1
            probe.labels %= 10
        inputs = {"out of range": probe.clean - 1e-7, "not a number": probe.clean * torch.nan}.get(lie, others)
        probe.logits(rows, inputs)
        probe.standing[:] = False

    monkeypatch.setitem(METHODS, "fgsm", liar)
    run = attack(SAMPLE, data=fashion[0], labels=fashion[1], linf="1/255", method="fgsm")
    assert "broken" not in set(run.tables["attacks"].status)


def test_a_twin_that_is_always_fooled_breaks_nothing_and_is_reported(fashion, monkeypatch):
    honest = Searcher.gradient

    def fooled(self, x, loss, revive):
        logits, gradient = honest(self, x, loss)
        return logits.roll(1, 1), 0 * gradient

    monkeypatch.setattr(Searcher, "gradient", fooled)
    run = attack(SAMPLE, data=fashion[0], labels=fashion[1], linf="8/255", method="ifgsm")
    assert "broken" not in set(run.tables["attacks"].status)
    assert run.status == "untrustworthy" and {"twin-misleads", "flat-gradients"} <= {c.name for c in run.checks}


def test_a_twin_that_differs_from_the_file_is_never_used(fashion, monkeypatch):
    from robeval.models.twin.registry import OPERATORS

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
