import numpy as np
import pytest
import torch

from robeval.search.judged_probe import JudgedProbe
from robeval.search.model import SearchModel
from robeval.spec.methods import AUTO, METHODS, Method
from robeval.spec.task import Task
from robeval.spec.threats import Threat
from tests import builders
from tests.builders import SAMPLE, attack, survivors

SHORT = {"square": "queries=60", "sparse-rs": "queries=60", "one-pixel": "population=8,generations=4"}
SHORT |= {"apgd": "steps=10", "pgd": "steps=5"}
BUDGETS = {"pixels": "1", "linf": "16/255", "l2": "0.4"}
PAIRS = [(name, threat.kind) for name, method in METHODS.items() for threat in method.example_threats]


class WatchedProbe(JudgedProbe):
    """Fails on any query that claims to be in the budget, and is not."""

    def _review(self, rows, x, logits, in_budget, **options):
        if in_budget and len(x):
            change = (x - self.clean[rows]).double()
            sizes = {
                "pixels": (change != 0).any(1).sum((1, 2)),
                "linf": change.abs().amax((1, 2, 3)),
                "l2": change.flatten(1).norm(dim=1),
            }
            assert (sizes[self.threat.kind] <= self.radius[rows] + 1e-6).all() and x.min() >= 0 and x.max() <= 1
        super()._review(rows, x, logits, in_budget, **options)


@pytest.mark.parametrize(("shape", "classes"), [((1, 5, 9), 2), ((3, 7, 5), 3), ((3, 6, 6), 8)])
@pytest.mark.parametrize(("name", "norm"), PAIRS)
def test_contract(name, norm, shape, classes):
    path, _, _, pixels, labels = builders.linear(shape, classes, 12)
    model = SearchModel(builders.subject_of(path, data=pixels, scale=1, layout="nchw").classifier, pixels[:4])
    method, threat = Method.parse(f"{name}:{SHORT.get(name, '')}"), Threat.parse(f"{norm}:{BUDGETS[norm]}")

    def search(rows):
        probe = WatchedProbe(model, pixels[rows], labels[rows], threat, Task())
        method(probe, **({"level": 0} if method == AUTO else {}))
        return {rows[place]: finding.example for place, finding in probe.findings.items()}

    found, again = search(range(12)), search(range(12))
    assert found and found.keys() == again.keys()
    assert all(np.array_equal(found[row], again[row]) for row in found)
    row = max(found)
    assert np.allclose(search([row])[row], found[row], atol=1e-4), "an image's search ignores the rest of its batch"


@pytest.mark.parametrize("level", range(4))
@pytest.mark.parametrize("threat", ["pixels:1", "pixels:3", "pixels:30", "pixels:500", "linf:4/255", "l2:0.1"])
@pytest.mark.parametrize("has_gradients", [True, False])
def test_every_level_of_auto_keeps_to_the_budget(threat, level, has_gradients):
    path, _, _, pixels, labels = builders.linear((3, 7, 5), 4, 3)
    model = SearchModel(builders.subject_of(path, data=pixels, scale=1).classifier, pixels)
    probe = WatchedProbe(model, pixels, labels, Threat.parse(threat), Task(), black_box=not has_gradients)
    AUTO(probe, level=level)
    assert (probe.closed > 0).all()


@pytest.mark.parametrize("kind", ["linf", "l2"])
def test_each_image_has_its_own_radius_and_keeps_its_least_example(kind):
    path, weights, bias, pixels, labels = builders.linear((3, 6, 6), 2, 20)
    model = SearchModel(builders.subject_of(path, data=pixels, scale=1).classifier, pixels[:4])
    normal = weights[0] - weights[1]
    margins = np.abs(pixels.reshape(20, -1) @ normal + bias[0] - bias[1])
    needed = margins / np.linalg.norm(normal, 1 if kind == "linf" else 2)
    probe = WatchedProbe(model, pixels, labels, Threat.parse(f"{kind}:0.9"), Task())
    for share, breaks in ((0.9, False), (1.5, True), (1.1, True)):
        probe.aim(torch.arange(20), torch.tensor(share * needed))
        Method.parse("fgsm")(probe)
        assert probe.standing.any() != breaks and len(probe.findings) == 20 * breaks
    assert [probe.findings[row].distance for row in range(20)] == pytest.approx(1.1 * needed, rel=1e-3)


def linear_optimum(weights, bias, pixels, labels, norm, budget):
    """Each image's lead for each class under the best attack on a linear model."""
    x = pixels.reshape(len(pixels), 1, -1)
    slopes = weights[None] - weights[labels][:, None]
    leads = (slopes * x).sum(2) + bias - bias[labels, None]
    if norm == "pixels":
        gains = (slopes * ((slopes > 0) - x)).reshape(*leads.shape, pixels.shape[1], -1).sum(2)
        return leads + np.sort(gains)[..., -int(budget) :].sum(2)
    return leads + budget * np.linalg.norm(slopes, 1 if norm == "linf" else 2, axis=2)


