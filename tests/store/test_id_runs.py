"""The index of ids agrees with a dict, whatever is claimed, freed, erased, forgotten or merged."""

import random
import sys
from contextlib import closing
from subprocess import PIPE, Popen

import numpy as np
import polars as pl
import pytest
from sqlalchemy import func, select

from streamlearn.errors import NotFoundError
from streamlearn.store import catalog, id_runs, ids
from streamlearn.store.connection import Store
from streamlearn.store.tables import event_ids, id_pages, metadata
from streamlearn.store.tables import id_runs as runs
from tests.program import sqlite_only


@pytest.fixture
def small(monkeypatch):
    """Make every size small, so that some hundred ids fill several levels."""
    for name, value in {"_RUN_ENTRIES": 32, "_NODE_ENTRIES": 64, "_NODE_RUNS": 3, "_PAGE_ENTRIES": 3}.items():
        monkeypatch.setattr(id_runs, name, value)
    monkeypatch.setattr(ids, "_MANY", 10)
    monkeypatch.setattr(ids, "_RECENT", 25)


@pytest.fixture
def store(location):
    with closing(Store(location, create=True)) as opened:
        yield opened


def texts(names):
    return pl.Series(list(names), dtype=pl.String)


def claimed(known, names, position):
    """Do to a dict what `claim` does to the index."""
    firsts = []
    for name in names:
        firsts.append(known.get(name, 0))
        if name not in known:
            known[name] = position = position + 1
    return firsts, position


