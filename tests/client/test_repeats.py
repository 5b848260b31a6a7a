"""The same rows exported again are refused, and rows that are merely alike count: in process and through a daemon."""

import json
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from streamlearn.errors import InputError

REFUSED = r"(repeats rows that 's' has already counted|is an export of 's' itself).* --id.* --again"


def orders(count, first=0):
    """Rows with a value of each kind."""
    random, numbers = np.random.default_rng(first), range(first, first + count)
    return pl.DataFrame(
        {
            "at": [datetime(2024, 1, 1, tzinfo=UTC) + timedelta(seconds=61 * number + 1) for number in numbers],
            "shop": random.choice(["Zürich", "Oslo", "7"], count),
            "price": np.round(random.uniform(1, 90, count), 2),
            "units": random.integers(5, size=count),
            "won": random.random(count) < 0.3,
            "note": [f"order {number} " + "x" * (number % 60) if number % 3 else None for number in numbers],
        }
    )


def colours(count, seed, levels=2, rate=0.5):
    random = np.random.default_rng(seed)
    return pl.DataFrame(
        {"shop": [f"c{n}" for n in random.integers(levels, size=count)], "won": random.random(count) < rate}
    )


def csv(frame, name, **options):
    frame.write_csv(name, **options)
    return name


def parquet(frame, name):
    frame.write_parquet(name)
    return name


def jsonl(frame, name):
    frame.write_ndjson(name)
    return name


def position(db):
    return db.status("s").streams[0].position


def assert_refused(db, name):
    before = position(db)
    with pytest.raises(InputError, match=REFUSED) as dry:
        db.preview("s", name)
    with pytest.raises(InputError, match=REFUSED) as real:
        db.feed("s", name)
    assert (str(dry.value), position(db)) == (str(real.value), before)


@pytest.fixture(autouse=True)
def model(request, in_own_folder):
    db = request.getfixturevalue("db" if "db" in request.fixturenames else "local")
    db.create("m", "beta", "won", by="shop", stream="s")


AGAIN = {
    "newest first": lambda rows: csv(rows.reverse(), "b.csv"),
    "CRLF": lambda rows: csv(rows, "b.csv", line_terminator="\r\n"),
    "Parquet": lambda rows: parquet(rows, "b.parquet"),
    "float32": lambda rows: parquet(rows.cast({"price": pl.Float32, "units": pl.Float64}), "b.parquet"),
    "JSON Lines": lambda rows: jsonl(rows, "b.jsonl"),
    "other columns first": lambda rows: csv(rows.select(rows.columns[::-1]).rename(str.upper), "b.csv"),
    "shuffled among more": lambda rows: csv(
        rows.vstack(orders(900, 9000)).sample(fraction=1, shuffle=True, seed=1), "b.csv"
    ),
    "its last rows and more": lambda rows: csv(rows.tail(3).vstack(orders(900, 9000)), "b.csv"),
    "German": lambda rows: csv(rows, "b.csv", separator=";", decimal_comma=True, datetime_format="%Y/%m/%d %H:%M:%S"),
    "Unix times and yes": lambda rows: csv(
        rows.with_columns(pl.col("at").dt.epoch("ms"), pl.col("won").replace_strict({True: "Yes", False: "No"})),
        "b.csv",
    ),
}


@pytest.mark.parametrize("count", [5, 3000])
@pytest.mark.parametrize("form", AGAIN)
def test_the_same_rows_in_another_form_are_refused(db, form, count):
    db.feed("s", csv(orders(count), "a.csv"))
    assert_refused(db, name := AGAIN[form](orders(count)))
    assert db.feed("s", name, again=True).accepted in (count, count + 900, 903)


def test_a_part_or_an_edited_copy_is_refused(db):
    db.feed("s", csv(rows := orders(3000), "a.csv"))
    edited = rows.with_columns(pl.col("units") + (pl.int_range(3000) % 20 == 0))
    for number, other in enumerate([rows.slice(1000, 300), rows.filter(shop="Oslo"), edited]):
        assert_refused(db, parquet(other, f"{number}.parquet"))


