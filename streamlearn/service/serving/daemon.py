"""The service's long-running side: group commit, followed files and topics, and upkeep."""

import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from threading import Event, Thread
from typing import Unpack

from streamlearn.errors import StoreError, StreamlearnError
from streamlearn.service import status
from streamlearn.service.asking.figures import Choices, Figures, figures
from streamlearn.service.asking.overview import Overview, overview
from streamlearn.service.feeding.feedable import sources_of
from streamlearn.service.options import ReadingOptions, reading_options
from streamlearn.service.publish import keep_published
from streamlearn.service.results import TopicStatus
from streamlearn.service.serving.following import Following
from streamlearn.service.serving.intake import Intake
from streamlearn.service.serving.relay import Relay
from streamlearn.service.state.context import Context
from streamlearn.service.tally import Observer
from streamlearn.store import catalog
from streamlearn.store.compact import compact

_UPKEEP_SECONDS = 1

logger = logging.getLogger("streamlearn")


class Daemon:
    def __init__(self, context: Context) -> None:
        self._context, self._store = context, context.store
        self.intake, self.relay = Intake(context), Relay(context)
        self.followed: list[Following] = []
        self._chores: list[Callable[[Event], None]] = [self._keep_up]

    def observe(self, observer: Observer) -> None:
        self._context.observe = observer

    def follow(
        self, stream: str, pattern: str, kafka_config: Path | None = None, **reading: Unpack[ReadingOptions]
    ) -> None:
        self._store.reading(lambda connection: catalog.stream_named(connection, stream))
        (source,) = sources_of([pattern], follow=True, kafka_config=kafka_config)
        self.followed.append(Following(self._context, stream, pattern, source, reading_options(reading)))

    def publish_every(self, seconds: float) -> None:
        self._chores.append(partial(keep_published, self._context, seconds))

    def positions(self) -> dict[str, int]:
        """Each stream's, or at once a StoreError if the database does not answer."""
        with self._store.read(patient=False) as connection:
            return {stream.name: stream.position for stream in catalog.find_streams(connection)}

    def check(self) -> None:
        """Raise a StoreError at once if the database does not answer, or could not store an event."""
        self._store.check()
        self.positions()

    def overview(self) -> Overview:
        return overview(self._context)

    def figures(self, name: str, choices: Choices) -> Figures:
        return figures(self._context, name, choices)

    def topics(self) -> dict[str, list[TopicStatus]]:
        """Each stream's, likewise."""
        with self._store.read(patient=False) as connection:
            return {stream.name: status.topics(connection, stream) for stream in catalog.find_streams(connection)}

    @contextmanager
    def running(self, stop: Event) -> Iterator[None]:
        """Do the background work until `stop` is set, as leaving this block does."""
        with suppress(StoreError):  # Later checks compare with this one, and report what is wrong.
            self._store.check_files()
        with ExitStack() as threads:
            for work in [*self._chores, *(following.run for following in self.followed)]:
                (thread := Thread(target=work, args=[stop])).start()
                threads.callback(thread.join)
            threads.callback(stop.set)
            yield

    def _keep_up(self, stop: Event) -> None:
        """Merge small segments; let go of dropped models and expired keys. Snapshots are thinned when one is saved."""
        seen: dict[int, int] = {}  # Each stream's position when it was last looked at
        failure: str | None = None
        while not stop.wait(_UPKEEP_SECONDS):
            try:
                self._store.check_files()
                with self._store.read(patient=False) as connection:
                    streams = catalog.find_streams(connection)
                self._context.forget_dropped()
                self.relay.once.clear_expired()
                for stream in streams:
                    changed, seen[stream.id] = seen.get(stream.id) != stream.position, stream.position
                    while changed and not stop.is_set():
                        changed = compact(self._store, stream.id)
                failure = None
            except Exception as error:
                if str(error) != failure:
                    logger.warning("Upkeep was put off: %s", error, exc_info=not isinstance(error, StreamlearnError))
                failure = str(error)
