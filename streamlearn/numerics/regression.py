"""The kernels of a regression's fit from sums, which `families/regression/fit.py` explains.

Each goes through a stack of keys, and so serves one key and a million. Matrices are double-double, and end with
the outcome. `figures` has a record for each key, `vectors` the rows that are named below, and `anchors` the points
about which the variables can be measured.
"""

import numpy as np

from streamlearn.numerics import Floats, Ints, Mask
from streamlearn.numerics.double import add, add_product, entry, multiply, put, two_sum
from streamlearn.numerics.factor import (
    DEPENDENT,
    eliminate,
    fill_digits,
    load_gram,
    rotate,
    set_identity,
    smallest_size,
    solve,
    triangle_entry,
)
from streamlearn.numerics.jit import called, inline, kernel
from streamlearn.numerics.powers import expand
from streamlearn.numerics.ridge import best_shrinkage

_FLOATS = "weight rank doubt shrinkage residual digits noise_digits smallest outcome_total"
FIGURES = np.dtype(
    [(name, "f8") for name in _FLOATS.split()] + [("exact", "?"), ("blurred", "?"), ("constant", "?")], align=True
)
SIZES, EXTENTS, PENALTIES, _FLOORS, _DIGITS, _SCALES, _RECENT, _IN_USE, _VARIABLES, VECTORS = range(10)
ZERO, ORIGINS, CENTRES, _RECENT_CENTRES, ANCHORS = range(5)

_NOTHING = 1e-20  # A smaller share of the outcome's sum of squares may be the rounding of the inputs.
_LEAST_CHANCE = 1e-30
_FLAG_TOLERANCE = 1e-9
_STALE_RATIO = 2  # Of the lifetime scale to the recent one
_CLEAR_GAIN, _FAINT_GAIN = 0.1, 1e-6  # In units of the noise's variance, of which a useless feature gains 1 on average
_ABSURD_EFFECT = 10  # In standard deviations of the outcome, for one of the feature
_ESTIMABLE = 1e-10


@called
def _shift(rows: Floats, anchors: Floats, source: int, target: int, steps: Ints, places: Ints) -> None:
    """Turn rows z about one anchor into rows about another, as `powers.shifted` does for columns."""
    for step in range(len(steps)):
        end = entry(anchors, target, steps[step, 0])
        distance = add(entry(anchors, source, steps[step, 0]), (-end[0], -end[1]))
        for block in range(len(places) if distance[0] else 0):
            higher, lower = places[block, steps[step, 1]], places[block, steps[step, 2]]
            for row in range(len(rows) if higher >= 0 else 0):
                if rows[row, 0, np.uint64(lower)] != 0:
                    add_product(rows, row, higher, distance, entry(rows, row, lower))


@inline
def _doubt(gram: Floats, upper: Floats, pivots: Floats, monomials: Ints, rank: float, origin: float) -> float:
    """Give the sum of squares that stands in for the residual of an exact fit, or else 0.

    With no residual, p(σ²) ∝ 1/σ² gives no posterior. Yet exact fits come about by chance wherever outcomes repeat, as
    when the only click so far is the only event of its level. So it is as if one more event had missed. Each
    coefficient may have absorbed one miss of the outcome's variance, and an outcome of 0 or 1 misses by 1. But other
    outcomes hardly ever follow numeric features by chance, so there the doubt falls fast with each spare event.
    """
    last, weight, total, numeric = len(upper) - 1, gram[0, 0, 0], 0.0, 0.0
    for j in range(1, last + 1):
        part = pivots[0, 0, j] * upper[j, 0, last] ** 2  # What this column adds to those before it
        total += part
        numeric += part if monomials[j] > 0 else 0.0
    residual, spare = pivots[0, 0, last], weight - rank
    if not (spare > 0 and residual <= _NOTHING * total):
        return 0.0
    chance = max(0.25 ** (spare * spare / rank), _LEAST_CHANCE) if numeric > _NOTHING * total else 1.0
    offset = gram[0, 0, last] / weight
    mean, variance = origin + offset, gram[last, 0, last] / weight - offset * offset
    is_flag = abs(variance - mean * (1 - mean)) < _FLAG_TOLERANCE * variance
    squares = min(total, 1.0) if is_flag else chance * total * rank / weight
    return squares if squares > residual else 0.0


