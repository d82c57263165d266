"""Runs one attack on some images, and then looks for versions of its examples that can be saved."""

import numpy as np
import torch

from robeval.attacks import METHODS
from robeval.attacks.rounding import round_examples
from robeval.engine.judge import Finding
from robeval.engine.probe import JudgedProbe
from robeval.engine.searcher import Searcher
from robeval.runs.files import Table
from robeval.spec.plan import Search
from robeval.spec.progress import Advance

Findings = dict[int, Finding]  # by the image's place


def search(
    searcher: Searcher, task: Search, pixels: np.ndarray, labels: np.ndarray, advance: Advance
) -> tuple[Table, list[tuple[int, Finding]]]:
    is_auto, seed = task.method.name == "auto", (task.seed, task.method.name, task.level)
    probe = JudgedProbe(searcher, pixels, labels, task.threat, task.target, seed, advance)
    probe.is_open_ended = is_auto
    probe.has_gradients &= not task.black_box
    if probe.standing.any():
        METHODS[task.method.name](probe, **({"level": task.level} if is_auto else task.method.parameters))
    effort = {**probe.counts, "closed": probe.closed, "promised": probe.promised}
    if task.side is not None:  # it does not speak for the model, so it cannot mislead about it either
        effort["denied"] = torch.zeros_like(probe.counts["denied"])
    effort["on_gpu"] = torch.full_like(probe.standing, searcher.on_gpu)

    pngs = _as_pngs(searcher, task, pixels, labels, probe.findings)
    kept = [(place, found) for place, found in probe.findings.items() if _is_needed(found, pngs.get(place), task)]
    return {name: values.cpu().numpy() for name, values in effort.items()}, [*kept, *pngs.items()]


def _as_pngs(searcher: Searcher, task: Search, pixels: np.ndarray, labels: np.ndarray, findings: Findings) -> Findings:
    """For each float example, one of the data's depth within the smallest budget that has room for it."""
    pngs: Findings = {}
    floats = {place: found for place, found in findings.items() if not found.survives_png}
    for threat in task.budgets if task.threat.norm != "pixels" else []:
        if places := [place for place, found in floats.items() if place not in pngs and threat.allows(found.distance)]:
            probe = JudgedProbe(searcher, pixels[places], labels[places], threat, task.target, task.seed)
            probe.has_gradients &= not task.black_box
            round_examples(probe, torch.tensor(np.stack([floats[place].example for place in places])).to(probe.clean))
            pngs |= {places[row]: found for row, found in probe.findings.items() if found.survives_png}
    return pngs


def _is_needed(found: Finding, png: Finding | None, task: Search) -> bool:
    """A float example gives way to one that can be saved, unless it alone answers a smaller budget."""
    if png is None or task.method.kind.minimal:
        return True
    return any(threat.allows(found.distance) and not threat.allows(png.distance) for threat in task.budgets)
