"""Streams and models."""

from dataclasses import dataclass
from functools import lru_cache

from pydantic import ValidationError
from sqlalchemy import ColumnElement, Connection, bindparam, delete, insert, select, update

from streamlearn.errors import DamagedError, NotFoundError, suggestion
from streamlearn.families.contract import FieldType
from streamlearn.model.spec import Spec, field_types
from streamlearn.store.tables import models, streams

UNLISTED = "."  # A stream or model whose name starts so is still being imported.

_STREAM = select(streams).where(streams.c.id == bindparam("id"))
_MODELS = select(models).where(models.c.stream_id == bindparam("id")).order_by(models.c.id)


@dataclass(frozen=True)
class Stream:
    id: int
    name: str
    position: int
    rejected: int
    size: int  # The bytes of its segments
    arrival: int  # Of the last commit, in microseconds since 1970
    fields: dict[str, FieldType]  # The types under which events have been stored


@dataclass(frozen=True)
class StoredModel:
    id: int
    name: str
    stream_id: int
    spec: Spec


def stream(connection: Connection, stream_id: int, lock: bool = False) -> Stream:
    """With `lock`, no other transaction can change the stream or its log until this one ends."""
    row = connection.execute(_STREAM.with_for_update() if lock else _STREAM, {"id": stream_id}).first()
    if row is None:
        raise NotFoundError("The stream was dropped while it was in use.")
    return Stream(*row)


def find_streams(connection: Connection, name: str | None = None) -> list[Stream]:
    query = select(streams).where(_named(streams.c.name, name)).order_by(streams.c.name)
    return [Stream(*row) for row in connection.execute(query)]


def stream_named(connection: Connection, name: str) -> Stream:
    for found in find_streams(connection, name):
        return found
    for model in find_models(connection, name):
        raise NotFoundError(f"{name!r} is a model; its stream is {stream(connection, model.stream_id).name!r}.")
    hint = suggestion(name, [known.name for known in find_streams(connection)])
    raise NotFoundError(f"There is no stream {name!r}{hint or '; creating a model starts one'}.")


def find_models(connection: Connection, name: str | None = None) -> list[StoredModel]:
    query = select(models).where(_named(models.c.name, name)).order_by(models.c.name)
    return [_model(*row) for row in connection.execute(query)]


def model_named(connection: Connection, name: str) -> StoredModel:
    for found in find_models(connection, name):
        return found
    known = [model.name for model in find_models(connection)]
    listed = f"; the models are {', '.join(known[:10])}" if known else ""
    raise NotFoundError(f"There is no model {name!r}{suggestion(name, known) or listed}.")


def models_of(connection: Connection, stream_id: int) -> list[StoredModel]:
    return [_model(*row) for row in connection.execute(_MODELS, {"id": stream_id})]


def types_of(found: Stream, readers: list[StoredModel]) -> dict[str, FieldType]:
    """The type of each field: as stored so far, or else as the stream's models would have it."""
    return field_types(model.spec for model in readers) | found.fields


def add_stream(connection: Connection, name: str) -> Stream:
    return stream(
        connection, connection.execute(insert(streams).values(name=name).returning(streams.c.id)).scalar_one()
    )


def add_model(connection: Connection, name: str, stream_id: int, spec: Spec) -> StoredModel:
    query = insert(models).values(name=name, stream_id=stream_id, spec=spec.model_dump_json()).returning(models.c.id)
    return StoredModel(connection.execute(query).scalar_one(), name, stream_id, spec)


def unveil(connection: Connection, stream_id: int, fields: dict[str, FieldType]) -> None:
    """Give an imported stream and its models their own names."""
    name = stream(connection, stream_id, lock=True).name.removeprefix(UNLISTED)
    connection.execute(update(streams).where(streams.c.id == stream_id).values(name=name, fields=fields))
    for model in models_of(connection, stream_id):
        connection.execute(update(models).where(models.c.id == model.id).values(name=model.name.rpartition("/")[2]))


def drop_model(connection: Connection, model_id: int) -> None:
    connection.execute(delete(models).where(models.c.id == model_id))


def drop_stream(connection: Connection, stream_id: int) -> None:
    connection.execute(delete(streams).where(streams.c.id == stream_id))


def _named(column: ColumnElement[str], name: str | None) -> ColumnElement[bool]:
    return ~column.startswith(UNLISTED) if name is None else column == (name if name.isprintable() else "")


@lru_cache(maxsize=1024)
def _model(model_id: int, name: str, stream_id: int, spec: str) -> StoredModel:
    try:
        return StoredModel(model_id, name, stream_id, Spec.model_validate_json(spec))
    except ValidationError:
        raise DamagedError(
            f"The definition of the model {name!r} is damaged; restore the database from a backup."
        ) from None
