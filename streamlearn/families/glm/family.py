"""What logistic and count regression share: a Gaussian posterior of the coefficients, by Laplace's approximation."""

import shlex
import struct
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from itertools import compress
from keyword import iskeyword
from math import inf, nan
from typing import Any, ClassVar

import numpy as np

from streamlearn.errors import QueryError, SpecError
from streamlearn.families import frozen
from streamlearn.families.averages import FeatureRows
from streamlearn.families.batches import grouped
from streamlearn.families.beliefs import Beliefs, StudentBeliefs
from streamlearn.families.caveats import listed
from streamlearn.families.contract import Answer, Family, Interval, KeyAnswers, Point, Points, Steps, Values
from streamlearn.families.effects import EffectsPosterior, treatment_coding
from streamlearn.families.glm.checks import WildValue, dispersion, wild_values
from streamlearn.families.glm.state import Keys, Summaries, fitted
from streamlearn.families.glm.summary import LIVE_ROWS, Shape, Summary
from streamlearn.families.glm.terms import feature_totals, linear_predictors, terms_of
from streamlearn.families.linear import JointStudent, LinearFamily
from streamlearn.families.priors import parse_prior
from streamlearn.families.spans import Forgetting
from streamlearn.families.state import LevelColumns
from streamlearn.families.student import standard_student
from streamlearn.families.terms import Feature, Formula
from streamlearn.numerics import Floats, Ints, Mask
from streamlearn.numerics.elementwise import Flags, Numbers, given_or, interval

_NEW_LEVEL = "A level has no events yet, so its effect comes from the prior."
_MOVES_CONSTANT = "This moves a feature that has been constant so far, so its effect comes from the prior."
_UNDETERMINED = "Under a flat prior, the events so far do not determine this prediction; --prior auto gives one."
_NO_WEIGHT = "No event has enough weight, and the prior alone says nothing of this."
_NO_EVENTS = "No event counts yet, so the data determine no coefficient."
_WILD = (
    "A value of {} lay over 10,000 times as far out as is typical, and one such event can decide the whole fit. "
    "If it is a mistake, retract it or leave it out with --where."
)
_SWAYED = (
    "A value of {} lay far out, at {:.12g}, and the fit would be very different without it. If it is a mistake or a "
    "code for a missing value, retract it, or create the model with --where {}."
)
_OVERDISPERSED = (
    "the rows vary more than binomial counts do, so the intervals should be about {:g} times as wide; "
    "the negbin family allows for that, with the same formula and --exposure {}"
)
_CONSTANT = "A feature has been constant so far, so the data do not determine {}."
_SEPARABLE = (
    "Under a flat prior the data do not determine {}: the design is singular, or the features separate the outcomes. "
    "--prior auto gives finite answers."
)
_ONLY_EFFECTS = (
    "An indicator for every level makes the design singular, so under a flat prior levels have an effect against a "
    "reference, but no mean of their own."
)
_MAX_KEPT_BYTES = 2**26


class GlmPosterior(EffectsPosterior, frozen=True):
    """The coefficients, in the order of `terms`: a Gaussian at the posterior's mode.

    `auto` sets its λ as `shrinkage`, and a count its `theta`. `covariance` is set on request.
    """

    terms: list[str]
    mean: Values
    sd: Values
    interval: list[Interval]
    shrinkage: float | None = None
    theta: float | None = None
    covariance: list[Values] | None = None

    def _scipy(self) -> Any:
        if self.covariance is None:
            raise QueryError("For all weights together, ask for the posterior with matrix=True; or name one term.")
        return frozen.joint_student(*self._known(self.mean, self.sd, self.covariance), None)

    def _marginal(self, place: int) -> Any:
        return frozen.student(*self._known(self.mean[place], self.sd[place]), None)


