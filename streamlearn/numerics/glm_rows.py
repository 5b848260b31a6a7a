"""How events enter a key's live rows, how rows merge, and the running fit between two of Newton's.

Two rows with the gradients gᵢ, gⱼ and curvatures wᵢ, wⱼ merge into one at their w-weighted mean, which gets their
total gradient and curvature. Their difference Δφ goes into the frozen quadratic with the weight h = wᵢwⱼ / (wᵢ + wⱼ).
So a merge keeps the gradient and Hessian at the present mode, and what it loses elsewhere grows with its cost,

    h · (ΔφᵀSΔφ + median(v)·Δη²) · (√vᵢ + √vⱼ),        v = φᵀSφ

An event is a row of numbers: its weight and time, its variables, its outcome, any trials or exposure, and its places.
"""

from math import sqrt
from typing import Any

import numpy as np

from streamlearn.numerics import Floats, Ints
from streamlearn.numerics.glm import (
    CHANGE,
    COVARIANCE,
    FAILURES,
    FEATURES,
    FITTED_MODE,
    FROZEN,
    FROZEN_SLOPE,
    GRID_SIZE,
    LIMIT,
    MASS,
    MEAN,
    MODE,
    ORIGIN,
    OUTCOME,
    PLACE,
    PULL,
    ROOT,
    SCATTER,
    SOURCE,
    SPARE,
    SPREAD,
    STEP,
    SUCCESSES,
    TOTAL,
    VALUE,
    WILD,
    Arrays,
    add_outer,
    add_scaled,
    chances,
    dot,
    expected_count,
    grid_theta,
    prior_scale,
    slopes,
    theta_slope,
)
from streamlearn.numerics.jit import called, inline, kernel
from streamlearn.numerics.scalars import doubled, log

WEIGHT, TIME, VARIABLES = range(3)  # Where an event's numbers start
DONE, NEW_LEVEL, FADED, STALE, FULL = range(5)  # Why `learn` has stopped
# A point has a level without events; it moves a feature that has been constant; the key has had a wild value
NEW, MOVED, SWAYED = 1, 2, 4

LIMIT_IN_TYPICAL = 100.0
_FADE_STEP = 1 / 4  # In half-lives. For so long, the running fit lets its prior fade with the events.
WILD_WEIGHT = 0.01  # With less, wild values have been forgotten.
LEAST_WEIGHT = 0.5  # Of a count's events. The prior alone says nothing of its size.
PRIOR_SHARE = 1e-5  # A variance above this share of the faint prior's, which stands for a flat one, is not determined.
_REFIT_DRIFT, _REFIT_GROWTH = 0.5, 1 / 16
_WINDOW, _WINDOW_FROM = 64, 2**14  # From so many events on, so many rows of like η are tried first.

# A plan holds, in order: where an event's outcome is, where its places start, the earlier monomial and the variable
# of each monomial after the constant, and the monomial that each place repeats.
Plan = Ints


@called
def _expand(event: Floats, plan: Plan, vectors: Floats, monomials: Floats, figures: Any) -> tuple[float, int]:
    """Write an event's monomials and FEATURES. Give λ times the prior variance that those leave out, and why."""
    values, features, count = monomials[VALUE], vectors[FEATURES], monomials.shape[1]
    values[0] = 1.0
    for k in range(1, count):
        variable = plan[2 * k + 1]
        values[k] = values[plan[2 * k]] * (event[VARIABLES + variable] - monomials[ORIGIN, variable])
    values[count - 1] *= figures.is_count
    has_exposure = figures.is_count and plan[1] - plan[0] > 1 and event[plan[0] + 1] > 0
    features[0] = log(event[plan[0] + 1]) if has_exposure else 0.0
    for j in range(1, len(features)):
        features[j] = values[int(vectors[SOURCE, j])] if vectors[PLACE, j] < 0 else 0.0
    left_out, reasons = 0.0, 0
    for k in range(len(event) - plan[1]):
        source, j = plan[2 * count + k], len(features) - 1
        while j and vectors[PLACE, j] != event[plan[1] + k]:
            j -= 1
        if j:
            features[j] = values[source]
        else:
            left_out, reasons = left_out + _standardised(values[source], prior_scale(monomials, source, figures)), NEW
    return left_out, reasons


