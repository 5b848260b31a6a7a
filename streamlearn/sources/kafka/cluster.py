"""What the brokers say of a topic, and their errors in the user's words."""

import ctypes
import sys
import time
from collections import defaultdict, deque
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from itertools import product
from typing import Any

from confluent_kafka import IsolationLevel, KafkaError, KafkaException, TopicCollection, TopicPartition, Uuid
from confluent_kafka.admin import (  # type: ignore[attr-defined]
    AdminClient,
    ClusterMetadata,
    ListOffsetsResultInfo,
    OffsetSpec,
    TopicDescription,
)

from streamlearn.errors import InputError, suggestion
from streamlearn.sources.kafka.address import Address
from streamlearn.sources.kafka.resume import Extent

ANSWER_SECONDS = 5
_RETRY_SECONDS = 0.1

_START, _END = OffsetSpec.earliest(), OffsetSpec.latest()  # type: ignore[no-untyped-call]
_NO_UUID = str(Uuid(0, 0))
# The errors while a partition is being created or is changing leader, or its leader is down. librdkafka does not retry.
_UNSETTLED = (
    KafkaError._TIMED_OUT,
    KafkaError._TIMED_OUT_QUEUE,
    KafkaError._TRANSPORT,
    KafkaError.REQUEST_TIMED_OUT,
    KafkaError.FENCED_LEADER_EPOCH,
    KafkaError.LEADER_NOT_AVAILABLE,
    KafkaError.NOT_LEADER_FOR_PARTITION,
    KafkaError.OFFSET_NOT_AVAILABLE,
    KafkaError.UNKNOWN_LEADER_EPOCH,
    KafkaError.UNKNOWN_TOPIC_OR_PART,
)
_REMEDIES = {
    KafkaError._INVALID_ARG: "; mend the file of --kafka-config",
    KafkaError._AUTHENTICATION: "; check the credentials in the file of --kafka-config",
    KafkaError.TOPIC_AUTHORIZATION_FAILED: "; the user needs the rights to describe and read it",
    KafkaError.GROUP_AUTHORIZATION_FAILED: "; put a group.id that the user may read in the file of --kafka-config",
}


class Unreachable(InputError):
    """The brokers gave no answer, but may give one later."""


class UnknownTopic(Unreachable):
    """The brokers know no such topic. They also say so of a new topic, and just after they have started."""


def leaderless(address: Address, number: int) -> Unreachable:
    return Unreachable(f"Partition {number} of {address.name} has had no leader that answers; check its brokers.")


def refusal(address: Address, error: KafkaError) -> InputError:
    return InputError(f"Cannot read {address.name}: {address.redact(error.str())}{_REMEDIES.get(error.code(), '')}.")


@contextmanager
def refusals(address: Address) -> Iterator[None]:
    """Turn the errors of calls that wait for no broker into refusals, as trying again would not help."""
    try:
        yield
    except KafkaException as failure:
        raise refusal(address, failure.args[0]) from None


def explained(address: Address, *errors: KafkaError) -> InputError:
    """Return the error that explains a failed request, given its own and then those of the connections."""
    causes = [error for error in errors if error.code() != KafkaError._ALL_BROKERS_DOWN] or list(errors)
    refused = [cause for cause in causes if cause.code() in _REMEDIES]
    if refused:
        return refusal(address, refused[0])
    return Unreachable(
        f"Cannot reach {address.name}: {address.redact(causes[-1].str())}; check the brokers' addresses, and any TLS "
        "or SASL properties in --kafka-config."
    )


def _take_uuid(description: TopicDescription) -> str:
    """Take the uuid out of a description, and free it.

    confluent-kafka 2.16 never drops its own reference to the object, which leaks memory before each commit.
    That reference is dropped here only if it shows, beside an object that is held in the same way.
    """
    uuid, control = vars(description).pop("topic_id"), Uuid(0, 0)
    if isinstance(uuid, Uuid) and sys.getrefcount(uuid) == sys.getrefcount(control) + 1:
        ctypes.pythonapi.Py_DecRef(ctypes.py_object(uuid))
    return str(uuid)


