"""The Student-t distributions in which regression and Gaussian models answer."""

from functools import lru_cache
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
        self._reach = -float(ndtri((1 - level) / 2) if self.gaussian else stdtrit(self.df, (1 - level) / 2))

    def interval(self, centre: Any, scale: Any) -> Any:
        ends = centre - self._reach * scale, centre + self._reach * scale
        return ends if type(centre) is float else np.stack(ends, axis=-1)

    def prediction(self, centre: Any, noise: float, model: Any, error: Any) -> dict[str, Any]:
        """A StudentPrediction's fields, from the two parts of the squared scale and any outcomes less `centre`.

        The arguments are arrays, or for one point plain floats.
        """
        scale = (noise + model) ** 0.5
        fields = {
            "mean": centre,
            "variance": (noise + model) * self.variance,
            "noise_variance": noise * self.variance,
            "model_variance": model * self.variance,
            "interval": self.interval(centre, scale),
            "mean_interval": self.interval(centre, model**0.5),
            "scale": scale,
            "df": None if self.gaussian else self.df,
        }
        if error is not None:
            fields["log_density"] = self._log_density(z := error / scale) - np.log(scale)
            fields["cdf"] = ndtr(z) if self.gaussian else stdtr(self.df, z)
        return fields

    def _log_density(self, z: Floats) -> Any:
        if self.gaussian:
            return -(z * z + log(2 * pi)) / 2
        return log_rising(self.df / 2, 0.5) - log(pi * self.df) / 2 - (self.df + 1) / 2 * np.log1p(z * z / self.df)


standard = lru_cache(maxsize=16)(Student)
