"""A model's definition, and what follows from it."""

from collections.abc import Iterable
from functools import cached_property
from typing import Any, Self

from pydantic import BaseModel, ValidationError

from streamlearn.errors import SpecError, invalid_option, suggestion
from streamlearn.families import FAMILIES
from streamlearn.families.contract import Family, FieldType
from streamlearn.families.spans import Forgetting, parse_half_life
from streamlearn.families.terms import Formula
from streamlearn.limits import settings
from streamlearn.model.formula import parse_formula, spell_formula
from streamlearn.model.names import is_pattern

POSITION, ARRIVAL, REST = "_position", "_arrival", "_rest"  # Columns of our own, which no model can read
INVALID = "_invalid:"  # With a field's name after it, the column of those of its values that were not of its type


class Spec(BaseModel, frozen=True, extra="forbid", defer_build=True):
    """What a model learns. Build one with `Spec.of`.

    The last three fields are fixed at creation, because they bear on the fold and so must not change between replays.
    """

    family: str
    formula: str
    by: tuple[str, ...] = ()
    prior: str
    weight: str | None = None
    trials: str | None = None
    exposure: str | None = None
    time: str | None = None
    half_life: str | None = None
    max_columns: int
    max_half_lives_ahead: float | None = None  # Set if the half-life is a duration
    canonical_keys: bool | None = None  # Unset in a model of format 1, to which `7.0` and `7` are two keys

    @classmethod
    def of(
        cls, family: str, formula: str, *, by: str | Iterable[str] = (), prior: str | None = None, **more: Any
    ) -> Self:
        """Check a definition and fill in its defaults.

        >>> Spec.of("regression", "y~x", by="shop").reads
        [('x', 'number'), ('y', 'number'), ('shop', 'text')]
        """
        if not isinstance(family, str) or family not in FAMILIES:
            raise SpecError(
                f"There is no family {family!r}{suggestion(str(family), FAMILIES)}; choose from {', '.join(FAMILIES)}."
            )
        given = {
            "family": family,
            "formula": spell_formula(parse_formula(formula)) if isinstance(formula, str) else formula,
            "by": (by,) if isinstance(by, str) else by,
            "prior": FAMILIES[family].default_prior if prior is None else prior,
        }
        limits: dict[str, Any] = {"max_columns": settings().max_columns, "canonical_keys": True}
        if more.get("half_life") is not None:
            span = parse_half_life(str(more["half_life"]))
            more["half_life"] = str(span)
            limits["max_half_lives_ahead"] = settings().max_half_lives_ahead if span.is_duration else None
        try:
            spec = cls.model_validate(limits | given | more)
        except ValidationError as error:
            raise SpecError(invalid_option(error.errors())) from None
        spec._check()
        return spec

    def _check(self) -> None:
        for option in self._options.keys() - self.likelihood.options:
            raise SpecError(f"The {self.family} family has no use for --{option}.")
        self.likelihood.parse_prior(self.prior)
        if self.forgetting and self.forgetting.by_time and self.time is None:
            raise SpecError(f"A half-life of {self.half_life} needs --time, the field that holds each event's time.")
        if len(set(self.by)) < len(self.by):
            raise SpecError("--by names a field twice.")
        for name, _ in self.reads:
            is_ours = name in (POSITION, ARRIVAL, REST) or name.startswith(INVALID)
            if is_ours or not name.strip() or not name.isprintable() or is_pattern(name):
                raise SpecError(f"A model cannot read a field named {name!r}.")
        if self.level_room < 0:
            raise SpecError(f"The formula has more than the {self.max_columns:,} columns of STREAMLEARN_MAX_COLUMNS.")

    @property
    def _options(self) -> dict[str, str]:
        return self.model_dump(include={"trials", "exposure"}, exclude_none=True)

    @cached_property
    def parsed(self) -> Formula:
        return parse_formula(self.formula)

    @cached_property
    def likelihood(self) -> Family:
        """The family, set up for this formula."""
        return FAMILIES[self.family](self.parsed, self._options)

    @cached_property
    def parsed_prior(self) -> Any:
        return self.likelihood.parse_prior(self.prior)

    @cached_property
    def numbers(self) -> dict[str, FieldType]:
        """The fields read as numbers. A time is its seconds since 1970."""
        weight: dict[str, FieldType] = {} if self.weight is None else {self.weight: "number"}
        time: dict[str, FieldType] = {} if self.time is None else {self.time: "time"}
        return self.likelihood.fields | weight | self.likelihood.fields | time

    @cached_property
    def times(self) -> list[str]:
        """The fields read as times."""
        return [name for name, kind in self.numbers.items() if kind == "time"]

    @cached_property
    def texts(self) -> list[str]:
        """The fields read as keys or levels."""
        return list(dict.fromkeys([*self.by, *(name for factor in self.likelihood.blocks for name in factor)]))

    @cached_property
    def optional(self) -> set[str]:
        """The fields that a prediction can do without."""
        return {*self.numbers, self.parsed.outcome} - {*self.likelihood.predictors, *self.parsed.factors}

    @cached_property
    def forgetting(self) -> Forgetting | None:
        return None if self.half_life is None else Forgetting.of(self.half_life)

    @cached_property
    def reads(self) -> list[tuple[str, FieldType]]:
        return [*self.numbers.items(), *((name, "text") for name in self.texts)]

    @property
    def level_room(self) -> int:
        """How many columns are left for levels. The outcome takes none, nor does a dropped intercept."""
        family = self.likelihood
        return self.max_columns - (family.width - 1 - (not self.parsed.intercept) if family.layout else 0)

    def same_statistics(self, other: "Spec") -> bool:
        ignored = {"prior", "max_columns", "max_half_lives_ahead", "canonical_keys"}
        return self.model_dump(exclude=ignored) == other.model_dump(exclude=ignored)

    def same_as(self, other: "Spec") -> bool:
        return self.same_statistics(other) and bool(self.parsed_prior == other.parsed_prior)


def field_types(specs: Iterable[Spec]) -> dict[str, FieldType]:
    """The type in which to keep each field so that all these models can read it. Text loses nothing."""
    types: dict[str, FieldType] = {}
    for spec in specs:
        for name, kind in spec.reads:
            kinds = {kind, types.get(name, kind)}
            types[name] = kind if len(kinds) == 1 else "flag" if kinds == {"number", "flag"} else "text"
    return types
