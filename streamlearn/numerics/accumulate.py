"""The weighted sums behind every model, taken one event at a time, in order.

With a half-life h, an event at time t enters with its weight times 2^(t/h − epoch). A key's epoch is a whole number
that moves forward when the weights have grown large, which scales the key's sums by an exact power of two. Its
origins then move to that event, so they never stay with what has been forgotten.
"""

from typing import NamedTuple

import numpy as np

from streamlearn.numerics import LANES, Floats, Ints, row_starts
from streamlearn.numerics.double import (
    Pair,
    add,
    add_lanes,
    add_product,
    add_scaled,
    entry,
    multiply,
    narrow,
    put,
    wide,
)
from streamlearn.numerics.elementary import exp2_ratio, power_of_two
from streamlearn.numerics.jit import inline, kernel
from streamlearn.numerics.lanes import WIDE
from streamlearn.numerics.origins import cell, move
from streamlearn.numerics.powers import expand

Table = tuple[Ints, Floats, Floats, Floats, Floats]  # By key: counts, origins, sums, epochs, lifetime sums

_EPOCH_HALF_LIVES = 64
_FORGOTTEN_HALF_LIVES = 600  # Any older, and the sums would lose digits to underflow.


class Rows(NamedTuple):
    """Events, along the last axis of each array."""

    keys: Ints
    weights: Floats
    values: Floats
    places: Ints  # The columns that each event's levels select
    times: Floats  # Empty if time is a key's count of events
    half_life: float  # 0 if nothing is forgotten
    slots: Ints  # Where in the trace to copy the event's key just before the event, or −1; empty if there is no trace


@inline
def _copy(source: Floats, key: int, target: Floats, slot: int) -> None:
    for column in range(source.shape[2]):
        put(target, slot, column, entry(source, key, column))


@inline
def _scale(sums: Floats, key: int, factor: float) -> None:
    for column in range(sums.shape[2]):
        put(sums, key, column, multiply(entry(sums, key, column), (factor, 0.0)))


@inline
def _record(table: Table, key: int, trace: Table, slot: int) -> None:
    trace[0][slot] = table[0][key]
    for variable in range(table[1].shape[1]):
        trace[1][slot, variable] = table[1][key, variable]
    _copy(table[2], key, trace[2], slot)
    if table[3].shape[1]:
        trace[3][slot, 0] = table[3][key, 0]
    _copy(table[4], key, trace[4], slot)


@inline
def _admit(table: Table, trace: Table, key: int, event: int, times: Floats, half_life: float, slots: Ints) -> float:
    """Count an event, and give the factor by which its time raises its weight."""
    counts, _, sums, epochs, _ = table
    if len(slots) and slots[event] >= 0:
        _record(table, key, trace, slots[event])
    earlier = counts[key]
    counts[key] = earlier + 1
    if half_life == 0:
        return 1.0
    factor, whole = exp2_ratio(times[event] if len(times) else float(earlier), half_life)
    if earlier == 0:
        epochs[key, 0] = whole
    elif whole > epochs[key, 0] + _EPOCH_HALF_LIVES:
        _scale(sums, key, power_of_two(epochs[key, 0] - whole))
        epochs[key, 0] = whole
    return factor * power_of_two(whole - epochs[key, 0])


def add_values(table: Table, trace: Table, rows: Rows) -> None:
    """sums[key] += w·z, where z is the event's values followed by zeros, except for a 1 at each of its places."""
    _add_values(table, trace, tuple(rows))  # type: ignore[arg-type]


@kernel
def _add_values(table: Table, trace: Table, rows: Rows) -> None:
    keys, weights, values, places, times, half_life, slots = rows
    sums = table[2]
    for event in range(len(keys)):
        key = keys[event]
        weight = weights[event] * _admit(table, trace, key, event, times, half_life, slots), 0.0
        for column in range(len(values)):
            add_product(sums, key, column, weight, (values[column, event], 0.0))
        for one in range(len(places)):
            put(sums, key, places[one, event], add(entry(sums, key, places[one, event]), weight))


class Products(NamedTuple):
    """What z is made of."""

    recipe: Ints
    anchored: Ints  # The variables that are measured from an origin
    sources: Ints  # The product that each of an event's places repeats
    steps: Ints  # Of a move between origins, as for `powers.shift`
    blocks: Ints  # Its `places`: where each product stands in each block of z, or −1


def add_products(table: Table, trace: Table, rows: Rows, products: Products) -> None:
    """sums[key] += w·zzᵀ, as a lower triangle laid out by `row_starts`.

    z holds the `recipe`'s products of the event's values, and then zeros, except that each of its places repeats the
    product named in `sources`. A key's first values of any weight become the origins of the `anchored` variables.
    The lifetime sums, if any, take the products alone and never fade. The work grows with the square of the nonzeros.
    """
    dense = 1 + len(products.recipe)
    size = max(dense, rows.places.max(initial=0) + 1, products.blocks.max(initial=0) + 1)
    z = np.zeros((1, 2, dense + LANES))
    _add_products(table, trace, tuple(rows), tuple(products), row_starts(size), z)  # type: ignore[arg-type]


@inline
def _add_square(sums: Floats, key: int, weight: Pair, z: Floats) -> None:
    place = 0
    for row in range(z.shape[2] - LANES):
        scale = entry(z, 0, row) if weight[0] == 1 else multiply(entry(z, 0, row), weight)
        column = 0
        while column + LANES <= row:
            add_lanes(sums, key, place + column, wide(scale), z, 0, column)
            column += WIDE
        if column <= row:
            add_lanes(sums, key, place + column, narrow(scale), z, 0, column)
            column += LANES
        place += column


@kernel
def _add_products(table: Table, trace: Table, rows: Rows, products: Products, starts: Ints, z: Floats) -> None:
    keys, weights, values, places, times, half_life, slots = rows
    recipe, anchored, sources, steps, blocks = products
    _, origins, sums, epochs, lifetime = table
    for event in range(len(keys)):
        key = keys[event]
        epoch = epochs[key, 0] if half_life else 0.0
        weight = weights[event] * _admit(table, trace, key, event, times, half_life, slots), 0.0
        if weights[event] == 0:
            continue
        first = (lifetime[key, 0, 0] if half_life else sums[key, 0, 0]) == 0
        if first or (half_life and epochs[key, 0] != epoch):
            if not first:
                move((origins, sums, lifetime), key, values, event, steps, blocks, starts)
            for variable in anchored:
                origins[key, variable] = values[variable, event]
        expand(values, event, origins, key, recipe, z, 0)
        _add_square(sums, key, weight, z)
        if half_life:
            _add_square(lifetime, key, (weights[event], 0.0), z)
        for one in range(len(places)):
            row, scale = places[one, event], multiply(entry(z, 0, sources[one]), weight) if sources[one] else weight
            add_scaled(sums, key, starts[row], scale, z, 0, 0, len(recipe) + 1)
            for other in range(one + 1):
                place = cell(starts, row, places[other, event])
                gain = multiply(entry(z, 0, sources[other]), scale) if sources[other] else scale
                put(sums, key, place, add(entry(sums, key, place), gain))


@kernel
def fade(sums: Floats, epochs: Floats, times: Floats, half_life: float) -> None:
    """Give each key's events the weights that they have at its time: multiply by 2^(epoch − time/h)."""
    for key in range(len(sums)):
        factor, whole = exp2_ratio(-times[key], half_life)
        exponent = epochs[key] + whole
        _scale(sums, key, factor * power_of_two(exponent) if exponent > -_FORGOTTEN_HALF_LIVES else 0.0)
