"""Fits that learn event by event, in O(d²) for d columns where a new fit from the sums would take O(d³).

Rotating an event into a fit's factors yields its error and leverage on the way (Gentleman). The prior stays as the fit
chose it. Fading wears the prior down with the events, and giving that back does take O(d³).
"""

import struct
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from streamlearn.families.batches import at_points, joined
from streamlearn.families.beliefs import StudentBeliefs
from streamlearn.families.contract import Points, Steps
from streamlearn.families.regression.design import Design, Terms, alike
from streamlearn.families.regression.fit import Figures, Fit, Prior
from streamlearn.families.sums import Journal, Sums
from streamlearn.numerics import Floats, Ints, Mask

_LONGEST_STEP = 200  # In half-lives. What is so much lighter than the rest counts for nothing, and must not underflow.
_LEAST_SHARE = 1e-14  # Of its column's sum of squares. A smaller pivot may be the rounding of dependent inputs.


class IncrementalFit:
    """This takes over a fit, and changes its factors."""

    def __init__(self, fit: Fit) -> None:
        self.fit, size = fit, fit.columns.size
        self._totals = np.ones((len(fit.upper), 2))
        self._totals[:, 0] = fit.figures.weight
        self._squares = np.square(fit.vectors[:, fit.kernels.EXTENTS, :size], order="C")

    def learner(
        self, values: Floats, keys: Ints, blocks: Ints, weights: Floats, fades: Floats, slack: float
    ) -> tuple[Floats, Sequence[Callable[[], None]]]:
        """Give room for what each of these events meets, and the calls that learn them. See `add_in_turn`."""
        fit, met = self.fit, np.empty((6, len(keys)))
        rows, fill = fit.row_filler(values, keys, blocks)
        state = fit.upper, fit.pivots, fit.vectors, fit.prior_rows, self._totals, self._squares
        return met, (fill, fit.bind(fit.kernels.add_in_turn, *state, keys, rows, weights, fades, slack, met, *fit.room))

    @cached_property
    def _one_event(self) -> tuple[Callable[..., None], Floats, Sequence[Callable[[], None]]]:
        buffer, key = np.zeros(1 + len(self.fit.layout.variables)), np.zeros(1, np.int64)
        met, calls = self.learner(buffer[1:].reshape(-1, 1), key, key.reshape(1, 1), buffer[:1], np.ones(1), 0.0)
        return partial(struct.Struct(f"{len(buffer)}d").pack_into, buffer.data, 0), met, calls

    def catch_up(self, journal: Journal) -> bool:
        """Let a single fit without levels learn some events, and tell whether its digits can still be trusted."""
        pack, met, (fill, add) = self._one_event
        fit, (weight, rank, doubt, shrinkage, _, *others) = self.fit, self.fit.figures
        for own_weight, values in journal:
            pack(own_weight, *values)
            fill()
            add()
            weight += own_weight
        journal.clear()
        residual = fit.pivots.item(fit.columns.size - 1)
        fit.take(Figures(weight, rank, doubt, shrinkage, residual, *others))
        return met.item(5) > _LEAST_SHARE


def scores_in_turn(terms: Terms, sums: Sums, points: Points, steps: Steps, prior: Prior) -> dict[str, Floats]:
    """Give the centre, `log_density` and `cdf` of each point's prediction from its key's sums and earlier points."""
    values, parts = np.array(terms.layout.values(points.numbers)), []
    sums = _with_origins(terms, sums, points.rows, values, steps.weights)
    for batch, at, keys in at_points(alike(terms, sums, ahead=points), points.rows, len(sums.counts)):
        fit = Fit(Design(terms, batch.sums, batch.seen), batch.sums, prior, lasting=True).computed()
        own = steps._replace(weights=steps.weights[at], leads=steps.leads[at], waits=steps.waits[at])
        parts.append((at, _scores(fit, points.some(at, keys), values.take(at, axis=1), own)))
    return joined(len(points.rows), parts)


def _with_origins(terms: Terms, sums: Sums, keys: Ints, values: Floats, weights: Floats) -> Sums:
    """Give empty sums the origins that the fold would: those of the first event that has a weight."""
    anchored, origins, empty = terms.layout.anchored, sums.origins.copy(), sums.weightless()
    for events in np.flatnonzero(empty[keys]), np.flatnonzero(empty[keys] & (weights > 0)):
        firsts = events[np.diff(keys[events], prepend=-1) != 0]
        origins[np.ix_(keys[firsts], anchored)] = values[np.ix_(anchored, firsts)].T
    return replace(sums, origins=origins)


def _scores(fit: Fit, points: Points, values: Floats, steps: Steps) -> dict[str, Floats]:
    prior, keys, outcomes = fit.prior, points.rows, values[-1]
    skipped, fades = np.maximum(steps.leads - _LONGEST_STEP, 0), np.ones(len(keys))
    np.exp2(skipped[:-1] - steps.waits[1:], out=fades[1:], where=keys[1:] == keys[:-1])
    weights = np.maximum(steps.weights * np.exp2(steps.leads - skipped), 2.0 ** (-3 * _LONGEST_STEP))
    met, calls = IncrementalFit(fit).learner(values, keys, fit.design.blocks_at(points), weights, fades, steps.slack)
    for call in calls:
        call()
    leverage, error, residual, weight, rank, _ = met
    if prior.beta:
        df, noise = np.array([np.inf]), np.array([1 / prior.beta])
    else:
        df = (fit.df - fit.figures.weight)[keys] + weight
        if prior.kind == "flat":
            df -= rank - (0 if fit.columns.intercept else 1) - fit.figures.rank[keys]
        noise = prior.noise(residual, df)
        if fit.sums.peers is not None:
            constant = _still_constant(fit, keys, outcomes, steps.weights)
            noise = np.where(constant, np.fmax(noise, fit.lent_noise(keys, weight)), noise)
    errors = StudentBeliefs(np.zeros(1), np.sqrt(noise * (1 + leverage)), df)
    log_density = errors.peak()[1] + errors.log_fall(error)
    if fit.design.terms.logged:
        columns = {"median": np.exp(outcomes - error), "log_density": log_density - outcomes}
    else:
        columns = {"mean": outcomes - error, "log_density": log_density}
    if steps.with_cdf:
        columns["cdf"] = errors.cdf(error)
    return columns


def _still_constant(fit: Fit, keys: Ints, outcomes: Floats, weights: Floats) -> Mask:
    """Tell for each event whether its key's outcome has been constant until just before it."""
    differs = (outcomes != fit.sums.origins[keys, -1]) & (weights > 0)
    earlier = np.cumsum(differs) - differs
    before_key = np.maximum.accumulate(np.where(np.diff(keys, prepend=-1) != 0, earlier, 0))
    return np.asarray((fit.figures.constant | (fit.figures.weight == 0))[keys] & (earlier == before_key))
