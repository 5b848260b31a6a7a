"""Python's arguments as JSON, and JSON as the results that the service itself would have returned."""

import json
from collections.abc import Iterable, Mapping
from datetime import timedelta
from math import isfinite
from typing import Any, TypeVar

import numpy as np
from pydantic import BaseModel

from streamlearn.families.contract import Entry
from streamlearn.model.values import as_written
from streamlearn.service.kinds import kinds, with_entries

Reply = TypeVar("Reply", bound=BaseModel)

_FEW = 100


def encoded(body: Any) -> bytes:
    return (body.model_dump_json() if isinstance(body, BaseModel) else json.dumps(plain(body))).encode()


def plain(value: Any) -> Any:
    """What JSON has no form for becomes the text that a model reads as the same value.

    >>> from datetime import date
    >>> plain({"n": np.int8(7), "x": (float("nan"), -np.inf), "day": date(2024, 3, 1), "since": timedelta(hours=1)})
    {'n': 7, 'x': [None, '-inf'], 'day': '2024-03-01', 'since': '3600.0s'}
    """
    if isinstance(value, np.bool_ | np.integer | np.floating):
        value = value.item()
    if isinstance(value, int) or (isinstance(value, float) and isfinite(value)):
        return value
    if isinstance(value, timedelta):
        return f"{value.total_seconds()}s"
    if isinstance(value, Mapping):
        return {str(name): plain(item) for name, item in value.items()}
    if isinstance(value, Iterable) and not isinstance(value, str | bytes):
        return [plain(item) for item in value]
    return as_written(value)


def is_plain_and_few(records: Any) -> bool:
    """Whether this is a short list of dicts that JSON gives back exactly as they are.

    >>> [is_plain_and_few([{"x": x}]) for x in (1.5, "a", None, float("inf"), np.float64(1), [1])]
    [True, True, True, False, False, False]
    """
    if type(records) is not list or len(records) > _FEW or any(type(record) is not dict for record in records):
        return False
    return all(
        type(name) is str and _is_plain(name) and _is_plain(value) for each in records for name, value in each.items()
    )


def _is_plain(value: Any) -> bool:
    if type(value) is str:
        return value.isprintable()
    return value is None or (type(value) in (bool, int, float) and abs(value) < 2**63)


def decoded(result: type[Reply], text: str | bytes, entry_kind: str | None) -> Reply:
    if entry_kind is None:
        return result.model_validate_json(text)
    exact = with_entries(result, {kind.__name__: kind for kind in kinds(Entry)}[entry_kind]).model_validate_json(text)
    return result.model_construct(exact.model_fields_set, **vars(exact))
