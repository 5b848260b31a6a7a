"""After scrubbing, SQLite's files hold nothing of deleted rows; and free pages go back to the disk."""

import gzip
import random
import re
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from sqlalchemy import delete, insert, select

from streamlearn.errors import DamagedError
from streamlearn.store.backend import Locked
from streamlearn.store.connection import Store
from streamlearn.store.tables import replies

READER = """
import sqlite3, sys
connection = sqlite3.connect(f"file:{sys.argv[1]}?mode=ro", uri=True, isolation_level=None)
connection.execute("BEGIN")
print(connection.execute("SELECT count(*) FROM replies").fetchone(), flush=True)
input()
"""


@pytest.fixture
def path(tmp_path):
    return tmp_path / "test.db"


@pytest.fixture
def store(path):
    with closing(Store(str(path), create=True)) as opened:
        yield opened


def churn(store, rounds=30, seed=0):
    """Add and delete rows of many sizes, whose keys and texts repeat their number. Return those that are left."""
    chance, live = random.Random(seed), {}
    for turn in range(rounds):
        added = {}
        for number in range(turn * 100, turn * 100 + 100):
            key = f"{chance.random()}" + f"<{number}>" * chance.choice([1, 1, 1, 9, 1200 if store.is_local else 2])
            added[key] = f"<{number}>" * int(chance.choice([5, 50, 500, 9000]) * chance.random())
        live |= added
        gone = chance.sample(sorted(live), 60)
        with store.write() as connection:
            rows = [{"stream_id": 1, "key": key, "request_hash": "", "reply": text} for key, text in added.items()]
            connection.execute(insert(replies), rows)
            connection.execute(delete(replies).where(replies.c.key.in_(gone)))
        live = {key: text for key, text in live.items() if key not in gone}
    return live


def numbers_in(data):
    return set(re.findall(rb"<(\d+)><\1>", data))


def traces(path, live):
    """Return the numbers of deleted rows that the files still hold. Reading them here would drop SQLite's locks."""
    data = subprocess.run(["cat", *path.parent.glob(f"{path.name}*")], capture_output=True, check=True).stdout
    return numbers_in(data) - set(re.findall(rb"<(\d+)>", "".join(live).encode()))


def stored(store):
    return dict(store.reading(lambda connection: connection.execute(select(replies.c["key", "reply"])).all()))


@pytest.mark.parametrize("seed", range(3))
def test_no_deleted_byte_is_left_and_no_other_is_harmed(store, path, seed):
    with closing(Store(str(path), create=False)) as other:
        live = churn(other, seed=seed)
        assert traces(path, live)
        store.scrub()
        assert not traces(path, live)
        for writer in other, store:  # Neither may write back a page as it had cached it.
            with writer.write() as connection:
                connection.execute(replies.update().values(expires=replies.c.expires + 1))
        assert not traces(path, live)
    assert stored(store) == live
    assert store.reading(lambda connection: connection.exec_driver_sql("PRAGMA integrity_check").scalar()) == "ok"


def test_scrubbing_keeps_the_rows_on_both_databases(location):
    with closing(Store(location, create=True)) as store:
        live = churn(store, rounds=2)
        store.scrub()
        store.shrink()
        assert stored(store) == live


def test_a_reader_of_the_past_is_awaited_and_then_named(path, monkeypatch):
    monkeypatch.setenv("STREAMLEARN_LOCK_TIMEOUT_SECONDS", "0.3")
    with closing(Store(str(path), create=True)) as store:
        churn(store, rounds=2)
        command = [sys.executable, "-c", READER, path]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as reader:
            reader.stdout.readline()
            store.writing(lambda connection: connection.execute(delete(replies)))
            with pytest.raises(Locked, match="deleted data may remain"):
                store.scrub()
            reader.communicate(b"\n")
        store.scrub()
        assert not traces(path, {})


def test_free_pages_go_back_to_the_disk(store, path):
    store.scrub()
    empty = path.stat().st_size
    churn(store, rounds=10)
    store.writing(lambda connection: connection.execute(delete(replies)))
    store.shrink()
    assert path.stat().st_size + Path(f"{path}-wal").stat().st_size == empty


def test_a_database_of_format_1_is_converted_and_loses_its_stale_bytes(path):
    path.write_bytes(gzip.decompress((Path(__file__).parents[1] / "formats/1/sample.db.gz").read_bytes()))
    with closing(sqlite3.connect(path, isolation_level=None)) as connection:
        connection.execute("PRAGMA secure_delete = OFF")
        connection.execute("INSERT INTO writers VALUES (?, 0)", ["<7>" * 50_000])
        connection.execute("DELETE FROM writers")
    assert traces(path, {})
    with closing(Store(str(path), create=False)) as store:
        assert not traces(path, {})
        churn(store, rounds=5)
        store.writing(lambda connection: connection.execute(delete(replies)))
        store.shrink()
        assert path.stat().st_size < 2**21


def test_a_damaged_pointer_map_costs_no_row(path):
    with closing(Store(str(path), create=True)) as store:
        live = churn(store, rounds=1)
        store.scrub()
    before = bytearray(path.read_bytes())
    size = int.from_bytes(before[16:18])
    entry = next(at for at in range(size, 2 * size, 5) if before[at] == 4)  # A later page of a long row
    before[entry] = 5  # A page of a B-tree
    path.write_bytes(before)
    with closing(Store(str(path), create=False)) as store:
        with pytest.raises(DamagedError, match="damaged"):
            store.scrub()
        assert stored(store) == live
