"""How much of a followed file has been counted already, under any name."""

import socket
from array import array
from collections.abc import Iterable
from dataclasses import replace
from itertools import count, islice, takewhile

from streamlearn.batch import HEAD_BYTES, Cursor
from streamlearn.errors import InputError
from streamlearn.sources.chunks import ChunkBuffer
from streamlearn.sources.follow import samples
from streamlearn.sources.follow.files import oldest_first, rotation
from streamlearn.sources.follow.tail import LogFile, Sampled
from streamlearn.sources.resume import Known, head_hash, is_elsewhere, matches, partition_of, shown_path, table_of

GONE = "deleted"  # A cursor's inode once its file has gone, since the file system gives that number to another

_START_BYTES = 2**17
_CURSORS_A_LINE = 32


class Ambiguous(InputError):
    """Reading a file might count lines twice, and passing over it might lose some."""


class Cursors(dict[str, Cursor]):
    """A stream's cursors by name, which can also be found by inode and by some of their sampled lines."""

    def __init__(self) -> None:
        self.index: dict[str | int, dict[str, None]] = {}  # Their names, oldest first, by inode and by line
        self.files: dict[str, LogFile] = {}
        self._series: dict[str, set[str]] = {}  # Their names, by the path that their files had before any rotation

    def put(self, cursor: Cursor) -> None:
        """Add a cursor, in the place of any earlier version of it."""
        old_keys = _keys(self[cursor.name]) if cursor.name in self else set()
        for key in old_keys:
            del self.index[key][cursor.name]
            if not self.index[key]:
                del self.index[key]
        self[cursor.name] = cursor
        self._series.setdefault(rotation(cursor.path)[0], set()).add(cursor.name)
        for key in _keys(cursor):
            self.index.setdefault(key, {})[cursor.name] = None

    def with_inode(self, inode: int) -> list[Cursor]:
        return [self[name] for name in self.index.get(str(inode), ())]

    def sharing(self, lines: Iterable[int]) -> list[Cursor]:
        """Find cursors that have sampled one of these lines; for a common line, only the latest."""
        latest = (islice(reversed(self.index[line]), _CURSORS_A_LINE) for line in self.index.keys() & lines)
        return [self[name] for name in sorted(set().union(*latest))]

    def file_of(self, cursor: Cursor) -> LogFile | None:
        file = self.files.get(cursor.name)
        return file if file and file.cursor_name == cursor.name else None

    def latest_in_series(self, path: str) -> Cursor | None:
        """Find the cursor of the newest file that has been read at this path, or at one that rotation gives it."""
        read = (self[name] for name in sorted(self._series.get(rotation(path)[0], ())) if self[name].size)
        return max(read, key=lambda cursor: cursor.modified, default=None)

    def new_name(self, cursor: Cursor) -> str:
        """Name a cursor as every other follower would, so that only one of them can store it."""
        return next(name for number in count() if (name := f"{cursor.sample[:16]}-{number}") not in self)


def _keys(cursor: Cursor) -> set[str | int]:
    """Return the inode and the hashes of lines under which a cursor is indexed."""
    lines = (line for end in samples.sampled(cursor) for line in (*end[:2], *end[::16], *end[-2:]))
    return {cursor.inode or GONE, *lines}


