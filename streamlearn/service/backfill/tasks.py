"""Reads a backfill's files in tasks, and adds up their results. Nothing here knows the database.

A file's parts are added up in order, and then the files in order. Neither order depends on where or when a task ran,
so the bits do not either; and only a few results are held at a time.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np

from streamlearn.batch import HEAD_BYTES, Cursor, Reject
from streamlearn.errors import InputError
from streamlearn.model import snapshot
from streamlearn.model.events import Events
from streamlearn.model.numerals import two_currencies
from streamlearn.model.overlap import Numbered, StreamRows
from streamlearn.model.roles import check_spelling, is_believed, times_of
from streamlearn.model.samples import Hasher, Sample
from streamlearn.model.snapshot import Header
from streamlearn.model.spec import POSITION, Spec
from streamlearn.model.statistics import Statistics
from streamlearn.numerics import Ints
from streamlearn.service.tally import Tally
from streamlearn.sources.locations import Location
from streamlearn.sources.options import Options
from streamlearn.sources.parts import PartedFile, Plan, Recipe, reader_at
from streamlearn.sources.records import Records
from streamlearn.sources.resume import Known, matches

KEPT_REJECTS = 10_000
_KEPT_REJECT_BYTES = 2**24

TimeRange = tuple[int, int]  # A range is the least and the greatest time, in microseconds since 1970.
Arguments = tuple[Location, *tuple[Any, ...]]  # The first argument of a task is the file that it reads.
T = TypeVar("T")


class TaskRunner:
    """A runner of tasks in this process, one after another."""

    def map(self, task: Callable[..., T], calls: Iterable[Arguments]) -> Iterator[T]:
        """Yield the task's result for each call, in the order of the calls. An error names its file."""
        for location, *arguments in calls:
            with location.errors():
                result = task(location, *arguments)
            yield result

    def run(self, task: Callable[..., T], location: Location, *arguments: Any) -> T:
        """Run a task once, and wait for its result."""
        (result,) = self.map(task, [(location, *arguments)])
        return result


class FoldJob(NamedTuple):
    """What every task of one fold of files has in common."""

    stream: str
    specs: Sequence[Spec]
    arrival: int  # A model judges against this time whether an event's own time lies too far ahead.
    samples: bool = False  # If this is set, the hashes of the rows are sampled.


class PlannedFile(NamedTuple):
    """A file, how to read it, and the parts into which it is cut."""

    location: Location
    recipe: Recipe
    plan: Plan


@dataclass
class ReadSummary:
    """What a fold has found in some records, besides the models' statistics."""

    tally: Tally = field(default_factory=Tally)
    rejects: list[Reject] = field(default_factory=list)  # Only the first rejects are kept, but the tally counts all.
    field_times: dict[str, TimeRange] = field(default_factory=dict)  # Each time field has the range of its values.
    spec_times: dict[int, TimeRange] = field(default_factory=dict)  # Each spec's number has the times that it believes.
    conventions: dict[str, Any] = field(default_factory=dict)
    sample: Sample = field(default_factory=Sample)
    exported: Numbered | None = None  # These are the first rows, if they have positions as those of an export do.

    @property
    def rejected(self) -> int:
        return sum(self.tally.rejected.values())

    @property
    def currencies(self) -> dict[str, str]:
        """The currency of each field that has held money."""
        return dict(self.conventions.get("currencies", {}))

    def add(self, other: "ReadSummary") -> None:
        """Add the summary of the records that follow."""
        if len(self.rejects) == self.rejected:
            rejects = self.rejects + other.rejects
            sizes = np.cumsum([len(reject.record) for reject in rejects])
            self.rejects = rejects[: min(KEPT_REJECTS, (sizes <= _KEPT_REJECT_BYTES).sum())]
        self.tally.add(other.tally)
        _widen(self.field_times, other.field_times)
        _widen(self.spec_times, other.spec_times)
        currencies = self.currencies | other.currencies
        self.conventions |= {name: value for name, value in other.conventions.items() if value}
        if currencies:
            self.conventions["currencies"] = currencies
        self.sample = Sample.joined([self.sample, other.sample])
        self.exported = self.exported or other.exported


@dataclass
class FoldResult:
    """The statistics of some records, and the summary of reading them."""

    summary: ReadSummary = field(default_factory=ReadSummary)
    statistics: list[Statistics] = field(default_factory=list)  # Each spec has one, once anything has been added.

    def add(self, other: "FoldResult") -> None:
        """Add the result of the records that follow. `other` must not be used afterwards."""
        self.summary.add(other.summary)
        for ours, theirs in zip(self.statistics, other.statistics, strict=False):
            ours.merge(theirs)
        if not self.statistics:
            self.statistics = other.statistics


def read_head(location: Location, options: Options) -> bytes:
    """Read the start of a file's content, by which cursors are found."""
    return reader_at(location, options).start(HEAD_BYTES)[:HEAD_BYTES]


def read_head_if_decodable(location: Location, options: Options) -> bytes:
    """Read the start of a file with the options of an earlier backfill, which may not be a backfill of this file."""
    try:
        return read_head(location, options)
    except UnicodeError:
        return b""


def begins_with(location: Location, options: Options, cursor: Cursor) -> bool:
    """Tell whether a file begins with the content that a cursor has read."""
    return any(matches(reader_at(location, options).chunks(), [cursor]))


def plan_file(location: Location, recipe: Recipe, known: Known, again: bool, specs: Sequence[Spec]) -> Plan:
    """Cut what is new in a file into parts. A new file that was plainly not meant for these specs is refused."""
    check = partial(recipe.validator(location.name).check_first, types=recipe.types, specs=specs)
    return PartedFile.at(location, recipe).plan(known, again, check)


