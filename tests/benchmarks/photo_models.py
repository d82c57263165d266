"""Writes the benchmark's 224 px models to ROBEVAL_PRETRAINED. It needs timm and onnxscript.

python -m tests.benchmarks.photo_models
"""

import numpy as np
import timm
import torch
import torch.nn.functional as F

from tests.benchmarks.cases import CORPUS, PRETRAINED, STEEL_TEST_IMAGES

IMAGENET = {
    "resnet18": "resnet18.a1_in1k",
    "resnet50": "resnet50.a1_in1k",
    "vit_tiny": "vit_tiny_patch16_224.augreg_in21k_ft_in1k",
}
_EPOCHS, _BATCH = 4, 20


def fine_tuned_on_steel():
    with np.load(CORPUS / "data/steel_360.npz") as file:
        images, labels = (torch.tensor(file[key][STEEL_TEST_IMAGES:]) for key in ("images", "labels"))
    pixels = F.interpolate(images.permute(0, 3, 1, 2) / 255, 224, mode="bilinear").expand(-1, 3, -1, -1)
    inputs = (pixels - 0.5) / 0.5
    torch.manual_seed(0)
    model = timm.create_model(IMAGENET["resnet18"], pretrained=True, num_classes=6)
    optimiser = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 2e-3, total_steps=_EPOCHS * len(inputs) // _BATCH)
    for _ in range(_EPOCHS):
        for batch in torch.randperm(len(inputs)).split(_BATCH):
            optimiser.zero_grad()
            F.cross_entropy(model(inputs[batch]), labels[batch]).backward()
            optimiser.step()
            schedule.step()
    return model


def export(model, name):
    example, shapes = (torch.zeros(2, 3, 224, 224),), ({0: "batch"},)
    torch.onnx.export(model.eval(), example, PRETRAINED / f"{name}.onnx", dynamic_shapes=shapes, external_data=False)


if __name__ == "__main__":
    PRETRAINED.mkdir(exist_ok=True)
    for name, published in IMAGENET.items():
        export(timm.create_model(published, pretrained=True), name)
    export(fine_tuned_on_steel(), "steel")
