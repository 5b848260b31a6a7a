"""Independent posteriors of one quantity, such as a rate or a mean, with one entry a key. NaN marks an improper one."""

from dataclasses import dataclass

from streamlearn.numerics import Floats


@dataclass(frozen=True)
class BetaBeliefs:
    a: Floats
    b: Floats


@dataclass(frozen=True)
class GammaBeliefs:
    shape: Floats
    rate: Floats


@dataclass(frozen=True)
class StudentBeliefs:
    """Gaussian where `df` is infinite."""

    centre: Floats
    scale: Floats
    df: Floats


Beliefs = BetaBeliefs | GammaBeliefs | StudentBeliefs
