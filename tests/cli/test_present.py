"""Results as readable text."""

from streamlearn.cli.present import as_text
from tests.program import sqlite_only

pytestmark = sqlite_only


def words(result, family="beta"):
    """Each line's words, without the rules under headings."""
    return [line.split() for line in as_text(result, lambda model: family).splitlines() if line.strip("─ ")]


def fed(db):
    db.create("m", "beta", "y", by="arm")
    db.feed("m", [{"arm": arm, "y": int(y)} for arm, ys in {"A": "1110", "B": "100"}.items() for y in ys])
    return db


def test_a_comparison_shows_each_key_and_then_its_lift(db):
    _, verdict, headings, first, _, _, more, lift = words(fed(db).compare("m", against="B"))
    assert verdict[:4] == ["No", "winner", "yet:", "arm=A"]
    assert headings == ["arm", "n", "mean", "interval", "p_best", "expected_loss"]
    assert (first[:3], first[-2:]) == (["A", "4", "66.7%"], ["83.3%", "2.5%"])
    assert more[:3] == ["arm", "p_beats_control", "difference"]
    assert (lift[:4], lift[8]) == (["A", "83.3%", "+26.7", "pt"], "+66.7%")


def test_a_chance_below_the_error_shows_no_digits(db):
    db.create("m", "beta", "hits", trials="shown", by="arm")
    db.feed("m", [{"arm": "A", "hits": 900, "shown": 1000}, {"arm": "B", "hits": 100, "shown": 1000}])
    best, worst = words(db.compare("m"))[-2:]
    assert (best[-2:], worst[-2:]) == ([">99.9%", "<0.01%"], ["<0.1%", "79.8%"])


def test_a_choice_shows_its_seed_and_propensity(db):
    heading, _, *rows = words(fed(db).choose("m", seed=7, top=2))
    assert heading[-1] == "7"
    assert sorted((row[0], row[-1]) for row in rows) == [("A", "100%"), ("B", "100%")]


def test_an_evaluation_shows_the_scores_that_its_family_has(db):
    lines = words(fed(db).evaluate("m"))
    assert lines[2] == ["positions", "n", "log_density", "rmse", "brier", "coverage", "calibrated_coverage"]
    assert lines[4][:2] == ["all", "7"]
    assert lines[5] == ["chance", "given", "happened", "trials"]
    assert as_text(db.evaluate("m", at=0)) == "m: 0 events scored, up to position 0"


def test_a_ranking_starts_with_the_best_order(db):
    db.create("m", "regression", "y ~ poly(x, 2)", by="shop")
    db.feed("m", [{"shop": "north", "x": x, "y": 5 * x + x % 2} for x in range(20)])
    _, key, _, *rows = words(db.select("m"))
    assert key == ["shop=north", "n=20"]
    assert [row[0] for row in rows] == ["1", "2", "0"]


def test_a_comparison_shows_the_digits_in_which_its_keys_differ(db):
    db.create("m", "gaussian", "y", by="arm", prior="flat")
    db.feed("m", [{"arm": arm, "y": 1e9 + shift + y} for arm, shift in [("a", 0), ("b", 0.5)] for y in (1, 2, 3.75)])
    assert [row[2] for row in words(db.compare("m"), "gaussian")[-2:]] == ["1,000,000,002", "1,000,000,003"]


def test_neighbouring_rows_differ_even_within_their_intervals(db):
    db.create("m", "beta", "hits", trials="shown", by="arm")
    db.feed("m", [{"arm": arm, "hits": hits, "shown": 9998} for arm, hits in [("A", 1899), ("B", 1902), ("C", 4999)]])
    assert [row[4] for row in words(db.posterior("m"))[2:]] == ["19.00%", "19.03%", "50.0%"]


def test_levels_that_are_numbers_are_listed_in_their_order(db):
    db.create("m", "regression", "y ~ C(hour)", prior="flat")
    db.feed("m", [{"hour": hour, "y": 10 * hour + noise} for hour in (0, 2, 10) for noise in (-1, 1)])
    rows = [row[:2] for row in words(db.posterior("m"), "regression")[-3:]]
    assert rows == [["C(hour)[0]", "reference"], ["C(hour)[2]", "20.0"], ["C(hour)[10]", "100"]]


def test_only_a_chance_of_success_is_a_percentage_among_many_trials(db):
    db.create("m", "beta", "hits", trials="shown")
    db.feed("m", {"hits": 19, "shown": 98})
    _, headings, row = words(db.predict("m", {"shown": 1000}))
    assert (row[headings.index("mean")], row[-1]) == ("200", "20.0%")
