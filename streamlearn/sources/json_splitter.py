"""Finds the elements of a JSON array that is too long to parse at once, and that may hold broken ones."""

import numpy as np
from numpy.typing import NDArray

from streamlearn.numerics import Ints
from streamlearn.numerics.jit import kernel

Bytes = NDArray[np.uint8]

_LF, _QUOTE, _BACKSLASH, _COMMA, _SPACE, _COLON = b'\n"\\, :'
_OPEN_OBJECT, _CLOSE_OBJECT, _OPEN_ARRAY, _CLOSE_ARRAY = b"{}[]"


@kernel
def split_values(data: Bytes, spans: Ints, lines: Bytes) -> tuple[int, int]:
    """Write the span of each whole element of a JSON array, and copy it to `lines` as one line.

    Returns how many there are, and the bytes of `lines` used. `data` starts between elements. An object that lacks its
    end stops where another begins in the place of a name, so that it takes no other record with it.
    """
    size, at, found, used = len(data), 0, 0, 0
    while at < size:
        byte = data[at]
        if byte <= _SPACE or byte in (_COMMA, _OPEN_ARRAY, _CLOSE_ARRAY):
            at += 1
            continue
        start, depth, quoted, escaped, whole = at, 0, False, False, False
        objects, last = 0, 0  # A bit for each open bracket, set if it is an object's; and the last byte that counts
        while at < size and not whole:
            byte = data[at]
            misplaced = byte == _OPEN_OBJECT and (depth == 0 or (objects & 1 == 1 and last != _COLON))
            if not quoted and at > start and (misplaced or (depth == 0 and byte in (_COMMA, _CLOSE_ARRAY, _LF))):
                whole = True
                break
            # Either stand-in for a line end leaves the element as valid as it was.
            lines[used + at - start] = byte if byte != _LF else 1 if quoted else _SPACE
            last = byte if byte > _SPACE else last
            if quoted:
                quoted = byte != _LF and (escaped or byte != _QUOTE)
                escaped = quoted and byte == _BACKSLASH and not escaped
            elif byte == _QUOTE:
                quoted = True
            elif byte in (_OPEN_OBJECT, _OPEN_ARRAY):
                depth, objects = depth + 1, objects << 1 | (byte == _OPEN_OBJECT)
            elif byte in (_CLOSE_OBJECT, _CLOSE_ARRAY):
                depth, objects = depth - 1, objects >> 1
                whole = depth <= 0
            at += 1
        if not whole:
            break
        spans[found, 0], spans[found, 1] = start, at
        found += 1
        used += at - start + 1
        lines[used - 1] = _LF
    return found, used
