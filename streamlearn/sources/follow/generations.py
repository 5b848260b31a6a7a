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

_MARK = r"(?P<mark>\.[0-9]{1,4}|[._-][0-9]{4}-?[0-9]{2}-?[0-9]{2}[0-9._T-]*?)"  # A counter or a date
_ROTATED = [re.compile(rf"(?P<stem>.+?){_MARK}(?P<suffix>{suffix})") for suffix in ("", r"\.[A-Za-z]\w*")]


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

    @property
    def is_deleted(self) -> bool:
        return os.fstat(self.descriptor).st_nlink == 0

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

    def may_have_fed(self, cursor: Cursor) -> bool:
        """Of a cursor from another path or host. Short contents can match by chance, so then the inode must too."""
        return (cursor.size >= HEAD_BYTES or cursor.inode == self.inode) and self.starts_as(cursor)

    def close(self) -> None:
        os.close(self.descriptor)


def inode_of(state: os.stat_result) -> str:
    return str(state.st_ino)  # Without the device, whose number can change at a reboot


def rotated_from(path: str) -> tuple[str, str]:
    """The path that a file was rotated from, if its name looks so, and the mark that rotation added.

    >>> [rotated_from(name) for name in ("a.log.2.gz", "syslog-20270102", "a.1.csv", "a-2.csv")]
    [('a.log', '2'), ('syslog', '20270102'), ('a.csv', '1'), ('a-2.csv', '')]
    """
    plain = Path(uncompressed_name(path))
    match = next((found for form in _ROTATED if (found := form.fullmatch(plain.name))), None)
    return (str(plain.with_name(match["stem"] + match["suffix"])), match["mark"][1:]) if match else (str(plain), "")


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
    """Names and inodes. A counter is trusted over the time, which a late write or compression can move."""
    states, marks, stem = dict[str, os.stat_result](), dict[str, str | None](), Path(path).stem
    with suppress(FileNotFoundError), os.scandir(Path(path).parent) as entries:
        for entry in entries:
            original, added = rotated_from(entry.path) if entry.name.startswith(stem) else ("", "")
            own = "" if uncompressed_name(entry.path) == path else added if original == path else None
            with suppress(FileNotFoundError):
                if (own is not None or str(entry.inode()) in inodes) and entry.is_file():
                    states[entry.path], marks[entry.path] = entry.stat(), own
    # While a file is being compressed, the plain one is the whole one.
    names = [name for name in states if uncompressed_name(name) == name or uncompressed_name(name) not in states]
    counters = {name: int(mark) for name in names if (mark := marks[name]) and len(mark) <= 4}
    times = [states[name].st_mtime_ns for name in sorted(counters, key=counters.__getitem__)]
    rising = bool(times) and times[-1] > times[0]  # logrotate gives the newest the lowest; some loggers, the highest.

    def age(name: str) -> tuple[int, int, str]:
        if name in counters:
            return 2, counters[name] if rising else -counters[name], name
        return (0, states[name].st_mtime_ns, name) if marks[name] is None else (1 if marks[name] else 3, 0, name)

    return [(name, inode_of(states[name])) for name in sorted(names, key=age)]


def owners(generations: Sequence[Generation], cursors: Sequence[Cursor], known: dict[int, Cursor]) -> dict[int, Cursor]:
    """Each cursor's generation, by its place in the list. `cursors` come newest first.

    Short contents can match by chance. So among matches the file itself decides, and a generation that was finished
    counts only as a mark of where to go on, if no newer one does.
    """
    found = dict(known)
    for cursor in cursors:
        finished = cursor.inode is not None and not cursor.following
        if finished and any(other.modified >= cursor.modified for other in found.values()):
            continue
        moved_on = finished and cursor.size < HEAD_BYTES  # What is at the path now is then another file.
        free = [
            place
            for place, g in enumerate(generations)
            if place not in found and not (moved_on and g.name == cursor.path)
        ]
        free.sort(key=lambda place: _distance(generations[place], cursor))
        if (place := next((place for place in free if generations[place].holds(cursor)), None)) is not None:
            found[place] = cursor
    return found


def regrown(
    generations: Sequence[Generation], cursors: Sequence[Cursor], found: dict[int, Cursor]
) -> dict[int, Cursor]:
    """Of the generations up to the last that was `found`, those that were finished, and have since been written to."""
    latest = {cursor.inode: cursor for cursor in reversed(cursors)}
    return {
        place: cursor
        for place, generation in enumerate(generations[: max(found, default=-1) + 1])
        if (cursor := found.get(place, latest.get(generation.inode)))
        and not (cursor.following or cursor.open_line)
        and cursor.inode == generation.inode
        and cursor.modified < generation.modified
        and generation.holds(cursor)
    }


def _distance(generation: Generation, cursor: Cursor) -> tuple[bool, int]:
    apart = abs(generation.modified - cursor.modified) if cursor.inode else -generation.modified
    return generation.inode != cursor.inode, apart
