"""The commands and the code that the docs show, on the sample model and images."""

import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest

from robeval.spec.methods import KINDS
from tests import builders
from tests.builders import ROOT, SAMPLE

PAGES = {page.name: page.read_text(encoding="utf-8") for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]}


@pytest.mark.parametrize(
    "name", sorted(name for name, text in PAGES.items() if re.search(r"\$ robeval|import rob", text))
)
def test_what_a_page_shows_works(name, cli, fashion):
    shutil.copy(SAMPLE, "model.onnx")
    shutil.copy(SAMPLE.with_stem("fashion_cnn_hardened"), "other.onnx")
    np.savez("data.npz", images=fashion[0], labels=fashion[1])
    for folder in ("images", "train"):
        builders.class_folders(folder, *fashion)
    for command in re.findall(r"^\$ robeval (.*)", PAGES[name], re.MULTILINE):
        result = cli(*shlex.split(command, comments=True))
        assert result.status == 0, (command, result)
    for code in re.findall(r"```python\n(.*?)```", PAGES[name], re.DOTALL):
        exec(code, names := {})
        for test in (value for key, value in names.items() if key.startswith("test_")):
            test()


def test_the_settings_file_shown_is_valid(cli, fashion):
    shutil.copy(SAMPLE, "model.onnx")
    builders.class_folders("images", *fashion)
    Path("robeval.toml").write_text(re.search(r"```toml\n(.*?)```", PAGES["models.md"], re.DOTALL)[1])
    assert cli("gate").status == 0


def test_links_lead_somewhere_and_defaults_are_true():
    for name, text in PAGES.items():
        for target in re.findall(r"\]\((?!http)([^)#]+)", text):
            assert (ROOT / ("" if name == "README.md" else "docs") / target).exists(), (name, target)
    for kind in KINDS.values():
        assert all(f"`{key}={value:g}`" in PAGES["attacks.md"] for key, value in kind.defaults.items())
