"""A Shiryaev–Roberts statistic for a shift in the mean of each of many series. docs/changes.md gives the method.

An observation is a value and a size, such as clicks and views, and a series' mean is Σ value / Σ size. A *segment* is
the part of a series since its last change. A *boundary* holds the running sums after so many observations. The boundary
after k·2ʲ of them, for an odd k, lies in a ring for its j, so each observation writes one, and they thin out with age.
"""

from math import exp, log, log1p, sqrt
from typing import Any

import numpy as np

from streamlearn.numerics import Floats, Ints
from streamlearn.numerics.jit import called, inline, kernel

RING, RINGS = 16, 44  # Together the rings hold each of the last 2 × RING boundaries.
RECENT = 32  # So many observations are kept as they came.

SERIES = np.dtype(
    [
        *((name, "i8") for name in ("count", "start", "earliest")),  # No change lies before the `earliest` boundary.
        *((name, "f8") for name in ("size", "shown")),  # These are sums since the first observation.
        ("size_before", "f8"),  # This is the size before the segment, over which all the others run.
        ("origin", "f8"),
        ("total", "f8"),  # Σ (winsorised value − origin × size)
        ("size_squares", "f8"),
        *((name, "f8") for name in ("squares", "cubes", "steps", "late_steps", "last")),  # Of winsorised residuals
        *((name, "f8") for name in ("wide_squares", "wide_magnitudes")),  # Of residuals that are winsorised less
        ("last_cut", "f8"),  # What winsorising took from the last residual
        ("is_near", "i8"),  # Whether the last test came anywhere near an alarm
        ("far", "i8"),  # So many residuals in a row have been past twice the limit, on one side.
        ("values", "f8", RECENT),
        ("sizes", "f8", RECENT),
    ]
)
BOUNDARY = np.dtype([("position", "i8"), *((name, "f8") for name in ("time", "size", "shown", "total", "squares"))])
CANDIDATE = np.dtype([("count", "i8"), ("slot", "i8"), ("width", "f8"), ("deviance", "f8"), ("inflation", "f8")])

# These count a segment's observations. It is tested once in a stride and at extreme values; and while it is young, at
# every observation after a test that reached the `_NEAR` share of the threshold.
_SHORTEST, _WARM_UP, _YOUNG, _STRIDE = 4, 20, 256, 8
_NEAR = 1e-3
_REACH = 4  # A test looks at so many boundaries for each doubling of their age.
_LIMIT, _WIDE, _FAR_RUN = 2.1, 3.0, 6
_LATE = 32  # `late_steps` is a mean over about so many observations.
_NEGLIGIBLE = 6.0  # A boundary whose squared score is lower adds next to nothing.
_PRIOR = (1.0, 0.25), (1 / 16, 0.55), (1 / 256, 0.2)  # Each g of a shift N(0, gσ²), with its probability

# The rest were chosen in simulations, for the false alarms that tests/stress/changes.py measures.
_THRESHOLD, _LONG = 28.0, 20_000.0
_SKEW_DOUBT, _CORRELATION_BIAS, _CORRELATION_DOUBT = 20.0, 2.0, 6.0
_LEAST_CORRELATION, _WANDERING_MARGIN = -0.15, 5.0
_MOST_DEVIANCE, _MOST_LATER_DEVIANCE, _NOISE_ALLOWED = 1.2, 7.0, 1.5


@inline
def _ring_of(count: int) -> int:
    ring = 0
    while not count >> ring & 1:
        ring += 1
    return ring


@inline
def _slot_of(pages: Any, count: int) -> int:
    """Give the slot of a key's boundary after `count` observations. `pages` has the first slot of each ring."""
    ring = _ring_of(count)
    return pages[ring] + (count >> ring + 1) % RING  # type: ignore[no-any-return]


@inline
def _limit(series: Any) -> float:
    """Give the size at which residuals are cut: 2.6 sd of Gaussian ones, yet never less than a rare 1 among 0s."""
    return _LIMIT * series.wide_squares / series.wide_magnitudes if series.wide_magnitudes else np.inf


