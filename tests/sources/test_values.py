"""Numbers as reports write them, nested data and partition folders, by every way in."""

import io
import json
import random
import re
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta
from decimal import Decimal
from threading import Event

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import streamlearn
from streamlearn import Model
from streamlearn.errors import InputError, SpecError
from streamlearn.model import values
from streamlearn.model.conventions import Conventions
from streamlearn.model.values import as_number, convert
from tests.program import Program, wait_until
from tests.server.daemon import Daemon
from tests.sources.test_paths import outcome, outcomes

KINDS = {"csv": "text/csv", "jsonl": "application/x-ndjson", "parquet": "application/vnd.apache.arrow.stream"}
NEVER = 2**63 - 1


def parquet(columns, **options):
    buffer = io.BytesIO()
    pq.write_table(pa.table(columns), buffer, **options)
    return buffer.getvalue()


def arrow(table):
    buffer = io.BytesIO()
    with pa.ipc.new_stream(buffer, table.schema) as writer:
        writer.write_table(table)
    return buffer.getvalue()


def lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def learned(db, name):
    """Return the count and the mean of each key."""
    found = db.posterior(name).posteriors
    return {tuple(each.key.values()): (each.n, pytest.approx(each.mean_ml)) for each in found}


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    folder = tmp_path_factory.mktemp("values")
    with Daemon(Program(str(folder / "served.db"), folder)) as started, streamlearn.open(started.location) as db:
        yield started, db


@pytest.fixture(params=["feed", "backfill", "http"])
def learn(request, bench):
    """Give a file to a new `gaussian` model, and return the number of rejects, the count and the mean."""

    def run(content, suffix, formula, **options):
        db, name = bench.db, f"s{random.getrandbits(48)}"
        if request.param == "http":
            served, db = request.getfixturevalue("daemon")
        db.create(name, "gaussian", formula, **options)
        if request.param == "http":
            if suffix == "parquet":  # The daemon takes a table as Arrow.
                content = arrow(pq.read_table(io.BytesIO(content)))
            answer = served.post(content, KINDS[suffix], stream=name).json()
            if "detail" in answer:
                raise InputError(answer["detail"])
            rejected = answer["rejected"]
        else:
            rejected = getattr(db, request.param)(name, bench.file(content, f"{name}.{suffix}")).rejected
        return rejected, *learned(db, name)[()]

    return run


QUANTITIES = {
    "5%": 0.05, "1.1 %": 0.011, "-0.7%": -0.007, "+12.5%": 0.125, "%5": 0.05, "\uff15\uff05": 0.05,
    "(3.3%)": -0.033, "(3.3)%": -0.033,
    "$2.50": 2.5, "US$2.50": 2.5, "$.50": 0.5, "-$1,200.75": -1200.75, "$-3": -3, "−€3": -3, "3 €": 3, "3\u00a0zł": 3,
    "EUR 12": 12, "12.5 USD": 12.5, "$5 CAD": 5, "Rs.100": 100, "₹1,00,000": 100_000, "CHF 1'200.50": 1200.5,
    "(1,200.50)": -1200.5, "($4.00)": -4, " $ (4.00) ": -4, "4.50-": -4.5, " $ -   ": 0,
    "0:13:29": 809, "25:00:00": 90_000, "-0:00:01.5": -1.5, "1 day, 0:00:02": 86_402, "-1 days +23:59:59": -1,
    "13m 29s": 809, "1h 5m": 3900, "45s": 45, "PT1M30.5S": 90.5, "-": None, " --": None, "—": None,
}  # fmt: skip


@pytest.mark.parametrize(("text", "number"), QUANTITIES.items())
def test_a_number_is_read_as_a_report_writes_it(text, number):
    assert as_number(text, Conventions(".")) == number
    assert convert(pl.Series([text] * 40), "number", Conventions("."))[0].to_list() == [number] * 40


