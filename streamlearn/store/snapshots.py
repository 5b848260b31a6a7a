"""Statistics saved at some positions. They only save time: the log can rebuild every one."""

import json
import secrets
from collections.abc import Iterator
from dataclasses import asdict

import numpy as np
from sqlalchemy import Connection, bindparam, delete, insert, select, update

from streamlearn.errors import DamagedError
from streamlearn.model.snapshot import Header
from streamlearn.model.statistics import FOLD_VERSION
from streamlearn.store import catalog, segments
from streamlearn.store.catalog import StoredModel, Stream
from streamlearn.store.checksum import checksum
from streamlearn.store.connection import Store
from streamlearn.store.run import Mark
from streamlearn.store.tables import models, snapshot_parts, snapshots

SPACING_BYTES = 8 * 2**20  # Of log, which takes about seven milliseconds to refold
_RECENT = 8
_WITHDRAWN = 0  # In place of a fold's version, for one that is yet to be deleted. A draft has a negative number there.
_PARTS_AT_ONCE = 2

_USABLE = (snapshots.c.model_id == bindparam("model")) & (snapshots.c.fold_version == FOLD_VERSION)
_SIZES = select(snapshots.c.position, snapshots.c.size).where(_USABLE).order_by(snapshots.c.position)
_NEWEST = select(snapshots.c.position).where(_USABLE, snapshots.c.position <= bindparam("at"))
_NEWEST = _NEWEST.order_by(snapshots.c.position.desc()).limit(1)
_HEADER = select(*snapshots.c["checksum", "header", "chain"]).where(_USABLE, snapshots.c.position == bindparam("at"))
_PART = select(snapshot_parts.c.checksum, snapshot_parts.c.data).filter_by(
    model_id=bindparam("model"), position=bindparam("at"), part=bindparam("part")
)
_DROP = delete(snapshots).where(snapshots.c.model_id == bindparam("model"))
_DROP_AT = _DROP.where(snapshots.c.position == bindparam("at"))
_OTHER_FOLD = (snapshots.c.fold_version > _WITHDRAWN) & (snapshots.c.fold_version != FOLD_VERSION)
_DROP_STALE = _DROP.where((snapshots.c.position == bindparam("at")) | _OTHER_FOLD)


def newest(connection: Connection, model: StoredModel, at: int) -> int:
    """Return the position of the last snapshot up to `at`, or 0."""
    return connection.scalar(_NEWEST, {"model": model.id, "at": at}) or 0


def positions(connection: Connection, model: StoredModel) -> list[int]:
    return list(connection.scalars(_SIZES, {"model": model.id}))


def header(connection: Connection, model: StoredModel, position: int) -> Header:
    """Read a snapshot's header. A snapshot of another history of the log counts as damaged."""
    row = connection.execute(_HEADER, {"model": model.id, "at": position}).one()
    if row.checksum != checksum((model.id, position), row.header):
        raise _damaged(model, position)
    if row.chain is not None and not segments.holds(connection, model.stream_id, Mark(position, row.chain)):
        raise _damaged(model, position)
    return Header(**json.loads(row.header))


def parts(connection: Connection, model: StoredModel, position: int, head: Header, only: str | None) -> Iterator[bytes]:
    for part in head.parts_for(only):
        row = connection.execute(_PART, {"model": model.id, "at": position, "part": part}).first()
        if row is None or row.checksum != checksum((head.digest, part), row.data):
            raise _damaged(model, position)
        yield row.data


def _damaged(model: StoredModel, position: int) -> DamagedError:
    return DamagedError(f"The snapshot of {model.name!r} at position {position:,} is damaged.")


