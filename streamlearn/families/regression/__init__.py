"""Bayesian linear regression (Bishop, sections 1.2.6 and 3.3)."""

from streamlearn.families.regression.family import Regression

__all__ = ["Regression"]
