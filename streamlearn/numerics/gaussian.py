"""The kernels of a Gaussian's fit from sums, which `families/gaussian.py` explains. Each takes a stack of keys."""

import numpy as np

from streamlearn.numerics import Floats, Ints
from streamlearn.numerics.double import add, add_scaled, entry, put, two_sum
from streamlearn.numerics.factor import eliminate, fill_digits, load_gram, rotate, set_identity, smallest_size
from streamlearn.numerics.jit import kernel

WEIGHT, DIGITS, SMALLEST, LEAST_PIVOT, FIGURES = range(5)  # A key's figures. Four for each field follow them.


@kernel
def fit(
    sums: Floats,
    counts: Ints,
    origins: Floats,
    faded: float,
    borrowed: Floats,
    prior: Floats,
    linear: Ints,
    picked: Ints,
    known: int,
    uppers: Floats,
    all_pivots: Floats,
    figures: Floats,
    rows: Floats,
    weights: Floats,
    work: Floats,
) -> None:
    """Factor the `picked` columns of each key's sums, with any `borrowed` scatter and the prior (α, 2b, mean).

    For each field, in that order, `figures` gets its mean in double-double, its pivot, and its sum of squares about
    its regression on the first `known` columns.
    """
    size = len(picked)
    for key in range(len(counts)):
        upper, pivots, sizes, shares = uppers[key], all_pivots[key : key + 1], work[size + 1], work[size + 2]
        load_gram(sums, key, picked, faded, rows, upper)
        figures[WEIGHT, key] = rows[0, 0, 0]
        for j in range(size):
            sizes[j], shares[j] = np.sqrt(rows[j, 0, j]), 0.0
            if j:
                upper[j, 0, j] += borrowed[key, picked[j] - 1]
        eliminate(upper, pivots, counts[key], work)
        if prior[0]:
            set_identity(rows)
            put(weights, 0, 0, (prior[0], 0.0))
            for j in range(1, size):
                put(rows, 0, j, two_sum(prior[2], -origins[key, picked[j] - 1]))
                put(weights, 0, j, (prior[1], 0.0))
            rotate(upper, pivots, rows, weights, shares)

        most = fill_digits(upper, pivots, sizes, counts[key], rows, shares)
        least_share, least_pivot = shares[0], pivots[0, 0, 0]
        for j in range(1, size):
            least_share, least_pivot, squares = min(least_share, shares[j]), min(least_pivot, pivots[0, 0, j]), 0.0
            for i in range(known, j + 1):
                squares += pivots[0, 0, i] * upper[i, 0, j] ** 2
            origin = origins[key, picked[j] - 1] if pivots[0, 0, 0] > 0 else np.nan
            first = FIGURES + 4 * (j - 1)
            figures[first, key], figures[first + 1, key] = add((origin, 0.0), entry(upper, 0, j))
            figures[first + 2, key], figures[first + 3, key] = pivots[0, 0, j], squares
        figures[DIGITS, key], figures[LEAST_PIVOT, key] = most + np.log10(least_share), least_pivot
        figures[SMALLEST, key] = smallest_size(sums, origins, key, linear)


@kernel
def condition(
    uppers: Floats,
    pivots: Floats,
    origins: Floats,
    picked: Ints,
    known: int,
    keys: Ints,
    values: Floats,
    row: Floats,
    found: Floats,
) -> None:
    """Solve each column of `values` by the rows of U of the first `known` columns, which it must hold.

    The first row of `found` gets Σ y[j]² / D[j] over those fields. The others get, for each field in the `picked`
    order, its y if it is known, and else its conditional mean.
    """
    size = len(picked)
    for point in range(len(keys)):
        key, distance = keys[point], 0.0
        put(row, 0, 0, (1.0, 0.0))
        for j in range(1, size):
            field = picked[j] - 1
            put(row, 0, j, two_sum(values[field, point], -origins[key, field]) if j < known else (0.0, 0.0))
        for j in range(size):
            y = entry(row, 0, j)
            if j >= known:
                found[j, point] = add((origins[key, picked[j] - 1], 0.0), (-y[0], -y[1]))[0]
                continue
            add_scaled(row, 0, 0, (-y[0], -y[1]), uppers[key], j, j + 1, size)
            found[j, point] = y[0]
            if not pivots[key, 0, j] > 0:
                distance = np.nan
            elif j:
                distance += y[0] ** 2 / pivots[key, 0, j]
        found[0, point] = distance
