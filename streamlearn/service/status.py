"""What is stored, where it comes from, and what was refused."""

import sys
from contextlib import suppress
from typing import Any, Literal

from streamlearn.errors import DamagedError, QueryError
from streamlearn.model import conflicts
from streamlearn.model.account import answering, slips
from streamlearn.model.snapshot import digest
from streamlearn.readable import counted, truncate
from streamlearn.service.asking import sizes
from streamlearn.service.health import CANNOT_LEARN, ModelCheck, time_of
from streamlearn.service.results import (
    BackfillStatus,
    Defined,
    ErasureStatus,
    Models,
    ModelStatus,
    PartitionStatus,
    Rejected,
    Rejects,
    SourceStatus,
    Status,
    StreamStatus,
    TopicStatus,
)
from streamlearn.service.state import backfilled
from streamlearn.service.state.context import Context
from streamlearn.service.state.monitor import HEARTBEAT_SECONDS, now, without_values
from streamlearn.store import catalog, checkpoints, cursors, erasures, offsets, segments, snapshots
from streamlearn.store import rejects as stored_rejects
from streamlearn.store.activity import Activity, Condition, SourceKey
from streamlearn.store.catalog import StoredModel, Stream
from streamlearn.store.connection import Connection

_REJECT_EXPANSION = 16  # A byte of a record may be spelt with six, in several copies.
_CHARACTER_BYTES = 4
_RECENT_MICROSECONDS = 3 * HEARTBEAT_SECONDS * 10**6
_ABANDONED_MICROSECONDS = 86_400 * 10**6  # After so long without a reader, a source is taken to be no longer wanted.
_LEAST_WASTED = 3  # Fewer duplicates or rejects in a row are as a rule a retry or a slip.


def status(context: Context, name: str | None) -> Status:
    with context.store.read() as connection:
        streams = catalog.find_streams(connection) if name is None else [catalog.stream_named(connection, name)]
    notes, found = list[str](), sources(context)
    described = [_stream(context, stream, found.get(stream.name, []), notes) for stream in streams]
    return Status(database=context.store.name, streams=described, notes=notes)


def models(context: Context) -> Models:
    streams, found = context.store.reading(
        lambda c: ({s.id: s for s in catalog.find_streams(c)}, catalog.find_models(c))
    )
    pairs = [(model, streams[model.stream_id]) for model in found]
    return Models(
        models=[Defined(model=m.name, stream=s.name, spec=m.spec, position=s.position) for m, s in pairs], notes=[]
    )


def _stream(context: Context, stream: Stream, inputs: list[SourceStatus], notes: list[str]) -> StreamStatus:
    with context.store.read() as connection:
        models = catalog.models_of(connection, stream.id)
        count = segments.count(connection, stream.id, 0, stream.position)
        stored = cursors.all_cursors(connection, stream.id, with_marks=True)
        read, erased = topics(connection, stream), erasures.find(connection, stream.id)
        expired = segments.expired(connection, stream.id)
    stopped = {cursor.path: cursor.stopped for cursor in stored if cursor.stopped}
    notes.extend(f"{stream.name} has stopped following a file: {reason}" for reason in stopped.values())
    fields = catalog.types_of(stream, models)
    noted = [without_values(reason, fields) for reason in stopped.values()]
    notes.extend(
        f"{stream.name}: {source.warning}" for source in inputs if source.warning and source.error not in noted
    )
    if stream.conflicts and stream.id_field:
        dropped = f"{stream.name} has dropped {counted(stream.conflicts, 'event')} with a repeated id but other values."
        notes.append(f"{dropped} {conflicts.advice(stream.id_field)}")
    if not all(erasure.finished for erasure in erased):
        notes.append(
            f"An erasure from {stream.name} was interrupted: no answer rests on its events, but their bytes may still "
            f"be stored. To finish it: streamlearn compact {stream.name}"
        )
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
        fields=fields,
        files=[cursor.path for cursor in stored if cursor.size],
        stopped=stopped,
        last_event=time_of(stream.arrival) if stream.arrival else None,
        sources=inputs,
        topics=read,
        backfills=backfills,
        checkpoint=expired,
        erasures=[
            ErasureStatus(position=e.position, time=time_of(e.arrival), events=e.events, finished=e.finished)
            for e in erased
        ],
        models=[_model(context, model, stream, notes) for model in models],
    )


def sources(context: Context, patient: bool = True) -> dict[str, list[SourceStatus]]:
    """Describe each stream's sources, those that were heard of last first. It reads no log, and folds nothing."""
    found = context.sources.find(patient)
    with context.store.read(patient) as connection:
        streams = {stream.name: stream for stream in catalog.find_streams(connection)}
        with_topics = {key.stream for key in found if key.kind == "topic"} & streams.keys()
        read = {name: topics(connection, streams[name]) for name in with_topics}
    described: dict[str, list[SourceStatus]] = {name: [] for name in streams}
    for key, activity in sorted(found.items(), key=lambda item: (item[0].kind == "file", -item[1].checked)):
        if key.stream in streams:
            described[key.stream].append(_source(key, activity, streams[key.stream], read.get(key.stream, [])))
    return described


