"""The files that have been at a path, and which cursor is whose."""

import os
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from streamlearn.batch import HEAD_BYTES, Cursor
from streamlearn.sources.chunks import as_utf8, file_chunks
from streamlearn.sources.formats import uncompressed_name
from streamlearn.sources.resume import head_hash, matches

_ROTATED = re.compile(r"(.+?)[._-]([0-9][0-9._T-]*)")  # app.log.1, app.log-20270102
_COUNTER_DIGITS = 4


@dataclass
class Generation:
    """An open file, which stays the same one whatever becomes of its name."""

    name: str
    descriptor: int
    encoding: str | None

    @cached_property
    def inode(self) -> str:
        return inode_of(os.fstat(self.descriptor))

    @property
    def modified(self) -> int:
        return os.fstat(self.descriptor).st_mtime_ns

    def content(self) -> Iterator[bytes]:
        return as_utf8(file_chunks(self.descriptor), self.encoding)

    @cached_property
    def start(self) -> bytes:
        with suppress(EOFError):
            return next(self.content(), b"")[:HEAD_BYTES]
        return b""

    def starts_as(self, cursor: Cursor) -> bool:
        return cursor.head == head_hash(self.start[: cursor.size])

    def holds(self, cursor: Cursor) -> bool:
        """Whether it begins with all that the cursor has consumed."""
        with suppress(EOFError):
            return self.starts_as(cursor) and any(matches(self.content(), [cursor]))
        return False

    def close(self) -> None:
        os.close(self.descriptor)


def inode_of(state: os.stat_result) -> str:
    return str(state.st_ino)  # Without the device, whose number can change at a reboot


def original_name(path: str) -> str:
    """
    >>> [original_name(name) for name in ("a.log.2.gz", "a.log-20270102", "a.log", "a-2.jsonl", "part-7")]
    ['a.log', 'a.log', 'a.log', 'a-2.jsonl', 'part-7']
    """
    plain = uncompressed_name(path)
    match = _ROTATED.fullmatch(Path(plain).name)
    return str(Path(plain).with_name(match[1])) if match and re.search(r"\.[A-Za-z]\w*$", match[1]) else plain


def open_generations(path: str, inodes: Collection[str], encoding: str | None) -> list[Generation]:
    """Oldest first: those with one of `inodes` under any name, then the rotated ones, then the one at the path."""
    while True:
        listing, opened = _listing(path, inodes), []
        with suppress(FileNotFoundError):
            for name, _ in listing:
                opened.append(Generation(name, os.open(name, os.O_RDONLY), encoding))
        if [(generation.name, generation.inode) for generation in opened] == listing == _listing(path, inodes):
            return opened
        for generation in opened:  # A rotation is under way.
            generation.close()


def _listing(path: str, inodes: Collection[str]) -> list[tuple[str, str]]:
    found: dict[str, tuple[tuple[int, int, str], str]] = {}
    with suppress(FileNotFoundError), os.scandir(Path(path).parent) as entries:
        for entry in entries:
            related = entry.path.startswith(path) and path in (uncompressed_name(entry.path), original_name(entry.path))
            with suppress(FileNotFoundError):
                if (related or str(entry.inode()) in inodes) and entry.is_file():
                    found[entry.path] = _age(path, entry.path, entry.stat(), related), inode_of(entry.stat())
    # While a file is being compressed, the plain one is the whole one.
    names = [name for name in found if uncompressed_name(name) == name or uncompressed_name(name) not in found]
    return [(name, found[name][1]) for name in sorted(names, key=found.__getitem__)]


def _age(path: str, name: str, state: os.stat_result, related: bool) -> tuple[int, int, str]:
    """Sorts older first. A counter is trusted over the time, which a late write or compression can move."""
    suffix = uncompressed_name(name)[len(path) + 1 :]
    if related and not suffix:
        return 3, 0, name
    if related and suffix.isdecimal() and len(suffix) <= _COUNTER_DIGITS:
        return 2, -int(suffix), name
    return (1, 0, name) if related else (0, state.st_mtime_ns, name)


def owners(generations: Sequence[Generation], cursors: Sequence[Cursor], known: dict[int, Cursor]) -> dict[int, Cursor]:
    """Each cursor's generation, by its place in the list. Short contents can match by chance, so the file decides."""
    found = dict(known)
    for cursor in cursors:
        free = [
            place for place, generation in enumerate(generations) if place not in found and generation.starts_as(cursor)
        ]
        free.sort(key=lambda place: _distance(generations[place], cursor))
        done = cursor.size >= HEAD_BYTES and not cursor.following and cursor.inode  # Not worth reading through again
        for place in free:
            if (done and place < len(generations) - 1) or generations[place].holds(cursor):
                found[place] = cursor
                break
    return found


def _distance(generation: Generation, cursor: Cursor) -> tuple[bool, int]:
    return generation.inode != cursor.inode, abs(
        generation.modified - cursor.modified
    ) if cursor.inode else -generation.modified
