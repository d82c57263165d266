"""Survivors that only a weak search has met. They say nothing of the model's robustness, so no gate may count them."""

from collections.abc import Collection

import numpy as np

from robeval.runs.files import Table
from robeval.runs.metrics import metric_of
from robeval.runs.results import Results
from robeval.spec.checks import Check
from robeval.spec.methods import Method
from robeval.spec.threats import Threat

WEAK_SEARCH = "weak-search"


def often(kind: str, searched: Table) -> np.ndarray:
    """For each search, whether over a third of its gradients were of this kind."""
    return 3 * searched[kind] > searched["gradients"]


def weak_searches(run: Results, among: Collection[Threat]) -> list[Check]:
    """One check, if any of these threats has such survivors."""
    if (searched := run.facts.get("searched")) is None:
        return []
    attacks = [(method, threat) for method, threat in run.plan.attacks if method.uses_gradients]
    counts = {attack: _weak_survivors(run, searched, *attack) for attack in attacks if attack[1] in among}
    if not (weak := [attack for attack, count in counts.items() if count]):
        return []
    (method, threat), twin = weak[0], run.info.twin
    why = twin.reason if twin and not twin.available else "they were zero or not finite"
    others = f" The same holds at {', '.join(str(other) for _, other in weak[1:])}." if weak[1:] else ""
    cause = (
        f"At {threat}, {counts[weak[0]]:,} images survive a search that had no useful gradients: {why}. "
        f"The model may be far less robust than it seems.{others}"
    )
    remedy = (
        "Export the float network itself to ONNX, from the normalised image to its logits, without thresholds, "
        "look-up tables or custom operators. To gate on the weaker figure instead, name its method in the metric: "
        f"{metric_of(threat, method)}."
    )
    return [Check(WEAK_SEARCH, cause, remedy, "serious")]


def _weak_survivors(run: Results, searched: Table, method: Method, threat: Threat) -> int:
    # A weak search overstates a breaking point even where it finds one.
    survives = (run.findings(threat)[searched["row"]] < 0) | (threat.is_open and not threat.is_sparse)
    own = run.searched_by(method, threat) & survives
    blind = np.unique(searched["image"][own & (often("flat", searched) | (searched["gradients"] == 0))])
    if not threat.is_sparse:
        return len(blind)
    # A pixel search does well on the scores alone. But to combine several pixels, it needs scores that move.
    stuck = np.setdiff1d(blind, searched["image"][own & (searched["closed"] > 0)])
    return len(stuck) if threat.budget > 1 and 2 * len(stuck) > len(np.unique(searched["image"][own])) else 0