class Cluster:
    """A client that asks the brokers about one topic."""

    def __init__(self, address: Address) -> None:
        self._address, self._topic = address, address.topic
        self._troubles = deque[KafkaError](maxlen=20)  # A request only says that it timed out, and not why.
        properties: dict[str, Any] = {**address.properties, "error_cb": self._troubles.append}
        with refusals(address):
            self._admin = AdminClient(properties)

    def close(self) -> None:
        self._admin.__exit__(None, None, None)  # It has no other way to end its threads before it is collected.

    def extent(self, seconds: float | None = None) -> Extent:
        """Return what the topic holds now. A partition whose leader does not answer within `seconds` is silent."""
        with self._explained():
            found = self._metadata()
            # librdkafka asks the controller alone for a topic's uuid.
            uuid = self.uuid() if found.controller_id in found.brokers else ""
            numbers = sorted(found.topics[self._topic].partitions)
            answers = self._offsets(found, numbers, [_START, _END], seconds or ANSWER_SECONDS)
        held = {number: range(start.offset, end.offset) for number, (start, end) in sorted(answers.items())}
        silent = [number for number in numbers if number not in held]
        return Extent(found.cluster_id or "", uuid, held, silent, time.time_ns() // 1000)

    def uuid(self) -> str:
        with self._explained():
            asked = self._admin.describe_topics(TopicCollection([self._topic]), request_timeout=ANSWER_SECONDS)
            uuid = _take_uuid(asked[self._topic].result())
        return "" if uuid == _NO_UUID else uuid

    def epochs(self, numbers: list[int]) -> dict[int, int | None]:
        """Return the epochs of the partitions' present leaders, where the brokers tell them."""
        with self._explained():
            answers = self._offsets(self._metadata(), numbers, [_END], ANSWER_SECONDS)
        if silent := set(numbers) - answers.keys():
            raise leaderless(self._address, min(silent))
        return {number: end.leader_epoch for number, (end,) in answers.items()}

    def _metadata(self) -> ClusterMetadata:
        found = self._admin.list_topics(self._topic, timeout=ANSWER_SECONDS)
        if error := found.topics[self._topic].error:
            raise KafkaException(error)
        return found

    def _offsets(
        self, metadata: ClusterMetadata, numbers: list[int], specs: list[OffsetSpec], seconds: float
    ) -> dict[int, list[ListOffsetsResultInfo]]:
        """Return the offset of each of the `specs`, for those of the partitions whose leaders answer in time."""
        deadline = time.monotonic() + seconds
        answers: dict[int, list[ListOffsetsResultInfo]] = {}
        while True:
            unanswered = set(numbers) - answers.keys()
            asked = self._ask_leaders(metadata, unanswered, specs, max(deadline - time.monotonic(), _RETRY_SECONDS))
            for number, futures in asked.items():
                try:
                    found = [future.result() for future in futures]
                    if all(each.offset >= 0 for each in found):  # librdkafka may give a timeout as the offset -1001.
                        answers[number] = found
                except KafkaException as failure:
                    if failure.args[0].code() not in _UNSETTLED:
                        raise
            if len(answers) == len(numbers) or time.monotonic() > deadline:
                return answers
            time.sleep(_RETRY_SECONDS)
            metadata = self._metadata()

    def _ask_leaders(
        self, metadata: ClusterMetadata, numbers: set[int], specs: list[OffsetSpec], seconds: float
    ) -> dict[int, list[Future[ListOffsetsResultInfo]]]:
        """Ask each leader apart, since librdkafka answers a request only when all of its leaders have."""
        led: dict[int, list[TopicPartition]] = defaultdict(list)
        for number, partition in metadata.topics[self._topic].partitions.items():
            if number in numbers and partition.leader in metadata.brokers:
                led[partition.leader].append(TopicPartition(self._topic, number))
        asked = defaultdict(list)
        for places, spec in product(led.values(), specs):
            futures = self._admin.list_offsets(
                dict.fromkeys(places, spec), isolation_level=IsolationLevel.READ_COMMITTED, request_timeout=seconds
            )
            for place, future in futures.items():
                asked[place.partition].append(future)
        return asked

    @contextmanager
    def _explained(self) -> Iterator[None]:
        self._admin.poll(0)
        try:
            yield
        except KafkaException as failure:
            self._admin.poll(0)
            error = failure.args[0]
            if error.code() != KafkaError.UNKNOWN_TOPIC_OR_PART:
                raise explained(self._address, error, *self._troubles) from None
            name = self._address.name
            raise UnknownTopic(f"The cluster of {name} has no topic {self._topic!r}{self._nearest()}.") from None
        self._troubles.clear()

    def _nearest(self) -> str:
        try:
            return suggestion(self._topic, self._admin.list_topics(timeout=ANSWER_SECONDS).topics)
        except KafkaException:
            return ""
