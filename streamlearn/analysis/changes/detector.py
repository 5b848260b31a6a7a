"""Notices shifts in the means of many series, in one pass and with constant work for each observation."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, cast

import numpy as np

from streamlearn.analysis.changes import kernel
from streamlearn.errors import LimitError
from streamlearn.limits import settings
from streamlearn.numerics import Floats, Ints

_PREFERENCE = 0.5  # An earlier term is the one that shifted if it has this share of the strongest one's log evidence.
_JUMP = 2.0  # In standard deviations
_LASTING, _LASTING_ERRORS = 0.4, 3.0  # A shift has lasted if this share of it is left, or so many standard errors.
_CAUTION = 1.25  # The two levels are estimates, so the evidence for a place is divided by this.
_LEAST_VARIANCE = 0.01  # A level without noise is taken to have this share of the other's variance.


class Observations(NamedTuple):
    """Observations in order, along the last axis. A series' mean is Σ value / Σ size, and every size is positive."""

    rows: Ints  # Each one's key
    ranks: Ints  # How many observations of all keys came before it
    positions: Ints
    times: Floats
    sizes: Floats
    values: Floats  # A row for each term
    shown: Floats  # Likewise, but in the units in which the means are reported


class Totals(NamedTuple):
    """The sums over a key's observations up to some place."""

    size: float
    shown: Floats  # For each term

    def mean_since(self, earlier: "Totals", term: int) -> float:
        return float((self.shown[term] - earlier.shown[term]) / (self.size - earlier.size))


class Level(NamedTuple):
    """The mean of some winsorised values, their variance for a size of 1, and their total size."""

    mean: float
    variance: float
    size: float


class Place(NamedTuple):
    """Where a shift lies. `position` and `time` are those of the first observation after it."""

    position: int
    time: float
    interval: tuple[int, int]
    totals: Totals  # Of all observations before it
    boundary: int  # The number of those


@dataclass(frozen=True)
class Shift:
    """A shift in one term of a key, with the boundaries at which it may lie, the latest first."""

    row: int
    term: int
    noticed_at: int
    totals: Totals  # Of all observations up to the alarm
    before: Level
    after: Level
    candidates: Any
    boundaries: Any  # A column for each term
    excesses: Floats  # The sum of the later values beyond the mean `before`, for each boundary
    sizes: Floats  # The size of those
    inflation: float  # Correlation makes the evidence seem so many times stronger than it is.

    def has_lasted(self, later: Level) -> bool:
        """Tell whether the `later` level, which holds all observations since the shift, still differs as they did.

        An alarm often comes with a run of luck, so a small share may be left even of a true shift.
        """
        before, after = self.before, self.after
        shift, left = after.mean - before.mean, later.mean - before.mean
        if left / shift > _LASTING:
            return True
        rest = later.size - after.size
        if rest <= 0:
            return False
        since_alarm = (left * later.size - shift * after.size) / rest
        error = np.sqrt(self.inflation * (later.variance / rest + before.variance / before.size))
        return bool(since_alarm * np.sign(shift) > _LASTING_ERRORS * error)

    def settled(self, later: Level | None) -> "Shift":
        """Give this shift with the level that later observations have shown, unless it has not lasted."""
        return replace(self, after=later) if later and self.has_lasted(later) else self

    def place(self, level: float) -> Place:
        """Give the likeliest place and a credible interval, under a flat prior.

        The likelihood is that of an exponential family whose variance runs in a line from one level to the other.
        It is exact for Gaussian values and for Poisson counts.
        """
        shift = self.after.mean - self.before.mean
        most = max(self.before.variance, self.after.variance, (_LEAST_VARIANCE * shift) ** 2)
        first, last = (max(each.variance, most * _LEAST_VARIANCE) for each in (self.before, self.after))
        ratio = last / first if abs(last / first - 1) > 1e-6 else 1 + 1e-6
        spread = (ratio - 1) / np.log(ratio)
        divide = shift * (spread - 1) / (ratio - 1)  # A value beyond this speaks for the later level.
        logs = (self.excesses - divide * self.sizes) * shift / (spread * first * self.inflation)
        if min(self.before.mean, self.after.mean) > 0:  # Where the values scale up, a few large ones say less.
            growth = abs(np.log(self.after.mean / self.before.mean))
            logs /= np.exp(np.clip(abs(np.log(ratio)) - growth, 0, growth))
        best = int(np.argmax(logs))
        chances, tail = np.cumsum(self.candidates["width"] * np.exp(logs - logs[best])), (1 - level) / 2
        ends = np.minimum(chances.searchsorted(chances[-1] * np.array([tail, 1 - tail])), len(logs) - 1)
        if ends[0] and self.candidates["width"][ends[0]] > 1:  # It may lie anywhere up to the next boundary.
            ends[0] -= 1
        positions, at = self.boundaries["position"][[best, *ends], 0].tolist(), self.boundaries[best]
        totals, count = Totals(float(at["size"][0]), at["shown"].copy()), int(self.candidates["count"][best])
        return Place(positions[0], float(at["time"][0]), (min(positions), max(positions)), totals, count)


