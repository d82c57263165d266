"""The search that `auto` runs at a level, for a budget or for breaking points."""

from functools import partial

import torch

from robeval.search.auto.bracketing import bisect, descend_ladder
from robeval.search.auto.photos import search_photo
from robeval.search.auto.pixel_search import search_pixels
from robeval.search.auto.racing import race
from robeval.search.auto.shrinking import shrink
from robeval.search.auto.thinning import thin
from robeval.search.auto.trimming import trim
from robeval.search.judged_probe import JudgedProbe


def search_at_level(probe: JudgedProbe, level: int) -> None:
    if probe.threat.is_sparse and probe.has_gradients and probe.is_large:
        search_photo(probe, level)
    elif probe.threat.is_open:
        _search_breaking_points(probe, level)
    elif probe.threat.is_sparse:
        search_pixels(probe, level)
    else:
        race(probe, level)


def _search_breaking_points(probe: JudgedProbe, level: int) -> None:
    """In the audit, a search within budgets gives a second opinion. Otherwise it takes only what is unbroken."""
    rows, is_sparse = probe.rows, probe.threat.is_sparse
    if probe.has_gradients:
        probe.aim(rows, torch.zeros_like(rows))  # so that no example retires its image
        if is_sparse:
            thin(probe, level)
            trim(probe, rows, level)
        else:
            shrink(probe, level)
    # Trimming is a second opinion already, and on a photo one costs several times the search itself.
    wants_second_opinion = level >= (2 if is_sparse or probe.is_large else 1)
    rows = rows[probe.distance[rows].isinf() | wants_second_opinion]
    if is_sparse:
        descend_ladder(probe, rows, partial(search_pixels, probe, 0 if probe.has_gradients else level // 2))
    else:
        bisect(probe, rows, partial(race, probe, level // 2))
