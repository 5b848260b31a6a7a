"""One request for each operation. `Database` builds it, the client sends it, and the daemon's route validates it.

Each field means what the command line's option of that name does. Requests are dataclasses, so a call from Python pays
for validation only if it gives a query's options.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields
from datetime import datetime, timedelta
from functools import cache
from typing import Annotated, Any, ClassVar, Literal, TypedDict, TypeVar

from pydantic import (
    BeforeValidator,
    ConfigDict,
    Field,
    Strict,
    StrictBool,
    StrictFloat,
    StrictInt,
    TypeAdapter,
    ValidationError,
)
from pydantic.json_schema import SkipJsonSchema

from streamlearn.errors import QueryError, invalid_option
from streamlearn.families import FAMILIES
from streamlearn.plots.chart import Kind
from streamlearn.readable import from_percentage
from streamlearn.sources.options import Options

Item = TypeVar("Item")
Items = Annotated[list[Item], Field(fail_fast=True)]  # The faults of all items would take too much memory.
Text = Annotated[str, Field(strict=True, min_length=0)]  # With a constraint, pydantic refuses half a character.
Value = Text | StrictBool | StrictInt | StrictFloat | None
KeyName = Value | dict[Text, Value]
Point = Mapping[Text, Value]
Time = Text | StrictFloat | SkipJsonSchema[Annotated[datetime, Strict()]]
Margin = Annotated[
    Text | StrictFloat | None, Field(description="Also decide once no key can be this much better, such as 1%.")
]
Split = Annotated[
    Text | Mapping[Text, StrictFloat] | None,
    Field(description="Check the traffic against these shares, such as a=50,b=50 or equal."),
]
Level = Annotated[StrictFloat, BeforeValidator(from_percentage, json_schema_input_type=float | str)]
Duration = SkipJsonSchema[Annotated[timedelta, Strict()]]


class ModelOptions(TypedDict, total=False):
    weight: str | None
    trials: str | None
    exposure: str | None
    time: str | None
    half_life: str | float | None
    where: str | None
    let: Mapping[str, str] | None
    unit: str | None
    start: str | None
    horizon: str | timedelta | None


class QueryOptions(TypedDict, total=False):
    at: int | None
    since: str | float | datetime | timedelta | None
    until: str | float | datetime | None
    prior: str | None
    level: float | str


class ReadingOptions(TypedDict, total=False):
    format: str | None
    encoding: str | None
    missing: str | Iterable[str]
    separator: str | None
    decimal: str | None
    time_format: str | None
    timezone: str | None


class PredictOptions(QueryOptions, ReadingOptions):
    pass


def reading_options(given: Mapping[str, Any]) -> Options:
    missing = given.get("missing", ())
    if isinstance(missing, str | int | float):
        missing = [missing]
    return Options(**{**given, "missing": tuple(map(str, missing))})


def query_options(given: Mapping[str, Any]) -> dict[str, Any]:
    """Check the keyword arguments that all queries take, and convert them to their types.

    >>> query_options({"at": "7"})
    {'at': 7}
    """
    if not given:
        return {}
    request = checked(QueryRequest, **given)
    return {name: getattr(request, name) for name in given}


def checked(kind: Any, /, **given: Any) -> Any:
    """Make a request of a Python caller's arguments, which are converted to their types."""
    try:
        return adapter(kind).validate_python(given, strict=False)
    except ValidationError as error:
        raise QueryError(invalid_option(error.errors())) from None


@cache
def adapter(kind: type) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


class Request:
    __pydantic_config__ = ConfigDict(extra="forbid")


