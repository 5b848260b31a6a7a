"""How strongly the `auto` prior shrinks: the λ that maximises log evidence + log(√λ / (1 + λ))."""

import numpy as np

from streamlearn.numerics import Floats

_GRID = np.arange(-78, 16, 0.25)  # log(λ / Σw). Lower, λ is lost in the rounding of the data; higher, it has no rival.
_ZOOMS = 4


def best_shrinkage(design: Floats, outcome: Floats, residual: float, df: float) -> float:
    """λ for a centred and scaled problem in triangular form, whose least-squares fit leaves `residual`.

    With the design's singular values s, and the outcome's parts g along them, the log evidence is, up to a constant,

        −½ Σ log(1 + s²/λ) − ½ df · log(residual + Σ g²·λ/(s² + λ)).

    Every term is positive, so nothing cancels. There can be several maxima: each is refined, and the highest wins.
    """
    if df <= 0 or design.size == 0 or residual + outcome @ outcome == 0:
        return 1.0  # The data say nothing about λ, and this is the hyperprior's mode.
    directions, singular, _ = np.linalg.svd(design, full_matrices=False)
    s2, g2 = singular**2, (outcome @ directions) ** 2

    def profile(log_lambda: Floats) -> tuple[Floats, Floats]:
        """Twice the objective, and its slope."""
        shrinkage = np.exp(log_lambda)
        total = s2 + shrinkage[:, np.newaxis]
        lost, kept = shrinkage[:, np.newaxis] / total, s2 / total
        unexplained = residual + lost @ g2
        value = np.log(lost).sum(axis=1) - df * np.log(unexplained) + log_lambda - 2 * np.log1p(shrinkage)
        return value, kept.sum(axis=1) - df * ((lost * kept) @ g2) / unexplained + (1 - shrinkage) / (1 + shrinkage)

    def peaks(grid: Floats, zooms: int) -> list[float]:
        slope = profile(grid)[1]
        falls = np.flatnonzero((slope[:-1] > 0) & (slope[1:] <= 0))
        if zooms == 0:
            return [grid[i] + (grid[i + 1] - grid[i]) * slope[i] / (slope[i] - slope[i + 1]) for i in falls]
        return [(peaks(np.linspace(grid[i], grid[i + 1], 33), zooms - 1) or [grid[i]])[0] for i in falls]

    grid = _GRID + np.log1p(df)
    candidates = np.array([grid[0], *peaks(grid, _ZOOMS), grid[-1]])
    return float(np.exp(candidates[profile(candidates)[0].argmax()]))
