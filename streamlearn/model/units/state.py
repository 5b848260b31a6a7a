"""The state of a model with units: their table, and the statistics of those that count.

The statistics are a plain fold of the units in the order of their starts. Sums are never subtracted, so when a unit
changes, the fold goes back to the last partial fold before it. Those lie closest together at the end, where most
changes are.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from math import gcd
from threading import RLock
from typing import Any

import numpy as np

from streamlearn.errors import ExpiredError
from streamlearn.model.derived import EventScope, Probes
from streamlearn.model.events import Events
from streamlearn.model.inputs import ModelInputs, RecordReader
from streamlearn.model.roles import DAY, NEVER
from streamlearn.model.spec import Spec
from streamlearn.model.statistics import Statistics, UnitCounts
from streamlearn.model.times import spelt_time
from streamlearn.model.units.closed import ClosedUnits
from streamlearn.model.units.reading import Faults, UnitEvent, UnitPlan, UnitRecordReader, faults_of, read_events
from streamlearn.model.units.table import FOREVER, UnitRows, UnitTable
from streamlearn.numerics import Floats, Ints, Mask

_CHUNK, _SMALL_PRIMES = 2**16, 2 * 3 * 5 * 7
_LEAST_SPACING, _SPACING_GROWTH = 2**9, 16
_FEW_UNITS = 32  # So many are quicker to fold one at a time.
_COPIED_BYTES_A_UNIT = 64  # Copying so many bytes of statistics takes about as long as folding one unit.
_ALWAYS_COPIED_BYTES = 2**21  # Copying so many takes about as long as starting a fold.


@dataclass
class PartialFold:
    """These are the statistics of the units before place `stop` of the order."""

    stop: int
    statistics: Statistics


class Units:
    """This learns as `Statistics` does, and gives the statistics to answer from. One thread at a time may use it."""

    only = None  # It always holds all keys.

    def __init__(self, spec: Spec, table: UnitTable | None = None, closed: ClosedUnits | None = None) -> None:
        self.spec, self.table, self.closed = spec, table or UnitTable(UnitPlan(spec)), closed
        self.skipped: Counter[str] = Counter()  # The events that could not be placed in a unit
        self.probes = Probes(spec)
        self.clock = NEVER  # The stream's newest time that is believed; without a time field, its last arrival
        self.folds: list[PartialFold] = []  # In order. Only the last is ever extended.
        self._start_working_space()

    def continuing(self, other: "Units") -> "Units":
        """Take over what another state knows of the stream, besides its units."""
        self.skipped, self.probes, self.clock = other.skipped, other.probes, other.clock
        return self

    def _start_working_space(self) -> None:
        self.lock, self._names = RLock(), RecordReader(self.spec)
        self._reader, self._plain_reader = (UnitRecordReader(self.table.plan, plain) for plain in (False, True))

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | dict.fromkeys(["lock", "_names", "_reader", "_plain_reader"])

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._start_working_space()

    def fold(self, events: Events, arrivals: Ints, positions: Ints) -> Faults:
        """File the events under their units, and tell which are of no use, by reason."""
        scope, arrived = EventScope(self.spec, events), np.repeat(arrivals[:, 1], arrivals[:, 0])
        if not self.spec.time:  # Arrivals then give the order, so they must not go back.
            arrived = np.maximum.accumulate(np.maximum(arrived, self.clock))
        batch = read_events(self.table.plan, scope, arrived, DAY)
        self.table.add(self.closed.pass_over(batch, self.table.outcome) if self.closed else batch, positions)
        self.probes.apply(scope, batch.placed)
        self.skipped.update({reason: int(rows.sum()) for reason, rows in batch.unplaced.items()})
        self.clock = max(self.clock, (batch.clock or NEVER) if self.spec.time else int(arrived[-1]))
        return batch.all_faults()

    def fold_one(self, record: Mapping[str, Any], arrival: int, position: int) -> str | None:
        """Do as `fold` for one event, given under the model's exact field names."""
        event = self._reader.read(record, arrival if self.spec.time else max(arrival, self.clock), DAY)
        self._add(event, record, position)
        return event.first_fault()

    def fold_plain(self, record: dict[str, Any], arrival: int, position: int) -> bool:
        """Do as `fold_one` for a sound event of plain values, and tell whether it was one. If not, nothing is done."""
        event = self._plain_reader.read(record, arrival if self.spec.time else max(arrival, self.clock), DAY)
        if event.first_fault() or not self._names.is_exactly_spelt(record):
            return False
        self._add(event, record, position)
        return True

    def _add(self, event: UnitEvent, record: Mapping[str, Any], position: int) -> None:
        if event.id is None:
            self.skipped[event.fault] += 1
        else:
            if not (self.closed and self.closed.pass_over_one(event, self.table.outcome)):
                self.table.add_one(event, position)
            if self.probes.unmet:
                self.probes.apply_one(record)
        self.clock = max(self.clock, (event.clock or NEVER) if self.spec.time else event.time)

    def faults(self, events: Events, arrivals: Ints) -> Faults:
        """Tell which of some events that have been filed already were of no use, by reason."""
        return faults_of(self.table.plan, events, np.repeat(arrivals[:, 1], arrivals[:, 0]))

    def nbytes(self) -> int:
        return self.table.nbytes() + (self.closed.hashes.nbytes if self.closed else 0)

    def first_pending(self) -> int | None:
        """Give the position of the first start of a pending unit. One whose time is not believed is left out."""
        _, stop, _ = self._places(None, None)
        pending = self.table.order[stop : self.table.place_of(self.clock + 1)]
        return int(self.table.units["position"][pending].min()) if len(pending) else None

    def close(self, before: int, unstarted: Mask, secret: bytes) -> None:
        """Turn the units that start before a time into sums, and forget the `unstarted` ones."""
        self._settle()
        stop = self.table.place_of(before)
        self.folds = [kept for kept in self.folds if kept.stop <= stop]
        closed = self.closed or ClosedUnits.none(Statistics(self.spec), secret)
        self.closed = closed.extended(self.table, stop, self._folded(stop).statistics, unstarted)
        gone = unstarted.copy()
        gone[self.table.order[:stop]] = True
        self.remove(gone)

    def remove(self, gone: Mask) -> None:
        """Take some units out of the table, as if their events had never come."""
        self._settle()
        self.table, self.folds = self.table.only(~gone), []

    def _settle(self) -> None:
        try:
            unchanged = self.table.settle()
        except BaseException:  # After an interrupt, the table may no longer know which units it has changed.
            self.folds.clear()
            raise
        while self.folds and self.folds[-1].stop > unchanged:
            self.folds.pop()

    def _places(self, since: int | None, until: int | None) -> tuple[int, int, int]:
        """Give the places of the first unit of a window, of the first that is pending, and of the first after it."""
        self._settle()
        table = self.table
        first = 0 if since is None else table.place_of(since)
        end = table.started if until is None else max(table.place_of(until), first)
        if table.horizon is None:
            return first, end, end
        passed = table.place_of(max(self.clock if until is None else until, -FOREVER) - table.horizon + 1)
        return first, min(max(passed, first), end), end

    def rows(self, since: int | None = None, until: int | None = None, most: int | None = None) -> Iterator[UnitRows]:
        """Yield the units that count and that start in a window; of more than `most`, an even sample."""
        first, stop, _ = self._places(since, until)
        step = 1 if most is None else _step(stop - first, most)
        return self._rows(first, stop, until, step)

    def ages(self, since: int | None, until: int | None, most: int) -> tuple[Events, Floats]:
        """Give an even sample of the units that count, and how old each is."""
        first, stop, _ = self._places(since, until)
        places = slice(first, stop, _step(stop - first, most))
        now = self.clock if until is None else min(until, self.clock)
        return self.table.rows(places).events, self.table.ages(places, max(now, -FOREVER))

    def _rows(self, first: int, stop: int, until: int | None, step: int = 1) -> Iterator[UnitRows]:
        for start in range(first, stop, step * _CHUNK):
            yield self.table.rows(slice(start, min(start + step * _CHUNK, stop), step), until)

    def statistics(self, since: int | None = None, until: int | None = None) -> Statistics:
        """Give the statistics of the units that count and that start in a window, for use until the next call."""
        first, stop, end = self._places(since, until)
        closed = self._closed_within(since, until)
        if since is None and until is None:
            statistics, left_out = self._folded(stop).statistics, self.table.left_out(None)
        else:
            statistics, left_out = self.start(since, until), self.table.left_out(slice(first, end))
            for rows in self._rows(first, stop, until):
                statistics.fold(rows.events)
        cut_short = 0 if until is None or until <= self.clock else stop - self._places(since, None)[1]
        without_unit = self.skipped.total() + self.table.unstarted_events
        without_unit += self.closed.without_unit if self.closed else 0
        started = end - first
        if closed:
            started, left_out = started + len(closed.hashes), np.add(left_out, closed.left_out).tolist()
        statistics.lock, statistics.probes = self.lock, self.probes
        statistics.units = UnitCounts(started, end - stop, cut_short, without_unit, *left_out)
        return statistics

    def _closed_within(self, since: int | None, until: int | None) -> ClosedUnits | None:
        """Give the closed units if a window holds them. It must hold all of them with their horizons, or none."""
        if self.closed is None or self.closed.span is None:
            return self.closed
        first, last = self.closed.span
        if (since is not None and since > last) or (until is not None and until <= first):
            return None
        if (since is not None and since > first) or (until is not None and until <= last + (self.table.horizon or 0)):
            raise ExpiredError(
                f"The window cuts through the units that started from {spelt_time(first)} to {spelt_time(last)}, which "
                "have expired and are kept only as sums; make it hold all of them with their horizons, or none."
            )
        return self.closed

    def start(self, since: int | None = None, until: int | None = None) -> Statistics:
        """Give the statistics to which the `rows` of a window are added: those of its closed units."""
        closed = self._closed_within(since, until)
        return closed.statistics.copy() if closed else Statistics(self.spec)

    def is_nearly_folded(self, names_keys: bool) -> bool:
        """Tell whether `statistics` would be quick, with few units to total, to fold, or to search for their keys."""
        table = self.table
        if table.waiting > _LEAST_SPACING:
            return False
        self._settle()
        folded = self.folds[-1].stop if self.folds else 0
        if not folded and table.started and not names_keys:
            return False
        far = folded + 2 * _LEAST_SPACING
        return far >= table.started or (table.horizon is not None and table.time_at(far) + table.horizon > self.clock)

    def pending_inputs(self, since: int | None, until: int | None) -> ModelInputs:
        """Give the inputs of the last units that are pending."""
        _, stop, end = self._places(since, until)
        return ModelInputs(self.spec, self.table.rows(slice(max(stop, end - _CHUNK), end)).events)

    def _folded(self, stop: int) -> PartialFold:
        if self.folds and self.folds[-1].stop == stop:
            return self.folds[-1]
        folded = self.folds.pop() if self.folds else PartialFold(0, self.start())
        if (folded.stop - 1) // _LEAST_SPACING < stop // _LEAST_SPACING:
            self._leave_folds(folded, stop)
        self._extend(folded, stop)
        self.folds.append(folded)
        return folded

    def _leave_folds(self, folded: PartialFold, stop: int) -> None:
        """Fold on towards `stop`, and keep a copy at each place that deserves one."""
        wanted = _fold_places(stop)
        self.folds = [kept for kept in self.folds if kept.stop in wanted]
        for place in sorted(place for place in wanted if place >= folded.stop):
            self._extend(folded, place)
            gap = place - (self.folds[-1].stop if self.folds else 0)
            copied = folded.statistics.nbytes(len(folded.statistics.keys))  # What events add to a key is shared.
            if copied < max(_COPIED_BYTES_A_UNIT * gap, _ALWAYS_COPIED_BYTES):
                self.folds.append(PartialFold(place, folded.statistics.copy()))

    def _extend(self, folded: PartialFold, stop: int) -> None:
        statistics = folded.statistics
        if stop - folded.stop > _FEW_UNITS:
            for rows in self._rows(folded.stop, stop, None):
                statistics.fold(rows.events)
        else:
            for inputs in map(self.table.inputs_at, range(folded.stop, stop)):
                statistics.add(inputs if isinstance(inputs, str) else statistics.reader.observation(inputs, None))
        folded.stop = stop


def _step(count: int, most: int) -> int:
    """Give a step that takes at most so many. It shares no factor with the keys' number, should they take turns."""
    step = count // most + 1
    while gcd(step, _SMALL_PRIMES) > 1:
        step += 1
    return step


def _fold_places(stop: int) -> set[int]:
    """Give the places at which to keep a partial fold, once the fold has come to `stop`: two for each spacing.

    >>> sorted(_fold_places(10_000))
    [8192, 9216, 9728]
    """
    places, spacing = set(), _LEAST_SPACING
    while spacing <= stop:
        places |= {stop // spacing * spacing, (stop // spacing - 1) * spacing}
        spacing *= _SPACING_GROWTH
    return places - {0}


ModelState = Statistics | Units  # What a model keeps of its log


def start_state(spec: Spec) -> ModelState:
    return Units(spec) if spec.unit else Statistics(spec)


def statistics_of(state: ModelState) -> Statistics:
    return state.statistics() if type(state) is Units else state  # type: ignore[return-value]


def fold(state: ModelState, events: Events, arrivals: Ints, positions: Ints) -> Faults:
    return state.fold(events, arrivals, positions) if isinstance(state, Units) else state.fold(events, arrivals)