def test_two_files_of_one_command_are_compared(db):
    with pytest.raises(InputError, match=f"b.parquet {REFUSED}"):
        db.feed("s", csv(orders(50), "a.csv"), csv(orders(50, 50), "c.csv"), parquet(orders(50), "b.parquet"))
    assert position(db) == 100


def test_the_models_may_change_between_the_two_feeds(db):
    db.feed("s", csv(orders(200), "a.csv"))
    db.create("line", "regression", "price ~ units + C(won)", time="at", by="note", stream="s")
    db.drop("m")
    assert_refused(db, csv(orders(200).reverse(), "b.csv"))
    db.feed("s", csv(orders(200, 200), "c.csv"))
    db.create("m", "categorical", "units", stream="s")
    db.drop("line")
    assert_refused(db, jsonl(orders(200, 200), "d.jsonl"))


def test_nested_fields_are_known_in_json_and_in_parquet(db):
    rows = orders(100).select("shop", "won", order=pl.struct("price", "note", tags=pl.concat_list("units", "units")))
    with Path("a.jsonl").open("w") as file:
        file.writelines(json.dumps(row) + "\n" for row in rows.to_dicts())
    db.feed("s", "a.jsonl")
    db.create("price", "gaussian", "order.price", stream="s")
    assert_refused(db, parquet(rows, "b.parquet"))


@pytest.mark.parametrize("suffix", ["csv", "tsv", "jsonl", "parquet", "csv.gz"])
@pytest.mark.parametrize(
    "rows", [orders(300), colours(6, 1), colours(500, 1, rate=0.01)], ids=["orders", "few", "rare"]
)
def test_a_stream_refuses_its_own_export_however_its_events_came(db, rows, suffix):
    db.feed("s", rows.head(2).to_dicts())
    db.feed("s", rows.slice(2))
    db.retract("s", 2)
    db.export("s", name := f"own.{suffix}")
    assert_refused(db, name)
    db.create("other", "beta", "won", by="shop")
    db.feed("other", colours(600, 2))
    assert db.feed("other", name).accepted == len(rows) - 1


def test_an_export_is_known_without_the_conventions_of_its_source(db):
    db.create("price", "gaussian", "price", stream="s")
    rows = orders(40).with_columns(weight=pl.col("price") / 8)
    options = {"separator": ";", "decimal_comma": True, "datetime_format": "%d.%m.%Y %H:%M:%S"}
    db.feed("s", csv(rows, "a.csv", **options), time_format="day-first", timezone="Europe/Berlin")
    for name in "own.csv", "own.jsonl", "own.parquet":
        db.export("s", name)
        assert_refused(db, name)


def test_retracted_rows_may_be_fed_again(db):
    rows = orders(300)
    db.feed("s", csv(rows, "a.csv"))
    db.feed("s", csv(orders(300, 300), "b.csv"))
    db.retract("s", *range(1, 151))
    assert_refused(db, parquet(rows, "all.parquet"))
    assert db.feed("s", parquet(rows.head(150), "half.parquet")).accepted == 150
    assert_refused(db, jsonl(rows.head(150), "half.jsonl"))


def test_a_dropped_stream_takes_its_rows_along(db):
    db.feed("s", csv(orders(50), "a.csv"))
    db.drop("s", stream=True)
    db.create("m", "beta", "won", stream="s")
    assert db.feed("s", parquet(orders(50), "b.parquet")).accepted == 50


def test_a_stream_with_ids_drops_the_repeats_itself(local):
    local.create("ids", "beta", "won", id="at")
    local.feed("ids", csv(orders(50), "a.csv"))
    fed = local.feed("ids", parquet(orders(50).vstack(orders(7, 50)), "b.parquet"))
    assert (fed.accepted, fed.duplicates) == (7, 50)


@pytest.mark.parametrize(("levels", "rate"), [(1, 0.01), (2, 0.5), (10, 0.1), (150, 0.5), (2000, 0.1)])
def test_rows_that_are_merely_alike_count(local, levels, rate):
    sizes = [1000, 1000, 20, 300, 300, 5, 12, 4000, 40, 1000]
    names = [csv(colours(size, seed, levels, rate), f"{seed}.csv") for seed, size in enumerate(sizes)]
    names = [name for name, size in zip(names, sizes, strict=True) if levels > 1 or size >= 1000]  # Or a cursor's doubt
    assert local.feed("s", *names).accepted == sum(len(pl.read_csv(name)) for name in names)


