"""Decisions at any position: compare, evaluate and select."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import polars as pl

from streamlearn.analysis import compare as comparing
from streamlearn.analysis import evaluate as evaluating
from streamlearn.analysis import select as selecting
from streamlearn.analysis import skew
from streamlearn.analysis.backlog import EventRun
from streamlearn.analysis.balance import balance_objections
from streamlearn.analysis.compare import Compared as Compared
from streamlearn.analysis.doubts import skew_notes
from streamlearn.analysis.rules import Objection, Rules
from streamlearn.analysis.sample import Contest
from streamlearn.errors import QueryError
from streamlearn.model.account import Account
from streamlearn.model.entries import entry_notes
from streamlearn.model.events import Events
from streamlearn.readable import counted
from streamlearn.service.asking import dependence, sizes
from streamlearn.service.asking.policy import PolicyValue, check_policy_options, evaluate_policy
from streamlearn.service.requests import CompareRequest, EvaluateRequest, QueryRequest, SelectRequest
from streamlearn.service.state.context import Context
from streamlearn.service.state.view import View, first_view, history, locate, statistics_at
from streamlearn.service.state.window import duration_of
from streamlearn.sources.output import output_format, write_frames
from streamlearn.tabular import Result, records_frame

_SLIDES = Objection(
    "a sliding window drops old events, so sooner or later chance alone would name a winner; "
    "give --since the date on which the experiment began"
)


class Evaluated(evaluating.Evaluation, Result, frozen=True):
    """The events scored are those after position `start` and up to `position`. A `file` has a row for each."""

    model: str
    position: int
    start: int
    file: str | None = None
    policy: PolicyValue | None = None

    def _rows(self) -> pl.DataFrame:
        """Give the policy's value, if one was asked for; or else each period, then all of them together."""
        if self.policy:
            return records_frame([self.policy]).select(pl.lit(self.model).alias("model"), pl.all())
        periods = self.to_polars("periods")
        span = {"first": periods["first"].min(), "last": periods["last"].max()}
        whole = records_frame([self], deep=False).with_columns(**span)
        labels = pl.Series("period", [*map(str, range(1, len(periods) + 1)), "all"])
        frame = pl.concat([periods, whole.select(periods.columns).cast(periods.schema)]).with_columns(labels)
        return frame.select(pl.lit(self.model).alias("model"), "period", "first", "last", *periods.columns[:-2])


class Selected(Result, Account, frozen=True):
    model: str
    position: int
    keys: list[selecting.Ranking]


def compare(context: Context, name: str, request: CompareRequest) -> Compared:
    with statistics_at(context, name, request, request.values) as view:
        sizes.reserve_for_keys(view.statistics, request.values, sizes.ENTRY_BYTES)
        keys, verdicts, notes = comparison(context, view, request)
        return Compared(**view.heading(notes), minimize=request.minimize, verdicts=verdicts, keys=keys)


def comparison(context: Context, view: View, request: CompareRequest) -> comparing.Comparison:
    """Compare the keys of a view, with all that the service knows against a verdict. Remarks join the notes."""
    contest = Contest.of(view.model.spec, request.values, request.against, request.within)
    objections, remarks = dependence.doubts(context, view, contest)
    if not objections:  # Otherwise there is a better model to point to.
        remarks += _skew_notes(context, view, skew.find_skew(view.statistics, view.query, _sample(context, view)))
    if duration_of(request.since) is not None:
        objections.insert(0, _SLIDES)
    objections += balance_objections(view.state, view.statistics, contest, view.ends)
    rules = Rules.of(request.minimize, request.level, request.margin, request.split, objections)
    found = comparing.comparison(
        view.statistics, request.values, view.query, rules, against=request.against, within=request.within
    )
    return found._replace(notes=found.notes + remarks)


