"""A model's definition, and what follows from it."""

import shlex
from collections.abc import Iterable
from functools import cached_property
from itertools import chain
from math import inf
from typing import Any, Self

from pydantic import BaseModel, ValidationError

from streamlearn.errors import SpecError, invalid_option, suggestion
from streamlearn.families import FAMILIES
from streamlearn.families.contract import Family, FieldType
from streamlearn.families.spans import Forgetting, parse_half_life, parse_horizon
from streamlearn.families.terms import Formula
from streamlearn.limits import settings
from streamlearn.model.derivation import Derivation, Read, check_lets_are_used, derivation_of, reads_of
from streamlearn.model.expression_parser import Source, spell_name
from streamlearn.model.expressions import Total
from streamlearn.model.formula import parse_formula, spell_formula
from streamlearn.model.names import is_pattern

POSITION, ARRIVAL, REST = "_position", "_arrival", "_rest"  # Columns of our own, which no model can read
INVALID = "_invalid:"  # With a field's name after it, the column of those of its values that were not of its type
PROPENSITY = "propensity"  # A logged decision has this field.
# A logged decision has this field and no answer does, so a reward that echoes its choice starts nothing.
IS_DECISION = "is_decision"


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
    where: str | None = None
    let: dict[str, str] | None = None
    unit: str | None = None
    start: str | None = None
    horizon: str | None = None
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
        if more.get("horizon") is not None:
            more["horizon"] = str(parse_horizon(more["horizon"]))
        if more.get("let") == {}:
            more["let"] = None
        try:
            spec = cls.model_validate(limits | given | more)
        except ValidationError as error:
            raise SpecError(invalid_option(error.errors())) from None
        spec._check()
        return spec

    def _check(self) -> None:
        if useless := self._options.keys() - self.likelihood.options:
            raise SpecError(f"The {self.family} family has no use for --{min(useless)}.")
        self.likelihood.parse_prior(self.prior)
        if self.forgetting and self.forgetting.by_time and self.time is None:
            raise SpecError(f"A half-life of {self.half_life} needs --time, the field that holds each event's time.")
        if len(set(self.by)) < len(self.by):
            raise SpecError("--by names a field twice.")
        for name in self.let or ():
            if "." in name or "`" in name or name != name.strip():
                raise SpecError(f"A derived field cannot be named {name!r}.")
        self._check_units()
        for name in [*(self.let or ()), *dict(self.reads)]:
            is_ours = name in (POSITION, ARRIVAL, REST) or name.startswith(INVALID)
            if is_ours or not name.strip() or not name.isprintable() or is_pattern(name):
                raise SpecError(f"A model cannot read a field named {name!r}.")
        if self.level_room < 0:
            raise SpecError(f"The formula has more than the {self.max_columns:,} columns of STREAMLEARN_MAX_COLUMNS.")

    def _check_units(self) -> None:
        derivation = self.derivation
        filters = [Source("", text).names.values() for text in (self.where, self.start) if text]
        check_lets_are_used(self._lets, chain(dict(self.inputs), [self.unit or ""], *filters), dict(self.reads))
        totals = [total for expression in derivation.written for total in expression.totals()]
        if self.unit is None:
            if totals or self.start or self.horizon:
                needing = totals[0].text if totals else "--start" if self.start else "--horizon"
                raise SpecError(f"{needing} needs --unit, the field that tells whose event it is, such as user_id.")
            return
        if self.unit in self.by:
            raise SpecError(f"With --by {self.unit}, each key would hold one unit; leave out --by or --unit.")
        for total in totals:
            if total.before and self.time is None:
                raise SpecError(f"{total.text} needs --time, the field that holds each event's time.")
        time = derivation.inputs[self.time, "time"] if self.time else None
        of_one_event = {"--where": derivation.where, "--start": derivation.start, "--unit": derivation.unit}
        for option, expression in (of_one_event | {"--time": time}).items():
            if expression and (used := expression.totals()):
                raise SpecError(
                    f"{option} judges one event, so it cannot use {used[0].text}; put the condition inside a total of "
                    "the outcome, or make it a key with --let and --by."
                )
        for (name, _), expression in derivation.inputs.items():
            self._check_totals(name, expression.totals())

    def _check_totals(self, name: str, totals: list[Total]) -> None:
        if name not in self.outcomes or name in self.by:
            if later := [total.text for total in totals if not total.before]:
                raise SpecError(
                    f"{name} uses {later[0]}, which is not known when a unit starts; a key, input or weight may use "
                    f"only before(), as in before({later[0]}, '30d')."
                )
        elif not totals:
            written = dict(self.parsed.expressions).get(name)
            spelt = written or spell_name(name)
            methods = ["first", "last"] if name in self.texts else ["sum", "mean", "first", "last"]
            choices = ", ".join(f"{method}({spelt})" for method in methods)
            example = shlex.quote(f"{name}={methods[0]}({self.derivation.inputs[name, dict(self.inputs)[name]].text})")
            remedy = "write that in the formula" if written else f"define it as in --let {example}"
            raise SpecError(
                f"With --unit, the {self.family} family needs a total of {name} for each unit, one of {choices}; "
                f"{remedy}."
            )

    @property
    def _options(self) -> dict[str, str]:
        return self.model_dump(include={"trials", "exposure"}, exclude_none=True)

    @cached_property
    def parsed(self) -> Formula:
        return parse_formula(self.formula)

    @cached_property
    def likelihood(self) -> Family:
        """The family, set up for this formula."""
        family = FAMILIES[self.family](self.parsed, self._options)
        family.has_keys, family.is_weighted = bool(self.by), bool(self.weight)
        return family

    @cached_property
    def parsed_prior(self) -> Any:
        return self.likelihood.parse_prior(self.prior)

    @cached_property
    def numbers(self) -> dict[str, FieldType]:
        """The fields read as numbers. A time is its seconds since 1970."""
        numbers = dict(self.likelihood.fields)
        if self.weight is not None:
            numbers.setdefault(self.weight, "number")
        if self.time is not None:
            numbers[self.time] = "time"
        return numbers

    @cached_property
    def times(self) -> list[str]:
        """The fields read as times."""
        return [name for name, kind in self.numbers.items() if kind == "time"]

    @cached_property
    def texts(self) -> list[str]:
        """The fields read as keys or levels."""
        return list(dict.fromkeys([*self.by, *(name for factor in self.likelihood.blocks for name in factor)]))

    @cached_property
    def inputs(self) -> list[Read]:
        """The fields that the family is given, be they raw or derived."""
        return [*self.numbers.items(), *((name, "text") for name in self.texts)]

    @cached_property
    def optional_inputs(self) -> set[str]:
        """The inputs that a prediction can do without."""
        return {*self.numbers, self.parsed.outcome} - {*self.likelihood.predictors, *self.parsed.factors}

    @cached_property
    def outcomes(self) -> list[str]:
        """The inputs that tell what came of an observation: its outcomes, and their trials or exposure."""
        return [*(outcome.field for outcome in self.parsed.outcomes), *self._options.values()]

    @cached_property
    def forgetting(self) -> Forgetting | None:
        return None if self.half_life is None else Forgetting.of(self.half_life)

    @cached_property
    def max_lead(self) -> float:
        """The microseconds by which an event's time may follow its arrival."""
        if self.forgetting and self.max_half_lives_ahead:
            return self.max_half_lives_ahead * self.forgetting.half_life
        return inf

    @cached_property
    def _lets(self) -> dict[str, Source]:
        """The derived fields, and after them the expressions that the formula holds."""
        lets = {name: Source(f"--let {name}", text) for name, text in (self.let or {}).items()}
        return lets | {name: Source("The formula's", text) for name, text in self.parsed.expressions}

    @cached_property
    def logs_decisions(self) -> bool:
        """Whether its horizon runs by arrival. That suits only units which start as they are logged."""
        return self.horizon is not None and self.time is None

    @cached_property
    def derivation(self) -> Derivation:
        totals = {}
        if self.unit and self.likelihood.sums_outcomes:
            is_flag = self.numbers[self.parsed.outcome] == "flag" and not self.trials
            totals = dict.fromkeys(self.outcomes, "any" if is_flag else "sum")
        start = self.start
        if self.unit and self.logs_decisions:
            tests = [f"({start})"] if start else [f"not missing({spell_name(name)})" for name in self.by]
            start = " and ".join([*tests, IS_DECISION])
        return derivation_of(
            self.inputs,
            self._lets,
            self.where,
            self.unit,
            start,
            self.by or [*self.likelihood.predictors, *self.parsed.factors],
            totals,
        )

    @cached_property
    def reads(self) -> list[Read]:
        """The raw fields that the model reads from a log."""
        return self.derivation.reads

    @cached_property
    def required(self) -> list[str]:
        """The raw fields that a source must have: the unit's, or else those of all inputs, such as x in `sqrt(x)`."""
        unit = self.derivation.unit
        return list(dict(reads_of([unit]) if unit else self.derivation.required_reads))

    @cached_property
    def needs_always(self) -> list[Read]:
        """The raw fields that every event must hold in these types. One that a filter may ignore needs none."""
        if self.derivation.unit:
            return reads_of([self.derivation.unit])
        return [] if self.where else [read for read in self.inputs if read not in self.derivation.derived]

    @cached_property
    def raw_times(self) -> list[str]:
        return [name for name, kind in self.reads if kind == "time"]

    @cached_property
    def raw_texts(self) -> list[str]:
        return [name for name, kind in self.reads if kind == "text"]

    @cached_property
    def raw_features(self) -> list[str]:
        """The raw fields of the formula's terms, in the order in which it names them."""
        return self._raw_fields([atom.variable.field for atom in self.parsed.atoms])

    @cached_property
    def raw_outcomes(self) -> list[str]:
        """The raw fields of the formula's outcomes."""
        return self._raw_fields([outcome.field for outcome in self.parsed.outcomes])

    def _raw_fields(self, names: list[str]) -> list[str]:
        inputs = {name: expression for (name, _), expression in self.derivation.inputs.items()}
        return list(dict(reads_of(inputs[name] for name in names)))

    def point_reads(self, name: str) -> list[Read]:
        """Give the fields from which a prediction takes one input. A unit's total is given under the input's name."""
        found: list[Read] = []
        for read, expression in self.derivation.inputs.items():
            if read[0] == name:
                found += [read] if expression.totals() else reads_of([expression])
        return found

    @cached_property
    def point_types(self) -> dict[str, FieldType]:
        """The fields that a prediction takes. A derived key may be given by its own name, or by its raw fields."""
        keys: list[Read] = [(name, "text") for name in self.by if name not in dict(self.reads)]
        return _merged_types([*(read for name in dict(self.inputs) for read in self.point_reads(name)), *keys])

    @cached_property
    def predictors(self) -> list[str]:
        """The fields, besides the key's, that a prediction needs."""
        inputs = [name for name in [*self.likelihood.predictors, *self.parsed.factors] if name not in self.by]
        return list(dict.fromkeys(raw for name in inputs for raw, _ in self.point_reads(name) if raw not in self.by))

    @cached_property
    def optional(self) -> set[str]:
        """The fields, besides the key's, that a prediction can do without."""
        return self.point_types.keys() - {*self.predictors, *self.by}

    @property
    def level_room(self) -> int:
        """How many columns are left for levels. The outcome takes none, nor does a dropped intercept."""
        family = self.likelihood
        return self.max_columns - (family.width - 1 - (not self.parsed.intercept) if family.layout else 0)

    def same_statistics(self, other: "Spec") -> bool:
        ignored = {"prior", "max_columns", "max_half_lives_ahead", "canonical_keys"}
        return self.model_dump_json(exclude=ignored) == other.model_dump_json(exclude=ignored)

    def same_as(self, other: "Spec") -> bool:
        return self.same_statistics(other) and bool(self.parsed_prior == other.parsed_prior)


def field_types(specs: Iterable[Spec]) -> dict[str, FieldType]:
    """Give the type in which to keep each field so that all these models can read it."""
    return _merged_types(read for spec in specs for read in spec.reads)


def _merged_types(reads: Iterable[Read]) -> dict[str, FieldType]:
    """Give one type for each field. If it has several roles, text loses nothing."""
    types: dict[str, FieldType] = {}
    for name, kind in reads:
        kinds = {kind, types.get(name, kind)}
        types[name] = kind if len(kinds) == 1 else "flag" if kinds == {"number", "flag"} else "text"
    return types
