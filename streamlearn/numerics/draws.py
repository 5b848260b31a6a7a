"""Random draws that follow from a seed alone. Seeding one of numpy's generators takes ten times as long as a decision.

The uniform numbers are SplitMix64's (Steele, Lea and Flood), the Gaussian ones come from Marsaglia's polar method, and
the Gamma ones from Marsaglia and Tsang's. A short command runs `_fill` as it stands, and so need not load numba. A
process that draws much compiles it, which changes no bit.
"""

from collections.abc import Callable
from functools import cache
from math import exp, log, nan, sqrt

import numpy as np

from streamlearn.numerics import Floats, kernels

LOGIT_BETA, LOG_GAMMA, STUDENT = range(3)

_STEP, _FIRST, _SECOND = np.uint64(0x9E3779B97F4A7C15), np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB)
_SHIFTS = np.uint64(30), np.uint64(27), np.uint64(31), np.uint64(11)
_DRAWS_WORTH_COMPILING = 2000

_interpreted = 0


def _fill(seed: int, kind: int, first: Floats, second: Floats, found: Floats) -> None:
    state, spare = np.uint64(seed) * _FIRST, nan  # Consecutive seeds must start far apart.

    def uniform() -> float:
        nonlocal state
        state += _STEP
        bits = (state ^ (state >> _SHIFTS[0])) * _FIRST
        bits = (bits ^ (bits >> _SHIFTS[1])) * _SECOND
        return (float((bits ^ (bits >> _SHIFTS[2])) >> _SHIFTS[3]) + 0.5) / 2.0**53

    for key in range(len(found)):
        if not (first[key] > 0 and second[key] > 0):
            found[key] = nan
            continue
        # Each of two variables is a log G(shape), or with a shape of 0 the Gaussian that a Student-t starts from.
        one = other = 0.0
        for turn in range(1 if kind == LOG_GAMMA else 2):
            shape = second[key] if turn else (0.0 if kind == STUDENT else first[key])
            d = (shape if shape >= 1 else shape + 1) - 1 / 3
            while True:
                z, spare = spare, nan
                while z != z:
                    x, y = 2 * uniform() - 1, 2 * uniform() - 1
                    square = x * x + y * y
                    if 0 < square < 1:
                        factor = sqrt(-2 * log(square) / square)
                        z, spare = x * factor, y * factor
                root, u = 1 + z / sqrt(9 * d), uniform()
                cube = root * root * root
                if not shape or u < 1 - 0.0331 * z * z * z * z:
                    break
                if root > 0 and log(u) < z * z / 2 + d * (1 - cube + log(cube)):
                    break
            other = log(d * cube) if shape else z
            if 0 < shape < 1:  # log G(a) = log G(a + 1) + log(uniform) / a, which cannot underflow.
                other += log(uniform()) / shape
            if not turn:
                one = other
        if kind == STUDENT:
            found[key] = one * sqrt(second[key]) * exp(min(-other / 2, 700.0))
        else:
            found[key] = one - (other if kind == LOGIT_BETA else log(second[key]))


@cache
def _compiled() -> Callable[[int, int, Floats, Floats, Floats], None]:
    return kernels("jit").kernel(_fill)  # type: ignore[no-any-return]


def draw(seed: int, kind: int, first: Floats, second: Floats) -> Floats:
    """Draw once for each key, or give NaN unless both of its parameters are positive.

    Those are a Beta's two shapes; a Gamma's shape and rate; or anything and half the df of a standard Student-t.

    >>> round(float(np.exp(draw(7, LOG_GAMMA, np.full(1000, 6.0), np.full(1000, 2.0))).mean()))
    3
    """
    global _interpreted
    found = np.empty(len(first))
    if _interpreted < _DRAWS_WORTH_COMPILING:
        _interpreted += len(first)
    if _interpreted >= _DRAWS_WORTH_COMPILING:
        _compiled()(seed % 2**63, kind, first, second, found)
    else:
        with np.errstate(all="ignore"):
            _fill(seed % 2**63, kind, first, second, found)
    return found
