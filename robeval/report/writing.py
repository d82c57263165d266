"""Writes the tables, the plots and the page of a run or a comparison."""

from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from robeval.report import attack_plots, feature_plots, galleries, sweep_plots
from robeval.report.pages import write_page, write_run_page
from robeval.report.style import as_png, plotting
from robeval.runs.comparison import Comparison
from robeval.runs.files import write_atomically
from robeval.runs.metrics import metric_of
from robeval.runs.run import Run

_GALLERIES = 6


def write_run(run: Run) -> None:
    _write_tables(run.folder, run.tables)
    threats, figures = run.plan.threats or run.plan.open_threats, dict[str, Figure | None]()
    with plotting():
        if run.plan.attacks:
            figures["accuracy"] = attack_plots.accuracy_against_budget(run.plan, attack_plots.method_curves(run))
        for threat in threats[:: max(1, -(-len(threats) // _GALLERIES))]:
            figures[f"examples-{threat.slug}"] = galleries.gallery(run, threat)
        if run.plan.sweeps:
            figures |= {"paths": sweep_plots.worst_paths(run), "area-map": sweep_plots.area_map(run)}
        figures["features"] = feature_plots.feature_maps({run.info.model.name: run})
        plots = _write_plots(run.folder, figures, run)
    write_run_page(run, plots)


def write_comparison(compared: Comparison) -> None:
    for run in compared.runs.values():
        write_run(run)
    _write_tables(compared.folder, compared.tables)
    reference = compared.runs[compared.reference]
    threats = [*map(metric_of, reference.plan.threats + reference.plan.open_threats)]
    with plotting():
        figures = {"features": feature_plots.feature_maps(compared.runs)}
        if threats:
            curves = {name: (outcomes, threats) for name, outcomes in compared.outcomes.items()}
            figures["accuracy"] = attack_plots.accuracy_against_budget(reference.plan, curves)
        plots = _write_plots(compared.folder, figures, reference)
    write_page(compared.folder, "comparison.html", plots, compared=compared)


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


def _write_plots(folder: Path, figures: dict[str, Figure | None], run: Run) -> list[str]:
    """Returns the names of those that there are."""
    drawn = {name: figure for name, figure in figures.items() if figure is not None}
    for name, figure in drawn.items():
        if run.status == "incomplete":
            figure.supxlabel("Partial result of a run that was cut off", fontsize=8, color="grey")
        elif run.info.demonstration:
            figure.supxlabel("Demonstration on robeval's sample images", fontsize=8, color="grey")
        write_atomically(folder / "plots" / f"{name}.png", as_png(figure))
    return list(drawn)
