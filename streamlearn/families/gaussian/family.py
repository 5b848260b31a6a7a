"""The Gaussian family: its sums, its priors and its results."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from streamlearn.errors import QueryError, SpecError
from streamlearn.families import frozen
from streamlearn.families.batches import at_points, batches, distinct, grouped, joined
from streamlearn.families.beliefs import Beliefs, StudentBeliefs
from streamlearn.families.contract import (
    Answer,
    Family,
    Interval,
    Notes,
    Points,
    Posterior,
    Prediction,
    StudentPrediction,
    Sums,
    Values,
)
from streamlearn.families.layout import Layout
from streamlearn.families.priors import parse_prior
from streamlearn.families.terms import Formula
from streamlearn.numerics import Floats, Ints

if TYPE_CHECKING:
    from streamlearn.families.gaussian.fit import Fit


class Prior(NamedTuple):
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
    """As for one field, in the order of `terms`. `covariance` is the posterior mean of Σ."""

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
    """Keeps Σ w·zzᵀ for z = (1, x)."""

    usage = "x, or x + y + z", "flat; alpha=A,a=A,b=B"
    default_prior = "flat"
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
        self._terms = list(self.fields) if self.joint else None

    def parse_prior(self, text: str) -> Prior:
        prior = parse_prior(text, ["flat", "alpha=A,a=A,b=B", "alpha=A,a=A,b=B,mean=M"], signed=frozenset({"mean"}))
        return Prior() if isinstance(prior, str) else Prior(**prior)

    def borrows(self, prior: Prior) -> bool:
        return not prior.alpha

    def _fits(self, sums: Sums, prior: Prior, rows: Ints) -> Iterator[tuple["Fit", Ints, Ints]]:
        """Fits for points whose keys are these `rows`, each with its points and their keys in it."""
        from streamlearn.families.gaussian.fit import Fit

        for batch, points, keys in at_points(batches(sums, self.width), rows, len(sums.counts)):
            yield Fit(self.layout, batch.sums, prior), points, keys

    def posteriors(self, sums: Sums, prior: Prior, level: float, matrix: bool) -> Answer:
        size = len(sums.counts)
        parts = ((rows, *fit.describe(level)) for fit, rows, _ in self._fits(sums, prior, np.arange(size)))
        return replace(Answer.of_parts(size, parts), terms=self._terms)

    def predict(self, sums: Sums, inputs: Points, prior: Prior, level: float) -> Answer:
        values = np.array(self.observe(inputs.numbers))
        if self.joint:
            parts = self._conditioned(sums, inputs.rows, values, prior, level)
        else:
            fits = self._fits(sums, prior, inputs.rows)
            parts = ((points, *fit.predict(keys, values[0, points], level)) for fit, points, keys in fits)
        return replace(Answer.of_parts(len(inputs.rows), parts), terms=self._terms)

    def _conditioned(
        self, sums: Sums, rows: Ints, values: Floats, prior: Prior, level: float
    ) -> Iterator[tuple[Ints, dict[str, Any], Notes]]:
        """The points that give the same fields are taken together."""
        given = ~np.isnan(values)
        for alike in grouped(*given):
            firsts, places = distinct(rows[alike])
            for fit, points, keys in self._fits(sums[rows[alike[firsts]]], prior, places):
                at = alike[points]
                yield at, *fit.condition(keys, np.asarray(given[:, at[:1]].all(axis=1)), values[:, at], level)

    def scores(self, sums: Sums, inputs: Points, prior: Prior) -> dict[str, Floats]:
        values, fits = np.array(self.observe(inputs.numbers)), self._fits(sums, prior, inputs.rows)
        return joined(len(inputs.rows), ((points, fit.scores(keys, values[:, points])) for fit, points, keys in fits))

    def beliefs(self, sums: Sums, inputs: Points, prior: Prior) -> Beliefs:
        if self.joint:
            return super().beliefs(sums, inputs, prior)
        parts = ((points, fit.expect(keys)) for fit, points, keys in self._fits(sums, prior, inputs.rows))
        return StudentBeliefs(**joined(len(inputs.rows), parts))
