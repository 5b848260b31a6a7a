"""Where records begin and end, in the formats whose records can span lines."""

import numpy as np
from numpy.typing import NDArray

from streamlearn.numerics import Ints, Mask
from streamlearn.numerics.jit import kernel

Bytes = NDArray[np.uint8]

_LF, _CR, _QUOTE, _BACKSLASH, _COMMA, _SPACE, _TAB, _COLON = b'\n\r"\\, \t:'
_OPEN_OBJECT, _CLOSE_OBJECT, _OPEN_ARRAY, _CLOSE_ARRAY = b"{}[]"
BAD_QUOTE = -1


@kernel
def split_rows(data: Bytes, separator: int, may_break: Mask, limit: int, final: bool, spans: Ints) -> tuple[int, int]:
    """Write (start, end, cells) for each CSV record that is not blank; return their number and the bytes used.

    A record with a stray or unclosed quote has BAD_QUOTE for its cells. It ends with its first line, so that it takes
    no other record with it; so does one that spans lines but has not a cell for each of `may_break`, or
    breaks its line in a cell where that is false. Spaces may stand around quotes.
    """
    size, width, start, found = len(data), len(may_break), 0, 0
    while start < size:
        if start + 2 < size and data[start] == 0xEF and data[start + 1] == 0xBB and data[start + 2] == 0xBF:
            start += 3  # The byte order mark of a file that was appended
        cells, at, cell_start, first_end, quoted, blank = 1, start, start, -1, False, True
        while at < size and (quoted or data[at] != _LF):
            byte = data[at]
            blank = blank and (byte == separator or byte in (_SPACE, _TAB, _CR))
            if byte == _QUOTE and cells != BAD_QUOTE:
                if quoted and at + 1 < size and data[at + 1] == _QUOTE:
                    at += 1
                elif quoted:
                    quoted = False
                    after = at + 1
                    while after < size and data[after] in (_SPACE, _CR):
                        after += 1
                    if after < size and data[after] != _LF and data[after] != separator:
                        cells = BAD_QUOTE
                elif at == cell_start:
                    quoted = True
                else:
                    cells = BAD_QUOTE
            elif quoted:
                if byte == _LF:
                    first_end = at if first_end < 0 else first_end
                    cells = cells if cells <= width and may_break[cells - 1] else BAD_QUOTE
            elif byte == separator and cells != BAD_QUOTE:
                cells, cell_start = cells + 1, at + 1
            elif byte == _SPACE and at == cell_start:
                cell_start += 1
            at += 1
            if first_end >= 0 and (cells == BAD_QUOTE or at - start > limit):
                cells = BAD_QUOTE
                break
        if at >= size and not final and not (first_end >= 0 and cells == BAD_QUOTE):
            break
        if quoted or (first_end >= 0 and cells != width):
            cells = BAD_QUOTE
        if cells == BAD_QUOTE and first_end >= 0:
            at = first_end
        if not blank:
            spans[found, 0], spans[found, 1], spans[found, 2] = start, at, cells
            found += 1
        start = at + 1
    return found, min(start, size)


@kernel
def copy_rows(data: Bytes, spans: Ints, separator: int, width: int, rows: Bytes) -> int:
    """Copy well-formed records as plain CSV: `width` cells and an LF each, and no space outside quotes beside them."""
    used = 0
    for row in range(len(spans)):
        cell_start, quoted, closed, spaces_only = used, False, False, True
        for at in range(spans[row, 0], spans[row, 1]):
            byte = data[at]
            if byte == _QUOTE:
                used = cell_start if spaces_only else used
                quoted, closed = not quoted, quoted
            elif byte == separator and not quoted:
                cell_start, closed = used + 1, False
            elif closed:
                continue
            rows[used] = byte
            used += 1
            spaces_only = used == cell_start or (spaces_only and byte == _SPACE)
        used -= used > cell_start and not closed and rows[used - 1] == _CR
        for _ in range(width - spans[row, 2]):
            rows[used] = separator
            used += 1
        rows[used] = _LF
        used += 1
    return used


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
