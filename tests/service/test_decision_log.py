"""`choose --log` writes each choice as the start of a unit, and its reward is an ordinary event."""

import json
import time
from collections import Counter
from datetime import UTC, datetime, timedelta

import pytest
from scipy import stats

import streamlearn
from streamlearn.errors import QueryError, SpecError
from tests.program import sqlite_only
from tests.service.events import logged

ARMS = ["a", "b", "c"]
BANDIT = {"by": "arm", "unit": "decision", "horizon": "10m"}
LATER = datetime.now(UTC) + timedelta(days=1)


def decide(db, values=None, **options):
    (choice,) = db.choose("ads", values, log=True, **{"among": ARMS} | options).choices
    return choice


def test_a_decision_is_one_event(db, tmp_path):
    db.create("ads", "regression", "spent ~ age + C(device)", **BANDIT, let={"spent": "sum(spent)"})
    choice = decide(db, {"age": 31, "device": "ios"}, among=["c", "a", "b"])
    (event,) = logged(db, tmp_path, "ads")
    assert json.loads(event.pop("eligible")) == ARMS
    assert {name: value for name, value in event.items() if value is not None and not name.startswith("_")} == {
        "decision": choice.decision,
        "arm": choice.key["arm"],
        "age": 31,
        "device": "ios",
        "propensity": pytest.approx(1 / 3),
        "is_decision": True,
    }
    assert db.choose("ads", {"age": 31, "device": "ios"}, among=ARMS).choices[0].decision is None
    assert db.status("ads").streams[0].position == 1


def test_silence_counts_as_no_click_once_the_horizon_has_passed(db):
    db.create("ads", "beta", "clicked", **BANDIT, prior="a=1,b=1")
    choices = [decide(db, seed=seed) for seed in range(12)]
    db.feed("ads", [{"decision": choice.decision, "clicked": True} for choice in [*choices[:4], choices[0]]])
    now = db.posterior("ads")
    assert (now.pending, {each.n for each in now.posteriors}) == (12, {0})

    shown, clicks = (Counter(choice.key["arm"] for choice in some) for some in (choices, choices[:4]))
    found = {each.key["arm"]: (each.n, each.mean) for each in db.posterior("ads", until=LATER).posteriors}
    assert found == {arm: (n, pytest.approx((clicks[arm] + 1) / (n + 2))) for arm, n in shown.items()}
    assert db.replay("ads").exit_status == 0


@sqlite_only
def test_late_and_unknown_rewards_are_counted_and_shown(db):
    db.create("ads", "beta", "clicked", **BANDIT | {"horizon": "0.05s"}, prior="a=1,b=1")
    choice = decide(db)
    time.sleep(0.06)
    db.feed("ads", [{"decision": choice.decision, "clicked": True}, {"decision": "other", "arm": "a", "clicked": True}])
    found = db.posterior("ads")
    assert [(each.key, each.n, each.mean) for each in found.posteriors] == [(choice.key, 1, pytest.approx(1 / 3))]
    assert (found.pending, found.without_unit) == (0, 1)
    assert found.notes == [
        "1 event belongs to no decision: decision is missing, or is not an id that 'choose --log' gave.",
        "1 outcome came after the decision's horizon, and did not count.",
    ]


@sqlite_only
def test_a_horizon_without_times_says_what_starts_its_units(db):
    assert "only 'choose --log' starts units" in db.create("ads", "beta", "clicked", **BANDIT).notes[0]
    db.feed("ads", {"decision": "d", "arm": "a", "clicked": True})
    assert "add --time FIELD" in db.posterior("ads").notes[0]
    with pytest.raises(SpecError, match="needs `time`"):
        streamlearn.Model("beta", "clicked", **BANDIT)


@sqlite_only
def test_a_seed_repeats_the_choice_but_not_its_id(db):
    db.create("ads", "beta", "clicked", by="arm", unit="decision")
    db.feed("ads", [{"decision": n, "arm": ARMS[n % 3], "clicked": n % 7 == 0} for n in range(60)])
    for seed in range(20):
        made = db.choose("ads", seed=seed, log=True, explore=0.5)
        again = db.choose("ads", seed=seed, log=True, explore=0.5, at=made.position)
        unlogged = db.choose("ads", seed=seed, explore=0.5, at=made.position)
        assert made.choices[0].decision != again.choices[0].decision
        for other in again, unlogged:
            assert (other.key, other.choices[0].draw) == (made.key, made.choices[0].draw)
            assert other.choices[0].propensity == pytest.approx(made.choices[0].propensity, abs=1e-7)


@sqlite_only
def test_a_hopeless_key_keeps_a_least_propensity(db):
    db.create("ads", "beta", "clicked", by="arm", unit="decision")
    db.feed("ads", [{"decision": n, "arm": ARMS[n % 2], "clicked": n % 2 == 0} for n in range(400)])
    choices = [decide(db, among=["a", "b"], seed=seed) for seed in range(600)]
    worse = [choice.propensity for choice in choices if choice.key["arm"] == "b"]
    assert worse == pytest.approx([0.01] * len(worse))
    assert stats.binomtest(len(worse), 600, 0.01).pvalue > 0.01


@sqlite_only
def test_several_choices_are_several_decisions(db, tmp_path):
    db.create("ads", "beta", "clicked", **BANDIT | {"by": ["site", "arm", "size"]})
    among = [{"arm": arm, "size": size} for arm in "ab" for size in "12"]
    choices = db.choose("ads", {"site": "de"}, among=among, top=3, log=True).choices
    events = logged(db, tmp_path, "ads")
    assert len({choice.decision for choice in choices}) == 3
    for event, choice in zip(events, choices, strict=True):
        assert {name: event[name] for name in [*choice.key, "decision"]} == choice.key | {"decision": choice.decision}
        assert (json.loads(event["eligible"]), event["top"], event["propensity"]) == (among, 3, pytest.approx(0.75))


