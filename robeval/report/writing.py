"""Writes the tables, the plots and the page of a run or a comparison."""

import base64
import json
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd
from matplotlib.figure import Figure

from robeval.report import attack_plots, feature_plots, galleries, sweep_plots, wording
from robeval.report.style import as_png, plotting
from robeval.runs import views
from robeval.runs.commands import command_line
from robeval.runs.comparison import Comparison
from robeval.runs.files import write_atomically
from robeval.runs.gate import VERDICT
from robeval.runs.metrics import Metric
from robeval.runs.run import Run
from robeval.spec.recipes import Recipe
from robeval.spec.text import printable

_GALLERIES = 6
_PAGES = jinja2.Environment(
    loader=jinja2.PackageLoader("robeval.report"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def write_run(run: Run) -> None:
    _write_tables(run.folder, run.tables)
    threats, figures = run.plan.threats, dict[str, Figure | None]()
    with plotting():
        if threats:
            figures["accuracy"] = attack_plots.accuracy_against_budget(attack_plots.method_curves(run))
        for threat in threats[:: max(1, -(-len(threats) // _GALLERIES))]:
            figures[f"examples-{threat.slug}"] = galleries.gallery(run, threat)
        if run.plan.sweeps:
            figures |= {"paths": sweep_plots.worst_paths(run), "area-map": sweep_plots.area_map(run)}
        figures["features"] = feature_plots.feature_maps({run.record["model"]["name"]: run})
        plots = _write_plots(run.folder, figures, run)
    verdict = run.folder / VERDICT
    _write_page(
        run.folder,
        "run.html",
        run=run,
        plots=plots,
        wording=wording,
        verdict=json.loads(verdict.read_text(encoding="utf-8")) if verdict.exists() else None,
        command=command_line(run.record),
        recipe=Recipe.from_json(run.record["preprocessing"]).flags(),
    )


def write_comparison(compared: Comparison) -> None:
    for run in compared.runs.values():
        write_run(run)
    _write_tables(compared.folder, compared.tables)
    reference = compared.runs[compared.reference]
    threats = [*map(Metric, reference.plan.threats)]
    with plotting():
        figures = {"features": feature_plots.feature_maps(compared.runs)}
        if threats:
            curves = {name: (run, threats) for name, run in compared.runs.items()}
            figures["accuracy"] = attack_plots.accuracy_against_budget(curves)
        plots = _write_plots(compared.folder, figures, reference)
    _write_page(compared.folder, "comparison.html", compared=compared, plots=plots)


def _write_tables(folder: Path, tables: dict[str, pd.DataFrame]) -> None:
    for name, table in tables.items():
        inert = table.rename(columns=_inert)
        for place, dtype in enumerate(table.dtypes):
            if pd.api.types.is_string_dtype(dtype):
                inert.isetitem(place, table.iloc[:, place].map(_inert, na_action="ignore"))
        write_atomically(folder / "tables" / f"{name}.csv", inert.to_csv(index=False))


def _inert(text: Any) -> Any:
    """A spreadsheet would run a cell that starts like a formula."""
    return f"'{text}" if isinstance(text, str) and text.startswith(("=", "+", "-", "@", "\t", "\r")) else text


def _write_plots(folder: Path, figures: dict[str, Figure | None], run: Run) -> dict[str, str]:
    """Returns each as a data URL, so that the page is one file."""
    plots = {}
    for name, figure in figures.items():
        if figure is not None:
            if run.record["demonstration"]:
                figure.supxlabel("Demonstration on robeval's sample images", fontsize=8, color="grey")
            write_atomically(folder / "plots" / f"{name}.png", content := as_png(figure))
            plots[name] = "data:image/png;base64," + base64.b64encode(content).decode()
    return plots


def _write_page(folder: Path, template: str, **context: Any) -> None:
    write_atomically(folder / "report.html", printable(_PAGES.get_template(template).render(views=views, **context)))