@pytest.mark.parametrize(
    "text",
    [
        "5%%",
        "$5%",
        "$5€",
        "--5",
        "(-5)",
        "(5",
        "SKU 5",
        "5 kg",
        "5m",
        "13:29",
        "1:60:00",
        "< 10%",
        "$",
        "$1e3",
        "USD.5",
    ],
)
def test_what_only_resembles_such_a_number_is_none(text):
    assert outcomes([text] * 40, "number", Conventions(".")) == [("None", True)] * 40


@pytest.mark.parametrize("text", QUANTITIES)
def test_the_first_rules_know_no_such_number(text):
    assert outcomes([text] * 40, "number", Conventions(".", rules=1)) == [("None", True)] * 40


@pytest.mark.parametrize("decimal", [None, ".", ",", ".,"])
def test_a_column_of_such_numbers_reads_as_its_values_do(decimal):
    draw, conventions = random.Random(3), Conventions(decimal)
    pieces = [*"0123456789", *".,-+()%$€ :", "000", "USD", "Rs.", ":30", ":59", "h", "m", "s", "−", "é"]
    texts = ["".join(draw.choices(pieces, k=draw.randrange(1, 6))) for _ in range(6000)]
    assert outcomes(texts, "number", conventions) == [outcome("number", text, conventions) for text in texts]


@pytest.mark.parametrize("form", ["{0}.5%", "(US${0:,}.25)", "{0} €", "{0}:07:09", "{0}m 3s"])
def test_a_column_of_such_numbers_is_not_read_one_value_at_a_time(form, monkeypatch):
    texts = [form.format(number) for number in range(2000)]
    expected = [as_number(text, Conventions(".")) for text in texts]
    monkeypatch.delitem(values.READERS, "number")
    assert convert(pl.Series(texts), "number", Conventions("."))[0].to_list() == expected


REPORT = "Week,Rate,Spend,Bid,Visit\n1,2.00%,CA$10.00,0.5,0:01:00\n2,4%,(CA$2.00), --,0:02:00\n3,9%,CA$1.00,1.5,-\n"


@pytest.mark.parametrize(("field", "n", "mean"), [("Rate", 3, 0.05), ("Spend", 3, 3), ("Bid", 2, 1), ("Visit", 2, 90)])
def test_a_report_is_learned_without_a_reject(learn, field, n, mean):
    assert learn(REPORT, "csv", field) == (0, n, mean)


def test_amounts_settle_the_decimal_mark(learn):
    assert learn("shop;sum\na;1.200 €\nb;0,50 €\n", "csv", "sum") == (0, 2, 600.25)
    with pytest.raises(InputError, match=r"'\$1,200' is ambiguous"):
        learn('shop,sum\na,"$1,200"\nb,$5\n', "csv", "sum")


def test_a_dash_in_a_log_is_missing(learn):
    log = lines({"took": took} for took in ["0.5", "-", "1.5", "0.1, 0.2"])
    assert learn(log, "jsonl", "took") == (1, 2, 1)


def test_a_dash_stays_text_as_a_key(bench):
    fed = bench.feed("k,x\n-,1\n--,2\n", model={"family": "gaussian", "formula": "x", "by": "k"})
    assert learned(bench.db, fed.stream) == {("-",): (1, 1), ("--",): (1, 2)}


def test_a_model_in_memory_reads_such_numbers():
    texts = ["5%", "--", "0:00:01", "($0.75)"]
    one_by_one, at_once, typed = (Model("gaussian", "x") for _ in range(3))
    for text in texts:
        one_by_one.learn_one({"x": text})
    at_once.learn_many(pl.DataFrame({"x": texts}))
    typed.learn_many([{"x": x} for x in (0.05, None, timedelta(seconds=1), -0.75)])
    assert one_by_one.digest == at_once.digest == typed.digest


def test_a_model_in_memory_keeps_to_one_currency():
    model, mixed = Model("gaussian", "x"), [{"x": "€1"}, {"x": "£2"}]
    for events in (mixed, pl.DataFrame(mixed)):
        with pytest.raises(InputError, match="both EUR and GBP"):
            model.learn_many(events)
    model.learn_one({"x": "$1"})
    for learn_euros, events in [(model.learn_one, mixed[0]), (model.learn_many, mixed[:1])]:
        with pytest.raises(InputError, match="both USD and EUR"):
            learn_euros(events)
    assert model.posterior().n == 1


