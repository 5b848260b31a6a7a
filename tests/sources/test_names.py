"""A field may have a name that polars would take for a pattern."""

import csv
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from streamlearn.errors import SpecError
from tests.program import sqlite_only


@sqlite_only
@pytest.mark.parametrize("value", ["[a", "1.5", "01/02/2024", "=1", "a:b", 2.5])
@pytest.mark.parametrize("form", ["dicts", "jsonl", "csv", "parquet"])
def test_an_unread_one_is_kept(db, tmp_path, form, value):
    records, path = [{"^k$": value, "y": number + 0.5, "^.*$": value} for number in range(50)], tmp_path / f"in.{form}"
    if form == "parquet":
        pq.write_table(pa.Table.from_pylist(records), path)
    else:
        lines = (
            map(json.dumps, records)
            if form == "jsonl"
            else ["^k$,y,^.*$", *(f"{value},{r['y']},{value}" for r in records)]
        )
        path.write_text("\n".join(lines))
    db.create("m", "gaussian", "y")
    assert db.feed("m", records if form == "dicts" else path, missing="none").accepted == 50
    db.export("m", tmp_path / "out.csv")
    with (tmp_path / "out.csv").open() as file:
        assert {(row["^k$"], row["^.*$"]) for row in csv.DictReader(file)} == {(str(value).replace("=", "'="),) * 2}
    db.create("again", "gaussian", "y")
    assert db.feed("again", tmp_path / "out.csv").accepted == 50


@sqlite_only
def test_a_model_cannot_read_one(db):
    with pytest.raises(SpecError, match=r"cannot read a field named '\^k\$'"):
        db.create("m", "beta", "y", by="^k$")
