"""A model with units gives the answers of a plain model that is fed the units of a batch query."""

import copy
import sqlite3

import numpy as np
import polars as pl
import pytest

import streamlearn
from streamlearn import Model
from streamlearn.errors import ConflictError, InputError, LimitError, QueryError, SpecError
from tests.service.raw_logs import TOTALS, raw_log, units_by_sql

EXPOSED = {"by": "variant", "unit": "user", "start": "event == 'exposure'"}
FAMILIES = {
    "beta": ("bought", {}),
    "poisson": ("orders", {}),
    "gaussian": ("spent + basket + opening + closing", {}),
    "regression": ("spent ~ earlier", {}),
    "categorical": ("orders", {}),
}


def lets_of(formula):
    return {name: text for name, text in TOTALS.items() if name in formula}


def plain(family, formula, units, **options):
    model = Model(family, formula, by="variant", **options)
    model.learn_many([unit for unit in units if not unit["bot"]])
    return model


def figures(entries):
    return [entry.model_dump(exclude={"notes"}) for entry in entries]


def feed_in_pieces(learn_one, learn_many, events, random):
    start = 0
    while start < len(events):
        size = int(random.choice([1, 1, 3, 70, 150]))
        learn_one(events[start]) if size == 1 else learn_many(events[start : start + size])
        start += size
        yield min(start, len(events))


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("horizon", [None, 48])
def test_units_in_memory_equal_those_of_sql_after_every_piece(family, horizon):
    formula, events = FAMILIES[family][0], raw_log(len(family))
    options = {"time": "ts", "horizon": horizon and f"{horizon}h", "where": "not bot", "let": lets_of(formula)}
    model = Model(family, formula, **EXPOSED, **options)
    for position in feed_in_pieces(model.learn_one, model.learn_many, events, np.random.default_rng(1)):
        units, pending = units_by_sql(events[:position], horizon_hours=horizon)
        assert model.digest == plain(family, formula, units).digest
        assert (model.pending, model.ignored) == (pending, sum(bool(unit["bot"]) for unit in units))


def test_without_times_all_of_a_units_events_count():
    formula, events = "spent + opening + closing", raw_log(2)
    model = Model("gaussian", formula, **EXPOSED, where="not bot", let=lets_of(formula))
    for position in feed_in_pieces(model.learn_one, model.learn_many, events, np.random.default_rng(2)):
        assert model.digest == plain("gaussian", formula, units_by_sql(events[:position], timed=False)[0]).digest


def test_old_and_recent_units_are_revised_across_checkpoints():
    random = np.random.default_rng(3)
    count, model = 12_000, Model("poisson", "clicks", by="arm", unit="user", time="ts")
    table = pl.DataFrame(
        {"user": np.arange(count), "arm": random.integers(3, size=count), "ts": 1.7e9 + np.arange(count)}
    )
    clicks = np.zeros(count, int)
    model.learn_many(table.with_columns(clicks=0))
    for user in [count - 1, count - 700, 5000, count - 2, 0, 9000, count - 3]:
        model.learn_one({"user": user, "clicks": 2, "ts": 1.8e9})
        clicks[user] += 2
        expected = Model("poisson", "clicks", by="arm")
        expected.learn_many(table.with_columns(clicks=clicks))
        assert model.digest == expected.digest


def test_stored_units_equal_those_of_sql_at_any_position_with_retractions_and_after_replay(db, location):
    formula, events, random = "spent + orders", raw_log(4), np.random.default_rng(4)
    db.create("m", "gaussian", formula, **EXPOSED, time="ts", horizon="2d", where="not bot", let=lets_of(formula))
    for _ in feed_in_pieces(lambda one: db.feed("m", one), lambda many: db.feed("m", many), events, random):
        db.posterior("m")
    for position in random.integers(100, len(events), 5).tolist():
        units, pending = units_by_sql(events[:position], horizon_hours=48)
        found = db.posterior("m", at=position)
        assert figures(found.posteriors) == figures(plain("gaussian", formula, units).posteriors())
        assert found.pending == pending

    void = set(random.choice(len(events), 40, replace=False).tolist())
    db.retract("m", *(index + 1 for index in void))
    live = [event for index, event in enumerate(events) if index not in void]
    expected = plain("gaussian", formula, units_by_sql(live, horizon_hours=48)[0]).digest
    with streamlearn.open(location) as other:
        assert other.status("m").streams[0].models[0].digest == expected
    db.replay("m", rebuild=True)
    check = db.replay("m").models["m"]
    assert check.matches and check.snapshots and check.digest == expected


