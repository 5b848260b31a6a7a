"""A rate of counts with a Gamma prior. A count over an exposure e is Poisson(rate · e)."""

import math
import shlex
from collections.abc import Mapping
from math import isnan, nan
from typing import Any

import numpy as np

from streamlearn.families import frozen
from streamlearn.families.beliefs import GammaBeliefs
from streamlearn.families.contract import (
    Answer,
    Family,
    Interval,
    NumberPrediction,
    Point,
    Points,
    Posterior,
    Sums,
    count_faults,
)
from streamlearn.families.pooling import POOLED, Pool
from streamlearn.families.priors import Pair, parse_prior
from streamlearn.families.quantiles import gamma_ends
from streamlearn.families.sums import KeyTotals
from streamlearn.families.terms import Formula
from streamlearn.numerics import Floats, kernels
from streamlearn.numerics.distributions import beta_cdf
from streamlearn.numerics.elementwise import (
    Flags,
    Numbers,
    full,
    given_or,
    interval,
    log,
    log1p,
    positive,
    special,
    sqrt,
    where,
)
from streamlearn.numerics.gamma import digamma_rise, log_binomial, log_rising

_MOST_STEPS, _SMALL_MEAN = 32, 25
_TIE = 1e-10  # A sum of probabilities that is so near its target may lie on the wrong side of it.
_JEFFREYS = Pair(0.5, 0.0)
_IMPROPER = "There has been no exposure, and the Jeffreys prior needs some to say anything."
_NEGBIN = "The negbin family allows counts to vary more, with the formula {}."
_OVERDISPERSED = "The counts vary more than a Poisson's, so the intervals are too narrow."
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
        return frozen.negative_binomial(*self._known(self.mean, self.model_variance))


