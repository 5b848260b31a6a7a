"""Where to go on in a file: feeding it twice counts it once, and what is ambiguous is refused."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from uuid import uuid4

import xxhash

from streamlearn.batch import HEAD_BYTES, Cursor
from streamlearn.errors import InputError
from streamlearn.readable import printable
from streamlearn.sources.formats import TABLES, uncompressed_name

_DISTINCTIVE_CHANGES = 16


@dataclass(frozen=True)
class Known:
    """The stored cursors that could be this file's, newest first, and the one last fed from its path."""

    cursors: Sequence[Cursor] = ()
    at_path: str | None = None
    has_ids: bool = False  # The stream drops repeats, so a file in doubt can be read from its start.


def shown_path(path: str) -> str:
    """As messages, rejects and cursors spell it."""
    return printable(os.fsencode(path).decode(errors="backslashreplace"))


def cursor_path(path: str) -> str:
    """The same for a local file however it is reached, and once it is compressed."""
    return shown_path(uncompressed_name(os.path.realpath(path)))


def table_of(cursor: Cursor) -> str | None:
    """The format of its file, if that is Parquet or Arrow."""
    name = str(cursor.conventions.get("format")).lower()
    return name if name in TABLES else None


def head_hash(start: bytes) -> str:
    return xxhash.xxh3_128_hexdigest(start[:HEAD_BYTES])


def starting_cursor(source: str, path: str, start: bytes, chunks: Iterable[bytes], known: Known, again: bool) -> Cursor:
    """Return the stored cursor to resume from, which may be rewound, or one at size 0. `start` begins `chunks`."""
    alike = [cursor for cursor in known.cursors if cursor.head == head_hash(start[: min(cursor.size, HEAD_BYTES)])]
    # What follows the cursor of a copy may have been counted from the original.
    found = [(cursor, following) for cursor, following in matches(chunks, alike) if not (cursor.copied and following)]
    fresh = Cursor(uuid4().hex, 0, path, 0, "", "", 0, again=again)
    if found:
        cursor, following = max(found, key=lambda match: (match[0].size, match[0].name == known.at_path))
        ours = cursor.name == known.at_path
        if again and not (cursor.again and ours):
            return replace(fresh, name=cursor.name, version=cursor.version) if ours else fresh
        if cursor.size < HEAD_BYTES and not ours:
            if known.has_ids:
                return fresh
            raise _ambiguous(
                source, f"starts with the {cursor.size:,} bytes fed from {cursor.path}, which may be chance"
            )
        return resumed(source, replace(cursor, path=path), following)
    if again or known.has_ids:
        return fresh
    if known.at_path:
        raise _ambiguous(source, "has changed since it was fed, and not just by growing")
    for cursor in alike:  # A table starts with one column, such as its ids, which tells nothing about its records.
        if cursor.size >= HEAD_BYTES and not table_of(cursor) and _distinctive(start):
            raise _ambiguous(
                source, f"starts with the same records as {cursor.path}, which was fed, but ends otherwise"
            )
    return fresh


def resumed(source: str, cursor: Cursor, following: bytes) -> Cursor:
    """Return a cursor as it is, or rewound to the start of its last record if the byte that follows continues that."""
    if cursor.open_line and following not in (b"\r", b"\n"):
        has_grown = bool(following)
    else:  # A record that was rejected may have been cut off inside its quotes.
        was_rejected = not cursor.open_line or bool(cursor.open_entries.get("rejects"))
        has_grown = bool(following) and cursor.open_start is not None and was_rejected
    if not has_grown:
        return cursor
    if cursor.open_start is None:
        raise half_written(source, cursor)
    return replace(cursor, size=cursor.open_start)


def is_rewound(cursor: Cursor) -> bool:
    """Tell whether reading starts at a record that was stored half written, which its next commit must void."""
    return cursor.size == cursor.open_start


def half_written(source: str, cursor: Cursor) -> InputError:
    """The error for a line that was backfilled, or fed in format 1, so that its event cannot be found."""
    return InputError(
        f"{source} was read while its line {cursor.lines + 1:,} was half written, and that has grown; move the lines "
        "after it to a new file, or name it alone with --again to count all of it as new."
    )


def _ambiguous(source: str, cause: str) -> InputError:
    """--again holds for every file of its command, so the others would count twice."""
    return InputError(f"{source} {cause}; leave it out, or name it alone with --again to count all of it as new.")


def matches(chunks: Iterable[bytes], cursors: Sequence[Cursor]) -> Iterator[tuple[Cursor, bytes]]:
    """The cursors whose consumed bytes begin the content, each with the byte that follows."""
    hasher, offset, rest, held = xxhash.xxh3_128(), 0, iter(chunks), b""
    for cursor in sorted(cursors, key=lambda cursor: cursor.size):
        while offset < cursor.size and (held := held or next(rest, b"")):
            part, held = held[: cursor.size - offset], held[cursor.size - offset :]
            hasher.update(part)
            offset += len(part)
        if offset == cursor.size and hasher.hexdigest() == cursor.hash:
            held = held or next(rest, b"")
            yield cursor, held[:1]


def _distinctive(start: bytes) -> bool:
    """False for a start that other files may share, such as a long header or one record over and over."""
    return sum(a != b for a, b in pairwise(start[:HEAD_BYTES].splitlines())) >= _DISTINCTIVE_CHANGES
