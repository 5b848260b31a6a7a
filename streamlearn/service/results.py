"""What each method returns, and each command prints with --json."""

from collections import Counter
from collections.abc import Mapping
from datetime import datetime
from typing import Literal

import polars as pl
from pydantic import BaseModel, Field

from streamlearn.batch import Reject
from streamlearn.families.contract import FieldType
from streamlearn.model.account import Account
from streamlearn.model.inputs import MISSING
from streamlearn.model.results import Posteriors as Posteriors
from streamlearn.model.results import Predictions as Predictions
from streamlearn.model.spec import Spec
from streamlearn.readable import counted
from streamlearn.tabular import Result, records_frame

_NOTES = 10
_RECORD_BYTES_SHOWN = 1000


class Defined(BaseModel, frozen=True, defer_build=True):
    model: str
    stream: str
    spec: Spec
    position: int


class Models(Result, frozen=True):
    models: list[Defined]


class Created(Result, Defined, frozen=True):
    """This describes a model that was asked for. `created` is false if the same definition was already there.

    `replaced` is true if it took the place of another definition.
    """

    created: bool
    replaced: bool = False


class Applied(Result, frozen=True):
    models: list[Created]


class Fed(Result, frozen=True):
    """This accounts for a feed, in which read = accepted + duplicates + rejected.

    `conflicts` counts those of the duplicates that held other values than the first event with their id. `skipped`
    counts the accepted events of no use to each model, and `unusable` those of them that had a value which the model
    cannot use, rather than a missing one. `tombstones` are Kafka's messages without a value: they hold no record, so
    they are not among those read.
    """

    stream: str
    read: int
    accepted: int
    duplicates: int
    conflicts: int = 0
    rejected: int
    position: int
    skipped: dict[str, int]
    unusable: dict[str, int]
    tombstones: int = 0

    @property
    def exit_status(self) -> int:
        return 3 if self.rejected or any(self.unusable.values()) else 0


class RejectedRecord(BaseModel, frozen=True, defer_build=True):
    line: int
    reason: str
    record: str

    @staticmethod
    def of(reject: Reject) -> "RejectedRecord":
        """Describe a reject, with the start of its record alone."""
        record = reject.record[:_RECORD_BYTES_SHOWN].decode(errors="backslashreplace")
        return RejectedRecord(line=reject.line, reason=reject.reason, record=record)


class Received(Fed, frozen=True):
    """This is the answer to one request. `rejects` shows the start of each of its first 100 rejected records."""

    rejects: list[RejectedRecord]

    def _rows(self) -> pl.DataFrame:
        return records_frame([self], deep=False)


class Preview(Result, frozen=True):
    """This shows how a source would be read.

    `rows` and `rejects` are the first few. `accepted` includes events whose ids would turn out to be repeats.
    """

    stream: str
    source: str
    format: str | None
    separator: str | None
    header_line: int | None
    decimal: str | None
    time_format: str | None
    timezone: str
    fields: dict[str, FieldType]
    unread: list[str]
    rows: list[dict[str, str | None]]
    read: int
    accepted: int
    rejected: int
    missing: dict[str, int]
    invalid: dict[str, int]  # Values that are not of their field's type, in records that another model can use
    rejects: list[RejectedRecord]

    @property
    def exit_status(self) -> int:
        return 3 if self.rejected or self.invalid else 0

    def _rows(self) -> pl.DataFrame:
        return pl.DataFrame(self.rows, schema=dict.fromkeys(self.fields, pl.String))


class Backfilled(Fed, frozen=True):
    """The counts are those of what was new: `files` of it, in `parts`.

    `caught_up` names the models for which the files of earlier backfills were folded again.
    """

    files: int
    parts: int
    caught_up: list[str]


class PredictionsWritten(Predictions, frozen=True):
    """The predictions are in the file, and not here."""

    file: str
    rows: int

    def _rows(self) -> pl.DataFrame:
        return records_frame([self], deep=False)


class Check(BaseModel, frozen=True, defer_build=True):
    """This is the outcome of replaying one model.

    `first_difference` is the position of the first snapshot that the log does not bear out.
    """

    digest: str
    matches: bool
    snapshots: int
    first_difference: int | None


class Replayed(Result, frozen=True):
    stream: str
    position: int
    models: dict[str, Check]
    rebuilt: bool

    @property
    def exit_status(self) -> int:
        return 0 if self.rebuilt or all(check.matches for check in self.models.values()) else 1


class Retracted(Result, frozen=True):
    """This accounts for a retraction.

    `retracted` lists the events' positions. Each retraction takes a position of its own, up to `position`.
    """

    stream: str
    retracted: list[int]
    backfills: list[int] = Field(default_factory=list)  # Those of `retracted` that held a backfill
    position: int


class Erased(Result, frozen=True):
    """This counts what an erasure took, or with `dry_run` would take.

    Of the `erased` events, `with_units` did not match, but belonged to a unit that a matching event started.
    `summaries` counts the checkpoints and backfills' statistics that lost a key, a level's name or a unit.
    """

    stream: str
    position: int
    erased: int
    with_units: int
    rejects: int
    summaries: int
    dry_run: bool

    @property
    def is_empty(self) -> bool:
        return not (self.erased or self.rejects or self.summaries)


class Expired(Result, frozen=True):
    """So many entries have `expired`, or with `dry_run` would. The log then starts at the position `checkpoint`."""

    stream: str
    position: int
    checkpoint: int
    expired: int
    dry_run: bool

    @property
    def is_empty(self) -> bool:
        return not self.expired


