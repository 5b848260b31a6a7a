"""An id or key is the same whichever format and program wrote it."""

import uuid
from datetime import date

import pandas as pd
import polars as pl
import pytest

import streamlearn
from tests.program import digests, sqlite_only

ROWS = 100
COLUMNS = {
    "float": [float(number) for number in range(ROWS)],
    "small float": [number * 1e-7 for number in range(1, ROWS + 1)],
    "timestamp": pd.date_range("2024-01-31", periods=ROWS, freq="90min"),
    "milliseconds": pd.date_range("2024-01-31", periods=ROWS, freq="250ms"),
    "nanoseconds": pd.date_range("2024-01-31", periods=ROWS, freq="7ns"),
    "zoned": pd.date_range("2024-03-30", periods=ROWS, freq="h", tz="Europe/Paris"),
    "midnights": pd.date_range("2024-01-31", periods=ROWS),
    "date": [date(2024, 1, 1) + pd.Timedelta(days=day) for day in range(ROWS)],
    "uuid": [uuid.uuid5(uuid.NAMESPACE_OID, str(number)) for number in range(ROWS)],
}


@sqlite_only
@pytest.mark.parametrize("kind", COLUMNS)
def test_a_table_counts_once_and_has_the_same_keys_in_every_format(db, tmp_path, kind):
    frame = pd.DataFrame({"id": COLUMNS[kind], "won": 1})
    frame.to_csv(tmp_path / "pandas.csv", index=False)
    frame.to_parquet(tmp_path / "a.parquet")
    sources = [tmp_path / "pandas.csv", tmp_path / "a.parquet", frame, frame.to_dict("records")]
    if kind == "uuid":
        sources.append(frame.assign(id=frame["id"].astype(str).str.upper()))
    else:
        pl.read_parquet(tmp_path / "a.parquet").write_csv(tmp_path / "polars.csv")
        sources.append(tmp_path / "polars.csv")
    db.create("once", "beta", "won", id="id")
    assert [db.feed("once", source).accepted for source in sources] == [ROWS] + [0] * (len(sources) - 1)

    for number, source in enumerate(sources):
        db.create(f"keys{number}", "beta", "won", by="id")
        db.feed(f"keys{number}", source)
    model = streamlearn.Model("beta", "won", by="id")
    model.learn_many(frame.to_dict("records"))
    assert {digest for name, digest in digests(db).items() if name != "once"} == {model.digest}
    assert len(model.posteriors()) == ROWS


def test_one_blank_in_a_pandas_column_splits_no_key_or_level(db, tmp_path):
    db.create("rate", "beta", "won", by="shop", stream="s")
    db.create("line", "regression", "won ~ C(shop)", stream="s")
    pd.DataFrame({"shop": [7, 8], "won": [1, 0]}).to_csv(tmp_path / "a.csv", index=False)
    pd.DataFrame({"shop": [7, None, 8], "won": [1, 1, 1]}).to_csv(tmp_path / "b.csv", index=False)
    db.feed("s", tmp_path / "a.csv", tmp_path / "b.csv")
    assert [(found.key, found.n) for found in db.posterior("rate").posteriors] == [
        ({"shop": "7"}, 2),
        ({"shop": "8"}, 2),
    ]
    assert [db.posterior("rate", {"shop": shop}).posteriors[0].n for shop in (7, "7", "7.0", "007")] == [2, 2, 2, 0]
    assert len({db.predict("line", {"shop": shop}).predictions[0].mean for shop in (7, "7", "7.0")}) == 1
