"""What every family is given, and what it gives back."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple, overload

import numpy as np

from streamlearn.errors import QueryError, SpecError, suggestion
from streamlearn.families import frozen
from streamlearn.families.beliefs import Beliefs
from streamlearn.families.layout import Layout
from streamlearn.families.spans import Forgetting
from streamlearn.families.state import LevelColumns, State
from streamlearn.families.sums import Sums as Sums
from streamlearn.families.sums import WeightedSums
from streamlearn.families.terms import Factor, Formula
from streamlearn.numerics import Floats, Ints, Mask
from streamlearn.numerics.elementwise import Flags, Numbers, has_fraction
from streamlearn.tabular import Tabular

FieldType = Literal["number", "flag", "time", "text"]  # A flag is a number that may also be spelt t/f or y/n.
Interval = tuple[float | None, float | None]
Values = list[float | None]
Notes = Mapping[str, Mask | bool]  # Each note, and which entries it is about

SEPARATOR = "\0"  # Between the fields of a key or level. None holds it, and it sorts before everything else.
UNSEEN, ABSENT = -1, -2  # In place of a level's index: no event had that level; the point gives none


@dataclass(frozen=True)
class Points:
    """The points at which to predict."""

    rows: Ints  # Each point's key, as a row of the sums
    numbers: Mapping[str, Floats]  # NaN where an optional field is not given
    levels: Ints  # One row a factor: an index into its levels, UNSEEN or ABSENT
    scored: ClassVar[bool] = True  # Whether to compute the figures that need an outcome

    def pick(self, *columns: Numbers) -> Sequence[Numbers]:
        """Give each point its key's entry of each column."""
        return [column[self.rows] if type(column) is np.ndarray else column for column in columns]

    def pick_notes(self, notes: dict[str, Flags]) -> dict[str, Flags]:
        return {note: applies[self.rows] for note, applies in notes.items()}

    def some(self, which: Ints | slice, rows: Ints) -> "Points":
        """Give these points, with their `rows` numbered anew."""
        return Points(rows, {name: values[which] for name, values in self.numbers.items()}, self.levels[:, which])


@dataclass(slots=True)
class Point:
    """One point in plain floats, which an `elementwise` family takes in place of `Points`."""

    numbers: Mapping[str, float]  # NaN where an optional field is not given
    levels: Sequence[str | None]  # The level of each factor, if it is given
    scored: bool  # Whether the whole outcome is given

    def pick(self, *columns: Numbers) -> Sequence[Numbers]:
        return columns

    def pick_notes(self, notes: dict[str, Flags]) -> dict[str, Flags]:
        return notes


@dataclass(slots=True)
class Answer:
    """Results by column, one entry a key or point. NaN means unknown, and a note must say why.

    An answer about one key or `Point` holds plain values in place of the columns and masks.
    """

    columns: dict[str, Any]
    notes: dict[str, Flags] = field(default_factory=dict)  # Each note, and the entries that it is about
    terms: list[str] | None = None  # What the columns' second axis runs over, if that is the same for all entries

    @classmethod
    def of_parts(cls, size: int, parts: Iterable[tuple[Ints | Mask, Mapping[str, Any], Notes]]) -> "Answer":
        """Build an answer from the fields and notes of some entries at a time. An entry that is in no part is unknown.

        A field whose shape differs from part to part is given as a list.
        """
        answer, order = cls({}), list[str]()
        for rows, fields, notes in parts:
            for name, values in fields.items():
                if isinstance(values, list):
                    if name not in answer.columns:
                        answer.columns[name] = [None] * size
                    for row, value in zip(rows.tolist(), values, strict=True):
                        answer.columns[name][row] = value
                    continue
                if name not in answer.columns:
                    answer.columns[name] = np.full((size, *np.shape(values)[1:]), np.nan)
                answer.columns[name][rows] = values
            for note, applies in notes.items():
                if note not in answer.notes:
                    answer.notes[note] = np.zeros(size, dtype=bool)
                answer.notes[note][rows] = applies
            _merge_order(order, list(notes))
        answer.notes = {note: answer.notes[note] for note in order}
        return answer


