"""Feeds a Kafka topic.

The database alone says how far a partition has been read, and each commit is a compare-and-set of that. The consumer
group only spares processes from reading the same messages. Whenever anything is in doubt, be it a rebalance, a lost
race or a broker's refusal, the reading starts over from the stored offsets.
"""

import logging
import time
from collections.abc import Iterable, Iterator, Set
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from functools import cached_property, partial
from typing import NamedTuple

import xxhash

from streamlearn.batch import Topic
from streamlearn.errors import InputError, StoreError
from streamlearn.readable import counted
from streamlearn.service.feeding.destination import Committer
from streamlearn.service.feeding.readings import Reading, Step
from streamlearn.service.feeding.updates import CompareAndSet, CursorMoved
from streamlearn.sources.inputs import IndependentLines, ReadRequest
from streamlearn.sources.kafka.address import Address
from streamlearn.sources.kafka.cluster import Cluster, UnknownTopic, Unreachable, leaderless
from streamlearn.sources.kafka.consumers import BATCH_SECONDS, Fetcher, Member
from streamlearn.sources.kafka.messages import Messages
from streamlearn.sources.kafka.registry import Registry
from streamlearn.sources.kafka.resume import Extent, cut_back, is_same, starting_topic
from streamlearn.sources.records import Records, Types
from streamlearn.sources.validation import check_soundness
from streamlearn.store import catalog, offsets
from streamlearn.store.catalog import Stream
from streamlearn.store.connection import Connection, Store

_LOOK_SECONDS = 1
_STALLED_SECONDS = 30
_UNKNOWN_SECONDS = 30  # How long brokers may take to learn of a topic
_RESUMING_SECONDS, _LOOKING_SECONDS = 0.5, 2  # The waits for partitions' leaders, where the reading can go on without
_IDLE_MICROSECONDS = 10_000_000  # Ends that have not moved are noted no more often.

logger = logging.getLogger("streamlearn")


class Look(NamedTuple):
    """The stream's topics of one name, the one of them on this cluster, and what that topic holds now."""

    known: list[Topic]
    stored: Topic | None
    extent: Extent


class StoredOffsets:
    """The offsets that a stream has stored for the topics of one name. If they are `dry`, nothing is written."""

    def __init__(self, store: Store, stream: Stream, topic: str, dry: bool) -> None:
        self._store, self._stream, self._topic, self.dry = store, stream, topic, dry

    def known(self) -> list[Topic]:
        """Return the topic as it is stored for each cluster on which the stream has read one of this name."""
        return self._store.reading(lambda connection: offsets.find(connection, self._stream.id, self._topic))

    def group(self, topic: Topic) -> str:
        """Return a name that all who feed this stream from the topic agree on, and no one else: not even a backup."""
        home = self._store.reading(offsets.home)
        return f"streamlearn-{self._stream.name}-{xxhash.xxh3_64_hexdigest(f'{topic.token}/{home}'.encode())[:12]}"

    def move(self, before: Topic | None, after: Topic) -> None:
        if not self.dry and not self._store.writing(lambda c: offsets.swap(c, self._locked(c), before, after)):
            raise CursorMoved

    def note_ends(self, stored: Topic, extent: Extent) -> None:
        ends = {number: held.stop for number, held in extent.held.items() if number in stored.partitions}
        moved = any(stored.partitions[number].end_offset != end for number, end in ends.items())
        checked = stored.checked if extent.silent else extent.time  # It tells how old the oldest end is.
        if not self.dry and (moved or checked > stored.checked + _IDLE_MICROSECONDS):
            self._store.writing(lambda c: offsets.note_ends(c, self._locked(c), stored, ends, checked))

    def note_group(self, topic: Topic, group_id: str) -> None:
        """Remember that a named group is the stream's own, which its offsets no longer show after a reset."""
        if topic.group_id != group_id:
            self._store.writing(lambda c: offsets.note_group(c, self._locked(c), topic, group_id))

    def close(self, topic: Topic) -> None:
        if topic.again:
            self._store.writing(lambda c: offsets.close(c, self._locked(c), topic))

    def _locked(self, connection: Connection) -> int:
        return catalog.stream(connection, self._stream.id, lock=True).id


