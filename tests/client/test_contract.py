"""What the Python API promises, on a database and through a daemon alike."""

import gzip
import json
import random
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from threading import Event
from uuid import UUID

import numpy as np
import pandas as pd
import polars as pl
import pytest

import streamlearn
from streamlearn import errors
from streamlearn.plots.chart import Chart
from streamlearn.service import results
from tests.client.conftest import BODY_BYTES
from tests.program import digests, wait_until
from tests.service.events import MODELS, create, events, expected_digests, in_memory, lines, logged

FAMILIES = [
    ("beta", "won"),
    ("poisson", "won"),
    ("gaussian", "y"),
    ("gaussian", "x + y"),
    ("categorical", "won"),
    ("regression", "y ~ x"),
    ("regression", "log(y) ~ x"),
]


def plain(result):
    return result.model_dump_json(exclude_unset=True)


def wide(count, seed=0):
    """Events that together are larger than a body may be."""
    noise = random.Random(seed)
    return [event | {"note": noise.randbytes(BODY_BYTES * 5 // 8 // count).hex()} for event in events(count, seed)]


def test_models_are_created_applied_listed_and_dropped(db):
    made = [db.create("rate", "beta", "won", by=iter(["shop"]), stream="s", half_life=20) for _ in range(2)]
    assert [(type(found), found.created) for found in made] == [(results.Created, True), (results.Created, False)]
    assert made[0].spec == streamlearn.Spec.of("beta", "won", by="shop", half_life=20)
    Path("m.toml").write_text('[models."é.1"]\nfamily = "poisson"\nformula = "won"\nstream = "s"\n')
    assert [found.model for found in db.apply("m.toml").models] == ["é.1"]
    assert [found.model for found in db.models().models] == ["rate", "é.1"]
    assert db.drop("é.1").models == ["é.1"]
    db.create("other", "beta", "won")
    assert ([found.stream for found in db.status("s").streams], db.status().database) == (["s"], db.name)
    assert db.drop("s", stream=True) == results.Dropped(models=["rate"], stream="s", notes=[])
    assert [found.stream for found in db.status().streams] == ["other"]


def test_every_kind_of_source_gives_one_digest(db):
    create(db)
    parts = [events(20, seed) for seed in range(9)]
    frames = [pl.DataFrame(part) for part in parts]
    Path("a.jsonl.gz").write_bytes(gzip.compress(lines(parts[5]).encode()))
    Path("b.csv").write_text(frames[6].write_csv(separator=";", decimal_comma=True), encoding="utf-16")
    frames[7].write_parquet("c.parquet")
    Path("d.json").write_text(json.dumps(parts[8], indent=1))
    db.feed("s", parts[0][0], iter(parts[0][1:]), parts[1], frames[2], pd.DataFrame(parts[3]), frames[4].to_arrow())
    db.feed("s", "a.jsonl.gz")
    db.feed("s", Path("b.csv"), encoding="utf-16")
    fed = db.feed("s", "c.parquet", "d.json")
    assert (type(fed), fed.read, fed.position, fed.skipped) == (results.Fed, 40, 180, {"rate": 0, "line": 0})
    assert digests(db) == expected_digests([event for part in parts for event in part])
    assert db.feed("s", []).position == 180


def test_values_that_json_lacks_keep_their_meaning(db):
    db.create("m", "gaussian", "x", by="who", time="at", id="id")
    when, who = datetime(2024, 3, 1, 12, tzinfo=UTC), UUID(int=5)
    records = [
        {"id": 2**70, "x": np.float32(0.5), "who": who, "at": when, "rest": {"a": [1]}},
        {"id": who, "x": Decimal("1.50"), "who": who, "at": date(2024, 3, 5)},
        {"id": 3, "x": float("nan"), "who": "a=b&c", "at": when},
        {"id": 3, "x": 9, "x\0": 1, "who": 7.0, "at": when},
    ]
    frame = pl.DataFrame(records[3:]).drop("x\0").with_columns(id=4, large=pl.lit(2**100, pl.Int128))
    fed = db.feed("m", records, frame)
    assert (fed.accepted, fed.duplicates, fed.conflicts, fed.skipped) == (4, 1, 1, {"m": 1})
    assert "the difference is in x, who, x\\x00." in fed.notes[0]
    assert fed.notes[1:] == ["m skipped 1 event: x is missing."]

    def mean(key, **window):
        return db.posterior("m", {"who": key}, **window).posteriors[0].mean_ml

    assert [mean(who), mean(who, since=timedelta(days=1)), mean(who, until=when + timedelta(1))] == [1, 1.5, 0.5]
    assert [mean(np.int64(7), at=np.int64(4)), mean("a=b&c"), mean(who, since=when.timestamp() + 1)] == [9, None, 1.5]
    assert (db.retract("m", id=who).retracted, db.retract("m", np.int64(4), id={2**70}).retracted) == ([2], [1, 4])


@pytest.mark.parametrize("form", ["dicts", "frame", "a.csv", "a.parquet"])
def test_a_source_larger_than_a_body_keeps_its_digest_and_its_rejects_their_places(db, form):
    create(db)
    records, bad = [event | {"x": str(event["x"]), "won": str(event["won"])} for event in wide(300)], [0, 150, 299]
    for row in bad:
        records[row] |= {"x": "many", "won": ""}
    frame = pl.DataFrame(records)
    frame.write_csv("a.csv"), frame.write_parquet("a.parquet")
    fed = db.feed("s", {"dicts": records, "frame": frame}.get(form, form))
    assert (fed.read, fed.rejected, fed.notes) == (300, 3, ["Rejected 3 records: x is not a number."])
    assert digests(db) == expected_digests([event for row, event in enumerate(records) if row not in bad])
    found, source = db.rejects("s").rejects, form if "." in form else "the input"
    assert [(reject.source, reject.line) for reject in found] == [(source, row + 1 + (form == "a.csv")) for row in bad]
    assert all(records[row]["note"] in reject.record for row, reject in zip(bad, found, strict=True))
    assert len(db.rejects("s", limit=1).rejects) == 1


def test_feeding_a_file_twice_counts_it_once(db):
    create(db)
    records, file = events(150), Path("a.jsonl")
    file.write_text(lines(records[:100]))
    assert [db.feed("s", file).accepted for _ in range(2)] == [100, 0]
    Path("b.jsonl.gz").write_bytes(gzip.compress(lines(records).encode()))
    assert db.preview("s", "b.jsonl.gz").accepted == 50
    fed = db.feed("s", "b.jsonl.gz")
    assert (fed.accepted, fed.notes) == (50, ["What had been fed of b.jsonl.gz before was not counted again."])
    file.write_text(lines(events(3, 1)))
    with pytest.raises(errors.InputError, match=r"a\.jsonl has changed since it was fed"):
        db.feed("s", file)
    assert [db.feed("s", file, again=again).accepted for again in (True, True, False)] == [3, 3, 0]
    assert digests(db) == expected_digests(records + events(3, 1) * 2)


def test_feeds_of_one_file_at_once_count_it_once(db):
    create(db)
    Path("a.jsonl").write_text(lines(records := events(1500)))
    with ThreadPoolExecutor(3) as threads:
        assert sum(threads.map(lambda _: db.feed("s", "a.jsonl").accepted, range(3))) == 1500
    assert digests(db) == expected_digests(records)


def test_a_file_is_followed_through_a_rotation_and_a_restart(db):
    create(db)
    file, records = Path("a.log"), events(30)
    for start in 0, 10, 20:
        with file.open("a") as log:
            log.write(lines(records[start : start + 5]))
        with ThreadPoolExecutor(1) as thread:
            fed = thread.submit(db.feed, "s", "a.log", follow=True, stop=(stop := Event()))
            try:
                wait_until(lambda at=start + 5: db.models().models[0].position == at)
                file.rename(f"a.log.{start}")
                file.write_text(lines(records[start + 5 : start + 10]))
                wait_until(lambda at=start + 10: db.models().models[0].position == at)
            finally:
                stop.set()
        assert fed.result().accepted == 10
    assert digests(db) == expected_digests(records)


def test_each_family_answers_in_its_own_classes(db):
    records = [event | {"y": abs(event["y"])} for event in events(60)]
    for number, (family, formula) in enumerate(FAMILIES):
        db.create(f"m{number}", family, formula, by="shop", stream="s")
    db.feed("s", records)
    for number, (family, formula) in enumerate(FAMILIES):
        (model := streamlearn.Model(family, formula, by="shop")).learn_many(records[:50])
        name, point, ask = f"m{number}", {"x": 1} if "~" in formula else {}, {"at": 50, "level": 0.8}
        found = db.posterior(name, **ask)
        assert (type(found), found.posteriors) == (results.Posteriors, model.posteriors(level=0.8))
        assert found.posteriors[0].model_fields_set == model.posteriors()[0].model_fields_set
        assert db.predict(name, records[:3], **ask).predictions == model.predict_many(records[:3], level=0.8)
        each = [point | entry.key for entry in found.posteriors]
        assert db.predict(name, point, **ask).predictions == model.predict_many(each, level=0.8)


def test_predictions_at_a_large_file_keep_its_order(db):
    create(db)
    db.feed("s", records := events(50))
    points = events(1500, 1)
    expected = [entry.mean for entry in in_memory(records)["line"].predict_many(points)]
    Path("points.jsonl").write_text(lines(points[:1000]) + "{oops\n" + lines(points[1000:]))
    expected.insert(1000, None)
    found = db.predict("line", "points.jsonl")
    assert ([entry.mean for entry in found.predictions], found.unusable) == (pytest.approx(expected), 1)
    written = db.predict("line", "points.jsonl", output="out.parquet")
    assert (type(written), written.file, written.rows) == (results.PredictionsWritten, "out.parquet", 1501)
    assert (pl.read_parquet("out.parquet")["mean"].to_list(), written.notes) == (pytest.approx(expected), found.notes)
    long = [{"x": 1, "shop": f"{number:01000}"} for number in range(1200)]
    assert [entry.key["shop"] for entry in db.predict("rate", long).predictions] == [point["shop"] for point in long]
    assert db.predict("line", []).predictions == []


def test_decisions(db):
    create(db)
    db.feed("s", [{"shop": "a", "won": 1}, {"shop": "b", "won": 0}])
    compared = db.compare("rate", against="b")
    assert [key.p_best for key in compared.keys] == pytest.approx([5 / 6, 1 / 6])  # Beta(2, 1) against Beta(1, 2)
    assert compared.keys[0].difference == pytest.approx(1 / 3)
    assert db.choose("rate", among=("new",), seed=1).key == {"shop": "new"}
    assert db.evaluate("rate").log_density == pytest.approx(np.log(0.5))
    db.feed("s", events(100))
    assert db.select("line").keys[0].best == 2


def test_a_flag_names_a_key(db):
    db.create("m", "beta", "won", by="treated")
    db.feed("m", [{"treated": True, "won": 1}, {"treated": False, "won": 0}])
    assert [entry.control for entry in db.compare("m", against=False).keys] == [True, False]
    assert db.choose("m", among=[True]).choices[0].key == {"treated": "true"}


def test_posteriors_are_published(db):
    create(db)
    db.feed("s", events(30))
    found = [db.publish("rate", level=0.9).models, db.publish("rate").models, db.publish(again=True).models[1:]]
    assert [(one.rows, one.level, one.written) for [one] in found] == [(5, 0.9, True), (5, 0.9, False), (5, 0.9, True)]


def test_a_plot_is_drawn_here(db):
    create(db)
    db.feed("s", events(30))
    assert db.plot("rate", {"shop": "shop1"}, output="a.svg", at=20).chart == db.chart("rate", {"shop": "shop1"}, at=20)
    assert Path("a.svg").read_text().rstrip().endswith("</svg>")


def test_a_stream_is_exported_replayed_and_backed_up(db, tmp_path):
    create(db, id="id")
    db.feed("s", records := events(40))
    assert db.retract("s", 1, id=["0-1"]) == results.Retracted(stream="s", retracted=[1, 2], position=42, notes=[])
    expected = expected_digests(records[2:])
    assert [event["id"] for event in logged(db, tmp_path)] == [event["id"] for event in records[2:]]
    assert db.export("s", "a.csv.gz") == results.Exported(stream="s", file="a.csv.gz", position=42, events=38, notes=[])
    assert len(gzip.decompress(Path("a.csv.gz").read_bytes()).splitlines()) == 39
    assert {name: check.digest for name, check in db.replay("s", rebuild=True).models.items()} == expected
    assert db.backup("copy.db").bytes == Path("copy.db").stat().st_size
    with streamlearn.open("copy.db", create=False) as copy:
        assert digests(copy) == expected
    db.export("s", "a.parquet")
    with pytest.raises(errors.ConflictError, match="already has 's'"):
        db.replay(from_file="a.parquet")
    db.drop("s", stream=True)
    assert db.replay(from_file="a.parquet").exit_status == 0
    assert digests(db) == expected


REFUSED = [
    (errors.SpecError, "no family 'bta'", lambda db: db.create("m", "bta", "x")),
    (errors.SpecError, "cannot be a name", lambda db: db.create("a/b", "beta", "x")),
    (errors.ConflictError, "already exists", lambda db: db.create("rate", "beta", "x")),
    (errors.InputError, "Cannot read none.toml", lambda db: db.apply("none.toml")),
    (errors.NotFoundError, "did you mean 'line'", lambda db: db.posterior("lime")),
    (errors.NotFoundError, "no model '..'", lambda db: db.drop("..")),
    (errors.NotFoundError, "no model '../streams/s'", lambda db: db.drop("../streams/s")),
    (errors.NotFoundError, r"no stream 's\?'", lambda db: db.drop("s?", stream=True)),
    (errors.NotFoundError, "no stream 's/rejects'", lambda db: db.status("s/rejects")),
    (errors.NotFoundError, "no stream ''", lambda db: db.status("")),
    (errors.NotFoundError, "'rate' is a model", lambda db: db.feed("rate", [])),
    (errors.NotFoundError, "no stream 'none'", lambda db: db.export("none", "a.csv")),
    (errors.PositionError, "past the end", lambda db: db.predict("line", [], at=9)),
    (errors.PositionError, "past the end", lambda db: db.retract("s", 9)),
    (errors.QueryError, "Name the events", lambda db: db.retract("s")),
    (errors.QueryError, "'att' is not valid", lambda db: db.compare("rate", att=1)),
    (errors.QueryError, "not a key field", lambda db: db.posterior("rate", {"at": 1})),
    (errors.QueryError, "x is not a number", lambda db: db.predict("line", {"x": "many", "shop": "a"})),
    (errors.QueryError, "--output goes with", lambda db: db.predict("line", {"x": 1}, output="a.csv")),
    (errors.QueryError, "either a stream", lambda db: db.replay()),
    (errors.SpecError, "prior", lambda db: db.posterior("rate", prior="nonsense")),
    (errors.InputError, "has no field 'won'", lambda db: db.feed("s", [{"wrong": 1}])),
    (errors.InputError, "has no field 'x'", lambda db: db.predict("line", [{"shop": "a"}])),
    (errors.InputError, "Cannot read none.csv", lambda db: db.feed("s", "none.csv")),
    (errors.InputError, "Cannot tell what to write", lambda db: db.export("s", "a.xlsx")),
    (errors.InputError, "Cannot write none/a.csv", lambda db: db.export("s", "none/a.csv")),
    (errors.InputError, "already exists", lambda db: db.backup(".")),
    (TypeError, "unexpected keyword", lambda db: db.rejects("s", limt=1)),
]


def test_errors_have_their_classes_and_change_nothing(db):
    create(db)
    for kind, words, call in REFUSED:
        with pytest.raises(kind, match=words) as raised:
            call(db)
        assert raised.type is kind
    assert [(found.model, found.position) for found in db.models().models] == [(name, 0) for name in sorted(MODELS)]
    assert [path for path in Path().iterdir() if not path.name.startswith("local.db")] == []


@pytest.mark.parametrize(
    ("options", "account"),
    [({"where": "user != 0"}, (2, None)), ({"unit": "user", "time": "t", "horizon": "5s"}, (None, 2))],
    ids=["filter", "units"],
)
def test_predictions_at_a_table_say_what_the_model_left_out(db, options, account):
    db.create("m", "beta", "won", **options)
    db.feed("m", [{"user": second // 2, "t": 1_700_000_000 + second, "won": second % 3 == 0} for second in range(20)])
    found = db.predict("m", pl.DataFrame({"row": [1, 2]}))
    assert (len(found.predictions), found.ignored, found.pending) == (2, *account)


def test_both_give_equal_results(local, remote):
    Path("a.csv").write_text(pl.DataFrame(events(80)).write_csv() + "9,shop1,many,1,1\n9,shop1,1,,0.5\n")
    for call in [
        lambda db: [db.create(name, stream="s", **model) for name, model in MODELS.items()][-1],
        lambda db: db.preview("s", "a.csv"),
        lambda db: db.feed("s", "a.csv"),
        lambda db: db.posterior("line", matrix=True, prior="flat"),
        lambda db: db.posterior("rate", top=2, prior="pooled"),
        lambda db: db.posterior("rate", until="2001-01-01"),
        lambda db: db.predict("line", "a.csv", at=30),
        lambda db: db.predict("rate", "a.csv", until="2001-01-01"),
        lambda db: db.predict("rate"),
        lambda db: db.compare("rate", minimize=True),
        lambda db: db.compare("rate", against={"shop": "shop1"}),
        lambda db: db.choose("rate", seed=3, top=2),
        lambda db: db.evaluate("line", at=40, next=30),
        lambda db: db.evaluate("rate", policy="thompson", propensity="x", minimize=True),
        lambda db: db.select("line"),
        lambda db: db.chart("rate", top=2),
        lambda db: db.chart("line", {"shop": "shop1"}, kind="curve"),
        lambda db: db.replay("s"),
        lambda db: db.models(),
        lambda db: db.drop("line"),
    ]:
        here, there = call(local), call(remote)
        assert there == here
        assert isinstance(here, Chart) or plain(there) == plain(here)
