import numpy as np
import pytest
from scipy import stats

from streamlearn.errors import QueryError
from tests.decisions.asking import compare


def counts(db, arms, **options):
    db.create("m", "beta", "hits", trials="shown", by="arm", **options)
    db.feed("m", [{"arm": arm, "hits": hits, "shown": shown} for arm, (hits, shown) in arms.items()])


def column(result, name):
    return [getattr(entry, name) for entry in result.keys]


def test_small_counts_give_the_exact_fractions(db):
    counts(db, {"B": (1, 3), "A": (3, 4)})
    highest, lowest = compare(db, "m"), compare(db, "m", minimize=True)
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
    first = compare(db, "cats", at=at).keys[0]
    assert first.key == {"version": "gate_30"}
    assert first.p_best == pytest.approx(chance, abs=1e-12)
    assert first.expected_loss == pytest.approx(loss, rel=1e-9)


@pytest.mark.parametrize("minimize", [False, True])
def test_the_lift_over_a_control_matches_a_simulation(db, minimize):
    counts(db, {"new": (30, 200), "old": (20, 210), "rare": (0, 2)})
    new, old, rare = compare(db, "m", against={"arm": "old"}, level=0.9, minimize=minimize).keys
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


def test_within_makes_one_comparison_for_each_group(db):
    db.create("m", "beta", "y", by=["arm", "test"])
    outcomes = {"a1": [1, 1], "b1": [0], "a2": [0], "b2": [1], "c2": [1, 0], "a3": [1], "b4": [1], "c4": [0]}
    db.feed("m", [{"arm": arm, "test": test, "y": y} for (arm, test), ys in outcomes.items() for y in ys])
    together = compare(db, "m", within="test", against="a").keys
    alone = [entry for test in "12" for entry in compare(db, "m", {"test": test}, against="a").keys]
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
        ({"amr": "new"}, {}, "did you mean 'arm'"),
        ({}, {"against": {"arm": "olde"}}, "control arm=olde is not among the keys.*did you mean 'old'"),
        ({}, {"against": {"page": "old"}}, "'page' is not a key field"),
        ({}, {"within": "test"}, "'test' is not a key field"),
    ],
)
def test_a_comparison_that_cannot_be_made_says_why(db, values, options, message):
    counts(db, {"new": (1, 2), "old": (1, 3)})
    with pytest.raises(QueryError, match=message):
        compare(db, "m", values, **options)


def test_a_model_without_keys_is_told_to_use_by(db):
    db.create("m", "beta", "y")
    with pytest.raises(QueryError, match="--by"):
        compare(db, "m")
