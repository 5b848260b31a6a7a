"""Double-double arithmetic: a number is the unevaluated sum of two float64s, which holds about 32 digits.

Only + − × ÷ and the fused multiply-add are used. IEEE 754 fixes their rounding, so every machine gets the same bits.
The formulas serve lone numbers and lanes alike; those without a product also serve numpy arrays.
"""

from typing import Any

from numpy import uint64

from streamlearn.numerics import Floats
from streamlearn.numerics.jit import inline
from streamlearn.numerics.lanes import WIDE, fma, fms, load, spread, spread_wide, store

Pair = tuple[Any, Any]


@inline
def two_sum(a: Any, b: Any) -> Pair:
    """a + b rounded, and the exact error of that rounding (Knuth).

    >>> two_sum(1e20, 1.0)
    (1e+20, 1.0)
    """
    total = a + b
    from_b = total - a
    return total, (a - (total - from_b)) + (b - from_b)


@inline
def add(a: Pair, b: Pair) -> Pair:
    """a + b.

    >>> add((1e20, 1.0), (-1e20, 0.5))
    (1.5, 0.0)
    """
    total, error = two_sum(a[0], b[0])
    error = error + (a[1] + b[1])
    high = total + error
    return high, error - (high - total)


@inline
def _product(a: Pair, b: Pair) -> Pair:
    high = a[0] * b[0]
    return high, fma(a[1], b[0], fma(a[0], b[1], fms(a[0], b[0], high)))


@inline
def multiply(a: Pair, b: Pair) -> Pair:
    high, low = _product(a, b)
    return two_sum(high, low)


@inline
def divide(a: Pair, b: Pair) -> Pair:
    first = a[0] / b[0]
    return two_sum(first, add(a, _product((-first, 0.0), b))[0] / b[0])


@inline
def entry(matrix: Floats, row: int, column: int) -> Pair:
    i, j = uint64(row), uint64(column)  # Unsigned, or numba would test each for counting from the end
    return matrix[i, 0, j], matrix[i, 1, j]


@inline
def put(matrix: Floats, row: int, column: int, value: Pair) -> None:
    i, j = uint64(row), uint64(column)
    matrix[i, 0, j], matrix[i, 1, j] = value


@inline
def _entries(matrix: Floats, row: int, column: int, like: Any) -> Pair:
    return load(matrix, row, 0, column, like), load(matrix, row, 1, column, like)


@inline
def _put_entries(matrix: Floats, row: int, column: int, value: Pair) -> None:
    store(matrix, row, 0, column, value[0])
    store(matrix, row, 1, column, value[1])


@inline
def narrow(a: Pair) -> Pair:
    return spread(a[0]), spread(a[1])


@inline
def wide(a: Pair) -> Pair:
    return spread_wide(a[0]), spread_wide(a[1])


@inline
def add_product(target: Floats, row: int, column: int, a: Pair, b: Pair) -> None:
    """target[row, column] += a·b, and likewise for the columns after it if these are lanes."""
    _put_entries(target, row, column, add(_entries(target, row, column, a[0]), _product(a, b)))


@inline
def add_lanes(target: Floats, row: int, column: int, a: Pair, source: Floats, other: int, start: int) -> None:
    """target[row, column + j] += a·source[other, start + j] for each lane j of a."""
    add_product(target, row, column, a, _entries(source, other, start, a[0]))


@inline
def add_scaled(
    target: Floats, row: int, offset: int, a: Pair, source: Floats, other: int, start: int, stop: int
) -> None:
    """target[row, offset + j] += a·source[other, j] for start ≤ j < stop."""
    j = start
    while j + WIDE <= stop:
        add_lanes(target, row, offset + j, wide(a), source, other, j)
        j += WIDE
    while j < stop:
        add_lanes(target, row, offset + j, a, source, other, j)
        j += 1


@inline
def _mix_lanes(first: Floats, row: int, second: Floats, other: int, column: int, a: Pair, b: Pair, c: Pair) -> None:
    u, v = _entries(first, row, column, a[0]), _entries(second, other, column, a[0])
    _put_entries(first, row, column, add(_product(a, u), _product(b, v)))
    _put_entries(second, other, column, add(v, _product(c, u)))


@inline
def mix(first: Floats, row: int, second: Floats, other: int, start: int, a: Pair, b: Pair, c: Pair) -> None:
    """(u, v) = (a·u + b·v, v + c·u) for the rows u = first[row] and v = second[other], from column `start` on."""
    j, stop = start, first.shape[2]
    while j + WIDE <= stop:
        _mix_lanes(first, row, second, other, j, wide(a), wide(b), wide(c))
        j += WIDE
    while j < stop:
        _mix_lanes(first, row, second, other, j, a, b, c)
        j += 1
