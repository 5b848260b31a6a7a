"""The keys that a decision is about."""

from collections.abc import Iterable, Mapping
from typing import Any

import polars as pl

from streamlearn.errors import QueryError
from streamlearn.model import answers
from streamlearn.model.spec import Spec
from streamlearn.model.statistics import Statistics

Named = str | int | float | Mapping[str, Any]  # A key, by the values of the key fields that a query leaves open

IMPROPER = "The events so far are too few or too alike for a proper posterior"


def open_fields(spec: Spec, values: Mapping[str, Any]) -> list[str]:
    """Give the key fields in which the contenders differ."""
    if not spec.by:
        raise QueryError("The model has no keys to decide between; define it with --by FIELD.")
    answers.check_names(values, [*spec.predictors, *spec.by], "key field or input")
    return [name for name in spec.by if name not in values]


def matching(statistics: Statistics, values: Mapping[str, Any]) -> pl.Series:
    return answers.matching_keys(statistics, answers.key_parts(statistics.spec, values))


def named(spec: Spec, values: Mapping[str, Any], names: Iterable[Named]) -> pl.Series:
    """Give these keys, sorted, whether or not they have events."""
    fields = open_fields(spec, values)
    keys = {
        answers.whole_key(spec, answers.key_parts(spec, values) | parts(spec, fields, name, "--among"))
        for name in names
    }
    return pl.Series(list(keys), dtype=pl.String).sort()


def parts(spec: Spec, fields: list[str], name: Named, option: str) -> dict[str, str]:
    """Give the value that `name` gives each of `fields`. A bare value will do for a single field."""
    if not fields:
        raise QueryError(f"Every key field has its value already, which leaves nothing for {option} to name.")
    given = name if isinstance(name, Mapping) else {fields[0]: name}
    answers.check_names(given, list(spec.by), "key field")
    if given.keys() != set(fields):
        raise QueryError(f"{option} must name a key by {' and '.join(fields)}, and by no other field.")
    return answers.key_parts(spec, given)


def spelt(parts: Mapping[str, Any]) -> str:
    return " ".join(f"{name}={value}" for name, value in parts.items())
