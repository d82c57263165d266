"""Runs robeval beside its peers, and prints Markdown tables. docs/benchmarks.md has the method.

python -m tests.benchmarks [dense] [sparse] [descent] [one-pixel] [interpolate]
"""

import sys
from functools import partial
from statistics import geometric_mean
from unittest import mock

import numpy as np

from robeval.models.onnx_session import open_session
from robeval.spec.threats import Threat
from tests.benchmarks import cases, ours, peers
from tests.benchmarks.tables import header, row

_GENERATIONS = 10


def table(title, chosen, method, peer):
    """`peer` gives its result and a remark, from a subject and a threat."""
    header(title, "threat", "images", "survivors: ours, peer's", "queries", "seconds", "times faster", "peer")
    ratios = []
    for case in chosen:
        subject, threat = cases.subject_of(case), Threat.parse(case.threat)
        mine, (theirs, remark) = ours.attack(subject, method, threat), peer(subject, threat)
        ratios.append(theirs.seconds / mine.seconds)
        pairs = (f"{a:{form}} / {b:{form}}" for a, b, form in zip(mine, theirs, ("d", ",d", ".2f"), strict=True))
        row(cases.name_of(case.model), threat, case.images, *pairs, f"{ratios[-1]:.1f}", remark)
    row("**geometric mean**", "", "", "", "", "", f"**{geometric_mean(ratios):.1f}**", "")


def dense():
    table("`auto`", cases.DENSE, "auto", lambda *case: (peers.measure(peers.autoattack, *case), "AutoAttack"))


def sparse():
    def sparse_rs(subject, threat):
        result = ours.attack(subject, "sparse-rs", threat)
        mean_batch = -(-result.queries // 10_000)
        ratio = result.seconds / result.queries / peers.bare_forward_seconds(subject, mean_batch)
        return result, f"Sparse-RS, {ratio:.1f}× a bare pass"

    table("`auto`", cases.SPARSE, "auto", sparse_rs)


def descent():
    libraries = {"torchattacks": peers.torchattacks_descent, "Foolbox": peers.foolbox_descent, "ART": peers.art_descent}

    def fastest(subject, threat, **parameters):
        results = [(peers.measure(peer, subject, threat, **parameters), name) for name, peer in libraries.items()]
        return min(results, key=lambda entry: entry[0].seconds)

    table("`ifgsm`", cases.DESCENT, "ifgsm", partial(fastest, steps=10, random_start=False))
    table("`pgd`", cases.DESCENT, "pgd", partial(fastest, steps=40, random_start=True))


def one_pixel():
    peer = partial(peers.measure, peers.torchattacks_one_pixel, population=400, generations=_GENERATIONS)
    method = f"one-pixel:generations={_GENERATIONS}"
    table("`one-pixel`", cases.ONE_PIXEL, method, lambda *case: (peer(*case), "torchattacks"))


def interpolate():
    header("`interpolate`", "pairs", "mean area: ours, bare loop's", "same intruders", "seconds", "times faster")
    for case in cases.SWEEPS:
        subject = cases.subject_of(case)
        facts, seconds = ours.sweep(subject, int(case.threat))
        pairs, intrusions = facts["pairs"], facts["intrusions"]
        areas, intruders, bare_seconds = peers.bare_sweep(subject, pairs["first"], pairs["second"])
        own = [set(intrusions["intruder"][intrusions["pair"] == pair]) for pair in pairs["pair"]]
        same = np.mean([mine == theirs for mine, theirs in zip(own, intruders, strict=True)])
        means = f"{pairs['interference_area'].mean():.3f} / {np.mean(areas):.3f}"
        times = f"{seconds:.2f} / {bare_seconds:.2f}", f"{bare_seconds / seconds:.1f}"
        row(cases.name_of(case.model), len(areas), means, f"{same:.1%}", *times)


if __name__ == "__main__":
    parts = {"dense": dense, "sparse": sparse, "descent": descent, "one-pixel": one_pixel, "interpolate": interpolate}
    # Where onnxruntime's int8 sums overflow, the peers' torch copy would be another function than the file.
    with mock.patch("robeval.models.onnx_runtime.open_session", partial(open_session, exact_int8=True)):
        for part in sys.argv[1:] or parts:
            parts[part]()
