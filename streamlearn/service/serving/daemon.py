"""The service's long-running side: group commit, followed files and topics, and upkeep."""

import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from threading import Event, Thread
from typing import Unpack

from streamlearn.errors import NotFoundError, StoreError, StreamlearnError
from streamlearn.service import status
from streamlearn.service.feeding.destination import LocalDestination
from streamlearn.service.feeding.feed import Feed
from streamlearn.service.feeding.feedable import Feedable, sources_of
from streamlearn.service.publish import keep_published
from streamlearn.service.requests import ReadingOptions, reading_options
from streamlearn.service.results import TopicStatus
from streamlearn.service.serving.decisions import DecisionLogger
from streamlearn.service.serving.events import HttpWriter
from streamlearn.service.serving.idempotency import IdempotentWrites
from streamlearn.service.serving.predictions import Predictor
from streamlearn.service.serving.upkeep import Retention, Upkeep
from streamlearn.service.serving.watch import Watch
from streamlearn.service.state.context import Context
from streamlearn.service.state.view import checked_position
from streamlearn.service.tally import Observer, Tally
from streamlearn.service.wire import Ending
from streamlearn.sources.follow.source import Followed
from streamlearn.sources.options import Options
from streamlearn.store import catalog

_RETRY_SECONDS = 2

logger = logging.getLogger("streamlearn")


class FollowedSource:
    """This follows files or a topic for the daemon, and outlives any one failure."""

    def __init__(self, context: Context, stream: str, pattern: str, source: Feedable, options: Options) -> None:
        self._context, self.pattern = context, pattern
        self._resident = context.stream_named(stream)
        self._source, self._options = source, options
        self.failure: str | None = None  # This is the last one, until something has been committed again.

    @property
    def stream(self) -> str:
        """This is the stream's name at the last look, so a follower stays with a stream that is renamed."""
        return self._resident.definition.stream.name

    @property
    def lag_bytes(self) -> int | None:
        """This is None for a topic, whose lag is in the database."""
        return self._source.lag_bytes if isinstance(self._source, Followed) else None

    def _recover(self, task: str, share: float | None) -> None:
        self.failure = None

    def run(self, stop: Event) -> None:
        """The cursor stays where it is on a failure, so trying again loses nothing."""
        while not stop.is_set():
            try:
                with suppress(NotFoundError):  # A stream that was dropped may be made again under its name.
                    self._resident.refresh()
                self._resident = self._context.stream_named(self.stream)
                destination = LocalDestination(self._context, self.stream, self._recover)
                Feed(destination, self._options, False, stop).run([self._source])
            except Exception as error:
                if str(error) != self.failure:
                    fields = {"stream": self.stream, "path": self.pattern}
                    fault = not isinstance(error, StreamlearnError)
                    logger.error(
                        "Following is held up, and will be retried: %s", error, exc_info=fault, extra={"fields": fields}
                    )
                self.failure = str(error)
                stop.wait(_RETRY_SECONDS)


class Daemon:
    """A daemon holds what a server needs besides a `Database`, and runs its background work."""

    def __init__(self, context: Context) -> None:
        self.context, self._store = context, context.store
        self.writer, self.predictor = HttpWriter(context), Predictor(context)
        self.decision_logger, self.idempotent_writes = DecisionLogger(context), IdempotentWrites(context)
        self.followed: list[FollowedSource] = []
        self.watches: dict[str, Watch] = {}
        self._chores: list[Callable[[Event], None]] = [Upkeep(context, self.idempotent_writes).run]

    def observe(self, observer: Observer) -> None:
        """Tell the observer of each commit, and log each stream's first conflict, as a follower answers to nobody."""
        warned: set[str] = set()

        def observe(stream: str, tally: Tally, seconds: float) -> None:
            observer(stream, tally, seconds)
            if tally.conflicts and stream not in warned:
                warned.add(stream)
                logger.warning("%s", tally.conflicts.note(), extra={"fields": {"stream": stream}})

        self.context.observe = observe

    def follow(
        self, stream: str, pattern: str, kafka_config: Path | None = None, **reading: Unpack[ReadingOptions]
    ) -> None:
        (source,) = sources_of([pattern], follow=True, kafka_config=kafka_config)
        self.followed.append(FollowedSource(self.context, stream, pattern, source, reading_options(reading)))

    def watch(self, name: str) -> None:
        if name not in self.watches:
            self.watches[name] = Watch(self.context, name)
            self._chores.append(self.watches[name].run)

    def publish_every(self, seconds: float) -> None:
        self._chores.append(partial(keep_published, self.context, seconds))

    def keep(self, stream: str, duration: str) -> None:
        """Keep expiring the events of a stream that arrived longer ago than this."""
        self._chores.append(Retention(self.context, stream, duration).run)

    def positions(self) -> dict[str, int]:
        """Return each stream's position, or at once raise a StoreError if the database does not answer."""
        with self._store.read(patient=False) as connection:
            return {stream.name: stream.position for stream in catalog.find_streams(connection)}

    def check(self) -> None:
        """Raise a StoreError at once if the database does not answer, or could not store an event."""
        self._store.check()
        self.positions()

    def destination(self, stream: str) -> LocalDestination:
        return LocalDestination(self.context, stream)

    def end_feed(self, stream: str, ending: Ending) -> None:
        """End the feed of a client, which has read its sources itself."""
        destination = self.destination(stream)
        if destination.stream.id != ending.stream_id:
            raise catalog.dropped()
        position = ending.position and checked_position(self.context, destination.stream, ending.position)
        destination.end(ending.starts, position)

    def topics(self) -> dict[str, list[TopicStatus]]:
        """Return each stream's topics, or at once raise a StoreError if the database does not answer."""
        with self._store.read(patient=False) as connection:
            return {stream.name: status.topics(connection, stream) for stream in catalog.find_streams(connection)}

    @contextmanager
    def running(self, stop: Event) -> Iterator[None]:
        """Do the background work until `stop` is set, as leaving this block does."""
        with suppress(StoreError):  # Later checks compare with this one, and report what is wrong.
            self._store.check_files()
        with ExitStack() as threads:
            for work in [*self._chores, *(follower.run for follower in self.followed)]:
                thread = Thread(target=work, args=[stop])
                thread.start()
                threads.callback(thread.join)
            threads.callback(stop.set)
            yield
