"""One key's sums joined with a prior.

Everything is read from one factorisation, Uᵀ D U = Σ w·zzᵀ + the prior, where z ends with the outcome. The prior on a
weight enters as one more event: "this term alone gave the prior mean", weighted by the prior's precision over the
noise's. So D's last entry is the penalised sum of squares, and for a row z with an outcome of 0, y = z·U⁻¹ gives

    m(x) = −y[last]        φᵀ S φ = σ² Σ y[j]² / D[j]        (Bishop, equations 1.70 to 1.72, 3.58 and 3.59)

The inverse of S⁻¹ is never used, and a coefficient is just the prediction for its own term alone.
"""

from dataclasses import dataclass
from math import log, nan, pi
from typing import Any

import numpy as np

from streamlearn.families.regression.basis import Basis
from streamlearn.families.regression.prior import Prior
from streamlearn.families.regression.scales import standardise
from streamlearn.numerics import Floats, Mask, widened
from streamlearn.numerics.double import add
from streamlearn.numerics.factor import DEPENDENT, add_rows, factorise, inverted, product, surviving_digits
from streamlearn.numerics.gamma import log_rising
from streamlearn.numerics.ridge import best_shrinkage, workspace

_ESTIMABLE = 1e-10


@dataclass(frozen=True)
class Projection:
    """What the posterior says of some linear functions of the weights."""

    solved: Floats  # y, for each function
    mean: Floats  # Double-double, of shape (2, functions)
    leverage: Floats  # The variance, in units of the noise's
    estimable: Mask  # False where it depends on a direction that neither the data nor the prior fix


