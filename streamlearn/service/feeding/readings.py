"""How a feed reads each kind of source: what it may do side by side, and what it commits beside the events."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

from streamlearn.batch import Batch, Cursor, Reject
from streamlearn.errors import InputError
from streamlearn.service.feeding.destination import Committer
from streamlearn.service.state.appending import SourceUpdate
from streamlearn.service.state.stream import StreamDefinition
from streamlearn.sources.follow.source import SETTLE_SECONDS, Followed
from streamlearn.sources.inputs import File, Part, Pipe, ReadRequest, Source, Values
from streamlearn.sources.records import Records, Types
from streamlearn.sources.resume import is_rewound
from streamlearn.sources.validation import RecordValidator
from streamlearn.store.activity import SourceKind
from streamlearn.store.segments import Blobs


class Step(NamedTuple):
    """A step holds some records, and the cursor or update whose commit beside them makes them count once."""

    source: str
    parse: Callable[[Types], Records]
    share: float | None = None  # How much of the source has been read, from 0 to 1
    placed: Callable[[list[Reject]], list[Reject]] = list  # Says where rejects lay, if not in lines of `source`
    tombstones: int = 0
    cursor: Cursor | None = None
    voids: bool = False  # The records replace one that was fed half written.
    update: SourceUpdate | None = None

    def parsed(self, records: Records) -> "Step":
        return self._replace(parse=lambda types: records)

    def admit(self, validator: RecordValidator, types: Types) -> "Admitted":
        records = self.parse(types)
        batch = validator.admit(records, types)
        return Admitted(self, records, replace(batch, rejects=self.placed(batch.rejects)), Blobs.of(batch.events))


class Admitted(NamedTuple):
    """A step whose records have been parsed and typed, and are ready to be committed."""

    step: Step
    records: Records
    batch: Batch
    blobs: Blobs


class Reading(ABC):
    """One feed's reading of one source."""

    reads_ahead = True  # It may be parsed ahead of its commits.
    threaded = True  # It may be read on another thread than the caller's.
    live = False  # Its events come as they happen, and its steps end by themselves once a stop is asked for.
    resumable = False  # It has an end, so a stop leaves it unfinished; and a cursor, so the same command finishes it.
    commits_empty_steps = False  # Its cursors move even without a record.
    kind: SourceKind | None = None  # `status` lists the source if it has one.

    def __init__(self, name: str) -> None:
        self.name = name

    @property
    def resumed(self) -> bool:
        """Tell whether some of the source had been fed before this reading of it."""
        return False

    @abstractmethod
    def steps(self, request: ReadRequest, committer: Committer) -> Iterator[Step]:
        """Yield the steps from the stored cursor on. After a `CursorMoved` they are asked for again."""

    def is_whole(self) -> bool:
        """Tell whether all of the source is there."""
        return not self.live

    def screen(self, records: Records, validator: RecordValidator, definition: StreamDefinition) -> None:
        """Refuse a new source if its first records show that it is the wrong one, or is being misread."""
        if not self.resumed:
            is_empty, is_file = not definition.stream.position, isinstance(self, FileReading)
            validator.screen(records, definition.types, definition.specs, is_empty, self.is_whole(), is_file)

    def condition(self) -> tuple[str | None, int | None] | None:
        """Return what holds a live source up and how many bytes it lags, or None before anything is known."""
        return None

    def close(self) -> None:  # noqa: B027
        """Let go of the source, however its reading has ended."""

    def set_aside(self, error: InputError) -> bool:
        """Tell whether the reading can start over without the part of its source that has been refused."""
        return False

    def finish(self, committer: Committer) -> list[str]:
        """End the reading once all of a feed's sources have been read, and return its notes."""
        return []


class _CursorlessReading(Reading):
    """A reading of a source that has no cursor."""

    def __init__(self, source: Source) -> None:
        super().__init__(source.name)
        self._source = source

    def steps(self, request: ReadRequest, committer: Committer) -> Iterator[Step]:
        return (_step(self.name, part) for part in self._source.parts(request))


class ValuesReading(_CursorlessReading):
    def __init__(self, source: Values) -> None:
        super().__init__(source)
        self.reads_ahead = self.threaded = source.is_large_frame  # An iterator may be tied to the caller's thread.


class PipeReading(_CursorlessReading):
    live, kind = True, "file"
    _source: Pipe

    def is_whole(self) -> bool:
        return self._source.ended()


class FileReading(Reading):
    resumable, kind = True, "file"

    def __init__(self, file: File) -> None:
        super().__init__(file.name)
        self.file = file

    def steps(self, request: ReadRequest, committer: Committer) -> Iterator[Step]:
        return (_step(self.name, part) for part in self.file.parts(request))

    @property
    def resumed(self) -> bool:
        return bool(self.file.start and self.file.start.size)

    def finish(self, committer: Committer) -> list[str]:
        """Close the cursor. Only now is an --again over: until here, running it once more resumes it."""
        start = self.file.start
        if start and (start.version or start.again):
            committer.close(start)
        notes = [f"What had been fed of {self.name} before was not counted again."] if self.resumed else []
        if start and is_rewound(start):
            notes.append(f"The last record of {self.name} had been fed half written, so it was voided and read again.")
        return notes


class FollowedReading(Reading):
    reads_ahead = False  # It looks at its own commits.
    live = commits_empty_steps = True
    kind = "followed"

    def __init__(self, source: Followed) -> None:
        super().__init__(source.name)
        self._source = source
        self._cursor: Cursor | None = None

    def steps(self, request: ReadRequest, committer: Committer) -> Iterator[Step]:
        for part in self._source.follow(request, committer.all_cursors()):
            self._cursor = part.cursor
            yield _step(part.cursor.path if part.cursor else self.name, part)

    @property
    def resumed(self) -> bool:
        return bool(self._cursor and self._cursor.version)

    def condition(self) -> tuple[str | None, int]:
        return self._source.problem(), self._source.lag_bytes

    def set_aside(self, error: InputError) -> bool:
        entry, self._source.reading = self._source.reading, None
        if entry:
            self._source.set_aside(entry, error, SETTLE_SECONDS)
        return entry is not None


def _step(source: str, part: Part) -> Step:
    return Step(source, part.parse, part.share, cursor=part.cursor, voids=part.voids)