def _merge_order(order: list[str], notes: list[str]) -> None:
    """Add one part's notes to the order of all, so that an entry's notes come as they would if it stood alone."""
    place = len(order)
    for note in reversed(notes):
        if note in order:
            place = order.index(note)
        else:
            order.insert(place, note)


class Entry(Tabular, frozen=True, allow_inf_nan=False):
    """An answer about one key. An unknown value is None, and `notes` says why."""

    key: dict[str, str]
    n: int
    notes: list[str]

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...  # The other attributes depend on the model's family.


class Distribution(Entry, frozen=True):
    """An entry whose own fields fix a distribution. A family's entry defines `_scipy`, and with terms `_marginal`."""

    def to_scipy(self, term: str | None = None) -> Any:
        """Give a frozen distribution of scipy.stats. Where there are terms, it is of one `term`, or else of all."""
        if term is None:
            return self._scipy()
        terms = getattr(self, "terms", [])
        if term not in terms:
            listed = f"the terms are {', '.join(terms[:10])}" if terms else "this answer has none"
            raise QueryError(f"There is no term {term!r}{suggestion(str(term), terms) or '; ' + listed}.")
        return self._marginal(terms.index(term))

    def _scipy(self) -> Any:
        raise NotImplementedError

    def _marginal(self, place: int) -> Any:
        raise NotImplementedError

    @overload
    def _known(self, centre: Any, scale: Any, /) -> tuple[Any, Any]: ...
    @overload
    def _known(self, centre: Any, scale: Any, matrix: Any, /) -> tuple[Any, Any, Any]: ...
    @overload
    def _known(self, *figures: Any) -> tuple[Any, ...]: ...
    def _known(self, *figures: Any) -> tuple[Any, ...]:
        """Give the figures that a distribution needs, or an error that says why some are unknown."""
        if any(np.isnan(np.array(figure, dtype=np.float64)).any() for figure in figures):
            raise QueryError(" ".join(["The distribution is not known.", *self.notes]))
        return figures


class Posterior(Distribution, frozen=True):
    """What a model believes about one key. Every kind has a `mean`, an `sd` and an `interval`, or a list of each."""


class Prediction(Distribution, frozen=True):
    """The distribution of the next observation. `log_density` is set if its outcome was given."""


class NumberPrediction(Prediction, frozen=True):
    """A prediction of a number. `interval` is for the next observation, and `mean_interval` for its expectation."""

    mean: float | None
    variance: float | None
    noise_variance: float | None
    model_variance: float | None
    interval: Interval
    mean_interval: Interval
    log_density: float | None = None
    cdf: float | None = None


class StudentPrediction(NumberPrediction, frozen=True):
    """A Student-t with `df` and `scale` about `mean`, or a Gaussian if `df` is None."""

    scale: float | None
    df: float | None

    def _scipy(self) -> Any:
        return frozen.student(*self._known(self.mean, self.scale), self.df)


