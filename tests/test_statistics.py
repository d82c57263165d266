import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn import metrics

from robeval.runs.metrics import Metric, Outcomes
from robeval.runs.statistics import paired_proportions, proportion


@given(st.lists(st.booleans(), min_size=1, max_size=300))
def test_wilson_intervals_are_scipys(flags):
    expected = stats.binomtest(sum(flags), len(flags)).proportion_ci(method="wilson")
    assert proportion(np.array(flags))[1:3] == pytest.approx(tuple(expected), abs=1e-6)


@pytest.mark.filterwarnings("ignore::UserWarning")
@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 3)), min_size=1, max_size=40))
def test_class_means_are_scikit_learns(rows):
    labels, predictions = np.array(rows).T
    outcomes = Outcomes(list("abcd"), labels, predictions, {}, None)
    f1, balanced = (outcomes.estimate(Metric(name)).value for name in ("macro_f1", "balanced_accuracy"))
    assert f1 == pytest.approx(metrics.f1_score(labels, predictions, average="macro"))
    assert balanced == pytest.approx(metrics.balanced_accuracy_score(labels, predictions))


def test_paired_intervals_cover_the_truth():
    draws = np.random.default_rng(0).random((600, 150))
    intervals = [paired_proportions(row < 0.6, (row > 0.08) & (row < 0.63)) for row in draws]
    assert 0.93 < np.mean([found.low <= -0.05 <= found.high for found in intervals]) < 0.99
