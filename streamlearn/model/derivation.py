"""What a model's `--where`, `--let`, `--unit` and `--start` come to, as typed expressions."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from streamlearn.errors import SpecError, suggestion
from streamlearn.families.contract import FieldType
from streamlearn.model.expression_builder import Builder, as_test, joined_tests
from streamlearn.model.expression_parser import Source
from streamlearn.model.expressions import Among, Call, Constant, Expression, Field, Missing, Total

Read = tuple[str, FieldType]  # A field, and the type in which it is read


@dataclass(frozen=True)
class Derivation:
    """A derivation has the expression for each input of a family, which for a raw field is a plain `Field`."""

    inputs: dict[Read, Expression]
    where: Expression | None = None
    unit: Expression | None = None
    start: Expression | None = None

    @cached_property
    def derived(self) -> dict[Read, Expression]:
        """The inputs that are not just the field of their own name."""
        return {read: each for read, each in self.inputs.items() if each != Field(read[1], "", read[0])}

    @cached_property
    def written(self) -> list[Expression]:
        """All expressions besides the plain inputs."""
        return [*self.derived.values(), *(each for each in (self.where, self.start) if each)]

    @cached_property
    def reads(self) -> list[Read]:
        """All raw fields."""
        return reads_of([*self.inputs.values(), *self.written, *([self.unit] if self.unit else [])])

    @cached_property
    def unconditional_reads(self) -> list[Read]:
        """The raw fields whose types matter whichever branches an event takes."""
        expressions = [*self.inputs.values(), *self.written, *([self.unit] if self.unit else [])]
        return reads_of(field for each in expressions for field in each.unconditional_fields())

    @cached_property
    def required_reads(self) -> list[Read]:
        """The raw fields without which some input is missing."""
        return reads_of(field for each in self.inputs.values() for field in each.required_fields())

    @cached_property
    def looks_back(self) -> bool:
        """Whether some total is of the time before a unit's start."""
        return any(total.before for expression in self.written for total in expression.totals())

    @cached_property
    def probes(self) -> dict[str, Expression]:
        """Tests that some event should pass, since a slip would otherwise go unnoticed, by what they look for.

        Each field of an expression should be held by some event, and each text that one looks for should turn up.
        """
        expressions = [*self.written, self.unit] if self.unit else self.written
        nodes = [node for expression in expressions for node in expression.walk()]
        negated = {node.arguments[0] for node in nodes if isinstance(node, Call) and node.name == "not"}
        probes: dict[str, Expression] = {}
        for node in nodes:
            if isinstance(node, Field):
                probes.setdefault(node.name, _is_held(node))
            elif isinstance(node, Among) and node.value.kind == "text" and node not in negated and not node.totals():
                probes.setdefault(node.text, node)
        return probes


def reads_of(expressions: Iterable[Expression]) -> list[Read]:
    return list(dict.fromkeys((field.name, field.kind) for each in expressions for field in each.fields()))


def derivation_of(
    inputs: Sequence[Read],
    lets: Mapping[str, Source],
    where: str | None,
    unit: str | None,
    start: str | None,
    keys: Sequence[str],
    plain_totals: Mapping[str, str],
) -> Derivation:
    """Parse a model's expressions. An input among `plain_totals` that has no total of its own gets the one named.

    Without a `start`, an event can start a unit if it holds the `keys`.
    """
    sources = [
        None if text is None else Source(label, text) for label, text in [("--where", where), ("--start", start)]
    ]

    def build(known: Mapping[str, FieldType]) -> Derivation:
        builder = Builder(lets, known)
        built = {read: builder.field(*read) for read in inputs}
        for (name, kind), expression in built.items():
            if name in plain_totals and kind != "text" and not expression.totals():
                built[name, kind] = _total(plain_totals[name], expression)
        for name in lets:
            builder.field(name, None)  # One that nothing uses must still be sound.
        filtered, starting = (as_test(builder.expression(source, "flag")) if source else None for source in sources)
        if unit is None:
            return Derivation(built, filtered)
        key_tests = [_is_held(each) for (name, _), each in built.items() if name in keys and not each.totals()]
        starting = starting or joined_tests(key_tests or [Constant("flag", "True", 1.0)], need_all=True, text="")
        return Derivation(built, filtered, builder.field(unit, "text"), starting)

    named: list[Read] = [*inputs, (unit, "text")] if unit else [*inputs]
    known = {name: kind for name, kind in reversed(named) if name not in lets}
    found = build(known)
    return build(_types_shown(found.written) | known) if found.written else found


def _total(method: str, argument: Expression) -> Total:
    if method == "any":
        return Total("flag", f"any({argument.text})", method, as_test(argument))
    return Total("number", f"{method}({argument.text})", method, argument)


def _is_held(value: Expression) -> Expression:
    missing = Missing("flag", "", value) if isinstance(value, Field) else Call("flag", "", "missing", (value,))
    return Call("flag", value.text, "not", (missing,))


def _types_shown(expressions: list[Expression]) -> dict[str, FieldType]:
    """Give the type of each field that has just one, so that `missing(x)` reads it as the other expressions do."""
    kinds: dict[str, set[FieldType]] = {}
    for expression in expressions:
        nodes = list(expression.walk())
        guessed = [node.field for node in nodes if isinstance(node, Missing) and node.is_untyped]
        for node in nodes:
            if isinstance(node, Field) and not any(node is each for each in guessed):
                kinds.setdefault(node.name, set()).add(node.kind)
    return {name: found.pop() for name, found in kinds.items() if len(found) == 1}


def check_lets_are_used(lets: Mapping[str, Source], named: Iterable[str], raw: Iterable[str]) -> None:
    """Refuse a derived field that nothing uses if a raw field has nearly its name, as one of them must be a slip."""
    used, raw = {*named, *(name for source in lets.values() for name in source.names.values())}, list(raw)
    for unused in lets.keys() - used:
        for name in raw:
            if hint := suggestion(name, [unused]):
                raise SpecError(f"Nothing uses --let {unused}, but the model reads a field {name!r}{hint}.")