class Compacted(Result, frozen=True):
    """This gives the bytes that the logs of some streams took before and after they were compressed."""

    streams: list[str]
    bytes_before: int
    bytes: int


class Exported(Result, frozen=True):
    stream: str
    file: str
    position: int
    events: int


class ModelHealth(Account, frozen=True, defer_build=True):
    """The figures are None if the model cannot be brought up to date.

    `warning` is set then, and also if the last events have stopped suiting the model.
    """

    model: str
    n: int | None = None
    skipped: dict[str, int] | None = None
    warning: str | None = None


class ModelStatus(ModelHealth, frozen=True, defer_build=True):
    spec: Spec
    snapshots: int
    keys: int | None = None
    digest: str | None = None


class SourceStatus(BaseModel, frozen=True, defer_build=True):
    """This describes one way by which events reach a stream: HTTP, followed files, a topic, or a fed file or pipe.

    `refused` counts the requests or readings that failed as a whole. `checked` is when its reader last reported.
    `error` is the last failure, which was last seen at `failed`. `warning` is set while the source needs attention.
    """

    kind: Literal["http", "followed", "topic", "file"]
    name: str
    accepted: int
    duplicates: int
    rejected: int
    refused: int
    last_event: datetime | None
    checked: datetime
    lag: int | None
    lag_unit: Literal["bytes", "messages"] | None
    error: str | None
    failed: datetime | None
    warning: str | None


class PartitionStatus(BaseModel, frozen=True, defer_build=True):
    """This says how far a partition has been read.

    `offset` is the next to be read. `missed` counts the offsets that --skip-to passed over.
    """

    partition: int
    offset: int
    lag: int
    tombstones: int
    missed: int


class TopicStatus(BaseModel, frozen=True, defer_build=True):
    """This says how far a topic has been read.

    `lag` counts the offsets not yet read, up to where the topic ended when a feed last `checked`.
    """

    topic: str
    cluster: str
    lag: int
    checked: datetime
    partitions: list[PartitionStatus]


class BackfillStatus(BaseModel, frozen=True, defer_build=True):
    """This is one entry of the log, which stands for so many events."""

    position: int
    events: int
    rejected: int
    files: int


class ErasureStatus(BaseModel, frozen=True, defer_build=True):
    """So many events were erased when the log stood at `position`. Until it is `finished`, some bytes may remain."""

    position: int
    time: datetime
    events: int
    finished: bool


class StreamStatus(BaseModel, frozen=True, defer_build=True):
    """This describes a stream. `stopped` gives the reason for each followed file that is not being read."""

    stream: str
    position: int
    rejected: int
    conflicts: int = 0  # Events that were dropped for a repeated id, though they held other values
    retracted: int
    id: str | None
    segments: int
    bytes: int
    fields: dict[str, FieldType]
    files: list[str]
    stopped: dict[str, str] = {}
    last_event: datetime | None = None  # When the last entry arrived
    sources: list[SourceStatus] = []
    topics: list[TopicStatus] = []
    backfills: list[BackfillStatus] = []
    checkpoint: int = 0  # The entries up to this position have expired.
    erasures: list[ErasureStatus] = []
    models: list[ModelStatus]


class Status(Result, frozen=True):
    database: str
    streams: list[StreamStatus]


class Rejected(RejectedRecord, frozen=True):
    """This is a record that was kept aside.

    `position` is where the log stood before the record's batch. Bytes that are not UTF-8 show as escapes.
    """

    source: str
    position: int
    arrival: datetime


class Rejects(Result, frozen=True):
    stream: str
    rejected: int
    reasons: dict[str, int]
    rejects: list[Rejected]


class SkippedEvent(BaseModel, frozen=True, defer_build=True):
    """`record` is the start of the event, as JSON."""

    position: int
    arrival: datetime
    reason: str
    record: str


class Skipped(Result, frozen=True):
    """This counts by reason what a model could not use, and lists the last such events."""

    model: str
    position: int
    skipped: int
    reasons: dict[str, int]
    events: list[SkippedEvent]

    def _rows(self) -> pl.DataFrame:
        return records_frame(self.events) if self.events else pl.DataFrame(schema=list(SkippedEvent.model_fields))


class Dropped(Result, frozen=True):
    models: list[str]
    stream: str | None


class Renamed(Result, frozen=True):
    kind: Literal["model", "stream"]
    old: str
    new: str


class Publication(BaseModel, frozen=True, defer_build=True):
    """This says what readers now see of a model.

    `written` is false if they saw this position, or a later one, already.
    """

    model: str
    position: int
    level: float
    rows: int
    written: bool


class Published(Result, frozen=True):
    models: list[Publication]


class Plotted(Result, frozen=True):
    model: str
    position: int
    kind: str
    file: str


class BackedUp(Result, frozen=True):
    file: str
    bytes: int


def reason_notes(action: str, noun: str, reasons: Mapping[str, int]) -> list[str]:
    """
    >>> reason_notes("cats skipped", "event", {"x is missing": 2})
    ['cats skipped 2 events: x is missing.']
    """
    return [f"{action} {counted(count, noun)}: {reason}." for reason, count in Counter(reasons).most_common(_NOTES)]


def unusable(skipped: Mapping[str, int]) -> int:
    return sum(count for reason, count in skipped.items() if not reason.endswith(MISSING))
