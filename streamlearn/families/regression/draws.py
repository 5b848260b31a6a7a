"""Whole curves drawn from the posterior of the weights (Bishop, figure 3.9)."""

from math import inf, nan
from typing import Any

import numpy as np

from streamlearn.families.contract import Notes
from streamlearn.families.regression.fit import Fit
from streamlearn.numerics import Floats, Ints


def draw(
    fit: Fit, numbers: Floats, levels: Ints, random: np.random.Generator, count: int
) -> tuple[dict[str, Any], Notes]:
    """m(x) + σ Σ y[j]·ε[j] / √D[j] at each point, where a curve has one σ and one standard Gaussian ε throughout."""
    found, df = fit.project(fit.basis.at(numbers, levels)[0]), fit.spread_df
    root = found.solved / np.sqrt(np.where(fit.free, inf, fit.pivots[:-1]))
    shocks = random.standard_normal((root.shape[1], count))
    noise = fit.noise_scale * (df / random.chisquare(df, count) if 0 < df < inf else 1)
    centre = np.where(found.estimable, found.mean[0], nan)
    return {"curves": centre[:, np.newaxis] + np.sqrt(noise) * (root @ shocks)}, {}
