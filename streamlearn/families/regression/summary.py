"""A fit in the user's terms: coefficients and predictions with their spread, and notes on what is not known."""

from math import nan
from typing import Any

import numpy as np

from streamlearn.families.caveats import listed, worded
from streamlearn.families.contract import Notes
from streamlearn.families.regression.basis import Basis, Features
from streamlearn.families.regression.fit import Fit
from streamlearn.families.student import Student, positive
from streamlearn.numerics import Floats, Mask

_CELLS_AT_ONCE = 2**15
_NARROWEST = 1e-13  # Of its mean. float64 cannot integrate over a belief that is much narrower.
_NO_MEAN = "Where log(y) is a Student-t, y has no mean or variance; the median and the intervals hold."


def describe(fit: Fit, level: float, matrix: bool) -> tuple[dict[str, Any], Notes]:
    """The fields of a RegressionPosterior for each key, and notes."""
    basis, prior, keys = fit.basis, fit.prior, np.arange(len(fit.df))
    names, places, noise = basis.terms(), basis.columns.of_terms, fit.noise_scale[:, np.newaxis]
    spread = Student(prior.spread_df(fit.df), level, keys[:, np.newaxis])
    weights = fit.project(basis.move(basis.zero, basis.origins).take(places, axis=1), keys)
    unknown = np.where(weights.estimable, 0, nan)
    mean, scale = weights.mean[..., 0] + unknown, np.sqrt(noise * weights.leverage) + unknown
    by_term = {
        "mean": mean,
        "sd": scale * np.sqrt(spread.variance),
        "scale": scale,
        "interval": spread.interval(mean, scale),
    }
    if matrix:
        root = weights.solved * np.sqrt(fit.variances[:, np.newaxis]) + unknown[..., np.newaxis]
        by_term["precision"] = fit.precision()[:, places[:, np.newaxis], places]
        by_term["covariance"] = noise[..., np.newaxis] * (root @ root.swapaxes(1, 2))
    fields: dict[str, Any] = {  # With levels, keys differ in their number of terms.
        **{name: values.tolist() if basis.layout.blocks else values for name, values in by_term.items()},
        "terms": names,
        "df": nan if prior.beta else positive(fit.df),
        "noise_sd": np.sqrt(fit.noise_scale),
        "log_evidence": fit.log_evidence() - _log_jacobian(basis),
    }
    if prior.kind == "flat":
        fields["noise_variance_ml"] = fit.residual / positive(basis.weight)
        fields["noise_variance_unbiased"] = fit.residual / positive(fit.df)
    elif prior.kind == "auto":
        fields["shrinkage"] = fit.shrinkage
    elif prior.a:
        fields["a"], fields["b"] = fit.df / 2, prior.b + fit.residual / 2

    def undetermined(key: int) -> str:
        lost = listed(
            [name for name, known in zip(names[key], weights.estimable[key].tolist(), strict=True) if not known]
        )
        if prior.kind == "flat":
            return f"The design is singular: the data do not determine {lost}, nor log_evidence."
        return f"A feature has been constant so far, so the data do not determine {lost}."

    return fields, fit.caveats | worded((basis.weight > 0) & ~weights.estimable.all(axis=1), undetermined)


def _is_logged(basis: Basis) -> bool:
    return basis.layout.variables[-1].function == "log"


def _log_jacobian(basis: Basis) -> Floats | float:
    """Σ w·log y, which turns the evidence for log(y) into that for y."""
    return basis.gram[:, 0, 0, -1] + basis.weight * basis.origins[:, 0, -1] if _is_logged(basis) else 0.0


def expect(fit: Fit, points: Features) -> tuple[dict[str, Any], Notes]:
    """The fields of StudentBeliefs about the expected outcome at each point.

    A belief without any spread could not be ranked, so here an exact fit keeps its doubt under `flat` too.
    """
    mean, leverage, notes = _locate(fit, points)
    noise = np.where(fit.noise_scale == 0, fit.doubt / fit.df, fit.noise_scale)
    least = np.where(fit.doubt[points.keys] > 0, _NARROWEST * np.abs(mean[0]), 0)
    scale = np.maximum(np.sqrt(noise[points.keys] * leverage), least)
    return {"centre": mean[0], "scale": scale, "df": fit.prior.spread_df(fit.df[points.keys])}, notes


def predict(fit: Fit, points: Features, level: float) -> tuple[dict[str, Any], Notes]:
    """A prediction's fields at each point, and notes. s²(x) = β⁻¹ + φᵀSφ (Bishop, equation 1.71)."""
    (mean, leverage, notes), keys, outcomes = _locate(fit, points), points.keys, points.numbers[-1]
    spread = Student(fit.prior.spread_df(fit.df), level, keys)
    noise = fit.noise_scale[keys]
    fields = spread.prediction(mean[0], noise, noise * leverage, outcomes - mean[0] - mean[1])
    if _is_logged(fit.basis):
        fields |= _exponentiated(fields, outcomes, noise=1 / (fit.prior.beta or nan))
        notes[_NO_MEAN] = fit.prior.beta is None
    return fields, {note: applies[keys] for note, applies in fit.caveats.items()} | notes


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


def _locate(fit: Fit, points: Features) -> tuple[Floats, Floats, dict[str, Mask | bool]]:
    """m(x) in double-double and φᵀSφ / σ² at each point, with notes."""
    size, step = len(points.keys), max(1, _CELLS_AT_ONCE // fit.basis.size)
    mean, leverage, estimable, unseen = np.empty((2, size)), np.empty(size), np.empty(size, bool), np.empty(size, bool)
    for start in range(0, size, step):
        part = slice(start, start + step)
        rows, unseen[part] = fit.basis.at(points.some(part, points.keys[part]))
        found = fit.project(rows[:, np.newaxis], points.keys[part])
        mean[:, part], leverage[part], estimable[part] = found.mean[:, 0].T, found.leverage[:, 0], found.estimable[:, 0]

    notes: dict[str, Mask | bool] = {}
    if fit.prior.kind == "flat":
        mean[0, ~estimable] = nan
        notes["Under a flat prior, the events so far do not determine this prediction."] = ~estimable
    else:
        informed = (fit.basis.weight[points.keys] > 0) | (fit.prior.kind == "fixed")
        mean[0, ~informed] = nan
        notes["A level has no events yet, so its effect comes from the prior."] = unseen & informed
        notes[
            "This moves a feature that has been constant so far: the mean leaves its unknown effect out, "
            "and the spread is unknown."
        ] = ~estimable & informed
    return mean, np.where(estimable, leverage, nan), notes