class Glm(LinearFamily):
    """This is a generalised linear model. A subclass says what the linear predictor η means for the outcome."""

    default_prior = "auto"
    posterior_type = GlmPosterior
    has_matrix = elementwise = incremental = discrete = sums_outcomes = True
    merges = False
    in_turn = "The posterior is fitted anew as events grow, and carried from one fit to the next by Kalman steps."
    is_count: ClassVar[bool]
    example: ClassVar[str]

    def __init__(self, formula: Formula, options: Mapping[str, str]) -> None:
        super().__init__(formula, options)
        if formula.terms is None:
            raise SpecError(f"This family's formula names the outcome, then the features, as in {self.example!r}.")
        if formula.logged:
            raise SpecError(f"This family takes its outcome as it is; write {formula.outcome} without log().")
        self.outcome, self.size = formula.outcome, next(iter(options.values()), None)  # Its trials or exposure
        self.features = [Feature(), *formula.features()] if formula.intercept else list(formula.features())
        layout = self._lay_out_terms()
        if self.size:
            self.fields.setdefault(self.size, "number")
        dense = [layout.columns[feature.monomial] for feature in self.features if not feature.factor]
        self.shape = Shape(layout, dense, self.is_count, self.size is not None)

    @abstractmethod
    def prediction(
        self, eta: Numbers, variance: Numbers, theta: Numbers, points: Points | Point, level: float
    ) -> Answer:
        """Give the fields of `prediction_type`, where η at one unit of exposure has this mean and variance."""

    @abstractmethod
    def beliefs_from(self, predictors: StudentBeliefs) -> Beliefs: ...

    def start(self, levels: LevelColumns, forgetting: Forgetting | None) -> Summaries:
        return Summaries(self.shape, levels, forgetting)

    def key_answers(self, state: Summaries, prior: str) -> KeyAnswers:
        return _KeyAnswers(self, state, prior)

    def parse_prior(self, text: str) -> str:
        return str(parse_prior(text, ["auto", "flat"]))

    def remedies(self, prior: str, too_sure: bool, always_positive: bool) -> list[str]:
        return ["If the formula misses a pattern, add a term such as poly(x, 2), C(field) or x:C(field)."]

    def lower_orders(self, prior: str) -> dict[int, Family]:
        raise QueryError("This family has no evidence to rank orders by; create a model of each, and 'evaluate' them.")

    def observe(self, numbers: Mapping[str, Numbers]) -> list[Numbers]:
        values = self.layout.values(numbers)
        return [*values, numbers[self.size]] if self.size else values

    def size_at(self, points: Points | Point) -> Numbers:
        """Give each point's trials or exposure."""
        return given_or(points.numbers[self.size], 1.0) if self.size else 1.0

    @property
    def checks_dispersion(self) -> bool:
        """A weight may count like rows, such as all that failed, and those would pass for one row that is far off."""
        return bool(self.size) and not self.is_count and not self.is_weighted

    def overdispersion(self, fit: Summary) -> str | None:
        """Say in a clause how far a key's rows are overdispersed, if they are. Round figures let keys share it."""
        factor = dispersion(fit) ** 0.5 if self.checks_dispersion else 1.0
        if factor == 1:
            return None
        return _OVERDISPERSED.format(float(f"{factor:.{2 if factor < 2 else 1}g}"), shlex.quote(self.size or ""))

    def fit_notes(self, fit: Summary) -> list[str]:
        """Give the notes that bear on every answer from this fit."""
        with np.errstate(all="ignore"):
            swaying, reason = wild_values(fit), self.overdispersion(fit)
        notes = [_SWAYED.format(wild.field, wild.value, _filter_without(wild)) for wild in swaying]
        if others := [field for field in fit.wild_fields() if all(field != wild.field for wild in swaying)]:
            notes.append(_WILD.format(listed(others)))
        if reason:
            notes.append(f"{reason[0].upper()}{reason[1:]}.")
        return notes

    def posteriors(self, keys: Keys, prior: str, level: float, matrix: bool) -> Answer:
        parts = []
        for key in range(len(keys.counts)):
            fields, notes = self.describe(keys, keys.fitted(key, prior == "flat"), keys.nows.item(key), level, matrix)
            columns: dict[str, Any] = {}
            for name, value in fields.items():  # Keys differ in their number of terms if there are levels.
                stays_list = name == "terms" or (self.blocks and type(value) is list)
                columns[name] = [value] if stays_list else np.array([value])
            parts.append((np.array([key]), columns, dict.fromkeys(notes, True)))
        answer = Answer.of_parts(len(keys.counts), parts)
        return Answer(answer.columns, dict(sorted(answer.notes.items())))

    def describe(
        self, keys: Keys, fit: Summary, now: float, level: float, matrix: bool
    ) -> tuple[dict[str, Any], list[str]]:
        """Give the fields of one key's posterior in plain values, and its sorted notes."""
        terms = terms_of(self.features, keys, fit)
        constant, names = fit.constant_columns()[terms.columns], terms.names
        coding = treatment_coding(terms.levels) if self.blocks else None
        stack = np.array([terms.matrix, coding.apply(terms.matrix)] if coding else [terms.matrix])
        means, roots = fit.combinations(stack, now)  # Of the coefficients, and then of any effects
        means[:, constant], roots[:, constant] = nan, nan
        sds = np.linalg.norm(roots, axis=-1)
        intervals = interval(means - gaussian_reach(level) * sds, means + gaussian_reach(level) * sds).tolist()
        fields = {"terms": names, "mean": means[0].tolist(), "sd": sds[0].tolist(), "interval": intervals[0]}
        if matrix:
            fields["covariance"] = (roots[0] @ roots[0].T).tolist()
        if coding:
            fields |= {"effect": means[1].tolist(), "effect_sd": sds[1].tolist(), "effect_interval": intervals[1]}
            fields["reference"] = coding.is_reference
        notes = _term_notes(fit, names, constant, np.isnan(means) & ~constant) + self.fit_notes(fit)
        for name, applies in ("shrinkage", not fit.figures["is_flat"]), ("theta", self.is_count):
            if applies:
                fields[name] = float(fit.figures[name]) if fit.has_weight() else nan
        return fields, sorted(notes)

    def _table(self, keys: Keys, points: Points) -> Floats:
        """Lay out points as the kernels take events, with a weight and a time of 0."""
        table, shape = np.zeros((len(points.rows), self.shape.width)), self.shape
        table[:, 2 : shape.places_at] = np.array(self.observe(points.numbers)).T
        if self.blocks:
            places = (own[codes] for own, codes in zip(keys.factor_places(), points.levels, strict=True))
            table[:, shape.places_at :] = np.hstack(list(places))
        return table

    def _by_key(self, keys: Keys, points: Points) -> Iterator[tuple[int, Ints, Floats]]:
        """Give each key that has points, with their numbers and their rows of `_table`."""
        table = self._table(keys, points)
        for own in filter(len, grouped(points.rows)):
            yield points.rows.item(own[0]), own, table[own]

    def fit_bytes(self, columns: int) -> int:
        return 2500 + 40 * columns**2

    def with_fits(self, keys: Keys, prior: str) -> Keys:
        return replace(keys, fits={})

    def _fit_with_notes(self, keys: Keys, key: int, prior: str) -> tuple[Summary, list[str]]:
        if keys.fits is not None and key in keys.fits:
            return keys.fits[key]
        fit = keys.fitted(key, prior == "flat")
        notes = self.fit_notes(fit)
        if keys.fits is not None:
            keys.fits[key] = fit.trimmed(), notes
        return fit, notes

    def predict(self, keys: Keys, points: Points, prior: str, level: float) -> Answer:
        found = np.empty((len(points.rows), 4))
        of_fits: dict[str, Flags] = defaultdict(lambda: np.zeros(len(found), bool))
        for key, own, table in self._by_key(keys, points):
            fit, notes = self._fit_with_notes(keys, key, prior)
            found[own] = fit.project(table, keys.nows.item(key))
            for note in notes:
                of_fits[note][own] = True
        eta, variance, theta, reasons = found.T
        answer = self.prediction(eta, variance, theta, points, level)
        for column in answer.columns.values():
            column[np.isnan(eta)] = nan
        answer.notes |= _notes(eta, reasons, prior) | of_fits
        return answer

    def beliefs(self, keys: Keys, points: Points, prior: str) -> Beliefs:
        """The beliefs are about the probability of one trial, or the expected count for one unit of exposure."""
        found = np.empty((len(points.rows), 4))
        for key, own, table in self._by_key(keys, points):
            found[own] = keys.fitted(key, prior == "flat").project(table, keys.nows.item(key))
        return self.beliefs_from(_predictors(found))

    def feature_totals(self, keys: Keys) -> FeatureRows:
        return feature_totals(keys)

    def linear_predictors(self, keys: Keys, rows: FeatureRows, prior: str) -> JointStudent:
        return linear_predictors(keys, rows, prior == "flat")

    def draws(self, keys: Keys, points: Points, prior: str, random: np.random.Generator, count: int) -> Floats:
        fit = keys.fitted(0, prior == "flat")
        mean, root = fit.combinations(fit.features_at(self._table(keys, points)), keys.nows.item(0))
        etas = mean + random.standard_normal((count, root.shape[1])) @ root.T
        return np.asarray(self.beliefs_from(StudentBeliefs(mean, mean, mean)).quantity(etas) * self.size_at(points))

    def scores_in_turn(self, keys: Keys, points: Points, steps: Steps, prior: str) -> dict[str, Floats]:
        met = np.zeros((len(points.rows), 3))
        for key, own, events in self._by_key(keys, points):
            nows = keys.nows[key] + keys.half_life * np.cumsum(np.append(0, steps.waits[own[1:]]))
            events[:, 0], events[:, 1] = steps.weights[own], nows + keys.half_life * steps.leads[own]
            met[own] = _met(keys, key, events, nows, prior == "flat")
        return self.prediction(met[:, 0], met[:, 1], met[:, 2], points, nan).columns


