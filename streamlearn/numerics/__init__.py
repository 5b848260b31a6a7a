"""Compensated arithmetic and the compiled kernels.

This module is light. Its submodules import numba, which takes a third of a second, so callers import them late.

A double-double matrix is a float64 array of shape (rows, 2, columns): `m[:, 0] + m[:, 1]` is its value, and
`m[:, 0]` is that value rounded to float64. A stack of them has one more axis in front, with a matrix for each key.
"""

from functools import cache, lru_cache
from importlib import import_module
from math import isqrt
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Mask = NDArray[np.bool_]

LANES = 4  # How many numbers one instruction updates. Results do not depend on it.


@lru_cache(maxsize=64)
def row_starts(size: int) -> Ints:
    """Where each row of a lower triangle starts in a flat array, and where the last ends.

    Rows are padded to whole lanes. A larger triangle extends a smaller one, so growing moves nothing.

    >>> row_starts(6).tolist()
    [0, 4, 8, 12, 16, 24, 32]
    """
    return np.concatenate([[0], np.cumsum((np.arange(size) // LANES + 1) * LANES)]).astype(np.int64)


def cells(columns: Ints) -> Ints:
    """The flat places of the lower triangle of the symmetric submatrix with these columns, row by row.

    >>> cells(np.array([0, 2, 1])).tolist()
    [0, 8, 10, 4, 9, 5]
    """
    i, j = (columns[index] for index in _triangle(len(columns)))
    return row_starts(int(columns.max()) + 1)[np.maximum(i, j)] + np.minimum(i, j)


def widened(matrix: Floats) -> Floats:
    """A float64 matrix, or a stack of them, in double-double."""
    wide = np.zeros((*matrix.shape[:-1], 2, matrix.shape[-1]))
    wide[..., 0, :] = matrix
    return wide


def transposed(matrix: Floats) -> Floats:
    return np.ascontiguousarray(matrix.swapaxes(-1, -3))


def identity(size: int, *keys: int) -> Floats:
    """One matrix, or a stack for so many `keys`."""
    matrix = np.zeros((*keys, 2 * size * size))
    matrix[..., :: 2 * size + 1] = 1.0
    return matrix.reshape(*keys, size, 2, size)


def symmetric(triangle: Floats) -> Floats:
    """The double-double matrix whose lower triangle, row by row, is `triangle` of shape (2, cells); or a stack."""
    *keys, _, count = triangle.shape
    return triangle.reshape(*keys, 2 * count).take(_mirror(isqrt(2 * count)), axis=-1)


@lru_cache(maxsize=4)
def _mirror(size: int) -> Ints:
    i, j = _triangle(size)
    places = np.empty((size, 2, size), np.int64)
    places[i, :, j] = places[j, :, i] = np.arange(2 * len(i)).reshape(2, -1).T
    return places


@lru_cache(maxsize=4)
def _triangle(size: int) -> tuple[Ints, Ints]:
    return np.tril_indices(size)


@cache
def kernels(name: str) -> Any:
    """Import a submodule on first use. An `import` statement in a function would cost a microsecond a call."""
    return import_module(f"streamlearn.numerics.{name}")