def _sample(context: Context, view: View) -> Iterator[Events]:
    """Yield some of a model's units, or the latest events of its log."""
    spec, log = view.model.spec, context.log(view.model.stream_id)
    if spec.unit:
        yield from (rows.events for rows in view.units(skew.SAMPLE))
    else:
        runs = log.read(max(view.position - skew.SAMPLE, 0), view.position, {name for name, _ in spec.reads})
        yield from (run.events for run in map(log.retractions(view.position).live, runs) if run.events.count)


def _skew_notes(context: Context, view: View, finding: str | None) -> list[str]:
    stream = context.stream(view.model.stream_id).definition.stream
    return skew_notes(view.model.spec, finding, view.model.name, stream.name)


def evaluate(context: Context, name: str, request: EvaluateRequest, output: Path | None = None) -> Evaluated:
    """Score one step ahead, up to the position asked; or the `next` events after it, by the posterior there."""
    if output is not None:
        output_format(output)
    if request.next is None:
        model, stop = locate(context, name, request)
        view = first_view(context, model, request, stop)
        if model.spec.derivation.written:
            with statistics_at(context, name, replace(request, at=stop), {}) as whole:
                view.notes += whole.notes
                view.position = stop if whole.statistics.probes.lacks_outcome else view.position
        return _evaluated(context, view, stop, request, output, notes=[])
    if request.at is None or request.next < 1:
        raise QueryError("--next takes a number of events from 1 up, and goes with --at: they follow that position.")
    _, end = locate(context, name, QueryRequest())
    with statistics_at(context, name, request, request.values) as view:
        if view.position == end:
            raise QueryError(f"No event follows position {end:,}, which is the end of the log.")
        stop, notes = min(view.position + request.next, end), []
        if stop < view.position + request.next:
            notes.append(f"The log ends {counted(stop - view.position, 'position')} on.")
        return _evaluated(context, view, stop, request, output, notes)


def _evaluated(
    context: Context, view: View, stop: int, request: EvaluateRequest, output: Path | None, notes: list[str]
) -> Evaluated:
    check_policy_options(view.model.spec, request)
    judged: dict[str, Any] = {} if output is None else {"file": str(output)}
    if request.policy is not None:
        judged["policy"], policy_notes = evaluate_policy(context, view, stop, request)
        notes = notes + policy_notes
    outcomes = skew.Skew(view.model.spec)

    def runs() -> Iterator[EventRun]:
        for run in history(context, view.model, request, view.position, stop):
            context.report(
                f"Evaluating {view.model.name}", (int(run.positions[0]) - view.position) / (stop - view.position)
            )
            outcomes.add(run.events)
            yield run

    learn, write = request.next is None, None if output is None else partial(_write_scores, output)
    found = evaluating.evaluate(view.statistics, runs(), request.values, view.query, learn=learn, write=write)
    notes = _skew_notes(context, view, outcomes.finding()) + found.notes + notes
    if found.unscored:
        notes.append(f"Left out {counted(found.unscored, 'event')} that the model could not yet predict properly.")
    if found.skipped:
        notes.append(f"Skipped {counted(found.skipped, 'event')} of no use to the model.")
    if not found.n + found.unscored + found.skipped:
        where = f"up to position {stop:,}" if request.since is None and request.until is None else "in the window"
        notes.append(f"There are no {'matching ' if request.values else ''}events to score {where}.")
    return Evaluated.model_validate(
        dict(found) | view.heading(notes) | judged | {"position": stop, "start": view.position}
    )


def _write_scores(output: Path, tables: Iterator[pl.DataFrame]) -> None:
    first = next(tables, pl.DataFrame(schema={"position": pl.Int64, "log_density": pl.Float64, "p_value": pl.Float64}))
    write_frames(output, chain([first], tables), first.schema)


def select(context: Context, name: str, request: SelectRequest) -> Selected:
    values = request.values
    with statistics_at(context, name, request, values) as view:
        sizes.reserve_for_keys(view.statistics, values, sizes.ENTRY_BYTES * (1 + view.model.spec.parsed.order))
        keys = selecting.select(view.statistics, values, view.query)
        notes = entry_notes(keys, "key") if keys else ["No key that matches has events."]
        return Selected(**view.heading(notes), keys=keys)
