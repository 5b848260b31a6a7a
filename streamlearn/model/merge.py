"""The sum of two models' statistics."""

import numpy as np

from streamlearn.errors import LimitError
from streamlearn.families.contract import Sums
from streamlearn.model.statistics import Statistics
from streamlearn.numerics import Floats, symmetric, transposed
from streamlearn.numerics.double import add, two_sum
from streamlearn.numerics.factor import product
from streamlearn.numerics.powers import shift


def merge(target: Statistics, source: Statistics) -> None:
    """Add `source` to `target`. Statistics hold no prior, so none is counted twice."""
    pairs = zip(target.levels.sorted(), source.levels.sorted(), strict=True)
    levels = [sorted({*ours, *theirs}) for ours, theirs in pairs]
    if sum(map(len, levels)) > target.spec.level_room:
        raise LimitError(f"Together the models have more than the limit of {target.spec.max_columns:,} columns.")
    target.levels.extend(levels)
    aligned = Statistics(source.spec, levels)
    rows = aligned.rows(source.keys.texts)
    aligned.write(rows, source.read(rows))
    theirs = aligned.read(rows)

    rows = target.rows(source.keys.texts)
    ours = target.read(rows)
    origins = np.where(ours.values[:, 0, :1] == 0, theirs.origins, ours.origins)
    for row in np.flatnonzero((origins != theirs.origins).any(axis=1) & (theirs.values[:, 0, 0] > 0)).tolist():
        theirs.values[row] = _moved(theirs, row, origins[row], target.spec.likelihood.orders or [])
    values = add((ours.values[:, 0], ours.values[:, 1]), (theirs.values[:, 0], theirs.values[:, 1]))
    target.write(rows, Sums(ours.counts + theirs.counts, origins, np.stack(values, axis=1), levels))
    target.skipped += source.skipped


def _moved(sums: Sums, row: int, origins: Floats, orders: list[int]) -> Floats:
    """One key's Σ w·zzᵀ about other origins: M (Σ w·zzᵀ) Mᵀ."""
    size = 1 + sum(orders) + sum(map(len, sums.levels))
    move = shift(np.stack(two_sum(sums.origins[row], -origins)), np.array(orders), size, first=1)
    moved = product(move, transposed(product(move, symmetric(sums.values[row], size))))
    i, j = np.tril_indices(size)
    return moved[i, :, j].T
