"""A success rate with a Beta prior, from Bernoulli or binomial events (Bishop, section 2.1)."""

from collections.abc import Mapping, Sequence
from math import nan
from typing import Any

import numpy as np

from streamlearn.families import frozen
from streamlearn.families.batches import grouped
from streamlearn.families.beliefs import BetaBeliefs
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
from streamlearn.families.quantiles import beta_ends, beta_interval
from streamlearn.families.sums import KeyTotals
from streamlearn.families.terms import Formula
from streamlearn.limits import MAX_PREDICTED_TRIALS
from streamlearn.numerics import Floats
from streamlearn.numerics.elementwise import (
    Flags,
    Numbers,
    given_or,
    interval,
    log,
    piecewise,
    positive,
    sqrt,
    where,
)
from streamlearn.numerics.gamma import digamma_rise, log_beta, log_binomial, log_rising

_TOO_MANY_TRIALS = f"interval and cdf are computed for at most {MAX_PREDICTED_TRIALS:,} trials."


class BetaPosterior(Posterior, frozen=True):
    """Beta(a, b) over the rate. `ml` is the observed rate, `map` the mode. `pooled` sets the prior that it chose."""

    a: float
    b: float
    mean: float
    sd: float
    interval: Interval
    ml: float | None
    map: float | None
    log_evidence: float
    prior_a: float | None = None
    prior_b: float | None = None

    def _scipy(self) -> Any:
        return frozen.beta(self.a, self.b)


class BetaPrediction(NumberPrediction, frozen=True):
    """The successes in the next trial, or trials. `probability` is that of one success, p(x = 1 | D)."""

    probability: float | None

    def _scipy(self) -> Any:
        """The two variances fix a + b, and give 1 − probability without a subtraction that would lose its digits."""
        mean, chance, noise, model = self._known(self.mean, self.probability, self.noise_variance, self.model_variance)
        if not model:
            return frozen.point(mean)
        trials = round(mean / chance)
        total = trials * noise / model
        return frozen.stats().betabinom(trials, chance * total, noise * (total + 1) / mean)


class Beta(Family):
    """The Beta family keeps Σ w·successes and Σ w·failures."""

    usage = "clicked", "a=1,b=1; jeffreys; pooled"
    default_prior = "a=1,b=1"
    with_features = "logistic"
    options = frozenset({"trials"})
    posterior_type = BetaPosterior
    prediction_type = BetaPrediction
    discrete = elementwise = sums_outcomes = True
    width = 2

    def __init__(self, formula: Formula, options: Mapping[str, str]) -> None:
        super().__init__(formula, options)
        self.outcome, self.trials = self._lone_field("clicked"), options.get("trials")
        self.fields = {self.outcome: "flag"}
        if self.trials:
            self.fields.setdefault(self.trials, "number")

    def parse_prior(self, text: str) -> Pair:
        prior = parse_prior(text, ["a=A,b=B", "jeffreys", POOLED])
        return Pair(0.5, 0.5, pooled=prior == POOLED) if isinstance(prior, str) else Pair(prior["a"], prior["b"])

    def needs_all_keys(self, prior: Pair) -> bool:
        return prior.pooled

    def fit_prior(self, sums: Sums, prior: Pair) -> Pair:
        successes, failures = sums.totals
        logit, kappa = _POOL.mode(successes, failures, guess=np.log((successes.sum() + 1) / (failures.sum() + 1)))
        a, b = _shapes(logit, kappa)
        return Pair(float(a), float(b), pooled=True)

    def faults(self, numbers: Mapping[str, Numbers]) -> dict[str, Flags]:
        return success_faults(numbers, self.outcome, self.trials)

    def observe(self, numbers: Mapping[str, Numbers]) -> list[Numbers]:
        successes = numbers[self.outcome]
        return [successes, (numbers[self.trials] if self.trials else 1) - successes]

    def fixed_variance(self, rates: Floats) -> Floats | None:
        return rates * (1 - rates) if self.trials else None

    def posteriors(self, sums: Sums | KeyTotals, prior: Pair, level: float, matrix: bool) -> Answer:
        """Beta(a, b) after m successes and l failures is Beta(a + m, b + l) (equation 2.18)."""
        successes, failures = sums.totals
        a, b = prior.a + successes, prior.b + failures
        edge = where((a >= 1) & (b < a), 1.0, where((b >= 1) & (a < b), 0.0, nan))
        mode = where((a > 1) & (b > 1), (a - 1) / positive(a + b - 2), edge)
        columns = {
            "a": a,
            "b": b,
            "mean": a / (a + b),
            "sd": sqrt(beta_variance(a, b)),
            "interval": beta_interval(a, b, level),
            "ml": successes / positive(successes + failures),
            "map": mode,
            "log_evidence": log_evidence(prior.a, prior.b, successes, failures),
        }
        notes = {
            "There are no trials yet, so this is the prior, and ml is unknown.": successes + failures == 0,
            "The posterior has no single mode, so map is unknown.": mode != mode,
        }
        return Answer(columns | prior.reported(a), notes)

    def predict(self, sums: Sums | KeyTotals, points: Points | Point, prior: Pair, level: float) -> Answer:
        a, b = prior.a + sums.totals[0], prior.b + sums.totals[1]
        a, b, *ends = points.pick(a, b, *beta_ends(a, b, level))
        return successes_prediction(a, b, ends, points, self.outcome, self.trials, level)

    def beliefs(self, sums: Sums | KeyTotals, points: Points | Point, prior: Pair) -> BetaBeliefs:
        totals = sums.totals
        return BetaBeliefs(*points.pick(totals[0] + prior.a, totals[1] + prior.b))


