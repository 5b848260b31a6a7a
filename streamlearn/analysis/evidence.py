"""What the events alone say about each key, in the form that a sequential test takes.

Each method is about pairs of keys, given as two arrays of rows. NaN means that the events say nothing about a pair.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from streamlearn.families.beliefs import Beliefs, BetaBeliefs, GammaBeliefs, StudentBeliefs
from streamlearn.numerics import Floats, Ints
from streamlearn.numerics.elementwise import special

# A mean on a scale of its own has no natural lift, so a difference of one standard deviation stands for this log lift.
_LIFT_OF_ONE_SD = 3.0
_NORMAL_DF = 1e20  # With so many degrees of freedom, a Student-t is a normal distribution.
_ENDS = np.array([-np.inf, np.inf])


class Evidence(ABC):
    """An estimate for each key, which owes nothing to a prior, with what is known of its error."""

    df: Floats  # The degrees of freedom with which each key's spread is known

    @abstractmethod
    def values(self) -> Floats:
        """Give each key's estimate of the quantity compared, or NaN if its events are too few or too alike."""

    @abstractmethod
    def gap(self, first: Ints, second: Ints) -> tuple[Floats, Floats]:
        """Give the z-score of first − second, and its standard error on the scale of a log lift."""

    @abstractmethod
    def log_lift(self, first: Ints, second: Ints) -> tuple[Floats, Floats, Floats]:
        """Give log(first / second), its standard error, and the degrees of freedom of that."""

    def _welch_df(self, first: Ints, second: Ints, variance: Floats, other: Floats) -> Floats:
        """Give the degrees of freedom of the sum of the two keys' variances (Welch and Satterthwaite)."""
        share = variance / (variance + other)
        inverse = share**2 / self.df[first] + (1 - share) ** 2 / self.df[second]
        return np.asarray(1 / np.maximum(inverse, 1 / _NORMAL_DF))


@dataclass
class Counts(Evidence):
    """Successes in so many trials, or else Poisson counts over an exposure. Neither need be whole.

    A normal approximation would take two early successes in a small key for proof. The likelihood ratio does not.
    """

    counts: Floats
    exposures: Floats
    df: Floats
    binomial: bool

    def values(self) -> Floats:
        return np.where((self.exposures > 0) & (self.df > 0), self.counts / self.exposures, np.nan)

    def gap(self, first: Ints, second: Ints) -> tuple[Floats, Floats]:
        """z is the signed root of the deviance. The error is that of the log odds ratio, or the log rate ratio."""
        counts, exposures = self.counts[[first, second]], self.exposures[[first, second]]
        rate = counts.sum(axis=0) / exposures.sum(axis=0)
        deviance, information = _deviance(counts, exposures * rate), rate
        if self.binomial:
            failure_rate = (exposures - counts).sum(axis=0) / exposures.sum(axis=0)
            deviance += _deviance(exposures - counts, exposures * failure_rate)
            information = rate * failure_rate
        own, other = counts / exposures
        own_variance, other_variance = 1 / (exposures * information)
        df = self._welch_df(first, second, own_variance, other_variance)
        return as_normal(np.sign(own - other) * np.sqrt(deviance), df), np.sqrt(own_variance + other_variance)

    def log_lift(self, first: Ints, second: Ints) -> tuple[Floats, Floats, Floats]:
        """A rate near 100% gains one failure, since a run of successes does not show that it has no error."""
        counts, exposures = self.counts[[first, second]], self.exposures[[first, second]]
        own, other = np.log(counts / exposures)
        own_variance, other_variance = 1 / counts - (1 / (exposures + 1) if self.binomial else 0)
        df = self._welch_df(first, second, own_variance, other_variance)
        return own - other, np.sqrt(own_variance + other_variance), df


@dataclass
class Estimates(Evidence):
    """Estimates of the quantity, or of its log or logit, whose errors are roughly Student-t.

    `sizes` are the observations behind each. Estimates from one fit have a `covariance`, which is given two arrays of
    rows and returns the covariance of each pair. Without one they are independent. If that fit takes one noise for
    all of its observations, `pooled_sizes` gives their number.
    """

    centres: Floats
    variances: Floats
    df: Floats
    sizes: Floats
    link: Literal["identity", "log", "logit"] = "identity"
    covariance: Callable[[Ints, Ints], Floats] | None = None
    pooled_sizes: Floats | None = None

    def values(self) -> Floats:
        known = (self.variances > 0) & (self.variances < np.inf) & (self.df > 0) & (self.sizes > 0)
        return np.where(known, self._quantities(self.centres)[0], np.nan)

    def gap(self, first: Ints, second: Ints) -> tuple[Floats, Floats]:
        variance, df = self._variance_of_difference(first, second, 1.0, 1.0)
        z = as_normal((self.centres[first] - self.centres[second]) / np.sqrt(variance), df)
        if self.link != "identity":
            return z, np.sqrt(variance)
        return z, _LIFT_OF_ONE_SD * np.sqrt(1 / self.sizes[first] + 1 / self.sizes[second])

    def log_lift(self, first: Ints, second: Ints) -> tuple[Floats, Floats, Floats]:
        """The error is by the delta method. A quantity that is not positive has no lift."""
        (own, other), slopes = self._quantities(self.centres[[first, second]])
        variance, df = self._variance_of_difference(first, second, *slopes)
        return np.log(own) - np.log(other), np.sqrt(variance), df

    def _quantities(self, centres: Floats) -> tuple[Floats, Floats]:
        """Give the quantity at each centre, and the slope of its log there."""
        if self.link == "log":
            return np.exp(centres), np.ones_like(centres)
        if self.link == "logit":
            return 1 / (1 + np.exp(-centres)), 1 / (1 + np.exp(centres))
        return centres, 1 / centres

    def _variance_of_difference(
        self, first: Ints, second: Ints, slope: Floats | float, other_slope: Floats | float
    ) -> tuple[Floats, Floats]:
        """Give the variance of slope·first − other_slope·second, and its degrees of freedom.

        Of a skewed outcome, a small key has often seen no large value, so its mean and its spread are both too low.
        The variance is therefore the larger of two: with each key's own spread, and with their spreads pooled. Where
        only a pooled spread is known, it is the variance if all of the noise lay in the smaller key.
        """
        own, other = self.variances[first], self.variances[second]
        size, other_size = self.sizes[first], self.sizes[second]
        variance = slope**2 * own + other_slope**2 * other
        if self.covariance is not None:
            variance = variance - 2 * slope * other_slope * self.covariance(first, second)
            if self.pooled_sizes is not None:
                variance *= self.pooled_sizes[first] / np.minimum(size, other_size) ** 2 / (1 / size + 1 / other_size)
            return variance, np.minimum(self.df[first], self.df[second])
        spread = (size**2 * own + other_size**2 * other) / (size + other_size)
        pooled = spread * (slope**2 / size + other_slope**2 / other_size)
        return np.maximum(variance, pooled), self._welch_df(first, second, own, other)


