"""Files named by a path, a glob pattern or an fsspec URL. A URL's credentials stay out of every name and message."""

import glob
import io
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import IO, Any
from urllib.parse import unquote

from streamlearn.errors import InputError, StreamlearnError
from streamlearn.sources.chunks import read_errors
from streamlearn.sources.formats import uncompressed_name
from streamlearn.sources.inputs import File

_READ_AHEAD_BYTES = 2**20  # Object stores would fetch tens of megabytes for a look at a file's first bytes.

# A password may hold any mark, so one reaches up to the last "@". What Azure writes there is a container.
_USER = re.compile(r"(?<=://)(?:[^/@:\[]*:(?!\d+/).*|[^/]*(?!@\w+\.\w+\.core\.windows\.net))@")
_QUERY = re.compile(r"\?[\w.%-]+=.*")
_HTTP_QUERY = re.compile(r"\?.*")
# Between the URLs of a chain, as in zip://*.csv::s3://logs/a.zip; but not in an IPv6 address or a password
_LINK = re.compile(r"::(?![\w:]*\]|[^/]*@)")


@dataclass(frozen=True)
class Location:
    """Where a file is. Only `name` may be shown or stored."""

    name: str
    path: str = field(repr=False)  # Within its file system
    url: str | None = field(default=None, repr=False)  # That of the file system, unless it is the local one

    @property
    def cursor_path(self) -> str:
        """What `feed` would call it."""
        if self.url is None:
            return File(uncompressed_name(os.path.realpath(self.path))).name
        return self.name[: len(self.name) - len(Path(self.name).name)] + uncompressed_name(Path(self.name).name)

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """An archive closes its files once its file system is let go of, so that is held here."""
        if self.url is None:
            with Path(self.path).open("rb") as file:
                yield file
            return
        from fsspec import url_to_fs

        system = url_to_fs(self.url)[0]
        with (
            system.open(self.path, "rb", block_size=_READ_AHEAD_BYTES) as file,
            io.BufferedReader(_Apart(file)) as ours,
        ):
            yield ours

    @contextmanager
    def errors(self) -> Iterator[None]:
        """Whatever goes wrong names the file. Each file system has errors of its own, which may quote its URL."""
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
        found = [secret for link in _LINK.split(self.url or "") for secret in _split(link)[1]]
        pieces = [piece for secret in found for piece in re.split("[:@?&=]", secret) if len(piece) > 7]
        passwords = [secret[:-1].partition(":")[2] for secret in found if secret.endswith("@")]
        spellings = {spelling for secret in (*found, *pieces, *passwords) for spelling in (secret, unquote(secret))}
        for secret in sorted(spellings, key=len, reverse=True):
            if secret and secret not in self.name:
                text = text.replace(secret, "***")
        return text


class _Apart(io.RawIOBase):
    """A file with a position of its own. Some file systems hand every reader the same object."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._offset = file, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._offset = offset + (self._file.seek(0, whence) if whence == os.SEEK_END else (0, self._offset)[whence])
        return self._offset

    def readinto(self, buffer: Any) -> int:
        if self._file.tell() != self._offset:
            self._file.seek(self._offset)
        data = self._file.read(len(buffer))
        buffer[: len(data)] = data
        self._offset += len(data)
        return len(data)


def public(url: str) -> str:
    """A URL without its user, password and query.

    >>> public("zip://a?.csv::sftp://ann:p@ss/word@host:22/logs.zip"), public("https://host/a@b.csv?signature=f00")
    ('zip://a?.csv::sftp://host:22/logs.zip', 'https://host/a@b.csv')
    """
    return File("::".join(_split(link)[0] for link in _LINK.split(url))).name


def _split(url: str) -> tuple[str, list[str]]:
    """What may be shown, and what may not."""
    secrets = []
    for pattern in _USER, _HTTP_QUERY if url.startswith(("http:", "https:")) else _QUERY:
        secrets += pattern.findall(url)
        url = pattern.sub("", url)
    return url, secrets


def locations(patterns: Iterable[str | os.PathLike[str]]) -> list[Location]:
    """The files in the order given, each once. Those of one pattern or folder go by name."""
    found: dict[object, Location] = {}
    for pattern in map(_as_text, patterns):
        is_url = "://" in pattern and not pattern.startswith("file://")
        given = Location(public(pattern), pattern, pattern) if is_url else _local(pattern.removeprefix("file://"))
        with given.errors():
            matches = _remote_matches(given) if is_url else _local_matches(given)
            if not matches:
                raise InputError(f"No file matches {given.name}.")
        for match in matches:
            found.setdefault((match.name, match.path) if is_url else os.path.realpath(match.path), match)
    return list(found.values())


def _as_text(pattern: object) -> str:
    if not isinstance(pattern, str | os.PathLike):
        raise InputError(f"Name each file by a path or URL of its own, not by a {type(pattern).__name__}.")
    return os.fsdecode(pattern)


def _local(path: str) -> Location:
    if path == "-":
        raise InputError("A backfill reads its files more than once, so it cannot take standard input; use 'feed'.")
    whole = str(Path(path).expanduser().absolute())
    return Location(File(whole).name, whole)


def _local_matches(given: Location) -> list[Location]:
    path = Path(given.path)
    if path.is_dir():
        paths = [str(found) for found in path.rglob("*") if _is_data(str(found), given.path)]
    elif path.exists() or not glob.has_magic(given.path):
        if path.stat() and not path.is_file():
            raise InputError(f"{given.name} is not a regular file, and a backfill reads it more than once; use 'feed'.")
        paths = [given.path]
    else:
        paths = glob.glob(given.path, recursive=True)  # noqa: PTH207  # Unlike Path's, it passes over hidden files.
    return [_local(found) for found in sorted(paths) if Path(found).is_file()]


def _remote_matches(given: Location) -> list[Location]:
    from fsspec import url_to_fs

    system, pattern = url_to_fs(given.url)
    if glob.has_magic(public(pattern)):
        listed = system.glob(pattern, detail=True)
        paths = [path for path, info in listed.items() if info["type"] == "file" and Path(path).name[0] != "."]
    elif "://" not in pattern and system.isdir(pattern):  # HTTP's paths are whole URLs, and it has no folders.
        paths = [path for path in system.find(pattern) if _is_data(path, pattern)]
    else:
        return [Location(given.name, pattern, given.url)] if system.exists(pattern) else []
    first, *chain = _LINK.split(given.name)
    before = first.rstrip("/").removesuffix(public(pattern).strip("/"))
    names = ("::".join([before + public(path).lstrip("/"), *chain]) for path in sorted(paths))
    return [Location(name, path, given.url) for name, path in zip(names, sorted(paths), strict=True)]


def _is_data(path: str, folder: str) -> bool:
    """Not one of the marks, checksums and drafts that writers of data sets leave among their files."""
    return not any(part.startswith((".", "_")) for part in PurePosixPath(path).relative_to(folder).parts)
