"""Which format a source is in, and the reader for it."""

import codecs
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import PurePath
from tempfile import TemporaryFile
from typing import IO

from streamlearn.errors import InputError
from streamlearn.sources.blocks import TextFormat
from streamlearn.sources.delimited import Delimited
from streamlearn.sources.jsonlines import JsonArray, JsonLines
from streamlearn.sources.tables import arrow_frames, parquet_frames

TABLES = {"parquet": parquet_frames, "arrow": arrow_frames}
FORMATS = ("jsonl", "json", "csv", "tsv", *TABLES)

_SUFFIXES = {f".{name}": name for name in FORMATS} | {".ndjson": "jsonl"}
_MARKS = {b"PAR1": "parquet", b"ARROW1": "arrow", b"\xff\xff\xff\xff": "arrow"}
_COMPRESSED = (".gz", ".zst", ".zstd", ".bz2", ".xz")


@dataclass(frozen=True)
class Options:
    """What the user says about a source."""

    format: str | None = None
    encoding: str | None = None
    missing: tuple[str, ...] = ()
    time_format: str | None = None
    timezone: str | None = None
    decimal: str | None = None
    separator: str | None = None

    def __post_init__(self) -> None:
        if self.format not in (None, *FORMATS):
            raise InputError(f"There is no format {self.format!r}; choose from {', '.join(FORMATS)}.")
        try:
            "".encode(self.encoding or "utf-8")
        except LookupError:
            raise InputError(f"There is no encoding {self.encoding!r}; try latin-1, cp1252 or utf-16.") from None


def uncompressed_name(path: str) -> str:
    """
    >>> uncompressed_name("logs/a.csv.GZ")
    'logs/a.csv'
    """
    pure = PurePath(path)
    return str(pure.with_suffix("")) if pure.suffix.lower() in _COMPRESSED else path


def named_format(path: str) -> str | None:
    return _SUFFIXES.get(PurePath(uncompressed_name(path)).suffix.lower())


def table_format(path: str, start: bytes, options: Options) -> str | None:
    """ "parquet" or "arrow", or None for text."""
    marked = next((name for mark, name in _MARKS.items() if start.startswith(mark)), None)
    name = options.format or named_format(path) or marked
    return name if name in TABLES else None


def text_format(path: str, start: bytes, options: Options, live: bool = False) -> TextFormat:
    """By the user's word, else the suffix, else the first bytes."""
    if start.startswith(b"PK\x03\x04"):
        raise InputError(f"{path} is a workbook or a zip archive; save the sheet as CSV, or unpack it.")
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise InputError(f"{path} is not UTF-8 text; name its encoding, as in --encoding utf-16.")
    name, first_line = options.format or named_format(path), start.lstrip().partition(b"\n")[0]
    if name in (None, "json") and first_line.startswith(b"["):
        return JsonArray(path)
    if name in ("json", "jsonl") or (name is None and first_line.startswith(b"{")):
        return JsonLines(path)
    tabs = name == "tsv" or (options.format is None and b"\t" in first_line and b"," not in first_line)
    return Delimited(path, "\t" if tabs else ",", live)


@contextmanager
def spooled(chunks: Iterable[bytes]) -> Iterator[IO[bytes]]:
    """Parquet and Arrow are read from their ends, so a compressed or piped one goes to a temporary file first."""
    with TemporaryFile() as file:
        file.writelines(chunks)
        file.seek(0)
        yield file
