"""Voiding events and backfills from now on. The log only grows: a retraction is one more entry."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np

from streamlearn.errors import ExpiredError, NotFoundError, PositionError, QueryError
from streamlearn.model.values import as_text
from streamlearn.readable import counted
from streamlearn.service.results import Retracted
from streamlearn.service.state.context import Context
from streamlearn.service.state.view import checked_position
from streamlearn.store import catalog, ids, segments
from streamlearn.store.append import append_retractions
from streamlearn.store.catalog import Stream
from streamlearn.store.connection import Connection
from streamlearn.store.log import Log


def retract(context: Context, name: str, positions: Sequence[int], event_ids: Sequence[Any]) -> Retracted:
    """Retract all of these events and backfills, or none. One that is already void stays so, with a note."""
    if not positions and not event_ids:
        raise QueryError("Name the events to retract, by position or with --id.")
    if not all(isinstance(position, Integral) for position in positions):
        raise QueryError("Give each position as a whole number of its own, as in retract(stream, 3, 15).")
    found = context.store.reading(lambda connection: catalog.stream_named(connection, name))
    log = context.log(found.id)

    def write(connection: Connection) -> Retracted:
        stream = catalog.stream(connection, found.id, lock=True)
        asked = {checked_position(context, stream, position) for position in positions}
        asked |= _by_id(connection, stream, event_ids)
        earlier = log.retractions(stream.position)
        _check_not_gone(log, stream, asked)
        if empty := asked & {0, *earlier.positions.tolist()}:
            raise PositionError(
                f"Position {min(empty):,} of {name!r} holds no event; the first event is at position 1."
            )
        targets = np.setdiff1d(list(asked), earlier.targets).tolist()
        void = len(asked) - len(targets)
        notes = [f"{counted(void, 'event')} had been retracted already."] if void else []
        if backfills := sorted(asked.intersection(log.backfills(0, stream.position))):
            from streamlearn.service.backfill.undo import undo_backfills

            notes += undo_backfills(connection, log, stream, backfills)
        position = void_events(context, connection, stream, targets)
        return Retracted(stream=name, retracted=targets, backfills=backfills, position=position, notes=notes)

    return context.store.writing(write)


def _check_not_gone(log: Log, stream: Stream, positions: set[int]) -> None:
    expired = log.expired()
    if too_old := [position for position in positions if 0 < position <= expired]:
        raise ExpiredError(
            f"Position {min(too_old):,} of {stream.name!r} has expired, so nothing was retracted: up to position "
            f"{expired:,} the log holds only a checkpoint of its models, from which no event can be taken out."
        )
    erased = np.intersect1d(list(positions), log.retractions(stream.position).erased)
    if len(erased):
        raise PositionError(
            f"The event at position {erased[0]:,} of {stream.name!r} has been erased and counts nowhere, so nothing "
            "was retracted; leave that position out."
        )


def void_events(context: Context, connection: Connection, stream: Stream, targets: list[int]) -> int:
    """Retract events of a locked stream, free their ids, and return the stream's new position.

    Those that have expired or been erased are passed over.
    """
    log = context.log(stream.id)
    live = np.setdiff1d(np.array(targets, np.int64), log.retractions(stream.position).erased)
    live = live[live > log.expired()]
    if stream.id_field:
        for names, _ in log.ids_at(live, stream.id_field):
            ids.free(connection, stream, names)
    return append_retractions(connection, stream, live.tolist()).stop


def _by_id(connection: Connection, stream: Stream, event_ids: Sequence[Any]) -> set[int]:
    if event_ids and not stream.id_field:
        raise QueryError(f"The events of {stream.name!r} have no ids; name them by position.")
    try:
        texts = [as_text(event_id) or "" for event_id in event_ids]
    except ValueError:
        raise QueryError("An id is a whole number, or Unicode text of at most 1,024 bytes.") from None
    found = ids.find(connection, stream, texts)
    for text in texts:
        if text not in found:
            also = "; the ids of expired events are not kept" if segments.expired(connection, stream.id) else ""
            raise NotFoundError(
                f"{stream.name!r} has no live event with the id {text!r}, so nothing was retracted{also}."
            )
    return set(found.values())
