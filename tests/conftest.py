import json
import os
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

from robeval.cli import run
from tests import builders

settings.register_profile(
    "quick", derandomize=True, max_examples=40, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")


class Output(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("GITHUB_STEP_SUMMARY", raising=False)


@pytest.fixture
def cli(capsys):
    def call(*arguments):
        capsys.readouterr()
        return Output(run([str(argument) for argument in arguments]), *capsys.readouterr())

    return call


@pytest.fixture
def refused(cli):
    """Checks for exit status 2 with one message that holds these words."""

    def check(words, *arguments):
        result = cli(*arguments, "--quiet")
        assert (result.status, result.out) == (2, ""), result
        assert words in result.err and result.err.count("Error: ") == 1 and "Traceback" not in result.err, result.err

    return check


@pytest.fixture(scope="session")
def corpus():
    if "ROBEVAL_CORPUS" not in os.environ:
        pytest.skip("ROBEVAL_CORPUS is not set")
    return Path(os.environ["ROBEVAL_CORPUS"])


@pytest.fixture(scope="session")
def fashion():
    """The first sample images, as uint8 NHWC, and their labels."""
    with np.load(builders.SAMPLE_DATA) as arrays:
        return arrays["images"][:60], arrays["labels"][:60]


@pytest.fixture
def small(fashion):
    """Arguments for the sample model on those images."""
    np.savez("small.npz", images=fashion[0], labels=fashion[1])
    return builders.SAMPLE, "--data", "small.npz"
