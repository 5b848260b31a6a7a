"""The events of a half-open stretch of time."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

import numpy as np

from streamlearn.errors import QueryError
from streamlearn.families.spans import parse_span
from streamlearn.model.values import as_time
from streamlearn.numerics import Ints
from streamlearn.store.catalog import StoredModel
from streamlearn.store.log import Log
from streamlearn.store.run import Run
from streamlearn.store.segments import Outline

_NEVER, _FOREVER = -(2**63), 2**63 - 1
_EPOCH, _MICROSECOND = datetime.fromtimestamp(0, UTC), timedelta(microseconds=1)


@dataclass(frozen=True)
class Window:
    """From `since` and before `until`, in microseconds since 1970, on the model's time field or else on arrival."""

    log: Log
    model: StoredModel
    since: int = _NEVER + 1  # An event without a time is in no window.
    until: int = _FOREVER

    @classmethod
    def of(cls, log: Log, model: StoredModel, position: int, since: Any, until: Any) -> "Window":
        """A duration as `since` counts back from `until`, or else from the newest time up to `position`."""
        start, end = cls.since, _FOREVER if until is None else _instant(until, "--until")
        if (length := _duration(since)) is not None:
            start = max((cls(log, model).newest(position) + 1 if until is None else end) - length, start)
        elif since is not None:
            start = _instant(since, "--since")
        if start >= end or length == 0:
            raise QueryError(f"The window is empty: --since {since} must come before its end, {until or 'now'}.")
        return cls(log, model, start, end)

    def runs(self, start: int, stop: int, as_of: int) -> Iterator[Run]:
        """The window's events among these positions that are live at `as_of`. Segments outside it are not read."""
        retractions, fields = self.log.retractions(as_of), {name for name, _ in self.model.spec.reads}
        for first, last in self._stretches(start, stop):
            for run in map(retractions.live, self.log.read(first, last, fields)):
                if run.events.count:
                    times = self._times(run)
                    yield run.only((times >= self.since) & (times < self.until))

    def _stretches(self, start: int, stop: int) -> list[tuple[int, int]]:
        stretches: list[tuple[int, int]] = []
        for outline in self.log.outlines(start, stop):
            least, greatest = self._range(outline)
            if greatest >= self.since and least < self.until:
                first = stretches.pop()[0] if stretches and stretches[-1][1] == outline.start else outline.start
                stretches.append((max(first, start), min(outline.position, stop)))
        return stretches

    def newest(self, position: int) -> int:
        """The time of the newest event that is live at a position."""
        spec = self.model.spec  # An event that the model skips as too far ahead must not move the window.
        lead = (
            spec.forgetting.half_life * spec.max_half_lives_ahead
            if spec.forgetting and spec.max_half_lives_ahead
            else np.inf
        )
        newest, outlines = _NEVER, sorted(self.log.outlines(0, position), key=lambda outline: -self._range(outline)[1])
        for outline in outlines:
            if self._range(outline)[1] <= newest:
                break
            for run in self.runs(outline.start, min(outline.position, position), position):
                times = self._times(run)
                believed = times - run.arrival_times <= lead
                newest = max(newest, int(times.max(initial=_NEVER, where=believed)))
        return newest

    def _range(self, outline: Outline) -> tuple[int, int]:
        if outline.kind != "events":
            return _FOREVER, _NEVER
        if self.model.spec.time is None:
            return outline.first_arrival, outline.last_arrival
        least, greatest = json.loads(outline.times).get(self.model.spec.time, (_NEVER, _FOREVER))
        return (_FOREVER, _NEVER) if least is None else (least, greatest)

    def _times(self, run: Run) -> Ints:
        if self.model.spec.time is None:
            return run.arrival_times
        return np.asarray(run.events.read(self.model.spec.time, "time")[0].to_physical().fill_null(_NEVER).to_numpy())


def _duration(value: Any) -> int | None:
    """
    >>> _duration("1.5h"), _duration("2024-01-01")
    (5400000000, None)
    """
    if isinstance(value, timedelta):
        return value // _MICROSECOND
    span = parse_span(value.lower()) if isinstance(value, str) else None
    return round(min(span.size * 1e6, _FOREVER)) if span and span.is_duration else None


def _instant(value: Any, option: str) -> int:
    try:
        moment = as_time(value)
    except ValueError:
        moment = None
    if moment is None:
        also = ", or a duration such as 30d" if option == "--since" else ""
        raise QueryError(f"{option} takes a time, in ISO 8601 or Unix seconds{also}; {value!r:.60} is none.")
    return (moment - _EPOCH) // _MICROSECOND