@inline
def _standardised(value: float, scale: float) -> float:
    """Give the square of a standardised value. A feature that has had no spread is taken to move by one of them."""
    if scale > 0:
        return value * value / scale
    return 1.0 if value != 0 else 0.0


@called
def _predict(squares: Floats, vectors: Floats, monomials: Floats, figures: Any) -> tuple[float, float, float]:
    """Give η of FEATURES without the exposure, v, and λ times the prior variance that v leaves out. STEP gets Sφ."""
    features, step, left_out = vectors[FEATURES], vectors[STEP], 0.0
    for j in range(len(step)):
        step[j] = 0.0
    for j in range(1, len(step)):
        if features[j] != 0:
            add_scaled(step, features[j], squares[COVARIANCE, j])
            if squares[COVARIANCE, j, j] == 0:
                left_out += _standardised(features[j], prior_scale(monomials, int(vectors[SOURCE, j]), figures))
    return dot(features[1:], vectors[MODE, 1:]), max(dot(features, step), 0.0), left_out


@called
def _outlook(
    unseen: float, age: float, squares: Floats, vectors: Floats, monomials: Floats, own: Any
) -> tuple[float, float, bool]:
    """Give the mean and variance of η at FEATURES and one unit of exposure, `age` half-lives after the clock.

    The third value tells whether a feature has been constant until here. What is not determined is NaN.
    """
    eta, variance, moved = _predict(squares, vectors, monomials, own)
    variance = (variance * doubled(age, 1.0) if age else variance) + (unseen + moved) / own.shrinkage
    if own.is_flat:
        prior = 0.0
        for j in range(1, vectors.shape[1]):
            prior += _standardised(vectors[FEATURES, j], prior_scale(monomials, int(vectors[SOURCE, j]), own))
        if variance * own.shrinkage > PRIOR_SHARE * prior:
            return np.nan, np.nan, moved > 0
    if own.is_count and own.weight < LEAST_WEIGHT:
        return np.nan, np.nan, moved > 0
    return eta, variance, moved > 0


@kernel
def project(
    figures: Any, squares: Floats, vectors: Floats, monomials: Floats, plan: Plan, points: Floats, found: Floats
) -> None:
    """Write a row of `found` for each point: the mean and variance of η, θ, and the sum of NEW, MOVED and SWAYED.

    A point is laid out as an event. Its time is that of the query, in half-lives since the clock.
    """
    own = figures[0]
    for point in range(len(points)):
        unseen, reasons = _expand(points[point], plan, vectors, monomials, own)
        eta, variance, moved = _outlook(unseen, points[point, TIME], squares, vectors, monomials, own)
        reasons += MOVED * moved + SWAYED * (own.wild_weight > WILD_WEIGHT)
        found[point, 0], found[point, 1], found[point, 2], found[point, 3] = eta, variance, own.theta, reasons


@kernel
def expand_all(figures: Any, vectors: Floats, monomials: Floats, plan: Plan, points: Floats, found: Floats) -> None:
    """Write each point's features in the key's columns."""
    for point in range(len(points)):
        _expand(points[point], plan, vectors, monomials, figures[0])
        for j in range(1, found.shape[1]):
            found[point, j] = vectors[FEATURES, j]


@kernel
def fading(time: float, half_life: float) -> float:
    return doubled(-time, half_life)


