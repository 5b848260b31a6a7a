"""One key's events, each predicted and then learned, in O(d²) for d columns where a new fit would take O(d³).

Rotating an event into a fit's factors yields its error and leverage on the way (Gentleman). The prior stays as the fit
chose it. Fading wears the prior down with the events, and giving that back does take O(d³).
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from streamlearn.families.beliefs import StudentBeliefs
from streamlearn.families.contract import Sums
from streamlearn.families.regression.family import Regression
from streamlearn.families.regression.fit import Fit
from streamlearn.families.regression.prior import Prior
from streamlearn.numerics import Floats, Ints
from streamlearn.numerics.double import add, two_sum
from streamlearn.numerics.factor import DEPENDENT
from streamlearn.numerics.recursive import Factors, Met, add_in_turn

_LONGEST_STEP = 200  # In half-lives. What is so much lighter than the rest counts for nothing, and must not underflow.


class Turns(NamedTuple):
    """Events in order, along the last axis."""

    numbers: Floats  # The layout's variables
    levels: Ints
    weights: Floats
    leads: Floats  # The half-lives from the "now" of each prediction to its event
    waits: Floats  # The half-lives from the last prediction's "now" to this one's


def predict_in_turn(family: Regression, sums: Sums, prior: Prior, turns: Turns, slack: float) -> dict[str, Floats]:
    """The centre, `log_density` and `cdf` of each event's prediction from one key's sums and the events before it.

    The prior may fade by the share `slack` before it is restored.
    """
    if not (sums.values.any() or sums.lifetime.any()):  # Any origins suit empty sums: take the fold's.
        origins, anchored = np.zeros_like(sums.origins), family.layout.anchored
        origins[0, anchored] = turns.numbers[anchored, (turns.weights > 0).argmax()]
        sums = replace(sums, origins=origins)
    fit = family.fit(sums, 0, prior, ahead=turns.levels)
    outcomes, met = turns.numbers[-1], _learn(fit, turns, slack)
    if prior.beta:
        df, noise = np.array([np.inf]), np.array([1 / prior.beta])
    else:
        df = fit.df - fit.basis.weight + met.weight
        if prior.kind == "flat":
            df -= met.rank - (not fit.basis.intercept) - fit.rank
        noise = np.where(df > 0, (2 * prior.b + met.residual) / df, np.nan)
    errors = StudentBeliefs(np.zeros(1), np.sqrt(noise * (1 + met.leverage)), df)
    log_density, cdf = errors.peak()[1] + errors.log_fall(met.error), errors.cdf(met.error)
    if family.formula.logged:
        return {"median": np.exp(outcomes - met.error), "log_density": log_density - outcomes, "cdf": cdf}
    return {"mean": outcomes - met.error, "log_density": log_density, "cdf": cdf}


def _learn(fit: Fit, turns: Turns, slack: float) -> Met:
    basis, (numbers, levels, weights, leads, waits) = fit.basis, turns
    rows = basis.at(numbers, levels)[0]
    rows[:, 0, -1], rows[:, 1, -1] = two_sum(numbers[-1], -basis.origins[0, -1])
    if not basis.intercept:  # The pinned first row of U has an infinite weight, so it only reduces the others.
        rows = np.stack(add((rows[:, 0], rows[:, 1]), (-fit.upper[0, 0], -fit.upper[0, 1])), axis=1)
    skipped = np.maximum(leads - _LONGEST_STEP, 0)
    fades = np.exp2(np.append(0, skipped[:-1] - waits[1:]))
    weights = np.maximum(weights * np.exp2(leads - skipped), 2.0 ** (-3 * _LONGEST_STEP))
    factors = Factors(fit.upper, fit.diagonal, fit.extents**2, DEPENDENT**2)
    lasting = fit.prior_rows, fit.penalties[fit.penalties > 0]
    return add_in_turn(factors, basis.weight, rows, weights, fades, lasting, slack)