class Detector:
    """Each key has a series for each of some terms. When one of them shifts, all of the key's start anew.

    >>> values = np.array([[0.0, 1.0] * 50 + [20.0, 21.0] * 50])
    >>> counts, ones = np.arange(200), np.ones(200)
    >>> (shift,) = Detector(terms=1).add(Observations(counts * 0, counts, counts + 1, ones, ones, values, values))
    >>> place = shift.place(level=0.95)
    >>> place.position, place.interval
    (101, (101, 101))
    """

    def __init__(self, terms: int) -> None:
        self._max_bytes = settings().max_model_bytes
        self._series = np.zeros((0, terms), kernel.SERIES)
        self._pages = np.zeros((0, kernel.RINGS), np.int32)
        self._boundaries = np.zeros((0, terms), kernel.BOUNDARY)
        self._used, self._statistics = np.zeros(1, np.int64), np.zeros(terms)
        self._candidates = np.zeros(2 * kernel.RING * kernel.RINGS, kernel.CANDIDATE)

    def add(self, observations: Observations) -> Iterator[Shift]:
        """Yield the shifts that these observations reveal. How a series is split between calls makes no difference."""
        count, event, scan = len(observations.rows), -1, cast(Any, kernel.scan)
        if not count:
            return
        self._reserve(int(observations.rows.max()) + 1, count)
        state = self._series, self._pages, self._boundaries, self._used, self._statistics
        while (event := scan(*state, *observations, event + 1)) < count:
            row = int(observations.rows[event])
            shift = self._shift(row, int(observations.positions[event]))
            kernel.restart(self._series, row, self._pages[row], self._boundaries, shift.place(0.5).boundary)
            yield shift

    def level(self, row: int, term: int) -> Level | None:
        """Give the level of a series since its last shift, if enough observations have come to tell."""
        series = self._series[row, term]
        size = series["size"] - series["size_before"]
        is_known = series["count"] - series["start"] > kernel.RECENT
        return Level(series["origin"] + series["total"] / size, series["squares"] / size, size) if is_known else None

    def totals(self, row: int) -> Totals:
        """Give the sums over all of a key's observations so far."""
        return Totals(float(self._series["size"][row, 0]), self._series["shown"][row].copy())

    def _reserve(self, keys: int, observations: int) -> None:
        """Make room for so many keys, and for the rings that so many more observations may begin."""
        slots = int(self._used[0]) + kernel.RING * min(observations, keys * kernel.RINGS)
        terms = len(self._statistics)
        if terms * (keys * kernel.SERIES.itemsize + slots * kernel.BOUNDARY.itemsize) > self._max_bytes:
            raise LimitError(
                f"Looking for changes in {keys:,} keys would take more than the {self._max_bytes:,} bytes of "
                "STREAMLEARN_MAX_MODEL_BYTES; raise it, or give a key field a value."
            )
        for array, rows in (self._series, keys), (self._pages, keys), (self._boundaries, slots):
            if rows > len(array):  # It grows in place, which is safe since no view of it is kept.
                array.resize((rows + rows // 8, array.shape[1]), refcheck=False)

    def _shift(self, row: int, noticed_at: int) -> Shift:
        """Describe the shift behind an alarm."""
        evidence = np.log1p(self._statistics)
        term = int(np.argmax(evidence >= _PREFERENCE * evidence.max()))
        count = kernel.weigh(self._series, row, term, self._pages[row], self._boundaries, self._candidates)
        series, candidates = self._series[row, term], self._candidates[:count].copy()
        boundaries = self._boundaries[candidates["slot"]]
        best = int(np.nanargmax(candidates["deviance"]))
        at, sizes = boundaries[best, term], series["size"] - boundaries["size"][:, term]
        earlier = at["size"] - series["size_before"]
        mean = at["total"] / earlier
        before = Level(series["origin"] + mean, at["squares"] / earlier, earlier)
        excesses = series["total"] - boundaries["total"][:, term] - mean * sizes
        shift, squares = excesses[best] / sizes[best], series["squares"] - at["squares"]
        variance = squares / sizes[best] - shift**2 * sizes[best] / (series["count"] - candidates["count"][best])

        # Winsorising makes a jump look small, and its place unsure. The recent values show it whole.
        recent = candidates["count"][: kernel.RECENT] % kernel.RECENT
        own, means = series["sizes"][recent], series["values"][recent] / series["sizes"][recent] - before.mean
        jump = np.median(means[: best + 1])
        if best < len(recent) and jump**2 * own[best] > _JUMP**2 * before.variance:
            shift, variance = jump, np.mean(own[: best + 1] * (means[: best + 1] - jump) ** 2)
            excesses = np.cumsum(own * np.clip(means, min(jump, 0), max(jump, 0)))
            candidates, boundaries, sizes = (each[: len(recent)] for each in (candidates, boundaries, sizes))
        after = Level(before.mean + shift, max(variance, before.variance), sizes[best])
        inflation = _CAUTION * float(candidates["inflation"][best])
        totals = self.totals(row)
        return Shift(row, term, noticed_at, totals, before, after, candidates, boundaries, excesses, sizes, inflation)
