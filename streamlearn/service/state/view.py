"""The statistics that a query asks about: a model's, at a position, perhaps within a window."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial
from typing import Any

from pydantic import BaseModel, Field, ValidationError

from streamlearn.errors import BackfilledError, PositionError, QueryError, invalid_option
from streamlearn.model import answers
from streamlearn.model.answers import Query
from streamlearn.model.statistics import Statistics
from streamlearn.service.results import counted
from streamlearn.service.state.context import Context
from streamlearn.service.state.window import Window
from streamlearn.store import catalog
from streamlearn.store.catalog import StoredModel, Stream
from streamlearn.store.run import Run


class Ask(BaseModel, frozen=True, extra="forbid", defer_build=True):
    """The options of every query."""

    at: int | None = Field(None, description="Answer as of this position of the log; 0 is the prior.")
    since: str | float | datetime | timedelta | None = Field(None, description="Only events from this time on.")
    until: str | float | datetime | None = Field(None, description="Only events before this time.")
    prior: str | None = Field(None, description="Answer under this prior instead of the model's own.")
    level: float = Field(0.95, description="The probability that intervals hold.")

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> "Ask":
        try:
            return cls.model_validate(options)
        except ValidationError as error:
            raise QueryError(invalid_option(error.errors())) from None


@dataclass(frozen=True)
class View:
    model: StoredModel
    position: int
    statistics: Statistics
    query: Query
    notes: list[str]

    def heading(self, notes: list[str]) -> dict[str, Any]:
        """The fields with which every answer starts."""
        return {"model": self.model.name, "position": self.position, "notes": self.notes + notes}


def locate(context: Context, name: str, ask: Ask) -> tuple[StoredModel, int]:
    """The model, and the position that is asked about."""
    model, stream = context.store.reading(lambda connection: catalog.model_and_stream(connection, name))
    return model, stream.position if ask.at is None else checked_position(context, stream, ask.at)


def checked_position(context: Context, stream: Stream, position: int) -> int:
    if position < 0:
        raise PositionError(f"A position counts events, so it cannot be {position}.")
    if position > stream.position:
        mixed = stream.retracted or context.log(stream.id).backfills(0, stream.position)
        held = counted(stream.position, "entry", "entries") if mixed else counted(stream.position, "event")
        raise PositionError(f"Position {position:,} is past the end of {stream.name!r}, which holds {held}.")
    return position


@contextmanager
def statistics_at(context: Context, name: str, ask: Ask, values: Mapping[str, Any]) -> Iterator[View]:
    """If `values` name a whole key, the statistics may hold no other, unless the answer depends on them."""
    model, position = locate(context, name, ask)
    spec, window = model.spec, _window(context, model, ask, position)
    query = Query(ask.prior, ask.level, window.until if window and ask.until is not None and spec.time else None)
    only = None if answers.needs_all_keys(spec, query) else answers.whole_key(spec, answers.key_parts(spec, values))
    with _view(context, model, position, window, query, only) as view:
        if not answers.lacks_keys(view.statistics, query):
            yield view
            return
    with _view(context, model, position, window, query, None) as view:
        yield view


@contextmanager
def _view(
    context: Context, model: StoredModel, position: int, window: Window | None, query: Query, only: str | None
) -> Iterator[View]:
    spec = model.spec
    if window is None:
        with context.learner(model, position, only) as learner:
            notes = [
                f"The snapshot at position {at:,} was damaged, and was rebuilt from the log." for at in learner.repaired
            ]
            yield View(model, position, learner.statistics, query, notes)
        return
    statistics = Statistics(spec, only=only if spec.by else None)
    events = window.fold(statistics, 0, position, position, partial(context.report, f"Learning {model.name}"))
    clock = f"its {spec.time}" if spec.time else "its arrival (the model has no --time field)"
    notes = [] if events else [f"The window is empty: no event has {clock} in it."]
    if window.ahead:
        notes.append(f"The window leaves out events whose {spec.time} is far ahead of their arrival and of all others.")
    yield View(model, position, statistics, query, notes)


def history(context: Context, model: StoredModel, ask: Ask, start: int, stop: int) -> Iterator[Run]:
    """The events after position `start` and up to `stop` that are live at `stop`, and within the window."""
    window, log = _window(context, model, ask, stop), context.log(model.stream_id)
    for position in reversed(window.backfills(start, stop) if window else log.backfills(start, stop)):
        raise BackfilledError(
            f"This needs the events one by one, and the backfill at position {position:,} kept only their statistics; "
            f"start after it, with --since or with --at {position} --next N, or 'feed' the files to another stream.",
            position,
        )
    if window:
        return (run for run in window.runs(start, stop, stop) if run.events.count)
    runs = map(log.retractions(stop).live, log.read(start, stop, {name for name, _ in model.spec.reads}))
    return (run for run in runs if run.events.count)


def _window(context: Context, model: StoredModel, ask: Ask, position: int) -> Window | None:
    if ask.since is None and ask.until is None:
        return None
    return Window.of(context.log(model.stream_id), model, position, ask.since, ask.until)
