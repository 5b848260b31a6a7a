"""What `compare` decides, and how it says so."""

import numpy as np
import polars as pl
import pytest

from streamlearn import Model
from streamlearn.analysis.compare import comparison
from streamlearn.analysis.rules import Objection, Rules
from streamlearn.errors import QueryError
from streamlearn.model.answers import Query


def rates(arms, **options):
    model = Model("beta", "hits", trials="shown", by="arm", **options)
    model.learn_many({"arm": arm, "hits": hits, "shown": shown} for arm, (hits, shown) in arms.items())
    return model


def verdict(model, *values, **options):
    (found,) = model.compare(*values, **options).verdicts
    return found


def test_a_clear_lead_wins():
    model = rates({"a": (500, 10_000), "b": (700, 10_000)})
    assert verdict(model).model_dump() == {
        "group": {},
        "decided": True,
        "winner": {"arm": "b"},
        "text": "arm=b is best at the 95% level: it is 40% above arm=a.",
    }
    assert verdict(model, minimize=True).text == "arm=a is best at the 95% level: it is 28.6% below arm=b."
    assert verdict(model, against="a") == verdict(model)
    assert verdict(model, against="b").text == "arm=b is best at the 95% level: arm=a is 28.6% below it."


def test_a_lead_that_would_pass_a_single_look_does_not_win():
    model = rates({"a": (500, 10_000), "b": (575, 10_000)})
    assert model.compare().keys[1].p_best > 0.99
    assert (verdict(model).decided, verdict(model).winner) == (False, None)
    assert verdict(model).text == "No winner yet: arm=b is 15% above arm=a, but that may be chance."
    assert verdict(model, level=0.5).winner == {"arm": "b"}


def test_a_winner_must_beat_every_rival_and_more_rivals_take_more_evidence():
    close = {"a": (500, 10_000), "b": (605, 10_000)}
    assert verdict(rates(close)).winner == {"arm": "b"}
    assert not verdict(rates(close | {f"poor{number}": (100, 10_000) for number in range(8)})).decided
    tied = rates({"a": (100, 10_000), "b": (700, 10_000), "c": (700, 10_000)})
    assert verdict(tied).text == "No winner yet: arm=b and arm=c are level."


def test_keys_can_beat_the_control_before_one_of_them_wins():
    model = rates({"a": (500, 10_000), "b": (700, 10_000), "c": (714, 10_000), "d": (520, 10_000), "e": (300, 10_000)})

    def shown(**options):
        return [entry.beats_control for entry in model.compare(against="a", **options).keys]

    assert shown() == [None, True, True, None, False]
    assert shown(minimize=True) == [None, False, False, None, True]
    assert shown(split="a=2,b=1,c=1,d=1,e=1") == [None] * 5
    assert verdict(model, against="a").text == (
        "No winner yet: arm=c beats the control, and it is 2% above arm=b, but that may be chance."
    )


def test_early_successes_in_a_small_key_prove_nothing():
    assert not verdict(rates({"old": (1000, 1_000_000), "new": (1, 20)})).decided
    assert not verdict(rates({"old": (1000, 1_000_000), "new": (0, 20)})).decided
    assert verdict(rates({"old": (100, 1000), "new": (0, 1000)})).winner == {"arm": "old"}


@pytest.mark.parametrize(
    ("family", "formula", "point"),
    [
        ("beta", "bought", {}),
        ("poisson", "count", {}),
        ("gaussian", "y", {}),
        ("gaussian", "far", {}),
        ("amount", "spent", {}),
        ("logistic", "bought ~ x", {}),
        ("negbin", "count ~ x", {}),
        ("regression", "y ~ x", {"x": 0.0}),
        ("regression", "log(size) ~ x", {"x": 0.0}),
    ],
)
def test_every_family_finds_a_true_difference_and_no_other(family, formula, point):
    random, size = np.random.default_rng(0), 6000
    arm = random.choice(["a", "b"], size)
    test = random.choice(["null", "real"], size)
    boost, x = 1.0 * ((arm == "b") & (test == "real")), random.normal(size=size)
    y, bought = x + boost / 2 + random.normal(size=size), random.random(size) < 0.2 + 0.15 * boost
    columns = {"arm": arm, "test": test, "x": x, "y": y, "far": y + 1e6, "size": np.exp(y), "bought": bought}
    columns |= {"count": random.poisson(1 + boost / 2), "spent": bought * random.lognormal(size=size)}
    model = Model(family, formula, by=["test", "arm"])
    model.learn_many(pl.DataFrame(columns))
    found = model.compare(point, within="test").verdicts
    assert [(each.group, each.winner) for each in found] == [({"test": "null"}, None), ({"test": "real"}, {"arm": "b"})]
    assert verdict(model, point | {"test": "real"}, minimize=True).winner == {"arm": "a"}


