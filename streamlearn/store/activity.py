"""What each source of a stream has done lately, so that any process can report on it."""

from dataclasses import asdict, dataclass
from typing import Literal, NamedTuple

from sqlalchemy import Connection, delete, insert, select

from streamlearn.store import catalog
from streamlearn.store.tables import sources, streams

SourceKind = Literal["http", "followed", "topic", "file"]

_FILES_KEPT = 20
_NAME_CHARACTERS = 500


class SourceKey(NamedTuple):
    stream: str
    kind: SourceKind
    name: str

    @classmethod
    def of(cls, stream: str, kind: SourceKind, name: str) -> "SourceKey":
        """Name a source, by the end of its path if that is too long for an index."""
        return cls(stream, kind, name if len(name) <= _NAME_CHARACTERS else "…" + name[-_NAME_CHARACTERS:])


class Condition(NamedTuple):
    """This is how a source stood when its reader last looked. `is_live` says that the reader meant to go on."""

    time: int
    error: str | None = None
    lag: int | None = None
    is_live: bool = False


@dataclass(slots=True)
class Activity:
    """This sums up what a source did over some stretch of time. Times are in microseconds since 1970, or 0."""

    accepted: int = 0
    duplicates: int = 0
    rejected: int = 0
    refused: int = 0  # Requests and readings that failed as a whole
    last_event: int = 0
    last_record: int = 0  # It may have been a duplicate, or rejected.
    late_duplicates: int = 0  # These two count the records since the last event.
    late_rejects: int = 0
    condition: Condition | None = None

    @property
    def checked(self) -> int:
        return max(self.last_record, self.condition.time if self.condition else 0)

    def count(self, accepted: int, duplicates: int, rejected: int, time: int) -> None:
        """Count the records of one commit."""
        self.accepted += accepted
        self.duplicates += duplicates
        self.rejected += rejected
        self.last_record = time
        if accepted:
            self.last_event, self.late_duplicates, self.late_rejects = time, 0, 0
        else:
            self.late_duplicates += duplicates
            self.late_rejects += rejected

    def then(self, later: "Activity") -> "Activity":
        """Return the sum of this stretch and the next."""
        return Activity(
            self.accepted + later.accepted,
            self.duplicates + later.duplicates,
            self.rejected + later.rejected,
            self.refused + later.refused,
            max(self.last_event, later.last_event),
            max(self.last_record, later.last_record),
            later.late_duplicates + (0 if later.accepted else self.late_duplicates),
            later.late_rejects + (0 if later.accepted else self.late_rejects),
            later.condition or self.condition,
        )

    def is_worth_showing(self) -> bool:
        """Tell whether the source has given a record, has failed, or is being read."""
        return bool(self.last_record or (self.condition and (self.condition.error or self.condition.is_live)))


def find(connection: Connection, stream: str | None = None) -> dict[SourceKey, Activity]:
    """Return the activity of the sources of one stream, or of all."""
    query = select(streams.c.name, sources.c.kind, sources.c.name, sources.c.activity).join_from(sources, streams)
    rows = connection.execute(query if stream is None else query.where(streams.c.name == stream))
    found = {}
    for *key, stored in rows:
        condition = stored["condition"] and Condition(*stored["condition"])
        found[SourceKey(*key)] = Activity(**stored | {"condition": condition})
    return found


def add(connection: Connection, stream: str, recent: dict[SourceKey, Activity]) -> None:
    """Add the recent activity of a stream's sources to what is stored. Of fed files, only the last few are kept."""
    stream_id = catalog.stream_named(connection, stream, lock=True).id
    stored = find(connection, stream)
    merged = stored | {key: stored.get(key, Activity()).then(activity) for key, activity in recent.items()}
    kept = {key: activity for key, activity in merged.items() if activity.is_worth_showing()}
    files = sorted((key for key in kept if key.kind == "file"), key=lambda key: kept[key].checked)
    for key in files[:-_FILES_KEPT]:
        del kept[key]
    for key in merged:
        place = {"stream_id": stream_id, "kind": key.kind, "name": key.name}
        if key in stored and kept.get(key) != stored[key]:
            connection.execute(delete(sources).filter_by(**place))
        if key in kept and kept[key] != stored.get(key):
            connection.execute(insert(sources), {**place, "activity": asdict(kept[key])})