@dataclass(kw_only=True)
class QueryRequest(Request):
    """These are the options of every query."""

    at: Annotated[StrictInt | None, Field(description="Answer as of this position of the log; 0 is the prior.")] = None
    since: Annotated[
        Time | Duration | None, Field(description="Use only events from this time on; 30d counts back from the end.")
    ] = None
    until: Annotated[Time | None, Field(description="Use only events before this time.")] = None
    prior: Annotated[Text | None, Field(description="Answer under this prior instead of the model's own.")] = None
    level: Annotated[Level, Field(description="Intervals hold this probability, such as 0.9 or 90%.")] = 0.95

    @property
    def names_keys(self) -> bool:
        """Whether it lists the keys that it is about, so that it need not know which keys the model has."""
        return False

    @property
    def writes(self) -> bool:
        """Whether it appends to the stream, so that a retry needs an idempotency key."""
        return False

    def options(self) -> dict[str, Any]:
        """Return the options that it shares with every query, to ask another one with."""
        return {option.name: getattr(self, option.name) for option in fields(QueryRequest)}


@dataclass(kw_only=True)
class PredictRequest(QueryRequest):
    """This asks for a prediction at each input, or without inputs for one for each key."""

    inputs: Items[dict[str, Any]] | None = None


@dataclass(kw_only=True)
class PointRequest(QueryRequest):
    """This is a query whose one input holds part of a key, and a regression's inputs."""

    route: ClassVar[str]  # It is posted to /models/{name}/{route}.

    inputs: Annotated[list[Point], Field(max_length=1)] = field(default_factory=list)

    @property
    def values(self) -> Mapping[str, Any]:
        return self.inputs[0] if self.inputs else {}


@dataclass(kw_only=True)
class PredictAtRequest(PointRequest):
    """This asks for a prediction at one point, for each key that the point matches."""

    route = "predict_at"


@dataclass(kw_only=True)
class PosteriorRequest(PointRequest):
    """This asks for the posterior of each key that matches."""

    route = "posterior"

    matrix: Annotated[StrictBool, Field(description="Add a regression's S⁻¹ and S.")] = False
    top: Annotated[StrictInt | None, Field(description="Answer for so many keys, those with the most events.")] = None


@dataclass(kw_only=True)
class CompareRequest(PointRequest):
    """This asks which of the matching keys is best."""

    route = "compare"

    minimize: StrictBool = False
    against: Annotated[KeyName, Field(description="Give each key's lift over this control.")] = None
    within: Annotated[Text | list[Text], Field(description="Compare apart for each value of these key fields.")] = (
        field(default_factory=list)
    )
    margin: Margin = None
    split: Split = None


@dataclass(kw_only=True)
class ReportRequest(PointRequest):
    """This asks for every metric of an experiment. Unlike the other queries, it is posted to a stream."""

    route = "report"

    against: Annotated[Point, Field(description="The control, by one key field.", examples=[{"variant": "a"}])]
    minimize: Annotated[Items[Text], Field(description="Lower outcomes are better in these models.")] = field(
        default_factory=list
    )
    margin: Margin = None
    split: Split = None


@dataclass(kw_only=True)
class ChooseRequest(PointRequest):
    """This asks for a Thompson draw among the matching keys."""

    route = "choose"

    minimize: StrictBool = False
    seed: StrictInt | None = None
    among: Annotated[
        Text | Items[KeyName] | None, Field(description="These keys are eligible, and need have no events yet.")
    ] = None
    top: StrictInt = 1
    log: Annotated[StrictBool, Field(description="Append each choice to the stream, and give its `decision`.")] = False
    explore: Annotated[
        StrictFloat | None,
        Field(description="Choose uniformly with this chance: by default 0.02 with `log`, or else 0."),
    ] = None

    @property
    def names_keys(self) -> bool:
        return self.among is not None

    @property
    def writes(self) -> bool:
        return self.log


@dataclass(kw_only=True)
class EvaluateRequest(PointRequest):
    """This asks how well a model predicts events that it has not seen, and what a policy would have earned."""

    route = "evaluate"

    next: Annotated[
        StrictInt | None, Field(description="Score so many events after `at` with the posterior there.")
    ] = None
    policy: Annotated[
        Text | None, Field(description="Estimate what this policy would have earned: best, thompson or uniform.")
    ] = None
    propensity: Annotated[
        Text | None, Field(description="This field holds each logged key's probability; by default, `propensity`.")
    ] = None
    minimize: Annotated[StrictBool, Field(description="The policy seeks lower outcomes.")] = False


