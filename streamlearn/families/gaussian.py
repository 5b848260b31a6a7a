"""The mean and covariance of one or more fields, under a normal-inverse-Wishart prior (Bishop, section 2.3).

The prior enters as events: one at its mean with weight α, and one along each field with weight 2b. Then Uᵀ D U =
Σ w·zzᵀ + the prior holds the whole posterior. D starts with the mean's weight κ, U's first row is the mean, and the
other rows are the scatter Ψ about it. With the given fields first, the rows after theirs are the conditional scatter.
"""

import struct
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from math import isnan, nan, pi
from typing import Any, NamedTuple

import numpy as np

from streamlearn.errors import QueryError, SpecError
from streamlearn.families import frozen
from streamlearn.families.batches import at_points, batches, distinct, grouped, joined
from streamlearn.families.beliefs import Beliefs, StudentBeliefs
from streamlearn.families.borrowing import BORROWED, Outcomes, borrowed_noise, key_is_constant
from streamlearn.families.caveats import TRUSTED_DIGITS, among, few_digits, least_safe_size, tiny_values
from streamlearn.families.contract import (
    Answer,
    Family,
    Interval,
    KeyAnswers,
    Point,
    Points,
    Posterior,
    Prediction,
    StudentPrediction,
    Values,
)
from streamlearn.families.layout import Layout
from streamlearn.families.priors import parse_prior
from streamlearn.families.quantiles import gamma_ends
from streamlearn.families.student import HEAVY_TAILS, standard_student, student_prediction
from streamlearn.families.sums import FADED, Sums
from streamlearn.families.terms import Formula
from streamlearn.numerics import Floats, Ints, kernels
from streamlearn.numerics.elementwise import (
    Flags,
    Numbers,
    full,
    interval,
    listing,
    log,
    log1p,
    positive,
    special,
    sqrt,
    where,
)
from streamlearn.numerics.gamma import log_rising

_MAX_KEPT_FITS = 64


class GaussianPrior(NamedTuple):
    """Each variance is InverseGamma(a, b), and the means are N(mean, Σ/α). All zeros stand for `flat`."""

    alpha: float = 0.0
    a: float = 0.0
    b: float = 0.0
    mean: float = 0.0


class GaussianPosterior(Posterior, frozen=True):
    """The mean is a Student-t with `df` and `scale`. `variance` and its interval are the posterior's for σ²."""

    mean: float | None
    sd: float | None
    scale: float | None
    df: float | None
    interval: Interval
    variance: float | None
    variance_interval: Interval
    mean_ml: float | None
    variance_ml: float | None
    variance_unbiased: float | None
    log_evidence: float | None

    def _scipy(self) -> Any:
        return frozen.student(*self._known(self.mean, self.scale), self.df)


class JointPosterior(Posterior, frozen=True):
    """The posterior of several fields, listed in the order of `terms`. `covariance` is the posterior mean of Σ."""

    terms: list[str]
    mean: Values
    sd: Values
    scale: Values
    df: float | None
    interval: list[Interval]
    variance_interval: list[Interval]
    mean_ml: Values
    covariance: list[Values]
    covariance_ml: list[Values]
    covariance_unbiased: list[Values]
    log_evidence: float | None

    def _scipy(self) -> Any:
        return frozen.joint_student(*self._known(self.mean, self.scale, self.covariance), self.df)

    def _marginal(self, place: int) -> Any:
        return frozen.student(*self._known(self.mean[place], self.scale[place]), self.df)


class JointPrediction(Prediction, frozen=True):
    """Each field of the next event, given those that the point holds: a Student-t with `df` and `scale`.

    A given field has its own value and no spread. If all are given, `log_density` is theirs together.
    """

    terms: list[str]
    mean: Values
    sd: Values
    scale: Values
    df: float | None
    interval: list[Interval]
    log_density: float | None = None

    def _scipy(self) -> Any:
        raise QueryError(f"A prediction describes each field by itself; name one, as in to_scipy({self.terms[-1]!r}).")

    def _marginal(self, place: int) -> Any:
        return frozen.student(*self._known(self.mean[place], self.scale[place]), self.df)


