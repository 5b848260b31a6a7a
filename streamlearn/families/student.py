"""The Student-t distributions in which regression and Gaussian models answer."""

from functools import lru_cache
from math import inf, log, nan, pi
from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri, stdtr, stdtrit

from streamlearn.families.batches import distinct
from streamlearn.numerics import Floats, Ints
from streamlearn.numerics.gamma import log_rising

HEAVY_TAILS = "With 2 degrees of freedom or fewer the variance is not finite; scale and intervals still hold."


def positive(x: Any) -> Any:
    """A number or an array, with NaN wherever it is not positive."""
    return np.where(x > 0, x, nan) if type(x) is np.ndarray else x if x > 0 else nan


class Student:
    """The standard Student-t: a Gaussian if `df` is the number infinity, and unknown unless it is positive.

    If `df` is an array with an entry for each key, this is the distribution at each of the `keys`.
    """

    def __init__(self, df: Any, level: float, keys: Ints | None = None) -> None:
        self._dfs, tail = positive(df), (1 - level) / 2
        self.df, self.gaussian = self._dfs, False
        self._places: Any = ()
        if type(df) is np.ndarray:  # Many keys share their df, and a quantile takes a microsecond.
            firsts, places = distinct(df)
            self._dfs, self._places = self._dfs[firsts], places[keys]
            self.df, self._reach = self._dfs[self._places], -stdtrit(self._dfs, tail)[self._places]
        else:
            self.gaussian = df == inf
            self._reach = -float(ndtri(tail) if self.gaussian else stdtrit(self.df, tail))
        self.variance = 1.0 if self.gaussian else self.df / positive(self.df - 2)

    def interval(self, centre: Any, scale: Any) -> Any:
        ends = centre - self._reach * scale, centre + self._reach * scale
        return ends if type(centre) is float else np.stack(ends, axis=-1)

    def prediction(self, centre: Any, noise: Any, model: Any, error: Any) -> dict[str, Any]:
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
        peak = log_rising(self._dfs / 2, 0.5) - np.log(pi * self._dfs) / 2
        return peak[self._places] - (self.df + 1) / 2 * np.log1p(z * z / self.df)


standard = lru_cache(maxsize=16)(Student)
