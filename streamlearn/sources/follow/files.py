"""The files that some patterns match, and those rotated from them, oldest first."""

import glob
import os
import re
import time
from collections.abc import Container, Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from streamlearn.sources.formats import uncompressed_name
from streamlearn.sources.resume import shown_path

_MARK = r"(?P<mark>\.[0-9]+|[._-][0-9]{4}-?[0-9]{2}-?[0-9]{2}[0-9._T-]*?)"  # A counter or a date
_ROTATED = [re.compile(rf"(?P<stem>.+?){_MARK}(?P<suffix>{suffix})") for suffix in ("", r"\.[A-Za-z]\w*")]


class ListedFile(NamedTuple):
    """A file as it was listed. It is `matched` if a pattern names it."""

    name: str
    inode: int
    size: int
    modified: int
    matched: bool

    @property
    def path(self) -> str:
        return shown_path(uncompressed_name(self.name))

    @property
    def age(self) -> float:
        return time.time() - self.modified / 1e9


@lru_cache(2**16)
def rotation(path: str) -> tuple[str, str]:
    """Return the name that a file seems to have been rotated from, and the mark that rotation added.

    >>> [rotation(path) for path in ("logs/a.log.2.gz", "syslog-20270102", "a.1.csv", "a-2.csv")]
    [('a.log', '2'), ('syslog', '20270102'), ('a.csv', '1'), ('a-2.csv', '')]
    """
    name = Path(uncompressed_name(path)).name
    for form in _ROTATED:
        if match := form.fullmatch(name):
            return match["stem"] + match["suffix"], match["mark"][1:]
    return name, ""


def original_path(path: str) -> str:
    return str(Path(path).with_name(rotation(path)[0]))


def folders(patterns: Sequence[Path]) -> Iterator[tuple[str, str]]:
    """Yield each folder that the patterns reach, with the pattern for the names in it."""
    for pattern in patterns:
        parent, name = (pattern, "*") if pattern.name == "**" else (pattern.parent, pattern.name)
        found = [str(parent)] if parent.is_dir() else glob.glob(f"{parent}/", recursive=True)  # noqa: PTH207
        for folder in found:
            yield str(Path(folder)), name


def is_match(name: str, pattern: str) -> bool:
    """Match as a shell does, except that a name which is spelt like the pattern matches too."""
    return name == pattern or (fnmatchcase(name, pattern) and (pattern[0] == "." or name[0] != "."))


def list_files(patterns: Sequence[Path], inodes: Container[str | int]) -> dict[tuple[int, int], ListedFile]:
    """List each file once, by device and inode. Those with one of `inodes` are listed under any name."""
    found: dict[tuple[int, int], ListedFile] = {}
    for folder, pattern in folders(patterns):
        with suppress(FileNotFoundError, PermissionError), os.scandir(folder) as entries:
            for entry in sorted(entries, key=lambda entry: (not entry.is_symlink(), entry.name)):
                matched = is_match(entry.name, pattern) or rotation(entry.name) == (pattern, "")
                if matched or is_match(rotation(entry.name)[0], pattern) or str(entry.inode()) in inodes:
                    with suppress(OSError):
                        state = entry.stat()
                        key = state.st_dev, state.st_ino
                        if entry.is_file() and (matched or key not in found):
                            found[key] = ListedFile(entry.path, state.st_ino, state.st_size, state.st_mtime_ns, matched)
    return found


def why_no_file(pattern: Path) -> str | None:
    """Say why a pattern matches no file, or return None if it matches one or one that was rotated from it."""
    cause = ": there is no such folder"
    for folder, name in folders([pattern]):
        cause = ""
        try:
            with os.scandir(folder) as entries:
                if any(is_match(entry.name, name) or is_match(rotation(entry.name)[0], name) for entry in entries):
                    return None
        except OSError as error:
            cause = f": cannot list {shown_path(folder)}: {error.strerror}"
    return f"No file matches {shown_path(str(pattern))}{cause}."


def oldest_first(entries: Sequence[ListedFile]) -> list[ListedFile]:
    """Sort files by their rotation. Names are trusted over times, which a late write or compression can move."""
    counted: dict[str, list[tuple[int, int]]] = {}
    for entry in entries:
        name, mark = rotation(entry.name)
        if mark.isdigit() and len(mark) <= 4:
            counted.setdefault(name, []).append((int(mark), entry.modified))
    # logrotate gives the newest file the lowest counter, and some loggers give it the highest.
    falling = {name for name, files in counted.items() if max(files)[1] <= min(files)[1]}

    def order(entry: ListedFile) -> tuple[str, bool, list[int], str]:
        name, mark = rotation(entry.name)
        numbers = [int(digits) for digits in re.findall("[0-9]+", mark)]
        if name in falling and 0 < len(mark) <= 4:
            numbers = [-numbers[0]]
        return name, not mark, numbers, entry.name

    return sorted(entries, key=order)
