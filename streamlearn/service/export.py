"""A stream as one file, and back."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Literal
from uuid import uuid4

import numpy as np
import polars as pl
from pydantic import BaseModel, ValidationError

from streamlearn.batch import Batch, Cursor
from streamlearn.errors import ConflictError, InputError
from streamlearn.families.contract import FieldType
from streamlearn.model.events import Events
from streamlearn.model.frames import fitted, shared_schema, side_by_side
from streamlearn.model.snapshot import digest
from streamlearn.model.spec import ARRIVAL, POSITION, Spec
from streamlearn.model.statistics import FOLD_VERSION
from streamlearn.model.values import dtype_of
from streamlearn.service.context import Context
from streamlearn.service.define import Definition
from streamlearn.service.learner import Learner
from streamlearn.service.replay import Verifier, differences, stored_digests
from streamlearn.service.results import Exported, Replayed
from streamlearn.sources.chunks import read_errors
from streamlearn.sources.output import output_format, read_metadata, write_frames
from streamlearn.sources.tables import from_frames, parquet_frames, table_errors
from streamlearn.store import catalog, cursors, log
from streamlearn.store.catalog import UNLISTED, StoredModel
from streamlearn.store.connection import Connection
from streamlearn.store.log import Encoded, Run


class ExportedModel(BaseModel, frozen=True, defer_build=True):
    spec: Spec
    digests: dict[int, str]


class Manifest(BaseModel, frozen=True, defer_build=True):
    """What a Parquet export carries besides its events."""

    format: Literal[1] = 1
    fold_version: int
    stream: str
    position: int
    fields: dict[str, FieldType]
    typed: list[tuple[int, list[str]]]  # From each of these positions on, the fields that had their type
    models: dict[str, ExportedModel]
    cursors: list[Cursor]


def export(context: Context, name: str, path: Path) -> Exported:
    form = output_format(path)
    with context.store.read() as connection:
        stream = catalog.stream_named(connection, name)
        models = catalog.models_of(connection, stream.id)
        # A cursor keeps its file from being fed twice; where that file lay is nobody else's business.
        sources = [
            replace(cursor, path=Path(cursor.path).name, again=False)
            for cursor in cursors.all_cursors(connection, stream.id)
        ]

    def runs(task: str) -> Iterator[Run]:
        for run in log.read(context.store, stream.id, 0, stream.position, None):
            yield run
            context.report(task, run.stop / stream.position)

    def frame(run: Run) -> pl.DataFrame:
        own = [pl.Series(POSITION, np.arange(run.start + 1, run.stop + 1))]
        if form == "parquet":
            own.append(
                pl.Series(ARRIVAL, np.repeat(run.arrivals[:, 1], run.arrivals[:, 0])).cast(pl.Datetime("us", "UTC"))
            )
        return pl.DataFrame([*own, *run.events.frame()])

    schema: dict[str, pl.DataType] = {POSITION: pl.Int64()}
    typed: list[tuple[int, list[str]]] = []
    for run in runs(f"Surveying {name}") if form != "jsonl" else ():
        schema = shared_schema([schema, frame(run).schema])
        if not typed or typed[-1][1] != run.events.typed.columns:
            typed.append((run.start, run.events.typed.columns))
    metadata = ""
    if form == "parquet":
        exported = {model.name: _exported(context, model, stream.position) for model in models}
        metadata = Manifest(
            fold_version=FOLD_VERSION,
            stream=name,
            position=stream.position,
            fields=stream.fields,
            typed=typed,
            models=exported,
            cursors=sources,
        ).model_dump_json()
    frames = (frame(run) if form == "jsonl" else fitted(frame(run), schema) for run in runs(f"Exporting {name}"))
    write_frames(path, frames, schema, metadata)
    return Exported(stream=name, file=str(path), position=stream.position, notes=[])


def _exported(context: Context, model: StoredModel, position: int) -> ExportedModel:
    with context.learner(model, position) as learner, context.store.read() as connection:
        stored = {at: found for at, found in stored_digests(connection, model).items() if found and at < position}
        return ExportedModel(spec=model.spec, digests=stored | {position: digest(learner.statistics)})


def replay_from(context: Context, path: Path) -> Replayed:
    """Rebuild a stream under a hidden name, and give it its own only once it is whole and verified."""
    manifest, store = read_manifest(path), context.store
    with store.write() as connection:
        _check_free(connection, manifest)
        for stale in catalog.find_streams(connection, UNLISTED + manifest.stream):
            catalog.drop_stream(connection, stale.id)
        stream, token = catalog.add_stream(connection, UNLISTED + manifest.stream), uuid4().hex
        models = {
            name: catalog.add_model(connection, f"{UNLISTED}{token}/{name}", stream.id, model.spec)
            for name, model in manifest.models.items()
        }
    comparable = manifest.fold_version == FOLD_VERSION
    verifiers = {
        name: Verifier(Learner(store, model), manifest.models[name].digests if comparable else {})
        for name, model in models.items()
    }
    whole = False
    try:
        for events, arrivals in _runs(path, manifest):
            encoded = Encoded.of(Batch(events, {}))
            with store.write() as connection:
                run = log.append(connection, stream.id, encoded, arrivals)
            for verifier in verifiers.values():
                verifier.learn(run)
            context.report(f"Replaying {path}", run.stop / manifest.position)
        checks = {name: verifier.check() for name, verifier in verifiers.items()}
        if all(check.matches for check in checks.values()):
            for verifier in verifiers.values():
                verifier.learner.save()
            with store.write() as connection:
                _check_free(connection, manifest)
                for cursor in manifest.cursors:
                    cursors.add(connection, stream.id, cursor)
                catalog.unveil(connection, stream.id, manifest.fields)
            whole = True
    finally:
        if not whole:
            with store.write() as connection:
                catalog.drop_stream(connection, stream.id)
    notes = differences(checks.items(), "nothing was imported")
    if not comparable:
        notes.append("The export's digests come from another version of the fold, so they were not compared.")
    return Replayed(stream=manifest.stream, position=manifest.position, models=checks, rebuilt=False, notes=notes)


def read_manifest(path: Path) -> Manifest:
    with read_errors(str(path)), path.open("rb") as file:
        is_parquet = file.read(4) == b"PAR1"
        with table_errors(str(path)):
            text = read_metadata(file) if is_parquet else None
    if text is None:
        raise InputError(f"{path} is not a Parquet file from 'streamlearn export'; 'feed' reads other files.")
    try:
        manifest = Manifest.model_validate_json(text)
    except ValidationError:
        raise InputError(f"{path} is damaged, or comes from a newer streamlearn.") from None
    for name, model in manifest.models.items():
        Definition.of(name, stream=manifest.stream, **model.spec.model_dump())
    return manifest


def _check_free(connection: Connection, manifest: Manifest) -> None:
    taken = [stream.name for stream in catalog.find_streams(connection, manifest.stream)]
    taken += [name for name in manifest.models if catalog.find_models(connection, name)]
    if taken:
        raise ConflictError(f"This database already has {taken[0]!r}; replay into another with --db, or drop it first.")


def _runs(path: Path, manifest: Manifest) -> Iterator[tuple[Events, np.ndarray]]:
    position, starts = 0, [start for start, _ in manifest.typed]
    with read_errors(str(path)), path.open("rb") as file:
        for records in from_frames(parquet_frames(file, str(path))):
            frame = records.frame
            if not {POSITION, ARRIVAL} <= {*frame.columns} or not np.array_equal(
                frame[POSITION], np.arange(len(frame)) + position + 1
            ):
                raise InputError(f"The events of {path} after position {position:,} are not those that were exported.")
            while len(frame):
                era = int(np.searchsorted(starts, position, side="right"))
                count = min(len(frame), starts[era] - position) if era < len(starts) else len(frame)
                yield _split(frame.head(count), {name: manifest.fields[name] for name in manifest.typed[era - 1][1]})
                frame, position = frame.slice(count), position + count
    if position != manifest.position:
        raise InputError(f"{path} holds {position:,} events, but {manifest.position:,} were exported.")


def _split(frame: pl.DataFrame, types: dict[str, FieldType]) -> tuple[Events, np.ndarray]:
    arrivals = frame[ARRIVAL].cast(pl.Int64).rle().struct.unnest().to_numpy().astype(np.int64)
    fields = Events.untyped(frame)
    typed = [
        frame[name] if frame[name].dtype == dtype_of(kind) else fields.read(name, kind)[0]
        for name, kind in types.items()
    ]
    unread = [column for column in frame if column.name not in (*types, POSITION, ARRIVAL) and column.count()]
    return Events(len(frame), pl.DataFrame(typed), side_by_side(unread, 0)), arrivals
