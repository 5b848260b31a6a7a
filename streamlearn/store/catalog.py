"""Streams and models."""

import secrets
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple, TypeVar

from pydantic import ValidationError
from sqlalchemy import Connection, Executable, Insert, Table, bindparam, delete, insert, select, update

from streamlearn.errors import ConflictError, DamagedError, NotFoundError, suggestion
from streamlearn.families.contract import FieldType
from streamlearn.model.spec import Spec, field_types
from streamlearn.store.checksum import checksum
from streamlearn.store.prepared import Prepared
from streamlearn.store.run import Mark
from streamlearn.store.tables import currencies, event_ids, models, replies, streams

Outcome = TypeVar("Outcome")

UNLISTED = "."  # A stream or model whose name starts so is still being imported, or is being replaced.

_ATTEMPTS = 5

_STREAM = select(streams).where(streams.c.id == bindparam("id"))
_LOCKED_STREAM = _STREAM.with_for_update(key_share=True)
_CHANGE = update(streams).where(streams.c.id == bindparam("stream"))
_STREAM_NAMED = select(streams).where(streams.c.name == bindparam("name"))
_LOCKED_STREAM_NAMED = _STREAM_NAMED.with_for_update(key_share=True)
_MODEL_NAMED = select(models).where(models.c.name == bindparam("name"))
_MODELS = select(models).where(models.c.stream_id == bindparam("id")).order_by(models.c.id)


class Head(NamedTuple):
    """A head tells, in one small read, whether anyone has written to a stream or changed its definition."""

    position: int
    chain: int
    arrival: int
    version: int


HEAD = Prepared(select(*streams.c[*Head._fields]).where(streams.c.id == bindparam("id")))


@dataclass(frozen=True)
class Stream:
    id: int
    name: str
    position: int
    rejected: int
    retracted: int
    settled: int  # The segments up to this position will not be merged again.
    size: int  # The bytes of its segments
    arrival: int  # Of the last commit, in microseconds since 1970
    id_field: str | None
    chain: int  # A hash of all commits so far
    version: int  # It changes whenever the stream's name, id field or models do.
    backfills: int
    conflicts: int = 0  # Events that were dropped for a repeated id, though they held other values
    secret: bytes = field(default=b"", repr=False)  # The key of the hashes that stand for its ids and units

    @property
    def end(self) -> Mark:
        return Mark(self.position, self.chain)

    @property
    def head(self) -> Head:
        return Head(self.position, self.chain, self.arrival, self.version)

    @property
    def live_events(self) -> int:
        """Count the log's events that have not been retracted. A backfill's are not among them.

        The count is one too low for each retracted backfill.
        """
        return self.position - 2 * self.retracted - self.backfills


@dataclass(frozen=True)
class StoredModel:
    id: int
    name: str
    stream_id: int
    spec: Spec


class DefinitionChanged(ConflictError):
    """Another process has changed what some long work was based on, so that work must start over."""

    def __init__(self) -> None:
        super().__init__("Other processes kept changing the stream or its models, so nothing was done; try again.")


def restarting(work: Callable[[], Outcome]) -> Outcome:
    """Do some work, and start it over a few times if it raises `DefinitionChanged`."""
    for _ in range(_ATTEMPTS - 1):
        with suppress(DefinitionChanged):
            return work()
    return work()


def lock_unchanged(connection: Connection, known: Stream) -> Stream:
    """Lock a stream, or raise `DefinitionChanged` if its definition is no longer the known one."""
    locked = stream(connection, known.id, lock=True)
    if locked.version != known.version:
        raise DefinitionChanged
    return locked


def stream(connection: Connection, stream_id: int, lock: bool = False) -> Stream:
    """Read a stream's row. With `lock`, no other transaction can change the stream or its log until this one ends."""
    row = connection.execute(_LOCKED_STREAM if lock else _STREAM, {"id": stream_id}).first()
    if row is None:
        raise dropped()
    return Stream(*row)


def dropped() -> NotFoundError:
    return NotFoundError("The stream was dropped while it was in use.")


def find_streams(connection: Connection, name: str | None = None) -> list[Stream]:
    return [Stream(*row) for row in _rows(connection, streams, _STREAM_NAMED, name)]


