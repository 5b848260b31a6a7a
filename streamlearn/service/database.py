"""`Database` has one method for each command. A job that a query does not need is imported when it is run."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from pathlib import Path
from threading import Event
from typing import TYPE_CHECKING, Any, Literal, Self, TypeVar, Unpack, overload

from pydantic import BaseModel

from streamlearn.analysis.contenders import Named
from streamlearn.analysis.rules import Margin, Split, parse_split
from streamlearn.database_files import refuse_database_file
from streamlearn.errors import InputError, QueryError
from streamlearn.plots.chart import Chart
from streamlearn.readable import from_percentage
from streamlearn.service import define, health, results, status
from streamlearn.service.asking import changes as changing
from streamlearn.service.asking import choices, decisions, query, report
from streamlearn.service.asking.report import Report
from streamlearn.service.define import Definition
from streamlearn.service.requests import (
    ChangesRequest,
    ChartRequest,
    ChooseRequest,
    CompareRequest,
    EvaluateRequest,
    ExpireRequest,
    ModelOptions,
    PointRequest,
    PosteriorRequest,
    PredictAtRequest,
    PredictOptions,
    QueryOptions,
    QueryRequest,
    ReadingOptions,
    ReportRequest,
    SelectRequest,
    checked,
    query_options,
    reading_options,
)
from streamlearn.service.retract import retract
from streamlearn.service.state.appending import feed_plain
from streamlearn.service.state.context import Context
from streamlearn.sources.options import Options

if TYPE_CHECKING:
    from streamlearn.plots.figure import ChartFigure
    from streamlearn.service.feeding.destination import Destination
    from streamlearn.service.serving.daemon import Daemon

PathLike = str | os.PathLike[str]
Asked = TypeVar("Asked", bound=PointRequest)
Answer = TypeVar("Answer", bound=BaseModel)


class Database:
    """This is an open database. Threads may share one; each process opens its own."""

    def __init__(self, context: Context) -> None:
        self._context, self.name = context, context.store.name

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._context.store.close()

    def create(
        self,
        name: str,
        family: str,
        formula: str,
        *,
        by: str | Iterable[str] = (),
        prior: str | None = None,
        stream: str | None = None,
        id: str | None = None,
        replace: bool = False,
        **options: Unpack[ModelOptions],
    ) -> results.Created:
        """Define a model, which learns from all that its stream holds. The same definition again does nothing.

        With `replace`, it takes the place of a model of the same name once it has caught up.
        """
        define.refuse_dot(self._context, stream or name, formula, by)
        definition = Definition.of(name, family, formula, stream, id, by=by, prior=prior, **options)
        return define.create(self._context, [definition], replace)[0]

    def apply(self, file: PathLike, *, replace: bool = False) -> results.Applied:
        """Define all the models of a TOML file, or none. With `replace`, those that differ are swapped in together."""
        created = define.create(self._context, define.read_definitions(Path(file)), replace)
        return results.Applied(models=created, notes=[note for model in created for note in model.notes])

    def feed(
        self,
        stream: str,
        *events: Any,
        again: bool = False,
        follow: bool = False,
        kafka_config: PathLike | None = None,
        skip_to: str | None = None,
        stop: Event | None = None,
        **reading: Unpack[ReadingOptions],
    ) -> results.Fed:
        """Append events from paths, "-" for standard input, dicts, or pandas, polars or Arrow frames.

        They are durable when this returns. Setting `stop` ends the feed, and commits what it has read. With
        `follow`, the paths may be glob patterns, and their files are read as they grow until `stop` is set.
        A topic, kafka://BROKERS/TOPIC, is read up to its present end, or likewise followed.
        """
        has_options = again or follow or skip_to or stop or reading
        if len(events) == 1 and not has_options:
            fed = self._feed_few(stream, events[0])
            if fed is not None:
                return fed

        from streamlearn.service.feeding.feed import Feed
        from streamlearn.service.feeding.feedable import sources_of

        sources = sources_of(events, again, follow, kafka_config, skip_to)
        return Feed(self._destination(stream), reading_options(reading), again, stop or Event()).run(sources)

    def preview(
        self,
        stream: str,
        events: Any,
        *,
        again: bool = False,
        kafka_config: PathLike | None = None,
        skip_to: str | None = None,
        stop: Event | None = None,
        **reading: Unpack[ReadingOptions],
    ) -> results.Preview:
        """Show how `feed` would read a source, and store nothing. This is its --dry-run."""
        from streamlearn.service.feeding.feedable import sources_of
        from streamlearn.service.feeding.preview import preview

        (source,) = sources_of([events], again, False, kafka_config, skip_to)
        return preview(self._destination(stream), source, reading_options(reading), again, stop)

    def backfill(
        self,
        stream: str,
        *files: PathLike,
        dask: str | None = None,
        workers: int | None = None,
        again: bool = False,
        **reading: Unpack[ReadingOptions],
    ) -> results.Backfilled:
        """Fold files, folders, glob patterns or fsspec URLs where they lie, and log their statistics as one entry.

        `dask` is "local" or a scheduler's address. Running it again brings models created since up to date.
        """
        from streamlearn.service.backfill.run import backfill

        return backfill(self._context, stream, files, reading_options(reading), again, dask, workers)

    def retract(self, stream: str, *positions: int, id: Any = ()) -> results.Retracted:
        """Void events or backfills by position, or events by `id`, one or a list. Earlier positions do not change."""
        return retract(self._context, stream, positions, list(id) if isinstance(id, list | tuple | set) else [id])

    def erase(self, stream: str, values: Mapping[str, Any], *, dry_run: bool = False) -> results.Erased:
        """Remove for good the events in which each field has its value, or one of a list of values.

        Answers at every position become those of a log that never held them. Positions stay.
        """
        from streamlearn.service.history.erase import erase

        return erase(self._context, stream, values, dry_run)

    def expire(
        self,
        stream: str,
        *,
        before: str | float | datetime | None = None,
        keep: str | timedelta | None = None,
        at: int | None = None,
        dry_run: bool = False,
    ) -> results.Expired:
        """Replace the log with a checkpoint of its models, up to a time of arrival, an age or a position."""
        return self._expire(stream, checked(ExpireRequest, before=before, keep=keep, at=at, dry_run=dry_run))

    def compact(self, stream: str | None = None) -> results.Compacted:
        """Compress the log of one stream, or of all, and give free space back. A daemon does this by itself."""
        from streamlearn.service.history.upkeep import compact

        return compact(self._context, stream)

    def posterior(
        self,
        name: str,
        key: Mapping[str, Any] | None = None,
        *,
        matrix: bool = False,
        top: int | None = None,
        **options: Unpack[QueryOptions],
    ) -> results.Posteriors:
        """Return the posterior of all keys, or of those that match `key`."""
        request = PosteriorRequest(inputs=[key or {}], matrix=matrix, top=top, **query_options(options))
        return self._answer(name, request, query.posterior, results.Posteriors)

    def predict(
        self, name: str, input: Any = None, *, output: PathLike | None = None, **options: Unpack[PredictOptions]
    ) -> results.Predictions:
        """Predict at one point, given as a dict, for each key that it matches; or at each row of what `feed` takes."""
        given: dict[str, Any] = dict(options)
        reading = {option: given.pop(option) for option in options if option in ReadingOptions.__annotations__}
        if input is None or type(input) is dict or isinstance(input, Mapping):
            if output is not None:
                raise QueryError("--output goes with --input.")
            request = PredictAtRequest(inputs=[input or {}], **query_options(given))
            return self._answer(name, request, query.predict_at, results.Predictions)
        target = None if output is None else self._target(output)
        return self._predict_many(name, input, reading_options(reading), target, QueryRequest(**query_options(given)))

    def compare(
        self,
        name: str,
        values: Mapping[str, Any] | None = None,
        *,
        minimize: bool = False,
        against: Named | None = None,
        within: str | Sequence[str] = (),
        margin: Margin = None,
        split: Split = None,
        **options: Unpack[QueryOptions],
    ) -> decisions.Compared:
        """Give a verdict, and each matching key's probability of being best, expected loss and lift over `against`."""
        own: dict[str, Any] = {"minimize": minimize, "against": against, "within": within}
        own |= {"margin": margin, "split": parse_split(split)}
        request = CompareRequest(inputs=[values or {}], **own, **query_options(options))
        return self._answer(name, request, decisions.compare, decisions.Compared)

    def report(
        self,
        stream: str,
        values: Mapping[str, Any] | None = None,
        *,
        against: Mapping[str, Any],
        minimize: str | Iterable[str] = (),
        margin: Margin = None,
        split: Split = None,
        **options: Unpack[QueryOptions],
    ) -> Report:
        """Compare each model of a stream that has the control's field, all at one position. `minimize` names models."""
        own: dict[str, Any] = {"against": against, "margin": margin, "split": parse_split(split)}
        own["minimize"] = [minimize] if isinstance(minimize, str) else list(minimize)
        return self._answer_report(stream, ReportRequest(inputs=[values or {}], **own, **query_options(options)))

    def choose(
        self,
        name: str,
        values: Mapping[str, Any] | None = None,
        *,
        seed: int | None = None,
        among: Sequence[Named] | None = None,
        top: int = 1,
        minimize: bool = False,
        log: bool = False,
        explore: float | None = None,
        **options: Unpack[QueryOptions],
    ) -> choices.Chosen:
        """Make a Thompson draw among the matching keys, or those named by `among`, and give its propensity.

        With `log`, each choice is durable in the stream when this returns, and its reward must carry its `decision`.
        `explore` is the chance of a uniform choice instead: by default 0.02 with `log`, or else 0.
        """
        own: dict[str, Any] = {"seed": seed, "among": among, "top": top, "minimize": minimize}
        request = ChooseRequest(inputs=[values or {}], **own, log=log, explore=explore, **query_options(options))
        return self._answer(name, request, choices.choose, choices.Chosen)

    def evaluate(
        self,
        name: str,
        key: Mapping[str, Any] | None = None,
        *,
        next: int | None = None,
        policy: str | None = None,
        propensity: str | None = None,
        minimize: bool = False,
        output: PathLike | None = None,
        **options: Unpack[QueryOptions],
    ) -> decisions.Evaluated:
        """Score each event with a posterior that has not seen it; or the `next` events with the posterior `at`.

        With a `policy`, which is "best", "thompson" or "uniform", also estimate what it would have earned on the
        logged decisions. `propensity` names the field that holds the probability with which each key was chosen.
        `output` is a file to which each event's prediction and scores are written.
        """
        own: dict[str, Any] = {"next": next, "policy": policy, "propensity": propensity, "minimize": minimize}
        request = EvaluateRequest(inputs=[key or {}], **own, **query_options(options))
        if output is not None:
            return self._evaluate_into(name, request, self._target(output))
        return self._answer(name, request, decisions.evaluate, decisions.Evaluated)

    def changes(
        self, name: str, key: Mapping[str, Any] | None = None, **options: Unpack[QueryOptions]
    ) -> changing.Changes:
        """Find where the rate or mean of each matching key has changed, or where its errors of prediction grew."""
        request = ChangesRequest(inputs=[key or {}], **query_options(options))
        return self._answer(name, request, changing.changes, changing.Changes)

    def select(
        self, name: str, key: Mapping[str, Any] | None = None, **options: Unpack[QueryOptions]
    ) -> decisions.Selected:
        """Rank the polynomial orders up to the model's own by evidence."""
        request = SelectRequest(inputs=[key or {}], **query_options(options))
        return self._answer(name, request, decisions.select, decisions.Selected)

    def chart(
        self,
        name: str,
        values: Mapping[str, Any] | None = None,
        *,
        kind: str | None = None,
        top: int | None = None,
        minimize: bool = False,
        **options: Unpack[QueryOptions],
    ) -> Chart:
        """Return what `plot` draws, as data. `values` pick keys, or hold a regression's inputs still."""
        from streamlearn.service.asking import charts

        own: dict[str, Any] = {"kind": kind, "top": top, "minimize": minimize}
        request = ChartRequest(inputs=[values or {}], **own, **query_options(options))
        return self._answer(name, request, charts.chart, Chart)

    def plot(
        self,
        name: str,
        values: Mapping[str, Any] | None = None,
        *,
        output: PathLike | None = None,
        kind: str | None = None,
        top: int | None = None,
        minimize: bool = False,
        **options: Unpack[QueryOptions],
    ) -> "ChartFigure":
        """Draw what a model believes as a matplotlib figure, and write it to `output` as PNG, SVG or PDF."""
        from streamlearn.service.asking import charts

        target = None if output is None else self._target(output)
        return charts.plot(self.chart(name, values, kind=kind, top=top, minimize=minimize, **options), target)

    def replay(
        self,
        stream: str | None = None,
        *,
        rebuild: bool = False,
        from_file: PathLike | None = None,
        files: bool | PathLike | Sequence[PathLike] = False,
        dask: str | None = None,
    ) -> results.Replayed:
        """Refold a stream's log and compare with the stored state; or rebuild a stream from its Parquet export.

        With `files`, backfilled files are folded again too: where they lay, or among those named.
        """
        if files or dask:
            if stream is None or not files or rebuild or from_file is not None:
                raise QueryError("--files goes with a stream, and --dask with --files; neither goes with --rebuild.")
            if isinstance(files, str | os.PathLike):
                files = [files]
            return self._replay_files(stream, [] if isinstance(files, bool) else files, dask)
        if stream is not None and from_file is None:
            return self._replay(stream, rebuild)
        if stream is None and from_file is not None and not rebuild:
            return self._restore(Path(from_file))
        raise QueryError("Replay either a stream, perhaps with --rebuild, or else --from a file.")

    def export(self, stream: str, file: PathLike) -> results.Exported:
        """Write a stream's events as JSON Lines, CSV or Parquet. Parquet also carries its models and their digests."""
        from streamlearn.service.history import export

        return export.export(self._context, stream, self._target(file))

    def publish(self, *names: str, level: float | str | None = None, again: bool = False) -> results.Published:
        """Write the current posteriors of these models, or of all, to the SQL view `posteriors`.

        `level` is by default the same as last time. A model that has not moved on is left, unless `again`.
        """
        from streamlearn.service import publish

        return publish.publish(self._context, names, from_percentage(level), again)

    def status(self, stream: str | None = None) -> results.Status:
        """Describe every stream, or one, with its models."""
        return status.status(self._context, stream)

    def skipped(self, name: str, *, limit: int = 20) -> results.Skipped:
        """List the last events that a model could not use, with their positions, and count all by reason."""
        return health.skipped(self._context, name, limit)

    def models(self) -> results.Models:
        """List every model's definition. Unlike `status`, it folds nothing."""
        return status.models(self._context)

    @overload
    def rejects(self, stream: str, *, limit: int = 100) -> results.Rejects: ...
    @overload
    def rejects(self, stream: str, *, retry: Literal[True], **reading: Unpack[ReadingOptions]) -> results.Fed: ...
    def rejects(
        self, stream: str, *, limit: int = 100, retry: bool = False, **reading: Unpack[ReadingOptions]
    ) -> results.Rejects | results.Fed:
        """List the last records that were refused, as they were written, and count all by reason.

        With `retry`, read all that were kept again, under these options, and feed those that now fit.
        """
        options = reading_options(reading)
        if options.format:
            raise QueryError("Each reject is read in the format of its source, so --format does not apply.")
        if retry:
            return self._retry(stream, options)
        if options != Options():
            raise QueryError("The options for reading go with --retry.")
        return self._rejects(stream, limit)

    def rename(self, old: str, new: str, *, stream: bool = False) -> results.Renamed:
        """Rename a model, or with `stream` a stream."""
        return define.rename(self._context, old, new, stream)

    def drop(self, name: str, *, stream: bool = False) -> results.Dropped:
        """Remove a model, whose log stays; or with `stream`, a stream with its events and models, for good."""
        return define.drop(self._context, name, stream)

    def backup(self, file: PathLike) -> results.BackedUp:
        """Write a consistent copy of the database, while others may go on using it."""
        from streamlearn.sources.output import replacing

        path = self._target(file)
        if path.exists():
            raise InputError(f"{path} already exists, and may be a database in use; remove it or choose another name.")
        with replacing(path) as draft:
            self._copy(draft)
        return results.BackedUp(file=str(path), bytes=path.stat().st_size, notes=[])

    def daemon(self) -> "Daemon":
        """Return what a long-running server needs besides these methods."""
        from streamlearn.service.serving.daemon import Daemon

        return Daemon(self._context)

    # The methods that check their arguments or use the caller's files reach the store through these, which
    # `RemoteDatabase` overrides.

    def _feed_few(self, stream: str, events: Any) -> results.Fed | None:
        """Feed a dict, or a short list of them, by the short path; or return None if that does not serve."""
        return feed_plain(self._context, stream, events)

    def _destination(self, stream: str) -> "Destination":
        from streamlearn.service.feeding.destination import LocalDestination

        return LocalDestination(self._context, stream)

    def _answer(
        self, name: str, request: Asked, answer: Callable[[Context, str, Asked], Answer], result: type[Answer]
    ) -> Answer:
        """Call `answer`. A client has the daemon call it instead, and reads the reply as a `result`."""
        return answer(self._context, name, request)

    def _answer_report(self, stream: str, request: ReportRequest) -> Report:
        return report.report(self._context, stream, request)

    def _evaluate_into(self, name: str, request: EvaluateRequest, output: Path) -> decisions.Evaluated:
        return decisions.evaluate(self._context, name, request, output)

    def _predict_many(
        self, name: str, input: Any, options: Options, output: Path | None, request: QueryRequest
    ) -> results.Predictions:
        from streamlearn.service.asking import rows
        from streamlearn.sources.inputs import source_of

        return rows.predict_many(self._context, name, source_of(input), options, output, request)

    def _expire(self, stream: str, request: ExpireRequest) -> results.Expired:
        from streamlearn.service.history.expire import expire

        return expire(self._context, stream, request)

    def _rejects(self, stream: str, limit: int) -> results.Rejects:
        return status.rejects(self._context, stream, limit)

    def _retry(self, stream: str, options: Options) -> results.Fed:
        from streamlearn.service.feeding.feed import Feed
        from streamlearn.service.feeding.retry import RejectsReading

        destination = self._destination(stream).local()
        return Feed(destination, options, False, Event()).read([RejectsReading(destination)])

    def _replay(self, stream: str, rebuild: bool) -> results.Replayed:
        from streamlearn.service.history import replay

        return replay.replay(self._context, stream, rebuild)

    def _replay_files(self, stream: str, files: Sequence[PathLike], dask: str | None) -> results.Replayed:
        from streamlearn.service.history import replay

        return replay.replay_files(self._context, stream, files, dask)

    def _restore(self, export: Path) -> results.Replayed:
        from streamlearn.service.history.restore import restore

        return restore(self._context, export)

    def _copy(self, draft: Path) -> None:
        from streamlearn.store.backup import backup

        backup(self._context.store, draft)

    def _target(self, file: PathLike) -> Path:
        refuse_database_file(file)
        return Path(file)