class Fit:
    def __init__(self, basis: Basis, prior: Prior) -> None:
        self.basis, self.prior = basis, prior
        self.upper, self.diagonal = factorise(basis.gram, basis.count)
        self.pivots = self.diagonal[0, 0]
        self.from_raw = basis.move(basis.zero, basis.origins)
        self.extents = np.sqrt(basis.gram[:, 0].diagonal())
        self.blurred = (self.pivots == 0) & (self.extents > 0) & (basis.count > np.count_nonzero(self.pivots[:-1]))
        if not basis.intercept:
            self._pin_intercept()
        self.rank = int(np.count_nonzero(self.pivots[:-1])) - (not basis.intercept)
        self.exact = self.pivots[-1] == 0 and basis.weight > self.rank

        # Each weight is independently Gaussian in the basis about `centres`, with precision `penalties` / σ².
        self.centres, self.penalties = basis.zero, np.zeros(basis.size)
        self.shrinkage = prior.alpha / (prior.beta or 1)
        if prior.kind == "auto":
            self._choose_penalties()
        else:
            self.penalties[not basis.intercept : -1] = self.shrinkage
        self._add_prior()

        self._inverse = inverted(self.upper)
        self.free = self.pivots[:-1] == 0
        self.residual = float(self.pivots[-1])
        self.df = basis.weight + 2 * prior.a - {"auto": basis.intercept, "flat": self.rank}.get(prior.kind, 0)
        self.spread_df = prior.spread_df(self.df)
        self.noise_scale = prior.noise_scale(self.residual, self.df)

    def _pin_intercept(self) -> None:
        """Give "the intercept is 0" infinite weight. It takes the first row of U, which moves on to the others."""
        pin = self.from_raw[0]
        rest = np.stack(add((self.upper[0, 0], self.upper[0, 1]), (-pin[0], -pin[1])))
        weight = self.diagonal[:, :, :1].copy()
        self.upper[0], self.pivots[0] = pin, np.inf
        self.extents = np.hypot(self.extents, np.sqrt(weight[0, 0]) * rest[0])
        add_rows(self.upper, self.diagonal, rest[np.newaxis], weight, (DEPENDENT * self.extents) ** 2)

    def _choose_penalties(self) -> None:
        """N(0, σ²/λ) on each standardised feature, with the λ that maximises log evidence + log(√λ / (1 + λ)).

        Without its first row, U describes the centred data.
        """
        basis = self.basis
        self.centres, scales = standardise(basis)
        scales = scales[1:-1]
        upper = product(self.upper, basis.move(basis.origins, self.centres))[:-1, 0]
        root = (np.sqrt(self.pivots[1:-1, np.newaxis]) * upper[1:, 1:])[self.pivots[1:-1] > 0]
        design = root[:, :-1][:, scales > 0] / scales[scales > 0]
        df = basis.weight - basis.intercept
        self.shrinkage = 1.0  # The hyperprior's mode, for data that say nothing about λ
        if df > 0 and design.size and (self.pivots[-1] or root[:, -1].any()):
            problem, search = workspace(max(design.shape))
            problem[: len(design), 0, : 1 + design.shape[1]] = np.column_stack([root[:, -1], design])
            self.shrinkage = best_shrinkage(problem, self.pivots[-1], df, search)
        self.penalties[1:-1] = self.shrinkage * scales**2

    def _add_prior(self) -> None:
        terms = np.flatnonzero(self.penalties)
        events = np.eye(self.basis.size)[terms]
        events[:, -1] = self.prior.mean
        self.prior_rows = rows = product(widened(events), self.basis.move(self.centres, self.basis.origins))
        add_rows(self.upper, self.diagonal, rows, widened(self.penalties[np.newaxis, terms]), np.zeros(self.basis.size))

    def project(self, rows: Floats) -> Projection:
        solved = product(rows, self._inverse)
        y = solved[:, 0, :-1]
        leverage = (y**2) @ np.where(self.free, 0, 1 / self.pivots[:-1])
        estimable: Any = np.ones(len(y), dtype=bool)
        if self.free.any():  # What reaches a free direction must be no more than rounding from the columns before it.
            extents = self.extents[:-1]
            reach = np.maximum.accumulate(np.abs(y) / np.where(extents > 0, extents, np.inf), axis=1)
            estimable = (np.abs(y) <= _ESTIMABLE * reach * extents)[:, self.free].all(axis=1)
        return Projection(y, 0.0 - solved[:, :, -1].T, leverage, estimable)

    def digits(self) -> Floats:
        """About how many digits of each pivot survive the rounding of the sums."""
        return surviving_digits(self.basis.gram, self.basis.count, self._inverse, self.pivots)

    def log_evidence(self) -> float:
        """log p(t | x), with the weights and any unknown noise integrated out (Bishop, equation 3.86)."""
        prior, pivots, weight = self.prior, self.pivots[not self.basis.intercept : -1], self.basis.weight
        if weight == 0 and prior.kind == "fixed":
            return 0.0
        if not self.noise_scale > 0 or (prior.kind == "flat" and self.rank < len(self.basis.terms)):
            return nan
        occam = float(np.log(self.penalties[self.penalties > 0]).sum() - np.log(pivots[pivots > 0]).sum()) / 2
        if prior.beta:
            return occam + (weight * log(prior.beta / (2 * pi)) - prior.beta * self.residual) / 2
        if prior.a:
            gain = float(log_rising(prior.a, weight / 2) - prior.a * np.log1p(self.residual / (2 * prior.b)))
            return occam + gain - weight / 2 * log(pi * (2 * prior.b + self.residual))
        return occam + float(log_rising(1.0, self.df / 2)) - log(self.df / 2) - self.df / 2 * log(pi * self.residual)

    def precision(self) -> Floats:
        """S⁻¹ = the prior's precision + β Σ φφᵀ, in the user's own terms."""
        basis = self.basis
        to_raw, prior_rows = basis.move(basis.origins, basis.zero), basis.move(self.centres, basis.zero)[:, 0]
        data = product(to_raw.transpose(2, 1, 0), product(basis.gram, to_raw))[:, 0]
        return (data + prior_rows.T @ (self.penalties[:, np.newaxis] * prior_rows)) / self.noise_scale
