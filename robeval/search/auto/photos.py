"""Few pixels on a photo, for a budget or for breaking points.

Screening leads, since it is the cheaper. But a transformer has no map to screen on, and on some images, of smooth
textures above all, the late layers answer a pixel far less than their gradient says. σ-zero and trimming take those,
and audit the rest.
"""

from functools import partial

import torch

from robeval.search.auto.bracketing import descend_ladder
from robeval.search.auto.pixel_search import search_pixels
from robeval.search.auto.screening import screen
from robeval.search.auto.sigma_zero import sigma_zero
from robeval.search.auto.thinning import thin
from robeval.search.auto.trimming import trim
from robeval.search.judged_probe import JudgedProbe

_FEW_PIXELS = 8  # up to here, the search for small images follows, which tries more places and colours
_VERY_FEW_PIXELS = 4  # likewise for breaking points, where one pixel less is then a quarter or more
_MANY_PIXELS = 64  # screening needed no more on any of the images on which it was tuned, unless it had failed
_TRIMMED = 2.5  # trimming has been seen to halve an example, and no more


def search_photo(probe: JudgedProbe, level: int) -> None:
    if probe.threat.is_open:
        probe.aim(probe.rows, torch.zeros_like(probe.rows))  # so that no example retires its image
    thin(probe, level, briefly=True)
    if not len(probe.rows):
        return
    if probe.threat.budget <= _FEW_PIXELS:
        _search_few(probe, level)
        return
    # A curve's audit asks only for the second opinion. Near a budget, another catalogue's luck counts too.
    if probe.model.feature_map and not (level == 1 and probe.threat.is_open):
        screen(probe, level)
        if level == 0:
            probe.standing &= probe.least_seen.clamp(max=probe.threat.budget) > _MANY_PIXELS
    _search_from_above(probe, level)
    if probe.threat.is_open and level != 1:
        few = (probe.distance <= _VERY_FEW_PIXELS).nonzero()[:, 0]
        descend_ladder(probe, few, partial(search_pixels, probe, level // 2))


def _search_few(probe: JudgedProbe, level: int) -> None:
    if probe.model.feature_map and level == 0:
        screen(probe, level)
    if len(probe.rows):
        search_pixels(probe, level)


def _search_from_above(probe: JudgedProbe, level: int) -> None:
    """Both steps work on examples with too many pixels, which only a probe without a budget confirms."""
    unlimited = probe.without_budget()
    sigma_zero(unlimited, level)
    to_beat = probe.distance.clamp(max=probe.threat.budget)
    trim(unlimited, (unlimited.standing & (unlimited.distance <= _TRIMMED * to_beat)).nonzero()[:, 0], level // 2)
    if len(rows := unlimited.distance.isfinite().nonzero()[:, 0]):
        probe.offer_smaller(rows, unlimited.examples(rows), unlimited.distance[rows])
