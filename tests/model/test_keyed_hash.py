"""The keyed hash is BLAKE2b, whichever way it is computed."""

import hashlib
import random

import numpy as np
import polars as pl
import pytest

from streamlearn.model.blake2b import hash_messages
from streamlearn.model.keyed_hash import keyed_hash, keyed_hashes


def test_the_kernel_gives_the_published_answers():
    """These begin the reference's keyed answers (blake2b-kat.txt) for the messages 00, and 00 01."""
    hashes = hash_messages(bytes(range(64)), bytes(1) + bytes(range(2)), np.array([1, 2]), 64)
    assert [row.tobytes().hex()[:32] for row in hashes] == [
        "961f6dd1e4dd30f63901690c512e78e4",
        "da2cfbe2d8409a0f38026113884f84b5",
    ]


@pytest.mark.parametrize("count", [0, 300, 5000])
def test_a_column_hashes_as_its_texts_do(count):
    chance = random.Random(0)
    secret = chance.randbytes(16)
    texts = ["".join(chance.choices("ab\0" if row < 300 else "a7é😀", k=row % 300)) for row in range(count)]
    expected = [hashlib.blake2b(text.encode(), digest_size=16, key=secret).digest() for text in texts]
    assert [row.tobytes() for row in keyed_hashes(secret, pl.Series(texts, dtype=pl.String))] == expected
    assert [keyed_hash(secret, text) for text in texts] == expected
