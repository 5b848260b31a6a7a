"""A stream rebuilt from its Parquet export: under a hidden name, until it is whole and verified."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from uuid import uuid4

import numpy as np
import polars as pl

from streamlearn.batch import Batch
from streamlearn.errors import ConflictError, InputError
from streamlearn.families.contract import FieldType
from streamlearn.model.events import Events
from streamlearn.model.spec import ARRIVAL, INVALID, POSITION
from streamlearn.model.statistics import FOLD_VERSION
from streamlearn.model.values import convert, dtype_of
from streamlearn.service.backfill.export import ExportedBackfill, restore_backfill
from streamlearn.service.history.manifest import ExportedRetractions, Manifest, read_manifest
from streamlearn.service.history.removals import restore_removals
from streamlearn.service.history.verifier import Verifier, differences
from streamlearn.service.results import Replayed
from streamlearn.service.state.context import Context
from streamlearn.sources.chunks import read_errors
from streamlearn.sources.tables import from_frames, parquet_frames, parquet_metadata
from streamlearn.sources.validation import RETRACTED
from streamlearn.store import catalog, cursors, ids, offsets
from streamlearn.store.append import append, append_retractions
from streamlearn.store.catalog import UNLISTED, StoredModel, Stream
from streamlearn.store.connection import Connection
from streamlearn.store.run import Run
from streamlearn.store.segments import Blobs

Special = ExportedRetractions | ExportedBackfill


def restore(context: Context, path: Path) -> Replayed:
    manifest, store = read_manifest(path), context.store
    with read_errors(str(path)), path.open("rb") as file:
        attached = parquet_metadata(file, str(path))
    stream, models = store.writing(lambda connection: _begin(connection, manifest, attached), exclusive=True)
    comparable = manifest.fold_version == FOLD_VERSION
    verifiers = {
        name: Verifier(context.log(stream.id), model, manifest.models[name].digests if comparable else {}, saving=True)
        for name, model in models.items()
    }
    with ExitStack() as undo:
        undo.callback(store.writing, lambda connection: catalog.drop_stream(connection, stream.id))
        for entries in _entries(path, manifest):
            with store.write() as connection:
                locked = catalog.stream(connection, stream.id, lock=True)
                if isinstance(entries, ExportedBackfill):
                    run = restore_backfill(connection, locked, entries, attached)
                else:
                    run = _append(connection, locked, entries, manifest)
            for verifier in verifiers.values():
                verifier.learn(run)
            context.report(f"Replaying {path}", run.stop / manifest.position)
        checks = {name: verifier.check(manifest.position) for name, verifier in verifiers.items()}
        if all(check.matches for check in checks.values()):
            for verifier in verifiers.values():
                verifier.learner.save()
            store.writing(lambda connection: _end(connection, stream, manifest), exclusive=True)
            undo.pop_all()
    notes = differences(checks.items(), "nothing was imported") + [n for each in verifiers.values() for n in each.notes]
    if not comparable:
        notes.append("The export's digests come from another version of the fold, so they were not compared.")
    return Replayed(stream=manifest.stream, position=manifest.position, models=checks, rebuilt=False, notes=notes)


def _begin(
    connection: Connection, manifest: Manifest, attached: Mapping[bytes, bytes]
) -> tuple[Stream, dict[str, StoredModel]]:
    _check_free(connection, manifest)
    for stale in catalog.find_streams(connection, UNLISTED + manifest.stream):
        catalog.drop_stream(connection, stale.id)
    stream, prefix = catalog.add_stream(connection, UNLISTED + manifest.stream), f"{UNLISTED}{uuid4().hex}/"
    if manifest.removals:
        restore_removals(connection, stream.id, manifest.removals, attached)
    models = manifest.models.items()
    return stream, {name: catalog.add_model(connection, prefix + name, stream.id, model.spec) for name, model in models}


def _end(connection: Connection, stream: Stream, manifest: Manifest) -> None:
    _check_free(connection, manifest)
    for cursor in manifest.cursors:
        cursors.add(connection, stream.id, cursor)
    for topic in manifest.topics:
        offsets.add(connection, stream.id, topic)
    catalog.redefine(connection, stream.id, name=manifest.stream, id_field=manifest.id_field)
    for model in catalog.models_of(connection, stream.id):
        catalog.rename_model(connection, model.id, model.name.rpartition("/")[2])


def _check_free(connection: Connection, manifest: Manifest) -> None:
    taken = [stream.name for stream in catalog.find_streams(connection, manifest.stream)]
    taken += [name for name in manifest.models if catalog.find_models(connection, name)]
    if taken:
        raise ConflictError(f"This database already has {taken[0]!r}; replay into another with --db, or drop it first.")


def _entries(path: Path, manifest: Manifest) -> Iterator[pl.DataFrame | Special]:
    """Yield the log in order: retractions, backfills, and rows of events that have the same typed fields."""
    position = manifest.removals.expired if manifest.removals else 0
    waiting: dict[int, Special] = {entry.start: entry for entry in manifest.retractions}
    waiting |= {entry.start: entry for entry in manifest.backfills}
    breaks = np.array(sorted({*waiting, *(era.start for era in manifest.eras), manifest.position}))

    def special() -> Iterator[Special]:
        nonlocal position
        while position in waiting:
            yield (entry := waiting.pop(position))
            position += len(entry.targets) if isinstance(entry, ExportedRetractions) else 1

    yield from special()
    with read_errors(str(path)), path.open("rb") as file:
        for records in from_frames(parquet_frames(file, str(path))):
            rest = records.frame
            while len(rest):
                rows = rest.head(int(breaks[breaks > position].min(initial=manifest.position + 1)) - position)
                expected = np.arange(len(rows)) + position + 1
                if not {POSITION, ARRIVAL} <= {*rows.columns} or not np.array_equal(rows[POSITION], expected):
                    raise InputError(
                        f"The events of {path} after position {position:,} are not those that were exported."
                    )
                yield rows
                rest, position = rest.slice(len(rows)), position + len(rows)
                yield from special()
    if position != manifest.position:
        raise InputError(f"{path} ends at position {position:,}, but was exported up to {manifest.position:,}.")


def _append(
    connection: Connection, stream: Stream, rows: pl.DataFrame | ExportedRetractions, manifest: Manifest
) -> Run:
    if isinstance(rows, ExportedRetractions):
        return append_retractions(connection, stream, rows.targets, np.array(rows.arrivals))
    types, conventions = manifest.era_at(stream.position)
    stored = [_retyped(rows[name], kind) for name, kind in types.items()]
    stored += [rows[INVALID + name] for name in types if INVALID + name in rows and rows[INVALID + name].count()]
    taken = {POSITION, ARRIVAL, RETRACTED, *(column.name for column in stored)}
    unread = [column for column in rows if column.name not in taken and column.count()]
    events = Events.from_stored(len(rows), pl.DataFrame(stored), pl.DataFrame(unread), conventions)
    arrivals = rows[ARRIVAL].to_physical().rle().struct.unnest()
    if manifest.id_field:
        names = events.read(manifest.id_field, "text")[0]  # Events from before the stream had ids may lack one.
        held = names.is_not_null() & rows[RETRACTED].is_null() if RETRACTED in rows else names.is_not_null()
        ids.add(connection, stream, names.filter(held), rows[POSITION].filter(held).to_numpy())
    return append(connection, stream, Batch(events, {}), Blobs.of(events), arrivals.to_numpy().astype(np.int64))[0]


def _retyped(column: pl.Series, kind: FieldType) -> pl.Series:
    """Give a column its type back. A field that had several types over time is text in the file."""
    return column if column.dtype == dtype_of(kind) else convert(column, kind)[0]
