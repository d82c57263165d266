"""`--time`, the estimate and partial results, on a clock that moves a second with each shard."""

import json
import re
import time
from datetime import timedelta
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import robeval
from robeval.defences.trainee import Trainee
from robeval.engine.blocks import blocks_of
from robeval.runs.store import Store
from robeval.spec.settings import Settings
from tests.builders import SAMPLE

HARDENED = SAMPLE.with_stem("fashion_cnn_hardened")
DATA = "--data", "sorted.npz"
WORK = *DATA, "--threat", "linf:2/255,5/255", "--pairs", 40, "--steps", 10


class Clock:
    now, interrupt_at = 0.0, None


@pytest.fixture(autouse=True)
def clock(monkeypatch, in_empty_folder, fashion):
    order = np.argsort(fashion[1], stable=True)
    np.savez("sorted.npz", images=fashion[0][order], labels=fashion[1][order])
    clock, save = Clock(), Store.save

    def save_slowly(*arguments):
        clock.now += 1
        if clock.now == clock.interrupt_at:
            raise KeyboardInterrupt
        return save(*arguments)

    monkeypatch.setattr(Store, "save", save_slowly)
    monkeypatch.setattr(time, "monotonic", lambda: clock.now)
    monkeypatch.setattr("robeval.engine.attacks.images_a_block", lambda record: 10)
    monkeypatch.setattr("robeval.engine.sweeps.pairs_a_block", lambda record, steps: 8)
    return clock


def tables(folder):
    return {path.name: path.read_text() for path in Path(folder, "tables").iterdir()}


def test_a_run_stops_on_time_with_a_fair_sample_and_carries_on_to_the_verdicts_of_an_unbroken_one(cli, clock):
    cli("evaluate", SAMPLE, *WORK, "--out", "whole")
    whole, started = clock.now, clock.now
    result = cli("evaluate", SAMPLE, *WORK, "--out", "run", "--time", 0.8 * whole, "--json")
    count, run = result.json["images"], robeval.Run("run")
    assert (result.status, result.json["status"], result.json["images_in_data"]) == (0, "complete", 60)
    assert clock.now - started <= 0.8 * whole and 10 < count < 60 and len(set(run.tables["images"].label)) > 7
    assert {entry["total"] for name, entry in run.metrics.items() if "interference" not in name} == {count}
    assert "unsearched" not in set(run.tables["attacks"].status)
    assert f"{count} of 60 images" in Path("run/report.html").read_text()

    assert cli("gate", "run", "--min", "accuracy=1%").status == 0
    assert "carry it on with its own command" in cli("compare", "run", "whole").out
    assert cli("evaluate", SAMPLE, *WORK, "--out", "run", "--time", "1s", "--json").json["images"] == count
    assert cli("evaluate", SAMPLE, *WORK, "--out", "run").status == 0
    assert tables("run") == tables("whole") and not Path("run/verdict.json").exists()
    assert clock.now - started == whole, "nothing was done twice"


def test_too_little_time_gives_no_result_and_loses_no_work(cli):
    work = "attack", SAMPLE, *DATA, "--threat", "linf:1/255,2/255,3/255", "--out", "run", "--time", "2s"
    results = [cli(*work) for _ in range(4)]
    assert results[0].status == 3 and "before the first block" in results[0].err and results[-1].status == 0


def test_a_gate_judges_the_sample_and_pairs_a_baseline_on_the_images_that_both_have(cli, refused):
    gate = "gate", SAMPLE, *DATA, "--max-drop", "linf:3/255=0%", "--max-drop", "accuracy=0%"
    cli(*gate, "--save-baseline", "whole.json")
    cli(*gate, "--save-baseline", "part.json", "--time", "9s")
    shared = len(json.loads(Path("part.json").read_text())["images"])
    assert shared < 60
    for baseline, limit in (("whole.json", "9s"), ("part.json", "1h")):
        result = cli(*gate, "--baseline", baseline, "--time", limit, "--json")
        change = result.json["baseline"]["metrics"]["linf:3/255"]["change"]
        assert (result.status, change["value"], change["total"]) == (0, 0, shared)
        assert f"on the {shared} images" in " ".join(result.json["notes"])
    refused("was not replaced", *gate, "--save-baseline", "whole.json", "--time", "9s")
    kept = cli(*gate, "--baseline", "whole.json", "--save-baseline", "whole.json", "--time", "9s")
    assert kept.status == 0 and len(json.loads(Path("whole.json").read_text())["images"]) == 60
    cli("gate", HARDENED, *gate[2:], "--save-baseline", "better.json")
    assert cli(*gate, "--baseline", "better.json", "--time", "15s").status == 1
    for metric in ("accuracy@worst", "balanced_accuracy"):
        refused("more --time", *gate[:4], "--min", "linf:3/255=1%", "--min", f"{metric}=1%", "--time", "3s")


