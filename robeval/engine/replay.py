"""Tries one model's examples on another, so that a lucky search is not taken for a difference between them."""

from pathlib import Path

import numpy as np

from robeval.engine.judge import judge
from robeval.engine.stages import save_findings
from robeval.models.classifier import Classifier
from robeval.runs.files import Shard, join_shards, read_image
from robeval.runs.run import Run
from robeval.runs.store import Store
from robeval.spec.classes import class_index
from robeval.spec.errors import InputError
from robeval.spec.threats import Threat

_AT_ONCE = 32


def replay(source: Run, pictures: Path, store: Store, classifier: Classifier) -> None:
    """Adds to the run in `store` the examples of `source` that break an image which had held there."""
    run = Run(store.folder)
    shards = [_replay_threat(source, pictures, run, store, classifier, threat) for threat in run.plan.threats]
    name = f"replay-{source.folder.name}"
    if joined := join_shards(shard for parts in shards for shard in parts):
        store.save(name, joined)
        store.update(shards=[*store.record["shards"], name])


def _replay_threat(
    source: Run, pictures: Path, run: Run, store: Store, classifier: Classifier, threat: Threat
) -> list[Shard]:
    images, best = run.facts["images"], source.findings(threat)
    same_question = (images["label"] == images["prediction"]) & (images["label"] == source.facts["images"]["label"])
    open_ = np.flatnonzero(same_question & (best >= 0) & (run.findings(threat) < 0))
    target = None if run.plan.target is None else class_index(run.plan.target, run.classes)
    shards = []
    for start in range(0, len(open_), _AT_ONCE):
        some = open_[start : start + _AT_ONCE]
        names = (source.facts["found"][key][best[some]] for key in ("original", "example"))
        try:
            clean, examples = (
                np.stack([read_image(pictures / name) for name in n]).transpose(0, 3, 1, 2) for n in names
            )
        except OSError:
            raise InputError("that run holds no pictures.") from None
        confirmed = judge(classifier, threat, target, clean, images["label"][some], examples)
        found = [(int(some[place]), finding) for place, finding in confirmed.items()]
        shards.append(
            save_findings(
                store, f"replay of {source.folder.name}", threat, found, dict(zip(some.tolist(), clean, strict=True))
            )
        )
    return shards
