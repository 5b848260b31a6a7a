"""Every path that a pattern matches, for as long as it is wanted."""

import glob
import logging
import time
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from streamlearn.errors import InputError
from streamlearn.sources.chunks import read_errors
from streamlearn.sources.follow.generations import rotated_from
from streamlearn.sources.follow.lineage import Cursors, Lineage
from streamlearn.sources.formats import uncompressed_name
from streamlearn.sources.inputs import Part, Request

_POLL_SECONDS = 0.025

logger = logging.getLogger("streamlearn")


class Followed:
    """Files or glob patterns, none of which need exist yet."""

    def __init__(self, patterns: Iterable[str]) -> None:
        paths = [Path(pattern).expanduser() for pattern in patterns]
        for folder in filter(Path.is_dir, paths):
            raise InputError(f"{folder} is a folder; follow its files with a pattern, such as '{folder}/*.jsonl'.")
        self._patterns = [str(path.parent.resolve() / path.name) for path in paths]
        self.name = ", ".join(map(str, paths))
        self.lag_bytes = 0
        self._failures: dict[str, str] = {}

    def follow(self, request: Request, cursors: Cursors, unfinished: Callable[[], Iterable[str]]) -> Iterator[Part]:
        """Each part must be committed before the next is asked for. `unfinished` are the paths followed last time."""
        lineages = {path: Lineage(path, request, cursors) for path in unfinished() if self._wants(path)}
        try:
            while not request.stop.is_set():
                began, busy = time.monotonic(), False
                with read_errors(self.name):
                    named = {name for pattern in self._patterns for name in _files(pattern)}
                    for path in sorted({self._path_of(name, lineages) for name in named} - lineages.keys()):
                        lineages[path] = Lineage(path, request, cursors)
                    for path, lineage in list(lineages.items()):
                        for part in self._poll(lineages, path, named):
                            busy = True
                            self._measure(lineages.values())
                            yield part
                        if lineage.is_over and path not in self._patterns:
                            del lineages[path]
                    self._measure(lineages.values())
                if not busy:  # With very many files, looking takes a fifth of the time at most.
                    time.sleep(min(max(_POLL_SECONDS, 4 * (time.monotonic() - began)), 1))
        finally:
            for lineage in lineages.values():
                lineage.close()

    def _wants(self, path: str) -> bool:
        return any(path == pattern or _matches(path.split("/"), pattern.split("/")) for pattern in self._patterns)

    def _path_of(self, name: str, known: Container[str]) -> str:
        """A rotated file belongs to the path that it came from, if that is followed too."""
        original = rotated_from(name)[0]
        followed = original in known or (self._wants(original) and Path(original).exists())
        return original if followed else uncompressed_name(name)

    def _poll(self, lineages: dict[str, Lineage], path: str, named: Container[str]) -> Iterator[Part]:
        """A file that a pattern merely matches must not hold up the others: it is tried again once it changes."""
        try:
            with read_errors(path):
                yield from lineages[path].poll(named, _OpenElsewhere(lineages.values(), lineages[path]))
        except InputError as error:
            if path in self._patterns:
                raise
            if self._failures.get(path) != str(error):
                logger.error("%s", error)
            self._failures[path] = str(error)
            lineages[path].set_aside()

    def _measure(self, lineages: Iterable[Lineage]) -> None:
        self.lag_bytes = sum(tail.lag_bytes for lineage in lineages for tail in lineage.tails)


class _OpenElsewhere:
    """The inodes that the other lineages are reading."""

    def __init__(self, lineages: Iterable[Lineage], asking: Lineage) -> None:
        self._lineages, self._asking = lineages, asking

    def __contains__(self, inode: object) -> bool:
        others = (lineage for lineage in self._lineages if lineage is not self._asking)
        return any(tail.generation.inode == inode for lineage in others for tail in lineage.tails)


def _matches(names: Sequence[str], pattern: Sequence[str]) -> bool:
    """Folder by folder, as glob does it.

    >>> [_matches(["a", "b.log"], pattern) for pattern in (["*.log"], ["a", "*.log"], ["a", "**", "*.log"])]
    [False, True, True]
    """
    if not names or not pattern:
        return not names and not pattern
    if pattern[0] == "**":
        return len(pattern) == 1 or any(_matches(names[skip:], pattern[1:]) for skip in range(len(names)))
    return fnmatchcase(names[0], pattern[0]) and _matches(names[1:], pattern[1:])


def _files(pattern: str) -> list[str]:
    names = [pattern] if Path(pattern).exists() else glob.glob(pattern, recursive=True)  # noqa: PTH207
    return [name for name in names if Path(name).is_file()]
