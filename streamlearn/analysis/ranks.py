"""How likely each key is to come first, or among the first few, and what choosing it would lose.

Keys that are alike are integrated once, and those that are sure to lie too low are not integrated at all.
"""

from functools import cache, partial

import numpy as np

from streamlearn.analysis.quadrature import Contests, Nodes, panel_rule, sweep
from streamlearn.families.batches import distinct
from streamlearn.families.beliefs import Beliefs
from streamlearn.numerics import Floats, Ints, Mask, kernels

_KEYS_AT_ONCE = 1024  # A panel of so many stays in the processor's cache.
_KERNEL_ORDER = 20
_FEW_KEYS = 32  # To sort out so few would take longer than to integrate them.


def chances_and_losses(beliefs: Beliefs, sizes: Ints, sign: int = 1) -> tuple[Floats, Floats]:
    """Give P(xₖ is the largest) and E[max x − xₖ] in consecutive contests of these sizes. A `sign` of −1 minimises.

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
    rows, kinds, contests = _kinds(beliefs, sizes)
    beliefs, found = beliefs[rows], np.zeros((2, len(rows)))
    chosen = _hopeful(beliefs, contests, sign, 1)
    hopeful = np.flatnonzero(chosen)
    for part, some in contests[chosen].split(_KEYS_AT_ONCE):
        found[:, hopeful[part]] = sweep(beliefs[hopeful[part]], some, sign, 1, _leading)
    chances, gains = found[0] / contests.total(found[0]), found[1]
    means = sign * beliefs.mean()
    behind = contests.shared(np.maximum, means) - means
    return chances[kinds], (behind + np.maximum(contests.total(gains - chances * behind), 0))[kinds]


def _kinds(beliefs: Beliefs, sizes: Ints) -> tuple[Ints, Ints, Contests]:
    """Give the first of each kind of key in each contest, each key's kind, and the contests of the kinds."""
    if len(beliefs) <= _FEW_KEYS:
        return np.arange(len(beliefs)), np.arange(len(beliefs)), Contests(sizes)
    owners = np.repeat(np.arange(len(sizes)), sizes)
    firsts, kinds = distinct(*vars(beliefs).values(), owners)
    return firsts, kinds, Contests(np.bincount(owners[firsts]), np.bincount(kinds))


def _hopeful(beliefs: Beliefs, contests: Contests, sign: int, places: int) -> Mask:
    """Tell which keys may be among the first few. For more `places` than one, there is one contest."""
    if len(beliefs) <= _FEW_KEYS:
        return np.ones(len(beliefs), bool)
    peak, (below, above) = sign * beliefs.peak()[0], beliefs.reach()[::sign]
    bar = contests.shared(np.maximum, peak - below) if places == 1 else np.partition(peak - below, -places)[-places]
    return np.asarray(peak + above >= bar)


def _leads(panel: Nodes) -> Floats:
    """Give fₖ·Gₖ."""
    return np.asarray(panel.density / panel.cdf * np.exp(panel.contests.total(np.log(panel.cdf))))


def _leading(panel: Nodes) -> list[Floats]:
    hazard, leads = panel.density / panel.cdf, _leads(panel)
    rivals = panel.contests.total(hazard) - hazard  # The slope of log Gₖ
    return [leads, leads * rivals * panel.beliefs.excess(panel.offsets)]


def chances_among_first(beliefs: Beliefs, rows: Ints, sign: int = 1) -> Floats:
    """Give for each of K `rows` the probability that it is among the first K of all keys.

    >>> from streamlearn.families.beliefs import BetaBeliefs
    >>> chances_among_first(BetaBeliefs(np.ones(5), np.ones(5)), np.array([3, 0])).round(12).tolist()
    [0.4, 0.4]
    """
    if len(rows) in (0, len(beliefs)):
        return np.ones(len(rows))
    rivals = _hopeful(beliefs, Contests(np.array([len(beliefs)])), sign, len(rows))
    rivals[rows] = False
    others = np.flatnonzero(rivals)
    firsts, _, rest = _kinds(beliefs[others], np.array([len(others)]))
    keys, copies = np.concatenate([rows, others[firsts]]), np.concatenate([np.ones(len(rows), np.int64), rest.copies])
    integrand = partial(_placing, len(rows)) if len(rows) > 1 else lambda panel: [_leads(panel)]
    chances = sweep(beliefs[keys], Contests(np.array([len(keys)]), copies), sign, len(rows), integrand)
    return np.clip(chances[0, : len(rows)], 0, 1)


def chance_of_first(beliefs: Beliefs, row: int, sign: int = 1) -> float:
    """Give one key's chance of being first, to about eight decimals. It is compiled, and so suits a busy process."""
    form, chance = beliefs.kernel_form(), np.nan
    if form:
        kind, *parameters = form
        rule = _kernel_rule()
        space = np.empty((len(parameters[0]), 6)), np.empty((5, rule.shape[1]))
        chance = kernels("propensity").chance_of_first(kind, *map(np.array, parameters), row, sign, rule, *space)
    if chance == chance:
        return chance
    with np.errstate(all="ignore"):
        return float(chances_among_first(beliefs, np.array([row]), sign).item())


@cache
def _kernel_rule() -> Floats:
    nodes, weights, integrals, coefficients = panel_rule(_KERNEL_ORDER)
    return np.ascontiguousarray(np.vstack([integrals, weights, coefficients[-2:], nodes]).T)


def _placing(places: int, panel: Nodes) -> list[Floats]:
    """Give fₖ · P(fewer than K of the others lie higher) for the first K keys, from counts before k and after it."""

    def counted(counts: Floats, row: int) -> Floats:
        """Give the distribution of how many keys lie higher, up to K − 1, with one more key."""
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
    """Give P(k keys lie higher) at each node for k < `places`: the first coefficients of Π (F + (1 − F)·t)^copies.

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
    """Give the first coefficients of a product of polynomials. They run along the first axis."""
    found = np.zeros((min(len(a) + len(b) - 1, most), *a.shape[1:]))
    for power, coefficient in enumerate(a):
        found[power : power + len(b)] += coefficient * b[: len(found) - power]
    return found
