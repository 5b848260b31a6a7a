"""What every family is given, and what it gives back."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from math import isqrt
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple, overload

import numpy as np

from streamlearn.errors import QueryError, SpecError, suggestion
from streamlearn.families import frozen
from streamlearn.families.beliefs import Beliefs
from streamlearn.families.layout import Layout
from streamlearn.families.terms import Factor, Formula
from streamlearn.numerics import Floats, Ints, Mask, symmetric
from streamlearn.tabular import Tabular

FieldType = Literal["number", "flag", "time", "text"]  # A flag is a number that may also be spelt t/f or y/n.
Interval = tuple[float | None, float | None]
Values = list[float | None]
Notes = Mapping[str, Mask | bool]  # Each note, and which entries it is about

SEPARATOR = "\0"  # Between the fields of a key or level. None holds it, and it sorts before everything else.
UNSEEN, ABSENT = -1, -2  # In place of a level's index: no event had that level; the point gives none

_FADED = 1e-270  # A smaller sum of squares has lost digits to underflow.


class Peers(NamedTuple):
    """What all of a model's keys say of each outcome, for a key that must borrow its spread from them."""

    mean: tuple[float, ...]
    variance: tuple[float, ...]  # Within a key


@dataclass(frozen=True)
class Sums:
    """The statistics of some keys, one row a key, in canonical order.

    For a family with a layout, a row of `values` is the lower triangle of Σ w·zzᵀ. Otherwise it is Σ w·column for each
    observed column, then Σ w for each level. `epochs` and `lifetime` have no columns unless the model forgets.
    """

    counts: Ints
    origins: Floats
    values: Floats  # Double-double
    epochs: Floats
    lifetime: Floats  # As `values`, of the layout's dense columns alone, with nothing forgotten
    levels: list[list[str]]  # One sorted list for each of the family's factors
    peers: Peers | None = None  # Set by a query, if a key here may need them

    @property
    def table(self) -> tuple[Ints, Floats, Floats, Floats, Floats]:
        return self.counts, self.origins, self.values, self.epochs, self.lifetime

    def __getitem__(self, rows: slice | Ints | Mask) -> "Sums":
        return Sums(
            self.counts[rows],
            self.origins[rows],
            self.values[rows],
            self.epochs[rows],
            self.lifetime[rows],
            self.levels,
            self.peers,
        )

    def live(self) -> Mask:
        """For each key, the columns of z that have not always been 0, and have not been all but forgotten."""
        columns = np.arange(isqrt(2 * self.values.shape[2]))
        squares = self.values[:, 0, columns * (columns + 3) // 2]
        return squares >= _FADED if self.epochs.size else squares > 0

    def gram(self, rows: int | slice = slice(None)) -> Floats:
        """One key's Σ w·zzᵀ, or a stack of them, with zeros for a column that has been all but forgotten."""
        gram = symmetric(self.values[rows])
        if self.epochs.size:
            faded = gram[..., 0, :].diagonal(axis1=-2, axis2=-1) < _FADED
            gram[faded] = gram.swapaxes(-1, -3)[faded] = 0
        return gram


@dataclass(frozen=True)
class Points:
    """The points at which to predict."""

    rows: Ints  # Each point's key, as a row of the sums
    numbers: Mapping[str, Floats]  # NaN where an optional field is not given
    levels: Ints  # One row a factor: an index into its levels, UNSEEN or ABSENT


@dataclass
class Answer:
    """Results by column, one entry a key or point. NaN means unknown, and a note must say why."""

    columns: dict[str, Any]
    notes: dict[str, Mask] = field(default_factory=dict)  # Each note, and the entries that it is about
    terms: list[str] | None = None  # What the columns' second axis runs over, if that is the same for all entries

    @classmethod
    def of_parts(cls, size: int, parts: Iterable[tuple[Ints | Mask, Mapping[str, Any], Notes]]) -> "Answer":
        """From the fields and notes of some entries at a time. An entry that is in no part is unknown.

        A field whose shape differs from part to part is given as a list.
        """
        answer = cls({})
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
        return answer


class Entry(Tabular, frozen=True):
    """An answer about one key. An unknown value is None, and `notes` says why."""

    key: dict[str, str]
    n: int
    notes: list[str]

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...  # The other attributes depend on the model's family.


class Distribution(Entry, frozen=True):
    """An entry whose own fields fix a distribution. A family's entry defines `_scipy`, and with terms `_marginal`."""

    def to_scipy(self, term: str | None = None) -> Any:
        """A frozen distribution of scipy.stats. Where there are terms, that of one `term`, or else of all together."""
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
        """The figures that a distribution needs, or an error that says why some are unknown."""
        if any(np.isnan(np.array(figure, dtype=np.float64)).any() for figure in figures):
            raise QueryError(" ".join(["The distribution is not known.", *self.notes]))
        return figures


class Posterior(Distribution, frozen=True):
    """What a model believes about one key. Every kind has a `mean`, an `sd` and an `interval`, or a list of each."""


class Prediction(Distribution, frozen=True):
    """The distribution of the next observation. `log_density` is set if its outcome was given."""


class NumberPrediction(Prediction, frozen=True):
    """`interval` is for the next observation, and `mean_interval` for its expectation."""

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


class Running(ABC):
    """One key's posterior, which can take in an event for less than it costs to build anew."""

    nbytes: int

    @abstractmethod
    def predict(self, values: Floats, outcome: float | None, level: float) -> dict[str, Any] | None:
        """Learn some events, then give a prediction's `n` and own fields; or None, after which it is of no more use.

        Each column of `values` is what `observe` gives for one event, and then its weight. The last is the point.
        An event that holds NaN, or is past a limit, is skipped.
        """


class Family(ABC):
    """Which sums a model keeps, and what they mean under a prior."""

    usage: ClassVar[tuple[str, str]]  # Its formulas and its priors, as `create --help` lists them
    quantity: ClassVar[str] = "mean of {}"  # What `beliefs` are about, as a chart of a continuous outcome says it
    default_prior: ClassVar[str]
    options: ClassVar[frozenset[str]] = frozenset()  # The spec's family-specific options that this one takes
    posterior_type: type[Posterior]
    prediction_type: type[Prediction]
    has_matrix = False
    discrete: ClassVar[bool] = False  # Whether the outcome is a count, so that its cdf rises in steps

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
        if self.formula.terms is not None or len(self.formula.outcomes) > 1 or self.formula.logged:
            raise SpecError(
                f"The {type(self).__name__.lower()} family's formula is one field, such as {example!r}; "
                "use --by for a posterior for each group."
            )
        return self.formula.outcome

    @abstractmethod
    def parse_prior(self, text: str) -> Any:
        """The prior that `text` spells, or a SpecError."""

    def needs_all_keys(self, prior: Any) -> bool:
        """Whether the prior must go through `fit_prior` before use."""
        return False

    def fit_prior(self, sums: Sums, prior: Any) -> Any:
        """The prior that the sums of all keys choose."""
        return prior

    def borrows(self, prior: Any) -> bool:
        """Whether a key whose outcome has not varied needs `Sums.peers`. The family must then have a layout."""
        return False

    def refits(self, prior: Any) -> bool:
        """Whether the prior itself depends on the events."""
        return self.needs_all_keys(prior)

    def faults(self, numbers: Mapping[str, Floats]) -> dict[str, Mask]:
        """The reasons for which events are of no use, beyond missing and huge values. NaN is never at fault here."""
        return {}

    def observe(self, numbers: Mapping[str, Floats]) -> list[Floats]:
        """The columns to sum, or the layout's variables."""
        return [variable.at(numbers) for variable in self.layout.variables] if self.layout else []

    @abstractmethod
    def posteriors(self, sums: Sums, prior: Any, level: float, matrix: bool) -> Answer:
        """The fields of `posterior_type`, for each key."""

    @abstractmethod
    def predict(self, sums: Sums, inputs: Points, prior: Any, level: float) -> Answer:
        """The fields of `prediction_type`, for each point."""

    def running(self, sums: Sums, prior: Any) -> Running | None:
        """For the one key of these sums, if the family has a quicker way to predict and learn in turn."""
        return None

    def scores(self, sums: Sums, inputs: Points, prior: Any) -> dict[str, Floats]:
        """The columns of `predict`, of which intervals are not needed, where each point may have sums of its own."""
        return self.predict(sums, inputs, prior, level=np.nan).columns

    def beliefs(self, sums: Sums, inputs: Points, prior: Any) -> Beliefs:
        """The posterior, at each point, of the one number by which keys are compared; as a rule the outcome's mean."""
        raise QueryError("Keys can be compared only where the outcome is one number.")

    def draws(self, sums: Sums, inputs: Points, prior: Any, random: np.random.Generator, count: int) -> Floats:
        """Curves through the points of one key, one a row, each from one draw of the posterior. None by default."""
        return np.zeros((0, len(inputs.rows)))


def count_faults(name: str, values: Floats) -> dict[str, Mask]:
    return {f"{name} is negative": values < 0, f"{name} is not a whole number": np.floor(values) < values}
