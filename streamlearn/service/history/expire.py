"""Replacing the old part of a log with a checkpoint of its models.

The models are folded first, which changes nothing. One transaction then stores the checkpoint and moves the log's
start. Last, `upkeep` deletes what lay before it.
"""

import time
from functools import partial
from typing import Any

import numpy as np

from streamlearn.errors import ConflictError, QueryError
from streamlearn.model import snapshot
from streamlearn.model.units.closing import Closing
from streamlearn.model.units.state import Units
from streamlearn.service.history import upkeep
from streamlearn.service.requests import ExpireRequest
from streamlearn.service.results import Expired
from streamlearn.service.state.context import Context
from streamlearn.service.state.learner import Learner
from streamlearn.service.state.stream import StreamDefinition
from streamlearn.service.state.view import checked_position
from streamlearn.service.state.window import Window, duration_of, instant_of
from streamlearn.store import catalog, checkpoints, erasures, ids, rejects, segments, snapshots
from streamlearn.store.catalog import StoredModel
from streamlearn.store.checkpoints import Checkpoint
from streamlearn.store.connection import Connection
from streamlearn.store.log import Log
from streamlearn.store.segments import Blobs

_TRIES = 5
_YEAR_2000 = 946_684_800 * 10**6


def expire(context: Context, name: str, request: ExpireRequest) -> Expired:
    """Expire a log as far as is asked and possible. If its definition changes meanwhile, the work starts over."""
    store, stream_id = context.store, context.stream_named(name).id
    for _ in range(_TRIES):
        definition = context.stream(stream_id).reload()
        before, notes = definition.revision.expired, list[str]()
        require_horizons(definition)
        position = max(_possible(context, definition, _asked(context, definition, request), notes), before)
        if request.dry_run or position == before or _commit(context, definition, position):
            break
    else:
        raise ConflictError(f"{name!r} kept changing while its checkpoint was made, so nothing has expired.")
    if not request.dry_run:
        upkeep.clear_expired(store, stream_id)
        store.shrink()
    counts = {"position": definition.stream.position, "checkpoint": position, "expired": position - before}
    return Expired(stream=name, **counts, dry_run=request.dry_run, notes=notes)


def require_horizons(definition: StreamDefinition) -> None:
    for model in definition.models:
        if model.spec.unit and not model.spec.horizon:
            raise QueryError(
                f"The units of the model {model.name!r} have no horizon, so an event of any age may still count, and "
                f"{definition.stream.name!r} cannot expire; give it --time and --horizon with 'create --replace', or "
                "drop it."
            )


def retention_of(keep: Any) -> int:
    """Return the microseconds of a `--keep`."""
    length = duration_of(keep)
    if length is None or length < 0:
        raise QueryError(f"--keep takes a duration in s, m, h, d or w, such as 90d; {keep!r:.60} is none.")
    return length


