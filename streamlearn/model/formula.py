"""The formula language: `field + field`, or `outcome ~ term + term - 1`."""

import re
from collections import Counter
from itertools import combinations
from math import prod
from typing import NoReturn

from streamlearn.errors import SpecError
from streamlearn.families.spans import Span, parse_span
from streamlearn.families.terms import Atom, Formula, Term, Variable
from streamlearn.limits import MAX_MAGNITUDE, MAX_ORDER

_TOKEN = re.compile(r"`[^`]+`|[0-9.]+e[+-][0-9]+[smhdw]?|[\w.]+|\S")
_NAME = re.compile(r"`[^`]+`|(?![0-9.]+$)[\w.]+")
_MAX_PARTS = 5  # Of an interaction. The sums hold every product of some of its parts.
_MAX_FEATURES = 2**14  # Of one term, so that a slip is refused before it is expanded
_BACKTICKS = "(a name with spaces or signs goes in backticks)"


def parse_formula(text: str) -> Formula:
    """Read a formula, or raise a SpecError that says where it goes wrong.

    >>> [feature.name({"shop": "a"}) for feature in parse_formula("y ~ poly(x, 2) + log(v):C(shop)").features()]
    ['x', 'x^2', 'log(v):C(shop)[a]']
    """
    return _Parser(text).formula()


def spell_formula(formula: Formula) -> str:
    """The one spelling of a formula, so that equal definitions compare equal.

    >>> spell_formula(parse_formula("y~0+poly(`x`,1)*C(`a b`)"))
    'y ~ x + C(`a b`) + x:C(`a b`) - 1'
    """
    outcomes = " + ".join(map(_spell_variable, formula.outcomes))
    if formula.terms is None:
        return outcomes
    terms = " + ".join(":".join(map(_spell_atom, term)) for term in formula.terms) or "1"
    return f"{outcomes} ~ {terms}{'' if formula.intercept else ' - 1'}"


def spell_field(name: str) -> str:
    """Return a field's name as a formula writes it."""
    return name if _NAME.fullmatch(name) else f"`{name}`"


def _spell_variable(variable: Variable) -> str:
    name = spell_field(variable.field)
    return f"log({name})" if variable.function else name


def _spell_atom(atom: Atom) -> str:
    name = _spell_variable(atom.variable)
    if atom.kind == "fourier":
        return f"fourier({name}, {atom.period}, {atom.order})"
    return f"C({name})" if atom.kind == "C" else name if atom.order == 1 else f"poly({name}, {atom.order})"


