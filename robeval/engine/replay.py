"""Tries one model's examples on another, so that a lucky search is not taken for a difference between them."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from robeval.engine.examples import save_findings
from robeval.engine.judge import judge
from robeval.models.classifier import Classifier
from robeval.runs.files import Shard, join_shards, read_image
from robeval.runs.run import Run
from robeval.runs.store import Store
from robeval.spec.errors import InputError
from robeval.spec.recipes import Recipe
from robeval.spec.threats import Threat

_AT_ONCE = 32


def replay(source: Run, pictures: Path, folder: Path, classifier: Classifier) -> None:
    """Adds to the run in `folder` those examples of `source` that break an image which had held there."""
    run = Run(folder)
    if _geometry(run) != _geometry(source):
        raise InputError("they see different pixels, as their sizes or resizing differ.")
    store, target = Store(folder, run.record, folder if run.plan.images else None), run.plan.target_among(run.classes)

    def shards(threat: Threat) -> Iterator[Shard]:
        places, waiting = source.findings(threat), _held_only_by(run, source, threat)
        for start in range(0, len(waiting), _AT_ONCE):
            images = waiting[start : start + _AT_ONCE]
            clean, examples = (_read(pictures, source, column, places[images]) for column in ("original", "example"))
            confirmed = judge(classifier, threat, target, clean, run.outcomes.labels[images], examples)
            found = [(int(images[place]), finding) for place, finding in confirmed.items()]
            originals = dict(zip(images.tolist(), clean, strict=True))
            yield save_findings(store, f"replay of {source.folder.name}", threat, found, originals)

    if joined := join_shards(shard for threat in run.plan.threats for shard in shards(threat)):
        store.save(name := f"replay-{source.folder.name}", joined)
        store.update(shards=[*run.record["shards"], name])


def _geometry(run: Run) -> tuple[list[int], Recipe]:
    return run.record["model"]["shape"], run.recipe.normalising_as(Recipe())


def _held_only_by(run: Run, other: Run, threat: Threat) -> np.ndarray:
    images = run.facts["images"]
    same_question = (images["label"] == images["prediction"]) & (images["label"] == other.facts["images"]["label"])
    return np.flatnonzero(same_question & (other.findings(threat) >= 0) & (run.findings(threat) < 0))


def _read(pictures: Path, source: Run, column: str, places: np.ndarray) -> np.ndarray:
    try:
        images = [read_image(pictures / name, source.recipe.levels) for name in source.facts["found"][column][places]]
    except OSError:
        raise InputError("that run holds no pictures.") from None
    return np.stack(images).transpose(0, 3, 1, 2)
