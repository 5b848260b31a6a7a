"""One table, however it was saved, gives one digest."""

import csv
import gzip
import io
import json
import random
import unicodedata
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from zoneinfo import ZoneInfo

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from xopen import xopen

import streamlearn
from tests.sources.expected import digest_of

MODEL = {"formula": "y ~ x", "by": "café", "time": "when", "half_life": "400d"}
SHOPS = ["a", "é", "b, c; d|e", 'say "hi"', "two\nlines", "007", "=1+1", "NA"]
_draw = random.Random(0)
TABLE = [
    {
        "when": datetime(2020, 1, 1, tzinfo=UTC) + timedelta(days=row, hours=10, seconds=_draw.randrange(36_000)),
        "café": _draw.choice(SHOPS),
        "x": _draw.randrange(-(10**8), 10**8) / 100 if row > 10 else float(row),
        "y": None if row % 17 == 16 else _draw.randrange(-5000, 5000) / 1000,
    }
    for row in range(90)
]
PARIS = ZoneInfo("Europe/Paris")
TIMES = [
    (lambda t: t.isoformat(), None),
    (lambda t: f"{t:%Y-%m-%dT%H:%M:%S}Z", None),
    (lambda t: f"{t:%Y-%m-%d %H:%M:%S}", None),
    (lambda t: t.astimezone(PARIS).isoformat(" "), None),
    (lambda t: f"{t.astimezone(PARIS):%d.%m.%Y %H:%M:%S}", "Europe/Paris"),
    (lambda t: f"{t.month}/{t.day}/{t:%Y %I:%M:%S %p}", None),
    (lambda t: f"{t:%a, %d %b %Y %H:%M:%S} GMT", None),
    (lambda t: f"{t:%B %d, %Y %H:%M:%S}", None),
    (lambda t: f"{t.timestamp():.0f}", None),
    (lambda t: f"{t.timestamp():.0f}000", None),
]


@pytest.fixture(scope="module")
def clean():
    return digest_of(TABLE, **MODEL)


def speller(draw):
    point, gap = draw.choice([(".", ""), (".", ","), (",", ""), (",", "."), (",", "\u00a0"), (".", "'")])
    minus, plus = draw.choice("-−"), draw.choice(["", "+"])

    def spell(number):
        text = f"{number:{plus}.12E}" if draw.random() < 0.1 else f"{number:{plus},}".removesuffix(".0")
        return text.translate({ord(","): gap, ord("."): point, ord("-"): minus})

    return spell


def renamed(name, draw):
    name = unicodedata.normalize(draw.choice(["NFC", "NFD"]), draw.choice([str, str.upper, str.title])(name))
    return draw.choice(["", " "]) + name + draw.choice(["", " "])


def untidy_csv(draw, time):
    mark, end, number = draw.choice(",;\t|"), draw.choice(["\n", "\r\n", "\r"]), speller(draw)
    order, quote_all = draw.sample(list(TABLE[0]), 4), draw.random() < 0.3
    index, trailing, space = draw.random() < 0.3, draw.choice([0, 0, 2]), draw.choice(["", " "])

    def line(cells, first):
        cells = [first] * index + cells
        quoted = ['"' + c.replace('"', '""') + '"' if quote_all or {*c} & {mark, '"', "\n"} else c for c in cells]
        return (mark + space).join(quoted) + mark * trailing

    header = line([renamed(name, draw) for name in order], "")
    above = [[], [f"sep={mark}"], ["Sales, by shop", ""], ["# one; two", "# three"], [f"Made{mark}today", mark * 3]]
    lines = [*draw.choice(above), header]
    for place, row in enumerate(TABLE):
        y = draw.choice(["", "NA", "n/a"]) if row["y"] is None else number(row["y"])
        cells = row | {"when": time(row["when"]), "x": number(row["x"]), "y": y}
        lines.append(line([cells[name] for name in order], str(place)))
        if draw.random() < 0.05:
            lines.append(draw.choice(["", "  ", mark * 3, mark * 9, header, "\ufeff" + header]))
    return draw.choice(["", "\ufeff"]) + end.join(lines) + draw.choice(["", end]), draw.choice(["csv", "CSV", "txt"])


def untidy_json(draw, time):
    number, indent, texts = speller(draw), draw.choice([None, None, 2]), []
    for place, row in enumerate(TABLE):
        x = number(row["x"]) if place % 3 == 0 else row["x"]
        record = row | {"when": time(row["when"]), "x": x, "y": float("nan") if row["y"] is None else row["y"]}
        record |= {"late": {"a": [float("inf")]}} if place > 60 else {}
        record = {renamed(name, draw) if place % 7 == 0 else name: value for name, value in record.items()}
        texts.append(json.dumps(record, indent=indent, ensure_ascii=draw.random() < 0.5))
    if draw.random() < 0.3:
        return f"[{','.join(texts)}]", "json"
    return draw.choice(["\n", "\r\n", "\n\n"]).join(texts), draw.choice(["json", "jsonl", "log"])


