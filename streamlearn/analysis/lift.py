"""The distribution of a key's difference from a control, and of its ratio to it."""

from collections.abc import Callable

import numpy as np

from streamlearn.families.beliefs import Beliefs
from streamlearn.numerics import Floats, Ints, Mask

# The tanh-sinh rule on (0, 1), whose nodes crowd toward the ends, where a quantile function is singular.
_STEPS = np.linspace(-3, 3, 73)[:, np.newaxis]
_NODES = 1 / (1 + np.exp(-np.pi * np.sinh(_STEPS)))
_WEIGHTS = (np.cosh(_STEPS) * _NODES * _NODES[::-1])[:, 0]
_WEIGHTS /= _WEIGHTS.sum()
_HEAVY_TAILS = 20  # The range of the nodes over that of the middle two thirds of the probability; 8 for a Gaussian
_MOST_ITERATIONS = 200


class Pairs:
    """Each x is paired with its own control y, independent of it."""

    def __init__(self, x: Beliefs, y: Beliefs) -> None:
        self.x, self.y = x, y
        self._x_nodes, self._y_nodes = x.quantile(_NODES), y.quantile(_NODES)

    def difference_interval(self, level: float) -> Floats:
        """Give the equal-tailed interval of x − y."""
        return self._interval(level, np.subtract, lambda rows, d: self._below(rows, d, np.ones_like(d)))

    def ratio_interval(self, level: float) -> Floats:
        """Give the equal-tailed interval of x / y, for controls that are all but sure to be positive."""
        return self._interval(level, np.divide, lambda rows, r: self._below(rows, np.zeros_like(r), r))

    def _interval(self, level: float, operation: np.ufunc, cdf: Callable[[Ints, Floats], Floats]) -> Floats:
        """x and y both lie within their own quantiles with a known probability, and that brackets each end."""
        tail = (1 - level) / 2
        ends = np.array([[tail / 4], [1 - tail / 4]])
        corners = np.array([operation(x, y) for x in self.x.quantile(ends) for y in self.y.quantile(ends)])
        low, high = corners.min(axis=0), corners.max(axis=0)
        return np.stack([_solve(cdf, p, low, high) for p in (tail, 1 - tail)], axis=1)

    def _below(self, rows: Ints, shift: Floats, factor: Floats) -> Floats:
        """Give P(x ≤ shift + factor·y), averaged over the narrower side, along which the other's cdf is gentle."""
        x, y, x_nodes, y_nodes = self.x[rows], self.y[rows], self._x_nodes[:, rows], self._y_nodes[:, rows]
        over_y = np.abs(factor) * _spread(y_nodes) <= _spread(x_nodes)
        found, over_x = np.empty(len(rows)), ~over_y
        found[over_y] = _mean_cdf(x[over_y], y[over_y], y_nodes[:, over_y], shift[over_y], factor[over_y])
        shift, factor = shift[over_x], factor[over_x]
        turned = _mean_cdf(y[over_x], x[over_x], x_nodes[:, over_x], -shift / factor, 1 / factor)
        found[over_x] = np.where(factor > 0, 1 - turned, turned)
        return found


def _spread(nodes: Floats) -> Floats:
    middle = len(nodes) // 2
    return np.asarray(nodes[middle + 6] - nodes[middle - 6])


def _mean_cdf(wide: Beliefs, narrow: Beliefs, nodes: Floats, shift: Floats, factor: Floats) -> Floats:
    """Give E[F(shift + factor·narrow)], F being the cdf of `wide`, and `nodes` the quantiles of `narrow`.

    F has kinks at the ends of a bounded range, so the rule is laid between them. Far out in a heavy tail of `narrow`,
    F rises like a step, so there the rule is laid on either side of that.
    """

    def integral(rows: slice | Mask, start: Floats, stop: Floats) -> Floats:
        points, cut = nodes[:, rows].copy(), stop - start < 1 - _NODES[0]
        points[:, cut] = narrow[rows][cut].quantile(start[cut] + (stop - start)[cut] * _NODES)
        values = np.nan_to_num(wide[rows].cdf(shift[rows] + factor[rows] * points))  # An empty piece may lie at ∞.
        return np.asarray((stop - start) * (_WEIGHTS @ values))

    start, stop = narrow.cdf((wide.quantity(np.array([[-np.inf], [np.inf]])) - shift) / np.abs(factor))
    start, stop = np.nan_to_num(start, nan=0), np.nan_to_num(stop, nan=1)
    heavy = nodes[-1] - nodes[0] > _HEAVY_TAILS * _spread(nodes)
    middle = np.where(heavy, np.clip(np.nan_to_num(narrow.cdf((wide.mean() - shift) / factor)), start, stop), start)
    found: Floats = integral(slice(None), middle, stop) + (1 - stop)
    found[heavy] += integral(heavy, start[heavy], middle[heavy])
    return found


def _solve(cdf: Callable[[Ints, Floats], Floats], p: float, low: Floats, high: Floats) -> Floats:
    """Find where each cdf reaches p, by the Illinois method on the probit scale, where a cdf is nearly straight."""
    from scipy.special import ndtri

    def miss(rows: Ints, x: Floats) -> Floats:
        return np.asarray(ndtri(np.clip(cdf(rows, x), 1e-16, 1 - 1e-16)) - ndtri(p))

    roots = np.full(len(low), np.nan)
    rows: Ints = np.flatnonzero(np.isfinite(high - low))
    old, new = low[rows], high[rows]
    old_miss, new_miss = miss(rows, old), miss(rows, new)
    for _ in range(_MOST_ITERATIONS):
        done = (np.abs(new_miss) < 1e-9) | (np.abs(new - old) <= 4 * np.spacing(np.abs(new)))
        roots[rows[done]] = new[done]
        rows, old, new, old_miss, new_miss = rows[~done], old[~done], new[~done], old_miss[~done], new_miss[~done]
        if not len(rows):
            break
        x = (old * new_miss - new * old_miss) / (new_miss - old_miss)
        x_miss = miss(rows, x)
        crossed = x_miss * new_miss < 0
        old, old_miss = np.where(crossed, new, old), np.where(crossed, new_miss, old_miss / 2)
        new, new_miss = x, x_miss
    return roots