@pytest.mark.parametrize("horizon", [None, 48])
@pytest.mark.parametrize(
    "window", [{"since": "2024-01-03"}, {"until": "2024-01-06"}, {"since": "2024-01-02", "until": "2024-02-01"}]
)
def test_a_window_holds_the_units_that_start_in_it(tmp_path, horizon, window):
    events = raw_log(5, users=150)
    with streamlearn.open(tmp_path / "test.db") as db:
        options = {"time": "ts", "horizon": horizon and "2d", "where": "not bot", "let": lets_of("spent")}
        db.create("m", "gaussian", "spent", **EXPOSED, **options)
        db.feed("m", events)
        found, (units, pending) = db.posterior("m", **window), units_by_sql(events, True, horizon, **window)
    assert figures(found.posteriors) == figures(plain("gaussian", "spent", units).posteriors())
    assert found.pending == pending


@pytest.mark.parametrize("half_life", ["2d", "10"])
def test_a_half_life_runs_on_the_units_starts(half_life):
    events = raw_log(6)
    model = Model("beta", "bought", **EXPOSED, time="ts", where="not bot", let=lets_of("bought"), half_life=half_life)
    model.learn_many(events)
    expected = plain("beta", "bought", units_by_sql(events)[0], time="start", half_life=half_life)
    assert model.digest == expected.digest


def test_outcomes_may_come_in_a_file_of_their_own_before_or_after(cli, tmp_path):
    (tmp_path / "exposures.csv").write_text("user_id,variant\n1,a\n2,a\n3,b\n4,b\n1,b\n")
    (tmp_path / "purchases.csv").write_text("user_id,purchased\n1,1\n3,1\n3,1\n4,1\n9,1\n,1\n")
    for name, files in [("one", ["exposures.csv", "purchases.csv"]), ("other", ["purchases.csv", "exposures.csv"])]:
        cli.run("create", name, "beta", "purchased", "--by", "variant", "--unit", "user_id")
        for file in files:
            cli.run("feed", name, file)
        found = cli.json("posterior", name)
        assert [(entry["n"], entry["a"]) for entry in found["posteriors"]] == [(2, 2), (2, 3)]
        assert (found["pending"], found["without_unit"]) == (0, 2)
        assert "1 unit also started under another key, and kept the first." in found["notes"]


def test_a_restart_takes_the_units_from_a_snapshot(tmp_path):
    events, path = raw_log(7), tmp_path / "test.db"
    pl.DataFrame(events[:300]).write_ndjson(tmp_path / "first.jsonl")
    with streamlearn.open(path) as db:
        db.create("m", "beta", "bought", **EXPOSED, time="ts", horizon="2d", where="not bot", let=lets_of("bought"))
        db.feed("m", tmp_path / "first.jsonl")
    connection = sqlite3.connect(path)
    connection.execute("UPDATE segments SET typed = x'00' WHERE position <= 300")
    connection.commit()
    connection.close()
    with streamlearn.open(path) as db:
        for event in events[300:]:
            db.feed("m", event)
        found = db.posterior("m")
    assert figures(found.posteriors) == figures(plain("beta", "bought", units_by_sql(events, True, 48)[0]).posteriors())


def test_evaluate_scores_each_unit_by_those_that_started_before_it(tmp_path):
    events = raw_log(8, users=200, events=900)
    with streamlearn.open(tmp_path / "test.db") as db:
        db.create("m", "poisson", "orders", **EXPOSED, time="ts", where="not bot", let=lets_of("orders"))
        db.create("plain", "poisson", "orders", by="variant")
        db.feed("m", events)
        db.feed("plain", [unit for unit in units_by_sql(events)[0] if not unit["bot"]])
        found, expected = db.evaluate("m"), db.evaluate("plain")
        assert (found.n, found.log_density) == (expected.n, pytest.approx(expected.log_density, rel=1e-12))
        later = [unit for unit in units_by_sql(events[:700])[0] if unit["position"] > 400 and not unit["bot"]]
        assert db.evaluate("m", at=400, next=300).n == len(later)


def test_export_publish_and_charts_work_on_units(tmp_path):
    events = raw_log(9, users=150)
    with streamlearn.open(tmp_path / "test.db") as db, streamlearn.open(tmp_path / "copy.db") as copied:
        lets = lets_of("spent earlier")
        db.create("m", "regression", "spent ~ earlier", **EXPOSED, time="ts", horizon="2d", let=lets)
        db.feed("m", events)
        units = units_by_sql(events, horizon_hours=48)[0]
        dots = [mark for panel in db.chart("m").panels for mark in panel.marks if getattr(mark, "role", "") == "data"]
        assert sorted(y for mark in dots for y in mark.y) == sorted(unit["spent"] for unit in units)
        assert db.chart("m", {"earlier": 0}, kind="history").panels
        assert db.publish("m").models[0].rows == 4
        db.export("m", tmp_path / "log.parquet")
        assert copied.replay(from_file=tmp_path / "log.parquet").models["m"].digest == db.replay("m").models["m"].digest


