"""The statistics that a query asks about: a model's, at a position, perhaps within a window."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

from streamlearn.analysis.backlog import EventRun
from streamlearn.errors import BackfilledError, PositionError, QueryError, StreamlearnError
from streamlearn.model import answers
from streamlearn.model.account import account_of, answering, explain, remarks
from streamlearn.model.answers import Query
from streamlearn.model.statistics import Statistics
from streamlearn.model.units.state import ModelState, Units
from streamlearn.model.units.table import UnitRows
from streamlearn.readable import counted
from streamlearn.service.requests import QueryRequest
from streamlearn.service.state.context import Context
from streamlearn.service.state.learner import Learner, expired_error
from streamlearn.service.state.stream import ResidentStream, WouldBlock
from streamlearn.service.state.window import Window
from streamlearn.store.catalog import Head, StoredModel, Stream

_REPAIRED = "The snapshot at position {:,} was damaged, and was rebuilt from the log."
_DEFAULT_QUERY = Query()
_QUICK_COLUMNS, _QUICK_POOLED_KEYS = 64, 1000  # Past these sizes, the first answer after a write can take milliseconds.


@dataclass(slots=True)
class View:
    """A view is a model's statistics as a query sees them. A `with` block gives their learner back at its end."""

    model: StoredModel
    position: int
    statistics: Statistics
    query: Query
    notes: list[str]
    borrowed: tuple[ResidentStream, Learner] | None = None
    window: Window | None = None

    @classmethod
    def of(
        cls,
        stream: ResidentStream,
        learner: Learner,
        query: Query,
        window: Window | None = None,
        names_keys: bool = False,
    ) -> Self:
        """Return a view of a learner that the caller has acquired. Only a model with units can take a window so."""
        state, notes = learner.state, [_REPAIRED.format(at) for at in learner.repaired]
        if isinstance(state, Statistics) and state.has_learned and not state.reader.derives:
            return cls(learner.model, learner.position, state, query, notes, (stream, learner))
        try:
            statistics = answering(state, *(window.ends if window else (None, None)), names_keys)
        except BaseException as error:
            learner.sound = isinstance(error, StreamlearnError)  # Otherwise its units may be half folded.
            stream.release(learner)
            raise
        return cls(
            learner.model, learner.position, statistics, query, notes + remarks(statistics), (stream, learner), window
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if isinstance(error, QueryError):
            explain(error, self.statistics)
        if self.borrowed:
            stream, learner = self.borrowed
            stream.release(learner)

    @property
    def state(self) -> ModelState:
        return self.borrowed[1].state if self.borrowed else self.statistics

    @property
    def ends(self) -> tuple[int | None, int | None]:
        return self.window.ends if self.window else (None, None)

    def units(self, most: int | None = None) -> Iterator[UnitRows]:
        """Yield the units behind the statistics of a model that has them; of more than `most`, an even sample."""
        assert isinstance(self.state, Units)
        return self.state.rows(*self.ends, most)

    def heading(self, notes: list[str]) -> dict[str, Any]:
        """Return the fields with which every answer starts."""
        fields = {"model": self.model.name, "position": self.position, "notes": self.notes + notes}
        return fields | account_of(self.statistics) if self.statistics.reader.derives else fields


def query_of(request: QueryRequest, now: int | None = None) -> Query:
    """Return what is left of a request for the statistics to answer, once its position and window have chosen them."""
    if request.prior is None and now is None and request.level == _DEFAULT_QUERY.level:
        return _DEFAULT_QUERY
    return Query(request.prior, request.level, now)


def locate(context: Context, name: str, request: QueryRequest) -> tuple[StoredModel, int]:
    """Return the model, and the position that is asked about."""
    model, stream, head = context.model_named(name)
    return model, _position(context, stream, head, request)


def _position(context: Context, stream: ResidentStream, head: Head, request: QueryRequest) -> int:
    if request.at is None:
        return head.position
    if 0 <= request.at < stream.definition.revision.expired:
        raise expired_error(stream.log, request.at)
    if 0 <= request.at <= head.position:
        return request.at
    return checked_position(context, stream.reload().stream, request.at)


def checked_position(context: Context, stream: Stream, position: int) -> int:
    if position < 0:
        raise PositionError(f"A position counts events, so it cannot be {position}.")
    if position > stream.position:
        mixed = stream.retracted or context.log(stream.id).backfills(0, stream.position)
        held = counted(stream.position, "entry", "entries") if mixed else counted(stream.position, "event")
        raise PositionError(f"Position {position:,} is past the end of {stream.name!r}, which holds {held}.")
    return position


def statistics_at(context: Context, name: str, request: QueryRequest, values: Mapping[str, Any]) -> View:
    """Return a view for a `with` block. If `values` name a whole key, it may leave out keys that are not needed."""
    model, stream, head = context.model_named(name)
    position = _position(context, stream, head, request)
    spec, window = model.spec, _window(context, model, request, position)
    now = window.until if window and request.until is not None and spec.time else None
    query = query_of(request, now)
    only = None
    if (window or request.at is not None or not stream.is_loaded(model)) and not answers.needs_all_keys(spec, query):
        only = answers.whole_key(spec, answers.key_parts(spec, values))
    while True:
        if window and not spec.unit:
            view = _windowed(context, window, position, query, only)
        else:
            learner = stream.acquire_at(
                model, position, only, context.report, or_later=request.at is None and not window
            )
            view = View.of(stream, learner, query, window, request.names_keys)
        if view.statistics.only is None:
            return view
        with ExitStack() as unless_enough:
            unless_enough.enter_context(view)
            if not answers.lacks_keys(view.statistics, query):
                unless_enough.pop_all()
                return view
        only = None


def view_at_once(context: Context, name: str, request: QueryRequest) -> View | None:
    """Return a view of the present for a `with` block, if the model is small, up to date and not in use.

    A request that writes need not ask whether the stream has changed, since its commit finds that out.
    """
    if not context.store.is_local or (request.at, request.since, request.until) != (None, None, None):
        return None
    query, remembered = query_of(request), context.remembered_model(name) if request.writes else None
    model, stream, head = remembered or context.model_named(name)
    needs_all_keys = answers.needs_all_keys(model.spec, query)
    learner = stream.acquire_at_once(model, head)
    if learner is None:
        return None
    try:
        is_quick = not isinstance(learner.state, Units) or learner.state.is_nearly_folded(request.names_keys)
    except WouldBlock:
        is_quick = learner.sound = False  # Its units may be half settled.
    if is_quick:
        view = View.of(stream, learner, query, None, request.names_keys)
        columns, keys = model.spec.likelihood.width + view.statistics.levels.size, len(view.statistics.keys)
        if columns <= _QUICK_COLUMNS and not (needs_all_keys and keys > _QUICK_POOLED_KEYS):
            return view
    stream.release(learner)
    return None


def _windowed(context: Context, window: Window, position: int, query: Query, only: str | None) -> View:
    model, spec = window.model, window.model.spec
    statistics = window.start(only if spec.by else None)
    events = window.fold(statistics, 0, position, position, partial(context.report, f"Learning {model.name}"))
    clock = f"its {spec.time}" if spec.time else "its arrival (the model has no --time field)"
    notes = [] if events or statistics.has_learned else [f"The window is empty: no event has {clock} in it."]
    if window.ahead:
        notes.append(f"The window leaves out events whose {spec.time} is far ahead of their arrival and of all others.")
    statistics = answering(statistics)
    return View(model, position, statistics, query, notes + remarks(statistics), None, window)


def first_view(context: Context, model: StoredModel, request: QueryRequest, stop: int) -> View:
    """Return the view from which `history` goes on up to `stop`: the prior's, or else that of the log's checkpoint."""
    log, query = context.log(model.stream_id), query_of(request)
    expired, window = log.expired(), _window(context, model, request, stop)
    if not expired:
        return View(model, 0, Statistics(model.spec), query, [])
    if model.spec.unit:
        with context.learner(model, stop) as learner:
            assert isinstance(learner.state, Units)
            statistics = learner.state.start(*(window.ends if window else ()))
        note = "The units that have expired are kept only as sums, so this starts from those sums."
        return View(model, 0, statistics, query, [note] if statistics.has_learned else [])
    statistics = (window or Window(log, model)).start()
    note = f"The events up to position {expired:,} have expired, so this starts from the checkpoint there."
    return View(model, expired, statistics, query, [note])


def history(context: Context, model: StoredModel, request: QueryRequest, start: int, stop: int) -> Iterator[EventRun]:
    """Yield the events after position `start` and up to `stop` that are live at `stop`, and within the window.

    For a model with units, yield those that count at `stop` and started after `start`, in the order of their starts.
    """
    if model.spec.unit:
        return _unit_history(context, model, replace(request, at=stop), start)
    window, log = _window(context, model, request, stop), context.log(model.stream_id)
    if backfills := window.backfills(start, stop) if window else log.backfills(start, stop):
        position = backfills[-1]
        raise BackfilledError(
            f"This needs the events one by one, and the backfill at position {position:,} kept only their statistics; "
            f"start after it, with --since or with --at {position} --next N, or 'feed' the files to another stream.",
            position,
        )
    if window:
        return (run for run in window.runs(start, stop, stop) if run.events.count)
    runs = map(log.retractions(stop).live, log.read(start, stop, {name for name, _ in model.spec.reads}))
    return (run for run in runs if run.events.count)


def _unit_history(context: Context, model: StoredModel, request: QueryRequest, start: int) -> Iterator[UnitRows]:
    with statistics_at(context, model.name, request, {}) as view:
        yield from (rows.after(start) for rows in view.units())


def _window(context: Context, model: StoredModel, request: QueryRequest, position: int) -> Window | None:
    if request.since is None and request.until is None:
        return None
    return Window.of(context.log(model.stream_id), model, position, request.since, request.until)
