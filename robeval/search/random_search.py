"""The one loop behind every random search: propose, and keep what is better."""

from collections.abc import Callable

import torch
from torch import Tensor

from robeval.search.probe import Probe
from robeval.search.tracks import Tracks

# From tracks, their uniform draws and the step's number, to changed state.
Propose = Callable[[Tracks, Tensor, int], dict[str, Tensor]]
Score = Callable[[Tracks], Tensor]

_DRAWN_AHEAD = 512  # numbers for each image: a call on its stream costs a tenth of a small model's pass


def random_search(
    probe: Probe, tracks: Tracks, steps: int, propose: Propose, draws: int, score: Score, width: int = 1
) -> None:
    """Tries `width` proposals a step for each image's one track, and keeps its best `score`."""
    ahead = max(1, _DRAWN_AHEAD // (width * draws))
    drawn = probe.clean.new_empty(ahead, len(probe.clean), width, draws)
    for step in probe.steps(steps, tracks):
        if step % ahead == 0:
            drawn[:, tracks.rows] = probe.random(tracks.rows, ahead, width, draws).transpose(0, 1)
        proposals = propose(tracks.repeat(width), drawn[step % ahead].index_select(0, tracks.rows).flatten(0, 1), step)
        accept_best(tracks, proposals, score)
    tracks.keep(probe.standing[tracks.rows])


def accept_best(tracks: Tracks, proposals: dict[str, Tensor], score: Score) -> None:
    """Each track has the same number of proposals, one after another."""
    width = len(next(iter(proposals.values()))) // len(tracks)
    unchanged = Tracks(**{name: values for name, values in vars(tracks).items() if name in ("rows", "rivals")})
    scores = score(Tracks(**vars(unchanged.repeat(width)), **proposals))
    best = torch.arange(0, len(scores), width, device=scores.device)
    if width > 1:
        best += scores.view(-1, width).argmax(1)
    # Equal scores move too, or a quantised model's plateaus would trap the search.
    moved = (scores.index_select(0, best) >= tracks.score).nonzero()[:, 0]
    chosen = best.index_select(0, moved)
    for name, values in proposals.items():
        getattr(tracks, name).index_copy_(0, moved, values.index_select(0, chosen))
    tracks.score = tracks.score.index_copy(0, moved, scores.index_select(0, chosen))
