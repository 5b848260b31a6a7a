"""`evaluate --policy`, from events in a database to its answer."""

import json

import numpy as np
import polars as pl
import pytest
from click.testing import CliRunner

import streamlearn
from streamlearn.cli.main import cli as commands
from streamlearn.errors import QueryError

ARMS, RATES = np.array(["a", "b", "c"]), np.array([0.1, 0.3, 0.5])
START = 1_700_000_000


@pytest.fixture
def db(tmp_path):
    with streamlearn.open(tmp_path / "policy.db") as opened:
        yield opened


def logged(count=2000, seed=0, shares=(0.5, 0.3, 0.2)):
    random = np.random.default_rng(seed)
    arms = random.choice(3, count, p=shares)
    return pl.DataFrame(
        {
            "id": np.arange(count),
            "ts": START + np.arange(count),
            "arm": ARMS[arms],
            "y": (random.random(count) < RATES[arms]) * 1,
            "propensity": np.array(shares)[arms],
        }
    )


def fed(db, frame, family="beta", formula="y", name="m", by="arm", **options):
    db.create(name, family, formula, by=by, **options)
    db.feed(name, frame)


def holds(policy, truth):
    return policy.interval[0] < truth < policy.interval[1]


@pytest.mark.parametrize("family", ["beta", "poisson", "gaussian", "amount"])
def test_each_policy_earns_what_its_keys_do(db, family):
    log = logged()
    fed(db, log, family)
    assert holds(db.evaluate("m", policy="best").policy, 0.49)
    assert holds(db.evaluate("m", policy="thompson").policy, 0.48)
    assert holds(db.evaluate("m", policy="best", minimize=True).policy, 0.11)
    uniform = db.evaluate("m", policy="uniform").policy
    assert uniform.value == pytest.approx(log.group_by("arm").mean()["y"].mean(), abs=0.005)
    assert (uniform.logged, uniform.n) == (pytest.approx(log["y"].mean()), 2000)
    assert uniform.effective_n == pytest.approx(9 / (1 / log["arm"].value_counts()["count"]).sum())


def test_without_a_policy_the_answer_has_none(db):
    fed(db, logged(50))
    assert "policy" not in db.evaluate("m").model_dump(exclude_unset=True)


def test_a_regression_chooses_by_the_inputs(db):
    random = np.random.default_rng(1)
    x, arms, device = random.normal(size=3000), random.integers(2, size=3000), random.choice(["p", "q"], 3000)
    y = np.where(arms, x, -x) + (device == "p") + random.normal(size=3000)
    log = pl.DataFrame({"arm": ARMS[arms], "x": x, "device": device, "y": y, "propensity": 0.5})
    fed(db, log, "regression", "y ~ x + C(device)")
    base = (device == "p").mean()
    for policy, truth in {"best": abs(x).mean(), "thompson": abs(x).mean(), "uniform": 0}.items():
        found = db.evaluate("m", policy=policy).policy
        assert holds(found, base + truth)
        assert np.ptp(found.interval) < 0.15


@pytest.mark.parametrize("family", ["logistic", "negbin"])
def test_probabilities_and_counts_choose_by_the_inputs(db, family):
    random = np.random.default_rng(2)
    x, arms = random.integers(2, size=600), random.integers(2, size=600)
    y = random.random(600) < np.where(arms == x, 0.7, 0.1)
    fed(db, pl.DataFrame({"arm": ARMS[arms], "x": x, "y": y * 1, "propensity": 0.5}), family, "y ~ x")
    assert holds(db.evaluate("m", policy="thompson").policy, 0.68)


def test_the_frame_of_an_answer_is_the_policys_row(db):
    fed(db, logged(300))
    result = db.evaluate("m", policy="uniform")
    assert result.to_polars().select("model", "name", "value", "interval_high").rows() == [
        ("m", "uniform", result.policy.value, result.policy.interval[1])
    ]
    assert result.to_polars("periods")["n"].sum() == 300


def test_thompson_and_best_follow_the_posterior_at_a_position(db):
    """After 2 of 2 for a and 0 of 1 for b, Beta(3, 1) beats Beta(1, 2) with the probability 0.9."""
    fed(db, [{"arm": "a", "y": 1}, {"arm": "a", "y": 1}, {"arm": "b", "y": 0}], prior="a=1,b=1")
    later = logged(4000, shares=(0.5, 0.5, 0))
    db.feed("m", later)
    a, b = later.group_by("arm").mean().sort("arm")["y"]
    assert db.evaluate("m", policy="best", at=3, next=4000).policy.value == pytest.approx(a)
    assert db.evaluate("m", policy="thompson", at=3, next=4000).policy.value == pytest.approx(
        0.9 * a + 0.1 * b, abs=3e-3
    )


ROUNDS = [0, 1, 1, 0, 1, 0, 0, 1, 0, 1, 1, 0, 1]


