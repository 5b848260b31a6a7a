"""Published posteriors, as another program reads them."""

import sqlite3
from contextlib import closing
from datetime import UTC, datetime

import psycopg
import pytest
from scipy import stats

import streamlearn
from streamlearn.errors import BackfilledError, NotFoundError, QueryError
from streamlearn.service import publish
from streamlearn.store import published
from tests.families.test_contract import CASES, LEVELS
from tests.program import postgres_only, sqlite_only, wait_until
from tests.server.daemon import Daemon
from tests.service.events import create, events, lines


def sql(location, query):
    if "://" in location:
        with psycopg.connect(location, options="-c search_path=streamlearn") as connection:
            return connection.execute(query).fetchall()
    with closing(sqlite3.connect(f"file:{location}?mode=ro", uri=True)) as connection:
        return connection.execute(query).fetchall()


def shown(location):
    return sql(location, "SELECT position, count(*), sum(n) FROM posteriors WHERE model = 'rate' GROUP BY position")


def stored(location):
    return sql(location, "SELECT (SELECT count(*) FROM publications), (SELECT count(*) FROM published_rows)")[0]


@pytest.fixture
def meanwhile(db, location, monkeypatch):
    """Publishes `rate` again, a key at a time, and calls a function between the transactions."""
    monkeypatch.setattr(publish, "_SUMS_AT_ONCE", 1)
    monkeypatch.setattr(published, "_ROWS_A_SWEEP", 2)
    create(db)
    db.feed("s", events(40))
    db.publish("rate")
    db.feed("s", events(10, seed=1))

    def run(function):
        with streamlearn.open(location, progress=lambda task, _: task == "Publishing rate" and function()) as other:
            return other.publish("rate")

    return run


def test_a_rate_is_that_of_scipy(db, location):
    db.create("rate", "beta", "won", by="shop")
    db.feed("rate", [{"shop": "a", "won": won} for won in (1, 1, 0)])
    before = datetime.now(UTC).replace(tzinfo=None)
    assert db.publish(level=0.9).model_dump()["models"] == [
        {"model": "rate", "position": 3, "level": 0.9, "rows": 1, "written": True}
    ]
    [(*row, time, ordinal)], rate = sql(location, "SELECT * FROM posteriors"), stats.beta(3, 2)
    figures = map(pytest.approx, (rate.mean(), rate.std(), *rate.interval(0.9)))
    assert (*row, ordinal) == ("rate", "a", "a", None, None, None, None, 3, *figures, 0.9, 3, 0)
    assert datetime.fromisoformat(str(time)) >= before


def test_every_family_is_published_to_the_last_bit_with_null_for_unknown(db, location):
    for number, case in enumerate(CASES):
        db.create(f"m{number}", case.family, case.formula, by="k", stream="s", **case.options)
    many = [event | {"x": i + 1.3, "u": i * i / 7, "y": i % 3, "t": 5.0 * i} for i, event in enumerate(LEVELS * 6)]
    db.feed("s", [*many, LEVELS[0] | {"k": "lone"}])
    for each in db.publish().models:
        expected = []
        for entry in db.posterior(each.model).posteriors:
            figures = entry.mean, entry.sd, entry.interval
            terms = zip(entry.terms, *figures, strict=True) if hasattr(entry, "terms") else [(None, *figures)]
            expected += [(entry.key["k"], term, entry.n, mean, sd, *ends) for term, mean, sd, ends in terms]
        columns = "key, term, n, mean, sd, interval_low, interval_high"
        found = sql(location, f"SELECT {columns} FROM posteriors WHERE model = '{each.model}' ORDER BY ordinal")
        assert found == expected
        assert each.rows == len(expected) > 1
    assert ("lone",) in sql(location, "SELECT key FROM posteriors WHERE sd IS NULL")


def test_keys_stay_text_and_apart(db, location):
    draw = stats.randint(33, 127).rvs((3, 1000), random_state=1)
    long = ["".join(map(chr, row)) for row in draw]
    keys = [("a|b", "c", "%s"), ("a", "b|c", "%s"), ("'; --", '"\\', "007"), ("שלום", ":rows", "?"), tuple(long)]
    db.create("m", "beta", "won", by=["x", "n", "key"])
    db.feed("m", [dict(zip(["x", "n", "key"], key, strict=True), won=1) for key in keys])
    db.publish()
    found = {row[1:]: row[0] for row in sql(location, "SELECT key, key1, key2, key3 FROM posteriors")}
    assert found.keys() == set(keys)
    assert [found[key] for key in keys[:3]] == [r"a\|b|c|%s", r"a|b\|c|%s", "'; --|\"\\\\|007"]
    assert len(found[keys[-1]]) < 600


def test_an_empty_model_publishes_its_prior_or_no_rows(db, location):
    assert db.publish().notes == ["There is no model to publish."]
    db.create("whole", "beta", "won")
    db.create("keyed", "beta", "won", by="shop")
    db.create("levels", "categorical", "colour")
    assert {each.model: each.rows for each in db.publish().models} == {"keyed": 0, "levels": 1, "whole": 1}
    found = sql(location, "SELECT model, key, term, n, mean FROM posteriors ORDER BY model")
    assert found == [("levels", None, None, 0, None), ("whole", None, None, 0, 0.5)]


