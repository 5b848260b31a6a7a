"""Whether stored fields can serve in the roles that a model gives them: as its times, amounts, keys or levels."""

from collections.abc import Container, Iterable
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import polars as pl

from streamlearn.errors import SpecError
from streamlearn.model.derived import EventScope, as_column
from streamlearn.model.events import Events
from streamlearn.model.expressions import Among
from streamlearn.model.numerals import currencies
from streamlearn.model.spec import Spec
from streamlearn.model.times import DAYS, YEARS, is_unit, likelier_format
from streamlearn.model.values import EXACT_INTEGERS, as_flag, as_written, written
from streamlearn.numerics import Ints, Mask

NEVER = -(2**63)
DAY = 86_400_000_000  # In microseconds

_TELLING_TIMES = 20
_SAMPLED_TIMES = 2**14


def times_of(events: Events, spec: Spec) -> Ints:
    """Give the model's time field in microseconds since 1970, with NEVER where an event has no time."""
    assert spec.time is not None
    expression = spec.derivation.derived.get((spec.time, "time"))
    if expression is None:
        column = events.read(spec.time, "time")[0]
    else:
        scope = EventScope(spec, events)
        seconds = expression.column(scope, scope.sound)
        column = as_column(np.where(scope.sound, seconds, np.nan), "time")
    return np.asarray(column.to_physical().fill_null(NEVER).to_numpy())


def is_believed(spec: Spec, times: Ints, arrivals: Ints | int) -> Mask:
    """Tell which times are given, and not so far ahead of their arrival that the model skips them."""
    return np.asarray((times != NEVER) & (times <= arrivals + spec.max_lead))


class UnitDoubt(NamedTuple):
    """Why some times may not be the Unix times that they would be read as, and what they likelier are."""

    cause: str
    time_format: str


def unit_doubt(spec: Spec, events: Events) -> UnitDoubt | None:
    """Give a doubt if a source's first events hold years, days or dates as bare numbers, in a field for a time."""
    if is_unit(events.spelling):
        return None
    for name in spec.raw_times:
        texts = written(events.written(name).gather_every(events.count // _SAMPLED_TIMES + 1)).drop_nulls()
        time_format = likelier_format(texts)
        if name == spec.time and spec.forgetting and spec.forgetting.by_time:
            if spec.forgetting.half_life < DAY and time_format in (YEARS, DAYS):
                time_format = None  # Nobody forgets within hours on a clock of days.
            elif spec.forgetting.half_life >= DAY and _are_day_numbers(texts):
                time_format = time_format or DAYS
        if time_format:
            return UnitDoubt(f"{name} holds numbers such as {texts[0]}, which may not be Unix times", time_format)
    return None


def _are_day_numbers(texts: pl.Series) -> bool:
    """Many small whole numbers would, as seconds, span too little time for a half-life of days to forget anything."""
    return texts.n_unique() >= _TELLING_TIMES and bool(texts.str.contains(r"^[0-9]{1,4}(\.0)?$").all())


def currencies_in(events: Events, spec: Spec) -> dict[str, list[str]]:
    """Return the currencies that are written in each field that a model reads as a number."""
    names = [name for name, kind in spec.reads if kind in ("number", "flag")] if events.spelling.rules >= 2 else []
    return {name: list(currencies(events.written(name))) for name in names}


def check_texts_sought(stream: str, spec: Spec, stored_as_numbers: Container[str]) -> None:
    """Refuse an expression that looks for a text, such as 'yes', which the stream has stored as a number."""
    for test in (node for each in spec.derivation.written for node in each.walk() if isinstance(node, Among)):
        for name in (field.name for field in test.value.fields() if field.name in stored_as_numbers):
            for text in test.options if test.value.kind == "text" else ():
                number = text
                with suppress(ValueError):
                    number = as_written(as_flag(text))
                if number not in (text, None):
                    raise SpecError(
                        f"{stream!r} stores {name} as a number, in which {text!r} has become {number}; in {test.text}, "
                        f"compare it with the number {number}."
                    )


def check_spelling(stream: str, events: Events, names: Iterable[str]) -> None:
    """Refuse a field that is stored as numbers for keys or levels, unless that loses nothing."""
    for column in (events.typed[name] for name in names if name in events.typed):
        if not column.dtype.is_float():
            continue
        inexact = column.filter((column != column.floor()) | (column.abs() >= EXACT_INTEGERS))
        if len(inexact):
            raise SpecError(
                f"{stream!r} stores {column.name} as numbers, and {inexact[0]!r} has lost the "
                "spelling that a key or level needs; only whole numbers keep it, so feed a new stream."
            )
