import csv
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
from junitparser import JUnitXml

import robeval
from tests import builders

HOSTILE = ["<script>", "=1+1", "[red]", "$x^{$", "../a", "猫", "a|b", "_c_", "\x1b[2J", "&amp;"]


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(Path(path).read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.links += [value for name, value in attrs if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def test_class_names_stay_text(cli, small, monkeypatch):
    result = cli("evaluate", *small, "--classes", ",".join(HOSTILE), "--pixels", 3, "--pairs", 45, "--out", "a/run")
    page = Page("a/run/report.html")
    assert result.status == 0 and "\x1b" not in result.out + page.text and "script" not in page.tags
    assert all(name in result.out and name in page.text for name in HOSTILE if name.isprintable())
    assert page.links and all(link.startswith("data:") for link in page.links)
    for table in Path("a/run/tables").iterdir():
        assert not any(cell.startswith("=") for row in csv.reader(table.read_text().splitlines()) for cell in row)
    assert [path.name for path in Path("a").iterdir()] == ["run"]
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", "summary.md")
    cli("gate", "a/run", *(f"--min=pixels:3@{name}=99%" for name in HOSTILE), "--junit", "junit.xml")
    [suite] = JUnitXml.fromfile("junit.xml")
    assert [case.name for case in suite][:8] == [f"min pixels:3@{name}" for name in HOSTILE[:8]]
    assert not any(markup in Path("summary.md").read_text() for markup in ("<script", "[red]", "$x", "a|b", "_c_"))


def test_a_report_is_rebuilt_alike_and_in_order(cli, small):
    cli("evaluate", *small, "--pixels", 1, "--pairs", 9, "--out", "run")
    written = Path("run/report.html").read_text()
    for path in ("run/report.html", "small.npz"):
        Path(path).unlink()
    assert cli("report", "run").status == 0 and Path("run/report.html").read_text() == written
    parts = ["Verdict", "upper bounds", "Not tested", "be trusted", "against budget<", "Methods", "weakest classes"]
    places = [written.index(part) for part in (*parts, "Examples<", "Sweeps<", "How to reproduce")]
    assert places == sorted(places)


def test_a_thousand_classes_fit_in_five_megabytes():
    path, _, _, pixels, labels = builders.linear((3, 16, 16), 1000, 1500)
    run = robeval.evaluate(path, data=pixels, labels=labels, scale=1, method="fgsm", pairs=200)
    assert len(np.unique(labels)) > 500 and (run.folder / "report.html").stat().st_size < 5e6
