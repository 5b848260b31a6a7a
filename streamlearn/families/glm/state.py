"""What a generalised linear model remembers: a key's events themselves while they are few, and then its `Summary`."""

import struct
from collections.abc import Callable, Iterator, Sequence
from copy import copy, deepcopy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from streamlearn.families.batches import grouped
from streamlearn.families.glm.summary import LIVE_ROWS, Shape, Summary
from streamlearn.families.spans import Forgetting
from streamlearn.families.state import LevelColumns, Observations, State, StateArrays
from streamlearn.numerics import Floats, Ints, Mask, kernels

Held = bytearray | Summary | None  # A key's events only ever grow at their end, so others may read their start.

_KEY_BYTES = 80  # Of a key's count, its flag and its empty bytearray
_MAX_LEARNERS = 1024


@dataclass(frozen=True)
class Keys:
    """Some keys as a query sees them. Later events do not change them."""

    shape: Shape
    half_life: float  # 0 if nothing fades
    counts: Ints
    held: np.ndarray
    nows: Floats  # The time at which each key's events are weighed
    levels: list[list[str]]
    places: Ints  # The place of each of the layout's dense columns, and then of each column of the sorted `levels`
    peers: None = None  # No key borrows from the others.
    fits: dict[int, tuple[Summary, list[str]]] | None = None  # If this is set, predictions keep fits and notes in it.

    def __getitem__(self, rows: slice | Ints | Mask) -> "Keys":
        return replace(self, counts=self.counts[rows], held=self.held[rows], nows=self.nows[rows], fits=None)

    @property
    def cells(self) -> int:
        """How many numbers a key's covariance may have."""
        return len(self.places) ** 2

    def moments(self, key: int, variable: int, column: int) -> tuple[float, float]:
        """Give the mean and variance of one key's variable, which has this column of the layout."""
        k, fit = kernels("glm"), self.fitted(key, flat=False)
        mean, scatter = fit.arrays.monomials[[k.MEAN, k.SCATTER], column]
        return fit.origins[variable] + mean, scatter / fit.figures["lifetime_weight"]

    def events(self, key: int) -> Floats:
        """Give the events of a key that has no summary yet."""
        return _events(self.shape, self.held[key], self.counts.item(key))

    def fitted(self, key: int, flat: bool) -> Summary:
        """Give a summary from which to answer about one key. It must not be changed."""
        return fitted(self.shape, self.half_life, self.held[key], self.counts.item(key), self.nows.item(key), flat)

    def factor_places(self) -> Iterator[Ints]:
        """Give for each factor a row of places for each level, and a last row that no key has."""
        start = self.shape.layout.dense
        for names, block in zip(self.levels, self.shape.layout.blocks.values(), strict=True):
            stop = start + len(names) * len(block)
            yield np.append(self.places[start:stop], [-2] * len(block)).reshape(-1, len(block))
            start = stop


def fitted(shape: Shape, half_life: float, held: Held, count: int, now: float, flat: bool) -> Summary:
    if isinstance(held, Summary):
        return held.fitted(now, flat)
    return Summary.of(shape, half_life, _events(shape, held, count), now, flat)


def _events(shape: Shape, held: bytearray | None, count: int) -> Floats:
    return np.frombuffer((held or bytearray())[: 8 * shape.width * count]).reshape(count, shape.width)


