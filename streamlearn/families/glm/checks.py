"""What a key's live rows show to be wrong with its fit: a wild value that sways it, or rows that vary too much."""

from typing import NamedTuple

import numpy as np

from streamlearn.families.glm.summary import LIVE_ROWS, SWAY, Summary, medians
from streamlearn.numerics import Floats, Ints, Mask, kernels
from streamlearn.numerics.elementwise import special

_FAR = 30.0  # In typical distances from the median
_SHARE_OF_LIMIT = 1 / 15  # A value within this share of its monomial's limit is not worth a look.
_LEAST_DISPERSION, _CHANCE = 1.5, 1e-3
_FEW_EVENTS, _FEWEST_ROWS = 4, 64


class WildValue(NamedTuple):
    """The events in which `field` has this `value` sway the fit. It is left out by `field` `relation` `bound`."""

    field: str
    value: float
    relation: str
    bound: float


def wild_values(fit: Summary) -> list[WildValue]:
    """Find each field's highest or lowest value that is far out, if the fit would be very different without it."""
    k, layout, found = kernels("glm"), fit.shape.layout, []
    rows = fit.arrays.rows[: int(fit.figures["live"])]
    sources = fit.arrays.vectors[k.SOURCE].astype(np.int64)
    limits = _SHARE_OF_LIMIT * fit.arrays.monomials[k.LIMIT, sources]
    for source in sorted(set(sources[(np.abs(rows) > limits).any(axis=0)].tolist()) - {0}):
        variable, *others = list(layout.columns)[source]
        if others or variable.function:
            continue
        columns = rows[:, sources == source]
        values = columns[np.arange(len(rows)), np.abs(columns).argmax(axis=1)]
        weights = _sizes(fit)[np.newaxis]
        distances = values - medians(values[np.newaxis], weights)
        typical = medians(np.abs(distances)[np.newaxis], (distances != 0) * weights).item()
        origin = fit.origins.item(layout.variables.index(variable))
        for row in values.argmax(), values.argmin():
            is_far = abs(distances[row]) > _FAR * typical
            if is_far and _sway(fit, np.flatnonzero(values == values[row]), sources == source) > SWAY:
                value = float(f"{origin + values[row]:.12g}")
                bound = value if value - origin == values[row] else value - distances.item(row) / 100
                found.append(WildValue(variable.field, value, "<" if distances[row] > 0 else ">", bound))
    return found


def _sway(fit: Summary, chosen: Ints, columns: Mask) -> float:
    """Give the length of Newton's step to the fit without these rows, in the standard errors of that fit.

    The prior of the field's `columns` is left out too, since the rows have set its scale.
    """
    k, vectors, root = kernels("glm"), fit.arrays.vectors, fit.root()
    whitened, slopes, curvatures = _residuals(fit, chosen)
    precisions = fit.figures["shrinkage"] * vectors[k.PENALTY] * columns
    gradient = slopes @ whitened - (precisions * vectors[k.MODE]) @ root
    hessian = np.eye(root.shape[1]) - (whitened.T * curvatures) @ whitened - (root.T * precisions) @ root
    if not np.isfinite(hessian).all():
        return 0.0
    shares, directions = np.linalg.eigh(hessian)
    return float(np.linalg.norm(gradient @ directions / np.sqrt(np.maximum(shares, 1e-6))))


def dispersion(fit: Summary) -> float:
    """Give how many times a binomial's variance the rows of a logistic fit have, or 1 unless it is clearly more.

    It is Σ g² / Σ w·(1 − h), over rows with the residual g, the binomial variance w and the leverage h. A merged row
    has the sum of its events' residuals, and so their dispersion. But any error of the formula adds up in it too, so
    once rows have merged only the small ones count.
    """
    sizes, figures = _sizes(fit), fit.figures
    chosen = np.arange(len(sizes))
    if not len(chosen):
        return 1.0
    trials = figures["lifetime_weight"] / figures["count"]
    if figures["count"] >= LIVE_ROWS:
        chosen = np.flatnonzero(sizes <= max(_FEW_EVENTS * trials, np.sort(sizes)[:_FEWEST_ROWS][-1]))
    whitened, slopes, curvatures = _residuals(fit, chosen)
    expected = curvatures * np.maximum(1 - curvatures * (whitened**2).sum(axis=1), 0)
    total = expected.sum()
    if not total > 1:
        return 1.0
    ratio = min(slopes @ slopes / total, sizes.max() if len(sizes) == figures["count"] else trials)
    freedom = total**2 / (expected @ expected + total / 2)  # Satterthwaite's, as g² has a variance under 2w² + w
    is_clear = ratio > _LEAST_DISPERSION and special(np.ndarray).chdtrc(freedom, freedom * ratio) < _CHANCE
    return float(ratio) if is_clear else 1.0


def _sizes(fit: Summary) -> Floats:
    """Give the trials of each live row, or for a count its events."""
    k, table = kernels("glm"), fit.arrays.table[:, : int(fit.figures["live"])]
    return np.asarray(np.abs(table[k.FAILURES] if fit.shape.is_count else table[k.SUCCESSES] + table[k.FAILURES]))


def _residuals(fit: Summary, chosen: Ints) -> tuple[Floats, Floats, Floats]:
    """Give these rows in units in which the posterior is standard, and the gradient and curvature in η of each."""
    k, rows, table = kernels("glm"), fit.arrays.rows[chosen], fit.arrays.table
    logits, expit = rows @ fit.arrays.vectors[k.MODE] - fit.figures["log_theta"], special(np.ndarray).expit
    successes, failures = table[k.SUCCESSES, chosen], table[k.FAILURES, chosen] * fit.figures["theta"]
    p, q = expit(logits), expit(-logits)
    return rows @ fit.root(), successes * q - failures * p, np.maximum((successes + failures) * p * q, 0)
