"""Checksums that bind stored bytes to their place."""

import xxhash


def chained(previous: int, arrival: int, typed: bytes, unread: bytes) -> int:
    """Return the chain hash after a commit, given the one before it. It fits in a signed integer of 64 bits."""
    seed = xxhash.xxh3_64_intdigest(typed, seed=previous ^ arrival)
    return xxhash.xxh3_64_intdigest(unread, seed=seed) >> 1


def checksum(place: object, *blobs: bytes) -> str:
    """Hash some blobs.

    `place` is whatever else must not change, such as a position. A blob of the wrong type matches nothing.
    """
    hasher = xxhash.xxh3_128(repr(place).encode())
    for blob in blobs:
        hasher.update(blob if isinstance(blob, bytes) else b"not a blob")
    return hasher.hexdigest()
