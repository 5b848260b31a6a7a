"""The bodies of requests and replies. They follow from the service's own models, so a new family needs no edit here."""

import json
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, Self, TypeVar, get_type_hints

from pydantic import BaseModel, ConfigDict, Field, create_model, model_validator

from streamlearn.errors import QueryError
from streamlearn.families import FAMILIES
from streamlearn.families.contract import Posterior, Prediction
from streamlearn.plots.chart import Kind
from streamlearn.server.access import Headers
from streamlearn.server.events import media_type
from streamlearn.server.problems import Refusal
from streamlearn.service import results, wire
from streamlearn.service.kinds import kinds, with_entries
from streamlearn.service.options import ModelOptions
from streamlearn.service.state.view import Ask

Item = TypeVar("Item")
Items = Annotated[list[Item], Field(fail_fast=True)]  # The faults of all items would take too much memory.
Value = str | bool | int | float | None
Named = Value | dict[str, Value]

_NO_SUCH_OPTION = 'there is no such option (a question takes a model\'s fields as {"inputs": [{FIELD: VALUE}]})'


class Question(Ask, frozen=True):
    """A query's options, as JSON has them."""

    model_config = ConfigDict(strict=True, defer_build=False)

    since: str | float | None = Field(None, description="Only events from this time on; 30d counts back from the end.")
    until: str | float | None = Field(None, description="Only events before this time.")


class PosteriorQuery(Question, frozen=True):
    model_config = ConfigDict(strict=False, extra="ignore")

    since: str | None = Field(None, description=Question.model_fields["since"].description)
    until: str | None = Field(None, description=Question.model_fields["until"].description)
    key: list[str] = Field([], description="FIELD=VALUE: only the keys that match.")
    matrix: bool = Field(False, description="Add a regression's S⁻¹ and S.")
    top: int | None = Field(None, description="Only so many keys, those with the most events.")


class PredictRequest(Question, frozen=True):
    inputs: Items[dict[str, Any]] | None = Field(
        None, description="One prediction for each; without, one for each key."
    )


class Decision(Question, frozen=True):
    inputs: list[dict[str, Value]] = Field([], max_length=1, description="Part of a key, and a regression's inputs.")

    @model_validator(mode="after")
    def _is_unicode(self) -> Self:
        """JSON can spell half a character."""
        json.dumps(vars(self), ensure_ascii=False).encode()
        return self


class PosteriorRequest(Decision, frozen=True):
    matrix: bool = Field(False, description=PosteriorQuery.model_fields["matrix"].description)
    top: int | None = Field(None, description=PosteriorQuery.model_fields["top"].description)


class RecordsRequest(Decision, frozen=True):
    inputs: list[dict[str, Value]] = Field([], description="One prediction for each.")


class RowsRequest(Question, frozen=True):
    points: wire.Columns | None = None
    malformed: list[int] = Field([], description="The rows that could not be parsed, and get no prediction.")
    as_table: bool = Field(False, description="Answer in `table`, and not in `predictions`.")


class CompareRequest(Decision, frozen=True):
    minimize: bool = False
    against: Named = Field(None, description="The control, over which each key's lift is given.")
    within: str | list[str] = Field([], description="Compare apart for each value of these key fields.")


class ChooseRequest(Decision, frozen=True):
    minimize: bool = False
    seed: int | None = None
    among: str | Items[Named] | None = Field(None, description="The eligible keys, which need have no events yet.")
    top: int = 1


class EvaluateRequest(Decision, frozen=True):
    next: int | None = Field(None, description="Score so many events after `at` with the posterior there.")


class ChartRequest(Decision, frozen=True):
    kind: Kind | None = Field(None, description="By default, the one that suits the model best.")
    top: int | None = Field(None, description="Draw only so many keys.")
    minimize: bool = False


# Each is a method of the Database and a route under /models/{name}/.
DECISIONS: dict[str, type[Decision]] = {
    "compare": CompareRequest,
    "choose": ChooseRequest,
    "evaluate": EvaluateRequest,
    "select": Decision,
    "chart": ChartRequest,
}


class RejectsQuery(BaseModel, extra="forbid"):
    limit: int = Field(100, ge=0, le=10_000)


class RetractRequest(BaseModel, extra="forbid", strict=True):
    positions: list[int] = []
    ids: Items[Value] = []


class ReplayRequest(BaseModel, extra="forbid", strict=True):
    rebuild: bool = Field(False, description="Replace the snapshots with the refolded ones.")


class ExportRequest(BaseModel, extra="forbid", strict=True):
    format: Literal["jsonl", "csv", "tsv", "parquet"] = "jsonl"


class PublishRequest(BaseModel, extra="forbid", strict=True):
    names: list[str] = Field([], description="The models; by default all.")
    level: float | None = Field(None, description="By default the same as last time.")
    again: bool = Field(False, description="Also those that have not moved on.")


# FastAPI warns on standard error of a body whose building is deferred.
class Lookup(wire.Lookup, frozen=True, defer_build=False):
    __doc__ = wire.Lookup.__doc__


class Parcel(wire.Parcel, frozen=True, defer_build=False):
    __doc__ = wire.Parcel.__doc__


class Ending(wire.Ending, frozen=True, defer_build=False):
    __doc__ = wire.Ending.__doc__


class Health(BaseModel):
    status: Literal["ok"]


Posteriors = with_entries(results.Posteriors, *kinds(Posterior))
Predictions = with_entries(results.Predictions, *kinds(Prediction))
RowsAnswered = with_entries(wire.RowsAnswered, *kinds(Prediction))

_options: dict[str, Any] = {name: (kind, None) for name, kind in get_type_hints(ModelOptions).items()}
NewModel = create_model(
    "NewModel",
    __config__=ConfigDict(extra="forbid", strict=True),
    name=(str, Field(examples=["cats"])),
    family=(str, Field(json_schema_extra={"enum": [*FAMILIES]})),
    formula=(str, Field(examples=["retained"])),
    by=(str | list[str], []),
    prior=(str | None, None),
    stream=(str | None, None),
    id=(str | None, None),
    **_options,
)


def require_json(headers: Headers) -> None:
    require_type(headers, "application/json")


def require_type(headers: Headers, kind: str) -> None:
    """A page on another origin cannot send such a type without asking first, and is then refused."""
    if media_type(headers.get(b"content-type", b""))[0] != kind:
        raise Refusal(415, f"Send the body with 'Content-Type: {kind}'.")


def invalid(problems: Sequence[Mapping[str, Any]]) -> QueryError:
    first = problems[0]
    if first["type"] == "json_invalid":
        return QueryError(f"The request is not valid JSON: {first['ctx']['error']}.")
    path, cause = first["loc"], _NO_SUCH_OPTION if first["type"] == "extra_forbidden" else first["msg"]
    if path[-1:] == ("str",):  # Text is only the first of the types that were tried.
        path, cause = path[:-1], "a value of this type has no meaning there"
    place = ".".join(str(part) for part in path if part not in ("body", "query"))
    return QueryError(f"The request is not valid{f' at {place}' if place else ''}: {cause}.")
