"""A stream keeps only so many rejects, and says when that has cost some."""

import pytest


def feed(db, numbers, padding=""):
    return db.feed("m", [{"won": 1}] * 1000 + [{"won": f"bad {number}{padding}"} for number in numbers])


def kept(db):
    return [int(reject.record.split("bad ")[1].strip('x"}')) for reject in db.rejects("m", limit=1000).rejects]


def warns(fed):
    return any("'rejects --retry' cannot recover" in note for note in fed.notes)


@pytest.fixture(autouse=True)
def model(db):
    db.create("m", "beta", "won")
    db.feed("m", {"won": 1})


def test_the_oldest_go_and_the_total_stays(db, monkeypatch):
    monkeypatch.setenv("STREAMLEARN_MAX_REJECTS", "20")
    assert [warns(feed(db, numbers)) for numbers in (range(20), range(20, 25), range(25, 27))] == [False, True, False]
    assert kept(db) == [*range(7, 27)]
    assert db.status().streams[0].rejected == sum(db.rejects("m").reasons.values()) == 27


def test_bytes_are_bounded_too(db, monkeypatch):
    monkeypatch.setenv("STREAMLEARN_MAX_REJECT_BYTES", "5000")
    assert warns(feed(db, range(10), "x" * 1000))
    assert kept(db) == [6, 7, 8, 9]


def test_a_retry_drops_none_even_under_a_lower_limit(db, monkeypatch):
    feed(db, range(30))
    monkeypatch.setenv("STREAMLEARN_MAX_REJECTS", "10")
    for _ in range(2):
        assert not warns(db.rejects("m", retry=True))
    assert kept(db) == [*range(30)]
    assert warns(feed(db, [30]))
    assert kept(db) == [*range(22, 31)]
