"""Running totals of scores, for consecutive periods, in constant memory."""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
from pydantic import BaseModel

from streamlearn.numerics import Floats, Ints, Mask

LEVELS = (0.5, 0.8, 0.9, 0.95, 0.99)

_RARE = [0.001, 0.003, 0.01, 0.03]  # Click rates are small, so the classes of probability are finer toward the ends.
_CLASSES = np.array([*_RARE, *np.arange(1, 10) / 10, *(1 - np.array(_RARE[::-1]))])
_MOST_PERIODS = 16
_SHORTEST_PERIOD = 25


@dataclass(frozen=True)
class Scored:
    """How some predictions fared, with one entry an event. What does not apply to a family is None."""

    positions: Ints
    weights: Floats
    log_density: Floats
    squared_error: Floats | None = None
    sign: Floats | None = None  # Of the outcome
    cdf: Floats | None = None
    below: Floats | None = None  # P(less than the outcome), where outcomes are counts
    bets: Floats | None = None  # Rows of (trials, hits expected, hits, the variance of hits, summed Brier score)

    def __getitem__(self, rows: slice | Mask) -> "Scored":
        return replace(self, **{name: values[rows] for name, values in vars(self).items() if values is not None})


class Calibration(BaseModel, frozen=True, defer_build=True):
    """Of `n` trials or events, the share `observed` went as the model said that the share `expected` would."""

    expected: float
    observed: float
    n: float


class Scores(BaseModel, frozen=True, defer_build=True):
    """Weighted means over `n` events. `coverage` is the share of outcomes inside their predictive interval.

    The interval of a count holds more than its level, since it ends at whole numbers: `calibrated_coverage` takes
    that out. `calibration` is of central intervals, or of probabilities where there is a Brier score.
    """

    n: int
    log_density: float | None
    rmse: float | None
    brier: float | None
    coverage: float | None
    calibrated_coverage: float | None
    calibration: list[Calibration]


class Period(Scores, frozen=True):
    """The scores of the events from position `first` to `last`."""

    first: int
    last: int


class ScoreSums(dict[str, Floats]):
    """Sums by name, which add up. "placed" is the weight of the events whose cdf is known."""

    def __add__(self, other: "ScoreSums") -> "ScoreSums":
        return ScoreSums(self | other | {name: self[name] + other[name] for name in self.keys() & other.keys()})

    def mean(self, name: str, over: str = "weight") -> float | None:
        known = name in self and self[over] > 0 and np.isfinite(self[name])
        return float(self[name] / self[over]) if known else None

    def scores(self) -> Scores:
        if "chances" in self:
            rows = [(expected / n, hits / n, n) for n, expected, hits, _ in self["chances"].T if n]
        elif n := self.get("placed"):
            rows = [(level, inside / n, n) for level, inside in zip(LEVELS, self["inside"], strict=True)]
        else:
            rows = []
        error = self.mean("squared_error")
        return Scores(
            n=int(self.get("n", 0)),
            log_density=self.mean("log_density"),
            rmse=error and error**0.5,
            brier=self.mean("brier", over="trials"),
            coverage=self.mean("covered", over="placed"),
            calibrated_coverage=self.mean("calibrated", over="placed"),
            calibration=[Calibration(expected=expected, observed=observed, n=n) for expected, observed, n in rows],
        )


class Scorecard:
    """Periods hold equally many events, but for the last. When they grow too many, neighbours are joined."""

    def __init__(self, level: float) -> None:
        self._level, self._length, self._count = level, _SHORTEST_PERIOD, 0
        self._periods: list[tuple[int, int, ScoreSums]] = []

    def add(self, scored: Scored) -> None:
        size = len(scored.positions)
        while self._count + size > self._length * _MOST_PERIODS:
            self._periods = [_joined(self._periods[i : i + 2]) for i in range(0, len(self._periods), 2)]
            self._length *= 2
        for start, stop in pairwise(sorted({0, *range(-self._count % self._length, size, self._length), size})):
            part = scored[start:stop]
            period = int(part.positions[0]), int(part.positions[-1]), _totals(part, self._level)
            self._periods.append(_joined([self._periods.pop(), period]) if self._count % self._length else period)
            self._count += stop - start

    def totals(self) -> ScoreSums:
        return sum((totals for _, _, totals in self._periods), ScoreSums())

    def periods(self) -> list[tuple[int, int, ScoreSums]]:
        """A last period of less than half the length joins the one before it."""
        short = 0 < self._count % self._length < self._length / 2
        return [*self._periods[:-2], _joined(self._periods[-2:])] if short else self._periods


def _joined(periods: list[tuple[int, int, ScoreSums]]) -> tuple[int, int, ScoreSums]:
    return periods[0][0], periods[-1][1], sum((totals for _, _, totals in periods), ScoreSums())


def _totals(scored: Scored, level: float) -> ScoreSums:
    weights, cdf, below = scored.weights, scored.cdf, scored.below
    means = {"log_density": scored.log_density, "squared_error": scored.squared_error, "sign": scored.sign}
    totals = ScoreSums(n=np.array(len(weights)), weight=weights.sum())
    if cdf is not None:
        tail, known = (1 - level) / 2, np.where(np.isnan(cdf), 0, weights)
        totals["placed"], totals["placed_squared"] = known.sum(), (known**2).sum()
        totals["covered"] = (known * ((cdf >= tail) & ((cdf if below is None else below) < 1 - tail))).sum()
        totals["calibrated"] = (known * _inside(below, cdf, level)).sum()
        totals["inside"] = np.array([(known * _inside(below, cdf, each)).sum() for each in LEVELS])
    if scored.bets is not None:
        trials, expected, hits, variance, brier = weights * scored.bets.T
        totals["trials"], totals["brier"] = trials.sum(), brier.sum()
        sums = np.array([trials, expected, hits, weights * variance]).compress(~np.isnan(expected), axis=1)
        classes = np.searchsorted(_CLASSES, sums[1] / sums[0])
        totals["chances"] = np.array([np.bincount(classes, values, len(_CLASSES) + 1) for values in sums], float)
    return totals + ScoreSums({name: (weights * values).sum() for name, values in means.items() if values is not None})


def _inside(below: Floats | None, cdf: Floats, level: float) -> Floats:
    """Give how much of an outcome's step in the cdf lies in the central `level` (Czado and others).

    >>> _inside(np.array([0.0, 0.5]), np.array([0.5, 0.625]), level=0.5).tolist()
    [0.5, 1.0]
    """
    inside = (np.abs(cdf - 0.5) <= level / 2).astype(np.float64)
    if below is not None:
        top, bottom = (np.clip(end, 0.5 - level / 2, 0.5 + level / 2) for end in (cdf, below))
        np.divide(top - bottom, cdf - below, out=inside, where=cdf > below)
    return inside
