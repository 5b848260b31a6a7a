"""What a chart needs of the log, at a cost that does not grow with it."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from streamlearn.analysis.backlog import EventRun
from streamlearn.analysis.changes.result import Change
from streamlearn.analysis.evaluate import Evaluation
from streamlearn.model import answers
from streamlearn.model.account import answering
from streamlearn.model.inputs import ModelInputs
from streamlearn.model.spec import POSITION
from streamlearn.model.statistics import Statistics
from streamlearn.model.values import dtype_of
from streamlearn.numerics import Ints
from streamlearn.plots.context import KEY
from streamlearn.service.asking import decisions
from streamlearn.service.asking.changes import changes_to_draw
from streamlearn.service.requests import EvaluateRequest, QueryRequest
from streamlearn.service.state.context import Context
from streamlearn.service.state.learner import Learner
from streamlearn.service.state.view import View
from streamlearn.service.state.window import Window

_STRETCHES, _STRETCH = 8, 25_000  # A longer log than these make up is read only in part.
_KEPT = 20_000
_FOLDED_UNITS, _FEWEST_STEPS = 5_000_000, 16
_TIME = "\0time"  # This column has each event's time in microseconds. No field can have this name.
_HALF_LIVES = 4  # An older event has little say in a model that forgets.


@dataclass(frozen=True)
class LoggedPast:
    """This gives a chart the events and the earlier statistics behind one view."""

    context: Context
    view: View
    values: Mapping[str, Any]
    request: QueryRequest

    @property
    def _window(self) -> Window | None:
        return self.view.window

    def sample(self, keys: pl.Series) -> pl.DataFrame:
        """Return a sample of the keys' events. A model that forgets gives only those that it still remembers."""
        spec, newest = self.view.model.spec, self.view.statistics.newest
        events = self._events(keys, latest=spec.forgetting is not None)
        if spec.forgetting and len(events):
            age: Any = pl.int_range(pl.len(), 0, -1).over(KEY)
            if spec.forgetting.by_time and newest is not None:
                age = newest - events[_TIME]
            events = events.filter(age <= _HALF_LIVES * spec.forgetting.half_life)
        return events[np.argsort(_lots(events))]

    def _events(self, keys: pl.Series, latest: bool) -> pl.DataFrame:
        """Return the keys' events in the log's order. Of too many, the `latest` are kept, or else a fair choice."""
        spec = self.view.model.spec
        drawn = {name: spec.point_types[name] for name in spec.predictors}
        others = {name: kind for name, kind in reversed(spec.inputs) if name not in drawn}
        schema = {name: dtype_of(kind) for name, kind in (drawn | others).items()}
        kept = pl.DataFrame(schema=schema | {KEY: pl.String, POSITION: pl.Int64, _TIME: pl.Float64})
        for run in self._runs(latest) if len(keys) else ():
            arrivals = np.stack([np.ones(run.events.count, np.int64), run.arrival_times], axis=1)
            inputs = ModelInputs(spec, run.events, arrivals=arrivals)
            wanted = inputs.usable & inputs.keys().is_in(keys.implode()).fill_null(False).to_numpy()
            if spec.weight:
                wanted &= inputs.numbers[spec.weight] > 0
            columns = {name: run.events.read(name, kind)[0] for name, kind in drawn.items()}
            columns |= {name: inputs.columns[name, kind] for name, kind in others.items()}
            times = inputs.numbers[spec.time] * 1e6 if spec.time else np.zeros(len(wanted))
            found = pl.DataFrame(columns | {KEY: inputs.keys(), POSITION: run.positions, _TIME: times}, kept.schema)
            kept = pl.concat([kept, found.filter(wanted)])
            if len(kept) > _KEPT:
                kept = kept.tail(_KEPT) if latest else kept[np.sort(np.argpartition(_lots(kept), _KEPT)[:_KEPT])]
        return kept

    def _runs(self, latest: bool) -> Iterator[EventRun]:
        """Read the log, or parts of a long one.

        A window has just been read whole to learn from it, so it may be read whole again.
        """
        end, log, most = self.view.position, self.context.log(self.view.model.stream_id), _STRETCHES * _STRETCH
        if self.view.model.spec.unit:
            return self.view.units(None if latest else most)
        if self._window:
            runs = self._window.runs(0, end, end)
        else:
            stretches = [(max(end - most, 0), end)]
            if end - log.expired() > most and not latest:
                starts = np.linspace(log.expired(), end - _STRETCH, _STRETCHES, dtype=int).tolist()
                stretches = [(start, start + _STRETCH) for start in starts]
            fields, live = {name for name, _ in self.view.model.spec.reads}, log.retractions(end).live
            runs = (live(run) for start, stop in stretches for run in log.read(start, stop, fields))
        return (run for run in runs if run.kind == "events" and run.events.count)

    def steps(self, keys: pl.Series, count: int) -> Iterator[tuple[int, Statistics]]:
        """Yield the statistics at rising positions, in one pass that leaps to a snapshot wherever there is one."""
        model, end = self.view.model, self.view.position
        query = replace(self.view.query, now=None)
        lone = len(keys) == 1 and model.spec.by and not answers.needs_all_keys(model.spec, query)
        own, whole = self._stepper(keys[0] if lone else None), self._stepper(None)
        for stop in self._positions(keys, count):
            statistics = own(stop)
            if answers.lacks_keys(statistics, query):
                statistics = whole(stop)
            self.context.report(f"Tracing {model.name}", stop / end)
            yield stop, statistics
        yield end, self.view.statistics

    def _stepper(self, only: str | None) -> Callable[[int], Statistics]:
        """Give a function from rising positions to the statistics there."""
        model = self.view.model
        learner = Learner(self.context.log(model.stream_id), model, only)
        learner.saving, start = False, 0
        if self._window and not model.spec.unit:
            learner.state = self._window.start(only)

        def step(stop: int) -> Statistics:
            nonlocal start
            if self._window and not model.spec.unit:
                self._window.fold(learner.statistics, start, stop, self.view.position)
            else:
                learner.seek(stop)
            start = stop
            return answering(learner.state, *(self._window.ends if self._window else ()))

        return step

    def _positions(self, keys: pl.Series, count: int) -> list[int]:
        """Choose the positions before the end. They follow the keys' own events, if all of those have been seen."""
        end, first = self.view.position, self.context.log(self.view.model.stream_id).expired()
        if units := self.view.statistics.units:  # Each step may fold them all again.
            count = min(count, max(_FOLDED_UNITS // (units.started + 1), _FEWEST_STEPS))
        positions = np.linspace(first, end, count + 1, dtype=np.int64)[1:]
        backfills = self.context.log(self.view.model.stream_id).backfills(0, end)
        is_short = end - first <= _STRETCHES * _STRETCH
        whole = (self._window or is_short) and not backfills and not self.view.model.spec.unit
        if whole and len(own := self._events(keys, latest=False)[POSITION].to_numpy()):
            positions = own[(np.arange(1, count + 1) * len(own) - 1) // count]
        return [position for position in np.unique(positions).tolist() if 0 < position < end]

    def changes(self, keys: pl.Series) -> tuple[list[Change], int]:
        return changes_to_draw(self.context, self.view, self.request, keys)

    def evaluation(self) -> Evaluation:
        key = answers.key_parts(self.view.model.spec, self.values)
        options = replace(self.request, at=self.view.position).options()
        return decisions.evaluate(self.context, self.view.model.name, EvaluateRequest(inputs=[key], **options))


def _lots(events: pl.DataFrame) -> Ints:
    """Give each event a number that looks random. It follows from the position, so a growing sample stays put."""
    mixed = events[POSITION].to_numpy().astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    return np.asarray(((mixed ^ (mixed >> np.uint64(32))) * np.uint64(0x9E3779B97F4A7C15)).view(np.int64))
