"""Chances, losses and intervals for quantities with one joint posterior, such as the levels of a `C()` term.

The posterior is a multivariate Student-t of linear predictors u, and each quantity is a rising function of its u.
"""

from collections.abc import Callable
from math import isqrt
from typing import Any

import numpy as np

from streamlearn.families.beliefs import StudentBeliefs
from streamlearn.families.linear import JointStudent
from streamlearn.families.student import standard_student
from streamlearn.numerics import Floats, Ints
from streamlearn.numerics.elementwise import special

Link = Callable[[Floats], Any]  # It turns a linear predictor into the quantity compared. None leaves it as it is.

MOST_INTEGRATED = 40  # With more levels that may be best, their chances are simulated.
_NEGLIGIBLE = 1e-14
_POINTS_A_LEVEL, _MOST_POINTS = 256, 4096  # Of the lattice for chances
_INTERVAL_POINTS = 2**14
_SIMULATIONS, _SIMULATIONS_AT_ONCE = 2**16, 2**11
_LEAST_SHARE = 1e-12  # Of a scale. What an earlier coordinate leaves of it may be nothing.


def contenders(joint: JointStudent, sign: int) -> Ints:
    """Give the entries that may be best, with the leader first. The others are all but sure to lie below it."""
    order = np.argsort(-sign * joint.centre, kind="stable")
    beats_leader = chances_of_beating(joint, order[1:], order[:1], sign)
    return np.append(order[0], order[1:][beats_leader > _NEGLIGIBLE])


def chances_of_beating(joint: JointStudent, rows: Ints, controls: Ints, sign: int) -> Floats:
    """Give the probability that each of `rows` is better than its control."""
    difference = joint.differences(rows, controls)
    return np.asarray(StudentBeliefs(-sign * difference.centre, difference.scale, difference.df).cdf(0.0))


def difference_interval(joint: JointStudent, rows: Ints, controls: Ints, level: float, link: Link | None) -> Floats:
    """Give the equal-tailed interval of each of `rows` less its control."""
    if link is not None:
        return _linked_interval(joint, rows, controls, level, link, np.subtract)
    return np.transpose(joint.differences(rows, controls).quantile(np.array([[1 - level], [1 + level]]) / 2))


def ratio_interval(joint: JointStudent, rows: Ints, controls: Ints, level: float, link: Link | None) -> Floats:
    """Give the equal-tailed interval of each of `rows` over its control, which must be all but sure to be positive.

    P(x / y ≤ r) is then P(x − r·y ≤ 0), so the ends solve a quadratic in r (Fieller). Here r is measured from the ratio
    of the centres, so that nothing cancels.
    """
    if link is not None:
        return _linked_interval(joint, rows, controls, level, link, np.divide)
    ratio, control = joint.centre[rows] / joint.centre[controls], joint.root[controls]
    error, square = joint.root[rows] - ratio[:, np.newaxis] * control, standard_student(joint.df, level)[1] ** 2
    a = joint.centre[controls] ** 2 - square * (control * control).sum(axis=1)
    b, c = square * (error * control).sum(axis=1), square * (error * error).sum(axis=1)
    reach = np.sqrt(b * b + a * c)
    return np.stack([ratio - (b + reach) / a, ratio + (reach - b) / a], axis=1)


def _linked_interval(
    joint: JointStudent, rows: Ints, controls: Ints, level: float, link: Link, operation: np.ufunc
) -> Floats:
    """Give the interval of operation(link(x), link(y)) for Gaussian x and y, from a lattice that runs along x − y."""
    points, weights = _lattice(_INTERVAL_POINTS, 2)
    shocks, ends = special(np.ndarray).ndtri(points), np.empty((len(rows), 2))
    for place, (row, control) in enumerate(zip(rows, controls, strict=True)):
        lead, base = _lower_triangle(np.array([joint.root[row] - joint.root[control], joint.root[control]])) @ shocks
        values = operation(link(joint.centre[row] + base + lead), link(joint.centre[control] + base))
        order = np.argsort(values)
        below = np.cumsum(weights[order]) - weights[order] / 2
        ends[place] = np.interp([(1 - level) / 2, (1 + level) / 2], below, values[order])
    return ends


def chances_and_losses(joint: JointStudent, means: Floats, link: Link | None, sign: int) -> tuple[Floats, Floats]:
    """Give P(xₖ is the best) and E[best x − xₖ] for x = link(u), whose expectations are `means`.

    Only the leader's loss takes an integral. Any other entry loses that much, and what its mean lies behind.

    >>> joint = JointStudent(np.zeros(2), np.array([[5.0, 0.0], [5.0, 1.0]]), np.inf)
    >>> chances, losses = chances_and_losses(joint, joint.centre, None, 1)
    >>> chances.round(8).tolist(), (losses * np.sqrt(2 * np.pi)).round(8).tolist()
    ([0.5, 0.5], [1.0, 1.0])
    """
    rows, chances = contenders(joint, sign), np.zeros(len(means))
    turned = JointStudent(sign * joint.centre[rows], joint.root[rows], joint.df)
    method = _integrated if len(rows) <= MOST_INTEGRATED else _simulated
    quantity = link or np.asarray
    found, loss = method(turned, lambda u: sign * quantity(sign * u)) if len(rows) > 1 else (np.ones(1), 0.0)
    chances[rows] = found / found.sum()
    if joint.df <= 1:  # There is no mean.
        return chances, np.full(len(means), np.nan)
    return chances, np.maximum(loss + sign * (means[rows[0]] - means), 0)


