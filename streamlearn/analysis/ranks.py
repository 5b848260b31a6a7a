"""How likely each key is to come first, or among the first few, and what choosing it would lose.

Keys that are alike are integrated once, and those that are sure to lie too low are not integrated at all.
"""

from functools import partial

import numpy as np

from streamlearn.analysis.quadrature import Contests, Panel, sweep
from streamlearn.families.batches import distinct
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
    owners = np.repeat(np.arange(len(sizes)), sizes)
    firsts, kinds = distinct(*vars(beliefs).values(), owners)
    beliefs, contests = beliefs[firsts], Contests(np.bincount(owners[firsts]), np.bincount(kinds))
    chances, gains = _contested(beliefs, contests, sign)
    chances /= contests.total(chances)
    means = sign * beliefs.mean()
    behind = contests.shared(np.maximum, means) - means
    return chances[kinds], (behind + np.maximum(contests.total(gains - chances * behind), 0))[kinds]


def _contested(beliefs: Beliefs, contests: Contests, sign: int) -> Floats:
    """The two integrals of `_leading`."""
    lowest, highest = _ends(beliefs, sign)
    hopeful = highest >= contests.shared(np.maximum, lowest)
    found, rows, contests = np.zeros((2, len(beliefs))), np.flatnonzero(hopeful), contests[hopeful]
    for group in np.split(
        np.arange(len(contests.sizes)), np.flatnonzero(np.diff(contests.starts // _KEYS_AT_ONCE)) + 1
    ):
        part = slice(contests.starts[group[0]], contests.starts[group[-1]] + contests.sizes[group[-1]])
        some = Contests(contests.sizes[group], contests.copies[part])
        found[:, rows[part]] = sweep(beliefs[rows[part]], some, sign, 1, _leading)
    return found


def _ends(beliefs: Beliefs, sign: int) -> tuple[Floats, Floats]:
    """The coordinates between which each key is all but sure to lie."""
    peak, (below, above) = sign * beliefs.peak()[0], beliefs.reach()[::sign]
    return peak - below, peak + above


def _leading(panel: Panel) -> list[Floats]:
    hazard = panel.density / panel.cdf
    leads = hazard * np.exp(panel.contests.total(np.log(panel.cdf)))
    rivals = panel.contests.total(hazard) - hazard  # The slope of log Gₖ
    return [leads, leads * rivals * panel.beliefs.excess(panel.offsets)]


def chances_among_first(beliefs: Beliefs, rows: Ints, sign: int = 1) -> Floats:
    """For each of K `rows`, the probability that it is among the first K of all keys.

    >>> from streamlearn.families.beliefs import BetaBeliefs
    >>> chances_among_first(BetaBeliefs(np.ones(5), np.ones(5)), np.array([3, 0])).round(12).tolist()
    [0.4, 0.4]
    """
    if len(rows) in (0, len(beliefs)):
        return np.ones(len(rows))
    lowest, highest = _ends(beliefs, sign)
    rivals = highest >= np.partition(lowest, -len(rows))[-len(rows)]
    rivals[rows] = False
    others = np.flatnonzero(rivals)
    firsts, kinds = distinct(*vars(beliefs[others]).values())
    keys, copies = np.append(rows, others[firsts]), np.append(np.ones_like(rows), np.bincount(kinds))
    contest, integrand = Contests(np.array([len(keys)]), copies), partial(_placing, len(rows))
    return np.clip(sweep(beliefs[keys], contest, sign, len(rows), integrand)[0, : len(rows)], 0, 1)


def _placing(places: int, panel: Panel) -> list[Floats]:
    """fₖ · P(fewer than K of the others lie higher) for the first K keys, from counts before k and after it."""

    def counted(counts: Floats, row: int) -> Floats:
        """The distribution of how many keys lie higher, up to K − 1, with one more key."""
        higher = counts * (1 - panel.cdf[:, row])
        return np.asarray(counts - np.diff(higher, axis=0, prepend=0))

    after = np.zeros((places, len(panel.cdf)))
    after[0] = 1
    before = [_counts(panel.cdf[:, places:], panel.contests.copies[places:], places)]
    for row in range(places - 1):
        before.append(counted(before[-1], row))
    placed = np.zeros_like(panel.density)
    for row, counts in reversed(list(enumerate(before))):
        placed[:, row] = panel.density[:, row] * (counts * after.cumsum(axis=0)[::-1]).sum(axis=0)
        after = counted(after, row)
    return [placed]


def _counts(cdf: Floats, copies: Ints, places: int) -> Floats:
    """P(0), P(1), … P(`places` − 1 keys lie higher) at each node: the first coefficients of Π (F + (1 − F)·t)^copies.

    >>> _counts(np.array([[0.5, 0.5]]), np.array([3, 1]), places=3)[:, 0].tolist()
    [0.0625, 0.25, 0.375]
    """
    found = np.zeros((places, len(cdf)))
    found[0] = 1
    for bit in reversed(range(int(copies.max(initial=0)).bit_length())):
        found, own = _times(found, found, places), cdf[:, copies >> bit & 1 == 1]
        factors = np.array([own, 1 - own][:places])
        while factors.shape[2]:  # Multiplied in pairs
            half, odd = divmod(factors.shape[2], 2)
            if odd:
                found = _times(factors[..., -1], found, places)
            factors = _times(factors[..., :half], factors[..., half : 2 * half], places)
    return found


def _times(a: Floats, b: Floats, most: int) -> Floats:
    """The first coefficients of a product of polynomials. They run along the first axis."""
    found = np.zeros((min(len(a) + len(b) - 1, most), *a.shape[1:]))
    for power, coefficient in enumerate(a):
        found[power : power + len(b)] += coefficient * b[: len(found) - power]
    return found
