"""Runs one method on some images, and then looks for versions of its examples that can be saved."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from robeval.runs.files import Table
from robeval.search.judge import Finding
from robeval.search.judged_probe import JudgedProbe
from robeval.search.rounding import round_examples
from robeval.spec.methods import AUTO, Method
from robeval.spec.threats import Norm, Threat

Findings = dict[int, Finding]  # by the image's place
NewProbe = Callable[[Any, Threat, object], JudgedProbe]  # on these places among the images, with a threat and a seed


def attack(
    new_probe: NewProbe, method: Method, threat: Threat, budgets: tuple[Threat, ...], level: int, seed: int
) -> tuple[Table, list[tuple[int, Finding]]]:
    """What the search of each image took and how near it came; and the confirmed examples, by place."""
    probe = new_probe(slice(None), threat, (seed, method.name, level))
    method(probe, **{"level": level} if method == AUTO else {})
    effort = {**probe.counts, "closed": probe.closed, "promised": probe.promised}

    pngs = _as_pngs(new_probe, probe.findings, budgets, seed) if isinstance(threat, Norm) else {}
    kept = [
        (place, found)
        for place, found in probe.findings.items()
        if method.is_minimal or threat.is_open or _is_needed(found, pngs.get(place), budgets)
    ]
    return {name: values.cpu().numpy() for name, values in effort.items()}, [*kept, *pngs.items()]


def _as_pngs(new_probe: NewProbe, findings: Findings, budgets: tuple[Threat, ...], seed: int) -> Findings:
    """For each float example, one of the data's depth within the smallest budget that has room for it."""
    pngs: Findings = {}
    floats = {place: found for place, found in findings.items() if not found.survives_png}
    for threat in budgets:
        if places := [place for place, found in floats.items() if place not in pngs and threat.allows(found.distance)]:
            probe = new_probe(places, threat, seed)
            round_examples(probe, torch.tensor(np.stack([floats[place].example for place in places])).to(probe.clean))
            pngs |= {places[row]: found for row, found in probe.findings.items() if found.survives_png}
    return pngs


def _is_needed(found: Finding, png: Finding | None, budgets: tuple[Threat, ...]) -> bool:
    """A float example gives way to one that can be saved, unless it alone answers a smaller budget."""
    return png is None or any(threat.allows(found.distance) and not threat.allows(png.distance) for threat in budgets)
