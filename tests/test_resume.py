import errno
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path
from threading import Barrier

import numpy as np
import pytest
import torch
from filelock import FileLock

import robeval
from robeval.runs.store import Store, claimed
from tests import builders
from tests.builders import SAMPLE, SAMPLE_SCRIPT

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


def after_first_shard(monkeypatch, action, prefix="clean"):
    save, done = Store.save, []

    def save_then_act(self, name, shard):
        stored = save(self, name, shard)
        if name.startswith(prefix) and not done:
            done.append(name)
            action()
        return stored

    monkeypatch.setattr(Store, "save", save_then_act)


@pytest.mark.parametrize("change", ["rows", "length", "a picture", "labels", "model"])
def test_inputs_that_change_during_a_run_get_no_verdict_and_spoil_no_shard(change, cli, fashion, monkeypatch):
    images, labels = fashion

    def write():
        np.save("x.npy", images), np.save("y.npy", labels), shutil.copy(SAMPLE, "model.onnx")
        return builders.class_folders("images", images, labels)

    paths = write()
    actions = {
        "rows": lambda: np.save("x.npy", images[::-1]),
        "length": lambda: np.save("x.npy", images[:5]),
        "a picture": lambda: shutil.copy(paths[0], paths[1]),
        "labels": lambda: np.save("y.npy", labels[::-1]),
        "model": lambda: shutil.copy(SAMPLE.with_stem("fashion_cnn_hardened"), "model.onnx"),
    }
    data = ["images"] if change == "a picture" else ["x.npy", "--labels", "y.npy"]
    work = "gate", "model.onnx", "--data", *data, "--min", "linf:4/255=1%", "--json", "--out"
    expected = cli(*work, "whole").json["metrics"]
    after_first_shard(monkeypatch, actions[change])
    result = cli(*work, "run")
    assert result.status == 3 and "changed while" in result.err
    write()
    assert cli(*work, "run").json["metrics"] == expected


class Tempered(torch.nn.Module):
    bias = 0.0

    def __init__(self):
        super().__init__()
        self.inner, self.limit, self.table = builders.sample_module(), 1e6, torch.ones(10)

    def forward(self, x):
        return (self.inner(x) * self.table + self.bias) if x.max() < self.limit else x.flatten(1)[:, :10]


@pytest.mark.parametrize("change", [lambda m: m.table.mul_(2), lambda m: setattr(m, "limit", 1e7), "of the class"])
def test_a_changed_module_does_not_resume(change, fashion, monkeypatch):
    module = Tempered()
    options = {"data": fashion[0][:6], "scale": 1, "linf": "4/255", "method": "fgsm", "out": "run"}
    assert builders.attack(module, **options).metrics == builders.attack(Tempered(), **options).metrics
    change(module) if callable(change) else monkeypatch.setattr(Tempered, "bias", 1.0)
    with pytest.raises(robeval.InputError, match="differs in: model"):
        builders.attack(module, **options)


def test_a_shard_of_other_work_is_never_taken(cli, small):
    work = "attack", *small, "--json", "--linf"
    expected = cli(*work, "8/255", "--out", "run").json["metrics"]
    cli(*work, "1/255", "--out", "other")
    shutil.rmtree("run/shards")
    shutil.copytree("other/shards", "run/shards")
    assert cli(*work, "8/255", "--out", "run").json["metrics"] == expected


def interrupt():
    raise KeyboardInterrupt


@pytest.mark.parametrize("verb", ["compare", "harden"])
def test_an_interrupted_comparison_carries_on_as_the_hint_says(verb, cli, refused, small, monkeypatch):
    own = [SAMPLE_SCRIPT] if verb == "compare" else ["--drop-max", "--epochs", 1, "--output", "new.onnx"]
    work = verb, small[0], *own, *small[1:], "--scale", 1, "--linf", "4/255", "--pairs", 2
    after_first_shard(monkeypatch, interrupt, "attack")
    result = cli(*work)
    folder = Path(result.err.split()[-1])
    kept = {path: path.stat().st_mtime_ns for path in [*folder.rglob("*.npz"), *Path().glob("new.onnx")]}
    assert result.status == 130 and cli(*work, "--out", folder).status == 0 and (folder / "report.html").exists()
    assert len(kept) >= 2 and all(path.stat().st_mtime_ns == time for path, time in kept.items())
    if verb == "harden":
        refused("overwrites nothing", *work, "--learning-rate", 0.001)
