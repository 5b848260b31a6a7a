"""Backfilling: files are folded where they lie, and the log gets their statistics as one entry.

Each file also gets a cursor, as if it had been fed. So it counts once, whichever of the two reads it first.
"""

import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain
from os import PathLike
from typing import NamedTuple

from streamlearn.batch import Cursor, Reject
from streamlearn.cluster.fold import Account, Folded, Job, Planned, fold_files
from streamlearn.cluster.runner import Runner, running
from streamlearn.errors import BackfilledError, ConflictError, DamagedError, InputError, LimitError
from streamlearn.model import snapshot
from streamlearn.model.spec import Spec
from streamlearn.service.history.planning import Planner, RepeatCheck
from streamlearn.service.history.refold import Refolder
from streamlearn.service.results import Backfilled, counted, reason_notes
from streamlearn.service.state import backfilled
from streamlearn.service.state.backfilled import BackfillEntry, EntryFile
from streamlearn.service.state.context import Context
from streamlearn.service.tally import Tally
from streamlearn.sources.formats import named_format
from streamlearn.sources.locations import Location, locations
from streamlearn.sources.options import Options
from streamlearn.sources.parts import Recipe
from streamlearn.store import backfills, catalog, cursors, rejects
from streamlearn.store.append import append_backfill
from streamlearn.store.backfills import Place, Summary, spec_hash
from streamlearn.store.catalog import StoredModel, Stream
from streamlearn.store.connection import Connection

PART_BYTES, PART_ROWS = 2**26, 2**21  # Each is about a second's work. An entry records them, so they may change.
MAX_FILES = 100_000  # Their entry must fit in one row.


class _Overtaken(Exception):
    """Another process has counted some of the files meanwhile."""


class _Packed(NamedTuple):
    spec: Spec
    summary: Summary
    data: list[bytes]


def backfill(
    context: Context,
    name: str,
    patterns: Sequence[str | PathLike[str]],
    options: Options,
    again: bool,
    dask: str | None,
    workers: int | None,
) -> Backfilled:
    stream = context.store.reading(lambda connection: catalog.stream_named(connection, name))
    _check(stream, context.store.reading(partial(catalog.models_of, stream_id=stream.id)))
    given = locations(patterns)
    if len(given) > MAX_FILES:
        raise LimitError(
            f"A backfill takes at most {MAX_FILES:,} files, not {len(given):,}; run it on fewer at a time."
        )
    if not given and not context.log(stream.id).backfills(0, stream.position):
        raise InputError(f"{name!r} has no backfill to run again; name the files.")
    with running(dask, workers) as runner:
        while True:
            with suppress(_Overtaken):
                return _Backfill(context, stream.id, runner, options, again).run(given)


def _check(stream: Stream, models: Sequence[StoredModel]) -> None:
    if stream.id_field:
        raise ConflictError(
            f"{stream.name!r} drops repeats by {stream.id_field!r}, which needs the events themselves; "
            "use 'feed', or backfill a stream without --id."
        )
    if not models:
        raise ConflictError(f"{stream.name!r} has no model, and a backfill keeps only statistics; create one first.")
    for model in models:
        if backfilled.counts_events(model.spec):
            raise ConflictError(
                f"{model.name} has a half-life in events, which needs the events themselves; use 'feed', or drop it "
                "and give it one in time, as in --time FIELD --half-life 7d."
            )