def test_an_interrupted_run_gives_a_partial_report_and_no_verdict(cli, clock):
    clock.interrupt_at = 20
    assert cli("evaluate", SAMPLE, *WORK, "--out", "run").status == 130
    result = cli("report", "run")
    count = len(robeval.Run("run").tables["images"])
    assert result.status == 3 and 0 < count < 60 and "Results (partial)" in result.out
    assert f"cut off after {count} of 60 images" in Path("run/report.html").read_text()
    for arguments in (["gate", "run", "--min", "accuracy=1%"], ["init", "run"], ["compare", "run", SAMPLE]):
        assert "is incomplete" in cli(*arguments).err
    assert cli("gate", SAMPLE, *DATA, "--max-drop", "accuracy=1%", "--baseline", "run").status == 3


def test_one_estimate_covers_both_models_and_names_the_ways_to_shorten_a_long_run(cli, clock, monkeypatch):
    monkeypatch.setattr(time, "monotonic", lambda: 10 * clock.now)
    log = cli("compare", SAMPLE, HARDENED, *WORK).err
    estimates = [int(n) * (60 if unit == "min" else 1) for n, unit in re.findall(r"about (\d+) (s|min) left", log)]
    assert "--time" in log and "--limit" in log
    assert 0.5 < estimates[0] / (10 * clock.now) < 2 and estimates[-1] < 60


def test_a_comparison_in_limited_time_is_on_shared_images_and_carries_on(cli, clock):
    cli("compare", SAMPLE, HARDENED, *WORK, "--out", "whole")
    result = cli("compare", SAMPLE, HARDENED, *WORK, "--out", "run", "--time", clock.now / 2, "--json")
    compared = robeval.report("run")
    assert result.status == 0 and 0 < result.json["images"] < 60
    assert set(compared.tables["metrics"].query("metric == 'accuracy'").total) == {result.json["images"]}
    cli("compare", SAMPLE, HARDENED, *WORK, "--out", "run")
    assert tables("run") == tables("whole")


@pytest.mark.parametrize("verb", ["interpolate", "features"])
@pytest.mark.parametrize("is_labelled", [True, False])
def test_every_measuring_command_takes_a_limit(verb, is_labelled, cli, fashion):
    np.save("x.npy", np.tile(fashion[0], (4, 1, 1, 1))), np.save("y.npy", np.tile(fashion[1], 4))
    work = verb, SAMPLE, "--data", "x.npy", *(["--labels", "y.npy"] if is_labelled else []), "--json"
    result = cli(*work, "--time", "8s", "--out", "run")
    assert result.status == 0 and result.json["images"] < 240
    cli(*work, "--out", "run"), cli(*work, "--out", "whole")
    assert tables("run") == tables("whole")


def test_harden_fits_its_training_into_the_limit(cli, clock, monkeypatch):
    call = Trainee.__call__
    monkeypatch.setattr(Trainee, "__call__", lambda *given: setattr(clock, "now", clock.now + 2) or call(*given))
    result = cli("harden", SAMPLE, *WORK, "--drop-max", "--output", "new.onnx", "--time", "2m")
    assert result.status == 0 and "To fit --time" in result.err and 80 < clock.now <= 120


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("10m", 600), ("1h30m", 5400), ("1.5 Min", 90), ("90", 90), (45, 45), ("2 hours", 7200), (timedelta(0, 7), 7)],
)
def test_spellings_of_a_limit(text, seconds):
    assert Settings.checked({"time": text}).time == seconds


@pytest.mark.parametrize("text", ["soon", "1:30", "1h30", "0s", "-5m", "", "10ms", "nan"])
def test_a_limit_that_is_unclear_is_refused(text, refused):
    refused("--time cannot be", "interpolate", f"--time={text}")


@given(st.integers(1, 10**6), st.integers(1, 512))
def test_blocks_cover_everything_and_are_few(total, size):
    blocks = blocks_of(total, size)
    assert [block.start for block in blocks] == [0, *(block.stop for block in blocks[:-1])] and blocks[-1].stop == total
    assert all(0 < len(block) <= 2 * max(size, block.start) for block in blocks) and len(blocks) < 60
