"""Negative binomial regression: a count has the mean μ = exposure · exp(η), and the variance μ + μ²/θ."""

from collections.abc import Mapping
from typing import Any

from streamlearn.families import frozen
from streamlearn.families.beliefs import StudentBeliefs
from streamlearn.families.contract import Answer, NumberPrediction, Point, Points
from streamlearn.families.glm.beliefs import LogNormalBeliefs
from streamlearn.families.glm.family import Glm, gaussian_reach
from streamlearn.families.poisson import count_columns, exposure_faults
from streamlearn.families.terms import Formula
from streamlearn.numerics.elementwise import Flags, Numbers, clip, exp, expm1, interval, sqrt

_WIDEST = 3.0  # The variance of η past which a log-normal's moments come from its far tail alone
_VAGUE = "The events say very little about this point: mean_interval holds, but the other figures understate the doubt."


class CountPrediction(NumberPrediction, frozen=True):
    """The count over the next unit of exposure, or over the exposure given: a negative binomial."""

    def _scipy(self) -> Any:
        mean, variance = self._known(self.mean, self.variance)
        return frozen.negative_binomial(mean, variance - mean)


class NegativeBinomial(Glm):
    usage = "rides ~ temp + C(hour)", "auto; flat"
    example = usage[0]
    options = frozenset({"exposure"})
    prediction_type = CountPrediction
    linear_scale = "the log of mean {}"
    is_count = True

    def __init__(self, formula: Formula, options: Mapping[str, str]) -> None:
        super().__init__(formula, options)
        self.is_outcome = _is_count

    def faults(self, numbers: Mapping[str, Numbers]) -> dict[str, Flags]:
        return exposure_faults(numbers, self.outcome, self.size) | super().faults(numbers)

    def prediction(
        self, eta: Numbers, variance: Numbers, theta: Numbers, points: Points | Point, level: float
    ) -> Answer:
        """μ is log-normal. The count is taken as the negative binomial with the mean and variance of that mixture."""
        exposure, reach = self.size_at(points), gaussian_reach(level) * sqrt(variance)
        held = clip(variance, 0.0, _WIDEST)
        mean, doubt = exposure * exp(eta + held / 2), expm1(held)
        noise, model = mean + mean * mean * (1 + doubt) / theta, mean * mean * doubt
        shape = 1 / (doubt + (1 + doubt) / theta)
        columns = {
            "mean": mean,
            "variance": noise + model,
            "noise_variance": noise,
            "model_variance": model,
            "mean_interval": interval(exposure * exp(eta - reach), exposure * exp(eta + reach)),
        }
        columns |= count_columns(shape, mean / shape, points, self.outcome, level)
        return Answer(columns, {_VAGUE: variance > _WIDEST})

    def beliefs_from(self, predictors: StudentBeliefs) -> LogNormalBeliefs:
        return LogNormalBeliefs(predictors.centre, predictors.scale)


def _is_count(value: float) -> bool:
    return value >= 0 and value % 1 == 0
