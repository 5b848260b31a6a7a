"""Follows every file that some patterns match, for as long as it is wanted."""

import logging
import os
import resource
import socket
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import polars as pl

from streamlearn.batch import Cursor
from streamlearn.database_files import is_database_file
from streamlearn.errors import InputError
from streamlearn.sources.chunks import read_errors
from streamlearn.sources.follow.files import (
    ListedFile,
    folders,
    is_match,
    list_files,
    oldest_first,
    original_path,
    rotation,
    why_no_file,
)
from streamlearn.sources.follow.identity import GONE, Ambiguous, Comparison, Cursors
from streamlearn.sources.follow.tail import LogFile, Tail, placed
from streamlearn.sources.inputs import Part, ReadRequest, parsed
from streamlearn.sources.records import Records
from streamlearn.sources.resume import head_hash, in_partition, is_rewound, matches, partition_of, resumed, shown_path

GRACE_SECONDS = 5.0  # A writer may go on in a rotated file for a while, so it stays open until it is this quiet.
IDLE_SECONDS = 60.0  # Any other file is closed once it is this quiet: a pattern may match thousands.
SETTLE_SECONDS = 1.0  # A fault may pass, as when a copy is under way, so it is reported only after this long.
REST_FACTOR = 4  # Looking at very many files, or at a large one that is stopped, is followed by a longer rest.
_POLL_SECONDS = 0.025
_LOST = "What was at %s is gone, with no rotated copy: any lines after line %d were never read."

logger = logging.getLogger("streamlearn")


class Fault(NamedTuple):
    """A fault has stopped the reading of one file, which is tried again now and then."""

    error: InputError
    entry: ListedFile
    since: float  # When the file first had one
    found: float
    rest: float  # For so many seconds the file is left alone, and for far longer unless it changes

    def is_due(self, entry: ListedFile) -> bool:
        rest = GRACE_SECONDS + 25 * self.rest if entry == self.entry else self.rest
        return entry.inode != self.entry.inode or time.monotonic() >= self.found + rest


class Followed:
    """Files or glob patterns, none of which need exist yet."""

    def __init__(self, patterns: Iterable[str]) -> None:
        paths = [Path(pattern).expanduser() for pattern in patterns]
        for path in paths:
            if path.is_dir():
                raise InputError(f"{path} is a folder; follow its files with a pattern, such as '{path}/*.jsonl'.")
        self.patterns = [path.parent.resolve() / path.name for path in paths]
        self.name = ", ".join(shown_path(str(path)) for path in paths)
        self.faults: dict[str, Fault] = {}  # By the file's name
        self.reading: ListedFile | None = None  # The file whose records are being committed
        self.lag_bytes = 0
        self._unmatched: list[str] = []
        self.stopped: list[str] = []  # Why each stopped file is stopped

    def problem(self) -> str | None:
        """Say why some of the patterns give no events. That one matches no file is also logged, once."""
        unmatched = list(filter(None, map(why_no_file, self.patterns)))
        for reason in unmatched:
            if reason not in self._unmatched:
                logger.warning("%s Following goes on, in case one appears.", reason)
        self._unmatched, reasons = unmatched, [*self.stopped, *unmatched]
        if len(reasons) > 1:
            return f"{reasons[0]} That is the first of {len(reasons):,} faults."
        return reasons[0] if reasons else None

    def follow(self, request: ReadRequest, stored: Sequence[Cursor]) -> Iterator[Part]:
        """Yield parts until a stop is asked for. Each must be committed before the next is taken."""
        follower, self.stopped = Follower(self, request, stored), []
        try:
            while not request.stop.is_set():
                began, busy = time.monotonic(), False
                for part in follower.poll():
                    busy = True
                    yield part
                    if request.stop.is_set():
                        return
                if not busy:
                    pause(time.monotonic() - began)
        finally:
            follower.close()

    def set_aside(self, entry: ListedFile, error: InputError, seconds: float) -> None:
        """Stop reading a file for at least so many seconds, so that it holds up no other."""
        now, earlier = time.monotonic(), self.faults.get(entry.name)
        self.faults[entry.name] = Fault(error, entry, earlier.since if earlier else now, now, seconds)


def pause(seconds_to_poll: float) -> None:
    """Wait for the next poll."""
    time.sleep(min(max(_POLL_SECONDS, REST_FACTOR * seconds_to_poll), 1))


