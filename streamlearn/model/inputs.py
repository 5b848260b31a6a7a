"""What a model reads from events, which of them it can use, and why not the others.

`ModelInputs` reads a batch in columns. `RecordReader` reads one record in plain floats and texts, to the same bits.
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import repeat
from math import hypot, inf, isnan, nan
from operator import itemgetter
from typing import Any

import numpy as np
import polars as pl

from streamlearn.families.contract import SEPARATOR, Point
from streamlearn.families.terms import Variable
from streamlearn.limits import MAX_MAGNITUDE, largest
from streamlearn.model.derivation import Read
from streamlearn.model.derived import IGNORED, PLAIN_NUMBERS, RecordDeriver, derive, derive_points, key_text
from streamlearn.model.events import Events
from streamlearn.model.expressions import Unusable
from streamlearn.model.names import folded, splits
from streamlearn.model.spec import Spec
from streamlearn.model.values import PROBLEMS, READERS, as_microseconds
from streamlearn.numerics import Floats, Ints, Mask
from streamlearn.numerics.elementwise import Flags, Numbers, anywhere

MISSING = " is missing"

_MAX_OTHER_NAMES = 1000
_NO_KEY = pl.Series([""])


def missing_reason(spec: Spec, name: str) -> str:
    """Say that an input is missing. If it comes from just one raw field, that is the one to name."""
    fields = dict(spec.point_reads(name))
    return (next(iter(fields)) if len(fields) == 1 else name) + MISSING


def number_faults(
    spec: Spec, numbers: Mapping[str, Numbers], time: Numbers, arrival: Numbers | None
) -> Iterator[tuple[str, Flags]]:
    """Give the reasons, common to all families, for which well-typed numbers are of no use."""
    for name, values in numbers.items():
        degree = spec.likelihood.degrees.get(name, 1)
        bound = largest(degree)
        if anywhere(values > bound) or anywhere(values < -bound):
            limit = f"{bound:.3g} for a power or product of degree {degree}" if degree > 1 else f"{MAX_MAGNITUDE:.0e}"
            yield f"{name} is past the limit of ±{limit}", abs(values) > bound
    if arrival is not None:
        yield from time_faults(spec, time, arrival)
    if spec.weight:
        yield f"the weight {spec.weight} is negative", numbers[spec.weight] < 0


def time_faults(spec: Spec, time: Numbers, arrival: Numbers) -> Iterator[tuple[str, Flags]]:
    """Give the reason for which a model that forgets does not believe a time, if it is such a model."""
    if spec.forgetting and (lead := spec.max_half_lives_ahead):
        ahead = "a half-life" if lead == 1 else f"{lead:g} half-lives"
        yield f"{spec.time} is more than {ahead} after the event's arrival", time > arrival + spec.max_lead


class ModelInputs:
    """The columns that one model reads from a batch, and which rows it must skip. Only a row's first fault counts.

    The rows that its filter leaves out are `ignored`, which is no fault.
    """

    def __init__(
        self,
        spec: Spec,
        events: Events,
        optional: Collection[str] = (),
        malformed: Collection[int] = (),
        arrivals: Ints | None = None,
    ) -> None:
        derived = derive(spec, events)
        self.spec, self.columns = spec, derived.inputs
        self.usable = np.ones(events.count, dtype=bool)
        self.faults: dict[str, Mask] = {}
        if malformed:
            self.exclude("the record is malformed", np.isin(np.arange(events.count), list(malformed)))
        for reason, mask in derived.faults.items():
            self.exclude(reason, mask)
        self.ignored = self.faults.pop(IGNORED, np.zeros(events.count, dtype=bool))
        for (name, kind), column in self.columns.items():
            if column.has_nulls() and (name not in optional or (kind == "text" and name in spec.by)):
                self.exclude(missing_reason(spec, name), column.is_null().to_numpy())

        self.texts = {name: self.columns[name, "text"] for name in spec.texts}
        self.numbers: dict[str, Floats] = {}
        self._times = np.zeros(0)
        for name, kind in spec.numbers.items():
            column = self.columns[name, kind]
            if kind != "time":
                self.numbers[name] = column.to_numpy()
                continue
            microseconds = column.cast(pl.Int64).to_numpy().astype(np.float64)
            self.numbers[name] = microseconds / 1e6
            if name == spec.time:
                self._times = microseconds
        arrived = None
        if arrivals is not None and spec.max_half_lives_ahead:
            arrived = np.repeat(arrivals[:, 1], arrivals[:, 0])
        for reason, mask in number_faults(spec, self.numbers, self._times, arrived):
            self.exclude(reason, mask)
        for reason, mask in spec.likelihood.faults(self.numbers).items():
            self.exclude(reason, mask)

    @classmethod
    def at_points(
        cls,
        spec: Spec,
        points: Events,
        malformed: Collection[int] = (),
        given: Collection[str] = (),
        left_open: Collection[str] = (),
    ) -> "ModelInputs":
        """Read points to predict at. The derived fields that are `given` stand under their own names.

        The inputs that are `left_open` are neither derived nor needed.
        """
        derived = derive_points(spec, points, {*given, *left_open})
        return cls(spec, derived, {*spec.optional_inputs, *left_open}, malformed)

    def exclude(self, reason: str, mask: Mask) -> None:
        mask = mask & self.usable
        if mask.any():
            self.faults[reason] = mask | self.faults.get(reason, False)
            self.usable &= ~mask

    def skipped(self) -> Counter[str]:
        return Counter({reason: int(mask.sum()) for reason, mask in self.faults.items()})

    def usable_numbers(self) -> dict[str, Floats]:
        if self.usable.all():
            return self.numbers
        return {name: values[self.usable] for name, values in self.numbers.items()}

    def usable_texts(self, column: pl.Series) -> pl.Series:
        return column if self.usable.all() else column.filter(self.usable)

    def usable_times(self) -> Floats:
        """Give the times of a model with a time field, in microseconds since 1970."""
        return self._times if self.usable.all() else self._times[self.usable]

    def factors(self) -> list[pl.Series]:
        """Give each usable event's level of each factor."""
        return [self.usable_texts(self._joined(factor)) for factor in self.spec.likelihood.blocks]

    def keys(self) -> pl.Series:
        """Give every event's key, as one text."""
        return self._joined(self.spec.by) if self.spec.by else _NO_KEY.new_from_index(0, len(self.usable))

    def _joined(self, names: tuple[str, ...]) -> pl.Series:
        parts = [self.texts[name] for name in names]
        return parts[0] if len(parts) == 1 else pl.select(pl.concat_str(parts, separator=SEPARATOR)).to_series()

    def scored(self) -> Mask:
        """Tell which events have their whole outcome."""
        given = (
            ~np.isnan(self.numbers[name]) if name in self.numbers else self.texts[name].is_not_null().to_numpy()
            for name, *_ in self.spec.parsed.outcomes
        )
        return np.asarray(np.all(list(given), axis=0))


