"""The sums of some keys, each joined with a prior. The first axis of each array runs over the keys.

Everything is read from one factorisation, Uᵀ D U = Σ w·zzᵀ + the prior, where z ends with the outcome. The prior on a
weight enters as one more event: "this term alone gave the prior mean", weighted by the prior's precision over the
noise's. So D's last entry is the penalised sum of squares, and for a row z with an outcome of 0, y = z·U⁻¹ gives

    m(x) = −y[last]        φᵀ S φ = σ² Σ y[j]² / D[j]        (Bishop, equations 1.70 to 1.72, 3.58 and 3.59)

The inverse of S⁻¹ is never used, and a coefficient is just the prediction for its own term alone.
"""

from dataclasses import dataclass
from functools import cached_property
from math import log, nan, pi
from typing import Any

import numpy as np

from streamlearn.families.borrowing import borrowed_noise
from streamlearn.families.regression.basis import Basis
from streamlearn.families.regression.exact import doubt
from streamlearn.families.regression.notes import caveats
from streamlearn.families.regression.prior import Prior
from streamlearn.families.regression.scales import standardise
from streamlearn.families.student import positive
from streamlearn.numerics import Floats, Ints, Mask, diagonals, identity, widened
from streamlearn.numerics.double import add
from streamlearn.numerics.factor import DEPENDENT, add_rows, factorise, solved
from streamlearn.numerics.gamma import log_rising
from streamlearn.numerics.ridge import best_shrinkages

_ESTIMABLE = 1e-10


@dataclass(frozen=True)
class Projection:
    """What the posterior says of a stack of linear functions of the weights. The second axis runs over those."""

    solved: Floats  # y, for each function
    mean: Floats  # Double-double, along the last axis
    leverage: Floats  # The variance, in units of the noise's
    estimable: Mask  # False where it depends on a direction that neither the data nor the prior fix


def noise_scale(prior: Prior, residual: Any, df: Any) -> Any:
    """σ², or its Student-t counterpart b/a, given the penalised sum of squares; for arrays or plain floats."""
    if prior.beta:
        return 1 / prior.beta
    return (positive(residual) if prior.kind == "auto" else 2 * prior.b + residual) / positive(df)


