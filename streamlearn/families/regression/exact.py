"""The doubt that remains when a regression fits its events exactly.

With no residual, p(σ²) ∝ 1/σ² gives no posterior, and the evidence grows without bound as λ and σ² go to 0. Yet exact
fits come about by chance wherever outcomes repeat, as when the only click so far is the only event of its level. So a
sum of squares stands in for the residual, as if one more event had missed. The noise then shrinks as events go on
fitting.
"""

import numpy as np

from streamlearn.families.regression.basis import Basis
from streamlearn.numerics import Floats, Ints, Mask

_NOTHING = 1e-20  # A smaller share of the outcome's sum of squares may be the rounding of the inputs.
_LEAST_CHANCE = 1e-30
_FLAG_TOLERANCE = 1e-9


def doubt(basis: Basis, upper: Floats, pivots: Floats, rank: Ints) -> Floats:
    """Give each key's stand-in sum of squares, from the factors of its data. It is 0 unless the fit is exact.

    Each coefficient may have absorbed one miss of the outcome's variance, and an outcome of 0 or 1 misses by 1. But
    other outcomes hardly ever follow numeric features by chance, so there the doubt falls fast with each spare event.
    """
    parts = pivots[:, 1:] * upper[:, 1:, 0, -1] ** 2  # What each column adds to those before it; last, the residual
    total, residual, spare = parts.sum(axis=1), parts[:, -1], basis.weight - rank
    exact = (spare > 0) & (residual <= _NOTHING * total)
    if not exact.any():
        return np.zeros(len(exact))
    needs_numbers = parts[:, basis.columns.monomial[1:] > 0].sum(axis=1) > _NOTHING * total
    chance = np.where(needs_numbers, np.maximum(0.25 ** (spare**2 / rank), _LEAST_CHANCE), 1.0)
    squares = np.where(_is_flag(basis), np.minimum(total, 1), chance * total * rank / basis.weight)
    return np.where(exact & (squares > residual), squares, 0.0)


def _is_flag(basis: Basis) -> Mask:
    """An outcome of 0 or 1 with the mean p has the variance p·(1 − p)."""
    offset = basis.gram[:, 0, 0, -1] / basis.weight
    mean, variance = basis.origins[:, 0, -1] + offset, basis.gram[:, -1, 0, -1] / basis.weight - offset**2
    return np.asarray(np.abs(variance - mean * (1 - mean)) < _FLAG_TOLERANCE * variance)