def test_a_noisy_small_level_does_not_win_by_the_calm_of_a_large_one():
    model = Model("regression", "y ~ C(arm)")
    model.learn_many({"arm": "a", "y": 10 + error} for error in [-1, 1] * 2000)
    model.learn_many({"arm": "b", "y": 11 + error} for error in [-10, 10] * 50)  # One standard error ahead
    assert model.compare(against={"arm": "a"}).keys[1].p_best > 0.9999
    assert not verdict(model, against={"arm": "a"}).decided
    model.learn_many({"arm": "b", "y": 11 + error} for error in [-10, 10] * 2000)
    assert verdict(model, against={"arm": "a"}).winner == {"arm": "b"}


def test_means_that_are_not_positive_are_told_apart_by_their_difference():
    model = Model("gaussian", "y", by="arm")
    model.learn_many({"arm": arm, "y": mean + error} for arm, mean in [("a", -1), ("b", 2)] for error in [-1, 1] * 20)
    assert verdict(model, margin="50%").text == "arm=b is best at the 95% level: it is 3 above arm=a."


@pytest.mark.parametrize("prior", ["a=1000,b=10", "a=1,b=100000", "pooled", "jeffreys"])
@pytest.mark.parametrize("arms", [{"a": (1000, 20_000), "b": (5, 100)}, {"a": (50, 1000), "b": (150, 1000)}])
def test_no_prior_changes_a_verdict(prior, arms):
    assert verdict(rates(arms, prior=prior)) == verdict(rates(arms), prior=prior) == verdict(rates(arms))
    assert any("events alone" in note for note in rates(arms, prior=prior).compare().notes)


def test_a_prior_that_fixes_the_noise_too_low_makes_no_winner():
    model = Model("regression", "y ~ 1", by="arm", prior="alpha=1,beta=10000")
    model.learn_many({"arm": arm, "y": mean + error} for arm, mean in [("a", 0), ("b", 0.1)] for error in [-1, 1] * 9)
    assert model.compare().keys[1].p_best > 0.9999
    assert not verdict(model).decided


@pytest.mark.parametrize(
    ("arms", "words"),
    [
        ({"a": (0, 100_000), "b": (0, 10)}, "has not varied yet, so only the prior"),
        ({"a": (100_000, 100_000), "b": (10, 10)}, "has not varied yet, so only the prior"),
        ({"a": (10, 1000), "b": (900, 1000), "c": (0, 0)}, "arm=c are too few or too alike, so only the prior"),
    ],
)
def test_nothing_is_decided_where_only_the_prior_speaks(arms, words):
    found = verdict(rates(arms))
    assert (found.decided, found.winner) == (False, None)
    assert words in found.text


@pytest.mark.parametrize(("family", "outcome"), [("logistic", 0), ("logistic", 1), ("negbin", 0)])
def test_a_regression_of_counts_that_have_not_varied_decides_nothing(family, outcome):
    model = Model(family, "y ~ x", by="arm")
    model.learn_many({"arm": "b" if i % 21 == 0 else "a", "x": i % 2, "y": outcome} for i in range(800))
    assert "only the prior" in verdict(model).text


def test_nothing_is_decided_on_a_half_life_or_a_sliding_window(db):
    arms = {"a": (100, 10_000), "b": (700, 10_000)}
    assert "half-life" in verdict(rates(arms, half_life=1000)).text
    db.create("m", "beta", "hit", by="arm", time="day")
    db.feed("m", [{"arm": arm, "hit": arm == "b", "day": "2024-03-02"} for arm in "ab" * 50])
    assert verdict(db, "m", since="2024-03-01").winner == {"arm": "b"}
    sliding = verdict(db, "m", since="30d")
    assert (sliding.decided, sliding.winner, "sliding window" in sliding.text) == (False, None, True)


