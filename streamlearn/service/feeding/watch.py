"""The reports that a feed makes on its sources, so that `status` can show them in any process."""

import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from threading import Lock

from streamlearn.service.feeding.destination import Destination
from streamlearn.service.feeding.readings import Reading
from streamlearn.service.state.monitor import HEARTBEAT_SECONDS, without_values
from streamlearn.service.tally import Tally
from streamlearn.store.activity import SourceKey


class FeedWatch:
    """A watch tells the monitor how each source of a feed fares. A daemon does that for the feeds of its clients."""

    def __init__(self, destination: Destination) -> None:
        self._destination, self._monitor = destination, destination.monitor
        self._reading: Reading | None = None
        self._reported: object = None
        self._due = 0.0  # When to report again, even if nothing has changed
        self._lock = Lock()  # No report of the saving thread may follow that of a reading's end.

    def running(self, readings: Sequence[Reading]) -> AbstractContextManager[None]:
        is_wanted = any(reading.kind for reading in readings)
        return self._monitor.saving(self._look) if self._monitor and is_wanted else nullcontext()

    @contextmanager
    def reading(self, reading: Reading) -> Iterator[None]:
        """Watch a reading while the block lasts, and note how it ends."""
        failure = None
        self._reading, self._due = reading, 0
        try:
            yield
        except Exception as error:
            failure = error
            raise
        finally:
            with self._lock:
                source, self._reading = self._source(), None
                if self._monitor and source and failure:
                    self._monitor.refuse(source, failure, self._destination.definition.types)
                elif self._monitor and source:
                    self._monitor.report(source, None)

    def count(self, tally: Tally) -> None:
        if self._monitor and (source := self._source()):
            self._monitor.count(source, tally.accepted, tally.duplicates, sum(tally.rejected.values()))

    def _source(self) -> SourceKey | None:
        reading = self._reading
        if reading is None or reading.kind is None:
            return None
        return SourceKey.of(self._destination.stream.name, reading.kind, reading.name)

    def _look(self) -> None:
        """Report how a live source stands, if that has changed or a heartbeat is due."""
        with self._lock:
            reading, source = self._reading, self._source()
            condition = reading.condition() if reading and reading.live else None
            if not (self._monitor and source and condition):
                return
            if condition != self._reported or time.monotonic() >= self._due:
                self._reported, self._due = condition, time.monotonic() + HEARTBEAT_SECONDS
                problem, lag = condition
                problem = problem and without_values(problem, self._destination.definition.types)
                self._monitor.report(source, problem, lag, is_live=True)
