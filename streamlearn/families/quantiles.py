"""Equal-tailed intervals for many keys at once."""

from collections.abc import Callable

import numpy as np

from streamlearn.families.batches import distinct
from streamlearn.numerics import Floats
from streamlearn.numerics.distributions import beta_quantile, gamma_quantile


def beta_interval(a: Floats, b: Floats, level: float) -> Floats:
    """Give the two ends of the equal-tailed interval, along a new last axis."""
    return _equal_tails(beta_quantile, level, a, b)


def gamma_interval(shape: Floats, level: float) -> Floats:
    """Give the same for a Gamma with a rate of 1."""
    return _equal_tails(gamma_quantile, level, shape)


def _equal_tails(quantile: Callable[..., Floats], level: float, *shapes: Floats) -> Floats:
    """Many keys share their counts and each quantile takes microseconds, so equal ones are computed once."""
    firsts, places = distinct(*(each.ravel() for each in shapes))
    kinds = [each.ravel()[firsts] for each in shapes]
    ends = [quantile(*kinds, (1 - level) / 2, upper) for upper in (False, True)]
    return np.stack(ends, axis=1)[places].reshape(*shapes[0].shape, 2)
