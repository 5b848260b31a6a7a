"""What the brokers say of a topic, and their errors in the user's words."""

import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from confluent_kafka import IsolationLevel, KafkaError, KafkaException, TopicCollection, TopicPartition, Uuid
from confluent_kafka.admin import AdminClient, ListOffsetsResultInfo, OffsetSpec  # type: ignore[attr-defined]

from streamlearn.errors import InputError, suggestion
from streamlearn.sources.kafka.address import Address
from streamlearn.sources.kafka.resume import Extent

ANSWER_SECONDS = 5
_RETRY_SECONDS = 0.1

_START, _END = OffsetSpec.earliest(), OffsetSpec.latest()  # type: ignore[no-untyped-call]
_NO_UUID = str(Uuid(0, 0))
# What a broker says while a partition is being created or is changing leader. librdkafka does not ask again.
_UNSETTLED = (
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


def refusal(address: Address, error: KafkaError) -> InputError:
    return InputError(f"Cannot read {address.name}: {address.told(error.str())}{_REMEDIES.get(error.code(), '')}.")


@contextmanager
def refusals(address: Address) -> Iterator[None]:
    """Around calls that wait for no broker, so that trying again would not help."""
    try:
        yield
    except KafkaException as failure:
        raise refusal(address, failure.args[0]) from None


def explained(address: Address, *errors: KafkaError) -> InputError:
    """A request's failure, given its error and then those of the connections."""
    causes = [error for error in errors if error.code() != KafkaError._ALL_BROKERS_DOWN] or list(errors)
    if refused := [cause for cause in causes if cause.code() in _REMEDIES]:
        return refusal(address, refused[0])
    return Unreachable(
        f"Cannot reach {address.name}: {address.told(causes[-1].str())}; check the brokers' addresses, and any TLS or "
        "SASL properties in --kafka-config."
    )


class Cluster:
    def __init__(self, address: Address) -> None:
        self._address, self._topic = address, address.topic
        self._troubles = deque[KafkaError](maxlen=20)  # Of connections: a request only says that it timed out.
        properties: dict[str, Any] = {**address.properties, "error_cb": self._troubles.append}
        with refusals(address):
            self._admin = AdminClient(properties)

    def close(self) -> None:
        self._admin.__exit__(None, None, None)  # It has no other way to end its threads before it is collected.

    def extent(self) -> Extent:
        with self._explained():
            found = self._admin.list_topics(self._topic, timeout=ANSWER_SECONDS)
            if error := found.topics[self._topic].error:
                raise KafkaException(error)
            # librdkafka asks the controller alone for a topic's uuid.
            uuid = self.uuid() if found.controller_id in found.brokers else ""
            numbers = sorted(found.topics[self._topic].partitions)
            starts, ends = (self._offsets(numbers, spec) for spec in (_START, _END))
        held = {number: range(starts[number].offset, ends[number].offset) for number in numbers}
        return Extent(found.cluster_id or "", uuid, held, time.time_ns() // 1000)

    def uuid(self) -> str:
        with self._explained():
            asked = self._admin.describe_topics(TopicCollection([self._topic]), request_timeout=ANSWER_SECONDS)
            uuid = str(asked[self._topic].result().topic_id)
        return "" if uuid == _NO_UUID else uuid

    def epochs(self, numbers: list[int]) -> dict[int, int | None]:
        """Those of the partitions' present leaders, where the brokers tell them."""
        with self._explained():
            return {number: end.leader_epoch for number, end in self._offsets(numbers, _END).items()}

    def _offsets(self, numbers: list[int], spec: OffsetSpec) -> dict[int, ListOffsetsResultInfo]:
        deadline = time.monotonic() + ANSWER_SECONDS
        while True:
            asked = self._admin.list_offsets(
                {TopicPartition(self._topic, number): spec for number in numbers},
                isolation_level=IsolationLevel.READ_COMMITTED,
                request_timeout=ANSWER_SECONDS,
            )
            try:
                return {number: asked[TopicPartition(self._topic, number)].result() for number in numbers}
            except KafkaException as failure:
                if failure.args[0].code() not in _UNSETTLED:
                    raise
                if time.monotonic() > deadline:
                    raise Unreachable(
                        f"A partition of {self._address.name} has had no leader for {ANSWER_SECONDS} s; try again."
                    ) from None
            time.sleep(_RETRY_SECONDS)
            self._admin.list_topics(self._topic, timeout=ANSWER_SECONDS)  # It learns the new leaders.

    @contextmanager
    def _explained(self) -> Iterator[None]:
        self._admin.poll(0)
        try:
            yield
        except KafkaException as failure:
            self._admin.poll(0)
            if (error := failure.args[0]).code() != KafkaError.UNKNOWN_TOPIC_OR_PART:
                raise explained(self._address, error, *self._troubles) from None
            name = self._address.name
            raise InputError(f"The cluster of {name} has no topic {self._topic!r}{self._nearest()}.") from None
        self._troubles.clear()

    def _nearest(self) -> str:
        try:
            return suggestion(self._topic, self._admin.list_topics(timeout=ANSWER_SECONDS).topics)
        except KafkaException:
            return ""
