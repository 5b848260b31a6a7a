"""The four priors of a regression."""

from dataclasses import dataclass
from math import inf
from typing import Any, Literal

from streamlearn.families.priors import parse_prior

_FORMS = ["auto", "flat", "alpha=A,beta=B", "alpha=A,beta=B,mean=M", "alpha=A,a=A,b=B", "alpha=A,a=A,b=B,mean=M"]


@dataclass(frozen=True)
class Prior:
    """Weights N(mean, I/α) with known noise precision β; or N(mean, σ²I/α) with σ² ~ InverseGamma(a, b).

    `auto` and `flat` have a = b = 0, which is p(σ²) ∝ 1/σ².
    """

    kind: Literal["auto", "flat", "fixed"]
    alpha: float = 0.0
    mean: float = 0.0
    beta: float | None = None
    a: float = 0.0
    b: float = 0.0

    @classmethod
    def parse(cls, text: str) -> "Prior":
        prior = parse_prior(text, _FORMS, signed=frozenset({"mean"}))
        if isinstance(prior, str):
            return cls("auto" if prior == "auto" else "flat")
        return cls("fixed", **prior)

    def spread_df(self, df: Any) -> Any:
        """Those of the posterior, which is Gaussian if the noise is known."""
        return inf if self.beta else df