@called
def _tally(weight: float, faded: float, vectors: Floats, monomials: Floats, figures: Any) -> None:
    """Add the expanded event to the means and spreads by which the prior is set."""
    figures.lifetime_weight += weight
    figures.weight += faded
    share = weight / figures.lifetime_weight
    for k in range(1, monomials.shape[1]):
        if monomials[LIMIT, k] == 0:
            monomials[LIMIT, k] = LIMIT_IN_TYPICAL * abs(monomials[VALUE, k])
        if abs(monomials[VALUE, k]) > LIMIT_IN_TYPICAL * monomials[LIMIT, k]:
            pull = faded * abs(monomials[VALUE, k]) / monomials[LIMIT, k]
            monomials[WILD, k] += pull
            figures.wild_weight += pull
        value = monomials[VALUE, k] = min(max(monomials[VALUE, k], -monomials[LIMIT, k]), monomials[LIMIT, k])
        distance = value - monomials[MEAN, k]
        monomials[MEAN, k] += share * distance
        monomials[SCATTER, k] += weight * distance * (value - monomials[MEAN, k])
    vectors[TOTAL, 0] += faded * vectors[FEATURES, 0]
    for j in range(1, vectors.shape[1]):
        if vectors[FEATURES, j] != 0:
            vectors[TOTAL, j] += faded * monomials[VALUE, int(vectors[SOURCE, j])]


@called
def _append(
    event: Floats,
    plan: Plan,
    half_life: float,
    rows: Floats,
    table: Floats,
    vectors: Floats,
    monomials: Floats,
    own: Any,
) -> bool:
    """Count an expanded event, and write it after the live rows. Tell whether it has any weight."""
    own.count += 1
    own.newest = max(own.newest, event[TIME])
    outcome, size = event[plan[0]], event[plan[0] + 1] if plan[1] - plan[0] > 1 else 1.0
    trials = 1.0 if own.is_count and size > 0 else size
    if event[WEIGHT] * trials == 0:
        return False
    weight, row = (
        event[WEIGHT] * doubled(event[TIME] - own.clock, half_life) if half_life else event[WEIGHT],
        int(own.live),
    )
    _tally(event[WEIGHT] * trials, weight * trials, vectors, monomials, own)
    for j in range(rows.shape[1]):
        rows[row, j] = vectors[FEATURES, j]
    table[SUCCESSES, row], table[OUTCOME, row] = weight * outcome, outcome if own.is_count else -1.0
    table[FAILURES, row] = weight if own.is_count else weight * (size - outcome)
    return True


@called
def _locate(
    row: int, rows: Floats, table: Floats, coordinates: Floats, root: Floats, vectors: Floats, own: Any
) -> None:
    """Write a row's coordinates, its √v, and as its mass the largest curvature that it may well come to have."""
    whitened, eta = vectors[SPARE], dot(rows[row], vectors[FITTED_MODE])
    for j in range(len(whitened)):
        whitened[j] = 0.0
    for j in range(len(whitened)):
        if rows[row, j] != 0:
            for i in range(j, len(whitened)):
                whitened[i] += root[i, j] * rows[row, j]
    spread = sqrt(dot(whitened, whitened))
    for j in range(len(whitened)):
        coordinates[j, row] = whitened[j]
    coordinates[0, row] = own.typical_spread * eta
    nearer = own.log_theta + max(abs(eta - own.log_theta) - 2 * spread, 0.0)
    table[MASS, row] = max(slopes(nearer, table[SUCCESSES, row], table[FAILURES, row], own)[1], 1e-300)
    table[SPREAD, row] = spread


@kernel
def locate_all(figures: Any, rows: Floats, table: Floats, coordinates: Floats, root: Floats, vectors: Floats) -> None:
    for row in range(int(figures[0].live)):
        _locate(row, rows, table, coordinates, root, vectors, figures[0])


@called
def _nearest(row: int, start: int, stop: int, table: Floats, coordinates: Floats) -> tuple[int, float]:
    """Give the row from `start` to before `stop` that it costs least to merge with, and that cost."""
    costs, masses, spreads = table[CHANGE, start:stop], table[MASS, start:stop], table[SPREAD, start:stop]
    for other in range(len(costs)):
        costs[other] = 0.0
    for j in range(len(coordinates)):
        own, others = coordinates[j, row], coordinates[j, start:stop]
        for other in range(len(costs)):
            costs[other] += (others[other] - own) * (others[other] - own)
    mass, spread = table[MASS, row], table[SPREAD, row]
    for other in range(len(costs)):
        costs[other] *= mass * (masses[other] / (mass + masses[other])) * (spread + spreads[other])
    table[CHANGE, row] = np.inf
    best, least = 0, np.inf
    for other in range(len(costs)):
        if costs[other] < least:
            best, least = other, costs[other]
    return start + best, least


