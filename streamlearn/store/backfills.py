"""The statistics of backfilled events. Unlike a snapshot, they cannot be rebuilt from the log: they are part of it.

They belong to a definition, whatever its name and prior, and so outlive the model for which they were folded.
"""

import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import NamedTuple

from sqlalchemy import Connection, delete, func, insert, select

from streamlearn.errors import DamagedError
from streamlearn.model.snapshot import Header
from streamlearn.model.spec import Spec
from streamlearn.model.statistics import FOLD_VERSION
from streamlearn.store import catalog
from streamlearn.store.checksum import checksum
from streamlearn.store.tables import backfill_statistics as table


class Place(NamedTuple):
    stream_id: int
    spec_hash: str
    fold_version: int
    position: int

    @classmethod
    def of(cls, stream_id: int, spec: Spec, position: int) -> "Place":
        return cls(stream_id, spec_hash(spec), FOLD_VERSION, position)


class Summary(NamedTuple):
    header: Header
    span: tuple[int, int] | None  # Of the times that the model believes, in microseconds since 1970

    def encoded(self) -> bytes:
        return json.dumps({"header": asdict(self.header), "span": self.span}).encode()

    @classmethod
    def decoded(cls, data: bytes) -> "Summary":
        found = json.loads(data)
        return cls(Header(**found["header"]), found["span"] and tuple(found["span"]))


def spec_hash(spec: Spec) -> str:
    fields = spec.model_dump(exclude={"prior"}, exclude_none=True)
    in_order = {"let": list(spec.let.items())} if spec.let else {}
    return checksum(json.dumps(fields | in_order, sort_keys=True))


def positions(connection: Connection, stream_id: int, spec: Spec) -> set[int]:
    """Return the positions of the backfills that have been folded for this spec, by this version of the fold."""
    place = {"stream_id": stream_id, "spec_hash": spec_hash(spec), "fold_version": FOLD_VERSION, "part": 0}
    return set(connection.scalars(select(table.c.position).filter_by(**place)))


def places(connection: Connection, stream_id: int) -> list[Place]:
    columns = [table.c[name] for name in Place._fields]
    query = select(*columns).filter_by(stream_id=stream_id, part=0).order_by(*columns)
    return [Place(*row) for row in connection.execute(query)]


def save(connection: Connection, place: Place, summary: Summary, data: Sequence[bytes]) -> None:
    """Store a backfill's statistics, in the place of any that are there."""
    remove(connection, place)
    stream, here = catalog.stream(connection, place.stream_id), place._asdict()
    blobs = [summary.encoded(), *data]
    for part, blob in enumerate(blobs):
        connection.execute(insert(table), here | {"part": part, "checksum": _checksum(place, part, blob), "data": blob})
    catalog.change(connection, stream.id, size=stream.size + sum(map(len, blobs)))


def remove(connection: Connection, place: Place) -> None:
    stream, here = catalog.stream(connection, place.stream_id, lock=True), place._asdict()
    freed = connection.scalar(select(func.sum(func.length(table.c.data))).select_from(table).filter_by(**here)) or 0
    connection.execute(delete(table).filter_by(**here))
    catalog.change(connection, stream.id, size=stream.size - int(freed))


def summary(connection: Connection, place: Place) -> Summary:
    return Summary.decoded(_blob(connection, place, 0))


def parts(connection: Connection, place: Place, head: Header, only: str | None = None) -> Iterator[bytes]:
    return (_blob(connection, place, 1 + part) for part in head.parts_for(only))


def _blob(connection: Connection, place: Place, part: int) -> bytes:
    row = connection.execute(select(table.c.checksum, table.c.data).filter_by(**place._asdict(), part=part)).first()
    if row is None or row.checksum != _checksum(place, part, row.data):
        name = catalog.stream(connection, place.stream_id).name
        raise DamagedError(
            f"The statistics of the backfill at position {place.position:,} of {name!r} are damaged; "
            f"'streamlearn backfill {name}' folds its files again."
        )
    return bytes(row.data)


def _checksum(place: Place, part: int, blob: bytes) -> str:
    return checksum((place.spec_hash, place.fold_version, place.position, part), blob)
