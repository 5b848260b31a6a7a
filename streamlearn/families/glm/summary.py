"""One key's events as a bounded number of live rows, a frozen quadratic, and the fit of both.

The kernels are in `numerics/glm.py` and `numerics/glm_rows.py`. What is done here with numpy is part of the fold too,
so it keeps to sorting, running sums and elementwise arithmetic, which give the same bits on every machine.
"""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from typing import Any, Self

import numpy as np

from streamlearn.families.layout import Layout
from streamlearn.numerics import Floats, Ints, Mask, kernels

LIVE_ROWS = 1024
_PAIRS = 256  # How many rows one round of pairing frees
_FOLD_CLOSE, _ANSWER_CLOSE = 0.02, 1e-9  # How near a fit comes to the mode: in standard errors, log λ and log θ
_ANSWER_DRIFT = 0.1  # An answer is taken from the running fit if that is within so many standard errors of a new one.
_ANSWER_AGE = 1 / 16  # Nor may its prior have faded for more than so many half-lives.
_WILD_SHIFT = 1e3  # An event that pulls its η so far leaves no useful start for a fit.
SWAY = 3.0  # Rows that move a fit by so many standard errors sway it.
_NO_MASS = 1e-6  # Of a row's gradient
_NO_ROWS = np.zeros((0, 3))


@dataclass(frozen=True)
class Shape:
    """What the summaries of one model share.

    An event is a row of numbers: its weight, its time, the layout's variables, which end with the outcome, its trials
    or exposure if the model `has_size`, and the places of its levels. Each column of a summary is a monomial of the
    layout, measured from the key's origins, and perhaps times the indicator of the level that has a place.
    """

    layout: Layout
    dense: list[int]  # The monomials that are columns by themselves, starting with any intercept
    is_count: bool
    has_size: bool

    @property
    def has_intercept(self) -> bool:
        return self.dense[:1] == [0]

    @cached_property
    def sources(self) -> Ints:
        """The monomial that each of an event's places repeats."""
        return np.array([column for block in self.layout.blocks.values() for column in block], np.int64)

    @cached_property
    def outcome_at(self) -> int:
        return 1 + len(self.layout.variables)

    @cached_property
    def places_at(self) -> int:
        return self.outcome_at + 1 + self.has_size

    @cached_property
    def width(self) -> int:
        return self.places_at + len(self.sources)

    @cached_property
    def plan(self) -> Ints:
        return np.array([self.outcome_at, self.places_at, *self.layout.recipe.ravel(), *self.sources], np.int64)


