"""A fit in the user's terms: coefficients and predictions with their spread, and notes on what is not known."""

from math import inf, nan, sqrt
from typing import Any

import numpy as np

from streamlearn.families.caveats import few_digits, listed, tiny_values
from streamlearn.families.contract import Notes
from streamlearn.families.regression.basis import Basis
from streamlearn.families.regression.fit import Fit
from streamlearn.families.student import HEAVY_TAILS, Student
from streamlearn.numerics import Floats, Ints, Mask
from streamlearn.numerics.factor import TRUSTED_DIGITS

_CELLS_AT_ONCE = 2**17
_NO_MEAN = "Where log(y) is a Student-t, y has no mean or variance; the median and the intervals hold."


def describe(fit: Fit, level: float, matrix: bool) -> tuple[dict[str, Any], list[str]]:
    """The fields of a RegressionPosterior, and its notes."""
    names, places = [name for name, _ in fit.basis.terms], [column for _, column in fit.basis.terms]
    spread, weights = Student(fit.spread_df, level), fit.project(fit.from_raw[places])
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
        "log_evidence": fit.log_evidence() - _log_jacobian(fit.basis),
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
        lost = listed([name for name, known in zip(names, weights.estimable, strict=True) if not known])
        if fit.prior.kind == "flat":
            notes.append(f"The design is singular: the data do not determine {lost}, nor log_evidence.")
        else:
            notes.append(f"A feature has been constant so far, so the data do not determine {lost}.")
    return fields, notes


def _is_logged(basis: Basis) -> bool:
    return basis.layout.variables[-1].function == "log"


def _log_jacobian(basis: Basis) -> float:
    """Σ w·log y, which turns the evidence for log(y) into that for y."""
    return float(basis.gram[0, 0, -1] + basis.weight * basis.origins[0, -1]) if _is_logged(basis) else 0.0


def expect(fit: Fit, numbers: Floats, levels: Ints) -> tuple[dict[str, Any], Notes]:
    """The fields of StudentBeliefs about the expected outcome at each point."""
    mean, model, notes = _locate(fit, numbers, levels)
    return {"centre": mean[0], "scale": np.sqrt(model), "df": fit.spread_df}, notes


def predict(fit: Fit, numbers: Floats, levels: Ints, level: float) -> tuple[dict[str, Any], Notes]:
    """A prediction's fields at each point, and notes. s²(x) = β⁻¹ + φᵀSφ (Bishop, equation 1.71)."""
    mean, model, notes = _locate(fit, numbers, levels)
    fields = Student(fit.spread_df, level).prediction(mean[0], fit.noise_scale, model, numbers[-1] - mean[0] - mean[1])
    if _is_logged(fit.basis):
        fields |= _exponentiated(fields, numbers[-1], noise=fit.noise_scale if fit.prior.beta else nan)
        notes[_NO_MEAN] = fit.prior.beta is None
    return fields, dict.fromkeys(_caveats(fit), True) | notes


def _exponentiated(logs: dict[str, Any], log_outcome: Floats, noise: float) -> dict[str, Any]:
    """From log(y) to y. Quantiles carry over; if the `noise` variance is known, y is log-normal and has moments."""
    model = logs["model_variance"]
    mean = np.exp(logs["mean"] + (noise + model) / 2)
    return {
        "median": np.exp(logs["mean"]),
        "median_interval": np.exp(logs["mean_interval"]),
        "interval": np.exp(logs["interval"]),
        "log_density": logs["log_density"] - log_outcome,
        "mean": mean,
        "mean_interval": np.exp(logs["mean_interval"] + noise / 2),
        "variance": mean**2 * np.expm1(noise + model),
        "noise_variance": mean**2 * np.exp(model) * np.expm1(noise),
        "model_variance": mean**2 * np.expm1(model),
    }


def _locate(fit: Fit, numbers: Floats, levels: Ints) -> tuple[Floats, Floats, dict[str, Mask | bool]]:
    """m(x) in double-double and φᵀSφ at each point, with notes."""
    size, step = numbers.shape[1], max(1, _CELLS_AT_ONCE // fit.basis.size)
    mean, leverage, estimable, unseen = np.empty((2, size)), np.empty(size), np.empty(size, bool), np.empty(size, bool)
    for start in range(0, size, step):
        part = slice(start, start + step)
        rows, unseen[part] = fit.basis.at(numbers[:, part], levels[:, part])
        found = fit.project(rows)
        mean[:, part], leverage[part], estimable[part] = found.mean, found.leverage, found.estimable

    notes: dict[str, Mask | bool] = {}
    if fit.prior.kind == "flat":
        mean[0, ~estimable] = nan
        notes["Under a flat prior, the events so far do not determine this prediction."] = ~estimable
    elif fit.basis.weight or fit.prior.kind == "fixed":
        notes["A level has no events yet, so its effect comes from the prior."] = unseen
        notes[
            "This moves a feature that has been constant so far: the mean leaves its unknown effect out, "
            "and the spread is unknown."
        ] = ~estimable
    else:
        mean[:] = nan
    return mean, fit.noise_scale * np.where(estimable, leverage, nan), notes


def _caveats(fit: Fit) -> list[str]:
    """What limits every answer from this fit."""
    basis, improper = fit.basis, fit.prior.kind != "fixed"
    if basis.weight == 0 and improper:
        return [f"No event has any weight, and the {fit.prior.kind} prior needs some to say anything."]
    notes = []
    if improper and fit.df <= 0:
        notes.append("There are too few events to estimate the noise, so the spread is unknown.")
    elif np.isnan(fit.noise_scale):
        notes.append("The outcome has not varied yet, so the spread is unknown.")
    elif fit.prior.beta is None and fit.df <= 2:
        notes.append(HEAVY_TAILS)
    digits = fit.digits()
    if improper and fit.exact and not np.isnan(fit.noise_scale):
        notes.append("The events fit exactly, so the noise is taken to be nil; a density then has no meaning.")
    elif fit.prior.beta is None and digits[-1] < TRUSTED_DIGITS:
        notes.append(f"The fit is nearly exact, so the noise is known to only about {max(digits[-1], 0):.0f} digits.")
    notes += few_digits("features", digits[:-1][basis.monomial[:-1] > 0])
    monomials = list(basis.layout.columns)
    if any(len(set(monomials[column])) < len(monomials[column]) for column in basis.monomial[fit.blurred]):
        notes.append("A field's powers cannot be told apart: it has had few values, or its first lay very far out.")
    return notes + tiny_values(basis.layout, basis.origins[0], basis.lifetime)
