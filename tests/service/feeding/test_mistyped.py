"""No model costs another an event, and rejects can be tried again."""

from concurrent.futures import ThreadPoolExecutor

import pytest

import streamlearn
from streamlearn.errors import InputError, SpecError
from tests.program import digests, sqlite_only
from tests.server.daemon import Daemon

PLANS = [{"c": number % 2, "plan": ["free", "pro", "team"][number % 3]} for number in range(120)]


def learned(db, model):
    return sum(found.n for found in db.posterior(model).posteriors)


def test_a_type_ends_with_the_last_model_that_reads_the_field(db):
    db.create("rate", "beta", "c", stream="s")
    db.create("slip", "regression", "c ~ plan", stream="s")
    db.feed("s", {"c": 1})
    db.drop("slip")
    assert (db.feed("s", PLANS).accepted, db.status().streams[0].fields) == (120, {"c": "flag"})
    db.create("right", "regression", "c ~ C(plan)", stream="s")
    assert (learned(db, "rate"), learned(db, "right")) == (121, 120)


@sqlite_only
def test_fractions_can_be_keys_once_no_model_reads_them_as_numbers(db):
    db.create("slip", "regression", "c ~ plan", stream="s")
    db.feed("s", {"c": 1, "plan": "2.5"})
    with pytest.raises(SpecError, match="lost the spelling"):
        db.create("right", "beta", "c", by="plan", stream="s")
    db.drop("slip")
    assert "stored as numbers" in db.create("right", "beta", "c", by="plan", stream="s").notes[0]
    db.feed("s", {"c": 1, "plan": "2.5"})
    assert [(found.key, found.n) for found in db.posterior("right").posteriors] == [({"plan": "2.5"}, 2)]


@pytest.mark.parametrize("through", ["python", "client"])
def test_a_mistyped_value_is_kept_and_only_its_readers_skip_the_event(db, cli, tmp_path, through):
    db.create("rate", "beta", "c", stream="s")
    db.create("slip", "regression", "c ~ plan", stream="s")
    (tmp_path / "a.csv").write_text(
        "c,plan\n" + "".join("{c},{plan}\n".format(**event) for event in PLANS) + "1,\n1,2\n"
    )
    if through == "python":
        fed = db.feed("s", tmp_path / "a.csv")
    else:
        with Daemon(cli) as daemon, streamlearn.open(daemon.url) as remote:
            fed = remote.feed("s", tmp_path / "a.csv")
    assert (fed.accepted, fed.exit_status) == (122, 3)
    assert (fed.skipped, fed.unusable) == ({"rate": 0, "slip": 121}, {"rate": 0, "slip": 120})
    assert db.status().streams[0].models[1].skipped == {"plan is not a number": 120, "plan is missing": 1}
    db.create("plans", "categorical", "plan", stream="s")
    assert db.posterior("plans").posteriors[0].terms == ["2", "free", "pro", "team"]
    assert db.replay("s").exit_status == 0

    for name in "out.parquet", "out.csv", "out.jsonl":
        db.export("s", tmp_path / name)
        with streamlearn.open(tmp_path / f"{name}.db") as other:
            for model in db.models().models:
                other.create(model.model, model.spec.family, model.spec.formula, stream="s")
            other.feed("s", tmp_path / name)
            assert digests(other) == digests(db)
    with streamlearn.open(tmp_path / "copy.db") as copy:
        assert copy.replay(from_file=tmp_path / "out.parquet").exit_status == 0
        assert copy.status().streams[0].models[1].skipped == db.status().streams[0].models[1].skipped


@sqlite_only
@pytest.mark.parametrize("value", [{"a": 1}, [1], "x" * 2000], ids=["object", "list", "long"])
def test_what_cannot_be_a_key_costs_only_the_keyed_model(db, value):
    db.create("rate", "beta", "c", stream="s")
    db.create("keyed", "beta", "c", by="user", stream="s")
    fed = db.feed("s", {"c": 1, "user": value})
    assert (fed.accepted, fed.unusable, learned(db, "rate")) == (1, {"rate": 0, "keyed": 1}, 1)
    assert (db.replay("s").exit_status, db.posterior("keyed").posteriors) == (0, [])


