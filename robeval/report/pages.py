"""`report.html`. It is written apart from its plots, so that a new verdict need not draw them again."""

import base64
import json
from pathlib import Path
from typing import Any

import jinja2

from robeval.report import wording
from robeval.runs import views
from robeval.runs.commands import command_line
from robeval.runs.files import write_atomically
from robeval.runs.record import VERDICT
from robeval.runs.run import Run
from robeval.spec.text import printable

PAGE = "report.html"
_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("robeval.report"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def write_run_page(run: Run, plots: list[str]) -> None:
    verdict = run.folder / VERDICT
    write_page(
        run.folder,
        "run.html",
        plots,
        run=run,
        wording=wording,
        verdict=json.loads(verdict.read_text(encoding="utf-8")) if verdict.exists() else None,
        command=command_line(run.info),
        recipe=run.recipe.in_words(),
    )


def renew_run_page(run: Run) -> None:
    """With the plots that the folder has."""
    write_run_page(run, [path.stem for path in (run.folder / "plots").glob("*.png")])


def write_page(folder: Path, template: str, plots: list[str], **context: Any) -> None:
    """The plots go in as data URLs, so that the page is one file."""
    contents = {name: (folder / "plots" / f"{name}.png").read_bytes() for name in plots}
    urls = {name: "data:image/png;base64," + base64.b64encode(content).decode() for name, content in contents.items()}
    page = _TEMPLATES.get_template(template).render(views=views, plots=urls, **context)
    write_atomically(folder / PAGE, printable(page))
