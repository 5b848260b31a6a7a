"""Whole curves drawn from one key's posterior of the weights (Bishop, figure 3.9)."""

from math import inf, nan
from typing import Any

import numpy as np

from streamlearn.families.contract import Notes
from streamlearn.families.regression.basis import Features
from streamlearn.families.regression.fit import Fit


def draw(fit: Fit, points: Features, random: np.random.Generator, count: int) -> tuple[dict[str, Any], Notes]:
    """m(x) + σ Σ y[j]·ε[j] / √D[j] at each point, where a curve has one σ and one standard Gaussian ε throughout."""
    found, df = fit.project(fit.basis.at(points)[0][np.newaxis], np.arange(1)), fit.prior.spread_df(fit.df[0])
    root = found.solved[0] * np.sqrt(fit.variances[0])
    shocks = random.standard_normal((root.shape[1], count))
    noise = fit.noise_scale[0] * (df / random.chisquare(df, count) if 0 < df < inf else 1)
    centre = np.where(found.estimable[0], found.mean[0, :, 0], nan)
    return {"curves": centre[:, np.newaxis] + np.sqrt(noise) * (root @ shocks)}, {}