class Follower:
    """One reading of followed files, from the stored cursors on.

    Two kinds of cursor have consumed nothing. One says why a file is stopped. The other says, by its `modified`, how
    new the rotated files were when the patterns were first followed: those are history, and are left unread.
    """

    def __init__(self, source: Followed, request: ReadRequest, stored: Sequence[Cursor]) -> None:
        self._source, self._request, self._cursors = source, request, Cursors()
        for cursor in stored:
            self._cursors.put(cursor)
        self._files: dict[tuple[int, int], LogFile] = {}
        here = self._in_reach(stored)
        self._stopped = {cursor.path for cursor in here if cursor.stopped}
        # The cursors whose files are expected to be found
        self._watched = {c.name for c in here if c.inode not in (None, GONE) and c.host == socket.gethostname()}
        self._read_since = [cursor.modified for cursor in here if cursor.inode]
        self._steady: set[str] = set()  # The paths that have not been rotated since the last poll began
        self._history = _mark("history", shown_path(", ".join(map(str, source.patterns))))
        self._highest_descriptor = max(resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 4, 64)

    def _in_reach(self, stored: Sequence[Cursor]) -> list[Cursor]:
        """Return the cursors of the files that the patterns match, or that were rotated from such."""
        places = [(shown_path(folder), shown_path(name)) for folder, name in folders(self._source.patterns)]
        return [
            cursor
            for cursor in stored
            for folder, pattern in places
            if str(Path(cursor.path).parent) == folder
            and (is_match(Path(cursor.path).name, pattern) or is_match(rotation(cursor.path)[0], pattern))
        ]

    def poll(self) -> Iterator[Part]:
        """Read on in the files that have cursors, and then find out what is new in the others."""
        first = not self._files
        self._list()
        if self._history.name not in self._cursors:
            newest = max((file.entry.modified for file in self._files.values() if not file.entry.matched), default=0)
            yield from self._store(replace(self._history, modified=min([newest, *self._read_since])))
        for file in self._files.values():
            if file.may_grow and self._is_quiet(file):
                file.done, file.may_grow = None, False
        for file in self._changed():
            yield from self._try(self._read_on, file)
        steady = {file.entry.path for file in self._files.values() if file.cursor_name and file.listed}
        self._steady = steady if first else self._steady & steady
        lost = self._lost()
        if lost or self._changed():
            self._list()  # A file that was found truncated has been copied by now.
            for file in self._files.values():
                if lost and self._needs_comparing(file):
                    file.done = None
            for file in filter(self._needs_comparing, self._changed()):
                yield from self._try(self._begin, file, at_once=bool(lost))
        self._steady = steady
        gone = lost & self._lost() if lost else set()
        if gone and self._is_listing_current():
            for name in sorted(gone):
                yield from self._forget(self._cursors[name], first)
        for file in self._files.values():
            if file.tail is None:
                file.close()
        yield from self._report()

    def _list(self) -> None:
        entries = list_files(self._source.patterns, self._cursors.index)
        for key, file in list(self._files.items()):
            file.listed = key in entries
            if not file.listed and file.descriptor is None:
                self._files.pop(key).cursor_name = None
            elif not file.listed:
                state = os.fstat(file.open())
                entries[key] = file.entry._replace(size=state.st_size, modified=state.st_mtime_ns, matched=False)
        for key, entry in entries.items():
            if key not in self._files:
                self._files[key] = LogFile(entry, self._request.options.encoding)
            file = self._files[key]
            if file.entry != entry:
                file.entry, file.active = entry, time.monotonic()

    def _is_listing_current(self) -> bool:
        """Tell whether no file has come, gone or been renamed since the listing. During a rotation it may lack one."""
        names = {key: entry.name for key, entry in list_files(self._source.patterns, self._cursors.index).items()}
        return names == {key: file.entry.name for key, file in self._files.items() if file.listed}

    def _changed(self) -> list[LogFile]:
        changed = {file.entry: file for file in self._files.values() if file.done != file.entry}
        return [changed[entry] for entry in oldest_first(list(changed))]

    def _needs_comparing(self, file: LogFile) -> bool:
        if file.cursor_name:
            return self._cursors[file.cursor_name].copied
        original = rotation(file.entry.name)[0]
        if not file.listed:  # It was moved away before its first line was written.
            return file.descriptor is not None
        return file.entry.matched or any(is_match(original, pattern.name) for pattern in self._source.patterns)

    def _lost(self) -> set[str]:
        """Return the names of the cursors whose files are expected, and have not been found."""
        stopped = {str(fault.entry.inode) for fault in self._source.faults.values() if not _is_doubt(fault)}
        cursors = (self._cursors[name] for name in self._watched)
        return {cursor.name for cursor in cursors if not self._cursors.file_of(cursor) and cursor.inode not in stopped}

    def _try(self, step: Callable[[LogFile], Iterator[Part]], file: LogFile, at_once: bool = False) -> Iterator[Part]:
        """Take a step in a file unless it is resting after a fault, and set the file aside if the step fails."""
        began, entry, fault = time.monotonic(), file.entry, self._source.faults.get(file.entry.name)
        if fault and not fault.is_due(entry) and not (at_once and _is_doubt(fault)):
            return
        if file.descriptor is None and is_database_file(entry.name):
            file.done = entry
            return
        try:
            with read_errors(shown_path(entry.name)):
                try:
                    yield from step(file)
                except FileNotFoundError:  # It has been renamed, so the next poll finds it.
                    self._steady.clear()
        except InputError as error:
            self._source.set_aside(entry, error, REST_FACTOR * (time.monotonic() - began))
            file.close()
        self._source.reading = None

    def _read_on(self, file: LogFile) -> Iterator[Part]:
        """Read on if the file still begins with what its own cursor has consumed."""
        stored = self._cursors.get(file.cursor_name or "")
        if file.tail and stored == file.tail.cursor and not stored.open_line and stored.open_start is None:
            yield from self._read(file, file.tail)
            return
        own = self._cursors.with_inode(file.entry.inode)
        for cursor in own:
            is_whole = cursor.size == file.entry.size and cursor.path == shown_path(file.entry.name)
            if cursor.sample and cursor.modified == file.entry.modified and (is_whole or not cursor.following):
                self._own(file, cursor)
                file.done = file.entry
                return
        found = Comparison(file, self._cursors).own_cursor() if own else None
        file.cursor_name = file.tail = None
        if found:
            self._own(file, found)
        if found and not found.copied:
            yield from self._resume(file, found)
        elif not file.listed and stored and not found:  # Another file has taken its place.
            file.close()

    def _begin(self, file: LogFile) -> Iterator[Part]:
        """Read what has not been counted of a file that has no cursor, or has that of a copy."""
        entry, comparison = file.entry, Comparison(file, self._cursors)
        known = self._request.known(entry.path, comparison.start)
        for cursor in known.cursors:
            if cursor.name not in self._cursors or cursor.version > self._cursors[cursor.name].version:
                self._cursors.put(cursor)
        try:
            start = comparison.continued(known) if self._is_history(file) else comparison.counted(known)
        except Ambiguous:
            if self._is_wanted(file) and not known.has_ids:
                raise
            start = Cursor("", 0, entry.path, 0, "", "", 0)
        original = self._cursors.get(start.name)
        holder = original and self._cursors.file_of(original)
        if original and not start.copied and (not holder or holder is file or holder.is_deleted or original.open_line):
            if holder:
                holder.cursor_name = None
            yield from self._resume(file, start)
            return
        if not self._is_wanted(file) and not start.copied:
            self._finish(file)
            return
        if original and holder and not start.copied:  # Its file may yet get the lines that this one has.
            yield from self._store(replace(original, copied=True))
        own = self._cursors.get(file.cursor_name or "")
        start = replace(start, name=own.name if own else "", version=own.version if own else 0, path=entry.path)
        if start.copied:
            yield from self._store(replace(placed(start, entry), following=False, open_start=None), file)
            self._finish(file)
        else:  # A copy that is under way may have been empty when it was compared, and be whole by now.
            may_be_a_copy = not start.name and comparison.had_no_line and not self._is_quiet(file)
            yield from self._resume(file, start, read=not may_be_a_copy)

    def _is_history(self, file: LogFile) -> bool:
        is_old = file.entry.modified <= self._cursors[self._history.name].modified
        return is_old and file.listed and not file.entry.matched

    def _is_wanted(self, file: LogFile) -> bool:
        """Tell whether a file is matched, or else was rotated from a matched one since following first began."""
        entry = file.entry
        if entry.matched or not file.listed or file.cursor_name or shown_path(entry.name) in self._stopped:
            return True
        return not self._is_history(file) and original_path(entry.path) not in self._steady

    def _resume(self, file: LogFile, cursor: Cursor, read: bool = True) -> Iterator[Part]:
        if cursor.open_line or cursor.open_start is not None:
            for _, following in matches(file.content(), [cursor]):
                cursor = resumed(shown_path(file.entry.name), cursor, following)
        if cursor.name:
            self._own(file, cursor)
        cursor = in_partition(cursor, partition_of(file.entry.path))
        find_predecessor = partial(self._cursors.latest_in_series, file.entry.path)
        file.tail = Tail(file, replace(cursor, following=True), self._request, find_predecessor)
        if read:
            yield from self._read(file, file.tail)
        else:  # It stays open, and is compared again when it has changed or become quiet.
            file.may_grow = True
            self._finish(file)

    def _read(self, file: LogFile, tail: Tail) -> Iterator[Part]:
        """Commit what a file has gained. If it is quiet, its last line counts even without an end, and it is closed."""
        final = tail.is_compressed or self._is_quiet(file)
        for part in tail.parts(final):
            self._source.reading, self._source.lag_bytes = file.entry, tail.lag_bytes
            yield from self._commit(part, tail.cursor, file)
            tail.cursor = self._cursors[file.cursor_name or ""]
        self._source.reading = None
        if tail.truncated:
            file.cursor_name = file.tail = None
        elif not self._request.stop.is_set():
            if tail.cursor.size and not is_rewound(tail.cursor):
                yield from self._store(replace(tail.cursor, following=not (final and self._is_rotated(file))), file)
                tail.cursor = self._cursors[file.cursor_name or ""]
            file.may_grow = not final
            self._finish(file)

    def _finish(self, file: LogFile) -> None:
        file.done = file.entry
        self._source.faults.pop(file.entry.name, None)
        if not (file.tail and file.may_grow) or file.open() > self._highest_descriptor:
            file.close()

    def _is_rotated(self, file: LogFile) -> bool:
        entry, cursor = file.entry, self._cursors.get(file.cursor_name or "")
        if not entry.matched or (cursor and cursor.path != shown_path(entry.name)):
            return True
        return bool(rotation(entry.name)[1]) and Path(original_path(entry.name)).exists()

    def _is_quiet(self, file: LogFile) -> bool:
        if not file.listed and not file.is_deleted:
            successors = (other.entry for other in self._files.values() if other.listed)
            if not any(entry.name == file.entry.name and entry.size for entry in successors):
                return False  # Its writer has yet to turn to a new file.
        is_old = file.entry.age > IDLE_SECONDS and file.listed
        return is_old or (time.monotonic() - file.active > GRACE_SECONDS and self._is_rotated(file))

    def _forget(self, cursor: Cursor, first_poll: bool) -> Iterator[Part]:
        """Store that a cursor's file is gone, and warn if lines may have gone with it."""
        replaced = Path(cursor.path).exists() and cursor.path not in map(shown_path, self._source.faults)
        if cursor.following and not cursor.copied and (replaced or (first_poll and not Path(cursor.path).exists())):
            logger.warning(_LOST, cursor.path, cursor.lines)
        self._watched.remove(cursor.name)
        yield from self._store(replace(cursor, inode=GONE, following=False))

    def _report(self) -> Iterator[Part]:
        """Store why each stopped file is stopped. A fault of a file that was named outright ends the reading."""
        faults, host = self._source.faults, socket.gethostname()
        listed = {file.entry.name: file for file in self._files.values() if file.listed}
        self._source.lag_bytes = sum(self._unread_bytes(listed[name].entry) for name in faults if name in listed)
        stopped = []
        for name, fault in list(faults.items()):
            is_fatal = Path(name) in self._source.patterns and not _is_doubt(fault)
            if name not in listed or listed[name].entry.inode != fault.entry.inode:
                del faults[name]
            elif is_fatal or time.monotonic() - fault.since >= SETTLE_SECONDS:
                stop = _mark("stop", shown_path(name))
                stop = replace(self._cursors.get(stop.name, stop), stopped=str(fault.error), host=host)
                if stop != self._cursors.get(stop.name) and not is_fatal:
                    logger.error("%s", fault.error)
                self._stopped.add(stop.path)
                stopped.append(str(fault.error))
                yield from self._store(stop)
                if is_fatal:
                    raise faults.pop(name).error
        self._source.stopped = stopped
        for path in self._stopped.difference(map(shown_path, faults)):
            self._stopped.remove(path)
            stop = self._cursors[_mark("stop", path).name]
            if stop.host == host or path in map(shown_path, listed):  # Otherwise it is another host's file.
                yield from self._store(replace(stop, stopped=None))

    def _unread_bytes(self, entry: ListedFile) -> int:
        read = max((cursor.size for cursor in self._cursors.with_inode(entry.inode)), default=0)
        return max(entry.size - read, 0)

    def _own(self, file: LogFile, cursor: Cursor) -> None:
        file.cursor_name, self._cursors.files[cursor.name] = cursor.name, file
        self._watched.add(cursor.name)

    def _commit(self, part: Part, cursor: Cursor, file: LogFile | None) -> Iterator[Part]:
        if not cursor.name:
            cursor = replace(cursor, name=self._cursors.new_name(cursor), version=0)
        yield part._replace(cursor=cursor)
        self._cursors.put(replace(cursor, version=cursor.version + 1))
        if file:
            self._own(file, cursor)

    def _store(self, cursor: Cursor, file: LogFile | None = None) -> Iterator[Part]:
        """Commit a cursor without any records, unless it is stored already."""
        if cursor != self._cursors.get(cursor.name):
            yield from self._commit(parsed(Records(pl.DataFrame(), {}, lambda rows: ())), cursor, file)

    def close(self) -> None:
        for file in self._files.values():
            file.close()


def _mark(kind: str, path: str) -> Cursor:
    """Return a cursor that consumes nothing, and only records something about a path."""
    return Cursor(f"{kind}-{head_hash(path.encode())}", 0, path, 0, "", "", 0)


def _is_doubt(fault: Fault) -> bool:
    return isinstance(fault.error, Ambiguous)
