import json
import shutil
import tomllib
from pathlib import Path

import numpy as np
import pytest
from junitparser import JUnitXml

import robeval
from tests import builders
from tests.builders import SAMPLE, STORED, node


@pytest.fixture
def run():
    """A run of the sample model on 30 images, whose model and data are gone."""
    return shutil.copytree(STORED / "run", Path("run"))


def test_passing_and_failing(cli, run, monkeypatch):
    metrics = robeval.Run(run).metrics
    exact = f"pixels:1={metrics['pixels:1']['value']!r}"
    passed = cli("gate", run, "--min", exact, "--max", "interference_area=90")
    assert passed.status == 0 and passed.out.splitlines()[-1].startswith("Gate passed")
    assert cli("gate", run, "--min", exact, "--confident").status == 1
    assert cli("gate", run, "--min", "pixels:1@worst=30%").status == 1
    assert cli("gate", run, "--min", "accuracy@trouser=1").status == 0
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", "summary.md")
    failed = cli("gate", run, "--min", "accuracy=50%", "--min", "pixels:1=99%", "--junit", "junit.xml")
    assert failed.status == 1 and failed.out.splitlines()[-1].startswith("Gate failed")
    assert "fell on" in failed.out and "To see examples: robeval" in failed.out
    [suite] = JUnitXml.fromfile("junit.xml")
    assert [(case.name, case.is_passed) for case in suite] == [("min accuracy", True), ("min pixels:1", False)]
    assert "| FAILED | min pixels:1 |" in Path("summary.md").read_text()
    verdict = json.loads((run / "verdict.json").read_text())
    assert not verdict["passed"] and verdict["date"] and len(verdict["hashes"]["model"]) == 64


@pytest.mark.parametrize(
    ("words", "arguments"),
    [
        ("no thresholds", ""),
        ("Did you mean accuracy?", "--min acuracy=1%"),
        ("a rate such as", "--min accuracy=90"),
        ("would pass a worse model", "--max accuracy=90%"),
        ("was not measured", "--min pixels:7=1%"),
        ("was not measured with auto", "--min linf:2/255=1% --min l2:0.1=1%"),
        ("does not apply", "--min fgsm/pixels:1=1%"),
        ("no class 'hat'", "--min accuracy@hat=1%"),
        ("needs --baseline", "--max-drop accuracy=1%"),
        ("gates nothing by itself", "--min accuracy=1% --baseline run"),
        ("cannot change a saved run", "--min accuracy=1% --limit 3"),
        ("is not a run of", f"--min accuracy=1% --model {builders.SAMPLE_SCRIPT}"),
    ],
)
def test_refusals_on_a_saved_run(words, arguments, refused, run):
    refused(words, "gate", run, *arguments.split())


def test_refusals_on_a_model(cli, refused, small, fashion):
    least = "--min", "pixels:1=1%"
    refused("never uses the samples", "gate", *least)
    refused("never uses the samples", "gate", SAMPLE, *least)
    refused("targeted", "gate", *small, *least, "--target", 1)
    refused("smoke tests", "gate", *small, *least, "--effort", "quick")
    refused("robeval init", "gate", builders.SAMPLE_SCRIPT, *small[1:], *least)
    np.save("unlabelled.npy", fashion[0])
    refused("Unlabelled", "gate", SAMPLE, "--data", "unlabelled.npy", *least)
    np.savez("no-bags.npz", images=fashion[0][fashion[1] != 8], labels=fashion[1][fashion[1] != 8])
    for name in ("Bag", "worst"):
        refused("no images", "gate", SAMPLE, "--data", "no-bags.npz", "--min", f"accuracy@{name}=1%")
    cli("interpolate", "--pairs", 2, "--limit", 20, "--out", "demonstration")
    refused("demonstration", "gate", "demonstration", "--min", "accuracy=1%")
    path, _, _, pixels, labels = builders.linear(classes=2)
    np.savez("two.npz", images=pixels, labels=labels)
    refused("does not apply", "gate", path, "--data", "two.npz", "--scale", 1, "--max", "interference_area=9")


def test_a_weaker_method_must_be_named(cli, refused, small):
    assert cli("gate", *small, "--min", "fgsm/linf:2/255=10%", "--out", "weak").status == 0
    assert robeval.Run("weak").record["plan"]["attacks"] == [["fgsm", "linf:2/255"]]
    assert cli("gate", "weak", "--min", "fgsm/linf:4/510=10%", "--model", SAMPLE).status == 0
    refused("must name it", "gate", "weak", "--min", "linf:2/255=10%")


