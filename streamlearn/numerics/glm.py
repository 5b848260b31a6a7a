"""The posterior mode of a logistic or negative binomial regression, by Newton's method on one key's summary.

Both likelihoods have one form. A row with the linear predictor η, successes A and failures B adds

    A·log p + B·θ·log(1 − p),        p = σ(η − log θ)

where θ = 1 in a logistic regression, and in a negative binomial one A is the total count and B the number of events.
Column 0 holds the log of the exposure, and its coefficient stays 1. What is no longer in a row is in a frozen
quadratic, bᵀβ − βᵀFβ / 2. The fold runs this code, so it uses neither BLAS nor the C library.
"""

from math import sqrt
from typing import Any, NamedTuple

import numpy as np

from streamlearn.numerics import Floats
from streamlearn.numerics.jit import called, inline, kernel
from streamlearn.numerics.scalars import digamma_rise, exp, log, log1p

FIGURES = np.dtype(
    [
        (name, np.float64)
        for name in (
            "is_count",  # 1 for a negative binomial
            "has_intercept",
            "is_flat",  # 1 under the flat prior
            "is_running",  # 1 after the first fit
            "live",  # How many rows are in use
            "ordered",  # How many of the first rows were in the order of η when rows were last paired
            "count",  # Of events
            "fitted_count",  # Of events at the last fit
            "clock",  # The time at which an event weighs 1
            "newest",  # The latest time of an event
            "weight",  # Of all events, as they have faded
            "wild_weight",  # The total of WILD
            "lifetime_weight",
            "shrinkage",  # λ
            "theta",
            "log_theta",
            "typical_spread",  # The median of √v over the rows
            "largest_shift",  # Of an event's η from what the last fit gave it
            "drift",  # A bound on how far the mode may be from a new fit's, in standard errors
            "budget",  # The cost of joins after which an event gets a row of its own
            "spent",
            "usual_cost",  # Of a join
        )
    ]
)

# The rows of `table`. OUTCOME is the count of a row that is still one event, and −1 otherwise.
SUCCESSES, FAILURES, OUTCOME, MASS, SPREAD, ETA, CHANGE, TABLE_ROWS = range(8)
# The matrices of `squares`. ROOT is lower triangular, and at the last fit COVARIANCE was ROOTᵀ·ROOT.
FROZEN, COVARIANCE, ROOT, HESSIAN, SQUARES = range(5)
# The rows of `vectors`. A column is the monomial SOURCE, times the indicator of a level if it has a PLACE.
PLACE, SOURCE, MODE, FITTED_MODE, PULL, FROZEN_SLOPE, TOTAL, PENALTY, FEATURES, GRADIENT, STEP, SPARE, VECTORS = range(
    13
)
# The rows of `monomials`. ORIGIN is by variable. A value counts in MEAN and SCATTER as at most ±LIMIT,
# and WILD sums weight × value / LIMIT over those far past that. The last monomial is the outcome, if that is a count.
ORIGIN, LIMIT, MEAN, SCATTER, WILD, VALUE, MONOMIAL_ROWS = range(7)

GRID_SIZE, _GRID_START, _GRID_STEP = 56, -7.0, 0.5  # In log θ, so θ runs from 0.001 to 800 million
_FLAT_SHARE = 1e-11  # Of the data's precision. So weak a prior moves no estimate, and shows what has none.
_PRIOR_EVENTS = 1e-6  # Over which the prior's half count was seen
_ROUNDING = 1e-26  # Of the total curvature. A smaller gain may be no more than the rounding of the gradient.
_LIMIT_IN_RMS = 30.0
_CERTAIN = 600.0  # Log odds beyond these count as these, so that no probability underflows.
_MOST_ROUNDS, _MOST_STEPS, _MOST_HALVINGS = 100, 400, 500


class Arrays(NamedTuple):
    """What is kept of one key, and room to work in."""

    figures: Any  # One record of FIGURES
    rows: Floats  # The features of each live row
    table: Floats  # More about each live row, which run along the last axis
    coordinates: Floats  # Of each live row, along the last axis: its scaled η, and then ROOT·φ
    squares: Floats
    vectors: Floats
    monomials: Floats
    grid: Floats  # The slope in log θ of the log likelihood of the events that have been merged


@inline
def dot(a: Floats, b: Floats) -> float:
    total = 0.0
    for j in range(len(a)):
        total += a[j] * b[j]
    return total


@inline
def add_scaled(target: Floats, scale: float, source: Floats) -> None:
    for j in range(len(target)):
        target[j] += scale * source[j]


