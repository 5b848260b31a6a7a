"""The regression family: its sums, and its answers key by key."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

import numpy as np

from streamlearn.errors import SpecError
from streamlearn.families.contract import Answer, Family, Formula, Inputs, Posterior, Prediction, Sums
from streamlearn.families.regression.prior import Prior
from streamlearn.numerics import Mask

if TYPE_CHECKING:
    from streamlearn.families.regression.fit import Fit

Values = list[float | None]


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
    interval: list[tuple[float | None, float | None]]
    noise_sd: float | None
    log_evidence: float | None
    noise_variance_ml: float | None = None
    noise_variance_unbiased: float | None = None
    a: float | None = None
    b: float | None = None
    shrinkage: float | None = None
    precision: list[Values] | None = None
    covariance: list[Values] | None = None


class RegressionPrediction(Prediction, frozen=True):
    """A Student-t with `df` and `scale` about `mean`, or a Gaussian if `df` is None."""

    scale: float | None
    df: float | None


class Regression(Family):
    """Keeps Σ w·zzᵀ for z = (φ(x), t), so that S⁻¹ = αI + β Σ φφᵀ is current after every event."""

    default_prior = "auto"
    posterior_type = RegressionPosterior
    prediction_type = RegressionPrediction

    def __init__(self, formula: Formula, options: Mapping[str, str]) -> None:
        super().__init__(formula, options)
        if formula.terms is None:
            raise SpecError("A regression's formula names the outcome, then the features, as in 'y ~ x'.")
        self.predictors = list(formula.powers)
        self.columns = [*self.predictors, formula.outcome]
        self.fields = dict.fromkeys(self.columns, "number")
        self.orders = [*formula.powers.values(), 1]

    def parse_prior(self, text: str) -> Prior:
        return Prior.parse(text)

    def posteriors(self, sums: Sums, prior: Prior, level: float, matrix: bool) -> Answer:
        from streamlearn.families.regression.summary import describe

        answer = Answer({})
        for row, fit in enumerate(self._fits(sums, prior)):
            columns, notes = describe(fit, level, matrix)
            for name, value in columns.items():
                answer.columns.setdefault(name, []).append(value)
            for note in notes:
                _mask(answer, note, len(sums.counts))[row] = True
        return answer

    def predict(self, sums: Sums, inputs: Inputs, prior: Prior, level: float) -> Answer:
        from streamlearn.families.regression.summary import predict

        answer, size = Answer({}), len(inputs.rows)
        numbers = np.stack(self.observe(inputs.numbers))
        groups = np.split(np.argsort(inputs.rows), np.bincount(inputs.rows, minlength=len(sums.counts)).cumsum()[:-1])
        for points, fit in zip(groups, self._fits(sums, prior), strict=True):
            columns, notes = predict(fit, numbers[:, points], inputs.levels[:, points], level)
            for name, value in columns.items():
                answer.columns.setdefault(name, np.empty((size, *np.shape(value)[1:])))[points] = value
            for note, applies in notes.items():
                _mask(answer, note, size)[points] = applies
        return answer

    def _fits(self, sums: Sums, prior: Prior) -> Iterator["Fit"]:
        from streamlearn.families.regression.basis import Basis
        from streamlearn.families.regression.fit import Fit

        for row in range(len(sums.counts)):
            yield Fit(Basis(self.formula, sums, row), prior)


def _mask(answer: Answer, note: str, size: int) -> Mask:
    if note not in answer.notes:
        answer.notes[note] = np.zeros(size, dtype=bool)
    return answer.notes[note]
