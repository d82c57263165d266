"""The tables of a run."""

from typing import Any

import numpy as np
import pandas as pd

from robeval.runs.metrics import INTERFERENCE, RobustAccuracy, available
from robeval.runs.results import Results
from robeval.spec.threats import Threat

_INTERFERENCE = [metric.name for metric in INTERFERENCE]


def all_tables(run: Results) -> dict[str, pd.DataFrame]:
    tables = {"metrics": _metrics(run), "images": _images(run), "classes": _classes(run)}
    if run.is_labelled:
        tables["confusion"] = _confusion(run)
    if run.plan.threats:
        tables |= {"attacks": _attacks(run, run.plan.threats), "methods": _methods(run)}
    if run.plan.open_threats:
        names = {"threat": "kind", "distance": "breaking_point"}
        tables["breaking"] = breaking = _attacks(run, run.plan.open_threats).rename(columns=names)
        breaking.loc[breaking.status == "misclassified", "breaking_point"] = 0
    if "pairs" in run.facts:
        tables |= {"pairs": _pairs(run), "sweeps": _sweeps(run), "intruders": _intruders(run)}
    if "features" in run.facts:
        tables |= _features(run)
    return tables


def _names(run: Results, indices: Any) -> np.ndarray:
    """−1 is no class."""
    return np.array([*run.classes, ""], object)[np.asarray(indices, int)]


def _metrics(run: Results) -> pd.DataFrame:
    rows = [{"metric": name, **values} for name, values in run.metrics.items()]
    return pd.DataFrame(rows, columns=["metric", "value", "count", "total", "low", "high"]).astype({"count": "Int64"})


def _images(run: Results) -> pd.DataFrame:
    images = pd.DataFrame(run.facts["images"])[["id", "label", "prediction"]]
    return images.assign(**{"class": _names(run, images.label), "predicted_class": _names(run, images.prediction)})


def _classes(run: Results) -> pd.DataFrame:
    outcomes = run.outcomes
    present, sizes = np.unique(outcomes.labels, return_counts=True)
    table = pd.DataFrame({"label": present, "class": _names(run, present), "images": sizes})
    if run.is_labelled:
        right, actual, predicted = (counts[present] for counts in outcomes.class_counts())
        others = pd.Series(sizes.sum() - actual).replace(0, np.nan)
        table["sensitivity"], table["specificity"] = right / actual, 1 - (predicted - right) / others
        table["f1"] = 2 * right / (actual + predicted)
    for metric in available(outcomes):
        if not metric.names_method and metric.flags(outcomes) is not None:
            estimates = pd.DataFrame([metric.estimate(outcomes, label) for label in present])
            for column, field in (("", "value"), ("_count", "hits"), ("_low", "low"), ("_high", "high")):
                table[f"{metric}{column}"] = estimates[field]
    return table


def _confusion(run: Results) -> pd.DataFrame:
    """A row for each true class, and a column for each predicted one."""
    labels, predictions = run.facts["images"]["label"], run.facts["images"]["prediction"]
    met = np.union1d(labels, predictions)
    matrix = pd.crosstab(labels, predictions).reindex(columns=met, fill_value=0)
    table = pd.DataFrame(matrix.to_numpy(), columns=_names(run, met))
    table.insert(0, "true class", _names(run, matrix.index), allow_duplicates=True)
    return table


def _attacks(run: Results, threats: list[Threat]) -> pd.DataFrame:
    images, parts = run.facts["images"], []
    columns = ["method", "adversarial_label", "distance", "survives_png", "example", "original"]
    found = pd.DataFrame(run.facts.get("found"), columns=columns)
    found = found.astype({"adversarial_label": "Int64", "survives_png": "boolean", "distance": float})
    if not run.plan.images:
        found["example"] = found["original"] = ""
    for threat in threats:
        best, status = run.findings(threat), run.outcomes.statuses(threat)
        head = pd.DataFrame({"id": images["id"], "threat": str(threat), "label": images["label"], "status": status})
        parts.append(head.join(found.reindex(best).reset_index(drop=True)))
    table = pd.concat(parts, ignore_index=True)
    rivals = table.adversarial_label.fillna(-1)
    return table.assign(**{"class": _names(run, table.label), "adversarial_class": _names(run, rivals)})


def _methods(run: Results) -> pd.DataFrame:
    images, searched, rows = run.facts["images"], pd.DataFrame(run.facts.get("searched")), []
    correct = int((images["label"] == images["prediction"]).sum())
    for threat in run.plan.threats:
        methods = run.plan.methods_on(threat)
        for method in [*methods, None] if len(methods) > 1 else methods:
            best = run.findings(threat, method)
            broken = best[best >= 0]
            estimate = RobustAccuracy(threat, method).estimate(run.outcomes)
            assert estimate is not None
            row = {"threat": str(threat), "method": str(method or "worst case"), **estimate.to_json()}
            row |= {"broken": len(broken), "success_rate": len(broken) / correct if correct else np.nan}
            row["broken_as_png"] = int(run.facts["found"]["survives_png"][broken].sum()) if len(broken) else 0
            for column in ("queries", "gradients") if len(searched) else ():
                own = (searched.threat == str(threat)) & (searched.method == str(method) if method else True)
                row[column] = int(searched[column][own].sum())
            rows.append(row)
    return pd.DataFrame(rows).rename(columns={"value": "robust_accuracy"})


def _pairs(run: Results) -> pd.DataFrame:
    pairs = pd.DataFrame(run.facts["pairs"])
    for end in ("first", "second"):
        pairs[end], pairs[f"{end}_class"] = pairs[f"{end}_id"], _names(run, pairs[f"{end}_label"])
    if len(run.classes) == 2:
        pairs[[*_INTERFERENCE, "other_area"]] = np.nan
    ends = ["first", "second", "first_class", "second_class"]
    return pairs[["pair", *ends, *_INTERFERENCE, "other_area", "label_changes"]]


def _sweeps(run: Results) -> pd.DataFrame:
    """A row for each two classes."""
    pairs = _pairs(run)
    pairs["any_interference"] = (pairs.interference_share > 0).where(pairs.interference_share.notna()).astype(float)
    groups = pairs.groupby(["first_class", "second_class"], sort=False)
    means = groups[[*_INTERFERENCE, "other_area", "any_interference", "label_changes"]].mean()
    return means.assign(pairs=groups.size()).sort_values("interference_area", ascending=False).reset_index()


def _intruders(run: Results) -> pd.DataFrame:
    """Which classes intrude between which."""
    intrusions = pd.DataFrame(run.facts["intrusions"]).merge(_pairs(run), on="pair")
    intrusions["intruder"] = _names(run, intrusions.intruder)
    groups = intrusions.groupby(["first_class", "second_class", "intruder"])
    table = groups.agg(pairs=("area", "size"), mean_area=("area", "mean"), total=("area", "sum"))
    return table.sort_values("total", ascending=False).drop(columns="total").reset_index()


def _features(run: Results) -> dict[str, pd.DataFrame]:
    features, closest = pd.DataFrame(run.facts["features"]), pd.DataFrame(run.facts["closest"])
    features["class"] = _names(run, features.label)
    totals = {"conformity": ("conformity", "mean"), "images": ("conformity", "size")}
    overall = features.groupby("layer", sort=False).agg(**totals).reset_index()
    by_class = features.groupby(["layer", "class"], sort=False).agg(**totals).reset_index()
    closest[["first_class", "second_class"]] = _names(run, closest[["first_class", "second_class"]])
    return {"layers": overall, "layer_classes": by_class, "closest_classes": closest}
