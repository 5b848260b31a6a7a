"""The hashes of a file's first and last lines, by which its copies and edits are noticed."""

from array import array
from collections.abc import Sequence
from itertools import pairwise

from xxhash import xxh3_64_intdigest

from streamlearn.batch import Cursor

LINES = 64  # A sample holds so many lines from each end.

_BLANK = xxh3_64_intdigest(b"")


def line_hashes(data: bytes) -> list[int]:
    return list(map(xxh3_64_intdigest, data.splitlines()))


def header_lines(cursor: Cursor) -> int:
    return int((cursor.conventions.get("layout") or {}).get("header_line", 0))


def sample_of(cursor: Cursor, first: bytes, last: bytes) -> str:
    """Sample the records that a cursor has consumed, given the first and the last of their bytes."""
    records = min(cursor.lines + cursor.open_line - header_lines(cursor), LINES)
    last_lines = last.splitlines()
    ends = first.splitlines()[header_lines(cursor) :][:records], last_lines[max(len(last_lines) - records, 0) :]
    return " ".join("".join(f"{xxh3_64_intdigest(line):016x}" for line in lines) for lines in ends)


def sampled(cursor: Cursor) -> tuple[list[int], list[int]]:
    """Return the hashes of a cursor's first and last records."""
    first, _, last = cursor.sample.partition(" ")
    return _unpack(first), _unpack(last)


def _unpack(digits: str) -> list[int]:
    return [int(digits[start : start + 16], 16) for start in range(0, len(digits), 16)]


def is_repetitive(lines: Sequence[int]) -> bool:
    """Tell whether lines recur, as `blue,true` does. Other files may then hold the same lines by chance."""
    return len(set(lines) - {_BLANK}) < 0.9 * (len(lines) - lines.count(_BLANK))


def is_unmistakable(lines: Sequence[int], repetitive: bool) -> bool:
    """Tell whether no other file would hold this run of lines by chance, wherever in it they lie."""
    patterns = {tuple(lines[start : start + 8]) for start in range(len(lines) - 7)}
    return len(set(lines) - {_BLANK}) >= (12 if repetitive else 3) or len(patterns) >= 40


def is_varied(lines: Sequence[int]) -> bool:
    """Tell whether another file is unlikely to start with this run of lines by chance."""
    return sum(line != following for line, following in pairwise(lines)) >= 24


def holds_run(packed: bytes, sample: Sequence[int], repetitive: bool) -> bool:
    """Tell whether some lines, as an array of their hashes, hold an unmistakable run of a sample's."""
    widths = (16, LINES) if repetitive else (3,)
    runs = (sample[start : start + width] for width in widths for start in range(len(sample) - width + 1))
    return any(is_unmistakable(run, repetitive) and array("Q", run).tobytes() in packed for run in runs)
