"""The dispersion φ = variance / mean of amounts: a key's own, and how far it leans on that of all keys.

Most of the variance of skewed amounts comes from a few large ones. A small key that has missed those looks both worse
and more certain than it is, so its φ is raised toward the shared one until its own events prove it lower. A key whose φ
is higher keeps it, so no interval is narrower than the delta method's. All functions take floats or arrays.
"""

from collections.abc import Sequence
from math import fsum, nan
from typing import NamedTuple

import numpy as np

from streamlearn.numerics import Floats
from streamlearn.numerics.elementwise import Numbers, exp, log, positive, where

# Both are in the units of a key's `evidence`. They were chosen by the simulations in docs/amount.md.
_SHARED_EVIDENCE = 25.0  # With so much, a key's own dispersion and the shared one count alike.
_CONFLICT = 20.0  # When gap² · evidence passes this, the gap is too large to be luck.

_FEW_KEYS = 12


class Moments(NamedTuple):
    """What the events of each key say by themselves, of amounts y over exposures e."""

    active: Numbers  # Σw over the events that have an amount or an exposure
    nonzero: Numbers  # Σw over the events that have an amount
    total: Numbers  # Σ w·y
    squares: Numbers  # Σ w·y²
    exposure: Numbers  # Σ w·e
    residual: Numbers  # Σ w·(y − rate·e)², where the rate is Σ w·y / Σ w·e
    size: Numbers  # The mean of the amounts above 0. This and the next are NaN if there are none.
    dispersion: Numbers


def moments(totals: Sequence[Numbers] | Floats) -> Moments:
    """Read the sums of: being active, y > 0, y and y²; and then, unless every exposure is 1, of e, y·e and e².

    The dispersion is (residual + size²) / total. The second term allows for one amount that is yet to differ from the
    rest by its own size, which keeps a few equal amounts from looking certain.

    >>> moments([4.0, 1.0, 10.0, 100.0]).dispersion  # Of 0, 0, 0 and 10
    17.5
    """
    active, nonzero, total, squares = totals[:4]
    exposure, products, exposure_squares = totals[4:] if len(totals) > 4 else (active, total, active)
    rate, size = total / positive(exposure), positive(total) / positive(nonzero)
    residual = squares - rate * (2 * products - rate * exposure_squares)
    residual = where(residual < 0, 0.0, residual)
    allowance = size / where(nonzero > 1, nonzero, 1.0)  # A faded amount is allowed for as a whole one is.
    return Moments(active, nonzero, total, squares, exposure, residual, size, residual / positive(total) + allowance)


class Sharing(NamedTuple):
    """The prior of an amount: whether the keys are to share their dispersion, and what they all say together."""

    wanted: bool
    dispersion: float = nan
    size: float = nan
    unevenness: float = nan  # E[y²] / E[y]² of a key's amounts above 0, which is 1 if they are all equal
    nonzero: float = 0.0

    @classmethod
    def of(cls, totals: Floats) -> "Sharing":
        """Pool the keys, whose sums run along the second axis. The order in which they are held must not matter."""
        if totals.shape[1] > _FEW_KEYS:
            terms = np.array(_terms(moments(totals)))
            sums = np.sort(terms[:, terms[0] > 0]).sum(axis=1).tolist()
        else:  # Each query after an event pools them anew, and numpy would take several times as long.
            keys = [_terms(own) for own in map(moments, totals.T.tolist()) if own.dispersion > 0]
            sums = [fsum(key[term] for key in keys) for term in range(4)]
        variance, total, nonzero, squares = sums
        if not total:
            return cls(True)
        return cls(True, variance / total, total / nonzero, max(squares / nonzero, 1.0), nonzero)


def _terms(own: Moments) -> tuple[Numbers, Numbers, Numbers, Numbers]:
    return own.dispersion * own.total, own.total, own.nonzero, own.squares / own.size / own.size


def dispersion(own: Moments, shared: Sharing) -> Numbers:
    """Give the dispersion that each key is answered with, or NaN if no amount tells it.

    With gap = log(shared φ / own φ) and evidence = nonzero / unevenness², a positive gap is closed by the share
    1 / (1 + evidence / 25 + (gap² · evidence / 20)²). The error of log φ has a variance of roughly 2 / evidence.
    """
    if not shared.nonzero:
        return own.dispersion
    gap, evidence = log(shared.dispersion / own.dispersion), own.nonzero / shared.unevenness / shared.unevenness
    conflict = gap * gap * evidence / _CONFLICT
    raised = own.dispersion * exp(gap / (1 + evidence / _SHARED_EVIDENCE + conflict * conflict))
    # Amounts that are seldom 0 have a small dispersion, which would be wrong for a key whose amounts all are.
    of_zeros = max(shared.dispersion, shared.size)
    return where(own.dispersion > 0, where(gap > 0, raised, own.dispersion), of_zeros)