class _Parser:
    def __init__(self, text: str) -> None:
        self.text = text
        self.tokens = ["", "", *reversed(_TOKEN.findall(text))]

    def formula(self) -> Formula:
        outcomes = [self.variable()]
        while self.accept("+"):
            outcomes.append(self.variable())
        if not self.tokens[-1]:
            return self.checked(Formula(tuple(outcomes)))
        self.expect("~", f"'~' or the end {_BACKTICKS}")
        if len(outcomes) > 1:
            self.refuse("has several outcomes, but a regression has one")
        terms: dict[frozenset[Atom], Term] = {}
        intercept, negative = True, self.accept("-")
        while True:
            if negative:
                self.expect("1", f"1 after '-' {_BACKTICKS}")
            if negative or self.accept("0"):
                intercept = False
            elif not self.accept("1"):
                for term in self.crossing():
                    terms.setdefault(frozenset(term), term)
            if not self.tokens[-1]:
                return self.checked(Formula(tuple(outcomes), tuple(terms.values()), intercept))
            if not (negative := self.accept("-")):
                self.expect("+", f"'+' or the end {_BACKTICKS}")

    def crossing(self) -> list[Term]:
        """`a * b` is a + b + a:b. A term with poly(x, 0) has no features."""
        sides = [[self.atom()]]
        while (crossed := self.accept("*")) or self.accept(":"):
            if crossed:
                sides.append([])
            sides[-1].append(self.atom())
        self.check_size([atom for side in sides for atom in side])
        chosen = (some for count in range(len(sides)) for some in combinations(sides, count + 1))
        terms = (tuple(atom for side in some for atom in side) for some in chosen)
        return [term for term in terms if all(atom.order for atom in term)]

    def check_size(self, atoms: list[Atom]) -> None:
        if len(atoms) > _MAX_PARTS or prod(len(atom.parts()) + 1 for atom in atoms) > _MAX_FEATURES:
            self.refuse(f"has an interaction of more than {_MAX_PARTS} parts or {_MAX_FEATURES:,} features")
        if sum(atom.order for atom in atoms if atom.kind == "poly") > MAX_ORDER:
            self.refuse(f"has an interaction whose orders add up to more than {MAX_ORDER}")
        if len({(atom.kind, atom.variable, atom.period) for atom in atoms}) < len(atoms):
            self.refuse("multiplies a term by itself; for powers, use poly()")

    def atom(self) -> Atom:
        if self.call("C"):
            atom = Atom("C", Variable(self.name()))
        elif self.call("poly"):
            atom = Atom("poly", self.variable(), self.order("an order, as in poly(x, 3)"))
        elif self.call("fourier"):
            variable, period = Variable(self.name()), self.period()
            atom = Atom("fourier", variable, self.order("a number of harmonics, as in fourier(t, 24, 2)"), period)
        else:
            return Atom("poly", self.variable())
        self.expect(")", "')'")
        return atom

    def variable(self) -> Variable:
        if self.call("log"):
            name = self.name()
            self.expect(")", "')'")
            return Variable(name, "log")
        name = self.name()
        if self.accept("("):
            self.refuse(f"calls {name}(), but terms may use poly(), C(), fourier() and log(), and an outcome log()")
        return Variable(name)

    def order(self, wanted: str) -> int:
        self.expect(",", f"',' and {wanted}")
        if self.tokens[-1] not in map(str, range(MAX_ORDER + 1)):
            self.fail(f"a whole number of at most {MAX_ORDER}")
        return int(self.tokens.pop())

    def period(self) -> Span:
        self.expect(",", "',' and a period, as in fourier(t, 24, 2)")
        period = parse_span(self.tokens[-1])
        if period is None or not 1 / MAX_MAGNITUDE <= period.size <= MAX_MAGNITUDE:
            self.fail("a positive period, such as 24 or 7d")
        self.tokens.pop()
        return period

    def checked(self, formula: Formula) -> Formula:
        uses = Counter((feature.monomial, feature.factor) for feature in formula.features())
        for feature in formula.features():
            if uses[feature.monomial, feature.factor] > 1:
                self.refuse(f"uses {feature.name(dict.fromkeys(feature.factor, '…'))!r} twice")
        if len(set(formula.outcomes)) < len(formula.outcomes):
            self.refuse("names a field twice")
        if any(atom.variable.field == formula.outcome for atom in formula.atoms):
            self.refuse(f"uses its outcome {formula.outcome!r} as a feature")
        if not formula.terms and not formula.intercept:
            self.refuse("has no terms")
        return formula

    def name(self) -> str:
        if not _NAME.fullmatch(self.tokens[-1]):
            self.fail("a field's name")
        return str(self.tokens.pop()).strip("`")

    def call(self, function: str) -> bool:
        return self.tokens[-2] == "(" and self.accept(function) and self.accept("(")

    def accept(self, token: str) -> bool:
        return self.tokens[-1] == token and bool(self.tokens.pop())

    def expect(self, token: str, wanted: str) -> None:
        if not self.accept(token):
            self.fail(wanted)

    def fail(self, wanted: str) -> NoReturn:
        self.refuse(f"{f'has {self.tokens[-1]!r}' if self.tokens[-1] else 'ends'} where it needs {wanted}")

    def refuse(self, problem: str) -> NoReturn:
        raise SpecError(f"The formula {self.text!r} {problem}.")