@lru_cache(maxsize=16)
def gaussian_reach(level: float) -> float:
    """Give the half-width of a standard Gaussian's central interval."""
    return float(standard_student(inf, level)[1])


def _predictors(found: Floats) -> StudentBeliefs:
    """Give the Gaussian posteriors of η, from what `Summary.project` has found."""
    eta, variance, _, _ = found.T
    return StudentBeliefs(eta, np.sqrt(variance), np.full(len(eta), np.inf))


def _met(keys: Keys, key: int, events: Floats, nows: Floats, flat: bool) -> Floats:
    """Give the mean and variance of η, and θ, that each of a key's next events meets in a running fit.

    While the key keeps its events, its origins and scales follow them, so the fit starts anew whenever they double.
    """
    met, count, start = np.zeros((len(events), 3)), keys.counts.item(key), 0
    if count >= LIVE_ROWS:
        keys.fitted(key, flat).copy().learn(events, met)
        return met
    known = np.concatenate([keys.events(key), events[: LIVE_ROWS - count]])
    while start < len(events):
        seen = count + start
        stop = len(events) if seen == LIVE_ROWS else min(start + max(seen, 1), LIVE_ROWS - count)
        room = min(count + stop + 1, LIVE_ROWS)
        fit = Summary.of(keys.shape, keys.half_life, known[:seen], nows[start], flat, room)
        fit.learn(events[start:stop], met[start:stop])
        start = stop
    return met


