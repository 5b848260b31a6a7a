"""Frames as stored bytes: uncompressed Arrow IPC in its stream form, or Parquet."""

import io
from collections.abc import Callable

import polars as pl

# A newer polars then writes what an older one reads. And unlike string views, the bytes hold no text of other rows.
_COMPATIBILITY = pl.CompatLevel.oldest()
_OFFSET_BYTES, _HEADER_BYTES = 8, 2**14


def to_arrow(frame: pl.DataFrame) -> bytes:
    size = int(frame.estimated_size()) + _OFFSET_BYTES * frame.height * frame.dtypes.count(pl.String())
    buffer = io.BytesIO(bytes(size + _HEADER_BYTES))  # To let it grow would take longer than to fill it.
    if frame.width:
        frame.write_ipc_stream(buffer, compression="uncompressed", compat_level=_COMPATIBILITY)
    buffer.truncate()
    return buffer.getvalue()


def from_arrow(data: bytes, wanted: Callable[[str], bool] | None = None) -> pl.DataFrame:
    """Return the frame, or only the columns whose names are `wanted`."""
    if not data or wanted is None:
        return pl.read_ipc_stream(data) if data else pl.DataFrame()
    import pyarrow as pa

    places = [place for place, name in enumerate(pa.ipc.open_stream(data).schema.names) if wanted(name)]
    return pl.read_ipc_stream(data, columns=places) if places else pl.DataFrame()


def to_parquet(frame: pl.DataFrame) -> bytes:
    """Compress a frame. The bytes hold its values and nothing else."""
    buffer = io.BytesIO()
    if frame.width:
        frame.write_parquet(buffer, compression="zstd", statistics=False)
    return buffer.getvalue()


def from_parquet(data: bytes, wanted: Callable[[str], bool] | None = None) -> pl.DataFrame:
    """Return the frame, or only the columns whose names are `wanted`."""
    if not data or wanted is None:
        return pl.read_parquet(data) if data else pl.DataFrame()
    places = [place for place, name in enumerate(pl.read_parquet_schema(data)) if wanted(name)]
    return pl.read_parquet(data, columns=places) if places else pl.DataFrame()
