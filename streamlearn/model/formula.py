"""The formula language: `field + field`, or `outcome ~ term + term - 1`, as in R and statsmodels.

An expression in a formula becomes a derived field, whose name is the expression's one spelling: `I(x ** 2)`.
"""

import ast
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from itertools import chain, combinations, pairwise, product
from math import prod
from typing import NoReturn

from streamlearn.errors import SpecError
from streamlearn.families.spans import Span, parse_span
from streamlearn.families.terms import Atom, Formula, Term, Variable
from streamlearn.limits import MAX_EXPRESSION_DEPTH, MAX_MAGNITUDE, MAX_ORDER
from streamlearn.model.expression_parser import BACKTICKS, QUOTED, Source, spell_name, spell_text

_TOKEN = re.compile(rf"`[^`]+`|{QUOTED}|[0-9.]+e[+-][0-9]+[smhdw]?|[\w.]+|\*\*|[=!<>]=|%in%|\S", re.DOTALL)
_NAME = re.compile(r"`[^`]+`|(?![0-9.]+$)[\w.]+")
_MAX_PARTS = 5  # Of an interaction. The sums hold every product of some of its parts.
_MAX_FEATURES = 2**14  # A slip is refused before it is expanded past so many.
_FACTORS = ("C", "factor", "as.factor")
_CONDITION_SIGNS = ("==", "!=", "<", "<=", ">", ">=", "!", "&", "|", "%in%")
_CONDITION_WORDS = ("in", "not", "and", "or")
_TOO_LARGE = f"has an interaction of more than {_MAX_PARTS} parts or {_MAX_FEATURES:,} features"
_IN_I = "arithmetic and conditions go in I(), as in I(x - 5) or I(x > 5)"
_NO_REFERENCE = "every level has a term, and compare's --against FIELD=LEVEL gives the effects against any one"
_FUNCTION_HINTS = {  # For functions of R's and patsy's that have no counterpart. `{0}` and `{1}` are the arguments.
    **dict.fromkeys(
        ["scale", "center", "standardize"],
        "which needs all the data first; write {0}, which the auto prior centres and scales, or give the numbers, "
        "as in I(({0} - 50) / 10)",
    ),
    **dict.fromkeys(
        ["bs", "ns", "cr", "cc", "s", "te", "rcs"],
        "whose knots need all the data first; write poly({0}, 3), fourier({0}, PERIOD, 3) for a cycle, or "
        "{0} + max({0} - KNOT, 0) for a line that bends",
    ),
    "offset": "which is no term; a count takes --exposure FIELD, and a regression the outcome I(y - {0})",
    "cbind": "which is no outcome; write the successes {0} in its place, and pass --let 'n={0} + {1}' --trials n",
    "relevel": f"which is not needed; write C(FIELD): {_NO_REFERENCE}",
}


def parse_formula(text: str) -> Formula:
    """Read a formula, or raise a SpecError that says where it goes wrong.

    >>> [feature.name({"shop": "a"}) for feature in parse_formula("y ~ poly(x, 2) + log(v):C(shop)").features()]
    ['x', 'x^2', 'log(v):C(shop)[a]']
    >>> parse_formula("np.log(y+1) ~ I(x^2)").expressions
    (('y + 1', 'y + 1'), ('I(x ** 2)', 'x ** 2'))
    """
    return _Parser(text).formula()


def spell_formula(formula: Formula) -> str:
    """Give the one spelling of a formula, so that equal definitions compare equal.

    >>> spell_formula(parse_formula("y~0+poly(`x`,1)*factor(Q('a b'))"))
    'y ~ x + C(`a b`) + x:C(`a b`) - 1'
    """
    derived = dict(formula.expressions)
    outcomes = " + ".join(_spell_variable(outcome, derived) for outcome in formula.outcomes)
    if formula.terms is None:
        return outcomes
    terms = " + ".join(_spell_term(term, derived) for term in formula.terms) or "1"
    return f"{outcomes} ~ {terms}{'' if formula.intercept else ' - 1'}"


