"""Independent posteriors of one quantity, such as a rate or a mean, with one entry a key. NaN marks an improper one.

Each kind has a coordinate u that rises with the quantity x and covers the whole real line. There its density is smooth
and has one peak, however few or many the events: logit x for a Beta, log x for a Gamma, and x itself for a Student-t.
Arguments broadcast against the keys, which run along the last axis.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np

from streamlearn.numerics import Floats, Ints, Mask, draws
from streamlearn.numerics.distributions import beta_cdf, beta_quantile, gamma_cdf, gamma_quantile
from streamlearn.numerics.elementwise import Numbers, exp, special
from streamlearn.numerics.gamma import log_rising

_NEGLIGIBLE = 36.0  # A tail of e⁻³⁶ is lost in the rounding of 1.
_LARGEST_EXPONENT = 600.0
_HUGE_COUNT = 1e10  # From here on, the quick forms of a log density cancel too many digits.
_FEWEST_DF = 0.25  # With fewer degrees of freedom, a Student-t's tails pass the range of float64.


@dataclass
class Beliefs(ABC):
    def __len__(self) -> int:
        return len(self._parameters()[0])

    def __getitem__(self, rows: slice | Ints | Mask) -> Self:
        return type(self)(*(values[rows] for values in self._parameters()))

    def _parameters(self) -> list[Floats]:
        return [getattr(self, field.name) for field in fields(self)]

    def proper(self) -> Mask:
        """Tell which entries are distributions. The other methods mean nothing for the rest."""
        return np.asarray(np.all([values > 0 for values in self._parameters()], axis=0))

    def kernel_form(self) -> tuple[int, Floats, Floats, Floats] | None:
        """Give the distribution of u as `numerics/propensity.py` takes it, if it is of a kind known there."""
        return None

    @abstractmethod
    def mean(self) -> Floats:
        """Give E[x], or the centre of a symmetric distribution that has no mean."""

    @abstractmethod
    def cdf(self, x: Any) -> Numbers: ...

    @abstractmethod
    def quantile(self, p: Any) -> Numbers: ...

    @abstractmethod
    def quantity(self, u: Numbers) -> Numbers:
        """Give the x at a coordinate."""

    @abstractmethod
    def draw(self, seed: int) -> Floats:
        """Draw a u for each key, or NaN if it is improper. Under a weak prior x would round to 0 or 1, and tie."""

    @abstractmethod
    def peak(self) -> tuple[Floats, Floats, Floats]:
        """Give the u of the highest density, the log of that density, and the distance over which it changes much."""

    @abstractmethod
    def reach(self) -> tuple[Floats, Floats]:
        """Tell how far below and above the peak the probability becomes negligible."""

    @abstractmethod
    def log_fall(self, offset: Floats) -> Floats:
        """Give the log density of u at an offset from the peak, less that at the peak."""

    @abstractmethod
    def excess(self, offset: Floats) -> Floats:
        """Give E[x − mean; u > peak + offset] over the density of u there (Stein's kernel); NaN if there is no mean."""


@dataclass
class BetaBeliefs(Beliefs):
    """x is G(a) / (G(a) + G(b)) for two Gamma variables, so u = log G(a) − log G(b)."""

    a: Floats
    b: Floats

    def kernel_form(self) -> tuple[int, Floats, Floats, Floats]:
        return draws.LOGIT_BETA, self.a, self.b, self.b

    def mean(self) -> Floats:
        return self.a / (self.a + self.b)

    def cdf(self, x: Any) -> Numbers:
        x = np.clip(x, 0, 1)
        return beta_cdf(self.a, self.b, x, 1 - x)

    def quantile(self, p: Any) -> Numbers:
        return beta_quantile(self.a, self.b, p)

    def quantity(self, u: Numbers) -> Numbers:
        return special(np.ndarray).expit(u)

    def draw(self, seed: int) -> Floats:
        return draws.draw(seed, draws.LOGIT_BETA, self.a, self.b)

    def peak(self) -> tuple[Floats, Floats, Floats]:
        a, b = self.a, self.b
        height = _log_gamma_peak(a) + _log_gamma_peak(b) - _log_gamma_peak(a + b)
        return np.log(a / b), height, np.minimum(np.sqrt(1 / a + 1 / b), 1)

    def reach(self) -> tuple[Floats, Floats]:
        (a_below, a_above), (b_below, b_above) = _log_gamma_reach(self.a), _log_gamma_reach(self.b)
        return a_below + b_above, a_above + b_below

    def log_fall(self, offset: Floats) -> Floats:
        """Give a·d − (a + b)·log(1 + mean·(eᵈ − 1)), mirrored so that a is the smaller count and little cancels."""
        fewer, total = np.minimum(self.a, self.b), self.a + self.b
        offset = offset * np.where(self.a <= self.b, 1.0, -1.0)
        near = np.minimum(offset, _LARGEST_EXPONENT)
        growth = np.log1p(fewer / total * np.expm1(near)) + (offset - near)
        if fewer.max(initial=0) < _HUGE_COUNT:
            return np.asarray(fewer * offset - total * growth)
        return np.asarray(
            -fewer * _exp_remainder(offset - growth) - np.maximum(self.a, self.b) * _exp_remainder(-growth)
        )

    def excess(self, offset: Floats) -> Floats:
        return 1 / (self.a + self.b)


@dataclass
class GammaBeliefs(Beliefs):
    shape: Floats
    rate: Floats

    def kernel_form(self) -> tuple[int, Floats, Floats, Floats]:
        return draws.LOG_GAMMA, self.shape, self.rate, self.rate

    def mean(self) -> Floats:
        return self.shape / self.rate

    def cdf(self, x: Any) -> Numbers:
        return gamma_cdf(self.shape, np.maximum(x, 0) * self.rate)

    def quantile(self, p: Any) -> Numbers:
        return gamma_quantile(self.shape, p) / self.rate

    def quantity(self, u: Numbers) -> Numbers:
        return exp(u)

    def draw(self, seed: int) -> Floats:
        return draws.draw(seed, draws.LOG_GAMMA, self.shape, self.rate)

    def peak(self) -> tuple[Floats, Floats, Floats]:
        return np.log(self.mean()), _log_gamma_peak(self.shape), np.minimum(self.shape**-0.5, 1)

    def reach(self) -> tuple[Floats, Floats]:
        return _log_gamma_reach(self.shape)

    def log_fall(self, offset: Floats) -> Floats:
        if self.shape.max(initial=0) < _HUGE_COUNT:
            return np.asarray(self.shape * (offset - np.expm1(np.minimum(offset, _LARGEST_EXPONENT))))
        return -self.shape * _exp_remainder(offset)

    def excess(self, offset: Floats) -> Floats:
        return 1 / self.rate


@dataclass
class StudentBeliefs(Beliefs):
    """A Student-t is Gaussian where `df` is infinite."""

    centre: Floats
    scale: Floats
    df: Floats

    def proper(self) -> Mask:
        return np.isfinite(self.centre + self.scale) & (self.scale > 0) & (self.df >= _FEWEST_DF)

    def kernel_form(self) -> tuple[int, Floats, Floats, Floats]:
        return draws.STUDENT, self.centre, self.scale, self.df

    def mean(self) -> Floats:
        return self.centre

    def cdf(self, x: Any) -> Numbers:
        z = (x - self.centre) / self.scale
        return _special("ndtr", z) if np.isinf(self.df).all() else _special("stdtr", self.df, z)

    def quantile(self, p: Any) -> Numbers:
        return self.centre + self.scale * _special("stdtrit", self._df(), p)

    def quantity(self, u: Numbers) -> Numbers:
        return u

    def draw(self, seed: int) -> Floats:
        standard = draws.draw(seed, draws.STUDENT, self.proper().astype(np.float64), self._df() / 2)
        return self.centre + self.scale * standard

    def peak(self) -> tuple[Floats, Floats, Floats]:
        df = self._df()
        return self.centre, log_rising(df / 2, 0.5) - np.log(np.pi * df) / 2 - np.log(self.scale), self.scale

    def reach(self) -> tuple[Floats, Floats]:
        distance = self.scale * np.sqrt(self._df() * np.expm1(2 * _NEGLIGIBLE / self._df()))
        return distance, distance

    def log_fall(self, offset: Floats) -> Floats:
        return np.asarray(-(self._df() + 1) / 2 * np.log1p((offset / self.scale) ** 2 / self._df()))

    def excess(self, offset: Floats) -> Floats:
        df = np.where(self.df > 1, self._df(), np.nan)
        return np.asarray(self.scale**2 * (df / (df - 1)) + offset**2 / (df - 1))

    def _df(self) -> Floats:
        return np.minimum(self.df, 1e20)  # From here on, float64 cannot tell a Student-t from a Gaussian.


def _special(name: str, *arguments: Any) -> Floats:
    return np.asarray(getattr(special(np.ndarray), name)(*arguments))


def _exp_remainder(x: Floats) -> Floats:
    """Give eˣ − 1 − x, by its series where that cancels."""
    series = x * x * np.polyval([1 / 120, 1 / 24, 1 / 6, 1 / 2], x)
    return np.where(np.abs(x) < 1e-3, series, np.expm1(np.minimum(x, _LARGEST_EXPONENT)) - x)


def _log_gamma_peak(shape: Floats) -> Floats:
    """Give the log of the highest density of log G(a): a·log a − a − log Γ(a), by a series where that cancels."""
    large = np.maximum(shape, 50.0)
    series = np.log(large / (2 * np.pi)) / 2 - np.polyval([1 / 1260, -1 / 360, 1 / 12], large**-2.0) / large
    return np.where(shape < 50, shape * np.log(shape) - shape - _special("gammaln", shape), series)


def _log_gamma_reach(shape: Floats) -> tuple[Floats, Floats]:
    """Chernoff's bound: the tail of log G(a) beyond an offset d holds at most exp(−a·(eᵈ − 1 − d))."""
    distance = np.sqrt(2 * _NEGLIGIBLE / shape) + _NEGLIGIBLE / shape
    return distance, np.log1p(distance)
