"""The mean of amounts that are non-negative, skewed and often 0, or their ratio to an exposure.

Only the mean and the variance of an amount are assumed: rate·e and φ·rate·e over an exposure e. That is the
quasi-likelihood of a Poisson count of y/φ, so under Jeffreys' prior the rate is Gamma(Σy/φ + ½, Σe/φ).
"""

from collections.abc import Mapping
from math import nan
from typing import Any

from streamlearn.families import frozen
from streamlearn.families.batches import distinct
from streamlearn.families.beliefs import GammaBeliefs
from streamlearn.families.contract import Answer, Family, Interval, NumberPrediction, Point, Points, Posterior, Sums
from streamlearn.families.dispersion import Moments, Sharing, dispersion, moments
from streamlearn.families.priors import parse_prior
from streamlearn.families.quantiles import gamma_ends
from streamlearn.families.sums import KeyTotals
from streamlearn.families.terms import Formula
from streamlearn.limits import MAX_MAGNITUDE
from streamlearn.numerics import Floats
from streamlearn.numerics.distributions import gamma_cdf, gamma_quantile
from streamlearn.numerics.elementwise import (
    Flags,
    Numbers,
    clip,
    full,
    given_or,
    interval,
    log,
    positive,
    special,
    sqrt,
    where,
)

_FEW_POSITIVES, _ENOUGH_TO_VARY = 30, 10


class AmountPosterior(Posterior, frozen=True):
    """Gamma(shape a, rate b) over the mean amount, or over the amount per unit of exposure.

    `ml` is the plain Σy / Σe. `nonzero` is the weight of the events with an amount, and `dispersion` is φ.
    """

    nonzero: float
    mean: float | None
    sd: float | None
    interval: Interval
    ml: float | None
    dispersion: float | None
    a: float | None
    b: float | None

    def _scipy(self) -> Any:
        a, b = self._known(self.a, self.b)
        return frozen.stats().gamma(a, scale=1 / b)


class AmountPrediction(NumberPrediction, frozen=True):
    """The next amount is 0 with the probability `p_zero`, and otherwise a Gamma variable."""

    p_zero: float | None

    def _scipy(self) -> Any:
        mean, variance, p_zero = self._known(self.mean, self.variance, self.p_zero)
        if not mean:
            return frozen.point(0)
        shape = 1 / ((1 - p_zero) * variance / mean / mean - p_zero)
        return frozen.hurdle_gamma(p_zero, shape, mean / (1 - p_zero) / shape)


