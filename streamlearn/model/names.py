"""Which of a record's fields a model's name stands for."""

import json
import unicodedata
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache, wraps
from typing import Any, Concatenate, ParamSpec

import polars as pl

More = ParamSpec("More")

UNREADABLE = "\0"  # Stands in for a field that has no single value, or precedes its JSON. No type accepts it.


@lru_cache(2**12)
def folded(name: str) -> str:
    """The same for names that differ only in letter case, surrounding spaces, a byte order mark or Unicode form.

    >>> folded("\\ufeff CAFE\\u0301 ")
    'café'
    """
    return unicodedata.normalize("NFC", unicodedata.normalize("NFD", name.strip().strip("\ufeff").strip()).casefold())


def is_pattern(name: str) -> bool:
    """polars takes such a name for a regular expression, even that of a lone column."""
    return name.startswith("^") and name.endswith("$")


def whatever_its_name(
    change: Callable[Concatenate[pl.Series, More], pl.Series],
) -> Callable[Concatenate[pl.Series, More], pl.Series]:
    """For a change of a column that no model need read, and so may be named like a pattern."""

    @wraps(change)
    def changed(column: pl.Series, /, *more: More.args, **options: More.kwargs) -> pl.Series:
        name = column.name
        return (
            change(column.alias(""), *more, **options).alias(name)
            if is_pattern(name)
            else change(column, *more, **options)
        )

    return changed


def splits(path: str) -> Iterator[tuple[str, str]]:
    """
    >>> list(splits("a.b.c"))
    [('a', 'b.c'), ('a.b', 'c')]
    """
    return ((path[:place], path[place + 1 :]) for place, letter in enumerate(path) if letter == ".")


def as_object(value: Any) -> Mapping[str, Any] | None:
    """A nested record, whether it is still one or was kept as JSON."""
    if isinstance(value, str) and value.startswith(("{", UNREADABLE + "{")):
        try:
            value = json.loads(value.removeprefix(UNREADABLE))
        except (ValueError, RecursionError):
            return None
    return value if isinstance(value, Mapping) else None


def at_path(value: Any, path: str) -> Any:
    """What a nested record holds at a dotted path, or None.

    >>> at_path('{"Address": {"city": "Oslo"}}', "address.city")
    'Oslo'
    """
    record = as_object(value) or {}
    if (found := record.get(path)) is None:
        alike = _alike(record, path)
        inner = (at_path(outer, rest) for head, rest in splits(path) for outer in _alike(record, head))
        found = UNREADABLE if len(alike) > 1 else next((v for v in (*alike, *inner) if v is not None), None)
    unpaired = isinstance(found, str) and not found.isascii() and found.encode(errors="ignore").decode() != found
    return UNREADABLE if unpaired or isinstance(found, Mapping | list) else found


def _alike(record: Mapping[str, Any], name: str) -> list[Any]:
    return [value for key, value in record.items() if value is not None and folded(key) == folded(name)]
