"""What robeval 0.1.0 wrote opens whole, reports the same figures, and gates."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import robeval
from robeval.gating.baseline import Baseline
from tests import builders
from tests.builders import SAMPLE, STORED

FIGURES = json.loads((STORED / "figures.json").read_text())


@pytest.fixture(autouse=True)
def stored(in_empty_folder):
    shutil.copytree(STORED, ".", dirs_exist_ok=True)


@pytest.fixture
def inputs(fashion):
    shutil.copy(SAMPLE, "model.onnx")
    np.savez("data.npz", images=fashion[0][:30], labels=fashion[1][:30])


def assert_same(metrics, stored):
    """Intervals have been widened since."""
    assert metrics.keys() == stored.keys()
    for name, entry in stored.items():
        assert all(metrics[name][key] == pytest.approx(entry[key]) for key in entry.keys() - {"low", "high"})


def test_a_run_opens_without_torch_and_is_not_changed():
    before = Path("run/run.json").read_bytes()
    for arguments in (["gate", "run"], ["report", "run"]):
        status, modules = builders.imports_of(*arguments)
        assert status == 0 and not modules & {"torch", "onnxruntime"}
    assert_same(robeval.Run("run").metrics, FIGURES["run"])
    assert Path("run/run.json").read_bytes() == before
    assert {path.stem for path in Path("run/plots").iterdir()} == {
        *("accuracy", "examples-pixels-1", "examples-linf-2_255", "paths", "area-map")
    }
    assert set(pd.read_csv("run/tables/attacks.csv").status) == {"misclassified", "broken", "survived"}


def test_a_comparison_opens(cli):
    result = cli("report", "comparison", "--json")
    assert result.status == 0 and Path("comparison/plots/features.png").exists()
    for name, metrics in FIGURES["models"].items():
        assert_same(result.json["models"][name]["metrics"], metrics)
    assert_same(result.json["changes"]["other.onnx"], FIGURES["changes"]["other.onnx"])
    Path("robeval.toml").unlink()
    drop = "--max-drop", "linf:4/255=0%", "--baseline"
    assert cli("gate", "comparison/2-other", *drop, "comparison/1-model").status == 0
    assert cli("gate", "comparison/1-model", *drop, "comparison/2-other").status == 1


def test_a_baseline_keeps_its_flags_when_it_is_read_and_written_again():
    flags = json.loads(Path("baseline.json").read_text())["held"]
    Baseline.read(Path("baseline.json")).write(Path("again.json"))
    for name in ("baseline.json", "again.json"):
        outcomes = Baseline.read(Path(name)).outcomes
        for method, threat in outcomes.attacks:
            for key, held in ((f"{method}/{threat}", (threat, method)), (str(threat), (threat,))):
                assert "".join(outcomes.held(*held).astype(int).astype(str)) == flags[key]


def test_the_settings_and_the_baseline_gate_the_model_today(cli, inputs):
    drops = [f"--max-drop={name}=4%" for name in ("accuracy", "pixels:1", "linf:2/255", "interference_area")]
    result = cli("gate", *drops, "--baseline", "baseline.json", "--json")
    assert result.status == 0 and len(result.json["thresholds"]) == 11
    change = result.json["baseline"]["metrics"]["interference_area"]["change"]
    assert change["total"] == 10 and abs(change["value"]) < 1e-3


def test_an_old_run_is_compared_with_a_model(cli, inputs):
    Path("robeval.toml").unlink()
    result = cli("compare", "run", SAMPLE.with_stem("fashion_cnn_hardened"), "--out", "new", "--json")
    assert result.status == 0 and result.json["images"] == 30 and not result.json["notes"]
    assert result.json["models"]["model.onnx"]["metrics"]["accuracy"]["count"] == FIGURES["run"]["accuracy"]["count"]
