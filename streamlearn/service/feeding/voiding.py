"""A file's last record may have been half written. Its commit notes what it became, so that a later one can void it."""

from collections.abc import Sequence

import numpy as np

from streamlearn.batch import Cursor, Reject
from streamlearn.service.retract import void_events
from streamlearn.service.state.context import Context
from streamlearn.store import catalog, cursors, rejects
from streamlearn.store.connection import Connection
from streamlearn.store.run import Run


def note_open_record(
    connection: Connection, stream_id: int, cursor: Cursor, run: Run, refused: Sequence[Reject]
) -> None:
    """Keep with a cursor the events and rejects that the text after its `open_start` has just become."""
    entries = {
        "start": cursor.open_start,
        "events": [run.start + 1, run.stop + 1],
        "rejects": [[reject.line, rejects.fingerprint(reject.source, reject.record)] for reject in refused],
    }
    cursors.set_open_entries(connection, stream_id, cursor.name, entries)


def void_open_record(context: Context, connection: Connection, stream_id: int, name: str) -> None:
    """Retract the events, and remove the rejects, that a stored cursor's half-written record became."""
    cursor, stream = cursors.named(connection, stream_id, name), catalog.stream(connection, stream_id)
    if cursor is None or cursor.open_start is None or cursor.open_entries.get("start") != cursor.open_start:
        return
    retracted = context.log(stream_id).retractions(stream.position).targets
    if targets := np.setdiff1d(np.arange(*cursor.open_entries["events"]), retracted).tolist():
        void_events(context, connection, stream, targets)
    for line, fingerprint in cursor.open_entries["rejects"]:
        rejects.remove_last(connection, stream_id, line, fingerprint)
    cursors.set_open_entries(connection, stream_id, name, {})
