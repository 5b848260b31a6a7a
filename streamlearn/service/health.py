"""Whether events still arrive, and whether the models still learn from them."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from difflib import SequenceMatcher
from math import exp, lgamma

import numpy as np

from streamlearn.errors import BackfilledError, DamagedError, LimitError, QueryError
from streamlearn.model.account import account_of, answering, skipped_of
from streamlearn.model.events import Events
from streamlearn.model.names import folded
from streamlearn.model.spec import REST
from streamlearn.model.statistics import Statistics
from streamlearn.model.times import EPOCH, MICROSECOND
from streamlearn.model.units.state import ModelState, Units
from streamlearn.numerics import Mask
from streamlearn.readable import counted, truncate
from streamlearn.service.results import ModelHealth, Skipped, SkippedEvent
from streamlearn.service.state.context import Context
from streamlearn.store.catalog import StoredModel
from streamlearn.store.log import Log
from streamlearn.store.run import Run

CANNOT_LEARN = BackfilledError, DamagedError, LimitError

_RECORD_CHARACTERS = 1000
_RECENT = 1000  # So many of the last entries are searched for a change.
_SHARE_WINDOWS = (50, 200, _RECENT)
_LEAST_RUN = 3
# A warning needs so small a chance under the earlier rate. A lost field needs least, as a new one must also have come.
_RUN_CHANCE, _SHARE_CHANCE, _LOST_FIELD_CHANCE = 1e-3, 1e-6, 0.1
_LEAST_SIMILARITY = 0.75
_MOST_NAMED, _NAME_CHARACTERS = 5, 60
_LARGEST_STRETCH = 2**20


def model_health(context: Context, name: str) -> ModelHealth:
    """Bring a model up to date, and say what it has left out."""
    model, _, head = context.model_named(name)
    try:
        with context.learner(model, head.position) as learner:
            check = ModelCheck.of(model, learner.state)
        return check.health(context.log(model.stream_id), head.position)
    except CANNOT_LEARN as error:
        return ModelHealth(model=name, n=None, skipped=None, warning=f"{name}: {error}")


@dataclass(frozen=True)
class ModelCheck:
    """This holds what it takes to judge a model's events again, so that its learner need not be held meanwhile."""

    model: StoredModel
    counts: ModelHealth
    judge: ModelState  # It has the model's levels, and no events.

    @classmethod
    def of(cls, model: StoredModel, state: ModelState) -> "ModelCheck":
        statistics = answering(state)
        n = int(statistics.state.counts.sum())
        counts = ModelHealth(model=model.name, n=n, skipped=skipped_of(state), warning=None, **account_of(statistics))
        judge = Units(model.spec) if isinstance(state, Units) else Statistics(model.spec, state.levels.sorted())
        return cls(model, counts, judge)

    @property
    def fields(self) -> set[str]:
        return {name for name, _ in self.model.spec.reads}

    @property
    def skipped(self) -> int:
        return sum((self.counts.skipped or {}).values())

    def reasons(self, run: Run) -> np.ndarray:
        """Return the reason why each event of a run was skipped, or None where it was not."""
        found = np.full(run.events.count, None, object)
        for reason, rows in reversed(self.judge.faults(run.events, run.arrivals).items()):
            found[rows] = reason
        return found

    def health(self, log: Log, position: int) -> ModelHealth:
        """Add a warning to the counts if the events up to this position have lately stopped suiting the model."""
        spec = self.model.spec
        if not (self.skipped or spec.where or spec.let or spec.unit):
            return self.counts
        recent = list(log.live_events(max(position - _RECENT, 0), position, self.fields, position))
        if not recent:
            return self.counts
        skips = self._skips(np.concatenate([self.reasons(run) for run in recent]), position)
        found = (self._renamed(name, recent, log, position) for name in sorted(self.fields))
        renamed = next(filter(None, found), None)
        if skips is None and renamed is None:
            return self.counts
        sentences = [f"{self.model.name} {skips}." if skips else f"{self.model.name} may have stopped learning."]
        if renamed:
            sentences.append(renamed)
        if self.skipped:
            sentences.append(f"To see what it skipped: streamlearn skipped {self.model.name}")
        return self.counts.model_copy(update={"warning": " ".join(sentences)})

    def _skips(self, reasons: np.ndarray, position: int) -> str | None:
        """Describe the last events if all of them were skipped, or far more than of the earlier ones."""
        is_skipped = reasons != None  # noqa: E711  # It compares each item.
        run = _last_run(is_skipped)
        windows = [(run, _RUN_CHANCE)] if run >= _LEAST_RUN else []
        windows += [(size, _SHARE_CHANCE) for size in _SHARE_WINDOWS if run < size <= len(reasons)]
        events = max(position, (self.counts.n or 0) + self.skipped)  # A backfill is many events at one position.
        for size, most_chance in windows:
            count = int(is_skipped[-size:].sum())
            earlier_count = max(self.skipped - count, 0)
            earlier_size = max(events - size, earlier_count)
            has_risen = count == size or count * earlier_size > 2 * earlier_count * size  # Less is taken for drift.
            is_unlikely = has_risen and _tail_chance(count, size, earlier_count, earlier_size) < most_chance
            if count == len(reasons) or is_unlikely:
                causes = Counter(reasons[-size:][is_skipped[-size:]])
                some = "the last" if count == size else f"{count:,} of the last"
                because = "because" if len(causes) == 1 else "most often because"
                return f"has skipped {some} {counted(size, 'event')}, {because} {causes.most_common(1)[0][0]}"
        return None

    def _renamed(self, name: str, recent: Sequence[Run], log: Log, position: int) -> str | None:
        """Describe a field that the last events lack, if they hold a field that those before them did not.

        The log's first events stand for those if no recent one has the field. A unit's events are of several kinds,
        each with fields of its own, so there the new field must have a similar name.
        """
        held = _holds(recent, name)
        count, start = _last_run(~held), max(position - _RECENT, 0)
        if count < _LEAST_RUN:
            return None
        earlier, before = (start, position), held
        if not held.any():
            earlier = 0, min(start, log.expired() + _RECENT)
            before = _holds(list(log.live_events(*earlier, {name}, position)), name)
        before = before[: len(before) - _last_run(~before)]
        if not len(before) or _tail_chance(count, count, int((~before).sum()), len(before)) >= _LOST_FIELD_CHANCE:
            return None
        old = _held_names(log.live_events(*earlier, None, position), 0, len(before))
        new = _held_names(log.live_events(start, position, None, position), len(held) - count, len(held))
        new -= old | set(map(folded, self.fields))
        similar = {other for other in new if _is_similar(folded(name), other)}
        named = sorted(similar or (() if self.model.spec.unit else new))[:_MOST_NAMED]
        names = ", ".join(truncate(other, _NAME_CHARACTERS) for other in named)
        return f"The last {count:,} events lack {name}, and now hold {names}: was a field renamed?" if named else None


