import tomllib
from pathlib import Path

import numpy as np
import pytest

import robeval
from robeval.spec.recipes import named_recipe
from tests import builders
from tests.builders import SAMPLE, SAMPLE_DATA, node


def expecting(scale, mean, std):
    """The sample model, behind nodes that undo a recipe."""
    before = [node("Mul", ["x", "gain"], ["a"]), node("Add", ["a", "shift"], ["pixels"])]
    weights = {"gain": np.float32(std / scale), "shift": np.float32(mean / scale)}
    return builders.saved(builders.wrapped_sample(before, weights=weights))


@pytest.mark.parametrize(("scale", "mean", "std"), [(1, 0, 1), (255, 0, 1), (1, 0.5, 0.5)])
def test_the_recipe_is_inferred(scale, mean, std):
    found = robeval.inspect(expecting(scale, mean, std), data=SAMPLE_DATA).record["preprocessing"]
    assert [found[key] for key in ("scale", "mean", "std", "origin")] == [scale, [mean], [std], "inferred"]


def test_a_clearly_better_recipe_is_reported():
    found = robeval.inspect(expecting(1, 0.5, 0.5), data=SAMPLE_DATA, scale=1)
    assert "--mean 0.5" in next(check.cause for check in found.checks if check.name == "better-preprocessing")


def test_compared_models_share_a_recipe_unless_another_is_clearly_better(fashion):
    def recipes(*models):
        compared = robeval.compare(*models, data=fashion[0], labels=fashion[1], linf=0, pairs=1)
        return [run.record["preprocessing"]["std"] for run in compared.runs.values()]

    signed = Path(expecting(1, 0.5, 0.5)).rename("signed.onnx")
    plain = Path(expecting(1, 0, 1)).rename("plain.onnx")
    # It standardises each image, so that every recipe is as good as any other.
    standardised = [node("InstanceNormalization", ["x", "std", "mean"], ["pixels"])]
    weights = {"std": np.float32([0.33]), "mean": np.float32([0.29])}
    indifferent = builders.saved(builders.wrapped_sample(standardised, weights=weights))
    assert recipes(indifferent, signed) == [[1], [0.5]]
    assert recipes(signed, indifferent, plain) == [[0.5], [0.5], [1]]


def test_the_imagenet_recipe_crops_only_for_a_square_input():
    assert [named_recipe("imagenet", 224, width).resize for width in (224, 320)] == ["256", "stretch"]


def test_near_chance_stops_and_says_what_was_tried(refused):
    refused("--scale 255", "inspect", expecting(1, 900, 1), "--data", SAMPLE_DATA)


def test_another_class_order_is_named_with_its_fix(cli, refused):
    with np.load(SAMPLE_DATA) as arrays:
        np.savez("data.npz", images=arrays["images"], labels=np.array([*"bacdefghji"])[arrays["labels"]])
    refused('--classes "b,a,c,d,e,f,g,h,j,i"', "inspect", SAMPLE, "--data", "data.npz")
    fixed = cli("inspect", SAMPLE, "--data", "data.npz", "--classes", "b,a,c,d,e,f,g,h,j,i", "--json")
    assert fixed.json["metrics"]["accuracy"]["value"] > 0.9


def test_init_writes_settings_that_later_commands_use(cli, refused, small):
    assert cli("init", expecting(255, 0, 1), *small[1:]).status == 0
    written = Path("robeval.toml").read_text()
    assert tomllib.loads(written)["scale"] == 255
    assert cli("inspect", "--json").json["preprocessing"]["origin"] == "stated"
    refused("does not overwrite", "init", "model.onnx")
    refused("another model", "inspect", SAMPLE)
    assert cli("inspect", SAMPLE, "--scale", 1, "--json").json["preprocessing"]["scale"] == 1
    Path("robeval.toml").write_text(written + "pixles = 3")
    refused("Did you mean pixels?", "inspect")


def test_paths_in_a_settings_file_are_relative_to_it(cli, small):
    Path("ci").mkdir()
    Path("ci/settings.toml").write_text(f'model = "{SAMPLE.as_posix()}"\ndata = "../small.npz"\nlimit = 20')
    assert cli("inspect", "--config", "ci/settings.toml", "--json").json["images"] == 20
    assert cli("inspect", "--config", "ci/settings.toml", "--limit", 30, "--json").json["images"] == 30
