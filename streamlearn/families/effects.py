"""Each level's effect against a reference level, which the data determine where its own coefficient is arbitrary.

A model keeps an indicator for every level, so the indicators of a factor add up to the intercept's column. Any amount
can then move from the intercept to all levels without changing a prediction. Treatment coding moves as much as makes
the first level's coefficient 0. The effects are linear in the coefficients, so this serves any posterior over terms.
"""

from collections.abc import Iterator
from functools import lru_cache
from itertools import combinations
from typing import NamedTuple

import numpy as np

from streamlearn.families.contract import Interval, Posterior, Values
from streamlearn.families.terms import Feature
from streamlearn.numerics import Floats, Ints

LevelTerm = tuple[Feature, tuple[str, ...]]  # A feature, and its value of each field of its factor

_ROUNDING = 1e-9


class EffectsPosterior(Posterior, frozen=True):
    """These lists follow `terms`, and are set if the formula has a `C()`. The effect of a `reference` term is 0."""

    effect: Values | None = None
    effect_sd: Values | None = None
    effect_interval: list[Interval] | None = None
    reference: list[bool] | None = None


class TreatmentCoding(NamedTuple):
    """The effects are the coefficients, less `shifts` times the coefficients of the reference terms."""

    references: Ints
    shifts: Floats  # A row for each term, and a column for each reference
    is_reference: list[bool]

    def apply(self, rows: Floats) -> Floats:
        """Turn a matrix with a row for each coefficient, or a stack of them, into one with a row for each effect."""
        return rows - self.shifts @ rows.take(self.references, axis=-2)


@lru_cache(maxsize=64)
def treatment_coding(terms: tuple[LevelTerm, ...]) -> TreatmentCoding:
    """Choose the reference terms, given all terms in the formula's order with their levels sorted.

    The redundant directions are brought to reduced row echelon form, and the pivots are the references. They are sought
    in the highest interactions first. That gives R's coding, and also suits nested factors and missing combinations.

    >>> shop = Feature(("shop",))
    >>> coding = treatment_coding(((Feature(), ()), (shop, ("north",)), (shop, ("south",))))
    >>> coding.is_reference, coding.apply(np.array([[10.0], [-1.0], [2.0]])).ravel().tolist()
    ([False, True, False], [9.0, 0.0, 3.0])
    """
    places: dict[Feature, list[int]] = {}
    for place, (feature, _) in enumerate(terms):
        places.setdefault(feature, []).append(place)
    directions = np.array(list(_redundant_directions(terms, places))).reshape(-1, len(terms))
    features = sorted(places, key=lambda feature: len(feature.factor))[::-1]
    references: list[int] = []
    for place in (place for feature in features for place in places[feature]):
        rank = len(references)
        moving = np.flatnonzero(np.abs(directions[:, place]) > _ROUNDING)
        if not len(moving) or moving[-1] < rank:
            continue
        pivot = directions[moving[-1]] / directions[moving[-1], place]
        directions[moving] -= np.outer(directions[moving, place], pivot)
        directions[moving[-1]] = directions[rank]
        directions[rank] = pivot
        references.append(place)
    is_reference = np.isin(np.arange(len(terms)), references).tolist()
    return TreatmentCoding(np.array(references, np.int64), directions[: len(references)].T.copy(), is_reference)


def _redundant_directions(terms: tuple[LevelTerm, ...], places: dict[Feature, list[int]]) -> Iterator[Floats]:
    """Give changes of the coefficients that change no prediction.

    Take two features with the same numbers, and one value of the fields that their factors share. The terms of either
    feature that have this value add up to the same column.
    """
    with_levels = {feature.monomial for feature in places if feature.factor}
    for one, other in combinations((feature for feature in places if feature.monomial in with_levels), 2):
        if one.monomial != other.monomial:
            continue
        shared = set(one.factor) & set(other.factor)
        directions: dict[tuple[str, ...], Floats] = {}
        for feature, sign in (one, 1), (other, -1):
            for place in places[feature]:
                level = zip(feature.factor, terms[place][1], strict=True)
                value = tuple(part for field, part in level if field in shared)
                if value not in directions:
                    directions[value] = np.zeros(len(terms))
                directions[value][place] = sign
        yield from directions.values()
