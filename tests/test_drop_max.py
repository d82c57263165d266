import numpy as np
import pytest
import torch
from hypothesis import assume, given
from hypothesis import strategies as st

from robeval import DropMaxPool2d
from robeval.defences.rewrite import with_drop_max
from robeval.models.twin.graph import Graph
from tests import builders


def pooled(values, k):
    return DropMaxPool2d((1, len(values)), k=k)(torch.tensor([[[values]]], dtype=torch.float32)).item()


@given(st.integers(1, 3), st.data())
def test_any_k_changes_leave_the_output_between_the_bounds(k, data):
    window = data.draw(st.lists(st.integers(-9, 9), min_size=2 * k + 1, max_size=12))
    changes = data.draw(st.dictionaries(st.integers(0, len(window) - 1), st.integers(-999, 999), max_size=k))
    assert pooled(window, k) == sorted(window)[-1 - k]
    assert sorted(window)[-1 - 2 * k] <= pooled([changes.get(*entry) for entry in enumerate(window)], k) <= max(window)


@pytest.mark.parametrize("k", [1, 2, 3])
def test_both_bounds_are_reached(k):
    """So the lower bound is y(n − 2k), and not the y(n − k − 1) that the talk prints."""
    window = list(range(1, 10))
    assert pooled([-99] * k + window[:-k], k) == window[-1 - 2 * k]
    assert pooled([99] * k + window[k:], k) == window[-1]


def test_the_talks_own_examples():
    """Sections 8 and 23. For k = 2 the second gives 1, below the y(n − k − 1) = 2 of section 22."""
    assert pooled([1, 2, 0], 1) == 1
    assert [pooled([*range(1, k + 2), *[0] * k], k) for k in (2, 3)] == [1, 1]


@given(st.integers(1, 3), st.integers(0, 24))
def test_a_spike_passes_no_border_window(k, place):
    image = torch.zeros(25).index_fill(0, torch.tensor(place), 99).view(1, 1, 5, 5)
    assert not DropMaxPool2d(3, 1, 1, k=k)(image).any()


def brute_force(x, k, kernel, strides, pads, dilations, shape):
    result = np.empty(shape, np.float32)
    for place in np.ndindex(shape):
        lines = (place[2 + a] * strides[a] - pads[a] + dilations[a] * np.arange(kernel[a]) for a in (0, 1))
        rows, columns = (line[(line >= 0) & (line < side)] for line, side in zip(lines, x.shape[2:], strict=True))
        values = np.sort(x[place[:2]][np.ix_(rows, columns)], axis=None)
        result[place] = values[-1 - min(k, (len(values) - 1) // 2)]
    return result


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


@given(st.integers(1, 3), pairs(2, 4), pairs(1, 3), pairs(0, 1), pairs(0, 1), pairs(1, 2), st.booleans(), pairs(8, 11))
@pytest.mark.parametrize("opset", [9, 10, 19])
def test_the_rewrite_and_the_twin_equal_a_sort(opset, k, kernel, strides, before, after, dilations, ceil, size):
    assume(np.prod(kernel) > 2 * k)
    geometry = {"kernel_shape": kernel, "strides": strides, "pads": before + after}
    newer = {"dilations": dilations, "ceil_mode": int(ceil)} if opset >= 10 else {}
    model = builders.graph_model(
        [builders.node("MaxPool", ["x"], ["y"], **geometry, **newer)], [2, 2, *size], opset=opset
    )
    x = np.random.default_rng(0).integers(-20, 20, (2, 2, *size)).astype(np.float32)
    shape = builders.plain_scores(builders.saved(model), x).shape
    expected = brute_force(x, k, kernel, strides, before, newer.get("dilations", (1, 1)), shape)
    rewritten = with_drop_max(model, {"y": x}, k)
    assert {node.domain for node in rewritten.graph.node} == {""}
    assert np.array_equal(builders.plain_scores(builders.saved(rewritten), x), expected)
    assert np.array_equal(Graph(rewritten.graph, opset, ["y"])({"x": torch.from_numpy(x)})[0], expected)


@pytest.mark.parametrize("stride", [2, 3])
def test_the_gradient_goes_to_the_chosen_value(stride):
    x = torch.randn(2, 3, 9, 9, dtype=torch.float64, generator=torch.Generator().manual_seed(0), requires_grad=True)
    assert torch.autograd.gradcheck(DropMaxPool2d(3, stride, 1, k=2), x, fast_mode=True)
