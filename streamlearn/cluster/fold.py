"""Files folded part by part.

A file's parts are added up in order, and then the files in order. Neither depends on where or when a task ran, so the
bits do not either; and only a few results are held at a time.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeVar

import numpy as np

from streamlearn.batch import Reject
from streamlearn.cluster.runner import Runner
from streamlearn.model import snapshot
from streamlearn.model.merge import merge
from streamlearn.model.overlap import Numbered
from streamlearn.model.roles import NEVER, check_spelling, is_believed, times_of
from streamlearn.model.samples import Hasher, Sample
from streamlearn.model.snapshot import Header
from streamlearn.model.spec import POSITION, Spec
from streamlearn.model.statistics import Statistics
from streamlearn.numerics import Ints
from streamlearn.sources.locations import Location
from streamlearn.sources.parts import PartedFile, Plan, Recipe
from streamlearn.sources.records import Records
from streamlearn.sources.validation import RecordValidator

KEPT_REJECTS = 10_000
_KEPT_REJECT_BYTES = 2**24

Span = tuple[int, int]  # The least and the greatest time, in microseconds since 1970
Name = TypeVar("Name")


class Job(NamedTuple):
    stream: str
    specs: Sequence[Spec]
    arrival: int  # Against which a model judges whether an event's time lies too far ahead
    samples: bool = False  # Whether the hashes of the rows are sampled


class Planned(NamedTuple):
    location: Location
    recipe: Recipe
    plan: Plan


@dataclass
class Account:
    """What became of some records. Only the first rejects are kept, and all are counted."""

    accepted: int = 0
    rejected: Counter[str] = field(default_factory=Counter)
    rejects: list[Reject] = field(default_factory=list)
    times: dict[str, Span] = field(default_factory=dict)  # Of each time field
    spans: dict[int, Span] = field(default_factory=dict)  # Of the times that each spec believes, by its number
    conventions: dict[str, Any] = field(default_factory=dict)
    sample: Sample = field(default_factory=Sample)
    exported: Numbered | None = None  # The first rows, if they have positions as those of an export do

    def add(self, other: "Account") -> None:
        if len(self.rejects) == self.rejected.total():
            sizes = np.cumsum([len(reject.record) for reject in (*self.rejects, *other.rejects)])
            self.rejects = [*self.rejects, *other.rejects][: min(KEPT_REJECTS, (sizes <= _KEPT_REJECT_BYTES).sum())]
        self.accepted += other.accepted
        self.rejected += other.rejected
        _widen(self.times, other.times)
        _widen(self.spans, other.spans)
        self.conventions |= {name: value for name, value in other.conventions.items() if value}
        self.sample = Sample.joined([self.sample, other.sample])
        self.exported = self.exported or other.exported


@dataclass
class Folded:
    account: Account = field(default_factory=Account)
    statistics: list[Statistics] = field(default_factory=list)  # One for each spec, once anything has been added

    def add(self, other: "Folded") -> None:
        """`other` is used up."""
        self.account.add(other.account)
        for ours, theirs in zip(self.statistics, other.statistics, strict=False):
            merge(ours, theirs)
        self.statistics = self.statistics or other.statistics


def fold_files(
    runner: Runner,
    job: Job,
    files: Sequence[Planned],
    report: Callable[[str, float], None],
    check: Callable[[Planned, Account], None] = lambda file, account: None,
) -> tuple[Folded, list[Account]]:
    """The sum of all, and each file's counts and conventions. Every file must have a part; `check` may refuse it."""

    def tasks(plan: Plan) -> list[Plan]:
        return [replace(plan, parts=[part]) for part in plan.parts] if plan.apart else [plan]

    outcomes = runner.map(
        _fold,
        (
            (location, recipe, task, job, task.parts[0] == plan.parts[0])
            for location, recipe, plan in files
            for task in tasks(plan)
        ),
    )
    total, accounts, done, parts = Folded(), [], 0, sum(len(file.plan.parts) for file in files)
    for location, recipe, plan in files:
        folded = Folded()
        for task in tasks(plan):
            report(location.name, done / parts)
            account, packed = next(outcomes)
            with location.errors():
                pairs = zip(job.specs, packed, strict=True)
                folded.add(Folded(account, [snapshot.unpack(spec, *data) for spec, data in pairs]))
            done += len(task.parts)
        check(Planned(location, recipe, plan), folded.account)
        with location.errors():
            total.add(folded)
        accounts.append(replace(folded.account, rejects=[], sample=Sample(), exported=None))
    return total, accounts


def _fold(
    location: Location, recipe: Recipe, plan: Plan, job: Job, from_start: bool
) -> tuple[Account, list[tuple[Header, list[bytes]]]]:
    """A compressed file is one task, but has the parts that it would have otherwise."""
    folded, hasher = Folded(), Hasher(from_start)
    for part in PartedFile.at(location, recipe).read(plan):
        folded.add(_fold_part(recipe.validator(location.name), recipe, part, job, hasher))
    return folded.account, [snapshot.pack(statistics) for statistics in folded.statistics]


def _fold_part(validator: RecordValidator, recipe: Recipe, part: Iterable[Records], job: Job, hasher: Hasher) -> Folded:
    folded, clocks = Folded(Account(), [Statistics(spec) for spec in job.specs]), _clocks(recipe, job)
    for records in (records for records in part if len(records.frame)):
        batch = validator.admit(records, recipe.types)
        events = batch.events
        for statistics in folded.statistics if events.count else ():
            check_spelling(job.stream, events, statistics.spec.texts)
            statistics.fold(events, np.array([[events.count, job.arrival]]))
        times = {name: times_of(events, name) for name in clocks}
        clocks_of = {n: (spec, times[spec.time]) for n, spec in enumerate(job.specs) if spec.time}
        spans = {n: values[is_believed(spec, values, job.arrival)] for n, (spec, values) in clocks_of.items()}
        typed = {name: values[values != NEVER] for name, values in times.items() if recipe.types.get(name) == "time"}
        reasons = Counter(reject.reason for reject in batch.rejects)
        account = Account(events.count, reasons, batch.rejects, _spans(typed), _spans(spans), dict(records.kept))
        if job.samples:
            if hasher.is_at_start and POSITION in records.frame:
                fields = validator.fields(records, recipe.types)
                account.exported = Numbered.exported(records.frame[POSITION], fields, recipe.types)
            account.sample = Sample.of(hasher.enough(events))
        folded.account.add(account)
    return folded


def _clocks(recipe: Recipe, job: Job) -> set[str]:
    return {name for name, kind in recipe.types.items() if kind == "time"} | {s.time for s in job.specs if s.time}


def _spans(times: Mapping[Name, Ints]) -> dict[Name, Span]:
    return {name: (int(values.min()), int(values.max())) for name, values in times.items() if len(values)}


def _widen(spans: dict[Name, Span], others: Mapping[Name, Span]) -> None:
    for name, (least, greatest) in others.items():
        known = spans.get(name, (least, greatest))
        spans[name] = min(known[0], least), max(known[1], greatest)
