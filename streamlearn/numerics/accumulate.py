"""The weighted sums behind every model, taken one event at a time, in order."""

import numpy as np

from streamlearn.numerics import LANES, Floats, Ints
from streamlearn.numerics.double import add_product, add_scaled, entry, multiply
from streamlearn.numerics.jit import kernel
from streamlearn.numerics.powers import expand


@kernel
def add_values(sums: Floats, counts: Ints, keys: Ints, weights: Floats, values: Floats) -> None:
    """sums[key] += w·z, where z is the event's column of `values`."""
    for event in range(len(keys)):
        counts[keys[event]] += 1
        for column in range(values.shape[0]):
            add_product(sums, keys[event], column, (weights[event], 0.0), (values[column, event], 0.0))


@kernel
def add_products(
    sums: Floats,
    counts: Ints,
    keys: Ints,
    weights: Floats,
    values: Floats,
    origins: Floats,
    orders: Ints,
    ones: Ints,
    starts: Ints,
) -> None:
    """sums[key] += w·zzᵀ, as a lower triangle whose rows begin at `starts`.

    z is the basis of powers at the event's column of `values`, followed by zeros, except for a 1 at each place that
    its column of `ones` names. A key's first values become its origins. The work grows with the square of the
    nonzeros, not of the length.
    """
    dense = 1
    for field in range(len(orders)):
        dense += orders[field]
    z = np.zeros((1, 2, dense + LANES))
    for event in range(len(keys)):
        key, weight = keys[event], (weights[event], 0.0)
        counts[key] += 1
        if weight[0] == 0:
            continue
        if sums[key, 0, 0] == 0:
            for field in range(len(orders)):
                origins[key, field] = values[field, event]
        expand(values, event, origins, key, orders, z, 0)
        for row in range(dense):
            scale = entry(z, 0, row) if weight[0] == 1 else multiply(entry(z, 0, row), weight)
            add_scaled(sums, key, starts[row], scale, z, 0, 0, (row // LANES + 1) * LANES)
        for one in range(len(ones)):
            row = ones[one, event]
            add_scaled(sums, key, starts[row], weight, z, 0, 0, dense)
            for other in range(one + 1):
                column = ones[other, event]
                add_product(sums, key, starts[max(row, column)] + min(row, column), weight, (1.0, 0.0))
