"""The states of a stream's models where its expired entries end. Nothing can rebuild them: they are part of the log.

Like a backfill's statistics, a checkpoint belongs to a definition, whatever its name and prior.
"""

import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import NamedTuple

from sqlalchemy import Connection, delete, insert, select

from streamlearn.errors import DamagedError, StoreError
from streamlearn.model import snapshot
from streamlearn.model.snapshot import Header
from streamlearn.model.spec import Spec
from streamlearn.model.statistics import FOLD_VERSION
from streamlearn.model.units.state import ModelState
from streamlearn.store import catalog
from streamlearn.store.backfills import spec_hash
from streamlearn.store.checksum import checksum
from streamlearn.store.tables import checkpoints


class Checkpoint(NamedTuple):
    """A checkpoint holds what a definition learned from the entries after position `start` and up to `position`."""

    spec: Spec
    start: int  # It is not 0 if the model was created after earlier entries had expired.
    position: int
    span: tuple[int, int] | None  # Of those events' times, or else arrivals, in microseconds since 1970
    header: Header

    def encoded(self) -> bytes:
        fields = self._asdict() | {"spec": self.spec.model_dump(mode="json"), "header": asdict(self.header)}
        return json.dumps(fields | {"fold_version": FOLD_VERSION}).encode()

    @classmethod
    def decoded(cls, data: bytes) -> "Checkpoint":
        found = json.loads(data)
        if found["fold_version"] != FOLD_VERSION:
            raise StoreError("A checkpoint was written by a newer streamlearn; upgrade to read it.")
        spec, span = Spec.model_validate_json(json.dumps(found["spec"])), found["span"] and tuple(found["span"])
        return cls(spec, found["start"], found["position"], span, Header(**found["header"]))


def find(connection: Connection, stream_id: int, spec: Spec) -> Checkpoint | None:
    """Return a definition's checkpoint. It has none if nothing has expired since it was first created."""
    name = spec_hash(spec)
    if name not in _names(connection, stream_id):
        return None
    return Checkpoint.decoded(_blob(connection, stream_id, name, 0))


def find_all(connection: Connection, stream_id: int) -> list[Checkpoint]:
    return [Checkpoint.decoded(_blob(connection, stream_id, name, 0)) for name in _names(connection, stream_id)]


def parts(connection: Connection, stream_id: int, checkpoint: Checkpoint, only: str | None = None) -> Iterator[bytes]:
    name = spec_hash(checkpoint.spec)
    return (_blob(connection, stream_id, name, 1 + part) for part in checkpoint.header.parts_for(only))


def load(connection: Connection, stream_id: int, spec: Spec, only: str | None = None) -> ModelState | None:
    """Return the state in a definition's checkpoint, if it has one. With `only`, it may hold no other key."""
    checkpoint = find(connection, stream_id, spec)
    if checkpoint is None:
        return None
    only = only if len(checkpoint.header.first_keys) > 1 else None
    return snapshot.unpack_state(spec, checkpoint.header, parts(connection, stream_id, checkpoint, only), only)


def save(connection: Connection, stream_id: int, checkpoint: Checkpoint, data: Sequence[bytes]) -> None:
    """Store a checkpoint in the place of its definition's last one."""
    name = spec_hash(checkpoint.spec)
    connection.execute(delete(checkpoints).filter_by(stream_id=stream_id, spec_hash=name))
    for part, blob in enumerate([checkpoint.encoded(), *data]):
        row = {"stream_id": stream_id, "spec_hash": name, "part": part}
        connection.execute(insert(checkpoints), row | {"checksum": checksum((name, part), blob), "data": blob})


def clear(connection: Connection, stream_id: int) -> None:
    connection.execute(delete(checkpoints).filter_by(stream_id=stream_id))


def _names(connection: Connection, stream_id: int) -> list[str]:
    query = select(checkpoints.c.spec_hash).filter_by(stream_id=stream_id).distinct()
    return sorted(connection.scalars(query))


def _blob(connection: Connection, stream_id: int, name: str, part: int) -> bytes:
    query = select(*checkpoints.c["checksum", "data"]).filter_by(stream_id=stream_id, spec_hash=name, part=part)
    row = connection.execute(query).first()
    if row is None or row.checksum != checksum((name, part), row.data):
        stream = catalog.stream(connection, stream_id).name
        raise DamagedError(f"A checkpoint of {stream!r} is damaged; restore it from a backup or an export.")
    return bytes(row.data)