class Family(ABC):
    """What a model keeps of its events, and what that means under a prior."""

    usage: ClassVar[tuple[str, str]]  # Its formulas and its priors, as `create --help` lists them
    with_features: ClassVar[str] = ""  # The family for the same outcome with features, if this one takes none
    quantity: ClassVar[str] = "mean of {}"  # What `beliefs` are about, as a chart of a continuous outcome says it
    linear_scale: ClassVar[str] = "{}"  # What a coefficient changes, given the outcome's name
    default_prior: ClassVar[str]
    options: ClassVar[frozenset[str]] = frozenset()  # The spec's family-specific options that this one takes
    posterior_type: type[Posterior]
    prediction_type: type[Prediction]
    has_matrix = False
    has_keys = True  # Whether its model has --by fields. The spec sets it.
    is_weighted = False  # Whether its model has a --weight. The spec sets it.
    discrete: ClassVar[bool] = False  # Whether the outcome is a count, so that its cdf rises in steps

    # Whether `faults` and `observe` also take plain floats. Without a layout, `posteriors`, `predict` and `beliefs`
    # must then take `KeyTotals` and a `Point` too. Such a family learns and answers one event in microseconds.
    elementwise: ClassVar[bool] = False
    sums_outcomes: ClassVar[bool] = False  # Whether with units a plain outcome, trials or exposure means its sum
    incremental: ClassVar[bool] = False  # Whether it has `scores_in_turn`

    in_turn: ClassVar[str] = ""  # What `evaluate` should say of those scores, if they are approximate
    merges: ClassVar[bool] = True  # Whether its state has `merge`

    # If a layout's plain outcome can be at fault, this is a quick test that one is not.
    is_outcome: Callable[[float], bool] | None = None

    layout: Layout | None = None  # None to keep plain sums, without products
    width = 0  # How many columns come before the levels'

    def __init__(self, formula: Formula, options: Mapping[str, str]) -> None:
        self.formula = formula
        self.fields: dict[str, FieldType] = {}  # The numbers that an event must hold
        self.predictors: list[str] = []  # The numbers that a prediction needs; the others are optional there
        self.blocks: dict[Factor, list[int]] = {}  # For each factor, the columns that its levels repeat
        self.degrees: dict[str, int] = {}  # The power of a field that must stay within the limit, if not the first

    def _lay_out(self, layout: Layout) -> Layout:
        self.layout, self.width, self.blocks, self.degrees = layout, layout.dense, layout.blocks, layout.degrees
        self.fields = {variable.field: "number" for variable in layout.variables}
        return layout

    def _lone_field(self, example: str) -> str:
        """Give the formula's one field, or raise a SpecError if it holds more."""
        rule = f"The {type(self).__name__.lower()} family's formula is one field, such as {example!r}"
        if self.formula.terms is not None and self.with_features:
            raise SpecError(
                f"{rule}. For features, give the same formula to the {self.with_features} family; "
                "or use --by for a posterior for each group."
            )
        if self.formula.terms is not None or len(self.formula.outcomes) > 1 or self.formula.logged:
            raise SpecError(f"{rule}; use --by for a posterior for each group.")
        return self.formula.outcome

    def start(self, levels: LevelColumns, forgetting: Forgetting | None) -> State:
        """Give the state of a model without events. By default it holds weighted sums of what `observe` gives."""
        sources = [column for block in self.blocks.values() for column in block]
        return WeightedSums(self.width, self.layout, sources, levels, forgetting)

    def key_answers(self, state: Any, prior: Any) -> "KeyAnswers | None":
        """Give what answers about one key of the state at a time, or None to leave that to the methods for many."""
        return KeyAnswers(self, state, prior) if self.elementwise else None

    @abstractmethod
    def parse_prior(self, text: str) -> Any:
        """Give the prior that `text` spells, or raise a SpecError."""

    def needs_all_keys(self, prior: Any) -> bool:
        """Tell whether the prior must go through `fit_prior` before use."""
        return False

    def fit_prior(self, sums: Sums, prior: Any) -> Any:
        """Give the prior that the sums of all keys choose."""
        return prior

    def borrows(self, prior: Any) -> bool:
        """Tell whether a key whose outcome has not varied needs `Sums.peers`. The family must then have a layout."""
        return False

    def refits(self, prior: Any) -> bool:
        """Tell whether the prior itself depends on the events."""
        return self.needs_all_keys(prior)

    def faults(self, numbers: Mapping[str, Numbers]) -> dict[str, Flags]:
        """Give the reasons for which events are of no use, beyond missing and huge values. NaN is never at fault."""
        return {}

    def observe(self, numbers: Mapping[str, Numbers]) -> list[Numbers]:
        """Give the columns to sum, or the layout's variables."""
        return self.layout.values(numbers) if self.layout else []

    @abstractmethod
    def posteriors(self, sums: Any, prior: Any, level: float, matrix: bool) -> Answer:
        """Give the fields of `posterior_type`, for each key."""

    @abstractmethod
    def predict(self, sums: Any, points: Any, prior: Any, level: float) -> Answer:
        """Give the fields of `prediction_type`, for each point."""

    def fit_bytes(self, columns: int) -> int:
        """Estimate what `with_fits` keeps for a key of so many columns. It is 0 if that keeps nothing."""
        return 0

    def with_fits(self, sums: Any, prior: Any) -> Any:
        """Give the sums in a form that keeps each key's fit under this prior, for repeated calls of `predict`."""
        return sums

    def scores(self, sums: Sums, points: Points, prior: Any) -> dict[str, Floats]:
        """Give the columns of `predict`, but perhaps no intervals. Each point may have sums of its own."""
        return self.predict(sums, points, prior, level=np.nan).columns

    def scores_in_turn(self, sums: Any, points: Points, steps: "Steps", prior: Any) -> dict[str, Floats]:
        """Do as `scores`, but let each point's row of the sums learn from the earlier points of that row."""
        raise NotImplementedError

    def beliefs(self, sums: Any, points: Any, prior: Any) -> Beliefs:
        """Give the posterior, at each point, of the number by which keys are compared: as a rule the outcome's mean."""
        raise QueryError("Keys can be compared only where the outcome is one number.")

    def fixed_variance(self, rates: Floats) -> Floats | None:
        """Give the variance for one trial or unit of exposure, if the rate fixes it and events may yet exceed it."""
        return None

    def draws(self, sums: Any, points: Points, prior: Any, random: np.random.Generator, count: int) -> Floats:
        """Give curves through the points of one key, one a row, each from one draw of the posterior."""
        return np.zeros((0, len(points.rows)))

    def lower_orders(self, prior: Any) -> dict[int, "Family"]:
        """Give the model with its `poly()` terms cut at each order, for `select` to rank. Each reads the same state."""
        return {}

    def remedies(self, prior: Any, too_sure: bool, always_positive: bool) -> list[str]:
        """Suggest what may mend predictive intervals that hold too few outcomes, or too many."""
        if self.discrete and too_sure:
            return ["If the events differ more than one rate allows, split them with --by."]
        return []


