"""One followed path, through its rotations."""

import logging
import os
import socket
import time
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple
from uuid import uuid4

from streamlearn.batch import HEAD_BYTES, Cursor
from streamlearn.sources.follow.generations import Generation, inode_of, open_generations, owners, regrown
from streamlearn.sources.follow.tail import Tail, closing_part, empty_part
from streamlearn.sources.inputs import Part, Request
from streamlearn.sources.resume import head_hash

Cursors = Callable[[str], Sequence[Cursor]]  # Those of a path's last generations, newest first

GRACE_SECONDS = 5.0  # A writer may go on in a rotated file for a while, so it is watched until it is this quiet.
_IDLE_SECONDS = 60.0  # A file that stays this quiet is closed until it changes: a pattern may match thousands.
_COPY_SECONDS = 2.0
_GONE = "What was at %s is gone, with no rotated copy: any lines after line %d were never read."

logger = logging.getLogger("streamlearn")


class _State(NamedTuple):
    """Of the file at a path."""

    inode: str
    size: int
    modified: int


class Lineage:
    def __init__(self, path: str, request: Request, cursors: Cursors) -> None:
        self.path, self._request, self._cursors = path, request, cursors
        self.tails: list[Tail] = []  # Oldest first
        self._seen: _State | None = _State("", 0, 0)  # None if no file was at the path
        self._rotated: dict[str, int] = {}  # When those last rotated away were written to; a writer may still have one.
        self._resting = False

    def poll(self, named: Container[str], elsewhere: Container[str]) -> Iterator[Part]:
        """What has been written since the last poll. `named` are the files that the pattern matches.

        The files with an inode in `elsewhere` are being read under another path.
        """
        state = self._state()
        steady = self.tails and state and self.tails[-1].generation.inode == state.inode and self.tails[-1].has_begun
        stirred = any(_modified(name) != modified for name, modified in self._rotated.items())
        if stirred or any(tail.truncated for tail in self.tails) or not (steady or state == self._seen):
            yield from self._survey(state, named, elsewhere)
        for tail in list(self.tails):
            yield from tail.parts()
            if tail.truncated or self._request.stop.is_set():
                return
            if state and tail.generation.inode == state.inode:
                tail.active = time.monotonic()
                if time.time() - state.modified / 1e9 > _IDLE_SECONDS:
                    self._seen, self._resting = state, True
                    self._close(tail)
            elif state and not state.size and not tail.generation.is_deleted:
                tail.active = time.monotonic()  # Its writer has yet to turn to the new file.
            elif time.monotonic() - tail.active > GRACE_SECONDS:
                yield from tail.finish()
                self._close(tail)

    @property
    def is_over(self) -> bool:
        return self._seen is None and not self.tails

    def _state(self) -> _State | None:
        for suffix in ("", ".gz", ".zst"):
            with suppress(FileNotFoundError):
                state = Path(self.path + suffix).stat()
                return _State(inode_of(state), state.st_size, state.st_mtime_ns)
        return None

    def _survey(self, state: _State | None, named: Container[str], elsewhere: Container[str]) -> Iterator[Part]:
        """Open the generations that have more to give: those left unfinished, and all after the last one known."""
        self._close_where(lambda tail: tail.truncated)
        cursors = self._cursors(self.path)
        moved = [cursor.inode or "" for cursor in cursors if cursor.following and cursor.inode not in elsewhere]
        generations = open_generations(self.path, moved, self._request.options.encoding)
        try:
            cursors = [c for c in cursors if _is_local(c) or any(g.may_have_fed(c) for g in generations)]
            found = self._owners(generations, cursors)
            cursors = [c for c in cursors if _is_local(c) or c.name in {owner.name for owner in found.values()}]
            self._close_where(lambda tail: any(self._supersedes(generations[p], c, tail) for p, c in found.items()))
            fresh = self._fresh(generations, found, cursors, named)
            taken = {place for place, generation in enumerate(generations) if generation.inode in elsewhere}
            if taken.intersection(fresh) or self._is_being_copied(generations, fresh):
                return
            inodes = {cursor.inode for cursor in cursors}
            self._rotated = {g.name: g.modified for g in generations if g.name != self.path and g.inode in inodes}
            late = regrown(generations, cursors, found)
            for place, generation in enumerate(generations):
                cursor = late.get(place, found.get(place))
                unfinished = cursor and (cursor.following or place in late or generation is generations[-1])
                if place in fresh or (unfinished and place not in taken):
                    yield from self._open(generation, cursor, cursors)
        finally:
            for generation in generations:
                generation.close()
        self._seen, resting, self._resting = state, self._resting, False
        alive = {cursor.name for cursor in [*found.values(), *(tail.cursor for tail in self.tails)]}
        for cursor in cursors:
            if cursor.following and cursor.name not in alive and cursor.inode not in elsewhere:
                if state or not resting:
                    logger.warning(_GONE, self.path, cursor.lines)
                yield closing_part(cursor)

    def _supersedes(self, generation: Generation, cursor: Cursor, tail: Tail) -> bool:
        """Whether another process has begun the tail's file, or a longer copy has taken that file's place."""
        if generation.inode == tail.generation.inode:
            return not tail.cursor.size
        return cursor.name == tail.cursor.name and generation.name == self.path

    def _open(self, generation: Generation, cursor: Cursor | None, history: Sequence[Cursor]) -> Iterator[Part]:
        for tail in self.tails:
            if tail.generation.inode == generation.inode or (cursor and tail.cursor.name == cursor.name):
                return
        cursor = cursor or self._first_cursor(generation, history)
        tail = Tail(replace(generation, descriptor=os.dup(generation.descriptor)), cursor, self._request)
        self.tails.append(tail)
        if cursor.size and not cursor.version:  # A copy's must be stored before the original's moves on.
            yield empty_part(tail.cursor)

    def _owners(self, generations: list[Generation], cursors: Sequence[Cursor]) -> dict[int, Cursor]:
        """Files that are open already need not be read through to be recognised."""
        open_now = {tail.generation.inode: tail.cursor for tail in self.tails if tail.cursor.size}
        known = {place: open_now[g.inode] for place, g in enumerate(generations) if g.inode in open_now}
        return owners(generations, [c for c in cursors if c.name not in {k.name for k in known.values()}], known)

    def _fresh(
        self, generations: list[Generation], found: dict[int, Cursor], cursors: Sequence[Cursor], named: Container[str]
    ) -> list[int]:
        """The generations that are newer than all that has been read. At first, history counts only if it is named."""
        lost = [cursor for cursor in cursors[:1] if cursor.name not in {known.name for known in found.values()}]

        def is_new(generation: Generation) -> bool:
            if generation.name == self.path or not cursors:
                return generation.name == self.path or generation.name in named
            return all(
                generation.modified > cursor.modified
                and not (cursor.size >= HEAD_BYTES and generation.starts_as(cursor))
                for cursor in lost
            )

        return [place for place in range(max(found, default=-1) + 1, len(generations)) if is_new(generations[place])]

    def _is_being_copied(self, generations: list[Generation], fresh: list[int]) -> bool:
        """Between copying a file and emptying it, both hold the same lines."""
        if len(generations) < 2 or len(generations) - 2 not in fresh:
            return False
        copy, current = generations[-2:]
        return (
            bool(copy.start)
            and current.start.startswith(copy.start)
            and time.time() - copy.modified / 1e9 < _COPY_SECONDS
        )

    def _first_cursor(self, generation: Generation, history: Sequence[Cursor]) -> Cursor:
        """A new one, unless the file was fed under another name. A copy starts where its original has got to."""
        others = self._request.known(self.path, head_hash(generation.start)).cursors
        for cursor in sorted(others, key=lambda cursor: (-cursor.size, cursor.inode != generation.inode)):
            if (
                not (history and cursor.path == self.path)
                and generation.may_have_fed(cursor)
                and generation.holds(cursor)
            ):
                if cursor.inode in (None, generation.inode):
                    return replace(cursor, path=self.path)
                return replace(cursor, name=uuid4().hex, version=0, path=self.path, modified=generation.modified)
        return Cursor(uuid4().hex, 0, self.path, 0, "", "", 0)

    def _close(self, tail: Tail) -> None:
        self.tails.remove(tail)
        tail.generation.close()

    def _close_where(self, condition: Callable[[Tail], bool]) -> None:
        for tail in list(filter(condition, self.tails)):
            self._close(tail)

    def set_aside(self) -> None:
        """Until the file at the path changes."""
        self.close()
        self._seen, self._rotated = self._state(), {}

    def close(self) -> None:
        self._close_where(lambda tail: True)


def _modified(name: str) -> int | None:
    with suppress(FileNotFoundError):
        return Path(name).stat().st_mtime_ns
    return None


def _is_local(cursor: Cursor) -> bool:
    """Another host's cursor counts only if its file is here too, as on a shared disk or in a container made anew."""
    return cursor.host in (None, socket.gethostname())
