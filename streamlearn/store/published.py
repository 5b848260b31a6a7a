"""Posteriors for other programs to read, through the view `posteriors`.

A publication starts as a draft, gets its rows in short transactions, and goes live in one more, which removes those
before it. So readers see one position whole, and no writer waits long. The rows that then belong to no publication
are swept away, again a few at a time.
"""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import chain
from threading import Event

import polars as pl
from sqlalchemy import Connection, bindparam, delete, func, insert, select, text, tuple_, update

from streamlearn.errors import NotFoundError
from streamlearn.store.catalog import StoredModel, new_id
from streamlearn.store.connection import Store
from streamlearn.store.tables import models, publications, published_rows

KEY_COLUMNS = 4

# The draft of a model's next definition stands at this position, so that no publication of the present one removes it.
_UNTIL_REPLACED = 2**62
_ABANDONED_AFTER = timedelta(hours=1)
_ROWS_A_STATEMENT = 2048  # SQLite takes 32,766 variables.
_ROWS_A_SWEEP = 16_384
_PAUSE_SECONDS = 0.005  # Long enough for a writer that polls the lock to get it

_NEXT_WITH_ROWS = select(func.min(published_rows.c.publication)).where(
    published_rows.c.publication > bindparam("after")
)
_FROM_JSON = text(
    "INSERT INTO published_rows SELECT * FROM json_populate_recordset(NULL::published_rows, CAST(:rows AS json))"
)


@dataclass(frozen=True)
class Stored:
    id: int
    position: int
    level: float
    rows: int


def live(connection: Connection, model: StoredModel) -> Stored | None:
    columns = publications.c["id", "position", "level", "rows"]
    row = connection.execute(select(*columns).where(publications.c.model_id == model.id, publications.c.live)).first()
    return None if row is None else Stored(*row)


def begin(connection: Connection, model: StoredModel, position: int, level: float) -> int | None:
    """Return the id of a new draft, or None if a later position is live."""
    _lock(connection, model)
    if (shown := live(connection, model)) and shown.position > position:
        return None
    draft = insert(publications).values(model_id=model.id, position=position, level=level, rows=0, live=False)
    return new_id(connection, draft)


def begin_replacement(connection: Connection, model: StoredModel, level: float) -> int:
    """Return the id of a new draft for the definition that is to replace the model's."""
    _lock(connection, model)
    values = {"position": _UNTIL_REPLACED, "level": level, "rows": 0, "live": False, "published_utc": _now()}
    return new_id(connection, insert(publications).values(model_id=model.id, **values))


def finish_replacement(
    connection: Connection, old: StoredModel, new: StoredModel, draft: int, position: int, rows: int
) -> bool:
    """Put a draft in the place of all the old definition's publications. False if it has been removed."""
    _lock(connection, old)
    values = {"model_id": new.id, "position": position, "live": True, "rows": rows, "published_utc": _now()}
    if not connection.execute(update(publications).where(publications.c.id == draft).values(values)).rowcount:
        return False
    connection.execute(delete(publications).where(publications.c.model_id == old.id, publications.c.id != draft))
    return True


def add(connection: Connection, draft: int, start: int, rows: pl.DataFrame) -> bool:
    """Add rows, numbered from `start`. False if the draft has been overtaken, or its model dropped."""
    if not _exists(connection, draft):
        return False
    rows = rows.with_columns(publication=draft, ordinal=pl.int_range(start, start + len(rows)))
    if connection.dialect.name == "postgresql":
        connection.execute(_FROM_JSON, {"rows": rows.write_json()})
        return True
    for part in rows.iter_slices(_ROWS_A_STATEMENT):  # SQLite would round the numbers of a JSON text wrongly.
        marks = ", ".join([f"({', '.join('?' * part.width)})"] * len(part))
        statement = f"INSERT INTO published_rows ({', '.join(part.columns)}) VALUES {marks}"
        connection.exec_driver_sql(statement, tuple(chain.from_iterable(part.rows())))
    return True


def finish(connection: Connection, model: StoredModel, draft: int, position: int, rows: int) -> bool:
    """Put a draft in the place of all earlier publications, drafts included. False if a later one has removed it."""
    _lock(connection, model)
    now = _now()
    change = update(publications).where(publications.c.id == draft).values(live=True, rows=rows, published_utc=now)
    if not connection.execute(change).rowcount:
        return False
    earlier = tuple_(publications.c.position, publications.c.id) < (position, draft)
    abandoned = ~publications.c.live & (publications.c.published_utc < now - _ABANDONED_AFTER)
    connection.execute(delete(publications).where(publications.c.model_id == model.id, earlier | abandoned))
    return True


def _now() -> datetime:
    return datetime.now(UTC).replace(tzinfo=None)


def abandon(connection: Connection, draft: int) -> None:
    connection.execute(delete(publications).where(publications.c.id == draft, ~publications.c.live))


def abandon_all(connection: Connection, model: StoredModel) -> None:
    connection.execute(delete(publications).where(publications.c.model_id == model.id, ~publications.c.live))


def withdraw(connection: Connection, model: StoredModel) -> None:
    """Take a model out of the view."""
    connection.execute(delete(publications).where(publications.c.model_id == model.id))


def sweep(store: Store, stop: Event | None = None) -> None:
    """Delete the rows of publications that are gone. A publication's id is never used again."""
    stop = stop or Event()
    for gone in store.reading(_gone):
        while store.writing(partial(_delete_some, gone)) == _ROWS_A_SWEEP:
            if stop.wait(_PAUSE_SECONDS):
                return


def _delete_some(publication: int, connection: Connection) -> int:
    own, ordinal = published_rows.c.publication == publication, published_rows.c.ordinal
    first = select(func.min(ordinal)).where(own).scalar_subquery()
    return connection.execute(delete(published_rows).where(own, ordinal < first + _ROWS_A_SWEEP)).rowcount


def _gone(connection: Connection) -> list[int]:
    """Return the publications that have rows but are gone.

    Stepping from id to id along the index reads no row between them.
    """
    ids = [0]
    while (following := connection.scalar(_NEXT_WITH_ROWS, {"after": ids[-1]})) is not None:
        ids.append(following)
    return sorted(set(ids[1:]) - set(connection.scalars(select(publications.c.id))))


def _exists(connection: Connection, draft: int) -> bool:
    return connection.scalar(select(publications.c.id).where(publications.c.id == draft)) is not None


def _lock(connection: Connection, model: StoredModel) -> None:
    """Lock a model against other publishers of this model, but not against its stream's writers."""
    if connection.scalar(select(models.c.id).where(models.c.id == model.id).with_for_update(key_share=True)) is None:
        raise dropped(model)


def dropped(model: StoredModel) -> NotFoundError:
    return NotFoundError(f"The model {model.name!r} was dropped while it was being published.")
