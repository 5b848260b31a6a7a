"""The record of a stream's erasures: when each happened and which positions it emptied, but not of whom."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from sqlalchemy import Connection, func, insert, select, update

from streamlearn.errors import DamagedError
from streamlearn.numerics import Ints
from streamlearn.store import catalog
from streamlearn.store.checksum import checksum
from streamlearn.store.tables import erasures


class Erasure(NamedTuple):
    """An erasure took so many events, when the log stood at `position`, at a time in microseconds since 1970.

    Until it is `finished`, no answer rests on those events, but some of their bytes may still be stored.
    """

    number: int
    position: int
    arrival: int
    events: int
    finished: bool


def count(connection: Connection, stream_id: int) -> int:
    return connection.scalar(select(func.max(erasures.c.number)).filter_by(stream_id=stream_id)) or 0


def find(connection: Connection, stream_id: int) -> list[Erasure]:
    query = select(*erasures.c[*Erasure._fields]).filter_by(stream_id=stream_id).order_by(erasures.c.number)
    return [Erasure(*row) for row in connection.execute(query)]


def unfinished(connection: Connection, stream_id: int, by: int | None = None) -> list[int]:
    """Return the numbers of those that are not finished; with `by`, only of those that were begun by that time."""
    query = select(erasures.c.number).filter_by(stream_id=stream_id, finished=False)
    return list(connection.scalars(query if by is None else query.where(erasures.c.arrival <= by)))


def add(connection: Connection, stream_id: int, erasure: Erasure, positions: Ints) -> None:
    row = {"stream_id": stream_id, **erasure._asdict(), **_target_columns(erasure.number, positions)}
    connection.execute(insert(erasures), row)


def finish(connection: Connection, stream_id: int, numbers: Sequence[int]) -> None:
    change = update(erasures).filter_by(stream_id=stream_id).where(erasures.c.number.in_(numbers))
    connection.execute(change.values(finished=True))


def targets(connection: Connection, stream_id: int, only_unfinished: bool = False) -> Ints:
    """Return the rising positions of the erased events that have not expired."""
    found = _targets_by_number(connection, stream_id, only_unfinished)
    return np.unique(np.concatenate([np.zeros(0, np.int64), *found.values()]))


def forget_targets(connection: Connection, stream_id: int, expired: int) -> None:
    """Drop the positions that have expired. The erasures stay on record."""
    for number, positions in _targets_by_number(connection, stream_id, False).items():
        if len(positions) and positions.min() <= expired:
            change = update(erasures).filter_by(stream_id=stream_id, number=number)
            connection.execute(change.values(_target_columns(number, positions[positions > expired])))


def _target_columns(number: int, positions: Ints) -> dict[str, object]:
    data = positions.astype("<i8").tobytes()
    return {"checksum": checksum(number, data), "targets": data}


def _targets_by_number(connection: Connection, stream_id: int, only_unfinished: bool) -> dict[int, Ints]:
    query = select(*erasures.c["number", "checksum", "targets"]).filter_by(stream_id=stream_id)
    found = {}
    for number, stored, data in connection.execute(query.filter_by(finished=False) if only_unfinished else query).all():
        if stored != checksum(number, data):
            name = catalog.stream(connection, stream_id).name
            raise DamagedError(f"The record of an erasure from {name!r} is damaged; restore it from a backup.")
        found[number] = np.frombuffer(data, "<i8")
    return found
