"""Products of distances d = value − origin, such as (1, d₁, d₁², d₂, d₁d₂), and moves between origins.

A recipe has a row (earlier column, variable) for each column after the constant: that column times that distance.
"""

import numpy as np

from streamlearn.numerics import Floats, Ints
from streamlearn.numerics.double import add, add_scaled, entry, multiply, put, two_sum
from streamlearn.numerics.jit import inline, kernel


@inline
def expand(values: Floats, event: int, origins: Floats, key: int, recipe: Ints, target: Floats, row: int) -> None:
    """Write the products at values[:, event], about origins[key], to target[row]."""
    put(target, row, 0, (1.0, 0.0))
    for step in range(len(recipe)):
        earlier, variable = recipe[step, 0], np.uint64(recipe[step, 1])
        distance = two_sum(values[variable, np.uint64(event)], -origins[np.uint64(key), variable])
        put(target, row, step + 1, multiply(entry(target, row, earlier), distance) if earlier else distance)


@kernel
def _shift_all(matrices: Floats, sources: Floats, targets: Floats, steps: Ints, places: Ints) -> None:
    for key in range(len(matrices)):
        matrix = matrices[key]
        for step in range(len(steps)):
            target = entry(targets, key, steps[step, 0])
            distance = add(entry(sources, key, steps[step, 0]), (-target[0], -target[1]))
            for block in range(len(places)):
                higher, lower = places[block, steps[step, 1]], places[block, steps[step, 2]]
                if higher >= 0 and distance[0] != 0:
                    add_scaled(matrix, higher, 0, distance, matrix, lower, 0, matrix.shape[2])


def shifted(matrices: Floats, sources: Floats, targets: Floats, steps: Ints, places: Ints) -> Floats:
    """M·A for each A of a stack, where M turns products of d into products of d + δ, and δ = source − target.

    `sources` and `targets` have a double-double row for each key. M is never formed: a step (variable, higher, lower)
    adds δ times one row to another, which turns one factor d into d + δ. `places[block, product]` is the row of a
    product, or −1; each block is shifted alike. Here d = 3 becomes 13.

    >>> from streamlearn.numerics import widened
    >>> powers, origins = widened(np.array([[[1], [3], [9]]])), widened(np.array([[10]]))
    >>> steps = np.array([[0, 2, 1], [0, 1, 0], [0, 2, 1]])
    >>> shifted(powers, origins, 0 * origins, steps, np.array([[0, 1, 2]]))[0, :, 0, 0].tolist()
    [1.0, 13.0, 169.0]
    """
    matrices = matrices.copy()
    _shift_all(matrices, sources, targets, steps, places)
    return matrices
