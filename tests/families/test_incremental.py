"""Predicting and learning in turn gives what a model gives that was never asked before."""

import copy
import pickle
from collections import defaultdict
from decimal import Decimal

import numpy as np
import pytest

from streamlearn import Model
from streamlearn.errors import InputError, QueryError

FIXED, UNKNOWN_NOISE = "alpha=0.5,beta=2,mean=0.3", "alpha=0.5,a=2,b=3"
MODELS = [
    ("y ~ x + u + v", {}),
    ("y ~ x + log(v) + fourier(u, 7, 2)", {}),
    ("y ~ x + u", {"by": "shop", "weight": "w"}),
    ("y ~ x + u + v", {"prior": "flat"}),
    ("y ~ x + u - 1", {"prior": "flat"}),
    ("y ~ x + u - 1", {"prior": FIXED, "weight": "w"}),
    ("y ~ poly(x, 3) + u:v", {"prior": FIXED, "by": ["shop", "size"]}),
    ("y ~ v + x * log(v)", {"prior": UNKNOWN_NOISE}),
    ("y ~ year + x", {}),
    ("y ~ poly(year, 3)", {"prior": "flat"}),
    ("y ~ 1", {"prior": UNKNOWN_NOISE}),
    ("y ~ poly(x, 2)", {}),
    ("y ~ x - 1", {}),
    ("y ~ x + C(shop)", {"prior": FIXED}),
    ("y ~ x", {"prior": FIXED, "half_life": 20}),
    ("y ~ x + v", {"prior": FIXED, "weight": "v"}),
    ("y ~ x + size", {"prior": FIXED, "by": "size"}),
    ("log(v) ~ x", {"prior": FIXED}),
    ("y ~ fourier(u, 7, 5) + fourier(x, 3, 4)", {"prior": FIXED, "by": "shop", "weight": "w"}),
    ("y ~ fourier(u, 2, 5) + fourier(x, 1, 4) - 1", {"prior": "flat"}),
    ("log(v) ~ fourier(u, 2, 5) + fourier(x, 1, 4)", {"prior": UNKNOWN_NOISE}),
    ("y ~ fourier(u, 2, 13) + fourier(x, 1, 12) + C(shop)", {"half_life": 200}),
]
ODD = [None, float("nan"), float("inf"), -1e61, -2.0, 0, "1.5", "NA", True, Decimal("0.25"), np.float32(0.1)]


def events(count, seed=0):
    random = np.random.default_rng(seed)
    for _ in range(count):
        x, u, noise = random.normal(size=3).tolist()
        event = {"x": x, "u": u + x, "v": random.gamma(2), "w": random.gamma(2), "y": 5 + x - u + noise}
        event |= {"year": 2000 + random.integers(30), "shop": random.choice(["a", " b"]), "size": random.integers(1, 3)}
        if random.random() < 0.15:
            event[random.choice([*"xuvwy", "shop"])] = ODD[random.integers(len(ODD) - 1)]
        yield event | ({"shop": None} if isinstance(event["shop"], float) else {})


def outcome_of(model, point, **options):
    try:
        return model.predict_one(point, **options).model_dump(exclude_unset=True)
    except QueryError as error:
        return {"error": str(error)}


def assert_alike(found, expected):
    assert found.keys() == expected.keys()
    for name, value in expected.items():
        if name in ("key", "notes", "error"):
            assert found[name] == value
        else:
            np.testing.assert_allclose(np.array(found[name], float), np.array(value, float), 1e-11, 1e-13, err_msg=name)


@pytest.mark.parametrize(("formula", "options"), MODELS, ids=str)
def test_a_prediction_does_not_depend_on_earlier_ones(formula, options):
    asked, fresh = (Model("regression", formula, **options) for _ in range(2))
    for number, event in enumerate(events(120)):
        point = event if number % 2 else {name: value for name, value in event.items() if name not in "yw"}
        level = 0.8 if number % 5 == 0 else 0.95
        if number % 7:
            expected = outcome_of(copy.copy(fresh), point, level=level)  # A copy keeps no fits.
            assert_alike(outcome_of(asked, point, level=level), expected)
        asked.learn_one(event)
        fresh.learn_many([event])
    assert (asked.digest, asked.skipped) == (fresh.digest, fresh.skipped)


@pytest.mark.parametrize("signal", [0, 1e-3, 1, 1e5])
@pytest.mark.parametrize("gap", [1, 1e-3, 1e-9])
def test_auto_from_no_effect_to_a_tight_fit_and_nearly_equal_features(signal, gap):
    random, names = np.random.default_rng(1), [f"x{j}" for j in range(12)]
    model = Model("regression", "y ~ " + " + ".join(names))
    for _ in range(40):
        x = random.normal(size=12) * 10.0 ** np.arange(-6, 6)
        x[1] = x[0] + gap * x[1] / 10
        event = dict(zip(names, x + 1e3 * (np.arange(12) > 5), strict=True))
        event["y"] = signal * x @ 10.0 ** -np.arange(-6, 6) + random.normal()
        assert_alike(outcome_of(model, event), model.predict_many([event])[0].model_dump(exclude_unset=True))
        model.learn_one(event)


@pytest.mark.parametrize("change", ["learn_many", "merge", "many events"])
def test_other_ways_of_learning_are_seen_at_once(change):
    model, other = (Model("regression", "y ~ fourier(u, 7, 5) + fourier(x, 3, 4)", prior=FIXED) for _ in range(2))
    more = list(events(300, seed=2))
    model.learn_many(events(30))
    other.learn_many(more)
    before = model.predict_one({"x": 1, "u": 2})
    if change == "many events":
        for event in more:
            model.learn_one(event)
    else:
        model.learn_many(more) if change == "learn_many" else model.merge(other)
    after = outcome_of(model, {"x": 1, "u": 2})
    assert after["n"] > before.n + 250
    assert_alike(after, outcome_of(copy.copy(model), {"x": 1, "u": 2}))


@pytest.mark.parametrize("value", [*ODD, 2**53 + 1, 10**400, np.int64(3), np.bool_(True)], ids=lambda v: repr(v)[:20])
def test_a_number_is_read_alike_from_any_kind_of_mapping(value):
    plain, other = (Model("gaussian", "x + y") for _ in range(2))
    plain.learn_one({"x": value, "y": 1.0})
    other.learn_one(defaultdict(float, x=value, y=1.0))
    other.learn_one(defaultdict(float, x=1.0))
    assert plain.digest == other.digest


def test_a_wrong_value_leaves_nothing_behind():
    model = Model("regression", "y ~ x", by="shop", prior="alpha=1,beta=4")
    for event in ({"x": 1.0, "y": "abc", "shop": "a"}, {"x": 1.0, "y": 2.0, "shop": ["a"]}, [1.0, 2.0]):
        with pytest.raises(InputError):
            model.learn_one(event)
    assert model.posteriors() == []


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_copy_goes_on_by_itself(duplicate):
    model = Model("regression", "y ~ x - 1", prior="alpha=1,beta=4")
    model.learn_one({"x": 1.0, "y": 2.0})
    model.predict_one({"x": 1.0})
    other = duplicate(model)
    other.learn_one({"x": 1.0, "y": 7.0})
    assert [each.predict_one({"x": 10.0}).mean for each in (model, other)] == pytest.approx([16, 40])


def test_half_a_character_is_an_error_of_the_query():
    with pytest.raises(QueryError, match="not Unicode"):
        Model("regression", "y ~ C(shop)").predict_one({"shop": "\ud800"})
