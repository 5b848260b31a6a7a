import numpy as np
import polars as pl
import pytest
from scipy import stats

from streamlearn.errors import QueryError


def counts(db, arms, **options):
    db.create("m", "beta", "hits", trials="shown", by="arm", **options)
    db.feed("m", [{"arm": arm, "hits": hits, "shown": shown} for arm, (hits, shown) in arms.items()])


def column(result, name):
    return [getattr(entry, name) for entry in result.keys]


def test_small_counts_give_the_exact_fractions(db):
    counts(db, {"B": (1, 3), "A": (3, 4)})
    highest, lowest = db.compare("m"), db.compare("m", minimize=True)
    assert column(highest, "key") == [{"arm": "A"}, {"arm": "B"}]
    assert column(highest, "p_best") == pytest.approx([5 / 6, 1 / 6], abs=1e-13)
    assert column(highest, "expected_loss") == pytest.approx([8 / 315, 92 / 315], abs=1e-13)
    assert column(lowest, "p_best") == pytest.approx([1 / 6, 5 / 6], abs=1e-13)
    assert column(lowest, "expected_loss") == pytest.approx([92 / 315, 8 / 315], abs=1e-13)
    assert highest.keys[0].interval == pytest.approx(stats.beta(4, 2).interval(0.95))


@pytest.mark.parametrize(
    ("at", "chance", "loss"), [(None, 0.999222661335, 5.478131606e-7), (10_000, 0.980691076989, 5.488372577e-5)]
)
def test_cookie_cats(db, data, at, chance, loss):
    db.create("cats", "beta", "retention_7", by="version")
    db.feed("cats", data / "cookie_cats.csv.gz")
    first = db.compare("cats", at=at).keys[0]
    assert first.key == {"version": "gate_30"}
    assert first.p_best == pytest.approx(chance, abs=1e-12)
    assert first.expected_loss == pytest.approx(loss, rel=1e-9)


@pytest.mark.parametrize("minimize", [False, True])
def test_the_lift_over_a_control_matches_a_simulation(db, minimize):
    counts(db, {"new": (30, 200), "old": (20, 210), "rare": (0, 2)})
    new, old, rare = db.compare("m", against={"arm": "old"}, level=0.9, minimize=minimize).keys
    assert (old.control, old.lift, old.p_beats_control, old.notes) == (True, None, None, [])
    random = np.random.default_rng(0)
    control = random.beta(21, 191, 400_000)
    for entry, (a, b) in [(new, (31, 171)), (rare, (1, 3))]:
        rate = random.beta(a, b, len(control))
        assert entry.difference == pytest.approx(a / (a + b) - 21 / 212)
        assert entry.lift == pytest.approx(a / (a + b) / (21 / 212) - 1)
        assert entry.p_beats_control == pytest.approx(np.mean((rate > control) != minimize), abs=2e-3)
        for draws, ends in [(rate - control, entry.difference_interval), (rate / control - 1, entry.lift_interval)]:
            assert [np.mean(draws < end) for end in ends] == pytest.approx([0.05, 0.95], abs=1e-3)


def test_poisson_rates_are_compared_for_one_unit_of_exposure(db):
    """Gamma(a, r) exceeds Gamma(b, s) as often as Beta(a, b) exceeds r / (r + s)."""
    db.create("m", "poisson", "faults", exposure="hours", by="line")
    db.feed("m", [{"line": line, "faults": k, "hours": e} for line, k, e in [("a", 9, 100), ("b", 2, 50), ("c", 0, 0)]])
    a, b, c = db.compare("m", minimize=True, against="a").keys
    assert b.p_best == b.p_beats_control == pytest.approx(stats.beta(9.5, 2.5).sf(100 / 150), abs=1e-12)
    assert np.add(b.lift_interval, 1) == pytest.approx(np.multiply(stats.f(5, 19).interval(0.95), b.mean / a.mean))
    assert (c.p_best, c.mean, c.difference) == (None, None, None)
    assert "left out" in c.notes[0]


