"""A stretch of a log, in memory."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from streamlearn.model.events import Events
from streamlearn.numerics import Ints, Mask

Kind = Literal["events", "retractions", "backfill", "expired"]
TARGET = "target"  # A retraction's one field
BACKFILL = "backfill"  # A backfill's one field: JSON that names its files

_SEGMENT_COST = 2**16
_JOINED_CELLS = 2**22


class Mark(NamedTuple):
    """A place in one history of a log. After a failover or a restore, a position alone may hold other entries.

    `chain` is a hash of the commit that holds the entry at `position`, and of all commits before it.
    """

    position: int = 0
    chain: int = 0


@dataclass(frozen=True)
class Run:
    """The entries after position `start` and up to `stop`; or, with `kept`, only some of them."""

    start: int
    stop: int
    events: Events
    arrivals: Ints  # Rows of (how many entries, when they arrived in microseconds since 1970)
    chains: Ints  # For each row of `arrivals`, the log's chain hash after that commit
    size: int  # The bytes that they take in the log
    kind: Kind = "events"
    segments: int = 1
    kept: Ints | None = None

    @property
    def end(self) -> Mark:
        return Mark(self.stop, int(self.chains[-1]))

    @property
    def positions(self) -> Ints:
        return np.arange(self.start + 1, self.stop + 1) if self.kept is None else self.kept

    @property
    def arrival_times(self) -> Ints:
        return np.repeat(self.arrivals[:, 1], self.arrivals[:, 0])

    @property
    def cost(self) -> int:
        """Estimate the work of reading and folding the run, as the bytes of float64 that would take as long."""
        return max(self.size, 8 * self.events.count * self.events.typed.width) + _SEGMENT_COST * self.segments

    def between(self, start: int, stop: int) -> "Run":
        """Return the part after position `start` and up to `stop`."""
        start, stop = max(start, self.start), min(stop, self.stop)
        if (start, stop) == (self.start, self.stop):
            return self
        first, last = np.searchsorted(self.positions, [start, stop], side="right").tolist()
        counts = np.diff(np.clip(np.cumsum(self.arrivals[:, 0]), first, last), prepend=first).astype(np.int64)
        size, kept = self.size * (stop - start) // (self.stop - self.start), self.kept
        part = replace(self, start=start, stop=stop, size=size, kept=None if kept is None else kept[first:last])
        used = counts > 0
        arrivals = self._counted(counts)[used]
        return replace(part, events=self.events.slice(first, last), arrivals=arrivals, chains=self.chains[used])

    def only(self, keep: Mask) -> "Run":
        if keep.all():
            return self
        counts = np.diff(np.append(0, np.cumsum(keep))[np.cumsum(self.arrivals[:, 0])], prepend=0)
        return replace(self, events=self.events.filter(keep), arrivals=self._counted(counts), kept=self.positions[keep])

    def _counted(self, counts: Ints) -> Ints:
        return np.stack([counts, self.arrivals[:, 1]], axis=1)


def between(positions: Ints, start: int, stop: int) -> Ints:
    """Return those of some rising positions that lie after `start` and up to `stop`."""
    return positions[slice(*positions.searchsorted([start, stop], side="right"))]


def joined(runs: Iterable[Run]) -> Iterator[Run]:
    """Join whole, adjacent runs into as few as can be.

    Events that are alike become one, unless that would be mostly nulls.
    """
    group: list[Run] = []
    names: set[str] = set()
    for run in runs:
        names.update(run.events.unread.columns)
        if group and (
            run.kind == "backfill"
            or _layout(run) != _layout(group[0])
            or len(names) * (run.stop - group[0].start) > _JOINED_CELLS
        ):
            yield _join(group)
            group, names = [], set(run.events.unread.columns)
        group.append(run)
    if group:
        yield _join(group)


def _layout(run: Run) -> object:
    return run.kind, run.events.typed.columns, run.events.typed.dtypes, run.events.conventions


def _join(runs: Sequence[Run]) -> Run:
    events, arrivals = Events.joined([run.events for run in runs]), np.concatenate([run.arrivals for run in runs])
    chains, size = np.concatenate([run.chains for run in runs]), sum(run.size for run in runs)
    return Run(runs[0].start, runs[-1].stop, events, arrivals, chains, size, runs[0].kind, len(runs))
