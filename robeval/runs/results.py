"""The facts that a run folder holds, and the outcomes and metrics that follow from them."""

from functools import cached_property
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

from robeval.runs.files import Shard, join_shards, read_shard, rows_of
from robeval.runs.metrics import Metric, headline
from robeval.runs.migration import upgraded_facts, upgraded_shard
from robeval.runs.outcomes import PAIR_COLUMNS, Curve, Outcomes
from robeval.runs.record import Record, read_record
from robeval.runs.statistics import Estimate
from robeval.spec.errors import UntrustworthyError
from robeval.spec.methods import Method
from robeval.spec.threats import Threat


class Results:
    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder)
        self.info = info = read_record(self.folder, Record)
        self.plan, self.recipe, self.classes = info.plan, info.preprocessing.recipe, info.classes
        self.status, self.checks, self.is_labelled = info.status, info.checks, info.is_labelled

    @cached_property
    def facts(self) -> Shard:
        """The tables of the finished blocks. Those that speak of images give each one's `row` in `images`."""
        if not self.info.shards:
            raise self._incomplete()
        try:
            shards = (read_shard(self.folder / "shards" / f"{name}.npz") for name in self.info.shards)
            facts = upgraded_facts(join_shards(map(upgraded_shard, shards)))
        except (OSError, ValueError, EOFError, BadZipFile) as error:
            raise UntrustworthyError(f"{self.folder} is incomplete: a shard is missing or damaged ({error}).") from None
        for name, key in (("images", "image"), ("pairs", "pair")):
            if name in facts:
                facts[name] = rows_of(facts[name], facts[name][key].argsort())
        for table in (facts[name] for name in ("searched", "found") if name in facts):
            table["row"] = facts["images"]["image"].searchsorted(table["image"])
        return facts

    def require_complete(self) -> None:
        if self.status == "incomplete" or not self.facts:
            raise self._incomplete()

    def _incomplete(self) -> UntrustworthyError:
        return UntrustworthyError(f"{self.folder} is incomplete. Run its command again with --out {self.folder}")

    def findings(self, threat: Threat, method: Method | None = None) -> np.ndarray:
        """For each image, its best example within the budget as a place in `facts["found"]`, or −1."""
        best = np.full(len(self.facts["images"]["image"]), -1)
        if (found := self.facts.get("found")) is not None:
            places = np.flatnonzero(self._found_by(method, threat.kind) & threat.allows(found["distance"]))
            # Within a budget, one that can be saved is the best. A breaking point's is the least.
            is_second_best = ~found["survives_png"][places] & (not threat.is_open)
            places = places[np.lexsort((found["distance"][places], is_second_best))]
            rows, firsts = np.unique(found["row"][places], return_index=True)
            best[rows] = places[firsts]
        return best

    def picture(self, name: str) -> Path | None:
        """An example or an original, if it is still there."""
        path = self.folder / name
        return path if path.resolve().is_relative_to(self.folder.resolve()) and path.is_file() else None

    @cached_property
    def outcomes(self) -> Outcomes:
        images, pairs = self.facts["images"], self.facts.get("pairs")
        keys = dict.fromkeys((by, threat.kind) for method, threat in self.plan.attacks for by in (None, method))
        return Outcomes(
            self.classes,
            images["image"],
            images["label"],
            images["prediction"] if self.is_labelled else None,
            self.plan.attacks,
            {key: self._curve(*key) for key in keys},
            pairs and {column: pairs[column] for column in PAIR_COLUMNS},
        )

    def _curve(self, method: Method | None, kind: str) -> Curve:
        images = self.facts["images"]
        broken_at = np.where(images["label"] == images["prediction"], np.inf, 0)
        if found := self.facts.get("found"):
            own = self._found_by(method, kind)
            np.minimum.at(broken_at, found["row"][own], found["distance"][own])
        # An image that cannot fail needs no search.
        searched_to = np.where(self.plan.task(self.classes).can_fail(images["label"]), 0, np.inf)
        for attack in self.plan.attacks if "searched" in self.facts else ():
            if attack.threat.kind == kind and method in (None, attack.method):
                rows = self.facts["searched"]["row"][self.searched_by(*attack)]
                np.maximum.at(searched_to, rows, attack.threat.budget)
        return Curve(broken_at, searched_to)

    def _found_by(self, method: Method | None, kind: str) -> np.ndarray:
        found = self.facts["found"]
        return (found["kind"] == kind) & (method is None or found["method"] == str(method))

    def searched_by(self, method: Method, threat: Threat) -> np.ndarray:
        """A mask of `facts["searched"]`."""
        searched = self.facts["searched"]
        return (searched["method"] == str(method)) & (searched["threat"] == str(threat))

    @cached_property
    def estimates(self) -> dict[Metric, Estimate]:
        return headline(self.outcomes)

    @property
    def metrics(self) -> dict[str, dict[str, Any]]:
        return {str(metric): estimate.to_json() for metric, estimate in self.estimates.items()}
