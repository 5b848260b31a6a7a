"""Products of distances d = value − origin, such as (1, d₁, d₁², d₂, d₁d₂), and moves between origins.

A recipe has a row (earlier column, variable) for each column after the constant: that column times that distance.
"""

import numpy as np

from streamlearn.numerics import Floats, Ints, identity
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
def _expand_all(values: Floats, origins: Floats, keys: Ints, recipe: Ints, target: Floats) -> None:
    for event in range(values.shape[1]):
        expand(values, event, origins, keys[event], recipe, target, event)


def expanded(values: Floats, origins: Floats, keys: Ints, recipe: Ints) -> Floats:
    """A row of products for each column of `values`, about the origins of its own one of `keys`.

    >>> expanded(np.array([[13.0]]), np.array([[10.0]]), np.array([0]), np.array([[0, 0], [1, 0]]))[:, 0].tolist()
    [[1.0, 3.0, 9.0]]
    """
    target = np.empty((values.shape[1], 2, 1 + len(recipe)))
    _expand_all(np.ascontiguousarray(values), np.ascontiguousarray(origins), keys, recipe, target)
    return target


@kernel
def _fill_shifts(matrices: Floats, sources: Floats, targets: Floats, steps: Ints, places: Ints) -> None:
    for key in range(len(matrices)):
        matrix = matrices[key]
        for step in range(len(steps)):
            target = entry(targets, key, steps[step, 0])
            distance = add(entry(sources, key, steps[step, 0]), (-target[0], -target[1]))
            for block in range(len(places)):
                higher, lower = places[block, steps[step, 1]], places[block, steps[step, 2]]
                if higher >= 0 and distance[0] != 0:
                    add_scaled(matrix, higher, 0, distance, matrix, lower, 0, len(matrix))


def shift(source: Floats, target: Floats, steps: Ints, places: Ints) -> Floats:
    """The matrix that turns products of d into products of d + δ, for δ = `source` − `target`.

    Those have the shape (2, variables), or a row for each key, which gives a stack.
    A step (variable, higher, lower) adds δ times one product to another, which turns one factor d into d + δ.
    `places[block, product]` is where a product stands in the matrix, or −1; each block is shifted alike.

    >>> steps = np.array([[0, 2, 1], [0, 1, 0], [0, 2, 1]])
    >>> shift(np.array([[10.0], [0.0]]), np.zeros((2, 1)), steps, np.array([[0, 1, 2]]))[:, 0].tolist()
    [[1.0, 0.0, 0.0], [10.0, 1.0, 0.0], [100.0, 20.0, 1.0]]
    """
    matrix = identity(int(places.max()) + 1, *source.shape[:-2])
    sources, targets = (np.array(each, copy=None, order="C", ndmin=3) for each in (source, target))
    _fill_shifts(np.array(matrix, copy=None, ndmin=4), sources, targets, steps, places)
    return matrix
