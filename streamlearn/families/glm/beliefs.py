"""Posteriors of a probability or a rate whose logit or logarithm, the coordinate u, is Gaussian."""

from abc import abstractmethod
from dataclasses import dataclass
from math import pi
from typing import Any

import numpy as np

from streamlearn.families.beliefs import Beliefs, StudentBeliefs
from streamlearn.numerics import Floats, Mask, kernels
from streamlearn.numerics.elementwise import Numbers, exp, special

_REACH = 8.5  # In standard deviations
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(48)


@dataclass
class _Transformed(Beliefs):
    centre: Floats
    scale: Floats

    @abstractmethod
    def coordinate(self, x: Any) -> Numbers:
        """Give the u of a quantity."""

    def _gaussian(self) -> StudentBeliefs:
        return StudentBeliefs(self.centre, self.scale, np.full(len(self.centre), np.inf))

    def kernel_form(self) -> tuple[int, Floats, Floats, Floats]:
        return self._gaussian().kernel_form()

    def proper(self) -> Mask:
        return np.isfinite(self.centre + self.scale) & (self.scale > 0)

    def cdf(self, x: Any) -> Numbers:
        return special(np.ndarray).ndtr((self.coordinate(x) - self.centre) / self.scale)

    def quantile(self, p: Any) -> Numbers:
        return self.quantity(self.centre + self.scale * special(np.ndarray).ndtri(p))

    def draw(self, seed: int) -> Floats:
        return self._gaussian().draw(seed)

    def peak(self) -> tuple[Floats, Floats, Floats]:
        return self.centre, -np.log(2 * pi) / 2 - np.log(self.scale), self.scale

    def reach(self) -> tuple[Floats, Floats]:
        return _REACH * self.scale, _REACH * self.scale

    def log_fall(self, offset: Floats) -> Floats:
        return np.asarray(-((offset / self.scale) ** 2) / 2)


class LogitNormalBeliefs(_Transformed):
    def coordinate(self, x: Any) -> Numbers:
        return special(np.ndarray).logit(np.clip(x, 0, 1))

    def quantity(self, u: Numbers) -> Numbers:
        return special(np.ndarray).expit(u)

    def mean(self) -> Floats:
        return logit_normal_moments(self.centre, self.scale**2)[0]  # type: ignore[no-any-return]

    def excess(self, offset: Floats) -> Floats:
        """The deviations from the mean add up to 0, so this integrates over the nearer tail, by Gauss–Legendre."""
        z, mean, total = offset / self.scale, self.mean(), np.zeros(())
        side, length = np.where(z < 0, -1.0, 1.0), _REACH**2 / (np.hypot(z, _REACH) + np.abs(z))
        for node, weight in zip((_NODES + 1) / 2, _WEIGHTS / 2, strict=True):
            beyond = side * node * length
            deviation = self.quantity(self.centre + self.scale * (z + beyond)) - mean
            total = total + weight * deviation * np.exp(-beyond * (z + beyond / 2))
        return np.asarray(side * total * length * self.scale)


class LogNormalBeliefs(_Transformed):
    def coordinate(self, x: Any) -> Numbers:
        return np.log(np.maximum(x, 0))

    def quantity(self, u: Numbers) -> Numbers:
        return exp(u)

    def mean(self) -> Floats:
        """The mean of a very vague rate passes the range of float64, and is then infinite."""
        with np.errstate(over="ignore"):
            return np.asarray(np.exp(self.centre + self.scale**2 / 2))

    def excess(self, offset: Floats) -> Floats:
        """This is mean · (Φ(z) − Φ(z − s)) over the density at z, by Mills' ratios, which do not underflow."""
        z, s = offset / self.scale, self.scale
        near = np.minimum(np.abs(z - s / 2), 2 * _REACH) - s / 2  # The nearer end of [z − s, z], mirrored to the right
        mills = special(np.ndarray).erfcx
        between = mills(near / 2**0.5) - mills((near + s) / 2**0.5) * np.exp(-s * (near + s / 2))
        return np.asarray(
            self.mean() * s * (pi / 2) ** 0.5 * between * np.exp(np.where(z > s / 2, s * (near + s / 2), 0))
        )


def logit_normal_moments(eta: Numbers, variance: Numbers) -> Any:
    """Give E[p], E[1 − p] and var[p] for p = σ(η), where η is Gaussian."""
    if type(eta) is float:
        return kernels("logit_normal").moments(eta, variance)
    found = np.empty((3, len(eta)))
    kernels("logit_normal").moments_of_all(np.array(eta), np.array(variance), found)
    return found