@pytest.mark.parametrize(
    ("method", "threat", "classes"),
    [
        *[("auto", threat, 5) for threat in ("pixels:1", "pixels:2", "linf:3/255", "l2:0.1")],
        *[(method, threat, 5) for method in ("apgd", "deepfool") for threat in ("linf:3/255", "l2:0.1")],
        *[(method, threat, 2) for method in ("fgsm", "ifgsm", "mifgsm") for threat in ("linf:3/255", "l2:0.1")],
        *[(method, "linf:3/255", 2) for method in ("pgd", "square:queries=1500")],
        *[(method, "pixels:1", 2) for method in ("exhaustive", "sparse-rs:queries=1500", "one-pixel:generations=20")],
        ("jsma", "pixels:2", 2),
    ],
)
def test_linear_optimum(method, threat, classes):
    side = 20 if "pixels" in threat and method in ("auto", "jsma") else 6
    path, weights, bias, pixels, labels = builders.linear((3, side, side), classes, 80)
    norm, spelling = threat.split(":")
    run = attack(path, data=pixels, labels=labels, scale=1, method=method, **{norm: spelling})
    leads = linear_optimum(weights, bias, pixels, labels, norm, Threat.parse(threat).budget)
    expected = leads.max(1) <= 1e-6
    assert 0 < expected.sum() < 80
    near = np.abs(np.where(np.eye(classes)[labels], -9, leads).max(1)) < 0.05 * (method != "auto")
    assert (survivors(run, threat) == expected)[~near].all()


@pytest.mark.parametrize("threat", ["linf:12/255", "pixels:3"])
def test_targeted_optimum(threat):
    path, _, _, pixels, labels = builders.linear((1, 6, 6), 4, 40)
    run = attack(path, data=pixels, labels=labels, scale=1, target=2, **dict([threat.split(":")]))
    broken = run.tables["attacks"].query("status == 'broken'")
    assert len(broken) > 3 and set(broken.adversarial_label) == {2} and 2 not in set(broken.label)


@pytest.mark.parametrize("method", ["fgsm", "ifgsm", "mifgsm"])
def test_sign_methods_agree_with_art(method, fashion):
    evasion = pytest.importorskip("art.attacks.evasion")
    from art.estimators.classification import PyTorchClassifier

    pixels, labels, budget = builders.as_pixels(fashion[0]), fashion[1], 3 / 255
    peer = PyTorchClassifier(builders.sample_module(), torch.nn.CrossEntropyLoss(), (1, 28, 28), 10, clip_values=(0, 1))
    steps = {"eps": budget, "eps_step": budget / 4, "max_iter": 10, "verbose": False}
    theirs = {
        "fgsm": lambda: evasion.FastGradientMethod(peer, eps=budget),
        "ifgsm": lambda: evasion.BasicIterativeMethod(peer, **steps),
        "mifgsm": lambda: evasion.MomentumIterativeMethod(peer, decay=1, **steps),
    }[method]().generate(pixels, labels)
    expected = np.all([builders.plain_scores(SAMPLE, x).argmax(1) == labels for x in (pixels, theirs)], axis=0)
    run = attack(SAMPLE, data=pixels, labels=labels, linf="3/255", method=method)
    assert 5 < expected.sum() < 55 and survivors(run, "linf:3/255").tolist() == expected.tolist()


def test_robust_accuracy_never_rises_with_the_budget_and_starts_at_the_accuracy(fashion):
    budgets = {"pixels": ["0", "1", "2", "4"], "linf": ["0", "1/255", "3/255", "9/255"], "l2": ["0", "0.1", "0.5"]}
    run = attack(SAMPLE, data=fashion[0], labels=fashion[1], method=["auto", "fgsm"], **budgets)
    for norm, spellings in budgets.items():
        counts = [run.metrics[f"{norm}:{budget}"]["count"] for budget in spellings]
        assert counts == sorted(counts, reverse=True) and counts[-1] < counts[0] == run.metrics["accuracy"]["count"]


@pytest.mark.parametrize("method", ["auto", "deepfool"])
def test_l2_examples_survive_as_png(method, fashion):
    table = attack(SAMPLE, data=fashion[0], labels=fashion[1], l2=0.5, method=method).tables["methods"]
    assert table.broken[0] > 20 and table.broken_as_png[0] >= 0.9 * table.broken[0]


def test_more_effort_searches_more_and_leaves_no_more_survivors(fashion):
    options = {"data": fashion[0][:4], "labels": fashion[1][:4], "linf": "3/255"}
    runs = [attack(SAMPLE, effort=effort, **options) for effort in ("quick", "standard", "thorough")]
    quick, standard, thorough = (run.tables["methods"].iloc[0] for run in runs)
    assert quick.gradients < standard.gradients < thorough.gradients
    assert quick["count"] >= standard["count"] >= thorough["count"] > 0
    assert [entry["level"] for entry in runs[2].record["passes"]] == [0, 1, 2, 3]
