import errno
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path
from threading import Barrier

import pytest
from filelock import FileLock

import robeval
from robeval.runs.store import claimed
from tests.builders import SAMPLE_SCRIPT

WORK = "--pixels", 1, "--linf", "3/255", "--pairs", 6, "--limit", 30
KILLED = """
import os, signal, sys
from robeval.cli import main
writes, replace = iter(range(int(sys.argv.pop(1)), -1, -1)), os.replace
os.replace = lambda *paths: replace(*paths) if next(writes) else os.kill(os.getpid(), signal.SIGKILL)
main()
"""


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.fixture
def resumes(cli, small):
    cli("evaluate", *small, *WORK, "--out", "whole")

    def check():
        assert cli("evaluate", *small, *WORK, "--out", "run").status == 0
        for table in ("attacks", "pairs", "methods"):
            assert Path(f"run/tables/{table}.csv").read_text() == Path(f"whole/tables/{table}.csv").read_text()

    return check


def test_a_run_killed_again_and_again_resumes(cli, small, resumes):
    for writes in (1, 4, 9, 24):
        command = [sys.executable, "-c", KILLED, *map(str, (writes, "evaluate", *small, *WORK, "--out", "run"))]
        assert subprocess.run(command, capture_output=True).returncode == -9
        assert cli("gate", "run", "--min", "accuracy=1%").status in (2, 3)
    finished = {path: path.stat().st_mtime_ns for path in Path("run/shards").glob("*.npz")}
    resumes()
    assert len(finished) > 2 and all(path.stat().st_mtime_ns == time for path, time in finished.items())


def test_a_full_disk_exits_with_3_and_resumes(cli, small, resumes, monkeypatch):
    calls = count()

    def fill(_):
        if next(calls) > 5:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fill)
        result = cli("evaluate", *small, *WORK, "--out", "run")
    assert result.status == 3 and "No space left" in result.err and "--out run" in result.err
    resumes()


def test_nothing_else_is_overwritten(cli, refused, small):
    work = "interpolate", *small, "--pairs", 3, "--out", "run"
    cli(*work)
    before = contents("run")
    refused("differs in: seed", *work, "--seed", 1)
    refused("differs in: data", *work, "--limit", 30)
    refused("differs in: preprocessing", *work, "--scale", 1.01)
    refused("differs in: model", "interpolate", SAMPLE_SCRIPT, *work[2:])
    with FileLock("run/.lock"):
        refused("Another robeval process", *work)
    assert contents("run") == before and robeval.Run("run").status == "complete"
    refused("holds other files", *work[:-1], ".")


def test_runs_that_start_together_get_a_folder_each():
    start = Barrier(8)

    def claim(_):
        start.wait()
        with claimed(None, "gate") as folder:
            return folder

    with ThreadPoolExecutor(8) as pool:
        folders = list(pool.map(claim, range(8)))
    assert len(set(folders)) == 8
