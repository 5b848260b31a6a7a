"""What every family is given, and what it gives back."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from pydantic import BaseModel

from streamlearn.errors import QueryError
from streamlearn.families.beliefs import Beliefs
from streamlearn.numerics import Floats, Ints, Mask

FieldType = Literal["number", "flag", "time", "text"]  # A flag is a number that may also be spelt t/f or y/n.


@dataclass(frozen=True)
class Formula:
    """A parsed formula. `terms` pairs each field with its polynomial order, or with None for `C(field)`."""

    outcome: str
    terms: tuple[tuple[str, int | None], ...] | None = None  # None if there is no `~`
    intercept: bool = True

    @property
    def powers(self) -> dict[str, int]:
        return {name: order for name, order in self.terms or () if order}

    @property
    def factors(self) -> list[str]:
        return [name for name, order in self.terms or () if order is None]


@dataclass(frozen=True)
class Sums:
    """The statistics of some keys, one row a key, in canonical order.

    For a family with `orders`, a row of `values` is the lower triangle of Σ w·zzᵀ. z holds 1, the powers of each
    observed column about its origin, then an indicator for each of `levels`. Otherwise it is Σ w·column.
    """

    counts: Ints
    origins: Floats
    values: Floats  # Double-double
    levels: list[list[str]]  # One sorted list for each of the formula's factors

    def __getitem__(self, rows: slice | Ints) -> "Sums":
        return replace(self, counts=self.counts[rows], origins=self.origins[rows], values=self.values[rows])


@dataclass(frozen=True)
class Inputs:
    """The points at which to predict."""

    rows: Ints  # Each point's key, as a row of the sums
    numbers: Mapping[str, Floats]  # NaN where an optional field is not given
    levels: Ints  # One row a factor: an index into its levels, or −1 for a level that no event had


@dataclass
class Answer:
    """Results by column, one entry a key or point. NaN means unknown, and a note must say why."""

    columns: dict[str, Any]
    notes: dict[str, Mask] = field(default_factory=dict)  # Each note, and the entries that it is about


class Entry(BaseModel, frozen=True, defer_build=True):
    """An answer about one key. An unknown value is None, and `notes` says why."""

    key: dict[str, str]
    n: int
    notes: list[str]

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...  # The other attributes depend on the model's family.


class Posterior(Entry, frozen=True):
    """What a model believes about one key."""


class Prediction(Entry, frozen=True):
    """The distribution of the next observation. `log_density` and `cdf` are set if its outcome was given."""

    mean: float | None
    variance: float | None
    noise_variance: float | None
    model_variance: float | None
    interval: tuple[float | None, float | None]
    mean_interval: tuple[float | None, float | None]
    log_density: float | None = None
    cdf: float | None = None


class Family(ABC):
    """Which sums a model keeps, and what they mean under a prior."""

    default_prior: ClassVar[str]
    options: ClassVar[frozenset[str]] = frozenset()  # The spec's family-specific options that this one takes
    posterior_type: ClassVar[type[Posterior]]
    prediction_type: ClassVar[type[Prediction]]

    fields: dict[str, FieldType]  # The numbers that an event must hold
    predictors: list[str]  # Those of them that a prediction needs; the others are optional there
    columns: list[str]  # The field behind each column that `observe` returns
    orders: list[int] | None = None  # The highest power of each column; None to keep plain sums, without products

    def __init__(self, formula: Formula, options: Mapping[str, str]) -> None:
        self.formula = formula

    @abstractmethod
    def parse_prior(self, text: str) -> Any:
        """The prior that `text` spells, or a SpecError."""

    def faults(self, numbers: Mapping[str, Floats]) -> dict[str, Mask]:
        """The reasons for which events are of no use, beyond missing and huge values. NaN is never at fault here."""
        return {}

    def observe(self, numbers: Mapping[str, Floats]) -> list[Floats]:
        """The columns to sum."""
        return [numbers[name] for name in self.columns]

    @abstractmethod
    def posteriors(self, sums: Sums, prior: Any, level: float, matrix: bool) -> Answer:
        """The fields of `posterior_type`, for each key."""

    @abstractmethod
    def predict(self, sums: Sums, inputs: Inputs, prior: Any, level: float) -> Answer:
        """The fields of `prediction_type`, for each point."""

    def beliefs(self, sums: Sums, inputs: Inputs, prior: Any) -> Beliefs:
        """The posterior of the expected outcome at each point, by which keys are compared."""
        raise QueryError("Keys can be compared only where the outcome is one number.")