def test_a_model_in_memory_skips_a_struct_of_nulls():
    model = Model("gaussian", "s.v")
    model.learn_many(pa.table({"s": pa.array([{"v": None}] * 3, pa.struct({"v": pa.int32()}))}))
    assert sum(model.skipped.values()) == 3


def test_typed_durations_are_seconds(learn):
    assert learn(parquet({"d": [timedelta(seconds=1.5), None, timedelta(days=1)]}), "parquet", "d") == (0, 2, 43200.75)


def test_two_currencies_in_one_field_are_ambiguous(learn):
    with pytest.raises(InputError, match="price is ambiguous, as it holds amounts in both USD and EUR"):
        learn("price\n$2\n€3\n$4\n", "csv", "price")
    assert learn("price,fee\n$2,€1\n4 USD,£1\n6,€1\n", "csv", "price") == (0, 3, 4)


def test_a_later_currency_is_rejected_even_after_the_file_has_grown(bench):
    fed = bench.feed("x\n$2\n", model={"family": "gaussian", "formula": "x"})
    again = bench.db.feed(fed.stream, bench.file("x\n$2\n€3\n$4\n"))
    assert bench.rejects(again) == [(3, "x is in EUR, but its source began in USD", "€3")]
    assert learned(bench.db, fed.stream) == {(): (2, 3)}


def test_a_late_model_reads_stored_amounts_unless_they_are_in_two_currencies(bench):
    fed = bench.feed("x,a,b\n1,$2,$2\n2,$4,£4\n", model={"family": "gaussian", "formula": "x"})
    bench.db.create("a", "gaussian", "a", stream=fed.stream)
    assert learned(bench.db, "a") == {(): (2, 3)}
    with pytest.raises(SpecError, match="both GBP and USD"):
        bench.db.create("b", "gaussian", "b", stream=fed.stream)


def refusal(bench, content, family, formula, **options):
    bench.db.create("m", family, formula, **options)
    with pytest.raises(InputError) as refused:
        bench.db.feed("m", bench.file(content))
    return str(refused.value)


COLOURS = "y,shirt colour\n1,red\n2,blue\n3,red\n"


def test_the_advice_for_a_predictor_that_is_a_category_works(bench):
    advice = re.search(r"the formula '(.*)' if", refusal(bench, COLOURS, "regression", "y ~ `shirt colour`"))[1]
    bench.db.drop("m")
    bench.db.create("m", "regression", advice)
    assert bench.db.feed("m", bench.file(COLOURS)).accepted == 3


def test_the_advice_for_an_outcome_that_is_a_category_works(bench):
    family = re.search(r"with the (\w+) family", refusal(bench, COLOURS, "gaussian", "`shirt colour`"))[1]
    bench.db.drop("m")
    bench.db.create("m", family, "`shirt colour`")
    assert bench.db.feed("m", bench.file(COLOURS)).accepted == 3


@pytest.mark.parametrize(
    ("content", "model", "advice", "options"),
    [
        ("x\n?\n?\n?\n?\n1\n", {}, "--missing", {"missing": "?"}),
        ('x,k\n"$1,200",a\n', {}, "--decimal .", {"decimal": "."}),
        ("x;k\n1.200 €;a\n", {}, "--decimal ,", {"decimal": ","}),
        ("x,t\n1,01/02/2024\n", {"time": "t"}, "--time-format day-first", {"time_format": "day-first"}),
        ("x,t\n1,20240131\n", {"time": "t"}, "--time-format %Y%m%d", {"time_format": "%Y%m%d"}),
        ("x,t\n1,1851\n", {"time": "t"}, "--time-format years", {"time_format": "years"}),
        ("x,t\n1,45322\n", {"time": "t"}, "or else seconds", {"time_format": "seconds"}),
        ("x,t\n" + "1,31/01/24\n" * 3, {"time": "t"}, "--time-format", {"time_format": "%d/%m/%y"}),
        (
            "x,t\n" + "1,2021-10-31 02:30\n" * 3,
            {"time": "t", "given": "CET"},
            "--timezone",
            {"timezone": "+02"},
        ),
        ("x,k\n1,é\n".encode("latin-1"), {}, "--encoding latin-1", {"encoding": "latin-1"}),
    ],
)
def test_the_option_that_a_refusal_names_gets_the_file_read(bench, content, model, advice, options):
    stream, file = bench.stream("x", "gaussian", time=model.get("time")), bench.file(content)
    with pytest.raises(InputError, match=re.escape(advice)):
        bench.db.feed(stream, file, timezone=model.get("given"))
    fed = bench.db.feed(stream, file, **options)
    assert (fed.accepted > 0, fed.rejected) == (True, 0)


