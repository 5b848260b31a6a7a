"""Backfilling: files are folded where they lie, and the log gets their statistics as one entry.

Each file also gets a cursor, as if it had been fed. So it counts once, whichever of the two reads it first.
"""

import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from os import PathLike
from typing import NamedTuple

from streamlearn.batch import HEAD_BYTES, Cursor, Reject
from streamlearn.cluster import scan
from streamlearn.cluster.fold import Folded, Job, Planned, fold_files
from streamlearn.cluster.runner import Runner, running
from streamlearn.errors import BackfilledError, ConflictError, DamagedError, InputError, LimitError
from streamlearn.model import snapshot
from streamlearn.model.spec import Spec
from streamlearn.service.history.refold import Refolder
from streamlearn.service.results import Backfilled, counted
from streamlearn.service.state import backfilled
from streamlearn.service.state.backfilled import BackfillEntry, EntryFile
from streamlearn.service.state.context import Context
from streamlearn.service.tally import Tally
from streamlearn.sources.formats import named_format
from streamlearn.sources.locations import Location, locations
from streamlearn.sources.options import Options
from streamlearn.sources.parts import Recipe
from streamlearn.sources.resume import Known, head_hash
from streamlearn.store import backfills, catalog, cursors, rejects
from streamlearn.store.append import append_backfill
from streamlearn.store.backfills import Place, Summary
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