def test_a_margin_decides_once_no_key_can_be_that_much_better():
    model = rates({"a": (50_000, 10**6), "b": (50_100, 10**6), "c": (49_950, 10**6)})
    found = verdict(model, margin="3%")
    assert (found.decided, found.winner) == (True, None)
    assert found.text == "The keys are equivalent at the 95% level: none is as much as 3% better than another."
    assert verdict(model, margin=0.03) == found
    assert verdict(model, margin="1%").text.endswith("a difference of 1% is not ruled out.")


def test_a_margin_is_not_met_while_a_key_in_the_middle_is_vague():
    assert not verdict(rates({"a": (50_000, 10**6), "b": (501, 10_000), "c": (50_200, 10**6)}), margin="3%").decided


def test_a_winner_within_the_margin_is_named_as_both():
    found = verdict(rates({"a": (5_000_000, 10**8), "b": (5_050_000, 10**8)}), margin="5%")
    assert found.text == "arm=b is best at the 95% level: it is 1% above arm=a, which is within the margin of 5%."


def test_a_wrong_split_decides_nothing():
    model = rates({"a": (450, 9000), "b": (150, 1000)})
    for planned in ["a=90,b=10", "b=1, a=9", {"a": 0.9, "b": 0.1}]:
        assert verdict(model, split=planned).winner == {"arm": "b"}
    found = verdict(model, split="equal")
    assert (found.decided, found.winner) == (False, None)
    assert "arm=a has 90% of the traffic where 50% was planned" in found.text
    assert not verdict(model, split="a=81,b=9,never_seen=10").decided


@pytest.mark.parametrize(
    ("options", "words"),
    [
        *(({"margin": margin}, "such as 1%") for margin in ["much", "0%", "-1%", 5, "nan", "inf%", True]),
        *(({"split": split}, "as in a=50,b=50") for split in ["", "50,50", "a=1", "a=0,b=1", "a=x,b=1", {"a": None}]),
        ({"split": "a=1,a=2"}, "twice"),
        ({"split": "a=1,bb=1"}, "no share to arm=b"),
    ],
)
def test_a_wrong_margin_or_split_is_refused(options, words):
    with pytest.raises(QueryError, match=words):
        rates({"a": (5, 100), "b": (7, 100)}).compare(**options)


@pytest.fixture
def tests():
    model = Model("beta", "hits", trials="shown", by=["site", "test", "arm"])
    model.learn_many(
        {"site": site, "test": test, "arm": arm, "hits": hits, "shown": 1000}
        for site in "xy"
        for test in (1, 2)
        for arm, hits in [("a", 50), ("b", 150)]
    )
    return model


def test_each_group_gets_the_verdict_that_it_would_get_alone(tests):
    tests.learn_one({"site": "x", "test": 2, "arm": "c", "hits": 100, "shown": 600})
    tests.learn_one({"site": "y", "test": 3, "arm": "a", "hits": 1, "shown": 2})
    *found, alone = tests.compare(within=["site", "test"], split="equal", margin="1%").verdicts
    assert [each.text for each in found] == [verdict(tests, v.group, split="equal", margin="1%").text for v in found]
    assert [each.decided for each in found] == [True, False, True, True]
    assert alone.text == "Nothing is decided: only one key has events."
    with pytest.raises(QueryError, match="use --split equal"):
        tests.compare({"site": "x"}, split="a=1,b=1")


def test_an_objection_stops_the_groups_that_it_is_about(tests):
    objections = [Objection("first", {"site": "x", "test": "2"}), Objection("second", {"test": "2"})]
    with tests._locked() as statistics:
        found = comparison(statistics, {}, Query(), Rules(objections=objections), within=["site", "test"]).verdicts
    assert [each.winner for each in found] == [{"arm": "b"}, None] * 2
    assert [each.text for each in found[1::2]] == ["Nothing is decided: first.", "Nothing is decided: second."]


def test_verdicts_are_a_part_of_the_frame(tests):
    found = tests.compare({"site": "x"}, within="test")
    assert len(found.to_polars()) == 4
    assert found.to_polars("verdicts").select("group[test]", "winner[arm]").rows() == [("1", "b"), ("2", "b")]