def save(connection: Connection, model: StoredModel, mark: Mark, head: Header, data: list[bytes]) -> None:
    """Store a snapshot, unless the model or the entries that it was folded from are gone, and thin the older ones."""
    stream, readers = (
        catalog.stream(connection, model.stream_id, lock=True),
        catalog.models_of(connection, model.stream_id),
    )
    is_current = any((reader.id, reader.spec) == (model.id, model.spec) for reader in readers)
    if not (is_current and segments.holds(connection, stream.id, mark)):
        return
    _add_header(connection, model, mark, head, data, FOLD_VERSION)
    for part, blob in enumerate(data):
        _add_part(connection, model, mark, head, part, blob)
    spacing = SPACING_BYTES // 2 * stream.position // max(stream.size, 1)  # Numbers are stored in about half.
    _thin(connection, model, stream.size // len(readers), spacing)


def _add_header(
    connection: Connection, model: StoredModel, mark: Mark, head: Header, data: list[bytes], fold_version: int
) -> None:
    text = json.dumps(asdict(head)).encode()
    connection.execute(_DROP_STALE, {"model": model.id, "at": mark.position})
    row = {"model_id": model.id, "position": mark.position, "chain": mark.chain, "fold_version": fold_version}
    row |= {"size": len(text) + sum(map(len, data))}
    connection.execute(insert(snapshots), row | {"checksum": checksum((model.id, mark.position), text), "header": text})


def _add_part(connection: Connection, model: StoredModel, mark: Mark, head: Header, part: int, blob: bytes) -> None:
    place = {"model_id": model.id, "position": mark.position, "part": part}
    connection.execute(insert(snapshot_parts), place | {"checksum": checksum((head.digest, part), blob), "data": blob})


def new_draft() -> int:
    """Return a number that tells one job's drafts from those of other processes."""
    return 1 + secrets.randbits(30)


def save_draft(
    store: Store, stream: Stream, model: StoredModel, mark: Mark, head: Header, data: list[bytes], draft: int
) -> None:
    """Store a snapshot that nobody uses before `supersede`, in short transactions. It stops if the stream changes."""
    here = {"model_id": model.id, "position": mark.position}
    with store.write() as connection:
        catalog.stream(connection, stream.id, lock=True)
        connection.execute(update(snapshots).filter_by(**here).values(fold_version=_WITHDRAWN))
    _delete(store, stream.id, model.id, mark.position)
    with store.write() as connection:
        if catalog.stream(connection, stream.id, lock=True).version != stream.version:
            return
        _add_header(connection, model, mark, head, data, -draft)
    for part, blob in enumerate(data):
        with store.write() as connection:
            catalog.stream(connection, stream.id, lock=True)
            if connection.scalar(select(snapshots.c.fold_version).filter_by(**here)) != -draft:
                return
            _add_part(connection, model, mark, head, part, blob)


def supersede(connection: Connection, model: StoredModel, start: int, stop: int, draft: int) -> None:
    """Put a model's draft to use, and withdraw the other drafts and the snapshots from `start` to before `stop`."""
    own, version = update(snapshots).filter_by(model_id=model.id), snapshots.c.fold_version
    outdated = snapshots.c.position.between(start, stop - 1) | (version != FOLD_VERSION)
    connection.execute(own.where(outdated, version != -draft).values(fold_version=_WITHDRAWN))
    connection.execute(own.where(version == -draft).values(fold_version=FOLD_VERSION))


def sweep(store: Store, stream_id: int) -> None:
    """Delete a stream's withdrawn snapshots."""
    query = select(*snapshots.c["model_id", "position"]).filter_by(fold_version=_WITHDRAWN).join(models)
    with store.read() as connection:
        withdrawn = connection.execute(query.filter_by(stream_id=stream_id)).all()
    for model_id, position in withdrawn:
        _delete(store, stream_id, model_id, position)


def _delete(store: Store, stream_id: int, model_id: int, position: int) -> None:
    """Delete a withdrawn snapshot a few parts at a time, so that no writer waits long."""
    here = {"model_id": model_id, "position": position}
    while True:
        with store.write() as connection:
            catalog.stream(connection, stream_id, lock=True)
            if connection.scalar(select(snapshots.c.fold_version).filter_by(**here)) != _WITHDRAWN:
                return
            some = connection.scalars(select(snapshot_parts.c.part).filter_by(**here).limit(_PARTS_AT_ONCE)).all()
            connection.execute(delete(snapshot_parts).filter_by(**here).where(snapshot_parts.c.part.in_(some)))
            if len(some) < _PARTS_AT_ONCE:
                connection.execute(delete(snapshots).filter_by(**here))


def _thin(connection: Connection, model: StoredModel, budget: int, spacing: int) -> None:
    """Drop whichever leaves the smallest gap, until they fit in `budget` bytes and the older stand `spacing` apart."""
    sizes = dict(connection.execute(_SIZES, {"model": model.id}).all())
    while len(sizes) > 1:
        kept = np.array([0, *sizes])
        gaps = kept[2:] - kept[:-2]
        if sum(sizes.values()) <= budget:
            gaps = gaps[: 1 - _RECENT]
            if not (gaps < spacing).any():
                return
        drop(connection, model, position := int(kept[1 + gaps.argmin()]))
        del sizes[position]


def drop(connection: Connection, model: StoredModel, position: int | None = None) -> None:
    """Remove one snapshot, or all."""
    connection.execute(_DROP if position is None else _DROP_AT, {"model": model.id, "at": position})