class Fit:
    def __init__(self, basis: Basis, prior: Prior) -> None:
        self.basis, self.prior, intercept = basis, prior, basis.columns.intercept
        self.upper, self.diagonal = factorise(basis.gram, basis.counts)
        self.pivots = self.diagonal[:, 0]
        self.extents = np.sqrt(diagonals(basis.gram))
        self.blurred = (self.pivots == 0) & (self.extents > 0) & (basis.counts > self._filled())[:, np.newaxis]
        if not intercept:
            self._pin_intercept()
        self.rank = self._filled() - (not intercept)
        self.exact = (self.pivots[:, -1] == 0) & (basis.weight > self.rank)
        self.doubt = np.zeros(len(self.rank))  # What stands in for the residual of an exact fit
        if prior.kind != "fixed":
            self.doubt = doubt(basis, self.upper, self.pivots, self.rank)

        # Each weight is independently Gaussian in the basis about `centres`, with precision `penalties` / σ².
        self.centres, self.penalties = basis.zero, np.zeros(self.pivots.shape)
        self.shrinkage: Any = prior.alpha / (prior.beta or 1)
        if prior.kind == "auto":
            self.pivots[:, -1] += self.doubt
            self._choose_penalties()
        else:
            self.penalties[:, not intercept : -1] = self.shrinkage
        self._add_prior()

        self.free = self.pivots[:, :-1] == 0
        self.variances = np.where(self.free, 0, 1 / self.pivots[:, :-1])  # Of each y[j]'s weight, over the noise's
        self.residual = self.pivots[:, -1]
        unpenalised = self.rank if prior.kind == "flat" else int(intercept and prior.kind == "auto")
        self.df = basis.weight + 2 * prior.a - unpenalised
        self.noise_scale = np.full(len(self.df), noise_scale(prior, self.residual, self.df))
        lent = self.lent_noise(np.arange(len(self.df)), basis.weight)
        self.borrowed = basis.constant & (self.df > 0) & (lent > np.nan_to_num(self.noise_scale))
        self.noise_scale[self.borrowed] = lent[self.borrowed]

    def lent_noise(self, keys: Ints, weight: Floats) -> Floats:
        """The σ² that other keys lend to these `keys`, if their outcomes stay constant over events of this `weight`."""
        if self.basis.peers is None:
            return np.zeros(len(keys))
        return borrowed_noise(self.basis.peers, self.basis.origins[keys, 0, -1:], weight[:, np.newaxis])[:, 0]

    def _filled(self) -> Ints:
        return np.asarray((self.pivots[:, :-1] != 0).sum(axis=1))

    def _pin_intercept(self) -> None:
        """Give "the intercept is 0" infinite weight. It takes the first row of U, which moves on to the others."""
        pin, first = self.basis.move(self.basis.zero, self.basis.origins)[:, 0], self.upper[:, 0]
        rest = np.stack(add((first[:, 0], first[:, 1]), (-pin[:, 0], -pin[:, 1])), axis=1)
        weight = self.diagonal[:, :, :1].copy()
        self.upper[:, 0], self.pivots[:, 0] = pin, np.inf
        self.extents = np.hypot(self.extents, np.sqrt(weight[:, 0]) * rest[:, 0])
        add_rows(self.upper, self.diagonal, rest[:, np.newaxis], weight, (DEPENDENT * self.extents) ** 2)

    def _choose_penalties(self) -> None:
        """N(0, σ²/λ) on each standardised feature, with the λ that maximises log evidence + log(√λ / (1 + λ)).

        Without its first row, U describes the centred data.
        """
        basis = self.basis
        self.centres, scales = standardise(basis, self.upper, self.pivots)
        upper = basis.move(basis.origins, self.centres, self.upper)
        self.shrinkage = best_shrinkages(upper, self.diagonal, scales, basis.weight - basis.columns.intercept)
        if basis.columns.intercept:
            # A constant outcome leaves the evidence silent on λ, yet it speaks against any effect. Were λ to stay at 1,
            # each feature would add as much doubt as the intercept, and a bandit would try a dead arm for longer.
            self.shrinkage[basis.constant] = np.maximum(basis.weight[basis.constant] ** 2, 1)
        self.penalties[:, 1:-1] = self.shrinkage[:, np.newaxis] * scales[:, 1:-1] ** 2

    def _add_prior(self) -> None:
        """A feature without a penalty has been constant, and the rounding of the others' must not determine it."""
        basis, events = self.basis, identity(self.basis.size, len(self.upper))
        events[:, :, 0, -1] = self.prior.mean
        self.prior_rows = basis.move(self.centres, basis.origins, events)
        floors = np.where(self.penalties > 0, 0, (DEPENDENT * self.extents) ** 2)
        floors[:, -1] = 0
        add_rows(self.upper, self.diagonal, self.prior_rows, widened(self.penalties), floors)

    @cached_property
    def caveats(self) -> dict[str, Mask]:
        return caveats(self)

    def project(self, rows: Floats, keys: Ints) -> Projection:
        """Each matrix in the stack `rows`, by the posterior of its own one of `keys`."""
        found = solved(self.upper, rows, keys)
        y = found[:, :, 0, :-1]
        leverage = np.einsum("kfj,kj->kf", y * y, self.variances.take(keys, axis=0))
        estimable: Any = np.ones(leverage.shape, dtype=bool)
        if self.free.any():  # What reaches a free direction must be no more than rounding from the columns before it.
            extents = self.extents[keys, np.newaxis, :-1]
            reach = np.maximum.accumulate(np.abs(y) / np.where(extents > 0, extents, np.inf), axis=2)
            estimable = ((np.abs(y) <= _ESTIMABLE * reach * extents) | ~self.free[keys, np.newaxis]).all(axis=2)
        return Projection(y, 0.0 - found[..., -1], leverage, estimable)

    def log_evidence(self) -> Floats:
        """log p(t | x), with the weights and any unknown noise integrated out (Bishop, equation 3.86)."""
        prior, columns, weight, half = self.prior, self.basis.columns, self.basis.weight, self.df / 2
        found = (_log_product(self.penalties) - _log_product(self.pivots[:, not columns.intercept : -1])) / 2
        if prior.beta:
            found += (weight * log(prior.beta / (2 * pi)) - prior.beta * self.residual) / 2
        elif prior.a:
            found += log_rising(prior.a, weight / 2) - prior.a * np.log1p(self.residual / (2 * prior.b))
            found -= weight / 2 * np.log(pi * (2 * prior.b + self.residual))
        else:
            found += log_rising(1.0, half) - np.log(half) - half * np.log(pi * self.residual)
        if prior.kind == "fixed":
            return np.where(weight == 0, 0.0, found)
        known = (self.noise_scale > 0) & ~self.borrowed
        return np.where(known & (prior.kind == "auto" or self.rank >= len(columns.terms)), found, nan)

    def precision(self) -> Floats:
        """S⁻¹ = the prior's precision + β Σ φφᵀ, in the user's own terms."""
        basis = self.basis
        data = basis.layout.move_sums(basis.gram, basis.origins, basis.zero, basis.columns.places)[:, :, 0]
        events = basis.move(self.centres, basis.zero)[:, :, 0]
        prior = events.swapaxes(1, 2) @ (self.penalties[..., np.newaxis] * events)
        return np.asarray((data + prior) / positive(self.noise_scale)[:, np.newaxis, np.newaxis])


def _log_product(factors: Floats) -> Floats:
    """Of each row's positive entries."""
    return np.asarray(np.log(np.where(factors > 0, factors, 1.0)).sum(axis=1))
