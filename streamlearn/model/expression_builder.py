"""From the syntax of an expression to its typed tree.

A field has no type of its own, so it takes the one that its place asks for: `event == 'view'` reads a text.
"""

import ast
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import reduce
from itertools import pairwise
from math import nan
from typing import Any, TypeVar

from streamlearn.errors import SpecError
from streamlearn.families.contract import FieldType
from streamlearn.families.spans import parse_span
from streamlearn.limits import MAX_EXPRESSION_DEPTH, MAX_MAGNITUDE, MAX_ORDER
from streamlearn.model.expression_parser import DATE, NO_VALUE, TOTALS, Source, wrong_count
from streamlearn.model.expressions import Among, Call, Choice, Constant, Expression, Field, Missing, Total
from streamlearn.model.keys import canonical
from streamlearn.model.times import EPOCH
from streamlearn.model.values import EXACT_INTEGERS, as_text, as_time, as_written

_Result = TypeVar("_Result")

_ARITHMETIC = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.FloorDiv: "//", ast.Mod: "%", ast.Pow: "**"}
_COMPARISONS = {ast.Eq: "==", ast.NotEq: "==", ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">="}
_SIGNATURES: dict[str, tuple[FieldType, list[FieldType]]] = {  # The type of each one's value, and of its arguments
    **dict.fromkeys(["log", "log2", "log10", "exp", "sqrt", "abs", "floor"], ("number", ["number"])),
    **dict.fromkeys(["hour", "weekday"], ("number", ["time"])),
    **dict.fromkeys(["startswith", "contains"], ("flag", ["text", "text"])),
    "lower": ("text", ["text"]),
}
_PRECEDENCE: list[FieldType] = ["time", "text", "number", "flag"]
_PLAIN_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?")
_NO_QUOTES = "a field's name goes without quotes, or in backticks"
_MAX_STEPS = 10_000  # A derived field is written out wherever it is used, so a chain of them can grow exponentially.
_TRUE, _FALSE = Constant("flag", "True", 1.0), Constant("flag", "False", 0.0)


