"""Feeding a Kafka topic.

The database alone says how far a partition has been read, and each commit is a compare-and-set of that. The consumer
group only spares processes from reading the same messages. Whenever anything is in doubt, be it a rebalance, a lost
race or a broker's refusal, the reading starts over from the stored offsets.
"""

import logging
import time
from collections.abc import Iterable, Iterator, Set
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from functools import cached_property, partial

from streamlearn.batch import Topic
from streamlearn.errors import InputError, StoreError
from streamlearn.service.feeding.bookmark import Bookmark
from streamlearn.service.feeding.committer import Committer
from streamlearn.service.feeding.destination import CursorMoved
from streamlearn.service.feeding.readings import Reading, Step
from streamlearn.service.results import counted
from streamlearn.sources.body import Lines
from streamlearn.sources.inputs import Request
from streamlearn.sources.kafka.address import Address
from streamlearn.sources.kafka.cluster import Cluster, Unreachable
from streamlearn.sources.kafka.consumers import BATCH_SECONDS, Fetcher, Member
from streamlearn.sources.kafka.resume import Extent, cut_back, is_same, starting_topic
from streamlearn.store import offsets

_LOOK_SECONDS = 1
_STALLED_SECONDS = 30

logger = logging.getLogger("streamlearn")


class TopicReading(Reading):
    """Of all partitions, up to their present ends; or to `follow`, of those that the group gives, without end."""

    marks_time = True

    def __init__(self, address: Address, bookmark: Bookmark) -> None:
        super().__init__(address.name)
        self.live, self.resumable = address.follow, not address.follow
        self._address, self._bookmark, self._open = address, bookmark, ExitStack()
        self._clients: tuple[Fetcher, Member] | None = None
        self._first: Topic | None = None  # As it stood when the reading first began
        self._goal: dict[int, int] = {}  # Each partition's end at that time
        self._due: Set[int] = set()  # The partitions that have not reached it
        self._share: Set[int] = set()
        self._astray: dict[int, int] = {}  # The offsets that a broker has just refused
        self._missed, self._resumed, self._away = 0, False, False

    def steps(self, request: Request, committer: Committer) -> Iterator[Step]:
        if request.options.format not in (None, "json", "jsonl"):
            raise InputError(f"The messages of {self.name} are read as JSON, so --format does not apply.")
        try:
            yield from self._read(self._begin(request.again), request, committer)
        except Unreachable as error:
            self._bear(error)
            time.sleep(_LOOK_SECONDS)
            raise CursorMoved from None

    @property
    def resumed(self) -> bool:
        return self._resumed

    def close(self) -> None:
        with self._open, suppress(StoreError):
            for topic in self._bookmark.known() if self._first and not self._away else ():
                if self._first and is_same(topic, self._first.cluster, self._first.uuid):
                    self._report(topic, self._share)

    def finish(self, committer: Committer) -> list[str]:
        if self._first:
            self._bookmark.close(self._first)
        return [f"Passed over {counted(self._missed, 'offset')} of {self.name} unread."] * bool(self._missed)

    @cached_property
    def _cluster(self) -> Cluster:
        return self._open.enter_context(closing(Cluster(self._address)))

    def _is_whole(self) -> bool:
        return not (self.live or self._due)

    def _begin(self, again: bool) -> Topic:
        """The offsets to go on from, stored. --again and --skip-to act only the first time."""
        known, stored, extent = self._look()
        again, skip_to = (False, None) if self._first else (again, self._address.skip_to)
        topic, missed = starting_topic(self._address, known, extent, again, skip_to)
        astray, self._astray = self._astray, {}
        for number, at in topic.partitions.items():
            if astray.get(number) == at.next_offset:  # It is within the partition, so its epoch was refused.
                raise cut_back(self._address, number, at.next_offset)
        if topic != stored:
            self._bookmark.move(stored, topic)
        if not self._first:
            self._first, self._goal = topic, {number: held.stop for number, held in extent.held.items()}
        self._missed += missed
        self._resumed = bool(topic.conventions)
        return topic

    def _read(self, topic: Topic, request: Request, committer: Committer) -> Iterator[Step]:
        fetcher, member = self._connect(topic)
        self._share = share = member.share() if self.live else set(self._goal)
        if not share <= topic.partitions.keys():
            raise CursorMoved
        fetcher.start({number: topic.partitions[number] for number in share})
        lines = Lines(self.name, request.options, topic.conventions | {"format": "JSON objects"})
        self._due = self._short(topic, self._goal)
        looked, idle = time.monotonic(), 0.0
        while not request.stop.is_set() and (self.live or self._due):
            messages, partitions, tombstones, ended, astray = fetcher.fetch()
            conventions = lines.kept if messages.values else topic.conventions
            after = replace(topic, partitions=topic.partitions | partitions, conventions=conventions)
            self._due = self._short(after, self._due - ended)
            if partitions:
                # librdkafka reads on in a topic's successor, so the messages are ours only if the topic still is.
                if topic.uuid and self._cluster.uuid() != topic.uuid:
                    raise CursorMoved
                parse = partial(lines.records, messages.lines(request.options.encoding))
                commit = partial(committer.commit_with, partial(offsets.advance, before=topic, after=after))
                yield Step(self.name, parse, commit, self._done(after), messages.placed, tombstones)
                topic = after
            idle = 0 if partitions else idle + BATCH_SECONDS  # No clock, or a slow database would count too.
            self._astray = {number: topic.partitions[number].next_offset for number in astray & share}
            if astray or (self.live and member.share() != share):
                raise CursorMoved
            if time.monotonic() > looked + _LOOK_SECONDS and not self._bookmark.dry:
                self._keep_up(topic)
                looked = time.monotonic()
            if not self.live and self._due and idle > _STALLED_SECONDS:
                raise InputError(
                    f"Partition {min(self._due)} of {self.name} has given nothing for {_STALLED_SECONDS} s; run the "
                    "same command to go on."
                )

    def _connect(self, topic: Topic) -> tuple[Fetcher, Member]:
        """The clients outlast each start, or one process's lost race would be a rebalance for all."""
        if self._clients is None:
            group = self._address.group or self._bookmark.group(topic)
            fetcher = self._open.enter_context(closing(Fetcher(self._address, group, self._cluster)))
            self._clients = fetcher, self._open.enter_context(closing(Member(self._address, group, topic.token)))
        member = self._clients[1]
        if self._address.group and not self._bookmark.dry:
            self._share = set()  # Nothing is reported to a group of strangers.
            member.claim(topic.partitions)
        if self.live and not member.joined:
            member.join()
        return self._clients

    def _look(self) -> tuple[list[Topic], Topic | None, Extent]:
        """The stream's topics of this name, the one of them on this cluster, and what the topic holds now."""
        known = self._bookmark.known()
        extent = self._cluster.extent()  # Asked second, so that no sound offset lies past its end
        stored = next((topic for topic in known if topic.cluster == extent.cluster), None)
        if stored and stored.uuid and not extent.uuid:  # The cluster may be between controllers.
            extent = extent._replace(uuid=self._cluster.uuid())
        if stored and is_same(stored, extent.cluster, extent.uuid):
            self._bookmark.note_ends(stored, extent)
        if self._away:
            logger.info("%s can be reached again.", self.name)
        self._away = False
        return known, stored, extent

    def _keep_up(self, topic: Topic) -> None:
        """Bring the lag and the group's offsets up to date, and notice a change of the topic."""
        try:
            _, stored, extent = self._look()
        except Unreachable as error:  # Perhaps for one partition alone, so the reading goes on.
            return self._bear(error)
        if not stored or not stored.uuid == topic.uuid == extent.uuid or extent.held.keys() - topic.partitions.keys():
            raise CursorMoved
        return self._report(stored, self._share)

    def _report(self, stored: Topic, numbers: Iterable[int]) -> None:
        if self._clients and not self._bookmark.dry:
            self._clients[1].report({n: stored.partitions[n] for n in numbers if n in stored.partitions})

    def _bear(self, error: Unreachable) -> None:
        """Brokers that have answered a follower before may be restarting, and are waited for."""
        away, self._away = self._away, True
        if not (self.live and self._first):
            raise error
        if not away:
            logger.warning("Following is held up, and will be retried: %s", error)

    def _short(self, topic: Topic, numbers: Iterable[int]) -> set[int]:
        return {n for n in numbers if n in topic.partitions and topic.partitions[n].next_offset < self._goal[n]}

    def _done(self, topic: Topic) -> float | None:
        if self.live or not self._first:
            return None
        return 1 - self._left(topic) / max(self._left(self._first), self._left(topic), 1)

    def _left(self, topic: Topic) -> int:
        return sum(self._goal[n] - topic.partitions[n].next_offset for n in self._short(topic, self._goal))