@pytest.mark.parametrize("fault", ["incomplete", "a lost shard", "a serious check"])
def test_a_doubtful_run_exits_with_3(fault, cli, run):
    record = json.loads((run / "run.json").read_text())
    if fault == "a lost shard":
        next((run / "shards").iterdir()).unlink()
    elif fault == "incomplete":
        record["status"] = fault
    else:
        record["checks"] = [{"name": "not-finite", "cause": "", "remedy": "", "severity": "serious"}]
    (run / "run.json").write_text(json.dumps(record))
    assert cli("gate", run, "--min", "accuracy=1%").status == 3


def test_a_drop_from_a_baseline(cli, refused, small):
    drop = "--max-drop", "linf:2/255=3%"
    assert cli("gate", *small, *drop, "--save-baseline", "baseline.json").status == 0
    against = *drop, "--baseline", "baseline.json"
    assert cli("gate", *small, *against).status == 0
    sharper = [node("Mul", ["x", "k"], ["a"]), node("Sin", ["a"], ["b"]), node("Mul", ["b", "c"], ["d"])]
    weights = {"k": np.float32(2 * np.pi * 255), "c": np.float32(0.05)}  # changes nothing on 8-bit images
    fragile = builders.saved(builders.wrapped_sample([*sharper, node("Add", ["x", "d"], ["pixels"])], weights=weights))
    result = cli("gate", fragile, *small[1:], "--scale", 1, *against, "--out", "fragile")
    assert result.status == 1 and "The baseline</h2>" in Path("fragile/report.html").read_text()
    refused("other data", "gate", *small, *against, "--limit", 30)
    refused("other effort", "gate", *small, *against, "--effort", "thorough")
    refused("other threats", "gate", *small, *against, "--min", "pixels:1=1%")
    refused("other methods", "gate", *small, *against, "--min", "fgsm/linf:2/255=1%")
    refused("not a baseline", "gate", *small, *drop, "--save-baseline", "small.npz")


def test_init_proposes_thresholds_that_the_run_meets(cli, run):
    assert cli("init", run).status == 0
    assert {"accuracy", "pixels:1"} <= set(tomllib.loads(Path("robeval.toml").read_text())["min"])
    assert cli("gate", run).status == 0


def test_a_default_gate_leaks_no_name_and_no_pixel(cli, fashion, monkeypatch):
    paths = builders.class_folders("images", *fashion, stem="SECRET")
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", "out/summary.md")
    Path("out").mkdir()
    arguments = "gate", SAMPLE, "--data", "images", "--min", "pixels:1=99%", "--max", "interference_area=1"
    results = [cli(*arguments, "--pairs", 9, "--junit", "out/junit.xml", "--out", "out/run")]
    results.append(cli(*arguments[:4], "--min", "accuracy=1%", "--save-baseline", "out/baseline.json", "--json"))
    paths[3].write_bytes(b"damaged")
    results.append(cli(*arguments, "--debug"))
    assert [result.status for result in results] == [1, 0, 2] and "SECRET" not in str(results)
    for file in filter(Path.is_file, Path("out").rglob("*")):
        assert b"SECRET" not in file.read_bytes().replace(b"\0", b""), file
    assert "strip" not in robeval.Run("out/run").facts["paths"]
    assert not list(Path("out/run").rglob("examples*")) and not Path("out/run/originals").exists()


def test_no_threshold_is_dropped(cli, refused, run):
    refused("in two spellings", "gate", run, "--min", "linf:2/255=99%", "--min", "LINF:4/510=1%")
    Path("robeval.toml").write_text('[min]\n"linf:2/255" = "99%"\n"linf:4/510" = "1%"\n')
    refused("in two spellings", "gate", run)
    Path("robeval.toml").write_text('[min]\n"linf:4/510" = "99%"\n')
    assert (cli("gate", run).status, cli("gate", run, "--min", "linf:2/255=1%").status) == (1, 0)

    first = "gate", run, "--min", "linf:2/255=1%", "--max-drop", "accuracy=1%", "--save-baseline", "baseline.json"
    refused("does not exist", *first, "--baseline", "baseline.json")
    result = cli(*first, "--junit", "junit.xml")
    assert result.status == 0 and "1 of 2 thresholds met, 1 not checked" in result.out
    assert [case.name for suite in JUnitXml.fromfile("junit.xml") for case in suite if case.is_skipped] == [
        "max-drop accuracy"
    ]


def test_methods_and_budgets_beside_thresholds_are_measured(cli, refused, small):
    result = cli(
        "gate", *small, "--min", "linf:2/255=1%", "--l2", 0.1, "--method", "fgsm", "--method", "auto", "--out", "a"
    )
    attacks = {tuple(attack) for attack in robeval.Run("a").record["plan"]["attacks"]}
    assert attacks == {(method, threat) for method in ("auto", "fgsm") for threat in ("linf:2/255", "l2:0.1")}
    assert result.status == 0 and "no threshold to meet: l2:0.1 is" in result.out
    refused("suits none", "gate", *small, "--min", "linf:2/255=1%", "--method", "jsma")


