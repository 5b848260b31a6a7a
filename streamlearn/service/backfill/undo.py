"""What a retracted backfill takes with it: its rejects, and its place in its files, so that they can be read again."""

from collections.abc import Collection
from dataclasses import replace

from streamlearn.readable import counted
from streamlearn.service.state import backfilled
from streamlearn.service.state.backfilled import EntryFile
from streamlearn.store import catalog, cursors, erasures, rejects
from streamlearn.store.catalog import Stream
from streamlearn.store.connection import Connection
from streamlearn.store.log import Log


def undo_backfills(connection: Connection, log: Log, stream: Stream, positions: Collection[int]) -> list[str]:
    """Undo the backfills at these positions of a locked stream, which the caller retracts, and return notes."""
    files: list[EntryFile] = []
    for position in positions:
        entry, arrival = backfilled.entry_at(log, position), next(log.outlines(position - 1, position)).first_arrival
        rejects.remove_backfilled(connection, stream.id, position, arrival, entry.rejected)
        files += entry.files
    if stream.position - 2 * stream.retracted == len(positions):  # Nothing else in the log is live.
        catalog.forget_currencies(connection, stream.id)
    files = [_with_cursor(connection, stream, file) for file in files]
    readings = {(file.cursor, file.version): file for file in _left_earlier(log, stream, min(positions)) + files}
    for name in {file.cursor for file in files if file.cursor}:
        _rewind(connection, stream, name, readings)
    kept = [file.name for file in files if _is_still_read(connection, stream, file)]
    notes = []
    if kept:
        notes.append(
            f"{counted(len(kept), 'file')} of it will still be taken as read, being also part of another feed or "
            f"backfill, such as {kept[0]}; with --again, all of a file is counted as new."
        )
    if any(erasure.position >= min(positions) for erasure in erasures.find(connection, stream.id)):
        notes.append("Its files may still hold events that have been erased since; if you read them again, erase anew.")
    return notes


def _left_earlier(log: Log, stream: Stream, position: int) -> list[EntryFile]:
    """Return the files of earlier backfills that were retracted while the one at a position held on to them."""
    retracted_since = set(log.backfills(0, position)) - set(log.backfills(0, position, as_of=stream.position))
    return [file for earlier in retracted_since for file in backfilled.entry_at(log, earlier).files]


def _with_cursor(connection: Connection, stream: Stream, file: EntryFile) -> EntryFile:
    """Find the cursor of a file of format 1, which can be rewound only if nothing else has ever moved it."""
    if file.cursor:
        return file
    for cursor in cursors.with_heads(connection, stream.id, [file.head]):
        if (cursor.hash, cursor.version, file.start) == (file.hash, 1, 0):
            return file.model_copy(update={"cursor": cursor.name})
    return file


def _rewind(
    connection: Connection, stream: Stream, name: str, readings: dict[tuple[str | None, int], EntryFile]
) -> None:
    """Take a cursor back past each of these readings, for as long as one of them was the last to move it."""
    while (cursor := cursors.named(connection, stream.id, name)) and (file := readings.get((name, cursor.version))):
        cursors.remove(connection, stream.id, name)
        if file.before:
            cursors.add(connection, stream.id, replace(file.before, path=cursor.path))


def _is_still_read(connection: Connection, stream: Stream, file: EntryFile) -> bool:
    if file.cursor is None:
        return True
    cursor = cursors.named(connection, stream.id, file.cursor)
    return cursor is not None and cursor.version >= file.version