class _Backfill:
    """One attempt. It writes nothing but in its one transaction."""

    def __init__(self, context: Context, stream_id: int, runner: Runner, options: Options, again: bool) -> None:
        self._context, self._store, self._log = context, context.store, context.log(stream_id)
        self._runner, self._again = runner, again
        self._stream, self._models = self._store.reading(
            lambda c: (catalog.stream(c, stream_id), catalog.models_of(c, stream_id))
        )
        _check(self._stream, self._models)
        types, readers = catalog.types_of(self._stream, self._models), [model.spec.reads for model in self._models]
        self._recipe = Recipe(options, types, PART_BYTES, PART_ROWS, readers)
        self._job = Job(self._stream.name, _distinct(self._models), time.time_ns() // 1000, samples=True)
        self._earlier: dict[int, dict[str, _Packed]] = {}  # By position, for the models that lacked them

    def run(self, given: Sequence[Location]) -> Backfilled:
        refolder = Refolder(self._runner, self._stream.name, given, self._context.report)
        self._catch_up(refolder, every=not given)
        given = [location for location in given if self._again or location not in refolder.used_up]
        planner = Planner(self._context, self._stream.id, self._runner, self._recipe, given)
        planned = list(planner.plans(self._job.specs, self._again))
        new = [file for file in planned if file.plan.parts]
        check = RepeatCheck(self._context, self._stream, self._runner, self._again)
        total, accounts = fold_files(self._runner, self._job, new, self._context.report, check.check)
        account, packed = total.account, _packed(total)
        for model in self._models:
            self._check_room(model, self._earlier | {self._stream.position + 1: packed})

        files, ends = list(map(_entry_file, new, accounts)), list(map(_end_cursor, new, accounts))
        entry = BackfillEntry(
            files=files, began=self._job.arrival, times=account.times, sample=account.sample, **vars(self._recipe)
        )
        starts = [file.plan.start for file in planned if file.plan.start.size]
        position = self._store.writing(partial(self._commit, planner, starts, ends, entry, packed, account.rejects))

        notes = [f"What had been counted of {counted(len(starts), 'file')} was not counted again."] * bool(starts)
        if (kept := len(account.rejects)) < account.rejected.total():
            notes.append(f"Only the first {kept:,} rejected records were kept; the others stay in their files.")
        caught_up = [m for m in self._models if any(spec_hash(m.spec) in folds for folds in self._earlier.values())]
        for model in caught_up:
            reasons = _skipped(model, self._earlier.values())
            notes += reason_notes(f"Catching up, {model.name} skipped", "event", reasons)
        notes += self._settle(position)
        skipped = {model.name: _skipped(model, [packed]) for model in self._models}
        tally = Tally(accepted=account.accepted, rejected=dict(account.rejected), skipped=skipped)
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
            if lacking and (any(found := refolder.among_given(entry)) or every):
                self._earlier[position] = _packed(refolder.fold(position, entry, found, _distinct(lacking)))

    def _is_stored(self, spec: Spec, position: int) -> bool:
        def verify(connection: Connection) -> bool:
            return all(backfills.parts(connection, place, backfills.summary(connection, place).header))

        place = Place.of(self._stream.id, spec, position)
        with suppress(DamagedError):
            return self._store.reading(verify)
        return False

    def _check_room(self, model: StoredModel, folds: Mapping[int, Mapping[str, _Packed]]) -> None:
        """What is stored is for good, so it must not take a model past its limit of columns."""
        name = spec_hash(model.spec)
        added = {position: fold[name].summary.header.levels for position, fold in folds.items() if name in fold}
        if not any(added.values()):
            return
        with suppress(BackfilledError), self._context.learner(model, min(added) - 1) as learner:
            factors = zip(*added.values(), strict=True)
            if not learner.statistics.levels.fit([[*set(chain(*levels))] for levels in factors]):
                raise LimitError(
                    f"The files' levels take {model.name} past its limit of {model.spec.max_columns:,} columns, so "
                    "nothing was stored; drop it, and create it with --by or with more STREAMLEARN_MAX_COLUMNS."
                )

    def _commit(
        self,
        planner: Planner,
        starts: Sequence[Cursor],
        ends: Sequence[Cursor],
        entry: BackfillEntry,
        packed: dict[str, _Packed],
        kept: Sequence[Reject],
        connection: Connection,
    ) -> int:
        stream = catalog.stream(connection, self._stream.id, lock=True)
        _check(stream, catalog.models_of(connection, stream.id))
        if planner.is_overtaken(connection):
            raise _Overtaken
        statistics, position = dict(self._earlier), stream.position
        if entry.files:
            run = append_backfill(connection, stream, entry.model_dump_json(), entry.times)
            if kept:
                rejects.add(connection, stream, kept, int(run.arrivals[0, 1]))
            catalog.change(connection, stream.id, rejected=stream.rejected + entry.rejected)
            statistics[position := run.stop] = packed
        for at, folded in statistics.items():
            for spec, summary, data in folded.values():
                backfills.save(connection, Place.of(stream.id, spec, at), summary, data)
        for end in ends:
            if end.version == 1:
                cursors.add(connection, stream.id, end)
            elif not cursors.advance(connection, stream.id, end):
                raise ConflictError(f"Two of the files stand for {end.path} and differ; backfill one at a time.")
        cursors.close(connection, stream.id, starts)
        return position

    def _settle(self, position: int) -> Iterator[str]:
        """Save each model's snapshot, and tell of those that cannot get so far."""
        for model in self._store.reading(partial(catalog.models_of, stream_id=self._stream.id)):
            try:
                with self._context.learner(model, position) as learner:
                    learner.try_save()
            except (BackfilledError, DamagedError, LimitError) as error:
                yield str(error)


def _skipped(model: StoredModel, folds: Iterable[Mapping[str, _Packed]]) -> dict[str, int]:
    found = (fold[name].summary.header.skipped for fold in folds if (name := spec_hash(model.spec)) in fold)
    return dict(sum(map(Counter, found), Counter[str]()))


def _distinct(models: Sequence[StoredModel]) -> list[Spec]:
    return list({spec_hash(model.spec): model.spec for model in models}.values())


def _packed(folded: Folded) -> dict[str, _Packed]:
    """By the hash of each spec."""
    packed = {}
    for number, statistics in enumerate(folded.statistics):
        header, data = snapshot.pack(statistics)
        summary = Summary(header, folded.account.spans.get(number))
        packed[spec_hash(statistics.spec)] = _Packed(statistics.spec, summary, data)
    return packed


def _entry_file(file: Planned, account: Account) -> EntryFile:
    (location, recipe, _), start, end = file, file.plan.start, file.plan.end
    return EntryFile(
        name=location.name,
        format=recipe.options.format or named_format(location.name),
        size=end.size,
        hash=end.hash,
        head=end.head,
        start=start.size,
        start_lines=start.lines,
        start_conventions=start.conventions,
        accepted=account.accepted,
        rejected=account.rejected.total(),
    )


def _end_cursor(file: Planned, account: Account) -> Cursor:
    end = file.plan.end
    return replace(end, version=end.version + 1, again=False, conventions=end.conventions | account.conventions)
