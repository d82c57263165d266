"""Trains the sample classifier on Fashion-MNIST and writes it beside this script, with a hardened copy and test images.

python sample_models/train.py FOLDER

FOLDER holds the data set's four idx files; Debian's dataset-fashion-mnist package installs them.
"""

import gzip
import io
import json
import sys
import zipfile
from pathlib import Path

import numpy as np
import onnx
import torch
from torch import nn

import robeval

HERE = Path(__file__).parent
CLASSES = ["T-shirt", "Trouser", "Pullover", "Dress", "Coat", "Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"]
EPOCHS, BATCH = 8, 128


def read(folder: Path, split: str) -> tuple[np.ndarray, np.ndarray]:
    images, labels = (
        np.frombuffer(gzip.decompress((folder / f"{split}-{name}-ubyte.gz").read_bytes()), np.uint8, offset=header)
        for name, header in (("images-idx3", 16), ("labels-idx1", 8))
    )
    return images.reshape(-1, 28, 28, 1), labels.astype(np.int64)


def as_pixels(images: np.ndarray) -> torch.Tensor:
    return torch.tensor(images).reshape(-1, 1, 28, 28) / 255


def train(pixels: torch.Tensor, labels: torch.Tensor) -> nn.Module:
    def block(inputs: int, outputs: int) -> list[nn.Module]:
        return [nn.Conv2d(inputs, outputs, 3, padding=1), nn.BatchNorm2d(outputs), nn.ReLU(), nn.MaxPool2d(2)]

    head = [nn.Flatten(), nn.Linear(16 * 7 * 7, 48), nn.ReLU(), nn.Linear(48, len(CLASSES))]
    model = nn.Sequential(*block(1, 16), *block(16, 16), *head).to(memory_format=torch.channels_last)
    optimiser = torch.optim.AdamW(model.parameters(), weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 5e-3, total_steps=EPOCHS * -(-len(labels) // BATCH))
    for _ in range(EPOCHS):
        for batch in torch.randperm(len(labels)).split(BATCH):
            optimiser.zero_grad()
            nn.functional.cross_entropy(model(pixels[batch]), labels[batch]).backward()
            optimiser.step()
            schedule.step()
    return model.eval().to(memory_format=torch.contiguous_format)


def export(model: nn.Module, example: torch.Tensor) -> None:
    path = HERE / "fashion_cnn.onnx"
    names = {"input_names": ["pixels"], "output_names": ["logits"]}
    batch = {"pixels": {0: "batch"}, "logits": {0: "batch"}}
    torch.onnx.export(model, (example,), path, dynamo=False, opset_version=17, dynamic_axes=batch, **names)
    proto = onnx.load(path)
    onnx.helper.set_model_props(proto, {"classes": json.dumps(CLASSES), "Image.NominalPixelRange": "Normalized_0_1"})
    onnx.save(proto, path)

    # The .debug_pkl entries hold the paths of the machine that traced the model, which are no part of it.
    traced = io.BytesIO()
    torch.jit.save(torch.jit.trace(model, example), traced)
    with zipfile.ZipFile(traced) as source, zipfile.ZipFile(HERE / "fashion_cnn.pt", "w") as target:
        for name in source.namelist():
            if not name.endswith(".debug_pkl"):
                target.writestr(name, source.read(name))


def harden(images: np.ndarray, labels: np.ndarray) -> None:
    (output := HERE / "fashion_cnn_hardened.onnx").unlink(missing_ok=True)
    defences = {"drop_max": True, "adversarial": "linf:8/255", "epochs": 2}
    test = HERE / "fashion_test.npz"
    robeval.harden(HERE / "fashion_cnn.onnx", data=images, labels=labels, test_data=test, output=output, **defences)


def main(folder: Path) -> None:
    torch.manual_seed(0)
    images, labels = read(folder, "train")
    model = train(as_pixels(images), torch.tensor(labels))
    images, labels = read(folder, "t10k")
    print(f"Test accuracy: {(model(as_pixels(images)).argmax(1).numpy() == labels).mean():.2%}")
    export(model, as_pixels(images[:1]))
    np.savez_compressed(HERE / "fashion_test.npz", images=images[:1000], labels=labels[:1000], class_names=CLASSES)
    harden(*read(folder, "train"))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
