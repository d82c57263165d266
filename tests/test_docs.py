"""The commands and the code that the docs show, and that the released docs showed, on the sample model and images."""

import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest

from robeval.spec.methods import METHODS
from tests import builders
from tests.builders import ROOT, SAMPLE, STORED

PAGES = {page.name: page.read_text(encoding="utf-8") for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]}
RELEASED = {f"0.1.0 {page.name}": page.read_text() for page in (STORED / "manual").iterdir()}


def examples(page):
    commands = re.findall(r"^\$ robeval (.*)", page, re.MULTILINE)
    snippets = [code for code in re.findall(r"```python\n(.*?)```", page, re.DOTALL) if "robeval" in code]
    return tuple(commands), tuple(snippets)


DISTINCT = {examples(page): name for name, page in sorted((RELEASED | PAGES).items()) if any(examples(page))}


@pytest.mark.parametrize(("commands", "snippets"), DISTINCT, ids=DISTINCT.values())
def test_what_a_page_shows_works(commands, snippets, cli, fashion):
    shutil.copy(SAMPLE, "model.onnx")
    shutil.copy(SAMPLE.with_stem("fashion_cnn_hardened"), "other.onnx")
    np.savez("data.npz", images=fashion[0], labels=fashion[1])
    for folder in ("images", "train"):
        builders.class_folders(folder, *fashion)
    for command in commands:
        result = cli(*shlex.split(command, comments=True))
        assert result.status == 0, (command, result)
    for code in snippets:
        exec(code, names := {})
        for test in (value for key, value in names.items() if key.startswith("test_")):
            test()


@pytest.mark.parametrize("name", ["models.md", "0.1.0 models.md"])
def test_the_settings_file_shown_is_valid(name, cli, fashion):
    shutil.copy(SAMPLE, "model.onnx")
    builders.class_folders("images", *fashion)
    Path("robeval.toml").write_text(re.search(r"```toml\n(.*?)```", (RELEASED | PAGES)[name], re.DOTALL)[1])
    assert cli("gate").status == 0


def test_links_lead_somewhere_and_defaults_are_true():
    for name, text in PAGES.items():
        for target in re.findall(r"\]\((?!http)([^)#]+)", text):
            assert (ROOT / ("" if name == "README.md" else "docs") / target).exists(), (name, target)
    for method in METHODS.values():
        assert all(f"`{key}={value.default:g}`" in PAGES["attacks.md"] for key, value in method.parameters.items())
