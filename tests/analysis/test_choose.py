from collections import Counter

import numpy as np
import pytest
from scipy import stats

from streamlearn.analysis.choose import thompson
from streamlearn.errors import QueryError
from streamlearn.families.beliefs import BetaBeliefs, GammaBeliefs, StudentBeliefs

NAN = float("nan")


@pytest.fixture
def arms(db):
    db.create("m", "beta", "y", by="arm")
    db.feed("m", [{"arm": arm, "y": int(y)} for arm, ys in {"a": "1110", "b": "100", "c": "10"}.items() for y in ys])
    return db


def test_a_seed_repeats_a_choice(arms):
    first = arms.choose("m", top=3)
    assert arms.choose("m", top=3, seed=first.seed) == first
    assert arms.choose("m", top=3, seed=first.seed, among=["c", {"arm": "a"}, "b", "b"]) == first
    assert arms.choose("m").seed != first.seed
    draws = [choice.draw for choice in first.choices]
    assert draws == sorted(draws, reverse=True)


@pytest.mark.parametrize("minimize", [False, True])
def test_the_propensity_is_the_chance_of_being_best(arms, minimize):
    chances = {entry.key["arm"]: entry.p_best for entry in arms.compare("m", minimize=minimize).keys}
    choices = [arms.choose("m", seed=seed, minimize=minimize).choices[0] for seed in range(30)]
    assert {choice.key["arm"]: choice.propensity for choice in choices} == pytest.approx(chances)


def test_a_regression_explores_new_keys_and_then_follows_the_context(db):
    random = np.random.default_rng(0)
    db.create("m", "regression", "y ~ x", by="arm")
    for arm, slope in [("up", 1), ("down", -1)]:
        db.feed("m", [{"arm": arm, "x": x, "y": slope * x + random.normal()} for x in random.normal(size=100)])
    assert [db.choose("m", {"x": x}, seed=0).key for x in (2, -2)] == [{"arm": "up"}, {"arm": "down"}]
    new, up = db.choose("m", {"x": 2}, among=["up", "down", "new"], top=2, seed=0).choices
    assert (new.key, new.draw, new.propensity, up.key) == ({"arm": "new"}, None, 1, {"arm": "up"})
    assert "explored first" in new.notes[0]


def test_a_key_without_events_is_drawn_from_its_prior(arms):
    choices = [arms.choose("m", seed=seed, among=["a", 7]).choices[0] for seed in range(20)]
    assert {(c.key["arm"], c.n, round(c.propensity * 3, 9)) for c in choices} == {("a", 4, 2), ("7", 0, 1)}


@pytest.mark.parametrize(
    ("beliefs", "top", "sign"),
    [
        (BetaBeliefs(np.array([1e-3, 1e-3, 2e-3]), np.array([1e-3, 1e-3, 1e-3])), 1, 1),
        (GammaBeliefs(np.array([0.5, 3, 40, 9]), np.array([1.0, 2, 41, 5])), 2, -1),
        (StudentBeliefs(np.array([0, 1, NAN, 0.5]), np.array([2, 1, NAN, 0.1]), np.array([2, np.inf, NAN, 5])), 3, 1),
        (StudentBeliefs(np.array([0, 1, NAN, 2]), np.array([1, NAN, NAN, 0]), np.full(4, 5.0)), 2, 1),
        (StudentBeliefs(np.array([0, 1, 2, 1, NAN, NAN]), np.ones(6), np.full(6, 5.0)), 4, -1),
        (StudentBeliefs(np.array([0, 1, 2, 1, 0, NAN]), np.ones(6), np.full(6, 5.0)), 4, 1),
    ],
)
@pytest.mark.parametrize("explore", [0, 0.6])
def test_keys_are_chosen_as_often_as_their_propensities_say(beliefs, top, sign, explore):
    chosen, said, rounds = Counter(), {}, 150
    for seed in range(rounds):
        with np.errstate(all="ignore"):
            rows, _, propensities = thompson(beliefs, seed, top, sign, explore)
        chosen.update(rows.tolist())
        said.update(zip(rows.tolist(), propensities, strict=True))
    assert sum(said.values()) == pytest.approx(top, abs=1e-9)
    assert all(stats.binomtest(chosen[row], rounds, chance).pvalue > 1e-3 for row, chance in said.items())


def test_the_regret_is_that_of_a_reference_sampler(db):
    """Many bandits advance together, learning after every round, here and in a textbook sampler."""
    rates, bandits, rounds = np.array([0.2, 0.5, 0.8]), 25, 30
    random = np.random.default_rng(0)
    db.create("m", "beta", "y", by=["bandit", "arm"])
    ours = np.zeros(bandits)
    for turn in range(rounds):
        chosen = [db.choose("m", {"bandit": b}, among=range(3), seed=turn * bandits + b).key for b in range(bandits)]
        rate = rates[[int(key["arm"]) for key in chosen]]
        db.feed("m", [key | {"y": int(y)} for key, y in zip(chosen, random.random(bandits) < rate, strict=True)])
        ours += rates.max() - rate

    tallies, reference, each = np.ones((2, 5000, 3)), np.zeros(5000), np.arange(5000)
    for _ in range(rounds):
        arm = random.beta(*tallies).argmax(axis=1)
        tallies[(random.random(5000) >= rates[arm]).astype(int), each, arm] += 1
        reference += rates.max() - rates[arm]
    error = reference.std() / np.sqrt(bandits)
    assert ours.mean() == pytest.approx(reference.mean(), abs=3 * error)
    assert reference.mean() + 12 * error < rounds * (rates.max() - rates.mean())  # Blind choice would be found out.


@pytest.mark.parametrize(
    ("values", "options", "message"),
    [
        ({}, {"at": 0}, "nothing to choose from.*--among"),
        ({}, {"among": []}, "--among is empty"),
        ({}, {"among": [{"page": "a"}]}, "'page' is not a key field"),
        ({}, {"among": [""]}, "arm is missing"),
        ({}, {"top": 4}, "from 1 to the number of eligible keys, 3"),
        ({}, {"top": 0}, "from 1 to"),
        ({}, {"seed": -1}, "seed must be"),
        ({"arm": "a"}, {}, "nothing to choose"),
    ],
)
def test_a_choice_that_cannot_be_made_says_why(arms, values, options, message):
    with pytest.raises(QueryError, match=message):
        arms.choose("m", values, **options)
