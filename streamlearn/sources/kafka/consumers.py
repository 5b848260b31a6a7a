"""Two consumers: one fetches the partitions that it is given, and one stands in the group that gives them out.

Kept apart, no rebalance can move the reading while a batch is being gathered: a batch holds, for each partition, just
the messages that follow those of the batch before.
"""

from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import compress
from typing import Any, NamedTuple

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, TopicPartition

from streamlearn.batch import Partition
from streamlearn.errors import InputError
from streamlearn.sources.kafka import cluster
from streamlearn.sources.kafka.address import Address
from streamlearn.sources.kafka.messages import Messages

_BATCH_MESSAGES = 50_000
BATCH_SECONDS = 0.05

_OFFSET_REFUSED = (KafkaError._AUTO_OFFSET_RESET, KafkaError._LOG_TRUNCATION, KafkaError.OFFSET_OUT_OF_RANGE)
# librdkafka gets over these by itself, unless the topic is gone, which the next look at the cluster shows. After some
# others, such as a batch that cannot be unpacked, it would go on without the messages.
_PASSING = (
    *(KafkaError._TRANSPORT, KafkaError._TIMED_OUT, KafkaError._TIMED_OUT_QUEUE, KafkaError.REQUEST_TIMED_OUT),
    *(KafkaError.NETWORK_EXCEPTION, KafkaError.BROKER_NOT_AVAILABLE, KafkaError.KAFKA_STORAGE_ERROR),
    *(KafkaError.LEADER_NOT_AVAILABLE, KafkaError.NOT_LEADER_FOR_PARTITION, KafkaError.REPLICA_NOT_AVAILABLE),
    *(KafkaError.FENCED_LEADER_EPOCH, KafkaError.UNKNOWN_LEADER_EPOCH, KafkaError.OFFSET_NOT_AVAILABLE),
    *(KafkaError.COORDINATOR_LOAD_IN_PROGRESS, KafkaError.COORDINATOR_NOT_AVAILABLE, KafkaError.NOT_COORDINATOR),
    *(KafkaError.REBALANCE_IN_PROGRESS, KafkaError._MAX_POLL_EXCEEDED, KafkaError._UNKNOWN_PARTITION),
    *(KafkaError._UNKNOWN_TOPIC, KafkaError.UNKNOWN_TOPIC_OR_PART, KafkaError.UNKNOWN_TOPIC_ID),
    KafkaError.INCONSISTENT_TOPIC_ID,
)


class Fetched(NamedTuple):
    """What one fetch has brought."""

    messages: Messages
    partitions: dict[int, Partition]  # Those that have moved, as they stand after the messages
    tombstones: int
    ended: set[int]  # The partitions that had no more
    refused: set[int]  # Those whose broker does not have the next offset


class _Client:
    def __init__(self, address: Address, group: str) -> None:
        self._address, self._topic = address, address.topic
        with cluster.refusals(address):
            self._consumer = Consumer({**address.properties, "group.id": group})

    def close(self) -> None:
        with suppress(KafkaException):
            self._consumer.close()

    def _check(self, error: KafkaError) -> None:
        if error.code() not in _PASSING:
            raise cluster.refusal(self._address, error)


