"""Carries out a plan, from settings to a finished run folder."""

import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

from robeval.engine import checks
from robeval.engine.crew import Crew, Job, LocalCrew
from robeval.engine.record import identity_of, new_record, require_same_run
from robeval.engine.shards import Shards, sharding
from robeval.engine.stages import run_stages
from robeval.engine.subject import Subject
from robeval.engine.worker import Worker
from robeval.runs.run import Run
from robeval.runs.store import Store, claimed, earlier_record
from robeval.spec.checks import Check, status_given
from robeval.spec.errors import InputError
from robeval.spec.plan import Plan
from robeval.spec.progress import Progress, ignore
from robeval.spec.settings import Settings


def execute(
    command: str,
    settings: Settings,
    plan: Plan,
    subject: Subject,
    progress: Progress,
    *,
    vet: Callable[[dict[str, Any]], None] = lambda record: None,
    vault: Path | None = None,
) -> Run:
    """`vet` may refuse the run before it starts. Examples that the run may not hold go to `vault`, if there is one."""
    if plan.layers is not None:
        from robeval.engine.features import layers_to_measure

        plan = replace(plan, layers=layers_to_measure(subject, plan.layers))
    record = new_record(command, settings, plan, subject)
    vet(record)
    plan.target_among(subject.classes)  # refuses an unknown class
    if plan.sweeps and not subject.can_interpolate:
        raise InputError("Interpolation blends images of different classes, and the data has only one class.")
    with _crew(subject, settings) as crew:
        twin_checks = _check_twin(crew, plan, record) if plan.attacks or settings.device == "cuda" else []
        record |= sharding(subject.classifier.shape, record["device"]["twin"] == "cuda", crew)
        progress.note(_opening_lines(record, subject))
        with claimed(settings.out, f"{command}-{Path(record['model']['name']).stem}") as folder:
            if earlier := earlier_record(folder):
                require_same_run(earlier, record, folder)
                record |= {key: earlier[key] for key in ("created", "shard_size", "workers")}
                progress.note(f"Carrying on with the run in {folder}.")
            store = Store(folder, record, folder if plan.images else vault)
            store.update()
            progress.begun(folder)
            started = time.perf_counter()
            run_stages(subject, plan, shards := Shards(store, crew, progress, identity_of(record)))
            subject.files.require_unchanged()
            record["seconds"] = round(time.perf_counter() - started, 3)
            return _finish(store, shards.names, subject.checks + twin_checks)


def _crew(subject: Subject, settings: Settings) -> AbstractContextManager[Crew]:
    worker = Worker(subject.classifier, subject.trial_pixels(), settings.device)
    if settings.ray is None:
        return nullcontext(LocalCrew(worker))
    from robeval.engine.cluster import ray_crew

    return ray_crew(settings.ray, worker)


def _check_twin(crew: Crew, plan: Plan, record: dict[str, Any]) -> list[Check]:
    [(_, twin)] = crew.run([Job("twin", Worker.describe_twin)], ignore)
    record["twin"] = twin
    if twin["available"]:
        record["device"]["twin"] = twin["device"]
    elif needy := [method.name for method in plan.methods if method.kind.needs_gradients]:
        raise InputError(
            f"{', '.join(needy)} needs gradients, and this model gives none: {twin['reason']}. "
            "Use --method auto, which then searches black-box."
        )
    return checks.of_twin(twin) if twin["available"] or any(m.kind.uses_gradients for m in plan.methods) else []


def _opening_lines(record: dict[str, Any], subject: Subject) -> str:
    model, device = record["model"], record["device"]
    twin = f", twin on {device['twin']}" if device["twin"] else ""
    return (
        f"{model['name']}: {model['format']} on {device['model']}{twin}; {model['input']}; "
        f"{len(subject.classes)} classes from output '{model['head']}'; {len(subject.dataset):,} images\n"
        f"Preprocessing ({subject.preprocessing.origin}): {subject.classifier.recipe.in_words()}"
    )


def _finish(store: Store, shards: list[str], known: list[Check]) -> Run:
    """The record says complete only once the checks are in it."""
    store.update(shards=shards)
    unchecked = Run(store.folder)
    unchecked.status = "complete"
    found = known + checks.of_results(unchecked)
    store.update(checks=[check._asdict() for check in found], status=status_given(found))
    return Run(store.folder)
