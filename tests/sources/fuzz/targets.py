"""Each target takes any bytes, and fails on anything but a result or a refusal."""

from contextlib import suppress

from streamlearn.errors import InputError, LimitError, SpecError
from streamlearn.families import FAMILIES
from streamlearn.model.formula import parse_formula, spell_formula
from streamlearn.model.spec import Spec
from streamlearn.sources.blocks import Consumed, blocks
from streamlearn.sources.formats import text_format
from streamlearn.sources.options import Options
from streamlearn.sources.validation import RecordValidator

TYPES = {"x": "number", "k": "text"}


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
        assert parse_formula(spell_formula(parsed)) == parsed
    for family in FAMILIES:
        with suppress(SpecError):
            Spec.of(family, text)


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
    formula: [b"log(y) ~ x + poly(u, 3) + C(`a b`) + x:C(s) + fourier(t, 24, 2) + log(v) - 1", b"x + y"],
    prior: [b"alpha=1e-3,a=2,b=3,mean=0", b"alpha=1,beta=2", b"a=1,b=1", b"pooled", b"jeffreys", b"flat", b"auto"],
}