class Comparison:
    """A comparison of a file with what has been counted. Lines that may agree by chance are judged by their place."""

    def __init__(self, file: LogFile, cursors: Cursors) -> None:
        self._file, self._entry, self._cursors = file, file.entry, cursors
        self.start = b"".join(ChunkBuffer(file.content()).take(_START_BYTES))
        self._lines = samples.line_hashes(self.start[: self.start.rfind(b"\n") + 1 or None])
        self._repetitive = samples.is_repetitive(self._lines)
        self._begun: set[str] = set()  # The cursors with all of whose content the file begins

    @property
    def had_no_line(self) -> bool:
        """Whether the file was too short to be told from any other."""
        return b"\n" not in self.start and len(self.start) < _START_BYTES

    def own_cursor(self) -> Cursor | None:
        """Find the cursor that was last moved in this very file."""
        for cursor in self._find_begun(self._cursors.with_inode(self._entry.inode)):
            in_place = cursor.name == self._file.cursor_name or self._is_in_place(cursor)
            if in_place or cursor.modified == self._entry.modified or self._is_related(cursor):
                return cursor
        return None

    def continued(self, known: Known) -> Cursor:
        """Find the longest cursor whose content the file continues, or else make one at size 0."""
        begun = self._find_begun(self._rivals(self._cursors[cursor.name] for cursor in known.cursors))
        own = (cursor for cursor in begun if self._is_related(cursor) or self._has_moved(cursor))
        return next(own, Cursor("", 0, self._entry.path, 0, "", "", 0))

    def counted(self, known: Known) -> Cursor:
        """Return a cursor for all that has been counted of the file. If that is all of a copy, it is `copied`."""
        start = self.continued(known)
        if start.name == known.at_path and start.inode is None:  # It has been fed under this name.
            return start
        alike = [self._cursors[cursor.name] for cursor in known.cursors] + self._cursors.sharing(self._lines)
        others = {cursor.name: cursor for cursor in self._rivals(alike) if not cursor.copied}
        related = []
        for other in sorted(others.values(), key=lambda cursor: -cursor.size):
            if other.size < start.size or not self._shared(other):
                continue
            if not self._is_related(other):
                if not start.size and self._may_be_copy(other, known):
                    raise self._ambiguous(f"starts with the same lines as {other.path}, which may be chance")
                continue
            file = self._cursors.file_of(other)
            if file and file is not self._file and not (file.is_deleted and other.name in self._begun):
                whole = self._prefix(other)
                if file.begins_with(whole):
                    return replace(min(other, whole, key=lambda cursor: cursor.size), copied=True)
            if other.size > start.size:
                related.append(other)
        for other in related:
            start = self._parting(start, other)
        self._check_rest(start, related)
        return replace(start, copied=False)

    def _rivals(self, cursors: Iterable[Cursor]) -> list[Cursor]:
        """Keep the cursors that may have counted this file's lines: those of text, and not of another partition."""
        partition = partition_of(self._entry.path)
        return [cursor for cursor in cursors if not table_of(cursor) and not is_elsewhere(cursor, partition)]

    def _find_begun(self, cursors: Iterable[Cursor]) -> list[Cursor]:
        """Find those with all of whose content the file begins, the likeliest to be its own first."""
        alike = (cursor for cursor in cursors if cursor.head == head_hash(self.start[: cursor.size]))
        begun = [cursor for cursor, _ in matches(self._file.content(), list(alike))]
        self._begun.update(cursor.name for cursor in begun)
        return sorted(begun, key=lambda c: (-c.size, c.copied, abs(c.modified - self._entry.modified)))

    def _shared(self, cursor: Cursor) -> list[int]:
        """Return the records with which both the file and the cursor are known to begin."""
        header, (first, _) = samples.header_lines(cursor), samples.sampled(cursor)
        if cursor.name in self._begun:
            return self._lines[header : cursor.lines + cursor.open_line]
        if cursor.size >= HEAD_BYTES and cursor.head == head_hash(self.start):
            first = max(first, samples.line_hashes(self.start[:HEAD_BYTES])[header:-1], key=len)
        pairs = zip(self._lines[header:], first, strict=False)
        return [line for line, _ in takewhile(lambda pair: pair[0] == pair[1], pairs)]

    def _is_repetitive(self, cursor: Cursor) -> bool:
        return self._repetitive or any(map(samples.is_repetitive, samples.sampled(cursor)))

    def _is_related(self, cursor: Cursor) -> bool:
        """Tell whether the file and the cursor start alike for longer than chance explains."""
        shared = self._shared(cursor)
        if samples.is_unmistakable(shared, self._is_repetitive(cursor)):
            return True
        return samples.is_varied(shared) and not self._is_successor(cursor)

    def _is_in_series(self, cursor: Cursor) -> bool:
        return rotation(self._entry.path)[0] == rotation(cursor.path)[0]

    def _is_in_place(self, cursor: Cursor) -> bool:
        """Tell whether rotation may have put the cursor's file here: no file that was read later lies before it."""
        if not self._is_in_series(cursor) or cursor.following:
            return self._is_in_series(cursor)
        later = (other for other in self._cursors.values() if other.modified > cursor.modified)
        files = (self._cursors.file_of(other) for other in later if self._is_in_series(other))
        return oldest_first([self._entry, *(file.entry for file in files if file)])[0] == self._entry

    def _is_successor(self, cursor: Cursor) -> bool:
        """Tell whether the cursor's file was rotated away, and this is another of its series."""
        file = self._cursors.file_of(cursor)
        if file is None or file is self._file or file.is_deleted or not self._is_in_series(cursor):
            return False
        name, mark = rotation(file.entry.path)
        return not file.listed or (
            bool(mark) and name == rotation(cursor.path)[0] and file.entry.path != self._entry.path
        )

    def _has_moved(self, cursor: Cursor) -> bool:
        """Tell whether a file that starts as the cursor's did, if only briefly, has taken that file's place."""
        file = self._cursors.file_of(cursor)
        if file and not file.is_deleted:
            return file is self._file
        if cursor.modified == self._entry.modified:
            return True
        if cursor.inode == GONE or cursor.host not in (None, socket.gethostname()):
            return False
        if cursor.following or cursor.inode is None:
            return cursor.path == self._entry.path or self._is_rotated_from(cursor)
        return self._is_rotated_from(cursor) and self._prefix(cursor).size == cursor.size

    def _is_rotated_from(self, cursor: Cursor) -> bool:
        """Tell whether the file has all of the cursor's content, and a name that rotation would give that."""
        return cursor.name in self._begun and self._is_in_series(cursor) and bool(rotation(self._entry.path)[1])

    def _may_be_copy(self, cursor: Cursor, known: Known) -> bool:
        """Tell whether a file that starts as the cursor's did, if only briefly, cannot yet be told from it."""
        is_past = cursor.inode == GONE and cursor.modified < self._entry.modified
        if self._is_successor(cursor) or (is_past and (cursor.name != known.at_path or cursor.name in self._begun)):
            return False
        if cursor.name in self._begun:
            # It may have been renamed and have grown, or its inode may have been used again.
            is_renamed = cursor.inode == str(self._entry.inode) and not self._is_in_series(cursor)
            if is_renamed or not self._is_repetitive(cursor) or (cursor.following and self._is_rotated_from(cursor)):
                return True
        enough = min(len(self._lines) - samples.header_lines(cursor), samples.LINES)
        return len(self._shared(cursor)) >= enough and self._prefix(cursor).size <= cursor.size

    def _prefix(self, like: Cursor, lines: int | None = None) -> Cursor:
        """Return a cursor for the file's first so many lines, or for all that are whole."""
        consumed, held = Sampled(), b""
        chunks = self._file.content() if lines is None else self.start.splitlines(keepends=True)[:lines]
        for chunk in chunks:
            whole, end, held = (held + chunk).rpartition(b"\n")
            consumed.add(whole + end)
        if like.open_line and like.name in self._begun and consumed.size + len(held) == like.size:
            return like
        return consumed.cursor(like, self._entry)

    def _parting(self, start: Cursor, other: Cursor) -> Cursor:
        """Find where the file parts from one that began alike, of which more has been counted than `start`."""
        shared, (first, _) = len(self._shared(other)), samples.sampled(other)
        if shared < len(first) and not self._is_repetitive(other):
            prefix = replace(self._prefix(other, samples.header_lines(other) + shared), name="")
            return max(start, prefix, key=lambda cursor: cursor.size)
        if start.size:
            consumed, buffer = Sampled(), ChunkBuffer(self._file.content())
            for chunk in buffer.take(start.size):
                consumed.add(chunk)
            line, end, _ = next(iter(buffer), b"").partition(b"\n")
            consumed.add(line + end)
            if not end:
                return start
            if file := self._cursors.file_of(other):
                if not file.begins_with(consumed.cursor(other, self._entry)):
                    return start
            elif other.lines - start.lines <= len(first) and not self._is_repetitive(other):
                return start  # The sample holds all the lines between them.
        raise self._edited(other)

    def _check_rest(self, start: Cursor, related: list[Cursor]) -> None:
        """Refuse a file that holds counted lines after `start`."""
        if not self._cursors:
            return
        for chunk in ChunkBuffer(self._file.content()).after(start.size):
            lines = samples.line_hashes(chunk)
            packed, distinct, repeats = array("Q", lines).tobytes(), set(lines), samples.is_repetitive(lines)
            for other in (*related, *self._rivals(self._cursors.sharing(distinct))):
                repetitive = repeats or self._is_repetitive(other)
                for end in samples.sampled(other):
                    common = 0 if repetitive else len(distinct.intersection(end))
                    most_of_sample = 2 * common >= len(end) and (common >= 3 or other.path == self._entry.path)
                    most = most_of_sample or 2 * common >= len(lines)
                    is_trimmed = lines[:1] == end[-1:] or lines[:2] == end[-2:]
                    is_shared = common and (
                        other in related or ((most or is_trimmed) and not self._is_successor(other))
                    )
                    if is_shared or samples.holds_run(packed, end, repetitive):
                        raise self._edited(other)

    def _edited(self, other: Cursor) -> Ambiguous:
        if other.path == self._entry.path:
            return self._ambiguous("has changed since it was read, and not just by growing")
        return self._ambiguous(f"holds lines that were counted from {other.path}, and differs from it")

    def _ambiguous(self, cause: str) -> Ambiguous:
        remedy = "move its new lines to another file, or feed it with --again to count all of it as new"
        return Ambiguous(f"{shown_path(self._entry.name)} {cause}; {remedy}.")
