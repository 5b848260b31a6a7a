"""How likely each key is to come first, or among the first few, and what choosing it would lose."""

from functools import partial

import numpy as np

from streamlearn.analysis.quadrature import Contests, Panel, sweep
from streamlearn.families.beliefs import Beliefs
from streamlearn.numerics import Floats, Ints

_KEYS_AT_ONCE = 1024  # A panel of so many stays in the processor's cache.


def chances_and_losses(beliefs: Beliefs, sizes: Ints, sign: int = 1) -> tuple[Floats, Floats]:
    """P(xₖ is the largest) and E[max x − xₖ], within consecutive contests of these sizes. A `sign` of −1 minimises.

    With Gₖ = Π Fⱼ over j ≠ k, the chance is pₖ = ∫ fₖ Gₖ. Integration by parts gives

        E[max x] = Σ pₖ·meanₖ + Σ ∫ E[xₖ − meanₖ; xₖ > x] dGₖ(x),

    whose integrand, unlike x·fₖ·Gₖ, dies away quickly even under heavy tails.

    >>> from streamlearn.families.beliefs import BetaBeliefs
    >>> chances, losses = chances_and_losses(BetaBeliefs(np.array([4.0, 2.0]), np.array([2.0, 3.0])), np.array([2]))
    >>> (6 * chances).round(10).tolist(), (315 * losses).round(10).tolist()
    ([5.0, 1.0], [8.0, 92.0])
    """
    if not len(sizes):
        return np.zeros(0), np.zeros(0)
    contests, parts = Contests(sizes), []
    for group in np.split(np.arange(len(sizes)), np.flatnonzero(np.diff(contests.starts // _KEYS_AT_ONCE)) + 1):
        rows = slice(contests.starts[group[0]], contests.starts[group[-1]] + sizes[group[-1]])
        parts.append(sweep(beliefs[rows], Contests(sizes[group]), sign, 1, _leading))
    chances, gains = np.concatenate(parts, axis=1)
    chances /= contests.shared(np.add, chances)
    means = sign * beliefs.mean()
    behind = contests.shared(np.maximum, means) - means
    return chances, behind + np.maximum(contests.shared(np.add, gains - chances * behind), 0)


def _leading(panel: Panel) -> list[Floats]:
    hazard = panel.density / panel.cdf
    leads = hazard * panel.contests.shared(np.multiply, panel.cdf)
    rivals = panel.contests.shared(np.add, hazard) - hazard  # The slope of log Gₖ
    return [leads, leads * rivals * panel.beliefs.excess(panel.offsets)]


def chances_among_first(beliefs: Beliefs, rows: Ints, sign: int = 1) -> Floats:
    """For each of K `rows`, the probability that it is among the first K of all keys.

    >>> from streamlearn.families.beliefs import BetaBeliefs
    >>> chances_among_first(BetaBeliefs(np.ones(5), np.ones(5)), np.array([3, 0])).round(12).tolist()
    [0.4, 0.4]
    """
    if len(rows) in (0, len(beliefs)):
        return np.ones(len(rows))
    integrand = _leading if len(rows) == 1 else partial(_placing, rows)
    chances: Floats = sweep(beliefs, Contests(np.array([len(beliefs)])), sign, len(rows), integrand)[0, rows]
    return np.clip(chances, 0, 1)


def _placing(rows: Ints, panel: Panel) -> list[Floats]:
    """fₖ · P(fewer than K of the others lie higher), from counts over the keys before k and over those after it."""

    def counted(counts: Floats, row: int) -> Floats:
        """The distribution of how many keys lie higher, up to K − 1, with one more key."""
        higher = counts * (1 - panel.cdf[:, row])
        return np.asarray(counts - np.diff(higher, axis=0, prepend=0))

    after = np.zeros((len(rows), len(panel.cdf)))
    after[0] = 1
    before = [after]
    for row in np.setdiff1d(np.arange(len(panel.beliefs)), rows):
        before[0] = counted(before[0], row)
    for row in rows[:-1]:
        before.append(counted(before[-1], row))
    placed = np.zeros_like(panel.density)
    for row, counts in zip(rows[::-1], before[::-1], strict=True):
        placed[:, row] = panel.density[:, row] * (counts * after.cumsum(axis=0)[::-1]).sum(axis=0)
        after = counted(after, row)
    return [placed]
