"""One feed's commits. A transaction holds the events, the rejects, the ids and the cursor, or none of them."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from streamlearn.batch import Batch, Cursor
from streamlearn.errors import ConflictError
from streamlearn.sources.resume import Known
from streamlearn.store import catalog, cursors
from streamlearn.store.append import append
from streamlearn.store.catalog import Stream
from streamlearn.store.connection import Connection, Store
from streamlearn.store.run import Run
from streamlearn.store.segments import Blobs

Fence = Callable[[Connection, int], bool]  # A compare-and-set, given the id of the stream, which is locked


class CursorMoved(ConflictError):
    """Another process has read on in the same source, or may have. Reading must start over from the stored cursor."""


class Committer:
    """Serves one reading of one source, and remembers which cursors that has seen: each commit is a compare-and-set."""

    def __init__(self, store: Store, stream: Stream) -> None:
        self._store, self._stream = store, stream
        self._versions: dict[str, int] = {}
        self._ruled_out: set[str] = set()
        self._at_path: dict[str, str | None] = {}

    def known(self, path: str, head: str) -> Known:
        """The cursors that could be those of a file with this path and start."""
        found, at_path = self._store.reading(
            lambda c: (cursors.candidates(c, self._stream.id, head), cursors.at_path(c, self._stream.id, path))
        )
        self._ruled_out |= {cursor.name for cursor in found}
        self._at_path.setdefault(path, at_path)
        return Known(found, at_path, has_ids=self._stream.id_field is not None)

    def lineage(self, path: str) -> Sequence[Cursor]:
        """The cursors of a followed path's last generations, newest first."""
        found, self._at_path[path] = self._store.reading(
            lambda c: (cursors.lineage(c, self._stream.id, path), cursors.at_path(c, self._stream.id, path))
        )
        return found

    def unfinished(self) -> list[str]:
        return self._store.reading(lambda connection: cursors.followed_paths(connection, self._stream.id))

    def commit(self, batch: Batch, blobs: Blobs, cursor: Cursor | None) -> Run:
        cursor = cursor and replace(cursor, version=self._versions.get(cursor.name, cursor.version) + 1)
        run = self.commit_with(partial(self._move, cursor), batch, blobs)
        if cursor:
            self._versions[cursor.name] = cursor.version
        if cursor and cursor.version == 1:
            self._at_path[cursor.path] = cursor.name
        return run

    def commit_with(self, fence: Fence, batch: Batch, blobs: Blobs) -> Run:
        """Append a batch, if the `fence` can move its source's cursor in the same transaction."""

        def write(connection: Connection) -> Run:
            stream = catalog.stream(connection, self._stream.id, lock=True)
            if not fence(connection, stream.id):
                raise CursorMoved
            return append(connection, stream, batch, blobs)[0]

        return self._store.writing(write)

    def close(self, start: Cursor) -> None:
        """End the feed of a file that began at this cursor."""
        self._store.writing(lambda connection: cursors.close(connection, self._stream.id, [start]))

    def _move(self, cursor: Cursor | None, connection: Connection, stream_id: int) -> bool:
        if cursor and cursor.version == 1:
            return self._begin(connection, cursor)
        return not cursor or cursors.advance(connection, stream_id, cursor)

    def _begin(self, connection: Connection, cursor: Cursor) -> bool:
        """A source is no longer new if a cursor has since appeared at its path, or, unless followed, with its start."""
        alike = () if cursor.following else cursors.candidates(connection, self._stream.id, cursor.head)
        rivals = {other.name for other in alike if other.head == cursor.head} - self._ruled_out
        if rivals or cursors.at_path(connection, self._stream.id, cursor.path) != self._at_path.get(cursor.path):
            return False
        cursors.add(connection, self._stream.id, cursor)
        return True
