"""Equal-tailed intervals for many keys at once."""

from collections.abc import Callable

import numpy as np

from streamlearn.families.batches import distinct
from streamlearn.numerics import Floats


def _equal_tails(lower: Callable[..., Floats], upper: Callable[..., Floats], level: float, *shapes: Floats) -> Floats:
    """The two ends, along a new last axis, from the inverses of the two tails and one or two shape parameters.

    Many keys share their counts and each quantile takes microseconds, so equal ones are computed once.
    """
    firsts, places = distinct(*(each.ravel() for each in shapes))
    ends = [inverse(*(each.ravel()[firsts] for each in shapes), (1 - level) / 2) for inverse in (lower, upper)]
    return np.stack(ends, axis=1)[places].reshape(*shapes[0].shape, 2)


def beta_interval(a: Floats, b: Floats, level: float) -> Floats:
    from scipy.special import betainccinv, betaincinv

    return _equal_tails(betaincinv, betainccinv, level, a, b)


def gamma_interval(shape: Floats, level: float) -> Floats:
    """For a rate of 1."""
    from scipy.special import gammainccinv, gammaincinv

    return _equal_tails(gammaincinv, gammainccinv, level, shape)
