"""What limits every answer from a fit."""

from typing import TYPE_CHECKING

import numpy as np

from streamlearn.families.caveats import among, few_digits, listed, tiny_values, worded
from streamlearn.families.student import HEAVY_TAILS
from streamlearn.families.terms import power_name
from streamlearn.numerics import Floats, Mask, diagonals
from streamlearn.numerics.factor import TRUSTED_DIGITS, surviving_digits

if TYPE_CHECKING:
    from streamlearn.families.regression.fit import Fit

_STALE_VARIANCE = 1e4  # As a multiple of the recent one


def caveats(fit: "Fit") -> dict[str, Mask]:
    """Each note, and the keys that it is about."""
    basis, improper, learned = fit.basis, fit.prior.kind != "fixed", fit.prior.beta is None
    digits = surviving_digits(basis.gram, basis.counts, fit.upper, fit.pivots)
    empty, few, known = (basis.weight == 0) & improper, fit.df <= 0, ~np.isnan(fit.noise_scale)
    exact = fit.exact & known & improper
    notes = {
        "There are too few events to estimate the noise, so the spread is unknown.": few & improper,
        "The outcome has not varied yet, so the spread is unknown.": ~few & ~known,
        HEAVY_TAILS: known & (fit.df <= 2) & learned,
        "The events fit exactly, so the noise is taken to be nil; a density then has no meaning.": exact,
        **worded(
            ~exact & (digits[:, -1] < TRUSTED_DIGITS) & learned,
            lambda key: (
                f"The fit is nearly exact, so the noise is known to only about {max(digits[key, -1], 0):.0f} digits."
            ),
        ),
        **few_digits("features", digits[:, :-1][:, basis.columns.monomial[:-1] > 0]),
        "A field's powers cannot be told apart: it has had few values, or its first lay very far out.": (
            (fit.blurred & basis.columns.is_power).any(axis=1)
        ),
        **tiny_values(basis.layout, basis.origins[:, 0], basis.lifetime),
        **(_stale_scales(fit) if fit.prior.kind == "auto" else {}),
    }
    nothing = {f"No event has any weight, and the {fit.prior.kind} prior needs some to say anything.": empty}
    return among(empty, nothing) | among(~empty, notes)


def _stale_scales(fit: "Fit") -> dict[str, Mask]:
    """About features whose prior outweighs their recent events, because it is scaled by values long forgotten."""
    basis, linear = fit.basis, fit.basis.layout.linear[:-1]
    if np.array_equal(basis.weight, basis.lifetime[:, 0, 0, 0]):
        return {}

    def variances(gram: Floats) -> Floats:
        weight = gram[:, 0, 0, :1]
        return np.asarray(diagonals(gram) / weight - basis.columns.intercept * (gram[:, 0, 0] / weight) ** 2)

    own = basis.columns.places[0, linear]
    recent, lifetime = variances(basis.gram)[:, own], variances(basis.lifetime)[:, linear]
    outweighed = fit.penalties[:, own] > recent * basis.weight[:, np.newaxis]
    stale = (own >= 0) & outweighed & (lifetime > _STALE_VARIANCE * np.abs(recent))

    def note(key: int) -> str:
        names = listed([power_name((basis.layout.variables[each],)) for each in np.flatnonzero(stale[key])])
        return (
            f"The auto prior holds the weight of {names} near 0, as it goes by past values that varied far more than "
            "recent ones; retract any wild value, or give another prior."
        )

    return worded(stale.any(axis=1), note)