def success_faults(numbers: Mapping[str, Numbers], outcome: str, trials: str | None) -> dict[str, Flags]:
    successes = numbers[outcome]
    if not trials:
        return {f"{outcome} is neither 0 nor 1": (abs(successes) > 0) & (successes != 1)}
    return {
        **count_faults(outcome, successes),
        **count_faults(trials, numbers[trials]),
        f"{outcome} is more than {trials}": successes > given_or(numbers[trials], 1.0),
    }


def successes_prediction(
    a: Numbers, b: Numbers, ends: Sequence[Numbers], points: Points | Point, outcome: str, of: str | None, level: float
) -> Answer:
    """Give a BetaPrediction where the rate is Beta(a, b) and has an interval with these `ends`. `of` names the trials.

    The successes in m trials are beta-binomial, with the variance E[m·μ(1 − μ)] + m²·var[μ] (equation 2.24).
    """
    trials = given_or(points.numbers[of], 1.0) if of else 1.0
    successes, chance, spread = points.numbers[outcome], a / (a + b), beta_variance(a, b)
    noise, model = trials * spread * (a + b), trials * trials * spread
    fewest, most, cdf = _tails(a, b, trials, successes, level)
    columns = {
        "mean": trials * chance,
        "variance": noise + model,
        "noise_variance": noise,
        "model_variance": model,
        "interval": interval(fewest, most),
        "mean_interval": interval(trials * ends[0], trials * ends[1]),
        "probability": chance,
    }
    if points.scored:
        failures = trials - successes
        cases = [(abs(successes + failures - 1) > 0, _log_density), (True, _log_density_of_one)]
        columns["log_density"], columns["cdf"] = piecewise(cases, a, b, successes, failures), cdf
    return Answer(columns, {_TOO_MANY_TRIALS: trials > MAX_PREDICTED_TRIALS} if of else {})


def log_evidence(a: Numbers, b: Numbers, successes: Numbers, failures: Numbers) -> Numbers:
    """Give log B(a + m, b + l) − log B(a, b): the log probability of one sequence of m successes and l failures.

    It has two spellings, of which each cancels badly where the other does not.

    >>> round(float(np.exp(log_evidence(1.0, 1.0, 2.0, 1.0))), 12) == round(1 / 12, 12)
    True
    """
    cases = [(successes + failures < a + b, _evidence_of_few), (True, _evidence_of_many)]
    return piecewise(cases, a, b, successes, failures)


def _evidence_of_few(a: Numbers, b: Numbers, successes: Numbers, failures: Numbers) -> Numbers:
    return log_rising(a, successes) + log_rising(b, failures) - log_rising(a + b, successes + failures)


def _evidence_of_many(a: Numbers, b: Numbers, successes: Numbers, failures: Numbers) -> Numbers:
    return log_beta(a + successes, b + failures) - log_beta(a, b)