def test_a_time_far_ahead_of_its_arrival_does_not_end_the_horizon():
    model = Model("beta", "paid", unit="user", time="ts", horizon="7d")
    model.learn_one({"user": 1, "ts": "2024-01-01", "paid": 1})
    model.learn_one({"user": 2, "ts": "2204-01-01"})
    assert (model.posterior().n, model.pending) == (0, 2)
    model.learn_one({"ts": "2024-01-08"})
    assert (model.posterior().n, model.pending) == (1, 1)


def test_an_outcome_that_no_event_has_held_is_named_and_not_learned_as_zeros():
    model = Model("beta", "purchased", by="variant", unit="user")
    model.learn_many([{"user": user, "variant": "a", "purchsed": 1} for user in range(20)])
    entry = model.posterior({"variant": "a"})
    assert (entry.n, entry.a, entry.b) == (0, 1, 1)
    assert "No event has held purchased, so nothing is learned until one does." in entry.notes
    model.learn_one({"user": 3, "purchased": True})
    assert (model.posterior({"variant": "a"}).n, model.posterior({"variant": "a"}).a) == (20, 2)


@pytest.mark.parametrize("in_pieces", [False, True])
def test_a_value_of_the_wrong_type_skips_its_whole_unit(db, in_pieces):
    db.create("m", "poisson", "orders", by="variant", unit="user", time="ts")
    events = [{"user": user, "variant": "a", "ts": "2024-01-02", "orders": 1} for user in range(5)]
    events += [{"user": 1, "ts": "2024-01-03", "orders": "many"}, {"user": 2, "ts": "soon", "orders": 1}]
    events += [{"user": 3, "ts": "2024-01-01", "orders": 1}, {"user": 4, "orders": 1}]
    fed = [db.feed("m", event) for event in events] if in_pieces else [db.feed("m", events)]
    assert (sum(each.accepted for each in fed), sum(each.unusable["m"] for each in fed)) == (9, 2)
    found = db.posterior("m")
    assert (found.posteriors[0].n, found.without_unit) == (3, 1)
    assert {
        "Skipped 1 unit: orders is not a number.",
        "Skipped 1 unit: ts is not a time (see --time-format).",
        "1 outcome came before the unit's start, and did not count.",
    } <= set(found.notes)


def test_totals_can_be_capped_divided_and_used_as_keys():
    lets = {"capped": "min(sum(revenue), 500) / count(revenue > 0)", "known": "before(any(revenue > 0), '30d')"}
    model = Model("gaussian", "capped", by="known", unit="user", time="ts", start="event == 'in'", let=lets)
    for user, revenues in enumerate([[100, 700], [40], []]):
        model.learn_one({"user": user, "event": "in", "ts": "2024-02-01"})
        model.learn_many([{"user": user, "revenue": revenue, "ts": "2024-02-02"} for revenue in revenues])
    model.learn_one({"user": 1, "revenue": 5, "ts": "2024-01-20"})
    assert [(entry.key, entry.n) for entry in model.posteriors()] == [({"known": "false"}, 1), ({"known": "true"}, 1)]
    expected = Model("gaussian", "capped", by="known")
    expected.learn_many([{"capped": 250, "known": False}, {"capped": 40, "known": True}])
    assert model.digest == expected.digest
    assert model.skipped == {"min(sum(revenue), 500) / count(revenue > 0) divides by 0": 1}


def test_a_text_can_be_a_units_outcome():
    model = Model("categorical", "plan", unit="user", let={"plan": "last(plan)"})
    model.learn_many([{"user": 1, "plan": "free"}, {"user": 2, "plan": "free"}, {"user": 1, "plan": "pro"}])
    twin = copy.copy(model)
    model.learn_one({"user": 2, "plan": "pro"})
    assert (twin.posterior().terms, model.posterior().terms) == (["free", "pro"], ["pro"])


def test_all_pending_units_leave_their_keys_at_the_prior():
    model = Model("beta", "paid", by="arm", unit="user", time="ts", horizon="7d")
    model.learn_many([{"user": user, "arm": user % 2, "ts": "2024-01-01", "paid": 1} for user in range(6)])
    found = model.compare()
    assert [(entry.n, entry.p_best) for entry in found.keys] == [(0, pytest.approx(0.5))] * 2
    assert found.pending == 6 and "no unit's horizon of 7d has passed yet" in found.verdicts[0].text


