"""Rows of features in which the inputs that are not given stand at their means.

A feature is a product. Its given factors take their values, and the product of the others takes its mean over the
events. So x² stands at the mean of x² and an indicator at its level's share, and a model that is linear in the features
gives its average prediction for those events.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from streamlearn.errors import QueryError
from streamlearn.families.contract import SEPARATOR, Sums
from streamlearn.families.layout import Layout
from streamlearn.families.terms import Factor, Variable
from streamlearn.numerics import Floats, Ints, Mask, widened


@dataclass(frozen=True)
class FeatureRows:
    """Values of a layout's vector z, in equally many rows for each key."""

    layout: Layout
    values: Floats  # Double-double. The axes run over keys, the columns of z, the two parts, and rows.
    origins: Floats  # Each key's origin of each variable
    levels: list[list[str]]  # Of each factor: the model's levels in their order, and then any that no event has had

    @classmethod
    def totals_of(cls, layout: Layout, sums: Sums) -> "FeatureRows":
        """Give each key's Σ w·z, which is the first column of its Σ w·zzᵀ."""
        live = sums.live()
        totals = sums.values.take(np.arange(live.shape[1]).cumsum(), axis=2) * live[:, np.newaxis]
        return cls(layout, np.ascontiguousarray(totals.swapaxes(1, 2))[..., np.newaxis], sums.origins, sums.levels)

    @cached_property
    def places(self) -> Ints:
        return self.layout.places([len(names) for names in self.levels])

    def factor_places(self, factor: int) -> Ints:
        """Give each dense column's place in z, or −1, with a row for each level of a factor."""
        start = 1 + sum(map(len, self.levels[:factor]))
        return self.places[start : start + len(self.levels[factor])]

    def about(self, origins: Floats) -> "FeatureRows":
        """Give the same rows, measured from other origins."""
        if not len(self.layout.steps) or np.array_equal(origins, self.origins):
            return replace(self, origins=origins)
        values = self.layout.move(self.values, widened(self.origins), widened(origins), self.places)
        return replace(self, values=values, origins=origins)

    def levels_used(self) -> list[Mask]:
        """Tell for each factor which levels have a part in each key's rows."""
        used = np.asarray(self.values[:, :, 0].any(axis=2))
        blocks = enumerate(self.layout.blocks.values())
        return [np.asarray(used[:, self.factor_places(factor)[:, block]].any(axis=2)) for factor, block in blocks]

    def value_of(self, variable: Variable) -> float:
        """Give a variable's value in the first row, or NaN if the layout has no such variable."""
        if variable not in self.layout.variables:
            return np.nan
        place = self.layout.variables.index(variable)
        return float(self.origins[0, place] + self.values[0, self.layout.linear[place], 0, 0])

    def level_weights(self, field: str) -> dict[str, float] | None:
        """Of one key's Σ w·z, give the weight of each value of a field, or None if the sums do not hold that."""
        for number, (factor, block) in enumerate(self.layout.blocks.items()):
            if field in factor and 0 in block:
                weights: dict[str, float] = {}
                totals = self.values[0, self.factor_places(number)[:, 0], 0, 0].tolist()
                for level, weight in zip(self.levels[number], totals, strict=True):
                    value = level.split(SEPARATOR)[factor.index(field)]
                    weights[value] = weights.get(value, 0.0) + weight
                return weights
        return None


class Given(NamedTuple):
    """The inputs that are given. Each array has the `shape`, which runs over keys and their rows."""

    shape: tuple[int, int]
    numbers: Mapping[str, Floats]
    texts: Mapping[str, np.ndarray]

    def at_levels(self, key: int, field: str, levels: list[str]) -> "Given":
        """Repeat one key's row for each of some levels of one more field."""
        shape = 1, len(levels)
        numbers = {name: np.full(shape, column[key]) for name, column in self.numbers.items()}
        texts = {name: np.full(shape, column[key]) for name, column in self.texts.items()}
        return Given(shape, numbers, texts | {field: np.array([levels], object)})


def pooled_means(totals: FeatureRows, sizes: Ints) -> FeatureRows:
    """Give each key the mean of z over its group, from each key's Σ w·z. The groups are consecutive, of these sizes.

    A group's sums are added about the origins of its heaviest key, since raw powers would cancel their digits.
    """
    starts, groups = np.cumsum(sizes) - sizes, np.repeat(np.arange(len(sizes)), sizes)
    heaviest = np.lexsort((-totals.values[:, 0, 0, 0], groups))[starts]
    totals = totals.about(totals.origins[heaviest[groups]])
    pooled = np.add.reduceat(totals.values[:, :, 0], starts)
    return replace(totals, values=widened((pooled / pooled[:, :1])[groups]))