def parameter(key, **value):
    return {"key": key, "value": {"string_value": None, "int_value": None, "double_value": None} | value}


VISITS = [
    {"params": [parameter("page", string_value="/"), parameter("engaged", string_value="1")]},
    {"params": [parameter("engaged", int_value=0), parameter("took", double_value=0.5)]},
    {"params": [parameter("Engaged", int_value=2)]},
    {"params": [parameter("engaged")]},
    {"params": []},
    {"params": None},
]


@pytest.mark.parametrize("suffix", ["jsonl", "parquet"])
def test_a_list_of_keys_and_values_is_read_like_an_object(learn, suffix):
    content = lines(VISITS) if suffix == "jsonl" else parquet(pa.Table.from_pylist(VISITS))
    assert learn(content, suffix, "params.engaged") == (0, 3, 1)
    assert learn(content, suffix, "params.engaged.int_value") == (0, 2, 1)


def test_maps_and_lists_of_names_are_read_so_too_but_a_repeated_key_has_no_value(learn):
    table = {"m": pa.array([[("a", 1), ("b", 9)], [("a", 3)], None], pa.map_(pa.string(), pa.int64()))}
    assert learn(parquet(table), "parquet", "m.a") == (0, 2, 2)
    tags = [[{"name": "a", "value": "4"}], [{"name": "a", "value": 1}, {"name": "a", "value": 2}]]
    assert learn(lines({"tags": each} for each in tags), "jsonl", "tags.a") == (1, 1, 4)


def test_lists_of_keys_and_values_give_one_digest_in_every_form(bench):
    models = [Model("gaussian", "params.engaged") for _ in range(2)]
    models[0].learn_many(VISITS)
    models[1].learn_many(pa.Table.from_pylist(VISITS))
    stream = bench.stream("params.took", "gaussian")
    bench.db.feed(stream, VISITS)
    bench.db.create("late", "gaussian", "params.engaged", stream=stream)
    assert models[0].digest == models[1].digest == bench.digest(stream, "late")


def test_int96_times_keep_their_year(bench):
    times = pa.array([datetime(2025, 3, 1), datetime(9999, 12, 31)], pa.timestamp("us"))
    file = bench.file(parquet({"x": [1, 2], "at": times}, use_deprecated_int96_timestamps=True), "a.parquet")
    for way in (bench.db.feed, bench.db.backfill):
        stream = bench.stream("x", "gaussian", by="at")
        way(stream, file)
        assert learned(bench.db, stream) == {("2025-03-01",): (1, 1), ("9999-12-31",): (1, 2)}


def test_a_struct_of_nulls_has_missing_values(bench):
    file = bench.file(parquet({"s": pa.array([{"v": None}] * 3, pa.struct({"v": pa.int32()}))}), "a.parquet")
    for way in (bench.db.feed, bench.db.backfill):
        stream = bench.stream("s.v", "gaussian")
        assert (way(stream, file).accepted, bench.db.posterior(stream).posteriors[0].n) == (3, 0)
    with pytest.raises(InputError, match=r"has no field 's\.w'"):
        bench.db.feed(bench.stream("s.w", "gaussian"), file)