class CountEstimates(Estimates):
    """Estimates of the logit of a rate or the log of a count, as a regression gives them."""

    def gap(self, first: Ints, second: Ints) -> tuple[Floats, Floats]:
        """z is that of the counts which would give these estimates, rescaled if the two errors go together."""
        if self.link == "logit":
            counts = (1 + np.exp(self.centres)) / self.variances
            equivalent = Counts(counts, counts * (1 + np.exp(-self.centres)), self.df, binomial=True)
        else:
            equivalent = Counts(1 / self.variances, np.exp(-self.centres) / self.variances, self.df, binomial=False)
        z, error = equivalent.gap(first, second)
        # Without a single success, or a single failure, an estimate lies only where its prior has stopped it.
        rarer = np.exp(-np.abs(self.centres) if self.link == "logit" else self.centres)
        unvaried = (self.sizes * rarer < 0.5) & (1 / self.variances < 0.5)
        z[unvaried[first] & unvaried[second]] = np.nan
        if self.covariance is None:
            return z, error
        unshared = np.sqrt(1 - 2 * self.covariance(first, second) / (self.variances[first] + self.variances[second]))
        return z / unshared, error * unshared


def evidence_of(beliefs: Beliefs, counts: Ints, discrete: bool, in_logs: bool) -> Evidence:
    """Give the evidence in beliefs that were formed under a family's default prior, from so many events a key.

    The counts of the uniform Beta prior and of Jeffreys' Gamma prior are taken out again. Where the outcome is not
    `discrete`, a Gamma's dispersion has been estimated, and so has few degrees of freedom at first.
    """
    sizes, exact = counts.astype(np.float64), np.full(len(counts), np.inf)
    if isinstance(beliefs, BetaBeliefs):
        successes, failures = np.maximum(beliefs.a - 1, 0), np.maximum(beliefs.b - 1, 0)
        return Counts(successes, successes + failures, exact, binomial=True)
    if isinstance(beliefs, GammaBeliefs):
        exposures = np.where(counts > 0, beliefs.rate, 0)
        return Counts(np.maximum(beliefs.shape - 0.5, 0), exposures, exact if discrete else sizes - 1, binomial=False)
    if isinstance(beliefs, StudentBeliefs):
        sizes = np.where(np.isfinite(beliefs.df), beliefs.df + 1, sizes)  # These count the weights too.
        variances = np.where(beliefs.proper(), beliefs.scale**2, np.nan)
        return Estimates(beliefs.centre, variances, beliefs.df, sizes, "log" if in_logs else "identity")
    centres, _, scales = beliefs.peak()  # Any other kind is taken to be Gaussian in its coordinate.
    variances, (lowest, highest) = np.where(beliefs.proper(), scales**2, np.nan), beliefs.quantity(_ENDS)
    if lowest < 0:
        return Estimates(centres, variances, exact, sizes)
    return CountEstimates(centres, variances, exact, sizes, "logit" if highest == 1 else "log")


def as_normal(t: Floats, df: Floats) -> Floats:
    """Give the z whose normal tail is about that of t under a Student-t, and never much smaller (Wallace's bound).

    >>> as_normal(np.array([3.0, -7.173]), np.array([np.inf, 4.0])).round(1).tolist()  # The second tail is 0.001.
    [3.0, -3.0]
    """
    df = np.minimum(df, _NORMAL_DF)
    return np.asarray(np.sign(t) * np.sqrt(np.maximum(df - 0.5, 0) * np.log1p(t * t / df)))


def _deviance(counts: Floats, expected: Floats) -> Floats:
    """Give 2·Σ (count·log(count / expected) − count + expected) over the two keys of each pair."""
    terms = special(np.ndarray).xlog1py(counts, (counts - expected) / expected) - (counts - expected)
    return np.asarray(2 * np.maximum(terms, 0).sum(axis=0))
