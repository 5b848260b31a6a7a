"""Which of a record's fields a model's name stands for."""

import json
import unicodedata
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache, wraps
from typing import Any, Concatenate, ParamSpec

import polars as pl

from streamlearn.model.conventions import RULES

More = ParamSpec("More")

UNREADABLE = "\0"  # Stands in for a field that has no single value, or precedes its JSON. No type accepts it.
ENTRY_FIELDS = [("key", "value"), ("name", "value"), ("Key", "Value"), ("Name", "Value")]  # Of a list's items


@lru_cache(2**12)
def folded(name: str) -> str:
    """Return one text for all names that differ only in case, surrounding spaces, a byte order mark or Unicode form.

    >>> folded("\\ufeff CAFE\\u0301 ")
    'café'
    """
    return unicodedata.normalize("NFC", unicodedata.normalize("NFD", name.strip().strip("\ufeff").strip()).casefold())


def is_pattern(name: str) -> bool:
    """Tell whether polars takes a name for a regular expression, which it does even for a lone column."""
    return name.startswith("^") and name.endswith("$")


def whatever_its_name(
    change: Callable[Concatenate[pl.Series, More], pl.Series],
) -> Callable[Concatenate[pl.Series, More], pl.Series]:
    """Make a function of a column work even if polars would take the column's name for a regular expression."""

    @wraps(change)
    def changed(column: pl.Series, /, *more: More.args, **options: More.kwargs) -> pl.Series:
        if is_pattern(column.name):
            return change(column.alias(""), *more, **options).alias(column.name)
        return change(column, *more, **options)

    return changed


def splits(path: str) -> Iterator[tuple[str, str]]:
    """Yield each way to cut a dotted path in two.

    >>> list(splits("a.b.c"))
    [('a', 'b.c'), ('a.b', 'c')]
    """
    return ((path[:place], path[place + 1 :]) for place, letter in enumerate(path) if letter == ".")


def as_object(value: Any) -> Mapping[str, Any] | None:
    """Return a nested record, whether it is still one or was kept as JSON."""
    value = _parsed(value, "{")
    return value if isinstance(value, Mapping) else None


def _parsed(value: Any, openings: str) -> Any:
    """Return the value of JSON text that begins with one of these brackets, and any other value as it is."""
    if isinstance(value, str) and (text := value.removeprefix(UNREADABLE)).startswith(tuple(openings)):
        with suppress(ValueError, RecursionError):
            return json.loads(text)
    return value


def at_path(value: Any, path: str, rules: int = RULES) -> Any:
    """Return what a nested record, or a list of keys and values, holds at a dotted path; None if it holds nothing.

    >>> at_path('{"Address": {"city": "Oslo"}}', "address.city")
    'Oslo'
    >>> at_path([{"key": "engaged", "value": {"string_value": None, "int_value": 1}}], "engaged")
    1
    """
    found = next(_candidates(value, path, rules), None)
    unpaired = isinstance(found, str) and not found.isascii() and found.encode(errors="ignore").decode() != found
    return UNREADABLE if unpaired or isinstance(found, Mapping | list) else found


def _candidates(value: Any, path: str, rules: int) -> Iterator[Any]:
    """Yield the values at a path, the best match first."""
    value = _parsed(value, "{[" if rules >= 2 else "{")
    if isinstance(value, Mapping):
        if value.get(path) is not None:
            yield value[path]
        entries: Collection[tuple[Any, Any]] = value.items()
    elif isinstance(value, list | tuple) and rules >= 2:
        entries = [entry for entry in map(_as_entry, value) if entry]
    else:
        return
    alike = _alike(entries, path)
    if len(alike) > 1:
        yield UNREADABLE
    yield from alike if isinstance(value, Mapping) else _untagged(alike)
    for head, rest in splits(path):
        for outer in _alike(entries, head):
            if (found := at_path(outer, rest, rules)) is not None:
                yield found


def _as_entry(item: Any) -> tuple[Any, Any] | None:
    """Return the key and the value of a list's item, if it is such a pair."""
    if isinstance(item, list | tuple) and len(item) == 2:  # This is how pyarrow gives the entries of a map.
        return item[0], item[1]
    if isinstance(item, Mapping):
        for key, value in ENTRY_FIELDS:
            if key in item:
                return item[key], item.get(value)
    return None


def _untagged(values: list[Any]) -> Iterator[Any]:
    """Yield each value, taken out of a record that has a field for each type, such as GA4's `int_value`."""
    for value in values:
        if isinstance(value, Mapping):
            typed = [name for name in map(str, value) if name.endswith(("_value", "Value"))]
            if typed or not value:
                given = [value[name] for name in typed if value[name] is not None]
                yield from given if len(given) <= 1 else [UNREADABLE]
                continue
        yield value


def _alike(entries: Collection[tuple[Any, Any]], name: str) -> list[Any]:
    wanted = folded(name)
    return [value for key, value in entries if value is not None and folded(str(key)) == wanted]
