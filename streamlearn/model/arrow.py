"""Frames as stored bytes: uncompressed Arrow IPC, in its stream form."""

import io

import polars as pl

_COMPATIBILITY = pl.CompatLevel.oldest()  # So a newer polars keeps writing what an older one reads.


def to_arrow(frame: pl.DataFrame) -> bytes:
    buffer = io.BytesIO()
    if frame.width:
        frame.write_ipc_stream(buffer, compression="uncompressed", compat_level=_COMPATIBILITY)
    return buffer.getvalue()


def from_arrow(data: bytes) -> pl.DataFrame:
    return pl.read_ipc_stream(data) if data else pl.DataFrame()
