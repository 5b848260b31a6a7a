"""Where the `auto` prior centres the variables, and how it scales the features.

As a rule both come from sums that forget nothing. Otherwise the scale of an idle feature would shrink to 0, and its
weight's prior would widen without end. But a scale is stale if it rests on forgotten values, such as one wild one, and
would hold at 0 a weight that the recent events speak of. The feature is then standardised by the recent events.
"""

import numpy as np

from streamlearn.families.regression.basis import Basis
from streamlearn.numerics import Floats, Mask, diagonals
from streamlearn.numerics.double import two_sum
from streamlearn.numerics.factor import DEPENDENT, squares_about

_STALE_RATIO = 2  # Of the lifetime scale to the recent one
_CLEAR_GAIN, _FAINT_GAIN = 0.1, 1e-6  # In units of the noise's variance, of which a useless feature gains 1 on average
_ABSURD_EFFECT = 10  # In standard deviations of the outcome, for one of the feature


def standardise(basis: Basis, upper: Floats, pivots: Floats) -> tuple[Floats, Floats]:
    """Give the centres, as origins, and each column's scale about them, which is 0 if it has been constant.

    `upper` and `pivots` are the factors of the data. The scale is the standard deviation. Without an intercept, and for
    what a level multiplies, it is the root mean square, which leaves an indicator as it is.
    """
    centres = _centres(basis, basis.lifetime)
    scales = _scales(basis, basis.lifetime, centres)
    if basis.recent is None:
        return centres, scales

    recent_centres = _centres(basis, basis.recent)
    recent = _scales(basis, basis.recent, recent_centres)
    holds = basis.layout.holds[basis.columns.monomial]
    in_use = _in_use(basis, upper, pivots, scales / recent, holds)
    stale = in_use & (scales > _STALE_RATIO * recent)
    if not stale.any():
        return centres, scales
    # A value that has stretched a variable's scale has moved its mean too, and powers are taken about that.
    centres = np.where((stale @ holds)[:, np.newaxis], recent_centres, centres)
    scales, recent = _scales(basis, basis.lifetime, centres), _scales(basis, basis.recent, centres)
    return centres, np.where(in_use & (recent > 0) & (scales > _STALE_RATIO * recent), recent, scales)


def _in_use(basis: Basis, upper: Floats, pivots: Floats, ratios: Floats, holds: Mask) -> Mask:
    """Tell which features are not idle, given the `ratios` of their lifetime scales to their recent ones.

    A column's gain is what it takes from the sum of squares that the columns before it leave. An idle column's gain
    fades with its last events, so a clear gain shows that its variables are in use. A faint one does too if its slope
    would be absurd at the lifetime scale, since an idle column keeps the slope that it had at that scale.
    """
    gains = pivots * upper[:, :, 0, -1] ** 2
    noise, total = (gains[:, -1] / basis.weight)[:, np.newaxis], gains[:, 1:].sum(axis=1, keepdims=True)
    faint, absurd = gains > _FAINT_GAIN * noise, ratios * np.sqrt(gains / total) > _ABSURD_EFFECT
    variables = ((gains > _CLEAR_GAIN * noise) | (faint & absurd)) @ holds
    variables[:, -1] = False  # The outcome has no scale.
    # A level's column is scaled by the events of all levels, so it does not matter whether that level is idle.
    return np.asarray(~(~variables @ holds.T) & (faint | (basis.columns.block > 0)))


def _centres(basis: Basis, gram: Floats) -> Floats:
    layout, centres = basis.layout, basis.zero.copy()
    if basis.columns.intercept:
        features = layout.anchored[:-1]
        offsets = gram[:, 0, 0, layout.linear[features]] / _weight(gram)
        centres[:, 0, features], centres[:, 1, features] = two_sum(basis.origins[:, 0, features], offsets)
    return centres


def _scales(basis: Basis, gram: Floats, centres: Floats) -> Floats:
    layout, columns, weight = basis.layout, basis.columns, _weight(gram)
    gram = layout.move_sums(gram, basis.origins, centres, layout.places())
    spreads = sizes = _root_mean_squares(diagonals(gram), weight)
    if columns.intercept:
        means = gram[:, 0, 0] / weight
        spreads = _root_mean_squares(squares_about(gram, means), weight)
        spreads[spreads <= DEPENDENT * np.abs(means)] = 0
    return np.where(columns.block == 0, spreads[:, columns.monomial], sizes[:, columns.monomial])


def _weight(gram: Floats) -> Floats:
    return np.where(gram[:, 0, 0, :1] > 0, gram[:, 0, 0, :1], 1.0)


def _root_mean_squares(squares: Floats, weight: Floats) -> Floats:
    return np.sqrt(np.maximum(squares, 0) / weight)
