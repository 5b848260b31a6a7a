"""Keyed BLAKE2b (RFC 7693) for many short messages, at a fraction of the cost of a call of `hashlib` for each."""

from math import isqrt
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamlearn.numerics import Ints
from streamlearn.numerics.jit import inline, kernel

Words = NDArray[np.uint64]

BLOCK_BYTES = 128

_LANES = 64  # So many messages are mixed side by side, which the compiler does with vector instructions.
_IV = np.array([isqrt(prime << 128) % 2**64 for prime in (2, 3, 5, 7, 11, 13, 17, 19)], np.uint64)
# Each row is the order in which one of the twelve rounds takes the block's words, in hexadecimal digits.
_ORDERS = (
    "0123456789abcdef ea489fd61c02b753 b8c052fdae367194 7931dcbe265a40f8 905724afe1bc683d 2c6a0b834d75fe19 "
    "c51fed4a0763928b db7ec13950f4862a 6fe9b308c2d714a5 a2847615fb9e3cd0 0123456789abcdef ea489fd61c02b753"
)
_SIGMA = np.array([[int(digit, 16) for digit in order] for order in _ORDERS.split()], np.uint8)
# Each row names the four words of the state that one step of a round mixes: the columns, and then the diagonals.
_STEPS = np.array(
    [[first] + [4 * row + (first + slant * row) % 4 for row in (1, 2, 3)] for slant in (0, 1) for first in range(4)]
)


def hash_messages(key: bytes, data: bytes, sizes: Ints, digest_bytes: int) -> Words:
    """Return a row of words for each of the messages that lie end to end in `data`.

    Only the rows of messages that have from one to BLOCK_BYTES bytes are right.
    """
    start = _IV.copy()
    start[0] ^= np.uint64(0x01010000 | len(key) << 8 | digest_bytes)
    blocks, v = np.zeros((16, _LANES), np.uint64), np.zeros((16, _LANES), np.uint64)
    blocks[:, 0] = np.frombuffer(key.ljust(BLOCK_BYTES, b"\0"), "<u8")
    _compress(start, blocks, np.zeros(1, np.int64), False, v, keyed := np.empty((1, 8), np.uint64))
    hashes = np.empty((len(sizes), digest_bytes // 8), np.uint64)
    _hash_each(keyed[0], np.frombuffer(data, np.uint8), sizes, blocks, blocks.view(np.uint8), v, hashes)
    return hashes


@kernel
def _hash_each(keyed: Words, data: Any, sizes: Ints, blocks: Words, block_bytes: Any, v: Words, out: Words) -> None:
    """Go on from the state after the key with each message. `block_bytes` is a view of `blocks`."""
    start = 0
    for first in range(0, len(sizes), _LANES):
        some = sizes[first : first + _LANES]
        blocks.fill(0)
        for lane in range(len(some)):
            for byte in range(min(some[lane], BLOCK_BYTES)):
                block_bytes[byte >> 3, 8 * lane + (byte & 7)] = data[np.uint64(start + byte)]
            start += some[lane]
        _compress(keyed, blocks, some, True, v, out[first : first + _LANES])


@kernel
def _compress(state: Words, blocks: Words, sizes: Ints, is_last: bool, v: Words, out: Words) -> None:
    """Mix each column of `blocks` into the state, as the RFC's function F does. `v` is room to work in.

    The key fills one block, and each message has added one of `sizes` to that.
    """
    for word in range(8):
        v[word].fill(state[word])
        v[word + 8].fill(_IV[word])
    for lane in range(len(sizes)):
        v[12, lane] ^= np.uint64(BLOCK_BYTES + sizes[lane])
        v[14, lane] = ~_IV[6] if is_last else _IV[6]
    for turn in range(12):
        for step in range(8):
            a, b, c, d = v[_STEPS[step, 0]], v[_STEPS[step, 1]], v[_STEPS[step, 2]], v[_STEPS[step, 3]]
            x, y = blocks[_SIGMA[turn, 2 * step]], blocks[_SIGMA[turn, 2 * step + 1]]
            for lane in range(len(a)):
                a[lane], b[lane], c[lane], d[lane] = _mix(a[lane], b[lane], c[lane], d[lane], x[lane], y[lane])
    for lane in range(len(sizes)):
        for word in range(out.shape[1]):
            out[lane, word] = state[word] ^ v[word, lane] ^ v[word + 8, lane]


@inline
def _mix(a: Any, b: Any, c: Any, d: Any, x: Any, y: Any) -> tuple[Any, Any, Any, Any]:
    """Mix two words of the block into four of the state. This is the RFC's function G."""
    a = a + x + b
    d = _rotated(d ^ a, 32)
    c = c + d
    b = _rotated(b ^ c, 24)
    a = a + y + b
    d = _rotated(d ^ a, 16)
    c = c + d
    b = _rotated(b ^ c, 63)
    return a, b, c, d


@inline
def _rotated(word: Any, bits: int) -> Any:
    return word >> np.uint64(bits) | word << np.uint64(64 - bits)