class Poisson(Family):
    """The Poisson family keeps Σ w·count, Σ w·exposure, and for the evidence Σ w·log(exposure^count / count!)."""

    usage = "count", "jeffreys; a=A,b=B; pooled"
    default_prior = "jeffreys"
    with_features = "negbin"
    options = frozenset({"exposure"})
    posterior_type = PoissonPosterior
    prediction_type = PoissonPrediction
    discrete = elementwise = sums_outcomes = True
    width = 3

    def __init__(self, formula: Formula, options: Mapping[str, str]) -> None:
        super().__init__(formula, options)
        self.outcome, self.exposure = self._lone_field("calls"), options.get("exposure")
        self.fields = dict.fromkeys([self.outcome, self.exposure or self.outcome], "number")
        name = self.outcome if self.outcome.isidentifier() else f"`{self.outcome}`"
        self._negbin = _NEGBIN.format(shlex.quote(f"{name} ~ 1"))

    def parse_prior(self, text: str) -> Pair:
        prior = parse_prior(text, ["jeffreys", "a=A,b=B", POOLED])
        return _JEFFREYS._replace(pooled=prior == POOLED) if isinstance(prior, str) else Pair(prior["a"], prior["b"])

    def needs_all_keys(self, prior: Pair) -> bool:
        return prior.pooled

    def fit_prior(self, sums: Sums, prior: Pair) -> Pair:
        counts, exposures, _ = sums.totals
        if not counts.any():
            return prior
        log_mean, shape = _POOL.mode(counts, exposures, guess=np.log(counts.sum() / exposures.sum()))
        return Pair(shape, float(shape / np.exp(log_mean)), pooled=True)

    def remedies(self, prior: Pair, too_sure: bool, always_positive: bool) -> list[str]:
        remedies = super().remedies(prior, too_sure, always_positive)
        return [*remedies, self._negbin] if too_sure else remedies

    def faults(self, numbers: Mapping[str, Numbers]) -> dict[str, Flags]:
        return exposure_faults(numbers, self.outcome, self.exposure)

    def observe(self, numbers: Mapping[str, Numbers]) -> list[Numbers]:
        counts, portable = numbers[self.outcome], kernels("elementary")
        if not self.exposure:
            return [counts, full(counts, 1.0), -portable.log_factorial(counts)]
        exposures = numbers[self.exposure]
        logs = portable.log(where(exposures > 0, exposures, 1.0))
        return [counts, exposures, counts * logs - portable.log_factorial(counts)]

    def fixed_variance(self, rates: Floats) -> Floats:
        return rates

    def posteriors(self, sums: Sums | KeyTotals, prior: Pair, level: float, matrix: bool) -> Answer:
        """Gamma(a, b) after a total count k over a total exposure e is Gamma(a + k, b + e)."""
        counts, exposures, constant = sums.totals
        a, b = _gamma(sums, prior)
        if prior.b:
            evidence = _log_evidence(prior.a, prior.b, counts, exposures) + constant
        else:  # This is against the density rate^(−½), which has no normaliser.
            evidence = log_rising(1.0, a) - log(a) - a * log(b) + constant
        low, high = gamma_ends(a, level)
        columns = {
            "a": a,
            "b": prior.b + exposures,
            "mean": a / b,
            "sd": sqrt(a) / b,
            "interval": interval(low / b, high / b),
            "ml": counts / positive(exposures),
            "map": where(a > 1, a - 1, 0.0) / b,
            "log_evidence": evidence,
        }
        notes = {
            "There has been no exposure, so this is the prior, and ml is unknown.": (exposures == 0) & (b > 0),
            "With counts this large, log_evidence has fewer than 11 correct digits.": (
                (abs(constant) > 1e5 * abs(evidence)) & (abs(constant) > 1e5)
            ),
        }
        if not self.exposure:
            notes[f"{_OVERDISPERSED} {self._negbin}"] = _is_overdispersed(counts, exposures, constant)
        return Answer(columns | prior.reported(a), notes | _notes(b, prior))

    def predict(self, sums: Sums | KeyTotals, points: Points | Point, prior: Pair, level: float) -> Answer:
        """The count over an exposure e is a negative binomial, with the variance e·E[rate] + e²·var[rate]."""
        a, b = _gamma(sums, prior)
        a, b, low, high = points.pick(a, b, *gamma_ends(a, level))
        exposures = given_or(points.numbers[self.exposure], 1.0) if self.exposure else 1.0
        odds = exposures / b
        mean = a * odds
        columns = {
            "mean": mean,
            "variance": mean * (1 + odds),
            "noise_variance": mean,
            "model_variance": mean * odds,
            "mean_interval": interval(exposures * (low / b), exposures * (high / b)),
        }
        return Answer(columns | count_columns(a, odds, points, self.outcome, level), _notes(b, prior))

    def beliefs(self, sums: Sums | KeyTotals, points: Points | Point, prior: Pair) -> GammaBeliefs:
        return GammaBeliefs(*points.pick(*_gamma(sums, prior)))


def exposure_faults(numbers: Mapping[str, Numbers], outcome: str, exposure: str | None) -> dict[str, Flags]:
    counts = numbers[outcome]
    faults = count_faults(outcome, counts)
    if exposure:
        faults[f"{exposure} is negative"] = numbers[exposure] < 0
        faults[f"{outcome} is positive where {exposure} is 0"] = (numbers[exposure] == 0) & (counts > 0)
    return faults


def count_columns(a: Numbers, odds: Numbers, points: Points | Point, outcome: str, level: float) -> dict[str, Any]:
    """Give the interval of the negative binomial with the shape a and the mean a·odds, and any outcome's scores."""
    columns = {"interval": _count_interval(a, odds, level)}
    if points.scored:
        counts = points.numbers[outcome]
        columns["log_density"] = log_binomial(counts, a, odds) - log1p(counts / a)
        columns["cdf"] = _cdf(a, odds, counts)
    return columns


def _gamma(sums: Sums | KeyTotals, prior: Pair) -> tuple[Numbers, Numbers]:
    """Give each key's shape and rate. The rate is NaN where the posterior is improper."""
    return prior.a + sums.totals[0], positive(prior.b + sums.totals[1])


