"""The weight λ of a ridge penalty, in float64.

The problem is a design A and an outcome g in triangular form, whose least-squares fit leaves `residual`. All depends on
M = AAᵀ + λI. Reflections turn g into (|g|, 0, …) and A into a lower bidiagonal matrix (Golub and Kahan), with α on its
diagonal and β below. Eliminating M from its last row up then takes O(n) for each λ, and nothing cancels:

    s[i] = λ + α[i]²·s[i + 1] / d[i + 1]        d[i] = s[i] + β[i]²        (the pivots, with β[0] = 0)
"""

import numpy as np

from streamlearn.numerics import Floats
from streamlearn.numerics.jit import called, inline
from streamlearn.numerics.lanes import WIDE, fma, load, spread_wide, store, total

_LOWEST, _STEP, _POINTS = -78.0, 0.25, 376  # Of log(λ / df). Lower, λ is lost in rounding; higher, it has no rival.
_ZOOMS, _ZOOM_POINTS = 5, 16
_STRIDE = 12  # In points of the grid


def workspace(size: int) -> tuple[Floats, Floats]:
    """Give zeros for a problem of so many rows and columns, and room for the search.

    Row i of the problem is `problem[i, 0]`: g, then A.
    """
    return np.zeros((size + 2, 1, (size + 1) // WIDE * WIDE + WIDE)), np.empty((2, 7, _POINTS))


@inline
def _add_row(problem: Floats, row: int, factor: float, other: int, start: int) -> None:
    factors = spread_wide(factor)
    for j in range(start // WIDE * WIDE, problem.shape[2], WIDE):
        store(problem, row, 0, j, fma(factors, load(problem, other, 0, j, factors), load(problem, row, 0, j, factors)))


@inline
def _dot(problem: Floats, row: int, other: int, start: int) -> float:
    sums = spread_wide(0.0)
    for j in range(start // WIDE * WIDE, problem.shape[2], WIDE):
        sums = fma(load(problem, row, 0, j, sums), load(problem, other, 0, j, sums), sums)
    return total(sums)  # type: ignore[no-any-return]


@inline
def _bidiagonalise(problem: Floats) -> None:
    """Leave ±|g| at [0, 0], α[i] at [i, i + 1] and β[i] at [i, i]. The last two rows hold the reflections."""
    size, width = len(problem) - 2, problem.shape[2]
    left, right = size, size + 1
    for k in range(size):
        for j in range(width):
            problem[left, 0, j] = problem[right, 0, j] = 0.0
        for i in range(k, size):
            _add_row(problem, left, problem[i, 0, k], i, k)
        length = np.copysign(np.sqrt(problem[left, 0, k]), problem[k, 0, k])
        if length != 0:
            _add_row(problem, left, length, k, k)
            problem[k, 0, k] += length
            scale = -1 / (length * problem[k, 0, k])
            for i in range(k, size):
                _add_row(problem, i, scale * problem[i, 0, k], left, k)
            problem[k, 0, k] = -length
        for j in range(k + 1, size + 1):
            problem[right, 0, j] = problem[k, 0, j]
        length = np.copysign(np.sqrt(_dot(problem, right, right, k)), problem[k, 0, k + 1])
        if length != 0:
            problem[right, 0, k + 1] += length
            scale = -1 / (length * problem[right, 0, k + 1])
            for i in range(k + 1, size):
                _add_row(problem, i, scale * _dot(problem, i, right, k), right, k)
            problem[k, 0, k + 1] = -length


@inline
def _diagonals(problem: Floats, i: int) -> tuple[float, float]:
    return problem[i, 0, i + 1], problem[i, 0, i] if i else 0.0


@called
def _slopes(problem: Floats, residual: float, df: float, first: float, step: float, count: int, work: Floats) -> None:
    """Put in work[0] the slope in log λ of twice the objective, at `count` points of log λ that lie a `step` apart."""
    slopes, lambdas, ratios, rises, lost, inverses, gains = (
        work[0],
        work[1],
        work[2],
        work[3],
        work[4],
        work[5],
        work[6],
    )
    size, point, factor = len(problem) - 2, np.exp(first), np.exp(step)
    for k in range(count):
        lambdas[k], ratios[k], rises[k], lost[k], point = point, 1.0, 0.0, 0.0, point * factor
    for i in range(size - 1, -1, -1):
        alpha, beta = _diagonals(problem, i)
        for k in range(count):  # `ratios` is s/d and `rises` its slope in λ; `gains` is the slope of log d.
            s = lambdas[k] + alpha**2 * ratios[k]
            inverses[k] = 1 / (s + beta**2)
            gains[k] = (1 + alpha**2 * rises[k]) * inverses[k]
            ratios[k], rises[k] = s * inverses[k], beta**2 * gains[k] * inverses[k]
            lost[k] += lambdas[k] * gains[k]
    for k in range(count):
        shrunk, hyperprior = problem[0, 0, 0] ** 2 * lambdas[k] * inverses[k], (1 - lambdas[k]) / (1 + lambdas[k])
        slopes[k] = size - lost[k] - df * shrunk / (residual + shrunk) * (1 - lambdas[k] * gains[k]) + hyperprior


@inline
def _effects(problem: Floats, shrinkage: float) -> tuple[float, float]:
    """Give λ·gᵀM⁻¹g, which the penalty adds to the sum of squares, and log det(M/λ)."""
    ratio, pivot, log_det = 1.0, 1.0, 0.0
    for i in range(len(problem) - 3, -1, -1):
        alpha, beta = _diagonals(problem, i)
        s = shrinkage + alpha**2 * ratio
        pivot = s + beta**2
        ratio, log_det = s / pivot, log_det + np.log(pivot / shrinkage)
    return shrinkage * problem[0, 0, 0] ** 2 / pivot, log_det


@inline
def _fall(slopes: Floats, start: int, count: int) -> int:
    """Give the next point after which the slope turns from positive, or else `count`."""
    for k in range(start, count - 1):
        if slopes[k] > 0 >= slopes[k + 1]:
            return k
    return count


@inline
def _peak(problem: Floats, residual: float, df: float, low: float, work: Floats) -> float:
    step, share = _STEP, 0.0
    for _ in range(_ZOOMS):
        step /= _ZOOM_POINTS - 1
        _slopes(problem, residual, df, low, step, _ZOOM_POINTS, work)
        k = _fall(work[0], 0, _ZOOM_POINTS)
        if k == _ZOOM_POINTS:  # Rounding has moved it just past an end.
            return low + (_ZOOM_POINTS - 1) * step if work[0, 0] > 0 else low
        low, share = low + k * step, work[0, k] / (work[0, k] - work[0, k + 1])
    return low + share * step


@inline
def _grid(problem: Floats, residual: float, df: float) -> tuple[float, int]:
    """Give the first log λ and the number of points of that part of the grid outside which the slope cannot turn.

    Above 2·trace(AAᵀ) + 3, the hyperprior falls by more than the determinant can rise. Below 1/3 it rises by over a
    half, which is more than the sum of squares can take while the penalty adds under 1/(2·df) of it.
    """
    lowest, trace = _LOWEST + np.log1p(df), 0.0
    for i in range(len(problem) - 2):
        alpha, beta = _diagonals(problem, i)
        trace += alpha**2 + beta**2
    stop, start = (np.log(2 * trace + 3) - lowest) / _STEP + 2, int(np.floor((np.log(1 / 3) - lowest) / _STEP))
    while start > 0:
        shrunk = _effects(problem, np.exp(lowest + start * _STEP))[0]
        if 2 * df * shrunk < residual + shrunk:
            break
        start -= _STRIDE
    start = max(start, 0)
    return lowest + start * _STEP, max(int(stop) if stop < _POINTS else _POINTS, start + 2) - start


@inline
def best_shrinkage(problem: Floats, residual: float, df: float, search: Floats) -> float:
    """Give the λ that maximises −½ log det(M/λ) − ½ df·log(residual + λ·gᵀM⁻¹g) + log(√λ / (1 + λ)).

    There can be several maxima: each is refined, and the highest wins.
    """
    _bidiagonalise(problem)
    lowest, count = _grid(problem, residual, df)
    _slopes(problem, residual, df, lowest, _STEP, count, search[0])
    best, highest, candidate, k = 1.0, -np.inf, lowest, -1
    while True:
        shrinkage = np.exp(candidate)
        shrunk, log_det = _effects(problem, shrinkage)
        value = candidate - 2 * np.log1p(shrinkage) - log_det - df * np.log(residual + shrunk)
        if value > highest:
            best, highest = shrinkage, value
        if k == count:
            return best
        k = _fall(search[0, 0], k + 1, count)
        candidate = lowest + min(k, count - 1) * _STEP
        if k < count:
            candidate = _peak(problem, residual, df, candidate, search[1])
