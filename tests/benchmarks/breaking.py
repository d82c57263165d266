"""Breaking points of the small models beside the minimum-norm peers. docs/benchmarks.md has the method.

python -m tests.benchmarks.breaking [MODEL...]
"""

import sys
import time
from statistics import geometric_mean

import numpy as np
import torch

from robeval.spec.threats import Threat
from tests.benchmarks import cases, ours, peers
from tests.benchmarks.tables import header, row

_STEPS, _TIMED_STEPS = 1000, 25


def peer_seconds(subject, kind):
    """Every step of these peers costs the same, so a few are timed."""
    model = peers.PlainModel(subject.classifier)
    x, labels = torch.tensor(subject.pixels(range(len(subject.dataset)))), torch.tensor(subject.labels)
    batch = peers.best_batch(model, x)
    for steps in (2, _TIMED_STEPS):  # the first is a warm-up
        started = time.perf_counter()
        peers.minimum_norm(model, x, labels, kind, batch, steps)
    return (time.perf_counter() - started) * _STEPS / _TIMED_STEPS


def measure(model, kind):
    entries = cases.stored_breaking_points(model, kind)
    subject = cases.subject_of(cases.Case(model, kind, 100)).take(np.array(entries[0]["ids"], int))
    run, seconds = ours.auto(subject, Threat.parse(kind))
    distances = run.outcomes.curves[None, kind].broken_at
    ratio = max(geometric_mean(distances / entry["distances"]) for entry in entries)
    return len(distances), ratio, seconds, peer_seconds(subject, kind)


if __name__ == "__main__":
    header("model", "kind", "images", "distance over the best peer's", "seconds", "times faster")
    for model in sys.argv[1:] or cases.BREAKING:
        for kind in ("linf", "l2", "pixels"):
            count, ratio, own, theirs = measure(model, kind)
            row(model, kind, count, f"{ratio:.2f}", f"{own:.2f} / {theirs:.1f}", f"{theirs / own:.1f}")
