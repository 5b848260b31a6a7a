"""Linear algebra in double-double: the factorisation A = Uᵀ D U with U unit upper triangular.

Matrices come in stacks, one for each key. D has a row for each key, and so the shape (keys, 2, size).
"""

import numpy as np

from streamlearn.numerics import Floats, Ints, diagonals, identity
from streamlearn.numerics.double import Pair, add, add_scaled, divide, entry, mix, multiply, put
from streamlearn.numerics.jit import called, inline, kernel

DEPENDENT = 1e-13  # Inputs are float64, so a column that follows others this closely may do so exactly.
TRUSTED_DIGITS = 11
_ROUNDING = 2.0**-105  # The most that one term can add to a sum's relative error


@kernel
def _fill_squares(matrices: Floats, centres: Floats, squares: Floats) -> None:
    for key in range(len(matrices)):
        a = matrices[key]
        for j in range(len(a)):
            shift = -centres[key, j], 0.0
            total = add(entry(a, 0, j), multiply(shift, entry(a, 0, 0)))
            squares[key, j] = add(add(entry(a, j, j), multiply(shift, entry(a, 0, j))), multiply(shift, total))[0]


def squares_about(matrices: Floats, centres: Floats) -> Floats:
    """Σ w·(z[j] − centres[j])² for each column, given Σ w·zzᵀ for rows z that start with 1."""
    squares = np.empty(centres.shape)
    _fill_squares(matrices, centres, squares)
    return squares


@inline
def _eliminate(a: Floats, pivots: Floats, tolerance: float, work: Floats) -> None:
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


@kernel
def _eliminate_all(matrices: Floats, pivots: Floats, tolerances: Floats, work: Floats) -> None:
    for key in range(len(matrices)):
        _eliminate(matrices[key], pivots[key : key + 1], tolerances[key], work)


def factorise(matrices: Floats, terms: Ints) -> tuple[Floats, Floats]:
    """U and D for positive semidefinite matrices, each of sums of so many `terms`.

    A pivot that their rounding could account for is set to zero. Errors reach pivot j through row j of U⁻ᵀ, so a
    rough copy of that inverse is kept alongside. The test does not depend on the columns' units.

    >>> from streamlearn.numerics import widened
    >>> upper, pivots = factorise(widened(np.array([[[4.0, 2.0], [2.0, 1.0]]])), terms=np.array([1]))
    >>> upper[0, :, 0].tolist(), pivots[0, 0].tolist()
    ([[1.0, 0.5], [0.0, 1.0]], [4.0, 0.0])
    """
    size = matrices.shape[1]
    upper, pivots = matrices.copy(), np.empty((len(matrices), 2, size))
    _eliminate_all(upper, pivots, _ROUNDING * (32 + terms.astype(np.float64)), np.empty((size + 1, size)))
    return upper, pivots


@called
def rotate(upper: Floats, pivots: Floats, rows: Floats, row: int, weight: Pair, floors: Floats) -> None:
    """`add_rows` for the one row z, which becomes z·U⁻¹ for U as it was. An infinite pivot stays as it is."""
    for j in range(len(floors)):
        x, old = entry(rows, row, j), entry(pivots, 0, j)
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
        weight = multiply(weight, kept)


@inline
def solve(upper: Floats, rows: Floats, row: int) -> None:
    """Turn the row z into z·U⁻¹."""
    for j in range(len(upper)):
        y = entry(rows, row, j)
        if y[0] != 0:
            add_scaled(rows, row, 0, (-y[0], -y[1]), upper, j, j + 1, len(upper))


@kernel
def _rotate_all(upper: Floats, pivots: Floats, rows: Floats, weights: Floats, floors: Floats) -> None:
    for key in range(len(rows)):
        for row in range(rows.shape[1]):
            rotate(upper[key], pivots[key : key + 1], rows[key], row, entry(weights, key, row), floors[key])


def add_rows(upper: Floats, pivots: Floats, rows: Floats, weights: Floats, floors: Floats) -> None:
    """Make U and D the factors of A + Σ w·xxᵀ over each key's `rows`; `weights` is laid out as D is.

    These are Givens rotations without square roots (Gentleman). They never form xxᵀ, so a huge row does not swamp A,
    and a tiny one is not lost in it. A zero pivot stays zero unless it would pass its floor.
    """
    _rotate_all(upper, pivots, rows.copy(), weights.copy(), np.ascontiguousarray(floors))


@kernel
def _solve_all(upper: Floats, rows: Floats, keys: Ints) -> None:
    for item in range(len(rows)):
        for row in range(rows.shape[1]):
            solve(upper[keys[item]], rows[item], row)


def solved(upper: Floats, rows: Floats, keys: Ints) -> Floats:
    """Z·U⁻¹ for each matrix Z in the stack `rows`, with the U of its own one of `keys`."""
    rows = rows.copy()
    _solve_all(upper, rows, keys)
    return rows


def surviving_digits(matrices: Floats, terms: Ints, upper: Floats, pivots: Floats) -> Floats:
    """About how many digits of each pivot survive the rounding of the sums in `matrices`; infinite for a zero pivot."""
    inverse = solved(upper, identity(upper.shape[1], len(upper)), np.arange(len(upper)))
    reach = np.einsum("ki,kij->kj", np.sqrt(diagonals(matrices)), np.abs(inverse[:, :, 0]))
    digits = np.minimum(30, 31 - np.log10(terms + 1) / 2)[:, np.newaxis] + np.log10(pivots / reach**2)
    return np.where((pivots > 0) & (reach > 0), digits, np.inf)
