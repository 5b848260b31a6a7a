"""Linear algebra in double-double: the factorisation A = Uᵀ D U with U unit upper triangular.

These functions serve the kernels of the families, for one key at a time. D has the shape (1, 2, size).
"""

import numpy as np

from streamlearn.numerics import Floats, Ints
from streamlearn.numerics.double import Pair, add, add_scaled, divide, entry, mix, multiply, put
from streamlearn.numerics.jit import called, inline

DEPENDENT = 1e-13  # Inputs are float64, so a column that follows others this closely may do so exactly.
_ROUNDING = 2.0**-105  # The most that one term can add to a sum's relative error


@inline
def triangle_entry(sums: Floats, key: int, i: int, j: int, faded: float) -> Pair:
    """Give one cell of a key's lower triangle, or 0 if the squares of either column have faded below `faded`."""
    i, j = max(i, j), min(i, j)
    if faded and min(sums[key, 0, i * (i + 3) >> 1], sums[key, 0, j * (j + 3) >> 1]) < faded:
        return 0.0, 0.0
    return entry(sums, key, (i * (i + 1) >> 1) + j)


@inline
def load_gram(sums: Floats, key: int, picked: Ints, faded: float, gram: Floats, copy: Floats) -> None:
    """Fill two matrices with the `picked` columns of a key's sums. Column −1 is all zeros."""
    for i in range(len(picked)):
        for j in range(i + 1):
            value = (
                triangle_entry(sums, key, picked[i], picked[j], faded) if min(picked[i], picked[j]) >= 0 else (0.0, 0.0)
            )
            put(gram, i, j, value)
            put(gram, j, i, value)
            put(copy, j, i, value)


@inline
def set_identity(rows: Floats) -> None:
    for i in range(len(rows)):
        for j in range(rows.shape[2]):
            put(rows, i, j, (0.0, 0.0))
        rows[i, 0, i] = 1.0


@inline
def eliminate(a: Floats, pivots: Floats, terms: int, work: Floats) -> None:
    """Turn the upper triangle of a positive semidefinite matrix, whose entries are sums of so many `terms`, into U.

    A pivot that their rounding could account for is set to zero. Errors reach pivot j through row j of U⁻ᵀ, so a
    rough copy of that inverse is kept alongside. The test does not depend on the columns' units.
    """
    tolerance = _ROUNDING * (32 + terms)
    size = len(a)
    sizes, inverse = work[size], work
    for j in range(size):
        sizes[j] = np.sqrt(a[j, 0, j])
        for k in range(j + 1):
            inverse[j, k] = j == k
    for j in range(size):
        reach = sizes[j]
        for k in range(j):
            reach += abs(inverse[j, k]) * sizes[k]
            put(a, j, k, (0.0, 0.0))
        pivot = entry(a, j, j)
        live = pivot[0] > tolerance * reach * reach
        put(pivots, 0, j, pivot if live else (0.0, 0.0))
        put(a, j, j, (1.0, 0.0))
        for i in range(j + 1, size):
            ratio = divide(entry(a, j, i), pivot) if live else (0.0, 0.0)
            if ratio[0] != 0:
                add_scaled(a, i, 0, (-ratio[0], -ratio[1]), a, j, i, size)
                for k in range(j + 1):
                    inverse[i, k] -= ratio[0] * inverse[j, k]
            put(a, j, i, ratio)


@called
def rotate(upper: Floats, pivots: Floats, rows: Floats, weights: Floats, floors: Floats) -> None:
    """Make U and D the factors of A + Σ w·zzᵀ over the `rows`. `weights` is laid out as D is, and is used up.

    These are Givens rotations without square roots (Gentleman). They never form zzᵀ, so a huge row does not swamp A,
    and a tiny one is not lost in it. A zero pivot stays zero unless it would pass its floor, and an infinite one stays.
    Each z becomes z·U⁻¹ for U as it was. Taking all rows through one column lets their divisions overlap.
    """
    for j in range(len(upper)):
        for row in range(len(rows)):
            x, old, weight = entry(rows, row, j), entry(pivots, 0, j), entry(weights, 0, row)
            if x[0] == 0:
                continue
            weighted = multiply(weight, x)
            gain = multiply(weighted, x)
            if gain[0] == 0 or (old[0] == 0 and gain[0] <= floors[j]):
                continue
            kept, taken = (1.0, 0.0), (0.0, 0.0)
            if old[0] < np.inf:
                new = add(old, gain)
                kept, taken = divide(old, new), divide(weighted, new)
                put(pivots, 0, j, new)
            mix(upper, j, rows, row, j + 1, kept, taken, (-x[0], -x[1]))
            put(weights, 0, row, multiply(weight, kept))


@called
def solve(upper: Floats, rows: Floats) -> None:
    """Turn each row z into z·U⁻¹."""
    for j in range(len(upper)):
        for row in range(len(rows)):
            y = entry(rows, row, j)
            if y[0] != 0:
                add_scaled(rows, row, 0, (-y[0], -y[1]), upper, j, j + 1, len(upper))


@inline
def fill_digits(upper: Floats, pivots: Floats, sizes: Floats, terms: int, rows: Floats, shares: Floats) -> float:
    """Give the digits of sums of so many `terms`. About that many + log10(shares[j]) of pivot j survive their rounding.

    `sizes` holds the roots of the columns' sums of squares. The share of a zero pivot is infinite.
    """
    set_identity(rows)
    solve(upper, rows)
    for j in range(len(upper)):
        reach = 0.0
        for i in range(j + 1):
            reach += sizes[i] * abs(rows[i, 0, j])
        shares[j] = pivots[0, 0, j] / (reach * reach) if pivots[0, 0, j] > 0 and reach > 0 else np.inf
    return min(30.0, 31 - np.log10(terms + 1) / 2)


@inline
def smallest_size(sums: Floats, origins: Floats, key: int, linear: Ints) -> float:
    """Give a lower bound on the size of any variable that is not all zeros, or 1 if that is less."""
    smallest = 1.0
    for variable in range(len(linear)):
        squares = sums[key, 0, linear[variable] * (linear[variable] + 3) >> 1]
        size = max(abs(origins[key, variable]), np.sqrt(squares / sums[key, 0, 0]))
        if size > 0:
            smallest = min(smallest, size)
        elif sums[key, 0, linear[variable] * (linear[variable] + 1) >> 1] != 0:  # Its squares have underflowed.
            smallest = 0.0
    return smallest
