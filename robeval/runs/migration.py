"""Reads schema 1 as schema 2. Files are never changed by being read.

A run of schema 1 holds all of its images, in order. One of schema 2 holds those of its finished blocks, so each of its
tables numbers its images, and says what it needs to know of them.
"""

from typing import Any

import numpy as np

from robeval.runs.files import Shard
from robeval.spec.threats import Threat

SCHEMA = 2


def upgraded_record(document: dict[str, Any]) -> dict[str, Any]:
    if document["schema"] == 1 and "runs" not in document:
        total = document["data"]["images"]
        done = 0 if document["status"] == "incomplete" else total
        document = document | {"coverage": {"images": {"done": done, "total": total}}}
    return document | {"schema": SCHEMA}


def upgraded_shard(shard: Shard) -> Shard:
    """By its columns, since a comparison adds new shards to its copy of an old run."""
    if "norm" in shard.get("found", {}):
        shard["found"]["kind"] = shard["found"].pop("norm")
    return shard


def upgraded_facts(facts: Shard) -> Shard:
    """Of all the shards, joined."""
    if "image" in (images := facts["images"]):
        return facts
    images["image"] = np.arange(len(images["id"]))
    if pairs := facts.get("pairs"):
        pairs |= {f"{end}_{key}": images[key][pairs[end]] for end in ("first", "second") for key in ("id", "label")}
    if features := facts.get("features"):
        features["label"] = images["label"][features["image"]]
    return facts


def upgraded_baseline(stored: dict[str, Any]) -> dict[str, Any]:
    """Schema 1 has a flag for each image and threat. An image broke by the least budget at which it did not hold."""
    if stored["schema"] != 1:
        return stored
    labels, curves = np.array(stored["labels"]), dict[str, Any]()
    unbroken = np.where(labels == stored["predictions"], np.inf, 0)
    for name, flags in stored["held"].items():
        curve_name, _, spelling = name.rpartition(":")
        budget = Threat.parse(f"{curve_name.rpartition('/')[2]}:{spelling}").budget
        curve = curves.setdefault(curve_name, {"broken_at": unbroken, "searched_to": 0 * labels})
        curve["broken_at"] = np.minimum(curve["broken_at"], [np.inf if flag == "1" else budget for flag in flags])
        curve["searched_to"] = np.maximum(curve["searched_to"], budget)
    if pairs := stored["pairs"]:
        pairs = pairs | {f"{end}_label": labels[pairs[end]] for end in ("first", "second")}
    return stored | {"schema": SCHEMA, "images": np.arange(len(labels)), "curves": curves, "pairs": pairs}
