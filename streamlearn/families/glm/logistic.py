"""Logistic regression: the log odds of a success are linear in the features (Bishop, sections 4.3.2 and 4.5)."""

from collections.abc import Mapping

from streamlearn.families.beliefs import StudentBeliefs
from streamlearn.families.beta import BetaPrediction, success_faults, successes_prediction
from streamlearn.families.contract import Answer, Point, Points
from streamlearn.families.glm.beliefs import LogitNormalBeliefs, logit_normal_moments
from streamlearn.families.glm.family import Glm, gaussian_reach
from streamlearn.families.terms import Formula
from streamlearn.numerics import Floats
from streamlearn.numerics.elementwise import Flags, Numbers, clip, interval, log, special, sqrt

_FEWEST_TRIALS, _MOST_TRIALS = 1e-9, 1e18  # Of the Beta that stands for the probability's posterior


class Logistic(Glm):
    usage = "clicked ~ age + C(device)", "auto; flat"
    example = usage[0]
    options = frozenset({"trials"})
    prediction_type = BetaPrediction
    linear_scale = "the log odds of {}"
    is_count = False

    def __init__(self, formula: Formula, options: Mapping[str, str]) -> None:
        super().__init__(formula, options)
        self.fields[self.outcome] = "flag"
        self.is_outcome = frozenset({0, 1}).__contains__

    def faults(self, numbers: Mapping[str, Numbers]) -> dict[str, Flags]:
        return success_faults(numbers, self.outcome, self.size) | super().faults(numbers)

    def fixed_variance(self, rates: Floats) -> Floats | None:
        return rates * (1 - rates) if self.size else None

    def prediction(
        self, eta: Numbers, variance: Numbers, theta: Numbers, points: Points | Point, level: float
    ) -> Answer:
        """The probability is E[σ(η)]. Several trials are beta-binomial, with the exact mean and variance."""
        p, q, spread = logit_normal_moments(eta, variance)
        reach, expit, tail = gaussian_reach(level) * sqrt(variance), special(type(eta)).expit, (1 - level) / 2
        ends = expit(eta - reach), expit(eta + reach)
        if self.size:
            total = clip(p * q / (spread + 1e-300) - 1, _FEWEST_TRIALS, _MOST_TRIALS)
            return successes_prediction(p * total, q * total, ends, points, self.outcome, self.size, level)
        columns = {
            "mean": p,
            "variance": p * q,
            "noise_variance": p * q - spread,
            "model_variance": spread,
            "interval": interval(1.0 * (q < tail), 1.0 * (p > tail)),
            "mean_interval": interval(*ends),
            "probability": p,
        }
        if points.scored:
            outcome = points.numbers[self.outcome]
            columns["log_density"], columns["cdf"] = log(outcome * p + (1 - outcome) * q), outcome + (1 - outcome) * q
        return Answer(columns, {})

    def beliefs_from(self, predictors: StudentBeliefs) -> LogitNormalBeliefs:
        return LogitNormalBeliefs(predictors.centre, predictors.scale)