@sqlite_only
def test_a_field_serves_as_a_time_and_as_a_number(db):
    db.create("trend", "regression", "y ~ t", stream="s", prior="flat")
    db.create("recent", "gaussian", "y", stream="s", time="t", half_life="1h")
    db.feed("s", [{"t": 1_700_000_000 + t, "y": 2 * t} for t in range(5)])
    assert (db.posterior("trend").posteriors[0].mean[1], learned(db, "recent")) == (pytest.approx(2), 5)


@sqlite_only
def test_a_record_or_file_of_no_use_to_any_model_is_still_turned_away(db):
    db.create("rate", "beta", "c", stream="s")
    db.create("level", "gaussian", "y", stream="s")
    with pytest.raises(InputError, match="c is not a number"):
        db.feed("s", [{"c": "maybe", "y": "high"}] * 5)
    fed = db.feed("s", [{"c": 1, "y": 1}, {"c": "maybe"}, {"c": "maybe", "y": "high"}, {"c": "maybe", "y": 2}])
    assert (fed.accepted, fed.rejected) == (2, 2)


def test_rejects_are_read_again_as_their_sources_were(db, cli, tmp_path):
    db.create("level", "gaussian", "y", by="shop", stream="s")
    rows = ["a;1,5", "a;2,5", "a;3,5", "b;?", 'b;"4', "b;1;2", "caf\xe9;5,5"]
    cli.run("feed", "s", "-", "--format", "csv", input="\n".join(["shop;y", *rows, ""]), encoding="latin-1", status=3)
    db.feed("s", [{"shop": "c", "y": "?"}, {"shop": "c", "y": "high"}])
    before = [(reject.source, reject.line, reject.record) for reject in db.rejects("s").rejects]
    assert (len(before), db.rejects("s", retry=True).accepted) == (6, 0)
    assert sorted((reject.source, reject.line, reject.record) for reject in db.rejects("s").rejects) == sorted(before)

    fed = cli.json("rejects", "s", "--retry", "--missing", "?", "--encoding", "latin-1", status=3)
    assert (fed["read"], fed["accepted"], fed["rejected"], fed["skipped"]) == (6, 3, 3, {"level": 2})
    assert db.posterior("level", {"shop": "café"}).posteriors[0].mean == 5.5
    db.create("words", "categorical", "shop", stream="s")
    assert [db.rejects("s", retry=True).accepted for _ in range(2)] == [1, 0]
    assert (db.rejects("s").rejected, learned(db, "words"), db.replay("s").exit_status) == (2, 7, 0)


def test_retries_that_race_count_each_reject_once(db, cli, location):
    db.create("level", "gaussian", "y", stream="s")
    db.feed("s", {"y": 1})
    for number in range(30):
        db.feed("s", {"y": "?"}, timezone=f"+00:{number:02}")  # Each is read in a way of its own.
    with (
        Daemon(cli) as daemon,
        streamlearn.open(daemon.url) as remote,
        streamlearn.open(location) as other,
        ThreadPoolExecutor(3) as threads,
    ):
        fed = list(threads.map(lambda each: each.rejects("s", retry=True, missing="?"), [db, remote, other]))
    assert (sum(each.accepted for each in fed), db.status().streams[0].position, db.rejects("s").rejected) == (
        30,
        31,
        0,
    )


@sqlite_only
def test_the_start_of_a_record_is_never_taken_for_all_of_it(db, tmp_path, monkeypatch):
    db.create("level", "gaussian", "y", stream="s")
    (tmp_path / "a.csv").write_text("x,y\n1,1\n2," + "1" * 50)
    with monkeypatch.context() as patch:
        patch.setenv("STREAMLEARN_MAX_RECORD_BYTES", "20")
        assert db.feed("s", tmp_path / "a.csv").rejected == 1
    fed = db.rejects("s", retry=True)
    assert (fed.read, db.rejects("s").rejected) == (0, 1)
    assert "Left 1 record untried" in fed.notes[0]