@called
def _merge(
    kept: int, gone: int, rows: Floats, table: Floats, squares: Floats, vectors: Floats, grid: Floats, own: Any
) -> float:
    """Merge the row `gone` into the row `kept`, and give its share in their mean."""
    mode, difference = vectors[MODE], vectors[SPARE]
    eta, other_eta = dot(rows[kept], mode), dot(rows[gone], mode)
    slope, curvature = slopes(eta, table[SUCCESSES, kept], table[FAILURES, kept], own)
    other_slope, other_curvature = slopes(other_eta, table[SUCCESSES, gone], table[FAILURES, gone], own)
    for row, at in ((kept, eta), (gone, other_eta)):
        if table[OUTCOME, row] >= 0:
            for index in range(GRID_SIZE):
                grid[index] += table[FAILURES, row] * theta_slope(
                    table[OUTCOME, row], expected_count(at), grid_theta(index)
                )
    total = curvature + other_curvature
    share = other_curvature / total if total > 0 else 0.0
    for j in range(len(difference)):
        difference[j] = rows[gone, j] - rows[kept, j]
        rows[kept, j] = (
            rows[kept, j] + share * difference[j] if share < 0.5 else rows[gone, j] - (1 - share) * difference[j]
        )
    weight = share * curvature
    add_outer(squares[FROZEN], weight, difference)
    add_scaled(
        vectors[FROZEN_SLOPE], weight * (other_eta - eta) + (1 - share) * other_slope - share * slope, difference
    )
    p, q = chances((1 - share) * eta + share * other_eta - own.log_theta)
    table[SUCCESSES, kept], table[OUTCOME, kept] = total / q + (slope + other_slope), -1.0
    table[FAILURES, kept] = (total / p - (slope + other_slope)) / own.theta
    return share


@kernel
def merge_pairs(arrays: Arrays, pairs: int, partners: Ints, costs: Floats) -> None:
    """Merge so many disjoint pairs, always the cheapest that is left. A row that is gone gets the partner −1.

    Partners are sought lazily: the cost of one that has been taken is still a lower bound.
    """
    figures, rows, table, coordinates, squares, vectors, _, grid = arrays
    while pairs:
        row = 0
        for other in range(len(costs)):
            if costs[other] < costs[row]:
                row = other
        partner = partners[row]
        if not costs[row] < np.inf:
            return
        if partner == row or table[SPREAD, partner] == np.inf:
            partners[row], costs[row] = _nearest(row, 0, len(costs), table, coordinates)
            continue
        _merge(partner, row, rows, table, squares, vectors, grid, figures[0])
        figures[0].budget, partners[row], pairs = costs[row], -1, pairs - 1
        costs[row] = costs[partner] = table[SPREAD, row] = table[SPREAD, partner] = np.inf


@called
def _step(row: int, table: Floats, squares: Floats, vectors: Floats, monomials: Floats, own: Any) -> None:
    """Let the running fit learn a new row, by one Kalman step, and bound how far it has strayed from Newton's."""
    features, step, mode = vectors[FEATURES], vectors[STEP], vectors[MODE]
    for j in range(1, len(features)):
        if features[j] != 0 and squares[COVARIANCE, j, j] == 0:  # The column's first event
            scale = prior_scale(monomials, int(vectors[SOURCE, j]), own)
            squares[COVARIANCE, j, j] = 1 / (own.shrinkage * scale) if scale > 0 else 0.0
            squares[ROOT, j, j], own.largest_shift = sqrt(squares[COVARIANCE, j, j]), max(own.largest_shift, 1.0)
    eta, variance, _ = _predict(squares, vectors, monomials, own)
    slope, curvature = slopes(eta + features[0], table[SUCCESSES, row], table[FAILURES, row], own)
    pull = slope / (1 + curvature * variance)
    shift = abs(pull) * variance
    add_scaled(mode, pull / max(shift, 1.0), step)  # No step moves η by more than 1.
    add_scaled(vectors[PULL], pull, features)
    add_outer(squares[COVARIANCE], -curvature / (1 + curvature * variance), step)
    moved = distance = 0.0
    for j in range(len(features)):
        change = mode[j] - vectors[FITTED_MODE, j]
        moved, distance = moved + change * features[j], distance + change * vectors[PULL, j]
    own.largest_shift = max(own.largest_shift, abs(moved), shift)
    own.drift = own.largest_shift * sqrt(max(distance, 1.0))


