"""The weighted sums behind every model, taken one event at a time, in order."""

import numpy as np

from streamlearn.numerics import LANES, Floats, Ints, row_starts
from streamlearn.numerics.double import add, add_lanes, add_product, add_scaled, entry, multiply, put
from streamlearn.numerics.jit import kernel
from streamlearn.numerics.powers import expand


@kernel
def add_values(sums: Floats, counts: Ints, keys: Ints, weights: Floats, values: Floats) -> None:
    """sums[key] += w·z, where z is the event's column of `values`."""
    for event in range(len(keys)):
        counts[keys[event]] += 1
        for column in range(values.shape[0]):
            add_product(sums, keys[event], column, (weights[event], 0.0), (values[column, event], 0.0))


def add_products(
    sums: Floats, counts: Ints, keys: Ints, weights: Floats, values: Floats, origins: Floats, orders: Ints, ones: Ints
) -> None:
    """sums[key] += w·zzᵀ, as a lower triangle laid out by `row_starts`.

    z is the basis of powers at the event's column of `values`, followed by zeros, except for a 1 at each place that
    its column of `ones` names. A key's first values of any weight become its origins. The work grows with the square
    of the nonzeros, not of the length.
    """
    dense = 1 + int(orders.sum())
    starts, z = row_starts(max(dense, ones.max(initial=0) + 1)), np.zeros((1, 2, dense + LANES))
    _add_products(sums, counts, keys, weights, values, origins, orders, np.ascontiguousarray(ones), starts, z)


@kernel
def _add_products(
    sums: Floats,
    counts: Ints,
    keys: Ints,
    weights: Floats,
    values: Floats,
    origins: Floats,
    orders: Ints,
    ones: Ints,
    starts: Ints,
    z: Floats,
) -> None:
    dense = z.shape[2] - LANES
    for event in range(len(keys)):
        key, weight = keys[event], (weights[event], 0.0)
        counts[key] += 1
        if weight[0] == 0:
            continue
        if sums[key, 0, 0] == 0:
            for field in range(len(orders)):
                origins[key, field] = values[field, event]
        expand(values, event, origins, key, orders, z, 0)
        place = 0
        for row in range(dense):
            scale = entry(z, 0, row) if weight[0] == 1 else multiply(entry(z, 0, row), weight)
            for lane in range(row // LANES + 1):
                add_lanes(sums, key, place, scale, z, 0, lane * LANES)
                place += LANES
        for one in range(len(ones)):
            row = ones[one, event]
            add_scaled(sums, key, starts[row], weight, z, 0, 0, dense)
            for other in range(one + 1):
                column = ones[other, event]
                place = starts[row] + column if row > column else starts[column] + row
                put(sums, key, place, add(entry(sums, key, place), weight))
