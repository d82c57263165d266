"""Breaking points beside the minimum-norm peers, as Markdown tables. docs/benchmarks.md has the method.

python -m tests.benchmarks.breaking [MODEL...]
"""

import json
import sys
import time
from statistics import geometric_mean
from unittest import mock

import numpy as np
import torch

from robeval.spec.methods import AUTO
from robeval.spec.plan import Attack, Plan
from robeval.spec.threats import Threat
from tests.benchmarks import cases, ours, peers
from tests.benchmarks.tables import header, row

STORED = json.loads((cases.CORPUS / "breaking-points.json").read_text())
_STEPS, _TIMED_STEPS = 1000, 25


def peer_seconds(subject, kind):
    """Every step of these peers costs the same, so a few are timed."""
    for unused in ("visdom", "torchvision"):
        sys.modules.setdefault(unused, mock.Mock())
    from adv_lib import attacks

    peer = {
        "linf": lambda *given, steps: attacks.fmn(*given, norm=float("inf"), steps=steps, α_init=10),
        "l2": lambda *given, steps: attacks.ddn(*given, steps=steps, levels=None),
        "pixels": lambda *given, steps: attacks.sigma_zero(*given, num_steps=steps),
    }[kind]
    model = peers.PlainModel(subject.classifier)
    x, labels = torch.tensor(subject.pixels(range(len(subject.dataset)))), torch.tensor(subject.labels)
    batch = 4 if subject.classifier.shape.is_large else peers.best_batch(model, x)
    for steps in (2, _TIMED_STEPS):  # the first is a warm-up
        started = time.perf_counter()
        peers.in_batches(lambda *given, steps=steps: peer(model, *given, steps=steps), x, labels, batch)
    return (time.perf_counter() - started) * _STEPS / _TIMED_STEPS


def measure(model, kind):
    entries = [entry for entry in STORED if (entry["model"], entry["kind"]) == (f"{model}.onnx", kind)]
    subject = cases.subject_of(cases.Case(model, kind, 50 if model == "resnet18" else 100))
    names = subject.dataset.ids.tolist()
    subject = subject.take(np.array([names.index(str(name)) for name in entries[0]["ids"]]))
    run, seconds = ours.timed(subject, Plan((Attack(AUTO, Threat.parse(kind)),)))
    distances = run.outcomes.curves[None, kind].broken_at
    ratio = max(geometric_mean(distances / entry["distances"]) for entry in entries)
    return len(distances), ratio, seconds, peer_seconds(subject, kind)


if __name__ == "__main__":
    header("model", "kind", "images", "distance, over the best peer's", "seconds: ours, peer's", "times faster")
    for model in sys.argv[1:] or dict.fromkeys(entry["model"].removesuffix(".onnx") for entry in STORED):
        for kind in ("linf", "l2", "pixels"):
            count, ratio, own, theirs = measure(model, kind)
            row(model, kind, count, f"{ratio:.2f}", f"{own:.2f} / {theirs:.1f}", f"{theirs / own:.1f}")
