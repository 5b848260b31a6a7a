"""By how much dependent events make a comparison's variance too small, judged from a sample of them.

Each check gives a design effect: the true variance of the differences between keys, over the one that the model takes.
It gives 1 unless the excess is both beyond chance and large enough to matter.
"""

from dataclasses import dataclass
from functools import cached_property
from math import sqrt
from typing import NamedTuple

import numpy as np
import polars as pl

from streamlearn.model.values import EXACT_INTEGERS
from streamlearn.numerics import Floats, Ints, Mask

LEAST_EFFECT = 1.2  # Here a 95% interval misses 7.4% of the time.

# These are z-scores. The test of a field errs on the safe side, so its bar is lower.
_FIELD_BEYOND_CHANCE, _SPREAD_BEYOND_CHANCE = 2.5, 3.1
_LIKELY = 2.0
_VALUES_A_KEY, _ENOUGH_VALUES = 5, 100  # With fewer, a field names the parts of a variant, and not its users.
_LEAST_NESTING = 0.5
_MOST_STRAYS = 0.05  # On average, this share of a unit's events may have another key than the rest.
_CLEARLY_SPREAD = 10  # So many events show whether a value keeps to one key.
_RESTATES_OUTCOME = 0.8
_DENSE = 4
_ODD_NUMBER = 0x5851F42D4C957F2D  # Its multiples set the values of one contest apart from those of another.


@dataclass(frozen=True)
class Sample:
    """Some events of the keys that are compared, from blocks of neighbours that make up a `share` of the log.

    `keys`, `contests` and `blocks` number each event's. An event has an outcome out of a size, which is its trials or
    exposure or else 1, and counts as `weights` copies. `fitted` is what a regression expects of it, and otherwise 0.
    """

    keys: Ints
    contests: Ints
    blocks: Ints
    outcomes: Floats
    sizes: Floats
    weights: Floats
    fitted: Floats
    share: float

    def key_totals(self, values: Floats) -> Floats:
        """Give each event the weighted sum of these values over its key."""
        return _totals(self.keys, self.weights * values)

    @cached_property
    def key_sizes(self) -> Floats:
        return self.key_totals(self.sizes)

    @cached_property
    def contest_sizes(self) -> Floats:
        return _totals(self.contests, self.weights * self.sizes)

    @cached_property
    def rates(self) -> Floats:
        return self.key_totals(self.outcomes - self.fitted) / self.key_sizes

    @cached_property
    def residuals(self) -> Floats:
        return self.outcomes - self.fitted - self.rates * self.sizes

    @cached_property
    def variance(self) -> float:
        """The sum of squares between the keys that independent events would give: Σ r²·(1/n_key − 1/n)."""
        return float(np.sum(self.weights * self.residuals**2 * (1 / self.key_sizes - 1 / self.contest_sizes)))

    @cached_property
    def typical_squares(self) -> Floats:
        """The square of each event's residual, as its size and its key's spread lead one to expect it."""
        return self.sizes * self.key_totals(self.residuals**2) / self.key_sizes

    @cached_property
    def chance_of_same_key(self) -> Floats:
        """The chance, for each event's contest, that two of its events have the same key."""
        ones = np.ones(len(self.keys))
        events = _totals(self.contests, ones)
        return _totals(self.contests, _totals(self.keys, ones)) / events**2


def _totals(groups: Ints, values: Floats) -> Floats:
    """Give each row the sum of the values in its group."""
    return np.asarray(np.bincount(groups, values)[groups], np.float64)


def numbered(codes: Ints) -> tuple[Ints, Ints]:
    """Number the distinct codes from 0 in their order. Give each row's number, and a row for each number.

    >>> numbered(np.array([70, 5, 70]))
    (array([1, 0, 1]), array([1, 2]))
    """
    if len(codes) and codes.min() >= 0 and codes.max() < _DENSE * len(codes):  # Counting is quicker than sorting.
        numbers = (np.cumsum(np.bincount(codes) > 0) - 1)[codes]
    else:
        numbers = np.unique(codes, return_inverse=True)[1]
    examples = np.zeros(numbers.max(initial=-1) + 1, np.int64)
    examples[numbers] = np.arange(len(codes))
    return numbers, examples


