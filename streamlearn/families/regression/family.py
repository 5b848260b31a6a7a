"""The regression family: its sums, and its answers for many keys at a time."""

from collections.abc import Callable, Mapping
from copy import copy
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from streamlearn.errors import QueryError, SpecError
from streamlearn.families import frozen
from streamlearn.families.batches import at_points
from streamlearn.families.beliefs import StudentBeliefs
from streamlearn.families.contract import (
    Answer,
    Family,
    Interval,
    Notes,
    Points,
    Posterior,
    Running,
    StudentPrediction,
    Sums,
    Values,
)
from streamlearn.families.layout import Layout
from streamlearn.families.regression.prior import Prior
from streamlearn.families.terms import Formula
from streamlearn.numerics import Floats, Mask

if TYPE_CHECKING:
    from streamlearn.families.regression.basis import Features
    from streamlearn.families.regression.fit import Fit

Ask = Callable[["Fit", "Features"], tuple[dict[str, Any], Notes]]

_MAX_PERIODS = 2.0**50  # Past this, a float64 no longer tells where in the period it lies.


class RegressionPosterior(Posterior, frozen=True):
    """The weights, in the order of `terms`: a Student-t with `df` and `scale`, or a Gaussian if `df` is None.

    `flat` sets the two noise variances, a normal-inverse-gamma prior `a` and `b`, and `auto` its λ as `shrinkage`.
    `precision` and `covariance` are Bishop's S⁻¹ and S for β = 1 / noise_sd², set on request.
    """

    terms: list[str]
    mean: Values
    sd: Values
    scale: Values
    df: float | None
    interval: list[Interval]
    noise_sd: float | None
    log_evidence: float | None
    noise_variance_ml: float | None = None
    noise_variance_unbiased: float | None = None
    a: float | None = None
    b: float | None = None
    shrinkage: float | None = None
    precision: list[Values] | None = None
    covariance: list[Values] | None = None

    def _scipy(self) -> Any:
        if self.covariance is None:
            raise QueryError("For all weights together, ask for the posterior with matrix=True; or name one term.")
        return frozen.joint_student(*self._known(self.mean, self.scale, self.covariance), self.df)

    def _marginal(self, place: int) -> Any:
        return frozen.student(*self._known(self.mean[place], self.scale[place]), self.df)


class LogPrediction(StudentPrediction, frozen=True):
    """Of y, for a model of log(y), which is a Student-t with `df` and `scale` about the log of `median`."""

    median: float | None
    median_interval: Interval

    def _scipy(self) -> Any:
        return frozen.log_student(*self._known(self.median, self.scale), self.df)


class Regression(Family):
    """Keeps Σ w·zzᵀ for z = (φ(x), t), so that S⁻¹ = αI + β Σ φφᵀ is current after every event."""

    usage = (
        "y ~ x + poly(u, 3) + C(shop)\nalso log(), x:C(shop),\nfourier(t, 24, 2) and - 1",
        "auto; flat; alpha=A,beta=B;\nalpha=A,a=A,b=B",
    )
    default_prior = "auto"
    posterior_type = RegressionPosterior
    has_matrix = True
    layout: Layout

    def __init__(self, formula: Formula, options: Mapping[str, str]) -> None:
        super().__init__(formula, options)
        if formula.terms is None:
            raise SpecError("A regression's formula names the outcome, then the features, as in 'y ~ x'.")
        self.features = list(formula.features())
        self._lay_out(Layout(self.features, formula.outcomes))
        self.fields |= {atom.variable.field: "time" for atom in formula.atoms if atom.period.is_duration}
        self.predictors = [name for name in self.fields if name != formula.outcome]
        self.prediction_type = LogPrediction if formula.logged else StudentPrediction

    def lowered(self, order: int) -> Self:
        """The model with no power above `order` of what its `poly()` terms raise. It reads the same sums."""
        lower, raised = copy(self), self.formula.polynomials
        lower.features = [f for f in self.features if all(f.monomial.count(each) <= order for each in raised)]
        return lower

    def parse_prior(self, text: str) -> Prior:
        return Prior.parse(text)

    def borrows(self, prior: Prior) -> bool:
        return prior.kind != "fixed"

    def refits(self, prior: Prior) -> bool:
        return prior.kind == "auto"

    def faults(self, numbers: Mapping[str, Floats]) -> dict[str, Mask]:
        faults = {}
        for name, function, period, harmonic in self.layout.variables:
            if function == "log":
                faults[f"{name} is not positive, so it has no log"] = numbers[name] <= 0
            elif function == "sin" and harmonic == 1:
                reason = f"{name} is too large for a period of {period:.15g}"
                faults[reason] = np.abs(numbers[name]) > period * _MAX_PERIODS
        return faults

    def posteriors(self, sums: Sums, prior: Prior, level: float, matrix: bool) -> Answer:
        from streamlearn.families.regression.basis import Basis, alike
        from streamlearn.families.regression.fit import Fit
        from streamlearn.families.regression.summary import describe

        fits = ((batch.rows, Fit(Basis(self, batch), prior)) for batch in alike(self, sums))
        return Answer.of_parts(len(sums.counts), ((rows, *describe(fit, level, matrix)) for rows, fit in fits))

    def predict(self, sums: Sums, inputs: Points, prior: Prior, level: float) -> Answer:
        from streamlearn.families.regression.summary import predict

        return self._at_points(sums, inputs, prior, partial(predict, level=level))

    def running(self, sums: Sums, prior: Prior) -> Running | None:
        from streamlearn.families.regression.basis import alike
        from streamlearn.families.regression.recent import recent_fit
        from streamlearn.families.regression.running import RunningFit

        fit = recent_fit(self, next(alike(self, sums)), prior)
        return RunningFit(fit) if RunningFit.serves(fit) and not self.formula.logged else None

    def beliefs(self, sums: Sums, inputs: Points, prior: Prior) -> StudentBeliefs:
        """About the expected outcome; for a model of log(y), about the expected log."""
        from streamlearn.families.regression.summary import expect

        return StudentBeliefs(**self._at_points(sums, inputs, prior, expect).columns)

    def draws(self, sums: Sums, inputs: Points, prior: Prior, random: np.random.Generator, count: int) -> Floats:
        from streamlearn.families.regression.draws import draw

        ask = partial(draw, random=random, count=count)
        curves: Floats = self._at_points(sums, inputs, prior, ask).columns["curves"].T
        return np.exp(curves) if self.formula.logged else curves

    def _at_points(self, sums: Sums, inputs: Points, prior: Prior, ask: Ask) -> Answer:
        from streamlearn.families.regression.basis import Features, alike
        from streamlearn.families.regression.recent import recent_fit

        points = Features(inputs.rows, np.array(self.observe(inputs.numbers)), inputs.levels)
        parts = (
            (at, *ask(recent_fit(self, batch, prior), points.some(at, keys)))
            for batch, at, keys in at_points(alike(self, sums), inputs.rows, len(sums.counts))
        )
        return Answer.of_parts(len(inputs.rows), parts)
