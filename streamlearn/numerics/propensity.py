"""The chance that one key has the highest draw, in microseconds: the kernel behind each logged decision.

It integrates fₖ · Π Fⱼ over the other keys j, from the top down in Gauss–Legendre panels, as `analysis/quadrature.py`
does for any contest. It gives up where its short formulas would lose digits, and leaves those cases to that.
"""

from math import exp, lgamma, log, log1p, nan, pi, sqrt

from streamlearn.numerics import Floats
from streamlearn.numerics.draws import LOG_GAMMA, LOGIT_BETA
from streamlearn.numerics.jit import inline, kernel

_TOLERANCE = 1e-8  # The most probability that a panel's highest Legendre terms may hold
_NEGLIGIBLE = 1e-11
_HUGE_COUNT = 1e8  # From here on, a log density cancels all but six digits.
_MOST_PANELS = 300
_PEAK, _WIDTH, _CONSTANT, _TOP, _PASSED, _MASS = range(6)  # The columns of `keys`


@inline
def _shared_terms(kind: int, u: float) -> tuple[float, float]:
    """Give the functions of u of which the log density of any logit Beta, or any log Gamma, is a weighted sum."""
    if kind == LOGIT_BETA:
        both = log1p(exp(-abs(u)))
        return min(u, 0.0) - both, -max(u, 0.0) - both
    return u, -exp(min(u, 700.0)) if kind == LOG_GAMMA else 0.0


@inline
def _log_shape(kind: int, first: float, second: float, df: float, terms: tuple[float, float]) -> float:
    """Give the log density, but for its constant."""
    if kind in (LOGIT_BETA, LOG_GAMMA):
        return first * terms[0] + second * terms[1]
    square = ((terms[0] - first) / second) ** 2
    return -square / 2 if df > _HUGE_COUNT else -(df + 1) / 2 * log1p(square / df)


@inline
def _outline(kind: int, first: float, second: float, df: float) -> tuple[float, float, float]:
    """Give a density's peak, the distance over which it changes much, and its constant, or NaN for that."""
    if kind == LOGIT_BETA:
        constant = lgamma(first + second) - lgamma(first) - lgamma(second) if first + second < _HUGE_COUNT else nan
        return log(first / second), min(sqrt(1 / first + 1 / second), 1.0), constant
    if kind == LOG_GAMMA:
        constant = first * log(second) - lgamma(first) if first < _HUGE_COUNT else nan
        return log(first / second), min(1 / sqrt(first), 1.0), constant
    constant = -log(2 * pi) / 2 if df > _HUGE_COUNT else lgamma((df + 1) / 2) - lgamma(df / 2) - log(pi * df) / 2
    return first, second, constant - log(second) if abs(first) < _HUGE_COUNT * second else nan


@kernel
def chance_of_first(
    kind: int, first: Floats, second: Floats, df: Floats, row: int, sign: int, rule: Floats, keys: Floats, work: Floats
) -> float:
    """Give the chance that `row` draws the highest of these proper beliefs, or with a `sign` of −1 the lowest; or NaN.

    `rule` has a row for each node: its weight in the integral down to each node, then in the whole integral and in
    the two highest Legendre coefficients, and last its own place. `keys` has six columns of working space, and `work`
    five rows as long as those of `rule`.
    """
    count, order = len(first), len(rule)
    edge = -1e300
    for key in range(count):
        peak, width, constant = _outline(kind, first[key], second[key], df[key])
        if constant != constant:
            return nan
        reach = 6 * width
        while reach < 1e100:  # In all these densities, a tail holds at most a few times its start's height times this.
            terms = _shared_terms(kind, peak + sign * reach)
            if reach * exp(constant + _log_shape(kind, first[key], second[key], df[key], terms)) < _NEGLIGIBLE:
                break
            reach *= 1.3
        keys[key, _PEAK], keys[key, _WIDTH], keys[key, _CONSTANT] = sign * peak, width, constant
        keys[key, _TOP], keys[key, _PASSED] = sign * peak + reach, 0.0
        edge = max(edge, keys[key, _TOP])

    chance, step = 0.0, 1e300
    one, other, integrand, density, sums = 0, 1, 2, 3, 4  # The rows of `work`
    for _ in range(_MOST_PANELS):
        for key in range(count):  # A panel could straddle a narrow peak without a node on it.
            ahead = edge - keys[key, _PEAK]
            step = min(step, max(6 * keys[key, _WIDTH], 0.75 * ahead, -3 * ahead))
        for node in range(order):
            work[one, node], work[other, node] = _shared_terms(kind, sign * (edge - step * rule[node, order + 3]))
            work[integrand, node] = 1.0 if edge - step < keys[row, _TOP] else 0.0

        roughness = 0.0
        for key in range(count):
            keys[key, _MASS] = 0.0
            if edge - step >= keys[key, _TOP]:
                continue
            for node in range(order):
                shape = _log_shape(kind, first[key], second[key], df[key], (work[one, node], work[other, node]))
                work[density, node] = step * exp(keys[key, _CONSTANT] + shape)
            _apply(rule, work, density, sums)
            keys[key, _MASS] = work[sums, order]
            roughness = max(roughness, abs(work[sums, order + 1]) + abs(work[sums, order + 2]))
            for node in range(order):
                below = max(1 - keys[key, _PASSED] - work[sums, node], 0.0)
                work[integrand, node] *= work[density, node] if key == row else below
        _apply(rule, work, integrand, sums)

        error = max(roughness, abs(work[sums, order + 1]) + abs(work[sums, order + 2])) / _TOLERANCE
        if error <= 1:
            chance, edge, all_below = chance + work[sums, order], edge - step, 1.0
            for key in range(count):
                keys[key, _PASSED] += keys[key, _MASS]
                all_below *= max(1 - keys[key, _PASSED], 0.0) if keys[key, _MASS] or keys[key, _PASSED] < 0.5 else 0.0
            if all_below < _TOLERANCE:  # This bounds what is left of the integral.
                return min(max(chance, 0.0), 1.0)
        step *= min(max(0.85 * max(error, 1e-30) ** (-1 / 14), 0.3), 4.0)
    return nan


@inline
def _apply(rule: Floats, work: Floats, values: int, sums: int) -> None:
    """Weigh one row of `work` by the rule, into another."""
    found = work[sums]
    for column in range(len(found)):
        found[column] = 0.0
    for node in range(len(rule)):
        value, weights = work[values, node], rule[node]
        for column in range(len(found)):
            found[column] += value * weights[column]
