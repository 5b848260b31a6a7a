"""Equal-tailed intervals for one key or many."""

from collections.abc import Callable
from typing import Any

from streamlearn.families.batches import distinct
from streamlearn.numerics import Floats
from streamlearn.numerics.distributions import beta_quantile, gamma_quantile
from streamlearn.numerics.elementwise import Numbers, interval


def beta_ends(a: Numbers, b: Numbers, level: float) -> tuple[Numbers, Numbers]:
    """Give the two ends of a Beta's equal-tailed interval."""
    tail = (1 - level) / 2
    if type(a) is float:
        return beta_quantile(a, b, tail), beta_quantile(a, b, tail, True)
    return _distinct_ends(beta_quantile, tail, a, b)


def gamma_ends(shape: Numbers, level: float) -> tuple[Numbers, Numbers]:
    """Give the two ends of the equal-tailed interval of a Gamma with a rate of 1."""
    tail = (1 - level) / 2
    if type(shape) is float:
        return gamma_quantile(shape, tail), gamma_quantile(shape, tail, True)
    return _distinct_ends(gamma_quantile, tail, shape)


def beta_interval(a: Numbers, b: Numbers, level: float) -> Any:
    return interval(*beta_ends(a, b, level))


def gamma_interval(shape: Numbers, level: float) -> Any:
    return interval(*gamma_ends(shape, level))


def _distinct_ends(quantile: Callable[..., Floats], tail: float, *shapes: Floats) -> tuple[Floats, Floats]:
    """Many keys share their counts and each quantile takes a microsecond, so equal ones are computed once."""
    firsts, places = distinct(*(each.ravel() for each in shapes))
    kinds = [each.ravel()[firsts] for each in shapes]
    low, high = (quantile(*kinds, tail, upper)[places].reshape(shapes[0].shape) for upper in (False, True))
    return low, high