@kernel
def factor_data(
    sums: Floats,
    counts: Ints,
    origins: Floats,
    picked: Ints,
    faded: float,
    monomials: Ints,
    is_power: Mask,
    grams: Floats,
    uppers: Floats,
    all_pivots: Floats,
    vectors: Floats,
    anchors: Floats,
    figures: np.ndarray,
    work: Floats,
) -> None:
    """Factor the `picked` columns of each key's sums."""
    for key in range(len(counts)):
        gram, upper, pivots, own = grams[key], uppers[key], all_pivots[key : key + 1], figures[key]
        load_gram(sums, key, picked[key], faded, gram, upper)
        eliminate(upper, pivots, counts[key], work)
        for variable in range(origins.shape[1]):
            anchors[key, ORIGINS, 0, variable] = origins[key, variable]
        last, filled, blurred = len(upper) - 1, 0, False
        for j in range(last + 1):
            vectors[key, SIZES, j] = vectors[key, EXTENTS, j] = np.sqrt(gram[j, 0, j])
            if pivots[0, 0, j] == 0:
                blurred |= is_power[j] and gram[j, 0, j] > 0
            elif j < last:
                filled += 1
        own.weight, own.blurred = gram[0, 0, 0], blurred and counts[key] > filled
        own.outcome_total = gram[0, 0, last] + own.weight * origins[key, -1]


@kernel
def pin_intercept(
    uppers: Floats,
    all_pivots: Floats,
    vectors: Floats,
    anchors: Floats,
    steps: Ints,
    places: Ints,
    rows: Floats,
    weights: Floats,
) -> None:
    """Give "the intercept is 0" infinite weight. It takes the first row of U, which moves on to the others."""
    for key in range(len(uppers)):
        upper, pivots, row = uppers[key], all_pivots[key : key + 1], rows[:1]
        set_identity(row)
        _shift(row, anchors[key], ZERO, ORIGINS, steps, places)
        put(weights, 0, 0, entry(pivots, 0, 0))
        for j in range(len(upper)):
            pin = entry(row, 0, j)
            put(row, 0, j, add(entry(upper, 0, j), (-pin[0], -pin[1])))
            put(upper, 0, j, pin)
            vectors[key, EXTENTS, j] = np.hypot(vectors[key, EXTENTS, j], np.sqrt(weights[0, 0, 0]) * row[0, 0, j])
            vectors[key, _FLOORS, j] = (DEPENDENT * vectors[key, EXTENTS, j]) ** 2
        pivots[0, 0, 0] = np.inf
        rotate(upper, pivots, row, weights, vectors[key, _FLOORS])


@kernel
def describe_data(
    grams: Floats,
    uppers: Floats,
    pivots: Floats,
    origins: Floats,
    monomials: Ints,
    intercept: bool,
    figures: np.ndarray,
) -> None:
    """Find each key's rank, and whether its events fit exactly. Only the improper priors need those."""
    for key in range(len(grams)):
        own, last = figures[key], uppers.shape[1] - 1
        own.rank = 0.0 if intercept else -1.0
        for j in range(last):
            if pivots[key, 0, j] != 0:
                own.rank += 1
        own.exact = pivots[key, 0, last] == 0 and own.weight > own.rank
        own.doubt = _doubt(grams[key], uppers[key], pivots[key : key + 1], monomials, own.rank, origins[key, -1])


