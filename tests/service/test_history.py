"""Any point of the log answers as a run that stopped there, whatever lies in between."""

import time
from datetime import UTC, datetime

import polars as pl
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import streamlearn
from streamlearn.errors import ConflictError, InputError, NotFoundError, PositionError, QueryError
from streamlearn.model import snapshot
from streamlearn.store import catalog, segments, snapshots
from streamlearn.store.compact import compact
from tests.program import digests
from tests.service.events import MODELS, create, events, expected_digests, in_memory, lines, logged

STEPS = st.lists(
    st.one_of(
        st.tuples(st.just("feed"), st.integers(1, 30)),
        st.tuples(st.just("retract"), st.integers(0, 10**6)),
        st.tuples(st.just("query"), st.integers(0, 10**6)),
        st.tuples(st.sampled_from(["snapshot", "compact"]), st.just(0)),
    ),
    min_size=4,
    max_size=25,
)


def live_at(log, position):
    """`log` holds events, and for each retraction the position of its target."""
    void = {entry for entry in log[:position] if isinstance(entry, int)}
    return [entry for at, entry in enumerate(log[:position], 1) if isinstance(entry, dict) and at not in void]


def assert_answers(db, log, position):
    for name, model in in_memory(live_at(log, position)).items():
        assert db.posterior(name, at=position).posteriors == model.posteriors()


