"""Times whole processes, and prints Markdown tables. docs/benchmarks.md has the method.

python -m tests.benchmarks.timing [commands] [methods] [long] [growth] [large] [few_large] [ray]
"""

import csv
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from robeval.spec.methods import METHODS
from tests.benchmarks.cases import CORPUS, PRETRAINED
from tests.benchmarks.tables import header, row
from tests.builders import ROOT, SAMPLE_DATA, SAMPLE_SCRIPT

DIGITS = CORPUS / "models/mnist_matlab_tanh.onnx"
SMALL = {"data": CORPUS / "data/mnist_test_10000.npz", "scale": 255, "limit": 100}
RESNET, VIT = PRETRAINED / "resnet18.onnx", PRETRAINED / "vit.onnx"
PHOTOS = CORPUS / "data/imagenet_50"
LARGE = {"data": PHOTOS, "preprocess": "imagenet"}
_PHASES = ("start-up", "loading", "model", "writing")


def kinds_of(method):
    return [threat.kind for threat in method.example_threats]


def stopwatch(*arguments):
    started = time.perf_counter()
    output = subprocess.check_output(
        [sys.executable, ROOT / "tests/benchmarks/stopwatch.py", *arguments], env=os.environ | {"PYTHONPATH": str(ROOT)}
    )
    return time.perf_counter() - started, json.loads(output.splitlines()[-1])


def measure(title, verb, *subjects, api=False, **options):
    """The command; with `api`, the same call from Python too. `WAY` in a value keeps their files apart."""
    flags = [
        f"--{key.replace('_', '-')}" + (f"={value}" if value is not True else "") for key, value in options.items()
    ]
    whole, found = stopwatch("cli", verb, *map(str, subjects), *(flag.replace("WAY", "cli") for flag in flags))
    cells = [f"{whole:.1f}", *(f"{found.get(phase, 0):.1f}" for phase in _PHASES)]
    cells += [f"{found.get('model', 0) / whole:.0%}", f"{found['megabytes']:,.0f}"]
    if api:
        whole, found = stopwatch("api", verb, json.dumps([subjects, options], default=str).replace("WAY", "api"))
    row(title, *cells, f"{whole:.1f} s, {found['megabytes']:,.0f} MB" if api else "")


def photo_folder(count):
    """The corpus's photos over and over, each file decoded on its own."""
    folder = Path(f"photos{count}")
    if not folder.exists():
        folder.mkdir()
        _, *known = csv.reader((PHOTOS / "labels.csv").read_text().splitlines())
        entries = np.resize(known, (count, 2))
        for number, (name, _) in enumerate(entries):
            (folder / f"{number}.jpg").symlink_to(PHOTOS / name)
        (folder / "labels.csv").write_text("".join(f"{n}.jpg,{label}\n" for n, (_, label) in enumerate(entries)))
    return folder


def commands():
    measure("`evaluate`, the demonstration", "evaluate", api=True)
    for verb in ("inspect", "interpolate", "features"):
        measure(f"`{verb}`", verb, DIGITS, api=True, **SMALL)
    measure("`init`", "init", DIGITS, output="WAY.toml", api=True, **SMALL)
    measure("`evaluate`", "evaluate", DIGITS, out="run-WAY", api=True, **SMALL)
    measure("`evaluate`, a TorchScript file", "evaluate", SAMPLE_SCRIPT, data=SAMPLE_DATA, limit=100, api=True)
    measure("`gate`, at `pixels:1`", "gate", DIGITS, min="pixels:1=1%", api=True, **SMALL)
    measure("`gate RUN`", "gate", "run-cli", min="accuracy=1%", api=True)
    measure("`report`", "report", "run-cli", api=True)
    measure(
        "`harden --conformity`, training on 9,900",
        "harden",
        DIGITS,
        conformity=True,
        output="WAY.onnx",
        api=True,
        **SMALL,
    )
    measure("`compare`", "compare", DIGITS, "cli.onnx", api=True, **SMALL)


def methods():
    budgets = {"linf": "2/255", "pixels": "1"}
    for name, method in METHODS.items():
        for norm in [norm for norm in budgets if norm in kinds_of(method)]:
            options = SMALL | {"method": name, norm: budgets[norm]}
            measure(f"`{name}`, `{norm}:{budgets[norm]}`", "attack", DIGITS, api=True, **options)