@called
def add_outer(matrix: Floats, scale: float, vector: Floats) -> None:
    for i in range(len(vector)):
        if vector[i] != 0:
            add_scaled(matrix[i], scale * vector[i], vector)


@called
def multiply(matrix: Floats, vector: Floats, target: Floats) -> None:
    for i in range(len(target)):
        target[i] = dot(matrix[i], vector)


@called
def chances(logit: float) -> tuple[float, float]:
    """Give σ(logit) and 1 − σ(logit). Neither is ever 0."""
    odds = exp(-min(abs(logit), _CERTAIN))
    likelier = 1 / (1 + odds)
    return (likelier, odds * likelier) if logit > 0 else (odds * likelier, likelier)


@inline
def slopes(eta: float, successes: float, failures: float, figures: Any) -> tuple[float, float]:
    """Give the gradient g and the curvature w in η of a row's log likelihood."""
    p, q = chances(eta - figures.log_theta)
    failures *= figures.theta
    return successes * q - failures * p, max((successes + failures) * p * q, 0.0)


@called
def prior_scale(monomials: Floats, source: int, figures: Any) -> float:
    """Give the variance by which a monomial is standardised: 1 for an indicator, and 0 if it has always been 0."""
    if source == 0:
        return 1.0
    variance = monomials[SCATTER, source] / max(figures.lifetime_weight, 1e-300)
    if variance > 0 and figures.has_intercept:
        return float(variance)
    return float(variance + monomials[MEAN, source] * monomials[MEAN, source])


@called
def theta_slope(count: float, mean: float, theta: float) -> float:
    """Give the slope in log θ of one count's log likelihood."""
    return theta * (digamma_rise(theta, count) - log1p(mean / theta) + (mean - count) / (theta + mean))


@inline
def grid_theta(index: int) -> float:
    return exp(_GRID_START + _GRID_STEP * index)


@inline
def expected_count(eta: float) -> float:
    return exp(min(max(eta, -300.0), 300.0))


@kernel
def add_prior_row(figures: Any, rows: Floats, table: Floats, vectors: Floats) -> int:
    """Put Jeffreys' half success, at the mean of the features, after the live rows. Give how many rows there are."""
    own, row = figures[0], int(figures[0].live)
    if own.is_flat or not own.has_intercept:
        return row
    for j in range(rows.shape[1]):
        rows[row, j] = vectors[TOTAL, j] / max(own.weight, 1e-300)
    rows[row, 1] = 1.0
    table[SUCCESSES, row], table[FAILURES, row], table[OUTCOME, row] = 0.5, _PRIOR_EVENTS if own.is_count else 0.5, -1.0
    return row + 1


@called
def _factor(hessian: Floats, root: Floats) -> None:
    """Turn the Hessian into its Cholesky factor L, and write L⁻¹. A column without curvature gets zeros."""
    for i in range(len(hessian)):
        own, inverse = hessian[i], root[i]
        for j in range(i):
            own[j] = (own[j] - dot(own[:j], hessian[j])) * root[j, j]
        pivot = max(own[i] - dot(own[:i], own), 1e-14 * own[i])
        scale = 1 / sqrt(pivot) if i and pivot > 0 else 0.0
        for j in range(len(inverse)):
            inverse[j] = 0.0
        for j in range(i):
            add_scaled(inverse[: j + 1], -own[j] * scale, root[j])
        inverse[i] = scale


@called
def _slope_along(length: float, count: int, table: Floats, figures: Any) -> float:
    total = 0.0
    for row in range(count):
        eta = table[ETA, row] + length * table[CHANGE, row]
        total += table[CHANGE, row] * slopes(eta, table[SUCCESSES, row], table[FAILURES, row], figures)[0]
    return total


@called
def _step_length(gain: float, bend: float, count: int, table: Floats, figures: Any) -> float:
    """Give a multiple of Newton's step that is sure to climb. `gain` is the slope at 0, and `bend` the quadratic's.

    The slope falls along the step, so its values halfway and at the end bound the climb from below.
    """
    base, length = gain - _slope_along(0.0, count, table, figures), 1.0
    end = base - bend + _slope_along(length, count, table, figures)
    is_short = end > gain / 4  # As when a row is on its way to being certain
    for _ in range(_MOST_HALVINGS):
        if end >= 0 and not is_short:
            break
        trial = 2 * length if is_short else length / 2
        slope = base - bend * trial + _slope_along(trial, count, table, figures)
        if not slope > 0 if is_short else slope + end >= 0:
            break
        length, end = trial, slope
    return length


