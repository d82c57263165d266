"""Times whole processes, and prints a Markdown table. docs/benchmarks.md has the method.

python -m tests.benchmarks.timing [commands] [methods] [growth] [large] [ray]
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from robeval.spec.methods import KINDS
from tests.benchmarks.cases import CORPUS, PRETRAINED
from tests.benchmarks.tables import header, row
from tests.builders import ROOT, SAMPLE, SAMPLE_DATA, SAMPLE_SCRIPT

SMALL = f"{SAMPLE} --data {SAMPLE_DATA} --limit 100"
LARGE = f"{PRETRAINED}/resnet18.onnx --data {CORPUS}/data/imagenet_50 --preprocess imagenet"
_PHASES = ("start-up", "loading", "model", "writing")


def measure(title, command=None, expression=None, **variables):
    arguments = ["cli", *command.split()] if command else ["api", expression]
    started = time.perf_counter()
    output = subprocess.check_output(
        [sys.executable, ROOT / "tests/benchmarks/stopwatch.py", *arguments],
        env=os.environ | {"PYTHONPATH": str(ROOT)} | variables,
    )
    whole, found = time.perf_counter() - started, json.loads(output.splitlines()[-1])
    phases = [f"{found.get(phase, 0):.1f}" for phase in _PHASES]
    row(title, f"{whole:.1f}", *phases, f"{found.get('model', 0) / whole:.0%}", f"{found['megabytes']:,.0f}")


def commands():
    measure("`evaluate`, on 300 images", "evaluate --limit 300")
    for verb in ("inspect", "interpolate", "features", "attack --pixels 5", "gate --min pixels:1=1%"):
        measure(f"`{verb}`", f"{verb} {SMALL}")
    measure("`init`", f"init {SMALL} --output made.toml")
    measure("`evaluate`", f"evaluate {SMALL} --out run")
    measure("`evaluate`, Python API", None, f"robeval.evaluate('{SAMPLE}', data='{SAMPLE_DATA}', limit=100)")
    measure("`evaluate`, TorchScript", f"evaluate {SMALL.replace(str(SAMPLE), str(SAMPLE_SCRIPT))}")
    measure("`gate RUN`", "gate run --min accuracy=1%")
    measure("`report`", "report run")
    measure("`compare`", "compare --limit 100")
    measure("`harden --drop-max`, 850 to train on", f"harden {SMALL} --drop-max --output new.onnx")


def methods():
    for name, kind in KINDS.items():
        budget = "--linf 2/255" if "linf" in kind.norms else "--pixels 1"
        measure(f"`attack --method {name} {budget}`", f"attack {SMALL} --method {name} {budget}")


def growth():
    mnist = f"{CORPUS}/models/mnist_cntk_opset7.onnx --data {CORPUS}/data/mnist_test_10000.npz"
    for count in (1000, 10_000):
        measure(f"`attack --pixels 1`, {count:,} digits", f"attack {mnist} --scale 255 --pixels 1 --limit {count}")
    photos = sorted((CORPUS / "data/imagenet_50").glob("*.JPEG"))
    for count in (1000, 10_000):
        Path(f"photos{count}").mkdir()
        for number, photo in enumerate(np.resize(photos, count)):
            Path(f"photos{count}/{number}.jpg").symlink_to(photo)
        model = f"{CORPUS}/models/cifar_resnet2b_adv.onnx --preprocess cifar10"
        measure(f"`fgsm`, {count:,} JPEG photos", f"attack {model} --data photos{count} --linf 4/255 --method fgsm")


def large():
    measure("`inspect`, ResNet-18", f"inspect {LARGE}")
    measure("`interpolate --pairs 25`, ResNet-18", f"interpolate {LARGE} --pairs 25")
    measure("`attack --linf 0.25/255`, ResNet-18", f"attack {LARGE} --linf 0.25/255")
    measure("`attack --pixels 5 --limit 3`, ResNet-18", f"attack {LARGE} --pixels 5 --limit 3")


def ray():
    blood = f"{CORPUS}/models/blood_cnn.onnx --data {CORPUS}/data/blood_test_1600.npz --scale 1"
    work = f"attack {blood} --pixels 1"
    measure("one thread", work, OMP_NUM_THREADS="1")
    measure("`--ray local`: two one-thread workers", f"{work} --ray local", OMP_NUM_THREADS="1")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (commands, methods, growth, large, ray)}
    header("", "seconds", *_PHASES, "model's share", "peak MB")
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for part in sys.argv[1:] or parts:
            parts[part]()
