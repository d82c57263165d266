"""ResNet-50 at 224 px with random weights, beside AutoAttack and torchattacks on one device. It needs no network.

python -m tests.benchmarks.gpu [IMAGES [DEVICE]]
"""

import sys
import tempfile
from functools import partial
from pathlib import Path

import torch
from torch import nn

from robeval.spec.threats import Threat
from tests import builders
from tests.benchmarks import ours, peers
from tests.benchmarks.tables import header, row


def convolution(inputs, outputs, size, stride=1):
    layers = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False), nn.BatchNorm2d(outputs, momentum=1)
    return nn.Sequential(*layers)


class Bottleneck(nn.Module):
    def __init__(self, inputs, width, stride):
        super().__init__()
        self.body = nn.Sequential(
            *(convolution(inputs, width, 1), nn.ReLU(), convolution(width, width, 3, stride), nn.ReLU()),
            convolution(width, 4 * width, 1),
        )
        nn.init.constant_(self.body[-1][1].weight, 0.1)  # or an untrained network would be chaotic
        self.shortcut = nn.Identity() if inputs == 4 * width else convolution(inputs, 4 * width, 1, stride)

    def forward(self, x):
        return (self.body(x) + self.shortcut(x)).relu()


def resnet50():
    layers, inputs = [convolution(3, 64, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)], 64
    for width, depth in ((64, 3), (128, 4), (256, 6), (512, 3)):
        for place in range(depth):
            layers.append(Bottleneck(inputs, width, 2 if width > 64 and not place else 1))
            inputs = 4 * width
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(inputs, 1000))


@torch.no_grad()
def random_subject(count, folder):
    """Smooth random pictures, labelled by the model."""
    torch.manual_seed(0)
    pixels = (nn.functional.interpolate(torch.rand(count, 3, 7, 7), 224, mode="bilinear") * 255).round() / 255
    (model := resnet50())(pixels[:16])
    labels = torch.cat([model.eval()(part).argmax(1) for part in pixels.split(16)])
    path = builders.export(model, (1, 3, 224, 224), Path(folder) / "resnet50.onnx", dynamo=False)
    return builders.subject_of(path, data=pixels.numpy(), labels=labels.numpy(), scale=1)


def main(count=64, device="cuda"):
    with tempfile.TemporaryDirectory() as folder:
        subject = random_subject(int(count), folder)
    # A budget that breaks about half of the images.
    budgets = [Threat.parse(f"linf:{2.0**power}/255") for power in range(-7, 3)]
    threat = next(
        (t for t in budgets if ours.attack(subject, "fgsm", t, device).survivors <= int(count) / 2), budgets[-1]
    )
    print(torch.cuda.get_device_name() if device == "cuda" else device, "at", threat)
    header("ours", "peer", "survivors", "seconds", "times faster")
    pgd = partial(peers.torchattacks_descent, steps=40, random_start=True)
    for method, name, peer in (("pgd", "torchattacks", pgd), ("auto", "AutoAttack", peers.autoattack)):
        mine, theirs = ours.attack(subject, method, threat, device), peers.measure(peer, subject, threat, device)
        survivors, seconds = f"{mine.survivors} / {theirs.survivors}", f"{mine.seconds:.1f} / {theirs.seconds:.1f}"
        row(method, name, survivors, seconds, f"{theirs.seconds / mine.seconds:.1f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