def spell_field(name: str) -> str:
    """Return a field's name as a formula writes it."""
    return name if _NAME.fullmatch(name) else f"`{name}`"


def success_field(field: str, level: str) -> tuple[str, str]:
    """Give the name and the expression of `field[level]`, which unlike `field == 'level'` can be missing."""
    spelt = level if re.fullmatch(r"[\w.]+", level) else spell_text(level)
    name = f"{spell_field(field)}[{spelt}]"
    return name, f"None if missing({spell_name(field)}) else {spell_name(field)} == {spell_text(level)}"


def _spell_variable(variable: Variable, derived: Collection[str]) -> str:
    name = variable.field if variable.field in derived else spell_field(variable.field)
    return f"log({name})" if variable.function else name


def _spell_atom(atom: Atom, derived: Collection[str]) -> str:
    name = _spell_variable(atom.variable, derived)
    if atom.kind == "fourier":
        return f"fourier({name}, {atom.period}, {atom.order})"
    return f"C({name})" if atom.kind == "C" else name if atom.order == 1 else f"poly({name}, {atom.order})"


def _spell_term(term: Term, derived: Collection[str]) -> str:
    return ":".join(_spell_atom(atom, derived) for atom in term)


def _is_condition(tokens: list[str]) -> bool:
    """Tell whether these tokens outside brackets make a condition. A field may be named like a keyword: `in + out`."""
    if tokens[0] == "not" and tokens[1] not in ("+", "~", "[", ""):
        return True
    has_keyword = any(token in _CONDITION_WORDS and previous != "+" for previous, token in pairwise(tokens))
    return has_keyword or any(token in _CONDITION_SIGNS for token in tokens)