class Gaussian(Family):
    """The Gaussian family keeps Σ w·zzᵀ for z = (1, x)."""

    usage = "x, or x + y + z", "flat; alpha=A,a=A,b=B"
    default_prior = "flat"
    elementwise = True
    layout: Layout

    def __init__(self, formula: Formula, options: Mapping[str, str]) -> None:
        super().__init__(formula, options)
        if formula.terms is not None or formula.logged:
            raise SpecError(
                "A gaussian model's formula is a field, or several as in 'x + y'; "
                "for features or a log, use a regression such as 'log(x) ~ 1'."
            )
        self._lay_out(Layout([], formula.outcomes))
        self.has_matrix = self.joint = len(self.fields) > 1
        self.posterior_type = JointPosterior if self.joint else GaussianPosterior
        self.prediction_type = JointPrediction if self.joint else StudentPrediction
        self.terms = list(self.fields) if self.joint else None

    def parse_prior(self, text: str) -> GaussianPrior:
        prior = parse_prior(text, ["flat", "alpha=A,a=A,b=B", "alpha=A,a=A,b=B,mean=M"], signed=frozenset({"mean"}))
        return GaussianPrior() if isinstance(prior, str) else GaussianPrior(**prior)

    def borrows(self, prior: GaussianPrior) -> bool:
        return not prior.alpha

    def key_answers(self, state: Any, prior: GaussianPrior) -> KeyAnswers:
        return _KeyAnswers(self, state, prior)

    def _fits(
        self, sums: Sums, points: Points, prior: GaussianPrior, given: Sequence[bool] = ()
    ) -> Iterator[tuple[Ints, "GaussianFit", Points]]:
        """Give fits of some keys at a time, each with the places of its points, and those points."""
        for batch, at, keys in at_points(batches(sums, self.width), points.rows, len(sums.counts)):
            yield at, GaussianFit(self, batch.sums, prior, given).computed(), points.some(at, keys)

    def posteriors(self, sums: Sums, prior: GaussianPrior, level: float, matrix: bool) -> Answer:
        parts = []
        for batch in batches(sums, self.width):
            fit = GaussianFit(self, batch.sums, prior).computed()
            own = fit
            if prior.alpha or sums.peers:
                own = GaussianFit(self, replace(batch.sums, peers=None), GaussianPrior()).computed()
            parts.append((batch.rows, *fit.describe(own, level)))
        return replace(Answer.of_parts(len(sums.counts), parts), terms=self.terms)

    def predict(self, sums: Sums, points: Points, prior: GaussianPrior, level: float) -> Answer:
        """For several fields, the points that give the same ones are taken together."""
        if not self.joint:
            fits = self._fits(sums, points, prior)
            return Answer.of_parts(len(points.rows), ((at, *fit.predict(own, level)) for at, fit, own in fits))
        given, parts = ~np.isnan(self.observe(points.numbers)), []
        for alike in grouped(*given):
            firsts, places = distinct(points.rows[alike])
            own_sums, own_given = sums[points.rows[alike[firsts]]], [bool(row[alike[:1]].all()) for row in given]
            for at, fit, own in self._fits(own_sums, points.some(alike, places), prior, own_given):
                parts.append((alike[at], *fit.condition(own, level)))
        return replace(Answer.of_parts(len(points.rows), parts), terms=self.terms)

    def scores(self, sums: Sums, points: Points, prior: GaussianPrior) -> dict[str, Floats]:
        fits = self._fits(sums, points, prior, [True] * len(self.fields))
        return joined(len(points.rows), ((at, fit.scores(own)) for at, fit, own in fits))

    def beliefs(self, sums: Sums, points: Points, prior: GaussianPrior) -> Beliefs:
        if self.joint:
            return super().beliefs(sums, points, prior)
        parts = ((at, fit.expect(own)) for at, fit, own in self._fits(sums, points, prior))
        return StudentBeliefs(**joined(len(points.rows), parts))