@called
def _standardise(
    sums: Floats,
    key: int,
    faded: float,
    moves: Floats,
    columns: Ints,
    intercept: bool,
    scales: Floats,
) -> None:
    """Give each column's scale about the anchor to which `moves` takes z. It is 0 if the column has been constant.

    The scale is the standard deviation. Without an intercept, and for what a level multiplies, it is the root mean
    square, which leaves an indicator as it is. `columns` has a row of their products and one of their blocks.
    """
    total_weight = triangle_entry(sums, key, 0, 0, faded)
    weight = total_weight[0] if total_weight[0] > 0 else 1.0
    for column in range(1, columns.shape[1] - 1):
        j, total, squares = columns[0, column], (0.0, 0.0), (0.0, 0.0)
        for k in range(j + 1):
            if moves[k, 0, j] != 0:
                cross = 0.0, 0.0
                for other in range(j + 1):
                    if moves[other, 0, j] != 0:
                        cross = add(cross, multiply(entry(moves, other, j), triangle_entry(sums, key, k, other, faded)))
                squares = add(squares, multiply(entry(moves, k, j), cross))
                total = add(total, multiply(entry(moves, k, j), triangle_entry(sums, key, k, 0, faded)))
        mean = total[0] / weight if intercept and columns[1, column] == 0 else 0.0
        if mean * total[0] > 1e-17 * squares[0]:
            rest = add(total, multiply((-mean, 0.0), total_weight))
            squares = add(add(squares, multiply((-mean, 0.0), total)), multiply((-mean, 0.0), rest))
        scale = np.sqrt(max(squares[0], 0.0) / weight)
        scales[column] = scale if scale > DEPENDENT * abs(mean) else 0.0


@inline
def _centre(sums: Floats, key: int, faded: float, centred: Ints, anchors: Floats, centres: int) -> None:
    """Put an anchor at the means of the `centred` variables, which are given with their columns."""
    weight = triangle_entry(sums, key, 0, 0, faded)[0]
    for place in range(centred.shape[1]):
        offset = triangle_entry(sums, key, centred[1, place], 0, faded)[0] / (weight if weight > 0 else 1.0)
        put(anchors, centres, centred[0, place], two_sum(anchors[ORIGINS, 0, centred[0, place]], offset))


@inline
def _mark_in_use(upper: Floats, pivots: Floats, weight: float, columns: Ints, holds: Mask, vectors: Floats) -> None:
    """Tell which features are not idle.

    A column's gain is what it takes from the sum of squares that the columns before it leave. An idle column's gain
    fades with its last events, so a clear gain shows that its variables are in use. A faint one does too if its slope
    would be absurd at the lifetime scale, since an idle column keeps the slope that it had at that scale.
    """
    last, variables, total = len(upper) - 1, holds.shape[1], 0.0
    noise = pivots[0, 0, last] / weight
    for j in range(1, last + 1):
        total += pivots[0, 0, j] * upper[j, 0, last] ** 2
    for variable in range(variables):
        vectors[_VARIABLES, variable] = 0
    for j in range(1, last):
        gain = pivots[0, 0, j] * upper[j, 0, last] ** 2
        faint = gain > _FAINT_GAIN * noise
        absurd = vectors[_SCALES, j] / vectors[_RECENT, j] * np.sqrt(gain / total) > _ABSURD_EFFECT
        # A level's column is scaled by the events of all levels, so it does not matter whether that level is idle.
        vectors[_IN_USE, j] = faint or columns[1, j] > 0
        for variable in range(variables if gain > _CLEAR_GAIN * noise or (faint and absurd) else 0):
            if holds[columns[0, j], variable]:
                vectors[_VARIABLES, variable] = 1
    for j in range(1, last):
        for variable in range(variables):
            if holds[columns[0, j], variable] and not vectors[_VARIABLES, variable]:
                vectors[_IN_USE, j] = 0


@inline
def _is_stale(vectors: Floats, j: int) -> bool:
    return vectors[_IN_USE, j] != 0 and vectors[_SCALES, j] > _STALE_RATIO * vectors[_RECENT, j]  # type: ignore[no-any-return]


