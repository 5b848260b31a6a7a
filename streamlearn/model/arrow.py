"""Frames as stored bytes: uncompressed Arrow IPC in its stream form, or Parquet."""

import io

import numpy as np
import polars as pl

_COMPATIBILITY = pl.CompatLevel.oldest()  # So a newer polars keeps writing what an older one reads.
_INLINE_BYTES = 12  # A view holds a text of up to this length itself, and points into a buffer for a longer one.


def to_arrow(frame: pl.DataFrame) -> bytes:
    buffer = io.BytesIO()
    if frame.width:
        frame.write_ipc_stream(buffer, compression="uncompressed", compat_level=_COMPATIBILITY)
    return buffer.getvalue()


def from_arrow(data: bytes) -> pl.DataFrame:
    return pl.read_ipc_stream(data) if data else pl.DataFrame()


def has_spare_text(data: bytes) -> bool:
    """Tell whether Arrow bytes hold text that is in none of their rows.

    Format 1 wrote texts as views, for which a slice or a filter keeps whole buffers.
    """
    import pyarrow as pa

    columns = [column for batch in pa.ipc.open_stream(data) for column in batch.columns] if data else []
    while columns:
        column = columns.pop()
        if pa.types.is_struct(column.type):
            columns += [column.field(place) for place in range(column.type.num_fields)]
        elif pa.types.is_nested(column.type):
            columns.append(column.values)
        elif column.type in (pa.string_view(), pa.binary_view()):
            _, views, *buffers = column.buffers()
            lengths = np.frombuffer(views, "<i4")[: 4 * len(column) : 4]
            if sum(map(len, buffers)) != lengths[lengths > _INLINE_BYTES].sum():
                return True
    return False


def to_parquet(frame: pl.DataFrame) -> bytes:
    """Compress a frame. The bytes hold its values and nothing else."""
    buffer = io.BytesIO()
    if frame.width:
        frame.write_parquet(buffer, compression="zstd", statistics=False)
    return buffer.getvalue()


def from_parquet(data: bytes) -> pl.DataFrame:
    return pl.read_parquet(data) if data else pl.DataFrame()