class Amount(Family):
    """The amount family keeps the sums that `dispersion.moments` lists."""

    usage = "revenue", "shared; separate"
    default_prior = "shared"
    options = frozenset({"exposure"})
    posterior_type = AmountPosterior
    prediction_type = AmountPrediction
    elementwise = sums_outcomes = True

    def __init__(self, formula: Formula, options: Mapping[str, str]) -> None:
        super().__init__(formula, options)
        self.outcome, self.exposure = self._lone_field("revenue"), options.get("exposure")
        self.fields = dict.fromkeys([self.outcome, self.exposure or self.outcome], "number")
        self.width = 7 if self.exposure else 4

    def parse_prior(self, text: str) -> Sharing:
        return Sharing(wanted=parse_prior(text, ["shared", "separate"]) == "shared")

    def needs_all_keys(self, prior: Sharing) -> bool:
        return prior.wanted and self.has_keys

    def fit_prior(self, sums: Sums, prior: Sharing) -> Sharing:
        return Sharing.of(sums.totals)

    def faults(self, numbers: Mapping[str, Numbers]) -> dict[str, Flags]:
        return {f"{name} is negative": numbers[name] < 0 for name in self.fields}

    def observe(self, numbers: Mapping[str, Numbers]) -> list[Numbers]:
        amounts = numbers[self.outcome]
        nonzero = (amounts > 0) * 1.0
        if not self.exposure:
            return [full(amounts, 1.0), nonzero, amounts, amounts * amounts]
        exposures = numbers[self.exposure]
        active = (amounts + exposures > 0) * 1.0
        return [active, nonzero, amounts, amounts * amounts, exposures, amounts * exposures, exposures * exposures]

    def posteriors(self, sums: Sums | KeyTotals, prior: Sharing, level: float, matrix: bool) -> Answer:
        """Give Gamma(Σy/φ + ½, Σe/φ).

        >>> from streamlearn import Model
        >>> model = Model("amount", "revenue")
        >>> model.learn_many({"revenue": revenue} for revenue in [0, 0, 0, 10])
        >>> found = model.posterior()
        >>> found.dispersion, found.mean == (10 + 17.5 / 2) / 4
        (17.5, True)
        """
        own = moments(sums.totals)
        phi, a, b = _gamma(own, prior)
        low, high = gamma_ends(a, level)
        columns = {
            "nonzero": own.nonzero,
            "mean": a / b,
            "sd": sqrt(a) / b,
            "interval": interval(low / b, high / b),
            "ml": own.total / positive(own.exposure),
            "dispersion": phi,
            "a": a,
            "b": b,
        }
        return Answer(columns, _notes(own, phi, prior))

    def predict(self, sums: Sums | KeyTotals, points: Points | Point, prior: Sharing, level: float) -> Answer:
        """The odds of an amount rise in proportion to the exposure, and a Gamma gives the mean and the variance."""
        own = moments(sums.totals)
        phi, a, b = _gamma(own, prior)
        notes = points.pick_notes(_notes(own, phi, prior))
        odds = (own.nonzero + 0.5) / (own.active - own.nonzero + 0.5) * own.active / positive(own.exposure)
        phi, a, b, odds, nonzero, low, high = points.pick(phi, a, b, odds, own.nonzero, *gamma_ends(a, level))
        exposures = given_or(points.numbers[self.exposure], 1.0) if self.exposure else 1.0
        mean, odds = exposures * a / b, exposures * odds
        model_variance, p_zero = mean * mean / a, 1 / (1 + odds) + 0 * mean
        chance = odds * p_zero

        # The events may leave no variance for the amounts that are not 0, as when there is a single price.
        spread, least = chance * (phi / positive(mean) + 1 / a) - p_zero, 1 / (nonzero + 1)
        shape = 1 / where(spread > least, spread, least)
        size = where(mean == 0, 0.0, mean / positive(chance))
        variance, scale = mean * size * (1 / shape + p_zero), size / shape
        ends = [scale * _standard_quantile(chance, shape, above) for above in ((1 + level) / 2, (1 - level) / 2)]
        columns = {
            "mean": mean,
            "variance": variance,
            "noise_variance": variance - model_variance,
            "model_variance": model_variance,
            "interval": interval(*ends),
            "mean_interval": interval(exposures * (low / b), exposures * (high / b)),
            "p_zero": p_zero,
        }
        if points.scored:
            amounts = points.numbers[self.outcome]
            z = positive(amounts) / positive(scale)
            density = log(chance / positive(amounts)) + shape * log(z) - z - special(type(shape)).gammaln(shape)
            columns["log_density"] = where(amounts == 0, log(p_zero), density)
            columns["cdf"] = where(amounts == 0, p_zero, p_zero + chance * gamma_cdf(shape, z))
            notes["An amount without exposure has no density."] = (mean == 0) & (amounts > 0)
        return Answer(columns, notes)

    def scores(self, sums: Sums, points: Points, prior: Sharing) -> dict[str, Floats]:
        columns = super().scores(sums, points, prior)
        return columns | {"below": where(points.numbers[self.outcome] == 0, 0.0, columns["cdf"])}

    def beliefs(self, sums: Sums | KeyTotals, points: Points | Point, prior: Sharing) -> GammaBeliefs:
        _, a, b = _gamma(moments(sums.totals), prior)
        return GammaBeliefs(*points.pick(a, b))

    def remedies(self, prior: Sharing, too_sure: bool, always_positive: bool) -> list[str]:
        return ["The shape of single amounts bears on predictions only: posterior and compare do not assume it."]


def _gamma(own: Moments, prior: Sharing) -> tuple[Numbers, Numbers, Numbers]:
    """Give each key's dispersion, shape and rate. The rate is NaN where the posterior is improper.

    A key of zeros might sell seldom but dearly. Halving its shape and rate keeps its mean and lengthens its tail, so
    that a bandit gives it up less often.
    """
    phi = dispersion(own, prior)
    scale = phi * (2 - clip(own.nonzero, 0.0, 1.0))  # Weights and half-lives leave less than one amount.
    return phi, (own.total + phi / 2) / scale, positive(own.exposure) / scale


def _standard_quantile(chance: Numbers, shape: Numbers, above: float) -> Numbers:
    """Give the amount with the probability `above` over it, if it is a Gamma of scale 1 with this chance, or else 0."""
    tail = above / where(chance > above, chance, nan)
    if type(shape) is float:
        return where(chance <= above, 0.0, gamma_quantile(shape, tail, True))
    firsts, places = distinct(shape, given_or(tail, 0.0))  # Points share their key's, and each takes microseconds.
    return where(chance <= above, 0.0, gamma_quantile(shape[firsts], tail[firsts], True)[places])


def _notes(own: Moments, phi: Numbers, prior: Sharing) -> dict[str, Flags]:
    exposed, square = own.exposure > 0, own.size * own.size
    few = (own.nonzero < _FEW_POSITIVES) & (prior.nonzero < _FEW_POSITIVES)
    return {
        "No event has any weight or exposure, so nothing is known of the amounts.": own.exposure == 0,
        "Every amount so far is 0, so nothing tells how large one may be.": exposed & (phi != phi),
        "Every amount so far is 0, so the size of one is taken from the other keys.": (
            exposed & (own.total == 0) & (phi > 0)
        ),
        f"Fewer than {_FEW_POSITIVES} amounts are above 0, so larger ones may be unseen, and intervals too narrow.": (
            exposed & (phi > 0) & few
        ),
        "The amounts hardly vary, so the spread is mostly an allowance for one that does.": (
            (own.nonzero >= _ENOUGH_TO_VARY) & (own.residual < square)
        ),
        "With so many amounts that vary so little, the spread has fewer than 11 correct digits.": (
            own.squares > 1e5 * (own.residual + square)
        ),
        f"The amounts are below {1 / MAX_MAGNITUDE:.0e}, where digits are lost; rescale.": own.size < 1 / MAX_MAGNITUDE,
    }
