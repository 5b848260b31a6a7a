"""Every record is accepted, or rejected as it was written; and a source that was not meant this way is refused."""

import gc
import gzip
import io
import json
import sys
import tracemalloc

import polars as pl
import pytest
from xopen import xopen

from streamlearn.errors import InputError, LimitError
from streamlearn.sources.inputs import Body, IndependentLines, ReadRequest
from streamlearn.sources.options import Options
from streamlearn.sources.validation import RecordValidator
from tests.sources.expected import digest_of, pairs

TIMED = {"time": "t", "half_life": "1d"}
BAD = {
    "csv": {
        "1,abc": "y is not a number",
        "1": "the row has 1 cell, not 2",
        "1,2,3": "the row has 3 cells, not 2",
        "1,2,": "the row has 3 cells, not 2",
        '1,"2': "a quote is stray or unclosed",
        '1,2"': "a quote is stray or unclosed",
        '"1"2,3': "a quote is stray or unclosed",
        '1,"2,5"': "y has another decimal mark than its source (see --decimal)",
        "Total,12": "the row is a total of others",
    },
    "jsonl": {
        '{"x": 1, "y": "abc"}': "y is not a number",
        '{"x": 1, "y": [2]}': "y is not a number",
        '{"x": 1, "y":': "the record is not valid JSON",
        '{"x": 1, "y": 2} 3': "the record is not valid JSON",
        "[1, 2]": "the record is not a JSON object",
        '{"x": 1, "y": 2, "x": 3}': "the record has a field twice",
        '{"x": 1, "y": 2, "X": 3}': "x has no single value",
        '{"x": 1, "y": 2, "z": "\\ud800"}': "the record holds text that is not Unicode",
    },
}


@pytest.mark.parametrize("size", [200, 2**23])
@pytest.mark.parametrize("form", BAD)
def test_a_bad_record_is_rejected_alone_and_verbatim(bench, block_size, form, size):
    good, lines, expected = [(row + 0.5, row % 7) for row in range(45 * len(BAD[form]))], ["x,y"] * (form == "csv"), []
    faults = iter(BAD[form].items())
    for row, (x, y) in enumerate(good):
        lines.append(f"{x},{y}" if form == "csv" else json.dumps({"x": x, "y": y}))
        if row % 45 == 20:
            text, reason = next(faults)
            lines.append(text)
            expected.append((len(lines), reason, text))
    block_size(size)
    fed = bench.feed("\r\n".join(lines), f"bad.{form}")
    assert (bench.rejects(fed), fed.exit_status, bench.digest(fed.stream)) == (expected, 3, pairs(*good))
    assert {found.source for found in bench.db.rejects(fed.stream).rejects} == {str(bench.folder / f"bad.{form}")}


def test_a_remark_above_an_array_costs_no_record(bench):
    fed = bench.feed('// Sales\n[\n {\n  "x": 1,\n  "y": 2\n }\n]\n', "a.json")
    assert (bench.rejects(fed), fed.accepted) == ([(1, "the record is not valid JSON", "// Sales")], 1)


def test_an_object_without_its_end_takes_no_other_with_it(bench):
    fed = bench.feed('{\n "x": 1,\n "y": 2\n}\n{\n "x": 9,\n{\n "x": 3,\n "y": 4\n}\n', "a.json")
    assert bench.rejects(fed) == [(5, "the record is not valid JSON", '{\n "x": 9,\n')]
    assert bench.digest(fed.stream) == pairs((1, 2), (3, 4))


