"""A stream's place in one Kafka topic, as the database has it."""

import xxhash

from streamlearn.batch import Topic
from streamlearn.service.feeding.updates import CursorMoved
from streamlearn.sources.kafka.resume import Extent
from streamlearn.store import catalog, offsets
from streamlearn.store.catalog import Stream
from streamlearn.store.connection import Connection, Store

_IDLE_MICROSECONDS = 10_000_000  # Ends that have not moved are noted no more often.


class Bookmark:
    """A `dry` one writes nothing."""

    def __init__(self, store: Store, stream: Stream, topic: str, dry: bool) -> None:
        self._store, self._stream, self._topic, self.dry = store, stream, topic, dry

    def known(self) -> list[Topic]:
        """One for each cluster on which the stream has read a topic of this name."""
        return self._store.reading(lambda connection: offsets.find(connection, self._stream.id, self._topic))

    def group(self, topic: Topic) -> str:
        """A name that all who feed this stream from the topic agree on, and no one else: not even a backup."""
        home = self._store.reading(offsets.home)
        return f"streamlearn-{self._stream.name}-{xxhash.xxh3_64_hexdigest(f'{topic.token}/{home}'.encode())[:12]}"

    def move(self, before: Topic | None, after: Topic) -> None:
        if not self.dry and not self._store.writing(lambda c: offsets.swap(c, self._locked(c), before, after)):
            raise CursorMoved

    def note_ends(self, stored: Topic, extent: Extent) -> None:
        ends = {number: held.stop for number, held in extent.held.items() if number in stored.partitions}
        moved = any(stored.partitions[number].end_offset != end for number, end in ends.items())
        checked = stored.checked if extent.silent else extent.time  # It tells how old the oldest end is.
        if not self.dry and (moved or checked > stored.checked + _IDLE_MICROSECONDS):
            self._store.writing(lambda c: offsets.note_ends(c, self._locked(c), stored, ends, checked))

    def note_group(self, topic: Topic, group_id: str) -> None:
        """Remember that a named group is the stream's own, which its offsets no longer show after a reset."""
        if topic.group_id != group_id:
            self._store.writing(lambda c: offsets.note_group(c, self._locked(c), topic, group_id))

    def close(self, topic: Topic) -> None:
        if topic.again:
            self._store.writing(lambda c: offsets.close(c, self._locked(c), topic))

    def _locked(self, connection: Connection) -> int:
        return catalog.stream(connection, self._stream.id, lock=True).id
