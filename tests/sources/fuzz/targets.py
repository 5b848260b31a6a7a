"""Each target takes any bytes, and fails on anything but a result or a refusal."""

from contextlib import suppress

import numpy as np

from streamlearn.errors import InputError, LimitError, SpecError
from streamlearn.families import FAMILIES
from streamlearn.model.derived import EventScope, field_function
from streamlearn.model.events import Events
from streamlearn.model.expression_parser import Source
from streamlearn.model.expressions import Unusable
from streamlearn.model.fields import Fields
from streamlearn.model.formula import parse_formula, spell_formula
from streamlearn.model.frames import from_records
from streamlearn.model.spec import Spec
from streamlearn.sources.blocks import Consumed, blocks
from streamlearn.sources.formats import text_format
from streamlearn.sources.options import Options
from streamlearn.sources.validation import RecordValidator

TYPES = {"x": "number", "k": "text"}
RECORDS = [
    {"x": 2.5, "y": -3.0, "g": "Ab", "t": "2024-01-31T10:00:00Z"},
    {"x": 0, "y": "1e300", "g": "7.0", "t": 86_400},
    {"x": "word", "y": "inf", "g": " ", "t": "never"},
    {"x": True, "y": 1e-300, "g": "NA", "t": None},
    {},
]
EVENTS = Events.untyped(from_records(RECORDS, ()))


def splitter(data):
    """Blocks of any size hold the same records, and between them every byte."""
    size, data = data[0] % 16 + 1 if data else 1, data[1:]
    with suppress(InputError, LimitError):
        whole, kept = _read([data], data, None)
        pieces = [data[start : start + size] for start in range(0, len(data), size)]
        header = kept["layout"] and kept["layout"]["header_line"]
        found, again = _read(pieces, data, kept["layout"] and kept["layout"]["separator"])
        if again["layout"] == kept["layout"]:  # A pipe may have to choose its header before it has seen as much.
            assert found == whole, header


def _read(chunks, data, separator):
    form = text_format("fuzz", data, Options(decimal=".", separator=separator), live=True, fields=TYPES)
    consumed, events, rejects = Consumed(), [], []
    consumed.with_line_feeds(data)
    for block in blocks(chunks, form, consumed):
        records = form.records(block, TYPES)
        batch = RecordValidator("fuzz").admit(records, TYPES)
        assert batch.events.count + len(batch.rejects) == len(records.frame)
        events += batch.events.typed.rows()
        rejects += [(reject.line, reject.record) for reject in batch.rejects]
    assert consumed.size == len(data) or not form.holds_record(data[consumed.size :])
    return (events, rejects), form.sniffer.kept


def formula(data):
    text = data.decode(errors="replace")
    with suppress(SpecError):
        parsed = parse_formula(text)
        assert _parsed_again(parse_formula, spell_formula(parsed)) == parsed
        for family in FAMILIES:
            with suppress(SpecError):
                Spec.of(family, text)


def expression(data):
    """In any role, an expression has one spelling, and the same value or fault for one event as for a column."""
    text = data.decode(errors="replace")
    with suppress(SpecError):
        source = Source("--let", text)
        again = _parsed_again(lambda spelt: Source("--let", spelt), source.spell(source.tree))
        assert again.spell(again.tree) == source.spell(source.tree)
        for role in ({"where": text}, {"weight": "v"}, {"by": "v"}, {"time": "v"}, {"trials": "v", "unit": "u"}):
            with suppress(SpecError):
                spec = Spec.of("beta", "won", let={"v": text}, **role)
                fields = Fields(dict(spec.reads), dict(spec.reads))  # It finds x under the name X, as a column does.
                records = [fields.given(record) for record in RECORDS]
                for written in spec.derivation.written:
                    for each in [total.argument for total in written.totals()] or [written]:
                        assert values_one_by_one(each, records) == values_in_a_column(each, spec, EVENTS)


def _parsed_again(parse, spelt):
    try:
        return parse(spelt)
    except SpecError as error:
        assert "nested more than" in str(error), error  # A shorthand such as log1p() is deeper when written out.
        raise


def values_one_by_one(expression, records):
    """Give an expression's value for each record, which is None if it is missing, or the reason why it has none."""
    function, values = expression.function(field_function), []
    for record in records:
        try:
            values.append(function(record))
        except Unusable as fault:
            values.append(str(fault))
    return [None if value != value else value for value in values]


def values_in_a_column(expression, spec, events):
    scope = EventScope(spec, events)
    values = list(expression.column(scope, scope.sound))
    for reason, rows in scope.faults.items():
        for row in np.flatnonzero(rows):
            values[row] = reason
    return [None if value != value else value for value in values]


def prior(data):
    for family in FAMILIES:
        with suppress(SpecError):
            Spec.of(family, "y ~ x" if family == "regression" else "y", prior=data.decode(errors="replace"))


SEEDS = {
    splitter: [
        b'\x03x,k\n1,"a\n""b"""\r\n2, "c" \n3,"d\n,\n4,e,\n',
        b'\x01x,k\n1,"a"\n\r ,\n',
        b'\x02x,k,z\n1,a,2" b\nTotal: All,,\n\n# c\nx,w\n3,4\n\nk,x\nb,5\n',
        b"\x04  x  k\n  -- --\n  1  a b\n 22\n",
        b"\x07sep=;\rTitle\r\rk;X;\ra;1;\r",
        b'\x02[{"x": 1, "k": "a\\"]"},\n {"x": [2]}, 3]',
        b'\x05{\n "x": 1\n}\n{\n "k": {"a": 1}\n}',
        b'\x01{"x":1,"k":"\\u00e9"}\n\n{"x":NaN,"x":2}\n',
    ],
    formula: [
        b"log(y) ~ x + poly(u, 3) + C(`a b`) + x:C(s) + fourier(t, 24, 2) + log(v) - 1",
        b"x + y",
        b"np.log1p(y) ~ (x + I(x^2) + sqrt(Q('a b')))**2 * factor(g) - x + C(a)/b + C(x > 5) + b %in% C(c)",
        b"y['a b'] ~ poly(x - 1, degree=2, raw=TRUE) + fourier(hour(t), 24, 1) + scale(x) + (1|g)",
        b"! +x + y",
        b"y == 'yes' and not z in [1, 2]",
    ],
    expression: [
        b"-x ** 2 + y % 3 // 1 - log(x) * exp(y) / sqrt(abs(floor(y))) + log10(y) + log2(x) + x ** y",
        b"0 < x <= y and not g in ['a', 7] or g != \"7\" & ~missing(x) | startswith(lower(g), 'a')",
        b"min(x, y, 1) if contains(g, `g`) else None if t >= '2024-01-31' else hour(t) + weekday(t - 5)",
        b"np.where(is.na(x), pow(y, 2), log1p(Q('x'))) <> ifelse(g %in% c('a'), 1, True)",
        b"min(sum(x), 5) + count(*) + count(x > 1) + any(y) + mean(x) + first(x) + before(last(y), '30d')",
        b"g if x else 'b'",
    ],
    prior: [b"alpha=1e-3,a=2,b=3,mean=0", b"alpha=1,beta=2", b"a=1,b=1", b"pooled", b"jeffreys", b"flat", b"auto"],
}
