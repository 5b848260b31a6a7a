"""A model's keys, levels and state, and the fold that takes events into them."""

from collections import Counter
from collections.abc import Mapping, Sequence
from copy import deepcopy
from threading import RLock
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from streamlearn.errors import LimitError, QueryError, SpecError
from streamlearn.families.state import Observations
from streamlearn.limits import settings
from streamlearn.model.derived import IGNORED, Probes, derive
from streamlearn.model.events import Events
from streamlearn.model.inputs import ModelInputs, Observation, RecordReader
from streamlearn.model.levels import Levels
from streamlearn.model.spec import Spec
from streamlearn.model.vocabulary import Vocabulary
from streamlearn.numerics import Floats, Ints, Mask

FOLD_VERSION = 1  # Raise it whenever the same events would give other bits. Older snapshots are then rebuilt.


class UnitCounts(NamedTuple):
    """These count a model's units, and what did not go into them."""

    started: int
    pending: int
    cut_short: int  # Units that count by --until, though their horizons end after the newest event
    without_unit: int  # Events
    switched: int  # Units that also started under another key
    early: int  # Outcomes before their unit's start
    late: int  # Outcomes after their unit's horizon

    @property
    def all_pending(self) -> bool:
        """Tell whether some units have started and none of them counts yet."""
        return self.pending > 0 and self.pending == self.started


