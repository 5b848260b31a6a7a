"""A 128-bit hash of a text under a stream's secret: keyed BLAKE2b (RFC 7693).

It stands for an id or a unit whose text is not kept. Databases and exports hold these hashes, so they never change.
"""

from hashlib import blake2b

import numpy as np
import polars as pl
from numpy.typing import NDArray

HASH_BYTES = 16

KeyedHashes = NDArray[np.uint64]  # Each row is one hash, as two little-endian words.

_MANY = 4096  # Fewer texts are not worth loading the kernel for.


def keyed_hash(secret: bytes, text: str) -> bytes:
    """Hash one text.

    >>> keyed_hash(b"a stream's secret", "order-7").hex()
    '54af88e31041435ecfa283a0b5705668'
    """
    return blake2b(text.encode(), digest_size=HASH_BYTES, key=secret).digest()


def keyed_hashes(secret: bytes, texts: pl.Series) -> KeyedHashes:
    """Hash each text of a column without nulls. The bytes of a row are those that `keyed_hash` returns."""
    if len(texts) < _MANY:
        return _one_by_one(secret, texts)
    from streamlearn.model.blake2b import BLOCK_BYTES, hash_messages

    sizes = texts.str.len_bytes().to_numpy().astype(np.int64)
    hashes = hash_messages(secret, texts.str.join().cast(pl.Binary).item(), sizes, HASH_BYTES)
    if len(others := np.flatnonzero((sizes == 0) | (sizes > BLOCK_BYTES))):
        hashes[others] = _one_by_one(secret, texts.gather(others))
    return hashes


def _one_by_one(secret: bytes, texts: pl.Series) -> KeyedHashes:
    joined = bytearray().join([keyed_hash(secret, text) for text in texts.to_list()])
    return np.frombuffer(joined, "<u8").reshape(-1, 2)