def test_gaussian_means_follow_behrens_and_fisher(db):
    samples = {"a": [-1.2, 0.4, 0.9, -0.3], "b": [0.5, 2.5, 1.1, 3.0, -0.2, 1.7]}
    db.create("m", "gaussian", "x", by="k")
    db.feed("m", [{"k": k, "x": x} for k, xs in samples.items() for x in xs])
    a, b = (stats.t(len(xs) - 1, np.mean(xs), stats.sem(xs)) for xs in samples.values())
    entry = db.compare("m", against="a").keys[1]
    assert entry.p_best == pytest.approx(b.expect(a.cdf), abs=1e-9)
    assert a.expect(lambda x: b.cdf(x + entry.difference_interval[0])) == pytest.approx(0.025, abs=1e-8)
    assert (entry.lift, entry.lift_interval) == (None, (None, None))
    assert "may be 0 or negative" in entry.notes[0]


@pytest.mark.parametrize("outcome", ["y", "log(exp_y)"])
def test_regressions_are_compared_at_given_inputs(db, outcome):
    """Under a N(0, 1) prior and unit noise, a slope is N(Σxy / (1 + Σx²), 1 / (1 + Σx²))."""
    db.create("m", "regression", f"{outcome} ~ x - 1", by="k", prior="alpha=1,beta=1")
    db.feed("m", pl.DataFrame({"k": ["a", "b"], "x": [1, 2], "y": [1, 3], "exp_y": np.exp([1, 3])}))
    for x in (2, -3):
        gap = stats.norm(x * (6 / 5 - 1 / 2), abs(x) * np.sqrt(1 / 5 + 1 / 2))
        a, b = db.compare("m", {"x": x}, against="a").keys
        assert b.p_best == pytest.approx(gap.sf(0), abs=1e-12)
        assert a.expected_loss == pytest.approx(gap.mean() * gap.sf(0) + gap.var() * gap.pdf(0), abs=1e-12)
        assert b.difference_interval == pytest.approx(gap.interval(0.95))
        assert b.lift_interval == ((None, None) if outcome == "y" else pytest.approx(np.expm1(gap.interval(0.95))))
    assert "held at their means" in db.compare("m").notes[0]


@pytest.mark.parametrize("definition", [("categorical", "x"), ("gaussian", "x + y")])
def test_an_outcome_that_is_not_one_number_cannot_be_compared(db, definition):
    db.create("m", *definition, by="k")
    db.feed("m", [{"k": k, "x": 1, "y": 2} for k in "ab"])
    with pytest.raises(QueryError, match="one number"):
        db.compare("m")


def test_within_makes_one_comparison_for_each_group(db):
    db.create("m", "beta", "y", by=["arm", "test"])
    outcomes = {"a1": [1, 1], "b1": [0], "a2": [0], "b2": [1], "c2": [1, 0], "a3": [1], "b4": [1], "c4": [0]}
    db.feed("m", [{"arm": arm, "test": test, "y": y} for (arm, test), ys in outcomes.items() for y in ys])
    together = db.compare("m", within="test", against="a").keys
    alone = [entry for test in "12" for entry in db.compare("m", {"test": test}, against="a").keys]
    for one, other in zip(together[:5], alone, strict=True):
        assert one.key == other.key
        assert (one.p_best, one.lift_interval) == (pytest.approx(other.p_best), pytest.approx(other.lift_interval))
    assert together[5].p_best is None
    assert "nothing to compare with" in together[5].notes[0]
    assert (together[6].p_best, together[6].difference) == (pytest.approx(5 / 6), None)
    assert "The control has no proper posterior" in together[6].notes[0]


@pytest.mark.parametrize(
    ("values", "options", "message"),
    [
        ({}, {"at": 1}, "at least two keys, but only one has events"),
        ({}, {"at": 0}, "at least two keys, but none has events"),
        ({"arm": "new"}, {}, "at least two keys, but no key field is left"),
        ({"shown": 5}, {}, "'shown' is not a key field or input"),
        ({"amr": "new"}, {}, "did you mean 'arm'"),
        ({}, {"against": {"arm": "olde"}}, "control arm=olde is not among the keys.*did you mean 'old'"),
        ({}, {"against": {"page": "old"}}, "'page' is not a key field"),
        ({}, {"within": "test"}, "'test' is not a key field"),
    ],
)
def test_a_comparison_that_cannot_be_made_says_why(db, values, options, message):
    counts(db, {"new": (1, 2), "old": (1, 3)})
    with pytest.raises(QueryError, match=message):
        db.compare("m", values, **options)


def test_a_model_without_keys_is_told_to_use_by(db):
    db.create("m", "beta", "y")
    with pytest.raises(QueryError, match="--by"):
        db.compare("m")
