"""The `pooled` prior: one that all keys choose together, so that those with few events borrow from the rest.

It has a centre (a logit or a log of its mean) and a concentration κ, and is the mode over the centre and log κ of the
log evidence of all keys plus log(√κ / (1 + κ)). Without that term, keys that look alike would get κ = ∞.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from streamlearn.numerics import Floats

POOLED = "pooled"

_GRID = np.arange(-16.0, 36.0)  # log κ
_SAMPLE = 256  # Keys that stand in for all while the grid is searched
_REACH, _HALVINGS = 24.0, 32  # Of the search for the centre
_NUDGE, _PRECISION, _MAX_STEPS = 1e-5, 1e-10, 100

Term = Callable[[Floats, Floats, Floats, Floats], Floats]  # Of the centre, κ, and each key's two sums


@dataclass(frozen=True)
class Pool:
    """A family's part: one key's log evidence and its slopes, and the centre's own log hyperprior with its slope."""

    log_evidence: Term
    centre_slope: Term
    concentration_slope: Term  # In log κ
    hyperprior: Callable[[Floats], tuple[Floats, Floats]]

    def mode(self, first: Floats, second: Floats, guess: float) -> tuple[float, float]:
        """Give the centre, which lies near `guess`, and κ."""
        keys = np.sort((first + 1j * second)[(first > 0) | (second > 0)])
        distinct, copies = np.unique(keys, return_counts=True)
        everyone = sample = _Objective(self, distinct, copies.astype(np.float64))
        if len(distinct) > _SAMPLE:
            places = (2 * np.arange(_SAMPLE) + 1) * len(keys) // (2 * _SAMPLE)
            sample = _Objective(self, keys[places], np.full(_SAMPLE, len(keys) / _SAMPLE))
        centre, log_concentration = everyone.climb(sample.best_on_grid(guess))
        return float(centre), float(np.exp(log_concentration))


class _Objective:
    """The objective is the log posterior of the centre and log κ. Its arguments may be arrays of points."""

    def __init__(self, pool: Pool, keys: np.ndarray, copies: Floats) -> None:
        self.pool, self.first, self.second, self.copies = pool, keys.real.copy(), keys.imag.copy(), copies

    def _total(self, term: Term, centre: Floats, log_kappa: Floats) -> Floats:
        each = term(centre[..., np.newaxis], np.exp(log_kappa)[..., np.newaxis], self.first, self.second)
        return np.asarray((each * self.copies).sum(axis=-1))

    def _centre_slope(self, centre: Floats, log_kappa: Floats) -> Floats:
        return self._total(self.pool.centre_slope, centre, log_kappa) + self.pool.hyperprior(centre)[1]

    def _slopes(self, point: Floats) -> Floats:
        centre, log_kappa = point[:1], point[1:]
        concentration = self._total(self.pool.concentration_slope, centre, log_kappa) - np.tanh(log_kappa / 2) / 2
        return np.concatenate([self._centre_slope(centre, log_kappa), concentration])

    def best_on_grid(self, guess: float) -> Floats:
        """There can be several maxima in κ, but for each κ one best centre, which bisection finds."""
        centres = np.full(len(_GRID), guess)
        for halving in range(_HALVINGS):
            centres += np.sign(self._centre_slope(centres, _GRID)) * _REACH / 2 ** (halving + 1)
        values = self._total(self.pool.log_evidence, centres, _GRID) + self.pool.hyperprior(centres)[0]
        best = np.argmax(values + _GRID / 2 - np.logaddexp(0, _GRID))
        return np.array([centres[best], _GRID[best]])

    def climb(self, point: Floats) -> Floats:
        """Use Newton's method, always uphill. A step that overshoots halves the longest that is allowed."""
        longest, last = 1.0, np.zeros(2)
        for _ in range(_MAX_STEPS):
            slopes = self._slopes(point)
            by_centre, by_kappa = ((self._slopes(point + nudge) - slopes) / _NUDGE for nudge in np.eye(2) * _NUDGE)
            drift = -by_kappa[0] / by_centre[0]  # How the best centre moves with log κ
            along = (slopes[1] + drift * slopes[0]) / abs(by_kappa[1] + drift * by_kappa[0])
            step = np.nan_to_num([slopes[0] / abs(by_centre[0]) + drift * along, along], posinf=1.0, neginf=-1.0)
            size = np.abs(step).max()
            if size < _PRECISION:
                return np.asarray(point + step)
            if longest < _PRECISION:
                return point
            if step @ last < 0:
                longest = min(longest, np.abs(last).max()) / 2
            last = step * min(1, longest / size)
            point = point + last
        return point
