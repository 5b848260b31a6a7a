"""What each released format stored opens whole, on both databases; and a migration is all or nothing."""

import gzip
import json
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from alembic import command
from sqlalchemy import MetaData, create_engine, insert, make_url, select

import streamlearn
from streamlearn.errors import ExpiredError, StoreError
from streamlearn.store import schema
from streamlearn.store.tables import REVISION, VERSION_TABLE
from tests.formats import sample
from tests.program import ROOT, digests

FORMATS = sorted(path.parent for path in Path(__file__).parent.glob("*/sample.db.gz"))

pytestmark = pytest.mark.parametrize("kept", FORMATS, ids=lambda path: f"format {path.name}")


@pytest.fixture
def stored(kept, location, tmp_path):
    return unpacked(kept / "sample.db.gz", location, tmp_path)


def unpacked(archive, location, tmp_path):
    """A stored database's place. For PostgreSQL, its rows are copied into the tables that its own revision makes."""
    (path := tmp_path / "test.db").write_bytes(gzip.decompress(archive.read_bytes()))
    if location == str(path):
        return location
    engines = create_engine(f"sqlite:///{path}"), create_engine(make_url(location).set(drivername="postgresql+psycopg"))
    with engines[0].connect() as source, engines[1].begin() as target:
        target.exec_driver_sql("CREATE SCHEMA streamlearn; SET search_path = streamlearn")
        (config := schema.alembic_config()).attributes["connection"] = target
        command.upgrade(config, f"{int(archive.parent.name):04}")
        (tables := MetaData()).reflect(source, only=lambda name, _: name != VERSION_TABLE)
        for table in tables.sorted_tables:
            if rows := source.execute(select(table)).mappings().all():
                target.execute(insert(table), rows)
            if table.autoincrement_column is not None:
                sequence = f"pg_get_serial_sequence('{table.name}', 'id')"
                target.exec_driver_sql(f"SELECT setval({sequence}, max(id)) FROM {table.name}")
    for engine in engines:
        engine.dispose()
    return location


def assert_close(found, expected, digits=9):
    """Later versions may add fields, and word notes otherwise."""
    if isinstance(expected, dict):
        for name in expected.keys() - {"notes"}:
            assert_close(found[name], expected[name], digits)
    elif isinstance(expected, list | tuple):
        for pair in zip(found, expected, strict=True):
            assert_close(*pair, digits)
    else:
        close = pytest.approx(expected, rel=10.0**-digits, abs=1e-12) if isinstance(expected, float) else expected
        assert found == close


def streams(kept):
    return [stream for stream in sample.POSITIONS if (kept / f"{stream}.parquet").exists()]


def assert_whole(db, kept):
    assert_close(sample.answers(db) | {"digests": digests(db)}, json.loads((kept / "answers.json").read_text()))
    assert {db.replay(stream).exit_status for stream in streams(kept)} == {0}
    live = [event for number, event in enumerate(sample.events(0, 161)) if number not in (2, 143)]
    x, y = np.array([[event["x"], event["y"]] for event in live]).T
    assert db.posterior("line").posteriors[0].mean == pytest.approx(np.polyfit(x, y, 1)[::-1], rel=1e-12)
    assert db.posterior("calls").posteriors[0].a == 0.5 + sum(event["calls"] for event in live)


def assert_goes_on(db, folder):
    """Its cursors, ids and unread fields still serve."""
    grown = sample.spreadsheet(40, 140) + sample.spreadsheet(200, 205).removeprefix(sample.FILE)
    (history := folder / "moved.csv").write_text(grown, "utf-8")
    assert db.feed("shop", history).accepted == 5
    assert [db.feed("orders", {"id": name, "y": 1}).accepted for name in "ab"] == [0, 1]

    assert [db.feed("orders", {"id": "a", "y": y}).conflicts for y in (0, 1)] == [0, 1]
    [topic] = db.status("shop").streams[0].topics
    assert [partition.offset for partition in topic.partitions] == [10]
    db.create("notes", "categorical", "note", stream="shop")
    assert set(db.posterior("notes", at=40).posteriors[0].terms) == {event["note"] for event in sample.events(0, 40)}


