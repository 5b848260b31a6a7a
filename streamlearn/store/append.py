"""Adding to a log. Positions come from the stream's row, which the caller has locked: there is one order."""

import json
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import polars as pl
from sqlalchemy import Connection

from streamlearn.batch import Batch
from streamlearn.errors import ConflictError
from streamlearn.model.events import Events
from streamlearn.numerics import Ints, Mask
from streamlearn.store import catalog, ids, rejects, segments
from streamlearn.store.catalog import Stream
from streamlearn.store.checksum import chained
from streamlearn.store.run import BACKFILL, TARGET, Run
from streamlearn.store.segments import Blobs


def append(
    connection: Connection, stream: Stream, batch: Batch, blobs: Blobs, arrivals: Ints | None = None
) -> tuple[Run, Mask]:
    """Add a batch's rejects, and its events but for those whose id has been seen; return these, and which they were."""
    events, fresh = batch.events, np.ones(batch.events.count, dtype=bool)
    if stream.id_field and events.count:
        names = events.typed.get_column(stream.id_field, default=None)
        if names is None or names.dtype != pl.String or names.has_nulls():
            raise ConflictError(
                f"{stream.name!r} was given an id field while these events were on their way; send them again."
            )
        if not (fresh := ids.claim(connection, stream, names)).all():
            events = events.filter(fresh)
            blobs = Blobs.of(events)
    run = _run(stream, events, blobs, arrivals)
    if batch.rejects:
        rejects.add(connection, stream, batch.rejects, int(run.arrivals[-1, 1]), batch.reading)
    _extend(connection, stream, run, blobs, rejected=stream.rejected + len(batch.rejects))
    return run, fresh


def append_retractions(
    connection: Connection, stream: Stream, targets: Sequence[int], arrivals: Ints | None = None
) -> Run:
    entries = Events(len(targets), pl.DataFrame({TARGET: pl.Series(targets, dtype=pl.Int64)}))
    blobs = Blobs.of(entries)
    run = replace(_run(stream, entries, blobs, arrivals), kind="retractions")
    _extend(connection, stream, run, blobs, retracted=stream.retracted + len(targets))
    return run


def append_backfill(
    connection: Connection, stream: Stream, entry: str, times: Mapping[str, object], arrivals: Ints | None = None
) -> Run:
    """`times` has the range of each time field. The caller stores the statistics in the same transaction."""
    entries = Events(1, pl.DataFrame({BACKFILL: [entry]}))
    blobs = replace(Blobs.of(entries), times=json.dumps(times))
    run = replace(_run(stream, entries, blobs, arrivals), kind="backfill")
    _extend(connection, stream, run, blobs, backfills=stream.backfills + 1)
    return run


def _run(stream: Stream, events: Events, blobs: Blobs, arrivals: Ints | None) -> Run:
    if arrivals is None:
        arrivals = np.array([[events.count, max(time.time_ns() // 1000, stream.arrival)]])
    chain = chained(stream.chain, int(arrivals[-1, 1]), blobs.content_hash) if events.count else stream.chain
    size = blobs.size if events.count else 0
    return Run(stream.position, stream.position + events.count, events, arrivals, np.full(len(arrivals), chain), size)


def _extend(connection: Connection, stream: Stream, run: Run, blobs: Blobs, **changes: object) -> None:
    if run.events.count:
        segments.add(connection, stream.id, run, blobs)
    arrival = int(run.arrivals[-1, 1])
    changes |= {"position": run.stop, "chain": run.end.chain, "size": stream.size + run.size, "arrival": arrival}
    catalog.change(connection, stream.id, **changes)
