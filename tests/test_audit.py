import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from robeval.search.auto.audit import auto_passes
from robeval.search.passes import History
from robeval.spec.threats import Threat


def simulate(first, gains, kind="linf", promised=1.0, blocks=1):
    """Level n closes `gains[n]` more of each margin. Gives the highest level that each image met, and which broke."""
    count = len(first)
    levels, history = np.zeros(count, int), History(Threat.parse(f"{kind}:{2 if kind == 'pixels' else 0.1}"), 0 * first)
    order, ranks = np.arange(count), np.arange(count) * 7919 % 1009
    for number, block in enumerate(np.array_split(order, blocks)):
        history.broken_at[block], ranks[block] = np.inf, ranks[block] + 1009 * number
        for due in auto_passes(history, np.ones(count, bool), ranks, "standard", 0):
            assert history.waiting(due.level)[due.images].all()
            closed, never = (first + gains[due.level])[due.images], 0 * due.images
            levels[due.images], broken = np.maximum(levels[due.images], due.level), due.images[closed >= 1]
            searched = {"image": due.images, "closed": closed, "promised": promised * closed}
            searched |= {"dead": never, "flat": never, "gradients": never}
            history.add(due, searched, {"image": broken, "distance": 0.0 * broken})
    return levels, ~history.standing


def test_an_audit_that_finds_nothing_stays_small():
    levels, _ = simulate(np.linspace(0, 0.98, 1000), [0, 0, 0, 0])
    assert levels.max() == levels[-1] == 1 and levels.sum() < 20


@given(st.floats(0.02, 0.9), st.sampled_from(["linf", "pixels"]))
def test_whatever_the_next_level_would_break_is_given_to_it(gain, norm):
    first = np.linspace(0, 0.999, 400)
    assert (simulate(first, [0, gain, gain, gain], norm)[1] == (first + gain >= 1)).all()


def missed(gains_of, kind, blocks):
    """Over many runs, the share of the images that the next level would break and that it is never given."""
    counts = np.zeros(2)
    for seed in range(40):
        random = np.random.default_rng(seed)
        first, gains = random.random(400), gains_of(random)
        broken, breakable = simulate(first, [0, gains, gains, gains], kind, blocks=blocks)[1], first + gains >= 1
        counts += (breakable & ~broken).sum(), breakable.sum()
    return counts[0] / counts[1]


GAINS = {  # with the most that may be missed, on a dense norm and on pixels
    "even, up to a fifth": (lambda random: random.uniform(0, 0.2, 400), 0, 0),
    "exponential": (lambda random: random.exponential(0.1, 400), 0.003, 0.015),
    "none, but for a third that break": (lambda random: random.random(400) < 1 / 3, 0, 0),
    "none, but for a tenth that break": (lambda random: random.random(400) < 0.1, 0.65, 0.5),
}


@pytest.mark.parametrize("blocks", [1, 8])
@pytest.mark.parametrize("name", GAINS)
def test_gains_that_differ_from_image_to_image(name, blocks):
    """The audit judges all survivors by a few. It is sound for gains of one scale, and can miss those that are rare."""
    gains_of, on_dense, on_pixels = GAINS[name]
    assert missed(gains_of, "linf", blocks) <= on_dense and missed(gains_of, "pixels", blocks) <= on_pixels


def test_lying_gradients_send_every_survivor_on():
    assert simulate(np.linspace(0.1, 0.9, 200), [0, 0, 0, 0], "pixels", promised=0.4)[0].min() == 1


def test_an_image_that_got_nowhere_despite_its_promise_is_audited():
    first = np.linspace(0.1, 0.9, 200)
    stuck = first < 0.15
    assert simulate(first, [0, 0, 0, 0], "pixels", promised=20)[0][stuck].all()
    assert not simulate(first, [0, 0, 0, 0], "pixels")[0][stuck].all()


@pytest.mark.parametrize("kind", ["linf", "pixels"])
@pytest.mark.parametrize("gain", [0, 0.05])
def test_blocks_do_not_multiply_the_audit(kind, gain):
    first = np.random.default_rng(0).random(2000)
    whole, cut = (simulate(first, [0, gain, gain, gain], kind, blocks=blocks)[0] for blocks in (1, 20))
    print(kind, gain, (whole > 0).sum(), (cut > 0).sum())
    assert (cut > 0).sum() <= (whole > 0).sum() + 0.015 * len(first) and (cut > 0).sum() < 2 * (whole > 0).sum()
