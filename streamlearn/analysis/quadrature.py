"""Integrals over the densities and distribution functions of several beliefs at once.

A sweep covers the beliefs' coordinate from the top down, in Gauss–Legendre panels. Each panel's densities are
integrated in turn to give the distribution functions at its nodes, so no incomplete beta or gamma function is needed:
those are slow, and slowest for large counts. A panel is taken only if polynomials resolve everything on it, and is
otherwise tried again, narrower. Independent contests advance side by side, each at its own pace.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.polynomial import legendre

from streamlearn.errors import QueryError
from streamlearn.families.beliefs import Beliefs
from streamlearn.numerics import Floats, Ints, Mask

_ORDER = 32
_TOLERANCE = 1e-10  # The most probability that a panel's highest Legendre terms may hold
_MOST_PANELS = 20_000
_CELLS_A_PRODUCT = 4096
_CROWD = 4096  # With more keys, a panel is taken a few nodes at a time, and only its densities are held whole.
_NEGLIGIBLE = 36.0  # In the log of a probability
_SMALLEST_CDF = 1e-16  # Anything less is rounding, as the distribution function is 1 less an integral.


def panel_rule(order: int) -> tuple[Floats, Floats, Floats, Floats]:
    """Give nodes from 0 to 1, their weights, and the maps from values there to running integrals and Legendre terms."""
    nodes, weights = legendre.leggauss(order)
    coefficients = np.linalg.inv(legendre.legvander(nodes, order - 1))
    integrals = legendre.legvander(nodes, order) @ legendre.legint(coefficients, lbnd=-1) / 2
    return (nodes + 1) / 2, weights / 2, integrals, np.asarray(coefficients, np.float64)


_NODES, _WEIGHTS, _INTEGRALS, _COEFFICIENTS = panel_rule(_ORDER)
_NODES = _NODES[:, np.newaxis]  # From 0 at a panel's top to 1 at its bottom


class Contests:
    """Keys in consecutive groups of these sizes. Each key may stand for several `copies` of itself.

    >>> contests = Contests(np.array([2, 1]))
    >>> contests.shared(np.add, np.array([1, 2, 4])).tolist()
    [3, 3, 4]
    """

    def __init__(self, sizes: Ints, copies: Ints | None = None) -> None:
        self.sizes, self.starts = sizes, sizes.cumsum() - sizes
        self.copies = np.ones(sizes.sum(), np.int64) if copies is None else copies

    def __getitem__(self, keys: Mask) -> "Contests":
        """Give the contests of these keys alone."""
        sizes = np.add.reduceat(keys, self.starts, dtype=np.int64)
        return Contests(sizes[sizes > 0], self.copies[keys])

    def split(self, keys: int) -> Iterator[tuple[slice, "Contests"]]:
        """Give whole contests of about so many `keys` at a time, and their rows."""
        ends = self.starts + self.sizes
        for first, stop in pairwise([0, *np.diff(self.starts // keys).nonzero()[0] + 1, len(ends)]):
            rows = slice(self.starts[first], ends[stop - 1])
            yield rows, Contests(self.sizes[first:stop], self.copies[rows])

    def total(self, values: np.ndarray) -> np.ndarray:
        """Give for each key the sum over all copies of the keys in its contest."""
        return self.shared(np.add, values * self.copies)

    def shared(self, operation: np.ufunc, values: np.ndarray) -> np.ndarray:
        """Give for each key the `operation` over the values of all keys in its contest."""
        return np.asarray(operation.reduceat(values, self.starts, axis=-1).repeat(self.sizes, axis=-1))


@dataclass(frozen=True)
class Nodes:
    """All of a panel or some of its nodes: one row a node, and one column a key."""

    beliefs: Beliefs
    contests: Contests
    offsets: Floats  # From each key's peak
    density: Floats
    cdf: Floats


def sweep(
    beliefs: Beliefs, contests: Contests, sign: int, places: int, integrands: Callable[[Nodes], list[Floats]]
) -> Floats:
    """Give the integrals of the `integrands`, one row each, of which the first must be a density.

    A `sign` of −1 turns the coordinate over. The integrands must vanish where `places` keys are sure to lie higher.
    """
    peak, height, width = beliefs.peak()
    peak, (below, above) = sign * peak, beliefs.reach()[::sign]
    edge, rows = contests.shared(np.maximum, peak + above), np.arange(len(beliefs))
    step, passed, totals = np.full(len(rows), np.inf), np.zeros(len(rows)), None
    # By Chernoff's bound, where so many keys are expected to lie higher, `places` of them are all but sure to.
    enough = places + _NEGLIGIBLE + np.sqrt(_NEGLIGIBLE * (_NEGLIGIBLE + 2 * places))
    for _ in range(_MOST_PANELS):
        # A panel could straddle a narrow peak without a node on it, so it is kept short beside its distance from one.
        ahead = edge - peak
        step = np.minimum(
            step, contests.shared(np.minimum, np.maximum(8 * width, np.maximum(0.75 * ahead, -3 * ahead)))
        )
        step = edge - (edge - step)
        density, integrals, tails = np.empty((_ORDER, len(rows))), np.zeros(()), np.zeros(())
        parts = [slice(i, i + 4) for i in range(0, _ORDER, 4)] if len(rows) > _CROWD else [slice(None)]
        for nodes in parts:
            np.exp(height + beliefs.log_fall(sign * (ahead - step * _NODES[nodes])), out=density[nodes])
        for nodes in parts:
            cdf = (1 - passed - step * _running_integrals(density, nodes)).clip(_SMALLEST_CDF, 1)
            values = integrands(Nodes(beliefs, contests, sign * (ahead - step * _NODES[nodes]), density[nodes], cdf))
            integrals = integrals + np.array([_WEIGHTS[nodes] @ value for value in values])
            tails = tails + _COEFFICIENTS[-2:, nodes] @ values[0]

        roughness = np.abs(_COEFFICIENTS[-2:] @ density) + np.abs(tails)
        error = contests.shared(np.maximum, step * roughness.sum(axis=0)) / _TOLERANCE
        taken = np.where(error <= 1, step, 0)
        totals = np.zeros((len(values), len(rows))) if totals is None else totals
        totals[:, rows] += taken * integrals
        passed, edge = passed + taken * (_WEIGHTS @ density), edge - taken
        step = step * np.clip(0.85 * np.maximum(error, 1e-30) ** (-1 / 20), 0.3, 4)

        higher = contests.total((edge < peak - below) | (passed > 1 - _SMALLEST_CDF))
        done = (higher >= places) | (contests.total(passed) > enough)
        if done.all():
            return totals
        if done.any():
            beliefs, contests, rows = beliefs[~done], contests[~done], rows[~done]
            peak, height, width, below, edge, step, passed = (
                column[~done] for column in (peak, height, width, below, edge, step, passed)
            )
        if not taken.any() and not (step > 0).all():
            break
    raise QueryError("The posteriors are too narrow for float64 to compare them; shift or rescale the outcome.")


def _running_integrals(values: Floats, nodes: slice) -> Floats:
    """Integrate from a panel's top to each node. BLAS would spread a larger product over threads, and could stall."""
    step = _CELLS_A_PRODUCT // len(_NODES[nodes])
    return np.concatenate([_INTEGRALS[nodes] @ values[:, i : i + step] for i in range(0, values.shape[1], step)], 1)
