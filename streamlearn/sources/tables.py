"""Parquet, Arrow and data frames."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import IO, Any

import polars as pl

from streamlearn.errors import InputError
from streamlearn.model.values import as_written
from streamlearn.sources.records import Records

_CELLS_AT_ONCE = 2**19
_BYTES_AT_ONCE = 2**23


@contextmanager
def table_errors(source: str) -> Iterator[None]:
    import pyarrow as pa

    try:
        yield
    except (pa.ArrowException, pl.exceptions.PolarsError, OSError) as error:
        raise InputError(f"Cannot read {source} as a table: {str(error).splitlines()[0].rstrip('.')}.") from None


def parquet_frames(file: IO[bytes], source: str) -> Iterator[pl.DataFrame]:
    import pyarrow.parquet as pq

    with table_errors(source):
        parquet = pq.ParquetFile(file, buffer_size=2**20, pre_buffer=False, page_checksum_verification=True)
        for group in range(parquet.num_row_groups):
            size = parquet.metadata.row_group(group)
            rows = min(
                _CELLS_AT_ONCE // (size.num_columns or 1), _BYTES_AT_ONCE * size.num_rows // (size.total_byte_size or 1)
            )
            yield from map(pl.DataFrame, parquet.iter_batches(max(rows, 1), row_groups=[group]))


def arrow_frames(file: IO[bytes], source: str) -> Iterator[pl.DataFrame]:
    import pyarrow as pa

    with table_errors(source):
        is_file = file.read(6) == b"ARROW1"
        file.seek(0)
        reader: Any = pa.ipc.open_file(file) if is_file else pa.ipc.open_stream(file)
        for batch in map(reader.get_batch, range(reader.num_record_batches)) if is_file else reader:
            batch.validate(full=True)
            yield pl.DataFrame(batch)


def from_frames(frames: Iterable[pl.DataFrame], skip: int = 0) -> Iterator[Records]:
    """The rows after the first `skip`, in runs of a good size for one commit."""
    first = 0
    for frame in _regrouped(frames):
        if first + len(frame) > skip:
            yield _records(frame.slice(max(skip - first, 0)), max(skip, first) + 1)
        first += len(frame)


def _regrouped(frames: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    held: list[pl.DataFrame] = []
    size = 0.0
    for frame in frames:
        pieces = int(_weight(frame)) + 1
        for piece in frame.iter_slices(len(frame) // pieces + 1) if pieces > 2 else [frame]:
            held.append(piece)
            size += _weight(piece)
            if size >= 0.5:
                yield pl.concat(held, rechunk=True)
                held, size = [], 0.0
    if held:
        yield pl.concat(held, rechunk=True)


def _weight(frame: pl.DataFrame) -> float:
    return max(frame.height * frame.width / _CELLS_AT_ONCE, frame.estimated_size() / _BYTES_AT_ONCE)


def _records(frame: pl.DataFrame, first: int) -> Records:
    def locate(rows: Sequence[int]) -> Iterator[tuple[int, bytes]]:
        texts = (str(as_written(row)).encode() for row in frame[list(rows)].iter_rows(named=True))
        return zip((first + row for row in rows), texts, strict=True)

    return Records(frame, {}, locate)
