"""Reads Parquet, Arrow and data frames as records."""

import io
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import IO, Any

import numpy as np
import polars as pl

from streamlearn.errors import InputError
from streamlearn.model.conventions import RULES
from streamlearn.model.frames import from_frame
from streamlearn.model.values import as_written, written
from streamlearn.sources.records import Records

_CELLS_AT_ONCE = 2**19
_BYTES_AT_ONCE = 6 * 2**20
_THREADED_COLUMNS = 16  # Threads would take a feed of many more past 600 MB.
_LZ4_MARK, _ZSTD_MARK = 0x184D2204, 0xFD2FB528


@contextmanager
def table_errors(source: str) -> Iterator[None]:
    """Turn the errors of pyarrow and polars into messages that name the source."""
    import pyarrow as pa

    try:
        yield
    except (pa.ArrowException, pl.exceptions.PolarsError, OSError) as error:
        raise InputError(f"Cannot read {source} as a table: {str(error).splitlines()[0].rstrip('.')}.") from None


def _footer(file: IO[bytes], source: str) -> Any:
    import pyarrow.parquet as pq

    with table_errors(source):
        return pq.read_metadata(file)


def parquet_metadata(file: IO[bytes], source: str) -> dict[bytes, bytes]:
    return _footer(file, source).metadata or {}


def group_rows(file: IO[bytes], source: str) -> list[int]:
    """Return how many rows each of a Parquet file's row groups holds."""
    metadata = _footer(file, source)
    return [metadata.row_group(group).num_rows for group in range(metadata.num_row_groups)]


def parquet_frames(
    file: IO[bytes], source: str, groups: range | None = None, rules: int = RULES
) -> Iterator[pl.DataFrame]:
    """Yield the rows of some or all of a Parquet file's row groups, in frames of a bounded size."""
    import pyarrow.parquet as pq

    with table_errors(source):
        parquet = pq.ParquetFile(
            file,
            buffer_size=2**19,  # Each column has one.
            pre_buffer=False,
            page_checksum_verification=True,
            coerce_int96_timestamp_unit="us" if rules >= 2 else "ns",  # Nanoseconds wrap around after the year 2262.
        )
        for group in range(parquet.num_row_groups) if groups is None else groups:
            size = parquet.metadata.row_group(group)
            rows = min(
                _CELLS_AT_ONCE // (size.num_columns or 1), _BYTES_AT_ONCE * size.num_rows // (size.total_byte_size or 1)
            )
            is_narrow = size.num_columns <= _THREADED_COLUMNS
            yield from map(from_frame, parquet.iter_batches(max(rows, 1), row_groups=[group], use_threads=is_narrow))


def arrow_frames(file: IO[bytes], source: str) -> Iterator[pl.DataFrame]:
    import pyarrow as pa

    with table_errors(source):
        is_file = file.read(6) == b"ARROW1"
        file.seek(0)
        reader: Any = pa.ipc.open_file(file) if is_file else pa.ipc.open_stream(file)
        batches = map(reader.get_batch, range(reader.num_record_batches)) if is_file else reader
        for batch in batches:
            batch.validate(full=True)
            yield from_frame(batch)


def unpacked_bytes(table: str, source: str, data: bytes) -> int:
    """Return the size that a table's compressed parts declare, which is what reading them would allocate."""
    if table == "parquet":
        metadata = _footer(io.BytesIO(data), source)
        return sum(metadata.row_group(group).total_byte_size for group in range(metadata.num_row_groups))
    # Each packed Arrow buffer follows its length. A mark among plain values follows no length that could be allocated.
    words = np.frombuffer(data, "<u8", len(data) // 8)
    marks = words[1:].astype(np.uint32)
    sizes = words[:-1][(marks == _LZ4_MARK) | (marks == _ZSTD_MARK)]
    return sum(sizes[sizes < 2**40].tolist())


def from_frames(
    frames: Iterable[pl.DataFrame], skip: int = 0, block_bytes: int | None = None, first: int = 0
) -> Iterator[Records]:
    """Yield the rows after the first `skip`, in runs of a good size for one commit. `first` rows precede the frames."""
    for frame in _regrouped(frames, _BYTES_AT_ONCE / (block_bytes or _BYTES_AT_ONCE)):
        if first + len(frame) > skip:
            yield _records(frame.slice(max(skip - first, 0)), max(skip, first) + 1)
        first += len(frame)


def _regrouped(frames: Iterable[pl.DataFrame], scale: float) -> Iterator[pl.DataFrame]:
    """Cut large frames and join small ones, so that `scale` times the weight of each is near 1."""
    held: list[pl.DataFrame] = []
    size = 0.0
    for frame in frames:
        pieces = int(scale * _weight(frame)) + 1
        slices = frame.iter_slices(len(frame) // pieces + 1) if pieces > 2 else [frame]
        for piece in slices:
            held.append(piece)
            size += scale * _weight(piece)
            if size >= 0.5:
                yield pl.concat(held, rechunk=True)
                held, size = [], 0.0
    if held:
        yield pl.concat(held, rechunk=True)


def _weight(frame: pl.DataFrame) -> float:
    """Return how many commits of a good size a frame would fill."""
    return max(frame.height * frame.width / _CELLS_AT_ONCE, frame.estimated_size() / _BYTES_AT_ONCE)


def _records(frame: pl.DataFrame, first: int) -> Records:
    def locate(rows: Sequence[int]) -> Iterator[tuple[int, bytes]]:
        chosen = frame[list(rows)]
        chosen = chosen.with_columns(written(column) for column in chosen if column.dtype in (pl.Datetime, pl.Date))
        texts = (str(as_written(row)).encode() for row in chosen.iter_rows(named=True))
        return zip((first + row for row in rows), texts, strict=True)

    return Records(frame, {}, locate, tabular=True)
