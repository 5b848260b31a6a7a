"""Tests that stay valid however often one looks.

Each gives the log of a Bayes factor against "there is no difference". Where that is true, the factor is a martingale
with mean 1, so it ever reaches 1/α with a probability of at most α (Ville's inequality). The prior within the factor
decides only how soon a true difference is found. docs/comparisons.md has the measured figures.
"""

import numpy as np

from streamlearn.analysis.quadrature import Contests
from streamlearn.numerics import Floats, Mask
from streamlearn.numerics.gamma import log_rising

USUAL_EFFECT = 0.09  # The log of the lift that is found soonest

# The prior on the size of an effect. Its log has a Student-t density about the usual effect, taken on a grid. Unlike a
# normal prior about 0 it spends little on effects that are too small to find, and still leaves some for every size.
_STEPS = np.arange(-24, 19) / 2 * np.log(2)
_EFFECTS = USUAL_EFFECT * np.exp(_STEPS)
_WEIGHTS = (1 + (_STEPS / 0.8) ** 2 / 2) ** -1.5
_LOG_WEIGHTS = np.log(_WEIGHTS / _WEIGHTS.sum())

_CONCENTRATIONS = (1.0, 1e2, 1e4, 1e6)  # Of the priors on a wrong split, from wildly wrong to wrong by a thousandth


def log_factor_of_effect(z: Floats, error: Floats) -> Floats:
    """Give the log Bayes factor for a positive effect, whose estimate is z times its standard `error`.

    The factor is Σ w·exp(z·θ − θ²/2), where θ = effect / error, over the prior's effects and their weights w.

    >>> np.exp(log_factor_of_effect(np.array([0.0, 2.0, 4.0]), np.full(3, 0.03))).round(1).tolist()
    [0.2, 3.0, 796.4]
    """
    total = np.full(np.shape(z), -np.inf)
    for effect, log_weight in zip(_EFFECTS, _LOG_WEIGHTS, strict=True):
        theta = effect / error
        total = np.logaddexp(total, log_weight + theta * (z - theta / 2))
    return total


def shows_effect(z: Floats, error: Floats, alpha: Floats) -> Mask:
    """Tell where the factor has reached 1/α. It is at most exp(z²/2), so most need not be computed."""
    needed = -np.log(alpha)
    shown: Mask = z > np.sqrt(2 * needed)
    if shown.any():
        shown[shown] = log_factor_of_effect(z[shown], error[shown]) >= needed[shown]
    return shown


def log_factor_of_split(counts: Floats, shares: Floats, contests: Contests) -> Floats:
    """Give for each contest the log Bayes factor for "its keys do not get these shares of the traffic".

    The factor sets a Dirichlet-multinomial about the shares against the multinomial. If a contest's shares add up to
    less than 1, the rest belongs to keys that have had no traffic.
    """
    totals = np.add.reduceat(counts, contests.starts)
    factors = []
    for concentration in _CONCENTRATIONS:
        by_key = log_rising(concentration * shares, counts) - counts * np.log(shares)
        factors.append(np.add.reduceat(by_key, contests.starts) - log_rising(concentration, totals))
    return np.asarray(np.logaddexp.reduce(factors) - np.log(len(factors)))