class GaussianFit:
    """The sums of some keys, each joined with the prior, with the `given` fields first.

    Its figures are arrays over the keys. A `single` fit has plain floats, and can be computed again when its one key's
    sums have been overwritten.
    """

    def __init__(
        self, family: Gaussian, sums: Sums, prior: GaussianPrior, given: Sequence[bool] = (), single: bool = False
    ) -> None:
        self.family, self.sums, self.prior, self.single = family, sums, prior, single
        self.size, keys, layout = len(family.fields), len(sums.counts), family.layout
        self.order = sorted(range(self.size), key=lambda field: not (given and given[field]))
        self.given = sum(given)
        self.borrowed, self._least_safe_size = self._borrowed(), least_safe_size(layout)
        size, gaussian = 1 + self.size, kernels("gaussian")
        self._upper, self._pivots = np.empty((keys, size, 2, size)), np.empty((keys, 2, size))
        self._figures = np.empty((gaussian.FIGURES + 4 * self.size, keys))
        self._picked, self._row = np.array([0, *(field + 1 for field in self.order)]), np.empty((1, 2, size))
        self._bind = kernels("jit").prepared if single else partial
        self._fit = self._bind(
            gaussian.fit,
            sums.values,
            sums.counts,
            sums.origins,
            FADED if sums.epochs.size else 0.0,
            self.borrowed,
            np.array([prior.alpha, 2 * prior.b, prior.mean]),
            layout.linear,
            self._picked,
            1 + self.given % self.size,
            self._upper,
            self._pivots,
            self._figures,
            np.empty((size, 2, size)),
            np.empty((1, 2, size)),
            np.empty((size + 3, size)),
        )
        self._one_point: tuple[Floats, Floats, Callable[[], None]] | None = None

    def _borrowed(self) -> Floats:
        """Give the scatter that each field which has not varied must gain, to have the noise that the others lend."""
        if self.sums.peers is None:
            return np.zeros(self.sums.origins.shape)
        own = Outcomes.of(self.sums, 1 + self.size, self.size)
        lent = borrowed_noise(self.sums.peers, own.mean, own.weight)
        lacking = lent * (own.weight - self.size) - own.variance * own.weight
        return np.ascontiguousarray(np.where(own.constant & (lacking > 0), lacking, 0.0))

    def computed(self) -> "GaussianFit":
        self._fit()
        figures = self._figures.ravel().tolist() if self.single else list(self._figures)
        self.weight, self._digits, self._smallest, self._least_pivot = figures[:4]
        self.means, self._lows, self.pivots, self._squares = figures[4::4], figures[5::4], figures[6::4], figures[7::4]
        self.kappa = self.weight + self.prior.alpha
        self.df = self.weight + (2 * self.prior.a if self.prior.alpha else -self.size)  # Of means and predictions
        return self

    def _noise(self, field: int, df: Numbers) -> Numbers:
        """Give the Student-t's counterpart of σ² for a field, about its regression on the given ones."""
        return positive(self._squares[field]) / positive(df)

    def _scatter(self) -> Any:
        """Give the scatter of the fields about their means: a stack of matrices, or for one field its figure."""
        if self.size == 1:
            return self.pivots[0]
        rest = self._upper[:, 1:, 0, 1:]
        return rest.swapaxes(1, 2) @ (self._pivots[:, 0, 1:, np.newaxis] * rest)

    def describe(self, own: "GaussianFit", level: float) -> tuple[dict[str, Any], dict[str, Flags]]:
        """Give the fields of a posterior, and its notes. `own` is the fit of the events alone."""
        (df, reach, variance), (low, high) = standard_student(self.df, level), gamma_ends(positive(self.df) / 2, level)
        noises = [self._noise(field, df) for field in range(self.size)]
        scales = [sqrt(noise / self.kappa) for noise in noises]
        lists = {
            "mean": self.means,
            "sd": [scale * sqrt(variance) for scale in scales],
            "scale": scales,
            "interval": [interval(m - reach * s, m + reach * s) for m, s in zip(self.means, scales, strict=True)],
            "variance_interval": [interval(noise * df / 2 / high, noise * df / 2 / low) for noise in noises],
            "mean_ml": own.means,
        }
        factors = {"": variance / df, "_ml": 1 / positive(self.weight), "_unbiased": 1 / positive(self.weight - 1)}
        if self.size == 1:
            fields = {name: values[0] for name, values in lists.items()}
            scatters = positive(self._scatter()), own._scatter(), own._scatter()
            for (kind, factor), scatter in zip(factors.items(), scatters, strict=True):
                fields[f"variance{kind}"] = scatter * factor
        else:
            fields = {name: listing(values) for name, values in lists.items()}
            unknown, spread = np.isnan(np.reshape(listing(noises), (-1, self.size))), own._scatter()
            joined_scatter = np.where(unknown[:, np.newaxis] | unknown[..., np.newaxis], nan, self._scatter())
            for (kind, factor), scatter in zip(factors.items(), (joined_scatter, spread, spread), strict=True):
                matrices = scatter * np.reshape(factor, (-1, 1, 1))
                fields[f"covariance{kind}"] = matrices[0].tolist() if self.single else matrices
        notes = self._notes(self.df)
        if self.prior.alpha:
            notes["There are too few events for all the ML and unbiased estimates."] = self.weight <= 1
        fields["df"], fields["log_evidence"] = df, self._log_evidence()
        return fields, notes

    def _log_evidence(self) -> Numbers:
        """Under `flat`, the evidence is against the density |Σ|^(−(d + 1)/2), which has no normaliser."""
        prior, weight, total = self.prior, self.weight, 0.0
        for field, pivot in enumerate(map(positive, self.pivots)):
            if prior.alpha:
                total += log_rising(prior.a + field / 2, weight / 2) - weight / 2 * log(pi * pivot)
                total -= (prior.a + (self.size - 1) / 2) * log(pivot / (2 * prior.b)) + log1p(weight / prior.alpha) / 2
            else:
                gamma = special(type(weight)).gammaln(positive(self.df) / 2 + field / 2)
                total += gamma - (weight - 1) / 2 * log(pi * pivot) - log(weight) / 2
        return total if self.sums.peers is None else np.where(self.borrowed.any(axis=1), nan, total)

    def expect(self, points: Points) -> dict[str, Floats]:
        """Give the fields of StudentBeliefs about the mean, for a model of one field."""
        centre, scale, df = points.pick(self.means[0], sqrt(self._noise(0, self.df) / self.kappa), self.df)
        return {"centre": centre, "scale": scale, "df": df}

    def predict(self, points: Points | Point, level: float) -> tuple[dict[str, Any], dict[str, Flags]]:
        """Give the fields and notes of a prediction, for a model of one field."""
        mean, low, noise, kappa = points.pick(self.means[0], self._lows[0], self._noise(0, self.df), self.kappa)
        error = points.numbers[self.family.formula.outcome] - mean - low
        fields = student_prediction(self.df, points, level, mean, noise, noise / kappa, error)
        return fields, points.pick_notes(self._notes(self.df))

    def _solved(self, points: Points | Point) -> Sequence[Numbers]:
        """Give the rows that the kernel `condition` finds at the points."""
        values = self.family.observe(points.numbers)
        if isinstance(points, Points):
            _, found, solve = self._solver(np.array(points.rows), np.array(values))
            solve()
            return list(found)
        if self._one_point is None:
            self._one_point = self._solver(np.zeros(1, np.int64), np.zeros((self.size, 1)))
        buffer, found, solve = self._one_point
        struct.pack_into(f"{self.size}d", buffer.data, 0, *values)
        solve()
        return found.ravel().tolist()

    def _solver(self, keys: Ints, values: Floats) -> tuple[Floats, Floats, Callable[[], None]]:
        found, condition = np.empty((1 + self.size, len(keys))), kernels("gaussian").condition
        arguments = self._upper, self._pivots, self.sums.origins, self._picked, 1 + self.given, keys, values
        return values, found, self._bind(condition, *arguments, self._row, found)

    def _log_density(self, points: Points | Point, distance: Numbers) -> tuple[Numbers, Numbers]:
        """Give the log density of whole events, and their squared Mahalanobis distance over the df."""
        df, stretch = positive(self.df), 1 + 1 / positive(self.kappa)
        peak = log_rising(df / 2, self.size / 2) - sum(log(pi * positive(pivot) * stretch) for pivot in self.pivots) / 2
        df, stretch, peak = points.pick(df, stretch, peak)
        return peak - (df + self.size) / 2 * log1p(distance / stretch), distance / stretch

    def scores(self, points: Points) -> dict[str, Floats]:
        """Give the `mean`, `log_density` and `cdf` at whole events.

        For several fields, `cdf` is ½ + ½·P(nearer to the mean than the point), so that a central interval of it stands
        for the predictive ellipsoid. The squared Mahalanobis distance over the number of fields is an F variable.
        """
        solved, functions = self._solved(points), special(np.ndarray)
        (log_density, distance), (df, *means) = self._log_density(points, solved[0]), points.pick(self.df, *self.means)
        if self.size == 1:
            cdf = functions.stdtr(positive(df), np.copysign(np.sqrt(distance * df), solved[1]))
            return {"mean": means[0], "log_density": log_density, "cdf": cdf}
        cdf = (1 + functions.fdtr(self.size, positive(df), distance * df / self.size)) / 2
        return {"mean": listing(means), "log_density": log_density, "cdf": cdf}

    def condition(self, points: Points | Point, level: float) -> tuple[dict[str, Any], dict[str, Flags]]:
        """Give the fields and notes of a JointPrediction at points that all hold the given fields."""
        (distance, *solved), values = self._solved(points), self.family.observe(points.numbers)
        whole, key_df = self.given == self.size, self.df + self.given
        df, reach, variance, kappa = points.pick(*standard_student(key_df, level), self.kappa)
        stretch, rows = 1 + 1 / kappa + distance, {}
        for place, field in enumerate(self.order):
            if place < self.given:
                mean, zero = values[field], full(distance, 0.0)
                rows[field] = mean, zero, zero, interval(mean, mean)
            else:
                mean = where(distance == distance, solved[place], nan)
                scale = sqrt(stretch * points.pick(self._noise(place, key_df))[0])
                rows[field] = mean, scale * sqrt(variance), scale, interval(mean - reach * scale, mean + reach * scale)
        lists = zip(*(rows[field] for field in range(self.size)), strict=True)
        fields = {name: listing([*each]) for name, each in zip(("mean", "sd", "scale", "interval"), lists, strict=True)}
        fields["df"] = df
        if points.scored:
            fields["log_density"] = self._log_density(points, distance)[0] if whole else nan
        return fields, points.pick_notes(self._notes(self.df if whole else key_df))

    def _notes(self, df: Numbers) -> dict[str, Flags]:
        if not self.single:
            return self._all_notes(df, self.kappa, self._least_pivot, self._digits)
        is_precise = self._digits >= TRUSTED_DIGITS and self._smallest > self._least_safe_size
        if is_precise and df > 2 and self._least_pivot > 0:
            return {}
        with np.errstate(all="ignore"):
            notes = self._all_notes(*np.array([[df], [self.kappa], [self._least_pivot], [self._digits]]))
        return {note: applies.item() for note, applies in notes.items()}

    def _all_notes(self, df: Floats, kappa: Floats, least_pivot: Floats, digits: Floats) -> dict[str, Flags]:
        empty, few, varied = kappa == 0, df <= 0, least_pivot > 0
        notes = few_digits("fields", digits) | {
            "There are too few events to estimate the spread.": few,
            "Some spreads are unknown: a field has not varied yet, or follows exactly from others, "
            "or the first event lay very far out.": ~few & ~varied,
            BORROWED: np.asarray(self.borrowed.any(axis=1)),
            HEAVY_TAILS: ~few & varied & (df <= 2),
            **tiny_values(self.family.layout, self.sums.origins, self.sums.values),
        }
        nothing = {"No event has any weight, and the flat prior needs some to say anything.": empty}
        return among(empty, nothing) | among(~empty, notes)


