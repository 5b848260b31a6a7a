"""A fit in the user's terms: coefficients and predictions with their spread, and notes on what is not known."""

from math import inf, log, nan, pi, sqrt
from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri, stdtr, stdtrit

from streamlearn.families.regression.fit import Fit
from streamlearn.limits import MAX_MAGNITUDE
from streamlearn.numerics import Floats, Ints, Mask
from streamlearn.numerics.gamma import log_rising

_TRUSTED_DIGITS = 11
_CELLS_AT_ONCE = 2**17


class Spread:
    """The standard Student-t of a fit, or the standard Gaussian if the noise is known."""

    def __init__(self, fit: Fit, level: float) -> None:
        self.known = fit.prior.beta is not None
        self.df = nan if self.known or fit.df <= 0 else fit.df
        self.variance = 1.0 if self.known else self.df / (self.df - 2) if self.df > 2 else nan
        tail = (1 - level) / 2
        self._reach = -(ndtri(tail) if self.known else stdtrit(self.df, tail))

    def interval(self, centre: Floats, scale: Floats) -> Floats:
        return np.stack([centre - self._reach * scale, centre + self._reach * scale], axis=1)

    def cdf(self, z: Floats) -> Any:
        return ndtr(z) if self.known else stdtr(self.df, z)

    def log_density(self, z: Floats) -> Any:
        if self.known:
            return -(z**2 + log(2 * pi)) / 2
        return log_rising(self.df / 2, 0.5) - log(pi * self.df) / 2 - (self.df + 1) / 2 * np.log1p(z**2 / self.df)


def describe(fit: Fit, level: float, matrix: bool) -> tuple[dict[str, Any], list[str]]:
    """The fields of a RegressionPosterior, and its notes."""
    names, places = [name for name, _ in fit.basis.terms], [column for _, column in fit.basis.terms]
    spread, weights = Spread(fit, level), fit.project(fit.from_raw[places])
    unknown = np.where(weights.estimable, 0, nan)
    mean, scale = weights.mean[0] + unknown, np.sqrt(fit.noise_scale * weights.leverage) + unknown
    fields: dict[str, Any] = {
        "terms": names,
        "mean": mean,
        "sd": scale * sqrt(spread.variance),
        "scale": scale,
        "df": spread.df,
        "interval": spread.interval(mean, scale),
        "noise_sd": sqrt(fit.noise_scale),
        "log_evidence": fit.log_evidence(),
    }
    if fit.prior.kind == "flat":
        fields["noise_variance_ml"] = fit.residual / (fit.basis.weight or nan)
        fields["noise_variance_unbiased"] = fit.noise_scale
    elif fit.prior.kind == "auto":
        fields["shrinkage"] = fit.shrinkage
    elif fit.prior.a:
        fields["a"], fields["b"] = fit.df / 2, fit.prior.b + fit.residual / 2
    if matrix:
        root = weights.solved / np.sqrt(np.where(fit.free, inf, fit.pivots[:-1])) + unknown[:, np.newaxis]
        fields["precision"] = fit.precision()[np.ix_(places, places)]
        fields["covariance"] = fit.noise_scale * (root @ root.T)

    notes = _caveats(fit)
    if fit.basis.weight and not weights.estimable.all():
        lost = _listed([name for name, known in zip(names, weights.estimable, strict=True) if not known])
        if fit.prior.kind == "flat":
            notes.append(f"The design is singular: the data do not determine {lost}, nor log_evidence.")
        else:
            notes.append(f"A feature has been constant so far, so the data do not determine {lost}.")
    return fields, notes