class Summaries(State):
    """This state holds no prior. Its fold always fits under `auto`, but only to choose where rows merge."""

    def __init__(self, shape: Shape, levels: LevelColumns, forgetting: Forgetting | None) -> None:
        self.shape, self.levels = shape, levels
        self.half_life, self.by_time = forgetting or (0.0, False)
        self.counts, self.held = np.zeros(1, np.int64), np.full(1, None)
        self._shared = np.zeros(1, bool)  # Whether a query may hold a key's summary, so that it is copied to change it
        self._bytes = 0
        self._start_working_space()

    def _start_working_space(self) -> None:
        self._event = np.zeros((1, self.shape.width))
        self._pack = partial(struct.Struct(f"{self.shape.width}d").pack_into, self._event.data, 0)
        self._learners: dict[int, Callable[[], tuple[int, int]]] = {}  # By row, the kernel as prepared for `_event`

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | dict.fromkeys(["_event", "_pack", "_learners"])

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._start_working_space()

    def __deepcopy__(self, memo: dict[int, Any]) -> "Summaries":
        """Give a copy that shares each key's events or summary until that key learns. One lock must guard both."""
        self._shared[:] = True
        self._learners.clear()
        other = copy(self)
        other.levels, other.held = deepcopy(self.levels, memo), self.held.copy()
        other.counts, other._shared = self.counts.copy(), self._shared.copy()
        return other

    def bytes_per_key(self) -> int:
        return _KEY_BYTES

    def varying_bytes(self, rows: Ints | None = None) -> Any:
        return self._bytes if rows is None else np.array([*map(self._size, rows.tolist())], np.int64)

    def _size(self, row: int) -> int:
        held = self.held[row]
        return held.nbytes if isinstance(held, Summary) else 8 * self.shape.width * int(self.counts.item(row))

    def reserve(self, keys: int) -> None:
        if keys >= len(self.counts):
            more = keys + keys // 2 + 1 - len(self.counts)
            self.held, self._shared = np.append(self.held, np.full(more, None)), np.pad(self._shared, (0, more))
            self.counts = np.pad(self.counts, (0, more))

    def now_of(self, row: int, now: float) -> float:
        """Give the time at which a key's events are weighed. Without times, its own last event counts 1."""
        return now if self.by_time else self.counts.item(row) - 1.0

    def update(self, observations: Observations) -> None:
        events = self._table(observations)
        for own in filter(len, grouped(observations.rows)):
            self._learn(observations.rows.item(own[0]), events if len(own) == len(events) else events.take(own, 0))

    def _table(self, observations: Observations) -> Floats:
        _, weights, values, places, times = observations
        events = np.empty((len(weights), self.shape.width))
        events[:, 0], events[:, 1] = weights, times if self.by_time else 0.0
        events[:, 2 : self.shape.places_at], events[:, self.shape.places_at :] = values.T, places.T
        events += 0.0  # This turns −0 into 0.
        return events

    def _learn(self, row: int, events: Floats) -> None:
        count, before = self.counts.item(row), self._size(row)
        if not self.by_time:
            events[:, 1] = np.arange(count, count + len(events))
        self.counts[row] = count + len(events)
        if count < LIVE_ROWS:
            held = self.held[row] or bytearray()
            if len(held) > before:  # A copy of this state has added its own events.
                held = held[:before]
            self.held[row] = held
            held += events[: LIVE_ROWS - count].tobytes()
            events = events[LIVE_ROWS - count :]
            if self.counts[row] >= LIVE_ROWS:
                first = _events(self.shape, held, LIVE_ROWS)
                self.held[row] = Summary.of(self.shape, self.half_life, first, first[:, 1].max(), False, LIVE_ROWS)
        if len(events):
            self._learners.pop(row, None)
            self._own(row).learn(events)
        self._bytes += self._size(row) - before

    def _own(self, row: int) -> Summary:
        """Give a key's summary, which no query holds."""
        if self._shared[row]:
            self.held[row], self._shared[row] = self.held[row].copy(), False
        return self.held[row]  # type: ignore[no-any-return]

    def update_one(self, row: int, weight: float, values: Sequence[float], places: Sequence[int], time: float) -> None:
        count = self.counts.item(row)
        self._pack(weight, time if self.by_time else count, *values, *places)
        learn = self._learners.get(row)
        if learn is None:
            if count < LIVE_ROWS:
                self._learn(row, self._event + 0.0)
                return
            if len(self._learners) >= _MAX_LEARNERS:
                self._learners.clear()
            learn = self._learners[row] = self._own(row).learner(self._event)
        self.counts[row] = count + 1
        learned, reason = learn()
        if reason:
            summary = self.held[row]
            arrays, before = summary.arrays, summary.nbytes
            summary.attend(reason, self._event, learned)
            if not learned:
                summary.learn(self._event)
            if summary.arrays is not arrays:
                del self._learners[row]
                self._bytes += summary.nbytes - before

    def at(self, rows: Ints, now: float) -> Keys:
        self._shared[rows] = True
        if len(rows):
            self._learners.clear()
        return self._keys(self.counts[rows], self.held[rows], np.full(len(rows), now))

    def _keys(self, counts: Ints, held: np.ndarray, nows: Floats) -> Keys:
        levels = self.levels.sorted()
        nows = nows if self.by_time else counts.astype(np.float64) - 1
        return Keys(self.shape, self.half_life, counts, held, nows, levels, self.levels.order(levels))

    def trace(self, observations: Observations, watched: Mask, nows: Floats) -> Keys:
        events, slots = self._table(observations), np.cumsum(watched) - 1
        counts, held = np.zeros(np.count_nonzero(watched), np.int64), np.full(np.count_nonzero(watched), None)
        for own in filter(len, grouped(observations.rows)):
            row = observations.rows.item(own[0])
            for stretch in filter(len, np.split(own, np.flatnonzero(watched[own]))):
                if watched[stretch[0]]:
                    counts[slots[stretch[0]]], held[slots[stretch[0]]] = self.counts[row], self.held[row]
                    self._shared[row] = True
                self._learn(row, events[stretch])
        return self._keys(counts, held, nows)

    def to_arrays(self, rows: Ints) -> StateArrays:
        order = self.levels.order(self.levels.sorted())
        ranks, numbers = np.argsort(order), []
        for held, count in zip(self.held[rows], self.counts[rows].tolist(), strict=True):
            if isinstance(held, Summary):
                numbers.append(held.to_numbers(ranks))
            else:
                numbers.append(self._renumbered(_events(self.shape, held, count), ranks).ravel())
        nothing = np.zeros((len(rows), 0))
        return StateArrays(self.counts[rows], nothing, nothing, numbers)

    def from_arrays(self, rows: Ints | slice, counts: Ints, numbers: Any) -> None:
        order = self.levels.order(self.levels.sorted())
        self._learners.clear()
        for row, count, own in zip(np.arange(len(self.counts))[rows], counts.tolist(), numbers, strict=True):
            before, self.counts[row] = self._size(row), count
            if count >= LIVE_ROWS:
                self.held[row] = Summary.from_numbers(self.shape, self.half_life, own, order)
            else:
                self.held[row] = bytearray(self._renumbered(own.reshape(count, self.shape.width).copy(), order))
            self._bytes += self._size(row) - before

    def _renumbered(self, events: Floats, places: Ints) -> Floats:
        if len(self.shape.sources):
            events[:, self.shape.places_at :] = places[events[:, self.shape.places_at :].astype(np.int64)]
        return events