def test_a_start_that_matches_nothing_is_named():
    model = Model("beta", "paid", by="arm", unit="user", start="event == 'exposed'")
    model.learn_one({"user": 1, "arm": "a", "event": "exposure", "paid": 1})
    with pytest.raises(QueryError, match="No event has had event == 'exposed'"):
        model.compare()


@pytest.mark.parametrize(
    ("family", "formula", "options", "message"),
    [
        ("beta", "y", {"let": {"y": "any(x)"}}, r"any\(x\) needs --unit"),
        ("beta", "y", {"horizon": "7d"}, "--horizon needs --unit"),
        ("beta", "y", {"unit": "u", "horizon": "7"}, "--horizon takes a duration"),
        ("beta", "y", {"unit": "u", "by": "u"}, "each key would hold one unit"),
        ("gaussian", "y", {"unit": "u"}, r"one of sum\(y\), mean\(y\), first\(y\), last\(y\).*--let 'y=sum\(y\)'"),
        ("beta", "y", {"unit": "u", "where": "count() < 9"}, "--where judges one event"),
        ("beta", "y", {"unit": "u", "by": "k", "let": {"k": "any(x)"}}, r"only before\(\)"),
        ("beta", "y", {"unit": "u", "by": "k", "let": {"k": "before(any(x), '1d')"}}, "needs --time"),
        ("beta", "y", {"unit": "u", "let": {"y": "any(sum(x) > 1)"}}, "a total inside a total"),
    ],
)
def test_a_wrong_definition_is_refused_with_the_way_forward(family, formula, options, message):
    with pytest.raises(SpecError, match=message):
        Model(family, formula, **options)


def test_units_cannot_be_backfilled_or_merged(tmp_path):
    (tmp_path / "old.csv").write_text("user,paid\n1,1\n")
    with streamlearn.open(tmp_path / "test.db") as db:
        db.create("m", "beta", "paid", unit="user")
        with pytest.raises(ConflictError, match="m has --unit, which needs the events themselves"):
            db.backfill("m", tmp_path / "old.csv")
        db.create("rows", "beta", "paid")
        db.backfill("rows", tmp_path / "old.csv")
        with pytest.raises(SpecError, match="--unit needs the events themselves"):
            db.create("late", "beta", "paid", unit="user", stream="rows")
    with pytest.raises(SpecError, match="cannot be merged"):
        Model("beta", "paid", unit="user").merge(Model("beta", "paid", unit="user"))


def test_past_the_memory_limit_nothing_is_lost(tmp_path, monkeypatch):
    events = [{"user": user, "paid": user % 2} for user in range(500)]
    monkeypatch.setenv("STREAMLEARN_MAX_MODEL_BYTES", "10000")
    with streamlearn.open(tmp_path / "test.db") as db:
        db.create("m", "beta", "paid", unit="user")
        fed = db.feed("m", events)
        assert fed.accepted == 500 and "STREAMLEARN_MAX_MODEL_BYTES" in " ".join(fed.notes)
        with pytest.raises(LimitError, match="500 units"):
            db.posterior("m")
    monkeypatch.delenv("STREAMLEARN_MAX_MODEL_BYTES")
    with streamlearn.open(tmp_path / "test.db") as db:
        assert db.posterior("m").posteriors[0].n == 500


def test_in_memory_a_value_of_the_wrong_type_raises_and_leaves_the_unit_alone():
    model = Model("poisson", "orders", unit="user")
    model.learn_one({"user": 1, "orders": 2})
    with pytest.raises(InputError, match="orders is not a number"):
        model.learn_one({"user": 1, "orders": "many"})
    assert model.posterior().n == 1


def timed_log(seed, late_share, order="time"):
    """Users who buy within days of their exposure. Among those of the second half, `late_share` see b."""
    random, events = np.random.default_rng(seed), []
    for user in range(3000):
        start = 1.7e9 + user * 400
        variant = "b" if random.random() < (late_share if user > 1500 else 1 - late_share) else "a"
        events.append({"user": user, "variant": variant, "ts": start, "sort": (0, variant)})
        bought = start + random.exponential(3 * 86_400)
        if random.random() < (0.5 if variant == "a" else 0.3) and bought < 1.7e9 + 3000 * 400:
            events.append({"user": user, "paid": 1, "ts": bought, "sort": (1, "")})
    return sorted(events, key=lambda event: event["ts" if order == "time" else "sort"])