@inline
def _add(series: Any, value: float, size: float, earlier: float, limit: float) -> bool:
    """Add an observation to a segment whose size is `earlier`, and tell whether it was extreme."""
    mean = series.total / earlier if earlier else 0.0
    found: float = value - series.origin * size - mean * size
    residual, wide = min(max(found, -limit), limit), min(abs(found), _WIDE * limit)
    square = residual * residual * earlier / (earlier + size)
    series.total += residual + mean * size
    series.size_squares += size * size
    series.squares += square
    series.cubes += square * residual
    step = (residual - series.last) ** 2
    series.steps += step
    series.late_steps += (step - series.late_steps) / _LATE
    series.last = residual
    cut = found - residual
    if cut * series.last_cut <= 0:  # A run of extremes on one side may be a jump, which must not widen the limit.
        series.wide_squares += wide * wide
        series.wide_magnitudes += wide
    series.far = (series.far if cut * series.last_cut > 0 else 0) + 1 if abs(cut) > limit else 0
    series.last_cut = cut
    return abs(found) > limit


@called
def _median(series: Any, first: int) -> float:
    """Give the median mean of the recent observations after the `first` so many."""
    median = np.inf
    for one in range(first, series.count):
        own, below = series.values[one % RECENT] / series.sizes[one % RECENT], 0
        for other in range(first, series.count):
            below += series.values[other % RECENT] / series.sizes[other % RECENT] <= own
        if 2 * below >= series.count - first:
            median = min(median, own)
    return median


@called
def _warm_up(series: Any, pages: Any, boundaries: Any) -> None:
    """Sum the first observations of a segment. One wild value among them must not set the scale for good."""
    series.origin = _median(series, series.start)
    largest = second = earlier = 0.0
    for count in range(series.start, series.count):
        distance = abs(series.values[count % RECENT] - series.origin * series.sizes[count % RECENT])
        largest, second = max(largest, distance), max(second, min(largest, distance))
    series.total = series.size_squares = series.squares = series.cubes = series.steps = series.last = 0.0
    series.late_steps = series.last_cut = series.wide_squares = series.wide_magnitudes = 0.0
    for count in range(series.start, series.count):
        if count > series.start:
            boundary = boundaries[_slot_of(pages, count)]
            boundary.total, boundary.squares = series.total, series.squares
        _add(series, series.values[count % RECENT], series.sizes[count % RECENT], earlier, 2 * second)
        earlier += series.sizes[count % RECENT]


@inline
def _tilted(rise: float) -> float:
    """Give a Poisson deviance over its Gaussian approximation, for a count that is 1 + `rise` times its expectation."""
    rise = max(rise, -0.9)
    return 2 * ((1 + rise) * log1p(rise) - rise) / (rise * rise) if abs(rise) > 0.01 else 1 - rise / 3


@inline
def _split(series: Any, boundary: Any) -> tuple[float, float, float]:
    """Give the sizes on each side of a boundary, and by how much the later side's total exceeds its share."""
    left, right = boundary.size - series.size_before, series.size - boundary.size
    return left, right, (left * (series.total - boundary.total) - right * boundary.total) / (left + right)


@inline
def _most_deviance(series: Any, events: float, explained: float) -> float:
    """Bound the deviance in a young segment, whose noise is not yet well known.

    A run of 0s and 1s may split perfectly by chance, so each observation has only so much to say. Correlated values may
    wander as far as a shift would take them. Against an AR(1) process, a shift that lowers the correlation from ρ₀ to
    ρ₁ has the deviance n log((1 + ρ₀) / (1 + ρ₁)), which may be passed only by a margin.
    """
    age = series.count - series.start
    if age >= _YOUNG:
        return np.inf
    roughness = series.steps / (2 * series.squares)
    overall, within = 1 - roughness, 1 - roughness / (1 - explained)
    most: float = _MOST_DEVIANCE * age
    if within < -1:  # No correlation is so low. The shift was one sharp step, which wandering does not take.
        return most
    ratio = (1 + max(overall, _LEAST_CORRELATION)) / (1 + max(within, _LEAST_CORRELATION))
    return min(most, events * log(ratio) + _WANDERING_MARGIN)


