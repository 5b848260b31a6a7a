"""A rate of counts with a Gamma prior. A count over an exposure e is Poisson(rate · e)."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from streamlearn.families import frozen
from streamlearn.families.beliefs import GammaBeliefs
from streamlearn.families.contract import (
    Answer,
    Family,
    Interval,
    NumberPrediction,
    Points,
    Posterior,
    Sums,
    count_faults,
)
from streamlearn.families.pooling import POOLED, Pool
from streamlearn.families.priors import Pair, parse_prior
from streamlearn.families.quantiles import gamma_interval
from streamlearn.families.terms import Formula
from streamlearn.numerics import Floats, Mask
from streamlearn.numerics.distributions import beta_cdf
from streamlearn.numerics.gamma import digamma_rise, log_binomial, log_rising

_JEFFREYS = Pair(0.5, 0.0)
_IMPROPER = "There has been no exposure, and the Jeffreys prior needs some to say anything."
_UNPOOLED = "No key has had a count, so there is nothing to pool; the Jeffreys prior stands in."


class PoissonPosterior(Posterior, frozen=True):
    """Gamma(shape a, rate b) over the count per unit of exposure. `pooled` sets the prior that it chose."""

    a: float
    b: float
    mean: float | None
    sd: float | None
    interval: Interval
    ml: float | None
    map: float | None
    log_evidence: float | None
    prior_a: float | None = None
    prior_b: float | None = None

    def _scipy(self) -> Any:
        self._known(self.mean)
        return frozen.stats().gamma(self.a, scale=1 / self.b)


class PoissonPrediction(NumberPrediction, frozen=True):
    """The count over the next unit of exposure, or over the exposure given: a negative binomial."""

    def _scipy(self) -> Any:
        """scipy takes 1 / (1 + odds), which rounds small odds. The shape makes up for that, so the mean is kept."""
        mean, model = self._known(self.mean, self.model_variance)
        if not mean:
            return frozen.point(0)
        chance = 1 / (1 + model / mean)
        if chance == 1:
            return frozen.stats().poisson(mean)
        return frozen.stats().nbinom(mean * chance / (1 - chance), chance)


class Poisson(Family):
    """Keeps Σ w·count, Σ w·exposure, and for the evidence Σ w·log(exposure^count / count!)."""

    usage = "count", "jeffreys; a=A,b=B; pooled"
    default_prior = "jeffreys"
    options = frozenset({"exposure"})
    posterior_type = PoissonPosterior
    prediction_type = PoissonPrediction
    discrete = True
    width = 3

    def __init__(self, formula: Formula, options: Mapping[str, str]) -> None:
        super().__init__(formula, options)
        self.outcome, self.exposure = self._lone_field("calls"), options.get("exposure")
        self.fields = dict.fromkeys([self.outcome, self.exposure or self.outcome], "number")

    def parse_prior(self, text: str) -> Pair:
        prior = parse_prior(text, ["jeffreys", "a=A,b=B", POOLED])
        return _JEFFREYS._replace(pooled=prior == POOLED) if isinstance(prior, str) else Pair(prior["a"], prior["b"])

    def needs_all_keys(self, prior: Pair) -> bool:
        return prior.pooled

    def fit_prior(self, sums: Sums, prior: Pair) -> Pair:
        counts, exposures, _ = sums.values[:, 0].T
        if not counts.any():
            return prior
        log_mean, shape = _POOL.mode(counts, exposures, guess=np.log(counts.sum() / exposures.sum()))
        return Pair(shape, shape / np.exp(log_mean), pooled=True)

    def faults(self, numbers: Mapping[str, Floats]) -> dict[str, Mask]:
        faults = count_faults(self.outcome, counts := numbers[self.outcome])
        if self.exposure:
            faults[f"{self.exposure} is negative"] = numbers[self.exposure] < 0
            faults[f"{self.outcome} is positive where {self.exposure} is 0"] = (numbers[self.exposure] == 0) & (
                counts > 0
            )
        return faults

    def observe(self, numbers: Mapping[str, Floats]) -> list[Floats]:
        from streamlearn.numerics.elementary import log, log_factorial

        counts = numbers[self.outcome]
        if not self.exposure:
            return [counts, np.ones(len(counts)), -log_factorial(counts)]
        exposures = numbers[self.exposure]
        return [counts, exposures, counts * log(np.where(exposures > 0, exposures, 1)) - log_factorial(counts)]

    def posteriors(self, sums: Sums, prior: Pair, level: float, matrix: bool) -> Answer:
        """Gamma(a, b) after a total count k over a total exposure e is Gamma(a + k, b + e)."""
        counts, exposures, constant = sums.values[:, 0].T
        a, b = _gamma(sums, prior)
        if prior.b:
            evidence = _log_evidence(prior.a, prior.b, counts, exposures)
        else:  # Against the density rate^(−½), which has no normaliser
            evidence = log_rising(1.0, a) - np.log(a) - a * np.log(b)
        columns = {
            "a": a,
            "b": prior.b + exposures,
            "mean": a / b,
            "sd": np.sqrt(a) / b,
            "interval": _rate_interval(a, b, level),
            "ml": counts / exposures,
            "map": np.maximum(a - 1, 0) / b,
            "log_evidence": evidence + constant,
        }
        notes = {
            "There has been no exposure, so this is the prior, and ml is unknown.": (exposures == 0) & (b > 0),
            "With counts this large, log_evidence has fewer than 11 correct digits.": (
                np.abs(constant) > 1e5 * np.maximum(np.abs(evidence + constant), 1)
            ),
        }
        return Answer(columns | prior.reported(len(a)), notes | _notes(b, prior))

    def predict(self, sums: Sums, inputs: Points, prior: Pair, level: float) -> Answer:
        """The negative binomial over an exposure e, by default 1. Its variance is e·E[rate] + e²·var[rate]."""
        a, b = _gamma(sums, prior)
        rate_interval, a, b = _rate_interval(a, b, level)[inputs.rows], a[inputs.rows], b[inputs.rows]
        exposures = np.nan_to_num(inputs.numbers[self.exposure], nan=1) if self.exposure else np.ones(len(a))
        counts, odds = inputs.numbers[self.outcome], exposures / b
        mean = a * odds
        columns = {
            "mean": mean,
            "variance": mean * (1 + odds),
            "noise_variance": mean,
            "model_variance": mean * odds,
            "interval": np.stack([_quantile(a, odds, p) for p in ((1 - level) / 2, (1 + level) / 2)], axis=1),
            "mean_interval": exposures[:, np.newaxis] * rate_interval,
            "log_density": log_binomial(counts, a, odds) - np.log1p(counts / a),
            "cdf": _cdf(a, odds, counts),
        }
        return Answer(columns, _notes(b, prior))

    def beliefs(self, sums: Sums, inputs: Points, prior: Pair) -> GammaBeliefs:
        return GammaBeliefs(*_gamma(sums, prior))[inputs.rows]


def _gamma(sums: Sums, prior: Pair) -> tuple[Floats, Floats]:
    """Each key's shape and rate; the rate is NaN where the posterior is improper."""
    rate = prior.b + sums.values[:, 0, 1]
    return prior.a + sums.values[:, 0, 0], np.where(rate > 0, rate, np.nan)


