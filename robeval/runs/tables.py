"""The tables of a run."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from robeval.runs.metrics import INTERFERENCE, Metric

if TYPE_CHECKING:
    from robeval.runs.run import Run


def all_tables(run: "Run") -> dict[str, pd.DataFrame]:
    tables = {"metrics": _metrics(run), "images": _images(run), "classes": _classes(run)}
    if run.is_labelled:
        tables["confusion"] = _confusion(run)
    if run.plan.attacks:
        tables |= {"attacks": _attacks(run), "methods": _methods(run)}
    if run.plan.sweeps:
        tables |= {"pairs": _pairs(run), "sweeps": _sweeps(run), "intruders": _intruders(run)}
    if "features" in run.facts:
        tables |= _features(run)
    return tables


def _names(run: "Run", indices: Any) -> np.ndarray:
    """−1 is no class."""
    return np.array([*run.classes, ""], object)[np.asarray(indices, int)]


def _metrics(run: "Run") -> pd.DataFrame:
    rows = [{"metric": name, **values} for name, values in run.metrics.items()]
    return pd.DataFrame(rows, columns=["metric", "value", "count", "total", "low", "high"]).astype({"count": "Int64"})


def _images(run: "Run") -> pd.DataFrame:
    images = pd.DataFrame(run.facts["images"]).drop(columns="hash")
    return images.assign(**{"class": _names(run, images.label), "predicted_class": _names(run, images.prediction)})


def _classes(run: "Run") -> pd.DataFrame:
    outcomes = run.outcomes
    present, sizes = np.unique(outcomes.labels, return_counts=True)
    table = pd.DataFrame({"label": present, "class": _names(run, present), "images": sizes})
    if run.is_labelled:
        right, actual, predicted = (counts[present] for counts in outcomes.class_counts())
        others = pd.Series(sizes.sum() - actual).replace(0, np.nan)
        table["sensitivity"], table["specificity"] = right / actual, 1 - (predicted - right) / others
        table["f1"] = 2 * right / (actual + predicted)
    for metric in outcomes.available:
        if not metric.method and outcomes.flags(metric) is not None:
            estimates = pd.DataFrame([outcomes.estimate(metric, label) for label in present])
            for column, field in (("", "value"), ("_count", "hits"), ("_low", "low"), ("_high", "high")):
                table[f"{metric}{column}"] = estimates[field]
    return table


def _confusion(run: "Run") -> pd.DataFrame:
    """A row for each true class, and a column for each predicted one."""
    labels, predictions = run.facts["images"]["label"], run.facts["images"]["prediction"]
    met = np.union1d(labels, predictions)
    matrix = pd.crosstab(labels, predictions).reindex(columns=met, fill_value=0)
    table = pd.DataFrame(matrix.to_numpy(), columns=_names(run, met))
    table.insert(0, "true class", _names(run, matrix.index), allow_duplicates=True)
    return table


def _attacks(run: "Run") -> pd.DataFrame:
    images, parts = run.facts["images"], []
    columns = ["method", "adversarial_label", "distance", "survives_png", "example", "original"]
    found = pd.DataFrame(run.facts.get("found"), columns=columns)
    found = found.astype({"adversarial_label": "Int64", "survives_png": "boolean", "distance": float})
    if not run.plan.images:
        found["example"] = found["original"] = ""
    is_wrong = images["label"] != images["prediction"]
    for threat in run.plan.threats:
        best = run.findings(threat)
        status = np.where(is_wrong, "misclassified", np.where(best >= 0, "broken", "survived"))
        head = pd.DataFrame({"id": images["id"], "threat": str(threat), "label": images["label"], "status": status})
        parts.append(head.join(found.reindex(best).reset_index(drop=True)))
    table = pd.concat(parts, ignore_index=True)
    rivals = table.adversarial_label.fillna(-1)
    return table.assign(**{"class": _names(run, table.label), "adversarial_class": _names(run, rivals)})


def _methods(run: "Run") -> pd.DataFrame:
    images, searched, rows = run.facts["images"], pd.DataFrame(run.facts.get("searched")), []
    correct = int((images["label"] == images["prediction"]).sum())
    for threat in run.plan.threats:
        methods = [method for method, other in run.plan.attacks if other == threat]
        for method in [*methods, *[None] * (len(methods) > 1)]:
            best = run.findings(threat, method)
            broken = best[best >= 0]
            estimate = run.outcomes.estimate(Metric(threat, method))
            assert estimate is not None
            row = {"threat": str(threat), "method": str(method or "worst case"), **estimate.to_json()}
            row |= {"broken": len(broken), "success_rate": len(broken) / correct if correct else np.nan}
            row["broken_as_png"] = int(run.facts["found"]["survives_png"][broken].sum()) if len(broken) else 0
            for column in ("queries", "gradients") if len(searched) else ():
                own = (searched.threat == str(threat)) & (searched.method == str(method) if method else True)
                row[column] = int(searched[column][own].sum())
            rows.append(row)
    return pd.DataFrame(rows).rename(columns={"value": "robust_accuracy"})


def _pairs(run: "Run") -> pd.DataFrame:
    images, pairs = run.facts["images"], pd.DataFrame(run.facts["pairs"])
    for end in ("second", "first"):
        pairs.insert(1, f"{end}_class", _names(run, images["label"][pairs[end]]))
        pairs[end] = images["id"][pairs[end]]
    if len(run.classes) == 2:
        pairs[[*INTERFERENCE, "other_area"]] = np.nan
    ends = ["first", "second", "first_class", "second_class"]
    return pairs[["pair", *ends, *INTERFERENCE, "other_area", "label_changes"]]


def _sweeps(run: "Run") -> pd.DataFrame:
    """A row for each two classes."""
    pairs = _pairs(run)
    pairs["any_interference"] = (pairs.interference_share > 0).where(pairs.interference_share.notna()).astype(float)
    groups = pairs.groupby(["first_class", "second_class"], sort=False)
    means = groups[[*INTERFERENCE, "other_area", "any_interference", "label_changes"]].mean()
    return means.assign(pairs=groups.size()).sort_values("interference_area", ascending=False).reset_index()


def _intruders(run: "Run") -> pd.DataFrame:
    """Which classes intrude between which."""
    intrusions = pd.DataFrame(run.facts["intrusions"]).merge(_pairs(run), on="pair")
    intrusions["intruder"] = _names(run, intrusions.intruder)
    groups = intrusions.groupby(["first_class", "second_class", "intruder"])
    table = groups.agg(pairs=("area", "size"), mean_area=("area", "mean"), total=("area", "sum"))
    return table.sort_values("total", ascending=False).drop(columns="total").reset_index()


def _features(run: "Run") -> dict[str, pd.DataFrame]:
    features, closest = pd.DataFrame(run.facts["features"]), pd.DataFrame(run.facts["closest"])
    features["class"] = _names(run, run.facts["images"]["label"][features.image])
    totals = {"conformity": ("conformity", "mean"), "images": ("conformity", "size")}
    overall = features.groupby("layer", sort=False).agg(**totals).reset_index()
    by_class = features.groupby(["layer", "class"], sort=False).agg(**totals).reset_index()
    closest[["first_class", "second_class"]] = _names(run, closest[["first_class", "second_class"]])
    return {"layers": overall, "layer_classes": by_class, "closest_classes": closest}
