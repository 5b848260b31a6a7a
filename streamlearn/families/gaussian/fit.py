"""The sums of some keys, each joined with a normal-inverse-Wishart prior. The first axis runs over keys or points.

The prior enters as events: one at its mean with weight α, and one along each field with weight 2b. Then Uᵀ D U =
Σ w·zzᵀ + the prior holds the whole posterior. D starts with the mean's weight κ, U's first row is the mean, and the
other rows are the scatter Ψ about it. With the given fields first, the rows after theirs are the conditional scatter.
"""

from math import nan, pi
from typing import Any

import numpy as np
from scipy.special import fdtr, gammaln, stdtr

from streamlearn.families.borrowing import BORROWED, Outcomes, borrowed_noise
from streamlearn.families.caveats import among, few_digits, tiny_values
from streamlearn.families.contract import Notes, Sums
from streamlearn.families.gaussian.family import Prior
from streamlearn.families.layout import Layout
from streamlearn.families.quantiles import gamma_interval
from streamlearn.families.student import HEAVY_TAILS, Student, positive
from streamlearn.numerics import Floats, Ints, Mask, identity, widened
from streamlearn.numerics.double import Pair, add, two_sum
from streamlearn.numerics.factor import add_rows, factorise, solved, surviving_digits
from streamlearn.numerics.gamma import log_rising
from streamlearn.numerics.powers import expanded


