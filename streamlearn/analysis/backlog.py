"""Events in blocks of the reader's choosing, whatever the batches in which they came."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import polars as pl

from streamlearn.model.derived import IGNORED, Derived, derive
from streamlearn.model.events import Events
from streamlearn.model.inputs import ModelInputs
from streamlearn.model.spec import ARRIVAL, POSITION, Spec
from streamlearn.numerics import Ints, Mask


class EventRun(Protocol):
    @property
    def events(self) -> Events: ...

    @property
    def positions(self) -> Ints: ...

    @property
    def arrival_times(self) -> Ints: ...


@dataclass(frozen=True)
class BacklogBlock:
    inputs: ModelInputs
    positions: Ints
    wanted: Mask  # The events that are to be scored


class Backlog:
    """Events are wanted if their key agrees with `parts`."""

    def __init__(self, spec: Spec, runs: Iterable[EventRun], parts: Mapping[str, str]) -> None:
        self._spec, self._parts, self._frames = spec, parts, map(self._frame, runs)
        self._held = pl.DataFrame()
        self.taken = 0

    def _frame(self, run: EventRun) -> pl.DataFrame:
        """Give the inputs of the events that pass the filter. One that is at fault has none."""
        derived = derive(self._spec, run.events)
        frame = pl.DataFrame({str(place): derived.inputs[read] for place, read in enumerate(self._spec.inputs)})
        if derived.faults:
            sound = ~np.any(list(derived.faults.values()), axis=0)
            keys = [str(self._spec.inputs.index((name, "text"))) for name in self._spec.by]
            frame = frame.with_columns(pl.when(pl.Series(sound)).then(pl.exclude(keys)))
        frame = frame.with_columns(pl.Series(POSITION, run.positions), pl.Series(ARRIVAL, run.arrival_times))
        return frame.filter(~derived.faults[IGNORED]) if IGNORED in derived.faults else frame

    def peek(self, count: int) -> BacklogBlock | None:
        """Give the next `count` events, or as many as are left; None if there are none."""
        frames, held = [self._held] if len(self._held) else [], len(self._held)
        while held < count and (frame := next(self._frames, None)) is not None:
            frames.append(frame)
            held += len(frame)
        if not held:
            return None
        self._held = pl.concat(frames)
        frame = self._held.head(count)
        arrivals = np.stack([np.ones(len(frame), np.int64), frame[ARRIVAL]], axis=1) if self._spec.forgetting else None
        events = Derived.of(len(frame), dict(zip(self._spec.inputs, frame, strict=False)))
        inputs, wanted = ModelInputs(self._spec, events, arrivals=arrivals), np.ones(len(frame), bool)
        for name, value in self._parts.items():
            wanted &= inputs.texts[name].eq_missing(value).to_numpy()
        return BacklogBlock(inputs, frame[POSITION].to_numpy(), wanted)

    def drop(self, block: BacklogBlock) -> None:
        self._held = self._held.slice(len(block.positions))
        self.taken += len(block.positions)
