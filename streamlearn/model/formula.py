"""The formula language: `outcome`, or `outcome ~ term + term - 1`."""

import re
from typing import NoReturn

from streamlearn.errors import SpecError
from streamlearn.families.contract import Formula
from streamlearn.limits import MAX_ORDER

_TOKEN = re.compile(r"`[^`]+`|[\w.]+|\S")
_NAME = re.compile(r"`[^`]+`|(?![0-9.]+$)[\w.]+")


def parse_formula(text: str) -> Formula:
    """Read a formula, or raise a SpecError that says where it goes wrong.

    >>> parse_formula("y ~ poly(x, 3) + C(`shop name`) - 1")
    Formula(outcome='y', terms=(('x', 3), ('shop name', None)), intercept=False)
    """
    return _Parser(text).formula()


def spell_formula(formula: Formula) -> str:
    """The one spelling of a formula, so that equal definitions compare equal.

    >>> spell_formula(parse_formula("y~0+poly(`x`,1)+C(`a b`)"))
    'y ~ x + C(`a b`) - 1'
    """

    def quoted(name: str) -> str:
        return name if _NAME.fullmatch(name) else f"`{name}`"

    def term(name: str, order: int | None) -> str:
        return f"C({name})" if order is None else name if order == 1 else f"poly({name}, {order})"

    if formula.terms is None:
        return quoted(formula.outcome)
    terms = " + ".join(term(quoted(name), order) for name, order in formula.terms) or "1"
    return f"{quoted(formula.outcome)} ~ {terms}{'' if formula.intercept else ' - 1'}"


class _Parser:
    def __init__(self, text: str) -> None:
        self.text = text
        self.tokens = ["", *reversed(_TOKEN.findall(text))]

    def formula(self) -> Formula:
        outcome = self.name()
        if not self.tokens[-1]:
            return Formula(outcome)
        self.expect("~", "'~' or the end (a name with spaces or signs goes in backticks)")
        terms: list[tuple[str, int | None]] = []
        intercept, negative = True, self.accept("-")
        while True:
            if negative:
                self.expect("1", "1 after '-' (a name with signs goes in backticks)")
            if negative or self.accept("0"):
                intercept = False
            elif not self.accept("1"):
                terms.append(self.term())
            if not self.tokens[-1]:
                return self.checked(Formula(outcome, tuple(terms), intercept))
            if not (negative := self.accept("-")):
                self.expect("+", "'+' or the end (a name with spaces or signs goes in backticks)")

    def term(self) -> tuple[str, int | None]:
        name = self.name()
        if not self.accept("("):
            return name, 1
        if name not in ("C", "poly"):
            self.refuse(f"calls {name}(), but the functions are poly() and C()")
        field, order = self.name(), None
        if name == "poly":
            self.expect(",", "',' and an order, as in poly(x, 3)")
            orders = [str(order) for order in range(MAX_ORDER + 1)]
            if self.tokens[-1] not in orders:
                self.fail(f"an order of at most {MAX_ORDER}")
            order = int(self.tokens.pop())
        self.expect(")", "')'")
        return field, order

    def checked(self, formula: Formula) -> Formula:
        terms = tuple(term for term in formula.terms or () if term[1] != 0)  # poly(x, 0) is the constant alone.
        roles = [(name, order is None) for name, order in terms]
        if len(set(roles)) < len(roles):
            self.refuse(f"uses {max(roles, key=roles.count)[0]!r} twice")
        if any(name == formula.outcome for name, _ in terms):
            self.refuse(f"uses its outcome {formula.outcome!r} as a feature")
        if not terms and not formula.intercept:
            self.refuse("has no terms")
        return Formula(formula.outcome, terms, formula.intercept)

    def name(self) -> str:
        if not _NAME.fullmatch(self.tokens[-1]):
            self.fail("a field's name")
        return str(self.tokens.pop()).strip("`")

    def accept(self, token: str) -> bool:
        return self.tokens[-1] == token and bool(self.tokens.pop())

    def expect(self, token: str, wanted: str) -> None:
        if not self.accept(token):
            self.fail(wanted)

    def fail(self, wanted: str) -> NoReturn:
        self.refuse(f"{f'has {self.tokens[-1]!r}' if self.tokens[-1] else 'ends'} where it needs {wanted}")

    def refuse(self, problem: str) -> NoReturn:
        raise SpecError(f"The formula {self.text!r} {problem}.")
