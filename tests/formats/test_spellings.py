"""What version 0.1.0 stored keeps its meaning, although keys, ids and timestamps are now spelt otherwise.

It fed ROWS and one Parquet row, with a UUID and nanoseconds, to `beta won --by shop --id id`. It then created
`gaussian share` and `categorical seen` over the fields that were unread.
"""

from pathlib import Path

import pytest

import streamlearn
from tests.formats.test_formats import unpacked

KEPT = Path(__file__).with_name("1")
ROWS = "id,shop,won,share\n7.0,3.0,1,5%\n8,3.0,0,1\n8.0,4,1,2\n2024-01-31 10:00:00,4,1,3\n"


@pytest.fixture(params=["database", "export"])
def db(request, location, tmp_path):
    if request.param == "database":
        location = unpacked(KEPT / "spellings.db.gz", location, tmp_path)
    with streamlearn.open(location) as db:
        if request.param == "export":
            assert db.replay(from_file=KEPT / "spellings.parquet").exit_status == 0
        yield db


def counts(db, model):
    return {found.key["shop"]: found.n for found in db.posterior(model).posteriors}


def test_its_ids_are_recognised_in_any_spelling(db, tmp_path):
    (tmp_path / "again.csv").write_text(ROWS)
    assert db.feed("s", tmp_path / "again.csv").accepted == 0
    ids = [7, "2024-01-31T10:00:00", "f81d4fae-7dec-41d0-a765-11a0c91e6bf6"]
    assert db.feed("s", [{"id": name, "shop": 4, "won": 1} for name in ids]).accepted == 0
    assert db.retract("s", id="7.0").retracted == [1]


def test_its_models_keep_their_keys_and_new_ones_get_one_spelling(db):
    db.feed("s", {"id": "new", "shop": "3.0", "won": 1})
    assert counts(db, "m") == {"3.0": 3, "4": 3}
    assert db.posterior("m", {"shop": "3.0"}).posteriors[0].n == 3
    db.create("fresh", "beta", "won", by="shop", stream="s")
    db.feed("s", {"id": "newer", "shop": 3, "won": 1})
    assert counts(db, "fresh") == {"3": 4, "4": 3}


def test_its_late_models_replay_by_the_rules_of_their_segments(db):
    assert db.replay("s").exit_status == 0
    assert db.replay("s", rebuild=True).exit_status == 0
    assert db.posterior("instants").posteriors[0].terms == ["2023-11-14T22:13:20.123456"]
    assert db.posterior("late").posteriors[0].n == 3


REPORT = (
    'x,share,at\n1.234,"0,5%",2024-01-01\n2.500,"1,5%",-\n5%,"2,5%",2024-01-02\n-,"3,5%",2024-01-03\n'
    '3,"4,5%",2024-01-04\n'
)


def test_its_backfills_fold_again_by_the_rules_of_their_time(tmp_path):
    """It backfilled REPORT and a file of INT96 times, one in the year 9999, and then fed an event with a list."""
    (tmp_path / "report.csv").write_text(REPORT)
    with streamlearn.open(tmp_path / "test.db") as db:
        db.replay(from_file=KEPT / "reports.parquet")
        files = [tmp_path / "report.csv", KEPT / "int96.parquet"]
        assert db.replay("s", files=files).exit_status == 0
        db.create("tagged", "gaussian", "tags.a", stream="s")
        db.backfill("s", *files)
        assert db.posterior("tagged").posteriors[0].n == 0
