"""Trains small networks of kinds that trouble attacks, and sets `auto` beside the slow, thorough methods on them.

python -m tests.benchmarks.fresh [SEED]
"""

import os
import sys
import tempfile
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

from tests import builders
from tests.benchmarks.cases import CORPUS
from tests.benchmarks.tables import header, row
from tests.builders import survivors

REFERENCES = {"linf": ["apgd", "square"], "l2": ["apgd"], "pixels": ["sparse-rs"]}
FAINT, BOLD = {"linf": "2/255", "l2": 0.2, "pixels": 4}, {"linf": 0.2, "l2": 2, "pixels": 4}


def arrays(name, prefix="", classes=None):
    with np.load(CORPUS / "data" / name) as file:
        images, labels = file[f"{prefix}images"], file[f"{prefix}labels"].ravel().astype(int)
    kept = np.isin(labels, labels if classes is None else classes)
    return images[kept], np.unique(labels[kept], return_inverse=True)[1]


def cells(classes=None):
    return arrays("blood_train_6400.npz", "", classes), arrays("blood_test_1600.npz", "", classes)


def ultrasound():
    return arrays("breastmnist.npz", "train_"), arrays("breastmnist.npz", "test_")


def digits():
    images, labels = arrays("mnist_test_10000.npz")
    return (images[2000:], labels[2000:]), (images[:2000], labels[:2000])


def plain(channels, outputs, activation=nn.ReLU, hidden=32, pool=nn.MaxPool2d, norm=nn.BatchNorm2d):
    blocks = [[nn.Conv2d(a, b, 3, padding=1), norm(b), activation(), pool(2)] for a, b in ((channels, 12), (12, 24))]
    head = [nn.Flatten(), nn.Linear(24 * 7 * 7, hidden), activation(), nn.Linear(hidden, outputs)]
    return nn.Sequential(*blocks[0], *blocks[1], *head)


def mobile(channels, outputs):
    layers = [nn.Conv2d(channels, 16, 3, 2, 1), nn.BatchNorm2d(16), nn.Hardswish()]
    for a, b, stride in ((16, 24, 1), (24, 48, 2)):
        layers += [nn.Conv2d(a, a, 3, stride, 1, groups=a), nn.BatchNorm2d(a), nn.Hardswish()]
        layers += [nn.Conv2d(a, b, 1), nn.BatchNorm2d(b), nn.ReLU6()]
    return nn.Sequential(*layers, nn.AdaptiveMaxPool2d(1), nn.Flatten(), nn.Linear(48, outputs))


# The data, the network, the learning rate, the epochs, and the size of an adversarial step in training.
MODELS = {
    "ultrasound, narrow ReLU layer": (ultrasound, partial(plain, 1, 2, hidden=16), 1e-2, 40, 0),
    "ultrasound, tanh, one logit": (ultrasound, partial(plain, 1, 1, nn.Tanh, 16), 3e-3, 60, 0),
    "2 kinds of cell, one logit": (partial(cells, [3, 6]), partial(plain, 3, 1), 3e-3, 12, 0),
    "3 kinds of cell": (partial(cells, [0, 1, 5]), partial(plain, 3, 3, hidden=64, norm=nn.Identity), 3e-3, 12, 0),
    "cells, sigmoid": (cells, partial(plain, 3, 8, nn.Sigmoid), 3e-3, 8, 0),
    "cells, GELU": (cells, partial(plain, 3, 8, nn.GELU, 64, nn.AvgPool2d), 5e-3, 6, 0),
    "cells, separable convolutions": (cells, partial(mobile, 3, 8), 1e-2, 5, 0),
    "digits, trained on `fgsm`": (digits, partial(plain, 1, 10, hidden=64, norm=nn.Identity), 3e-3, 6, 0.3),
}


def loss_of(logits, labels):
    return F.cross_entropy(F.pad(logits, (1, 0)) if logits.shape[1] == 1 else logits, labels)


def train(model, images, labels, learning_rate, epochs, step):
    pixels, labels = torch.tensor(images).reshape(len(images), 28, 28, -1).movedim(3, 1) / 255, torch.tensor(labels)
    optimiser = torch.optim.Adam(model.parameters(), learning_rate)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, epochs)
    for epoch in range(epochs):
        for batch in torch.randperm(len(pixels)).split(32):
            x = pixels[batch]
            if step:
                (gradient,) = torch.autograd.grad(loss_of(model(x.requires_grad_()), labels[batch]), x)
                x = (x.detach() + step * min(1, (epoch + 1) / 3) * gradient.sign()).clamp(0, 1)
            optimiser.zero_grad()
            loss_of(model(x), labels[batch]).backward()
            optimiser.step()
        schedule.step()
    return builders.export(model, pixels[:1].shape, dynamo=False)


def main(seed):
    header("model", "right", *REFERENCES)
    totals = np.zeros((len(REFERENCES), 2, 2))
    for name, (data, network, *training) in MODELS.items():
        torch.manual_seed(seed)
        known, (images, labels) = data()
        model = train(network(), *known, *training)
        attack = partial(builders.attack, model, data=images, labels=labels, scale=1, limit=100, images=False)
        counts = []
        for total, (norm, budget) in zip(totals, (BOLD if training[-1] else FAINT).items(), strict=True):
            runs = [attack(method=method, **{norm: budget}) for method in ("auto", REFERENCES[norm])]
            results = [(survivors(run, str(run.plan.threats[0])).sum(), run.record["seconds"]) for run in runs]
            total += results
            counts.append(" / ".join(str(count) for count, _ in results))
        row(name, runs[0].metrics["accuracy"]["count"], *counts)
    row("**survivors in all**", "", *(f"{ours:.0f} / {theirs:.0f}" for ours, theirs in totals[..., 0]))
    row("**seconds in all**", "", *(f"{ours:.1f} / {theirs:.1f}" for ours, theirs in totals[..., 1]))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        main(int(sys.argv[1]) if sys.argv[1:] else 3)
