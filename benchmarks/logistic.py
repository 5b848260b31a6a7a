"""Logistic regression on 8 numbers, in bulk and one event at a time, beside river and bayesianbandits."""

from functools import partial

import numpy as np
from bayesianbandits import BayesianGLM
from river import linear_model, preprocessing

import streamlearn
from benchmarks.data import NUMBERS, clicks, path_of
from benchmarks.files import compare, feed, slow_peer
from benchmarks.measure import best_of_rounds, call, report
from benchmarks.one_at_a_time import predict_then_learn

MODEL = {"family": "logistic", "formula": "y ~ " + " + ".join(NUMBERS)}
EARLIER, EVENTS, SLOW_EVENTS = 1_000_000, 50_000, 2000


def ours(earlier, points, events):
    model = streamlearn.Model(**MODEL)
    model.learn_many(earlier)
    return predict_then_learn(model, points, events)


def rivers_pipeline(points, events):
    model = preprocessing.StandardScaler() | linear_model.LogisticRegression()

    def loop():
        for point, event in zip(points, events, strict=True):
            model.predict_proba_one(point)
            model.learn_one(point, event["y"])

    return call(loop)


def bayesianbandits_glm(x, y):
    model = BayesianGLM()

    def loop():
        for event in range(len(y)):
            model.predict(x[event : event + 1])
            model.partial_fit(x[event : event + 1], y[event : event + 1])

    return call(loop)


def logistic(folder, rows):
    path = path_of(folder, "clicks", "jsonl", rows)
    contestants = {
        "us": partial(feed, folder, MODEL, path),
        "river": partial(slow_peer, "river_logistic", path, 300_000, rows),
    }
    compare(rows, best_of_rounds(contestants), 21, "feed JSON Lines, logistic", "us", "river", 3)

    frame = clicks(np.random.default_rng(0), EARLIER + EVENTS)
    later, few = frame[EARLIER:], frame.head(SLOW_EVENTS)
    points, events = later.drop("y").to_dicts(), later.to_dicts()
    x = np.column_stack([np.ones(SLOW_EVENTS), few.drop("y").to_numpy()])
    best = best_of_rounds(
        {
            "us": partial(ours, frame.head(EARLIER), points, events),
            "early": partial(ours, frame.head(0), points[:1000], events[:1000]),
            "river": partial(rivers_pipeline, points, events),
            "bayesianbandits": partial(bayesianbandits_glm, x, few["y"].to_numpy()),
        }
    )
    counts = {"us": EVENTS, "early": 1000, "river": EVENTS, "bayesianbandits": SLOW_EVENTS}
    each = {name: timing.seconds / counts[name] * 1e6 for name, timing in best.items()}
    for row, stage, us, them, target in [
        (22, "after a million events", "us", "river", 1),
        (22, "after a million events", "us", "bayesianbandits", 20),
        ("", "the first 1,000 events", "early", "bayesianbandits", None),
    ]:
        work, beside = f"predict, then learn: logistic, {stage}", f"{them} {each[them]:.3g} µs"
        report(row, work, f"{each[us]:.3g} µs", beside, each[them] / each[us], target)