def _source(key: SourceKey, activity: Activity, stream: Stream, read: list[TopicStatus]) -> SourceStatus:
    condition = activity.condition or Condition(0)
    lag = condition.lag
    unit: Literal["bytes", "messages"] = "bytes"
    if key.kind == "topic":
        alike = [topic for topic in read if key.name.endswith(f"/{topic.topic}")]
        lag = max(alike, key=lambda topic: topic.checked).lag if alike else None
        unit = "messages"
    return SourceStatus(
        kind=key.kind,
        name=key.name,
        accepted=activity.accepted,
        duplicates=activity.duplicates,
        rejected=activity.rejected,
        refused=activity.refused,
        last_event=time_of(activity.last_event) if activity.last_event else None,
        checked=time_of(activity.checked),
        lag=lag,
        lag_unit=None if lag is None else unit,
        error=condition.error,
        failed=time_of(condition.time) if condition.error else None,
        warning=_warning(key, activity, condition, stream),
    )


def _warning(key: SourceKey, activity: Activity, condition: Condition, stream: Stream) -> str | None:
    """Say why a source needs attention. A fault does so while it is recent, or until the stream gets an event."""

    def is_current(time: int) -> bool:
        return now() - time < _RECENT_MICROSECONDS or time > stream.arrival

    if condition.is_live and _RECENT_MICROSECONDS < now() - activity.checked < _ABANDONED_MICROSECONDS:
        since = f"{time_of(activity.checked):%Y-%m-%d %H:%M:%S} UTC"
        return f"Nothing has followed {key.name} since {since}; its process was killed, or is stuck."
    if condition.error and is_current(condition.time):
        if key.kind == "http":
            return f"A request was refused: {condition.error}"
        return condition.error if key.name in condition.error else f"Reading {key.name} has failed: {condition.error}"
    duplicates, rejects = activity.late_duplicates, activity.late_rejects
    if duplicates + rejects < _LEAST_WASTED or not is_current(activity.last_record):
        return None
    records = f"The last {duplicates + rejects:,} records from {key.name} were"
    if not rejects:
        mark = stream.id_field or "Idempotency-Key"
        return f"{records} all duplicates; check that each new event has its own {mark}."
    fate = "duplicates or rejected" if duplicates else "all rejected"
    return f"{records} {fate}; to see why: streamlearn rejects {stream.name}"


def topics(connection: Connection, stream: Stream) -> list[TopicStatus]:
    return [
        TopicStatus(
            topic=topic.name,
            cluster=topic.cluster,
            lag=sum(partition.lag for partition in topic.partitions.values()),
            checked=time_of(topic.checked),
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
    figures: dict[str, Any] = dict.fromkeys(["n", "skipped", "keys", "digest"]) | {"model": model.name}
    try:
        with context.learner(model, stream.position) as learner:
            check, statistics = ModelCheck.of(model, learner.state), answering(learner.state)
            of_state = {"keys": len(statistics.keys), "digest": digest(learner.statistics)}
            notes.extend(f"{model.name}: {remark}" for remark in slips(statistics))
        figures = check.health(context.log(stream.id), stream.position).model_dump(exclude_unset=True)
        figures |= of_state
    except CANNOT_LEARN as error:
        figures["warning"] = f"{model.name}: {error}"
    if figures["warning"]:
        notes.append(figures["warning"])
    with context.store.read() as connection:
        if start := _learned_after(connection, model):
            notes.append(
                f"{model.name} has learned only from position {start + 1:,} on, as earlier events had expired."
            )
        return ModelStatus(spec=model.spec, snapshots=len(snapshots.positions(connection, model)), **figures)


def _learned_after(connection: Connection, model: StoredModel) -> int:
    """Return the position up to which a model's log had expired before the model was created."""
    expired = segments.expired(connection, model.stream_id)
    with suppress(DamagedError):  # The model's warning says so.
        checkpoint = checkpoints.find(connection, model.stream_id, model.spec) if expired else None
        return checkpoint.start if checkpoint else expired
    return 0


def rejects(context: Context, name: str, limit: int, characters: int | None = None) -> Rejects:
    """List the last rejects, each whole or else cut to so many characters."""
    if limit < 0:
        raise QueryError(f"The limit cannot be {limit}.")
    with context.store.read() as connection:
        stream = catalog.stream_named(connection, name)
        most_bytes = None if characters is None else _CHARACTER_BYTES * (characters + 1)
        size = stored_rejects.newest_bytes(connection, stream, limit)
        sizes.reserve(_REJECT_EXPANSION * min(size, limit * (most_bytes or size)), "lower the limit")
        reasons = stored_rejects.reasons(connection, stream)
        rows = stored_rejects.newest(connection, stream, limit, most_bytes)
    kept = sum(reasons.values())
    if unkept := stream.rejected - kept:
        reasons["counted by a backfill, but left in its file"] = unkept
    found = [
        Rejected(
            source=row.source,
            line=row.line,
            reason=row.reason,
            record=truncate(row.record.decode(errors="backslashreplace"), characters or sys.maxsize),
            position=row.position,
            arrival=time_of(row.arrival),
        )
        for row in rows
    ]
    of = f"the {kept:,} that were kept" if unkept else f"{kept:,}"
    notes = [f"These are the last {len(found):,} of {of}; --limit shows more."] if len(found) < kept else []
    return Rejects(stream=name, rejected=stream.rejected, reasons=reasons, rejects=found, notes=notes)
