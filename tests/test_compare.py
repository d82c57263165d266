from pathlib import Path

import robeval
from tests import builders
from tests.builders import SAMPLE, SAMPLE_SCRIPT


def test_the_samples_differ_and_changes_are_paired(cli):
    result = cli("compare", "--limit", 150, "--linf", "8/255", "--pairs", 9, "--out", "both", "--json").json
    before, after = (builders.survivors(robeval.Run(run["run"]), "linf:8/255") for run in result["models"].values())
    change = result["changes"]["fashion_cnn_hardened.onnx"]["linf:8/255"]
    assert (change["newly_broken"], change["fixed"]) == ((before & ~after).sum(), (after & ~before).sum())
    assert change["low"] > 0 and "is better than" in Path("both/report.html").read_text()
    assert cli("report", "both").status == 0


def test_a_lucky_search_is_no_difference(small):
    options = {"data": "small.npz", "scale": 1, "pixels": 3, "method": "sparse-rs:queries=40"}
    runs = [robeval.attack(model, seed=seed, **options) for seed, model in enumerate([SAMPLE, SAMPLE_SCRIPT])]
    assert (builders.survivors(runs[0], "pixels:3") != builders.survivors(runs[1], "pixels:3")).any()
    compared = robeval.compare(*runs)
    assert compared.tables["changed_images"].empty and not compared.notes
    assert robeval.Run(runs[0].folder).metrics == runs[0].metrics


def test_runs_of_other_images_are_refused(cli, refused, small):
    for limit in (20, 30):
        cli("interpolate", *small, "--pairs", 2, "--limit", limit, "--out", limit)
    refused("other data", "compare", 20, 30)
    refused("at least two", "compare", 20)
