"""Holds records as they were parsed, before any field has its type."""

import json
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import polars as pl

from streamlearn.families.contract import FieldType
from streamlearn.limits import MAX_NESTING
from streamlearn.model.conventions import PLAIN, Conventions
from streamlearn.model.events import Events
from streamlearn.model.frames import Record, from_records
from streamlearn.model.names import UNREADABLE, folded
from streamlearn.model.values import FEW, as_written

Types = Mapping[str, FieldType]
Locate = Callable[[Sequence[int]], Iterable[tuple[int, bytes]]]

NOT_UTF8 = "the record is not UTF-8 text (see --encoding)"
TOO_DEEP = f"the record is nested more than {MAX_NESTING} levels deep"

_VALUES_AT_ONCE = 2**18
_PATIENCE_SECONDS = 0.25


@dataclass(frozen=True)
class Records:
    """Parsed records, with one row for each in their order. A malformed record's row is empty."""

    frame: pl.DataFrame
    malformed: dict[int, str]  # Row → reason
    locate: Locate  # Rows → the line and the text of each
    tabular: bool = False  # Whether every record has the same fields
    conventions: Conventions = PLAIN
    kept: Mapping[str, Any] = field(default_factory=dict)  # All that the sniffer knows of the source
    notes: Sequence[str] = ()  # What the user should know about how they were read

    @cached_property
    def untyped(self) -> Events:
        """The records as events. These remember what has been taken out of nested fields, which is slow."""
        return Events.untyped(self.frame, self.conventions)

    def parser(self, types: Types, conventions: Conventions) -> "Records":
        """Serve as the `Parser` of records that need no parsing, such as the rows of a table."""
        return self


Parser = Callable[[Types, Conventions], Records]


def fault_of(record: Record) -> str | None:
    """Return what keeps a dict from being an event, if anything."""
    for name, value in record.items():
        if not isinstance(name, str):
            return "a field's name is not text"
        if _deeper_than(MAX_NESTING - 1, value):
            return TOO_DEEP
    try:
        json.dumps(record, ensure_ascii=False, default=as_written, skipkeys=True).encode()
    except UnicodeEncodeError:
        return "the record holds text that is not Unicode"
    except ValueError:
        return "the record holds a number too long to write"
    return None


def with_nested_marked(record: Record, types: Types) -> dict[str, Any]:
    """Mark each nested value that a model reads, so that its JSON cannot pass for a key."""
    marked = dict(record)
    for name, value in record.items():
        if isinstance(value, dict | list | tuple) and _is_read(name, types):
            marked[name] = f"{UNREADABLE}{as_written(value)}"
    return marked


def kinds_by_folded_name(types: Types) -> dict[str, FieldType]:
    """Return the type of each folded name. Where two fields share one, it is the type that can serve both."""
    return {folded(name): kind for name, kind in sorted(types.items(), key=lambda item: item[1])}


def _is_read(name: str, types: Types) -> bool:
    return any(folded(wanted) == folded(name) for wanted in types)


def _deeper_than(levels: int, value: Any) -> bool:
    if not isinstance(value, dict | list | tuple):
        return False
    items = value.values() if isinstance(value, dict) else value
    return levels == 0 or any(_deeper_than(levels - 1, item) for item in items)


def from_dicts(events: Iterable[Any]) -> Iterator[Parser]:
    """Yield Python's own records in runs. What a slow or failing iterator has already given is not held back."""
    first, run, values, deadline = 1, [], 0, time.monotonic() + _PATIENCE_SECONDS
    try:
        for event in events:
            run.append(dict(event) if isinstance(event, dict | Mapping) else event)  # The caller may reuse its dict.
            values += len(event) + 1 if isinstance(event, dict) else 1
            if values >= _VALUES_AT_ONCE or time.monotonic() > deadline:
                full, run, values = run, [], 0
                yield partial(_from_run, full, first)
                first, deadline = first + len(full), time.monotonic() + _PATIENCE_SECONDS
    except Exception:
        if run:
            yield partial(_from_run, run, first)
        raise
    if run:
        yield partial(_from_run, run, first)


def _from_run(run: list[Any], first: int, types: Types, conventions: Conventions) -> Records:
    def locate(rows: Sequence[int]) -> Iterator[tuple[int, bytes]]:
        return ((first + row, _spelt(run[row]).encode(errors="backslashreplace")) for row in rows)

    if all(type(event) is dict for event in run):
        with suppress(TypeError, ValueError, AttributeError, RecursionError):  # Then each record is looked at.
            frame = from_records(run, types, conventions=conventions)
            if not may_nest(frame, types):
                return Records(frame, {}, locate)
    faults = (fault_of(event) if isinstance(event, dict) else "the record is not a dict" for event in run)
    malformed = {row: fault for row, fault in enumerate(faults) if fault}
    sound = [{} if row in malformed else with_nested_marked(event, types) for row, event in enumerate(run)]
    return Records(from_records(sound, types, conventions=conventions), malformed, locate)


def _spelt(event: Any) -> str:
    try:
        return (as_written(event) if isinstance(event, dict) else None) or repr(event)
    except (ValueError, RecursionError):
        return object.__repr__(event)


def _may_open_bracket(texts: pl.Series) -> bool:
    """Rule out quickly that any text begins with "[" or "{", by where those stand in the order of characters."""
    if len(texts) <= FEW:
        return any(text and text[0] in "[{" for text in texts.to_list())
    return str(texts.max()) >= "[" and str(texts.min()) < "|"


def may_nest(frame: pl.DataFrame, types: Types) -> bool:
    """Tell whether any text may stand for a nested value that must be marked or refused."""
    for column in frame.get_columns():
        if column.dtype == pl.String and _may_open_bracket(column):
            texts = column.alias("")  # polars might take its name for a pattern.
            nested = texts.filter(texts.str.starts_with("{") | texts.str.starts_with("["))
            if len(nested) and _is_read(column.name, types):
                return True
            if len(nested) and (nested.str.count_matches(r"[\[{]") >= MAX_NESTING).any():
                return True
    return False
