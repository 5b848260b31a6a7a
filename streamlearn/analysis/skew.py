"""Noticing that a `gaussian` outcome is an amount: never negative, and badly skewed.

A small key has then often missed the large values, so its Student-t interval is both too low and too narrow.
"""

from collections.abc import Iterable

import numpy as np
import polars as pl

from streamlearn.families.gaussian import Gaussian
from streamlearn.model import answers
from streamlearn.model.answers import Query
from streamlearn.model.events import Events
from streamlearn.model.inputs import ModelInputs
from streamlearn.model.spec import Spec
from streamlearn.model.statistics import Statistics
from streamlearn.readable import printable

SAMPLE = 2**13  # How many of the latest events, or of the units, `compare` looks at

_LEAST_SKEWNESS = 2.0  # That of an exponential distribution
_LEAST_VARIATION = 0.5  # The standard deviation over the mean
_LEAST_EVENTS = 30


def _is_gaussian(spec: Spec) -> bool:
    return isinstance(spec.likelihood, Gaussian) and not spec.likelihood.joint


class Skew:
    """The moments of a gaussian model's outcomes, each about the mean of its key in its batch."""

    def __init__(self, spec: Spec) -> None:
        self._spec, self._sums, self._ruled_out = spec, np.zeros(4), not _is_gaussian(spec)

    @property
    def can_tell(self) -> bool:
        return bool(self._ruled_out or self._sums[0] >= _LEAST_EVENTS)

    def add(self, events: Events) -> None:
        if self._ruled_out:
            return
        inputs = ModelInputs(self._spec, events)
        outcomes = inputs.numbers[self._spec.parsed.outcome][inputs.usable]
        self._ruled_out = bool((outcomes < 0).any())
        frame = pl.DataFrame({"key": inputs.keys().filter(inputs.usable), "y": outcomes})
        errors = frame.select(pl.col("y") - pl.col("y").mean().over("key")).to_series().to_numpy()
        self._sums += [len(outcomes), outcomes.sum(), (errors**2).sum(), (errors**3).sum()]

    def finding(self) -> str | None:
        if self._ruled_out or not self.can_tell:
            return None
        mean, variance, third = self._sums[1:] / self._sums[0]
        if variance > (_LEAST_VARIATION * mean) ** 2 and third > _LEAST_SKEWNESS * variance**1.5:
            return f"{printable(self._spec.parsed.outcome)} looks non-negative and badly skewed"
        return None


def _variation(statistics: Statistics, query: Query) -> float:
    """Give the outcome's standard deviation within keys over its mean, or 0 if the sums show that it is no amount."""
    if not _is_gaussian(statistics.spec) or statistics.only is not None:
        return 0.0
    (mean,), (variance,) = answers.peers_of(statistics, query)
    return variance**0.5 / mean if mean > 0 else 0.0


def _seems_severe(statistics: Statistics, query: Query, variation: float) -> bool:
    """Judge without the events, by the sums and the one value of each key that they keep, its origin.

    What is never negative has a skewness of at least v − 1/v, for the variation v. An origin of exactly 0 is usual
    among amounts, and all but impossible for a measurement that varies about a small mean.
    """
    if variation - 1 / variation < _LEAST_SKEWNESS:
        return False
    sums = statistics.at(np.arange(len(statistics.keys)), query.now)
    return bool(sums.origins.min() == 0 and sums.counts.sum() >= _LEAST_EVENTS)


def find_skew(statistics: Statistics, query: Query, sample: Iterable[Events]) -> str | None:
    """Say that the outcome is a skewed amount, if it is. The `sample` is read only if the sums leave that open."""
    variation = _variation(statistics, query)
    if variation <= _LEAST_VARIATION:
        return None
    skew = Skew(statistics.spec)
    for events in sample:
        skew.add(events)
    if skew.can_tell or not _seems_severe(statistics, query, variation):
        return skew.finding()
    return f"If {printable(statistics.spec.parsed.outcome)} is never negative, it is badly skewed"
