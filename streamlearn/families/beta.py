"""A success rate with a Beta prior, from Bernoulli or binomial events (Bishop, section 2.1)."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from streamlearn.families import frozen
from streamlearn.families.beliefs import BetaBeliefs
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
from streamlearn.families.quantiles import beta_interval
from streamlearn.families.terms import Formula
from streamlearn.limits import MAX_PREDICTED_TRIALS
from streamlearn.numerics import Floats, Mask
from streamlearn.numerics.gamma import digamma_rise, log_beta, log_binomial, log_rising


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
    """Keeps Σ w·successes and Σ w·failures."""

    usage = "clicked", "a=1,b=1; jeffreys; pooled"
    default_prior = "a=1,b=1"
    options = frozenset({"trials"})
    posterior_type = BetaPosterior
    prediction_type = BetaPrediction
    discrete = True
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
        successes, failures = sums.values[:, 0].T
        logit, kappa = _POOL.mode(successes, failures, guess=np.log((successes.sum() + 1) / (failures.sum() + 1)))
        a, b = _shapes(logit, kappa)
        return Pair(a, b, pooled=True)

    def faults(self, numbers: Mapping[str, Floats]) -> dict[str, Mask]:
        successes = numbers[self.outcome]
        if not self.trials:
            return {f"{self.outcome} is neither 0 nor 1": (np.abs(successes) > 0) & (successes != 1)}
        trials = numbers[self.trials]
        return {
            **count_faults(self.outcome, successes),
            **count_faults(self.trials, trials),
            f"{self.outcome} is more than {self.trials}": successes > np.where(np.isnan(trials), 1, trials),
        }

    def observe(self, numbers: Mapping[str, Floats]) -> list[Floats]:
        successes = numbers[self.outcome]
        return [successes, (numbers[self.trials] if self.trials else 1) - successes]

    def posteriors(self, sums: Sums, prior: Pair, level: float, matrix: bool) -> Answer:
        """Beta(a, b) after m successes and l failures is Beta(a + m, b + l) (equation 2.18)."""
        successes, failures = sums.values[:, 0].T
        a, b = prior.a + successes, prior.b + failures
        mode = np.select(
            [(a > 1) & (b > 1), (a >= 1) & (b < a), (b >= 1) & (a < b)], [(a - 1) / (a + b - 2), 1, 0], np.nan
        )
        columns = {
            "a": a,
            "b": b,
            "mean": a / (a + b),
            "sd": np.sqrt(beta_variance(a, b)),
            "interval": beta_interval(a, b, level),
            "ml": successes / (successes + failures),
            "map": mode,
            "log_evidence": log_evidence(prior.a, prior.b, successes, failures),
        }
        notes = {
            "There are no trials yet, so this is the prior, and ml is unknown.": successes + failures == 0,
            "The posterior has no single mode, so map is unknown.": np.isnan(mode),
        }
        return Answer(columns | prior.reported(len(a)), notes)

    def predict(self, sums: Sums, inputs: Points, prior: Pair, level: float) -> Answer:
        """The beta-binomial for m trials. Its variance is E[m·μ(1 − μ)] + m²·var[μ] (equation 2.24)."""
        a, b = (sums.values[:, 0] + (prior.a, prior.b)).T
        rate_interval, a, b = beta_interval(a, b, level)[inputs.rows], a[inputs.rows], b[inputs.rows]
        trials = np.nan_to_num(inputs.numbers[self.trials], nan=1) if self.trials else np.ones(len(a))
        successes, spread = inputs.numbers[self.outcome], beta_variance(a, b)
        noise, model = trials * spread * (a + b), trials**2 * spread
        interval, cdf = _tails(a, b, trials, successes, level)
        columns = {
            "mean": trials * (a / (a + b)),
            "variance": noise + model,
            "noise_variance": noise,
            "model_variance": model,
            "interval": interval,
            "mean_interval": trials[:, np.newaxis] * rate_interval,
            "probability": a / (a + b),
            "log_density": _log_density(a, b, successes, trials - successes),
            "cdf": cdf,
        }
        note = f"interval and cdf are computed for at most {MAX_PREDICTED_TRIALS:,} trials."
        return Answer(columns, {note: trials > MAX_PREDICTED_TRIALS})

    def beliefs(self, sums: Sums, inputs: Points, prior: Pair) -> BetaBeliefs:
        return BetaBeliefs(*(sums.values[inputs.rows, 0] + (prior.a, prior.b)).T)


def log_evidence(a: Floats | float, b: Floats | float, successes: Floats, failures: Floats) -> Floats:
    """log B(a + m, b + l) − log B(a, b): the log probability of one sequence of m successes and l failures.

    Two spellings of one value: each cancels badly where the other does not.

    >>> float(np.exp(log_evidence(1.0, 1.0, np.array(2.0), np.array(1.0))).round(12)) == round(1 / 12, 12)
    True
    """
    few = log_rising(a, successes) + log_rising(b, failures) - log_rising(a + b, successes + failures)
    return np.where(successes + failures < a + b, few, log_beta(a + successes, b + failures) - log_beta(a, b))


def beta_variance(a: Floats, b: Floats) -> Floats:
    return a / (a + b) * (b / (a + b)) / (a + b + 1)


def _log_density(a: Floats, b: Floats, successes: Floats, failures: Floats) -> Floats:
    """Of the beta-binomial: likelihood × prior / posterior, at the rate where all three are far from underflow."""
    density = np.log(np.where(successes > 0, a, b) / (a + b)) + 0 * successes  # Of one trial
    if len(more := np.flatnonzero(np.abs(successes + failures - 1) > 0)):
        a, b, m, n = a[more], b[more], successes[more], failures[more]
        odds = (a + m) / (b + n)
        prior = log_binomial(a, b, odds) - log_binomial(a + m, b + n, odds)
        density[more] = log_binomial(m, n, odds) + prior + np.log(a / (a + m) * (b / (b + n)) * (1 + (m + n) / (a + b)))
    return np.asarray(density)


def _tails(a: Floats, b: Floats, trials: Floats, successes: Floats, level: float) -> tuple[Floats, Floats]:
    """The beta-binomial's equal-tailed interval, and its cdf at `successes`."""
    tail = (1 - level) / 2
    failure = b / (a + b)
    interval = np.stack([failure < tail, a / (a + b) > tail], axis=1).astype(np.float64)
    cdf = np.select([successes == 0, successes == 1], [failure, 1.0], np.nan)
    for point in np.flatnonzero(trials != 1):
        interval[point] = cdf[point] = np.nan
        if trials[point] <= MAX_PREDICTED_TRIALS:
            cumulative = _cumulative(a[point], b[point], int(trials[point]))
            interval[point] = np.searchsorted(cumulative, [tail, 1 - tail])
            if not np.isnan(successes[point]):
                cdf[point] = cumulative[int(successes[point])]
    return interval, cdf


def _cumulative(a: float, b: float, trials: int) -> Floats:
    """P(X ≤ k) for k = 0 … trials, from the ratios P(k + 1) / P(k).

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