def stream_named(connection: Connection, name: str, lock: bool = False) -> Stream:
    if rows := _rows(connection, streams, _LOCKED_STREAM_NAMED if lock else _STREAM_NAMED, name):
        return Stream(*rows[0])
    if namesakes := find_models(connection, name):
        raise NotFoundError(f"{name!r} is a model; its stream is {stream(connection, namesakes[0].stream_id).name!r}.")
    hint = suggestion(name, [known.name for known in find_streams(connection)])
    raise NotFoundError(f"There is no stream {name!r}{hint or '; creating a model starts one'}.")


def find_models(connection: Connection, name: str | None = None) -> list[StoredModel]:
    return [_model(*row) for row in _rows(connection, models, _MODEL_NAMED, name)]


def model_named(connection: Connection, name: str) -> StoredModel:
    if found := find_models(connection, name):
        return found[0]
    known = [model.name for model in find_models(connection)]
    listed = f"; the models are {', '.join(known[:10])}" if known else ""
    raise NotFoundError(f"There is no model {name!r}{suggestion(name, known) or listed}.")


def models_of(connection: Connection, stream_id: int) -> list[StoredModel]:
    return [_model(*row) for row in connection.execute(_MODELS, {"id": stream_id})]


def types_of(found: Stream, readers: list[StoredModel]) -> dict[str, FieldType]:
    """Return the type in which each field is stored from now on. It follows from the models that read the field now."""
    ids: dict[str, FieldType] = {found.id_field: "text"} if found.id_field else {}
    return field_types(model.spec for model in readers) | ids


def add_stream(connection: Connection, name: str) -> Stream:
    return stream(connection, new_id(connection, insert(streams).values(name=name, version=_new_version())))


def add_model(connection: Connection, name: str, stream_id: int, spec: Spec) -> StoredModel:
    redefine(connection, stream_id)
    query = insert(models).values(name=name, stream_id=stream_id, **_spec_columns(stream_id, spec))
    return StoredModel(new_id(connection, query), name, stream_id, spec)


def _spec_columns(stream_id: int, spec: Spec) -> dict[str, str]:
    text = spec.model_dump_json()
    return {"spec": text, "checksum": checksum((stream_id, text))}


def new_id(connection: Connection, query: Insert) -> int:
    """Add a row. SQLite has RETURNING only from 3.35, which is newer than that of RHEL 9."""
    key = connection.execute(query).inserted_primary_key
    assert key
    return int(key[0])


def change(connection: Connection, stream_id: int, **columns: object) -> None:
    connection.execute(_CHANGE, {"stream": stream_id, **columns})


def redefine(connection: Connection, stream_id: int, **columns: object) -> None:
    """Change a stream's definition, in a way that every process notices at its next look."""
    change(connection, stream_id, version=_new_version(), **columns)


def _new_version() -> int:
    """Draw a version at random, since a counter could come to the same value again after a restore."""
    return secrets.randbits(63)


def rename_model(connection: Connection, model_id: int, name: str) -> None:
    connection.execute(update(models).where(models.c.id == model_id).values(name=name))


def respecify_model(connection: Connection, model: StoredModel, spec: Spec) -> StoredModel:
    """Give a model another definition with the same statistics, so that it keeps its id and its snapshots."""
    redefine(connection, model.stream_id)
    connection.execute(update(models).where(models.c.id == model.id).values(_spec_columns(model.stream_id, spec)))
    return StoredModel(model.id, model.name, model.stream_id, spec)


def forget_currencies(connection: Connection, stream_id: int) -> None:
    connection.execute(delete(currencies).filter_by(stream_id=stream_id))


def drop_model(connection: Connection, model: StoredModel) -> None:
    redefine(connection, model.stream_id)
    connection.execute(delete(models).where(models.c.id == model.id))


def drop_stream(connection: Connection, stream_id: int) -> None:
    connection.execute(delete(streams).where(streams.c.id == stream_id))
    for table in event_ids, replies:  # These have no foreign key.
        connection.execute(delete(table).filter_by(stream_id=stream_id))


def _rows(connection: Connection, table: Table, named: Executable, name: str | None) -> Sequence[Any]:
    if name is None:
        return connection.execute(select(table).where(~table.c.name.startswith(UNLISTED)).order_by(table.c.name)).all()
    return connection.execute(named, {"name": name}).all() if name.isprintable() else ()


@lru_cache(maxsize=1024)
def _model(model_id: int, name: str, stream_id: int, spec: str, stored_checksum: str) -> StoredModel:
    if stored_checksum == checksum((stream_id, spec)):
        with suppress(ValidationError):
            return StoredModel(model_id, name, stream_id, Spec.model_validate_json(spec))
    raise DamagedError(f"The definition of the model {name!r} is damaged; restore the database from a backup.")