@dataclass(kw_only=True)
class ScoresRequest(EvaluateRequest):
    """This asks for each event's prediction and scores as a file."""

    format: Literal["jsonl", "csv", "tsv", "parquet"] = "jsonl"


@dataclass(kw_only=True)
class ChangesRequest(PointRequest):
    """This asks where the matching keys have changed."""

    route = "changes"


@dataclass(kw_only=True)
class SelectRequest(PointRequest):
    """This asks for the evidence of each polynomial order."""

    route = "select"


@dataclass(kw_only=True)
class ChartRequest(PointRequest):
    """This asks for what `plot` draws, as data."""

    route = "chart"

    kind: Annotated[Kind | None, Field(description="By default it is the one that suits the model best.")] = None
    top: Annotated[StrictInt | None, Field(description="Draw only so many keys.")] = None
    minimize: StrictBool = False


@dataclass(kw_only=True)
class CreateRequest(Request):
    """This defines a model."""

    name: Annotated[str, Field(examples=["cats"])]
    family: Annotated[str, Field(json_schema_extra=lambda schema: schema.update(enum=list(FAMILIES)))]
    formula: Annotated[str, Field(examples=["retained"])]
    by: str | list[str] = field(default_factory=list)
    prior: str | None = None
    stream: str | None = None
    id: str | None = None
    weight: str | None = None
    trials: str | None = None
    exposure: str | None = None
    time: str | None = None
    half_life: str | StrictFloat | None = None
    where: str | None = None
    let: dict[str, str] | None = None
    unit: str | None = None
    start: str | None = None
    horizon: str | None = None
    replace: bool = False


@dataclass(kw_only=True)
class RenameRequest(Request):
    """This gives a model or a stream a new name."""

    old: str
    new: str
    stream: bool = False


@dataclass(kw_only=True)
class RetractRequest(Request):
    """This voids events by their positions or their ids."""

    positions: list[StrictInt] = field(default_factory=list)
    ids: Items[Value] = field(default_factory=list)


@dataclass(kw_only=True)
class EraseRequest(Request):
    """This removes for good the events in which each of these fields has its value, or one of its values."""

    values: Annotated[dict[Text, Value | Items[Value]], Field(examples=[{"email": "ann@example.com"}])]
    dry_run: Annotated[StrictBool, Field(description="Say what would go, and change nothing.")] = False


@dataclass(kw_only=True)
class ExpireRequest(Request):
    """This replaces the old part of a log with a checkpoint. One of `before`, `keep` and `at` says how much."""

    before: Annotated[Time | None, Field(description="Expire the entries that arrived before this time.")] = None
    keep: Annotated[Text | Duration | None, Field(description="Expire those older than this, such as 90d.")] = None
    at: Annotated[StrictInt | None, Field(description="Expire those up to this position.")] = None
    dry_run: Annotated[StrictBool, Field(description="Say what would go, and change nothing.")] = False


@dataclass(kw_only=True)
class CompactRequest(Request):
    """This compresses the log of one stream, or of all."""

    stream: str | None = None


@dataclass(kw_only=True)
class RetryRequest(Request):
    """This reads the kept rejects again, under these options."""

    encoding: str | None = None
    missing: list[str] = field(default_factory=list)
    separator: str | None = None
    decimal: str | None = None
    time_format: str | None = None
    timezone: str | None = None


@dataclass(kw_only=True)
class ReplayRequest(Request):
    """This refolds a stream's log."""

    rebuild: Annotated[StrictBool, Field(description="Replace the snapshots with the refolded ones.")] = False


@dataclass(kw_only=True)
class ExportRequest(Request):
    """This asks for a stream's events as a file."""

    format: Literal["jsonl", "csv", "tsv", "parquet"] = "jsonl"


@dataclass(kw_only=True)
class PublishRequest(Request):
    """This publishes the posteriors of the named models, or of all."""

    names: list[str] = field(default_factory=list)
    level: Annotated[StrictFloat | Text | None, Field(description="By default it is the same as last time.")] = None
    again: Annotated[StrictBool, Field(description="Also write the models that have not moved on.")] = False