# One usable event: its key, weight, observed values, level of each factor, and time in microseconds since 1970
Observation = tuple[str, float, Sequence[float], Sequence[str], float]


class RecordReader:
    """A reader takes one record under a model's exact field names, without polars.

    The methods for plain records give None for anything unusual, and never say why.
    """

    def __init__(self, spec: Spec) -> None:
        family = spec.likelihood
        self._spec, self._family, self._by, self._factors = spec, family, spec.by, list(family.blocks)
        self._weight, self._time, self._times, self._lead = spec.weight, spec.time, spec.times, spec.max_lead
        self._elementwise, self._canonical = family.elementwise, bool(spec.canonical_keys)
        self._names = [name for name in spec.numbers if name not in spec.times]
        self._values = _getter(self._names)
        self._bounds = {name: largest(family.degrees.get(name, 1)) for name in spec.numbers}
        self._least_bound = min(self._bounds.values(), default=inf)
        # A layout of plain fields observes the numbers as they are, and no input within its bound is at fault.
        variables = family.layout.variables if family.layout else None
        self._as_given = not (spec.weight or spec.times) and variables == [Variable(name) for name in self._names]
        self._is_outcome = family.is_outcome

        self._needed = [name for name in self._names if name not in spec.optional_inputs]
        self._needed_values = _getter(self._needed)
        self._unknown = dict.fromkeys(spec.optional_inputs & {*spec.numbers}, nan)
        self._optional = [name for name in self._names if name in spec.optional_inputs]
        self._outcomes = [each.field for each in spec.parsed.outcomes if each.field in spec.numbers]
        self._needs_time = any(name != spec.time or name not in spec.optional_inputs for name in spec.times)
        self._needs_levels = bool(spec.parsed.factors)
        self._unrelated = {name for name, _ in (*spec.reads, *spec.inputs)}  # Names that are no other spelling
        self._spellings = {folded(name) for name in self._unrelated}
        self._spellings |= {folded(head) for name in self._unrelated for head, _ in splits(name)}

        self.derives = bool(spec.derivation.written)
        if self.derives:
            self._deriver, self._plain_deriver = RecordDeriver(spec), RecordDeriver(spec, only_plain=True)

    def text(self, value: Any) -> str | None:
        """Give a value as a key or level, or None if it is missing or cannot be one."""
        if value is None or type(value) is str or type(value) is int:
            return _remembered_text(value, self._canonical)
        return _text(value, self._canonical)

    def joined(self, record: Mapping[str, Any], names: Sequence[str]) -> str | None:
        """Give a key or level of these fields as one text, or None if one is missing or cannot be read."""
        if len(names) == 1:
            value = record.get(names[0])
            return _remembered_text(value, self._canonical) if type(value) is str else self.text(value)
        parts: list[Any] = [self.text(record.get(name)) for name in names]
        return None if None in parts else SEPARATOR.join(parts)

    def _are_plain(self, names: list[str], values: Sequence[Any]) -> bool:
        if not PLAIN_NUMBERS.issuperset(map(type, values)):
            return False
        if hypot(*values) < self._least_bound:  # This one test is the quickest, and NaN fails it.
            return True
        return all(abs(float(value)) <= self._bounds[name] for name, value in zip(names, values, strict=True))

    def _has_fault(self, numbers: Mapping[str, float]) -> bool:
        if self._weight and numbers[self._weight] < 0:
            return True
        return True in self._family.faults(numbers if self._elementwise else _as_arrays(numbers)).values()

    def _observed(self, numbers: Mapping[str, float]) -> Sequence[float]:
        if self._elementwise:
            return self._family.observe(numbers)
        return [column.item() for column in self._family.observe(_as_arrays(numbers))]

    def _add_times(self, record: Mapping[str, Any], numbers: dict[str, float], optional: Collection[str]) -> float:
        """Add the time fields in seconds, and give the event's own time in microseconds; or raise a ValueError."""
        own = 0.0
        for name in self._times:
            time = as_microseconds(record.get(name))
            numbers[name] = time / 1e6
            if not abs(numbers[name]) <= self._bounds[name] and not (isnan(time) and name in optional):
                raise ValueError(name)
            if name == self._time:
                own = time
        return own

    def plain_event(self, record: dict[str, Any], arrival: int) -> Observation | str | None:
        """Read a usable event, or give IGNORED for one that the filter leaves out."""
        weight, time = 1.0, 0.0
        try:
            if self.derives:
                if not (self._plain_deriver.is_exact and self.is_exactly_spelt(record)):
                    return None
                if self._plain_deriver.ignores(record):
                    return IGNORED
                record = self._plain_deriver.with_inputs(record)
            values: Sequence[float] = self._values(record)
            if values and not self._are_plain(self._names, values):
                return None
            if not self._as_given:
                if len(values) == 1:  # The usual model of one field is spared the iterators.
                    numbers = {self._names[0]: float(values[0])}
                else:
                    numbers = dict(zip(self._names, map(float, values)))  # noqa: B905  # A keyword doubles the cost.
                if self._times:
                    time = self._add_times(record, numbers, ())
                if time > arrival + self._lead or self._has_fault(numbers):
                    return None
                if self._weight:
                    weight = numbers[self._weight]
                values = self._family.observe(numbers) if self._elementwise else self._observed(numbers)
            elif self._is_outcome and not self._is_outcome(values[-1]):
                return None
        except (KeyError, OverflowError, ValueError, Unusable):
            return None
        key = self.joined(record, self._by) if self._by else ""
        levels: Any = [*map(self.joined, repeat(record), self._factors)] if self._factors else ()
        return None if key is None or None in levels else (key, weight, values, levels, time)

    def event(self, record: Mapping[str, Any], arrival: int) -> Observation | str:
        """Read any record, or give the reason for which it is of no use, or IGNORED."""
        functions, read = self._deriver.functions if self.derives else {}, {}
        try:
            if self.derives and self._deriver.ignores(record):
                return IGNORED
            for name, kind in self._spec.inputs:
                value = functions[name, kind](record) if (name, kind) in functions else record.get(name)
                try:
                    read[name, kind] = READERS[kind](value)
                except ValueError:
                    return f"{name} {PROBLEMS[kind]}"
        except Unusable as fault:
            return str(fault)
        return self.observation(read, arrival)

    def observation(self, read: Mapping[Read, Any], arrival: int | None) -> Observation | str:
        """Do as `event` for inputs that have their types."""
        spec = self._spec
        for (name, _), value in read.items():
            if value is None:
                return missing_reason(spec, name)
        times = {name: as_microseconds(read[name, "time"]) for name in spec.times}
        numbers = {
            name: times[name] / 1e6 if name in times else read[name, kind] for name, kind in spec.numbers.items()
        }
        time = times[spec.time] if spec.time else 0.0
        family_faults = self._family.faults(numbers if self._elementwise else _as_arrays(numbers))
        for reason, applies in (*number_faults(spec, numbers, time, arrival), *family_faults.items()):
            if applies:
                return reason
        texts = {name: read[name, "text"] for name in spec.texts}
        key, *levels = [self.joined(texts, names) or "" for names in (self._by, *self._factors)]
        return key, numbers[spec.weight] if spec.weight else 1.0, self._observed(numbers), levels, time

    def plain_point(self, record: Mapping[str, Any]) -> tuple[Mapping[str, Any], Point | None]:
        """Give a record with its derived fields, and the point that it holds besides its key."""
        if type(record) is not dict or (self.derives and not self._plain_deriver.is_exact):
            return record, None
        try:
            record = self._plain_deriver.point(record) if self.derives else record
        except Unusable:
            return record, None
        return record, self._point(record)

    def _point(self, record: dict[str, Any]) -> Point | None:
        try:
            values = self._needed_values(record) if self._needed else ()
            numbers, scored = self._unknown.copy(), False
            if values:
                if not self._are_plain(self._needed, values):
                    return None
                numbers.update(zip(self._needed, map(float, values)))  # noqa: B905
            for name in self._optional:
                value = record.get(name)
                if value is not None:
                    if type(value) not in PLAIN_NUMBERS or not abs(float(value)) <= self._bounds[name]:
                        return None
                    numbers[name], scored = float(value), True
            if self._needs_time or (self._time is not None and record.get(self._time) is not None):
                self._add_times(record, numbers, self._unknown)
        except (KeyError, OverflowError, ValueError):
            return None
        may_be_at_fault = (scored and self._is_outcome) if self._as_given else (scored or values or self._needs_time)
        if may_be_at_fault and self._has_fault(numbers):
            return None
        if not (self._unrelated.issuperset(record) or self.is_exactly_spelt(record)):
            return None
        if scored:
            scored = not isnan(sum(map(numbers.__getitem__, self._outcomes)))
        if not self._factors:
            return Point(numbers, (), scored)
        levels = [*map(self.joined, repeat(record), self._factors)]
        if None in levels and (self._needs_levels or record.get(self._factors[0][0]) is not None):
            return None
        return Point(numbers, levels, scored if self._outcomes else None not in levels)

    def is_exactly_spelt(self, record: dict[str, Any]) -> bool:
        """Tell whether no name that the model does not read may stand for one that it does."""
        if self._unrelated.issuperset(record):
            return True
        others = record.keys() - self._unrelated
        if any(type(name) is not str or folded(name) in self._spellings for name in others):
            return False
        if len(self._unrelated) < _MAX_OTHER_NAMES:
            self._unrelated |= others
        return True


def _getter(names: list[str]) -> Callable[[Mapping[str, Any]], tuple[Any, ...]]:
    if len(names) > 1:
        return itemgetter(*names)
    if names:
        return lambda record: (record[names[0]],)
    return lambda record: ()


def _as_arrays(numbers: Mapping[str, float]) -> dict[str, Floats]:
    return {name: np.array([value]) for name, value in numbers.items()}


def _text(value: Any, canonically: bool) -> str | None:
    try:
        return key_text(value, canonically)
    except ValueError:
        return None


_remembered_text = lru_cache(2**14)(_text)
