"""The regression family: its sums, and its answers for many keys at a time."""

from collections.abc import Callable, Hashable, Mapping
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from threading import Lock
from typing import Any

import numpy as np
import xxhash

from streamlearn.errors import QueryError, SpecError
from streamlearn.families import frozen
from streamlearn.families.averages import FeatureRows
from streamlearn.families.batches import KeyBatch, at_points
from streamlearn.families.beliefs import StudentBeliefs
from streamlearn.families.borrowing import key_is_constant
from streamlearn.families.contract import (
    Answer,
    Family,
    Interval,
    KeyAnswers,
    Point,
    Points,
    Steps,
    StudentPrediction,
    Values,
)
from streamlearn.families.effects import EffectsPosterior
from streamlearn.families.linear import JointStudent, LinearFamily
from streamlearn.families.regression.design import Columns, Design, Terms, alike, seen_levels
from streamlearn.families.regression.fit import Fields, Fit, Prior
from streamlearn.families.regression.incremental import IncrementalFit, scores_in_turn
from streamlearn.families.sums import FADED, Journal, Sums
from streamlearn.families.terms import Formula
from streamlearn.numerics import Floats

_WIDE_COLUMNS = 16  # With more, it pays to keep a fit that can learn; and any fit, with three times as many.
_MAX_KEPT, _MAX_KEPT_CELLS = 1024, 2**20  # Of each store of fits. A cell takes about 60 bytes.


class RegressionPosterior(EffectsPosterior, frozen=True):
    """The weights, in the order of `terms`: a Student-t with `df` and `scale`, or a Gaussian if `df` is None.

    `flat` sets the two noise variances, a normal-inverse-gamma prior `a` and `b`, and `auto` its λ as `shrinkage`.
    `precision` and `covariance` are Bishop's S⁻¹ and S for β = 1 / noise_sd², set on request.
    """

    terms: list[str]
    mean: Values
    sd: Values
    scale: Values
    df: float | None
    interval: list[Interval]
    noise_sd: float | None
    log_evidence: float | None
    noise_variance_ml: float | None = None
    noise_variance_unbiased: float | None = None
    a: float | None = None
    b: float | None = None
    shrinkage: float | None = None
    precision: list[Values] | None = None
    covariance: list[Values] | None = None

    def _scipy(self) -> Any:
        if self.covariance is None:
            raise QueryError("For all weights together, ask for the posterior with matrix=True; or name one term.")
        return frozen.joint_student(*self._known(self.mean, self.scale, self.covariance), self.df)

    def _marginal(self, place: int) -> Any:
        return frozen.student(*self._known(self.mean[place], self.scale[place]), self.df)


class LogPrediction(StudentPrediction, frozen=True):
    """A model of log(y) predicts y, whose log is a Student-t with `df` and `scale` about the log of `median`."""

    median: float | None
    median_interval: Interval

    def _scipy(self) -> Any:
        return frozen.log_student(*self._known(self.median, self.scale), self.df)


