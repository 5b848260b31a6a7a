"""A family's columns as one pydantic entry for each key or point."""

from itertools import repeat
from math import isfinite
from typing import Any, TypeVar

import numpy as np
import polars as pl

from streamlearn.families.contract import SEPARATOR, Answer, Entry
from streamlearn.model.spec import Spec
from streamlearn.numerics import Ints

Kind = TypeVar("Kind", bound=Entry)


def entries(kind: type[Kind], spec: Spec, keys: pl.Series, counts: Ints, answer: Answer) -> list[Kind]:
    notes: list[list[str]] = [[] for _ in counts]
    for note, mask in answer.notes.items():
        for row in np.flatnonzero(mask):
            notes[row].append(note)
    columns = {
        "key": _keys(spec, keys),
        "n": counts.tolist(),
        "notes": notes,
    } | {name: _plain(values) for name, values in answer.columns.items()}
    if answer.terms is not None:
        columns["terms"] = [answer.terms] * len(counts)
    validate = kind.__pydantic_validator__.validate_python
    return list(map(validate, map(dict, map(zip, repeat([*columns]), zip(*columns.values(), strict=True)))))


def _keys(spec: Spec, keys: pl.Series) -> list[dict[str, str]]:
    if len(spec.by) == 1:
        return [{} if key is None else {spec.by[0]: key} for key in keys.to_list()]
    return [{} if key is None else dict(zip(spec.by, key.split(SEPARATOR), strict=False)) for key in keys.to_list()]


def _plain(value: Any) -> Any:
    """Python's own types, with None for what is not finite."""
    if isinstance(value, np.ndarray):
        finite = np.isfinite(value)
        return (value if np.count_nonzero(finite) == value.size else np.where(finite, value, None)).tolist()  # type: ignore[call-overload]
    if isinstance(value, list):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not isfinite(value) else value
