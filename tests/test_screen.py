"""TorchScript that could do more than compute is refused before it is loaded."""

import pickle
import zipfile
from contextlib import nullcontext
from pathlib import Path

import pytest
import torch

import robeval
from robeval.models.torch_screen import screen
from tests import builders
from tests.builders import SAMPLE_SCRIPT


class Saves(torch.nn.Module):
    def forward(self, x):
        torch.save(x, "written.pt")
        return x.flatten(1)


class Touch:
    def __reduce__(self):
        return Path.touch, (Path("written.pt"),)


def rewritten(source, change):
    with zipfile.ZipFile(source) as old, zipfile.ZipFile("changed.pt", "w") as new:
        for name in old.namelist():
            new.writestr(*change(name, old.read(name)))
    return "changed.pt"


@pytest.mark.parametrize(
    "change",
    [
        lambda name, content: (name, content),
        lambda name, content: (name.replace(".py", ".PY"), content),
        lambda name, content: (name, content.replace(b"torch.save(", b"(torch.save)(")),
    ],
)
def test_code_that_writes_a_file_is_refused_unloaded(change, refused, cli):
    builders.save_script(builders.script(Saves()), "saves.pt")
    refused("--trust-model", "inspect", path := rewritten("saves.pt", change))
    assert not Path("written.pt").exists()
    cli("inspect", path, "--trust-model", "--size", 4)
    assert Path("written.pt").exists(), "or the file was harmless"


@pytest.mark.parametrize("suffix", ["data.pkl", "DATA.PKL"])
def test_pickles_that_could_run_code_are_refused_unloaded(suffix, refused):
    def change(name, content):
        return (name[:-8] + suffix, pickle.dumps(Touch(), 2)) if name.endswith("data.pkl") else (name, content)

    refused("--trust-model", "inspect", rewritten(SAMPLE_SCRIPT, change))
    torch.save({"weights": Touch()}, "state.pt")
    refused("torch.onnx.export", "inspect", "state.pt", "--trust-model")
    assert not Path("written.pt").exists()


@pytest.mark.parametrize(
    ("code", "is_known"),
    [
        ("block : __torch__.torchvision.ops.misc.___torch_mangle_3.Conv2dNormActivation", True),
        ("y = __torch__.torchvision.ops.stochastic_depth.stochastic_depth(x, )", True),
        ("head : __torch__.project.classes.Head", True),
        ('y = torch.pad(getattr(self, "0").forward(x, ), [1, 1], "reflect")', True),
        ('def forward(self, x):\n  ops = self.ops\n  return getattr(ops, "0").forward(x, )', True),
        ("y = ops.custom.kernel(x)", False),
        ("y = __torch__.torchvision.ops.misc.f(ops.custom.kernel(x))", False),
        ("state : __torch__.torch.classes.custom.State", False),
        ("t = torch\ny = t.relu(x)", False),
        ('f = ops.aten.from_file\ny = f("secret")', False),
        ('y = getattr(x, "save")("written.pt")', False),
        ('y = "secret".from_file()', False),
        ("y = torch.an_operator_of_the_future(x)", False),
        ("y = rpc_async(x)", False),
        ("y = ^python_function()(x)", False),
    ],
)
def test_only_what_is_known_passes(code, is_known):
    with zipfile.ZipFile("model.pt", "w") as archive:
        archive.writestr("model/code/__torch__.py", code)
    with nullcontext() if is_known else pytest.raises(robeval.InputError, match="trust"):
        screen(Path("model.pt").read_bytes(), "model.pt")
