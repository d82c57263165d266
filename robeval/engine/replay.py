"""Tries one model's examples on another, so that a lucky search is not taken for a difference between them."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from robeval.engine.jobs import Images, found_shard
from robeval.models.classifier import Classifier
from robeval.runs.files import read_image
from robeval.runs.run import Run
from robeval.runs.store import Store
from robeval.search.judge import judge
from robeval.spec.errors import InputError
from robeval.spec.recipes import Recipe
from robeval.spec.threats import Threat

_AT_ONCE = 32


def replay(source: Run, pictures: Path, folder: Path, classifier: Classifier) -> None:
    """Adds to the run in `folder` those examples of `source` that break an image which had held there."""
    run = Run(folder)
    if _geometry(run) != _geometry(source):
        raise InputError("they see different pixels, as their sizes or resizing differ.")
    store, task = Store(folder, run.info, folder if run.plan.images else None), run.plan.task(run.classes)
    names: list[str] = []
    for threat in run.plan.threats + run.plan.open_threats:
        for rows, places in _held_only_by(run, source, threat):
            clean, examples = (_read(pictures, source, column, places) for column in ("original", "example"))
            if confirmed := judge(classifier, threat, task, clean, run.outcomes.labels[rows], examples):
                images = Images(run.outcomes.images[rows], clean)
                names.append(f"replay-{source.folder.name}-{len(run.info.shards) + len(names)}")
                store.save(
                    names[-1], found_shard(f"replay of {source.folder.name}", threat, images, [*confirmed.items()])
                )
    if names:
        store.update(shards=[*run.info.shards, *names])


def _geometry(run: Run) -> tuple[tuple[int, ...], Recipe]:
    return run.info.model.shape, run.recipe.normalising_as(Recipe())


def _held_only_by(run: Run, other: Run, threat: Threat) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Some at a time: rows of the run, and the places of their examples among the other's findings."""
    _, rows, others = np.intersect1d(run.outcomes.images, other.outcomes.images, return_indices=True)
    places = other.findings(threat)[others]
    same_question = run.outcomes.labels[rows] == other.outcomes.labels[others]
    is_stronger = run.outcomes.held(threat)[rows]
    if threat.is_open:
        own, theirs = (side.outcomes.curves[None, threat.kind].broken_at for side in (run, other))
        is_stronger = theirs[others] < own[rows]
    chosen = np.flatnonzero(same_question & is_stronger & (places >= 0))
    for start in range(0, len(chosen), _AT_ONCE):
        some = chosen[start : start + _AT_ONCE]
        yield rows[some], places[some]


def _read(pictures: Path, source: Run, column: str, places: np.ndarray) -> np.ndarray:
    try:
        images = [read_image(pictures / name, source.recipe.levels) for name in source.facts["found"][column][places]]
    except OSError:
        raise InputError("that run holds no pictures.") from None
    return np.stack(images).transpose(0, 3, 1, 2)
