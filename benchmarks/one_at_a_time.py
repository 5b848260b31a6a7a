"""One event at a time: each kind of model in memory, beside river, on varied events and keys."""

from functools import partial

import numpy as np
from river import bandit, proba
from river.linear_model import BayesianLinearRegression

import streamlearn
from benchmarks.measure import best_of_rounds, call, report

EVENTS, KEYS, ARMS = 20_000, 50, 10
NUMBERS = [f"x{j}" for j in range(11)]
EIGHT, ELEVEN = " + ".join(NUMBERS[:8]), " + ".join(NUMBERS)
FADING = {"by": "key", "time": "t", "half_life": "1h"}
DERIVING = {"where": "shop != 'east' and x0 < 9", "let": {"y": "min(y, 100)", "clicked": "calls > 3"}}
SIMPLE = [("beta", "clicked"), ("poisson", "calls"), ("gaussian", "y"), ("categorical", "shop")]
REGRESSIONS = [
    ("8 numbers, a given prior", f"y ~ {EIGHT}", {"prior": "alpha=1,beta=1"}),
    ("8 numbers, flat", f"y ~ {EIGHT}", {"prior": "flat"}),
    ("8 numbers, auto", f"y ~ {EIGHT}", {}),
    ("11 numbers, auto", f"y ~ {ELEVEN}", {}),
    ("log(y), poly and C(), auto", "log(y) ~ poly(x0, 3) + C(shop) + x1", {}),
    ("the same with keys and a half-life", "log(y) ~ poly(x0, 3) + C(shop) + x1", FADING),
    ("8 numbers, auto, with --where and --let", f"y ~ {EIGHT}", DERIVING),
]


def make_events():
    random = np.random.default_rng(0)
    x = random.normal(size=(len(NUMBERS), EVENTS))
    columns = dict(zip(NUMBERS, x, strict=True)) | {
        "y": np.exp(x[:3].sum(axis=0) / 4 + random.normal(size=EVENTS) / 2),
        "clicked": random.binomial(1, 0.2, EVENTS),
        "calls": random.poisson(3, EVENTS),
        "shop": random.choice(["north", "south", "west"], EVENTS),
        "key": random.choice([f"k{number}" for number in range(KEYS)], EVENTS),
        "t": 1.7e9 + np.arange(EVENTS),
    }
    return [dict(zip(columns, row, strict=True)) for row in zip(*(c.tolist() for c in columns.values()), strict=True)]


def predict_then_learn(model, points, events):
    """Time a prediction and an update for each event, after one prediction that is not timed."""
    model.predict_one(points[0])

    def loop():
        for point, event in zip(points, events, strict=True):
            model.predict_one(point)
            model.learn_one(event)

    return call(loop)


def ours(events, family, formula, options):
    """Time predicting and then learning, once each key has had some events."""
    model = streamlearn.Model(family, formula, **options)
    events = [{name: event[name] for name, _ in model.spec.reads} for event in events]
    outcome = dict(model.spec.point_reads(model.spec.parsed.outcome))
    points = [{name: event[name] for name in event if name not in outcome} for event in events]
    model.learn_many(events[: 50 * KEYS])
    return predict_then_learn(model, points, events)


def rivers_step(events):
    model, pairs = BayesianLinearRegression(), [({x: event[x] for x in NUMBERS[:8]}, event["y"]) for event in events]

    def loop():
        for x, y in pairs:
            model.predict_dist_one(x)
            model.learn_one(x, y)

    return call(loop)


def our_bandit(arms, luck):
    model = streamlearn.Model("beta", "clicked", by="arm")
    names = list(arms)
    for chance in luck:
        arm = model.choose(among=names).key["arm"]
        model.learn_one({"arm": arm, "clicked": chance < arms[arm]})


def rivers_bandit(arms, luck):
    policy, names = bandit.ThompsonSampling(reward_obj=proba.Beta(), seed=0), list(arms)
    for chance in luck:
        arm = policy.pull(names)
        policy.update(arm, chance < arms[arm])


def contest(row, work, us, name, them, target):
    timings = best_of_rounds({"us": us, "them": them})
    own, theirs = (timing.seconds / EVENTS * 1e6 for timing in timings.values())
    report(row, work, f"{own:.3g} µs", f"{name} {theirs:.3g} µs", theirs / own, target)


def one_at_a_time(folder, rows):
    events = make_events()
    step = partial(rivers_step, events)
    for family, formula in SIMPLE:
        for words, options in [("", {}), (" with keys and a half-life", FADING), (" with --where and --let", DERIVING)]:
            us = partial(ours, events, family, formula, options)
            contest(1, f"predict, then learn: {family}{words}", us, "river's step", step, 2)
    for words, formula, options in REGRESSIONS:
        us = partial(ours, events, "regression", formula, options)
        contest(2, f"predict, then learn: {words}", us, "river's step", step, 1)
    arms = {f"arm{number}": 0.1 + number / 100 for number in range(ARMS)}
    luck = np.random.default_rng(0).random(EVENTS).tolist()
    us, them = partial(call, our_bandit, arms, luck), partial(call, rivers_bandit, arms, luck)
    contest(3, f"choose, then learn: {ARMS} Beta keys", us, "river's ThompsonSampling", them, 2)
