"""A stream's backfills in its Parquet export. Their statistics lie in the file's metadata, beside the manifest."""

from base64 import b64decode, b64encode
from collections.abc import Mapping
from functools import partial

from streamlearn.errors import InputError, LimitError
from streamlearn.service.history.manifest import ExportedBackfill, ExportedStatistics
from streamlearn.service.state import backfilled
from streamlearn.store import backfills
from streamlearn.store.backfills import Place, Summary
from streamlearn.store.checksum import checksum
from streamlearn.store.connection import Connection
from streamlearn.store.log import Log

_MAX_BYTES = 2**29  # Readers hold a Parquet file's metadata whole, and it cannot pass 2 GiB.


def exported(log: Log, stop: int) -> tuple[list[ExportedBackfill], dict[str, str]]:
    """The backfills up to a position, and the attachments that they refer to."""

    def blobs(place: Place, connection: Connection) -> list[bytes]:
        summary = backfills.summary(connection, place)
        return [summary.encoded(), *backfills.parts(connection, place, summary.header)]

    places = log.store.reading(partial(backfills.places, stream_id=log.stream_id))
    found, attachments, size = [], dict[str, str](), 0
    for position, entry in backfilled.entries(log, stop):
        listed = []
        for place in (place for place in places if place.position == position):
            data = log.store.reading(partial(blobs, place))
            if (size := size + sum(map(len, data))) > _MAX_BYTES:
                raise LimitError(
                    f"The backfills' statistics pass the {_MAX_BYTES:,} bytes that an export can carry; use 'backup'."
                )
            attachments |= {_key(place, part): b64encode(blob).decode() for part, blob in enumerate(data)}
            listed.append(ExportedStatistics(place.spec_hash, place.fold_version, len(data), checksum(position, *data)))
        arrival = next(log.outlines(position - 1, position)).first_arrival
        found.append(
            ExportedBackfill(start=position - 1, arrival=arrival, entry=entry.without_folders(), statistics=listed)
        )
    return found, attachments


def restore(
    connection: Connection, stream_id: int, backfill: ExportedBackfill, attachments: Mapping[bytes, bytes]
) -> None:
    for spec_hash, fold_version, parts, expected in backfill.statistics:
        place = Place(stream_id, spec_hash, fold_version, backfill.start + 1)
        try:
            data = [b64decode(attachments[_key(place, part).encode()]) for part in range(parts)]
        except (KeyError, ValueError):
            data = []
        if checksum(place.position, *data) != expected:
            raise InputError(
                f"The statistics of the backfill at position {place.position:,} are not those that were exported."
            )
        backfills.save(connection, place, Summary.decoded(data[0]), data[1:])


def _key(place: Place, part: int) -> str:
    return f"streamlearn.backfill.{place.position}.{place.spec_hash}.{place.fold_version}.{part}"
