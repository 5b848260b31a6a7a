"""A model that the daemon watches: it logs each change, and keeps the latest figures for Prometheus."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import takewhile
from threading import Event
from typing import NamedTuple

from streamlearn.analysis.changes.result import Change
from streamlearn.analysis.changes.scanner import Scanner
from streamlearn.analysis.changes.series import terms_of
from streamlearn.errors import NotFoundError
from streamlearn.families.contract import Posterior
from streamlearn.service.asking import query
from streamlearn.service.asking.changes import first_position, scanner_at
from streamlearn.service.requests import ChangesRequest, PosteriorRequest
from streamlearn.service.serving.upkeep import repeat
from streamlearn.service.state.context import Context
from streamlearn.service.state.view import history
from streamlearn.store import logged_changes
from streamlearn.store.catalog import Head, StoredModel
from streamlearn.store.log import Log
from streamlearn.store.run import Mark

MAX_KEYS = 100

_POLL_SECONDS = 0.5
_REST = 9  # Work that grows with the model or the log is followed by a rest of so many times its length.

logger = logging.getLogger("streamlearn")


class LoggedChange(NamedTuple):
    change: Change
    logged: float  # When a daemon first logged it, in seconds since 1970


class Watched(NamedTuple):
    """This is what a watch knows at a position. It has at most MAX_KEYS keys of each kind."""

    position: int
    changes: int  # Of all keys
    latest: dict[str, LoggedChange]  # The last change of each key that has changed most recently, by `key_label`
    posteriors: list[Posterior]  # Of the keys with the most events


def key_label(key: dict[str, str]) -> str:
    r"""Write a key as one text that no other key of its model has.

    >>> print(key_label({"shop": "a,b", "arm": "1"}))
    shop=a\,b,arm=1
    """
    return ",".join(f"{name}={value}".replace("\\", "\\\\").replace(",", "\\,") for name, value in key.items())


class _Pace:
    """This keeps some work to a small share of the time."""

    def __init__(self) -> None:
        self._rested = 0.0

    @property
    def seconds_to_rest(self) -> float:
        return max(self._rested - time.monotonic(), 0)

    @property
    def is_due(self) -> bool:
        return not self.seconds_to_rest

    @contextmanager
    def working(self) -> Iterator[None]:
        start = time.thread_time()
        try:
            yield
        finally:
            self._rested = time.monotonic() + _REST * (time.thread_time() - start)


@dataclass
class _Scan:
    """This is one pass along a model's log, which goes on as the log grows."""

    model: StoredModel
    erasures: int  # The log had had so many when the pass began.
    first_end: int  # It ended at this position then.
    scanner: Scanner
    mark: Mark
    changes: int = 0
    latest: dict[str, LoggedChange] = field(default_factory=dict)


class Watch:
    """A watch follows the model that has a name, whichever process feeds it, and outlives any one failure."""

    def __init__(self, context: Context, name: str) -> None:
        terms_of(context.model_named(name)[0].spec)
        self._context, self.name = context, name
        self.watched: Watched | None = None  # It is replaced whole, so any thread may read it.
        self.is_failing = False
        self._scan: _Scan | None = None
        self._posteriors: list[Posterior] = []
        self._asked: Head | None = None  # The posteriors are as of this head.
        self._scanning, self._asking = _Pace(), _Pace()

    def run(self, stop: Event) -> None:
        repeat(f"Watching {self.name}", self.catch_up, _POLL_SECONDS, stop)

    def catch_up(self, stop: Event) -> None:
        if self.is_failing and self._scan is None:  # The next pass may fail as late as the last one did.
            stop.wait(self._scanning.seconds_to_rest)
        try:
            model, stream, head = self._context.model_named(self.name)
            scan = self._scan_up_to(model, stream.log, Mark(head.position, head.chain), stop)
            if self.watched is None or (self._asked != head and self._asking.is_due):
                with self._asking.working():
                    found = query.posterior(self._context, self.name, PosteriorRequest(top=MAX_KEYS))
                self._asked, self._posteriors = head, found.posteriors
        except Exception as error:
            self.is_failing = True
            if isinstance(error, NotFoundError):
                self.watched = None
            raise
        self.watched = Watched(scan.mark.position, scan.changes, dict(scan.latest), self._posteriors)
        self.is_failing = False

    def _scan_up_to(self, model: StoredModel, log: Log, end: Mark, stop: Event) -> _Scan:
        """Read the entries that are new. If earlier observations may have changed, read all again at a gentle pace."""
        erasures, last_retraction = log.revision().erasures, log.retractions(end.position).positions.max(initial=0)
        start, scan = first_position(self._context, model, end.position), self._scan
        if scan is None or (scan.model, scan.erasures) != (model, erasures):
            scan = self.watched = None  # What it holds may have been erased.
        elif scan.mark.position < start or not log.holds(scan.mark):
            scan = None
        is_outdated = scan and (last_retraction > scan.first_end or (model.spec.unit and scan.mark != end))
        if scan is None or (is_outdated and self._scanning.is_due):
            with self._scanning.working():
                scanner = scanner_at(self._context, model, start, ChangesRequest())
                scan = _Scan(model, erasures, end.position, scanner, Mark(start))
                self._read(scan, end, stop)
        elif scan.mark != end and not model.spec.unit:
            self._read(scan, end, stop)
        return scan

    def _read(self, scan: _Scan, end: Mark, stop: Event) -> None:
        self._scan = None  # One that fails halfway cannot go on.
        runs = history(self._context, scan.model, ChangesRequest(), scan.mark.position, end.position)
        if scan.model.spec.unit:  # Their learner goes back to the writers as soon as all have been read.
            runs = iter(list(runs))
        found = scan.scanner.add(takewhile(lambda _: not stop.is_set(), runs))
        for change in sorted(found, key=lambda change: change.noticed_at):
            label = key_label(change.key)
            scan.latest.pop(label, None)
            scan.latest[label] = LoggedChange(change, self._log_once(scan.model, label, change))
            scan.changes += 1
            if len(scan.latest) > MAX_KEYS:
                del scan.latest[next(iter(scan.latest))]
        scan.mark, self._scan = end, scan

    def _log_once(self, model: StoredModel, label: str, change: Change) -> float:
        """Log a change unless a daemon has done so before, and return the time at which one did."""
        now = time.time()
        logged = self._context.store.writing(
            partial(
                logged_changes.claim,
                model=model,
                key=label,
                position=change.position_interval[0],
                noticed_at=change.noticed_at,
                now=now,
            )
        )
        if logged == now:
            fields = change.model_dump(mode="json", exclude_unset=True)
            fields["event_time"] = fields.pop("time")  # The line has a time of its own.
            subject = " ".join(filter(None, [model.name, label, change.term]))
            logger.warning(
                "A change in %s at position %s, from %s to %s",
                *(subject, f"{change.position:,}", *change.levels()),
                extra={"fields": {"model": model.name, **fields}},
            )
        return logged
