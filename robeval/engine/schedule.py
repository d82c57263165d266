"""Chooses the next block, says how long all the rest will take, and stops on time."""

import time
from collections.abc import Callable, Iterator
from contextlib import suppress

from robeval.engine.workload import Workload
from robeval.spec import deadline, durations
from robeval.spec.progress import Progress, Report

_LONG = 120  # seconds


def run_blocks(workloads: list[Workload], reserve: float, progress: Progress, keep: Callable[[Workload], None]) -> None:
    """`keep` is called after each block. Once every workload has a result, `reserve` seconds are left for the report.

    Raises `OutOfTime` only if some workload has none.
    """
    with progress.measuring() as report:
        while starting := [workload for workload in workloads if not workload.done]:
            starting[0].advance(lambda activity: report(activity, None))
            keep(starting[0])
        _warn_if_long(workloads, progress)
        with deadline.within(deadline.seconds_left() - reserve), suppress(deadline.OutOfTime):
            for workload in _in_turn(workloads):
                workload.advance(_estimating(report, workloads, workload))
                keep(workload)


def _in_turn(workloads: list[Workload]) -> Iterator[Workload]:
    """Whichever is furthest behind, while its next block may fit. The first is tried in any case: its shards are kept,
    so the same command always gets further."""
    is_first = True
    while unfinished := [workload for workload in workloads if workload.blocks]:
        behind = min(unfinished, key=lambda workload: workload.done / workload.total)
        if not is_first and _seconds_of(behind, behind.blocks[:1]) > deadline.seconds_left():
            return
        is_first = False
        yield behind


def _seconds_of(workload: Workload, blocks: list[range]) -> float:
    return workload.pace * sum(map(len, blocks))


def _seconds_left(workloads: list[Workload]) -> float:
    return sum(_seconds_of(workload, workload.blocks) for workload in workloads)


def _estimating(report: Report, workloads: list[Workload], current: Workload) -> Callable[[str], None]:
    started, left, of_block = time.monotonic(), _seconds_left(workloads), _seconds_of(current, current.blocks[:1])

    def tell(activity: str) -> None:
        spent = min(time.monotonic() - started, of_block)
        report(activity, min(left - spent, deadline.seconds_left()))

    return tell


def _warn_if_long(workloads: list[Workload], progress: Progress) -> None:
    needed, allowed = _seconds_left(workloads), deadline.seconds_left()
    whole = f"The whole run needs about {durations.in_words(needed)} more."
    if needed > allowed:
        progress.note(f"{whole} --time will stop it earlier, with a result on a random sample.")
    elif needed > _LONG:
        progress.note(f"{whole} For a result on a fair sample sooner, give --time (such as --time 2m) or --limit.")