@called
def _evidence(series: Any, boundary: Any) -> tuple[float, float, float, float]:
    """Give the deviance of a shift at a boundary, its inflation, the most that it counts for, and the precision."""
    left, right, excess = _split(series, boundary)
    whole = left + right
    shift, own_squares = excess * whole / (left * right), series.squares - boundary.squares
    variance, events = series.squares / whole, whole * whole / series.size_squares
    explained = min(excess * shift / (variance * events), 1.0)

    # The Gaussian deviance is −n log(1 − R²). Skewed values, such as rare 1s, get the tails of a Poisson count.
    rise = series.cubes / series.squares * events / (events + _SKEW_DOUBT) * excess / variance
    skewed = min(explained * (left * _tilted(rise / right) + right * _tilted(-rise / left)) / whole, 1 - 1e-9)
    deviance = -max(events - 2, 0.0) * log1p(-skewed)

    # However large they are, a few values do not make a change. The shorter side's difference rests on (Σr)² / Σr² of
    # them, and each says no more than its chance of having fallen on that side allows.
    most_each = 2 * (1 + log(whole / min(left, right)))
    if right < left:
        deviance = min(deviance, min(most_each, _MOST_LATER_DEVIANCE) * (shift * right) ** 2 / own_squares)
    else:
        early_squares = boundary.squares + shift * shift * left * right / events
        deviance = min(deviance, most_each * (shift * left) ** 2 / early_squares)

    # A lag-one correlation ρ within the sides multiplies the variance of a mean by (1 + ρ) / (1 − ρ).
    correlation = 1 - series.steps / (2 * series.squares * (1 - explained)) + _CORRELATION_BIAS / events
    correlation = min(max(correlation, 0.0), 1 - 1 / events)
    inflation = ((1 + correlation) / (1 - correlation)) ** (1 + _CORRELATION_DOUBT / sqrt(events))

    # The later side is judged by its own noise, if that is much greater than its mean accounts for.
    noise = (own_squares / right - shift * shift * whole / events) / variance
    if right * events < 2 * _LATE * whole:
        noise = max(noise, series.late_steps * events / series.steps)
    inflation *= max(noise / (_NOISE_ALLOWED * (1 + max(rise / right, 0.0))), 1.0)
    return deviance, inflation, _most_deviance(series, events, explained), events * left * right / (whole * whole)


@inline
def _earlier(count: int, now: int, step: int, reach: int) -> tuple[int, int]:
    """Give the boundary before the one at `count`, and their distance, which doubles as the age does."""
    if now - count >= (2 * reach - 1) * step and not count % (2 * step):
        step *= 2
    return count - step, step


@called
def _statistic(series: Any, pages: Any, boundaries: Any) -> float:
    """Sum the Bayes factors for a shift after each observation. A boundary stands for those since the one before."""
    if series.far >= _FAR_RUN:  # This is a jump, however few the observations before it.
        return np.inf
    total, count, step = 0.0, series.count - 1, 1
    reach = RING if series.count - series.start < 4 * RING else _REACH  # In a short segment, being one off costs much.
    while count >= series.earliest and series.squares > 0:
        boundary = boundaries[_slot_of(pages, count)]
        left, right, excess = _split(series, boundary)
        if (excess * (left + right)) ** 2 > _NEGLIGIBLE * left * right * series.squares and left * right > 0:
            deviance, inflation, most, precision = _evidence(series, boundary)
            deviance = min(deviance / inflation, most)
            for g, weight in _PRIOR:
                kept = 1 / (1 + g * precision / inflation)
                total += weight * step * sqrt(kept) * exp(deviance * (1 - kept) / 2)
        count, step = _earlier(count, series.count, step, reach)
    return total


