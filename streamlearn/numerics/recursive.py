"""Many rows, each solved against a factorisation Uᵀ D U of its own: of the rows before it, or of given sums."""

from typing import NamedTuple

import numpy as np

from streamlearn.numerics import Floats, Ints
from streamlearn.numerics.double import entry, multiply, put
from streamlearn.numerics.factor import eliminate, rotate, solve
from streamlearn.numerics.jit import kernel


class Factors(NamedTuple):
    """U and D. A zero pivot stays zero unless it would pass `tolerance` times its column's sum of `squares`."""

    upper: Floats
    pivots: Floats
    squares: Floats
    tolerance: float


class Met(NamedTuple):
    """What each row z met, with y = z·U⁻¹."""

    leverage: Floats  # Σ y[j]² / D[j] over all columns but the last; infinite if z fills a zero pivot
    error: Floats  # y[last]
    residual: Floats  # D[last]
    weight: Floats  # Of all earlier rows
    rank: Floats  # How many pivots before the last were positive


def add_in_turn(
    factors: Factors,
    weight: float,
    rows: Floats,
    weights: Floats,
    fades: Floats,
    lasting: tuple[Floats, Floats],
    slack: float,
) -> Met:
    """Add `rows` to factors that hold `weight` so far. Before each, all earlier weights are multiplied by its fade.

    The factors also hold the `lasting` rows, given with their weights. Those must not fade, so what they have lost
    is added again whenever it is more than the share `slack`.
    """
    met, size = np.empty((5, len(rows))), len(factors.squares)
    scratch = np.empty((1, 2, size)), np.zeros((3, size))
    _add_in_turn(*factors, weight, rows, weights, fades, *lasting, slack, met, *scratch)
    return Met(*met)


@kernel
def _add_in_turn(
    upper: Floats,
    pivots: Floats,
    squares: Floats,
    tolerance: float,
    total: float,
    rows: Floats,
    weights: Floats,
    fades: Floats,
    lasting: Floats,
    lasting_weights: Floats,
    slack: float,
    met: Floats,
    z: Floats,
    vectors: Floats,
) -> None:
    size, kept = len(squares), 1.0
    before, floors, zeros = vectors[0], vectors[1], vectors[2]
    for row in range(len(rows)):
        fade = fades[row]
        if fade != 1:
            kept, total = kept * fade, total * fade
            for j in range(size):
                if pivots[0, 0, j] < np.inf:
                    put(pivots, 0, j, multiply(entry(pivots, 0, j), (fade, 0.0)))
        if 1 - kept > slack:
            for other in range(len(lasting)):
                for j in range(size):
                    put(z, 0, j, entry(lasting, other, j))
                rotate(upper, pivots, z, 0, (lasting_weights[other] * (1 - kept), 0.0), zeros)
            kept = 1.0

        for j in range(size):
            put(z, 0, j, entry(rows, row, j))
            squares[j] = squares[j] * fade + weights[row] * rows[row, 0, j] ** 2
            before[j], floors[j] = pivots[0, 0, j], tolerance * squares[j]
        rotate(upper, pivots, z, 0, (weights[row], 0.0), floors)
        leverage, rank = 0.0, 0
        for j in range(size - 1):
            if before[j] > 0:
                leverage += z[0, 0, j] ** 2 / before[j]
                rank += 1
            elif pivots[0, 0, j] > 0:
                leverage = np.inf
        met[0, row], met[1, row], met[2, row] = leverage, z[0, 0, size - 1], before[size - 1]
        met[3, row], met[4, row] = total, rank
        total += weights[row]


def solve_each(
    triangles: Floats, which: Ints, tolerances: Floats, extra: Floats, weights: Floats, rows: Floats
) -> Floats:
    """For each row z: z·U⁻¹, D and the first row of U, for the factors of a matrix of its own.

    That is the one of `triangles` which it names, plus its `extra` row with the first of `weights`, plus the others
    of them along the rest of the diagonal.
    """
    size = rows.shape[2]
    found = np.empty((3, len(rows), size))
    scratch = np.empty((size, 2, size)), np.empty((2, 2, size)), np.zeros((size + 2, size))
    _solve_each(triangles, which, tolerances, extra, weights, rows.copy(), found, *scratch)
    return found


@kernel
def _solve_each(
    triangles: Floats,
    which: Ints,
    tolerances: Floats,
    extra: Floats,
    weights: Floats,
    rows: Floats,
    found: Floats,
    upper: Floats,
    doubles: Floats,
    singles: Floats,
) -> None:
    size, pivots, z = len(upper), doubles[:1], doubles[1:]
    sizes, zeros, inverse = singles[0], singles[1], singles[2:]
    for row in range(len(rows)):
        for i in range(size):
            for j in range(i + 1):
                put(upper, j, i, entry(triangles, which[row], i * (i + 1) // 2 + j))
                inverse[i, j] = i == j
            sizes[i] = np.sqrt(upper[i, 0, i])
        eliminate(upper, pivots, sizes, inverse, tolerances[which[row]])
        for i in range(size):
            for j in range(size):
                put(z, 0, j, (1.0 if i == j else 0.0, 0.0) if i else entry(extra, row, j))
            rotate(upper, pivots, z, 0, (weights[i], 0.0), zeros)
        solve(upper, rows, row)
        for j in range(size):
            found[0, row, j], found[1, row, j], found[2, row, j] = rows[row, 0, j], pivots[0, 0, j], upper[0, 0, j]
