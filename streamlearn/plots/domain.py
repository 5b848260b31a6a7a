"""Where a model's inputs lie: by a sample of its events, or where those are too few, by its sums."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from streamlearn.errors import QueryError
from streamlearn.families.contract import SEPARATOR, Sums
from streamlearn.model.spec import field_types
from streamlearn.model.values import convert, dtype_of
from streamlearn.numerics import Floats
from streamlearn.plots import words
from streamlearn.plots.chart import Axis
from streamlearn.plots.scene import Scene

_POINTS, _MOST_POINTS, _POINTS_A_WAVE = 161, 1001, 16
_PERIODS = 3  # More cycles than these would be a blur.
_ENOUGH_EVENTS = 30
_HALF_WIDTH = 3**0.5  # Of a uniform distribution, in standard deviations


def axes_of(scene: Scene) -> list[str]:
    """The inputs along which a curve can run."""
    return [name for name in scene.free if name not in scene.spec.texts]


@dataclass(frozen=True)
class Domain:
    """Times are seconds since 1970, except in a column."""

    scene: Scene
    events: pl.DataFrame
    sums: Sums

    def _is_time(self, name: str) -> bool:
        return field_types([self.scene.spec])[name] == "time"

    def numbers(self, column: pl.Series) -> Floats:
        return np.asarray(column.to_physical().to_numpy() / (1e6 if self._is_time(column.name) else 1))

    def column(self, name: str, numbers: Floats) -> pl.Series:
        if self._is_time(name):
            return pl.Series(name, np.round(numbers * 1e6).astype(np.int64)).cast(dtype_of("time"))
        return pl.Series(name, numbers)

    def axis(self, name: str) -> Axis:
        low, high = self.span(name)
        margin = (high - low) / 60
        scale: Any = "time" if self._is_time(name) else "linear"
        return Axis(label=words.short(name), scale=scale, low=low - margin, high=high + margin)

    def usual(self, name: str) -> Any:
        """The commonest level, or the median, or the middle of a range that was asked for."""
        if name in self.scene.spec.texts:
            return self.events[name].mode().min() if len(self.events) else self._any_level(name)
        if len(self.events) and name not in self.scene.values:
            return self.events[name].sort()[len(self.events) // 2]
        return self.column(name, np.array([np.mean(self.span(name))]))[0]

    def _any_level(self, name: str) -> str:
        for factor, levels in zip(self.scene.family.blocks, self.sums.levels, strict=True):
            if name in factor and levels:
                return levels[0].split(SEPARATOR)[factor.index(name)]
        return "1"

    def grid(self, name: str) -> Floats:
        low, high = self.span(name)
        waves = max(((high - low) * order / period for period, order in self._periods(name)), default=0)
        return np.linspace(low, high, int(np.clip(waves * _POINTS_A_WAVE, _POINTS, _MOST_POINTS)))

    def _periods(self, name: str) -> list[tuple[float, int]]:
        atoms = self.scene.spec.parsed.atoms
        return [(each.period.size, each.order) for each in atoms if each.variable.field == name and each.period.size]

    def span(self, name: str) -> tuple[float, float]:
        """Never empty, and positive if the formula takes the field's log. Of many cycles, it holds the last few."""
        if name in self.scene.values:
            return self._asked(name)
        seen = self.numbers(self.events[name])
        if len(seen) < min(_ENOUGH_EVENTS, self.sums.counts.sum()):
            seen = np.append(seen, self._by_moments(name))
        period = max((period for period, _ in self._periods(name)), default=0)
        logged = any(atom.variable[:2] == (name, "log") for atom in self.scene.spec.parsed.atoms)
        low, high = (seen.min(), seen.max()) if len(seen) else (1, 10) if logged else (0, period or 1)
        if low == high:
            reach = period / 2 or abs(low) / 2 or 1
            low, high = low - reach, high + reach
        if period and high - low > 2 * _PERIODS * period:
            low = high - _PERIODS * period
            self.scene.notes.append(f"Of many cycles, the last {_PERIODS} are drawn; {name}=LOW..HIGH shows others.")
        return float(high / 100 if logged and low <= 0 else low), float(high)

    def _asked(self, name: str) -> tuple[float, float]:
        text = str(self.scene.values[name])
        ends = self.numbers(convert(pl.Series(name, text.split("..")), field_types([self.scene.spec])[name])[0])
        if len(ends) != 2 or not ends[0] < ends[1]:
            raise QueryError(f"A range runs from low to high, as in {name}=0..10; {text!r:.60} does not.")
        return float(ends[0]), float(ends[1])

    def _by_moments(self, name: str) -> Floats:
        layout, ends = self.scene.family.layout, []
        for place, variable in enumerate(layout.variables if layout else ()):
            if layout and variable.field == name and not variable.period:
                for row in np.flatnonzero(self.sums.counts):
                    gram, column = self.sums.gram(int(row))[:, 0], layout.linear[place]
                    mean, square = gram[[0, column], column] / gram[0, 0]
                    reach = _HALF_WIDTH * np.sqrt(max(square - mean**2, 0)) * np.array([-1, 1])
                    found = self.sums.origins[row, place] + mean + reach
                    ends += list(np.exp(found) if variable.function else found)
        return np.array([end for end in ends if np.isfinite(end)])
