"""Writes frames as JSON Lines, CSV or Parquet. A file appears whole or not at all."""

import fcntl
import os
import shutil
import signal
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from threading import current_thread, main_thread
from typing import IO
from uuid import uuid4

import polars as pl
from xopen import xopen

from streamlearn.database_files import refuse_database_file
from streamlearn.errors import InputError
from streamlearn.model.values import written
from streamlearn.sources.formats import named_format, uncompressed_name
from streamlearn.sources.spreadsheet import guarded

METADATA_KEY = "streamlearn"

_DRAFT_PREFIX = ".streamlearn-draft-"


def output_format(path: Path) -> str:
    """Return the format that a file's suffix asks for. Only text may be compressed."""
    name, is_compressed = named_format(str(path)), uncompressed_name(str(path)) != str(path)
    if name not in ("jsonl", "csv", "tsv", "parquet") or (name == "parquet" and is_compressed):
        raise InputError(f"Cannot tell what to write to {path}; end its name in .jsonl, .csv, .tsv or .parquet.")
    return name


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Give a place to write, which durably becomes `path` if all goes well.

    It is for its owner alone, as the database is, unless it takes the place of a file that others could read.
    """
    refuse_database_file(path)
    try:
        with _draft_folder(path.parent) as folder:
            draft = folder / f".draft{path.suffix}"
            draft.touch(0o600)
            yield draft
            _sync(draft)
            with suppress(FileNotFoundError, PermissionError):
                old = path.stat()
                if old.st_uid == os.geteuid():  # Another user may have put it there, to be given what we write.
                    os.chown(draft, -1, old.st_gid)
                    draft.chmod(old.st_mode & 0o777)
            draft.replace(path)
        _sync(path.parent)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {os.strerror(error.errno) if error.errno else error}.") from None


@contextmanager
def _draft_folder(parent: Path) -> Iterator[Path]:
    """Make a hidden folder for a draft and the files that SQLite puts beside one. It is locked while it is in use."""
    _remove_abandoned_drafts(parent)
    folder = parent / f"{_DRAFT_PREFIX}{uuid4().hex}"
    remove = partial(shutil.rmtree, folder, ignore_errors=True)
    with _before_termination(remove), ExitStack() as cleanup:
        cleanup.callback(remove)
        folder.mkdir(0o700)
        descriptor = os.open(folder, os.O_RDONLY)
        cleanup.callback(os.close, descriptor)
        with suppress(OSError):  # Where a folder cannot be locked, nobody can lock it to remove it either.
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield folder


def _remove_abandoned_drafts(parent: Path) -> None:
    """Remove what killed processes of this user have left. An empty folder may be about to be locked."""
    for folder in parent.glob(f"{_DRAFT_PREFIX}*"):
        with suppress(OSError), ExitStack() as cleanup:
            descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
            cleanup.callback(os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if os.fstat(descriptor).st_uid == os.geteuid() and any(folder.iterdir()):
                shutil.rmtree(folder)


@contextmanager
def _before_termination(action: Callable[[], None]) -> Iterator[None]:
    """Do `action` if a signal ends the process, which it then still does. A program's own handlers are left alone."""

    def handle(number: int, _: object) -> None:
        action()
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)
        os._exit(128 + number)  # The first process of a container is not ended by a signal.

    with ExitStack() as handlers:
        for number in (signal.SIGTERM, signal.SIGHUP):
            if current_thread() is main_thread() and signal.getsignal(number) == signal.SIG_DFL:
                handlers.callback(signal.signal, number, signal.signal(number, handle))
        yield


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def write_frames(
    path: Path,
    frames: Iterable[pl.DataFrame],
    schema: Mapping[str, pl.DataType],
    metadata: str = "",
    attachments: Mapping[str, str] | None = None,
) -> None:
    """Write the frames. CSV and Parquet need this schema of all; only Parquet keeps `metadata` and `attachments`."""
    name, empty = output_format(path), pl.DataFrame(schema=schema)
    with replacing(path) as draft:
        if name == "parquet":
            _write_parquet(draft, frames, empty, {METADATA_KEY: metadata, **(attachments or {})} if metadata else {})
            return
        with xopen(draft, "wb", threads=0) as file:
            if name == "jsonl":
                _write_each(frames, lambda frame: file.write(_textual(frame, nested=False).write_ndjson().encode()))
            else:
                write_delimited(file, frames, empty, "\t" if name == "tsv" else ",")


def _write_parquet(path: Path, frames: Iterable[pl.DataFrame], empty: pl.DataFrame, metadata: dict[str, str]) -> None:
    import pyarrow.parquet as pq

    schema = empty.to_arrow().schema
    texts = [name for name, dtype in empty.schema.items() if dtype == pl.String]
    codec = "zstd" if metadata else "snappy"  # An export is for keeping. On computed numbers zstd is slow for little.
    with pq.ParquetWriter(path, schema, compression=codec, use_dictionary=texts, write_page_checksum=True) as writer:
        _write_each(frames, lambda frame: writer.write_table(frame.to_arrow()))
        if metadata:
            writer.add_key_value_metadata(metadata)


def write_delimited(file: IO[bytes], frames: Iterable[pl.DataFrame], empty: pl.DataFrame, separator: str) -> None:
    """Write CSV under the header of the `empty` frame, so that no spreadsheet takes any of it for a formula."""
    header = pl.DataFrame(schema=dict.fromkeys(guarded(pl.Series(empty.columns)), pl.String))
    file.write(header.write_csv(separator=separator).encode())

    def write(frame: pl.DataFrame) -> None:
        columns = [guarded(column) if column.dtype == pl.String else column for column in _textual(frame, nested=True)]
        file.write(pl.DataFrame(columns).write_csv(separator=separator, include_header=False).encode())

    _write_each(frames, write)


def _write_each(frames: Iterable[pl.DataFrame], write: Callable[[pl.DataFrame], object]) -> None:
    """Write each frame on another thread, while this one makes the next."""
    with ThreadPoolExecutor(1) as writer:
        writing: Future[object] = writer.submit(lambda: None)
        for frame in frames:
            writing.result()
            writing = writer.submit(write, frame)
        writing.result()


def _textual(frame: pl.DataFrame, nested: bool) -> pl.DataFrame:
    """Put text for the values that the format would lose or misspell, which may include the `nested` ones."""

    def plain(column: pl.Series) -> bool:
        if column.dtype == pl.Float64:
            return not column.alias("").is_infinite().any()
        if column.dtype.is_nested():
            return not nested
        return column.dtype in (pl.String, pl.Boolean) or column.dtype.is_integer()

    return frame.with_columns(written(column) for column in frame if not plain(column))