UNUSUAL = {
    "time": pa.array([0, NEVER], pa.timestamp("us", "UTC")),
    "year": pa.array([0, 1_740_819_600 * 10**9], pa.timestamp("us")),
    "date": pa.array([0, 2**31 - 1], pa.date32()),
    "span": pa.array([0, NEVER], pa.duration("ms")),
    "wide": pa.array([None, Decimal(10**60)], pa.decimal256(76, 0)),
    "zone": pa.array([0, 1], pa.timestamp("ms", "+05:30")),
}


def unusual_table():
    columns = UNUSUAL | {f"{name}s": pa.ListArray.from_arrays([0, 0, 2], column) for name, column in UNUSUAL.items()}
    times = [UNUSUAL["time"], UNUSUAL["year"], pa.array([1.0, 2.0])]
    return pa.table(columns | {"s": pa.StructArray.from_arrays(times, ["at", "since", "v"])})


def test_values_out_of_range_cost_nothing_where_no_model_reads_them(learn):
    assert learn(parquet(unusual_table()), "parquet", "s.v") == (0, 2, 1.5)


def test_values_out_of_range_are_kept_but_are_no_times(bench):
    fed = bench.feed(unusual_table(), model={"family": "gaussian", "formula": "s.v"})
    bench.db.export(fed.stream, bench.folder / "out.jsonl")
    last = json.loads((bench.folder / "out.jsonl").read_text().splitlines()[1])
    assert (last["time"], last["wide"]) == (f"{NEVER} us", str(10**60))
    bench.db.create("timed", "gaussian", "s.v", time="s.at", stream=fed.stream)
    assert learned(bench.db, "timed") == {(): (1, 1)}
    assert bench.db.replay(fed.stream).exit_status == 0
    Model("gaussian", "s.v").learn_many(unusual_table())


def partitioned(bench, contents, suffix):
    files = []
    for folder, content in contents.items():
        (bench.folder / "lake" / folder).mkdir(parents=True)
        files.append(bench.file(content, f"lake/{folder}/part-0.{suffix}"))
    return files


@pytest.mark.parametrize("rows", [2, 2000])
@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
@pytest.mark.parametrize("way", ["feed", "backfill"])
def test_partition_folders_give_their_fields_and_equal_files_count_in_each(bench, way, suffix, rows):
    frame = pl.DataFrame({"x": [number + 0.5 for number in range(rows)]})
    content = {"csv": frame.write_csv(), "jsonl": frame.write_ndjson(), "parquet": parquet(frame.to_arrow())}[suffix]
    folders = ["day=2027-01-01/city=S%C3%A3o Paulo", "day=2027-01-02/city=S%C3%A3o Paulo", "day=2027-01-02/city=Oslo"]
    files = partitioned(bench, dict.fromkeys(folders, content), suffix)
    stream = bench.stream("x", "gaussian", by=["day", "city"])
    assert getattr(bench.db, way)(stream, *files).accepted == 3 * rows
    keys = [("2027-01-01", "São Paulo"), ("2027-01-02", "São Paulo"), ("2027-01-02", "Oslo")]
    assert learned(bench.db, stream) == dict.fromkeys(keys, (rows, rows / 2))
    assert bench.db.feed(stream, *files).accepted == bench.db.backfill(stream, bench.folder / "lake").accepted == 0


@pytest.mark.parametrize("rows", [2, 2000])
def test_followed_files_count_in_each_partition_too(bench, rows):
    content = lines({"x": number + 0.5} for number in range(rows))
    partitioned(bench, {"day=1": content, "day=2": content}, "jsonl")
    stream, stop = bench.stream("x", "gaussian", by="day"), Event()
    with ThreadPoolExecutor(1) as thread:
        thread.submit(bench.db.feed, stream, str(bench.folder / "lake/*/*.jsonl"), follow=True, stop=stop)
        try:
            wait_until(lambda: bench.db.status(stream).streams[0].position == 2 * rows)
        finally:
            stop.set()
    assert learned(bench.db, stream) == {("1",): (rows, rows / 2), ("2",): (rows, rows / 2)}


