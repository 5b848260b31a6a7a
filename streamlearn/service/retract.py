"""Voiding events from now on. The log only grows: a retraction is one more entry."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np

from streamlearn.errors import BackfilledError, NotFoundError, PositionError, QueryError
from streamlearn.model.values import as_text
from streamlearn.service.results import Retracted, counted
from streamlearn.service.state.context import Context
from streamlearn.service.state.view import checked_position
from streamlearn.store import catalog, ids
from streamlearn.store.append import append_retractions
from streamlearn.store.catalog import Stream
from streamlearn.store.connection import Connection


def retract(context: Context, name: str, positions: Sequence[int], event_ids: Sequence[Any]) -> Retracted:
    """Retract all of these events or none. An event that is already void stays so, with a note."""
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
        for position in asked & {0, *earlier.positions.tolist()}:
            raise PositionError(f"Position {position:,} of {name!r} holds no event; the first event is at position 1.")
        for position in asked.intersection(log.backfills(0, stream.position)):
            raise BackfilledError(
                f"Position {position:,} of {name!r} holds a backfill, and only events can be retracted; to be rid of "
                "it, export the stream as JSON Lines, which omits backfills, and feed that to a new stream.",
                position,
            )
        targets = np.setdiff1d(list(asked), earlier.targets).tolist()
        position = void_events(context, connection, stream, targets)
        void = len(asked) - len(targets)
        notes = [f"{counted(void, 'event')} had been retracted already."] if void else []
        return Retracted(stream=name, retracted=targets, position=position, notes=notes)

    return context.store.writing(write)


def void_events(context: Context, connection: Connection, stream: Stream, targets: list[int]) -> int:
    """Retract live events of a locked stream, free their ids, and return the stream's new position."""
    if stream.id_field:
        ids.free(connection, stream, _ids_at(context, stream, stream.id_field, targets))
    return append_retractions(connection, stream, targets).stop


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
            raise NotFoundError(f"{stream.name!r} has no live event with the id {text!r}, so nothing was retracted.")
    return set(found.values())


def _ids_at(context: Context, stream: Stream, field: str, positions: list[int]) -> list[str]:
    log, wanted, found = context.log(stream.id), np.array(positions, np.int64), []
    while len(wanted):
        run = next(log.read(int(wanted[0]) - 1, int(wanted[-1]), [field]))
        found += run.events.typed[field].gather(wanted[wanted <= run.stop] - run.start - 1).to_list()
        wanted = wanted[wanted > run.stop]
    return found
