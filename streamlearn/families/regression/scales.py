"""Where the `auto` prior centres the variables, and how it scales the features.

Both come from sums that forget nothing. Otherwise the scale of an idle feature would shrink to 0, and its weight's
prior would widen without end.
"""

import numpy as np

from streamlearn.families.regression.basis import Basis
from streamlearn.numerics import Floats, diagonals
from streamlearn.numerics.double import two_sum
from streamlearn.numerics.factor import DEPENDENT, squares_about


def standardise(basis: Basis) -> tuple[Floats, Floats]:
    """The centres, as origins, and each column's scale about them, which is 0 if it has been constant.

    The scale is the standard deviation. Without an intercept, and for what a level multiplies, it is the root mean
    square, which leaves an indicator as it is.
    """
    layout, columns, gram, centres = basis.layout, basis.columns, basis.lifetime, basis.zero.copy()
    weight = np.where(gram[:, 0, 0, :1] > 0, gram[:, 0, 0, :1], 1.0)
    if columns.intercept:
        features = layout.anchored[:-1]
        offsets = gram[:, 0, 0, layout.linear[features]] / weight
        centres[:, 0, features], centres[:, 1, features] = two_sum(basis.origins[:, 0, features], offsets)
    gram = layout.move_sums(gram, basis.origins, centres, layout.places())
    spreads = sizes = _root_mean_squares(diagonals(gram), weight)
    if columns.intercept:
        means = gram[:, 0, 0] / weight
        spreads = _root_mean_squares(squares_about(gram, means), weight)
        spreads[spreads <= DEPENDENT * np.abs(means)] = 0
    return centres, np.where(columns.block == 0, spreads[:, columns.monomial], sizes[:, columns.monomial])


def _root_mean_squares(squares: Floats, weight: Floats) -> Floats:
    return np.sqrt(np.maximum(squares, 0) / weight)
