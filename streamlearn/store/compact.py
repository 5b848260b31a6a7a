"""Merging small segments, and compressing those at rest. Positions, arrival times and digests stay as they are."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np
import polars as pl

from streamlearn.numerics import Ints
from streamlearn.store import catalog, segments
from streamlearn.store.connection import Connection, Store
from streamlearn.store.run import Run, joined
from streamlearn.store.segments import Blobs, Outline

_FULL_BYTES = 2**18  # A segment this large is left alone: merging it would cost more than it ever saves.
_MERGED_BYTES = 2**22
_WORTH_BYTES = 2**12  # Parquet's own footer would outweigh what a smaller segment saves.
_FAN_IN = 32
_AT_ONCE = 2048


def compact(store: Store, stream_id: int) -> bool:
    """Do a bounded share of the merging that is due, and tell whether there may be more."""
    with store.read() as connection:
        settled = catalog.stream(connection, stream_id).settled
        outlines = segments.outlines(connection, stream_id, settled, _AT_ONCE)
    stretches = [list(group) for _, group in groupby(outlines, key=_stretch)]
    groups = [group for stretch in stretches for group in _due(stretch, closed=stretch is not stretches[-1])]
    for group in groups:
        _merge(store, stream_id, group)
    if len(stretches) > 1 and not groups:  # Nothing before the last stretch can ever merge again.
        with store.write() as connection:
            catalog.change(connection, stream_id, settled=stretches[-1][0].start)
    return bool(groups) or (len(outlines) == _AT_ONCE and len(stretches) > 1)


def _stretch(outline: Outline) -> object:
    can_merge = outline.kind == "events" and outline.size < _FULL_BYTES and not outline.is_compressed
    return outline.layout if can_merge else outline.position


def _due(stretch: Sequence[Outline], closed: bool) -> Iterator[Sequence[Outline]]:
    """Yield the groups to merge.

    Unless one will be full, its first segment at least doubles, so no byte is rewritten often.
    """
    while len(stretch) > 1:
        size = count = 0
        while count < len(stretch) and size < _MERGED_BYTES:
            size, count = size + stretch[count].size, count + 1
        if size >= _MERGED_BYTES or (closed and count >= 4) or (count >= _FAN_IN and 2 * stretch[0].size <= size):
            yield stretch[:count]
            stretch = stretch[count:]
        else:
            stretch = stretch[1:]


def _merge(store: Store, stream_id: int, group: Sequence[Outline]) -> None:
    runs = list(joined(_read(store, stream_id, group)))
    rows = [segments.row_of_run(stream_id, run, Blobs.of(run.events)) for run in runs]
    with store.write() as connection:
        # Events with too many different fields stay in several segments, which must not be tried again.
        if _exchange(connection, stream_id, group, runs, rows) and len(runs) > 1:
            catalog.change(connection, stream_id, settled=group[-1].position)


def compress_due(store: Store, stream_id: int, start: int, arrived_by: int) -> Iterator[int]:
    """Compress the segments after a position that will not be merged again, and yield each position that is passed.

    It stops at the first that arrived after a time, in microseconds since 1970.
    """
    settled = store.reading(lambda connection: catalog.stream(connection, stream_id).settled)
    while outlines := store.reading(partial(segments.outlines, stream_id=stream_id, start=start, limit=_AT_ONCE)):
        for outline in outlines:
            is_due = outline.kind == "events" and not outline.is_compressed and outline.size >= _WORTH_BYTES
            is_final = outline.position <= settled or _stretch(outline) == outline.position
            if outline.last_arrival > arrived_by or not is_final:
                return
            if is_due:
                compress(store, stream_id, outline)
            start = outline.position
            yield start


def compress(store: Store, stream_id: int, outline: Outline, erased: Ints | None = None) -> bool:
    """Compress a segment, with no values at the positions `erased`. Return False if it has changed meanwhile."""
    runs = _read(store, stream_id, [outline])
    if not runs:
        return False
    [run] = runs
    events = run.events
    if erased is not None:
        events = events.blanked(np.isin(run.positions, erased))
        events = replace(events, unread=pl.DataFrame(_with_values(events.unread.get_columns())))
    row = segments.row_of_run(stream_id, run, Blobs.of(events, compressed=True))
    with store.write() as connection:
        return _exchange(connection, stream_id, [outline], [run], [row])


def _with_values(columns: Sequence[pl.Series]) -> list[pl.Series]:
    """Leave out the fields, also nested ones, that have no value. A field's name may be a person's.

    >>> _with_values(pl.DataFrame({"ann": [None], "votes": [{"ann": None, "bo": 1}]}).get_columns())[0].to_list()
    [{'bo': 1}]
    """
    kept = []
    for column in (column for column in columns if column.count()):
        if column.dtype != pl.Struct:
            kept.append(column)
        elif fields := _with_values(column.alias("").struct.unnest().get_columns()):
            rows = pl.Series(np.arange(len(column))).set(column.is_null(), None)
            kept.append(pl.DataFrame(fields).to_struct().gather(rows).alias(column.name))
    return kept


def _read(store: Store, stream_id: int, group: Sequence[Outline]) -> list[Run]:
    """Read some segments, or none if another process has rewritten any."""
    with store.read() as connection:
        if not _is_intact(connection, stream_id, group):
            return []
        return segments.read(connection, stream_id, group[0].start, group[-1].position, None)


def _exchange(
    connection: Connection, stream_id: int, group: Sequence[Outline], runs: Sequence[Run], rows: list[dict[str, Any]]
) -> bool:
    """Put new rows in the place of the segments that held these runs, and tell whether those were still there."""
    catalog.stream(connection, stream_id, lock=True)
    if not (runs and _is_intact(connection, stream_id, group) and segments.holds(connection, stream_id, runs[-1].end)):
        return False
    segments.exchange(connection, stream_id, group[0].start, group[-1].position, rows)
    return True


def _is_intact(connection: Connection, stream_id: int, group: Sequence[Outline]) -> bool:
    """Tell whether no other process has merged, compressed, expired or erased from any of these segments."""
    return segments.outlines(connection, stream_id, group[0].start, len(group)) == list(group)
