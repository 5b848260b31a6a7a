"""The sums of some keys, each joined with a prior. The kernels are in `numerics/regression.py`.

Everything is read from one factorisation, Uᵀ D U = Σ w·zzᵀ + the prior, where z ends with the outcome. The prior on a
weight enters as one more event: "this term alone gave the prior mean", weighted by the prior's precision over the
noise's. So D's last entry is the penalised sum of squares, and for a row z with an outcome of 0, y = z·U⁻¹ gives

    m(x) = −y[last]        φᵀ S φ = σ² Σ y[j]² / D[j]        (Bishop, equations 1.70 to 1.72, 3.58 and 3.59)

The inverse of S⁻¹ is never used, and a coefficient is just the prediction for its own term alone.
"""

import struct
from collections import namedtuple
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import compress, repeat
from math import inf, nan, pi
from typing import Any, Literal

import numpy as np

from streamlearn.families.averages import FeatureRows
from streamlearn.families.borrowing import BORROWED, Outcomes, borrowed_noise
from streamlearn.families.caveats import TRUSTED_DIGITS, among, few_digits, least_safe_size, listed, tiny_values, worded
from streamlearn.families.contract import Point, Points
from streamlearn.families.priors import parse_prior
from streamlearn.families.regression.design import Design
from streamlearn.families.student import HEAVY_TAILS, standard_student, student_prediction
from streamlearn.families.sums import FADED, Sums
from streamlearn.numerics import Floats, Ints, Mask, identity, kernels, transposed
from streamlearn.numerics.elementwise import (
    Flags,
    Numbers,
    exp,
    expm1,
    full,
    interval,
    log,
    log1p,
    positive,
    sqrt,
    where,
)
from streamlearn.numerics.gamma import log_rising

Fields = tuple[dict[str, Any], dict[str, Flags]]  # The columns of an answer, and its notes

_BY_TERM = ("mean", "sd", "scale", "interval")
_CELLS_AT_ONCE = 2**15
_NARROWEST = 1e-13  # Of its mean. float64 cannot integrate over a belief that is much narrower.
_NO_MEAN = "Where log({0}) is a Student-t, {0} has no mean or variance; the median and the intervals hold."
_UNDETERMINED = "Under a flat prior, the events so far do not determine this prediction."
_ONLY_EFFECTS = (
    "An indicator for every level makes the design singular, so under a flat prior levels have an effect against a "
    "reference, but no mean of their own, and there is no log_evidence."
)
_FEW_EVENTS = "There are too few events to estimate the noise, so the spread is unknown."
_FLAG_EVENTS = 30
_FLAG_OUTCOME = (
    "The outcome is always 0 or 1, and a line can leave that range; give the same formula to the logistic family for a "
    "probability."
)
_BLURRED = "A field's powers cannot be told apart: it has had few values, or its first lay very far out."
_NEW_LEVEL = "A level has no events yet, so its effect comes from the prior."
_MOVES_CONSTANT = (
    "This moves a feature that has been constant so far: the mean leaves its unknown effect out, "
    "and the spread is unknown."
)
_FORMS = [
    "auto",
    "flat",
    "lambda=L",
    "lambda=L,beta=B",
    "alpha=A,beta=B",
    "alpha=A,beta=B,mean=M",
    "alpha=A,a=A,b=B",
    "alpha=A,a=A,b=B,mean=M",
]