def rows_at(means: FeatureRows, given: Given, max_columns: int) -> FeatureRows:
    """Put the given inputs into each key's one row of `means`. The outcome becomes 0."""
    layout, mean = means.layout, means.values[:, :, 0, 0]
    products, rests = _split_products(means, given)
    dense = products * mean[:, rests, np.newaxis]
    parts, levels, room = [dense], [], max_columns + layout.dense - mean.shape[1]
    for number, (factor, block) in enumerate(layout.blocks.items()):
        names, shares = _open_levels(means, number, factor, rests[block], given)
        known = {name: place for place, name in enumerate(means.levels[number])}
        targets = []
        for values, rows in _given_levels(factor, given).items():
            combined = (SEPARATOR.join({**name, **dict(values)}[field] for field in factor) for name in names)
            targets.append((rows, [known.setdefault(name, len(known)) for name in combined]))
            if (len(known) - len(means.levels[number])) * len(block) > room:
                raise QueryError(f"Too many combinations of {' and '.join(factor)} have no events; give each a value.")
        part = np.zeros((given.shape[0], len(known), len(block), given.shape[1]))
        for rows, places in targets:
            keys, row = np.divmod(np.array(rows)[:, np.newaxis], given.shape[1])
            part[keys, places, :, row] = shares[keys[:, 0]] * products[keys, np.array(block), row][:, np.newaxis]
        parts.append(part.reshape(len(part), -1, given.shape[1]))
        levels.append(list(known))
    return FeatureRows(layout, widened(np.concatenate(parts, axis=1)), means.origins, levels)


def _split_products(means: FeatureRows, given: Given) -> tuple[Floats, Ints]:
    """Give for each dense column the product of its given variables, and the column that is the rest of it."""
    layout, distances = means.layout, {}
    for place, variable in enumerate(layout.variables[:-1]):
        if variable.field in given.numbers:
            values = variable.at({variable.field: given.numbers[variable.field].ravel()})
            distances[variable] = np.reshape(values, given.shape) - means.origins[:, place, np.newaxis]
    distances[layout.variables[-1]] = -means.origins[:, -1:]
    products = np.ones((given.shape[0], layout.dense, given.shape[1]))
    for monomial, column in layout.columns.items():
        for variable in monomial:
            products[:, column] *= distances.get(variable, 1.0)
    rests = [layout.columns[tuple(each for each in monomial if each not in distances)] for monomial in layout.columns]
    return products, np.array(rests)


def _open_levels(
    means: FeatureRows, number: int, factor: Factor, columns: Ints, given: Given
) -> tuple[list[dict[str, str]], Floats]:
    """Give the values that a factor's fields take where they are not given.

    With them comes the mean of each value's indicator times each of these dense `columns`, by key, value and column.
    """
    mean, fields = means.values[:, :, 0, 0], [field for field in factor if field not in given.texts]
    if not fields:
        return [{}], mean[:, np.newaxis, columns]
    places = means.factor_places(number)[:, columns]
    if (places < 0).any():
        term = ":".join(f"C({field})" for field in factor)
        raise QueryError(
            f"The formula lacks a lower term of an interaction with {term}, so the model does not know the mean that "
            f"this needs; give {' and '.join(fields)} too."
        )
    shares: dict[tuple[str, ...], Any] = {}
    for name, own in zip(means.levels[number], places, strict=True):
        if mean[:, own].any():
            values = tuple(part for field, part in zip(factor, name.split(SEPARATOR), strict=True) if field in fields)
            shares[values] = shares.get(values, 0.0) + mean[:, own]
    stacked = np.array(list(shares.values())).reshape(len(shares), len(mean), len(columns))
    return [dict(zip(fields, values, strict=True)) for values in shares], stacked.swapaxes(0, 1)


def _given_levels(factor: Factor, given: Given) -> dict[tuple[tuple[str, str], ...], list[int]]:
    """Give each combination of values that is given to a factor's fields, with its rows, counted through all keys."""
    fields = [field for field in factor if field in given.texts]
    if not fields:
        return {(): list(range(given.shape[0] * given.shape[1]))}
    found: dict[tuple[str, ...], list[int]] = {}
    for row, values in enumerate(zip(*(given.texts[field].ravel().tolist() for field in fields), strict=True)):
        found.setdefault(values, []).append(row)
    return {tuple(zip(fields, values, strict=True)): rows for values, rows in found.items()}
