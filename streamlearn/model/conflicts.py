"""Events that repeat an id with other values. They are dropped like any duplicate, but that loses what they say."""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from streamlearn.model.events import Events
from streamlearn.model.keys import canonical_column
from streamlearn.model.leaves import leaves
from streamlearn.model.rowhash import is_row_index, value_codes
from streamlearn.model.values import written
from streamlearn.numerics import Floats, Ints, Mask
from streamlearn.readable import counted, printable, truncate

_FIELDS_NAMED, _NAME_CHARACTERS = 5, 60
_LAST_DIGITS = 1e-14  # Spreadsheets keep 15 digits, and quick parsers miss the last bit.


@dataclass(frozen=True)
class Conflicts:
    """So many events repeated an id with other values, in these fields among others. The first had the id `example`."""

    count: int
    fields: list[str]
    id_field: str
    example: str

    @classmethod
    def of(cls, differences: Mapping[str, Mask], ids: pl.Series) -> "Conflicts | None":
        """Sum up in which fields each of some events differs from the first one with its id."""
        fields = [name for name, differs in differences.items() if differs.any()]
        if not fields:
            return None
        rows = np.flatnonzero(np.any(list(differences.values()), axis=0))
        named = [truncate(printable(name), _NAME_CHARACTERS) for name in fields[:_FIELDS_NAMED]]
        return cls(len(rows), named, ids.name, ids[int(rows[0])])

    def plus(self, other: "Conflicts") -> "Conflicts":
        fields = list(dict.fromkeys(self.fields + other.fields))
        return replace(self, count=self.count + other.count, fields=fields[:_FIELDS_NAMED])

    def note(self) -> str:
        return (
            f"Dropped {counted(self.count, 'event')} with a repeated id but other values, first for the id "
            f"{self.example!r}; the difference is in {', '.join(self.fields)}. {advice(self.id_field)}"
        )


def advice(id_field: str) -> str:
    return (
        "If such events are late outcomes, such as clicks, feed all events to a new stream without --id, whose models "
        f"have --unit {shlex.quote(id_field)}. To correct an event, retract it first."
    )


def differing_rows(repeats: Events, firsts: Events) -> dict[str, Ints]:
    """Return, for each field, the repeats that hold a value there which the matching one of `firsts` does not.

    Values are compared by what they mean, whatever their format. To leave a value out is no difference.

    >>> firsts = pl.DataFrame({"x": ["7.0", "1"], "ok": ["yes", "no"], "note": ["a", "b"]})
    >>> repeats = pl.DataFrame({"X": [7, 1], "ok": [True, True]})
    >>> differing_rows(Events.untyped(repeats), Events.untyped(firsts))
    {'ok': array([1])}
    """
    unlike = ~_stored_alike(repeats, firsts)
    if not unlike.any():
        return {}
    rows, repeats, firsts = np.flatnonzero(unlike), repeats.filter(unlike), firsts.filter(unlike)
    old_columns, found = leaves(firsts), {}
    for name, new in leaves(repeats).items():
        old = old_columns.get(name, new.clear(len(new)))
        changed = ~_equal(new, old)
        if is_row_index(new) or not changed.any():
            continue
        new_values, old_values = new.alias("").filter(changed), old.alias("").filter(changed)
        new_codes, old_codes = value_codes(new_values, repeats.spelling), value_codes(old_values, firsts.spelling)
        differs = (new_codes != 0) & ((new_codes != old_codes) | _slightly_apart(new_values, old_values))
        if differs.any():  # A key or an id has a spelling of its own, whatever the source's decimal mark.
            differs &= ~_equal(canonical_column(written(new_values)), canonical_column(written(old_values)))
        if differs.any():
            found[new.name] = rows[changed][differs]
    return found


def _stored_alike(repeats: Events, firsts: Events) -> Mask:
    """Tell which repeats are stored exactly as the first event was, as most are."""
    alike = np.ones(repeats.count, dtype=bool)
    old_columns = {column.name: column for column in firsts.frame()}
    for new in repeats.frame():
        alike &= _equal(new, old_columns.get(new.name, new.clear(len(new))))
    return alike


def _equal(new: pl.Series, old: pl.Series) -> Mask:
    if new.dtype != old.dtype:
        return (new.is_null() & old.is_null()).to_numpy()
    return new.alias("").eq_missing(old.alias("")).to_numpy()


def _slightly_apart(new: pl.Series, old: pl.Series) -> Mask:
    """Tell which numbers differ by too little for their codes to show, and yet by more than a format rounds away."""
    first, second = _plain_numbers(new), _plain_numbers(old)
    with np.errstate(over="ignore", invalid="ignore"):
        narrow_first, narrow_second = first.astype(np.float32), second.astype(np.float32)
        is_rounded = (first == narrow_second) | (second == narrow_first)
        apart = np.abs(first - second) > _LAST_DIGITS * np.abs(first)
    return np.asarray(apart & (narrow_first == narrow_second) & ~is_rounded)


def _plain_numbers(column: pl.Series) -> Floats:
    if not (column.dtype.is_numeric() or column.dtype == pl.String):
        return np.full(len(column), np.nan)
    return column.cast(pl.Float64, strict=False).to_numpy()
