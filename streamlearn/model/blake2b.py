"""Keyed BLAKE2b (RFC 7693) for many short messages, at a fraction of the cost of a call of `hashlib` for each."""

from math import isqrt
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamlearn.numerics import Ints
from streamlearn.numerics.jit import inline, kernel

Words = NDArray[np.uint64]

_BLOCK_BYTES = 128
_IV = np.array([isqrt(prime << 128) % 2**64 for prime in (2, 3, 5, 7, 11, 13, 17, 19)], np.uint64)
# Each row is the order in which one of the twelve rounds takes the block's words, in hexadecimal digits.
_ORDERS = (
    "0123456789abcdef ea489fd61c02b753 b8c052fdae367194 7931dcbe265a40f8 905724afe1bc683d 2c6a0b834d75fe19 "
    "c51fed4a0763928b db7ec13950f4862a 6fe9b308c2d714a5 a2847615fb9e3cd0 0123456789abcdef ea489fd61c02b753"
)
_SIGMA = np.array([[int(digit, 16) for digit in order] for order in _ORDERS.split()], np.uint8)


def hash_messages(key: bytes, data: bytes, sizes: Ints, digest_bytes: int) -> Words:
    """Return a row of words for each of the messages that lie end to end in `data`. None of them may be empty."""
    keyed = _IV.copy()
    keyed[0] ^= np.uint64(0x01010000 | len(key) << 8 | digest_bytes)
    key_block = np.frombuffer(bytearray(key.ljust(_BLOCK_BYTES, b"\0")), "<u8")
    hashes = np.empty((len(sizes), digest_bytes // 8), np.uint64)
    _hash_each(keyed, keyed.copy(), key_block, key_block.view(np.uint8), np.frombuffer(data, np.uint8), sizes, hashes)
    return hashes


@kernel
def _hash_each(keyed: Words, state: Words, block: Words, block_bytes: Any, data: Any, sizes: Ints, out: Words) -> None:
    """Absorb the key, which `block` holds at first, and go on from that state for each message."""
    _compress(keyed, block, _BLOCK_BYTES, False)
    start = 0
    for row in range(len(sizes)):
        for word in range(8):
            state[word] = keyed[word]
        for done in range(0, sizes[row], _BLOCK_BYTES):
            size = min(sizes[row] - done, _BLOCK_BYTES)
            for word in range(16):
                block[word] = 0
            for byte in range(size):
                block_bytes[byte] = data[np.uint64(start + done + byte)]
            _compress(state, block, _BLOCK_BYTES + done + size, done + size == sizes[row])
        for word in range(out.shape[1]):
            out[row, word] = state[word]
        start += sizes[row]


@inline
def _compress(h: Words, m: Words, count: int, is_last: bool) -> None:
    """Mix the block `m` into the state `h`, after `count` bytes in all. This is the RFC's function F."""
    v0, v1, v2, v3, v4, v5, v6, v7 = h[0], h[1], h[2], h[3], h[4], h[5], h[6], h[7]
    v8, v9, v10, v11, v13, v15 = _IV[0], _IV[1], _IV[2], _IV[3], _IV[5], _IV[7]
    v12 = _IV[4] ^ np.uint64(count)
    v14 = ~_IV[6] if is_last else _IV[6]
    for turn in range(12):
        s = _SIGMA[turn]
        v0, v4, v8, v12 = _mix(v0, v4, v8, v12, m[s[0]], m[s[1]])
        v1, v5, v9, v13 = _mix(v1, v5, v9, v13, m[s[2]], m[s[3]])
        v2, v6, v10, v14 = _mix(v2, v6, v10, v14, m[s[4]], m[s[5]])
        v3, v7, v11, v15 = _mix(v3, v7, v11, v15, m[s[6]], m[s[7]])
        v0, v5, v10, v15 = _mix(v0, v5, v10, v15, m[s[8]], m[s[9]])
        v1, v6, v11, v12 = _mix(v1, v6, v11, v12, m[s[10]], m[s[11]])
        v2, v7, v8, v13 = _mix(v2, v7, v8, v13, m[s[12]], m[s[13]])
        v3, v4, v9, v14 = _mix(v3, v4, v9, v14, m[s[14]], m[s[15]])
    mixed = v0 ^ v8, v1 ^ v9, v2 ^ v10, v3 ^ v11, v4 ^ v12, v5 ^ v13, v6 ^ v14, v7 ^ v15
    for word in range(8):
        h[word] ^= mixed[word]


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