def long():
    cifar = {"data": CORPUS / "data/cifar10_test_1000.npz", "preprocess": "cifar10"}
    measure("`evaluate`, MobileNet, 1,000 images", "evaluate", CORPUS / "models/cifar_tinymobilenet_fp32.onnx", **cifar)
    for name, count in (("apgd", 5000), ("square", 2000), ("sparse-rs", 1000), ("one-pixel", 300)):
        budget = {"linf": "2/255"} if "linf" in kinds_of(METHODS[name]) else {"pixels": 1}
        measure(f"`{name}`, {count:,} digits", "attack", DIGITS, method=name, **budget, **SMALL | {"limit": count})


def growth():
    for count in (1000, 10_000):
        measure(f"`evaluate`, {count:,} digits", "evaluate", DIGITS, **SMALL | {"limit": count})
    for count in (100, 1000):
        options = LARGE | {"data": photo_folder(count), "linf": "1/255", "method": "fgsm"}
        measure(f"`fgsm`, ResNet-18, {count:,} photos", "attack", RESNET, **options)


def large():
    measure("`inspect`, ResNet-18", "inspect", RESNET, api=True, **LARGE)
    measure("`interpolate --pairs 75`, ResNet-18", "interpolate", RESNET, pairs=75, **LARGE)
    measure("`features`, ResNet-18, 1,000 photos", "features", RESNET, **LARGE | {"data": photo_folder(1000)})
    measure(
        "`attack --linf 0.25/255`, ResNet-18", "attack", RESNET, linf="0.25/255", out="large-WAY", api=True, **LARGE
    )
    measure("`attack --pixels 5 --limit 6`, ResNet-18", "attack", RESNET, pixels=5, limit=6, **LARGE)
    measure("`report`, of the L∞ run", "report", "large-cli")
    options = LARGE | {"drop_max": True, "epochs": 3, "linf": "1/255", "pairs": 10, "output": "large.onnx"}
    measure("`harden --drop-max`, ResNet-18", "harden", RESNET, **options | {"data": photo_folder(100)})
    measure("`inspect`, ViT", "inspect", VIT, data=PHOTOS, preprocess="signed")
    measure("`attack --linf 1/255`, ViT", "attack", VIT, data=PHOTOS, preprocess="signed", linf="1/255")


def few_large():
    """The other verbs and methods on ResNet-18. `exhaustive` would take 400,000 passes an image."""
    few = LARGE | {"limit": 4}
    measure("`init`", "init", RESNET, output="large.toml", **few)
    measure("`gate`, at `linf:1/255`", "gate", RESNET, min="linf:1/255=1%", **few)
    measure("`compare`, at `linf:1/255`", "compare", RESNET, RESNET, linf="1/255", pairs=4, **few)
    shortened = {"square": ":queries=250", "sparse-rs": ":queries=250", "one-pixel": ":population=50,generations=4"}
    for name in [name for name in METHODS if name not in ("auto", "exhaustive")]:
        budget = {"linf": "1/255"} if "linf" in kinds_of(METHODS[name]) else {"pixels": 5}
        method = name + shortened.get(name, "")
        measure(f"`{method}`", "attack", RESNET, method=method, **budget, **few)
    measure("`evaluate`", "evaluate", RESNET, pairs=4, **few)


def ray():
    blood, options = CORPUS / "models/blood_cnn.onnx", {"data": CORPUS / "data/blood_test_1600.npz", "scale": 1}
    os.environ["OMP_NUM_THREADS"] = "1"
    measure("one thread", "attack", blood, pixels="1,5", **options)
    measure("`--ray local`: two one-thread workers", "attack", blood, pixels="1,5", ray="local", **options)
    del os.environ["OMP_NUM_THREADS"]


if __name__ == "__main__":
    parts = {part.__name__: part for part in (commands, methods, long, growth, large, few_large, ray)}
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for part in sys.argv[1:] or parts:
            header(part, "seconds", *_PHASES, "model's share", "peak MB", "from Python")
            parts[part]()
