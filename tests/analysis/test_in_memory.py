"""A model in memory compares and chooses as a stored one does."""

import copy
import pickle

import numpy as np
import pytest

from streamlearn import Model
from streamlearn.errors import QueryError

MODELS = [
    ("beta", "y", {}, {}),
    ("beta", "y", {"half_life": 9, "prior": "pooled"}, {}),
    ("poisson", "y", {}, {}),
    ("gaussian", "x", {}, {}),
    ("regression", "y ~ x + C(shop)", {}, {"x": 0.5, "shop": "p"}),
]


def events():
    random = np.random.default_rng(0)
    return [
        {"arm": "abc"[n % 3], "shop": "pq"[n % 2], "x": random.normal(), "y": int(random.random() < 0.3 + n % 3 / 10)}
        for n in range(90)
    ]


@pytest.mark.parametrize(("family", "formula", "options", "values"), MODELS)
def test_decisions_are_those_of_a_stored_model(db, family, formula, options, values):
    model = Model(family, formula, by="arm", **options)
    db.create("m", family, formula, by="arm", **options)
    db.feed("m", events())
    for event in events():
        model.learn_one(event)
    for asked in [{}, {"against": "a", "minimize": True, "level": 0.8}]:
        assert model.compare(values, **asked).keys == db.compare("m", values, **asked).keys
    for seed, asked in enumerate([{}, {}, {"minimize": True}, {"top": 2}, {"among": ["b", "new"]}]):
        found, expected = model.choose(values, seed=seed, **asked), db.choose("m", values, seed=seed, **asked)
        assert found.model_dump(exclude={"model"}) == expected.model_dump(exclude={"model"})


@pytest.mark.parametrize(
    "read",
    [
        repr,
        copy.copy,
        copy.deepcopy,
        dict,
        lambda x: x,
        lambda x: x.model_dump_json(),
        lambda x: pickle.loads(pickle.dumps(x)),
    ],
)
def test_a_propensity_is_that_of_the_moment_of_the_choice_however_it_is_read(read):
    model = Model("beta", "y", by="arm")
    model.learn_many(events())
    early, late = (model.choose(seed=3).choices[0] for _ in range(2))
    chances = {entry.key["arm"]: entry.p_best for entry in model.compare().keys}
    assert early.propensity == pytest.approx(chances[early.key["arm"]], rel=1e-9)
    model.learn_many([early.key | {"y": 1}] * 50)
    assert read(late) == read(early)


def test_a_bandit_finds_the_best_arm_and_sees_new_ones():
    model, random, rates = Model("beta", "y", by="arm"), np.random.default_rng(0), {"a": 0.1, "b": 0.5, "c": 0.2}
    for seed in range(500):
        arm = model.choose(among=list(rates), seed=seed).key["arm"]
        model.learn_one({"arm": arm, "y": random.random() < rates[arm]})
    assert model.posterior({"arm": "b"}).n > 400
    assert model.choose(seed=0).position == 500
    model.learn_many([{"arm": "d", "y": 1}] * 100)
    assert model.choose(seed=0).key == {"arm": "d"}


@pytest.mark.parametrize(
    ("asked", "words"), [({}, "nothing to choose"), ({"seed": -1}, "seed"), ({"among": "a", "top": 2}, "top")]
)
def test_a_choice_that_cannot_be_made_says_why(asked, words):
    with pytest.raises(QueryError, match=words):
        Model("beta", "y", by="arm").choose(**asked)
