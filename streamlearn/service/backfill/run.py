"""Runs a backfill, and verifies earlier ones against their files.

Each backfilled file gets a cursor, as if it had been fed. So it counts once, whichever of the two reads it first.
"""

import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import replace
from functools import partial
from itertools import chain
from os import PathLike
from typing import NamedTuple

from streamlearn.batch import Cursor, Reject
from streamlearn.errors import (
    BackfilledError,
    ClusterError,
    ConflictError,
    DamagedError,
    InputError,
    LimitError,
    needing,
)
from streamlearn.model import snapshot
from streamlearn.model.conventions import RULES
from streamlearn.model.spec import Spec
from streamlearn.readable import counted
from streamlearn.service.backfill.planning import FilePlanner, RepeatCheck
from streamlearn.service.backfill.refold import Refolder
from streamlearn.service.backfill.tasks import FoldJob, FoldResult, PlannedFile, ReadSummary, TaskRunner, fold_files
from streamlearn.service.results import Backfilled, Replayed, reason_notes
from streamlearn.service.state import backfilled
from streamlearn.service.state.backfilled import BackfillEntry, EntryFile
from streamlearn.service.state.context import Context
from streamlearn.sources.formats import named_format
from streamlearn.sources.locations import Location, locations
from streamlearn.sources.options import Options
from streamlearn.sources.parts import Recipe
from streamlearn.store import backfills, catalog, cursors, erasures, rejects
from streamlearn.store.append import append_backfill, keep_to_one_currency
from streamlearn.store.backfills import Place, Summary, spec_hash
from streamlearn.store.catalog import StoredModel, Stream
from streamlearn.store.connection import Connection

# A part of either size is about a second's work. An entry records the sizes, so they may change.
PART_BYTES, PART_ROWS = 2**26, 2**21
MAX_FILES = 100_000  # The entry that lists the files must fit in one row.


class _PackedStatistics(NamedTuple):
    """One spec's statistics of a backfill, in the form in which they are stored."""

    spec: Spec
    summary: Summary
    data: list[bytes]


_BySpecHash = dict[str, _PackedStatistics]


def backfill(
    context: Context,
    name: str,
    patterns: Sequence[str | PathLike[str]],
    options: Options,
    again: bool,
    dask: str | None,
    workers: int | None,
) -> Backfilled:
    """Backfill the files that match the patterns, and bring later models up to date with earlier backfills."""
    stream = context.store.reading(lambda connection: catalog.stream_named(connection, name))
    _check_stream(stream, context.store.reading(partial(catalog.models_of, stream_id=stream.id)))
    given = locations(patterns)
    if len(given) > MAX_FILES:
        raise LimitError(
            f"A backfill takes at most {MAX_FILES:,} files, not {len(given):,}; run it on fewer at a time."
        )
    if not given and not context.log(stream.id).backfills(0, stream.position):
        raise InputError(f"{name!r} has no backfill to run again; name the files.")
    with _open_runner(dask, workers) as runner:
        while True:
            result = _Attempt(context, stream.id, runner, options, again).run(given)
            if result is not None:
                return result


def fold_backfills_for(context: Context, stream: Stream, spec: Spec) -> None:
    """Fold the files of a stream's backfills, where they lay, for a definition that no model has yet."""
    stored = context.store.reading(lambda connection: backfills.positions(connection, stream.id, spec))
    refolder = Refolder(TaskRunner(), stream.name, [], context.report)
    advice = (
        f"First create the new definition under another name, and run 'streamlearn backfill {stream.name}' with the "
        "files where they are now; the replacement then takes those statistics."
    )
    for position, entry in backfilled.entries(context.log(stream.id), stream.position):
        if position in stored:
            continue
        lacks = f"Its new definition needs the files of the backfill at position {position:,}"
        if not all("/" in file.name for file in entry.files):  # An export does not say where its files lay.
            raise InputError(f"{lacks}, whose folders are not known. {advice}")
        if _is_erased_since(context, stream, position):
            raise InputError(f"{lacks}, which may still hold events that have been erased since. {advice}")
        try:
            found = [locations([file.name])[0] for file in entry.files]
            [(_, summary, data)] = _pack(refolder.fold(position, entry, found, [spec])).values()
        except InputError as error:
            raise InputError(f"{lacks}. {error} {advice}") from None
        place = Place.of(stream.id, spec, position)
        context.store.writing(partial(backfills.save, place=place, summary=summary, data=data))


