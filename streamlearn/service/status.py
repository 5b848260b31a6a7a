"""What is stored, and what was refused."""

from datetime import datetime

from streamlearn.errors import BackfilledError, DamagedError, LimitError, QueryError
from streamlearn.model import conflicts
from streamlearn.model.account import account_of, answering, skipped_of, slips
from streamlearn.model.snapshot import digest
from streamlearn.model.times import EPOCH, MICROSECOND
from streamlearn.readable import counted
from streamlearn.service.asking import sizes
from streamlearn.service.results import (
    BackfillStatus,
    Defined,
    Models,
    ModelStatus,
    PartitionStatus,
    Rejected,
    Rejects,
    Status,
    StreamStatus,
    TopicStatus,
)
from streamlearn.service.state import backfilled
from streamlearn.service.state.context import Context
from streamlearn.store import catalog, cursors, offsets, segments, snapshots
from streamlearn.store import rejects as stored_rejects
from streamlearn.store.catalog import StoredModel, Stream
from streamlearn.store.connection import Connection

_REJECT_EXPANSION = 16  # A byte of a record may be spelt with six, in several copies.


def status(context: Context, name: str | None) -> Status:
    with context.store.read() as connection:
        streams = catalog.find_streams(connection) if name is None else [catalog.stream_named(connection, name)]
    notes: list[str] = []
    return Status(
        database=context.store.name, streams=[_stream(context, stream, notes) for stream in streams], notes=notes
    )


def models(context: Context) -> Models:
    streams, found = context.store.reading(
        lambda c: ({s.id: s for s in catalog.find_streams(c)}, catalog.find_models(c))
    )
    pairs = [(model, streams[model.stream_id]) for model in found]
    return Models(
        models=[Defined(model=m.name, stream=s.name, spec=m.spec, position=s.position) for m, s in pairs], notes=[]
    )


def _stream(context: Context, stream: Stream, notes: list[str]) -> StreamStatus:
    with context.store.read() as connection:
        models, count = (
            catalog.models_of(connection, stream.id),
            segments.count(connection, stream.id, 0, stream.position),
        )
        stored = cursors.all_cursors(connection, stream.id, with_marks=True)
        read = topics(connection, stream)
    stopped = {cursor.path: cursor.stopped for cursor in stored if cursor.stopped}
    notes.extend(f"{stream.name} has stopped following a file: {reason}" for reason in stopped.values())
    if stream.conflicts and stream.id_field:
        dropped = f"{stream.name} has dropped {counted(stream.conflicts, 'event')} with a repeated id but other values."
        notes.append(f"{dropped} {conflicts.advice(stream.id_field)}")
    backfills = _backfills(context, stream, notes)
    return StreamStatus(
        stream=stream.name,
        position=stream.position,
        rejected=stream.rejected,
        conflicts=stream.conflicts,
        retracted=stream.retracted,
        id=stream.id_field,
        segments=count,
        bytes=stream.size,
        fields=catalog.types_of(stream, models),
        files=[cursor.path for cursor in stored if cursor.size],
        stopped=stopped,
        topics=read,
        backfills=backfills,
        models=[_model(context, model, stream, notes) for model in models],
    )


def topics(connection: Connection, stream: Stream) -> list[TopicStatus]:
    return [
        TopicStatus(
            topic=topic.name,
            cluster=topic.cluster,
            lag=sum(partition.lag for partition in topic.partitions.values()),
            checked=_time(topic.checked),
            partitions=[
                PartitionStatus(partition=n, offset=p.next_offset, lag=p.lag, tombstones=p.tombstones, missed=p.missed)
                for n, p in topic.partitions.items()
            ],
        )
        for topic in offsets.find(connection, stream.id)
    ]


def _backfills(context: Context, stream: Stream, notes: list[str]) -> list[BackfillStatus]:
    try:
        return [
            BackfillStatus(position=position, events=entry.events, rejected=entry.rejected, files=len(entry.files))
            for position, entry in backfilled.entries(context.log(stream.id), stream.position)
        ]
    except DamagedError as error:
        notes.append(str(error))
        return []


def _model(context: Context, model: StoredModel, stream: Stream, notes: list[str]) -> ModelStatus:
    figures = dict.fromkeys(["n", "keys", "skipped", "digest"])
    try:
        with context.learner(model, stream.position) as learner:
            statistics = answering(learner.state)
            figures = account_of(statistics) | {
                "n": int(statistics.state.counts.sum()),
                "keys": len(statistics.keys),
                "skipped": skipped_of(learner.state),
                "digest": digest(learner.statistics),
            }
            notes.extend(f"{model.name}: {remark}" for remark in slips(statistics))
    except (BackfilledError, DamagedError, LimitError) as error:
        notes.append(f"{model.name}: {error}")
    with context.store.read() as connection:
        return ModelStatus(
            model=model.name, spec=model.spec, snapshots=len(snapshots.positions(connection, model)), **figures
        )


def rejects(context: Context, name: str, limit: int) -> Rejects:
    if limit < 0:
        raise QueryError(f"The limit cannot be {limit}.")
    with context.store.read() as connection:
        stream = catalog.stream_named(connection, name)
        sizes.reserve(_REJECT_EXPANSION * stored_rejects.newest_bytes(connection, stream, limit), "lower the limit")
        reasons, rows = stored_rejects.reasons(connection, stream), stored_rejects.newest(connection, stream, limit)
    kept = sum(reasons.values())
    if unkept := stream.rejected - kept:
        reasons["counted by a backfill, but left in its file"] = unkept
    found = [
        Rejected(
            source=row.source,
            line=row.line,
            reason=row.reason,
            record=row.record.decode(errors="backslashreplace"),
            position=row.position,
            arrival=_time(row.arrival),
        )
        for row in rows
    ]
    of = f"the {kept:,} that were kept" if unkept else f"{kept:,}"
    notes = [f"These are the last {len(found):,} of {of}; --limit shows more."] if len(found) < kept else []
    return Rejects(stream=name, rejected=stream.rejected, reasons=reasons, rejects=found, notes=notes)


def _time(microseconds: int) -> datetime:
    return EPOCH + microseconds * MICROSECOND
