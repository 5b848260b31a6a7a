"""A family's answer as one pydantic entry for each key or point."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from math import inf, isfinite
from typing import Any, TypeVar

import numpy as np
import polars as pl
from pydantic import ValidationError

from streamlearn.families.contract import SEPARATOR, Answer, Entry
from streamlearn.model.spec import Spec
from streamlearn.numerics import Ints
from streamlearn.readable import counted

Kind = TypeVar("Kind", bound=Entry)

_NOTES = 10
OVERFLOW = "Some figures pass the range of float64."


def entry(kind: type[Kind], key: dict[str, str], count: int, answer: Answer) -> Kind:
    """Build the entry of an answer about one key or point. It uses up the answer."""
    fields, notes = answer.columns, answer.notes
    fields["key"], fields["n"] = key, count
    fields["notes"] = [note for note, applies in notes.items() if applies] if any(notes.values()) else []
    if answer.terms is not None:
        fields["terms"] = answer.terms
    return _validated(kind, fields)


def _validated(kind: type[Kind], fields: dict[str, Any]) -> Kind:
    try:
        return kind.__pydantic_validator__.validate_python(fields)  # type: ignore[no-any-return]
    except ValidationError:  # An entry takes only finite numbers, so those that are all known need no search.
        if any(map(_is_infinite, fields.values())) and OVERFLOW not in fields["notes"]:
            fields["notes"] = [*fields["notes"], OVERFLOW]
        return kind.model_validate({name: _plain(value) for name, value in fields.items()})


def _is_infinite(value: Any) -> bool:
    return any(map(_is_infinite, value)) if isinstance(value, list | tuple) else value in (inf, -inf)


def entries(kind: type[Kind], spec: Spec, keys: pl.Series, counts: Ints, answer: Answer) -> list[Kind]:
    """Build an entry for each row. Whatever is made for a row is made late, so the garbage collector sees less."""
    notes: list[tuple[str, ...]] = [()] * len(counts)
    for note, mask in with_overflows(answer).notes.items():
        for row in np.flatnonzero(mask).tolist():
            notes[row] += (note,)
    columns = {
        "key": ({} if key is None else key_fields(spec.by, key) for key in keys.to_list()),
        "n": counts.tolist(),
        "notes": notes,
    } | {name: _rows(values) for name, values in answer.columns.items()}
    if answer.terms is not None:
        columns["terms"] = [answer.terms] * len(counts)
    rows = zip(*columns.values(), strict=True)
    return [_validated(kind, dict(zip(columns, row))) for row in rows]  # noqa: B905  # A keyword doubles zip's cost.


def with_overflows(answer: Answer) -> Answer:
    """Add a note to the rows that hold an infinite value, since that is reported as unknown."""
    for values in answer.columns.values():
        if isinstance(values, np.ndarray) and np.count_nonzero(infinite := np.isinf(values)):
            rows = infinite.reshape(len(values), -1).any(axis=1)
            answer.notes[OVERFLOW] = np.asarray(rows | answer.notes.get(OVERFLOW, False))
    return answer


def _rows(column: Any) -> Iterable[Any]:
    """Give a column's value for each row. Those of an array come from one flat list."""
    if not isinstance(column, np.ndarray):
        return column  # type: ignore[no-any-return]
    if not column.size:
        return _plain(column)  # type: ignore[no-any-return]
    rows: Iterator[Any] = iter(_plain(column.ravel()))
    for length in reversed(column.shape[1:]):
        rows = zip(*[rows] * length, strict=True)  # Each tuple takes the next `length` of them.
    return rows


def _plain(value: Any) -> Any:
    """Give Python's own types, with None for what is not finite."""
    if isinstance(value, np.ndarray):
        finite = np.isfinite(value)
        return (value if np.count_nonzero(finite) == value.size else np.where(finite, value, None)).tolist()  # type: ignore[call-overload]
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not isfinite(value) else value


def key_fields(by: tuple[str, ...], key: str) -> dict[str, str]:
    """Give a key's value of each of its fields."""
    if len(by) == 1:
        return {by[0]: key}
    return dict(zip(by, key.split(SEPARATOR), strict=True)) if by else {}


def entry_notes(entries: Sequence[Entry], noun: str) -> list[str]:
    if len(entries) == 1:
        return entries[0].notes[:_NOTES]
    return shared_notes(Counter(note for entry in entries for note in entry.notes), len(entries), noun)


def shared_notes(counts: Counter[str], total: int, noun: str) -> list[str]:
    """Return each note once, with how many of the entries it is about, unless it is about all."""
    notes = (+counts).most_common(_NOTES)
    return [note if count == total else f"For {count:,} of {counted(total, noun)}: {note}" for note, count in notes]
