"""The one loop behind every random search: propose, and keep what is better."""

from collections.abc import Callable

import torch
from torch import Tensor

from robeval.attacks.probe import Probe
from robeval.attacks.tracks import Tracks, each

Propose = Callable[[Tracks, int], dict[str, Tensor]]  # from tracks and the step's number, to changed state
Score = Callable[[Tracks], Tensor]


def climb(probe: Probe, tracks: Tracks, steps: int, propose: Propose, score: Score, width: int = 1) -> None:
    """Tries `width` proposals a step for each track, and keeps its best `score`."""
    for step in probe.steps(steps, tracks):
        accept_best(tracks, propose(tracks.repeat(width), step), score)
    tracks.keep(probe.standing[tracks.rows])


def accept_best(tracks: Tracks, proposals: dict[str, Tensor], score: Score) -> None:
    """Each track has the same number of proposals, one after another."""
    width = len(next(iter(proposals.values()))) // len(tracks)
    unchanged = Tracks(**{name: values for name, values in vars(tracks).items() if name in ("rows", "rivals")})
    best, choice = score(Tracks(**vars(unchanged.repeat(width)), **proposals)).view(-1, width).max(1)
    better = best >= tracks.score  # equal scores move too, or a quantised model's plateaus would trap the search
    chosen = choice + width * torch.arange(len(tracks), device=choice.device)
    for name, values in proposals.items():
        picked = values if width == 1 else values[chosen]
        setattr(tracks, name, torch.where(each(better, picked), picked, getattr(tracks, name)))
    tracks.score = torch.where(better, best, tracks.score)