@pytest.mark.parametrize(
    ("content", "model", "message"),
    [
        ("xx,y\n1,2\n", {}, "no field 'x'.*did you mean 'xx'"),
        ("x,y\na,1\nb,2\nc,3\n", {}, r"x is not a number in 3 .*--missing.*C\(x\)"),
        ("x,X,y\n1,2,3\n", {}, "two columns for 'x'"),
        ("x,y,x\n1,2,3\n", {}, "two columns for 'x'"),
        ("x,y\n1,2\ny,x\n3,4\n", {}, "another order"),
        ('x,y\n"1,234",1\n', {}, "'1,234' is ambiguous.*--decimal"),
        ("x;y\n1.234;1\n", {}, "'1.234' is ambiguous.*--decimal"),
        ("t,x,y\n01/02/2020,1,2\n", TIMED, "ambiguous.*--time-format day-first"),
        ("t,x,y\n20200131,1,2\n", TIMED, "--time-format %Y%m%d"),
        ("t,x,y\n43861,1,2\n", TIMED, "--time-format spreadsheet"),
        ("x,y,café\n1,2,3\n".encode("latin-1"), {}, "Line 1 .*--encoding"),
        ("x,y,k\n1,2,é\n".encode("latin-1"), {}, "Line 2 .*--encoding"),
        ("x,y\n1,2\n".encode("utf-16-le"), {}, "--encoding utf-16"),
        (b"PK\x03\x04\x14\x00", {}, "save the sheet as CSV"),
        ("x,y\n" + "".join(f"{n},1\n" for n in range(2048)), {"formula": "y ~ C(x)"}, "2,048 columns.*--by x"),
    ],
    ids=range(15),
)
def test_a_file_not_meant_this_way_is_refused_with_nothing_stored(bench, content, model, message):
    with pytest.raises(InputError, match=message):
        bench.feed(content, model=model)
    assert [(stream.position, stream.rejected) for stream in bench.db.status().streams] == [(0, 0)]


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        ('x,y\n"1,234",1\n', {"decimal": "."}, [(1234, 1)]),
        ('x,y\n"1,234",1\n', {"decimal": ","}, [(1.234, 1)]),
        ("x,y\n1.234,1\n", {}, [(1.234, 1)]),
        ("x;y;z\n1.234;1;2,5\n", {}, [(1234, 1)]),
        ("x;y\n-200,0;1\n-200;2\n1,5;3\n", {"missing": "-200"}, [(1.5, 3)]),
        ("x,y,z,Z\n1,2,3,4\n", {}, [(1, 2)]),
        ("x,y\n1,2,\n3,4,\n", {}, [(1, 2), (3, 4)]),
        ("x,y,,\n1,2\n3,4\n", {}, [(1, 2), (3, 4)]),
        ("# x,y\n1,YES\n3,false\n", {}, [(1, 1), (3, 0)]),
        ("x:y\n1:2\n", {"separator": ":"}, [(1, 2)]),
        ("x,y\n1,2\n".encode("utf-16"), {"encoding": "utf-16"}, [(1, 2)]),
    ],
)
def test_what_the_file_or_an_option_settles(bench, content, options, expected):
    fed = bench.feed(content, **options)
    assert (fed.exit_status, bench.digest(fed.stream)) == (0, pairs(*expected))


def test_a_doubt_is_settled_by_a_record_far_ahead(bench, block_size):
    block_size(2**16)
    fed = bench.feed("t;x;y\n" + "01/02/2020;1.234;1\n" * 20_000 + "13/02/2020;1,5;2\n", model=TIMED)
    events = [{"t": "2020-02-01", "x": 1234, "y": 1}] * 20_000 + [{"t": "2020-02-13", "x": 1.5, "y": 2}]
    assert bench.digest(fed.stream) == digest_of(events, **TIMED)


def test_a_header_that_reads_as_a_record_is_not_dropped(bench):
    fed = bench.feed("y\ny\nn\ny\n", model={"family": "beta", "formula": "y"})
    assert bench.db.posterior(fed.stream).posteriors[0].a == 3


def test_keys_are_text_whatever_their_source(bench):
    stream = bench.stream("y", "beta", by="k")
    keys = [7, 7.0, "007", 2**63 + 1, True, " cafe\u0301 ", "NA"]
    bench.db.feed(stream, bench.file("".join(json.dumps({"k": key, "y": 1}) + "\n" for key in keys), "a.jsonl"))
    bench.db.feed(stream, bench.file("k,y\n7,t\nTRUE,n\ncafé,1\n,1\n"))
    counts = {entry.key["k"]: entry.n for entry in bench.db.posterior(stream).posteriors}
    assert counts == {"7": 3, "007": 1, "9223372036854775809": 1, "true": 2, "café": 2, "NA": 1}


def test_sparse_and_nested_fields_serve_models_now_and_later(bench):
    records = [{"x": n, "y": n % 5, f"Rare{n}": n, "User": {"Land": "ab"[n % 2]}} for n in range(1500)]
    flat = [record | {"user.land": record["User"]["Land"], "rare1400": record.get("Rare1400")} for record in records]
    text, by_land = "\n".join(map(json.dumps, records)), digest_of(flat, by="user.land")
    for events in (text, pl.DataFrame([{name: record[name] for name in ("x", "y", "User")} for record in records])):
        assert bench.digest(bench.feed(events, "a.jsonl", {"by": "user.land"}).stream) == by_land
    stream = bench.feed(text, "a.jsonl").stream
    bench.db.create("nested", "regression", "y ~ x", by="user.land", stream=stream)
    bench.db.create("sparse", "regression", "y ~ rare1400", stream=stream)
    assert bench.digest(stream, "nested") == by_land
    assert bench.digest(stream, "sparse") == digest_of(flat, "y ~ rare1400")


def test_a_later_model_does_not_fill_a_column_from_its_namesake(bench):
    stream = bench.feed("x,y,t,T\n1,2,3,4\n5,6,7,\n").stream
    bench.db.create("later", "regression", "y ~ T", stream=stream)
    assert bench.digest(stream, "later") == digest_of([{"T": 4, "y": 2}], "y ~ T")


@pytest.mark.parametrize("past", [0, 1])
def test_each_limit_from_both_sides(bench, block_size, past):
    block_size(2**18)
    start, deep = '{"x":1,"y":2,"k":"a","z":', "[" * (31 + past) + "]" * (31 + past)
    lines = [
        start + '"' + "z" * (2**20 + past - len(start) - 3) + '"}',
        start + deep + "}",
        json.dumps({"x": 1, "y": 2, "k": "é" * 512 + "k" * past}),
    ]
    fed = bench.feed("\n".join([*lines, start + "1}"]), "a.jsonl", {"by": "k"})
    assert (fed.accepted, fed.rejected) == (4 - 3 * past, 3 * past)
    for (_, reason, _), limit in zip(bench.rejects(fed), ["1,048,576", "32 levels", "1,024"] * past, strict=True):
        assert limit in reason
    fed = bench.feed(f"x,y,z\n1,2,{'z' * (2**20 + past - 4)}\n{1e60 * (1 + past)},2,z\n")
    assert (fed.rejected, fed.skipped[fed.stream]) == (past, past)


