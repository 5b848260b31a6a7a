"""A consistent copy of a live database, as a SQLite file."""

from pathlib import Path

from sqlalchemy import insert, select

from streamlearn.store.connection import Store
from streamlearn.store.tables import (
    backfill_statistics,
    checkpoints,
    erasures,
    metadata,
    segments,
    snapshot_parts,
    writers,
)

_WITH_BLOBS = segments, snapshot_parts, backfill_statistics, checkpoints, erasures


def backup(store: Store, target: Path) -> None:
    """Copy the database row by row within one transaction, which serves either database.

    Copying SQLite's file would miss its WAL.
    """
    copy = Store(str(target), create=True)
    try:
        with store.read() as source:
            for table in (table for table in metadata.sorted_tables if table is not writers):
                rows = select(table).execution_options(yield_per=8 if table in _WITH_BLOBS else 2000)
                for page in source.execute(rows).mappings().partitions():
                    with copy.write() as connection:
                        connection.execute(insert(table), [dict(row) for row in page])
    finally:
        copy.close()
        Path(f"{target}-lock").unlink(missing_ok=True)