def test_only_a_change_is_written(db, location):
    def written(*names, **options):
        return [(each.model, each.level) for each in db.publish(*names, **options).models if each.written]

    create(db)
    db.feed("s", events(20))
    assert written("rate", "rate", level=0.5) == [("rate", 0.5)]
    assert written() == [("line", 0.95)]
    assert written() == []
    assert written("line", again=True) == [("line", 0.95)]
    db.retract("s", 1)
    assert written() == [("line", 0.95), ("rate", 0.5)]
    assert shown(location) == [(21, 5, 19)]
    assert stored(location) == (2, 13)


@sqlite_only
def test_a_mistake_publishes_nothing(db, location):
    create(db)
    with pytest.raises(NotFoundError, match="did you mean 'line'"):
        db.publish("rate", "lime")
    with pytest.raises(QueryError, match="between 0 and 1"):
        db.publish(level=95)
    assert stored(location) == (0, 0)


def test_readers_see_one_position_whole_and_writers_go_on(db, location, meanwhile):
    seen = []
    meanwhile(lambda: seen.append((shown(location), db.feed("s", events(1)).position)))
    assert seen == [([(40, 5, 40)], position) for position in range(51, 56)]
    assert (shown(location), stored(location)) == ([(50, 5, 50)], (1, 5))


def test_a_slow_publisher_does_not_replace_a_later_position(db, location, meanwhile):
    [slow] = meanwhile(lambda: (db.feed("s", events(1)), db.publish("rate"))).models
    assert (slow.written, slow.position, shown(location), stored(location)) == (False, 51, [(51, 5, 51)], (1, 5))


def test_a_publisher_overtaken_at_its_end_or_before_its_start_gives_way(db, location, meanwhile, monkeypatch):
    steps = iter([False] * 4 + [True])
    assert not meanwhile(lambda: next(steps) and (db.feed("s", events(1)), db.publish("rate"))).models[0].written
    db.feed("s", events(1))
    replace = publish._replace

    def late(*arguments):
        monkeypatch.setattr(publish, "_replace", replace)
        db.feed("s", events(1))
        db.publish("rate")
        return replace(*arguments)

    monkeypatch.setattr(publish, "_replace", late)
    assert not meanwhile(lambda: None).models[0].written
    assert (shown(location), stored(location)) == ([(53, 5, 53)], (1, 5))


@pytest.mark.parametrize("killed", [False, True])
def test_a_failed_publisher_leaves_the_old_rows_and_the_next_tidies_up(db, location, meanwhile, monkeypatch, killed):
    if killed:
        monkeypatch.setattr(published, "abandon", lambda *_: None)
    with pytest.raises(ZeroDivisionError):
        meanwhile(lambda: 1 / 0)
    assert shown(location) == [(40, 5, 40)]
    db.publish("rate")
    assert (shown(location), stored(location)) == ([(50, 5, 50)], (1, 5))


def test_rows_go_with_their_model_or_stream(db, location, meanwhile):
    db.publish("line")
    with pytest.raises(NotFoundError, match="dropped while it was being published"):
        meanwhile(lambda: db.drop("rate"))
    db.create("rate", "beta", "won", stream="s")
    assert (shown(location), stored(location)) == ([], (1, 8))
    db.drop("s", stream=True)
    assert stored(location) == (0, 0)


@sqlite_only
def test_a_model_that_awaits_a_backfill_holds_up_no_other(db, location, tmp_path):
    create(db)
    (tmp_path / "old.jsonl").write_text(lines(events(20)))
    db.backfill("s", tmp_path / "old.jsonl")
    db.create("late", "beta", "won", stream="s")
    result = db.publish()
    assert [each.model for each in result.models] == ["line", "rate"]
    assert result.notes[0].startswith("Left out late: ")
    assert shown(location) == [(1, 5, 20)]
    with pytest.raises(BackfilledError):
        db.publish("late")


def test_a_backup_keeps_what_was_published(db, location, tmp_path):
    create(db)
    db.feed("s", events(20))
    db.publish()
    db.backup(tmp_path / "copy.db")
    query = "SELECT model, key, term, mean, position FROM posteriors ORDER BY model, ordinal"
    assert sql(str(tmp_path / "copy.db"), query) == sql(location, query)


@sqlite_only
def test_one_key_is_found_by_an_index(db, location):
    plan = sql(location, "EXPLAIN QUERY PLAN SELECT mean FROM posteriors WHERE model = 'm' AND key = 'k'")
    assert "published_keys (publication=? AND key=?)" in str(plan)


@postgres_only
def test_a_reader_of_the_view_needs_no_right_to_the_log(db, location, postgres):
    create(db)
    db.feed("s", events(20))
    postgres.sql("DROP ROLE IF EXISTS bi; CREATE ROLE bi LOGIN")
    postgres.sql("GRANT USAGE ON SCHEMA streamlearn TO bi; GRANT SELECT ON streamlearn.posteriors TO bi")
    db.publish()
    reader = location.replace("postgres@", "bi@")
    assert shown(reader) == [(20, 5, 20)]
    with pytest.raises(psycopg.errors.InsufficientPrivilege):
        sql(reader, "SELECT * FROM segments")


@sqlite_only
def test_the_daemon_keeps_them_fresh(db, cli, location):
    assert "not a duration" in cli.error("serve", "--publish-every", "0", status=2)
    with Daemon(cli, "--publish-every", "0.05s") as daemon:
        create(db)
        for position in (40, 80):
            daemon.post(events(40))
            wait_until(lambda position=position: shown(location) == [(position, 5, position)])