class Summary:
    """A summary has columns only for its key's own levels, in the order of their appearance in that key."""

    def __init__(self, shape: Shape, half_life: float, size: int, room: int) -> None:
        """Make an empty summary of `size` columns, with `room` for live rows."""
        self.shape, self.half_life, k = shape, half_life, kernels("glm")
        self.arrays = k.Arrays(
            np.zeros(1, k.FIGURES),
            np.zeros((room + 1, size)),  # One more row holds the prior's half success.
            np.zeros((k.TABLE_ROWS, room + 1)),
            np.zeros((size, room + 1)),
            np.zeros((k.SQUARES, size, size)),
            np.zeros((k.VECTORS, size)),
            np.zeros((k.MONOMIAL_ROWS, shape.layout.dense)),
            np.zeros(k.GRID_SIZE * shape.is_count),
        )

    @property
    def figures(self) -> Any:
        return self.arrays.figures[0]

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self.arrays)

    @cached_property
    def _clock(self) -> Floats:
        return self.arrays.figures["clock"]  # type: ignore[no-any-return]

    @cached_property
    def _drift(self) -> Floats:
        return self.arrays.figures["drift"]  # type: ignore[no-any-return]

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the views, since a copy of one would no longer follow its array."""
        return {name: value for name, value in vars(self).items() if name not in ("_clock", "_drift")}

    def copy(self) -> Self:
        other = copy(self)
        other.arrays = self.arrays._make(array.copy() for array in self.arrays)
        return other

    def trimmed(self) -> Self:
        """Give the fit without its rows, which is enough to `project` points."""
        other = copy(self)
        other.arrays = self.arrays._replace(rows=_NO_ROWS, table=_NO_ROWS, coordinates=_NO_ROWS)
        return other

    @property
    def is_trimmed(self) -> bool:
        return self.arrays.rows is _NO_ROWS

    @classmethod
    def of(cls, shape: Shape, half_life: float, events: Floats, now: float, flat: bool, room: int = 0) -> Self:
        """Give each event a row, and fit them as they weigh at `now`. With `room`, the summary can go on learning."""
        k, weighty = kernels("glm"), events[events[:, 0] > 0]
        places, sources = _first_places(shape, weighty)
        self = cls(shape, half_life, 1 + len(shape.dense) + len(places), max(room, len(events)))
        figures, vectors = self.figures, self.arrays.vectors
        vectors[k.PLACE] = [-1] * (1 + len(shape.dense)) + places
        vectors[k.SOURCE], vectors[k.MODE, 0] = [0, *shape.dense, *sources], 1.0
        figures["is_count"], figures["has_intercept"], figures["is_flat"] = shape.is_count, shape.has_intercept, flat
        figures["clock"], figures["newest"], figures["shrinkage"], figures["theta"] = now, now, 1.0, 1.0
        if len(weighty):
            self._set_origins(weighty)
        self.learn(events)
        k.fit(self.arrays, _FOLD_CLOSE if room else _ANSWER_CLOSE)
        if room and figures["live"] == LIVE_ROWS:
            self._pair()
        return self

    def _set_origins(self, events: Floats) -> None:
        """Measure each variable from its median, and limit it by its typical distance. A wild value moves neither."""
        k, shape, monomials = kernels("glm"), self.shape, self.arrays.monomials
        values, weights = events[:, 2 : shape.outcome_at + 1].T, events[:, 0]
        if shape.has_size and not shape.is_count:
            weights = weights * events[:, shape.outcome_at + 1]
        origins = monomials[k.ORIGIN, : len(values)]
        if shape.has_intercept:
            anchored = shape.layout.anchored[:-1]
            origins[anchored] = medians(values, np.ones((len(values), 1)) * weights)[anchored] + 0.0
        distances = np.abs(values - origins[:, np.newaxis])
        typical = kernels("glm_rows").LIMIT_IN_TYPICAL * medians(distances, (distances > 0) * weights)
        limits = [1.0]
        for earlier, variable in shape.layout.recipe.tolist():
            limits.append(limits[earlier] * typical.item(variable))
        monomials[k.LIMIT] = limits

    def learn(self, events: Floats, met: Floats = _NO_ROWS) -> None:
        """Learn these events. If `met` has a row for each, it gets the mean and variance of η before it, and θ."""
        start = 0
        while start < len(events):
            start, reason = kernels("glm_rows").learn(self.arrays, self.shape.plan, self.half_life, events, met, start)
            self.attend(reason, events, start)

    def learner(self, event: Floats) -> Callable[[], tuple[int, int]]:
        """Prepare the kernel for the one event in this array. `attend` must follow if a call gives a reason."""
        arguments = self.arrays, self.shape.plan, self.half_life, event, _NO_ROWS, 0
        return kernels("jit").prepared(kernels("glm_rows").learn, *arguments)  # type: ignore[no-any-return]

    def attend(self, reason: int, events: Floats, index: int) -> None:
        """Do what the kernel has stopped for, before the event at `index`."""
        rows = kernels("glm_rows")
        if reason == rows.NEW_LEVEL:
            self._add_levels(events[index])
        elif reason != rows.DONE:
            self._refit(events.item(index, 1) if reason == rows.FADED else self.figures["newest"], _FOLD_CLOSE)
            if self.figures["live"] == LIVE_ROWS:
                self._pair()
            elif self.figures["ordered"]:
                self._locate()

    def _add_levels(self, event: Floats) -> None:
        k, old, places = kernels("glm"), self.arrays, event[self.shape.places_at :]
        new = ~np.isin(places, old.vectors[k.PLACE])
        size, more = old.vectors.shape[1], (0, int(new.sum()))
        vectors = np.pad(old.vectors, [(0, 0), more])
        vectors[k.PLACE, size:], vectors[k.SOURCE, size:] = places[new], self.shape.sources[new]
        self.arrays = old._replace(
            rows=np.pad(old.rows, [(0, 0), more]),
            coordinates=np.pad(old.coordinates, [more, (0, 0)]),
            squares=np.pad(old.squares, [(0, 0), more, more]),
            vectors=vectors,
        )

    def _refit(self, now: float, close: float) -> None:
        k, figures = kernels("glm"), self.figures
        _, _, table, _, squares, vectors, monomials, grid = self.arrays
        if self.half_life and now > figures["clock"]:
            factor = kernels("glm_rows").fading(now - figures["clock"], self.half_life)
            rows, sums = (table[k.SUCCESSES], table[k.FAILURES]), (vectors[k.TOTAL], monomials[k.WILD])
            for array in *rows, *sums, squares[k.FROZEN], vectors[k.FROZEN_SLOPE], grid:
                array *= factor
            figures["weight"] *= factor
            figures["wild_weight"] *= factor
            figures["clock"] = now
        if figures["largest_shift"] > _WILD_SHIFT:
            vectors[k.MODE, 1:] = 0.0
        k.fit(self.arrays, close)

    def _locate(self) -> None:
        k = kernels("glm")
        figures, rows, table, coordinates, squares, vectors, _, _ = self.arrays
        kernels("glm_rows").locate_all(figures, rows, table, coordinates, squares[k.ROOT], vectors)
        # A row that the fit is sure of has no curvature, and would merge at no cost. If the fit is wrong about it
        # and it pulls hard, it gets a mass, so that it stays apart for a query to name.
        table, etas = table[:, : int(self.figures["live"])], coordinates[0, : int(self.figures["live"])]
        is_high = etas > self.figures["typical_spread"] * self.figures["log_theta"]
        pulls = np.where(is_high, table[k.FAILURES] * self.figures["theta"], table[k.SUCCESSES])
        is_wild = (table[k.MASS] < _NO_MASS * pulls) & (pulls * table[k.SPREAD] > SWAY)
        table[k.MASS, is_wild] = pulls[is_wild]

    def _pair(self) -> None:
        """Merge the cheapest disjoint pairs of nearest rows, and put the rows that are left in the order of η."""
        k, figures, live = kernels("glm"), self.figures, LIVE_ROWS
        rows, table, coordinates = self.arrays.rows, self.arrays.table, self.arrays.coordinates
        self._locate()
        figures["typical_spread"] = np.sort(table[k.SPREAD, :live])[live // 2]
        self._locate()
        partners = np.arange(live)
        kernels("glm_rows").merge_pairs(self.arrays, _PAIRS, partners, np.full(live, -1.0))
        left = np.flatnonzero(partners >= 0)
        left = left[np.argsort(coordinates[0, left], kind="stable")]
        rows[: len(left)], table[:, : len(left)] = rows[left], table[:, left]
        figures["live"] = figures["ordered"] = len(left)
        self._locate()

    def age(self, now: float) -> float:
        """Give the half-lives from the clock to `now`."""
        return (now - self._clock.item()) / self.half_life if self.half_life else 0.0

    def is_current(self, now: float) -> bool:
        """Tell whether the running fit is near enough to a new one to answer from."""
        if self.half_life and self.age(now) > _ANSWER_AGE:
            return False
        return self._drift.item() <= _ANSWER_DRIFT

    def fitted(self, now: float, flat: bool) -> Self:
        """Give a summary from which to answer at `now`. This one stays as it is."""
        if not flat and self.is_current(now):
            return self
        other = self.copy()
        other.figures["is_flat"] = flat
        other._refit(now, _FOLD_CLOSE**2)
        return other

    def has_weight(self) -> bool:
        """Tell whether the events weigh enough to answer from. A probability has a prior that needs none."""
        return not self.shape.is_count or bool(self.figures["weight"] >= kernels("glm_rows").LEAST_WEIGHT)

    @property
    def origins(self) -> Floats:
        """The origin of each of the layout's variables. That of the outcome is 0."""
        return np.asarray(self.arrays.monomials[kernels("glm").ORIGIN, : len(self.shape.layout.variables)])

    def wild_fields(self) -> list[str]:
        """Give the fields of the monomials that have had a wild value."""
        weights = self.arrays.monomials[kernels("glm").WILD] > kernels("glm_rows").WILD_WEIGHT
        wild = compress(self.shape.layout.columns, weights)
        return list(dict.fromkeys(variable.field for monomial in wild for variable in monomial))

    def constant_columns(self) -> Mask:
        """Tell which columns have always been 0, as that of a constant feature is about its origin."""
        return np.asarray(self.arrays.squares[kernels("glm").COVARIANCE].diagonal() == 0)

    def project(self, points: Floats, now: float) -> Floats:
        """Give what the kernel `project` finds at these points, whose times it sets."""
        found, points[:, 1] = np.empty((len(points), 4)), self.age(now)
        figures, _, _, _, squares, vectors, monomials, _ = self.arrays
        own = vectors.copy(), monomials.copy()  # Threads may share a summary, so its working space is left alone.
        kernels("glm_rows").project(figures, squares, *own, self.shape.plan, points, found)
        return found

    def projector(self, point: Floats, found: Floats) -> Callable[[], None]:
        """Prepare the kernel `project` for the one point in this array."""
        figures, _, _, _, squares, vectors, monomials, _ = self.arrays
        arguments = figures, squares, vectors, monomials, self.shape.plan, point, found.reshape(1, -1)
        return kernels("jit").prepared(kernels("glm_rows").project, *arguments)  # type: ignore[no-any-return]

    def features_at(self, points: Floats) -> Floats:
        """Give each point as a row in this key's columns, at one unit of exposure."""
        figures, rows, _, _, _, vectors, monomials, _ = self.arrays
        found = np.zeros((len(points), rows.shape[1]))
        kernels("glm_rows").expand_all(figures, vectors.copy(), monomials.copy(), self.shape.plan, points, found)
        return found

    def combinations(self, matrix: Floats, now: float) -> tuple[Floats, Floats]:
        """Give the mean of a matrix, or a stack, times the coefficients, and a root of its covariance; or NaN."""
        k, figures, vectors = kernels("glm"), self.figures, self.arrays.vectors
        mean, root = matrix @ vectors[k.MODE], matrix @ self.root() * 2 ** (self.age(now) / 2)
        unknown = np.full(mean.shape, not self.has_weight())
        if figures["is_flat"]:
            prior = matrix**2 @ np.where(vectors[k.PENALTY] > 0, 1 / vectors[k.PENALTY], 0) / figures["shrinkage"]
            unknown |= (root**2).sum(axis=-1) > kernels("glm_rows").PRIOR_SHARE * prior
        mean[unknown], root[unknown] = np.nan, np.nan
        return mean, root

    def prior_root(self, values: Floats, sources: Ints) -> Floats:
        """Give a root of the covariance of these values of monomials, times coefficients that no event bears on."""
        k, figures = kernels("glm"), self.arrays.figures.view(np.recarray)[0]
        scales = np.array([k.prior_scale(self.arrays.monomials, source, figures) for source in sources.tolist()])
        standardised = np.where(scales > 0, values / np.sqrt(scales), np.sign(values))
        if figures.is_flat:
            return np.where(standardised == 0, 0.0, np.nan)
        return np.asarray(standardised / np.sqrt(figures.shrinkage))

    def root(self) -> Floats:
        """Give R for which the covariance is R·Rᵀ."""
        k, squares = kernels("glm"), self.arrays.squares
        if self.figures["count"] == self.figures["fitted_count"]:
            return np.asarray(squares[k.ROOT].T)
        sd = np.sqrt(squares[k.COVARIANCE].diagonal())
        inverse = np.where(sd > 0, 1 / sd, 0)
        values, vectors = np.linalg.eigh(squares[k.COVARIANCE] * np.outer(inverse, inverse))
        return np.asarray(sd[:, np.newaxis] * vectors * np.sqrt(np.maximum(values, 0)))

    def _lasting(self, live: int) -> list[Floats]:
        """Give views of all that is no working space."""
        k = kernels("glm")
        figures, rows, table, coordinates, squares, vectors, monomials, grid = self.arrays
        of_rows = rows[:live], table[: k.ETA, :live], coordinates[:, :live]
        others = squares[: k.HESSIAN], monomials[: k.VALUE], grid
        return [figures.view(np.float64), vectors[: k.FEATURES], *of_rows, *others]

    def to_numbers(self, renumbered: Ints) -> Floats:
        """Give the summary as numbers, with each place replaced by its entry of `renumbered`."""
        live, size = int(self.figures["live"]), self.arrays.rows.shape[1]
        parts = [part + 0.0 for part in self._lasting(live)]  # Adding 0 turns −0 into 0.
        places = parts[1][kernels("glm").PLACE]
        places[places >= 0] = renumbered[places[places >= 0].astype(np.int64)]
        return np.concatenate([[live, size], *(part.ravel() for part in parts)])

    @classmethod
    def from_numbers(cls, shape: Shape, half_life: float, numbers: Floats, renumbered: Ints) -> Self:
        self, start = cls(shape, half_life, int(numbers[1]), LIVE_ROWS), 2
        for part in self._lasting(int(numbers[0])):
            part[:] = numbers[start : start + part.size].reshape(part.shape)
            start += part.size
        places = self.arrays.vectors[kernels("glm").PLACE]
        places[places >= 0] = renumbered[places[places >= 0].astype(np.int64)]
        return self


