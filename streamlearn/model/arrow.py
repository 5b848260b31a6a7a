"""Frames as stored bytes: uncompressed Arrow IPC files."""

import io

import polars as pl

# Pinned, so that a newer polars keeps writing what an older one reads. Level 1 has string views.
_COMPATIBILITY = pl.CompatLevel._with_version(1)


def to_arrow(frame: pl.DataFrame) -> bytes:
    if not frame.width:
        return b""
    buffer = io.BytesIO()
    frame.write_ipc(buffer, compression="uncompressed", compat_level=_COMPATIBILITY)
    return buffer.getvalue()


def from_arrow(data: bytes) -> pl.DataFrame:
    return pl.read_ipc(data) if data else pl.DataFrame()