def verify_files(context: Context, replayed: Replayed, given: Sequence[Location], dask: str | None) -> Replayed:
    """Fold each backfill's files again, compare with its stored statistics, and add the findings to a replay's."""
    stream = context.store.reading(lambda connection: catalog.stream_named(connection, replayed.stream))
    models = context.store.reading(partial(catalog.models_of, stream_id=stream.id))
    models = [model for model in models if model.name in replayed.models]
    checks, notes, files = dict(replayed.models), list(replayed.notes), 0
    with _open_runner(dask, None) as runner:
        refolder = Refolder(runner, stream.name, given, context.report)
        for position, entry in backfilled.entries(context.log(stream.id), replayed.position):
            files += len(entry.files)
            for name in _differing_models(context, refolder, position, entry, models):
                first = min(position, checks[name].first_difference or position)
                checks[name] = checks[name].model_copy(update={"matches": False, "first_difference": first})
                notes.append(
                    f"The statistics of {name} in the backfill at position {position:,} are not those of its files; "
                    "backfill a new stream."
                )
    notes.append(f"Folded {counted(files, 'backfilled file')} again.")
    return replayed.model_copy(update={"models": checks, "notes": notes})


def _differing_models(
    context: Context, refolder: Refolder, position: int, entry: BackfillEntry, models: Sequence[StoredModel]
) -> Iterator[str]:
    """Name the models whose stored statistics of one backfill are not those that its files give."""
    specs, digests = [], {}
    for model in models:
        if stored := context.store.reading(partial(_stored_digest, model, position)):
            specs.append(model.spec)
            digests[model.name] = stored
    folded = refolder.fold(position, entry, refolder.find_among_given(entry), specs)
    for name, statistics in zip(digests, folded.statistics, strict=True):
        if snapshot.digest(statistics) != digests[name]:
            yield name


def _is_erased_since(context: Context, stream: Stream, position: int) -> bool:
    """Tell whether an erasure has followed the backfill at a position, whose files it could not reach."""
    found = context.store.reading(partial(erasures.find, stream_id=stream.id))
    return any(erasure.position >= position for erasure in found)


def _stored_digest(model: StoredModel, position: int, connection: Connection) -> str | None:
    if position not in backfills.positions(connection, model.stream_id, model.spec):
        return None
    return backfills.summary(connection, Place.of(model.stream_id, model.spec, position)).header.digest


def _open_runner(dask: str | None, workers: int | None) -> AbstractContextManager[TaskRunner]:
    """Run tasks in this process; on so many new processes, if `dask` is "local"; or at a scheduler's address."""
    if workers is not None and (dask != "local" or workers < 1):
        raise ClusterError("--workers takes a number from 1 up, and goes with --dask local.")
    if dask is None:
        return nullcontext(TaskRunner())
    with needing("dask", "--dask"):
        from streamlearn.service.backfill.dask import connect
    return connect(None if dask == "local" else dask, workers)


def _check_stream(stream: Stream, models: Sequence[StoredModel]) -> None:
    """Refuse a stream that has no model, or that needs the events themselves."""
    if stream.id_field:
        raise ConflictError(
            f"{stream.name!r} drops repeats by {stream.id_field!r}, which needs the events themselves; "
            "use 'feed', or backfill a stream without --id."
        )
    if not models:
        raise ConflictError(f"{stream.name!r} has no model, and a backfill keeps only statistics; create one first.")
    for model in models:
        if obstacle := backfilled.obstacle(model.spec):
            raise ConflictError(
                f"{model.name} has {obstacle.cause}, which needs the events themselves; "
                f"use 'feed'{obstacle.alternative}."
            )


