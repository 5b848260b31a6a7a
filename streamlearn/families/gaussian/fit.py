"""One key's sums joined with a normal-inverse-Wishart prior.

The prior enters as events: one at its mean with weight α, and one along each field with weight 2b. Then Uᵀ D U =
Σ w·zzᵀ + the prior holds the whole posterior. D starts with the mean's weight κ, U's first row is the mean, and the
other rows are the scatter Ψ about it. With the given fields first, the rows after theirs are the conditional scatter.
"""

from math import log, nan, pi
from typing import Any

import numpy as np
from scipy.special import gammaln

from streamlearn.families.caveats import few_digits, tiny_values
from streamlearn.families.contract import Notes, Sums
from streamlearn.families.gaussian.family import Prior
from streamlearn.families.layout import Layout
from streamlearn.families.quantiles import gamma_interval
from streamlearn.families.student import HEAVY_TAILS, Student
from streamlearn.numerics import Floats, Ints, Mask, identity, widened
from streamlearn.numerics.double import add, two_sum
from streamlearn.numerics.factor import add_rows, factorise, inverted, product, surviving_digits
from streamlearn.numerics.gamma import log_rising
from streamlearn.numerics.powers import expanded


class Fit:
    def __init__(self, layout: Layout, sums: Sums, row: int, prior: Prior) -> None:
        self.layout, self.prior, self.size = layout, prior, len(layout.variables)
        self.gram, self.origins, self.count = sums.gram(row), sums.origins[row], int(sums.counts[row])
        self.weight = float(self.gram[0, 0, 0])
        self.kappa = self.weight + prior.alpha
        self.df = self.weight + (2 * prior.a if prior.alpha else -self.size)  # Of each mean, and each prediction
        self.upper, self.pivots = self._factors(np.arange(self.size), prior)
        self._centre = self._mean(self.upper, self.kappa)
        self.mean, self.scatter = self._centre[0], _scatter(self.upper, self.pivots, 1)
        self.noise = _per_df(self.scatter.diagonal(), self.df)  # The Student-t's counterpart of each σ²
        self.mean_scale = np.sqrt(self.noise / self.kappa)

    def _factors(self, order: Ints, prior: Prior) -> tuple[Floats, Floats]:
        """U and D, with the fields in this order."""
        columns = np.append(0, order + 1)
        upper, pivots = factorise(self.gram.take(columns, axis=0).take(columns, axis=2), self.count)
        if prior.alpha:
            events = identity(1 + self.size)
            events[0, :, 1:] = two_sum(prior.mean, -self.origins[order])
            weights = widened(np.array([[prior.alpha] + [2 * prior.b] * self.size]))
            add_rows(upper, pivots, events, weights, np.zeros(1 + self.size))
        return upper, pivots[0, 0]

    def _mean(self, upper: Floats, weight: float) -> Floats:
        """In double-double."""
        return np.array(add((self.origins, 0.0 if weight else nan), (upper[0, 0, 1:], upper[0, 1, 1:])))

    def describe(self, level: float) -> tuple[dict[str, Any], list[str]]:
        """The fields of a JointPosterior, or for one field of a GaussianPosterior, and its notes."""
        student, own = Student(self.df, level), (self.upper, self.pivots)
        if self.prior.alpha:
            own = self._factors(np.arange(self.size), Prior())
        spread, halves = _scatter(*own, 1), self.noise * self.df / 2
        lists = {
            "mean": self.mean,
            "sd": self.mean_scale * np.sqrt(student.variance),
            "scale": self.mean_scale,
            "interval": student.interval(self.mean, self.mean_scale),
            "variance_interval": halves[:, np.newaxis] / gamma_interval(np.array([self.df / 2]), level)[:, ::-1],
            "mean_ml": self._mean(own[0], self.weight)[0],
        }
        matrices = {
            "": self.scatter / student.df * student.variance + 0 * (self.noise + self.noise[:, np.newaxis]),
            "_ml": spread / (self.weight or nan),
            "_unbiased": spread / (self.weight - 1 if self.weight > 1 else nan),
        }
        if self.size > 1:
            fields = lists | {f"covariance{kind}": matrix for kind, matrix in matrices.items()}
        else:
            fields = {name: values[0] for name, values in lists.items()}
            fields |= {f"variance{kind}": matrix[0, 0] for kind, matrix in matrices.items()}
        notes = self._caveats(self.df)
        if self.prior.alpha and self.weight <= 1:
            notes.append("There are too few events for all the ML and unbiased estimates.")
        return fields | {"df": student.df, "log_evidence": self._log_evidence()}, notes

    def _log_evidence(self) -> float:
        """Under `flat`, against the density |Σ|^(−(d + 1)/2), which has no normaliser."""
        prior, halves, pivots = self.prior, np.arange(self.size) / 2, self.pivots[1:]
        if self.df <= 0 or not pivots.all():
            return nan
        if not prior.alpha:
            each = gammaln(self.df / 2 + halves) - (self.weight - 1) / 2 * np.log(pi * pivots) - log(self.weight) / 2
        else:
            each = log_rising(prior.a + halves, self.weight / 2) - self.weight / 2 * np.log(pi * pivots)
            each -= (prior.a + halves[-1]) * np.log(pivots / (2 * prior.b)) + np.log1p(self.weight / prior.alpha) / 2
        return float(each.sum())

    def predict(self, outcomes: Floats, level: float) -> tuple[dict[str, Any], Notes]:
        """For a model of one field."""
        ones, error = np.ones(len(outcomes)), outcomes - self._centre[0] - self._centre[1]
        fields = Student(self.df, level).prediction(ones * self.mean, self.noise[0], ones * self.mean_scale**2, error)
        return fields, dict.fromkeys(self._caveats(self.df), True)

    def condition(self, given: Mask, values: Floats, level: float) -> tuple[dict[str, Any], Notes]:
        """The fields of a JointPrediction at each column of `values`, all of which hold the same `given` fields."""
        order, known = np.argsort(~given, kind="stable"), 1 + int(given.sum())
        upper, pivots = self._factors(order, self.prior)
        rows = expanded(np.nan_to_num(values[order]), self.origins[order], self.layout.recipe)
        solved = product(rows, inverted(upper))  # Its first columns depend on the given fields alone.
        distance = (solved[:, 0, 1:known] ** 2 / pivots[1:known]).sum(axis=1)
        explained = product(solved[:, :, :known], upper[:known, :, known:])
        unknown, rest = 0 if pivots[:known].all() else nan, order[known - 1 :]
        df = self.df + known - 1

        mean, scale, student = values.T.copy(), np.zeros(values.T.shape), Student(df, level)
        mean[:, rest] = add((self.origins[rest], 0.0), (explained[:, 0], explained[:, 1]))[0] + unknown
        stretch = 1 + 1 / pivots[0]
        noise = _per_df(_scatter(upper, pivots, known).diagonal(), df)
        scale[:, rest] = np.sqrt((stretch + distance[:, np.newaxis]) * noise) + unknown
        density = log_rising(self.df / 2, self.size / 2) - np.log(pi * stretch * pivots[1:]).sum() / 2
        density = density - (self.df + self.size) / 2 * np.log1p(distance / stretch)
        fields = {
            "mean": mean,
            "sd": np.where(given, 0, scale * np.sqrt(student.variance)),
            "scale": scale,
            "df": student.df,
            "interval": np.where(given[:, np.newaxis], mean[..., np.newaxis], student.interval(mean, scale)),
            "log_density": density if given.all() and self.df > 0 and pivots.all() else np.full(len(mean), nan),
        }
        return fields, dict.fromkeys(self._caveats(self.df if given.all() else df), True)

    def _caveats(self, df: float) -> list[str]:
        if self.kappa == 0:
            return ["No event has any weight, and the flat prior needs some to say anything."]
        notes = few_digits("fields", surviving_digits(self.gram, self.count, inverted(self.upper), self.pivots))
        if df <= 0:
            notes.append("There are too few events to estimate the spread.")
        elif not self.pivots.all():
            notes.append(
                "Some spreads are unknown: a field has not varied yet, or follows exactly from others, "
                "or the first event lay very far out."
            )
        elif df <= 2:
            notes.append(HEAVY_TAILS)
        return notes + tiny_values(self.layout, self.origins, self.gram)


def _scatter(upper: Floats, pivots: Floats, known: int) -> Floats:
    """Of the columns after the first `known`, about their regression on those."""
    rest = upper[known:, 0, known:]
    return rest.T @ (pivots[known:, np.newaxis] * rest)


def _per_df(squares: Floats, df: float) -> Floats:
    return np.where((squares > 0) & (df > 0), squares / (df or nan), nan)