@settings(max_examples=12)
@given(STEPS)
def test_every_position_answers_as_a_run_that_stopped_there(db, location, tmp_path_factory, monkeypatch, steps):
    monkeypatch.setattr(snapshots, "SPACING_BYTES", 2**17)
    monkeypatch.setattr(snapshots, "_thin", lambda *_: None)
    monkeypatch.setattr("streamlearn.store.compact._FAN_IN", 2)
    folder, log = tmp_path_factory.mktemp("run"), []
    create(db, id="id")
    try:
        for seed, (step, number) in enumerate([("feed", 5), *steps]):
            if step == "feed":
                log += (batch := events(number, seed))
                assert db.feed("s", batch).position == len(log)
            elif step == "retract" and (live := live_at(log, len(log))):
                log.append(log.index(live[number % len(live)]) + 1)
                assert db.retract("s", log[-1]).position == len(log)
            elif step == "snapshot":
                assert all(check.matches for check in db.replay("s", rebuild=True).models.values())
            elif step == "compact":
                compact(db._context.store, db._context.store.reading(stream_id))
            else:
                assert_answers(db, log, number % (len(log) + 1))

        expected = expected_digests(live_at(log, len(log)))
        assert digests(db) == expected
        assert {name: (check.digest, check.matches) for name, check in db.replay("s").models.items()} == {
            name: (digest, True) for name, digest in expected.items()
        }
        assert [event["id"] for event in logged(db, folder)] == [event["id"] for event in live_at(log, len(log))]
        db.export("s", folder / "run.parquet")
        with streamlearn.open(location) as cold, streamlearn.open(folder / "copy.db") as copy:
            assert copy.replay(from_file=folder / "run.parquet").exit_status == 0
            for position in (len(log), len(log) // 2, 0):
                assert_answers(cold, log, position)
                assert_answers(copy, log, position)
            again = copy.feed("s", [entry for entry in log if isinstance(entry, dict)])
            assert again.duplicates == len(live_at(log, len(log)))
    finally:
        db.drop("s", stream=True)


def stream_id(connection):
    return catalog.stream_named(connection, "s").id


def test_a_later_model_learns_from_the_whole_log(db, tmp_path):
    records = events(200)
    db.create("rate", stream="s", **MODELS["rate"])
    (tmp_path / "a.jsonl").write_text(lines(records[:100]))
    pl.DataFrame(records[100:150]).write_csv(tmp_path / "b.csv")
    db.feed("s", tmp_path / "a.jsonl", tmp_path / "b.csv")
    assert db.create("line", stream="s", **MODELS["line"]).position == 150
    db.feed("s", records[150:])
    assert digests(db) == expected_digests(records)

    db.export("s", tmp_path / "run.parquet")
    with streamlearn.open(tmp_path / "copy.db") as copy:
        copy.replay(from_file=tmp_path / "run.parquet")
        assert digests(copy) == expected_digests(records)
        assert copy.feed("s", tmp_path / "a.jsonl").read == 0
        with pytest.raises(ConflictError, match="already has 's'"):
            copy.replay(from_file=tmp_path / "run.parquet")


def test_a_later_model_may_take_a_field_in_another_role(db):
    db.create("first", "regression", "y ~ hour + x + C(size)", stream="s")
    records = [{"y": i, "hour": i % 3, "x": i / 2, "size": size} for i, size in enumerate(["1", "2", "XL", "4"])]
    db.feed("s", records)
    db.create("levels", "regression", "y ~ C(hour)", stream="s")
    assert db.posterior("levels").posteriors[0].terms == ["1", "C(hour)[0]", "C(hour)[1]", "C(hour)[2]"]
    assert (
        "skipped 1 event: size is not a number" in db.create("numbers", "regression", "y ~ size", stream="s").notes[0]
    )
    with pytest.raises(streamlearn.StreamlearnError, match=r"stores x as numbers, and 0\.5"):
        db.create("lossy", "regression", "y ~ C(x)", stream="s")


@pytest.mark.parametrize("change", ["value", "row"])
def test_an_altered_export_is_not_imported(db, tmp_path, change):
    create(db)
    db.feed("s", events(20))
    db.export("s", path := tmp_path / "run.parquet")
    frame, metadata = pl.read_parquet(path), {"streamlearn": pq.read_metadata(path).metadata[b"streamlearn"].decode()}
    altered = frame.with_columns(pl.col("y") + 1e-9) if change == "value" else frame.filter(pl.col("_position") != 7)
    altered.write_parquet(path, metadata=metadata)
    with streamlearn.open(tmp_path / "copy.db") as copy:
        if change == "value":
            result = copy.replay(from_file=path)
            assert (result.exit_status, result.models["line"].matches, result.models["rate"].matches) == (
                1,
                False,
                True,
            )
        else:
            with pytest.raises(InputError, match="not those that were exported"):
                copy.replay(from_file=path)
        assert copy.status().streams == []


def test_one_key_loads_one_part_of_a_snapshot(db, location, tmp_path, monkeypatch):
    monkeypatch.setattr(snapshot, "_PART_BYTES", 400)
    db.create("m", "beta", "won", by="user")
    records = [{"user": f"u{i % 200:03}", "won": i % 3 == 0} for i in range(1000)]
    (tmp_path / "a.jsonl").write_text(lines(records[:900]))
    db.feed("m", tmp_path / "a.jsonl")
    db.feed("m", records[900:])
    loaded, unpack = [], snapshot.unpack
    monkeypatch.setattr(
        snapshot, "unpack", lambda s, h, parts, only: unpack(s, h, loaded.extend(parts) or loaded[-1:], only)
    )
    for user in ("a", "u000", "u150", "u199", "z"):
        loaded.clear()
        with streamlearn.open(location) as cold:
            wins = [record["won"] for record in records if record["user"] == user]
            found = cold.posterior("m", {"user": user}).posteriors[0]
            assert (found.a, found.b) == (1 + sum(wins), 1 + len(wins) - sum(wins))
        if wins:  # For an unknown key, all parts are searched for the nearest known one.
            assert len(loaded) == 1


def test_small_segments_merge_and_nothing_else_changes(db, tmp_path):
    create(db)
    records = events(300)
    for record in records:
        db.feed("s", record)
    db.export("s", tmp_path / "before.parquet")
    store = db._context.store
    while compact(store, store.reading(stream_id)):
        pass
    assert db.status().streams[0].segments < 40
    db.export("s", tmp_path / "after.parquet")
    assert pl.read_parquet(tmp_path / "after.parquet").equals(pl.read_parquet(tmp_path / "before.parquet"))
    assert {name: check.digest for name, check in db.replay("s").models.items()} == expected_digests(records)


def test_snapshots_never_outgrow_the_log(db, tmp_path):
    db.create("m", "regression", "y ~ C(id)")
    for seed in range(6):
        (path := tmp_path / f"{seed}.jsonl").write_text(lines(events(10, seed)))
        db.feed("m", path)
    assert db.status().streams[0].models[0].snapshots == 1
    assert db.replay("m").models["m"].snapshots == 1


def test_positions_outside_the_log(db):
    create(db)
    db.feed("s", events(3))
    with pytest.raises(PositionError, match="Position 4 is past the end of 's', which holds 3 events"):
        db.posterior("rate", at=4)
    with pytest.raises(PositionError, match="cannot be -1"):
        db.posterior("rate", at=-1)


def test_retracting(db):
    create(db, id="id")
    records = events(5)
    db.feed("s", records)
    assert db.retract("s", 1, id="0-3").retracted == [1, 4]
    again = db.retract("s", 1)
    assert (again.retracted, again.position, again.notes) == ([], 7, ["1 event had been retracted already."])
    for positions, error in [((2, 6), "holds no event"), ((0,), "holds no event"), ((2, 8), "past the end")]:
        with pytest.raises(PositionError, match=error):
            db.retract("s", *positions)
    with pytest.raises(QueryError, match="whole number"):
        db.retract("s", [2, 3])
    with pytest.raises(NotFoundError, match="no live event with the id '0-3'"):
        db.retract("s", id=["0-1", "0-3"])
    fed = db.feed("s", records)
    assert (fed.accepted, fed.duplicates) == (2, 3)
    assert digests(db) == expected_digests([records[i] for i in (1, 2, 4, 0, 3)])


def test_a_retracted_giant_leaves_no_trace(db):
    db.create("m", "regression", "y ~ x")
    records = [{"x": i, "y": i / 7} for i in range(9)]
    db.feed("m", [{"x": 1e50, "y": -1e55}, *records])
    db.retract("m", 1)
    clean = streamlearn.Model("regression", "y ~ x")
    clean.learn_many(records)
    assert digests(db) == {"m": clean.digest}


def test_a_window_on_arrival_reads_only_its_segments(db, monkeypatch):
    create(db)
    batches, moments = [events(10, seed) for seed in range(3)], []
    for batch in batches:
        moments.append(datetime.now(UTC))
        db.feed("s", batch)
        time.sleep(0.002)
    read, spans = segments.read, []
    monkeypatch.setattr(segments, "read", lambda c, s, *span: spans.append(span[:2]) or read(c, s, *span))
    found = db.posterior("line", since=moments[1].isoformat(), until=moments[2].timestamp())
    assert found.posteriors == in_memory(batches[1])["line"].posteriors()
    assert spans == [(10, 20)]
    assert db.posterior("line", since="1h").posteriors[0].n == 30
    assert "window is empty" in db.posterior("line", until="2001-01-01").notes[0]
    with pytest.raises(QueryError, match="window is empty"):
        db.posterior("line", since="2024-01-02", until="2024-01-01")
    with pytest.raises(QueryError, match="--since takes a time"):
        db.posterior("line", since="yesterday")