class Fetcher(_Client):
    """A fetcher takes the messages of the partitions that it is given."""

    def __init__(self, address: Address, group: str, brokers: cluster.Cluster) -> None:
        super().__init__(address, group)
        self._brokers = brokers

    def start(self, partitions: Mapping[int, Partition]) -> None:
        """Read these partitions alone, from their next offsets."""
        self._partitions = dict(partitions)
        with cluster.refusals(self._address):
            self._consumer.assign([_place(self._topic, number, partition) for number, partition in partitions.items()])

    def fetch(self) -> Fetched:
        with cluster.refusals(self._address):
            found = self._consumer.consume(_BATCH_MESSAGES, BATCH_SECONDS)
        errors: list[Any] = list(map(Message.error, found))
        notices: list[Any] = list(compress(found, errors))
        messages: list[Any] = [m for m, error in zip(found, errors, strict=True) if error is None] if notices else found
        numbers: list[Any] = list(map(Message.partition, messages))
        values: list[Any] = list(map(Message.value, messages))
        lasts, tombstones = dict(zip(numbers, messages, strict=True)), Counter[int]()
        if None in values:
            tombstones.update(number for number, value in zip(numbers, values, strict=True) if value is None)
            messages = [message for message, value in zip(messages, values, strict=True) if value is not None]
            values = [value for value in values if value is not None]

        fetched = Fetched(Messages(self._address.name, messages, values), {}, tombstones.total(), set(), set())
        for number, last in lasts.items():
            self._move(fetched, number, last.offset() + 1, last.leader_epoch(), tombstones[number])
        for notice in notices:
            code = notice.error().code()
            if code == KafkaError._PARTITION_EOF:
                fetched.ended.add(notice.partition())
                self._move(fetched, notice.partition(), notice.offset())  # Past a transaction's markers
            elif code in _OFFSET_REFUSED:
                fetched.refused.add(notice.partition())
            else:
                self._check(notice.error())
        # Markers come without an epoch, and without one no broker can tell later that an offset has been cut off.
        if undated := [number for number, at in fetched.partitions.items() if at.epoch is None]:
            for number, epoch in self._brokers.epochs(undated).items():
                fetched.partitions[number] = self._partitions[number] = replace(self._partitions[number], epoch=epoch)
        return fetched

    def _move(self, fetched: Fetched, number: int, offset: int, epoch: int | None = None, tombstones: int = 0) -> None:
        before = self._partitions.get(number)
        if before and offset > before.next_offset:
            after = replace(before, next_offset=offset, epoch=epoch, tombstones=before.tombstones + tombstones)
            fetched.partitions[number] = self._partitions[number] = after


class Member(_Client):
    """A member stands in the consumer group for this process.

    The offsets that it reports are for monitoring tools alone. They bear the topic's `token`, to tell whose they are.
    """

    def __init__(self, address: Address, group: str, token: str) -> None:
        super().__init__(address, group)
        self._group, self._mark = group, f"streamlearn {token}"
        self._share: frozenset[int] = frozenset()
        self.joined = False

    def join(self) -> None:
        def take(consumer: Consumer, given: list[TopicPartition]) -> None:
            self._share = frozenset(place.partition for place in given)
            consumer.assign([])

        def leave(consumer: Consumer, taken: list[TopicPartition]) -> None:
            self._share = frozenset()

        self._consumer.subscribe([self._topic], on_assign=take, on_revoke=leave)
        self.joined = True

    def share(self) -> frozenset[int]:
        """Return the partitions that the group gives this process, as far as it has heard."""
        with cluster.refusals(self._address):
            while (notice := self._consumer.poll(0)) is not None:
                if error := notice.error():
                    self._check(error)
        return self._share

    def report(self, partitions: Mapping[int, Partition], wait: bool = False) -> None:
        places = [TopicPartition(self._topic, n, p.next_offset, self._mark) for n, p in partitions.items()]
        with suppress(KafkaException):
            if places and wait:
                self._consumer.commit(offsets=places, asynchronous=False)
            elif places:
                self._consumer.commit(offsets=places, asynchronous=True)

    def claim(self, partitions: Mapping[int, Partition], own: bool) -> None:
        """Refuse a group in which anyone else reads the topic: they would get partitions that the stream then lacks.

        Kafka's tool resets offsets without a mark, and only while the group has no members. So in a group that is
        already the stream's `own`, unmarked offsets are a reset, and are put right, unless this process holds a share.
        """
        places = [TopicPartition(self._topic, number) for number in partitions]
        try:
            found = self._consumer.committed(places, timeout=cluster.ANSWER_SECONDS)
        except KafkaException as failure:
            raise cluster.explained(self._address, failure.args[0]) from None
        marks = {place.metadata or "" for place in found if place.offset >= 0} - {self._mark}
        was_reset = own and marks == {""} and not self._share
        if marks and not was_reset:
            raise InputError(
                f"The group {self._group!r} has read {self._address.name} for another stream or program; give this "
                "stream a group.id of its own or none, or delete the group if it is out of use."
            )
        # A report tells one who comes at the same moment. Left pending, it would upset the joining.
        if was_reset or not self.joined:
            self.report(partitions, wait=True)


def _place(topic: str, number: int, partition: Partition) -> TopicPartition:
    epoch = -1 if partition.epoch is None else partition.epoch
    return TopicPartition(topic, number, partition.next_offset, leader_epoch=epoch)
