"""The steps of a migration whose time grows with the data. They name the columns of their own format."""

from collections.abc import Callable

import polars as pl
from sqlalchemy import Connection, text

from streamlearn.store import ids
from streamlearn.store.catalog import Stream

_PAGE_ROWS = 50_000
_FIRST_PAGE = "SELECT id, position FROM text_ids WHERE stream_id = :stream {} ORDER BY id LIMIT :rows"


def hash_ids(connection: Connection, report: Callable[[float], None]) -> None:
    """Take the ids that format 1 kept as text, in the table `text_ids`. Of two spellings, one keeps the id."""
    streams = connection.execute(
        text("SELECT id, secret, position - 2 * retracted FROM streams WHERE id_field IS NOT NULL")
    ).all()
    done, total = 0, sum(events for _, _, events in streams)
    for stream_id, secret, _ in streams:
        stream = Stream(stream_id, "", 0, 0, 0, 0, 0, 0, None, 0, 0, 0, secret=secret)
        page, given = text(_FIRST_PAGE.format("")), {"stream": stream_id, "rows": _PAGE_ROWS}
        while rows := connection.execute(page, given).all():
            names, positions = zip(*rows, strict=True)
            ids.add(connection, stream, pl.Series(names), pl.Series(positions).to_numpy())
            page, given["after"] = text(_FIRST_PAGE.format("AND id > :after")), names[-1]
            done += len(rows)
            report(done / max(done, total))
