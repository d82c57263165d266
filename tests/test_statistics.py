import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from scipy import stats
from sklearn import metrics

from robeval.runs.metrics import Metric
from robeval.runs.statistics import proportion
from tests.builders import outcomes_of


@given(st.integers(0, 150), st.integers(0, 150))
def test_a_shares_interval_is_scipys_wilson_or_wider_on_few_images(hits, misses):
    assume(hits + misses)
    low, high = stats.binomtest(hits, hits + misses).proportion_ci(method="wilson")
    found = proportion(np.arange(hits + misses) < hits)
    assert found.low <= low + 1e-6 and found.high >= high - 1e-6
    assert min(hits, misses) <= 20 or found[1:3] == pytest.approx((low, high), abs=1e-6)


def test_three_images_of_a_class_say_little_and_thousands_say_much():
    for rare, least, most in ((3, 0.55, 0.7), (3000, 0.995, 1)):
        labels = np.repeat([0, 1], [3000, rare])
        outcomes = outcomes_of(list("ab"), labels, labels)
        assert all(
            least < Metric.parse(name).estimate(outcomes).low < most for name in ("balanced_accuracy", "macro_f1")
        )


@pytest.mark.filterwarnings("ignore::UserWarning")
@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 3)), min_size=1, max_size=40))
def test_class_means_are_scikit_learns(rows):
    labels, predictions = np.array(rows).T
    outcomes = outcomes_of(list("abcd"), labels, predictions)
    f1, balanced = (Metric.parse(name).estimate(outcomes).value for name in ("macro_f1", "balanced_accuracy"))
    assert f1 == pytest.approx(metrics.f1_score(labels, predictions, average="macro"))
    assert balanced == pytest.approx(metrics.balanced_accuracy_score(labels, predictions))