@pytest.mark.parametrize("options", [{"time": "ts"}, {}])
def test_nothing_is_decided_if_one_keys_units_are_older(options):
    for late_share, is_decided in [(0.5, True), (0.8, False)]:
        model = Model("beta", "paid", by="variant", unit="user", **options)
        model.learn_many(timed_log(1, late_share))
        [verdict] = model.compare().verdicts
        assert verdict.decided is is_decided
        assert ("the units of variant=a are older" in verdict.text) is not is_decided


def test_a_horizon_or_a_file_that_is_sorted_by_key_is_no_difference_in_age():
    with_horizon = Model("beta", "paid", by="variant", unit="user", time="ts", horizon="3d")
    with_horizon.learn_many(timed_log(2, 0.8))
    in_two_files = Model("beta", "paid", by="variant", unit="user")
    in_two_files.learn_many(timed_log(2, 0.5, order="file"))
    assert with_horizon.compare().verdicts[0].winner == in_two_files.compare().verdicts[0].winner == {"variant": "a"}


@pytest.mark.parametrize("family", ["logistic", "regression"])
def test_levels_of_older_units_decide_nothing_either(family):
    model = Model(family, "paid ~ C(variant)", unit="user", time="ts", let={"paid": "any(paid)"})
    model.learn_many(sorted(timed_log(1, 0.8), key=lambda event: "variant" in event))
    [verdict] = model.compare(against={"variant": "a"}).verdicts
    assert not verdict.decided and "the units of variant=a are older" in verdict.text


def test_without_keys_a_unit_starts_at_an_event_that_holds_the_inputs():
    model = Model("regression", "y ~ C(variant)", unit="user", time="ts", let={"y": "sum(y)"})
    model.learn_many([{"user": 1, "ts": "2024-01-01", "y": 5}, {"user": 1, "ts": "2024-01-02", "variant": "a"}])
    assert (model.posterior().n, model.skipped) == (1, {})


def test_an_until_after_the_log_does_not_hide_that_some_units_are_younger(tmp_path):
    with streamlearn.open(tmp_path / "test.db") as db:
        db.create("m", "beta", "paid", by="variant", unit="user", time="ts", horizon="7d")
        db.feed("m", timed_log(3, 0.8))
        found, pending = db.compare("m", until="2030-01-01"), db.compare("m").pending
    assert not found.verdicts[0].decided and "an earlier --until" in found.verdicts[0].text
    assert f"{pending:,} units may lack outcomes" in " ".join(found.notes)


@pytest.mark.parametrize(("spoilt", "is_decided"), [("b", False), ("ab", True)])
def test_nothing_is_decided_if_one_keys_units_are_skipped_more_often(tmp_path, spoilt, is_decided):
    random, events = np.random.default_rng(0), []
    for user in range(4000):
        variant, revenue = "ab"[user % 2], random.exponential(10 + 20 * (user % 2)) if random.random() < 0.3 else 0
        is_spoilt = revenue and variant in spoilt and random.random() < 0.2
        events.append({"user": user, "variant": variant, "revenue": "[object]" if is_spoilt else str(revenue)})
    with streamlearn.open(tmp_path / "test.db") as db:
        db.create("m", "amount", "revenue", by="variant", unit="user")
        db.feed("m", events)
        [verdict] = db.compare("m").verdicts
    assert verdict.decided is is_decided
    assert ("units of variant=b are skipped more often" in verdict.text) is not is_decided


def test_a_refund_in_parts_leaves_exactly_nothing():
    model = Model("amount", "revenue", unit="user")
    model.learn_many([{"user": 1, "revenue": revenue} for revenue in (0.3, -0.1, -0.2)])
    assert (model.posterior().n, model.skipped) == (1, {})


def test_a_misspelt_unit_or_nested_field_is_named_with_the_nearest_one(tmp_path):
    with streamlearn.open(tmp_path / "test.db") as db:
        db.create("s", "beta", "paid")
        db.feed("s", [{"user_id": 1, "paid": 1, "properties": {"is_bot": False, "$variant": "a"}}] * 3)
        assert db.create("m", "beta", "paid", stream="s", unit="userid").notes[1::2] == [
            "No event has held userid, so there are no units.",
            "The stream has no field 'userid' (did you mean 'user_id'?).",
        ]
        notes = db.create(
            "n", "beta", "paid", stream="s", where="not properties.isbot and properties.$variant == 'a'"
        ).notes
        assert "did you mean 'properties.is_bot'" in notes[-1] and db.posterior("n").posteriors[0].n == 3
        assert "dropped as a duplicate" in db.create("ids", "beta", "paid", unit="user_id", id="user_id").notes[0]