class Steps(NamedTuple):
    """How the points of `scores_in_turn` are learned. Those of each row stand together, in order."""

    weights: Floats
    leads: Floats  # The half-lives from the "now" of each prediction to its event
    waits: Floats  # The half-lives from the last prediction's "now" to this one's
    slack: float  # The share by which the prior may fade before it is restored
    with_cdf: bool = True  # Without this, a family may leave out the cdf, which is slow to compute.


class KeyAnswers:
    """Answers about one key of a state at a time, in plain values, under one prior.

    A method may give None or raise an ArithmeticError, and the family's methods for many keys then answer instead.
    """

    def __init__(self, family: Any, state: Any, prior: Any) -> None:
        self.family, self.state, self.prior = family, state, prior
        self.may_borrow = False  # Whether there are other keys, to lend a spread to one that has not varied

    def posterior(self, row: int, now: float, level: float) -> Answer | None:
        return self.family.posteriors(self.state.key_totals(row, now), self.prior, level, False)  # type: ignore[no-any-return]

    def predict(self, row: int, now: float, point: Point, level: float) -> Answer | None:
        return self.family.predict(self.state.key_totals(row, now), point, self.prior, level)  # type: ignore[no-any-return]

    def beliefs(self, rows: Ints, now: float, point: Point) -> Beliefs | None:
        """Give the beliefs of a few keys at one point. This default serves plain sums without levels."""
        if self.family.layout or self.family.blocks:
            return None
        return self.family.beliefs(self.state.totals_at(rows, now), point, self.prior)  # type: ignore[no-any-return]


def count_faults(name: str, values: Numbers) -> dict[str, Flags]:
    return {f"{name} is negative": values < 0, f"{name} is not a whole number": has_fraction(values)}