@pytest.mark.parametrize("colliding", [False, True], ids=["real hashes", "first words that collide"])
def test_the_index_agrees_with_a_dict(store, small, monkeypatch, colliding):
    if colliding:
        real, mask = ids.keyed_hashes, np.array([0xFF << 56, 2**64 - 1], np.uint64)
        monkeypatch.setattr(ids, "keyed_hashes", lambda secret, names: real(secret, names) & mask)
    chance, known, names = random.Random(1), {}, [f"id{number}" for number in range(2500)]
    with store.write() as connection:
        stream = catalog.add_stream(connection, "s")
        for _ in range(120):
            some, action = chance.choices(names, k=chance.choice([1, 5, 40, 90])), chance.random()
            if action < 0.75:
                firsts, position = claimed(known, some, stream.position)
                assert ids.claim(connection, stream, texts(some)).tolist() == firsts
                catalog.change(connection, stream.id, position=position)
            elif action < 0.83:
                ids.free(connection, stream, texts(some))
                known = {name: at for name, at in known.items() if name not in some or at == ids.ERASED}
            elif action < 0.9:  # The first is a retracted event's, which another may have taken since.
                positions = {name: known.get(name, 1) for name in some} | {some[0]: -1}
                ids.erase(connection, stream, texts(positions), np.array([*positions.values()]))
                known |= {name: ids.ERASED for name, at in positions.items() if known.get(name, at) == at}
            elif action < 0.95:
                ids.forget(connection, stream, stream.position // 3)
                known = {name: at for name, at in known.items() if at > stream.position // 3}
            else:
                ids.tidy(connection, stream)
                id_runs._cache.cache_clear()
            stream = catalog.stream(connection, stream.id)
        assert ids.find(connection, stream, names) == {name: at for name, at in known.items() if at != ids.ERASED}
        assert connection.scalar(select(func.max(runs.c.node))) >= 64

        copy = catalog.add_stream(connection, "copy")
        catalog.change(connection, copy.id, secret=stream.secret)
        copy = catalog.stream(connection, copy.id)
        ids.add_erased(connection, copy, ids.erased(connection, stream))
        expected = [ids.ERASED if known.get(name) == ids.ERASED else 0 for name in names]
        assert ids.add(connection, copy, texts(names), np.arange(len(names)) + 1).tolist() == expected
        while ids.clear(connection, copy.id):
            pass
        assert ids.find(connection, copy, names) == {}


@sqlite_only
def test_forgetting_holds_the_space_flat(store, small):
    sizes = []
    with store.write() as connection:
        stream = catalog.add_stream(connection, "s")
        for start in range(0, 6000, 30):
            ids.claim(connection, catalog.stream(connection, stream.id), texts(map(str, range(start, start + 30))))
            catalog.change(connection, stream.id, position=start + 30)
            ids.forget(connection, stream, start - 570)
            while ids.tidy(connection, stream):
                pass
            sizes.append(connection.scalar(select(func.sum(func.length(id_pages.c.data)))))
    assert 600 * 28 <= sizes[-1] <= max(sizes) <= 2 * 600 * 28


def test_a_lone_event_meets_the_ids_in_every_level(db, small):
    db.create("m", "gaussian", "x", id="id")
    for start in range(0, 600, 50):
        db.feed("m", pl.DataFrame({"id": range(start, start + 50), "x": 1.0}))
    numbers = [*range(0, 660, 7), *range(595, 660, 7)]
    assert [number for number in numbers if db.feed("m", {"id": number, "x": 1.0}).accepted] == [*range(602, 660, 7)]
    db.retract("m", id=[7, 602])
    assert db.feed("m", [{"id": number, "x": 1.0} for number in (7, 602, 14, 7)]).accepted == 2


def test_a_lone_new_id_needs_no_read_and_rows_do_not_pile_up(db, small, monkeypatch):
    db.create("m", "gaussian", "x", id="id")
    db.feed("m", pl.DataFrame({"id": range(100), "x": 1.0}))
    real, calls = ids.claim, []
    monkeypatch.setattr(ids, "claim", lambda *arguments: calls.append(1) or real(*arguments))
    for number in range(100, 160):
        db.feed("m", {"id": number, "x": 1.0})
    assert len(calls) == 2
    assert db._context.store.reading(lambda connection: connection.scalar(func.count(event_ids.c.hash))) == 10


def test_an_erased_id_is_a_plain_duplicate_and_cannot_be_retracted(db):
    db.create("m", "gaussian", "x", id="id")
    db.feed("m", [{"id": "a", "x": 1}, {"id": "b", "x": 1}])
    with db._context.store.write() as connection:
        stream = catalog.stream_named(connection, "m", lock=True)
        ids.erase(connection, stream, texts("a"), np.array([1]))
        ids.forget(connection, stream, 2)
    fed = db.feed("m", [{"id": "a", "x": 2}, {"id": "b", "x": 2}])
    assert (fed.accepted, fed.duplicates, fed.conflicts) == (1, 1, 0)
    with pytest.raises(NotFoundError, match="no live event"):
        db.retract("m", id="a")


def test_only_segments_hold_an_id_as_text(db):
    db.create("m", "gaussian", "x", id="id")
    for count in 1, 2, 1000:
        db.feed("m", [{"id": f"ann{number}@example.org", "x": 1} for number in range(count)])
    with db._context.store.read() as connection:
        tables = [table for table in metadata.sorted_tables if table.name != "segments"]
        assert "@example" not in repr([[*map(tuple, connection.execute(select(table)))] for table in tables])


WRITER = """
import random, sys, streamlearn
numbers, accepted = random.Random(sys.argv[2]).sample(range(5000), 5000), 0
with streamlearn.open(sys.argv[1]) as db:
    while numbers:
        size = random.choice([1, 1, 1, 20, 400])
        accepted += db.feed("m", [{"id": number, "x": 1.0} for number in numbers[:size]]).accepted
        del numbers[:size]
print(accepted)
"""


def test_processes_that_send_the_same_ids_count_each_once(db, location):
    db.create("m", "gaussian", "x", id="id")
    writers = [Popen([sys.executable, "-c", WRITER, location, seed], stdout=PIPE) for seed in "ab"]
    assert sum(int(writer.communicate()[0]) for writer in writers) == 5000 == db.status().streams[0].position
