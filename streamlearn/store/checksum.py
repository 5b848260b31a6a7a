"""Checksums that bind stored bytes to their place."""

import xxhash


def chained(previous: int, arrival: int, content: bytes) -> int:
    """The chain hash after a commit, given the one before it and a hash of its entries. It fits a signed 64 bits."""
    return xxhash.xxh3_64_intdigest(content + arrival.to_bytes(8, "little", signed=True), seed=previous) >> 1


def checksum(place: object, *blobs: bytes) -> str:
    """`place` is whatever else must not change, such as a position. A blob of the wrong type matches nothing."""
    hasher = xxhash.xxh3_128(repr(place).encode())
    for blob in blobs:
        hasher.update(blob if isinstance(blob, bytes) else b"not a blob")
    return hasher.hexdigest()