def _term_notes(fit: Summary, names: list[str], constant: Mask, lost: Mask) -> list[str]:
    """Say why some terms are unknown. `lost` has a row for the coefficients, and then one for any effects."""
    if not fit.has_weight():
        return [_NO_WEIGHT]
    if fit.figures["lifetime_weight"] == 0:
        return [_NO_EVENTS]
    notes = [_CONSTANT.format(listed(list(compress(names, constant))))] if constant.any() else []
    if lost[-1].any():
        notes.append(_SEPARABLE.format(listed(list(compress(names, lost[-1])))))
    elif lost[0].any():
        notes.append(_ONLY_EFFECTS)
    return notes


def _notes(eta: Numbers, reasons: Numbers, prior: str) -> dict[str, Flags]:
    """Give the points' notes. `reasons` adds 1 for a new level, 2 for a moved constant, and 4 for a wild value."""
    known = eta == eta
    return {
        _NEW_LEVEL: (reasons % 2 == 1) & known,
        _MOVES_CONSTANT: (reasons % 4 >= 2) & known,
        _UNDETERMINED if prior == "flat" else _NO_WEIGHT: eta != eta,
    }


def _filter_without(wild: WildValue) -> str:
    name = wild.field if wild.field.isidentifier() and not iskeyword(wild.field.lower()) else f"`{wild.field}`"
    return shlex.quote(f"{name} {wild.relation} {wild.bound:.12g}")


