"""Finds the files that a path, a glob pattern or an fsspec URL names. No name or message shows a URL's credentials."""

import glob
import io
import os
import re
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import IO, Any
from urllib.parse import unquote

from streamlearn.database_files import is_database_file, refuse_database_file
from streamlearn.errors import InputError, StreamlearnError
from streamlearn.sources.chunks import Positioned, read_errors
from streamlearn.sources.formats import uncompressed_name
from streamlearn.sources.lakes import TableGuard, is_data, is_wanted
from streamlearn.sources.resume import cursor_path, shown_path

_LOCAL_SCHEMES = ("file://", "local://")
_READ_AHEAD_BYTES = 2**20  # Object stores would fetch tens of megabytes for a look at a file's first bytes.


@dataclass(frozen=True)
class Location:
    """The place of a file. Only `name` may be shown or stored."""

    name: str
    path: str = field(repr=False)  # Within its file system
    url: str | None = field(default=None, repr=False)  # That of the file system, unless it is the local one

    @property
    def cursor_path(self) -> str:
        """The path by which `feed` would know the file."""
        if self.url is None:
            return cursor_path(self.path)
        base_name = Path(self.name).name
        return self.name.removesuffix(base_name) + uncompressed_name(base_name)

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """Open the file. Its file system is held meanwhile, since an archive would otherwise close it."""
        if self.url is None:
            with Path(self.path).open("rb") as file:
                yield file
            return
        system = _file_system(self.url)[0]
        with (
            system.open(self.path, "rb", block_size=_READ_AHEAD_BYTES) as file,
            io.BufferedReader(_OnSharedFile(file)) as ours,
        ):
            yield ours

    @contextmanager
    def errors(self) -> Iterator[None]:
        """Make any error name the file. Each file system has errors of its own, which may quote its URL."""
        try:
            with read_errors(self.name):
                yield
        except StreamlearnError as error:
            message = self._scrubbed(str(error))
            raise type(error)(message if self.name in message else f"In {self.name}: {message}") from None
        except MemoryError:
            raise
        except Exception as error:
            cause = " ".join(self._scrubbed(str(error)).split()).rstrip(".") or type(error).__name__
            raise InputError(f"Cannot read {self.name}: {cause}.") from None

    def _scrubbed(self, text: str) -> str:
        return _without_secrets(text, self.url or "", self.name)


class _OnSharedFile(Positioned):
    """A reader of a file of fsspec. Some file systems hand every reader the same object."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file

    def _size(self) -> int:
        return self._file.seek(0, os.SEEK_END)

    def _read_at(self, offset: int, buffer: Any) -> int:
        if self._file.tell() != offset:
            self._file.seek(offset)
        data = self._file.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)


def locations(patterns: Iterable[str | os.PathLike[str]]) -> list[Location]:
    """Return the files in the order given, each once. Those of one pattern or folder go by name."""
    found: dict[object, Location] = {}
    guards: dict[object, TableGuard] = {}  # One for each file system, so that each folder is looked at once
    for pattern in map(_as_text, patterns):
        is_url = "://" in pattern and not pattern.startswith("file://")
        given = Location(public(pattern), pattern, pattern) if is_url else _local(pattern.removeprefix("file://"))
        with given.errors():
            _refuse_database(given)
            system, path = _file_system(given.url) if given.url else (_file_system("file://")[0], given.path)
            matches = _remote_matches(given, system, path) if is_url else _local_matches(given)
            if _is_local(pattern):
                matches = [match for match in matches if not is_database_file(match.path)]
            if not matches:  # Remote file systems answer alike for what is absent and for what is forbidden.
                or_denied = ", or access to it is denied" if is_url else ""
                raise InputError(f"No file matches {given.name}{or_denied}.")
            if "://" not in path:  # HTTP's paths are whole URLs, and it has no folders.
                guard, paths = guards.setdefault(system, TableGuard(system)), [match.path for match in matches]
                _check_tables(guard, paths, is_named=paths == [path])
                if not is_url:  # A link may lead into a table.
                    _check_tables(guard, [os.path.realpath(each) for each in paths], is_named=paths == [path])
        for match in matches:
            found.setdefault((match.name, match.path) if is_url else os.path.realpath(match.path), match)
    return list(found.values())


def _is_local(url: str) -> bool:
    return url.startswith(_LOCAL_SCHEMES) or "://" not in url


def _refuse_database(given: Location) -> None:
    """Refuse one of the database's files that is named outright, be it as the archive at the end of a chain."""
    path = _links(given.url)[-1] if given.url else given.path
    if _is_local(path):
        refuse_database_file(path.split("://", 1)[-1], given.name)


def _file_system(url: str) -> tuple[Any, str]:
    """Return a URL's file system and its path there. A shared one would never forget a folder's listing."""
    from fsspec import url_to_fs

    chain = _links(url)
    if len(chain) > 1:  # An archive or a cache reads through the last link.
        url_to_fs(chain[-1])[0].invalidate_cache()
    system, path = url_to_fs(url)
    system.invalidate_cache()
    return system, path


def _check_tables(guard: TableGuard, paths: list[str], is_named: bool) -> None:
    if is_named:
        guard.check_named(paths[0])
    else:
        guard.check_found(paths)