def predict(fit: Fit, numbers: Floats, levels: Ints, level: float) -> tuple[dict[str, Any], dict[str, Mask | bool]]:
    """The fields of a RegressionPrediction at each point, and notes. s²(x) = β⁻¹ + φᵀSφ (Bishop, equation 1.71)."""
    size, step = numbers.shape[1], max(1, _CELLS_AT_ONCE // fit.basis.size)
    mean, leverage, estimable, unseen = np.empty((2, size)), np.empty(size), np.empty(size, bool), np.empty(size, int)
    for start in range(0, size, step):
        part = slice(start, start + step)
        rows, unseen[part] = fit.basis.at(numbers[:, part], levels[:, part])
        found = fit.project(rows)
        mean[:, part], leverage[part], estimable[part] = found.mean, found.leverage, found.estimable

    notes: dict[str, Mask | bool] = dict.fromkeys(_caveats(fit), True)
    mean[0] += unseen * fit.prior.mean
    if fit.prior.kind == "flat":
        estimable &= unseen == 0
        mean[0, ~estimable] = nan
        notes["Under a flat prior, the events so far do not determine this prediction."] = ~estimable
    elif fit.basis.weight or fit.prior.kind == "fixed":
        leverage += unseen / fit.shrinkage
        notes["A level has no events yet, so its effect comes from the prior."] = unseen > 0
        notes[
            "This moves a feature that has been constant so far: the mean leaves its unknown effect out, "
            "and the spread is unknown."
        ] = ~estimable
    else:
        mean[:] = nan

    spread = Spread(fit, level)
    model = fit.noise_scale * np.where(estimable, leverage, nan)
    scale = np.sqrt(fit.noise_scale + model)
    z = (numbers[-1] - mean[0] - mean[1]) / scale
    fields = {
        "mean": mean[0],
        "variance": (fit.noise_scale + model) * spread.variance,
        "noise_variance": fit.noise_scale * spread.variance,
        "model_variance": model * spread.variance,
        "interval": spread.interval(mean[0], scale),
        "mean_interval": spread.interval(mean[0], np.sqrt(model)),
        "scale": scale,
        "df": spread.df,
        "log_density": spread.log_density(z) - np.log(scale),
        "cdf": spread.cdf(z),
    }
    return fields, notes


def _caveats(fit: Fit) -> list[str]:
    """What limits every answer from this fit."""
    basis, improper = fit.basis, fit.prior.kind != "fixed"
    if basis.weight == 0 and improper:
        return [f"There are no events yet, and the {fit.prior.kind} prior needs some to say anything."]
    notes = []
    if improper and fit.df <= 0:
        notes.append("There are too few events to estimate the noise, so the spread is unknown.")
    elif np.isnan(fit.noise_scale):
        notes.append("The outcome has not varied yet, so the spread is unknown.")
    elif fit.prior.beta is None and fit.df <= 2:
        notes.append("With 2 degrees of freedom or fewer the variance is not finite; scale and intervals still hold.")
    digits = fit.digits()
    if improper and fit.exact and not np.isnan(fit.noise_scale):
        notes.append("The events fit exactly, so the noise is taken to be nil; a density then has no meaning.")
    elif fit.prior.beta is None and digits[-1] < _TRUSTED_DIGITS:
        notes.append(f"The fit is nearly exact, so the noise is known to only about {max(digits[-1], 0):.0f} digits.")
    if (worst := digits[basis.first_power : -1].min(initial=inf)) < _TRUSTED_DIGITS:
        notes.append(
            f"The features are nearly dependent, or a first value lay far out: trust about {max(worst, 0):.0f} digits."
        )
    if np.delete(fit.blurred, [*range(basis.first_power), *basis.linear]).any():
        notes.append("A field's powers cannot be told apart: it has had few values, or its first lay very far out.")
    if tiny := _tiny(fit):
        notes.append(
            f"Every value of {_listed(tiny)} is below {1 / MAX_MAGNITUDE:.0e}, where digits are lost; rescale."
        )
    return notes


def _tiny(fit: Fit) -> list[str]:
    basis = fit.basis
    sums, squares = basis.gram[0, 0, basis.linear], basis.gram[basis.linear, 0, basis.linear]
    sizes = np.max([np.abs(basis.origins[0]), np.abs(sums) / basis.weight, np.sqrt(squares / basis.weight)], axis=0)
    names = [*(name if order == 1 else f"{name}^{order}" for name, order in basis.formula.powers.items())]
    tiny = (sizes > 0) & (sizes**basis.orders < 1 / MAX_MAGNITUDE)
    return [name for name, small in zip([*names, basis.formula.outcome], tiny, strict=True) if small]


def _listed(names: list[str]) -> str:
    return ", ".join(names[:5]) + (f" and {len(names) - 5} more" if len(names) > 5 else "")