class TopicReading(Reading):
    """A reading of all partitions up to their present ends; or when following, of the group's share for ever."""

    commits_empty_steps, kind = True, "topic"

    def __init__(self, address: Address, stored: StoredOffsets) -> None:
        super().__init__(address.name)
        self.live, self.resumable = address.follow, not address.follow
        self._address, self._offsets, self._open = address, stored, ExitStack()
        self._clients: tuple[Fetcher, Member] | None = None
        self._first: Topic | None = None  # As it stood when the reading first began
        self._goal: dict[int, int] = {}  # Each partition's end at that time
        self._due: Set[int] = set()  # The partitions that have not reached it
        self._share: Set[int] = set()
        self._refused: dict[int, int] = {}  # The offsets that a broker has just refused
        self._silent: list[int] = []  # The partitions whose leaders did not answer the last look
        self._unknown_since: float | None = None
        self._missed, self._resumed = 0, False
        self._outage: str | None = None  # Why the brokers cannot be reached

    def steps(self, request: ReadRequest, committer: Committer) -> Iterator[Step]:
        if request.options.format not in (None, "json", "jsonl"):
            raise InputError(f"The messages of {self.name} are read as JSON, so --format does not apply.")
        try:
            yield from self._read(self._begin(request.again), request)
        except Unreachable as error:
            self._wait_out(error)
            time.sleep(_LOOK_SECONDS)
            raise CursorMoved from None

    @property
    def resumed(self) -> bool:
        return self._resumed

    def condition(self) -> tuple[str | None, None] | None:
        """Return what holds the reading up. The lag is left out, since it is stored with the offsets."""
        if self._first is None and self._outage is None:
            return None
        silent = self._silent
        return self._outage or (str(leaderless(self._address, silent[0])) if silent else None), None

    def close(self) -> None:
        with self._open, suppress(StoreError):
            if self._first is None or self._outage:
                return
            for topic in self._offsets.known():
                if is_same(topic, self._first.cluster, self._first.uuid):
                    self._report(topic, self._share)

    def finish(self, committer: Committer) -> list[str]:
        if self._first:
            self._offsets.close(self._first)
        return [f"Passed over {counted(self._missed, 'offset')} of {self.name} unread."] if self._missed else []

    @cached_property
    def _cluster(self) -> Cluster:
        return self._open.enter_context(closing(Cluster(self._address)))

    @cached_property
    def _registry(self) -> Registry | None:
        return self._open.enter_context(closing(Registry(self._address))) if self._address.registry else None

    @cached_property
    def _background(self) -> ThreadPoolExecutor:
        """Return the thread for looks during the reading, which a broker that is down must not hold up."""
        return self._open.enter_context(ThreadPoolExecutor(1))

    def is_whole(self) -> bool:
        return not (self.live or self._due)

    def _begin(self, again: bool) -> Topic:
        """Store and return the offsets to go on from. --again and --skip-to act only the first time."""
        again, skip_to = (False, None) if self._first else (again, self._address.skip_to)
        resuming = self.live and not skip_to and bool(self._offsets.known())
        known, stored, extent = self._look(_RESUMING_SECONDS if resuming and not self._refused else None)
        if extent.silent and not (resuming and known):
            raise leaderless(self._address, extent.silent[0])
        self._note_reached()
        topic, missed = starting_topic(self._address, known, extent, again, skip_to)
        refused, self._refused = self._refused, {}
        for number, at in topic.partitions.items():
            # An offset that was refused, though it lies within the partition, was refused for its epoch.
            if number in extent.held and refused.get(number) == at.next_offset:
                raise cut_back(self._address, number, at.next_offset)
        if topic != stored:
            self._offsets.move(stored, topic)
        if not self._first:
            self._first, self._goal = topic, {number: held.stop for number, held in extent.held.items()}
        self._missed += missed
        self._resumed = bool(topic.conventions)
        return topic

    def _read(self, topic: Topic, request: ReadRequest) -> Iterator[Step]:
        fetcher, member = self._connect(topic)
        self._share = share = member.share() if self.live else set(self._goal)
        if not share <= topic.partitions.keys():
            raise CursorMoved
        fetcher.start({number: topic.partitions[number] for number in share})
        lines = IndependentLines(self.name, request.options, topic.conventions | {"format": "JSON objects"})
        if self._address.registry:
            lines.kept["registry"] = True
        self._due = self._short_of_goal(topic, self._goal)
        looked, idle = time.monotonic(), 0.0
        look: Future[Look] | None = None
        while not request.stop.is_set() and (self.live or self._due):
            messages, partitions, tombstones, ended, refused = fetcher.fetch()
            conventions = lines.kept if messages.values else topic.conventions
            after = replace(topic, partitions=topic.partitions | partitions, conventions=conventions)
            self._due = self._short_of_goal(after, self._due - ended)
            if partitions:
                # librdkafka reads on in a topic's successor, so the messages are ours only if the topic still is.
                if topic.uuid and self._cluster.uuid() != topic.uuid:
                    raise CursorMoved
                messages = messages.decoded(self._registry, request.options.encoding)
                is_first = not topic.conventions
                messages.check_decodable(is_first or (self._registry is None and "registry" in topic.conventions))
                parse = partial(_records, lines, messages, request.options.encoding, is_first)
                update = CompareAndSet(partial(offsets.advance, before=topic, after=after))
                yield Step(self.name, parse, self._done(after), messages.placed, tombstones, update=update)
                topic = after
            idle = 0 if partitions else idle + BATCH_SECONDS  # No clock, or a slow database would count too.
            self._refused = {number: topic.partitions[number].next_offset for number in refused & share}
            if refused or (self.live and member.share() != share):
                raise CursorMoved
            if look is None and time.monotonic() > looked + _LOOK_SECONDS and not self._offsets.dry:
                look = self._background.submit(self._look, _LOOKING_SECONDS)
            elif look is not None and look.done():
                self._keep_up(topic, look)
                look, looked = None, time.monotonic()
            if not self.live and self._due and idle > _STALLED_SECONDS:
                raise InputError(
                    f"Partition {min(self._due)} of {self.name} has given nothing for {_STALLED_SECONDS} s; run the "
                    "same command to go on."
                )

    def _connect(self, topic: Topic) -> tuple[Fetcher, Member]:
        """Return the Kafka clients.

        The clients outlast each start, or one process's lost race would be a rebalance for all.
        """
        if self._clients is None:
            group = self._address.group or self._offsets.group(topic)
            fetcher = self._open.enter_context(closing(Fetcher(self._address, group, self._cluster)))
            self._clients = fetcher, self._open.enter_context(closing(Member(self._address, group, topic.token)))
        member = self._clients[1]
        if self._address.group and not self._offsets.dry:
            self._share = set()  # Nothing is reported to a group of strangers.
            member.claim(topic.partitions, own=topic.group_id == self._address.group)
            self._offsets.note_group(topic, self._address.group)
        if self.live and not member.joined:
            member.join()
        return self._clients

    def _look(self, seconds: float | None) -> Look:
        """Ask the database and the brokers about the topic, giving the partitions' leaders so long to answer."""
        known = self._offsets.known()
        extent = self._cluster.extent(seconds)  # Asked second, so that no sound offset lies past its end
        stored = next((topic for topic in known if topic.cluster == extent.cluster), None)
        if stored and stored.uuid and not extent.uuid:  # The cluster may be between controllers.
            extent = extent._replace(uuid=self._cluster.uuid())
        if stored and is_same(stored, extent.cluster, extent.uuid):
            self._offsets.note_ends(stored, extent)
        return Look(known, stored, extent)

    def _keep_up(self, topic: Topic, look: Future[Look]) -> None:
        """Bring the group's offsets up to date from a finished look, and notice a change of the topic."""
        try:
            _, stored, extent = look.result()
        except Unreachable as error:  # Perhaps for one broker alone, so the reading goes on.
            self._wait_out(error)
            return
        self._note_reached()
        if extent.silent and extent.silent != self._silent:
            logger.warning("%s The other partitions are read meanwhile.", leaderless(self._address, extent.silent[0]))
        self._silent = extent.silent
        if not stored or not stored.uuid == topic.uuid == extent.uuid or extent.held.keys() - topic.partitions.keys():
            raise CursorMoved
        self._report(stored, self._share)

    def _note_reached(self) -> None:
        if self._outage:
            logger.info("%s can be reached again.", self.name)
        self._outage = self._unknown_since = None

    def _report(self, stored: Topic, numbers: Iterable[int]) -> None:
        if self._clients and not self._offsets.dry:
            self._clients[1].report({n: stored.partitions[n] for n in numbers if n in stored.partitions})

    def _wait_out(self, error: Unreachable) -> None:
        """Raise an error, unless it may pass and is worth waiting out."""
        earlier, self._outage = self._outage, str(error)
        if isinstance(error, UnknownTopic):  # A single feed of a name that is new to the stream should show a typo.
            self._unknown_since = self._unknown_since or time.monotonic()
            expected = not self._offsets.dry and bool(self.live or self._offsets.known())
            waits = expected and time.monotonic() - self._unknown_since < _UNKNOWN_SECONDS
        else:  # Brokers that have answered a follower before may be restarting.
            waits = self.live and self._first is not None
        if not waits:
            raise error
        if not earlier:
            logger.warning("Reading is held up, and will be retried: %s", error)

    def _short_of_goal(self, topic: Topic, numbers: Iterable[int]) -> set[int]:
        return {n for n in numbers if n in topic.partitions and topic.partitions[n].next_offset < self._goal[n]}

    def _done(self, topic: Topic) -> float | None:
        """Return the share of the way to the goal that these offsets have come."""
        if self.live or not self._first:
            return None
        return 1 - self._left(topic) / max(self._left(self._first), self._left(topic), 1)

    def _left(self, topic: Topic) -> int:
        return sum(self._goal[n] - topic.partitions[n].next_offset for n in self._short_of_goal(topic, self._goal))


def _records(
    lines: IndependentLines, messages: Messages, encoding: str | None, is_first: bool, types: Types
) -> Records:
    """Parse some messages. A topic loses nothing by a refusal, so its first ones are judged even if it is followed."""
    records = lines.records(messages.lines(encoding), types)
    records = replace(records, malformed=records.malformed | messages.faults)
    if is_first:
        check_soundness(messages.source, records)
    return records
