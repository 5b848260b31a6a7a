"""A policy's value from importance weights, with an interval that allows for the outcomes that the log lacks.

The weight of a decision is the policy's probability of the logged key, over its propensity. Weights are normalised
within each key, to the share of decisions that the policy would give that key. The model's expectations then correct
for the inputs at which the weights fall short, which makes the estimate doubly robust. docs/policies.md has the method
and the measured figures.
"""

from dataclasses import dataclass
from math import inf, sqrt
from typing import NamedTuple

import numpy as np

from streamlearn.numerics import Floats, Ints, Mask
from streamlearn.numerics.distributions import gamma_quantile

FEWEST_EFFECTIVE = 30
FEWEST_SUCCESSES = 3
_OWN_DISCOUNT = 5
_FEWEST_OF_A_KEY = 5  # Keys with fewer decisions that the policy agrees with are normalised together.
_TOLERANCE, _ERRORS = 0.1, 3  # By how much, and by how many standard errors more, the mean weight may miss 1
_LEAST_PROPENSITY = 1e-100  # Squares of weights must stay within float64.
_LEAST_SKEW = 1e-4


@dataclass(frozen=True)
class Sample:
    """These are the logged decisions as the estimate takes them. All but `demand` have an entry for each."""

    keys: Ints
    chances: Floats  # The policy's probability of the logged key
    propensities: Floats
    outcomes: Floats
    exposures: Floats
    of_logged: Floats  # The outcome that the model expected of the logged key
    of_policy: Floats  # The outcome that it expected of the policy's choice
    demand: Floats  # For each key, how many decisions the policy would have given it


class Estimate(NamedTuple):
    effective_n: float
    declined: str | None = None
    value: float | None = None
    interval: tuple[float | None, float | None] = None, None


def estimate(sample: Sample, level: float, limits: tuple[float, float] = (-inf, inf)) -> Estimate:
    """Estimate the policy's mean outcome for one unit of exposure, which is known to lie within `limits`."""
    weights = sample.chances / np.maximum(sample.propensities, _LEAST_PROPENSITY)
    if not (weights @ sample.exposures) > 0:
        return Estimate(0.0, "the log has no outcome of a key that the policy would have chosen")
    strata, shares, unmatched = _normalised(sample.keys, weights, sample.demand)
    effective_n = _effective(shares)
    successes = _effective_count(sample.outcomes != 0, shares)
    failures = _effective_count(sample.outcomes != sample.exposures, shares)
    if reason := _poor_overlap(weights, effective_n) or _too_alike(sample, successes, failures):
        return Estimate(effective_n, reason)

    exposure = shares @ sample.exposures
    value = shares @ sample.outcomes / exposure
    deviations = (sample.outcomes - value * sample.exposures) / exposure
    scale = float(np.abs(deviations).max())  # Cubes of raw outcomes could pass the range of float64.
    deviations, expected = deviations / scale, (sample.of_logged - value) / scale
    slope = _slope(sample.keys, expected, deviations)
    value += slope * (sample.of_policy.mean() - shares @ sample.of_logged)

    unexplained = deviations - slope * expected
    terms = shares * _residuals(strata, shares, unexplained)
    heavy, lacking = max((shares**3).sum() * effective_n, unmatched), _shortfall(weights) * np.abs(unexplained).mean()
    ends = []
    for sign in -1, 1:
        unseen = max(heavy * _usual_excess(sign * unexplained), (sign * terms).max())
        ends.append(value + sign * scale * (_reach(sign * terms, unseen, level) + lacking))

    # An answer with barely enough successes is given only if they were many by luck, so its low end moves towards 0.
    low = ends[0] - max(ends[0], 0) * (FEWEST_SUCCESSES / successes) ** 2
    high = ends[1] + max(1 - ends[1], 0) * (FEWEST_SUCCESSES / failures) ** 2
    low, value, high = np.clip([low, value, high], *limits).tolist()
    return Estimate(effective_n, None, value, (low, high))


def is_sorted_by_key(keys: Ints, propensities: Floats) -> bool:
    """Tell whether keys repeat more often than their propensities allow, by the weights of a policy that repeats."""
    weights = (keys[1:] == keys[:-1]) / np.maximum(propensities[1:], _LEAST_PROPENSITY)
    return len(weights) >= FEWEST_EFFECTIVE and weights.mean() > 1 + _allowance(weights)


def _normalised(keys: Ints, weights: Floats, demand: Floats) -> tuple[Ints, Floats, float]:
    """Give each decision's stratum and its share of the estimate, and the share of the demand that has no decision."""
    matches = np.bincount(keys[weights > 0], minlength=len(demand))
    of_key = np.where(matches >= _FEWEST_OF_A_KEY, np.arange(1, len(demand) + 1), 0)
    strata, wanted = of_key[keys], np.bincount(of_key, demand) / demand.sum()
    held = np.bincount(strata, weights, len(wanted))
    shares = weights * (wanted / np.where(held > 0, held, inf))[strata]
    return strata, shares / shares.sum(), float(wanted[held == 0].sum())