@kernel
def choose_scales(
    sums: Floats,
    lifetime: Floats,
    faded: float,
    centred: Ints,
    columns: Ints,
    holds: Mask,
    intercept: bool,
    steps: Ints,
    dense_places: Ints,
    uppers: Floats,
    pivots: Floats,
    all_vectors: Floats,
    all_anchors: Floats,
    figures: np.ndarray,
    moves: Floats,
) -> None:
    """Find where the `auto` prior centres the variables, and how it scales the features.

    As a rule both come from sums that forget nothing. Otherwise the scale of an idle feature would shrink to 0, and its
    weight's prior would widen without end. But a scale is stale if it rests on forgotten values, such as one wild one,
    and would hold at 0 a weight that the recent events speak of. The feature is then standardised by the recent events.
    A value that has stretched a variable's scale has moved its mean too, so the centre moves, and both scales with it.
    """
    last = columns.shape[1] - 1
    for key in range(len(sums)):
        vectors, anchors, stale = all_vectors[key], all_anchors[key], False
        for step in range(4 if faded else 1):  # The lifetime scales, the recent ones, and both again if any is stale
            source, least = (sums, faded) if step % 2 else (lifetime, 0.0)
            centres = _RECENT_CENTRES if step == 1 else CENTRES
            if step < 2:
                _centre(source, key, least, centred, anchors, centres)
            set_identity(moves)
            _shift(moves, anchors, ORIGINS, centres, steps, dense_places)
            _standardise(source, key, least, moves, columns, intercept, vectors[_SCALES + step % 2])
            if step != 1:
                continue
            for j in range(1, last):
                stale |= vectors[_SCALES, j] > _STALE_RATIO * vectors[_RECENT, j]
            if stale:
                _mark_in_use(uppers[key], pivots[key : key + 1], figures[key].weight, columns, holds, vectors)
                stale = False
                for j in range(1, last):
                    stale |= _is_stale(vectors, j)
                    for variable in range(holds.shape[1] if _is_stale(vectors, j) else 0):
                        if holds[columns[0, j], variable]:
                            put(anchors, CENTRES, variable, entry(anchors, _RECENT_CENTRES, variable))
            if not stale:
                break
        for j in range(1, last if stale else 0):
            if _is_stale(vectors, j) and vectors[_RECENT, j] > 0:
                vectors[_SCALES, j] = vectors[_RECENT, j]


@kernel
def choose_penalties(
    uppers: Floats,
    pivots: Floats,
    vectors: Floats,
    anchors: Floats,
    figures: np.ndarray,
    intercept: bool,
    steps: Ints,
    places: Ints,
    moved: Floats,
    problem: Floats,
    search: Floats,
) -> None:
    """Put N(0, σ²/λ) on each standardised feature, with the λ that maximises log evidence + log(√λ / (1 + λ)).

    Without its first row, U describes the centred data. If they say nothing about λ it is 1, the hyperprior's mode.
    """
    last = len(moved) - 1
    for key in range(len(uppers)):
        own, scales = figures[key], vectors[key, _SCALES]
        pivots[key, 0, last] += own.doubt
        for i in range(last + 1):
            for j in range(last + 1):
                put(moved, i, j, entry(uppers[key], i, j))
            for j in range(problem.shape[2]):
                problem[i, 0, j] = 0.0
        _shift(moved[1:], anchors[key], ORIGINS, CENTRES, steps, places)
        rows, columns, varied = 0, 0, pivots[key, 0, last] != 0
        for i in range(1, last):
            if pivots[key, 0, i] > 0:
                root, columns = np.sqrt(pivots[key, 0, i]), 0
                problem[rows, 0, 0] = root * moved[i, 0, last]
                varied |= problem[rows, 0, 0] != 0
                for j in range(1, last):
                    if scales[j] > 0:
                        columns += 1
                        problem[rows, 0, columns] = root * moved[i, 0, j] / scales[j]
                rows += 1
        df, own.shrinkage = own.weight - 1 if intercept else own.weight, 1.0
        if own.constant and intercept:
            # A constant outcome leaves the evidence silent on λ, yet it speaks against any effect. Were λ to stay at 1,
            # each feature would add as much doubt as the intercept, and a bandit would try a dead arm for longer.
            own.shrinkage = max(own.weight**2, 1.0)
        elif df > 0 and columns and varied:
            own.shrinkage = best_shrinkage(problem[: max(rows, columns) + 2], pivots[key, 0, last], df, search)
        for j in range(1, last):
            vectors[key, PENALTIES, j] = own.shrinkage * scales[j] ** 2