def test_rows_are_repeated_only_within_their_partition(bench):
    frame = pl.DataFrame({"x": [number + 0.5 for number in range(30)]})
    (file,) = partitioned(bench, {"day=2027-01-01": frame.write_csv()}, "csv")
    stream = bench.stream("x", "gaussian")
    bench.db.feed(stream, file)
    flat = bench.file(frame.with_columns(day=pl.lit("2027-01-01")).write_ndjson(), "flat.jsonl")
    for repeat in (bench.file(frame.reverse().write_csv(), "lake/day=2027-01-01/part-1.csv"), flat):
        with pytest.raises(InputError, match="repeats rows"):
            bench.db.feed(stream, repeat)


def test_a_partition_yields_to_the_file_and_stays_with_rejects_and_moved_backfills(bench):
    contents = {"k=a": "x,K\n1,own\n2,\n?,\n", "k=__HIVE_DEFAULT_PARTITION__": "x\n7\n"}
    files = partitioned(bench, contents, "csv")
    fed, filled = bench.stream("x", "gaussian", by="k"), bench.stream("x", "gaussian")
    bench.db.feed(fed, *files)
    assert learned(bench.db, fed) == {("own",): (1, 1), ("a",): (1, 2)}
    bench.db.backfill(filled, files[0])
    bench.db.create("late", "gaussian", "x", by="k", stream=filled)
    bench.db.backfill(filled, files[0].rename(bench.folder / "moved.csv"))
    assert learned(bench.db, "late") == learned(bench.db, fed)


def test_first_records_of_which_none_is_sound_are_refused(learn):
    with pytest.raises(InputError, match="None of the first records"):
        learn("{x: 1}\n{x: 2}\n", "jsonl", "x")


def test_one_bad_event_on_a_running_stream_is_only_rejected(bench):
    stream = bench.stream("x", "gaussian")
    bench.db.feed(stream, {"x": 1})
    assert bench.db.feed(stream, ["x"]).rejected == 1


@pytest.mark.parametrize("way", ["feed", "backfill"])
def test_a_source_in_another_currency_than_its_stream_is_refused(bench, way):
    stream, give = bench.stream("x", "gaussian"), getattr(bench.db, way)
    give(stream, bench.file("x\n$2\n", "first.csv"))
    with pytest.raises(InputError, match="x are in EUR, and those of 's0' are in USD"):
        give(stream, bench.file("x\n€3\n", "second.csv"))
    with pytest.raises(InputError, match="x are in GBP"):
        bench.db.feed(stream, {"x": "£3"})
    bench.db.feed(stream, {"x": "4 USD"})
    assert learned(bench.db, stream) == {(): (2, 3)}


def test_a_spelling_of_missing_holds_inside_nested_fields(bench):
    records = [{"s": {"v": value}} for value in (1, -200, 3)]
    fed = bench.feed(records, model={"family": "gaussian", "formula": "s.v"}, missing=-200)
    assert learned(bench.db, fed.stream) == {(): (2, 2)}


def test_the_advice_for_too_many_levels_works(bench, monkeypatch):
    monkeypatch.setenv("STREAMLEARN_MAX_COLUMNS", "20")
    content = "y,x,user id\n" + "".join(f"1,2,u{number}\n" for number in range(30))
    field = re.search(r"--by '(.*)' in place", refusal(bench, content, "regression", "y ~ x + C(`user id`)"))[1]
    bench.db.drop("m")
    bench.db.create("m", "regression", "y ~ x", by=field)
    assert bench.db.feed("m", bench.file(content)).accepted == 30


def test_an_object_of_nulls_has_missing_values(bench):
    fed = bench.feed(lines([{"s": {"v": None}}] * 3), "a.jsonl", model={"family": "gaussian", "formula": "s.v"})
    assert (fed.accepted, fed.skipped) == (3, {fed.stream: 3})


def test_lists_of_keys_and_values_are_read_from_pandas(bench):
    frame = pa.Table.from_pylist(VISITS).to_pandas()
    fed = bench.feed(frame, model={"family": "gaussian", "formula": "params.engaged"})
    assert learned(bench.db, fed.stream) == {(): (3, 1)}
