"""Generalised linear models: a probability or a count from features, in one pass and in bounded memory."""

from streamlearn.families.glm.logistic import Logistic
from streamlearn.families.glm.negbin import NegativeBinomial

__all__ = ["Logistic", "NegativeBinomial"]