@kernel
def climb(
    figures: Any, rows: Floats, table: Floats, squares: Floats, vectors: Floats, count: int, close: float
) -> float:
    """Move to the mode for the present λ and θ, until the step is under `close` standard errors.

    This leaves ROOT, and gives the total curvature of the rows.
    """
    own, mode, gradient, step, spare = figures[0], vectors[MODE], vectors[GRADIENT], vectors[STEP], vectors[SPARE]
    hessian, frozen, root, size = squares[HESSIAN], squares[FROZEN], squares[ROOT], len(vectors[MODE])
    total = 0.0
    for _ in range(_MOST_STEPS):
        multiply(frozen, mode, spare)
        for i in range(size):
            gradient[i] = vectors[FROZEN_SLOPE, i] - spare[i] - own.shrinkage * vectors[PENALTY, i] * mode[i]
            for j in range(size):
                hessian[i, j] = frozen[i, j]
            hessian[i, i] += own.shrinkage * vectors[PENALTY, i]
        total = 0.0
        multiply(rows, mode, table[ETA, :count])
        for row in range(count):
            slope, curvature = slopes(table[ETA, row], table[SUCCESSES, row], table[FAILURES, row], own)
            add_scaled(gradient, slope, rows[row])
            add_outer(hessian, curvature, rows[row])
            total += curvature
        _factor(hessian, root)
        multiply(root, gradient, spare)
        gain = dot(spare, spare)
        for i in range(size):
            step[i] = 0.0
        for i in range(size):
            add_scaled(step, spare[i], root[i])
        multiply(rows, step, table[CHANGE, :count])
        is_moving = False  # A wild row gains next to nothing by a step, yet hides what the others could gain.
        for row in range(count):
            is_moving |= abs(table[CHANGE, row]) > 0.5 and abs(table[ETA, row]) < _CERTAIN
        if not (gain < np.inf and (is_moving or gain > max(close * close, _ROUNDING * total))):
            break
        multiply(frozen, step, spare)
        bend = 0.0
        for i in range(size):
            bend += step[i] * (spare[i] + own.shrinkage * vectors[PENALTY, i] * step[i])
        add_scaled(mode, _step_length(gain, bend, count, table, own) if gain > 1e-12 else 1.0, step)
    return total


@kernel
def set_scales(figures: Any, vectors: Floats, monomials: Floats) -> None:
    """Give each column its prior precision over λ, and let the limits on values follow a feature that spreads."""
    own = figures[0]
    for j in range(1, vectors.shape[1]):
        is_free = j == 1 and own.has_intercept and not own.is_flat
        vectors[PENALTY, j] = 0.0 if is_free else prior_scale(monomials, int(vectors[SOURCE, j]), own)
    for k in range(monomials.shape[1]):
        square = monomials[SCATTER, k] / max(own.lifetime_weight, 1e-300) + monomials[MEAN, k] * monomials[MEAN, k]
        monomials[LIMIT, k] = max(monomials[LIMIT, k], _LIMIT_IN_RMS * sqrt(square))


@kernel
def prior_fit(figures: Any, squares: Floats, vectors: Floats) -> tuple[float, float]:
    """Give how many coefficients the data determine, γ = Σ (1 − λqⱼSⱼⱼ), and their size Σ qⱼmⱼ² (Bishop, 3.91)."""
    root, determined, size = squares[ROOT], 0.0, 0.0
    for j in range(len(root)):
        if vectors[PENALTY, j] > 0:
            variance = 0.0
            for i in range(j, len(root)):
                variance += root[i, j] * root[i, j]
            determined += 1 - figures[0].shrinkage * vectors[PENALTY, j] * variance
            size += vectors[PENALTY, j] * vectors[MODE, j] * vectors[MODE, j]
    return max(determined, 0.0), size


