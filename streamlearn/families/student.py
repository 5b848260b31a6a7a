"""The Student-t distributions in which regression and Gaussian models answer."""

from math import inf, log, nan, pi
from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri, stdtr, stdtrit

from streamlearn.numerics import Floats
from streamlearn.numerics.gamma import log_rising

HEAVY_TAILS = "With 2 degrees of freedom or fewer the variance is not finite; scale and intervals still hold."


class Student:
    """The standard Student-t: a Gaussian if `df` is infinite, and unknown unless it is positive."""

    def __init__(self, df: float, level: float) -> None:
        self.gaussian = df == inf
        self.df = df if df > 0 else nan
        self.variance = 1.0 if self.gaussian else df / (df - 2) if df > 2 else nan
        self._reach = -(ndtri((1 - level) / 2) if self.gaussian else stdtrit(self.df, (1 - level) / 2))

    def interval(self, centre: Any, scale: Any) -> Floats:
        return np.stack([centre - self._reach * scale, centre + self._reach * scale], axis=-1)

    def prediction(self, centre: Floats, noise: float, model: Floats, error: Floats) -> dict[str, Any]:
        """A StudentPrediction's fields, from the two parts of the squared scale and the outcomes less `centre`."""
        scale = np.sqrt(noise + model)
        z = error / scale
        return {
            "mean": centre,
            "variance": (noise + model) * self.variance,
            "noise_variance": noise * self.variance,
            "model_variance": model * self.variance,
            "interval": self.interval(centre, scale),
            "mean_interval": self.interval(centre, np.sqrt(model)),
            "scale": scale,
            "df": nan if self.gaussian else self.df,
            "log_density": self._log_density(z) - np.log(scale),
            "cdf": ndtr(z) if self.gaussian else stdtr(self.df, z),
        }

    def _log_density(self, z: Floats) -> Any:
        if self.gaussian:
            return -(z**2 + log(2 * pi)) / 2
        return log_rising(self.df / 2, 0.5) - log(pi * self.df) / 2 - (self.df + 1) / 2 * np.log1p(z**2 / self.df)
