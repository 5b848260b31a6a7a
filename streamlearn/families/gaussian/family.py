"""The Gaussian family: its sums, its priors and its results."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from streamlearn.errors import QueryError, SpecError
from streamlearn.families import frozen
from streamlearn.families.beliefs import Beliefs, StudentBeliefs
from streamlearn.families.contract import (
    Answer,
    Family,
    Inputs,
    Interval,
    Posterior,
    Prediction,
    StudentPrediction,
    Sums,
    Values,
)
from streamlearn.families.layout import Layout
from streamlearn.families.priors import parse_prior
from streamlearn.families.terms import Formula
from streamlearn.numerics import Floats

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

    def _fit(self, sums: Sums, row: int, prior: Prior) -> "Fit":
        from streamlearn.families.gaussian.fit import Fit

        return Fit(self.layout, sums, row, prior)

    def posteriors(self, sums: Sums, prior: Prior, level: float, matrix: bool) -> Answer:
        size = len(sums.counts)
        answer = Answer.of_keys(size, (self._fit(sums, row, prior).describe(level) for row in range(size)))
        return Answer(answer.columns, answer.notes, self._terms)

    def predict(self, sums: Sums, inputs: Inputs, prior: Prior, level: float) -> Answer:
        values, parts = np.stack(self.observe(inputs.numbers)), []
        for row, points in enumerate(inputs.by_key(len(sums.counts))):
            fit = self._fit(sums, row, prior)
            if not self.joint:
                parts.append((points, *fit.predict(values[0, points], level)))
                continue
            patterns, kinds = np.unique(~np.isnan(values[:, points]), axis=1, return_inverse=True)
            for kind, given in enumerate(patterns.T if len(points) else np.ones((1, len(values)), dtype=bool)):
                alike = points[kinds.ravel() == kind]
                parts.append((alike, *fit.condition(given, values[:, alike], level)))
        answer = Answer.of_parts(len(inputs.rows), parts)
        return Answer(answer.columns, answer.notes, self._terms)

    def scores(self, sums: Sums, inputs: Inputs, prior: Prior) -> dict[str, Floats]:
        from streamlearn.families.gaussian.scores import scores

        return scores(sums, inputs.rows, np.stack(self.observe(inputs.numbers), axis=1), prior)

    def beliefs(self, sums: Sums, inputs: Inputs, prior: Prior) -> Beliefs:
        if self.joint:
            return super().beliefs(sums, inputs, prior)
        fits = (self._fit(sums, row, prior) for row in range(len(sums.counts)))
        return StudentBeliefs(*np.array([(*fit.mean, *fit.mean_scale, fit.df) for fit in fits]).T)[inputs.rows]
