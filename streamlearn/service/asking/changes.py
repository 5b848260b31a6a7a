"""The changes in a model's events, up to any position."""

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

import polars as pl

from streamlearn.analysis.backlog import EventRun
from streamlearn.analysis.changes.result import Change
from streamlearn.model.account import Account
from streamlearn.model.statistics import Statistics
from streamlearn.service.requests import ChangesRequest, QueryRequest
from streamlearn.service.state.context import Context
from streamlearn.service.state.learner import Learner, expired_error
from streamlearn.service.state.view import View, history, locate, query_of, statistics_at
from streamlearn.store.catalog import StoredModel
from streamlearn.tabular import Result, records_frame

if TYPE_CHECKING:
    from streamlearn.analysis.changes.scanner import Scanner

_MOST_DRAWN = 1_000_000
_FEW = 20  # No key is tested before it has so many events.


class Changes(Result, Account, frozen=True):
    """These changes were found among `n` events or units, which lie after position `start` and up to `position`."""

    model: str
    position: int
    start: int
    n: int
    changes: list[Change]

    def _rows(self) -> pl.DataFrame:
        """Give a row for each change, with the ends of its interval in columns of their own."""
        frame = records_frame(self.changes, Change)
        place = frame.get_column_index("position_interval")
        for end, name in (1, "position_high"), (0, "position_low"):
            frame.insert_column(
                place, pl.Series(name, [each.position_interval[end] for each in self.changes], pl.Int64)
            )
        return frame.select(pl.lit(self.model).alias("model"), pl.exclude("position_interval"))


def changes(context: Context, name: str, request: ChangesRequest) -> Changes:
    model, stop = locate(context, name, request)
    spec, request = model.spec, replace(request, at=stop)
    start, notes = first_position(context, model, stop), []
    if start:
        notes.append(f"The log holds no single events up to position {start:,}, so the search starts there.")
    scanner = scanner_at(context, model, start, request)

    def runs() -> Iterator[EventRun]:
        for run in history(context, model, request, start, stop):
            context.report(f"Looking for changes in {model.name}", (int(run.positions[0]) - start) / (stop - start))
            yield run

    scanner.add(runs())
    found = scanner.changes()
    if not scanner.n:
        notes.append(f"There are no {'matching ' if request.values else ''}events in which to look for changes.")
    elif scanner.n < _FEW:
        notes.append(f"A change can be noticed only after {_FEW} events of a key.")
    if found and spec.unit and not spec.horizon:
        notes.append("Later units have had less time for their outcomes, which can look like a change; see --horizon.")
    heading = View(model, stop, Statistics(spec), query_of(request), []).heading(notes)
    if spec.derivation.written:
        with statistics_at(context, name, request, {}) as view:
            heading = view.heading(notes)
    return Changes(**heading, start=start, n=scanner.n, changes=found)


def changes_to_draw(context: Context, view: View, request: QueryRequest, keys: pl.Series) -> tuple[list[Change], int]:
    """Return the changes of some keys among the log's last entries, and the position after which those lie."""
    model, stop = view.model, view.position
    start = max(first_position(context, model, stop), stop - _MOST_DRAWN)
    scanner = scanner_at(context, model, start, ChangesRequest(**request.options()), keys)
    scanner.add(history(context, model, request, start, stop))
    return scanner.changes(), start


def first_position(context: Context, model: StoredModel, stop: int) -> int:
    """Return the position from which, up to `stop`, the log holds all of a model's events one by one."""
    log = context.log(model.stream_id)
    if stop < (expired := log.expired()):
        raise expired_error(log, stop)
    return max([expired, *log.backfills(0, stop)])


def scanner_at(
    context: Context, model: StoredModel, start: int, request: ChangesRequest, only: pl.Series | None = None
) -> "Scanner":
    """Return a scanner for the events after a position. Predictions start from what the model knew there."""
    from streamlearn.analysis.changes.scanner import Scanner
    from streamlearn.analysis.changes.series import watches_errors

    learner = Learner(context.log(model.stream_id), model)
    learner.saving = False
    if start and watches_errors(model.spec) and request.since is None:
        learner.seek(start)
    return Scanner(learner.statistics, request.values, query_of(request), only)