class Clusters:
    """These are some rows of a sample, grouped by a code, for sums over the pairs of events that share one."""

    def __init__(self, sample: Sample, rows: Ints, codes: Ints) -> None:
        self.sample, self.rows = sample, rows
        self.of_row, examples = numbered(codes)
        self._cell_of_row, cell_examples = numbered(self.of_row * (sample.keys.max() + 1) + sample.keys[rows])
        self.examples, self._of_cell = rows[examples], self.of_row[cell_examples]
        self._of_key = 1 / sample.key_sizes[rows[cell_examples]]
        self._of_contest = 1 / sample.contest_sizes[self.examples]

    def _pairs(self, values: Floats, copies: Floats, same_key: Floats | float, any_key: Floats | float) -> Floats:
        """Sum vᵢ·vⱼ over each cluster's pairs i ≠ j, times `any_key`, and `same_key` more if they share a key."""
        in_cells, in_all = (
            np.bincount(groups, copies * values) ** 2 - np.bincount(groups, copies * values**2)
            for groups in (self._cell_of_row, self.of_row)
        )
        return np.asarray(np.bincount(self._of_cell, in_cells * same_key) + in_all * any_key)

    def share_in_same_key(self) -> Floats:
        """Give the share of each cluster's pairs of rows that have one key, which for a single row is 1."""
        ones = np.ones(len(self.rows))
        same, every = self._pairs(ones, ones, 1, 0), self._pairs(ones, ones, 0, 1)
        return np.where(every > 0, same / every.clip(1), 1.0)

    def excess(self) -> tuple[Floats, Floats]:
        """Give what each cluster adds to `Sample.variance`, and the variance of that if its events are independent.

        It adds Σ rᵢ·rⱼ·aᵢⱼ, where aᵢⱼ is 1/n_key − 1/n within a key and −1/n across keys. So whatever a value does
        to all keys alike cancels out. The variance 2·Σ rᵢ²·rⱼ²·aᵢⱼ² is the larger of that with the squares as they are,
        which guards against a few huge outcomes, and as expected, which guards against a run of zeros.
        """
        residuals, copies = self.sample.residuals[self.rows], self.sample.weights[self.rows]
        same_key = self._of_key * (self._of_key - 2 * self._of_contest[self._of_cell])
        observed, expected = (
            self._pairs(squares, copies, same_key, self._of_contest**2)
            for squares in (residuals**2, self.sample.typical_squares[self.rows])
        )
        excess = self._pairs(residuals, copies, self._of_key, -self._of_contest)
        return excess, 2 * np.maximum(observed, expected).clip(0)


class _Repeats(NamedTuple):
    """These are the `rows` that hold a field, the clusters of those that share a value, and which of them count."""

    rows: Ints
    clusters: Clusters
    counted: Mask


def _repeats(sample: Sample, values: pl.Series) -> _Repeats | None:
    needed = enough_values(sample.keys.max() + 1)
    if not sample.contests.any() and not needed <= values.n_unique() < len(values):
        return None  # Most fields end here, quickly.
    rows = np.flatnonzero(values.is_not_null().to_numpy() & (sample.chance_of_same_key < 1))
    codes = (values.fill_null(0).to_numpy() + sample.contests * _ODD_NUMBER)[rows]
    codes, examples = numbered(codes)
    is_repeated = np.bincount(codes)[codes] > 1
    if not is_repeated.any() or len(examples) < needed:
        return None
    has_pairs = is_repeated | (sample.weights[rows] > 1)
    clusters = Clusters(sample, rows[has_pairs], codes[has_pairs])
    chance, sizes = sample.chance_of_same_key[clusters.examples], np.bincount(clusters.of_row)
    nesting = (clusters.share_in_same_key() - chance) / (1 - chance)
    if np.average(nesting, weights=(1 - chance) * (sizes > 1)) < _LEAST_NESTING:
        return None
    counted = (nesting >= _LEAST_NESTING) | (sizes < _CLEARLY_SPREAD)  # This leaves out a value such as "anonymous".
    return _Repeats(rows, clusters, counted)


def enough_values(keys: int) -> int:
    """Give the least number of values that a field needs to name the units of so many keys."""
    return min(_VALUES_A_KEY * keys, _ENOUGH_VALUES)


def repeats_within_keys(sample: Sample, values: pl.Series) -> bool:
    """Tell whether a field has many values, which repeat, and mostly within one key. The outcomes play no part.

    One that is spread over the keys does not, however well it predicts the outcome: a country, a day or a price.
    """
    return _repeats(sample, values) is not None


def keeps_to_one_key(keys: Ints, values: pl.Series) -> bool:
    """Tell whether nearly all rows of a repeated value have one key, as those of a unit must.

    >>> keys = np.array([0, 0, 1, 1])
    >>> keeps_to_one_key(keys, pl.Series([7, 7, 8, 9])), keeps_to_one_key(keys, pl.Series([7, 7, 7, 9]))
    (True, False)
    """
    cells = pl.DataFrame({"key": keys, "value": values}).drop_nulls().group_by("value", "key").len()
    sizes = cells.group_by("value").agg(most=pl.max("len"), every=pl.sum("len")).filter(pl.col("every") > 1)
    strays = np.sort(1 - sizes["most"].to_numpy() / sizes["every"].to_numpy())  # The order fixes the rounding.
    return bool(strays.sum() <= _MOST_STRAYS * len(strays))


