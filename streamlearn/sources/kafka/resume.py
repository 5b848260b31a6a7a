"""Where to go on in a topic: each message counts once, and none is passed over unless the user says so."""

from dataclasses import replace
from typing import NamedTuple
from uuid import uuid4

from streamlearn.batch import Partition, Topic
from streamlearn.errors import InputError
from streamlearn.sources.kafka.address import Address

_ANEW = "feed it once with --again to count all that it holds as new events, or with --skip-to end to count none of it"


class Extent(NamedTuple):
    """What a topic holds now."""

    cluster: str
    uuid: str  # Empty if the cluster gives its topics none
    held: dict[int, range]  # Each partition's offsets, up to its first open transaction
    silent: list[int]  # The partitions whose leaders did not answer, which are not in `held`
    time: int  # In microseconds since 1970


def is_same(topic: Topic, cluster: str, uuid: str) -> bool:
    """Tell whether a stored topic is this one. A topic gains its uuid when its brokers are upgraded."""
    return topic.cluster == cluster and topic.uuid in ("", uuid)


def starting_topic(
    address: Address, known: list[Topic], extent: Extent, again: bool, skip_to: str | None
) -> tuple[Topic, int]:
    """Return the offsets to go on from, and how many `skip_to` has passed over to reach them.

    `known` are the stream's topics of this name, as they stood before `extent` was asked for. Only a
    plain continuation may have silent partitions: it leaves their offsets for their leaders to check when they fetch.
    """
    stored = next((topic for topic in known if topic.cluster == extent.cluster), None)
    if stored and is_same(stored, extent.cluster, extent.uuid) and (stored.again or not again):
        # Whatever a new partition has ever held is due.
        partitions = {number: Partition(0) for number in [*extent.held, *extent.silent]} | stored.partitions
        partitions |= {
            number: replace(partitions[number], end_offset=held.stop) for number, held in extent.held.items()
        }
        checked = stored.checked if extent.silent else extent.time
        topic = replace(stored, uuid=extent.uuid, partitions=partitions, checked=checked)
    elif not known or again or skip_to == "end":
        partitions = {number: Partition(held.start, end_offset=held.stop) for number, held in extent.held.items()}
        token, group_id = (stored.token, stored.group_id) if stored else (uuid4().hex, "")
        topic = Topic(
            extent.cluster, address.topic, extent.uuid, token, partitions, again, checked=extent.time, group_id=group_id
        )
    elif stored:
        raise InputError(f"{address.name} has been deleted and created anew since it was fed; {_ANEW}.")
    else:
        raise InputError(
            f"{address.name} is on the cluster {extent.cluster}, but the stream has read a topic of that name on "
            f"{known[0].cluster}; if that is meant, {_ANEW}."
        )
    found = topic.partitions | {
        number: _within(address, number, partition, extent.held.get(number, range(0)), skip_to)
        for number, partition in topic.partitions.items()
        if number not in extent.silent
    }
    return replace(topic, partitions=found), sum(found[n].missed - at.missed for n, at in topic.partitions.items())


def _within(address: Address, number: int, partition: Partition, held: range, skip_to: str | None) -> Partition:
    """Return a partition whose next offset lies among those `held`, or refuse to go on."""
    offset = target = partition.next_offset
    if skip_to == "end":
        target = held.stop
    elif skip_to == "oldest":
        target = max(offset, held.start)
    if target > held.stop:
        raise cut_back(address, number, offset)
    if target < held.start:
        raise InputError(
            f"Offsets {offset} to {held.start - 1} of partition {number} of {address.name} were deleted before they "
            "were read; to go on without them, feed it once with --skip-to oldest."
        )
    if target == offset and skip_to != "end":
        return partition
    return replace(partition, next_offset=target, epoch=None, missed=partition.missed + max(target - offset, 0))


def cut_back(address: Address, number: int, offset: int) -> InputError:
    return InputError(
        f"Partition {number} of {address.name} no longer holds what was read up to offset {offset}, so it has been cut "
        f"back or created anew; {_ANEW}."
    )
