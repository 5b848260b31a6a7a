"""Replacing the old part of a log with a checkpoint of its models.

The models are folded first, which changes nothing. One transaction then stores the checkpoint and moves the log's
start. Last, `upkeep` deletes what lay before it.
"""

import time
from functools import partial
from typing import Any

import numpy as np

from streamlearn.errors import QueryError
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
from streamlearn.store.catalog import DefinitionChanged, StoredModel
from streamlearn.store.checkpoints import Checkpoint
from streamlearn.store.connection import Connection
from streamlearn.store.log import Log
from streamlearn.store.segments import Blobs

_YEAR_2000 = 946_684_800 * 10**6


def expire(context: Context, name: str, request: ExpireRequest) -> Expired:
    """Expire a log as far as is asked and possible. If its definition changes meanwhile, the work starts over."""
    stream = context.stream_named(name)

    def attempt() -> Expired:
        definition = stream.reload()
        require_horizons(definition)
        before = definition.revision.expired
        position, notes = _possible(context, definition, _asked(context, definition, request))
        if position > before and not request.dry_run:
            _commit(context, definition, position)
        return Expired(
            stream=name,
            position=definition.stream.position,
            checkpoint=max(position, before),
            expired=max(position - before, 0),
            dry_run=request.dry_run,
            notes=notes,
        )

    result = catalog.restarting(attempt)
    if not request.dry_run:
        upkeep.clear_expired(context.store, stream.id)
        context.store.shrink()
    return result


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
    """Return the position up to which a request would have the log expire."""
    stream = definition.stream
    if sum(option is not None for option in (request.at, request.before, request.keep)) != 1:
        raise QueryError("Say what is to expire with one of --before TIME, --keep 90d and --at POSITION.")
    if request.at is not None:
        return checked_position(context, stream, request.at)
    if request.keep is not None:
        moment = max(time.time_ns() // 1000 - retention_of(request.keep), 0)
    else:
        moment = instant_of(request.before, "--before")
    if request.before is not None and moment < _YEAR_2000:
        raise QueryError(f"--before {request.before} lies before any event arrived; write a date, as in 2027-01-31.")
    position = context.store.reading(partial(segments.arrived_before, stream_id=stream.id, time=moment))
    return min(position, stream.position)


def _possible(context: Context, definition: StreamDefinition, position: int) -> tuple[int, list[str]]:
    """Return the last position up to this one at which a checkpoint can stand, and a note if it is not this one."""
    stream, notes = definition.stream, list[str]()
    if position <= definition.revision.expired:
        return position, notes
    for model in (model for model in definition.models if model.spec.unit):
        with context.learner(model, stream.position) as learner:
            assert isinstance(learner.state, Units)
            pending = learner.state.first_pending()
        if pending is not None and pending <= position:
            position = pending - 1
            notes = [f"It stops short of position {pending:,}, where a pending unit of {model.name} starts."]
    sound = context.log(stream.id).retractions(stream.position).last_sound(position)
    if sound < position:
        notes = [f"It stops short of position {sound + 1:,}, which is retracted by an entry that does not expire."]
    return sound, notes


def _commit(context: Context, definition: StreamDefinition, position: int) -> None:
    """Put a checkpoint in the place of the entries up to a position, or raise `DefinitionChanged`."""
    stream, draft = definition.stream, snapshots.new_draft()
    log = context.log(stream.id)
    made = [_checkpoint(context, definition, model, position, draft) for model in definition.models]

    def write(connection: Connection) -> None:
        locked = catalog.lock_unchanged(connection, stream)
        retractions = log.retractions(locked.position)
        if retractions.last_sound(position) < position or not segments.holds(connection, stream.id, stream.end):
            raise DefinitionChanged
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

    context.store.writing(write)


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
