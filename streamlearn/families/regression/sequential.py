"""Events, each predicted and then learned, in O(d²) for d columns where a new fit would take O(d³).

Rotating an event into a fit's factors yields its error and leverage on the way (Gentleman). The prior stays as the fit
chose it. Fading wears the prior down with the events, and giving that back does take O(d³).
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from streamlearn.families.batches import at_points
from streamlearn.families.beliefs import StudentBeliefs
from streamlearn.families.contract import Sums
from streamlearn.families.regression.basis import Basis, Features, alike
from streamlearn.families.regression.family import Regression
from streamlearn.families.regression.fit import Fit
from streamlearn.families.regression.prior import Prior
from streamlearn.families.student import positive
from streamlearn.numerics import Floats, Ints, Mask
from streamlearn.numerics.double import add, two_sum
from streamlearn.numerics.factor import DEPENDENT
from streamlearn.numerics.recursive import Factors, Met, add_in_turn

_LONGEST_STEP = 200  # In half-lives. What is so much lighter than the rest counts for nothing, and must not underflow.


class Turns(NamedTuple):
    """Events along the last axis. Those of each key stand together, in order."""

    points: Features
    weights: Floats
    leads: Floats  # The half-lives from the "now" of each prediction to its event
    waits: Floats  # The half-lives from the last prediction's "now" to this one's


def predict_in_turn(
    family: Regression, sums: Sums, prior: Prior, turns: Turns, slack: float
) -> Iterator[tuple[Ints, dict[str, Floats]]]:
    """The centre, `log_density` and `cdf` of each event's prediction from its key's sums and the events before it.

    They come for some of the events at a time. The prior may fade by the share `slack` before it is restored.
    """
    points, sums = turns.points, _with_origins(family, sums, turns)
    for batch, at, keys in at_points(alike(family, sums, ahead=points), points.keys, len(sums.counts)):
        own = Turns(points.some(at, keys), *(each[at] for each in turns[1:]))
        yield at, _predicted(Fit(Basis(family, batch), prior), own, slack, family.formula.logged)


def _with_origins(family: Regression, sums: Sums, turns: Turns) -> Sums:
    """Any origins suit empty sums: take the fold's, which are the first event that has a weight."""
    (keys, numbers, _), anchored, origins = turns.points, family.layout.anchored, sums.origins.copy()
    empty = (sums.lifetime if sums.lifetime.size else sums.values)[:, 0, 0] == 0
    for events in np.flatnonzero(empty[keys]), np.flatnonzero(empty[keys] & (turns.weights > 0)):
        firsts = events[np.diff(keys[events], prepend=-1) != 0]
        origins[np.ix_(keys[firsts], anchored)] = numbers[np.ix_(anchored, firsts)].T
    return replace(sums, origins=origins)


def _predicted(fit: Fit, turns: Turns, slack: float, logged: bool) -> dict[str, Floats]:
    prior, keys, outcomes, met = fit.prior, turns.points.keys, turns.points.numbers[-1], _learn(fit, turns, slack)
    if prior.beta:
        df, noise = np.array([np.inf]), np.array([1 / prior.beta])
    else:
        df = (fit.df - fit.basis.weight)[keys] + met.weight
        if prior.kind == "flat":
            df -= met.rank - (not fit.basis.columns.intercept) - fit.rank[keys]
        noise = (2 * prior.b + met.residual) / positive(df)
        if fit.basis.peers is not None:
            noise = np.where(_still_constant(fit, turns), np.maximum(noise, fit.lent_noise(keys, met.weight)), noise)
    errors = StudentBeliefs(np.zeros(1), np.sqrt(noise * (1 + met.leverage)), df)
    log_density, cdf = errors.peak()[1] + errors.log_fall(met.error), errors.cdf(met.error)
    if logged:
        return {"median": np.exp(outcomes - met.error), "log_density": log_density - outcomes, "cdf": cdf}
    return {"mean": outcomes - met.error, "log_density": log_density, "cdf": cdf}


def _still_constant(fit: Fit, turns: Turns) -> Mask:
    """Tell for each event whether its key's outcome has been constant until just before it."""
    basis, keys = fit.basis, turns.points.keys
    differs = (turns.points.numbers[-1] != basis.origins[keys, 0, -1]) & (turns.weights > 0)
    earlier = np.cumsum(differs) - differs
    before_key = np.maximum.accumulate(np.where(np.diff(keys, prepend=-1) != 0, earlier, 0))
    return np.asarray((basis.constant | (basis.weight == 0))[keys] & (earlier == before_key))


def _learn(fit: Fit, turns: Turns, slack: float) -> Met:
    basis, (points, weights, leads, waits) = fit.basis, turns
    rows, keys = basis.at(points)[0], points.keys
    rows[:, 0, -1], rows[:, 1, -1] = two_sum(points.numbers[-1], -basis.origins[keys, 0, -1])
    if not basis.columns.intercept:  # The pinned first row of U has an infinite weight, so it only reduces the others.
        pins = fit.upper[keys, 0]
        rows = np.stack(add((rows[:, 0], rows[:, 1]), (-pins[:, 0], -pins[:, 1])), axis=1)
    skipped, fades = np.maximum(leads - _LONGEST_STEP, 0), np.ones(len(keys))
    np.exp2(skipped[:-1] - waits[1:], out=fades[1:], where=keys[1:] == keys[:-1])
    weights = np.maximum(weights * np.exp2(leads - skipped), 2.0 ** (-3 * _LONGEST_STEP))
    factors = Factors(fit.upper, fit.diagonal, basis.weight.copy(), np.square(fit.extents, order="C"), DEPENDENT**2)
    return add_in_turn(factors, keys, rows, weights, fades, (fit.prior_rows, fit.penalties), slack)
