"""The weighted sums behind every model, taken one event at a time, in order.

With a half-life h, an event at time t enters with its weight times 2^(t/h − epoch). A key's epoch is a whole number
that moves forward when the weights have grown large, which scales the key's sums by an exact power of two. Its
origins then move to that event, so they never stay with what has been forgotten.
"""

from streamlearn.numerics import LANES, Floats, Ints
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


# Events run along the last axis of: their keys, weights, values, the columns that their levels select, and their times,
# which are empty if time is a key's count of events. Then come the half-life, or 0, and the slots: where in the trace
# to copy each event's key just before the event, or −1. They are empty if there is no trace.
Rows = tuple[Ints, Floats, Floats, Ints, Floats, float, Ints]

# What z is made of: the recipe, the variables that are measured from an origin, the product that each of an event's
# places repeats, and the steps and blocks of a move between origins.
Products = tuple[Ints, Ints, Ints, Ints, Ints]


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


@kernel
def add_values(table: Table, trace: Table, rows: Rows) -> None:
    """Do sums[key] += w·z, where z is the event's values followed by zeros, except for a 1 at each of its places."""
    keys, weights, values, places, times, half_life, slots = rows
    sums = table[2]
    for event in range(len(keys)):
        key = keys[event]
        weight = weights[event] * _admit(table, trace, key, event, times, half_life, slots), 0.0
        for column in range(len(values)):
            add_product(sums, key, column, weight, (values[column, event], 0.0))
        for one in range(len(places)):
            put(sums, key, places[one, event], add(entry(sums, key, places[one, event]), weight))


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
def add_products(table: Table, trace: Table, rows: Rows, products: Products, starts: Ints, z: Floats) -> None:
    """Do sums[key] += w·zzᵀ, as a lower triangle whose rows begin at `starts`. `z` is room for one event's products.

    z holds the recipe's products of the event's values, and then zeros, except that each of its places repeats the
    product named in `sources`. A key's first values of any weight become the origins of the anchored variables.
    The lifetime sums, if any, take the products alone and never fade. The work grows with the square of the nonzeros.
    """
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


@inline
def _fading(epoch: float, time: float, half_life: float) -> float:
    factor, whole = exp2_ratio(-time, half_life)
    return factor * power_of_two(epoch + whole) if epoch + whole > -_FORGOTTEN_HALF_LIVES else 0.0


@kernel
def fade(sums: Floats, epochs: Floats, times: Floats, half_life: float) -> None:
    """Give each key's events the weights that they have at its time: multiply by 2^(epoch − time/h)."""
    for key in range(len(sums)):
        _scale(sums, key, _fading(epochs[key], times[key], half_life))


@kernel
def read_key(
    table: Table, cells: Ints, lifetime_cells: Ints, half_life: float, target: Table, key: int, time: float
) -> None:
    """Copy these cells of one key to the only row of `target`, as they have faded by `time`."""
    counts, origins, sums, epochs, lifetime = table
    target[0][0] = counts[key]
    for variable in range(origins.shape[1]):
        target[1][0, variable] = origins[key, variable] + 0.0
    for place in range(len(cells)):
        put(target[2], 0, place, entry(sums, key, cells[place]))
    for place in range(len(lifetime_cells)):
        put(target[4], 0, place, entry(lifetime, key, lifetime_cells[place]))
    if half_life:
        _scale(target[2], 0, _fading(epochs[key, 0], time, half_life))
