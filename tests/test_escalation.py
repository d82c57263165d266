import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from robeval.engine.escalation import BROKEN, Passed, escalate
from robeval.spec.threats import Threat


def simulate(first, gains, norm="linf", promised=1.0, order=slice(None)):
    """Level n closes `gains[n]` more of every margin. Gives the highest level that each image met, and which broke."""
    levels, broken = np.zeros(len(first), int), np.zeros(len(first), bool)

    def search(level, images, reason):
        assert not broken[images].any()
        closed = first[images] + gains[level]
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
