"""A stream's backfills in its Parquet export. Their statistics are attachments in the file's metadata."""

from base64 import b64decode, b64encode
from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel

from streamlearn.errors import InputError, LimitError
from streamlearn.readable import counted
from streamlearn.service.state import backfilled
from streamlearn.service.state.backfilled import BackfillEntry
from streamlearn.store import backfills
from streamlearn.store.append import append_backfill
from streamlearn.store.backfills import Place, Summary
from streamlearn.store.catalog import Stream
from streamlearn.store.checksum import checksum
from streamlearn.store.connection import Connection
from streamlearn.store.log import Log
from streamlearn.store.run import Run

_MAX_BYTES = 2**29  # Readers hold a Parquet file's metadata whole, and it cannot pass 2 GiB.


class ExportedStatistics(NamedTuple):
    """The description of one spec's statistics, which the file holds as `parts` attachments."""

    spec_hash: str
    fold_version: int
    parts: int
    checksum: str


class ExportedBackfill(BaseModel, frozen=True, defer_build=True):
    """A backfill as the manifest of an export lists it. Its entry follows the position `start`."""

    start: int
    arrival: int
    entry: BackfillEntry
    statistics: list[ExportedStatistics]


def export_backfills(log: Log, stop: int) -> tuple[list[ExportedBackfill], dict[str, str]]:
    """Return the backfills up to a position, and the attachments that they refer to."""
    places = log.store.reading(partial(backfills.places, stream_id=log.stream_id))
    exported = []
    attachments: dict[str, str] = {}
    size = 0
    for position in log.backfills(0, stop, as_of=0):  # Earlier positions still answer from a retracted one.
        entry, listed = backfilled.entry_at(log, position), []
        for place in places:
            if place.position != position:
                continue
            data = log.store.reading(partial(_blobs, place))
            size += sum(map(len, data))
            if size > _MAX_BYTES:
                raise LimitError(
                    f"The backfills' statistics pass the {_MAX_BYTES:,} bytes that an export can carry; use 'backup'."
                )
            attachments |= {_attachment_name(place, part): b64encode(blob).decode() for part, blob in enumerate(data)}
            listed.append(ExportedStatistics(place.spec_hash, place.fold_version, len(data), checksum(position, *data)))
        arrival = next(log.outlines(position - 1, position)).first_arrival
        exported.append(
            ExportedBackfill(start=position - 1, arrival=arrival, entry=entry.without_folders(), statistics=listed)
        )
    return exported, attachments


def backfill_note(event_counts: list[int], attached: bool) -> str:
    """Say what an export holds of backfills with these numbers of events."""
    if attached:
        fate = "are there as statistics, for 'replay --from'"
    else:
        fate = "are left out; a .parquet export has their statistics"
    entries = counted(len(event_counts), "entry", "entries")
    return f"The backfilled events ({sum(event_counts):,}, in {entries}) {fate}."


def restore_backfill(
    connection: Connection, stream: Stream, backfill: ExportedBackfill, attachments: Mapping[bytes, bytes]
) -> Run:
    """Append an exported backfill to a stream, and store its statistics once their checksums are verified."""
    entry = backfill.entry.without_folders()  # An export from elsewhere must not say which files or URLs to open.
    run = append_backfill(connection, stream, entry.model_dump_json(), entry.times, np.array([[1, backfill.arrival]]))
    for spec_hash, fold_version, parts, expected in backfill.statistics:
        place = Place(stream.id, spec_hash, fold_version, backfill.start + 1)
        try:
            data = [b64decode(attachments[_attachment_name(place, part).encode()]) for part in range(parts)]
        except (KeyError, ValueError):
            data = []
        if checksum(place.position, *data) != expected:
            raise InputError(
                f"The statistics of the backfill at position {place.position:,} are not those that were exported."
            )
        backfills.save(connection, place, Summary.decoded(data[0]), data[1:])
    return run


def _blobs(place: Place, connection: Connection) -> list[bytes]:
    summary = backfills.summary(connection, place)
    return [summary.encoded(), *backfills.parts(connection, place, summary.header)]


def _attachment_name(place: Place, part: int) -> str:
    return f"streamlearn.backfill.{place.position}.{place.spec_hash}.{place.fold_version}.{part}"
