"""`run.json` and `comparison.json`, typed. A field with a default is one that older files lack."""

import json
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field, PlainSerializer, PlainValidator, ValidationError

from robeval.runs.migration import SCHEMA, upgraded_record
from robeval.spec.checks import Check
from robeval.spec.errors import InputError
from robeval.spec.plan import Plan
from robeval.spec.recipes import Preprocessing

RECORD, COMPARISON, VERDICT = "run.json", "comparison.json", "verdict.json"


def _stored_as_json(kind: Any) -> PlainValidator:
    def parse(value: Any) -> Any:
        try:
            return value if isinstance(value, kind) else kind.from_json(value)
        except (KeyError, TypeError) as error:
            raise ValueError(error) from None

    return PlainValidator(parse)


_TO_JSON = PlainSerializer(lambda value: value.to_json())


class Part(BaseModel):
    model_config = ConfigDict(frozen=True, extra="allow")

    def changed(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)

    def to_json(self) -> dict[str, Any]:
        return self.model_dump(mode="json", by_alias=True)


class ModelInfo(Part):
    name: str
    path: str | None
    format: str
    sha256: str
    input: str
    shape: tuple[int, int, int]
    size_is_guessed: bool = False
    layout: str
    output: str
    head: str | None = None
    outputs: list[str] = []
    threshold: float | None


class DataInfo(Part):
    path: str | None
    table: str | None
    split: str | None
    label_column: str | None = None
    skip_missing: bool = False
    limit: int | None
    sha256: str
    images: int  # whether or not the run has reached them all
    classes: int = 0  # that have an image
    labels: Literal["given", "model"]


class TwinInfo(Part):
    available: bool
    reason: str  # why not
    disagreement: float | None
    size: int | None = None  # the values that a pass keeps for each image
    device: str = "cpu"
    gpu_fault: str = ""


class Devices(Part):
    model: str
    twin: str | None


class PassInfo(Part):
    method: str
    threat: str
    level: int
    images: int
    reason: str


class Coverage(Part):
    done: int
    total: int
    pace: float = 0  # seconds for each


class Document(Part):
    format_version: int = Field(default=SCHEMA, alias="schema")


class Record(Document):
    status: Literal["incomplete", "complete", "untrustworthy"]
    command: str
    created: str
    demonstration: str | None
    model: ModelInfo
    data: DataInfo
    classes: list[str]
    classes_stated: bool
    class_groups: list[str] | None = None
    geometry_stated: bool
    preprocessing: Annotated[Preprocessing, _stored_as_json(Preprocessing), _TO_JSON]
    plan: Annotated[Plan, _stored_as_json(Plan), _TO_JSON]
    search_version: int = 1
    versions: dict[str, str]
    device: Devices
    twin: TwinInfo | None = None
    checks: Annotated[list[Check], PlainSerializer(lambda checks: [check._asdict() for check in checks])]
    coverage: dict[str, Coverage]  # by the finished blocks: of the "images", the "pairs" and the images' "features"
    passes: list[PassInfo]
    shards: list[str]  # of the finished blocks
    shard_size: int
    workers: int = 1
    seconds: float = 0

    @property
    def is_labelled(self) -> bool:
        return self.data.labels == "given"

    @property
    def covers_all(self) -> bool:
        return all(part.done == part.total for part in self.coverage.values())


class ComparisonRecord(Document):
    runs: dict[str, str]  # the folder of each name
    notes: list[str]


Stored = TypeVar("Stored", Record, ComparisonRecord)


def file_name(kind: type[Document]) -> str:
    return RECORD if kind is Record else COMPARISON


def read_record(folder: Path, kind: type[Stored]) -> Stored:
    path = folder / file_name(kind)
    try:
        document = json.loads(path.read_text(encoding="utf-8"))
        schema = document["schema"]
    except (OSError, ValueError, KeyError, TypeError):
        raise InputError(f"{folder} is not a robeval run: it has no readable {path.name}.") from None
    if schema not in range(1, SCHEMA + 1):
        raise InputError(f"{folder} has schema {schema}, and this robeval reads up to {SCHEMA}. Upgrade robeval.")
    try:
        return kind.model_validate(upgraded_record(document))
    except ValidationError as error:
        key = ".".join(map(str, error.errors()[0]["loc"]))
    except (KeyError, TypeError) as error:
        key = str(error.args[0])
    raise InputError(f"{path} is damaged: '{key}' is missing or not valid. Measure the model again.")
