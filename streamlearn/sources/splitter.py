"""Where records begin and end, in the formats whose records can span lines."""

import numpy as np
from numpy.typing import NDArray

from streamlearn.numerics import Ints
from streamlearn.numerics.jit import kernel

Bytes = NDArray[np.uint8]

_LF, _CR, _QUOTE, _BACKSLASH, _COMMA, _SPACE = b'\n\r"\\, '
_OPEN_OBJECT, _CLOSE_OBJECT, _OPEN_ARRAY, _CLOSE_ARRAY = b"{}[]"
BAD_QUOTE = -1


@kernel
def split_rows(data: Bytes, separator: int, width: int, limit: int, final: bool, spans: Ints) -> tuple[int, int]:
    """Write (start, end, cells) for each CSV record that is not blank; return their number and the bytes used.

    A record with a stray or unclosed quote has BAD_QUOTE for its cells. It ends with its first line, so that it takes
    no other record with it; so does one that spans lines but has not `width` cells, unless `width` is 0.
    """
    size, start, found = len(data), 0, 0
    while start < size:
        cells, at, cell_start, first_end, quoted = 1, start, start, -1, False
        while at < size and (quoted or data[at] != _LF):
            byte = data[at]
            if byte == _QUOTE and cells != BAD_QUOTE:
                if quoted and at + 1 < size and data[at + 1] == _QUOTE:
                    at += 1
                elif quoted:
                    quoted = False
                    after = at + 2 if at + 1 < size and data[at + 1] == _CR else at + 1
                    if after < size and data[after] != _LF and data[at + 1] != separator:
                        cells = BAD_QUOTE
                elif at == cell_start:
                    quoted = True
                else:
                    cells = BAD_QUOTE
            elif quoted:
                if byte == _LF and first_end < 0:
                    first_end = at
            elif byte == separator and cells != BAD_QUOTE:
                cells, cell_start = cells + 1, at + 1
            at += 1
            if first_end >= 0 and (cells == BAD_QUOTE or at - start > limit):
                cells = BAD_QUOTE
                break
        if at >= size and not final and not (first_end >= 0 and cells == BAD_QUOTE):
            break
        if quoted or (first_end >= 0 and width != 0 and cells != width):
            cells = BAD_QUOTE
        if cells == BAD_QUOTE and first_end >= 0:
            at = first_end
        if at - start > 1 or (at > start and data[start] != _CR):
            spans[found, 0], spans[found, 1], spans[found, 2] = start, at, cells
            found += 1
        start = at + 1
    return found, min(start, size)


@kernel
def split_values(data: Bytes, spans: Ints, lines: Bytes) -> tuple[int, int]:
    """Write the span of each whole element of a JSON array, and copy it to `lines` as one line.

    Returns how many there are, and the bytes of `lines` used. `data` starts between elements.
    """
    size, at, found, used = len(data), 0, 0, 0
    while at < size:
        byte = data[at]
        if byte <= _SPACE or byte in (_COMMA, _OPEN_ARRAY, _CLOSE_ARRAY):
            at += 1
            continue
        start, depth, quoted, escaped, whole = at, 0, False, False, False
        while at < size and not whole:
            byte = data[at]
            if not quoted and depth == 0 and at > start and byte in (_COMMA, _CLOSE_ARRAY, _LF):
                whole = True
                break
            lines[used + at - start] = (
                byte if byte != _LF else 1 if quoted else _SPACE
            )  # Either stays as valid as it was.
            if quoted:
                quoted = byte != _LF and (escaped or byte != _QUOTE)
                escaped = quoted and byte == _BACKSLASH and not escaped
            elif byte == _QUOTE:
                quoted = True
            elif byte in (_OPEN_OBJECT, _OPEN_ARRAY):
                depth += 1
            elif byte in (_CLOSE_OBJECT, _CLOSE_ARRAY):
                depth -= 1
                whole = depth <= 0
            at += 1
        if not whole:
            break
        spans[found, 0], spans[found, 1] = start, at
        found += 1
        used += at - start + 1
        lines[used - 1] = _LF
    return found, used
