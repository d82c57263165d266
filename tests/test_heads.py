"""Which output holds the scores."""

import json
import tomllib
from pathlib import Path

import numpy as np
import pytest
import torch

import robeval
from tests import builders
from tests.builders import SAMPLE, node
from tests.exports import shipped

OTHER = np.random.default_rng(0).normal(size=(784, 12)).astype(np.float32)
BRANCH = [node("Identity", ["logits"], ["y"]), node("Flatten", ["pixels"], ["flat"])]


def with_output(name, nodes, weights=None):
    return builders.saved(builders.wrapped_sample(after=[*BRANCH, *nodes], weights=weights, outputs=(name, "y")))


def test_heads_that_disagree_need_a_choice_which_is_named_everywhere(cli, refused, small):
    model = with_output("logits_2", [node("MatMul", ["flat", "w"], ["logits_2"])], {"w": OTHER[:, :10]})
    work = model, *small[1:], "--scale", 1
    refused("--head logits_2 or --head y", "gate", *work, "--min", "accuracy=1%")
    refused("Did you mean logits_2?", "inspect", *work, "--head", "logit_2")
    result = cli("attack", *work, "--head", "y", "--linf", "2/255", "--out", "run", "--json")
    assert result.json["metrics"] == cli("attack", *small, "--linf", "2/255", "--json").json["metrics"]
    assert "from output 'y'" in result.err and json.loads(Path("run/run.json").read_text())["model"]["head"] == "y"
    assert "y: logits" in cli("inspect", *work, "--head", "y").out and "--head y" in Path("run/report.html").read_text()
    refused("differs in: input, head", "attack", *work, "--head", "logits_2", "--linf", "2/255", "--out", "run")
    assert tomllib.loads(robeval.init("run").read_text())["head"] == "y" and cli("gate").status == 0


def test_an_auxiliary_head_is_set_aside_and_named(fashion):
    model = with_output("aux_logits", [node("MatMul", ["flat", "w"], ["aux_logits"])], {"w": OTHER[:, :10]})
    found = robeval.inspect(model, data=fashion[0], labels=fashion[1], scale=1)
    assert found.record["model"]["head"] == "y" and [check.name for check in found.checks] == ["auxiliary-head"]
    assert robeval.inspect(model, data=fashion[0], scale=1, head="aux_logits").record["model"]["head"] == "aux_logits"


@pytest.mark.parametrize(
    ("name", "nodes"),
    [
        ("probabilities", [node("Softmax", ["logits"], ["probabilities"])]),
        ("z", [node("MatMul", ["flat", "w"], ["z"])]),
        ("top", [node("Softmax", ["logits"], ["p"]), node("ReduceMax", ["p"], ["top"], axes=[1])]),
        ("scores", [node("TopK", ["logits", "ten"], ["scores", "classes"])]),
    ],
)
def test_other_outputs_need_no_choice(name, nodes, fashion):
    options = {"data": fashion[0], "labels": fashion[1], "scale": 1}
    found = robeval.inspect(with_output(name, nodes, {"w": OTHER, "ten": [10]}), **options)
    assert found.accuracy == robeval.inspect(SAMPLE, **options).accuracy


def test_without_labels_outputs_of_two_sizes_need_a_choice_unless_one_is_named_as_features(fashion):
    with pytest.raises(robeval.InputError, match="--head z or --head y"):
        robeval.inspect(with_output("z", [node("MatMul", ["flat", "w"], ["z"])], {"w": OTHER}), data=fashion[0])
    model = with_output("embedding", [node("MatMul", ["flat", "w"], ["embedding"])], {"w": OTHER[:, :3]})
    assert robeval.inspect(model, data=fashion[0]).record["model"]["head"] == "y"


class Giving(torch.nn.Module):
    def __init__(self, outputs):
        super().__init__()
        self.model, self.outputs = builders.sample_module(), outputs

    def forward(self, x):
        return self.outputs(self.model(x))


RANKINGS = {
    "top 5, with their classes": lambda z: tuple(z.softmax(1).topk(5)),
    "all ten, sorted, alone": lambda z: z.topk(10).values,
    "top 3, renormalised": lambda z: z.topk(3).values.softmax(1),
    "gathered in order": lambda z: (z.gather(1, order := z.topk(4).indices), order),
    "a confidence and a label": lambda z: (z.softmax(1).amax(1), z.argmax(1)),
}


@pytest.mark.parametrize("form", ["ONNX", "TorchScript"])
@pytest.mark.parametrize("name", RANKINGS)
def test_sorted_scores_are_not_class_scores(name, form, refused, fashion):
    np.save("x.npy", fashion[0][:8])
    refused("highest scores, sorted", "attack", shipped(Giving(RANKINGS[name]), form), "--data", "x.npy", "--linf", 0.1)


def test_two_heads_of_two_classes_in_torchscript(fashion):
    path = shipped(Giving(lambda z: (z[:, :2], z[:, :2] + 0.05 * z[:, 2:4])), "TorchScript")
    with pytest.raises(robeval.InputError, match=r"--head output\.0 or --head output\.1"):
        robeval.inspect(path, data=fashion[0], scale=1)
    assert robeval.inspect(path, data=fashion[0], scale=1, head=1).record["model"]["head"] == "output.1"
    path = shipped(Giving(lambda z: (z[:, :2], z[:, :2].diff().sigmoid(), z[:, :2].softmax(1))), "TorchScript")
    assert robeval.inspect(path, data=fashion[0], scale=1).record["model"]["head"] == "output.0"


def test_a_label_that_does_not_follow_the_scores_needs_a_choice(fashion):
    options = {"data": fashion[0], "labels": fashion[1], "scale": 1}
    assert robeval.inspect(shipped(Giving(lambda z: (z, z.argmax(1) + 1)), "ONNX"), **options).accuracy.value > 0.8
    path = shipped(Giving(lambda z: (z, (z + 4 * torch.eye(10)[6]).argmax(1))), "TorchScript")
    with pytest.raises(robeval.InputError, match="looks like its label"):
        robeval.inspect(path, **options)
    assert robeval.inspect(path, head=0, **options).accuracy.value > 0.8