def _asked(context: Context, definition: StreamDefinition, request: ExpireRequest) -> int:
    stream = definition.stream
    if sum(option is not None for option in (request.at, request.before, request.keep)) != 1:
        raise QueryError("Say what is to expire with one of --before TIME, --keep 90d and --at POSITION.")
    if request.at is not None:
        return checked_position(context, stream, request.at)
    if request.keep is not None:
        moment = max(time.time_ns() // 1000 - retention_of(request.keep), 0)
    elif (moment := instant_of(request.before, "--before")) < _YEAR_2000:
        raise QueryError(f"--before {request.before} lies before any event arrived; write a date, as in 2027-01-31.")
    position = context.store.reading(partial(segments.arrived_before, stream_id=stream.id, time=moment))
    return min(position, stream.position)


def _possible(context: Context, definition: StreamDefinition, position: int, notes: list[str]) -> int:
    """Return the last position up to this one at which a checkpoint can stand, and note why it is not this one."""
    stream = definition.stream
    if position <= definition.revision.expired:
        return position
    for model in (model for model in definition.models if model.spec.unit):
        with context.learner(model, stream.position) as learner:
            assert isinstance(learner.state, Units)
            pending = learner.state.first_pending()
        if pending is not None and pending <= position:
            position = pending - 1
            notes[:] = [f"It stops short of position {pending:,}, where a pending unit of {model.name} starts."]
    sound = context.log(stream.id).retractions(stream.position).last_sound(position)
    if sound < position:
        notes[:] = [f"It stops short of position {sound + 1:,}, which is retracted by an entry that does not expire."]
    return sound


def _commit(context: Context, definition: StreamDefinition, position: int) -> bool:
    """Put a checkpoint in the place of the entries up to a position, unless the stream has changed meanwhile."""
    stream, draft = definition.stream, snapshots.new_draft()
    log = context.log(stream.id)
    made = [_checkpoint(context, definition, model, position, draft) for model in definition.models]

    def write(connection: Connection) -> bool:
        locked = catalog.stream(connection, stream.id, lock=True)
        retractions = log.retractions(locked.position)
        if locked.version != stream.version or retractions.last_sound(position) < position:
            return False
        if not segments.holds(connection, stream.id, stream.end):
            return False
        retracted = locked.retracted - len(np.unique(retractions.up_to(position).positions))
        backfills = locked.backfills - len(log.backfills(0, position, as_of=0))
        arrival = _cut(connection, log, position)
        checkpoints.clear(connection, stream.id)
        for model, (checkpoint, parts) in zip(definition.models, made, strict=True):
            checkpoints.save(connection, stream.id, checkpoint, parts)
            snapshots.supersede(connection, model, 0, upkeep.ANY_POSITION if model.spec.unit else position + 1, draft)
        erasures.forget_targets(connection, stream.id, position)
        rejects.drop_before(connection, stream.id, arrival)
        ids.forget(connection, locked, position)
        settled = max(locked.settled, position)
        catalog.redefine(connection, stream.id, retracted=retracted, backfills=backfills, settled=settled)
        return True

    return context.store.writing(write)


def _checkpoint(
    context: Context, definition: StreamDefinition, model: StoredModel, position: int, draft: int
) -> tuple[Checkpoint, list[bytes]]:
    """Fold a model's checkpoint. One with units also gets a draft snapshot, as its others name the closed units."""
    stream, log = definition.stream, context.log(definition.stream.id)
    learner = Learner(log, model)
    learner.saving = False
    learner.seek(position, context.report)
    if isinstance(learner.state, Units):
        closing = Closing(learner.state)
        for run in log.live_events(position, stream.position, learner.fields, as_of=0):
            closing.look_at(run.events, run.arrival_times)
        closing.close(stream.secret)
    header, parts = snapshot.pack_state(learner.state)
    if model.spec.unit and position < stream.position:
        learner.trusted = ()
        learner.seek(stream.position, context.report)
        learner.save_draft(stream, draft)
    last = context.store.reading(partial(checkpoints.find, stream_id=stream.id, spec=model.spec))
    start = last.start if last else definition.revision.expired
    return Checkpoint(model.spec, start, position, Window(log, model).span(position), header), parts


def _cut(connection: Connection, log: Log, position: int) -> int:
    """Make the segment that holds a position start after it, and return the arrival of the entry there."""
    (outline,) = segments.outlines(connection, log.stream_id, position - 1, 1)
    (run,) = segments.read(connection, log.stream_id, outline.start, outline.position, None)
    gone, rest = run.between(run.start, position), run.between(position, run.stop)
    arrival = int(gone.arrivals[-1, 1])
    rows = [segments.row_of_expired(log.stream_id, gone.end, arrival)]
    if rest.events.count:
        blobs = Blobs.of(rest.events, run.kind, compressed=run.kind == "events")
        rows.append(segments.row_of_run(log.stream_id, rest, blobs))
    segments.exchange(connection, log.stream_id, outline.start, outline.position, rows)
    return arrival
