"""A parsed formula, and the features that its terms stand for."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Literal, NamedTuple

from streamlearn.families.spans import Span
from streamlearn.numerics import kernels
from streamlearn.numerics.elementwise import Numbers

_NO_PERIOD = Span(0.0, is_duration=False)


class Variable(NamedTuple):
    """One number that is computed from one field."""

    field: str
    function: Literal["", "log", "sin", "cos"] = ""
    period: float = 0.0
    harmonic: int = 0

    def at(self, numbers: Mapping[str, Numbers]) -> Numbers:
        values = numbers[self.field]
        if not self.function or (type(values) is float and values != values):
            return values
        if self.function == "log":
            return kernels("elementary").log(values)
        return kernels("elementary").wave(values, self.period, self.harmonic, self.function == "cos")

    def __str__(self) -> str:
        if self.period:
            return f"{self.function}({self.harmonic if self.harmonic > 1 else ''}{self.field}/{self.period:.15g})"
        return f"log({self.field})" if self.function else self.field


Monomial = tuple[Variable, ...]  # A product, sorted, with a variable repeated for its power
Factor = tuple[str, ...]  # Text fields, sorted, each combination of whose values is a level


@dataclass(frozen=True)
class Feature:
    """A product of powers and indicators. If it has any indicator, it stands for one column a level."""

    parts: tuple[Monomial | str, ...] = ()  # A power of a variable, or the field of a C()

    @cached_property
    def monomial(self) -> Monomial:
        return tuple(sorted(variable for part in self.parts if not isinstance(part, str) for variable in part))

    @cached_property
    def factor(self) -> Factor:
        return tuple(sorted(part for part in self.parts if isinstance(part, str)))

    def name(self, level: Mapping[str, str]) -> str:
        """Name the feature as in a result's `terms`.

        >>> Feature(((Variable("x"),) * 2, "shop")).name({"shop": "north"})
        'x^2:C(shop)[north]'
        """
        return ":".join(f"C({p})[{level[p]}]" if isinstance(p, str) else power_name(p) for p in self.parts) or "1"


def power_name(power: Monomial) -> str:
    return f"{power[0]}^{len(power)}" if len(power) > 1 else str(power[0])


@dataclass(frozen=True)
class Atom:
    """One side of a `:`. A plain field is a `poly` of order 1."""

    kind: Literal["poly", "C", "fourier"]
    variable: Variable
    order: int = 1
    period: Span = _NO_PERIOD

    def parts(self) -> list[Monomial | str]:
        field, orders = self.variable.field, range(1, self.order + 1)
        if self.kind == "fourier":
            return [(Variable(field, wave, self.period.size, k),) for k in orders for wave in ("sin", "cos")]
        return [field] if self.kind == "C" else [(self.variable,) * k for k in orders]


Term = tuple[Atom, ...]


@dataclass(frozen=True)
class Formula:
    outcomes: tuple[Variable, ...]
    terms: tuple[Term, ...] | None = None  # None if there is no `~`
    intercept: bool = True
    expressions: tuple[tuple[str, str], ...] = ()  # The name and text of each derived field that it defines

    @property
    def outcome(self) -> str:
        return self.outcomes[0].field

    @property
    def logged(self) -> bool:
        return any(outcome.function for outcome in self.outcomes)

    @cached_property
    def atoms(self) -> list[Atom]:
        return [atom for term in self.terms or () for atom in term]

    @cached_property
    def factors(self) -> list[str]:
        """The fields of its `C()` terms."""
        return list(dict.fromkeys(atom.variable.field for atom in self.atoms if atom.kind == "C"))

    @cached_property
    def polynomials(self) -> set[Variable]:
        return {atom.variable for atom in self.atoms if atom.kind == "poly" and atom.order > 1}

    @property
    def order(self) -> int:
        """The highest order of a `poly()`, or 0 if there is none."""
        return max((atom.order for atom in self.atoms if atom.kind == "poly" and atom.order > 1), default=0)

    def features(self) -> Iterator[Feature]:
        """Give the features in the formula's order, without the intercept."""
        for term in self.terms or ():
            yield from map(Feature, product(*(atom.parts() for atom in term)))
