"""Carries out plans, from subjects to finished run folders."""

import time
from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path

from robeval.engine import checks
from robeval.engine.attacks import Attacks
from robeval.engine.executors import Executor, LocalExecutor
from robeval.engine.record import identity_of, new_record, opening_lines, require_same_run
from robeval.engine.schedule import run_blocks
from robeval.engine.shards import Shards, shard_size
from robeval.engine.sweeps import Interpolation
from robeval.engine.worker import Worker
from robeval.engine.workload import Workload
from robeval.runs.record import VERDICT, Record
from robeval.runs.run import Run
from robeval.runs.store import Store, claimed, earlier_record
from robeval.setup.subject import Subject
from robeval.spec.checks import status_given
from robeval.spec.errors import InputError
from robeval.spec.plan import Plan
from robeval.spec.progress import Progress, ignore
from robeval.spec.settings import Settings

# For each report: seconds, and a share of the time limit, since a longer run has larger tables.
_REPORT_SECONDS, _REPORT_SHARE = 2, 0.02


@dataclass(frozen=True)
class Measurement:
    """A run that is yet to be made."""

    settings: Settings
    subject: Subject
    record: Record
    scratch: Path | None = None  # for examples that the run itself may not hold

    @classmethod
    def of(
        cls, command: str, settings: Settings, plan: Plan, subject: Subject, scratch: Path | None = None
    ) -> "Measurement":
        if plan.layers is not None:
            from robeval.engine.features import layers_to_measure

            plan = replace(plan, layers=layers_to_measure(subject, plan.layers))
        plan.task(subject.classes)  # refuses an unknown class
        if plan.sweeps and not subject.can_interpolate:
            raise InputError("Interpolation blends images of different classes, and the data has only one class.")
        return cls(settings, subject, new_record(command, settings, plan, subject), scratch)


def execute(measurements: list[Measurement], progress: Progress) -> list[Run]:
    """Their blocks take turns, so that they share one estimate and one time limit, and reach the same images."""
    if not measurements:
        return []
    with ExitStack() as stack:
        executors = stack.enter_context(_executors(measurements))
        runs = [_OpenRun(*pair, progress, stack) for pair in zip(measurements, executors, strict=True)]
        owners = {workload: run for run in runs for workload in run.workloads}
        reserve = len(runs) * _REPORT_SECONDS + _REPORT_SHARE * (measurements[0].settings.time or 0)
        run_blocks(list(owners), reserve, progress, lambda workload: owners[workload].keep(workload))
        return [run.finish() for run in runs]


def _executors(measurements: list[Measurement]) -> AbstractContextManager[Sequence[Executor]]:
    settings = measurements[0].settings
    workers = [Worker(m.subject.classifier, m.subject.trial_pixels(), settings.device) for m in measurements]
    if settings.ray is None:
        return nullcontext([*map(LocalExecutor, workers)])
    from robeval.engine.cluster import ray_executors

    return ray_executors(settings.ray, workers)


class _OpenRun:
    """A run folder while it is written. Its record lists only finished blocks, so it is a fair sample at any time."""

    def __init__(self, measurement: Measurement, executor: Executor, progress: Progress, stack: ExitStack) -> None:
        self.subject = subject = measurement.subject
        record = _with_hardware(measurement, executor)
        progress.note(opening_lines(record))
        label = f"{record.command}-{Path(record.model.name).stem}"
        folder = stack.enter_context(claimed(measurement.settings.out, label))
        if earlier := earlier_record(folder, Record):
            require_same_run(earlier, record, folder)
            kept = ("created", "shard_size", "workers", "coverage", "seconds")
            record = record.changed(**{key: getattr(earlier, key) for key in kept})
            progress.note(f"Carrying on with the run in {folder}.")
        self.store = Store(folder, record, folder if record.plan.images else measurement.scratch)
        if not earlier:
            self.store.update()
        progress.begun(folder)

        self._started = time.monotonic() - record.seconds
        shards = Shards(self.store, executor, record.plan.task(subject.classes), identity_of(record))
        self.workloads = _workloads(subject, shards)
        for workload in self.workloads:
            if workload.name in record.coverage:
                workload.restore(record.coverage[workload.name], ignore)
        self._finished = {workload: workload.snapshot() for workload in self.workloads}

    def keep(self, workload: Workload) -> None:
        (self.store.folder / VERDICT).unlink(missing_ok=True)  # it was on a smaller sample
        self._finished[workload] = workload.snapshot()
        self._write()

    def finish(self) -> Run:
        """The record says complete only once the checks are in it."""
        self.subject.files.require_unchanged()
        self._write()
        run = Run(self.store.folder)
        found = self.subject.checks + checks.of_twin(run.info) + checks.of_results(run)
        self.store.update(checks=found, status=status_given(found))
        return Run(self.store.folder)

    def _write(self) -> None:
        coverages, names, passes = zip(*self._finished.values(), strict=True)
        has_result = all(coverage.done for coverage in coverages)
        self.store.update(
            coverage={workload.name: coverage for workload, coverage in zip(self.workloads, coverages, strict=True)},
            shards=[name for own in names for name in own] if has_result else [],
            passes=[entry for own in passes for entry in own],
            checks=self.subject.checks,
            seconds=round(time.monotonic() - self._started, 3),
        )


def _with_hardware(measurement: Measurement, executor: Executor) -> Record:
    record = measurement.record
    if record.plan.attacks or measurement.settings.device == "cuda":
        [(_, twin)] = executor.run([Worker.describe_twin])
        needy = [method.name for method in record.plan.methods if method.gradients == "needed"]
        if needy and not twin.available:
            raise InputError(
                f"{', '.join(needy)} needs gradients, and this model gives none: {twin.reason}. "
                "Use --method auto, which then searches black-box."
            )
        record = record.changed(twin=twin, device=record.device.changed(twin=twin.device if twin.available else None))
    size = shard_size(measurement.subject.classifier.shape, on_gpu=record.device.twin == "cuda")
    return record.changed(shard_size=size, workers=executor.size)


def _workloads(subject: Subject, shards: Shards) -> list[Workload]:
    plan = shards.store.record.plan
    workloads: list[Workload] = [Attacks(subject, shards)]
    if plan.sweeps:
        workloads.append(Interpolation(subject, shards, plan.sweeps))
    if plan.layers:
        from robeval.engine.features import Features

        workloads.append(Features(subject, shards))
    return workloads