@pytest.mark.parametrize("name", ["a.csv.gz", "a.csv.zst", "a.parquet"])
@pytest.mark.parametrize("harm", [lambda data: data[:-9], lambda data: data[:4] + bytes(60) + data[64:]])
def test_a_cut_off_or_damaged_container_stores_nothing(bench, name, harm):
    frame, path = pl.DataFrame({"x": range(3000), "y": 1}), bench.folder / name
    with xopen(path, "wb", threads=0) as file:
        file.write(frame.write_csv().encode()) if "csv" in name else frame.write_parquet(file)
    with pytest.raises(InputError, match=name):
        bench.feed(harm(path.read_bytes()), name)
    assert bench.db.status().streams[0].position == 0


def test_predictions_read_their_input_as_feeds_do(bench):
    stream = bench.feed("x,y\n1,2\n2,4\n3,7\n").stream
    found = bench.db.predict(stream, bench.file("Points\n\n X ;note\n1,5;a\n2;b\n", "points.txt")).predictions
    assert found == [bench.db.predict(stream, {"x": x}).predictions[0] for x in (1.5, 2)]


def test_a_preview_shows_the_reading_and_stores_nothing(bench):
    stream, path = bench.stream(**TIMED), bench.file("Title\nT;X;y;z\n13.01.2020;1,5;;a\n14.01.2020;oops;1;b\n")
    shown = bench.db.preview(stream, path)
    assert (shown.separator, shown.header_line, shown.decimal, shown.time_format) == (";", 2, ",", "day-first")
    assert (shown.rows, shown.unread) == ([{"x": "1.5", "y": None, "t": "2020-01-13T00:00:00+00:00"}], ["z"])
    assert [(reject.line, reject.reason) for reject in shown.rejects] == [(4, "x is not a number")]
    assert bench.db.feed(stream, path).read == shown.read == 2


def numbers_of(body):
    types = {"x": "number"}
    parts = body.parts(ReadRequest(Options(), lambda: types, None))
    return [x for part in parts for (x,) in RecordValidator("a").admit(part.parse(types), types).events.typed.rows()]


def test_a_body_is_sniffed_unless_its_lines_are_separate():
    types = {"x": "number"}
    lines = b'{"x": "1,5"}\n{"x": "2,5"}\n{"x": "1.234"}\n'
    assert numbers_of(Body("a", gzip.compress(lines))) == [1.5, 2.5, 1234]
    assert RecordValidator("a").admit(IndependentLines("a").records(lines, types), types).events.typed.rows() == [
        (1.234,)
    ]


def test_a_body_is_limited_as_it_is_when_unpacked(monkeypatch):
    monkeypatch.setenv("STREAMLEARN_MAX_BODY_BYTES", "4000")
    assert len(numbers_of(Body("a", gzip.compress(b"x\n" + b"1\n" * 1999)))) == 1999
    pl.DataFrame({"x": [1.0] * 501}).write_ipc(arrow := io.BytesIO(), compression="zstd")
    for data in (gzip.compress(b"x\n" + b"1\n" * 2000), arrow.getvalue()):
        with pytest.raises(LimitError, match="4,000 bytes"):
            numbers_of(Body("a", data))


@pytest.mark.parametrize(
    ("name", "start", "end"), [("a.csv.gz", b'x,y\n1,"', b"\n1,2\n"), ("a.jsonl.gz", b"[", b'\n{"x":1,"y":2}')]
)
def test_an_endless_line_is_one_reject_in_bounded_memory(bench, name, start, end):
    data = gzip.compress(start) + gzip.compress(b"z" * 2**22) * 64 + gzip.compress(end)
    bench.feed('x,y\n1,"2"\n')  # Loads the kernels
    tracemalloc.start()
    try:
        fed = bench.feed(data, name)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (fed.accepted, fed.rejected) == (1, 1)
    assert peak < 2**26


@pytest.mark.parametrize("form", ["csv", "ndjson", "json", "parquet"])
def test_a_body_is_freed_without_the_garbage_collector(form):
    buffer = io.BytesIO()
    getattr(pl.DataFrame({"x": [1.5, 2.5], "y": [3, 4]}), f"write_{form}")(buffer)
    body, types = buffer.getvalue(), {"x": "number", "y": "number"}
    references = sys.getrefcount(body)
    gc.disable()
    try:
        parts = Body("the request", body).parts(ReadRequest(Options(), lambda: types, None))
        assert sum(len(part.parse(types).frame) for part in parts) == 2
        assert sys.getrefcount(body) == references
    finally:
        gc.enable()
