"""The activity of a process's sources: their counts, lag and errors.

A commit only counts in memory. The counts go to the database about once a second, in a transaction of their own, so
those of a process's last second are lost if it is killed.
"""

import re
import time
from collections.abc import Callable, Container, Iterator
from contextlib import contextmanager, suppress
from threading import Event, Lock, Thread

from streamlearn.errors import NotFoundError, StoreError, StreamlearnError
from streamlearn.store import activity
from streamlearn.store.activity import Activity, Condition, SourceKey
from streamlearn.store.connection import Store

HEARTBEAT_SECONDS = 30  # A reader reports this often, even if nothing has changed.

_SAVE_SECONDS = 1
_MOST_UNSAVED = 10_000
_ERROR_CHARACTERS = 1000
_QUOTED = re.compile(r"""(?<!\w)b?(['"`])((?:\\.|(?!\1).)*)(?:\1|$)|(?<=such as )[^'",]+""", re.DOTALL)


class SourceMonitor:
    """This holds the activity of sources that is not yet in the database."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._unsaved: dict[SourceKey, Activity] = {}
        self._counting = Lock()
        self._saving = Lock()  # While it is held, some activity may be neither here nor in the database.

    def count(self, source: SourceKey, accepted: int, duplicates: int, rejected: int) -> None:
        """Count the records of a commit."""
        if accepted or duplicates or rejected:
            with self._counting:
                self._of(source).count(accepted, duplicates, rejected, now())

    def report(self, source: SourceKey, error: str | None, lag: int | None = None, is_live: bool = False) -> None:
        """Note how a source stands."""
        with self._counting:
            self._of(source).condition = Condition(now(), error, lag, is_live)

    def refuse(self, source: SourceKey, error: Exception, fields: Container[str] = ()) -> None:
        """Note that a request or a reading has failed as a whole. Its message may quote these fields."""
        cause = str(error) if isinstance(error, StreamlearnError) else f"There was a fault: {type(error).__name__}."
        with self._counting:
            found = self._of(source)
            found.refused += 1
            found.condition = Condition(now(), without_values(cause, fields))

    def _of(self, source: SourceKey) -> Activity:
        found = self._unsaved.get(source)
        if found is None:
            found = Activity()
            if len(self._unsaved) < _MOST_UNSAVED:
                self._unsaved[source] = found
        return found

    def find(self, patient: bool = True) -> dict[SourceKey, Activity]:
        """Return the activity of all sources, as every process has stored it and as this one has seen it since."""
        with self._saving:
            with self._store.read(patient) as connection:
                found = activity.find(connection)
            with self._counting:
                found |= {key: found.get(key, Activity()).then(recent) for key, recent in self._unsaved.items()}
        return {key: each for key, each in found.items() if each.is_worth_showing()}

    def save(self) -> None:
        """Store the activity if that is possible at once, and otherwise keep it for the next time."""
        with self._saving:
            with self._counting:
                taken, self._unsaved = self._unsaved, {}
            with suppress(StoreError):
                for stream in {key.stream for key in taken}:
                    own = {key: recent for key, recent in taken.items() if key.stream == stream}
                    with suppress(NotFoundError), self._store.write(patient=False) as connection:
                        activity.add(connection, stream, own)
                    taken = {key: recent for key, recent in taken.items() if key not in own}
            with self._counting:
                self._unsaved |= {key: kept.then(self._unsaved.get(key, Activity())) for key, kept in taken.items()}

    @contextmanager
    def saving(self, look: Callable[[], None] = lambda: None) -> Iterator[None]:
        """Call `look` and then save, each second while the block lasts. Its end saves once more."""
        stop = Event()

        def work() -> None:
            while not stop.wait(_SAVE_SECONDS):
                look()
                self.save()

        thread = Thread(target=work, daemon=True)
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()
            self.save()


def now() -> int:
    """Return the time in microseconds since 1970."""
    return time.time_ns() // 1000


def without_values(message: str, fields: Container[str]) -> str:
    """Leave out whatever a message quotes but the names of these fields, so that no event's value is kept with it.

    >>> without_values("In the request, 'y' isn't a number, such as 'ann@example.com', so nothing was stored.", {"y"})
    "In the request, 'y' isn't a number, such as …, so nothing was stored."
    """
    text = _QUOTED.sub(lambda quoted: quoted[0] if quoted[2] in fields else "…", message[:_ERROR_CHARACTERS])
    return text.encode(errors="backslashreplace").decode()