def beta_variance(a: Numbers, b: Numbers) -> Numbers:
    return a / (a + b) * (b / (a + b)) / (a + b + 1)


def _log_density_of_one(a: Numbers, b: Numbers, successes: Numbers, failures: Numbers) -> Numbers:
    return where(successes == successes, log(where(successes > 0, a, b) / (a + b)), nan)


def _log_density(a: Numbers, b: Numbers, m: Numbers, n: Numbers) -> Numbers:
    """The beta-binomial is likelihood × prior / posterior, here at the rate where all three are far from underflow."""
    odds = (a + m) / (b + n)
    prior = log_binomial(a, b, odds) - log_binomial(a + m, b + n, odds)
    return log_binomial(m, n, odds) + prior + log(a / (a + m) * (b / (b + n)) * (1 + (m + n) / (a + b)))


def _tails(a: Numbers, b: Numbers, trials: Numbers, successes: Numbers, level: float) -> tuple[Numbers, ...]:
    """Give the ends of the beta-binomial's equal-tailed interval, and its cdf at `successes`."""
    tail, failure = (1 - level) / 2, b / (a + b)
    if type(a) is float and trials != 1:
        return tuple(map(float, _tails_of_trials(a, b, trials, successes, tail)))
    low, high = where(failure < tail, 1.0, 0.0), where(a / (a + b) > tail, 1.0, 0.0)
    cdf = where(successes == 0, failure, 1.0 + 0.0 * successes)  # An unknown outcome stays NaN.
    if type(trials) is not float:
        several = np.flatnonzero(trials != 1)
        for alike in filter(len, grouped(a[several], b[several], trials[several])):
            at, first = several[alike], several[alike[0]]
            low[at], high[at], cdf[at] = _tails_of_trials(a[first], b[first], trials[first], successes[at], tail)
    return low, high, cdf


def _tails_of_trials(a: float, b: float, trials: float, successes: Numbers, tail: float) -> tuple[Numbers, ...]:
    if trials > MAX_PREDICTED_TRIALS:
        return nan, nan, nan
    with np.errstate(all="ignore"):
        cumulative = _cumulative(a, b, int(trials))
    low, high = cumulative.searchsorted([tail, 1 - tail]).tolist()
    return low, high, cumulative[np.int64(given_or(successes, 0.0))] + 0.0 * successes


def _cumulative(a: float, b: float, trials: int) -> Floats:
    """Give P(X ≤ k) for k = 0 … trials, from the ratios P(k + 1) / P(k).

    >>> _cumulative(1.0, 1.0, 3).tolist()
    [0.25, 0.5, 0.75, 1.0]
    """
    k = np.arange(trials, dtype=np.float64)
    steps = np.log((trials - k) / (k + 1) * ((k + a) / (trials - k - 1 + b)))
    peak = np.concatenate([[0], np.cumsum(steps)]).argmax()  # Summing outward from it keeps rounding errors small.
    logs = np.concatenate([-np.cumsum(steps[:peak][::-1])[::-1], [0], np.cumsum(steps[peak:])])
    cumulative = np.cumsum(np.exp(logs))
    return cumulative / cumulative[-1]  # type: ignore[no-any-return]


def _shapes(logit: Any, kappa: Any) -> tuple[Any, Any]:
    return kappa / (1 + np.exp(-logit)), kappa / (1 + np.exp(logit))


def _logit_slope(logit: Floats, kappa: Floats, successes: Floats, failures: Floats) -> Floats:
    a, b = _shapes(logit, kappa)
    return np.asarray(a * b / kappa * (digamma_rise(a, successes) - digamma_rise(b, failures)))


def _kappa_slope(logit: Floats, kappa: Floats, successes: Floats, failures: Floats) -> Floats:
    a, b = _shapes(logit, kappa)
    gains = a * digamma_rise(a, successes) + b * digamma_rise(b, failures)
    return np.asarray(gains - kappa * digamma_rise(kappa, successes + failures))


_POOL = Pool(
    lambda logit, kappa, successes, failures: log_evidence(*_shapes(logit, kappa), successes, failures),
    _logit_slope,
    _kappa_slope,
    hyperprior=lambda logit: (logit - 2 * np.logaddexp(0, logit), -np.tanh(logit / 2)),  # mean·(1 − mean)
)
