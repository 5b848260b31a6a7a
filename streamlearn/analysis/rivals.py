"""The posteriors that a comparison sets against each other: independent ones of keys, or joint ones of levels.

Rivals are given by their rows, and stand in consecutive contests.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from streamlearn.analysis import joint
from streamlearn.analysis.evidence import Estimates, Evidence
from streamlearn.analysis.lift import Pairs
from streamlearn.analysis.quadrature import Contests
from streamlearn.analysis.ranks import chances_and_losses
from streamlearn.families.batches import distinct, grouped
from streamlearn.families.beliefs import Beliefs, StudentBeliefs
from streamlearn.families.linear import JointStudent, LinearFamily
from streamlearn.numerics import Floats, Ints, Mask

_SIMULATED = (
    f"More than {joint.MOST_INTEGRATED} levels may be best, so p_best and expected_loss are simulated, "
    "and p_best is right to about 0.002."
)


class Rivals:
    """Keys, whose `beliefs` are independent. `counts` are their events, and `notes` tell how they were estimated."""

    def __init__(self, beliefs: Beliefs, counts: Ints, contests: Contests, notes: Sequence[str] = ()) -> None:
        self.beliefs, self.counts, self.contests, self.notes = beliefs, counts, contests, list(notes)

    def ranks(self, ranked: Mask, sign: int) -> tuple[Floats, Floats]:
        """Give the chance of being best, and the expected loss, of each of the `ranked` among those of its contest."""
        return chances_and_losses(self.beliefs[ranked], self.contests[ranked].sizes, sign)

    def distinct_pairs(self, rows: Ints, controls: Ints) -> tuple[Ints, Ints]:
        """Give the first of each kind of pair that has the same answers, and each pair's kind."""
        return distinct(*vars(self.beliefs[rows]).values(), controls)

    def chances_of_beating(self, rows: Ints, controls: Ints, sign: int) -> Floats:
        pairs = self.beliefs[np.stack([rows, controls], axis=1).ravel()]
        return chances_and_losses(pairs, np.full(len(rows), 2), sign)[0][::2]

    def difference_interval(self, rows: Ints, controls: Ints, level: float) -> Floats:
        return Pairs(self.beliefs[rows], self.beliefs[controls]).difference_interval(level)

    def ratio_interval(self, rows: Ints, controls: Ints, level: float) -> Floats:
        """Give the interval of each row over its control, which must be all but sure to be positive."""
        return Pairs(self.beliefs[rows], self.beliefs[controls]).ratio_interval(level)

    def with_dependence(self, evidence: Evidence) -> Evidence:
        """Add to the evidence of each rival by itself how their errors go together."""
        return evidence


class JointRivals(Rivals):
    """Levels, whose linear `predictors` have one joint posterior in each contest."""

    def __init__(
        self, family: LinearFamily, predictors: Sequence[JointStudent], counts: Ints, notes: Sequence[str]
    ) -> None:
        self._predictors, marginals = predictors, [each.marginals() for each in predictors]
        self._marginals = StudentBeliefs(*map(np.concatenate, zip(*(vars(m).values() for m in marginals), strict=True)))
        contests = Contests(np.array([len(each.centre) for each in predictors]))
        super().__init__(family.beliefs_from(self._marginals), counts, contests, notes)
        self._link = None if isinstance(self.beliefs, StudentBeliefs) else self.beliefs.quantity

    def _by_contest(self, rows: Ints) -> Iterator[tuple[JointStudent, int, Ints]]:
        """Give the posterior and the first row of each contest that some of `rows` are in, and where those stand."""
        contests = np.searchsorted(self.contests.starts, rows, side="right") - 1
        for places in filter(len, grouped(contests)):
            contest = contests[places[0]]
            yield self._predictors[contest], self.contests.starts[contest], places

    def _of_pairs(
        self, rows: Ints, controls: Ints, find: Callable[[JointStudent, Ints, Ints], Floats], *shape: int
    ) -> Floats:
        found = np.empty((len(rows), *shape))
        for predictors, start, places in self._by_contest(rows):
            found[places] = find(predictors, rows[places] - start, controls[places] - start)
        return found

    def ranks(self, ranked: Mask, sign: int) -> tuple[Floats, Floats]:
        rows, means = np.flatnonzero(ranked), self.beliefs.mean()[ranked]
        chances, losses = np.empty((2, len(rows)))
        for predictors, start, places in self._by_contest(rows):
            own = predictors.some(rows[places] - start)
            chances[places], losses[places] = joint.chances_and_losses(own, means[places], self._link, sign)
            if len(joint.contenders(own, sign)) > joint.MOST_INTEGRATED and _SIMULATED not in self.notes:
                self.notes.append(_SIMULATED)
        return chances, losses

    def distinct_pairs(self, rows: Ints, controls: Ints) -> tuple[Ints, Ints]:
        return np.arange(len(rows)), np.arange(len(rows))

    def chances_of_beating(self, rows: Ints, controls: Ints, sign: int) -> Floats:
        return self._of_pairs(rows, controls, partial(joint.chances_of_beating, sign=sign))

    def difference_interval(self, rows: Ints, controls: Ints, level: float) -> Floats:
        return self._of_pairs(rows, controls, partial(joint.difference_interval, level=level, link=self._link), 2)

    def ratio_interval(self, rows: Ints, controls: Ints, level: float) -> Floats:
        return self._of_pairs(rows, controls, partial(joint.ratio_interval, level=level, link=self._link), 2)

    def with_dependence(self, evidence: Evidence) -> Evidence:
        """The estimates may be on any scale, and have the correlations of their linear predictors."""
        assert isinstance(evidence, Estimates)
        slopes = np.sqrt(evidence.variances) / self._marginals.scale

        def covariance(first: Ints, second: Ints) -> Floats:
            return self._of_pairs(first, second, JointStudent.covariances) * slopes[first] * slopes[second]

        sizes = np.maximum(self.counts, 1.0)
        pooled_sizes = self.contests.shared(np.add, sizes) if self._link is None else None
        return replace(evidence, sizes=sizes, covariance=covariance, pooled_sizes=pooled_sizes)
