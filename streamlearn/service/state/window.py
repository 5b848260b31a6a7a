"""The events of a half-open stretch of time."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from streamlearn.errors import BackfilledError, ExpiredError, QueryError
from streamlearn.families.spans import parse_span
from streamlearn.model.roles import DAY, NEVER, is_believed, times_of
from streamlearn.model.statistics import Statistics
from streamlearn.model.times import EPOCH, MICROSECOND, likelier_format, spelt_time
from streamlearn.model.values import as_time, as_written
from streamlearn.numerics import Ints
from streamlearn.service.state import backfilled
from streamlearn.service.state.learner import fold_run
from streamlearn.store import checkpoints
from streamlearn.store.catalog import StoredModel
from streamlearn.store.log import Log
from streamlearn.store.run import Run
from streamlearn.store.segments import Outline

_FOREVER = 2**63 - 1


@dataclass(frozen=True)
class Window:
    """A window runs from `since` to before `until`, on the model's time field or else on arrival.

    Both are in microseconds since 1970.
    """

    log: Log
    model: StoredModel
    since: int = NEVER + 1  # An event without a time is in no window.
    until: int = _FOREVER
    ahead: bool = False  # Whether it leaves out events whose times lie too far ahead to be believed

    @classmethod
    def of(cls, log: Log, model: StoredModel, position: int, since: Any, until: Any) -> "Window":
        """Read a query's options.

        A duration as `since` counts back from `until`, or else from the newest time up to `position`.
        """
        whole, length = cls(log, model), duration_of(since)
        start = cls.since if since is None or length is not None else whole._instant(since, "--since", position)
        end = _FOREVER if until is None else whole._instant(until, "--until", position)
        ahead = False
        if length is not None and until is None:
            newest, ahead = whole.newest(position, length)
            start, end = max(newest + 1 - length, start), newest + 1 if ahead else end
        elif length is not None:
            start = max(end - length, start)
        if start >= end or length == 0:
            raise QueryError(f"The window is empty: --since {since} must come before its end, {until or 'now'}.")
        return cls(log, model, start, end, ahead)

    @property
    def ends(self) -> tuple[int | None, int | None]:
        """These are the two ends, with None for one that is open."""
        return None if self.since == Window.since else self.since, None if self.until == _FOREVER else self.until

    def _instant(self, value: Any, option: str, position: int) -> int:
        """Read one end of the window.

        A bare number is a Unix time only if it is not likelier a year or a date, given the stream's own times.
        """
        instant = instant_of(value, option)
        is_unclear = likelier_format(pl.Series([as_written(value)])) is not None
        if is_unclear and not instant / 1000 < self.newest(position, 0)[0] < instant * 1000:
            raise QueryError(f"{option} {value} may not be a Unix time; write a date, as in {option} 2024-01-31.")
        return instant

    def runs(self, start: int, stop: int, as_of: int) -> Iterator[Run]:
        """Yield the window's events among these positions that are live at `as_of`. Segments outside it are not read.

        Backfills are passed over.
        """
        fields = {name for name, _ in self.model.spec.reads}
        for first, last in self._stretches(start, stop):
            for run in self.log.live_events(first, last, fields, as_of):
                yield self.only_inside(run)

    def only_inside(self, run: Run) -> Run:
        times = self._times(run)
        return run.only((times >= self.since) & (times < self.until))

    def extent(self, stop: int) -> tuple[int, int]:
        """Return the positions between which the window's events lie, among those up to `stop`."""
        stretches = self._stretches(0, stop)
        return (stretches[0][0], stretches[-1][1]) if stretches else (0, 0)

    def start(self, only: str | None = None) -> Statistics:
        """Return the statistics from which to fold: the checkpoint's if the window holds its events, or else none.

        It must hold all of them, or none.
        """
        spec, span = self.model.spec, self._expired_span()
        if span is None or not self._meets(*span):
            return Statistics(spec, only=only)
        if span[0] < self.since or span[1] >= self.until:
            raise ExpiredError(
                f"The window cuts through the events from {spelt_time(span[0])} to {spelt_time(span[1])}, which have "
                "expired and are kept only as a checkpoint; make it hold all of them or none."
            )
        stored = self.log.store.reading(partial(checkpoints.load, stream_id=self.log.stream_id, spec=spec, only=only))
        assert isinstance(stored, Statistics)
        return stored

    def _expired_span(self) -> tuple[int, int] | None:
        find = partial(checkpoints.find, stream_id=self.log.stream_id, spec=self.model.spec)
        checkpoint = self.log.store.reading(find) if self.log.expired() else None
        return checkpoint.span if checkpoint else None

    def span(self, stop: int) -> tuple[int, int] | None:
        """Return the least and greatest time up to a position, the checkpoint's included.

        Times far ahead of their arrival count only if they follow on from the others, or a slip would stop all windows.
        """
        plausible, ahead = [*(self._expired_span() or ())], list[int]()
        for position in self.log.backfills(0, stop):
            least, greatest = self._span(next(self.log.outlines(position - 1, position)))
            plausible += [least, greatest] if greatest != NEVER else []
        for run in self.runs(0, stop, stop):
            times = self._times(run)
            is_plausible = times <= run.arrival_times + DAY
            for ends, some in (plausible, times[is_plausible]), (ahead, times[~is_plausible]):
                ends += [int(some.min()), int(some.max())] if len(some) else []
        if ahead and (not plausible or min(ahead) <= max(plausible) + DAY):
            plausible += ahead
        return (min(plausible), max(plausible)) if plausible else None

    def fold(
        self,
        statistics: Statistics,
        start: int,
        stop: int,
        as_of: int,
        report: Callable[[float], None] = lambda share: None,
    ) -> bool:
        """Learn from the window's events and backfills among these positions, and tell whether there were any."""
        entries = 0
        for run in self._entries(start, stop, as_of):
            fold_run(statistics, self.log, self.model, run)
            entries += run.events.count
            report(run.stop / stop)
        return entries > 0

    def _entries(self, start: int, stop: int, as_of: int) -> Iterator[Run]:
        for position in self.backfills(start, stop, as_of):
            yield from self.runs(start, position, as_of)
            yield from self.log.read(position - 1, position, ())
            start = position
        yield from self.runs(start, stop, as_of)

    def _stretches(self, start: int, stop: int) -> list[tuple[int, int]]:
        stretches: list[tuple[int, int]] = []
        for outline in self.log.outlines(start, stop):
            least, greatest = self._range(outline)
            if outline.kind == "events" and self._meets(least, greatest):
                first = stretches.pop()[0] if stretches and stretches[-1][1] == outline.start else outline.start
                stretches.append((max(first, start), min(outline.position, stop)))
        return stretches

    def _meets(self, least: int, greatest: int) -> bool:
        return greatest >= self.since and least < self.until

    def backfills(self, start: int, stop: int, as_of: int | None = None) -> list[int]:
        """Return the backfills among these positions that the window holds.

        It must hold all of each one's events, or none.
        """
        held = []
        for position in self.log.backfills(start, stop, as_of):
            outline = next(self.log.outlines(position - 1, position))
            if self._meets(*self._range(outline)) and self._meets(*(span := self._span(outline))):
                if span[0] < self.since or span[1] >= self.until:
                    raise BackfilledError(
                        f"The window cuts through the backfill at position {position:,}, whose events run from "
                        f"{spelt_time(span[0])} to {spelt_time(span[1])} and are kept only as statistics; make it "
                        "hold all of them or none, or 'feed' the files to another stream.",
                        position,
                    )
                held.append(position)
        return held

    def _span(self, backfill: Outline) -> tuple[int, int]:
        if self.model.spec.time is None:
            return self._range(backfill)
        return backfilled.span(self.log, self.model, backfill.position) or (_FOREVER, NEVER)

    def newest(self, position: int, length: int) -> tuple[int, bool]:
        """Return the newest believable time of the events live at a position, and whether any lies past it.

        A time over a day ahead of its arrival is believed only if it follows a believed one within a day or `length`.
        So one mistyped year does not move the window, and a stream that runs on into the future does.
        """
        newest, early = max(self._expired_span() or [NEVER]), []
        for outline in sorted(self.log.outlines(0, position), key=lambda outline: -self._range(outline)[1]):
            if self._range(outline)[1] <= newest:
                break
            for times, arrivals in self._believed(outline, position):
                plausible = times <= arrivals + DAY
                newest = max(newest, int(times[plausible].max(initial=NEVER)))
                early.append(np.unique(times[~plausible]))
        later = np.unique(np.concatenate([[newest], *early]).astype(np.int64))
        later = later[later >= newest]
        gaps = np.flatnonzero(np.diff(later) > max(DAY, length))
        if newest == NEVER or not len(gaps):
            return int(later[-1]), False
        return int(later[gaps[0]]), True

    def _believed(self, outline: Outline, position: int) -> Iterator[tuple[Ints, Ints]]:
        """Yield the times in a segment that the model does not skip, with their arrivals."""
        is_backfill = outline.kind == "backfill" and self.log.backfills(outline.start, outline.position, position)
        if is_backfill and (latest := self._span(outline)[1]) != NEVER:
            yield np.array([latest]), np.array([outline.last_arrival])
        for run in self.runs(outline.start, min(outline.position, position), position):
            times, arrivals = self._times(run), run.arrival_times
            usable = is_believed(self.model.spec, times, arrivals)
            yield times[usable], arrivals[usable]

    def _range(self, outline: Outline) -> tuple[int, int]:
        if outline.kind == "retractions":
            return _FOREVER, NEVER
        if self.model.spec.time is None:
            return outline.first_arrival, outline.last_arrival
        if (self.model.spec.time, "time") in self.model.spec.derivation.derived:
            return NEVER, _FOREVER
        least, greatest = json.loads(outline.times).get(self.model.spec.time, (NEVER, _FOREVER))
        return (_FOREVER, NEVER) if least is None else (least, greatest)

    def _times(self, run: Run) -> Ints:
        if self.model.spec.time is None:
            return run.arrival_times
        return times_of(run.events, self.model.spec)


def duration_of(value: Any) -> int | None:
    """Return the microseconds of a `since` that is a duration, and so makes a window slide; or else None.

    >>> duration_of("1.5h"), duration_of("2024-01-01")
    (5400000000, None)
    """
    if isinstance(value, timedelta):
        return value // MICROSECOND
    span = parse_span(value.lower()) if isinstance(value, str) else None
    return round(min(span.size * 1e6, _FOREVER)) if span and span.is_duration else None


def instant_of(value: Any, option: str) -> int:
    """Return the value of an option that takes a time, in microseconds since 1970."""
    try:
        moment = datetime.now(UTC) if value == "now" else as_time(value)
    except ValueError:
        moment = None
    if moment is None:
        also = ", or a duration such as 30d" if option == "--since" else ""
        raise QueryError(f"{option} takes a time, in ISO 8601 or Unix seconds{also}; {value!r:.60} is none.")
    return (moment - EPOCH) // MICROSECOND