def _last_run(flags: Mask) -> int:
    """Count the true flags at the end."""
    return len(flags) if flags.all() else int(np.argmin(flags[::-1]))


def _tail_chance(count: int, size: int, earlier_count: int, earlier_size: int) -> float:
    """Return the chance of so many or more among `size` trials, given the earlier trials and a uniform prior.

    >>> round(_tail_chance(1, 1, earlier_count=2, earlier_size=8), 9)  # Laplace's rule of succession
    0.3
    """

    def log_beta(a: float, b: float) -> float:
        return lgamma(a) + lgamma(b) - lgamma(a + b)

    a, b = earlier_count + 1, earlier_size - earlier_count + 1
    logs = (log_beta(a + k, b + size - k) - log_beta(k + 1, size - k + 1) for k in range(count, size + 1))
    return sum(exp(each - log_beta(a, b)) for each in logs) / (size + 1)


def _holds(runs: Sequence[Run], name: str) -> Mask:
    """Tell which of the events hold a field."""
    return np.concatenate([np.zeros(0, bool), *(run.events.written(name).is_not_null().to_numpy() for run in runs)])


def _held_names(runs: Iterable[Run], start: int, stop: int) -> set[str]:
    """Return the fields that hold a value in some of these events, from the one numbered `start` up to `stop`."""
    names: set[str] = set()
    for run in runs:
        if start < run.events.count and stop > 0:
            events = run.events.slice(max(start, 0), stop)
            names.update(folded(name) for name in events.names if name != REST and events.column(name).count())
        start, stop = start - run.events.count, stop - run.events.count
    return names


def _is_similar(one: str, other: str) -> bool:
    return one in other or other in one or SequenceMatcher(None, one, other).ratio() >= _LEAST_SIMILARITY


def skipped(context: Context, name: str, limit: int) -> Skipped:
    """List the last events that a model could not use, by searching its log from the end."""
    if limit < 0:
        raise QueryError(f"The limit cannot be {limit}.")
    model, stream, head = context.model_named(name)
    with context.learner(model, head.position) as learner:
        check = ModelCheck.of(model, learner.state)
    reasons = _last_skips(context, check, head.position, limit if model.spec.unit else min(limit, check.skipped))
    events = [
        SkippedEvent(position=position, arrival=time_of(arrival), reason=reasons[position], record=record)
        for run in stream.log.read_at(np.array(sorted(reasons), np.int64), _RECENT)
        for position, arrival, record in zip(
            run.positions.tolist(), run.arrival_times.tolist(), _records(run.events), strict=True
        )
    ]
    notes = []
    if len(events) == limit < check.skipped:
        notes.append(f"These are the last {len(events):,} of {check.skipped:,}; --limit shows more.")
    elif len(events) < check.skipped:
        place = "whole units, whose events are each sound" if model.spec.unit else "in a backfill, or have expired"
        notes.append(f"Those that are not listed are {place}.")
    return Skipped(
        model=name,
        position=head.position,
        skipped=check.skipped,
        reasons=dict(Counter(check.counts.skipped).most_common()),
        events=events,
        notes=notes,
    )


def _last_skips(context: Context, check: ModelCheck, position: int, wanted: int) -> dict[int, str]:
    """Return the reasons for the last so many skipped events, by position."""
    log, found = context.log(check.model.stream_id), dict[int, str]()
    stop, size, first = position, _RECENT, log.expired()
    while stop > first and len(found) < wanted:
        start = max(stop - size, first)
        for run in reversed(list(log.live_events(start, stop, check.fields, position))):
            reasons = check.reasons(run)
            rows = np.flatnonzero(reasons)[::-1][: wanted - len(found)]
            found |= zip(run.positions[rows].tolist(), reasons[rows], strict=True)
        context.report(f"Searching for what {check.model.name} skipped", 1 - start / position)
        stop, size = start, min(8 * size, _LARGEST_STRETCH)
    return found


def _records(events: Events) -> Iterator[str]:
    """Yield the start of each event as JSON, with the values that it holds."""
    columns = {name: events.column(name).to_list() for name in events.names if name != REST}
    for row in range(events.count):
        record = {name: values[row] for name, values in columns.items() if values[row] is not None}
        yield truncate(json.dumps(record, ensure_ascii=False, default=str), _RECORD_CHARACTERS)


def time_of(microseconds: int) -> datetime:
    return EPOCH + microseconds * MICROSECOND
