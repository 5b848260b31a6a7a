"""Work on a log's bytes that changes no answer: compressing them, and clearing what was erased or has expired.

Each step is one short transaction, and any of it can be cut short and done again.
"""

from functools import partial

import numpy as np

from streamlearn.errors import BackfilledError, DamagedError, LimitError, NotFoundError
from streamlearn.numerics import Ints
from streamlearn.service.publish import publish
from streamlearn.service.results import Compacted
from streamlearn.service.state.context import Context
from streamlearn.store import backfills, catalog, erasures, ids, published, segments, snapshots
from streamlearn.store.catalog import StoredModel, Stream
from streamlearn.store.compact import compact as merge
from streamlearn.store.compact import compress, compress_due
from streamlearn.store.connection import Connection, Store
from streamlearn.store.run import between

ANY_POSITION = 2**62

_PAGE_SEGMENTS, _SWEPT_BYTES = 256, 2**24


def compact(context: Context, name: str | None) -> Compacted:
    """Do all the upkeep that a daemon would, for one stream or for all."""
    store = context.store

    def find(connection: Connection) -> list[Stream]:
        return catalog.find_streams(connection) if name is None else [catalog.stream_named(connection, name)]

    streams = store.reading(find)
    for stream in streams:
        if store.reading(partial(erasures.unfinished, stream_id=stream.id)):
            finish_erasures(context, stream.id)
        clear_expired(store, stream.id)
        while merge(store, stream.id):
            context.report(f"Merging {stream.name}", None)
        for position in compress_due(store, stream.id, 0, ANY_POSITION):
            context.report(f"Compressing {stream.name}", position / max(stream.position, position))
    store.shrink()
    before, after = sum(stream.size for stream in streams), sum(stream.size for stream in store.reading(find))
    return Compacted(streams=[stream.name for stream in streams], bytes_before=before, bytes=after, notes=[])


def finish_erasures(context: Context, stream_id: int) -> None:
    """Leave no byte of the erased events in the database."""
    store = context.store

    def begin(connection: Connection) -> tuple[Stream, list[int], Ints]:
        positions = erasures.targets(connection, stream_id, only_unfinished=True)
        return catalog.stream(connection, stream_id), erasures.unfinished(connection, stream_id), positions

    stream, numbers, erased = store.reading(begin)
    if numbers:
        for model in store.reading(partial(catalog.models_of, stream_id=stream_id)):
            _publish_again(context, model)
    snapshots.sweep(store, stream_id)
    clear_expired(store, stream_id)
    _blank_segments(context, stream, erased)
    context.report(f"Clearing {store.name}", None)
    store.scrub()
    store.writing(partial(erasures.finish, stream_id=stream_id, numbers=numbers))


def _blank_segments(context: Context, stream: Stream, erased: Ints) -> None:
    """Rewrite the segments with erased events, and those of format 1, whose blobs may hold any record's text."""
    store, start = context.store, 0
    format_1_end = store.reading(partial(segments.last_of_format_1, stream_id=stream.id))
    while start < stream.position:
        page = store.reading(partial(segments.outlines, stream_id=stream.id, start=start, limit=_PAGE_SEGMENTS))
        if not page:
            raise DamagedError(f"The log of {stream.name!r} ends early; restore it from a backup.")
        for outline in page:
            own = between(erased, outline.start, outline.position)
            is_old = outline.position <= format_1_end and outline.kind == "events" and not outline.is_compressed
            if (len(own) or is_old) and not compress(store, stream.id, outline, own):
                break  # Another process has rewritten it.
            start = outline.position
            context.report(f"Erasing from {stream.name}", min(start / stream.position, 1))


def _publish_again(context: Context, model: StoredModel) -> None:
    if context.store.reading(partial(published.live, model=model)):
        try:
            publish(context, [model.name], None, again=True)
        except (BackfilledError, LimitError, NotFoundError):
            context.store.writing(partial(published.withdraw, model=model))
    published.sweep(context.store)


def clear_expired(store: Store, stream_id: int) -> None:
    """Delete the segments, backfills, snapshots and ids that the log's checkpoint has replaced."""
    expired = store.reading(partial(segments.expired, stream_id=stream_id))
    if not expired:
        return
    while store.writing(partial(_delete_some_segments, stream_id, expired)):
        pass
    for place in store.reading(partial(backfills.places, stream_id=stream_id)):
        if place.position <= expired:
            store.writing(partial(backfills.remove, place=place))
    snapshots.sweep(store, stream_id)
    while store.writing(lambda connection: ids.tidy(connection, catalog.stream(connection, stream_id, lock=True))):
        pass


def _delete_some_segments(stream_id: int, expired: int, connection: Connection) -> bool:
    outlines = [each for each in segments.outlines(connection, stream_id, 0, _PAGE_SEGMENTS) if each.position < expired]
    count = int(np.searchsorted(np.cumsum([outline.size for outline in outlines]), _SWEPT_BYTES)) + 1
    if outlines:
        segments.exchange(connection, stream_id, 0, outlines[:count][-1].position, [])
    return bool(outlines)
