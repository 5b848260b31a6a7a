"""The quick paths accept what the definitions accept, and give the same bits."""

import csv
import json
import random
import re
from datetime import UTC, datetime

import polars as pl
import pytest

from streamlearn.model.conventions import Conventions
from streamlearn.model.values import READERS, as_time, convert
from streamlearn.sources import jsonlines
from streamlearn.sources.blocks import Consumed, blocks
from streamlearn.sources.formats import text_format
from streamlearn.sources.options import Options
from streamlearn.sources.validation import RecordValidator
from tests.sources.fuzz.targets import SEEDS

PIECES = [*"0123456789" * 2, *".,.,-+eE _'−\u00a0", "000", "inf", "nan", "NA", "true", "Y", "e\u0301", "0x", "٣"]
TIMES = [
    "2024-02-29T12:30:59.1234567+01:30",
    "03/04/2021 02:30",
    "Mar 28, 2021 2:30 AM",
    "2021-10-31 02:30",
    "1700000000",
]
TYPES = {"x": "number", "k": "text"}


def scraps(draw, count):
    return ["".join(draw.choices(PIECES, k=draw.randrange(5))) for _ in range(count)]


def outcome(kind, value, conventions=Conventions()):  # noqa: B008
    try:
        return repr(READERS[kind](value, conventions)), False
    except ValueError:
        return "None", True


def outcomes(values, kind, conventions):
    column, wrong = convert(pl.Series(values), kind, conventions)
    read = [value.astimezone(UTC) if isinstance(value, datetime) else value for value in column]
    return list(zip(map(repr, read), [False] * len(read) if wrong is None else wrong, strict=True))


@pytest.mark.parametrize("decimal", [None, ".", ",", ".,"])
@pytest.mark.parametrize("kind", ["number", "flag", "text", "time"])
def test_a_column_reads_as_its_values_do(kind, decimal):
    draw, conventions = random.Random(1), Conventions(decimal)
    for values in (scraps(draw, 2000), [draw.uniform(-1, 1) * 10 ** draw.randrange(-9, 22) for _ in range(200)]):
        assert outcomes(values, kind, conventions) == [outcome(kind, value, conventions) for value in values]


@pytest.mark.parametrize("zone", [None, "Europe/Paris", "-03:30"])
@pytest.mark.parametrize("form", [None, "day-first", "month-first", "milliseconds"])
def test_a_column_of_times_reads_as_its_values_do(form, zone):
    draw, conventions = random.Random(2), Conventions(None, form, zone)
    values = [re.sub(r"\d", lambda d: draw.choice(d[0] * 60 + "0123456789"), text) for text in TIMES * 150]
    assert outcomes(values, "time", conventions) == [outcome("time", value, conventions) for value in values]


@pytest.mark.parametrize(
    ("text", "form"), [("45322.5", "spreadsheet"), ("31/01/24 12h", "%d/%m/%y %Hh"), ("20240131T120000Z", None)]
)
def test_times_that_take_a_format(text, form):
    assert as_time(text, Conventions(time_format=form)) == datetime(2024, 1, 31, 12, tzinfo=UTC)


@pytest.mark.parametrize("text", ["2021-03-28 02:30", "2021-10-31 02:30"])
def test_a_time_that_the_clocks_skip_or_repeat_is_not_guessed(text):
    with pytest.raises(ValueError, match="change of the clocks"):
        as_time(text, Conventions(timezone="Europe/Paris"))


def read(name, lines, at_once):
    chunks = ["".join(lines[start : start + at_once]).encode() for start in range(0, len(lines), at_once)]
    form, events, rejects = text_format(name, b"".join(chunks), Options(decimal="."), fields=TYPES), [], []
    for block in blocks(chunks, form, Consumed()):
        batch = RecordValidator(name).admit(form.records(block, TYPES), TYPES)
        later = batch.events.read("z", "text")[0]
        events += [repr((*row, z)) for row, z in zip(batch.events.typed.rows(), later, strict=True)]
        rejects += batch.rejects
    return events, rejects


@pytest.mark.parametrize("seed", range(12))
def test_json_blocks_read_as_the_json_module_does(seed, monkeypatch):
    draw = random.Random(seed)
    odd = ["null", "NaN", "1e400", "01", "1.", "2.0", "1E3", str(2**70), "true", '"7"', '"a:b"', '"\\u003a"', "[]"]
    odd += ['"\\ud83d"', '"\t"', '":null"', '1,"x":2', '1,"new":2', '"{"', '1}{"x":2']
    odd = draw.sample(odd, 1 + seed % 4)

    def value():
        return draw.choice(odd) if draw.random() < 0.02 else json.dumps(draw.choice([draw.random(), draw.randrange(9)]))

    lines = [f'{{"x":{value()},"k":{value()},"z":{value()}}}\n' for _ in range(240)]
    quick = [read("a.jsonl", lines, at_once) for at_once in (3, 40, 240)]
    monkeypatch.setattr(jsonlines, "_read", lambda *_: None)
    assert quick == [read("a.jsonl", lines, 240)] * 3


@pytest.mark.parametrize("seed", range(8))
def test_csv_blocks_read_as_the_csv_module_does(seed):
    draw = random.Random(seed)

    def cell():
        text = scraps(draw, 1)[0] if draw.random() < 0.05 else repr(draw.uniform(-9, 9))
        return f'"{text}"' if seed % 2 and draw.random() < 0.5 else text

    lines = ["x,k,z\n", *(f"{cell()},{cell()},{cell()}\n" for _ in range(200))]
    rows = [row for row in list(csv.reader(lines))[1:] if len(row) == 3]
    good = [row for row in rows if not outcome("number", row[0], Conventions("."))[1]]
    expected = [
        repr((READERS["number"](x, Conventions(".")), READERS["text"](k), READERS["text"](z))) for x, k, z in good
    ]
    for at_once in (5, 201):
        events, rejects = read("a.csv", lines, at_once)
        assert (events, len(rejects)) == (expected, 200 - len(expected))


@pytest.mark.parametrize(("target", "seed"), [(target, seed) for target, seeds in SEEDS.items() for seed in seeds])
def test_the_fuzzers_seeds_and_findings_meet_their_targets_checks(target, seed):
    target(seed)
