"""What can be fed, and the reading that each kind of source gets."""

import os
from collections.abc import Sequence
from typing import Any

from streamlearn import forks
from streamlearn.errors import InputError, needing
from streamlearn.service.feeding.destination import Destination
from streamlearn.service.feeding.readings import FileReading, FollowedReading, PipeReading, Reading, ValuesReading
from streamlearn.sources.follow.source import Followed
from streamlearn.sources.inputs import File, Pipe, Source, Values, source_of
from streamlearn.sources.kafka.address import Address, is_address

Feedable = Source | Followed | Address


def sources_of(
    given: Sequence[Any],
    again: bool = False,
    follow: bool = False,
    kafka_config: str | os.PathLike[str] | None = None,
    skip_to: str | None = None,
) -> list[Feedable]:
    """Return the source for each path, topic or set of values, and refuse options that do not suit them."""
    forks.check()
    topics = any(map(is_address, given))
    if skip_to and (again or not topics):
        raise InputError("--skip-to takes a Kafka topic, and does not go with --again.")
    if follow and (again or not all(isinstance(path, str | os.PathLike) and path != "-" for path in given)):
        raise InputError("--follow takes files, glob patterns or a topic, and does not go with --again.")
    if follow and not topics:
        return [Followed(given)]
    if follow and len(given) > 1:
        raise InputError("--follow takes a topic alone; for several, run a feed for each, or 'serve' with several.")
    if topics:
        with needing("kafka", "Kafka"):
            import confluent_kafka  # noqa: F401
    return [Address(one, kafka_config, follow, skip_to) if is_address(one) else source_of(one) for one in given]


def reading_of(source: Feedable, destination: Destination, dry: bool = False) -> Reading:
    match source:
        case Values():
            return ValuesReading(source)
        case Pipe():
            return PipeReading(source)
        case File():
            return FileReading(source)
        case Followed():
            return FollowedReading(source)
        case Address():
            from streamlearn.service.feeding.topics import StoredOffsets, TopicReading

            return TopicReading(source, StoredOffsets(destination.local().store, destination.stream, source.topic, dry))