def plan_file_again(location: Location, recipe: Recipe, start: Cursor, end: Cursor) -> Plan:
    """Cut a file into the parts that an earlier backfill read between two cursors."""
    return PartedFile.at(location, recipe).plan_again(start, end)


def repeats_rows(location: Location, recipe: Recipe, plan: Plan, known: StreamRows) -> bool:
    """Tell whether the planned rows of a file repeat those that are known."""
    validator, parts = recipe.validator(location.name), PartedFile.at(location, recipe).read(plan)
    batches = (records for part in parts for records in part if len(records.frame))
    return known.is_repeated_by(validator.admit(records, recipe.types).events for records in batches)


def fold_files(
    runner: TaskRunner,
    job: FoldJob,
    files: Sequence[PlannedFile],
    report: Callable[[str, float], None],
    check: Callable[[PlannedFile, ReadSummary], None] | None = None,
) -> tuple[FoldResult, list[ReadSummary]]:
    """Fold files, and return the sum of them all, with each file's counts and conventions.

    Every file must have a part. `check` sees each file once it is folded, and may refuse it by raising.
    """
    calls = (
        (location, recipe, task_plan, job, task_plan.parts[0] == plan.parts[0])
        for location, recipe, plan in files
        for task_plan in _split_into_tasks(plan)
    )
    results = runner.map(_fold_parts, calls)
    total, summaries = FoldResult(), []
    parts_done, all_parts = 0, sum(len(file.plan.parts) for file in files)
    for file in files:
        folded = FoldResult()
        for task_plan in _split_into_tasks(file.plan):
            report(file.location.name, parts_done / all_parts)
            summary, packed = next(results)
            _check_currencies(file.location.name, folded.summary, summary)
            with file.location.errors():
                statistics = [snapshot.unpack(spec, *data) for spec, data in zip(job.specs, packed, strict=True)]
                folded.add(FoldResult(summary, statistics))
            parts_done += len(task_plan.parts)
        if check:
            check(file, folded.summary)
        with file.location.errors():
            total.add(folded)
        summaries.append(replace(folded.summary, rejects=[], sample=Sample(), exported=None))
    return total, summaries


def _check_currencies(name: str, earlier: ReadSummary, later: ReadSummary) -> None:
    """Refuse a file whose parts are in different currencies, since each part has kept to its own first one."""
    for field_name, code in later.currencies.items():
        first = earlier.currencies.get(field_name, code)
        if code != first:
            raise InputError(f"In {name}, {field_name} {two_currencies(first, code)}.")


def _split_into_tasks(plan: Plan) -> list[Plan]:
    """Give each part a task of its own, unless the parts can only be read in a row, as in a compressed file."""
    return [replace(plan, parts=[part]) for part in plan.parts] if plan.apart else [plan]


def _fold_parts(
    location: Location, recipe: Recipe, plan: Plan, job: FoldJob, from_start: bool
) -> tuple[ReadSummary, list[tuple[Header, list[bytes]]]]:
    """Fold each part of a plan on its own and add them up, so that the bits do not depend on the split into tasks."""
    folded, hasher = FoldResult(), Hasher(from_start)
    for part in PartedFile.at(location, recipe).read(plan):
        result = _fold_part(location, recipe, part, job, hasher)
        _check_currencies(location.name, folded.summary, result.summary)
        folded.add(result)
    return folded.summary, [snapshot.pack(statistics) for statistics in folded.statistics]


def _fold_part(location: Location, recipe: Recipe, part: Iterable[Records], job: FoldJob, hasher: Hasher) -> FoldResult:
    validator = recipe.validator(location.name)
    folded = FoldResult(ReadSummary(), [Statistics(spec) for spec in job.specs])
    for records in part:
        if not len(records.frame):
            continue
        batch = validator.admit(records, recipe.types)
        events = batch.events
        if events.count:
            for statistics in folded.statistics:
                check_spelling(job.stream, events, statistics.spec.raw_texts)
                statistics.fold(events, np.array([[events.count, job.arrival]]))
        tally = Tally.of(batch, events.count)
        field_times, spec_times = _time_ranges(events, recipe, job)
        summary = ReadSummary(tally, batch.rejects, field_times, spec_times, dict(records.kept))
        if job.samples:
            if hasher.is_at_start and POSITION in records.frame:
                fields = validator.fields(records, recipe.types)
                summary.exported = Numbered.exported(records.frame[POSITION], fields, recipe.types)
            summary.sample = Sample.of(hasher.enough(events))
        folded.summary.add(summary)
    return folded


def _time_ranges(events: Events, recipe: Recipe, job: FoldJob) -> tuple[dict[str, TimeRange], dict[int, TimeRange]]:
    """Return the range of each time field by its name, and that of the times which each spec believes by its number."""
    stored = {name: events.read(name, "time")[0] for name, kind in recipe.types.items() if kind == "time"}
    by_field = {name: column.drop_nulls().to_physical().to_numpy() for name, column in stored.items()}
    by_spec = {}
    for number, spec in enumerate(job.specs):
        if spec.time:
            times = times_of(events, spec)
            by_spec[number] = times[is_believed(spec, times, job.arrival)]
    return _ranges(by_field), _ranges(by_spec)


def _ranges(times: Mapping[T, Ints]) -> dict[T, TimeRange]:
    return {name: (int(values.min()), int(values.max())) for name, values in times.items() if len(values)}


def _widen(ranges: dict[T, TimeRange], others: Mapping[T, TimeRange]) -> None:
    for name, (least, greatest) in others.items():
        known = ranges.get(name, (least, greatest))
        ranges[name] = min(known[0], least), max(known[1], greatest)
