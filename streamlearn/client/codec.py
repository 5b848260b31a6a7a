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
from streamlearn.service.wire import kinds, with_entries

Reply = TypeVar("Reply", bound=BaseModel)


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


def decoded(result: type[Reply], text: str | bytes, entry_kind: str | None) -> Reply:
    if entry_kind is None:
        return result.model_validate_json(text)
    exact = with_entries(result, {kind.__name__: kind for kind in kinds(Entry)}[entry_kind]).model_validate_json(text)
    return result.model_construct(exact.model_fields_set, **vars(exact))
