"""Finds where to go on in a file: feeding it twice counts it once, and what is ambiguous is refused."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from urllib.parse import unquote
from uuid import uuid4

import xxhash

from streamlearn.batch import HEAD_BYTES, Cursor
from streamlearn.errors import InputError
from streamlearn.readable import printable
from streamlearn.sources.chunks import ChunkBuffer
from streamlearn.sources.formats import TABLES, uncompressed_name

_DISTINCTIVE_CHANGES = 16
_PARTITION_FOLDER = re.compile(r"(\w[\w .%-]*)=(.*)")
_NO_VALUE = ("", "__HIVE_DEFAULT_PARTITION__")


@dataclass(frozen=True)
class Known:
    """The stored cursors that could be this file's, newest first, and the one last fed from its path."""

    cursors: Sequence[Cursor] = ()
    at_path: str | None = None
    has_ids: bool = False  # The stream drops repeats, so a file in doubt can be read from its start.


def shown_path(path: str) -> str:
    """Spell a path as messages, rejects and cursors do."""
    return printable(os.fsencode(path).decode(errors="backslashreplace"))


def cursor_path(path: str) -> str:
    """Return a path that is the same however a local file is reached, and once it is compressed."""
    return shown_path(uncompressed_name(os.path.realpath(path)))


def partition_of(*paths: str) -> dict[str, str | None]:
    """Return the fields that the folders of a file give, as Hive and Spark write them. Later paths go first.

    >>> partition_of("sales/day=2027-01-01/city=S%C3%A3o Paulo/shop=__HIVE_DEFAULT_PARTITION__/a=b.csv")
    {'day': '2027-01-01', 'city': 'São Paulo', 'shop': None}
    """
    folders = [folder for path in paths for folder in os.path.normpath(path).split("/")[:-1]]
    pairs = [match.groups() for match in map(_PARTITION_FOLDER.fullmatch, folders) if match]
    return {unquote(name): None if value in _NO_VALUE else unquote(value) for name, value in pairs}


def in_partition(cursor: Cursor, partition: Mapping[str, str | None]) -> Cursor:
    """Return a cursor whose records get these fields."""
    return replace(cursor, conventions=cursor.conventions | {"partition": partition}) if partition else cursor


def is_elsewhere(cursor: Cursor, partition: Mapping[str, str | None]) -> bool:
    """Tell whether a cursor's file lay in another partition, where even the same bytes are other rows."""
    theirs = cursor.conventions.get("partition") or partition_of(cursor.path)
    return any(theirs[name] != partition[name] for name in theirs.keys() & partition.keys())


def table_of(cursor: Cursor) -> str | None:
    """Return the format of a cursor's file, if that is Parquet or Arrow."""
    name = str(cursor.conventions.get("format")).lower()
    return name if name in TABLES else None


def head_hash(start: bytes) -> str:
    return xxhash.xxh3_128_hexdigest(start[:HEAD_BYTES])


def starting_cursor(source: str, path: str, start: bytes, chunks: Iterable[bytes], known: Known, again: bool) -> Cursor:
    """Return the stored cursor to resume from, which may be rewound, or one at size 0. `start` begins `chunks`."""
    alike = [cursor for cursor in known.cursors if cursor.head == head_hash(start[: min(cursor.size, HEAD_BYTES)])]
    partition = partition_of(path, source)
    alike = [cursor for cursor in alike if not is_elsewhere(cursor, partition)]
    # What follows the cursor of a copy may have been counted from the original.
    found = [(cursor, following) for cursor, following in matches(chunks, alike) if not (cursor.copied and following)]
    fresh = in_partition(Cursor(uuid4().hex, 0, path, 0, "", "", 0, again=again), partition)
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
        return resumed(source, in_partition(replace(cursor, path=path), partition), following)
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
        raise InputError(  # The line was backfilled, or fed in format 1, so its event cannot be found.
            f"{source} was read while its line {cursor.lines + 1:,} was half written, and that has grown; move the "
            "lines after it to a new file, or name it alone with --again to count all of it as new."
        )
    return replace(cursor, size=cursor.open_start)


def is_rewound(cursor: Cursor) -> bool:
    """Tell whether reading starts at a record that was stored half written, which its next commit must void."""
    return cursor.size == cursor.open_start


def _ambiguous(source: str, cause: str) -> InputError:
    """Return the error for a file in doubt. It must be named alone, since --again holds for all of a command."""
    return InputError(f"{source} {cause}; leave it out, or name it alone with --again to count all of it as new.")


def matches(chunks: Iterable[bytes], cursors: Sequence[Cursor]) -> Iterator[tuple[Cursor, bytes]]:
    """Yield the cursors whose consumed bytes begin the content, each with the byte that follows."""
    hasher, offset, content = xxhash.xxh3_128(), 0, ChunkBuffer(chunks)
    for cursor in sorted(cursors, key=lambda cursor: cursor.size):
        for chunk in content.take(cursor.size - offset):
            hasher.update(chunk)
            offset += len(chunk)
        if offset == cursor.size and hasher.hexdigest() == cursor.hash:
            yield cursor, content.next_byte()


def _distinctive(start: bytes) -> bool:
    """Tell whether other files are unlikely to share this start, as they may a long header or one repeated record."""
    return sum(a != b for a, b in pairwise(start[:HEAD_BYTES].splitlines())) >= _DISTINCTIVE_CHANGES