class Regression(LinearFamily):
    """A regression keeps Σ w·zzᵀ for z = (φ(x), t), so that S⁻¹ = αI + β Σ φφᵀ is current after every event."""

    usage = (
        "y ~ x + poly(u, 3) + C(shop)\nalso log(), x:C(shop),\nfourier(t, 24, 2) and - 1",
        "auto; flat; lambda=L;\nalpha=A,beta=B;\nalpha=A,a=A,b=B",
    )
    default_prior = "auto"
    posterior_type = RegressionPosterior
    has_matrix = elementwise = incremental = True

    def __init__(self, formula: Formula, options: Mapping[str, str]) -> None:
        super().__init__(formula, options)
        if formula.terms is None:
            raise SpecError("A regression's formula names the outcome, then the features, as in 'y ~ x'.")
        self.terms = Terms(self._lay_out_terms(), list(formula.features()), formula.intercept, formula.logged)
        self.prediction_type = LogPrediction if formula.logged else StudentPrediction

    def lower_orders(self, prior: Prior) -> dict[int, Family]:
        if not self.formula.order:
            return {}
        if prior.kind == "flat":
            raise QueryError(
                "A flat prior gives each order's evidence an arbitrary factor; use --prior auto, or a proper one."
            )
        models: dict[int, Family] = {}
        for order in range(self.formula.order + 1):
            raised, lower = self.formula.polynomials, copy(self)
            features = [f for f in self.terms.features if all(f.monomial.count(each) <= order for each in raised)]
            lower.terms = replace(self.terms, features=features)
            if features or self.formula.intercept:
                models[order] = lower
        return models

    def remedies(self, prior: Prior, too_sure: bool, always_positive: bool) -> list[str]:
        remedies = []
        if prior.beta:
            remedies.append("The prior fixes the noise, perhaps wrongly; --prior auto learns it.")
        if always_positive and not self.formula.logged:
            outcome = self.formula.outcome
            remedies.append(f"If the noise grows with the outcome, which is always positive, model log({outcome}).")
        return remedies

    def key_answers(self, state: Any, prior: Prior) -> KeyAnswers:
        return _KeyAnswers(self, state, prior)

    def parse_prior(self, text: str) -> Prior:
        return Prior.parse(text)

    def borrows(self, prior: Prior) -> bool:
        return prior.kind != "fixed"

    def refits(self, prior: Prior) -> bool:
        return prior.kind == "auto"

    def posteriors(self, sums: Sums, prior: Prior, level: float, matrix: bool) -> Answer:
        fits = ((batch.rows, _fitted(self.terms, batch, prior)) for batch in alike(self.terms, sums))
        return Answer.of_parts(len(sums.counts), ((rows, *fit.describe(level, matrix)) for rows, fit in fits))

    def predict(self, sums: Sums, points: Points, prior: Prior, level: float) -> Answer:
        return self._at_points(sums, points, prior, partial(Fit.predict, level=level))

    def fit_bytes(self, columns: int) -> int:
        return 600 + 40 * columns**2

    def with_fits(self, sums: Sums, prior: Prior) -> Sums:
        fits = [batch._replace(fit=_fitted(self.terms, batch, prior).trimmed()) for batch in alike(self.terms, sums)]
        return replace(sums, fits=fits)

    def scores_in_turn(self, sums: Sums, points: Points, steps: Steps, prior: Prior) -> dict[str, Floats]:
        return scores_in_turn(self.terms, sums, points, steps, prior)

    def beliefs(self, sums: Sums, points: Points, prior: Prior) -> StudentBeliefs:
        """The beliefs are about the expected outcome; for a model of log(y), about the expected log."""
        return StudentBeliefs(**self._at_points(sums, points, prior, Fit.expect).columns)

    def feature_totals(self, sums: Sums) -> FeatureRows:
        return FeatureRows.totals_of(self.layout, sums)

    def linear_predictors(self, sums: Sums, rows: FeatureRows, prior: Prior) -> JointStudent:
        rows = rows.about(sums.origins)
        parts = (
            (batch.rows, *_fitted(self.terms, batch, prior).expect_jointly(rows, batch.rows))
            for batch in alike(self.terms, sums, ahead=rows)
        )
        return JointStudent(**Answer.of_parts(len(sums.counts), parts).columns)

    def draws(self, sums: Sums, points: Points, prior: Prior, random: np.random.Generator, count: int) -> Floats:
        ask = partial(Fit.draw, random=random, count=count)
        curves: Floats = self._at_points(sums, points, prior, ask).columns["curves"].T
        return np.exp(curves) if self.formula.logged else curves

    def _at_points(self, sums: Sums, points: Points, prior: Prior, ask: Callable[[Fit, Points], Fields]) -> Answer:
        parts = (
            (at, *ask(batch.fit or _recently_fitted(self.terms, batch, prior), points.some(at, keys)))
            for batch, at, keys in at_points(sums.fits or alike(self.terms, sums), points.rows, len(sums.counts))
            if len(at) or not batch.fit
        )
        return Answer.of_parts(len(points.rows), parts)


def _fitted(terms: Terms, batch: KeyBatch, prior: Prior) -> Fit:
    return Fit(Design(terms, batch.sums, batch.seen), batch.sums, prior).computed()