@pytest.mark.parametrize("seed", range(48))
def test_any_mixture_of_forms_and_block_sizes_gives_one_digest(bench, block_size, clean, seed):
    draw = random.Random(seed)
    time, zone = draw.choice(TIMES)
    text, suffix = (untidy_csv if seed % 3 else untidy_json)(draw, time)
    data, cut = text.encode(), draw.randrange(len(text))
    if draw.random() < 0.3:
        data, suffix = gzip.compress(data[:cut]) + gzip.compress(data[cut:]), suffix + ".gz"
    block_size(draw.choice([300, 1100, 5000, 2**23]))
    fed = bench.feed(data, f"table.{suffix}", MODEL, timezone=zone)
    assert (fed.read, bench.rejects(fed), bench.digest(fed.stream)) == (len(TABLE), [], clean)


def arrow_table():
    table = pl.DataFrame(TABLE).with_columns(pl.col("when").dt.convert_time_zone("Asia/Tokyo")).to_arrow()
    decimals = pa.array([Decimal(repr(row["x"])) for row in TABLE], pa.decimal128(12, 2))
    shops = pa.array([row["café"] for row in TABLE]).dictionary_encode()
    return table.set_column(1, "café", shops).set_column(2, "X", decimals)


def saved(form):
    buffer, table = io.BytesIO(), arrow_table()
    if form == "parquet":
        pq.write_table(table, buffer, row_group_size=40)
    elif form.startswith("arrow"):
        with (pa.ipc.new_file if form == "arrow" else pa.ipc.new_stream)(buffer, table.schema) as writer:
            writer.write_table(table, 40)
    elif form.startswith("json"):
        lines = [json.dumps(row, default=str) for row in TABLE]
        return ("\n".join(lines) if form == "jsonl" else f"[{','.join(lines)}]").encode()
    else:
        rows = [TABLE[0].keys(), *(row.values() for row in TABLE)]
        csv.writer(text := io.StringIO(), delimiter="," if form == "csv" else "\t").writerows(rows)
        return text.getvalue().encode()
    return buffer.getvalue()


@pytest.mark.parametrize("form", ["jsonl", "json", "csv", "tsv", "parquet", "arrow", "arrows"])
def test_every_format_plain_and_compressed(bench, clean, form):
    for packing in ("", ".gz", ".zst"):
        with xopen(path := bench.folder / f"table.{form}{packing}", "wb", threads=0) as file:
            file.write(saved(form))
        assert bench.digest(bench.feed(path, model=MODEL).stream) == clean


def test_frames_and_dicts(bench, clean):
    frame = pd.DataFrame([*TABLE, {"when": pd.NaT, "café": None}]).astype({"café": "category"})
    for events in (TABLE, frame, frame.astype(object), pl.DataFrame(TABLE), arrow_table()):
        fed = bench.feed(events, model=MODEL)
        assert (fed.rejected, bench.digest(fed.stream)) == (0, clean)


@pytest.mark.parametrize("seed", range(6))
def test_a_later_model_reads_unread_fields_as_the_door_would_have(bench, clean, seed):
    draw = random.Random(seed)
    time, zone = TIMES[4 + seed % 2]
    text, suffix = (untidy_csv if seed % 3 else untidy_json)(draw, time)
    fed = bench.feed(text, f"table.{suffix}", {"family": "gaussian", "formula": "y"}, timezone=zone)
    bench.db.create("later", "regression", stream=fed.stream, **MODEL)
    assert bench.digest(fed.stream, "later") == clean


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet", "tsv.gz"])
def test_an_export_feeds_back_to_the_same_digest(bench, clean, suffix):
    fed = bench.feed(untidy_csv(random.Random(4), TIMES[5][0])[0], model=MODEL)
    bench.db.export(fed.stream, path := bench.folder / f"export.{suffix}")
    assert bench.digest(bench.feed(path, model=MODEL).stream) == clean
    if suffix == "csv":
        rows = list(csv.DictReader(io.StringIO(path.read_text("utf-8"))))
        assert "'=1+1" in {row["café"] for row in rows}
        assert [float(row["x"]) for row in rows] == [row["x"] for row in TABLE]


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_an_export_serves_a_later_model_of_fields_that_were_unread(bench, suffix):
    stream, model = bench.stream("y", "gaussian"), {"time": "t", "half_life": "9d"}
    bench.db.feed(stream, bench.file("T;X;y\n13.01.2020;1.234;1\n01.02.2020;2,5;2\n"))
    bench.db.feed(stream, bench.file("t,x,y\n01/02/2020,1.234,3\n01/13/2020,7,5\n", "more.csv"))
    bench.db.create("later", "regression", "y ~ x", stream=stream, **model)
    rows = [("2020-01-13", 1234, 1), ("2020-02-01", 2.5, 2), ("2020-01-02", 1.234, 3), ("2020-01-13", 7, 5)]
    expected = digest_of([dict(zip("txy", row, strict=True)) for row in rows], **model)
    assert bench.digest(stream, "later") == expected
    bench.db.export(stream, path := bench.folder / f"export.{suffix}")
    if suffix == "parquet":
        with streamlearn.open(bench.folder / "copy.db") as copy:
            assert copy.replay(from_file=path).models["later"].digest == expected
    else:
        assert bench.digest(bench.feed(path, model=model).stream) == expected