def _effective(weights: Floats) -> float:
    """Give Kish's effective sample size, (Σw)² / Σw².

    >>> _effective(np.array([1.0, 1.0, 2.0, 0.0]))
    2.6666666666666665
    """
    return float(weights.sum() ** 2 / (weights @ weights)) if weights.any() else 0.0


def _shortfall(weights: Floats) -> float:
    """Give the share of the policy's choices that the log lacks, beyond one standard error."""
    return max(1 - weights.mean() - weights.std() / sqrt(len(weights)), 0)


def _allowance(weights: Floats) -> float:
    return float(_TOLERANCE + _ERRORS * weights.std() / sqrt(len(weights)))


def _poor_overlap(weights: Floats, effective_n: float) -> str | None:
    """True propensities give the weights a mean of 1, if the log could have made each of the policy's choices."""
    mean, allowed = weights.mean(), _allowance(weights)
    if effective_n < FEWEST_EFFECTIVE:
        return (
            f"the log overlaps with the policy too little, as its {len(weights):,} decisions count as only "
            f"{int(effective_n)}, and {FEWEST_EFFECTIVE} are needed; log more decisions, or explore more"
        )
    if mean < 1 - allowed:
        return (
            f"the log overlaps with the policy too little, as it covers only {mean:.0%} of the policy's choices; "
            "it hardly ever tried the others, or they were not eligible"
        )
    if mean > 1 + allowed:
        return (
            f"the weights have a mean of {mean:.3g}, and true propensities would give 1; each must be the probability "
            "with which its key was chosen, and the log must not be sorted or sampled by key or outcome"
        )
    return None


def _effective_count(happened: Mask, shares: Floats) -> float:
    """Count the effective decisions in which something rare happened, or give infinity if it is not rare.

    They are counted at the whole log's rate, since a rule that went by the policy's own would answer only when it had
    been lucky. Its own count at a discount, for a policy that does far better than the log.
    """
    if happened.mean() > 0.5:
        return inf
    return max(_effective(shares) * happened.mean(), _effective(shares[happened]) / _OWN_DISCOUNT)


def _too_alike(sample: Sample, successes: float, failures: float) -> str | None:
    for noun, count in ("successes", successes), ("failures", failures):
        if count < FEWEST_SUCCESSES:
            return (
                f"the effective {noun} are too few, {int(10 * count) / 10:g} where {FEWEST_SUCCESSES} are needed; "
                "log more decisions, or explore more"
            )
    exposed = sample.exposures > 0
    if np.ptp(sample.outcomes[exposed] / sample.exposures[exposed]) == 0:
        return "every decision had the same outcome"
    return None


def _slope(keys: Ints, expected: Floats, outcomes: Floats) -> float:
    """Give how far to trust the model: the slope of the outcomes on its expectations within keys, from 0 to 1."""
    centred = expected - (np.bincount(keys, expected) / np.maximum(np.bincount(keys), 1))[keys]
    spread = centred @ centred
    return float(np.clip(centred @ outcomes / spread, 0, 1)) if spread > 0 else 0.0


def _residuals(strata: Ints, shares: Floats, values: Floats) -> Floats:
    """Give each value less the weighted mean of the rest of its stratum, or of all if it stands alone."""
    rest = np.bincount(strata, shares)[strata] - shares
    has_others = rest > 1e-9 * shares
    totals = np.bincount(strata, shares * values)[strata] - shares * values
    return np.asarray(values - np.where(has_others, totals / np.where(has_others, rest, 1), shares @ values))


def _usual_excess(values: Floats) -> float:
    """Give how far above their mean the values lie that make up their spread. For a rare success that is about 1."""
    excess = np.maximum(values - values.mean(), 0)
    return float(excess @ excess / excess.sum()) if excess.any() else 0.0


def _reach(terms: Floats, unseen: float, level: float) -> float:
    """Tell how far above the estimate the interval ends, given each decision's term of its error.

    This is the Bayesian bootstrap, Σ Eᵢ·termᵢ for exponential Eᵢ, with one more term for an outcome that is yet to be
    seen. A shifted Gamma with the same three cumulants stands in for it. With equal weights and rare successes, the
    ends are those of the exact Poisson interval.

    >>> round(3 + _reach(np.ones(3), 1.0, 0.95), 3), round(3 - _reach(-np.ones(3), 0.0, 0.95), 3)
    (8.767, 0.619)
    """
    variance = terms @ terms + unseen**2
    if not variance > 0:
        return 0.0
    skew = 2 * ((terms**3).sum() + unseen**3) / variance**1.5
    shape = 4 / max(abs(float(skew)), _LEAST_SKEW) ** 2
    end = gamma_quantile(shape, (1 - level) / 2, upper=bool(skew > 0))
    return float(unseen + abs(end - shape) * sqrt(variance / shape))
