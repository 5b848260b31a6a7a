"""The formula to type, where only the events can tell: for fields that hold text, and for `y ~ .`."""

import re
import shlex
from collections import Counter
from collections.abc import Collection
from dataclasses import replace

from streamlearn.families.contract import FieldType
from streamlearn.families.terms import Atom, Formula, Variable
from streamlearn.model.events import Events
from streamlearn.model.formula import spell_field, spell_formula, success_field
from streamlearn.model.spec import Spec

_SAMPLED = 1000
_MOST_LEVELS = 50  # A text with more is likelier an id or a time than a category.
_MOST_FIELDS = 100
_BACKTICKED = re.compile(r"`[^`]+`")
_DOT = re.compile(r"~\s*\.\s*(?:$|[-+])")


def advice_on_texts(spec: Spec, events: Events) -> str:
    """Say which formula would read the texts that these events hold where the model reads numbers, if one would.

    >>> import polars as pl
    >>> advice_on_texts(Spec.of("regression", "y ~ x * g"), Events.untyped(pl.DataFrame({"x": [1], "g": ["a"]})))
    "the formula 'y ~ x + C(g) + x:C(g)' if g is a category"
    """
    formula, events = spec.parsed, events.slice(0, _SAMPLED)
    raw = [read for read in spec.inputs if read in spec.reads]
    texts = [name for name, kind in raw if kind in ("number", "flag") and _holds_text(events, name, kind)]
    factors = [name for name in texts if _stands_only_bare(formula, name)]
    conditions = []
    if factors:
        conditions.append(f"{' and '.join(factors)} {'is a category' if len(factors) == 1 else 'are categories'}")
    formula = _with_factors(formula, factors)
    if formula.outcome in texts:
        if spec.numbers[formula.outcome] != "flag" or spec.trials:
            return f"the categorical family if {formula.outcome} is a category"
        level = _likeliest_success(events, formula.outcome)
        if level:
            formula = _with_success(formula, level)
            conditions.insert(0, f"{level!r:.60} is a success")
    return f"the formula {shlex.quote(spell_formula(formula))} if {' and '.join(conditions)}" if conditions else ""


def has_dot(text: object) -> bool:
    """Tell whether a formula has R's `.` for all other fields."""
    return isinstance(text, str) and bool(_DOT.search(_BACKTICKED.sub("x", text)))


def with_all_fields(text: str, events: Events, taken: Collection[str]) -> str:
    """Spell `y ~ .` with a term for each field of these events that is a number or a category, and is not `taken`.

    >>> import polars as pl
    >>> with_all_fields("log(y) ~ .", Events.untyped(pl.DataFrame({"y": [1], "a b": [2], "g": ["u"]})), [])
    'log(y) ~ `a b` + C(g)'
    """
    outcome, events, terms = text.partition("~")[0].strip(), events.slice(0, _SAMPLED), []
    for name in events.names[:_MOST_FIELDS]:
        if name in taken or "`" in name or re.search(rf"(?<!\w){re.escape(name)}(?!\w)", outcome):
            continue
        if events.read(name, "number")[0].count() and not _holds_text(events, name, "number"):
            terms.append(spell_field(name))
        elif 0 < events.read(name, "text")[0].drop_nulls().n_unique() <= _MOST_LEVELS:
            terms.append(f"C({spell_field(name)})")
    return f"{outcome} ~ {' + '.join(terms) or '1'}"


def _holds_text(events: Events, name: str, kind: FieldType) -> bool:
    """Tell whether much of a field is not of this type, so that it is more than a stray mark for a missing value."""
    values, wrong = events.read(name, kind)
    return wrong is not None and 3 * int(wrong.sum()) > values.count()


def _stands_only_bare(formula: Formula, name: str) -> bool:
    return {atom for atom in formula.atoms if atom.variable.field == name} == {Atom("poly", Variable(name))}


def _likeliest_success(events: Events, name: str) -> str | None:
    """Give the rarer of the two commonest levels. Of equals, give the later in the alphabet, as R's glm does."""
    counts = Counter(events.read(name, "text")[0].drop_nulls().sort())
    return counts.most_common(2)[-1][0] if counts else None


def _with_factors(formula: Formula, names: Collection[str]) -> Formula:
    if formula.terms is None:
        return formula
    factors = {Atom("poly", Variable(name)): Atom("C", Variable(name)) for name in names}
    return replace(formula, terms=tuple(tuple(factors.get(atom, atom) for atom in term) for term in formula.terms))


def _with_success(formula: Formula, level: str) -> Formula:
    name, text = success_field(formula.outcome, level)
    return replace(formula, outcomes=(Variable(name),), expressions=((name, text), *formula.expressions))