class _Attempt:
    """One attempt at a backfill. It stores the backfill in one transaction, or not at all."""

    def __init__(self, context: Context, stream_id: int, runner: TaskRunner, options: Options, again: bool) -> None:
        self._context, self._store, self._log = context, context.store, context.log(stream_id)
        self._runner, self._again = runner, again
        self._stream, self._models = self._store.reading(
            lambda c: (catalog.stream(c, stream_id), catalog.models_of(c, stream_id))
        )
        _check_stream(self._stream, self._models)
        types = catalog.types_of(self._stream, self._models)
        readers = [model.spec.needs_always for model in self._models]
        self._recipe = Recipe(options, types, PART_BYTES, PART_ROWS, readers)
        self._job = FoldJob(self._stream.name, _distinct_specs(self._models), time.time_ns() // 1000, samples=True)
        # These are the statistics of earlier backfills, by position, for the models that lacked them.
        self._earlier: dict[int, _BySpecHash] = {}

    def run(self, given: Sequence[Location]) -> Backfilled | None:
        """Fold and commit the files. Store nothing and return None if they or the models have moved on meanwhile."""
        refolder = Refolder(self._runner, self._stream.name, given, self._context.report)
        self._catch_up(refolder, every=not given)
        if not self._again:
            given = [location for location in given if location not in refolder.already_counted]
        planner = FilePlanner(self._context, self._stream.id, self._runner, self._recipe, given)
        planned = list(planner.plans(self._job.specs, self._again))
        new = [file for file in planned if file.plan.parts]
        repeats = RepeatCheck(self._context, self._stream, self._runner, self._again)
        total, summaries = fold_files(self._runner, self._job, new, self._context.report, repeats.check)
        summary, packed = total.summary, _pack(total)
        for model in self._models:
            self._check_columns(model, self._earlier | {self._stream.position + 1: packed})

        entry = BackfillEntry(
            files=list(map(_entry_file, new, summaries)),
            began=self._job.arrival,
            times=summary.field_times,
            sample=summary.sample,
            **vars(self._recipe),
        )
        starts = [file.plan.start for file in planned if file.plan.start.size]
        ends = list(map(_end_cursor, new, summaries))
        position = self._store.writing(partial(self._commit, planner, starts, ends, entry, packed, summary.rejects))
        if position is None:
            return None

        notes = []
        if starts:
            notes.append(f"What had been counted of {counted(len(starts), 'file')} was not counted again.")
        kept = len(summary.rejects)
        if kept < summary.rejected:
            notes.append(f"Only the first {kept:,} rejected records were kept; the others stay in their files.")
        caught_up = [m for m in self._models if any(spec_hash(m.spec) in fold for fold in self._earlier.values())]
        for model in caught_up:
            reasons = _skipped(model, self._earlier.values())
            notes += reason_notes(f"Catching up, {model.name} skipped", "event", reasons)
        if self._earlier and _is_erased_since(self._context, self._stream, min(self._earlier)):
            notes.append("The files may still hold events that have been erased since; erase the same values again.")
        notes += self._save_snapshots(position)
        tally = replace(summary.tally, skipped={model.name: _skipped(model, [packed]) for model in self._models})
        return Backfilled(
            **tally.fields(self._stream.name, position, [], notes),
            files=len(new),
            parts=sum(len(file.plan.parts) for file in new),
            caught_up=[model.name for model in caught_up],
        )

    def _catch_up(self, refolder: Refolder, every: bool) -> None:
        """Fold earlier backfills for the models that lack them: `every` one, or those of which a file was given."""
        for position, entry in backfilled.entries(self._log, self._stream.position):
            lacking = [model for model in self._models if not self._is_stored(model.spec, position)]
            if not lacking:
                continue
            if every and _is_erased_since(self._context, self._stream, position):
                raise InputError(
                    f"The files of the backfill at position {position:,} may still hold events that have been erased "
                    "since; name the files to read them all the same, and then erase the same values again."
                )
            found = refolder.find_among_given(entry)
            if every or any(found):
                self._earlier[position] = _pack(refolder.fold(position, entry, found, _distinct_specs(lacking)))

    def _is_stored(self, spec: Spec, position: int) -> bool:
        """Tell whether the backfill at a position has undamaged statistics for a spec."""

        def verify(connection: Connection) -> bool:
            place = Place.of(self._stream.id, spec, position)
            return all(backfills.parts(connection, place, backfills.summary(connection, place).header))

        try:
            return self._store.reading(verify)
        except DamagedError:
            return False

    def _check_columns(self, model: StoredModel, folds: Mapping[int, _BySpecHash]) -> None:
        """Refuse statistics that would take a model past its limit of columns, since what is stored is for good."""
        name = spec_hash(model.spec)
        added = {position: fold[name].summary.header.levels for position, fold in folds.items() if name in fold}
        if not any(added.values()):
            return
        with suppress(BackfilledError), self._context.learner(model, min(added) - 1) as learner:
            factors = zip(*added.values(), strict=True)
            if not learner.statistics.levels.fit([[*set(chain(*levels))] for levels in factors]):
                raise LimitError(
                    f"The files' levels take {model.name} past its limit of {model.spec.max_columns:,} columns, so "
                    "nothing was stored; replace it by one with --by or with more STREAMLEARN_MAX_COLUMNS."
                )

    def _commit(
        self,
        planner: FilePlanner,
        starts: Sequence[Cursor],
        ends: Sequence[Cursor],
        entry: BackfillEntry,
        packed: _BySpecHash,
        kept: Sequence[Reject],
        connection: Connection,
    ) -> int | None:
        """Store the backfill and return the stream's position, or write nothing and return None if plans are stale."""
        stream = catalog.stream(connection, self._stream.id, lock=True)
        models, names = catalog.models_of(connection, stream.id), {model.name for model in self._models}
        hashes = {spec_hash(model.spec) for model in self._models}
        _check_stream(stream, models)
        is_replaced = any(model.name in names and spec_hash(model.spec) not in hashes for model in models)
        if is_replaced or planner.is_stale(connection):
            return None
        files = [_move_cursor(connection, stream, file, end) for file, end in zip(entry.files, ends, strict=True)]
        entry = entry.model_copy(update={"files": files})
        statistics, position = dict(self._earlier), stream.position
        if entry.files:
            run = append_backfill(connection, stream, entry.model_dump_json(), entry.times)
            if kept:
                rejects.add(connection, stream, kept, int(run.arrivals[0, 1]))
            catalog.change(connection, stream.id, rejected=stream.rejected + entry.rejected)
            position = run.stop
            statistics[position] = packed
        for at, folded in statistics.items():
            for spec, summary, data in folded.values():
                backfills.save(connection, Place.of(stream.id, spec, at), summary, data)
        cursors.close(connection, stream.id, starts)
        return position

    def _save_snapshots(self, position: int) -> Iterator[str]:
        """Save each model's snapshot at a position, and yield a note for each model that cannot get so far."""
        for model in self._store.reading(partial(catalog.models_of, stream_id=self._stream.id)):
            try:
                with self._context.learner(model, position) as learner:
                    learner.try_save()
            except (BackfilledError, DamagedError, LimitError) as error:
                yield str(error)


def _move_cursor(connection: Connection, stream: Stream, file: EntryFile, end: Cursor) -> EntryFile:
    """Store a file's cursor, and return the file with what it takes to move that back."""
    keep_to_one_currency(connection, stream, end.conventions)
    before = cursors.named(connection, stream.id, end.name) if end.version > 1 else None
    if end.version == 1:
        cursors.add(connection, stream.id, end)
    elif not cursors.advance(connection, stream.id, end):
        raise ConflictError(f"Two of the files stand for {end.path} and differ; backfill one at a time.")
    if before:
        before = replace(before, path="", following=False, host=None)  # An export must not say where it lay.
    return file.model_copy(update={"cursor": end.name, "version": end.version, "before": before})


def _skipped(model: StoredModel, folds: Iterable[_BySpecHash]) -> dict[str, int]:
    """Count the events that a model skipped in some backfills, by reason."""
    name = spec_hash(model.spec)
    reasons: Counter[str] = Counter()
    for fold in folds:
        if name in fold:
            reasons += Counter(fold[name].summary.header.skipped)
    return dict(reasons)


def _distinct_specs(models: Sequence[StoredModel]) -> list[Spec]:
    return list({spec_hash(model.spec): model.spec for model in models}.values())


def _pack(folded: FoldResult) -> _BySpecHash:
    packed = {}
    for number, statistics in enumerate(folded.statistics):
        header, data = snapshot.pack(statistics)
        summary = Summary(header, folded.summary.spec_times.get(number))
        packed[spec_hash(statistics.spec)] = _PackedStatistics(statistics.spec, summary, data)
    return packed


def _entry_file(file: PlannedFile, summary: ReadSummary) -> EntryFile:
    name, start, end = file.location.name, file.plan.start, file.plan.end
    return EntryFile(
        name=name,
        format=file.recipe.options.format or named_format(name),
        size=end.size,
        hash=end.hash,
        head=end.head,
        start=start.size,
        start_lines=start.lines,
        start_conventions=start.conventions,
        accepted=summary.tally.accepted,
        rejected=summary.rejected,
        rules=RULES,
    )


def _end_cursor(file: PlannedFile, summary: ReadSummary) -> Cursor:
    end = file.plan.end
    return replace(end, version=end.version + 1, again=False, conventions=end.conventions | summary.conventions)
