"""Every setting, once. The names are those of the flags, of `robeval.toml` and of the Python API."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    FiniteFloat,
    ValidationError,
    model_validator,
)

from robeval.spec import limits
from robeval.spec.durations import in_seconds
from robeval.spec.errors import InputError, suggest
from robeval.spec.methods import Method
from robeval.spec.recipes import CROPS, FILTERS, Reading
from robeval.spec.threats import KINDS, Threat

SHORT_FORMS = ("pixels", "linf", "l2")  # the kinds of threat that have a setting of their own


def _listed(value: Any) -> Any:
    """Lists may be typed as 1,5 or given as one bare value."""
    if isinstance(value, str):
        return [part.strip() for part in value.split(",") if part.strip()]
    return [value] if isinstance(value, int | float) else value


def _budgets(value: Any) -> list[str]:
    entries = value if isinstance(value, list | tuple) else [value]
    return [budget for entry in entries for budget in _listed(str(entry))]


def _size(value: Any) -> Any:
    sides = re.split("[x×,]", value.lower()) if isinstance(value, str) else _listed(value)
    return [*sides, *sides] if isinstance(sides, list | tuple) and len(sides) == 1 else sides


def _assignments(value: Any) -> Any:
    """Thresholds come as a table, or as METRIC=VALUE texts."""
    if isinstance(value, dict):
        return {metric: str(bound) for metric, bound in value.items()}
    table: dict[str, str] = {}
    for text in _many(value):
        metric, equals, bound = str(text).rpartition("=")
        if not equals:
            raise ValueError(f"write METRIC=VALUE, such as accuracy=90%, not '{text}'")
        if table.setdefault(metric.strip(), bound.strip()) != bound.strip():
            raise ValueError(f"{metric} is given twice")
    return table


def _many(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _rising(ends: tuple[float, float]) -> tuple[float, float]:
    if ends[0] >= ends[1]:
        raise ValueError("give the value of black, and then the greater one of white")
    return ends


def _word(value: Any) -> str:
    return str(value).strip().lower()


Word = BeforeValidator(_word)
Side = Annotated[int, Field(ge=1, le=limits.MODEL_SIDE)]
Positive = Annotated[FiniteFloat, Field(gt=0)]
Budgets = Annotated[list[str], BeforeValidator(_budgets)]
Bounds = Annotated[dict[str, str], BeforeValidator(_assignments)]
Hardware = Annotated[Literal["auto", "cpu", "cuda"], Word]


def given(options: dict[str, Any]) -> dict[str, Any]:
    """None stands for an option that was left out."""
    return {key: value for key, value in options.items() if value is not None}


class Checked(BaseModel):
    """Settings whose faults become one plain message."""

    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

    @classmethod
    def checked(cls, values: dict[str, Any], source: str = "") -> Self:
        try:
            return cls(**given(values))
        except ValidationError as error:
            fault = error.errors()[0]
            key = str(fault["loc"][0])
            if fault["type"] == "extra_forbidden":
                raise InputError(f"{source}There is no setting '{key}'.{suggest(key, cls.model_fields)}") from None
            name = key if source else "--" + key.replace("_", "-")
            if fault["type"] == "missing":
                raise InputError(f"{name} is needed.") from None
            reason = fault["msg"].removeprefix("Value error, ")
            raise InputError(f"{source}{name} cannot be {str(values.get(key))[:80]}: {reason}.") from None


class Settings(Checked):
    model: Any = None  # a path, or a torch.nn.Module
    trust_model: bool = False
    data: Any = None  # a path, or an array
    labels: Any = None  # a path, or an array
    classes: Any = None  # a path, a comma list, or a list
    label_column: str | None = None
    skip_missing: bool = False
    split: str | None = None
    limit: Annotated[int, Field(ge=1)] | None = None
    seed: Annotated[int, Field(ge=0)] = 0

    preprocess: Annotated[str, Word] | None = None
    scale: Positive | None = None
    mean: Annotated[tuple[FiniteFloat, ...], BeforeValidator(_listed), Field(min_length=1)] | None = None
    std: Annotated[tuple[Positive, ...], BeforeValidator(_listed), Field(min_length=1)] | None = None
    bgr: bool | None = None
    size: Annotated[tuple[Side, Side], BeforeValidator(_size)] | None = None
    resize: Annotated[str, Field(pattern=r"^(stretch|crop|[1-9]\d{0,3}(x[1-9]\d{0,3})?)$"), Word] | None = None
    resample: Annotated[Literal[FILTERS], Word] | None = None  # type: ignore[valid-type]
    crop_as: Annotated[Literal[CROPS], Word] | None = None  # type: ignore[valid-type]
    exif: bool | None = None
    frame: Annotated[int, Field(ge=1)] | None = None
    bits: Annotated[int, Field(ge=1, le=16)] | None = None
    window: Annotated[tuple[FiniteFloat, FiniteFloat], BeforeValidator(_listed), AfterValidator(_rising)] | None = None
    grey: bool | None = None
    layout: Annotated[Literal["nchw", "nhwc"], Word] | None = None
    head: str | None = None
    threshold: Annotated[float, Field(gt=0, lt=1)] | None = None

    pairs: Annotated[int, Field(ge=0, le=limits.PAIRS)] = 500
    per_class: Annotated[int, Field(ge=1)] | None = None
    steps: Annotated[int, Field(ge=2, le=limits.STEPS)] = 100
    pair: tuple[Path, Path] | None = None

    threat: Annotated[list[str], BeforeValidator(_many)] = []
    pixels: Budgets = []
    linf: Budgets = []
    l2: Budgets = []
    method: Annotated[list[str], BeforeValidator(_many), Field(min_length=1)] = ["auto"]
    target: str | None = None
    effort: Annotated[Literal["quick", "standard", "thorough"], Word] = "standard"
    layer: Annotated[list[str], BeforeValidator(_many)] = []

    min: Bounds = {}
    max: Bounds = {}
    max_drop: Bounds = {}
    confident: bool = False
    baseline: Path | None = None
    junit: Path | None = None

    time: Annotated[Positive, BeforeValidator(in_seconds)] | None = None
    out: Path | None = None
    images: bool | None = None
    device: Hardware = "auto"
    provider: Hardware = "auto"
    ray: str | None = None

    @model_validator(mode="after")
    def _refuse_bad_budgets_and_methods(self) -> Self:
        _ = self.threats, self.methods
        if self.bits and self.window:
            raise InputError("--bits and --window each say which values are black and white. Give one of them.")
        return self

    @property
    def threats(self) -> list[Threat]:
        """In order, and without repeats."""
        short = [f"{kind}:{budget}" for kind in SHORT_FORMS for budget in getattr(self, kind)]
        threats = {*map(Threat.parse, short), *(threat for text in self.threat for threat in Threat.parse_list(text))}
        for kind in KINDS:
            count = sum(threat.kind == kind for threat in threats)
            limits.require_within(count, limits.BUDGETS_PER_KIND, f"The number of {kind} budgets")
        return sorted(threats)

    @property
    def methods(self) -> list[Method]:
        return list(dict.fromkeys(Method.parse(text) for text in self.method))

    @property
    def reading(self) -> Reading:
        return Reading(self.exif is not False, self.frame, self.bits, self.window)

    def with_threats(self, threats: list[Threat]) -> Self:
        return self.model_copy(update={"threat": [*map(str, threats)], **{kind: [] for kind in SHORT_FORMS}})


def _shares(value: Any) -> Any:
    return sorted({str(entry).removesuffix("%") for entry in _listed(value)}, key=float)


class Hardening(Checked):
    output: Path
    test_data: Any = None
    test_labels: Any = None
    drop_max: bool = False
    pool: Annotated[list[str], BeforeValidator(_many)] = []
    drop: Annotated[int, Field(ge=1, le=16)] = 1
    conformity: bool = False
    conformity_weight: Positive = 0.3
    adversarial: str | None = None
    from_scratch: bool = False
    snapshots: Annotated[list[Annotated[int, Field(ge=1, le=100)]], BeforeValidator(_shares)] = []
    epochs: Annotated[int, Field(ge=1, le=10_000)] | None = None
    learning_rate: Annotated[Positive, Field(le=1)] = 0.02

    @property
    def threat(self) -> Threat | None:
        return Threat.parse(self.adversarial) if self.adversarial else None
