"""The estimators for scikit-learn and river, beside those libraries' own linear models."""

from functools import partial

import numpy as np
from river.linear_model import BayesianLinearRegression
from river.linear_model import LogisticRegression as RiverLogistic
from river.preprocessing import StandardScaler
from sklearn.linear_model import BayesianRidge, LogisticRegression

from benchmarks.measure import best_of_rounds, call, rate, report
from streamlearn import river, sklearn

ROWS, STEPS, COLUMNS = 1_000_000, 20_000, 8


def fit_and_predict(kind, x, y):
    kind().fit(x, y).predict(x)


def step_through(make, examples):
    model = make()
    for x, y in examples:
        model.predict_one(x)
        model.learn_one(x, y)


def estimators(folder, rows):
    random = np.random.default_rng(0)
    x = random.normal(size=(min(rows, ROWS), COLUMNS))
    numbers = x @ random.normal(size=COLUMNS) + random.normal(size=len(x))
    labels = numbers + random.logistic(size=len(x)) > 0
    features = [{f"x{place}": value for place, value in enumerate(row)} for row in x[:STEPS].tolist()]

    def compare(work, count, loop, ours, name, theirs, *data):
        timed = {"us": partial(call, loop, ours, *data), "them": partial(call, loop, theirs, *data)}
        us, them = best_of_rounds(timed).values()
        report("", work, rate(count, us), f"{name} {rate(count, them)}", them.seconds / us.seconds)

    for ours, theirs, y in (
        (sklearn.Regressor, BayesianRidge, numbers),
        (sklearn.Classifier, LogisticRegression, labels),
    ):
        compare(
            f"scikit-learn {ours.__name__}, fit and predict",
            len(x),
            fit_and_predict,
            ours,
            theirs.__name__,
            theirs,
            x,
            y,
        )
    for ours, name, theirs, y in (
        (river.Regressor, "BayesianLinearRegression", BayesianLinearRegression, numbers),
        (river.Classifier, "scaler and LogisticRegression", lambda: StandardScaler() | RiverLogistic(), labels),
    ):
        examples = list(zip(features, y[:STEPS].tolist(), strict=True))
        compare(f"river {ours.__name__}, predict then learn", len(examples), step_through, ours, name, theirs, examples)