def _first_places(shape: Shape, events: Floats) -> tuple[list[float], list[int]]:
    """Give the places of these events' levels in order of appearance, and the monomial that each repeats."""
    if not len(shape.sources):
        return [], []
    places = events[:, shape.places_at :].ravel()
    firsts = np.sort(np.unique(places, return_index=True)[1])
    return places[firsts].tolist(), shape.sources[firsts % len(shape.sources)].tolist()


def medians(values: Floats, weights: Floats) -> Floats:
    """Give the weighted lower median of each row.

    >>> medians(np.array([[3.0, 1.0, 2.0], [3.0, 1.0, 2.0]]), np.array([[1.0, 1.0, 1.0], [5.0, 1.0, 1.0]])).tolist()
    [2.0, 3.0]
    >>> medians(np.array([[4.0, 3.0, 1.0, 2.0]] * 2), np.array([[1.0, 1.0, 1.0, 1.0], [1.0, 1.0, 0.0, 1.0]])).tolist()
    [2.0, 3.0]
    """
    rows, counts = np.arange(len(values)), (weights == 1).sum(axis=1)
    if counts.all() and counts.sum() == np.count_nonzero(weights):  # As usual, no weights need follow their values.
        return np.asarray(np.sort(np.where(weights == 1, values, np.inf))[rows, (counts - 1) // 2])
    order = values.argsort(axis=1, kind="stable")
    below = weights[rows[:, np.newaxis], order].cumsum(axis=1)
    return np.asarray(values[rows, order[rows, (below >= below[:, -1:] / 2).argmax(axis=1)]])