class Fit:
    """`weight`, `kappa` and `df` are columns, so that they broadcast over the fields."""

    def __init__(self, layout: Layout, sums: Sums, prior: Prior) -> None:
        self.layout, self.prior, self.size = layout, prior, len(layout.variables)
        self.gram, self.origins, self.counts = sums.gram(), sums.origins, sums.counts
        self.weight = self.gram[:, 0, 0, :1]
        self.kappa = self.weight + prior.alpha
        self.df = self.weight + (2 * prior.a if prior.alpha else -self.size)  # Of each mean, and each prediction
        self.borrowed = self._borrowed(sums)
        self.upper, self.pivots = self._factors()
        self.mean, self._mean_low = self._mean(self.upper, self.kappa)

    def _borrowed(self, sums: Sums) -> Floats:
        """The scatter that each field which has not varied must gain, to have the noise that the other keys lend it."""
        if sums.peers is None:
            return np.zeros(self.origins.shape)
        own = Outcomes.of(sums, self.layout.dense, self.size)
        lacking = borrowed_noise(sums.peers, own.mean, self.weight) * self.df - own.variance * self.weight
        return np.where(own.constant & (lacking > 0), lacking, 0.0)

    def _factors(self, order: Ints | None = None) -> tuple[Floats, Floats]:
        """U and D, with the fields in this order."""
        prior, gram, origins = self.prior, self.gram, self.origins
        if self.borrowed.any():
            gram, fields = gram.copy(), np.arange(1, 1 + self.size)
            gram[:, fields, 0, fields] += self.borrowed
        if order is not None:
            columns = np.append(0, order + 1)
            gram, origins = gram.take(columns, axis=1).take(columns, axis=3), origins[:, order]
        upper, pivots = factorise(gram, self.counts)
        if prior.alpha:
            events, weights = identity(1 + self.size, len(gram)), np.full(gram.shape[:2], 2 * prior.b)
            events[:, 0, 0, 1:], events[:, 0, 1, 1:] = two_sum(prior.mean, -origins)
            weights[:, 0] = prior.alpha
            add_rows(upper, pivots, events, widened(weights), np.zeros(weights.shape))
        return upper, pivots[:, 0]

    def _mean(self, upper: Floats, weight: Floats) -> Pair:
        return add((self.origins, 0 * positive(weight)), (upper[:, 0, 0, 1:], upper[:, 0, 1, 1:]))

    def describe(self, level: float) -> tuple[dict[str, Any], Notes]:
        """The fields of a JointPosterior, or for one field of a GaussianPosterior, and its notes."""
        student = Student(self.df[:, 0], level, np.arange(len(self.df))[:, np.newaxis])
        own = self.upper, self.pivots
        if self.prior.alpha or self.borrowed.any():
            upper, pivots = factorise(self.gram, self.counts)
            own = upper, pivots[:, 0]
        noise, spread = _noise(self.upper, self.pivots, 1, self.df), _scatter(*own)
        scale = np.sqrt(noise / self.kappa)
        lists = {
            "mean": self.mean,
            "sd": scale * np.sqrt(student.variance),
            "scale": scale,
            "interval": student.interval(self.mean, scale),
            "variance_interval": (noise * self.df / 2)[..., np.newaxis] / gamma_interval(self.df / 2, level)[..., ::-1],
            "mean_ml": self._mean(own[0], self.weight)[0],
        }
        unknown = 0 * (noise[:, np.newaxis] + noise[..., np.newaxis])
        matrices = {
            "": _scatter(self.upper, self.pivots) * (student.variance / student.df)[..., np.newaxis] + unknown,
            "_ml": spread / positive(self.weight)[..., np.newaxis],
            "_unbiased": spread / positive(self.weight - 1)[..., np.newaxis],
        }
        if self.size > 1:
            fields = lists | {f"covariance{kind}": matrix for kind, matrix in matrices.items()}
        else:
            fields = {name: values[:, 0] for name, values in lists.items()}
            fields |= {f"variance{kind}": matrix[:, 0, 0] for kind, matrix in matrices.items()}
        notes = self._caveats(self.df)
        if self.prior.alpha:
            notes["There are too few events for all the ML and unbiased estimates."] = self.weight[:, 0] <= 1
        return fields | {"df": student.df[:, 0], "log_evidence": self._log_evidence()}, notes

    def _log_evidence(self) -> Floats:
        """Under `flat`, against the density |Σ|^(−(d + 1)/2), which has no normaliser."""
        prior, weight, halves, pivots = self.prior, self.weight, np.arange(self.size) / 2, positive(self.pivots[:, 1:])
        if not prior.alpha:
            each = gammaln(positive(self.df) / 2 + halves) - (weight - 1) / 2 * np.log(pi * pivots) - np.log(weight) / 2
        else:
            each = log_rising(prior.a + halves, weight / 2) - weight / 2 * np.log(pi * pivots)
            each -= (prior.a + halves[-1]) * np.log(pivots / (2 * prior.b)) + np.log1p(weight / prior.alpha) / 2
        return np.where(self.borrowed.any(axis=1), nan, each.sum(axis=1))

    def expect(self, keys: Ints) -> dict[str, Floats]:
        """The fields of StudentBeliefs about the mean, for a model of one field."""
        scale = np.sqrt(_noise(self.upper, self.pivots, 1, self.df) / self.kappa)
        return {"centre": self.mean[keys, 0], "scale": scale[keys, 0], "df": self.df[keys, 0]}

    def predict(self, keys: Ints, outcomes: Floats, level: float) -> tuple[dict[str, Any], Notes]:
        """For a model of one field."""
        noise = _noise(self.upper, self.pivots, 1, self.df)
        mean, low, noise, model = (e[:, 0][keys] for e in (self.mean, self._mean_low, noise, noise / self.kappa))
        fields = Student(self.df[:, 0], level, keys).prediction(mean, noise, model, outcomes - mean - low)
        return fields, {note: applies[keys] for note, applies in self._caveats(self.df).items()}

    def scores(self, keys: Ints, values: Floats) -> dict[str, Floats]:
        """The `mean`, `log_density` and `cdf` at each column of `values`, which holds a whole event.

        For several fields, `cdf` is ½ + ½·P(nearer to the mean than the point), so that a central interval of it stands
        for the predictive ellipsoid. The squared Mahalanobis distance over the number of fields is an F variable.
        """
        size, df = self.size, positive(self.df[:, 0])
        scatter = positive(self.pivots[:, 1:]) * (1 + 1 / self.pivots[:, :1])
        log_peak = log_rising(df / 2, size / 2) - np.log(pi * scatter).sum(axis=1) / 2
        rows = expanded(values, self.origins, keys, self.layout.recipe)[:, np.newaxis]
        standard = solved(self.upper, rows, keys)[:, 0, 0, 1:] / np.sqrt(scatter).take(keys, axis=0)
        distance, df, mean = (standard**2).sum(axis=1), df[keys], self.mean.take(keys, axis=0)
        cdf = (1 + fdtr(size, df, distance * df / size)) / 2 if size > 1 else stdtr(df, standard[:, 0] * np.sqrt(df))
        log_density = log_peak[keys] - (df + size) / 2 * np.log1p(distance)
        return {"mean": mean if size > 1 else mean[:, 0], "log_density": log_density, "cdf": cdf}

    def condition(self, keys: Ints, given: Mask, values: Floats, level: float) -> tuple[dict[str, Any], Notes]:
        """The fields of a JointPrediction at each column of `values`, all of which hold the same `given` fields."""
        order, known = np.argsort(~given, kind="stable"), 1 + int(given.sum())
        upper, pivots = self._factors(order)
        rest, df = order[known - 1 :], self.df + known - 1

        # Solved by the rows of the given fields alone, z ends with how far each other origin lies above its mean.
        rows = expanded(np.nan_to_num(values[order]), self.origins[:, order], keys, self.layout.recipe)
        rows[:, :, known:] = 0
        before = upper.copy()
        before[:, known:] = identity(1 + self.size)[known:]
        found = solved(before, rows[:, np.newaxis], keys)[:, 0]
        unknown = np.where(pivots[:, :known].all(axis=1, keepdims=True), 0, nan)[keys]
        stretch = 1 + ((found[:, 0, :known] ** 2) / pivots[keys, :known]).sum(axis=1, keepdims=True)

        mean, scale = values.T.copy(), np.zeros(values.T.shape)
        mean[:, rest] = add((self.origins[:, rest][keys], unknown), (-found[:, 0, known:], -found[:, 1, known:]))[0]
        scale[:, rest] = np.sqrt(stretch * _noise(upper, pivots, known, df)[keys]) + unknown
        student = Student(df[:, 0], level, keys[:, np.newaxis])
        fields = {
            "mean": mean,
            "sd": np.where(given, 0, scale * np.sqrt(student.variance)),
            "scale": scale,
            "df": student.df[:, 0],
            "interval": np.where(given[:, np.newaxis], mean[..., np.newaxis], student.interval(mean, scale)),
            "log_density": self.scores(keys, values)["log_density"] if given.all() else nan,
        }
        return fields, {note: mask[keys] for note, mask in self._caveats(self.df if given.all() else df).items()}

    def _caveats(self, df: Floats) -> dict[str, Mask]:
        empty, few, varied = self.kappa[:, 0] == 0, df[:, 0] <= 0, self.pivots.all(axis=1)
        notes = few_digits("fields", surviving_digits(self.gram, self.counts, self.upper, self.pivots)) | {
            "There are too few events to estimate the spread.": few,
            "Some spreads are unknown: a field has not varied yet, or follows exactly from others, "
            "or the first event lay very far out.": ~few & ~varied,
            BORROWED: np.asarray(self.borrowed.any(axis=1)),
            HEAVY_TAILS: ~few & varied & (df[:, 0] <= 2),
        }
        nothing = {"No event has any weight, and the flat prior needs some to say anything.": empty}
        return among(empty, nothing) | among(~empty, notes | tiny_values(self.layout, self.origins, self.gram))


def _scatter(upper: Floats, pivots: Floats) -> Floats:
    """Of the fields about their means."""
    rest = upper[:, 1:, 0, 1:]
    return np.asarray(rest.swapaxes(1, 2) @ (pivots[:, 1:, np.newaxis] * rest))


def _noise(upper: Floats, pivots: Floats, known: int, df: Floats) -> Floats:
    """The Student-t's counterpart of σ² for each column after the first `known`, about its regression on those."""
    squares = np.einsum("ki,kij->kj", pivots[:, known:], upper[:, known:, 0, known:] ** 2)
    return np.asarray(positive(squares) / positive(df))
