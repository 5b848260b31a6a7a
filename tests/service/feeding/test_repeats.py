"""Repeated rows across the ways in and the copies of a stream. tests/client/test_repeats.py has the forms of a file."""

import gzip
from datetime import time, timedelta
from decimal import Decimal

import polars as pl
import pytest

import streamlearn
from streamlearn.errors import InputError
from tests.client.test_repeats import REFUSED, assert_refused, colours, csv, jsonl, many, orders, parquet, position
from tests.formats import sample
from tests.program import ROOT, sqlite_only
from tests.server.daemon import Daemon
from tests.service.backfill.test_log import sql


@pytest.fixture(autouse=True)
def model(db, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    db.create("m", "beta", "won", by="shop", stream="s")


def assert_not_backfilled(db, *names, **options):
    before = position(db)
    with pytest.raises(InputError, match=f"{names[-1]} {REFUSED}"):
        db.backfill("s", *names, **options)
    assert position(db) == before


def test_the_command_line_refuses_rows_that_came_by_pipe_and_by_http(db, cli):
    cli.run("feed", "s", "-", input=orders(30).write_csv())
    with Daemon(cli) as daemon:
        for line in orders(10, 30).write_ndjson().splitlines():
            assert daemon.post(line).status_code == 200
    db.export("s", "own.csv")
    assert "own.csv is an export of 's' itself, so none of it was stored" in cli.error(
        "feed", "s", "own.csv", "--dry-run"
    )
    assert "repeats rows that 's' has already counted" in cli.error("feed", "s", parquet(orders(30), "piped.parquet"))
    assert_refused(db, csv(orders(10, 30), "posted.csv"))
    assert cli.json("feed", "s", "posted.csv", "--again")["position"] == 50


@pytest.mark.parametrize("rows", [orders(500), colours(500, 1)], ids=["orders", "plain"])
@pytest.mark.parametrize("first", ["feed", "backfill"])
def test_feed_and_backfill_know_each_others_rows(db, first, rows):
    getattr(db, first)("s", csv(rows, "a.csv"))
    assert_refused(db, name := parquet(rows.reverse(), "b.parquet"))
    assert_not_backfilled(db, name)
    assert db.backfill("s", name, again=True).accepted == 500


@sqlite_only
def test_the_row_numbers_that_pandas_writes_hide_no_repeat(db):
    rows = orders(300).to_pandas()
    db.feed("s", csv(orders(300), "a.csv"))
    rows.to_csv("numbered.csv")
    rows.sample(frac=1, random_state=1).to_parquet("shuffled.parquet")
    assert_refused(db, "numbered.csv")
    assert_refused(db, "shuffled.parquet")


@sqlite_only
def test_a_backfill_compares_its_own_files_and_the_streams_export(db):
    assert_not_backfilled(db, csv(orders(90), "a.csv"), csv(orders(90, 90), "b.csv"), parquet(orders(90), "a.parquet"))
    db.feed("s", colours(6, 1))
    db.export("s", "own.jsonl")
    assert_not_backfilled(db, "own.jsonl")
    alike = [csv(colours(500, seed, 150), f"{seed}.csv") for seed in range(6)]
    assert db.backfill("s", *alike).accepted == 3000


@sqlite_only
def test_long_backfills_are_compared_on_a_cluster(db):
    db.backfill("s", parquet(rows := many("distinct", 500_000, 1), "a.parquet"))
    assert_not_backfilled(db, csv(rows.tail(100_000).reverse(), "b.csv"), dask="local", workers=1)


def test_a_backup_and_a_replayed_export_know_the_rows(db):
    db.feed("s", csv(orders(50), "a.csv"))
    db.backfill("s", csv(orders(50, 50), "b.csv"))
    db.backup("copy.db")
    db.export("s", "own.parquet")
    with streamlearn.open("copy.db") as copy, streamlearn.open("replayed.db") as replayed:
        replayed.replay(from_file="own.parquet")
        for other in copy, replayed:
            assert_refused(other, jsonl(orders(50), "a.jsonl"))
            assert_refused(other, jsonl(orders(50, 50), "b.jsonl"))
            assert other.feed("s", jsonl(orders(50, 100), "c.jsonl")).accepted == 50


@sqlite_only
def test_a_stream_of_format_1_knows_its_rows(tmp_path):
    (tmp_path / "old.db").write_bytes(gzip.decompress((ROOT / "tests/formats/1/sample.db.gz").read_bytes()))
    with streamlearn.open("old.db") as old:
        old.export("shop", "own.csv")
        for name in "own.csv", parquet(pl.DataFrame(sample.events(0, 40)), "a.parquet"):
            with pytest.raises(InputError, match=r"'shop' (has already counted|itself)"):
                old.feed("shop", name)
        assert old.feed("shop", parquet(pl.DataFrame(sample.events(200, 240)), "b.parquet")).accepted == 40


@sqlite_only
def test_damaged_samples_are_made_anew_and_a_damaged_segment_keeps_no_file_out(db, location):
    db.feed("s", csv(orders(50), "a.csv"))
    db.feed("s", csv(orders(50, 50), "b.csv"))
    sql(location, "UPDATE row_samples SET sample = '{'")
    sql(location, "UPDATE segments SET unread_checksum = '' WHERE position = 50")
    assert_refused(db, parquet(orders(50, 50), "b.parquet"))
    assert db.feed("s", csv(orders(50, 100), "c.csv")).accepted == 50


@sqlite_only
@pytest.mark.parametrize("count", [20, 2000])
def test_columns_of_any_type_are_compared(db, count):
    values = {
        "bytes": b"\xff\0",
        "span": timedelta(hours=1),
        "clock": time(12),
        "money": Decimal("1.50"),
        "nothing": None,
        "blobs": [b"\xff"],
        "inner": {"at": orders(1)["at"][0], "span": timedelta(1), "money": Decimal(1), "x": float("nan")},
        "^odd$": "\0" + "é" * 2000,
        "huge": float("inf"),
        "blank": " ",
    }
    rows = orders(count).hstack([pl.Series(name, [value] * count) for name, value in values.items()])
    rows = rows.hstack([pl.Series("pair", [[1, 2]] * count, pl.Array(pl.Int8, 2))]).cast({"shop": pl.Categorical})
    db.feed("s", parquet(rows, "a.parquet"))
    assert_refused(db, parquet(rows.reverse(), "b.parquet"))