def _notes(rate: Floats, prior: Pair) -> dict[str, Mask]:
    return {_IMPROPER: np.isnan(rate), _UNPOOLED: np.full(len(rate), prior.pooled and not prior.b)}


def _rate_interval(a: Floats, b: Floats, level: float) -> Floats:
    return gamma_interval(a, level) / b[:, np.newaxis]


def _cdf(a: Floats, odds: Floats, counts: Floats) -> Floats:
    """P(X ≤ count) for the negative binomial."""
    return beta_cdf(a, counts + 1, 1 / (1 + odds), odds / (1 + odds))


def _quantile(a: Floats, odds: Floats, p: float) -> Floats:
    """The least count whose cdf reaches p, by bisection between Cantelli's bounds."""
    distinct, places = np.unique(a + 1j * odds, return_inverse=True)
    a, odds = distinct.real, distinct.imag
    mean, variance = a * odds, a * odds * (1 + odds)
    low = np.maximum(np.floor(mean - np.sqrt(variance * (1 - p) / p)), 0) - 1
    high = np.ceil(mean + np.sqrt(variance * p / (1 - p)))
    while len(open_ := np.flatnonzero((low < (middle := np.floor((low + high) / 2))) & (middle < high))):
        reached = _cdf(a[open_], odds[open_], middle[open_]) >= p
        high[open_[reached]], low[open_[~reached]] = middle[open_[reached]], middle[open_[~reached]]
    return high[places]


def _log_evidence(a: Any, b: Any, counts: Floats, exposures: Floats) -> Floats:
    """Without the part that no prior changes."""
    return np.asarray(log_rising(a, counts) - a * np.log1p(exposures / b) - counts * np.log(b + exposures))


def _mean_slope(log_mean: Floats, a: Floats, counts: Floats, exposures: Floats) -> Floats:
    expected = np.exp(log_mean) * exposures
    return a * (counts - expected) / (a + expected)


def _shape_slope(log_mean: Floats, a: Floats, counts: Floats, exposures: Floats) -> Floats:
    own = digamma_rise(a, counts) - np.log1p(np.exp(log_mean) * exposures / a)
    return np.asarray(a * own - _mean_slope(log_mean, a, counts, exposures))


_POOL = Pool(
    lambda log_mean, a, counts, exposures: _log_evidence(a, a / np.exp(log_mean), counts, exposures),
    _mean_slope,
    _shape_slope,
    hyperprior=lambda log_mean: (0 * log_mean, 0 * log_mean),
)