@pytest.mark.parametrize("key", ["shop", "at"])
def test_the_same_keys_on_another_day_count(local, key):
    days = [colours(2000, day, 1, 0.05).with_columns(orders(2000)["at"].cast(pl.String).alias(key)) for day in range(4)]
    assert local.feed("s", *(parquet(rows, f"{day}.parquet") for day, rows in enumerate(days))).accepted == 8000


def test_plain_rows_are_known_by_their_order(db):
    db.feed("s", csv(rows := colours(400, 1), "a.csv"))
    assert_refused(db, csv(rows, "b.csv", line_terminator="\r\n"))
    assert_refused(db, parquet(colours(1000, 2).vstack(rows).reverse(), "c.parquet"))


def many(kind, count, seed):
    random = np.random.default_rng(seed)
    shops = pl.Series(random.integers({"plain": 3, "keys": 50_000, "distinct": 2**23}[kind], size=count))
    return pl.DataFrame({"shop": "s" + shops.cast(pl.String), "won": random.random(count) < 0.4}).with_columns(
        **({"x": random.integers(2**20, size=count)} if kind == "distinct" else {})
    )


@pytest.mark.parametrize("kind", ["plain", "keys", "distinct"])
def test_a_long_file_stops_before_its_repeated_rows_and_again_goes_on(local, kind):
    old, new = many(kind, 800_000, 1), many(kind, 900_000, 2)
    local.feed("s", parquet(old, "a.parquet"))
    both = parquet(old.slice(400_000, 300_000).vstack(new).reverse(), "b.parquet")
    for _ in range(2):
        with pytest.raises(InputError, match=REFUSED):
            local.feed("s", both)
        assert len(old) <= position(local) <= len(old) + len(new)
    local.feed("s", both, again=True)
    assert position(local) == 2_000_000
    assert local.feed("s", parquet(many(kind, 600_000, 3), "c.parquet")).accepted == 600_000


def test_a_file_that_grew_by_known_rows_is_refused_and_again_counts_only_these(db):
    db.feed("s", jsonl(orders(100), "all.jsonl"), jsonl(orders(20, 100), "day.jsonl"))
    jsonl(orders(100).vstack(orders(20, 100)), "all.jsonl")
    assert_refused(db, "all.jsonl")
    assert db.feed("s", "all.jsonl", again=True).accepted == 20


def test_the_first_of_many_files_is_still_known(local):
    local.feed("s", *(csv(orders(40, 40 * day), f"{day}.csv") for day in range(140)))
    for day in 0, 70, 139:
        assert_refused(local, parquet(orders(40, 40 * day), f"{day}.parquet"))


PUBLIC = {
    "bank.csv": (";", "age"),
    "bike_hour.csv": (",", "cnt"),
    "ccpp.csv": (",", "PE"),
    "cdnow.csv.gz": (",", "dollar_value"),
    "cookie_cats.csv.gz": (",", "sum_gamerounds"),
    "hillstrom.csv.gz": (",", "spend"),
    "open_bandit_men_uniform.csv.gz": (",", "click"),
    "upworthy.csv": (",", "clicks"),
    "winequality-red.csv": (";", "quality"),
}


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("name", PUBLIC)
def test_disjoint_parts_of_public_data_count_and_the_whole_is_then_refused(local, data, name, shuffle):
    separator, outcome = PUBLIC[name]
    rows = pl.read_csv(data / name, separator=separator, infer_schema_length=None, try_parse_dates=True)
    local.drop("s", stream=True)
    local.create("m", "gaussian", outcome, stream="s")
    order = rows.sample(fraction=1, shuffle=True, seed=1) if shuffle else rows
    cuts = [0, 5, 25, 225, len(rows) // 2, len(rows) - 30, len(rows)]
    parts = [csv(order[start:stop], f"{start}.csv") for start, stop in pairwise(cuts)]
    assert local.feed("s", *parts).accepted == len(rows)
    assert_refused(local, parquet(rows.reverse(), "all.parquet"))
    assert_refused(local, jsonl(order[25:225], "part.jsonl"))
