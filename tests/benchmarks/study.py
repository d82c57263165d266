"""The study of conformity loss and drop-max: prints the tables of docs/study.md, and writes its figures.

python -m tests.benchmarks.study FASHION_MNIST_FOLDER WORK_FOLDER

What WORK_FOLDER already holds is not worked out again.
"""

import sys
from pathlib import Path

import numpy as np
from scipy import stats
from torch import nn

from robeval.defences.hardening import harden_model, snapshot_path
from robeval.engine.execution import Measurement, execute
from robeval.report.style import COLOURS, MARKERS, as_png, new_figure, plotting
from robeval.runs.run import Run
from robeval.setup.preparation import prepare
from robeval.spec.plan import Plan, Sweeps, attacks_of
from robeval.spec.progress import Progress
from robeval.spec.settings import Hardening, Settings
from sample_models.train import CLASSES, read
from tests import builders
from tests.benchmarks.cases import CORPUS
from tests.benchmarks.tables import header, row

SEEDS, STATES = range(3), (75, 85, 95, 99)
TRAINING = {"Fashion-MNIST": (2000, 35), "blood cells": (960, 130), "breast ultrasound": (546, 50)}  # images, epochs
BUDGETS = {"pixels": ["1", "3", "5"], "linf": ["2/255"]}
DEFENCES = {"plain": {}, "conformity": {"conformity": True}, "drop-max": {"drop_max": True}}


def data_sets(fashion):
    """For each, the settings of its training and its test images."""
    images, labels = read(Path(fashion), "train")
    blood, breast = CORPUS / "data/blood", CORPUS / "data/breastmnist.npz"
    return {
        "Fashion-MNIST": ({"data": images, "labels": labels}, {"data": builders.SAMPLE_DATA, "classes": CLASSES}),
        "blood cells": ({"data": f"{blood}_train_6400.npz"}, {"data": f"{blood}_test_1600.npz"}),
        "breast ultrasound": ({"data": breast, "split": "train"}, {"data": breast}),
    }


def untrained(path, channels, classes):
    """The sample's architecture, without batch norm."""
    blocks = [layer for n in (channels, 16) for layer in (nn.Conv2d(n, 16, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2))]
    model = nn.Sequential(*blocks, nn.Flatten(), nn.Linear(784, 48), nn.ReLU(), nn.Linear(48, classes))
    free = {"input_names": ["x"], "dynamic_axes": {"x": {0: "batch"}}}
    return builders.export(model, (1, channels, 28, 28), path, dynamo=False, **free)


class Study:
    def __init__(self, fashion, folder):
        self.data, self.folder = data_sets(fashion), Path(folder)
        self.folder.mkdir(exist_ok=True)

    def model(self, name, defence, seed):
        output = self.folder / f"{name}-{defence}-{seed}.onnx"
        if not output.exists():
            form = {"Fashion-MNIST": (1, 10), "blood cells": (3, 8)}.get(name, (1, 2))
            start = untrained(output.with_suffix(".start"), *form)
            images, epochs = TRAINING[name]
            settings = Settings(model=start, scale=1, limit=images, seed=seed, **self.data[name][0])
            options = Hardening(output=output, from_scratch=True, snapshots=STATES, epochs=epochs, **DEFENCES[defence])
            harden_model(prepare(settings, Progress(), training=True), options, settings, Progress())
        return output

    def run(self, name, model, attacks):
        out = model.with_suffix(".attacks" if attacks else ".sweeps")
        if (out / "run.json").exists() and Run(out).status != "incomplete":
            return Run(out)
        settings = Settings(model=model, scale=1, out=out, images=False, pairs=300, **self.data[name][1], **BUDGETS)
        contents = [attacks_of(settings, [])] if attacks else [(), Sweeps.of(settings), ()]
        plan = Plan.of(settings, *contents)
        settings.limit = 100 if attacks else None
        return execute([Measurement.of("study", settings, plan, prepare(settings, Progress()))], Progress())[0]

    def states(self, name, defence, state):
        """A run for each seed that reached this training accuracy."""
        snapshots = (snapshot_path(self.model(name, defence, seed), state) for seed in SEEDS)
        return [self.run(name, snapshot, False) for snapshot in snapshots if snapshot.exists()]


def interval(values):
    """The mean over the seeds, with Student's 95% interval."""
    if len(values) < 2:
        return f"{values[0]:.1f}" if len(values) else "not reached"
    return f"{np.mean(values):.1f} ± {stats.t.ppf(0.975, len(values) - 1) * stats.sem(values):.1f}"


def values_of(runs, metric):
    return [run.metrics[metric]["value"] * (1 if metric == "interference_area" else 100) for run in runs]


def conformity(study, name):
    metrics = ("accuracy", "macro_f1", "interference_area", "interference_share")
    header(f"{name}, at training accuracy", "loss", "seeds", *metrics, "conformity × 100")
    figure = new_figure(11, 8)
    curves, *maps = (part.subplots(1, 4) for part in figure.subfigures(3, 1))
    for place, defence in enumerate(("plain", "conformity")):
        by_state = {state: study.states(name, defence, state) for state in STATES}
        for axes, (state, runs) in zip(maps[place], by_state.items(), strict=True):
            scores = [100 * run.tables["layers"].conformity.iloc[-1] for run in runs]
            row(f"{state}%", defence, len(runs), *(interval(values_of(runs, m)) for m in metrics), interval(scores))
            axes.set(title=f"{defence}, {state}%" + " (not reached)" * (not runs), xticks=[], yticks=[])
            for run in runs[:1]:
                draw_features(axes, run)
        for axes, metric in zip(curves, metrics, strict=True):
            points = [(state, value) for state, runs in by_state.items() for value in values_of(runs, metric)]
            means = [np.mean(values_of(runs, metric) or np.nan) for runs in by_state.values()]
            axes.plot(STATES, means, color=COLOURS[place], label=defence)
            axes.scatter(*np.array(points).T, 12, color=COLOURS[place], marker=MARKERS[place])
            axes.set(title=metric, xticks=STATES, xlabel="training accuracy, %")
    curves[0].legend()
    (builders.ROOT / f"docs/study-{name.split()[0].lower()}.png").write_bytes(as_png(figure))


def draw_features(axes, run):
    features, labels = run.facts["features"], run.facts["images"]["label"]
    for label in np.unique(labels):
        points = np.flatnonzero((features["layer"] == features["layer"][-1]) & (labels[features["image"]] == label))
        style = {"color": COLOURS[label % 8], "marker": MARKERS[(label + label // 8) % 8], "linewidths": 0}
        axes.scatter(features["x"][points[:80]], features["y"][points[:80]], 7, **style)


def drop_max(study):
    metrics = ["accuracy", *(f"{norm}:{budget}" for norm, budgets in BUDGETS.items() for budget in budgets)]
    header("data", "pooling", *metrics)
    for name in study.data:
        for defence, pooling in (("plain", "max"), ("drop-max", "drop-max")):
            runs = [study.run(name, study.model(name, defence, seed), True) for seed in SEEDS]
            row(name, pooling, *(interval(values_of(runs, metric)) for metric in metrics))


if __name__ == "__main__":
    study = Study(*sys.argv[1:])
    with plotting():
        for name in ("Fashion-MNIST", "blood cells"):
            conformity(study, name)
    drop_max(study)