@kernel
def scan(
    all_series: Any,
    all_pages: Any,
    boundaries: Any,
    used: Ints,
    statistics: Floats,
    rows: Ints,
    ranks: Ints,
    positions: Ints,
    times: Floats,
    sizes: Floats,
    values: Floats,
    shown: Floats,
    first: int,
) -> int:
    """Add observations from the `first` on, until one raises an alarm. Give its index, or else their number.

    A key has a series for each term, and an alarm leaves each one's statistic in `statistics`. `ranks` counts the
    observations of all keys, with which the threshold rises. `used` counts the slots that rings have taken.
    """
    terms = len(statistics)
    for event in range(first, len(rows)):
        pages, size, count = all_pages[rows[event]], sizes[event], all_series[rows[event], 0].count
        if count and not count & (count - 1):
            pages[_ring_of(count)] = used[0]
            used[0] += RING
        is_due, age = False, count - all_series[rows[event], 0].start
        for term in range(terms):
            series, value = all_series[rows[event], term], values[term, event]
            if count:
                boundary = boundaries[_slot_of(pages, count), term]
                boundary.position, boundary.time = positions[event], times[event]
                boundary.size, boundary.shown = series.size, series.shown
                boundary.total, boundary.squares = series.total, series.squares
            series.values[count % RECENT], series.sizes[count % RECENT] = value, size
            earlier = series.size - series.size_before
            series.count += 1
            series.size += size
            series.shown += shown[term, event]
            if age >= _WARM_UP:
                limit = _limit(series) * (sqrt(size * age / earlier) if size * age > earlier else 1.0)
                is_due |= _add(series, value, size, earlier, limit) or not (age - _WARM_UP) % _STRIDE
                is_due |= age < _YOUNG and series.is_near != 0
            elif age == _WARM_UP - 1:
                series.earliest = max(series.earliest, series.start + _SHORTEST)
                _warm_up(series, pages, boundaries[:, term])
        if is_due:
            total = 0.0
            for term in range(terms):
                statistics[term] = _statistic(all_series[rows[event], term], pages, boundaries[:, term])
                total += statistics[term]
            threshold = terms * _THRESHOLD * sqrt(ranks[event] * (ranks[event] + _LONG))
            threshold *= 2 - count / ranks[event]  # Many short series raise more false alarms than one long one.
            if total > threshold:
                return event
            all_series[rows[event], 0].is_near = total > _NEAR * threshold
    return len(rows)


@kernel
def weigh(all_series: Any, row: int, term: int, pages: Any, boundaries: Any, candidates: Any) -> int:
    """Write the evidence for a shift at each boundary that is kept, the latest first, and give their number."""
    series, found = all_series[row, term], 0
    count, step = series.count - 1, 1
    while count >= series.earliest:
        candidate = candidates[found]
        candidate.count, candidate.slot, candidate.width = count, _slot_of(pages, count), step
        candidate.deviance, candidate.inflation, _, _ = _evidence(series, boundaries[candidate.slot, term])
        count, step = _earlier(count, series.count, step, RING)
        found += 1
    return found


@kernel
def restart(all_series: Any, row: int, pages: Any, boundaries: Any, start: int) -> None:
    """Begin a key's next segments at the boundary after `start` observations.

    Recent observations are summed anew, since they may have been winsorised to the old level. Of older ones, the total
    and the squares are known, and the other sums are taken to be in proportion.
    """
    for term in range(all_series.shape[1]):
        series, boundary = all_series[row, term], boundaries[_slot_of(pages, start), term]
        whole, right, age = series.size - series.size_before, series.size - boundary.size, series.count - start
        series.start, series.earliest, series.size_before = start, series.count, boundary.size
        series.far = 0
        if age > RECENT:
            shift = (series.total - boundary.total) / right - series.total / whole
            squares = series.squares - boundary.squares
            squares = max(squares - shift * shift * right * right / age, squares / 4)
            share = squares / series.squares if series.squares else 0.0
            series.total -= boundary.total
            series.size_squares = right * right / age
            series.squares, series.cubes, series.steps = squares, series.cubes * share, series.steps * share
            series.wide_squares *= share
            series.wide_magnitudes *= share
        elif age >= _WARM_UP:
            _warm_up(series, pages, boundaries[:, term])