class _Parser:
    """This reads one formula. Operators bind ever more tightly: `+` and `-`, then `*` and `/`, then `:`, then `**`."""

    def __init__(self, text: str) -> None:
        self.text = text
        tokens = list(_TOKEN.finditer(text))
        self.tokens = [*(token[0] for token in tokens), "", ""]
        self.starts = [*(token.start() for token in tokens), len(text), len(text)]
        self.place = self.depth = 0
        self.intercept = True
        self.fields: set[str] = set()
        self.expressions: dict[str, str] = {}

    @property
    def token(self) -> str:
        return self.tokens[self.place]

    def formula(self) -> Formula:
        outcomes = self.outcomes()
        if not self.token:
            return self.checked(outcomes, None)
        if not self.accept("~"):
            self.fail_after_outcome()
        if len(outcomes) > 1:
            self.refuse("has several outcomes, but a regression has one; for their sum, write I(y + z)")
        terms = self.sum()
        if self.token:
            self.fail_after_term("'+' or the end")
        return self.checked(outcomes, tuple(term for term in terms if all(atom.order for atom in term)))

    def outcomes(self) -> list[Variable]:
        """Read a condition, or `field[success]`, or fields and calls joined by `+`."""
        outermost = [self.tokens[place] for place in self.outermost_until("~")]
        if _is_condition(outermost):
            return [self.computed(self.text_until("~"), is_lone_outcome=True)]
        if self.tokens[1] == "[":
            return [self.success()]
        outcomes = [self.variable(is_lone_outcome="+" not in outermost)]
        while self.accept("+"):
            outcomes.append(self.variable())
        return outcomes

    def success(self) -> Variable:
        field = self.name()
        self.expect("[", "'['")
        level = self.text_until("]")
        self.expect("]", "']'")
        if re.fullmatch(QUOTED, level):
            [level] = Source("The formula's", level).texts.values()
        if not level.strip():
            self.refuse(f"names no success; write it as in {spell_field(field)}[won]")
        return Variable(self.define(*success_field(field, level.strip())))

    def sum(self) -> list[Term]:
        terms: dict[frozenset[Atom], Term] = {}
        is_negative = self.accept("-")
        while True:
            if not self.depth and self.token in (("1",) if is_negative else ("0", "1")):
                if self.take() == "0" or is_negative:
                    self.intercept = False
            elif is_negative:
                self.remove(terms, self.crossing())
            else:
                for term in self.crossing():
                    terms.setdefault(frozenset(term), term)
            if len(terms) > _MAX_FEATURES:
                self.refuse(f"has more than {_MAX_FEATURES:,} terms")
            is_negative = self.accept("-")
            if not is_negative and not self.accept("+"):
                return list(terms.values())

    def remove(self, terms: dict[frozenset[Atom], Term], unwanted: list[Term]) -> None:
        if not any(frozenset(term) in terms for term in unwanted):
            spelt = _spell_term(unwanted[0], self.expressions) if unwanted else "nothing"
            self.refuse(
                f"takes away {spelt}, which is not among its terms; write a difference as I(a - b), and {BACKTICKS}"
            )
        for term in unwanted:
            terms.pop(frozenset(term), None)

    def crossing(self) -> list[Term]:
        """`a * b` is a + b + a:b, and `a / b` is a + a:b."""
        sides = [self.interaction()]
        while self.token in ("*", "/"):
            if self.accept("/"):
                sides = [self.nested(self.crossed(sides))]
            elif self.accept("*"):
                sides.append(self.interaction())
        return self.crossed(sides)

    def crossed(self, sides: list[list[Term]]) -> list[Term]:
        if len(sides) > _MAX_PARTS:
            self.refuse(_TOO_LARGE)
        chosen = (some for count in range(len(sides)) for some in combinations(sides, count + 1))
        return self.multiplied(terms for some in chosen for terms in product(*some))

    def nested(self, outer: list[Term]) -> list[Term]:
        atoms = tuple(dict.fromkeys(chain(*outer)))
        if not any(atom.kind == "C" for atom in atoms):
            self.refuse(f"has '/' after a number; write a ratio as I(a / b) or nesting as C(a) / b, and {BACKTICKS}")
        return outer + self.multiplied(product([atoms], self.interaction()))

    def interaction(self) -> list[Term]:
        terms = self.power()
        while self.accept(":") or self.accept("%in%"):
            terms = self.multiplied(product(terms, self.power()))
        return terms

    def power(self) -> list[Term]:
        """`(a + b + c)**2` has each of the terms, and the interaction of each two."""
        terms = self.group()
        if not (self.accept("**") or self.accept("^")):
            return terms
        if len(terms) == 1:
            spelt, exponent = _spell_term(terms[0], self.expressions), self.token
            self.refuse(f"crosses {spelt} with itself, which adds nothing; for a power, write I({spelt}**{exponent})")
        if self.token not in map(str, range(1, _MAX_PARTS + 1)):
            self.fail(f"a whole number from 1 to {_MAX_PARTS}")
        chosen = (some for count in range(int(self.take())) for some in combinations(terms, count + 1))
        return self.multiplied([tuple(dict.fromkeys(chain(*some)))] for some in chosen)

    def group(self) -> list[Term]:
        if self.token != "(":
            return [(self.atom(),)]
        self.take()
        if any(self.tokens[place] == "|" for place in self.outermost_until(")")):
            self.refuse("has a random effect; write C(FIELD) for a term for each group, or pass --by FIELD")
        self.depth += 1
        if self.depth > MAX_EXPRESSION_DEPTH:
            self.refuse(f"is nested more than {MAX_EXPRESSION_DEPTH} deep")
        terms = self.sum()
        self.depth -= 1
        if not self.accept(")"):
            self.fail_after_term("')'")
        return terms

    def multiplied(self, products: Iterable[Iterable[Term]]) -> list[Term]:
        """Make one term of each product of terms."""
        terms, features = [], 0
        for factors in products:
            atoms = tuple(chain(*factors))
            features += prod(max(len(atom.parts()), 1) for atom in atoms)
            if len(atoms) > _MAX_PARTS or max(features, prod(len(atom.parts()) + 1 for atom in atoms)) > _MAX_FEATURES:
                self.refuse(_TOO_LARGE)
            if sum(atom.order for atom in atoms if atom.kind == "poly") > MAX_ORDER:
                self.refuse(f"has an interaction whose orders add up to more than {MAX_ORDER}")
            if len({(atom.kind, atom.variable, atom.period) for atom in atoms}) < len(atoms):
                self.refuse("multiplies a term by itself; for powers, use poly()")
            terms.append(atoms)
        return terms

    def atom(self) -> Atom:
        if self.call(*_FACTORS):
            atom = Atom("C", Variable(self.factor()))
            if self.token == ",":
                self.refuse(f"gives C() more than a field, which is not needed: {_NO_REFERENCE}")
        elif self.call("poly"):
            atom = Atom("poly", self.computed(self.text_until(",", ")")), self.order("an order, as in poly(x, 3)"))
            if self.tokens[self.place : self.place + 3] == [",", "raw", "="]:  # The powers are always raw.
                self.text_until(")")
        elif self.call("fourier"):
            variable, period = self.computed(self.text_until(",", ")"), keeps_log=False), self.period()
            atom = Atom("fourier", variable, self.order("a number of harmonics, as in fourier(t, 24, 2)"), period)
        else:
            return Atom("poly", self.variable())
        self.expect(")", "')'")
        return atom

    def factor(self) -> str:
        text = self.text_until(",", ")")
        if _NAME.fullmatch(text):
            return self.field(text.strip("`"))
        source = self.source(text)
        return self.field_for(source, source.tree, is_bare=True)

    def variable(self, is_lone_outcome: bool = False) -> Variable:
        """Read a field, or a call of a function."""
        if self.token != "(" and self.tokens[self.place + 1] != "(":
            return Variable(self.field(self.name()))
        start = self.starts[self.place]
        if self.token != "(" and not _NAME.fullmatch(self.token):
            self.fail("a field's name")
        function = "" if self.token == "(" else self.take()
        self.take()
        arguments = [self.text_until(",", ")")]
        while self.accept(","):
            arguments.append(self.text_until(",", ")"))
        self.expect(")", "')'")
        if function in _FUNCTION_HINTS:
            self.refuse(f"calls {function}(), {_FUNCTION_HINTS[function].format(*arguments, 'FAILURES')}")
        if function in _FACTORS:
            self.refuse(f"has {function}() in its outcome; leave it out, or name a success, as in {arguments[0]}[won]")
        return self.computed(self.text[start : self.starts[self.place]].strip(), is_lone_outcome)

    def computed(self, text: str, is_lone_outcome: bool = False, keeps_log: bool = True) -> Variable:
        """Give the variable for an expression. An outer log() is left to the family, which predicts through it."""
        if _NAME.fullmatch(text):
            return Variable(self.field(text.strip("`")))
        logged = re.fullmatch(r"log\s*\(\s*(.+?)\s*\)", text, re.DOTALL)
        if keeps_log and logged and _NAME.fullmatch(logged[1]):  # Here a name such as 2x needs no backticks.
            return Variable(self.field(logged[1].strip("`")), "log")
        source = self.source(text)
        match source.tree:
            case ast.Call(func=ast.Name(id="log"), args=[argument]) if keeps_log:
                return Variable(self.field_for(source, argument, is_bare=True), "log")
            case ast.Compare() | ast.BoolOp():
                return Variable(self.field_for(source, source.tree, is_bare=is_lone_outcome))
        return Variable(self.field_for(source, source.tree, is_bare=isinstance(source.tree, ast.Call)))

    def source(self, text: str) -> Source:
        if not text:
            self.fail("a field's name")
        return Source("The formula's", text)

    def field_for(self, source: Source, node: ast.expr, is_bare: bool) -> str:
        """Give the name of the field that holds a node's value, which is put in I() unless it `is_bare`."""
        if isinstance(node, ast.Name) and node.id in source.names:
            return self.field(source.names[node.id])
        spelt = source.spell(node)
        if not source.names and "count()" not in spelt:
            self.refuse(f"has {source.text}, which uses no field; a field's name goes without quotes, or in backticks")
        return self.define(spelt if is_bare else f"I({spelt})", spelt)

    def field(self, name: str) -> str:
        self.fields.add(name)
        return name

    def define(self, name: str, text: str) -> str:
        if not name.isprintable():
            self.refuse("has an expression with a character that cannot be printed")
        self.expressions[name] = text
        return name

    def order(self, wanted: str) -> int:
        self.expect(",", f"',' and {wanted}")
        if self.accept("degree"):
            self.expect("=", "'='")
        if self.token not in map(str, range(MAX_ORDER + 1)):
            self.fail(f"a whole number of at most {MAX_ORDER}")
        return int(self.take())

    def period(self) -> Span:
        self.expect(",", "',' and a period, as in fourier(t, 24, 2)")
        period = parse_span(self.token)
        if period is None or not 1 / MAX_MAGNITUDE <= period.size <= MAX_MAGNITUDE:
            self.fail("a positive period, such as 24 or 7d")
        self.take()
        return period

    def checked(self, outcomes: list[Variable], terms: tuple[Term, ...] | None) -> Formula:
        used = dict.fromkeys(each.field for each in [*outcomes, *(atom.variable for atom in chain(*terms or ()))])
        expressions = tuple((name, self.expressions[name]) for name in used if name in self.expressions)
        formula = Formula(tuple(outcomes), terms, self.intercept, expressions)
        if both := self.fields & self.expressions.keys():
            self.refuse(f"has {min(both)} both as a field and as an expression")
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
        if self.token == "." and self.place:
            example = f"{self.text.partition('~')[0].strip()} ~ x + z + C(g)"
            self.refuse(f"has '.', but a stream has no fixed set of fields; name them, as in {example!r}")
        if re.fullmatch(QUOTED, self.token):
            self.refuse(f"has the text {self.token}; for a field, write {spell_field(self.token[1:-1])}")
        if not _NAME.fullmatch(self.token):
            self.fail("a field's name", _IN_I if self.token[:1].isdigit() else "")
        return self.take().strip("`")

    def outermost_until(self, *ends: str) -> Iterator[int]:
        """Yield the places of the next tokens that are outside all brackets, up to the first of `ends` or the end."""
        depth = 0
        for place in range(self.place, len(self.tokens)):
            token = self.tokens[place]
            if not depth or not token:
                yield place
            if not token or (not depth and token in ends):
                return
            if token in ("(", "["):
                depth += 1
            elif depth and token in (")", "]"):
                depth -= 1

    def text_until(self, *ends: str) -> str:
        """Take the text up to the first of `ends` that is outside all brackets."""
        start = self.starts[self.place]
        self.place = max(self.outermost_until(*ends))
        return self.text[start : self.starts[self.place]].strip()

    def call(self, *functions: str) -> bool:
        if self.token not in functions or self.tokens[self.place + 1] != "(":
            return False
        self.place += 2
        return True

    def take(self) -> str:
        self.place += 1
        return self.tokens[self.place - 1]

    def accept(self, token: str) -> bool:
        """Take the next token if it is this one, and tell whether it was."""
        if self.token != token:
            return False
        self.place += 1
        return True

    def expect(self, token: str, wanted: str) -> None:
        if not self.accept(token):
            self.fail(wanted)

    def fail_after_outcome(self) -> NoReturn:
        hint = "write ~ before the terms, or == to compare" if self.token == "=" else BACKTICKS
        if self.token in ("-", "*", "/", "%", "**", "^"):
            hint = f"for arithmetic, write I({self.text.partition('~')[0].strip()}), and {BACKTICKS}"
        self.fail("'~' or the end", hint)

    def fail_after_term(self, wanted: str) -> NoReturn:
        self.fail(wanted, _IN_I if self.token in (*_CONDITION_SIGNS, "%") else BACKTICKS if self.token else "")

    def fail(self, wanted: str, hint: str = "") -> NoReturn:
        found = f"has {self.token!r}" if self.token else "ends"
        self.refuse(f"{found} where it needs {wanted}{'; ' + hint if hint else ''}")

    def refuse(self, problem: str) -> NoReturn:
        raise SpecError(f"The formula {self.text!r} {problem}.")
