"""What each kind of source stores in the transaction of its events, so that they count once."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from streamlearn.batch import Reject
from streamlearn.errors import ConflictError
from streamlearn.service.retract import void_events
from streamlearn.service.state.context import Context
from streamlearn.service.wire import Claim
from streamlearn.store import catalog, cursors, rejects
from streamlearn.store.catalog import Stream
from streamlearn.store.connection import Connection
from streamlearn.store.run import Run


class CursorMoved(ConflictError):
    """Another process has read on in the same source, or may have. Reading must start over from the stored cursor."""


def _moved() -> CursorMoved:
    return CursorMoved("Another process has read on in this source; look its cursor up again.")


@dataclass(frozen=True)
class CompareAndSet:
    """An update that moves a topic's offsets, or removes retried rejects. `attempt` takes the locked stream's id."""

    attempt: Callable[[Connection, int], bool]

    def before(self, connection: Connection, stream: Stream) -> None:
        if not self.attempt(connection, stream.id):
            raise _moved()

    def after(self, connection: Connection, run: Run, refused: Sequence[Reject]) -> None:
        pass


@dataclass(frozen=True)
class CursorUpdate:
    """An update that moves a file's cursor, if it has one, in the stream for which the file was read.

    A file's last record may have been half written. Its commit notes what it became, so that a later one can void it.
    """

    context: Context
    stream_id: int
    claim: Claim | None

    def before(self, connection: Connection, stream: Stream) -> None:
        if stream.id != self.stream_id:
            raise catalog.dropped()
        if self.claim and self.claim.voids:
            self._void_open_record(connection, stream, self.claim.cursor.name)
        if self.claim and not self._move(connection, self.claim):
            raise _moved()

    def after(self, connection: Connection, run: Run, refused: Sequence[Reject]) -> None:
        cursor = self.claim.cursor if self.claim else None
        if cursor is None or cursor.open_start is None or not (run.events.count or refused):
            return
        entries = {
            "start": cursor.open_start,
            "events": [run.start + 1, run.stop + 1],
            "rejects": [[reject.line, rejects.fingerprint(reject.source, reject.record)] for reject in refused],
        }
        cursors.set_open_entries(connection, self.stream_id, cursor.name, entries)

    def _move(self, connection: Connection, claim: Claim) -> bool:
        """Store the claimed cursor, and tell whether that was possible.

        A source is no longer new if a cursor has since appeared with its name, at its path, or with its start.
        Followers name a cursor by its start, so for them the name stands in for that.
        """
        cursor, stream_id = claim.cursor, self.stream_id
        if cursor.version != 1:
            return cursors.advance(connection, stream_id, cursor)
        if cursor.inode or not cursor.size:
            has_rival = cursors.named(connection, stream_id, cursor.name) is not None
        else:
            alike = cursors.with_heads(connection, stream_id, [cursor.head])
            has_rival = any(other.name not in claim.seen for other in alike)
        if has_rival or (cursor.size and cursors.at_path(connection, stream_id, cursor.path) != claim.at_path):
            return False
        cursors.add(connection, stream_id, replace(cursor, open_entries={}))
        return True

    def _void_open_record(self, connection: Connection, stream: Stream, name: str) -> None:
        """Retract the events, and remove the rejects, that a stored cursor's half-written record became."""
        cursor = cursors.named(connection, stream.id, name)
        if cursor is None or cursor.open_start is None or cursor.open_entries.get("start") != cursor.open_start:
            return
        retracted = self.context.log(stream.id).retractions(stream.position).targets
        if targets := np.setdiff1d(np.arange(*cursor.open_entries["events"]), retracted).tolist():
            void_events(self.context, connection, stream, targets)
        for line, fingerprint in cursor.open_entries["rejects"]:
            rejects.remove_last(connection, stream.id, line, fingerprint)
        cursors.set_open_entries(connection, stream.id, name, {})