def _is_overdispersed(counts: Numbers, events: Numbers, constant: Numbers) -> Flags:
    """Tell whether the counts are clearly less likely than a Poisson's own, whose entropy is under ½·log 2πe(μ + 1/12).

    A variance of φ times the mean adds about (φ − 1) / 2 to the loss of each event.
    """
    mean = counts / positive(events)
    loss = mean * (1 - log(mean)) - constant / positive(events)
    excess = loss - log(2 * math.pi * math.e * (mean + 1 / 12)) / 2
    return (excess > 0.25) & (excess * sqrt(events) > 4) & (mean < 1e12)


def _notes(rate: Numbers, prior: Pair) -> dict[str, Flags]:
    notes = {_IMPROPER: rate != rate}
    if prior.pooled and not prior.b:
        notes[_UNPOOLED] = full(rate, True)
    return notes


def _cdf(a: Numbers, odds: Numbers, counts: Numbers) -> Numbers:
    """Give P(X ≤ count) for the negative binomial."""
    return beta_cdf(a, counts + 1, 1 / (1 + odds), odds / (1 + odds))


def _count_interval(a: Numbers, odds: Numbers, level: float) -> Any:
    """Give the negative binomial's equal-tailed interval. For one point with small counts, adding up is quickest."""
    low, high = (1 - level) / 2, (1 + level) / 2
    if type(a) is not float:
        return interval(_quantiles(a, odds, low), _quantiles(a, odds, high))
    if a * odds < _SMALL_MEAN and odds < 1:
        ratio, chance = odds / (1 + odds), math.exp(-a * math.log1p(odds))
        count, cdf, ends = 0.0, chance, []
        for p in (low, high):
            while cdf < p - _TIE:
                chance *= ratio * (a + count) / (count + 1)
                count, cdf = count + 1, cdf + chance
            if cdf > p + _TIE:
                ends.append(count)
        if len(ends) == 2:
            return tuple(ends)
    return _quantile(a, odds, low), _quantile(a, odds, high)


def _quantiles(a: Floats, odds: Floats, p: float) -> Floats:
    """Give the least count whose cdf reaches p, by bisection between Cantelli's bounds."""
    distinct, places = np.unique(a + 1j * odds, return_inverse=True)
    a, odds = distinct.real, distinct.imag
    mean, variance = a * odds, a * odds * (1 + odds)
    low = np.maximum(np.floor(mean - np.sqrt(variance * (1 - p) / p)), 0) - 1
    high = np.ceil(mean + np.sqrt(variance * p / (1 - p)))
    while True:
        middle = np.floor((low + high) / 2)
        unsettled = np.flatnonzero((low < middle) & (middle < high))
        if not len(unsettled):
            return high[places]
        reached = _cdf(a[unsettled], odds[unsettled], middle[unsettled]) >= p
        high[unsettled[reached]] = middle[unsettled[reached]]
        low[unsettled[~reached]] = middle[unsettled[~reached]]


def _quantile(a: float, odds: float, p: float) -> float:
    """Do as `_quantiles` for one point, by stepping from the Cornish–Fisher guess, which is seldom off by one."""
    if isnan(odds):
        return nan
    z, mean = special(float).ndtri(p), a * odds
    guess = mean + z * sqrt(mean * (1 + odds)) + (z * z - 1) * (1 + 2 * odds) / 6 + 0.5
    count = guess // 1 if guess > 0 else 0.0
    steps = _MOST_STEPS if count < 1e15 and mean else 0
    for _ in range(steps):
        if _cdf(a, odds, count) < p:
            count += 1
        elif count and _cdf(a, odds, count - 1) >= p:
            count -= 1
        else:
            return count
    with np.errstate(all="ignore"):
        return float(_quantiles(np.array([a]), np.array([odds]), p)[0])


def _log_evidence(a: Numbers, b: Numbers, counts: Numbers, exposures: Numbers) -> Numbers:
    """Give the log evidence without the part that no prior changes."""
    return log_rising(a, counts) - a * log1p(exposures / b) - counts * log(b + exposures)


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