class Statistics:
    """The state of all keys, or, for a query that needs no more, of the key `only`.

    One thread at a time may use them. The short path holds `lock` by itself, as it shares its working space.

    `Units` has the same methods for folding, and `statistics`. Only it has a use for the events' positions.
    """

    def __init__(
        self, spec: Spec, levels: Sequence[Sequence[str]] = (), only: str | None = None, keys: pl.Series | None = None
    ) -> None:
        self.spec, self.only = spec, only
        self.skipped: Counter[str] = Counter()
        self.ignored, self.probes = 0, Probes(spec)
        self.units: UnitCounts | None = None  # Set if its observations are units
        self.has_learned = False  # Whether any key has had an event, be it one that is not held here
        self.newest: int | None = None  # The latest time of any key's events, in microseconds since 1970
        self.keys, family = Vocabulary(keys), spec.likelihood
        self.levels = Levels([len(block) for block in family.blocks.values()], family.width, spec.level_room)
        self.levels.extend(levels)
        self.state = family.start(self.levels, spec.forgetting)
        self._overfull, self._reserved_levels = False, 0
        self.version = 0  # It rises with every change.
        self._max_bytes, self._timed = settings().max_model_bytes, spec.time is not None
        self._by_time = spec.forgetting is not None and spec.forgetting.by_time
        self._start_working_space()
        self._make_room(len(self.keys))

    def _start_working_space(self) -> None:
        self.lock, self.reader = RLock(), RecordReader(self.spec)
        self.prepared: dict[Any, Any] = {}  # What queries keep for their next call. It can be dropped at any time.

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | dict.fromkeys(["lock", "reader", "prepared"])

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._start_working_space()

    def statistics(self, since: int | None = None, until: int | None = None) -> "Statistics":
        """Give the statistics to answer from, which are these. Only units can be chosen anew for a window."""
        return self

    def fold(self, events: Events, arrivals: Ints | None = None, positions: Ints | None = None) -> dict[str, Mask]:
        """Learn from the events, in order, and tell which were skipped, by reason.

        `arrivals` has rows of (how many events, when they arrived in microseconds since 1970).
        """
        inputs = ModelInputs(self.spec, derive(self.spec, events, self.probes), arrivals=arrivals)
        observations, skipped = self._observations(inputs)
        if len(observations.rows):
            self.state.update(observations)
        self.skipped.update(skipped)
        self.ignored += int(np.count_nonzero(inputs.ignored))
        return inputs.faults

    def fold_one(self, record: Mapping[str, Any], arrival: int, position: int = 0) -> str | None:
        """Learn from one event, given under the model's exact field names, and tell why it was skipped, if it was."""
        found = self.reader.plain_event(record, arrival) if type(record) is dict else None
        return self.add(found or self.reader.event(record, arrival), record)

    def fold_plain(self, record: dict[str, Any], arrival: int, position: int = 0) -> bool:
        """Do as `fold_one` for a sound event of plain values, and tell whether it was one. If not, nothing is done."""
        found = self.reader.plain_event(record, arrival)
        if found is not None:
            self.add(found, record)
        return found is not None

    def add(self, observation: Observation | str, record: Mapping[str, Any] | None = None) -> str | None:
        """Do as `fold_one` for an event that `reader` has read. The probes need its raw `record`."""
        if self.probes.unmet and record is not None:
            self.probes.apply_one(record)
        if isinstance(observation, str):
            return self._skip(observation)
        key, weight, values, levels, time = observation
        self.version += 1
        places = self.levels.places(levels) if levels else ()
        if levels or self._overfull:
            self.check_room()
        if places is None:
            return self._skip(self._no_room_for_level())
        self.has_learned = True
        if self._timed and (self.newest is None or time > self.newest):
            self.newest = int(time)
        if self.only is None or key == self.only:
            row = self.keys.code(key)
            if row < 0:
                self._make_room(len(self.keys) + 1)
                row = self.keys.append(key)
            self.state.update_one(row, weight, values, places, time)
        return None

    def _skip(self, reason: str) -> str | None:
        if reason == IGNORED:
            self.ignored += 1
            return None
        self.skipped[reason] += 1
        return reason

    def _no_room_for_level(self) -> str:
        return f"a new level is past the limit of {self.spec.max_columns:,} columns"

    def faults(self, events: Events, arrivals: Ints) -> dict[str, Mask]:
        """Tell which of some events that have been folded already were skipped, by reason."""
        inputs = ModelInputs(self.spec, events, arrivals=arrivals)
        self.admit(inputs)
        return inputs.faults

    def trace(self, inputs: ModelInputs, watch: Mask | None = None) -> Any:
        """Fold, and give for each usable event its key's state as a query would have seen it just before the event.

        `watch`, over the events that are usable at the call, keeps only some. Levels are those known afterwards.
        """
        watched, newest = inputs.usable.copy(), self.newest
        if watch is not None:
            watched[inputs.usable] = watch
        observations, skipped = self._observations(inputs)
        watched = watched[inputs.usable]
        nows = _nows(inputs, newest)[watched] if self._by_time else np.zeros(1)
        found = self.state.trace(observations, watched, nows)
        self.skipped.update(skipped)
        return found

    def clock(self, inputs: ModelInputs) -> tuple[Floats, Floats]:
        """Give each usable event's time, and its key's "now" just before it, in the half-life's unit."""
        if self._by_time:
            return inputs.usable_times(), _nows(inputs, self.newest)
        times = self.ranks(inputs).astype(np.float64)
        return times, times - 1

    def ranks(self, inputs: ModelInputs) -> Ints:
        """Count for each usable event how many of its key's events come before it. Nothing is folded."""
        if not self.spec.by:
            return np.arange(np.count_nonzero(inputs.usable)) + int(self.state.counts.sum())
        keys = inputs.usable_texts(inputs.keys()).alias("key")
        within = keys.to_frame().select(pl.int_range(pl.len()).over("key")).to_numpy()[:, 0]
        return np.asarray(self.state.counts[self.keys.codes(keys)] + within)

    def _observations(self, inputs: ModelInputs) -> tuple[Observations, Counter[str]]:
        """Make room for the usable events, and give them as the state takes them, with the counts of the others."""
        spec = self.spec
        self.check_room()
        self.version += 1
        places = self.admit(inputs)
        skipped = inputs.skipped()
        self.has_learned = self.has_learned or bool(inputs.usable.any())
        if spec.time and inputs.usable.any():
            latest = int(inputs.usable_times().max())
            self.newest = latest if self.newest is None else max(latest, self.newest)
        if self.only is not None:
            mine = (inputs.keys() == self.only).fill_null(False).to_numpy()
            places = places[:, mine[inputs.usable]]
            inputs.usable &= mine
        count, numbers = int(np.count_nonzero(inputs.usable)), inputs.usable_numbers()
        values = spec.likelihood.observe(numbers)
        observations = Observations(
            self._key_rows(inputs, count),
            np.array(numbers[spec.weight]) if spec.weight else np.ones(count),
            np.array(values).reshape(len(values), count),
            np.ascontiguousarray(places),
            np.array(inputs.usable_times() if self._by_time else ()),
        )
        return observations, skipped

    def admit(self, inputs: ModelInputs) -> Ints:
        """Give the columns of the usable events' levels. An event whose new levels do not fit becomes unusable."""
        if not self.spec.likelihood.blocks:
            return np.zeros((0, np.count_nonzero(inputs.usable)), np.int64)
        columns = self.levels.columns(inputs.factors())
        self._make_room(len(self.keys))
        lost, without_room = (columns < 0).any(axis=0), np.zeros_like(inputs.usable)
        without_room[inputs.usable] = lost
        inputs.exclude(self._no_room_for_level(), without_room)
        return self.levels.spread(columns[:, ~lost] if lost.any() else columns)

    def _key_rows(self, inputs: ModelInputs, count: int) -> Ints:
        if self.spec.by and count:
            return self.rows(inputs.usable_texts(inputs.keys()))
        if count and not len(self.keys):
            self._make_room(1)
            self.keys.append("")
        return np.zeros(count, np.int64)

    def rows(self, keys: pl.Series) -> Ints:
        """Give the rows of these keys, adding empty ones for new keys."""
        try:
            return self.keys.codes(keys, add=True)
        finally:  # Even after an interrupt, no key may be without a row.
            self._make_room(len(self.keys))

    def merge(self, source: "Statistics") -> None:
        """Add `source`, as if its events came after. Statistics hold no prior, so none is counted twice."""
        spec, levels = self.spec, source.levels.sorted()
        if not spec.likelihood.merges:
            raise SpecError(
                f"Models of the {spec.family} family cannot be merged, since each has summarised its events about its "
                "own fit; let one model learn all the events."
            )
        if not self.levels.fit(levels):
            raise LimitError(
                f"Together the levels of {spec.formula!r} pass the limit of {spec.max_columns:,} columns; "
                "create the model anew with --by, or with more STREAMLEARN_MAX_COLUMNS."
            )
        source.check_room()
        self.version += 1
        self.levels.extend(levels)
        self.state.merge(self.rows(source.keys.texts), source.state)
        self.skipped += source.skipped
        self.ignored += source.ignored
        self.has_learned = self.has_learned or source.has_learned
        self.probes.merge(source.probes)
        self.newest = max((each.newest for each in (self, source) if each.newest is not None), default=None)

    def copy(self) -> "Statistics":
        """Give statistics that learn apart from these, but under the same lock."""
        other = object.__new__(Statistics)
        vars(other).update(vars(self), prepared={}, skipped=self.skipped.copy())
        other.keys, other.levels, other.state = deepcopy((self.keys, self.levels, self.state))
        return other

    def emptied(self, keys: pl.Series) -> "Statistics":
        """Give statistics in which these keys have no events, with the same account of what was left out."""
        empty = Statistics(self.spec, only=self.only, keys=keys)
        empty.take_account(self)
        return empty

    def take_account(self, source: "Statistics") -> None:
        """Take over the account of what other statistics have left out."""
        self.skipped, self.ignored, self.probes = source.skipped, source.ignored, source.probes
        self.units, self.has_learned = source.units, source.has_learned

    def nbytes(self, keys: int | None = None) -> int:
        """Give the memory that the state takes, or that so many keys take before their events do."""
        if keys is None:
            return self.nbytes(len(self.keys)) + int(self.state.varying_bytes())
        return keys * self.state.bytes_per_key()

    def _make_room(self, keys: int) -> None:
        """Let the state grow. Kernels check no bounds, so one that could not grow is checked again before any use."""
        self._overfull = True
        if self.nbytes(keys) + self.state.varying_bytes() > self._max_bytes:
            raise LimitError(
                f"With {keys:,} keys and {self.levels.size:,} columns for levels, the statistics of "
                f"{self.spec.formula!r} pass the {self._max_bytes:,} bytes of STREAMLEARN_MAX_MODEL_BYTES; "
                "raise it, or drop the model."
            )
        self.state.reserve(keys)
        self._overfull, self._reserved_levels = False, self.levels.size

    def check_room(self) -> None:
        """Raise a LimitError if a fold has left keys or levels for which the state has no room."""
        if self._overfull or self.levels.size != self._reserved_levels:
            self._make_room(len(self.keys))

    def now(self, asked: int | None) -> float:
        """Give the time at which a query weighs events: the one `asked` for, or else that of the newest event."""
        if self._overfull or self.levels.size:
            self.check_room()
        if asked is None:
            return float(self.newest or 0)
        if self._by_time and self.newest is not None and asked < self.newest:
            raise QueryError("The model has learned from events that are later than the time asked for.")
        return float(asked)

    def at(self, rows: Ints, now: int | None = None) -> Any:
        """Give these rows as the family's answers take them. Row −1 stands for a key without events."""
        return self.state.at(rows, self.now(now))


def _nows(inputs: ModelInputs, newest: int | None) -> Floats:
    """Give the newest time before each usable event; for the very first, its own."""
    times = inputs.usable_times()
    return np.maximum.accumulate(np.append(times[:1] if newest is None else newest, times))[: len(times)]
