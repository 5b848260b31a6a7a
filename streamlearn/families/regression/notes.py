"""What limits every answer from a fit."""

from typing import TYPE_CHECKING

import numpy as np

from streamlearn.families.borrowing import BORROWED
from streamlearn.families.caveats import among, few_digits, tiny_values, worded
from streamlearn.families.student import HEAVY_TAILS
from streamlearn.numerics import Mask
from streamlearn.numerics.factor import TRUSTED_DIGITS, surviving_digits

if TYPE_CHECKING:
    from streamlearn.families.regression.fit import Fit


def caveats(fit: "Fit") -> dict[str, Mask]:
    """Each note, and the keys that it is about."""
    basis, improper, learned = fit.basis, fit.prior.kind != "fixed", fit.prior.beta is None
    digits = surviving_digits(basis.gram, basis.counts, fit.upper, fit.pivots)
    empty, few, known = (basis.weight == 0) & improper, fit.df <= 0, ~np.isnan(fit.noise_scale)
    exact = fit.exact & known & ~fit.borrowed & (fit.prior.kind == "flat")
    doubted = (fit.doubt > 0) & ~fit.borrowed & (fit.prior.kind == "auto")
    notes = {
        "There are too few events to estimate the noise, so the spread is unknown.": few & improper,
        "The outcome has not varied yet, so the spread is unknown.": ~few & ~known,
        BORROWED: fit.borrowed,
        HEAVY_TAILS: known & (fit.df <= 2) & learned,
        "The events fit exactly, so the noise is taken to be nil; a density then has no meaning.": exact,
        "The events fit exactly, so the noise is only the doubt that they will go on doing so.": doubted,
        **worded(
            ~exact & ~doubted & (digits[:, -1] < TRUSTED_DIGITS) & learned,
            lambda key: (
                f"The fit is nearly exact, so the noise is known to only about {max(digits[key, -1], 0):.0f} digits."
            ),
        ),
        **few_digits("features", digits[:, :-1][:, basis.columns.monomial[:-1] > 0]),
        "A field's powers cannot be told apart: it has had few values, or its first lay very far out.": (
            (fit.blurred & basis.columns.is_power).any(axis=1)
        ),
        **tiny_values(basis.layout, basis.origins[:, 0], basis.lifetime),
    }
    nothing = {f"No event has any weight, and the {fit.prior.kind} prior needs some to say anything.": empty}
    return among(empty, nothing) | among(~empty, notes)
