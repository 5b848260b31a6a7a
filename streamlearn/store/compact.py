"""Merging small segments. Positions, arrival times and digests stay as they are."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from streamlearn.store import catalog, segments
from streamlearn.store.connection import Connection, Store
from streamlearn.store.run import joined
from streamlearn.store.segments import Blobs, Outline

_FULL_BYTES = 2**18  # A segment this large is left alone: merging it would cost more than it ever saves.
_MERGED_BYTES = 2**22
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
    return outline.layout if outline.kind == "events" and outline.size < _FULL_BYTES else outline.position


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
    start, stop = group[0].start, group[-1].position
    with store.read() as connection:
        if not _is_intact(connection, stream_id, group):
            return
        parts = segments.read(connection, stream_id, start, stop, None)
    merged = [(run, Blobs.of(run.events)) for run in joined(parts)]
    with store.write() as connection:
        stream = catalog.stream(connection, stream_id, lock=True)
        if _is_intact(connection, stream_id, group) and segments.holds(connection, stream_id, parts[-1].end):
            segments.remove(connection, stream_id, start, stop)
            for run, blobs in merged:
                segments.add(connection, stream_id, run, blobs)
            size = stream.size + sum(blobs.size - run.size for run, blobs in merged)
            # Events with too many different fields stay in several segments, which must not be tried again.
            catalog.change(connection, stream_id, size=size, settled=stop if len(merged) > 1 else stream.settled)


def _is_intact(connection: Connection, stream_id: int, group: Sequence[Outline]) -> bool:
    """Tell whether no other process has merged any of these segments, which leaves fewer or another first."""
    first, count = group[0], segments.count(connection, stream_id, group[0].start, group[-1].position)
    return count == len(group) and segments.outlines(connection, stream_id, first.start, 1) == [first]