@dataclass(slots=True)
class _KeptFit:
    """A key's fit, and the kernel that is prepared to project one point with it."""

    fit: Summary
    arrays: Any
    project: Callable[[], None]
    count: int
    now: float
    size: int  # In bytes
    fitted_count: Floats  # A view of the fit's figure
    noted_count: float = -1.0  # What that was when `notes` were found
    notes: dict[str, Flags] | None = None


class _KeyAnswers(KeyAnswers):
    """This answers from a key's running fit while that is current, and else keeps a new fit until the key changes."""

    family: Glm
    state: Summaries

    def __init__(self, family: Glm, state: Summaries, prior: str) -> None:
        super().__init__(family, state, prior)
        self._flat, self._kept, self._kept_bytes = prior == "flat", dict[int, _KeptFit](), 0
        shape, self._found = family.shape, np.zeros(4)
        self._point = np.zeros((1, shape.width))
        layout = struct.Struct(f"8x{shape.outcome_at}d{8 * shape.has_size}x{len(shape.sources)}d")
        self._pack, self._values = partial(layout.pack_into, self._point.data, 0), family.layout.values

    def _fit(self, row: int, now: float, with_rows: bool = True) -> _KeptFit:
        """Give a key's fit, and keep it. Notes need its rows; without them, the fits of many more keys can be kept."""
        state, kept = self.state, self._kept.get(row)
        held, count = state.held[row], state.counts.item(row)
        if kept is not None:
            is_unchanged = kept.count == count and kept.arrays is kept.fit.arrays
            has_faded = state.half_life and kept.now != now
            lacks_rows = with_rows and kept.fit.is_trimmed
            if is_unchanged and not has_faded and not lacks_rows:
                return kept
            self._kept_bytes -= kept.size
        fit = fitted(state.shape, state.half_life, held, count, now, self._flat)
        if not with_rows and fit is not held:
            fit = fit.trimmed()
        if self._kept_bytes > _MAX_KEPT_BYTES:
            self._kept, self._kept_bytes = {}, 0
        project, fitted_count = fit.projector(self._point, self._found), fit.arrays.figures["fitted_count"]
        kept = self._kept[row] = _KeptFit(fit, fit.arrays, project, count, now, fit.nbytes, fitted_count)
        self._kept_bytes += kept.size
        return kept

    def _project(self, row: int, now: float, point: Point, with_rows: bool = True) -> list[float]:
        state, kept = self.state, self._kept.get(row)
        if state.half_life:
            now = state.now_of(row, now)
        held = state.held[row]
        if kept is None or kept.fit is not held or kept.arrays is not held.arrays or not held.is_current(now):
            kept = self._fit(row, now, with_rows)
        places = state.levels.find(point.levels) if point.levels else ()
        self._pack(kept.fit.age(now) if state.half_life else 0.0, *self._values(point.numbers), *places)
        kept.project()
        return self._found.tolist()

    def posterior(self, row: int, now: float, level: float) -> Answer:
        state, now = self.state, self.state.now_of(row, now)
        no_keys = state.at(np.arange(0), now)  # The levels are all that is needed of them.
        with np.errstate(all="ignore"):
            fields, notes = self.family.describe(no_keys, self._fit(row, now).fit, now, level, False)
        return Answer(fields, dict.fromkeys(notes, True))

    def predict(self, row: int, now: float, point: Point, level: float) -> Answer | None:
        eta, variance, theta, reasons = self._project(row, now, point)
        if eta != eta:
            return None
        answer = self.family.prediction(eta, variance, theta, point, level)
        if reasons:
            answer.notes |= _notes(eta, reasons, self.prior)
        kept = self._kept[row]
        if kept.noted_count != kept.fitted_count.item() or (reasons >= 4 and not kept.notes):
            kept.noted_count = kept.fitted_count.item()
            kept.notes = dict.fromkeys(self.family.fit_notes(kept.fit), True)
        if kept.notes:
            answer.notes |= kept.notes
        return answer

    def beliefs(self, rows: Ints, now: float, point: Point) -> Beliefs:
        found = [self._project(row, now, point, with_rows=False) for row in rows.tolist()]
        return self.family.beliefs_from(_predictors(np.array(found).reshape(-1, 4)))
