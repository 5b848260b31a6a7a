"""The vector z whose products Σ w·zzᵀ a key keeps."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property

import numpy as np

from streamlearn.families.terms import Factor, Feature, Monomial, Variable
from streamlearn.numerics import Floats, Ints, Mask
from streamlearn.numerics.elementwise import Flags, Numbers

_MAX_PERIODS = 2.0**50  # Past this, a float64 no longer tells where in the period it lies.


class Layout:
    """A layout says what each column of z holds.

    First come the dense columns: 1, each feature's monomial with all its divisors, and the outcomes. Then each level of
    each factor has a block that repeats those dense columns which the factor multiplies.

    A variable is measured from an origin (it is anchored) if that leaves the model the same: in `x + C(s) + x:C(s)`,
    but not in `x + x:C(s)`, where the slopes meet at x = 0.

    >>> x, y = (Variable("x"),), Variable("y")
    >>> layout = Layout([Feature((x,)), Feature(("s",)), Feature((x, "s"))], [y])
    >>> layout.dense, layout.blocks, layout.places([2]).tolist()
    (3, {('s',): [0, 1]}, [[0, 1, 2], [3, 4, -1], [5, 6, -1]])
    """

    def __init__(self, features: Iterable[Feature], outcomes: Iterable[Variable]) -> None:
        self.columns: dict[Monomial, int] = {(): 0}
        self.blocks: dict[Factor, list[int]] = {}
        held = [(feature.monomial, feature.factor) for feature in features] + [((each,), ()) for each in outcomes]
        for monomial, factor in held:
            self._add(monomial)
            if factor:
                self.blocks.setdefault(factor, []).append(self.columns[monomial])
        self.dense = len(self.columns)
        self.variables = [monomial[0] for monomial in self.columns if len(monomial) == 1]
        self._fields = [variable.field for variable in self.variables]
        self.transformed = [(place, each) for place, each in enumerate(self.variables) if each.function]
        self.linear = np.array([self.columns[variable,] for variable in self.variables])

        self._numbers = {variable: number for number, variable in enumerate(self.variables)}
        recipe = [(self.columns[monomial[:-1]], self._numbers[monomial[-1]]) for monomial in self.columns if monomial]
        self.recipe = np.array(recipe, np.int64)
        present = {((), ()), *held}
        fixed = {v for monomial, factor in held for v in monomial if (_without(monomial, v), factor) not in present}
        self.anchored = np.array([self._numbers[v] for v in self.variables if v not in fixed], np.int64)

    def __deepcopy__(self, memo: object) -> "Layout":
        """A layout never changes, so the copies of a state share it."""
        return self

    def _add(self, monomial: Monomial) -> None:
        if monomial not in self.columns:
            for variable in reversed(monomial):
                self._add(_without(monomial, variable))
            self.columns[monomial] = len(self.columns)

    def values(self, numbers: Mapping[str, Numbers]) -> list[Numbers]:
        """Compute each variable from the fields' numbers."""
        values = list(map(numbers.__getitem__, self._fields))
        for place, variable in self.transformed:
            values[place] = variable.at(numbers)
        return values

    def faults(self, numbers: Mapping[str, Numbers]) -> dict[str, Flags]:
        """Give the reasons for which a variable cannot be computed."""
        faults = {}
        for _, (name, function, period, harmonic) in self.transformed:
            if function == "log":
                faults[f"{name} is not positive, so it has no log"] = numbers[name] <= 0
            elif function == "sin" and harmonic == 1:
                reason = f"{name} is too large for a period of {period:.15g}"
                faults[reason] = abs(numbers[name]) > period * _MAX_PERIODS
        return faults

    @cached_property
    def degrees(self) -> dict[str, int]:
        """For each field, the most factors in a product that holds its plain value; 0 if none does."""
        degrees = {variable.field: 0 for variable in self.variables}
        for monomial in self.columns:
            degrees |= {v.field: max(degrees[v.field], len(monomial)) for v in monomial if not v.function}
        return degrees

    @cached_property
    def powers(self) -> Floats:
        """The power of each variable, a row, in each dense column. It is 0 for a function of a field."""
        powers = np.zeros((len(self.variables), self.dense))
        for monomial, column in self.columns.items():
            for variable in monomial:
                if not variable.function:
                    powers[self._numbers[variable], column] += 1
        return powers

    @cached_property
    def holds(self) -> Mask:
        """Which variables each dense column is a product of, with a row for each column."""
        return np.array([[variable in monomial for variable in self.variables] for monomial in self.columns])

    def places(self, levels: Sequence[int] = ()) -> Ints:
        """Give each dense column's place in z, or −1: a row for the dense part, then one for each level's block."""
        places, start = [np.arange(self.dense)[np.newaxis]], self.dense
        for block, count in zip(self.blocks.values(), levels, strict=False):
            places.append(np.full((count, self.dense), -1))
            places[-1][:, block] = start + np.arange(count * len(block)).reshape(count, len(block))
            start += count * len(block)
        return np.concatenate(places)

    def move(self, columns: Floats, source: Floats, target: Floats, places: Ints) -> Floats:
        """Give each key's `columns` z about the origins `target`, given them about `source`. All are double-double."""
        from streamlearn.numerics.powers import shifted

        return shifted(columns, source, target, self.steps, places)

    def move_sums(self, grams: Floats, source: Floats, target: Floats, places: Ints) -> Floats:
        """Do as `move`, for Σ w·zzᵀ."""
        return self.move(self.move(grams, source, target, places).swapaxes(1, 3), source, target, places)

    @cached_property
    def steps(self) -> Ints:
        """Taylor's shift by synthetic division: pass k turns one more factor of each power of at least k."""
        anchored = set(self.anchored.tolist())
        steps = [
            (self._numbers[variable], done, -column, self.columns[_without(monomial, variable)])
            for monomial, column in self.columns.items()
            for variable in set(monomial)
            if self._numbers[variable] in anchored
            for done in range(monomial.count(variable))
        ]
        return np.array([(variable, -higher, lower) for variable, _, higher, lower in sorted(steps)], np.int64)


def _without(monomial: Monomial, variable: Variable) -> Monomial:
    place = monomial.index(variable)
    return monomial[:place] + monomial[place + 1 :]