def is_green(folder):
    [suite] = JUnitXml.fromfile("junit.xml")
    page = Path(folder, "report.html")
    signs = [
        not suite.failures + suite.errors,
        Path(folder, "verdict.json").exists() and json.loads(Path(folder, "verdict.json").read_text())["passed"],
        page.exists() and "passed the gate" in page.read_text(),
    ]
    assert all(signs) or not any(signs), signs
    return all(signs)


@pytest.mark.parametrize(
    "fault", ["--min acuracy=1%", "--limit 0", "--bogus", "--limit 30", "--min accuracy=100%", "crash", "kill"]
)
def test_a_gate_that_does_not_pass_leaves_nothing_green(fault, cli, small, monkeypatch):
    work = "gate", *small, "--min", "macro_f1=1%", "--junit", "junit.xml", "--out", "run"
    assert cli(*work).status == 0 and is_green("run")
    seen = []

    def crash(*arguments, **keywords):
        seen.append(is_green("run"))  # as a kill would leave things
        raise MemoryError

    if fault in ("crash", "kill"):
        monkeypatch.setattr("robeval.setup.preparation.prepare_to_resume", crash)
    assert cli(*work, *fault.split() * fault.startswith("--")).status != 0
    assert not any(seen) and not is_green("run") and Path("run/report.html").exists()


def test_a_saved_runs_report_shows_its_latest_verdict_and_no_other_file_is_replaced(cli, run):
    cli("report", run)
    for bound, status in (("1%", 0), ("100%", 1), ("1%", 0), ("a lot", 2)):
        assert cli("gate", run, "--min", f"accuracy={bound}", "--junit", "junit.xml").status == status
        assert is_green(run) == (status == 0) and "data:image/png" in (run / "report.html").read_text()
    Path("notes.txt").write_text("mine")
    assert cli("gate", run, "--junit", "notes.txt").status == 2 and Path("notes.txt").read_text() == "mine"


def test_a_baseline_brings_its_seed_and_its_search_version(cli, refused, small):
    work = "gate", *small, "--limit", 40, "--max-drop", "pixels:3=0%"
    cli(*work, "--seed", 2, "--save-baseline", "baseline.json")
    against = *work, "--baseline", "baseline.json"
    assert cli(*against, "--out", "run").status == 0 and robeval.Run("run").plan.seed == 2
    refused("measured with --seed 2", *against, "--seed", 0)

    stored = json.loads(Path("baseline.json").read_text())
    for curve in stored["curves"].values():
        curve["broken_at"] = [None if budget else budget for budget in curve["broken_at"]]
    for is_older in (False, True):
        if is_older:
            del stored["search_version"]
        Path("baseline.json").write_text(json.dumps(stored))
        result = cli("gate", "run", "--max-drop", "pixels:3=0%", "--baseline", "baseline.json")
        assert result.status == 1 and ("stronger search" in result.out) == is_older


def key_paths(document):
    for key, value in document.items():
        yield (key,)
        yield from ((key, *path) for path in (key_paths(value) if isinstance(value, dict) else ()))


def test_a_record_without_a_key_is_named_or_does_not_need_it(cli, run):
    text = (run / "run.json").read_text()
    for *parents, key in key_paths(json.loads(text)):
        record = part = json.loads(text)
        for parent in parents:
            part = part[parent]
        del part[key]
        (run / "run.json").write_text(json.dumps(record))
        result = cli("gate", run, "--min", "accuracy=99%")
        assert result.status == 1 or (result.status == 2 and "run.json" in result.err), (parents, key, result.err)


@pytest.mark.parametrize("verb", ["gate", "compare", "harden"])
def test_no_refusal_leaks_a_name_when_images_are_off(verb, cli, fashion):
    names = [path.name for path in builders.class_folders("flat", fashion[0][:30], [""] * 30, stem="SECRET")]
    np.save("x.npy", fashion[0][:30])
    Path("labels.csv").write_text("\n".join(f"{name},{label}" for name, label in zip(names, fashion[1], strict=False)))
    Path("masks.csv").write_text("image,mask\n" + "\n".join(f"{name},{name[:-4]}_mask" for name in names))
    Path("long.csv").write_text("\n".join(f"{name},1" for name in [*names, "SECRET.png"]))
    Path("robeval.toml").write_text("images = false")
    work = {"gate": "--min accuracy=1%", "compare": str(SAMPLE), "harden": "--drop-max --output new.onnx"}[verb]
    for data in (
        "x.npy --labels labels.csv",
        "flat --labels labels.csv --classes labels.csv",
        "flat --labels masks.csv",
        "flat --labels long.csv",
    ):
        arguments = verb, SAMPLE, *work.split(), "--data", *data.split(), "--debug", "--json"
        private, public = cli(*arguments), cli(*arguments, "--images")
        assert private.status == public.status == 2 and "SECRET" not in str(private) and "SECRET" in public.err
