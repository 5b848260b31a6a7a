"""The mean and covariance of one or more fields (Bishop, sections 2.3.1, 2.3.4 and 2.3.6)."""

from streamlearn.families.gaussian.family import Gaussian

__all__ = ["Gaussian"]
