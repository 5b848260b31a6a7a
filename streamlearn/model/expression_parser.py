"""The syntax of expressions, which is that of pandas' `query`, with what R and SQL users are likely to type.

Python's parser finds the structure, of which only a short list of nodes is let through. Nothing is run as Python.
"""

import ast
import re
from functools import cached_property

from streamlearn.errors import SpecError, suggestion
from streamlearn.limits import MAX_EXPRESSION_DEPTH, MAX_EXPRESSION_LENGTH
from streamlearn.readable import counted

TOTALS = ("any", "count", "sum", "mean", "first", "last")
FUNCTIONS = (
    *("log", "log2", "log10", "exp", "sqrt", "abs", "floor", "min", "max", "missing"),
    *("lower", "startswith", "contains", "hour", "weekday", *TOTALS, "before"),
)
QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
DATE = r"[0-9]{4}-[0-9]{2}-[0-9]{2}"
NO_VALUE = "to test for no value, write missing(FIELD)"
BACKTICKS = "a name with spaces or signs goes in backticks"

_TOKEN = re.compile(
    rf"""(?P<space>\s+)
    | (?P<text>{QUOTED})
    | (?P<date>{DATE})
    | (?P<number>(?:[0-9][0-9_]*\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?(?![\w.]))
    | (?P<quoted_name>`[^`]+`|Q\(\s*(?:'[^'`]+'|"[^"`]+")\s*\))
    | (?P<name>\$?[^\W\d]\w*(?:\.\$?\w+)*)
    | (?P<sign>\(\*\)|%in%|\*\*|//|<>|[=!<>]=|&&|\|\||[-+*/%^<>()\[\],&|~!])""",
    re.VERBOSE | re.DOTALL,
)
_SIGNS = {
    **dict.fromkeys(["&", "&&"], "and"),
    **dict.fromkeys(["|", "||"], "or"),
    **dict.fromkeys(["~", "!"], "not"),
    "^": "**",
    "<>": "!=",
    "%in%": "in",
    "(*)": "()",
}
_KEYWORDS = {word.lower(): word for word in ("and", "or", "not", "in", "if", "else", "True", "False")}
_NONE = ("None", "null", "NULL", "NA", "NaN", "nan", "np.nan", "pd.NA")
_MODULES = re.compile(r"^(?:np|numpy|math|pd)\.")
_ACCESSOR = re.compile(r"(.+)\.dt\.\w+")  # As in pandas' `ts.dt.hour`, which would pass for a nested field
_SYNONYMS = {
    **dict.fromkeys(["minimum", "pmin", "least"], "min"),
    **dict.fromkeys(["maximum", "pmax", "greatest"], "max"),
    **dict.fromkeys(["isna", "isnull", "isnan", "is.na"], "missing"),
    "ln": "log",
    "absolute": "abs",
    "tolower": "lower",
    "starts_with": "startswith",
    "avg": "mean",
}
_SHORTHANDS = {  # Functions that stand for other expressions, in which a, b and c are their arguments
    **dict.fromkeys(["i", "as.numeric"], "a"),
    **dict.fromkeys(["pow", "power"], "a ** b"),
    **dict.fromkeys(["where", "ifelse", "if_else", "iif"], "b if a else c"),
    **dict.fromkeys(["notna", "notnull"], "not missing(a)"),
    "log1p": "log(a + 1)",
    "square": "a ** 2",
}
_FUNCTION_HINTS = {
    **dict.fromkeys(["coalesce", "fillna", "ifnull", "nvl"], "write 0 if missing(x) else x"),
    **dict.fromkeys(["round", "rint"], "write floor(x + 0.5)"),
    **dict.fromkeys(["ceil", "ceiling"], "write -floor(-x)"),
    **dict.fromkeys(["cut", "qcut"], "for bins of 10, write floor(x / 10) * 10"),
    **dict.fromkeys(["sin", "cos"], "for a cycle, a formula takes the term fourier(t, PERIOD, 1)"),
    **dict.fromkeys(["int", "float", "str", "cast", "astype"], "leave it out, as a field takes the type of its place"),
    **dict.fromkeys(["mean", "std", "sd", "var", "median"], "a stream has no fixed one, so write the number itself"),
    "isin": "write x in ['a', 'b']",
    "between": "write 1 <= x <= 5",
    "clip": "write min(max(x, 0), 100)",
}
_TOKEN_HINTS = {
    "=": "to compare, write ==, and give arguments without names",
    "`": "the backtick is not closed",
    ".": "functions are called by name, as in lower(FIELD)",
    "@": "an expression has no variables, so write the value itself",
    "?": "write A if CONDITION else B",
    "when": "write A if CONDITION else B",
    "is": NO_VALUE,
    "between": "write 1 <= x <= 5",
    **dict.fromkeys(["like", "ilike"], "write startswith(FIELD, 'a') or contains(FIELD, 'a')"),
    **dict.fromkeys("'\"", "the quote is not closed"),
    **dict.fromkeys("‘’“”", "write plain quotes"),
    **dict.fromkeys("0123456789", "a duration goes in quotes, and a name that starts with a digit in backticks"),
}
_SYNTAX_HINTS = {"never closed": "it is not closed", "'else'": "an 'if' needs an 'else'"}
_OPERANDS = ("text", "number", "quoted_name", "name")
_NODES = (ast.Name, ast.Constant, ast.UnaryOp, ast.BinOp, ast.BoolOp, ast.Compare, ast.IfExp, ast.List, ast.Tuple)
_TOO_DEEP = f"is nested more than {MAX_EXPRESSION_DEPTH} deep"