@kernel
def add_prior(
    uppers: Floats,
    all_pivots: Floats,
    all_vectors: Floats,
    anchors: Floats,
    mean: float,
    steps: Ints,
    places: Ints,
    prior_rows: Floats,
    rows: Floats,
    weights: Floats,
) -> None:
    """Add the event "this term alone gave the prior mean" for each term, about the centres, weighted by its penalty.

    A feature without a penalty has been constant, and the rounding of the others' events must not determine it.
    """
    last = len(rows) - 1
    for key in range(len(uppers)):
        vectors = all_vectors[key]
        set_identity(rows)
        for j in range(last + 1):
            rows[j, 0, last] = mean
            put(weights, 0, j, (vectors[PENALTIES, j], 0.0))
            free = j < last and vectors[PENALTIES, j] == 0
            vectors[_FLOORS, j] = (DEPENDENT * vectors[EXTENTS, j]) ** 2 if free else 0.0
        _shift(rows, anchors[key], CENTRES, ORIGINS, steps, places)
        for i in range(prior_rows.shape[1]):
            for j in range(last + 1):
                put(prior_rows[key], i, j, entry(rows, i, j))
        rotate(uppers[key], all_pivots[key : key + 1], rows, weights, vectors[_FLOORS])


@kernel
def check_digits(
    lifetime: Floats,
    counts: Ints,
    origins: Floats,
    linear: Ints,
    monomials: Ints,
    uppers: Floats,
    pivots: Floats,
    vectors: Floats,
    figures: np.ndarray,
    rows: Floats,
) -> None:
    """Find how many digits the features and the noise keep, and the size of the smallest variable."""
    last = len(rows) - 1
    for key in range(len(uppers)):
        own, shares = figures[key], vectors[key, _DIGITS]
        most = fill_digits(uppers[key], pivots[key : key + 1], vectors[key, SIZES], counts[key], rows, shares)
        least = np.inf
        for j in range(last):
            if monomials[j] > 0:
                least = min(least, shares[j])
        own.digits, own.noise_digits = most + np.log10(least), most + np.log10(shares[last])
        own.residual, own.smallest = pivots[key, 0, last], smallest_size(lifetime, origins, key, linear)


@kernel
def log_determinants(pivots: Floats, vectors: Floats, found: Floats) -> None:
    """Give the log of the product of each key's penalties over that of its pivots, leaving out what is 0 or pinned."""
    for key in range(len(found)):
        found[key] = 0.0
        for j in range(pivots.shape[2] - 1):
            if vectors[key, PENALTIES, j] > 0:
                found[key] += np.log(vectors[key, PENALTIES, j])
            if 0 < pivots[key, 0, j] < np.inf:
                found[key] -= np.log(pivots[key, 0, j])


@kernel
def fill_points(
    values: Floats,
    keys: Ints,
    chosen: Ints,
    origins: Floats,
    recipe: Ints,
    columns: Ints,
    products: Floats,
    rows: Floats,
) -> None:
    """Give a row z for each column of `values`. `chosen` holds its block for each owner of columns."""
    for point in range(len(keys)):
        expand(values, point, origins, keys[point], recipe, products, 0)
        for j in range(columns.shape[1]):
            present = chosen[columns[2, j], point] == columns[1, j]
            put(rows, point, j, entry(products, 0, columns[0, j]) if present else (0.0, 0.0))


@kernel
def fill_terms(anchors: Floats, of_terms: Ints, steps: Ints, places: Ints, rows: Floats) -> None:
    """Give for each key and term the row z whose prediction is that term's coefficient."""
    count = len(of_terms)
    for key in range(len(anchors)):
        own = rows[key * count : (key + 1) * count]
        for term in range(count):
            for j in range(rows.shape[2]):
                put(own, term, j, (1.0 if j == of_terms[term] else 0.0, 0.0))
        _shift(own, anchors[key], ZERO, ORIGINS, steps, places)


