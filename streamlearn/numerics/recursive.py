"""Many rows, each solved against the factorisation Uᵀ D U of its key's earlier rows, and then added to it."""

from typing import NamedTuple

import numpy as np

from streamlearn.numerics import Floats, Ints
from streamlearn.numerics.double import entry, multiply, put
from streamlearn.numerics.factor import rotate
from streamlearn.numerics.jit import kernel


class Factors(NamedTuple):
    """U and D for each key, and the `weight` that they hold.

    A zero pivot stays zero unless it would pass `tolerance` times its column's sum of `squares`.
    """

    upper: Floats
    pivots: Floats
    weight: Floats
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
    keys: Ints,
    rows: Floats,
    weights: Floats,
    fades: Floats,
    lasting: tuple[Floats, Floats],
    slack: float,
) -> Met:
    """Add `rows` to the factors of their `keys`. Before each, its key's earlier weights are multiplied by its fade.

    The factors also hold a `lasting` row for each column, given with its weight. Those must not fade, so what they have
    lost is added again whenever it is more than the share `slack`.
    """
    met, size = np.empty((5, len(rows))), rows.shape[2]
    scratch = np.ones(len(factors.weight)), np.empty((1, 2, size)), np.empty((2, size))
    _add_in_turn(*factors, keys, rows, weights, fades, *lasting, slack, met, *scratch)
    return Met(*met)


@kernel
def _add_in_turn(
    uppers: Floats,
    all_pivots: Floats,
    totals: Floats,
    all_squares: Floats,
    tolerance: float,
    keys: Ints,
    rows: Floats,
    weights: Floats,
    fades: Floats,
    lasting: Floats,
    lasting_weights: Floats,
    slack: float,
    met: Floats,
    kept: Floats,
    z: Floats,
    vectors: Floats,
) -> None:
    size = rows.shape[2]
    before, floors = vectors[0], vectors[1]
    for row in range(len(rows)):
        key, fade = keys[row], fades[row]
        upper, pivots, squares = uppers[key], all_pivots[key : key + 1], all_squares[key]
        if fade != 1:
            kept[key], totals[key] = kept[key] * fade, totals[key] * fade
            for j in range(size):
                if pivots[0, 0, j] < np.inf:
                    put(pivots, 0, j, multiply(entry(pivots, 0, j), (fade, 0.0)))
        if 1 - kept[key] > slack:
            for j in range(size):
                floors[j] = tolerance * squares[j] * fade if j < size - 1 and not lasting_weights[key, j] else 0.0
            for other in range(lasting.shape[1]):
                for j in range(size):
                    put(z, 0, j, entry(lasting[key], other, j))
                rotate(upper, pivots, z, 0, (lasting_weights[key, other] * (1 - kept[key]), 0.0), floors)
            kept[key] = 1.0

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
        met[3, row], met[4, row] = totals[key], rank
        totals[key] += weights[row]