def rounds():
    """In each round of 100 decisions one arm pays 90% and the other 10%. A pause follows each round."""
    random, ids = np.random.default_rng(4), np.arange(100 * len(ROUNDS))
    arms = random.integers(2, size=len(ids))
    y = random.random(len(ids)) < np.where(arms == np.repeat(ROUNDS, 100), 0.9, 0.1)
    began = START + ids // 100 * 1000
    columns = {"id": ids, "began": began, "ts": began + ids % 100, "arm": ARMS[arms], "y": y * 1, "propensity": 0.5}
    return pl.DataFrame(columns)


def by_last_round(count):
    """Give what it earns over so many rounds to choose the arm that was best in the round before."""
    return np.mean([0.5, *np.where(np.diff(ROUNDS[:count]) == 0, 0.9, 0.1)])


def test_the_policy_knows_an_outcome_only_after_its_horizon(db):
    timed = {"time": "ts", "half_life": "100s"}
    fed(db, rounds(), name="prompt", unit="id", horizon="1s", **timed)
    fed(db, rounds(), name="late", unit="id", horizon="100s", **timed)
    assert db.evaluate("prompt", policy="best").policy.value > 0.8
    assert holds(db.evaluate("late", policy="best").policy, by_last_round(12))


def test_decisions_of_the_same_time_do_not_know_each_other(db):
    fed(db, rounds(), time="began", half_life="200s")
    assert holds(db.evaluate("m", policy="best").policy, by_last_round(13))


@pytest.mark.parametrize("options", [{}, {"time": "ts"}])
def test_without_a_horizon_the_policy_knows_the_totals_so_far(db, options):
    log = logged(600, shares=(0.2, 0.3, 0.5))
    starts, rewards = log.drop("y"), log.filter(y=1).select("id", "ts", "y")
    fed(db, pl.concat([starts, rewards], how="diagonal").sort("ts", maintain_order=True), unit="id", **options)
    assert db.evaluate("m", policy="best").policy.value > 0.42

    fed(db, starts, name="late", unit="id", **options)
    db.feed("late", rewards.with_columns(pl.col("ts") + 5000))
    assert db.evaluate("late", policy="best").policy.value < 0.35  # No reward came before the last decision.


def test_neither_batches_nor_the_order_of_timed_rows_move_the_answer(db):
    log = logged(600)
    fed(db, log, time="ts")
    db.create("sorted", "beta", "y", by="arm", time="ts")
    for part in log.sort("y", "arm").iter_slices(170):
        db.feed("sorted", part)
    assert db.evaluate("sorted", policy="thompson").policy == db.evaluate("m", policy="thompson").policy


def test_a_log_that_is_sorted_by_key_cannot_be_replayed_without_times(db):
    fed(db, logged().sort("arm"))
    assert "--time FIELD" in db.evaluate("m", policy="best").policy.declined
    assert holds(db.evaluate("m", policy="uniform").policy, 0.3)


@pytest.mark.parametrize("top", [1, 2])
def test_decisions_that_choose_has_logged(db, top):
    """Key c is the best, and is eligible half of the time."""
    random, truths = np.random.default_rng(5), []
    db.create("m", "beta", "y", by="arm", unit="decision", time="ts", horizon="5s")
    for turn in range(400):
        among = list(ARMS[: 2 + turn % 2])
        chosen = db.choose("m", {"ts": START + turn}, among=among, top=top, seed=turn, log=True)
        for choice in chosen.choices:
            if random.random() < RATES[choice.key["arm"] == ARMS].item():
                db.feed("m", {"decision": choice.decision, "ts": START + turn + 1, "y": 1})
        truths.append(RATES[: len(among)].max())
    result = db.evaluate("m", policy="best", until=START + 404)
    assert (result.policy.n, result.policy.skipped) == (400 * top, {})
    assert holds(result.policy, np.mean(truths) - 0.02)
    assert not any("eligible" in note for note in result.notes)


def test_the_command_prints_a_line(tmp_path):
    with streamlearn.open(tmp_path / "printed.db") as db:
        fed(db, logged(300))
        found = db.evaluate("m", policy="best", minimize=True).policy

    def run(*words):
        return CliRunner().invoke(commands, ["--db", str(tmp_path / "printed.db"), "evaluate", "m", *words]).stdout

    assert f"policy best: {found.value:.1%} a decision, 95% interval [" in run("--policy", "best", "--minimize")
    assert "policy best: declined, because every decision" in run("--policy", "best", "--propensity", "p")
    assert json.loads(run("--policy", "best", "--minimize", "--json"))["policy"]["interval"] == list(found.interval)


def test_units_give_the_answer_of_their_rows(db):
    log = logged(900)
    fed(db, log.head(899), time="ts")
    fed(db, log.filter(y=1).select("id", "ts", "y"), name="units", unit="id", time="ts", horizon="0.5s")
    db.feed("units", log.drop("y").reverse())
    result = db.evaluate("units", policy="thompson")
    assert result.policy == db.evaluate("m", policy="thompson").policy