@called
def _partner(row: int, table: Floats, coordinates: Floats, own: Any) -> int:
    """Give the live row that a new one should join, or −1 if it should stay apart.

    It stays apart whenever the costs of joins add up to the budget. So rows go where events fit them worst.
    """
    partner, cost = -1, np.inf
    if own.count > _WINDOW_FROM:
        low, high = 0, int(own.ordered) - _WINDOW
        while low < high:
            middle = (low + high) // 2
            if coordinates[0, middle + _WINDOW // 2] < coordinates[0, row]:
                low = middle + 1
            else:
                high = middle
        partner, cost = _nearest(row, low, low + _WINDOW, table, coordinates)
    if not cost <= 3 * own.usual_cost:
        partner, cost = _nearest(row, 0, row, table, coordinates)
    own.spent += cost
    if not own.spent <= own.budget:
        own.spent = 0.0
        return -1
    own.usual_cost += (cost - own.usual_cost) / 256
    return partner


@kernel
def learn(arrays: Arrays, plan: Plan, half_life: float, events: Floats, met: Floats, start: int) -> tuple[int, int]:
    """Learn the events from `start` on, until the caller must do something. Give the next event, and the reason.

    Before the first fit, each event only gets a row.
    If `met` has rows, each gets the mean and variance of η that its event met, and θ.
    """
    figures, rows, table, coordinates, squares, vectors, monomials, grid = arrays
    own = figures[0]
    for index in range(start, len(events)):
        event, row = events[index], int(own.live)
        unseen, reasons = _expand(event, plan, vectors, monomials, own)
        if half_life and event[TIME] - own.clock > _FADE_STEP * half_life:
            return index, FADED
        if len(met):
            age = (max(own.newest, event[TIME]) - own.clock) / half_life if half_life else 0.0
            met[index, 0], met[index, 1], _ = _outlook(unseen, age, squares, vectors, monomials, own)
            met[index, 2] = own.theta
        if reasons and event[WEIGHT]:
            return index, NEW_LEVEL
        if not _append(event, plan, half_life, rows, table, vectors, monomials, own):
            continue
        if not own.is_running:
            own.live += 1
            continue
        _step(row, table, squares, vectors, monomials, own)
        partner = -1
        if own.ordered:
            _locate(row, rows, table, coordinates, squares[ROOT], vectors, own)
            partner = _partner(row, table, coordinates, own) if own.drift < 2 * _REFIT_DRIFT else -1
        if partner < 0:
            own.live += 1
        else:
            share = _merge(partner, row, rows, table, squares, vectors, grid, own)
            for j in range(len(coordinates)):
                coordinates[j, partner] += share * (coordinates[j, row] - coordinates[j, partner])
            table[SPREAD, partner] += share * (table[SPREAD, row] - table[SPREAD, partner])
            table[MASS, partner] += table[MASS, row]
        if own.live == len(rows) - 1:
            return index + 1, FULL
        since = own.count - own.fitted_count  # A fit costs about as much as an event for each column.
        if since >= min(len(coordinates), own.count / 8) and (
            own.drift > _REFIT_DRIFT or since > _REFIT_GROWTH * own.count
        ):
            return index + 1, STALE
    return len(events), DONE