def _as_text(pattern: object) -> str:
    if not isinstance(pattern, str | os.PathLike):
        raise InputError(f"Name each file by a path or URL of its own, not by a {type(pattern).__name__}.")
    return os.fsdecode(pattern)


def _local(path: str) -> Location:
    if not path:  # An unset variable of the shell must not stand for all of the current folder.
        raise InputError("A file's name is empty; the current folder is '.'.")
    if path == "-":
        raise InputError("A backfill reads its files more than once, so it cannot take standard input; use 'feed'.")
    whole = str(Path(path).expanduser().absolute())
    return Location(shown_path(whole), whole)


def _local_matches(given: Location) -> list[Location]:
    if os.path.lexists(given.path) or not glob.has_magic(given.path):
        named = [given.path]
    else:
        matches = glob.glob(given.path, recursive=True)  # noqa: PTH207  # Unlike Path's, it passes over hidden files.
        named = [path for path in matches if is_wanted(path, given.path)]
    seen: set[Path] = set()
    paths = [file for path in sorted(named) for file in _files_at(Path(path), seen)]
    return [_local(path) for path in sorted(paths)]


def _files_at(path: Path, seen: set[Path]) -> Iterator[str]:
    """Find the file, or those of the folder. Links are followed, and whatever cannot be read is an error."""
    name = shown_path(str(path))
    with read_errors(name):
        mode = path.stat().st_mode
        if stat.S_ISREG(mode):
            yield str(path)
        elif not stat.S_ISDIR(mode):
            raise InputError(f"{name} is not a regular file, and a backfill reads it more than once; use 'feed'.")
        elif path.resolve() not in seen:
            seen.add(path.resolve())
            for inner in sorted(path.iterdir()):
                if is_data(inner.name):
                    yield from _files_at(inner, seen)


def _remote_matches(given: Location, system: Any, pattern: str) -> list[Location]:
    def files_in(folder: str) -> list[str]:
        found = system.find(folder) if has_folders else []
        return [path for path in found if all(map(is_data, PurePosixPath(path).relative_to(folder).parts))]

    has_folders = "://" not in pattern  # HTTP's paths are whole URLs.
    if glob.has_magic(public(pattern)):
        matches = system.glob(pattern, detail=True)
        kinds = {path: info["type"] for path, info in matches.items() if is_wanted(path, pattern)}
        paths = {path for path, kind in kinds.items() if kind == "file"}
        paths.update(*(files_in(path) for path, kind in kinds.items() if kind == "directory"))
    elif has_folders and system.isdir(pattern):
        paths = set(files_in(pattern))
    else:
        return [Location(given.name, pattern, given.url)] if system.exists(pattern) else []
    paths = {path for path in paths if not path.endswith("/")}  # Consoles mark a folder with an empty object.
    first, *chain = _links(given.name)
    before = first.rstrip("/").removesuffix(public(pattern).strip("/"))
    return [Location("::".join([before + public(path).lstrip("/"), *chain]), path, given.url) for path in sorted(paths)]


# A password may hold any mark, so one reaches up to the last "@". What Azure writes there is a container.
_USER = re.compile(r"(?<=://)(?:[^/@:\[]*:(?!\d+/).*|[^/]*(?!@\w+\.\w+\.core\.windows\.net))@")
_QUERY = re.compile(r"\?[\w.%-]+=.*")
_HTTP_QUERY = re.compile(r"\?.*")
# Between the URLs of a chain, as in zip://*.csv::s3://logs/a.zip; but not in an IPv6 address or a password
_LINK = re.compile(r"::(?![\w:]*\]|[^/]*@)")


def _links(url: str) -> list[str]:
    return _LINK.split(url)


def public(url: str) -> str:
    """Return a URL without its user, password and query.

    >>> public("zip://a?.csv::sftp://ann:p@ss/word@host:22/logs.zip"), public("https://host/a@b.csv?signature=f00")
    ('zip://a?.csv::sftp://host:22/logs.zip', 'https://host/a@b.csv')
    """
    return shown_path("::".join(_split(link)[0] for link in _links(url)))


def _without_secrets(text: str, url: str, name: str) -> str:
    """Remove a URL's secrets from a text, whole or in pieces. What stands in its file's name is no secret."""
    found = [secret for link in _links(url) for secret in _split(link)[1]]
    pieces = [piece for secret in found for piece in re.split("[:@?&=]", secret) if len(piece) > 7]
    passwords = [secret[:-1].partition(":")[2] for secret in found if secret.endswith("@")]
    spellings = {spelling for secret in (*found, *pieces, *passwords) for spelling in (secret, unquote(secret))}
    for secret in sorted(spellings, key=len, reverse=True):
        if secret not in name:
            text = text.replace(secret, "***")
    return text


def _split(url: str) -> tuple[str, list[str]]:
    """Split a URL into what may be shown and what may not."""
    secrets = []
    for pattern in _USER, _HTTP_QUERY if url.startswith(("http:", "https:")) else _QUERY:
        secrets += pattern.findall(url)
        url = pattern.sub("", url)
    return url, secrets