def test_positions_windows_filters_and_retractions_choose_the_decisions(db):
    log = logged(1200)
    fed(db, log, time="ts")
    fed(db, log.head(700), name="head", time="ts")
    fed(db, log.slice(300, 400), name="middle", time="ts")
    fed(db, log, name="filtered", time="ts", where="id < 700")
    head, middle = (db.evaluate(name, policy="best").policy for name in ("head", "middle"))
    assert db.evaluate("m", policy="best", at=700).policy == head
    assert db.evaluate("filtered", policy="best").policy == head
    assert db.evaluate("m", policy="best", since=START + 300, until=START + 700).policy == middle
    db.retract("head", *range(1, 301))
    assert db.evaluate("head", policy="best").policy == middle


@pytest.mark.parametrize("spell", [json.dumps, list, lambda arms: json.dumps([{"arm": arm} for arm in arms])])
def test_the_policy_chooses_among_the_eligible_keys(db, spell):
    """Key c is the best, and is eligible only in one country."""
    north = logged(1000, 1, (0.5, 0.5, 0)).with_columns(country=pl.lit("n"))
    south = logged(1000, 2).with_columns(country=pl.lit("s"))
    rows = pl.concat([north, south]).sort("id").to_dicts()
    rows = [row | {"eligible": spell(["b", "a"] if row["country"] == "n" else ["a", "b", "c"])} for row in rows]
    fed(db, rows, by=["arm", "country"])
    assert holds(db.evaluate("m", policy="best").policy, 0.39)
    assert holds(db.evaluate("m", policy="uniform").policy, 0.25)
    assert holds(db.evaluate("m", {"country": "n"}, policy="uniform").policy, 0.2)


def test_trials_give_a_value_for_each_trial(db):
    log = logged().with_columns(views=pl.col("id") % 5 + 1).with_columns(y=pl.col("y") * pl.col("views"))
    fed(db, log, trials="views")
    found = db.evaluate("m", policy="uniform").policy
    assert holds(found, 0.3)
    assert (found.per, found.logged) == ("views", pytest.approx(log["y"].sum() / log["views"].sum()))


def test_bad_propensities_and_lists_are_skipped_by_reason(db):
    fed(db, logged(500).rename({"propensity": "p"}))
    bad = [{}, {"p": 0}, {"p": -1}, {"p": 1.5}, {"p": "high"}]
    bad += [{"p": 1, "eligible": text} for text in ('["b"]', "a,b", "[]", "7", '["a", null]', '[{"other": "a"}]')]
    db.feed("m", [{"arm": "a", "y": 1} | each for each in bad])
    result = db.evaluate("m", policy="uniform", propensity="p")
    assert result.policy.n == 500
    assert result.policy.skipped == {
        "p is missing": 1,
        "p is outside (0, 1]": 3,
        "p is not a number": 1,
        "eligible is not a list of keys that holds the chosen one": 6,
    }
    assert "The policy's value leaves out 3 decisions: p is outside (0, 1]." in result.notes
    assert "--propensity names the field" in db.evaluate("m", policy="uniform").policy.declined


def test_an_empty_log_is_declined(db):
    db.create("m", "beta", "y", by="arm")
    found = db.evaluate("m", policy="best").policy
    assert (found.value, found.logged, found.n) == (None, None, 0)
    assert "no decision has a known outcome" in found.declined


@pytest.mark.parametrize(
    ("definition", "key", "options", "message"),
    [
        ({}, {}, {"policy": "greedy"}, "best, thompson or uniform"),
        ({}, {}, {"propensity": "p"}, "go with --policy"),
        ({}, {}, {"minimize": True}, "go with --policy"),
        ({}, {}, {"policy": "best", "propensity": ""}, "name of a field"),
        ({}, {"arm": "a"}, {"policy": "best"}, "leave out arm"),
        ({"by": []}, {}, {"policy": "best"}, "--by FIELD"),
        ({"family": "categorical"}, {}, {"policy": "best"}, "one number"),
    ],
)
def test_a_question_without_an_answer_is_refused(db, definition, key, options, message):
    fed(db, logged(20), **definition)
    with pytest.raises(QueryError, match=message):
        db.evaluate("m", key, **options)


def test_the_open_bandit_logs(db, data):
    """The uniform policy ran beside the Thompson one, and earned 0.0046."""
    for name in "thompson", "uniform":
        fed(db, data / f"open_bandit_men_{name}.csv.gz", formula="click", name=name, by="item_id", time="timestamp")
    own = db.evaluate("uniform", policy="uniform", propensity="propensity_score").policy
    assert own.value == pytest.approx(0.0046, abs=1e-4)
    found = db.evaluate("thompson", policy="uniform", propensity="propensity_score").policy
    assert found.logged == pytest.approx(0.0069)
    assert holds(found, 0.0046)