def assert_removals_and_decisions_hold(db, folder):
    """Format 2 brought these streams. The last visit was retracted, and the users since minute 294 are pending."""
    visits = [visit for visit in sample.visits(0, 302) if visit["user"] != sample.ERASED_USER]
    assert db.posterior("chance").posteriors[0].n == len(visits)
    for page in ("old", "new"):
        counted = [visit for visit in visits[:-8] if visit["page"] == page]
        users, buyers = {visit["user"] for visit in counted}, {visit["user"] for visit in counted if visit["price"]}
        [rate] = db.posterior("buyers", {"page": page}).posteriors
        assert (rate.n, rate.a) == (len(users), 1 + len(buyers))
    with pytest.raises(ExpiredError):
        db.posterior("buyers", at=sample.CHECKPOINT - 1)
    assert db.feed("visits", sample.visits(sample.CHECKPOINT, 302)).accepted == 0  # The erased ones are among them.

    banners = db.posterior("banners").posteriors
    assert (sum(banner.n for banner in banners), sum(banner.a - 1 for banner in banners)) == (6, 3)

    assert db.posterior("undone").posteriors[0].a == 0.5 + sum(event["calls"] for event in sample.events(0, 5))
    (history := folder / "history.csv").write_text(sample.spreadsheet(40, 140), "utf-8")
    assert db.feed("undone", history).accepted == 100


def test_a_stored_database_opens_whole(kept, stored, tmp_path):
    with streamlearn.open(stored, create=False) as db:
        assert_whole(db, kept)
        assert [reject.record for reject in db.rejects("shop").rejects] == [sample.REJECTED[int(kept.name)]]
        assert not any(model.written for model in db.publish().models)
        assert_goes_on(db, tmp_path)
        if "visits" in streams(kept):
            assert_removals_and_decisions_hold(db, tmp_path)


def test_a_stored_export_replays(kept, db, tmp_path):
    assert {db.replay(from_file=kept / f"{stream}.parquet").exit_status for stream in streams(kept)} == {0}
    assert_whole(db, kept)
    assert_goes_on(db, tmp_path)
    if "visits" in streams(kept):
        assert_removals_and_decisions_hold(db, tmp_path)


NEXT = f"{int(REVISION) + 1:04}"
REVISION_TO_THROW_AWAY = f"""
import os, signal
import sqlalchemy as sa
from alembic import op

revision, down_revision = "{NEXT}", "{REVISION}"

def upgrade():
    op.add_column("models", sa.Column("owner", sa.Text))
    with op.batch_alter_table("streams") as streams:  # SQLite must make this table anew, and all else hangs on it.
        streams.alter_column("settled", nullable=True)
    with op.batch_alter_table("models") as models:  # The view reads this one.
        models.alter_column("spec", nullable=True)
    op.execute("UPDATE streams SET position = position + 1000")
    if os.getenv("HALFWAY") == "killed":
        os.kill(os.getpid(), signal.SIGKILL)
    if os.getenv("HALFWAY") == "fails":
        op.execute("SELECT * FROM nowhere")
    op.execute("UPDATE streams SET position = position - 1000")
"""
NEXT_VERSION = f"""
import sys, streamlearn
from streamlearn.store import schema

config = schema.alembic_config()
config.set_main_option("script_location", sys.argv[2])
schema.REVISION, schema.alembic_config = "{NEXT}", lambda: config
streamlearn.open(sys.argv[1]).close()
"""


def test_a_migration_that_is_interrupted_changes_nothing_and_can_be_run_again(kept, stored, tmp_path, monkeypatch):
    migrations = shutil.copytree(ROOT / "migrations", tmp_path / "migrations")
    (migrations / "versions" / f"{NEXT}_throw_away.py").write_text(REVISION_TO_THROW_AWAY)

    def open_with_the_next_version(halfway):
        monkeypatch.setenv("HALFWAY", halfway)
        return subprocess.run([sys.executable, "-c", NEXT_VERSION, stored, migrations], capture_output=True).returncode

    assert [open_with_the_next_version(halfway) for halfway in ("killed", "fails")] == [-signal.SIGKILL, 1]
    with streamlearn.open(stored) as db:
        assert_whole(db, kept)
    assert open_with_the_next_version("") == 0
    with pytest.raises(StoreError, match="newer streamlearn"):
        streamlearn.open(stored)
    monkeypatch.setattr(schema, "REVISION", NEXT)
    with streamlearn.open(stored) as db, db._context.store.read() as connection:
        assert_whole(db, kept)
        assert connection.exec_driver_sql("SELECT count(*) FROM posteriors WHERE model = 'line'").scalar() == 2
