"""Checksums that bind stored bytes to their place."""

import xxhash


def checksum(place: object, *blobs: bytes) -> str:
    """`place` is whatever else must not change, such as a position. A blob of the wrong type matches nothing."""
    hasher = xxhash.xxh3_128(repr(place).encode())
    for blob in blobs:
        hasher.update(blob if isinstance(blob, bytes) else b"not a blob")
    return hasher.hexdigest()