def effect_of_field(sample: Sample, values: pl.Series) -> float:
    """Give the design effect of the events that share a value of a field, if it `repeats_within_keys`.

    `values` are whole numbers, or the hashes of texts.
    """
    repeats = _repeats(sample, values)
    if repeats is None:
        return 1.0
    rows, clusters, counted = repeats
    excess, variances = (each[counted] for each in clusters.excess())
    if _normal_score(excess.sum(), variances) < _FIELD_BEYOND_CHANCE:
        return 1.0
    rows = np.setdiff1d(rows, clusters.rows[~counted[clusters.of_row]], assume_unique=True)
    if _restates_outcome(sample, rows, values):
        return 1.0
    effect = 1 + (excess.sum() + _unseen_excess(clusters, counted, excess.sum(), variances.sum())) / sample.variance
    return float(effect) if effect > LEAST_EFFECT else 1.0


def _unseen_excess(clusters: Clusters, counted: Mask, excess: float, variance: float) -> float:
    """Give what the whole log adds to the excess, for each part of it as large as the sample.

    A pair of events in one block is sampled as often as one event is, but a pair across blocks `share` times as often.
    """
    sample = clusters.sample
    if sample.share == 1:
        return 0.0
    kept = counted[clusters.of_row]
    rows = clusters.rows[kept]
    codes = clusters.of_row[kept] * (sample.blocks.max() + 1) + sample.blocks[rows]
    near, near_variance = (float(each.sum()) for each in Clusters(sample, rows, codes).excess())
    across = excess - near
    return across * (1 / sample.share - 1) if across > _LIKELY * sqrt(max(variance - near_variance, 0)) else 0.0


def _restates_outcome(sample: Sample, rows: Ints, values: pl.Series) -> bool:
    """Tell whether these rows' values come with one outcome alone, or are numbers that rise or fall with it.

    A price in cents that differs between the keys does one or the other.
    """
    if not np.ptp(sample.outcomes[rows]):
        return True
    frame = pl.DataFrame({"value": values.gather(rows).cast(pl.Float64), "residual": sample.residuals[rows]})
    means = frame.group_by("value").mean().sort("value")
    correlation = means.select(pl.corr("value", "residual")).item()
    return bool((means["value"].abs() < EXACT_INTEGERS).all() and abs(correlation or 0) > _RESTATES_OUTCOME)


def effect_of_spread(sample: Sample, unit_variances: Floats) -> float:
    """Give the design effect of counts that spread more than their family allows, which is so much for a size of 1.

    Each key's is Σr² over its expectation. They are pooled by their degrees of freedom, which are fewer where the
    sizes are unequal or the counts are rare.
    """
    _, examples = numbered(sample.keys)
    expected = sample.key_totals(unit_variances * sample.sizes)[examples]
    concentration = sample.key_totals((sample.sizes / sample.key_sizes) ** 2)[examples]
    known = (expected > 0) & (concentration < 1 - 1e-9)
    if not known.any():
        return 1.0
    expected, concentration = expected[known], concentration[known]
    effects = sample.key_totals(sample.residuals**2)[examples][known] / (expected * (1 - concentration))
    df = 1 / concentration - 1
    effect = float(np.average(effects, weights=df))
    # Rare counts spread by landing in the same row, and the number of such pairs is Poisson, with a longer tail.
    skew_df = 1 / (1 / df.sum() + 1 / np.sum(expected**2 * concentration))
    score = _as_normal((effect - 1) * sqrt(df.sum() / 2), skew_df)
    return effect if score > _SPREAD_BEYOND_CHANCE and effect > LEAST_EFFECT else 1.0


def _normal_score(total: float, variances: Floats) -> float:
    """Give the z-score of a sum of centred, scaled χ² variables with these variances. It is 0 if they are all 0."""
    if not variances.any():
        return 0.0
    shares = variances / variances.sum()
    return _as_normal(total / sqrt(variances.sum()), 1 / np.sum(shares**1.5) ** 2)


def _as_normal(score: float, df: float) -> float:
    """Give the z whose normal tail is that of a standardised χ² variable (Wilson and Hilferty).

    >>> round(_as_normal((29.588 - 10) / sqrt(20), 10), 1)  # The tail of χ²(10) at 29.588 is 0.001.
    3.1
    """
    spread = sqrt(2 / (9 * df))
    return float((np.cbrt(1 + 3 * spread * score) - 1) / spread + spread)
