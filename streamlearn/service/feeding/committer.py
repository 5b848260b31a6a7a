"""One feed's commits. A transaction holds the events, the rejects, the ids and the cursor, or none of them."""

from collections.abc import Sequence
from dataclasses import replace

from streamlearn.batch import HEAD_BYTES, Batch, Cursor
from streamlearn.service.feeding.destination import Destination
from streamlearn.service.state.appending import Receipt
from streamlearn.service.wire import Claim, Lookup
from streamlearn.sources.resume import Known
from streamlearn.store.segments import Blobs


class Committer:
    """A committer serves one reading of one source.

    It remembers which cursors that has seen, since each commit is a compare-and-set.
    """

    def __init__(self, destination: Destination) -> None:
        self._destination = destination
        self._versions: dict[str, int] = {}
        self._ruled_out: list[str] = []
        self._at_path: dict[str, str | None] = {}

    def known(self, path: str, start: bytes) -> Known:
        """Look up the cursors that could be those of a file with this path and start."""
        found = self._destination.look_up(Lookup(path=path, start=start[:HEAD_BYTES]))
        self._ruled_out = [cursor.name for cursor in found.cursors]
        self._at_path.setdefault(path, found.at_path)
        return Known(found.cursors, found.at_path, has_ids=self._destination.stream.id_field is not None)

    def all_cursors(self) -> Sequence[Cursor]:
        return self._destination.look_up(Lookup()).cursors

    def commit(self, batch: Batch, blobs: Blobs, cursor: Cursor | None, voids: bool = False) -> Receipt:
        if cursor is None:
            return self._destination.commit(batch, blobs, None)
        cursor = replace(cursor, version=self._versions.get(cursor.name, cursor.version) + 1)
        at_path = self._at_path.get(cursor.path)
        claim = Claim.model_construct(cursor=cursor, seen=self._ruled_out, at_path=at_path, voids=voids)
        receipt = self._destination.commit(batch, blobs, claim)
        self._versions[cursor.name] = cursor.version
        if cursor.version == 1 and cursor.size:
            self._at_path[cursor.path] = cursor.name
        return receipt

    def close(self, start: Cursor) -> None:
        """End the feed of a file that began at this cursor."""
        self._destination.end([start])