class _KeyAnswers(KeyAnswers):
    """This keeps a fit's working space for each prior and set of given fields, and computes it anew for each answer."""

    def __init__(self, family: Gaussian, state: Any, prior: GaussianPrior) -> None:
        super().__init__(family, state, prior)
        self._fits: dict[tuple[bool, tuple[bool, ...]], GaussianFit] = {}

    def _sums(self, row: int, now: float) -> Sums | None:
        sums: Sums = self.state.one_at(row, now)
        width = self.family.width
        return None if self.may_borrow and key_is_constant(sums, width, width - 1) else sums

    def _fit(self, sums: Sums, given: tuple[bool, ...] = (), with_prior: bool = True) -> GaussianFit:
        fit = self._fits.get((with_prior, given))
        if fit is None or fit.sums is not sums:
            if len(self._fits) > _MAX_KEPT_FITS:
                self._fits.clear()
            fit = GaussianFit(self.family, sums, self.prior if with_prior else GaussianPrior(), given, single=True)
            self._fits[with_prior, given] = fit
        return fit.computed()

    def posterior(self, row: int, now: float, level: float) -> Answer | None:
        sums = self._sums(row, now)
        if sums is None:
            return None
        fit = self._fit(sums)
        own = self._fit(sums, with_prior=False) if self.prior.alpha else fit
        return Answer(*fit.describe(own, level), self.family.terms)

    def predict(self, row: int, now: float, point: Point, level: float) -> Answer | None:
        sums = self._sums(row, now)
        if sums is None:
            return None
        if not self.family.joint:
            return Answer(*self._fit(sums).predict(point, level))
        given = tuple([not isnan(point.numbers[name]) for name in self.family.fields])
        return Answer(*self._fit(sums, given).condition(point, level), self.family.terms)
