"""Many keys' sums of products, each moved to other origins."""

import numpy as np

from streamlearn.numerics import Floats, Ints
from streamlearn.numerics.double import add_scaled, entry, put, two_sum
from streamlearn.numerics.jit import inline, kernel


@inline
def _shift_rows(matrix: Floats, sources: Floats, targets: Floats, key: int, steps: Ints, places: Ints) -> None:
    for step in range(len(steps)):
        distance = two_sum(sources[key, steps[step, 0]], -targets[key, steps[step, 0]])
        for block in range(len(places)):
            higher, lower = places[block, steps[step, 1]], places[block, steps[step, 2]]
            if higher >= 0 and distance[0] != 0:
                add_scaled(matrix, higher, 0, distance, matrix, lower, 0, len(matrix))


@kernel
def _move_all(
    triangles: Floats, keys: Ints, sources: Floats, targets: Floats, steps: Ints, places: Ints, matrix: Floats
) -> None:
    for place in range(len(keys)):
        key = keys[place]
        for i in range(len(matrix)):
            for j in range(i + 1):
                cell = entry(triangles, key, i * (i + 1) // 2 + j)
                put(matrix, i, j, cell)
                put(matrix, j, i, cell)
        _shift_rows(matrix, sources, targets, key, steps, places)
        for i in range(len(matrix)):
            for j in range(i):
                cell = entry(matrix, i, j)
                put(matrix, i, j, entry(matrix, j, i))
                put(matrix, j, i, cell)
        _shift_rows(matrix, sources, targets, key, steps, places)
        for i in range(len(matrix)):
            for j in range(i + 1):
                put(triangles, key, i * (i + 1) // 2 + j, entry(matrix, i, j))


def moved(triangles: Floats, keys: Ints, sources: Floats, targets: Floats, steps: Ints, places: Ints) -> Floats:
    """For each of `keys`, M·A·Mᵀ, where M is the matrix of `powers.shift` from its `sources` to its `targets`.

    M is never formed: its steps are applied to the rows of A, and then to the columns. Here d = 3 becomes 13.

    >>> sums, origins = np.array([[[1.0, 3.0, 9.0], [0.0, 0.0, 0.0]]]), np.array([[10.0]])
    >>> moved(sums, np.arange(1), origins, 0 * origins, np.array([[0, 1, 0]]), np.array([[0, 1]]))[0, 0].tolist()
    [1.0, 13.0, 169.0]
    """
    size, result = int(places.max()) + 1, triangles.copy()
    origins = np.ascontiguousarray(sources), np.ascontiguousarray(targets)
    _move_all(result, keys, *origins, steps, places, np.empty((size, 2, size)))
    return result