def _integrated(joint: JointStudent, link: Link) -> tuple[Floats, float]:
    """Give each entry's chance of being the highest, and the first one's expected loss."""
    count = len(joint.centre)
    points, weights = _lattice(min(_POINTS_A_LEVEL * count, _MOST_POINTS), count + 1)
    squares = _chi_squares(joint.df + 1, points[-1])
    chances, loss = np.zeros(count), 0.0
    for winner in range(count):
        rivals = np.delete(np.arange(count), winner)
        leads = joint.differences(np.array([winner]), rivals)
        rivals = rivals[np.argsort(leads.centre / leads.scale, kind="stable")]
        centre = np.append(joint.centre[winner] - joint.centre[rivals], joint.centre[winner])
        root = np.vstack([joint.root[winner] - joint.root[rivals], joint.root[winner]])
        values, shares = _where_positive(JointStudent(centre, root, joint.df), points, squares)
        chances[winner] = shares @ weights
        if winner > 0:
            lead, own = values[np.argmin(rivals)], values[-1]
            loss += np.nansum((link(own) - link(own - lead)) * shares * weights)
    return chances, loss


def _where_positive(joint: JointStudent, points: Floats, squares: Floats) -> tuple[Floats, Floats]:
    """Map points of the unit cube to values of which all but the last are positive, with the probability of each.

    This is Genz's separation of variables: each coordinate in turn is placed within the part of its conditional
    distribution that is allowed, and that part's probability joins the weight. So small chances keep their digits.
    Given the first coordinate, the others are Gaussian with a spread that comes from `squares`.
    """
    functions, centre, lower = special(np.ndarray), joint.centre, _lower_triangle(joint.root)
    first = StudentBeliefs(np.zeros(1), np.ones(1), np.array([joint.df]))
    shares = np.full(points.shape[1], first.cdf(centre[0] / lower[0, 0]))
    shocks = np.empty((len(centre), points.shape[1]))
    shocks[0] = -first.quantile(np.maximum(points[0] * shares, 1e-100))
    spread = np.sqrt((joint.df + shocks[0] ** 2) / squares) if joint.df < np.inf else 1.0
    for row in range(1, len(centre) - 1):
        share = functions.ndtr((centre[row] + lower[row, :row] @ shocks[:row]) / (lower[row, row] * spread))
        shocks[row] = -spread * functions.ndtri(np.maximum(points[row] * share, 1e-300))
        shares = shares * share
    shocks[-1] = spread * functions.ndtri(points[-2])
    return centre[:, np.newaxis] + lower @ shocks, shares


def _simulated(joint: JointStudent, link: Link) -> tuple[Floats, float]:
    """Do as `_integrated`, from draws with a fixed seed."""
    random, lower = np.random.default_rng(0), _lower_triangle(joint.root)
    wins, loss = np.zeros(len(lower)), 0.0
    for _ in range(_SIMULATIONS // _SIMULATIONS_AT_ONCE):
        shocks = random.standard_normal((_SIMULATIONS_AT_ONCE, len(lower))) @ lower.T
        if joint.df < np.inf:
            shocks *= np.sqrt(joint.df / random.chisquare(joint.df, (_SIMULATIONS_AT_ONCE, 1)))
        draws = joint.centre + shocks
        wins += np.bincount(draws.argmax(axis=1), minlength=len(wins))
        loss += (link(draws.max(axis=1)) - link(draws[:, 0])).sum()
    return wins / _SIMULATIONS, loss / _SIMULATIONS


def _lower_triangle(root: Floats) -> Floats:
    """Give the Cholesky factor of root·rootᵀ, without forming that product."""
    lower = np.asarray(np.linalg.qr(root.T, mode="r")).T
    diagonal = lower.diagonal().copy()
    lower = lower * np.where(diagonal < 0, -1, 1)
    np.fill_diagonal(lower, np.maximum(np.abs(diagonal), _LEAST_SHARE * np.linalg.norm(root, axis=1)))
    return np.asarray(lower)


def _chi_squares(df: float, probabilities: Floats) -> Floats:
    return 2 * special(np.ndarray).gammaincinv(df / 2, probabilities) if df < np.inf else probabilities


def _lattice(count: int, dimensions: int) -> tuple[Floats, Floats]:
    """Give evenly spread points of the unit cube, with a row for each coordinate, and their weights.

    The first coordinate crowds toward its ends, where a quantile function is singular. The others are multiples of the
    roots of primes (Richtmyer), folded so that the integrand is periodic.
    """
    primes = [n for n in range(2, 8 * dimensions) if all(n % factor for factor in range(2, isqrt(n) + 1))]
    steps = np.arange(count) + 0.5
    others = np.abs(2 * (np.outer(np.sqrt(primes[: dimensions - 1]), steps) % 1) - 1)
    t = steps / count
    weights = (t * (1 - t)) ** 2
    return np.vstack([t**3 * (10 - 15 * t + 6 * t * t), others]), weights / weights.sum()
