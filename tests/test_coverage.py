"""Every 95% interval covers the truth in at least 93% of simulated samples."""

import numpy as np
import pytest
from scipy import stats

from robeval.measures.pairs import choose_pairs
from robeval.runs.metrics import Metric
from robeval.runs.statistics import paired_proportions, proportion
from robeval.spec.plan import Sweeps
from tests.builders import outcomes_of

SAMPLES = 250
# The images of each class, and each class's recall.
DESIGNS = {
    "balanced": ([20] * 5, [0.9, 0.8, 0.7, 0.95, 0.6]),
    "balanced, nearly perfect": ([30] * 3, [0.99, 0.98, 0.99]),
    "unbalanced": ([500, 3], [0.99, 0.6]),
    "unbalanced, many classes": ([200, 40, 5, 2, 1], [0.95, 0.8, 0.4, 0.9, 0.7]),
    "one image a class": ([1] * 10, [0.9] * 10),
    "one image in each of many classes": ([1] * 100, np.linspace(0.5, 0.9, 100)),
}


def confusion(recalls):
    """Each class's chances of each prediction. Half of its errors go to the next class, and the rest anywhere."""
    count, recalls = len(recalls), np.array(recalls)[:, None]
    errors = (np.roll(np.eye(count), 1, axis=1) + (1 - np.eye(count)) / (count - 1)) / 2
    return recalls * np.eye(count) + (1 - recalls) * errors


def truths(sizes, chances):
    """The metrics of an endless sample with these class proportions."""
    joint = np.array(sizes)[:, None] * chances
    recalls, f1 = np.diag(chances), 2 * np.diag(joint) / (joint.sum(0) + joint.sum(1))
    overall = {"accuracy": np.trace(joint) / joint.sum(), "balanced_accuracy": recalls.mean(), "macro_f1": f1.mean()}
    smallest = int(np.argmin(sizes))
    of_class = {("accuracy", smallest): recalls[smallest], ("macro_f1", smallest): f1[smallest]}
    return {(name, None): value for name, value in overall.items()} | of_class


def covers(estimate, truth):
    return estimate.low - 1e-9 <= truth <= estimate.high + 1e-9


@pytest.mark.parametrize("loss", [0, 0.15])
@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize(("names", "samples"), [(["accuracy"], 4000), (["balanced_accuracy", "macro_f1"], SAMPLES)])
def test_shares_and_class_means_alone_and_paired(names, samples, design, loss):
    """The second model has lost this much recall, and has the first one's luck on half of the images."""
    (sizes, recalls), random = DESIGNS[design], np.random.default_rng(0)
    labels, classes = np.repeat(range(len(sizes)), sizes), list(map(str, range(len(sizes))))
    chances = confusion(recalls), confusion(np.array(recalls) - loss)
    before, after = (truths(sizes, table) for table in chances)
    before = {key: value for key, value in before.items() if key[0] in names}
    covered = {(*key, kind): 0 for key in before for kind in ("alone", "paired")}
    for _ in range(samples):
        luck = random.random((2, len(labels), 1))
        luck[1] = np.where(random.random((len(labels), 1)) < 0.5, luck[0], luck[1])
        old, new = (
            outcomes_of(classes, labels, (draws < table.cumsum(1)[labels]).argmax(1))
            for draws, table in zip(luck, chances, strict=True)
        )
        for name, label in before:
            change = after[name, label] - before[name, label]
            covered[name, label, "alone"] += covers(Metric.parse(name).estimate(new, label), after[name, label])
            covered[name, label, "paired"] += covers(Metric.parse(name).change(old, new, label), change)
    print(design, names, "least coverage:", min(covered.values()) / samples)
    assert {key: count / samples for key, count in covered.items() if count < 0.93 * samples} == {}


@pytest.mark.parametrize("total", [1, 2, 3, 5, 8, 13, 20, 50, 100, 500])
def test_a_share_is_covered_whatever_it_is(total):
    shares, hits = np.linspace(0.0005, 0.9995, 2000), np.arange(total + 1)
    low, high = np.array([proportion(np.arange(total) < count)[1:3] for count in hits]).T[..., None]
    coverage = (stats.binom.pmf(hits[:, None], total, shares) * ((low <= shares) & (shares <= high))).sum(0)
    assert coverage.min() >= 0.93 and (total < 3 or coverage.mean() < 0.985)


@pytest.mark.parametrize("total", [1, 2, 3, 5, 10, 20, 60])
def test_a_paired_difference_is_covered_whatever_it_is(total):
    outcomes = np.array([(up, down, total - up - down) for up in range(total + 1) for down in range(total + 1 - up)])
    images = np.arange(total)
    estimates = [paired_proportions(images >= total - down, images < up) for up, down, _ in outcomes]
    low, high = np.array([estimate[1:3] for estimate in estimates]).T
    chances = [(up, down, 1 - up - down) for up in np.arange(0.005, 1, 0.03) for down in np.arange(0.002, 1 - up, 0.03)]
    coverage = [
        stats.multinomial.pmf(outcomes, total, chance)[
            (low <= chance[0] - chance[1]) & (chance[0] - chance[1] <= high)
        ].sum()
        for chance in chances
    ]
    assert min(coverage) >= 0.93


@pytest.mark.parametrize(
    ("sizes", "count"), [([200] * 5, 100), ([12] * 5, 200), ([80, 3, 2], 100), ([1] * 10, 45), ([50] * 3, 6)]
)
def test_interference_alone_and_paired(sizes, count):
    """Areas are mostly 0, and large where either image is an awkward one."""
    random, labels = np.random.default_rng(0), np.repeat(range(len(sizes)), sizes)
    first, second = choose_pairs(labels, Sweeps(count, None, 100), 0).T
    metric, covered = Metric.parse("interference_area"), np.zeros(2)
    truth = 100 * 0.3 * (1 - 0.9**2 * 0.95)
    for _ in range(SAMPLES):
        is_awkward = random.random(len(labels)) < 0.1
        intrudes = is_awkward[first] | is_awkward[second] | (random.random(len(first)) < 0.05)
        areas = 100 * intrudes * random.beta(1.5, 3.5, len(first))
        old, new = (
            outcomes_of(list("abc"), labels, labels, {"first": first, "second": second, "interference_area": values})
            for values in (areas * (random.random(len(first)) < 0.6), areas)
        )
        covered += covers(metric.estimate(new), truth), covers(metric.change(old, new), 0.4 * truth)
    print(sizes, covered / SAMPLES)
    assert (covered >= 0.93 * SAMPLES).all()
