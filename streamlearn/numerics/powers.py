"""The basis (1, d₁, d₁², …, d₂, d₂², …), where dᵢ is a value less its origin, and moves between origins."""

import numpy as np

from streamlearn.numerics import Floats, Ints
from streamlearn.numerics.double import add_scaled, entry, multiply, put, two_sum
from streamlearn.numerics.jit import inline, kernel


@inline
def expand(values: Floats, event: int, origins: Floats, key: int, orders: Ints, target: Floats, row: int) -> None:
    """Write the basis at values[:, event], about origins[key], to target[row]."""
    put(target, row, 0, (1.0, 0.0))
    column = 1
    for field in range(len(orders)):
        power = distance = two_sum(values[field, event], -origins[key, field])
        put(target, row, column, power)
        for extra in range(1, orders[field]):
            power = multiply(power, distance)
            put(target, row, column + extra, power)
        column += orders[field]


@kernel
def basis(values: Floats, origins: Floats, orders: Ints, target: Floats) -> None:
    """Write the basis at each column of `values`, about origins[0], to a row of `target`."""
    for event in range(values.shape[1]):
        expand(values, event, origins, 0, orders, target, event)


@kernel
def _fill_shift(matrix: Floats, distances: Floats, orders: Ints, row: int) -> None:
    for field in range(len(orders)):
        first = row
        put(matrix, row, 0, entry(distances, 0, field))
        for row in range(first + 1, first + orders[field]):  # (d + δ)ᵏ = d·(d + δ)ᵏ⁻¹ + δ·(d + δ)ᵏ⁻¹
            put(matrix, row, first, entry(matrix, row - 1, 0))
            for column in range(first + 1, row):
                put(matrix, row, column, entry(matrix, row - 1, column - 1))
            add_scaled(matrix, row, 0, entry(distances, 0, field), matrix, row - 1, 0, row)
        row = first + orders[field]


def shift(distances: Floats, orders: Ints, size: int, first: int) -> Floats:
    """The matrix that turns powers of d into powers of d + δ, for δ = `distances` of shape (2, fields).

    The powers stand from column `first` on; the other columns of the `size` are left as they are.

    >>> shift(np.array([[10.0], [0.0]]), np.array([2]), size=3, first=1)[:, 0].tolist()
    [[1.0, 0.0, 0.0], [10.0, 1.0, 0.0], [100.0, 20.0, 1.0]]
    """
    matrix = np.zeros((size, 2, size))
    np.fill_diagonal(matrix[:, 0], 1.0)
    _fill_shift(matrix, np.ascontiguousarray(distances[np.newaxis]), orders, first)
    return matrix
