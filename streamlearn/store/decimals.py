"""Numbers of few decimals as small integers, which give back the same bits from a half to an eighth of the bytes.

Writing the log is what bounds a feed, and most numbers were typed or printed with few decimals.
"""

from collections.abc import Mapping

import numpy as np
import polars as pl

from streamlearn.numerics import Floats

FEWEST_ROWS = 2048  # Shorter columns are not worth the look.

_SCALES = np.array([float(10**digits) for digits in range(16)])
_SAMPLE = 32


def packed(frame: pl.DataFrame) -> tuple[pl.DataFrame, dict[str, int]]:
    """Return the frame with integers for the float columns that allow it, and the decimals of each of those."""
    if len(frame) < FEWEST_ROWS:
        return frame, {}
    with np.errstate(all="ignore"):
        columns = [_packed(column) if column.dtype == pl.Float64 else (column, None) for column in frame]
    decimals = {column.name: digits for column, digits in columns if digits is not None}
    return pl.DataFrame([column for column, _ in columns]), decimals


def unpacked(frame: pl.DataFrame, decimals: Mapping[str, int]) -> pl.DataFrame:
    """
    >>> unpacked(pl.DataFrame({"x": [1234, None, -5]}), {"x": 2})["x"].to_list()
    [12.34, None, -0.05]
    """

    def floats(column: pl.Series) -> pl.Series:
        values = column.to_numpy() / _SCALES[decimals[column.name]]
        return pl.Series(column.name, values, nan_to_null=column.has_nulls())

    return (
        pl.DataFrame([floats(column) if column.name in decimals else column for column in frame]) if decimals else frame
    )


def _packed(column: pl.Series) -> tuple[pl.Series, int | None]:
    """Pack one column, if possible.

    A sample suggests the decimals, and then every value is tried. Those that fail are the next sample.
    """
    values = (column.fill_null(0.0) if column.has_nulls() else column).to_numpy()
    sample, digits = values[:_SAMPLE], -1
    while len(enough := np.flatnonzero(_survive(sample, _SCALES[digits + 1 :, np.newaxis])[1].all(axis=1))):
        digits += 1 + int(enough[0])
        whole, survive = _survive(values, _SCALES[digits])
        if survive.all():
            integers = pl.Series(column.name, whole.astype(_narrowest(whole), copy=False))
            return integers.set(column.is_null(), None) if column.has_nulls() else integers, digits
        sample = values[~survive][:_SAMPLE]
    return column, None


def _survive(values: Floats, scale: Floats) -> tuple[np.ndarray, np.ndarray]:
    """Return the values as whole numbers, and which come back to the bit. Those too large do not, nor does −0."""
    scaled = values * scale
    whole = np.rint(scaled, out=scaled).astype(np.int32)
    return whole, np.divide(whole, scale, out=scaled).view(np.int64) == values.view(np.int64)


def _narrowest(whole: np.ndarray) -> np.dtype:
    return np.min_scalar_type(min(int(whole.min()), -1 - int(whole.max())))
