"""Frames as stored bytes: uncompressed Arrow IPC.

polars handles IPC's stream form at a thirtieth of the fixed cost, and its file form with fewer copies.
"""

import io

import polars as pl

# Pinned, so that a newer polars keeps writing what an older one reads. Level 1 has string views. Only a private
# method names it; the oldest level is as safe, and slower.
_COMPATIBILITY = getattr(pl.CompatLevel, "_with_version", lambda _: pl.CompatLevel.oldest())(1)
_SMALL_CELLS = 2**15


def to_arrow(frame: pl.DataFrame) -> bytes:
    buffer = io.BytesIO()
    if frame.width:
        write = frame.write_ipc_stream if frame.height * frame.width < _SMALL_CELLS else frame.write_ipc
        write(buffer, compression="uncompressed", compat_level=_COMPATIBILITY)
    return buffer.getvalue()


def from_arrow(data: bytes) -> pl.DataFrame:
    read = pl.read_ipc if data.startswith(b"ARROW1") else pl.read_ipc_stream
    return read(data) if data else pl.DataFrame()
