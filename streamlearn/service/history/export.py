"""The export of a stream as one file."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from streamlearn.errors import BackfilledError, ConflictError
from streamlearn.model.conventions import RULES
from streamlearn.model.frames import fitted, shared_schema
from streamlearn.model.snapshot import digest
from streamlearn.model.spec import ARRIVAL, POSITION
from streamlearn.model.statistics import FOLD_VERSION
from streamlearn.model.values import kind_of
from streamlearn.service.backfill.export import backfill_note, export_backfills
from streamlearn.service.history.manifest import Era, ExportedModel, ExportedRetractions, Manifest
from streamlearn.service.history.removals import export_removals
from streamlearn.service.history.verifier import stored_digests
from streamlearn.service.results import Exported
from streamlearn.service.state import backfilled
from streamlearn.service.state.context import Context
from streamlearn.sources.output import output_format, write_frames
from streamlearn.sources.validation import RETRACTED
from streamlearn.store import catalog, cursors, offsets
from streamlearn.store.catalog import StoredModel
from streamlearn.store.log import Revision
from streamlearn.store.run import TARGET, Run, between


def export(context: Context, name: str, path: Path) -> Exported:
    form = output_format(path)
    whole = form == "parquet"
    with context.store.read() as connection:
        stream = catalog.stream_named(connection, name)
        models, sources = catalog.models_of(connection, stream.id), cursors.all_cursors(connection, stream.id)
        topics, revision = offsets.find(connection, stream.id), Revision.read(connection, stream.id)
        removals, removed = export_removals(connection, stream) if whole else (None, {})
    log, types = context.log(stream.id), catalog.types_of(stream, models)
    retractions = log.retractions(stream.position)

    def runs(task: str) -> Iterator[Run]:
        for run in log.read(0, stream.position, None):
            yield run
            context.report(task, run.stop / stream.position)
        if log.revision() != revision:
            raise ConflictError(f"Events were erased from {name!r}, or expired, during the export; run it again.")

    def frame(run: Run) -> pl.DataFrame:
        """Give a run's rows. In Parquet, a retracted event keeps its row, and an erased one an empty row."""
        erased = np.isin(run.positions, between(retractions.erased, run.start, run.stop))
        run = replace(run, events=run.events.blanked(erased)) if whole else retractions.live(run)
        own = [pl.Series(POSITION, run.positions)]
        if whole:
            own.append(pl.Series(ARRIVAL, run.arrival_times).cast(pl.Datetime("us", "UTC")))
        if whole and (stream.retracted or len(retractions.erased)):
            void = pl.Series(RETRACTED, np.isin(run.positions, retractions.targets) | erased)
            own.append(void.set(~void, None))
        return pl.DataFrame([*own, *(run.events.frame() if whole else run.events.portable(types))])

    schema: dict[str, pl.DataType] = {POSITION: pl.Int64()}
    eras: list[Era] = []
    voided: list[ExportedRetractions] = []
    for run in runs(f"Surveying {name}") if form != "jsonl" else ():
        if run.kind == "retractions":
            targets = run.events.typed[TARGET].to_list()
            voided.append(ExportedRetractions(start=run.start, arrivals=run.arrivals.tolist(), targets=targets))
        if run.kind != "events":
            continue
        schema = shared_schema([schema, frame(run).schema])
        typed = {column.name: kind_of(column.dtype) for column in run.events.typed}
        era = Era(run.start, typed, {"rules": RULES} | run.events.conventions)
        if not eras or (eras[-1].typed, eras[-1].conventions) != (era.typed, era.conventions):
            eras.append(era)
    backfills, attached = export_backfills(log, stream.position) if whole else ([], {})
    manifest = Manifest(
        fold_version=FOLD_VERSION,
        stream=name,
        position=stream.position,
        id_field=stream.id_field,
        eras=eras,
        retractions=voided,
        backfills=backfills,
        models={model.name: _exported(context, model, stream.position) for model in models if whole},
        # A cursor keeps its file from being fed twice; where that file lay is nobody else's business.
        cursors=[
            replace(cursor, path=Path(cursor.path).name, again=False, following=False, host=None) for cursor in sources
        ],
        topics=[replace(topic, again=False) for topic in topics],
        removals=removals,
    )
    frames = (frame(run) for run in runs(f"Exporting {name}") if run.kind == "events")
    frames = frames if form == "jsonl" else (fitted(each, schema) for each in frames)
    write_frames(path, frames, schema, manifest.model_dump_json(), attached | removed)
    sizes = [entry.events for _, entry in backfilled.entries(log, stream.position)]
    absent = np.union1d(retractions.erased, log.backfills(0, stream.position, as_of=0))
    absent = absent if whole else np.union1d(absent, retractions.targets)
    events = stream.position - revision.expired - stream.retracted - len(absent)
    notes = [backfill_note(sizes, attached=whole)] if sizes else []
    if revision.expired:
        fate = "their checkpoint is there, for 'replay --from'" if whole else "a .parquet export has their checkpoint"
        notes.append(f"The events up to position {revision.expired:,} have expired; {fate}.")
    return Exported(stream=name, file=str(path), position=stream.position, events=events, notes=notes)


def _exported(context: Context, model: StoredModel, position: int) -> ExportedModel:
    with context.store.read() as connection:
        digests = {at: found for at, found in stored_digests(connection, model).items() if found and at < position}
    with suppress(BackfilledError), context.learner(model, position) as learner:
        digests[position] = digest(learner.statistics)
    return ExportedModel(spec=model.spec, digests=digests)
