"""What a family gives, beyond the contract, if its outcome follows a linear predictor u = wᵀφ(x).

With that, `compare` can hold inputs at their means, and compare the levels of a `C()` term.
"""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamlearn.families.averages import FeatureRows
from streamlearn.families.beliefs import Beliefs, StudentBeliefs
from streamlearn.families.contract import Family
from streamlearn.families.layout import Layout
from streamlearn.numerics import Floats, Ints
from streamlearn.numerics.elementwise import Flags, Numbers


@dataclass(frozen=True)
class JointStudent:
    """A multivariate Student-t with the scale matrix root·rootᵀ, or a Gaussian if `df` is infinite.

    Differences are taken between rows of the root. What the entries share then cancels before it is squared.
    NaN marks an entry that is unknown. In a stack, each field has one more axis in front, over the keys.
    """

    centre: Floats
    root: Floats
    df: Any

    def of_key(self, key: int) -> "JointStudent":
        """Give one distribution of a stack."""
        return JointStudent(self.centre[key], self.root[key], float(self.df[key]))

    def some(self, rows: Ints) -> "JointStudent":
        return JointStudent(self.centre[rows], self.root[rows], self.df)

    def marginals(self) -> StudentBeliefs:
        """Give the distribution of each entry by itself, key after key."""
        df = np.repeat(self.df, self.centre.shape[-1])
        return StudentBeliefs(self.centre.ravel(), np.linalg.norm(self.root, axis=-1).ravel(), df)

    def covariances(self, first: Ints, second: Ints) -> Floats:
        """Give the scale matrix at pairs of entries."""
        return np.asarray((self.root[first] * self.root[second]).sum(axis=-1))

    def differences(self, first: Ints, second: Ints) -> StudentBeliefs:
        """Give the distribution of first − second, for pairs of entries."""
        centre, root = self.centre[first] - self.centre[second], self.root[first] - self.root[second]
        return JointStudent(centre, root, self.df).marginals()


class LinearFamily(Family):
    """A family with a layout, whose posterior over the coefficients is a Student-t or a Gaussian."""

    layout: Layout

    def _lay_out_terms(self) -> Layout:
        """Lay out the formula's features and its outcome, and name the fields that they read."""
        layout = self._lay_out(Layout(self.formula.features(), self.formula.outcomes))
        self.fields |= {atom.variable.field: "time" for atom in self.formula.atoms if atom.period.is_duration}
        self.predictors = [name for name in self.fields if name != self.formula.outcome]
        return layout

    def faults(self, numbers: Mapping[str, Numbers]) -> dict[str, Flags]:
        return self.layout.faults(numbers)

    @abstractmethod
    def feature_totals(self, sums: Any) -> FeatureRows:
        """Give each key's Σ w·z, as one row."""

    @abstractmethod
    def linear_predictors(self, sums: Any, rows: FeatureRows, prior: Any) -> JointStudent:
        """Give for each key the joint posterior of u at its rows, with a square root."""

    def beliefs_from(self, predictors: StudentBeliefs) -> Beliefs:
        """Give the `beliefs` that follow from posteriors of u. Their coordinate must be u."""
        return predictors