@dataclass(frozen=True)
class Prior:
    """Weights N(mean, I/α) with known noise precision β; or N(mean, σ²I/α) with σ² ~ InverseGamma(a, b).

    `auto` and `flat` have a = b = 0, which is p(σ²) ∝ 1/σ². So has `lambda` alone, which is ridge regression with
    unknown noise (Bishop, equations 1.4 and 3.28).

    >>> Prior.parse("lambda=0.5,beta=4") == Prior.parse("alpha=2,beta=4")
    True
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
        if "lambda" in prior:
            prior["alpha"] = prior.pop("lambda") * prior.get("beta", 1)
        return cls("fixed", **prior)

    @property
    def is_proper(self) -> bool:
        """Whether the prior says enough of the noise to give a spread without any events."""
        return bool(self.beta or self.b)

    def spread_df(self, df: Any) -> Any:
        """Give the degrees of freedom of the posterior, which is Gaussian if the noise is known."""
        return inf if self.beta else df

    def noise(self, residual: Numbers, df: Numbers) -> Numbers:
        """Give σ², or its Student-t counterpart b/a, from the penalised sum of squares."""
        if self.beta:
            return full(df, 1 / self.beta)
        return (residual if self.kind == "flat" else positive(2 * self.b + residual)) / positive(df)


# What the kernels find of each key, in the order of their records
Figures = namedtuple(
    "Figures", "weight rank doubt shrinkage residual digits noise_digits smallest outcome_total exact blurred constant"
)


class Fit:
    """The posterior of some keys. Its figures are arrays over the keys.

    A `single` fit has plain floats, and can be computed again when its one key's sums have been overwritten.
    """

    def __init__(self, design: Design, sums: Sums, prior: Prior, single: bool = False, lasting: bool = False) -> None:
        """A `lasting` fit only starts an incremental one: it keeps the prior's rows, and finds no noise or notes."""
        self.design, self.sums, self.prior, self.single = design, sums, prior, single
        self.columns, self.layout, self.kernels = design.columns, design.terms.layout, kernels("regression")
        self.bind: Callable[..., Any] = kernels("jit").prepared if single else partial
        keys, size, variables = len(sums.counts), self.columns.size, len(self.layout.variables)
        self.gram, self.upper = np.empty((keys, size, 2, size)), np.empty((keys, size, 2, size))
        self.pivots, self.picked = np.empty((keys, 2, size)), design.picked.copy()
        self.prior_rows = np.empty((keys, size if lasting else 0, 2, size))
        self.vectors = np.zeros((keys, self.kernels.VECTORS, max(size, variables)))
        self.anchors = np.zeros((keys, self.kernels.ANCHORS, 2, variables))
        self.room = np.empty((size, 2, size)), np.empty((1, 2, size))  # For rows and their weights
        self._records = np.zeros(keys, self.kernels.FIGURES)
        self._lifetime = sums.lifetime if sums.lifetime.size else sums.values
        self._moves = self.layout.steps.reshape(-1, 3), self.columns.places
        self._least_safe_size = least_safe_size(self.layout)
        if sums.peers is not None:
            self._records["constant"] = Outcomes.of(sums, self.layout.dense, 1).constant[:, 0]
        if prior.kind == "fixed":
            first = 0 if self.columns.intercept else 1
            self.vectors[:, self.kernels.PENALTIES, first : size - 1] = prior.alpha / (prior.beta or 1)
        self._stages = self._plan()

    def _plan(self) -> list[Callable[[], None]]:
        """Give the calls of kernels that compute the fit, in order."""
        run, bind, sums, columns = self.kernels, self.bind, self.sums, self.columns
        factors = self.upper, self.pivots, self.vectors, self.anchors
        records, (rows, weights), faded = self._records, self.room, FADED if sums.epochs.size else 0.0
        data = sums.values, sums.counts, sums.origins, self.picked, faded, columns.monomial, columns.is_power
        work = np.empty((columns.size + 1, columns.size))
        stages = [bind(run.factor_data, *data, self.gram, *factors, records, work)]
        if not columns.intercept:
            stages.append(bind(run.pin_intercept, *factors, *self._moves, rows, weights))
        if self.prior.kind != "fixed":
            factored = self.gram, self.upper, self.pivots, sums.origins
            stages.append(bind(run.describe_data, *factored, columns.monomial, columns.intercept, records))
        if self.prior.kind == "auto":
            stages += self._plan_auto(factors, faded)
        if self.prior.kind != "flat" or self.prior_rows.size:
            stages.append(bind(run.add_prior, *factors, self.prior.mean, *self._moves, self.prior_rows, rows, weights))
        if self.prior_rows.size:
            return stages
        lifetime = self._lifetime, sums.counts, sums.origins, self.layout.linear, columns.monomial
        return [*stages, bind(run.check_digits, *lifetime, *factors[:3], records, rows)]

    def _plan_auto(self, factors: tuple[Floats, ...], faded: float) -> list[Callable[[], None]]:
        """Give the calls that choose the `auto` prior."""
        run, layout, intercept, records = self.kernels, self.layout, self.columns.intercept, self._records
        data = self.sums.values, self._lifetime, faded
        centred = layout.anchored[: -1 if intercept else 0]
        shape = np.array([centred, layout.linear[centred]]), self.columns.table, layout.holds, intercept
        dense_moves, dense_rows = (self._moves[0], layout.places()), np.empty((layout.dense, 2, layout.dense))
        search = kernels("ridge").workspace(self.columns.size - 2)
        return [
            self.bind(run.choose_scales, *data, *shape, *dense_moves, *factors, records, dense_rows),
            self.bind(run.choose_penalties, *factors, records, intercept, *self._moves, self.room[0], *search),
        ]

    def computed(self) -> "Fit":
        for stage in self._stages:
            stage()
        records = self._records
        self.take(Figures._make(records.item(0) if self.single else (records[name] for name in Figures._fields)))
        return self

    def trimmed(self) -> "Fit":
        """Free what a computed fit does not need for predictions."""
        del self.gram, self.anchors, self.picked, self._stages
        return self

    def take(self, figures: Figures) -> None:
        """Make these the fit's figures, and derive the noise from them."""
        prior, self.figures = self.prior, figures
        self.df = figures.weight + 2 * prior.a
        if prior.kind == "flat":
            self.df = self.df - figures.rank
        elif prior.kind == "auto" and self.columns.intercept:
            self.df = self.df - 1
        self.noise, self.borrowed = prior.noise(figures.residual, self.df), False
        if self.sums.peers is not None:
            lent = self.lent_noise(np.arange(len(self.df)), figures.weight)
            self.borrowed = figures.constant & (self.df > 0) & (lent > np.nan_to_num(self.noise))
            self.noise = np.where(self.borrowed, lent, self.noise)

    def lent_noise(self, keys: Ints, weight: Floats) -> Floats:
        """Give the σ² that other keys lend to these `keys`, if they stay constant over events of this `weight`."""
        assert self.sums.peers is not None
        return borrowed_noise(self.sums.peers, self.sums.origins[keys, -1:], weight[:, np.newaxis])[:, 0]

    def notes(self) -> dict[str, Flags]:
        """Give what limits every answer from the fit, each with the keys that it is about."""
        figures = self.figures
        if not self.single:
            return self._all_notes(figures, self.df, self.noise)
        sound = self.prior.beta or (self.df > 2 and self.noise > 0 and figures.noise_digits >= TRUSTED_DIGITS)
        precise = figures.digits >= TRUSTED_DIGITS and figures.smallest > self._least_safe_size
        if sound and precise and not (figures.exact or figures.doubt or figures.blurred):
            return {}
        with np.errstate(all="ignore"):
            arrays = Figures._make(np.array([each]) for each in figures)
            notes = self._all_notes(arrays, np.array([self.df]), np.array([self.noise]))
        return {note: applies.item() for note, applies in notes.items()}

    def _all_notes(self, figures: Figures, df: Floats, noise: Floats) -> dict[str, Flags]:
        kind, learned, borrowed = self.prior.kind, self.prior.beta is None, np.full(len(df), self.borrowed)
        empty, few, known = (figures.weight == 0) & (kind != "fixed"), df <= 0, ~np.isnan(noise)
        exact = figures.exact & known & ~borrowed & (kind == "flat")
        doubted = (figures.doubt > 0) & ~borrowed & (kind == "auto")
        digits = np.maximum(figures.noise_digits, 0)
        notes = {
            _FEW_EVENTS: few & (not self.prior.is_proper),
            "The outcome has not varied yet, so the spread is unknown.": ~few & ~known,
            BORROWED: borrowed,
            HEAVY_TAILS: known & (df <= 2) & learned,
            "The events fit exactly, so the noise is taken to be nil; a density then has no meaning.": exact,
            "The events fit exactly, so the noise is only the doubt that they will go on doing so.": doubted,
            **worded(
                ~exact & ~doubted & (digits < TRUSTED_DIGITS) & learned,
                lambda key: f"The fit is nearly exact, so the noise is known to only about {digits[key]:.0f} digits.",
            ),
            **few_digits("features", figures.digits),
            _BLURRED: figures.blurred,
        }
        if (figures.smallest <= self._least_safe_size).any():
            notes |= tiny_values(self.layout, self.sums.origins, self._lifetime)
        nothing = {f"No event has any weight, and the {kind} prior needs some to say anything.": empty}
        return among(empty, nothing) | among(~empty, notes)

    def row_filler(self, values: Floats, keys: Ints, blocks: Ints) -> tuple[Floats, Callable[[], None]]:
        """Give room for a row z for each column of `values`, and the call that fills it."""
        rows, products = np.empty((len(keys), 2, self.columns.size)), np.empty((1, 2, self.layout.dense))
        shape = self.sums.origins, self.layout.recipe, self.columns.table
        return rows, self.bind(self.kernels.fill_points, values, keys, blocks, *shape, products, rows)

    def _projector(self, keys: Ints, each: int, rows: Floats) -> tuple[Floats, Callable[[], None]]:
        """Give room for the rows' means, their low parts and their leverages, and the call that fills it."""
        found = np.empty((3, len(rows)))
        return found, self.bind(self.kernels.project, self.upper, self.pivots, self.vectors, keys, each, rows, found)

    def _project(self, values: Floats, keys: Ints, blocks: Ints) -> tuple[Floats, Floats]:
        """Give y and the figures of `_projector` at some points, whatever their outcomes."""
        values, keys = np.array(values, order="C"), np.array(keys)
        values[-1] = 0
        rows, fill = self.row_filler(values, keys, np.ascontiguousarray(blocks))
        found, project = self._projector(keys, 1, rows)
        fill()
        project()
        return rows, found

    @cached_property
    def _one_point(self) -> tuple[Callable[..., None], Callable[[], None], Callable[[], None], Floats]:
        """These are the calls that take in one point, fill its row and project it; and where the last one writes."""
        count, factors = len(self.layout.variables), len(self.layout.blocks)
        buffer, key = np.zeros(count + 1 + factors), np.zeros(1, np.int64)
        rows, fill = self.row_filler(buffer[:count].reshape(-1, 1), key, buffer[count:].view(np.int64).reshape(-1, 1))
        found, project = self._projector(key, 1, rows)
        layout = struct.Struct(f"{count - 1}d16x{factors}q")  # The outcome and the block of the dense part stay 0.
        return partial(layout.pack_into, buffer.data, 0), fill, project, found.ravel()

    def _locate(
        self, points: Points | Point, values: list[Numbers]
    ) -> tuple[Numbers, Numbers, Numbers, dict[str, Flags]]:
        """Give m(x), its low part and φᵀSφ / σ² at each point, with notes."""
        design = self.design
        unseen: Flags = False
        if isinstance(points, Point):
            blocks = []
            for factor, level in enumerate(points.levels):
                blocks.append(design.first_key_blocks[factor].get(level, design.other_blocks[factor]))
                unseen |= blocks[-1] == design.other_blocks[factor]
            pack, fill, project, found = self._one_point
            pack(*values[:-1], *blocks)
            fill()
            project()
            mean, low, leverage = found.tolist()
            if leverage == leverage and not unseen and self.figures.weight > 0:
                return mean, low, leverage, {}
        else:
            stacked, chosen = np.array(values), design.blocks_at(points)
            step = max(1, _CELLS_AT_ONCE // self.columns.size)
            parts = (slice(start, start + step) for start in range(0, len(points.rows) or 1, step))
            mean, low, leverage = np.hstack(
                [self._project(stacked[:, at], points.rows[at], chosen[:, at])[1] for at in parts]
            )
            unseen = np.equal(chosen[1:].T, design.other_blocks).any(axis=1)

        lost: Flags = leverage != leverage
        if self.prior.kind == "flat":
            return where(lost, nan, mean), low, leverage, {_UNDETERMINED: lost}
        informed = (points.pick(self.figures.weight)[0] > 0) | (self.prior.kind == "fixed")
        notes = {_NEW_LEVEL: unseen & informed, _MOVES_CONSTANT: lost & informed}
        return where(informed, mean, nan), low, leverage, notes

    def predict(self, points: Points | Point, level: float) -> Fields:
        """Give a prediction's fields at each point, and notes. s²(x) = β⁻¹ + φᵀSφ (Bishop, equation 1.71)."""
        prior, values = self.prior, self.layout.values(points.numbers)
        mean, low, leverage, notes = self._locate(points, values)
        (noise,) = points.pick(self.noise)
        error = values[-1] - mean - low
        fields = student_prediction(prior.spread_df(self.df), points, level, mean, noise, noise * leverage, error)
        if self.design.terms.logged:
            _exponentiate(fields, values[-1], 1 / prior.beta if prior.beta else None)
            if prior.beta is None:
                notes[_NO_MEAN.format(self.layout.variables[-1].field)] = True
        elif not self.single or self.sums.origins.item(-1) in (0, 1):  # The usual single fit is spared the test.
            notes[_FLAG_OUTCOME] = points.pick(self._outcome_is_flag())[0] & ((mean < 0) | (mean > 1))
        return fields, points.pick_notes(self.notes()) | notes

    def _outcome_is_flag(self) -> Flags:
        """Tell which keys have had enough outcomes, all 0 or 1 and not all the same. The sign of that is Σ y² = Σ y."""
        column = self.layout.dense - 1
        sums = self.sums.values[:, 0].take([0, column * (column + 1) // 2, column * (column + 3) // 2], axis=1)
        origin = self.sums.origins.item(-1) if self.single else self.sums.origins[:, -1]
        weight, total, squares = sums[0].tolist() if self.single else sums.T
        is_flag = ((origin == 0) | (origin == 1)) & (abs(squares - (1 - 2 * origin) * total) < 1e-9 * squares)
        return is_flag & (weight >= _FLAG_EVENTS) & (not self.design.terms.logged)

    def expect(self, points: Points) -> Fields:
        """Give the fields of StudentBeliefs about the expected outcome at each point."""
        mean, _, leverage, _ = self._locate(points, self.layout.values(points.numbers))
        noise, narrowest, df = points.pick(*self._least_spread(), self.df)
        scale = np.maximum(np.sqrt(noise * leverage), np.where(narrowest, narrowest * np.abs(mean), 0))
        return {"centre": mean, "scale": scale, "df": self.prior.spread_df(df)}, {}

    def _least_spread(self) -> tuple[Floats, Floats]:
        """Give each key's σ² for its beliefs, and their least scale as a share of their mean.

        A belief without any spread could not be ranked, so here an exact fit keeps its doubt under `flat` too.
        """
        doubt = self.figures.doubt
        return np.where(self.noise == 0, doubt / self.df, self.noise), np.where(doubt > 0, _NARROWEST, 0)

    def expect_jointly(self, features: FeatureRows, keys: Ints) -> Fields:
        """Give the fields of a stack of JointStudent at the rows of these `keys`, which are the fit's own."""
        places, count = self.design.places_among(list(map(len, features.levels))), features.values.shape[-1]
        picked = np.where(places[..., np.newaxis, np.newaxis] < 0, 0, features.values[keys[:, np.newaxis], places])
        rows = transposed(picked)
        found, project = self._projector(np.arange(len(keys)), count, rows.reshape(-1, 2, self.columns.size))
        project()
        mean, _, leverage = found.reshape(3, len(keys), count)
        noise, narrowest = (each[:, np.newaxis] for each in self._least_spread())
        root = rows[:, :, 0, :-1] * (np.sqrt(noise) * self._root_variances())[:, np.newaxis]
        root = np.concatenate([root, (narrowest * np.abs(mean))[..., np.newaxis] * np.eye(count)], axis=2)
        root = np.asarray(np.linalg.qr(np.nan_to_num(root).swapaxes(1, 2), mode="r")).swapaxes(1, 2)
        root[np.isnan(leverage * noise)] = nan
        if self.prior.kind != "fixed":
            mean[np.isnan(leverage) if self.prior.kind == "flat" else self.figures.weight == 0] = nan
        return {"centre": mean, "root": root, "df": self.prior.spread_df(self.df)}, {}

    def draw(self, points: Points, random: np.random.Generator, count: int) -> Fields:
        """Give m(x) + σ Σ y[j]·ε[j] / √D[j] at one key's points, for one σ and one ε a curve (Bishop, figure 3.9)."""
        values, df = np.array(self.layout.values(points.numbers)), self.prior.spread_df(self.df[0])
        solved, (mean, _, leverage) = self._project(values, points.rows, self.design.blocks_at(points))
        root = solved[:, 0, :-1] * self._root_variances()[0]
        shocks = random.standard_normal((root.shape[1], count))
        noise = self.noise[0] * (df / random.chisquare(df, count) if 0 < df < inf else 1)
        return {"curves": np.where(np.isnan(leverage), nan, mean)[:, np.newaxis] + np.sqrt(noise) * (root @ shocks)}, {}

    def _root_variances(self) -> Floats:
        """Give the standard deviation of each y[j]'s weight, over the noise's."""
        pivots = self.pivots[:, 0, :-1]
        return np.sqrt(np.where(pivots == 0, 0, 1 / pivots))

    @cached_property
    def _terms(self) -> tuple[Callable[[], None], Callable[[], None], Floats, Floats]:
        """These are the calls that fill a row for each key's terms and project it, and where they write."""
        project, rows, found = self._term_projector()
        fill = self.bind(self.kernels.fill_terms, self.anchors, self.columns.of_terms, *self._moves, rows)
        return fill, project, rows, found

    @cached_property
    def _effects(self) -> tuple[Callable[[], None], Floats, Floats]:
        return self._term_projector()

    def _term_projector(self) -> tuple[Callable[[], None], Floats, Floats]:
        """Give the call that projects a row for each key and term, the room for those rows, and where it writes."""
        keys, count = len(self.upper), len(self.columns.terms)
        rows = np.empty((keys * count, 2, self.columns.size))
        found, project = self._projector(np.arange(keys), count, rows)
        return project, rows, found

    def _describe_effects(self, term_rows: Floats, reach: Numbers, sd: Numbers) -> dict[str, Any]:
        """Give the fields of an EffectsPosterior. Each level has its own columns, so the coding rounds nothing."""
        project, rows, found = self._effects
        shape = len(self.upper), len(self.columns.terms), 2 * self.columns.size
        references: list[Any] = [None] * len(self.upper)
        for keys, coding in self.design.codings:
            own = slice(None) if len(keys) == len(references) else keys
            rows.reshape(shape)[own] = coding.apply(term_rows.reshape(shape)[own])
            for key in keys.tolist():
                references[key] = coding.is_reference
        project()
        mean, spread, _, ends = self._weights(found, reach, sd)
        reference = references[0] if self.single else references
        return {"effect": mean, "effect_sd": spread, "effect_interval": ends, "reference": reference}

    def _weights(self, found: Floats, reach: Numbers, sd: Numbers) -> tuple[Any, ...]:
        """Give the figures of `_BY_TERM`, from what a projector has `found` of a row for each key and term."""
        if self.single:
            means, _, leverages = found.tolist()
            if not sum(leverages) < inf:
                raise FloatingPointError("A term is not determined.")
            return tuple(zip(*map(_weight, means, leverages, *map(repeat, (self.noise, reach, sd))), strict=True))
        means, _, leverages = found.reshape(3, len(self.upper), len(self.columns.terms))
        spread = (np.reshape(each, (-1, 1)) for each in (self.noise, reach, sd))
        return _weight(np.where(np.isnan(leverages), nan, means), leverages, *spread)

    def describe(self, level: float, matrix: bool) -> Fields:
        """Give the fields of a RegressionPosterior for each key, and notes."""
        prior, figures, names = self.prior, self.figures, self.design.names
        fill, project, rows, found = self._terms
        df, reach, variance = standard_student(prior.spread_df(self.df), level)
        fill()
        fields = self._describe_effects(rows, reach, sqrt(variance)) if self.layout.blocks else {}
        project()
        fields.update(zip(_BY_TERM, self._weights(found, reach, sqrt(variance)), strict=True))
        notes = self.notes() | {_FLAG_OUTCOME: self._outcome_is_flag()}
        if self.single:
            fields["terms"] = names[0]
        else:
            lost = np.isnan(fields["mean"])
            no_effect = np.isnan(fields.get("effect", fields["mean"]))
            if matrix:
                fields |= self._matrices(rows[:, 0, :-1].reshape(*lost.shape, self.columns.size - 1), lost)
            if self.layout.blocks:  # Keys differ in their number of terms.
                fields = {name: each if type(each) is list else _as_lists(each) for name, each in fields.items()}
            fields["terms"] = names
            notes |= worded(
                (figures.weight > 0) & lost.any(axis=1),
                lambda key: self._undetermined(names[key], lost[key], no_effect[key]),
            )

        fields["df"], fields["noise_sd"] = None if prior.beta else df, sqrt(self.noise)
        # Σ w·log y turns the evidence for log(y) into that for y.
        fields["log_evidence"] = self._log_evidence() - (figures.outcome_total if self.design.terms.logged else 0.0)
        if prior.kind == "flat":
            fields["noise_variance_ml"] = figures.residual / positive(figures.weight)
            fields["noise_variance_unbiased"] = figures.residual / positive(self.df)
        elif prior.kind == "auto":
            fields["shrinkage"] = figures.shrinkage
        elif prior.a:
            fields["a"], fields["b"] = self.df / 2, prior.b + figures.residual / 2
        return fields, notes

    def _undetermined(self, names: tuple[str, ...], lost: Mask, no_effect: Mask) -> str:
        if not no_effect.any():
            return _ONLY_EFFECTS
        terms = listed(list(compress(names, no_effect)))
        if self.prior.kind != "flat":
            return f"A feature has been constant so far, so the data do not determine {terms}."
        note = f"The design is singular: the data do not determine {terms}, nor log_evidence."
        return f"{note} {_ONLY_EFFECTS}" if (lost & ~no_effect).any() else note

    def _log_evidence(self) -> Numbers:
        """Give log p(t | x), with the weights and any unknown noise integrated out (Bishop, equation 3.86)."""
        prior, weight, residual, half = self.prior, self.figures.weight, self.figures.residual, self.df / 2
        ratios = np.empty(len(self.upper))
        self.kernels.log_determinants(self.pivots, self.vectors, ratios)
        found = (ratios.item() if self.single else ratios) / 2
        if prior.beta:
            found += (weight * log(prior.beta / (2 * pi)) - prior.beta * residual) / 2
        elif prior.a:
            found += log_rising(prior.a, weight / 2) - prior.a * log1p(residual / (2 * prior.b))
            found -= weight / 2 * log(pi * (2 * prior.b + residual))
        else:
            found += log_rising(1.0, positive(half)) - log(half) - half * log(pi * residual)
        if prior.is_proper:
            return where(weight == 0, 0.0, found)
        known = (self.noise > 0) & (prior.kind != "flat" or self.figures.rank >= len(self.columns.terms))
        return where(self.borrowed, nan, where(known, found, nan))

    def _matrices(self, solved: Floats, lost: Flags) -> dict[str, Floats]:
        """Give S, and S⁻¹ = the prior's precision + β Σ φφᵀ, in the user's own terms."""
        layout, places, terms, size = self.layout, self.columns.places, self.columns.of_terms, self.columns.size
        zero, origins, centres = (
            self.anchors[:, each].copy() for each in (self.kernels.ZERO, self.kernels.ORIGINS, self.kernels.CENTRES)
        )
        data = layout.move_sums(self.gram, origins, zero, places)[:, :, 0]
        events = transposed(layout.move(identity(size, len(zero)), centres, zero, places))[:, :, 0]
        prior = events.swapaxes(1, 2) @ (self.vectors[:, self.kernels.PENALTIES, :size, np.newaxis] * events)
        noise = self.noise[:, np.newaxis, np.newaxis]
        root = np.where(lost[..., np.newaxis], nan, solved * self._root_variances()[:, np.newaxis])
        precision = (data + prior) / positive(noise)
        return {
            "precision": precision[:, terms[:, np.newaxis], terms],
            "covariance": noise * (root @ root.swapaxes(1, 2)),
        }


def _as_lists(values: Floats) -> Any:
    """Give nested lists with None for what is unknown, which is quicker here than entry by entry."""
    unknown = np.isnan(values)
    return (np.where(unknown, np.array(None), values) if unknown.any() else values).tolist()


def _weight(mean: Numbers, leverage: Numbers, noise: Numbers, reach: Numbers, sd: Numbers) -> tuple[Any, ...]:
    """Give the figures of `_BY_TERM`. `reach` and `sd` are those of a scale of 1."""
    scale = sqrt(noise * leverage)
    return mean, scale * sd, scale, interval(mean - reach * scale, mean + reach * scale)


def _exponentiate(fields: dict[str, Any], log_outcome: Numbers, noise: float | None) -> None:
    """Turn a prediction of log(y) into one of y. If the `noise` variance is known, y is log-normal and has moments."""
    centre, model, mean_interval = fields["mean"], fields["model_variance"], fields["mean_interval"]
    fields["median"], fields["median_interval"] = exp(centre), _exp_ends(mean_interval)
    fields["interval"] = _exp_ends(fields["interval"])
    if "log_density" in fields:
        fields["log_density"] = fields["log_density"] - log_outcome
    if noise is None:
        unknown = None if type(centre) is float else full(centre, nan)
        fields |= dict.fromkeys(["mean", "variance", "noise_variance", "model_variance"], unknown)
        fields["mean_interval"] = (None, None) if unknown is None else interval(unknown, unknown)
        return
    mean = exp(centre + (noise + model) / 2)
    fields["mean"], fields["mean_interval"] = mean, _exp_ends(mean_interval, noise / 2)
    fields["variance"], fields["model_variance"] = mean * mean * expm1(noise + model), mean * mean * expm1(model)
    fields["noise_variance"] = mean * mean * exp(model) * expm1(noise)


def _exp_ends(ends: Any, shift: float = 0.0) -> Any:
    return (exp(ends[0] + shift), exp(ends[1] + shift)) if type(ends) is tuple else exp(ends + shift)
