"""A stream's checkpoint and erasures in its Parquet export. Their bytes are attachments in the file's metadata."""

from base64 import b64decode, b64encode
from collections.abc import Mapping
from itertools import islice

import numpy as np
from pydantic import BaseModel

from streamlearn.errors import InputError, LimitError
from streamlearn.store import catalog, checkpoints, erasures, ids, segments
from streamlearn.store.catalog import Stream
from streamlearn.store.checkpoints import Checkpoint
from streamlearn.store.checksum import checksum
from streamlearn.store.connection import Connection
from streamlearn.store.erasures import Erasure
from streamlearn.store.run import Mark

_MAX_BYTES = 2**29  # Readers hold a Parquet file's metadata whole, and it cannot pass 2 GiB.
_ATTACHMENT = "streamlearn.removals.{}"
_FIXED_ATTACHMENTS = 3


class Removals(BaseModel, frozen=True, defer_build=True):
    """This describes what has expired from a log, up to a position and an arrival, and what was erased from it.

    The attachments are the erased positions, the hashes of their ids, the secret of those, and then each checkpoint in
    as many parts as `checkpoints` says.
    """

    expired: int
    arrival: int
    erasures: list[Erasure]
    checkpoints: list[int]
    checksum: str


def export_removals(connection: Connection, stream: Stream) -> tuple[Removals | None, dict[str, str]]:
    """Return what has been removed from a stream, if anything, and the attachments that this refers to."""
    expired, erased = segments.expired(connection, stream.id), erasures.find(connection, stream.id)
    if not (expired or erased):
        return None, {}
    hashes = ids.erased(connection, stream)
    blobs = [erasures.targets(connection, stream.id).astype("<i8").tobytes(), hashes, stream.secret if hashes else b""]
    stored = [
        [checkpoint.encoded(), *checkpoints.parts(connection, stream.id, checkpoint)]
        for checkpoint in checkpoints.find_all(connection, stream.id)
    ]
    blobs += [blob for parts in stored for blob in parts]
    if sum(map(len, blobs)) > _MAX_BYTES:
        raise LimitError(f"The checkpoint passes the {_MAX_BYTES:,} bytes that an export can carry; use 'backup'.")
    removals = Removals(
        expired=expired,
        arrival=segments.outlines(connection, stream.id, expired - 1, 1)[0].last_arrival if expired else 0,
        erasures=erased,
        checkpoints=[len(parts) for parts in stored],
        checksum=checksum(expired, *blobs),
    )
    return removals, {_ATTACHMENT.format(number): b64encode(blob).decode() for number, blob in enumerate(blobs)}


def restore_removals(
    connection: Connection, stream_id: int, removals: Removals, attached: Mapping[bytes, bytes]
) -> None:
    """Make an empty stream start at the exported checkpoint, with the exported erasures on record."""
    count = _FIXED_ATTACHMENTS + sum(removals.checkpoints)
    try:
        blobs = [b64decode(attached[_ATTACHMENT.format(number).encode()]) for number in range(count)]
    except (KeyError, ValueError):
        blobs = []
    if checksum(removals.expired, *blobs) != removals.checksum:
        raise InputError("The checkpoint and the erasures are not those that were exported.")
    positions, hashes, secret, *rest = blobs
    if hashes:
        catalog.change(connection, stream_id, secret=secret)
        ids.add_erased(connection, catalog.stream(connection, stream_id, lock=True), hashes)
    for erasure in removals.erasures:  # The first takes the positions of all.
        erasures.add(connection, stream_id, erasure._replace(finished=True), np.frombuffer(positions, "<i8"))
        positions = b""
    parts = iter(rest)
    for size in removals.checkpoints:
        summary, *data = islice(parts, size)
        checkpoints.save(connection, stream_id, Checkpoint.decoded(summary), data)
    if removals.expired:
        start = Mark(removals.expired, removals.arrival)
        segments.exchange(connection, stream_id, 0, 0, [segments.row_of_expired(stream_id, start, removals.arrival)])
        catalog.redefine(connection, stream_id, **start._asdict(), arrival=removals.arrival, settled=start.position)
