import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from robeval.engine.escalation import BROKEN, Passed, escalate
from robeval.spec.threats import Threat


def simulate(first, gains, norm="linf", promised=1.0, order=slice(None)):
    """Level n closes `gains[n]` more of each margin. Gives the highest level that each image met, and which broke."""
    levels, broken = np.zeros(len(first), int), np.zeros(len(first), bool)

    def search(level, images, reason):
        assert not broken[images].any()
        closed = (first + gains[level])[images]
        levels[images], broken[images] = level, closed >= 1
        return Passed(np.where(closed >= 1, BROKEN, closed), promised * closed)

    images = np.arange(len(first))[order]
    escalate(search, images, images * 7919 % 1009, Threat(norm, 2, "2"), "standard")
    return levels, broken


def test_an_audit_that_finds_nothing_stays_small():
    levels, _ = simulate(np.linspace(0, 0.98, 1000), [0, 0, 0, 0])
    assert levels.max() == levels[-1] == 1 and levels.sum() < 20


@given(st.floats(0.02, 0.9), st.sampled_from(["linf", "pixels"]))
def test_whatever_the_next_level_would_break_is_given_to_it(gain, norm):
    first = np.linspace(0, 0.999, 400)
    assert (simulate(first, [0, gain, gain, gain], norm)[1] == (first + gain >= 1)).all()


def missed(gains_of, norm):
    """Over many runs, the share of the images that the next level would break and that it is never given."""
    counts = np.zeros(2)
    for seed in range(40):
        random = np.random.default_rng(seed)
        first, gains = random.random(400), gains_of(random)
        broken, breakable = simulate(first, [0, gains, gains, gains], norm)[1], first + gains >= 1
        counts += (breakable & ~broken).sum(), breakable.sum()
    return counts[0] / counts[1]


GAINS = {  # with the most that may be missed, on a dense norm and on pixels
    "even, up to a fifth": (lambda random: random.uniform(0, 0.2, 400), 0, 0),
    "exponential": (lambda random: random.exponential(0.1, 400), 0.003, 0.015),
    "none, but for a third that break": (lambda random: random.random(400) < 1 / 3, 0, 0),
    "none, but for a tenth that break": (lambda random: random.random(400) < 0.1, 0.65, 0.5),
}


@pytest.mark.parametrize("name", GAINS)
def test_gains_that_differ_from_image_to_image(name):
    """The audit judges all survivors by a few. It is sound for gains of one scale, and can miss those that are rare."""
    gains_of, on_dense, on_pixels = GAINS[name]
    assert missed(gains_of, "linf") <= on_dense and missed(gains_of, "pixels") <= on_pixels


def test_lying_gradients_send_every_survivor_on():
    assert simulate(np.linspace(0.1, 0.9, 200), [0, 0, 0, 0], "pixels", promised=0.4)[0].min() == 1


def test_an_image_that_got_nowhere_despite_its_promise_is_audited():
    first = np.linspace(0.1, 0.9, 200)
    stuck = first < 0.15
    assert simulate(first, [0, 0, 0, 0], "pixels", promised=20)[0][stuck].all()
    assert not simulate(first, [0, 0, 0, 0], "pixels")[0][stuck].all()


def test_the_order_of_the_images_does_not_matter():
    first, gains = np.random.default_rng(0).random(300), [0, 0.2, 0.3, 0.3]
    assert (simulate(first, gains)[0] == simulate(first, gains, order=slice(None, None, -1))[0]).all()
