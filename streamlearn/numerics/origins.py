"""A key's sums of products, moved in place to other origins. They are lower triangles whose rows begin at `starts`.

`steps` and `blocks` are the steps and places of `powers.shift`. The lifetime sums hold the first block alone.
"""

from streamlearn.numerics import Floats, Ints
from streamlearn.numerics.double import Pair, add_product, entry, put, two_sum
from streamlearn.numerics.jit import called, inline, kernel

Moved = tuple[Floats, Floats, Floats]  # By key: origins, sums, lifetime sums

_CANCELLED = 2.0**-90  # If a move leaves no larger a share of a sum of squares, that is rounding.


@inline
def cell(starts: Ints, one: int, other: int) -> int:
    return starts[one] + other if one > other else starts[other] + one  # type: ignore[no-any-return]


@called
def _shift(sums: Floats, key: int, starts: Ints, size: int, higher: int, lower: int, distance: Pair) -> None:
    """Make the sums those of a z in which z[higher] has gained distance·z[lower]."""
    square, cross = starts[higher] + higher, cell(starts, higher, lower)
    before, old = sums[key, 0, square], entry(sums, key, cross)
    for other in range(size):
        source = old if other == higher else entry(sums, key, cell(starts, lower, other))
        add_product(sums, key, cell(starts, higher, other), distance, source)
    add_product(sums, key, square, distance, entry(sums, key, cross))
    if sums[key, 0, square] <= _CANCELLED * before:  # The product has always had the value that is now its zero.
        for other in range(size):
            put(sums, key, cell(starts, higher, other), (0.0, 0.0))


@inline
def move(moved: Moved, key: int, values: Floats, event: int, steps: Ints, blocks: Ints, starts: Ints) -> None:
    """Turn a key's sums into those about values[:, event]. The caller then makes those its origins."""
    origins, sums, lifetime = moved
    for step in range(len(steps)):
        variable = steps[step, 0]
        distance = two_sum(origins[key, variable], -values[variable, event])
        for block in range(len(blocks) if distance[0] else 0):
            higher, lower = blocks[block, steps[step, 1]], blocks[block, steps[step, 2]]
            if higher >= 0 and sums[key, 0, starts[lower] + lower]:
                _shift(sums, key, starts, len(starts) - 1, higher, lower, distance)
            if block == 0 and lifetime.shape[2]:
                _shift(lifetime, key, starts, blocks.shape[1], higher, lower, distance)


@kernel
def move_all(moved: Moved, targets: Floats, steps: Ints, blocks: Ints, starts: Ints) -> None:
    """`move` each key to its own column of `targets`."""
    for key in range(targets.shape[1]):
        move(moved, key, targets, key, steps, blocks, starts)
