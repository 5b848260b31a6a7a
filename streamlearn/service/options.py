"""The keyword arguments that several methods share. Each means what the command line's option of that name does."""

from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta
from typing import Any, TypedDict

from streamlearn.sources.options import Options


class ModelOptions(TypedDict, total=False):
    weight: str | None
    trials: str | None
    exposure: str | None
    time: str | None
    half_life: str | float | None


class QueryOptions(TypedDict, total=False):
    at: int | None
    since: str | float | datetime | timedelta | None
    until: str | float | datetime | None
    prior: str | None
    level: float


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
    return Options(
        **{**given, "missing": tuple(map(str, [missing] if isinstance(missing, str | int | float) else missing))}
    )