class Source:
    """A source is the text of an expression with its syntax tree. `label` names it in messages, as in "--where".

    In the tree, each field and each quoted text is a placeholder, and each function is one of FUNCTIONS.

    >>> Source("--where", "price > 5 and")
    Traceback (most recent call last):
    streamlearn.errors.SpecError: --where 'price > 5 and' ends too soon, at character 14.
    """

    def __init__(self, label: str, text: str) -> None:
        self.label, self.text = label, text
        self.names: dict[str, str] = {}  # The field that each placeholder stands for
        self.texts: dict[str, str] = {}  # The quoted text that each placeholder stands for
        self._spans: list[tuple[int, int]] = []  # For each character that Python sees, its token's place in the text
        if len(text) > MAX_EXPRESSION_LENGTH:
            raise SpecError(f"{label} is longer than the limit of {MAX_EXPRESSION_LENGTH:,} characters.")
        if not text.strip():
            raise SpecError(f"{label} is empty; give an expression, such as \"event == 'purchase'\".")
        self.tree = self._normalised(self._parsed(self._as_python()), 1)

    def spell(self, node: ast.expr) -> str:
        """Give the one spelling of a node, however it was written.

        >>> source = Source("--let", 'np.log1p((Q("a b")^2))*(g=="x")')
        >>> source.spell(source.tree)
        "log(`a b` ** 2 + 1) * (g == 'x')"
        """
        return re.sub(r"\b_[0-9]+\b", lambda found: self._spellings[found[0]], ast.unparse(node))

    def written(self, node: ast.expr) -> str:
        """Give a node as the user wrote it."""
        return self.text[self.place(node) : self._spans[(node.end_col_offset or 1) - 1][1]]

    def place(self, node: ast.expr) -> int:
        return self._spans[node.col_offset][0]

    def error(self, problem: str, place: int, hint: str = "") -> SpecError:
        shown = repr(self.text if len(self.text) <= 200 else self.text[:200] + "…")
        return SpecError(f"{self.label} {shown} {problem}, at character {place + 1}{'; ' + hint if hint else ''}.")

    @cached_property
    def _spellings(self) -> dict[str, str]:
        names = {placeholder: spell_name(name) for placeholder, name in self.names.items()}
        return names | {placeholder: spell_text(text) for placeholder, text in self.texts.items()}

    def _as_python(self) -> str:
        words, place = [], 0
        operand: re.Match[str] | None = None  # The last token, if it was an operand
        while place < len(self.text):
            token = _TOKEN.match(self.text, place)
            if token is None:
                raise self._unexpected(self.text[place], place, BACKTICKS)
            if token.lastgroup != "space":
                is_operand = token.lastgroup in _OPERANDS and token[0].lower() not in _KEYWORDS
                if is_operand and operand:
                    odd = operand if operand[0].lower() in ("like", "ilike", "between") else token  # After a NOT
                    raise self._unexpected(odd[0], odd.start(), f"an operator is missing, or else {BACKTICKS}")
                operand = token if is_operand else None
                words.append(self._word(token) + " ")
                self._spans += [token.span()] * len(words[-1])
            place = token.end()
        return "".join(words)

    def _word(self, token: re.Match[str]) -> str:
        """Give what Python is to see of a token."""
        found, placeholder = token[0], f"_{token.start()}"
        if token.lastgroup == "date":
            raise self._unexpected(found, token.start(), "a date goes in quotes")
        if token.lastgroup == "text":
            self.texts[placeholder] = re.sub(r"""\\(['"\\])""", r"\1", found[1:-1])
        elif token.lastgroup == "quoted_name":
            self.names[placeholder] = found[1:-1] if found[0] == "`" else found[2:-1].strip()[1:-1]
        elif found in _NONE:
            return "None"
        elif token.lastgroup != "name" or found.lower() in _KEYWORDS:
            return _KEYWORDS.get(found.lower()) or _SIGNS.get(found, found)
        elif accessed := _ACCESSOR.fullmatch(found):
            hint = f"write hour({accessed[1]}) or weekday({accessed[1]}), or put a field of that name in backticks"
            raise self._unexpected(found, token.start(), hint)
        else:
            self.names[placeholder] = found
        return placeholder

    def _unexpected(self, found: str, place: int, hint: str) -> SpecError:
        return self.error(f"has {found!r:.60}", place, _TOKEN_HINTS.get(found.lower(), hint))

    def _parsed(self, python: str) -> ast.expr:
        try:
            return ast.parse(python, mode="eval").body
        except (RecursionError, MemoryError):
            raise self.error(_TOO_DEEP, 0) from None
        except SyntaxError as error:
            raise self._syntax_error(error.offset or 0, error.msg) from None

    def _syntax_error(self, offset: int, message: str) -> SpecError:
        if "nested" in message:
            return self.error(_TOO_DEEP, 0)
        if not 0 < offset <= len(self._spans):
            return self.error("ends too soon", len(self.text))
        start, end = self._spans[offset - 1]
        found = self.text[start:end]
        if "leading zeros" in message:
            return self.error(f"has {found!r:.60}", start, "a code with leading zeros goes in quotes")
        hint = next((hint for cause, hint in _SYNTAX_HINTS.items() if cause in message), "")
        if found.isdigit():
            return self.error(f"has {found!r}", start, hint)
        return self._unexpected(found, start, hint)

    def _normalised(self, node: ast.expr, depth: int) -> ast.expr:
        """Refuse what is not part of the language, and give each function its one name."""
        if depth > MAX_EXPRESSION_DEPTH:
            raise self.error(_TOO_DEEP, self.place(node))
        match node:
            case ast.Call(func=ast.Name(id=placeholder), keywords=[]) if placeholder in self.names:
                node.args = [self._normalised(argument, depth + 1) for argument in node.args]
                return self._call(node, self.names.pop(placeholder))
        if not isinstance(node, _NODES):
            hint = "a field is named by itself, as in a.b or `a b`" if isinstance(node, ast.Subscript) else ""
            raise self.error(
                f"has {self.written(node)!r:.60}, which is not part of the language", self.place(node), hint
            )
        for name, value in ast.iter_fields(node):
            if isinstance(value, ast.expr):
                setattr(node, name, self._normalised(value, depth + 1))
            elif name in ("values", "comparators", "elts"):
                setattr(node, name, [self._normalised(each, depth + 1) for each in value])
        return node

    def _call(self, node: ast.Call, given: str) -> ast.expr:
        name = _MODULES.sub("", given).lower()
        name = _SYNONYMS.get(name, name)
        if given == "c":  # This is how R writes a list.
            return ast.copy_location(ast.List(node.args), node)
        if name in _SHORTHANDS:
            return self._expanded(node, given, ast.parse(_SHORTHANDS[name], mode="eval").body)
        if name not in FUNCTIONS:
            raise self._unknown_function(node, given)
        node.func = ast.Name(name)
        return node

    def _expanded(self, call: ast.Call, given: str, template: ast.expr) -> ast.expr:
        """Put the arguments of a call into the expression that it stands for, which takes its place in the text."""
        parameters = sorted(node.id for node in ast.walk(template) if isinstance(node, ast.Name) and len(node.id) == 1)
        if len(call.args) != len(parameters):
            raise self.error(wrong_count(given, len(call.args), len(parameters)), self.place(call))
        for node in ast.walk(template):
            ast.copy_location(node, call)
        expanded: ast.expr = _Substitution(dict(zip(parameters, call.args, strict=True))).visit(template)
        return expanded

    def _unknown_function(self, node: ast.Call, given: str) -> SpecError:
        owner, _, method = _MODULES.sub("", given).lower().rpartition(".")
        known = _SYNONYMS.get(method, method)
        problem, hint = f"calls {given}(), which is no function", _FUNCTION_HINTS.get(method)
        if owner and known not in TOTALS and (known in FUNCTIONS or known in _SHORTHANDS):
            field = given.rpartition(".")[0].removesuffix(".str")
            hint = f"write {known}({', '.join([field, *map(self.written, node.args)])})"
        nearest = "" if hint else suggestion(method, FUNCTIONS)
        if not hint and not nearest:
            hint = f"the functions are {', '.join(FUNCTIONS)}, and {BACKTICKS}"
        return self.error(problem + nearest, self.place(node), hint or "")


class _Substitution(ast.NodeTransformer):
    """A substitution replaces some names in a tree by other trees."""

    def __init__(self, trees: dict[str, ast.expr]) -> None:
        self._trees = trees

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return self._trees.get(node.id, node)


def wrong_count(function: str, given: int, wanted: int) -> str:
    return f"gives {function}() {counted(given, 'argument')}, where it takes {wanted}"


def spell_name(name: str) -> str:
    """Give a field's name as an expression writes it.

    >>> [spell_name(name) for name in ("page.url", "2x", "in")]
    ['page.url', '`2x`', '`in`']
    """
    token = _TOKEN.fullmatch(name)
    is_reserved = name.lower() in _KEYWORDS or name in _NONE or _ACCESSOR.fullmatch(name)
    return name if token and token.lastgroup == "name" and not is_reserved else f"`{name}`"


def spell_text(text: str) -> str:
    """Give a text as an expression writes it."""
    return "'" + re.sub(r"['\\]", r"\\\g<0>", text) + "'"
