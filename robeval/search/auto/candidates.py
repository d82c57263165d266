"""Which pixel to try next, and in which colour.

A gradient says little about a change as large as a whole pixel's. So a track also remembers what each try gained, and
expects the like of its neighbours and of other colours in the same place. Its maps are (tracks, colours, places):
`prior` is what the gradient promises, `nearby_gain` the best seen nearby, and `fresh` falls to 0 where a try was made.
"""

import torch
from torch import Tensor

from robeval.search.probe import Probe
from robeval.search.sparse import corners
from robeval.search.tracks import Tracks

_MOST_COLOURS = 16
# These were tuned together with the rounds of the pixel search, on the same cases.
# The weights of the nearby gain and of noise, beside the prior's 1. Among moving pixels, a past gain says less.
_ALONE, _AMONG_OTHERS = (0.6, 0.4), (0.3, 0.7)
_SENSITIVITY = 0.4  # the weight of a place's gradient in any direction, beside that towards the colour
_SECOND_RING = 0.6  # the share of a gain that is expected two places away
_RUNNERS_UP = 3  # the best tries of a step, which stay fresh if they might replace another pixel
_FORGETTING = 0.05  # each time the other pixels may have moved


class Candidates:
    def __init__(self, probe: Probe, has_others: bool) -> None:
        """`has_others` says whether a track has pixels beside the one that moves."""
        self.probe, self.palette, self.has_others = probe, corners(probe, _MOST_COLOURS), has_others
        self.nearby_weight, self.noise_weight = _AMONG_OTHERS if self.has_others else _ALONE
        self.height, self.width = probe.clean.shape[2:]
        self.area = self.height * self.width
        offsets = torch.arange(-2, 3, device=probe.clean.device)
        self.down, self.across = torch.cartesian_prod(offsets, offsets).T
        self.likeness = torch.where(torch.maximum(self.down.abs(), self.across.abs()) < 2, 1, _SECOND_RING)

    def begin(self, tracks: Tracks) -> None:
        tracks.fresh = self._contrast(self.probe.clean[tracks.rows]).gt_(0.002)
        tracks.nearby_gain, tracks.prior = torch.zeros_like(tracks.fresh), torch.zeros_like(tracks.fresh)

    def renew(self, tracks: Tracks, x: Tensor, gradient: Tensor | None) -> None:
        """For the image `x`, which holds the track's other pixels."""
        promise = self._contrast(x)
        if gradient is not None:
            sensitivity = _blurred(gradient.square().sum(1, keepdim=True).sqrt_())
            gain = (self.palette @ gradient.flatten(2)).sub_((gradient * x).flatten(2).sum(1, keepdim=True))
            promise = gain.clamp_(min=0).addcmul_(promise, sensitivity.flatten(2), value=_SENSITIVITY)
        noise = self.probe.random(tracks.rows, 1, self.area)
        tracks.prior = promise.div_(_peak(promise)).add_(noise, alpha=self.noise_weight)
        if self.has_others:
            tracks.nearby_gain.mul_(1 - _FORGETTING)
            tracks.fresh.mul_(1 - _FORGETTING).add_(_FORGETTING)

    def best(self, tracks: Tracks, taken: Tensor, count: int) -> tuple[Tensor, Tensor]:
        """Different places, the likeliest first, each with its colour's number."""
        nearby = tracks.nearby_gain / _peak(tracks.nearby_gain)
        priority = tracks.prior.addcmul(nearby, nearby, value=self.nearby_weight).mul_(tracks.fresh)
        places = priority.amax(1).scatter_(1, taken, -1).topk(count).indices
        return places, priority.gather(2, self._in_every_colour(places)).max(1).indices  # argmax is far slower here

    def learn(self, tracks: Tracks, places: Tensor, shades: Tensor, gains: Tensor) -> None:
        starts = shades * self.area
        stays_fresh = torch.zeros_like(gains)
        if self.has_others:
            best, tries = gains.topk(min(_RUNNERS_UP, gains.shape[1]))
            stays_fresh.scatter_(1, tries, (best > tracks.worth[:, 1:2].clamp(min=0) / 2).float())
        tracks.fresh.flatten(1).scatter_(1, starts + places, stays_fresh)
        rows = (places[..., None] // self.width + self.down).clamp_(0, self.height - 1)
        columns = (places[..., None] % self.width + self.across).clamp_(0, self.width - 1)
        around = (starts[..., None] + rows * self.width + columns).flatten(1)
        tracks.nearby_gain.flatten(1).scatter_reduce_(1, around, (gains[..., None] * self.likeness).flatten(1), "amax")
        tracks.nearby_gain.scatter_reduce_(2, self._in_every_colour(places), self._in_every_colour(gains), "amax")

    def _in_every_colour(self, values: Tensor) -> Tensor:
        return values[:, None].expand(-1, len(self.palette), -1)

    def _contrast(self, x: Tensor) -> Tensor:
        """The distance from each pixel to each corner colour."""
        pixels = x.flatten(2)
        squares = (self.palette @ (1 - 2 * pixels)).add_(pixels.square().sum(1, keepdim=True))
        return squares.clamp_(min=0).sqrt_()


def _blurred(maps: Tensor) -> Tensor:
    """The mean of each 3 by 3 places. avg_pool2d takes eight times as long on one channel."""
    padded = torch.nn.functional.pad(maps, (1, 1, 1, 1))
    rows = (padded[..., :-2, :] + padded[..., 1:-1, :]).add_(padded[..., 2:, :])
    return (rows[..., :-2] + rows[..., 1:-1]).add_(rows[..., 2:]).div_(9)


def _peak(values: Tensor) -> Tensor:
    return values.amax((1, 2), keepdim=True).clamp_(min=1e-30)
