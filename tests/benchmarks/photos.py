"""The 224 px cases beside their peers, as Markdown tables. docs/benchmarks.md has the method.

python -m tests.benchmarks.photos [peers] [MODEL...]

The peers' whole runs take an hour, so their results and their counts of passes are kept in ROBEVAL_PRETRAINED, and
only the cost of a pass is timed again. `peers` stops when it has those.
"""

import json
import sys
import timeit
from statistics import geometric_mean

import numpy as np
import torch

from robeval.spec.threats import Threat
from tests.benchmarks import cases, ours, peers
from tests.benchmarks.tables import header, row

IMAGES = {"steel": 4, "vit_tiny": 4, "resnet50": 2, "resnet18": 8}  # the first that the model gets right
AUTOATTACKED = {"steel": "l2", "vit_tiny": "l2", "resnet50": "linf", "resnet18": "linf"}
PEERS = {"pixels": "σ-zero", "linf": "FMN", "l2": "DDN"}
_STEPS, _BATCH, _MOST_AUTOATTACKED = 1000, 4, 4


def subject_of(model):
    subject = cases.subject_of(cases.Case(model, "", 20))
    is_right = subject.classifier.predict(subject.pixels(range(20))) == subject.labels
    return subject.take(np.flatnonzero(is_right)[: IMAGES[model]])


def whole_run(model, subject, threat):
    """The distance of the peer's example for each image, and the passes that it took."""
    path = cases.PRETRAINED / f"{model}-{threat.slug}.json"
    if not path.exists():
        network, pixels = peers.PlainModel(subject.classifier), subject.pixels(range(len(subject.dataset)))
        given = network, torch.tensor(pixels), torch.tensor(subject.labels)
        if threat.is_open:
            examples = peers.minimum_norm(*given, threat.kind, _BATCH, _STEPS)
        else:
            examples = peers.autoattack(*given, threat, _BATCH)
        distances = threat.distances(examples.numpy().astype(float) - pixels)
        passes = {"forward": network.queries - network.gradients, "gradient": network.gradients}
        path.write_text(json.dumps({"distances": [size or None for size in distances.tolist()], **passes}))
    found = json.loads(path.read_text())
    return np.array([size or np.inf for size in found["distances"]]), found


def breaking_points(model, subject, kind):
    if model != "resnet18":
        return whole_run(model, subject, Threat.parse(kind))
    [entry] = cases.stored_breaking_points(model, kind)
    assert entry["ids"] == subject.dataset.ids.tolist()
    return np.array(entry["distances"]), {"forward": 0, "gradient": _STEPS * len(entry["ids"])}


def halving(kind, distances):
    """The budget that breaks half of the images, by the peer's breaking points."""
    return Threat.parse(f"{kind}:{int(np.median(distances)) if kind == 'pixels' else f'{np.median(distances):.3g}'}")


def peer_runs(model, subject):
    """For each row: the peer's name, the threat, the images, and the peer's distances and passes."""
    for kind, peer in PEERS.items():
        distances, passes = breaking_points(model, subject, kind)
        yield peer, Threat.parse(kind), subject, distances, passes
        if kind == "pixels":
            yield peer, halving(kind, distances), subject, distances, passes
    kind, some = AUTOATTACKED[model], subject.take(np.arange(min(_MOST_AUTOATTACKED, len(subject.dataset))))
    threat = halving(kind, breaking_points(model, subject, kind)[0][:_MOST_AUTOATTACKED])
    yield "AutoAttack", threat, some, *whole_run(model, some, threat)


def peer_seconds(subject, passes):
    """Of the bare passes in full batches, without the peer's own arithmetic."""
    network, x = peers.PlainModel(subject.classifier), torch.tensor(subject.pixels(np.zeros(_BATCH, int)))
    calls = {"forward": lambda: network(x), "gradient": lambda: network(x.clone().requires_grad_()).sum().backward()}
    seconds = {name: np.median(timeit.repeat(call, number=1, repeat=9)) / _BATCH for name, call in calls.items()}
    return sum(passes[name] * seconds[name] for name in calls)


def measure(model):
    for peer, threat, subject, distances, passes in peer_runs(model, subject_of(model)):
        run, seconds = ours.auto(subject, threat)
        if threat.is_open:
            strength = f"{geometric_mean(run.outcomes.curves[None, threat.kind].broken_at / distances):.2f}"
        else:
            survivors = np.isinf(distances) if peer == "AutoAttack" else distances > threat.budget
            strength = f"{run.outcomes.held(threat).sum()} / {survivors.sum()}"
        theirs = peer_seconds(subject, passes)
        times = f"{seconds:.1f} / {theirs:.0f}", f"{theirs / seconds:.1f}"
        row(cases.name_of(model), threat, peer, len(distances), strength, *times)


if __name__ == "__main__":
    header("model", "threat", "peer", "images", "distance over the peer's, or survivors", "seconds", "times faster")
    for model in [name for name in sys.argv[1:] if name != "peers"] or IMAGES:
        if "peers" in sys.argv:
            list(peer_runs(model, subject_of(model)))
        else:
            measure(model)