@called
def _evidence_slope(log_theta: float, determined: float, table: Floats, grid: Floats, figures: Any) -> float:
    """Give the slope in log θ of the log likelihood, and under `auto` of the log evidence and θ's own prior."""
    place = (log_theta - _GRID_START) / _GRID_STEP
    first = min(max(int(place) - 1, 0), GRID_SIZE - 4)
    x, theta = place - first, exp(log_theta)
    total = (x - 1) * (x - 2) * (x * grid[first + 3] - (x - 3) * grid[first]) / 6  # The cubic through four points
    total += x * (x - 3) * ((x - 2) * grid[first + 1] - (x - 1) * grid[first + 2]) / 2
    share, curvature = 0.0, 1e-300
    for row in range(int(figures.live)):
        mean = expected_count(table[ETA, row])
        if table[OUTCOME, row] >= 0:
            total += table[FAILURES, row] * theta_slope(table[OUTCOME, row], mean, theta)
        own = abs(table[FAILURES, row]) * theta * (mean / (theta + mean))
        share, curvature = share + own * (mean / (theta + mean)), curvature + own
    if figures.is_flat:
        return float(total)
    return float(total - (determined + figures.has_intercept) * share / curvature / 2 + 1 - 1.5 * theta / (1 + theta))


@kernel
def move_theta(figures: Any, table: Floats, squares: Floats, vectors: Floats, grid: Floats, determined: float) -> float:
    """Take one of Newton's steps in log θ, and give its length. The frozen sums scale as the rows' curvature does."""
    own = figures[0]
    slope = _evidence_slope(own.log_theta, determined, table, grid, own)
    bend = (slope - _evidence_slope(own.log_theta + 1e-3, determined, table, grid, own)) / 1e-3
    step = slope / max(bend, abs(slope) / 1.5, 1e-300)
    target = min(max(own.log_theta + step, _GRID_START), _GRID_START + _GRID_STEP * (GRID_SIZE - 1))
    step, theta, before, after = target - own.log_theta, exp(target), 1e-300, 1e-300
    for row in range(int(own.live)):
        if table[OUTCOME, row] < 0:
            mean = expected_count(table[ETA, row])
            before += abs(table[FAILURES, row]) * own.theta * (mean / (own.theta + mean))
            after += abs(table[FAILURES, row]) * theta * (mean / (theta + mean))
    for i in range(vectors.shape[1]):
        vectors[FROZEN_SLOPE, i] *= after / before
        for j in range(vectors.shape[1]):
            squares[FROZEN, i, j] *= after / before
    own.log_theta, own.theta = target, theta
    return float(abs(step))


@kernel
def move_shrinkage(figures: Any, determined: float, size: float, last: Floats) -> float:
    """Move λ toward (γ + 1) / (Σ qⱼmⱼ² + 2 / (1 + λ)), and give how far off it was in the log.

    That iteration is slow where effects are weak, so this takes a secant's step. `last` holds the last gap and step.
    """
    own = figures[0]
    gap = log((determined + 1) / (size + 2 / (1 + own.shrinkage)) / own.shrinkage)
    fall = (last[0] - gap) / last[1] if last[1] else 1.0
    last[0], last[1] = gap, min(max(gap / min(max(fall, 0.05), 2.0), -2.0), 2.0)
    own.shrinkage *= exp(last[1])
    return abs(gap)


@kernel
def finish(figures: Any, squares: Floats, vectors: Floats) -> None:
    """Write the covariance, from which the running fit goes on."""
    own, size = figures[0], vectors.shape[1]
    for i in range(size):
        vectors[FITTED_MODE, i], vectors[PULL, i] = vectors[MODE, i], 0.0
        for j in range(size):
            squares[COVARIANCE, i, j] = 0.0
    for i in range(size):
        add_outer(squares[COVARIANCE], 1.0, squares[ROOT, i])
    own.is_running, own.fitted_count, own.largest_shift, own.drift = 1.0, own.count, 0.0, 0.0


def fit(arrays: Arrays, close: float) -> None:
    """Find the mode, λ and θ to within about `close`, starting from their present values."""
    figures, rows, table, _, squares, vectors, monomials, grid = arrays
    own, last = figures[0], np.zeros(2)
    set_scales(figures, vectors, monomials)
    count, gap = add_prior_row(figures, rows, table, vectors), 1.0
    for _ in range(_MOST_ROUNDS):
        is_last = gap <= close
        curvature = climb(figures, rows, table, squares, vectors, count, max(close, gap * gap / 1000))
        if is_last:
            break
        determined, size = prior_fit(figures, squares, vectors)
        if own["is_flat"]:
            before, own["shrinkage"] = own["shrinkage"], _FLAT_SHARE * max(curvature, 1.0)
            gap = float(not 0.5 < before / own["shrinkage"] < 2)
        else:
            gap = move_shrinkage(figures, determined, size, last)
        if own["is_count"]:
            gap = max(gap, move_theta(figures, table, squares, vectors, grid, determined))
    finish(figures, squares, vectors)