def _keep(store: dict[Any, Any], key: Hashable, value: Any, cells: int) -> None:
    """Keep something of about so many `cells`, and drop the oldest until others of that size would fit."""
    store[key] = value
    while len(store) > max(1, min(_MAX_KEPT, _MAX_KEPT_CELLS // cells)):
        del store[next(iter(store))]


_recent_fits: dict[Hashable, Fit] = {}
_recent_fits_lock = Lock()


def _recently_fitted(terms: Terms, batch: KeyBatch, prior: Prior) -> Fit:
    """Reuse a wide fit of the same sums, if there is one. Others share the result, so it must not be changed."""
    sums = batch.sums
    if sums.values.shape[2] < _WIDE_COLUMNS**2:
        return _fitted(terms, batch, prior)
    content = xxhash.xxh3_128_digest(b"".join(array.tobytes() for array in sums.table))
    key = terms, prior, content, sums.peers, tuple(map(tuple, sums.levels))
    fit = _recent_fits.get(key)
    if fit is None:
        fit = _fitted(terms, batch, prior)
        with _recent_fits_lock:
            _keep(_recent_fits, key, fit, max(sums.values.size, _MAX_KEPT_CELLS // 16))
    return fit


class _KeyAnswers(KeyAnswers):
    """This fits a key from its sums for each answer, in working space that it keeps.

    A wide key keeps its fit while it has no new events. Where the prior is given and nothing fades or has levels,
    that fit then learns them one by one.
    """

    def __init__(self, family: Regression, state: Any, prior: Prior) -> None:
        super().__init__(family, state, prior)
        self._incremental = prior.kind != "auto" and not (state.forgetting or family.blocks)
        self._sums: Sums | None = None
        self._level_squares = np.arange(0)  # Where the squares of the levels' columns lie in the sums
        self._designs: dict[bytes, Design] = {}  # By which of those a key has
        self._fits: dict[Columns, Fit] = {}
        self._wide: dict[int, _KeptFit] = {}  # By row

    def _fit(self, row: int, now: float, may_learn: bool) -> Fit | None:
        kept = self._wide.pop(row, None)  # If an interrupt comes while it learns, it stays out.
        if kept is not None and self._is_current(kept, row, now, may_learn):
            self._wide[row] = kept
            return kept.fit
        sums = self.state.one_at(row, now)
        if self.may_borrow and key_is_constant(sums, self.family.width, 1):
            return None
        design = self._design(sums)
        if design.columns.size > (_WIDE_COLUMNS if self._incremental else 3 * _WIDE_COLUMNS):
            return self._wide_fit(row, now, design, sums, kept)
        fit = self._fits.get(design.columns)
        if fit is None:
            fit = Fit(design, sums, self.prior, single=True)
            _keep(self._fits, design.columns, fit, design.columns.size**2)
        elif fit.design is not design:
            fit.design, fit.picked[:] = design, design.picked
        return fit.computed()

    def _is_current(self, kept: "_KeptFit", row: int, now: float, may_learn: bool) -> bool:
        """Tell whether a kept fit has all the key's events, after letting it learn those that it can."""
        if self.state.journals.get(row) is not kept.journal or (self.state.forgetting and now != kept.now):
            return False
        if kept.journal:
            kept.has_learned = True
            if not (may_learn and kept.incremental and kept.incremental.catch_up(kept.journal)):
                return False
        return may_learn or not kept.has_learned

    def _design(self, sums: Sums) -> Design:
        if sums is not self._sums:  # The state has grown.
            columns = np.arange(self.family.width, self.family.width + self.state.levels.size)
            self._designs, self._fits, self._level_squares = {}, {}, columns * (columns + 3) // 2
            self._sums = sums
        seen = b""
        if sums.levels:
            squares = sums.values.take(self._level_squares)
            seen = (squares >= FADED if self.state.forgetting else squares.astype(bool)).tobytes()
        design = self._designs.get(seen)
        if design is None:
            design = Design(self.family.terms, sums, seen_levels(self.family.layout, sums))
            _keep(self._designs, seen, design, design.columns.size)
        return design

    def _wide_fit(self, row: int, now: float, design: Design, sums: Sums, old: "_KeptFit | None") -> Fit:
        if old is not None and old.fit.design is design:
            fit = old.fit
            for target, source in zip(fit.sums.table, sums.table, strict=True):
                target[:] = source
        else:
            fit = Fit(design, sums[np.zeros(1, np.int64)], self.prior, single=True)
        fit.computed()
        sound = self._incremental and fit.figures.weight > 0 and fit.pivots[0, 0].all() and not fit.notes()
        kept = _KeptFit(fit, IncrementalFit(fit) if sound else None, [], now)
        _keep(self._wide, row, kept, design.columns.size**2)
        self.state.journals[row] = kept.journal
        return fit

    def posterior(self, row: int, now: float, level: float) -> Answer | None:
        fit = self._fit(row, now, may_learn=False)
        return None if fit is None else Answer(*fit.describe(level, matrix=False))

    def predict(self, row: int, now: float, point: Point, level: float) -> Answer | None:
        fit = self._fit(row, now, may_learn=True)
        return None if fit is None else Answer(*fit.predict(point, level))


@dataclass(slots=True)
class _KeptFit:
    fit: Fit
    incremental: IncrementalFit | None
    journal: Journal  # The key's events since
    now: float
    has_learned: bool = False  # Only its predictions are then current.