@kernel
def project(
    uppers: Floats, pivots: Floats, vectors: Floats, keys: Ints, each: int, rows: Floats, found: Floats
) -> None:
    """Turn rows z into y = z·U⁻¹, `each` at a time for their own one of `keys`.

    `found` gets rows of the means, their low parts and the leverages. A leverage is NaN if what reaches a direction
    that neither the data nor the prior fix is more than rounding from the columns before it.
    """
    last = rows.shape[2] - 1
    for item in range(len(keys)):
        key = keys[item]
        solve(uppers[key], rows[item * each : (item + 1) * each])
        for row in range(item * each, (item + 1) * each):
            leverage, reach = 0.0, 0.0
            for j in range(last):
                y, extent = abs(rows[row, 0, j]), vectors[key, EXTENTS, j]
                if extent > 0:
                    reach = max(reach, y / extent)
                if pivots[key, 0, j] != 0:
                    leverage += y * y / pivots[key, 0, j]
                elif not y <= _ESTIMABLE * reach * extent:
                    leverage = np.nan
            found[0, row], found[1, row], found[2, row] = 0.0 - rows[row, 0, last], 0.0 - rows[row, 1, last], leverage


@kernel
def add_in_turn(
    uppers: Floats,
    all_pivots: Floats,
    vectors: Floats,
    prior_rows: Floats,
    totals: Floats,
    all_squares: Floats,
    keys: Ints,
    rows: Floats,
    weights: Floats,
    fades: Floats,
    slack: float,
    met: Floats,
    z: Floats,
    weight: Floats,
) -> None:
    """Add `rows` to the factors of their `keys`. Before each, its key's earlier weights are multiplied by its fade.

    `totals` holds each key's weight, and the share of its prior that has not faded. What the prior has lost is added
    again whenever it is more than `slack`. A zero pivot stays zero unless it is more than rounding beside `squares`.

    With y = z·U⁻¹, `met` gets what each row met: its leverage, which is infinite if it fills a zero pivot; its error
    y[last]; the residual D[last]; the weight of all earlier rows; and the rank. Last comes the least share that any
    pivot then has of its column's squares.
    """
    size = rows.shape[2]
    for row in range(len(rows)):
        key, fade = keys[row], fades[row]
        upper, pivots, squares = uppers[key], all_pivots[key : key + 1], all_squares[key]
        before, floors, penalties = vectors[key, _DIGITS], vectors[key, _FLOORS], vectors[key, PENALTIES]
        if fade != 1:
            totals[key, 0], totals[key, 1] = totals[key, 0] * fade, totals[key, 1] * fade
            for j in range(size):
                if pivots[0, 0, j] < np.inf:
                    put(pivots, 0, j, multiply(entry(pivots, 0, j), (fade, 0.0)))
        if 1 - totals[key, 1] > slack:
            for j in range(size):
                floors[j] = DEPENDENT**2 * squares[j] * fade if j < size - 1 and not penalties[j] else 0.0
                put(weight, 0, j, (penalties[j] * (1 - totals[key, 1]), 0.0))
                for other in range(size):
                    put(z, j, other, entry(prior_rows[key], j, other))
            rotate(upper, pivots, z, weight, floors)
            totals[key, 1] = 1.0

        for j in range(size):
            put(z, 0, j, entry(rows, row, j))
            squares[j] = squares[j] * fade + weights[row] * rows[row, 0, j] ** 2
            before[j], floors[j] = pivots[0, 0, j], DEPENDENT**2 * squares[j]
        put(weight, 0, 0, (weights[row], 0.0))
        rotate(upper, pivots, z[:1], weight, floors)
        leverage, rank, share = 0.0, 0, pivots[0, 0, size - 1] / squares[size - 1]
        for j in range(size - 1):
            share = min(share, pivots[0, 0, j] / squares[j])
            if before[j] > 0:
                leverage += z[0, 0, j] ** 2 / before[j]
                rank += 1
            elif pivots[0, 0, j] > 0:
                leverage = np.inf
        met[0, row], met[1, row], met[2, row] = leverage, z[0, 0, size - 1], before[size - 1]
        met[3, row], met[4, row], met[5, row] = totals[key, 0], rank, share
        totals[key, 0] += weights[row]