class Builder:
    """A builder gives the typed trees of one model's expressions.

    `lets` are its derived fields in order, and `known` has the types of the fields that the model reads elsewhere.
    """

    def __init__(self, lets: Mapping[str, Source], known: Mapping[str, FieldType]) -> None:
        self._lets, self._known = lets, known
        self._source: Source
        self._visible = list(lets)  # Those that the current expression may use
        self._steps = self._depth = 0

    def expression(self, source: Source, kind: FieldType | None) -> Expression:
        """Give an expression as a value of this type, or with None of the type that it has by itself."""
        self._source, self._visible, self._steps = source, list(self._lets), 0
        return self._typed(source.tree, kind or self._own_kind(source.tree) or "number")

    def field(self, name: str, kind: FieldType | None) -> Expression:
        """Give a field, derived or not, as `expression` would."""
        if name not in self._lets:
            return Field(kind or "number", name, name)
        self._source, self._steps = self._lets[name], 0
        self._visible = list(self._lets)[: list(self._lets).index(name)]
        return self._typed(self._source.tree, kind or self._own_kind(self._source.tree) or "number")

    def _error(self, node: ast.expr, problem: str, hint: str = "") -> SpecError:
        return self._source.error(problem, self._source.place(node), hint)

    def _step(self, node: ast.expr, method: Callable[..., _Result], *arguments: Any) -> _Result:
        """Apply a method to a node; or, if that names a derived field, to the field's own expression."""
        self._steps += 1
        if self._depth >= MAX_EXPRESSION_DEPTH or self._steps > _MAX_STEPS:
            limits = f"{MAX_EXPRESSION_DEPTH} levels and {_MAX_STEPS:,} steps"
            raise self._error(node, f"is too large with its derived fields written out (the limits are {limits})")
        outer, name = (self._source, self._visible), self._name(node)
        self._depth += 1
        try:
            if name is None or name not in self._lets or self._source is self._lets[name]:
                return method(node, *arguments)
            if name not in self._visible:
                raise self._error(node, f"uses {name}", f"put its --let first, since {name} is defined later")
            self._source, self._visible = self._lets[name], self._visible[: self._visible.index(name)]
            return self._step(self._source.tree, method, *arguments)
        finally:
            self._source, self._visible = outer
            self._depth -= 1

    def _name(self, node: ast.expr) -> str | None:
        return self._source.names.get(node.id) if isinstance(node, ast.Name) else None

    def _quoted(self, node: ast.expr) -> str | None:
        return self._source.texts.get(node.id) if isinstance(node, ast.Name) else None

    def _own_kind(self, node: ast.expr) -> FieldType | None:
        """Give the type that a node has wherever it stands, or None if that depends on its place."""
        return self._step(node, self._kind_of)

    def _kind_of(self, node: ast.expr) -> FieldType | None:
        match node:
            case ast.Name():
                name = self._name(node)
                return "text" if name is None else self._known.get(name)
            case ast.Constant(value=None):
                return None
            case ast.Constant(value=bool()) | ast.Compare() | ast.BoolOp() | ast.UnaryOp(op=ast.Not()):
                return "flag"
            case ast.IfExp():
                return self._shared_kind([node.body, node.orelse])
            case ast.Call():
                name = _function_name(node)
                if name in ("first", "last", "before") and node.args:
                    return self._own_kind(node.args[0])
                if name in ("min", "max") and self._shared_kind(node.args) == "time":
                    return "time"
                return "flag" if name in ("any", "missing") else _SIGNATURES.get(name, ("number",))[0]
        return "number"

    def _shared_kind(self, nodes: list[ast.expr]) -> FieldType | None:
        """Give the type in which all of these can be read."""
        kinds = {self._own_kind(node) for node in nodes}
        return next((kind for kind in _PRECEDENCE if kind in kinds), None)

    def _is_constant(self, node: ast.expr) -> bool:
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub | ast.UAdd):
            return isinstance(node.operand, ast.Constant)
        return isinstance(node, ast.Constant) or self._quoted(node) is not None

    def _typed(self, node: ast.expr, kind: FieldType) -> Expression:
        return self._step(node, self._converted, kind)

    def _converted(self, node: ast.expr, kind: FieldType) -> Expression:
        found = self._constant(node, kind) if self._is_constant(node) else self._built(node, kind)
        if (found.kind == "text") == (kind == "text"):
            return found
        if kind != "text":
            wanted = {"flag": "a condition", "number": "a number", "time": "a time"}[kind]
            hint = _NO_QUOTES
            if not isinstance(found, Constant):
                hint = "compare it with a text, or as a term of a formula put it in C()"
            raise self._error(node, f"has the text {found.text}, where it needs {wanted}", hint)
        return Call("text", found.text, "flag as text" if found.kind == "flag" else "number as text", (found,))

    def _constant(self, node: ast.expr, kind: FieldType) -> Constant:
        spelling, quoted = self._source.written(node), self._quoted(node)
        if quoted is None:
            value: Any = getattr(getattr(node, "operand", node), "value", None)
            if value is None:
                raise self._error(node, f"has {spelling}", NO_VALUE)
            if not abs(value) <= MAX_MAGNITUDE:
                raise self._error(node, f"has {spelling:.40}, which is past the limit of ±{MAX_MAGNITUDE:.0e}")
            value = -value if isinstance(getattr(node, "op", None), ast.USub) else value
            if kind == "text":
                return Constant(kind, spelling, as_written(value) or "")
            return Constant("flag" if isinstance(value, bool) else "number", spelling, float(value))
        try:
            if kind != "time":
                as_text(quoted)
                return Constant("text", spelling, quoted)
            if moment := as_time(quoted):
                return Constant(kind, spelling, (moment - EPOCH).total_seconds())
        except ValueError:
            pass
        wanted = "a time such as '2024-01-31'" if kind == "time" else "text that a field can hold"
        raise self._error(node, f"has {spelling:.40}, which is not {wanted}")

    def _built(self, node: ast.expr, kind: FieldType) -> Expression:
        text = self._source.written(node)
        match node:
            case ast.Name():
                name = self._source.names[node.id]
                return Field(kind, name, name)
            case ast.UnaryOp(op=ast.Not()):
                return Call("flag", text, "not", (self._typed(node.operand, "flag"),))
            case ast.UnaryOp():
                sign = Constant("number", "", -1.0 if isinstance(node.op, ast.USub) else 1.0)
                return Call("number", text, "*", (sign, self._typed(node.operand, "number")))
            case ast.BinOp() if type(node.op) in _ARITHMETIC:
                return self._arithmetic(node, text)
            case ast.BoolOp():
                return joined_tests([self._test(value) for value in node.values], isinstance(node.op, ast.And), text)
            case ast.Compare():
                pairs = zip(node.ops, pairwise([node.left, *node.comparators]), strict=True)
                return joined_tests([self._comparison(op, *sides, text) for op, sides in pairs], True, text)
            case ast.IfExp():
                shared = "number" if kind == "flag" and self._kind_of(node) == "number" else kind
                yes, no = (self._branch(branch, shared) for branch in (node.body, node.orelse))
                return Choice(shared, text, self._typed(node.test, "flag"), yes, no)
            case ast.Call():
                return self._call(node, _function_name(node), kind, text)
        raise self._error(node, f"has {text!r:.60}, which is not part of the language")

    def _branch(self, node: ast.expr, kind: FieldType) -> Expression:
        """Give one branch of an `if`, which is the only place for None."""
        if isinstance(node, ast.Constant) and node.value is None:
            return Constant(kind, "None", None if kind == "text" else nan)
        return self._typed(node, kind)

    def _test(self, node: ast.expr) -> Expression:
        """Give a condition whose value is 0 or 1, and never missing."""
        return as_test(self._typed(node, "flag"))

    def _arithmetic(self, node: ast.BinOp, text: str) -> Expression:
        sign, sides = _ARITHMETIC[type(node.op)], [node.left, node.right]
        kinds = [self._own_kind(side) if sign in "+-" else None for side in sides]
        if "time" in kinds and sign == "-":  # A time reads a plain number as so many seconds, so that serves for both.
            kinds = [kind or "time" for kind in kinds]
        left, right = map(self._typed, sides, ("time" if kind == "time" else "number" for kind in kinds))
        if sign == "**" and isinstance(right, Constant) and abs(float(right.value or 0)) > MAX_ORDER:
            raise self._error(node.right, f"has an exponent past the limit of ±{MAX_ORDER}")
        if sign in ("/", "//", "%") and isinstance(right, Constant) and right.value == 0:
            raise self._error(node.right, "divides by 0")
        return Call("number", text, sign, (left, right))

    def _comparison(self, op: ast.cmpop, left: ast.expr, right: ast.expr, text: str) -> Expression:
        quoted = [found for found in map(self._quoted, (left, right)) if found is not None]
        if len(quoted) == 2:
            raise self._error(left, "compares two quoted texts", _NO_QUOTES)
        if isinstance(op, ast.In | ast.NotIn):
            found = self._among(left, self._listed(right), text)
        elif isinstance(op, ast.Eq | ast.NotEq) and self._is_constant(left) != self._is_constant(right):
            value, constant = (right, left) if self._is_constant(left) else (left, right)
            found = self._among(value, [constant], text)
        else:
            sign, kind = _COMPARISONS[type(op)], self._shared_kind([left, right])
            if sign != "==" and quoted and re.match(DATE, quoted[0]):
                kind = "time"
            if sign != "==" and quoted and kind == "text" and _PLAIN_NUMBER.fullmatch(quoted[0]):
                raise self._error(left, f"would compare with {quoted[0]} letter by letter", "leave out its quotes")
            kind = kind or ("text" if sign == "==" else "number")
            sides = self._typed(left, kind), self._typed(right, kind)
            found = Call("flag", text, f"text {sign}" if kind == "text" else sign, sides)
        return Call("flag", text, "not", (found,)) if isinstance(op, ast.NotEq | ast.NotIn) else found

    def _listed(self, node: ast.expr) -> list[ast.expr]:
        is_bracketed = self._source.text[: self._source.place(node)].rstrip().endswith("(")  # As in SQL's IN ('a')
        items = node.elts if isinstance(node, ast.List | ast.Tuple) else [node] if is_bracketed else []
        if not items or not all(map(self._is_constant, items)):
            raise self._error(
                node, "needs a list of numbers or quoted texts after 'in'", "for part of a text, use contains()"
            )
        return items

    def _among(self, value: ast.expr, constants: list[ast.expr], text: str) -> Expression:
        kind = self._shared_kind([value, *constants]) or "text"
        literals = (getattr(each, "value", None) for each in constants)
        if self._own_kind(value) is None and any(type(each) is int and each >= EXACT_INTEGERS for each in literals):
            kind = "text"  # A float would match all ids near this one.
        options = [self._constant(each, kind).value for each in constants]
        if kind == "text":
            options = [canonical(as_text(option) or "") for option in options]
            if "" in options:
                raise self._error(constants[options.index("")], "compares with an empty text", NO_VALUE)
        return Among("flag", text, self._typed(value, kind), tuple(options))

    def _call(self, node: ast.Call, name: str, kind: FieldType, text: str) -> Expression:
        if name in ("min", "max"):
            if len(node.args) < 2:
                raise self._error(node, f"gives {name}() fewer than two numbers", f"write it as in {name}(sum(x), 500)")
            shared: FieldType = "time" if self._kind_of(node) == "time" else "number"
            return reduce(lambda *pair: Call(shared, text, name, pair), (self._typed(x, shared) for x in node.args))
        if name == "count" and not node.args:
            return Total("number", text, "sum", _TRUE)
        wanted = 2 if name == "before" else len(_SIGNATURES[name][1]) if name in _SIGNATURES else 1
        if len(node.args) != wanted:
            raise self._error(node, wrong_count(name, len(node.args), wanted))
        if name == "missing":
            return self._missing(node.args[0], text)
        if name == "before":
            return self._before(node, kind, text)
        if name in TOTALS:
            return self._total(node, name, kind, text)
        result, kinds = _SIGNATURES[name]
        return Call(result, text, name, tuple(map(self._typed, node.args, kinds)))

    def _missing(self, node: ast.expr, text: str) -> Expression:
        kind = self._own_kind(node)
        value = self._typed(node, kind or "text")
        if isinstance(value, Field):
            return Missing("flag", text, value, is_untyped=kind is None)
        return Call("flag", text, "missing", (value,))

    def _total(self, node: ast.Call, name: str, kind: FieldType, text: str) -> Expression:
        [inner] = node.args
        if name in ("any", "count"):
            argument = self._test(inner)
        elif name in ("sum", "mean"):
            argument = self._typed(inner, "flag" if kind == "flag" else "number")
        else:
            argument = self._typed(inner, kind)
        if argument.totals():
            raise self._error(inner, "has a total inside a total")
        result: FieldType = "flag" if name == "any" else argument.kind if name in ("first", "last") else "number"
        return Total(result, text, "sum" if name == "count" else name, argument)

    def _before(self, node: ast.Call, kind: FieldType, text: str) -> Expression:
        example = "write it as in before(sum(revenue), '30d')"
        span = parse_span((self._quoted(node.args[1]) or "").lower())
        if span is None or not span.is_duration or not 1e-6 <= span.size <= 1e10:
            raise self._error(node.args[1], "needs a duration in quotes", example)
        total = self._typed(node.args[0], self._own_kind(node.args[0]) or kind)
        if not isinstance(total, Total) or total.before:
            raise self._error(node.args[0], "needs one plain total", example)
        return replace(total, text=text, before=round(span.size * 1e6))


def _function_name(node: ast.Call) -> str:
    assert isinstance(node.func, ast.Name)
    return node.func.id


def as_test(condition: Expression) -> Expression:
    """Give a condition as one whose value is 0 or 1, and never missing."""
    if _is_test(condition):
        return condition
    return Call("flag", condition.text, "true", (condition,))


def _is_test(condition: Expression) -> bool:
    if isinstance(condition, Choice):
        return _is_test(condition.yes) and _is_test(condition.no)
    return condition.kind == "flag" and (isinstance(condition, Among | Missing | Call) or condition in (_TRUE, _FALSE))


def joined_tests(tests: list[Expression], need_all: bool, text: str) -> Expression:
    """Join tests by `and` or by `or`, in halves so that a long chain makes no deep tree."""
    if len(tests) == 1:
        return tests[0]
    half = len(tests) // 2
    first, second = joined_tests(tests[:half], need_all, text), joined_tests(tests[half:], need_all, text)
    return Choice("flag", text, first, second, _FALSE) if need_all else Choice("flag", text, first, _TRUE, second)
