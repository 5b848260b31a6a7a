"""What a source hands to the store, to be committed together."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from streamlearn.families.contract import FieldType
from streamlearn.model.events import Events

HEAD_BYTES = 4096  # Files that agree in fewer bytes may do so by chance.


class Reject(NamedTuple):
    """A record that does not enter the log, as it was written."""

    source: str
    line: int  # Or the row, where the source has no lines
    reason: str
    record: bytes


@dataclass(frozen=True)
class Cursor:
    """A cursor says how far a source has been read.

    The source is known by the hash of that much of its decompressed content.
    """

    name: str  # The same for all of one source's cursors
    version: int  # One more with each commit, which succeeds only if the stored version is the one before
    path: str
    size: int
    hash: str
    head: str  # The hash of the first HEAD_BYTES consumed, by which candidates are found
    lines: int  # For Parquet and Arrow, which are hashed whole, the rows consumed
    open_line: bool = False  # The last line had no line end, so it may have been half written
    again: bool = False  # A feed with --again began this, and has not ended
    conventions: dict[str, Any] = field(default_factory=dict)  # How the source spells its numbers and times
    inode: str | None = None  # A followed file's inode tells it from a successor that starts alike.
    modified: int = 0  # When a followed file had last been written to, in nanoseconds since 1970
    following: bool = False  # The file is followed, and may get more lines.
    host: str | None = None  # Where it was last followed: several machines may each have a file at one path
    sample: str = ""  # The hashes of a followed file's first and last records
    copied: bool = False  # Another file began alike, so what follows in this one may have been counted.
    stopped: str | None = None  # Why a follower does not read the file at this path
    open_start: int | None = None  # Where the last record begins, if it may be half written and can be voided
    open_entries: dict[str, Any] = field(default_factory=dict)  # The events and rejects which that record became


@dataclass(frozen=True)
class Partition:
    """A partition of a Kafka topic, and how far it has been read."""

    next_offset: int
    epoch: int | None = None  # That of the last message's leader, by which the broker can tell if it has been replaced
    tombstones: int = 0
    missed: int = 0  # Offsets passed over at the user's word
    end_offset: int = field(default=0, compare=False)  # As of the topic's last check

    @property
    def lag(self) -> int:
        return max(self.end_offset - self.next_offset, 0)


@dataclass(frozen=True)
class Topic:
    """A Kafka topic, and how far it has been read. It is known by its cluster's id and its name."""

    cluster: str
    name: str
    uuid: str  # Kafka's own, which tells it from a successor of the same name; empty before Kafka 2.8
    token: str  # Ours, which tells this stream's consumer group from others
    partitions: dict[int, Partition]
    again: bool = False  # A feed with --again began this, and has not ended
    conventions: dict[str, Any] = field(default_factory=dict)  # How its records are read; empty until one has been
    checked: int = field(default=0, compare=False)  # When its ends were last asked for, in microseconds since 1970
    group_id: str = field(default="", compare=False)  # The named consumer group that the stream has made its own


@dataclass(frozen=True)
class Batch:
    """Some typed events, and the rejects that lay among them."""

    events: Events
    types: dict[str, FieldType]  # What the typed fields were read as
    rejects: list[Reject] = field(default_factory=list)
    reading: dict[str, Any] = field(default_factory=dict)  # The source's format and conventions, to retry its rejects
    notes: Sequence[str] = ()  # What the user should know about how the records were read
