"""A backfill as the log holds it: one entry that names the files, and their statistics for each model."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import PurePath
from typing import Any, NamedTuple

from pydantic import BaseModel

from streamlearn.batch import Cursor
from streamlearn.errors import BackfilledError
from streamlearn.families.contract import FieldType
from streamlearn.model import snapshot
from streamlearn.model.samples import Sample
from streamlearn.model.spec import Spec
from streamlearn.model.statistics import Statistics
from streamlearn.sources.options import Options
from streamlearn.store import backfills, catalog
from streamlearn.store.backfills import Place
from streamlearn.store.catalog import StoredModel
from streamlearn.store.connection import Connection
from streamlearn.store.log import Log
from streamlearn.store.run import BACKFILL


class EntryFile(BaseModel, frozen=True, defer_build=True):
    """This is a backfilled file. Its content up to `size` has `hash`, and what is before `start` counted already."""

    name: str
    format: str | None  # As given, or as its name told
    size: int
    hash: str
    head: str
    start: int
    start_lines: int
    start_conventions: dict[str, Any]
    accepted: int
    rejected: int
    rules: int = 1  # The version of the rules by which its values were read, which format 1 does not record
    # A retraction needs these, which format 1 lacks: the cursor that the file moved, to which version, and from where.
    cursor: str | None = None
    version: int = 1
    before: Cursor | None = None

    def cursors(self) -> tuple[Cursor, Cursor]:
        """Return where the reading began, and where it ended."""
        conventions = self.start_conventions | {"rules": self.rules}
        start = Cursor("", 0, self.name, self.start, "", "", self.start_lines, conventions=conventions)
        return start, replace(start, size=self.size, hash=self.hash, head=self.head)


class BackfillEntry(BaseModel, frozen=True, defer_build=True):
    """An entry holds all that it takes to fold the same events in the same parts again."""

    files: list[EntryFile]
    options: Options
    types: dict[str, FieldType]
    part_bytes: int
    part_rows: int
    readers: list[list[tuple[str, FieldType]]] = []  # Each model's fields; none in format 1, where all had to fit
    began: int  # In microseconds since 1970; the events' arrival, as a model that forgets sees it
    times: dict[str, tuple[int, int]]  # The least and greatest value of each time field
    sample: Sample | None = None  # Of the hashes of the files' rows; none in format 1

    @property
    def events(self) -> int:
        return sum(file.accepted for file in self.files)

    @property
    def rejected(self) -> int:
        return sum(file.rejected for file in self.files)

    def without_folders(self) -> "BackfillEntry":
        names = (PurePath(file.name.partition("::")[0]).name for file in self.files)
        files = [file.model_copy(update={"name": name}) for file, name in zip(self.files, names, strict=True)]
        return self.model_copy(update={"files": files})


def entries(log: Log, stop: int) -> Iterator[tuple[int, BackfillEntry]]:
    """Yield the backfills that are live at a position."""
    return ((position, entry_at(log, position)) for position in log.backfills(0, stop))


def entry_at(log: Log, position: int) -> BackfillEntry:
    return BackfillEntry.model_validate_json(next(log.read(position - 1, position, ())).events.typed[BACKFILL][0])


class Obstacle(NamedTuple):
    """This says why a model cannot learn from a backfill, and what else would do, as parts of a sentence."""

    cause: str
    alternative: str = ""


def obstacle(spec: Spec) -> Obstacle | None:
    if spec.unit:
        return Obstacle("--unit")
    if not spec.likelihood.merges:
        return Obstacle(f"the {spec.family} family's state")
    if spec.forgetting is not None and not spec.forgetting.by_time:
        return Obstacle("a half-life in events", ", or give it one in time, as in --time FIELD --half-life 7d")
    return None


def require(log: Log, model: StoredModel, positions: list[int]) -> None:
    """Raise unless the backfills at these positions have been folded for the model."""

    def check(connection: Connection) -> None:
        for position in sorted(set(positions) - backfills.positions(connection, log.stream_id, model.spec)):
            stream = catalog.stream(connection, log.stream_id)
            if position not in log.backfills(0, stream.position):
                remedy = "it has been retracted since, so ask about a position before it, or after its retraction"
            elif found := obstacle(model.spec):
                remedy = f"with {found.cause} it needs the events themselves, so 'feed' another stream"
                remedy += found.alternative
            else:
                command = f"streamlearn backfill {stream.name}"
                remedy = f"run '{command}' to fold the files for it, and name them if they have moved"
            raise BackfilledError(
                f"{model.name} has not learned from the backfill at position {position:,} of {stream.name!r}, which "
                f"holds statistics only for the models, and the version of the fold, that it was run with; {remedy}.",
                position,
            )

    if positions:
        log.store.reading(check)


def span(log: Log, model: StoredModel, position: int) -> tuple[int, int] | None:
    """Return the least and greatest value of the model's time field, if any event has one."""
    require(log, model, [position])
    return log.store.reading(lambda c: backfills.summary(c, Place.of(log.stream_id, model.spec, position))).span


def stored(log: Log, model: StoredModel, position: int, only: str | None = None) -> Statistics:
    def load(connection: Connection) -> Statistics:
        head = backfills.summary(connection, place).header
        return snapshot.unpack(model.spec, head, backfills.parts(connection, place, head, only), only)

    place = Place.of(log.stream_id, model.spec, position)
    require(log, model, [position])
    return log.store.reading(load)
