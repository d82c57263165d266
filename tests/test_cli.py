import json
import subprocess
from pathlib import Path

import pytest

from tests.builders import COMMAND, SAMPLE, imports_of


@pytest.mark.parametrize("arguments", [["--help"], ["attack", "--help"]])
def test_help_imports_nothing_heavy(arguments):
    status, modules = imports_of(*arguments)
    assert status == 0 and "click" in modules and not modules & {"torch", "numpy", "onnxruntime", "pydantic"}


def test_interpolating_onnx_imports_no_torch():
    status, modules = imports_of("interpolate", SAMPLE, "--pairs", 5)
    assert status == 0 and "onnxruntime" in modules and "torch" not in modules


def test_a_demonstration_says_so_everywhere(cli):
    result = cli("attack", "--pixels", 1, "--limit", 20, "--out", "run")
    assert result.status == 0 and result.err.startswith("Demonstration") and "(demonstration)" in result.out
    assert json.loads(Path("run/run.json").read_text())["demonstration"]
    assert Path("run/.gitignore").read_text() == "*\n"
    assert "accuracy" not in cli("interpolate", SAMPLE, "--pairs", 3, "--json").json["metrics"]


@pytest.mark.parametrize(
    ("words", "arguments"),
    [
        ("Did you mean 8/255?", "--linf 8"),
        ("whole number", "--pixels 1.5"),
        ("negative", "--l2 -1"),
        ("not a budget", "--l2 nan"),
        ("limit of 1,000", "--pixels 5000"),
        ("Give a budget", ""),
        ("Did you mean pgd?", "--linf 1/255 --method pgb"),
        ("It takes: steps", "--linf 1/255 --method pgd:step=3"),
        ("suits none", "--pixels 1 --method fgsm"),
        ("no class 'hat'", "--pixels 1 --target hat"),
        ("Cannot read the model", "missing.onnx --pixels 1"),
        ("differs from the model's fixed", "--pixels 1 --size 32"),
        ("No such option", "--pixel 1"),
    ],
)
def test_bad_usage_is_one_message_and_leaves_nothing(words, arguments, refused):
    refused(words, "attack", *arguments.split())
    assert not list(Path().iterdir())


def test_json_is_one_object_on_failure_too(cli):
    result = cli("attack", "--linf", 8, "--json")
    assert (result.status, result.json["schema"], result.json["status"]) == (2, 1, "error")


@pytest.mark.parametrize(("error", "status"), [(KeyboardInterrupt, 130), (ZeroDivisionError, 3), (SystemExit, 3)])
def test_nothing_but_a_threshold_exits_with_1(error, status, cli, monkeypatch):
    def fail(*_, **__):
        raise error(1)

    monkeypatch.setattr("robeval.engine.jobs.Classifying.run", fail)
    result = cli("interpolate")
    assert result.status == status and "Traceback" not in result.err and "--out robeval-runs" in result.err


def test_a_reader_that_stops_early_leaves_the_exit_status_alone(small):
    for floor, status in (("1%", 0), ("100%", 1)):
        command = [*COMMAND, "gate", *map(str, small), "--min", f"accuracy={floor}"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
            process.stdout.close()
        assert process.returncode == status