def test_times_ids_and_the_fields_of_other_models_are_filled_in(db, tmp_path):
    db.create("ads", "beta", "clicked", **BANDIT, time="at", id="id", start="event == 'shown'")
    db.create("by_age", "regression", "n ~ age", **BANDIT, stream="ads", let={"n": "count(clicked)"})
    before = datetime.now(UTC)
    choice = decide(db, {"event": "shown", "age": "31"})
    db.feed("ads", {"id": choice.decision, "decision": choice.decision, "clicked": 1, "at": datetime.now(UTC)})
    event, _ = logged(db, tmp_path, "ads")
    assert before <= datetime.fromisoformat(event["at"]) <= datetime.now(UTC)
    for name in "ads", "by_age":
        assert [(each.key, each.n) for each in db.posterior(name, until=LATER).posteriors] == [(choice.key, 1)]


@sqlite_only
def test_derived_keys_and_inputs_are_logged_by_their_raw_fields(db, tmp_path):
    let = {"group": "'young' if age < 30 else 'old'", "size": "log(basket)", "paid": "sum(price)"}
    db.create("ads", "regression", "paid ~ size", **BANDIT | {"by": ["group", "arm"]}, let=let)
    choice = decide(db, {"age": 25, "basket": 10})
    (event,) = logged(db, tmp_path, "ads")
    assert (choice.key["group"], event["age"], event["basket"], json.loads(event["eligible"])) == (
        "young",
        25,
        10,
        ARMS,
    )
    assert [each.key for each in db.posterior("ads", until=LATER).posteriors] == [choice.key]
    with pytest.raises(QueryError, match="group is derived, and would not be 'old'; give age"):
        decide(db, {"group": "old", "age": 25, "basket": 10})


@sqlite_only
@pytest.mark.parametrize("arms", [["1,5", "2,5"], ["01/02/2024"], [7.0, True, "é"], [f"arm{n}" for n in range(2000)]])
def test_any_keys_can_be_logged(db, arms):
    db.create("ads", "beta", "clicked", **BANDIT)
    choice = decide(db, among=arms)
    assert [each.key for each in db.posterior("ads", until=LATER).posteriors] == [choice.key]


@sqlite_only
@pytest.mark.parametrize(
    ("options", "values", "words"),
    [
        ({"unit": None, "horizon": None}, {}, "create one with --unit decision"),
        ({"start": "event == 'shown'"}, {}, "does not match --start"),
        ({"where": "country == 'de'"}, {"country": "fr"}, "does not match --where"),
        ({"weight": "w"}, {}, "w is missing"),
        ({"weight": "w"}, {"w": "heavy"}, "w is not a number"),
        ({"let": {"decision": "lower(d)"}}, {}, "cannot be a derived field"),
        ({"let": {"arm": "lower(name)"}}, {}, "arm is missing|would not start"),
        ({"time": "t", "let": {"t": "ms / 1000"}}, {}, "is missing"),
        ({"time": "t", "weight": "w", "let": {"w": "before(count(), '1d')"}}, {}, "no past"),
        ({"by": "propensity"}, {}, "another of that name"),
        ({}, {"decision": "mine"}, "fills in decision"),
        ({}, {"clicked": True}, "not a field"),
        ({}, {"arn": "a"}, "did you mean 'arm'"),
    ],
)
def test_a_decision_that_would_not_count_is_refused(db, options, values, words):
    db.create("ads", "beta", "clicked", **BANDIT | options)
    with pytest.raises(QueryError, match=words):
        decide(db, values)
    assert db.status("ads").streams[0].position == 0


@sqlite_only
def test_no_decision_is_logged_whose_reward_would_be_its_duplicate(db):
    db.create("ads", "beta", "clicked", **BANDIT)
    db.create("other", "beta", "clicked", stream="ads", id="decision")
    with pytest.raises(QueryError, match="dropped as a duplicate"):
        decide(db)


@sqlite_only
def test_the_loop_from_the_command_line(cli):
    cli.run("create", "ads", "beta", "clicked", "--by", "arm", "--unit", "decision", "--horizon", "10m")
    (choice,) = cli.json("choose", "ads", "--among", "a,b", "--log")["choices"]
    cli.run("feed", "ads", "-", input=json.dumps({"decision": choice["decision"], "clicked": True}))
    (found,) = cli.json("posterior", "ads", "--until", LATER.isoformat())["posteriors"]
    assert (found["key"], found["n"], found["mean"] > 0.5) == (choice["key"], 1, True)
    assert "decision" in cli.run("choose", "ads", "--among", "a,b", "--log").stdout


def test_a_reward_that_echoes_its_choice_starts_no_decision(db):
    db.create("echo", "beta", "clicked", by="arm", unit="decision", horizon="0.001s")
    [choice] = db.choose("echo", among=["a"], log=True).choices
    for decision in choice.decision, "unknown":
        db.feed("echo", {"decision": decision, "arm": "zz", "propensity": choice.propensity, "clicked": True})
    time.sleep(0.01)
    found = db.posterior("echo", until="now")
    assert ([(entry.key, entry.n) for entry in found.posteriors], found.without_unit) == ([({"arm": "a"}, 1)], 1)