class _Sighting(NamedTuple):
    """A file, and what was known of it before it was read."""

    location: Location
    head: bytes
    known: Known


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
        self._recipe = Recipe(options, catalog.types_of(self._stream, self._models), PART_BYTES, PART_ROWS)
        self._job = Job(self._stream.name, _distinct(self._models), time.time_ns() // 1000)
        self._earlier: dict[int, list[_Packed]] = {}  # By position, for the models that lacked them
        self._caught_up: dict[str, None] = {}

    def run(self, given: Sequence[Location]) -> Backfilled:
        refolder = Refolder(self._runner, self._stream.name, given, self._context.report)
        self._catch_up(refolder, every=not given)
        sightings = self._sight([location for location in given if self._again or location not in refolder.used_up])
        planned = list(self._plan(sightings))
        new = [file for file in planned if file.plan.parts]
        total, accounts = fold_files(self._runner, self._job, new, self._context.report)
        self._check_room(total)

        files, ends = [], []
        for (location, recipe, plan), account in zip(new, accounts, strict=True):
            files.append(
                _entry_file(location, recipe, plan.start, plan.end, account.accepted, account.rejected.total())
            )
            conventions = plan.end.conventions | account.conventions
            ends.append(replace(plan.end, version=plan.end.version + 1, again=False, conventions=conventions))
        entry = BackfillEntry(files=files, began=self._job.arrival, times=total.account.times, **vars(self._recipe))
        starts = [file.plan.start for file in planned if file.plan.start.size]
        packed = _packed(total)
        position = self._store.writing(
            partial(self._commit, sightings, starts, ends, entry, packed, total.account.rejects)
        )

        notes = [f"What had been counted of {counted(len(starts), 'file')} was not counted again."] * bool(starts)
        if (kept := len(total.account.rejects)) < total.account.rejected.total():
            notes.append(f"Only the first {kept:,} rejected records were kept; the others stay in their files.")
        notes += self._settle(position)
        skipped = {backfills.spec_hash(each.spec): each.summary.header.skipped for each in packed}
        tally = Tally(total.account.accepted, 0, dict(total.account.rejected))
        tally.skipped = {model.name: skipped.get(backfills.spec_hash(model.spec), {}) for model in self._models}
        return Backfilled(
            **tally.fields(self._stream.name, position, [], notes),
            files=len(new),
            parts=sum(len(file.plan.parts) for file in new),
            caught_up=list(self._caught_up),
        )

    def _catch_up(self, refolder: Refolder, every: bool) -> None:
        """Fold earlier backfills for the models that lack them: `every` one, or those of which a file was given."""
        for position, entry in backfilled.entries(self._log, self._stream.position):
            lacking = [model for model in self._models if not self._is_stored(model.spec, position)]
            if lacking and (any(found := refolder.among_given(entry)) or every):
                self._earlier[position] = _packed(refolder.fold(position, entry, found, _distinct(lacking)))
                self._caught_up |= dict.fromkeys(model.name for model in lacking)

    def _is_stored(self, spec: Spec, position: int) -> bool:
        def verify(connection: Connection) -> bool:
            return all(backfills.parts(connection, place, backfills.summary(connection, place).header))

        place = Place.of(self._stream.id, spec, position)
        with suppress(DamagedError):
            return self._store.reading(verify)
        return False

    def _sight(self, given: Sequence[Location]) -> list[_Sighting]:
        sightings = []
        heads = self._runner.map(scan.head, ((location, self._recipe) for location in given))
        for location, head in zip(given, heads, strict=True):
            sightings.append(_Sighting(location, head, self._store.reading(partial(self._known, location, head))))
            self._context.report("Looking at the files", len(sightings) / len(given))
        return sightings

    def _known(self, location: Location, head: bytes, connection: Connection) -> Known:
        found = cursors.candidates(connection, self._stream.id, head_hash(head))
        alike = sorted((cursor for cursor in found if _starts_alike(cursor, head)), key=lambda cursor: cursor.name)
        return Known(alike, cursors.at_path(connection, self._stream.id, location.cursor_path))

    def _plan(self, sightings: Sequence[_Sighting]) -> Iterator[Planned]:
        """All side by side. One that starts as an earlier one does is then planned anew, as if that had been fed."""

        def call(location: Location, known: Known) -> tuple[Location, Recipe, Known, bool, Sequence[Spec]]:
            return location, self._recipe, known, self._again, self._job.specs

        pending: dict[str, dict[str, Cursor]] = {}  # By head, or "" if too short for a whole one; then by name
        plans = self._runner.map(scan.plan, (call(location, known) for location, _, known in sightings))
        for done, ((location, head, known), plan) in enumerate(zip(sightings, plans, strict=True), start=1):
            earlier = pending.get("", {}) | pending.get(head_hash(head), {})
            rivals = {name: cursor for name, cursor in earlier.items() if _starts_alike(cursor, head)}
            if rivals and not self._again:
                together = {cursor.name: cursor for cursor in known.cursors} | rivals
                (plan,) = self._runner.map(scan.plan, [call(location, replace(known, cursors=[*together.values()]))])
            if plan.parts:
                pending.get("", {}).pop(plan.end.name, None)
                ends = pending.setdefault(plan.end.head if plan.end.size >= HEAD_BYTES else "", {})
                ends[plan.end.name] = replace(plan.end, version=plan.end.version + 1)
            self._context.report("Hashing the files", done / len(sightings))
            yield Planned(location, self._recipe, plan)

    def _check_room(self, total: Folded) -> None:
        """An entry is for good, so it must not take a model past its limit of columns."""
        levels = {backfills.spec_hash(each.spec): each.levels.sorted() for each in total.statistics}
        for model in self._models:
            if any(found := levels.get(backfills.spec_hash(model.spec), [])):
                with suppress(BackfilledError), self._context.learner(model, self._stream.position) as learner:
                    if not learner.statistics.levels.fit(found):
                        raise LimitError(
                            f"The files' levels take {model.name} past its limit of {model.spec.max_columns:,} "
                            "columns, so nothing was stored; use --by, or create it with more STREAMLEARN_MAX_COLUMNS."
                        )

    def _commit(
        self,
        sightings: Sequence[_Sighting],
        starts: Sequence[Cursor],
        ends: Sequence[Cursor],
        entry: BackfillEntry,
        packed: list[_Packed],
        kept: Sequence[Reject],
        connection: Connection,
    ) -> int:
        stream = catalog.stream(connection, self._stream.id, lock=True)
        _check(stream, catalog.models_of(connection, stream.id))
        if any(self._known(location, head, connection) != known for location, head, known in sightings):
            raise _Overtaken
        statistics, position = dict(self._earlier), stream.position
        if entry.files:
            run = append_backfill(connection, stream, entry.model_dump_json(), entry.times)
            if kept:  # Numbered so that they are the newest
                before = replace(stream, rejected=stream.rejected + entry.rejected - len(kept))
                rejects.add(connection, before, kept, int(run.arrivals[0, 1]))
            fields = entry.types | stream.fields if entry.events else stream.fields
            catalog.change(connection, stream.id, rejected=stream.rejected + entry.rejected, fields=fields)
            statistics[position := run.stop] = packed
        for at, folded in statistics.items():
            for spec, summary, data in folded:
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


def _distinct(models: Sequence[StoredModel]) -> list[Spec]:
    return list({backfills.spec_hash(model.spec): model.spec for model in models}.values())


def _starts_alike(cursor: Cursor, head: bytes) -> bool:
    return cursor.head == head_hash(head[: cursor.size])


def _packed(folded: Folded) -> list[_Packed]:
    packs = ((statistics.spec, *snapshot.pack(statistics)) for statistics in folded.statistics)
    spans = folded.account.spans
    return [_Packed(spec, Summary(head, spans.get(number)), data) for number, (spec, head, data) in enumerate(packs)]


def _entry_file(
    location: Location, recipe: Recipe, start: Cursor, end: Cursor, accepted: int, rejected: int
) -> EntryFile:
    return EntryFile(
        name=location.name,
        format=recipe.options.format or named_format(location.name),
        size=end.size,
        hash=end.hash,
        head=end.head,
        start=start.size,
        start_lines=start.lines,
        start_conventions=start.conventions,
        accepted=accepted,
        rejected=rejected,
    )
