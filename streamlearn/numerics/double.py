"""Double-double arithmetic: a number is the unevaluated sum of two float64s, which holds about 32 digits.

Only + − × ÷ and the fused multiply-add are used. IEEE 754 fixes their rounding, so every machine gets the same bits.
The formulas serve lone numbers and lanes alike; those without a product also serve numpy arrays.
"""

from typing import Any

from numpy import uint64

from streamlearn.numerics import LANES, Floats
from streamlearn.numerics.jit import inline
from streamlearn.numerics.lanes import fma, fms, load, spread, store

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
def add_product(target: Floats, row: int, column: int, a: Pair, b: Pair) -> None:
    """target[row, column] += a·b."""
    put(target, row, column, add(entry(target, row, column), _product(a, b)))


@inline
def add_lanes(target: Floats, row: int, column: int, a: Pair, source: Floats, other: int, start: int) -> None:
    """target[row, column + j] += a·source[other, start + j] for 0 ≤ j < LANES."""
    old = load(target, row, 0, column), load(target, row, 1, column)
    b = load(source, other, 0, start), load(source, other, 1, start)
    high, low = add(old, _product((spread(a[0]), spread(a[1])), b))
    store(target, row, 0, column, high)
    store(target, row, 1, column, low)


@inline
def add_scaled(
    target: Floats, row: int, offset: int, a: Pair, source: Floats, other: int, start: int, stop: int
) -> None:
    """target[row, offset + j] += a·source[other, j] for start ≤ j < stop."""
    j = start
    while j + LANES <= stop:
        add_lanes(target, row, offset + j, a, source, other, j)
        j += LANES
    while j < stop:
        add_product(target, row, offset + j, a, entry(source, other, j))
        j += 1
