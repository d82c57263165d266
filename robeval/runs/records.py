"""The keys that `run.json` and `comparison.json` must have. A key with a default is one that older files lack."""

import json
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, ValidationError, field_validator

from robeval.spec.errors import InputError
from robeval.spec.plan import Plan
from robeval.spec.recipes import Recipe

SCHEMA = 1
RECORD, COMPARISON = "run.json", "comparison.json"


class _Keys(BaseModel):
    model_config = ConfigDict(extra="allow")


class _Model(_Keys):
    name: str
    path: str | None
    format: str
    sha256: str
    input: str
    shape: list[int]
    layout: str
    output: str
    size_is_guessed: bool = False
    head: str | None = None
    outputs: list[str] = []
    threshold: float | None


class _Data(_Keys):
    path: str | None
    table: str | None
    split: str | None
    label_column: str | None = None
    skip_missing: bool = False
    limit: int | None
    sha256: str
    images: int
    labels: Literal["given", "model"]


class _Check(BaseModel):
    name: str
    cause: str
    remedy: str
    severity: Literal["warning", "serious"]


class _Twin(_Keys):
    available: bool
    reason: str
    disagreement: float | None


class _Device(_Keys):
    model: str
    twin: str | None


class _Versions(_Keys):
    robeval: str


class _Preprocessing(_Keys):
    origin: str
    near_ties: list[dict[str, Any]]
    levels: int = 255


class _Run(_Keys):
    status: Literal["incomplete", "complete", "untrustworthy"]
    created: str
    demonstration: str | None
    model: _Model
    data: _Data
    classes: list[str]
    classes_stated: bool
    class_groups: list[str] | None = None
    geometry_stated: bool
    preprocessing: _Preprocessing
    plan: dict[str, Any]
    search_version: int = 1
    versions: _Versions
    device: _Device
    twin: _Twin | None = None
    checks: list[_Check]
    passes: list[dict[str, Any]]
    shards: list[str]
    shard_size: int
    workers: int = 1

    @field_validator("plan")
    @classmethod
    def _is_plan(cls, stored: dict[str, Any]) -> dict[str, Any]:
        if missing := Plan().to_json().keys() - stored.keys():
            raise KeyError(f"plan.{min(missing)}")
        Plan.from_json(stored)
        return stored

    @field_validator("preprocessing")
    @classmethod
    def _is_recipe(cls, stored: _Preprocessing) -> _Preprocessing:
        Recipe.from_json(stored.model_dump())
        return stored


class _Comparison(_Keys):
    runs: dict[str, str]
    notes: list[str]


def read_record(folder: Path, name: str = RECORD) -> dict[str, Any]:
    try:
        record = json.loads((folder / name).read_text(encoding="utf-8"))
        schema = record["schema"]
    except (OSError, ValueError, KeyError, TypeError):
        raise InputError(f"{folder} is not a robeval run: it has no readable {name}.") from None
    if schema != SCHEMA:
        raise InputError(f"{folder} has schema {schema}, and this robeval reads {SCHEMA}. Upgrade robeval.")
    try:
        return {"schema": schema} | (_Run if name == RECORD else _Comparison).model_validate(record).model_dump()
    except ValidationError as error:
        key = ".".join(map(str, error.errors()[0]["loc"]))
    except (KeyError, TypeError) as error:
        key = str(error.args[0])
    raise InputError(f"{folder / name} is damaged: '{key}' is missing or not valid. Measure the model again.")
