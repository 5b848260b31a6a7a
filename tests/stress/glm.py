"""The accuracy of logistic and count regression: `python -m tests.stress.glm [batch] [peers] [drift] [coverage]`.

It prints the tables of docs/logistic.md. The public data sets are read from $STREAMLEARN_TEST_DATA.
"""

import os
import sys
import tempfile
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from scipy import special

import streamlearn
from tests.families.glm.batch_fit import design
from tests.families.glm.events import auto_fit, distances, learned

BANK = "y ~ age + balance + day + duration + campaign + pdays + previous + " + " + ".join(
    f"C({name})"
    for name in ["job", "marital", "education", "default", "housing", "loan", "contact", "month", "poutcome"]
)
FLIGHTS = "y ~ distance + hour + C(carrier) + C(origin)"
BANDIT = "y ~ C(position) + " + " + ".join(f"C(user_feature_{number})" for number in range(4))
BIKES = "y ~ temp + hum + windspeed + workingday + yr + C(hr) + C(weathersit) + C(season)"
SHUTTLE = "y ~ " + " + ".join(f"f{number}" for number in range(1, 10))
EIGHT = "y ~ " + " + ".join(f"x{number}" for number in range(8))


def read(name, **options):
    return pl.read_csv(Path(os.environ["STREAMLEARN_TEST_DATA"], name), infer_schema_length=None, **options)


def bank():
    return read("bank.csv", separator=";").with_columns(y=(pl.col("y") == "yes").cast(int))


def flights():
    known = read("flights.csv.gz", null_values="NA").drop_nulls("arr_delay")
    return known.with_columns(y=(pl.col("arr_delay") > 15).cast(int))


def open_bandit():
    return read("open_bandit.csv.gz").rename({"click": "y"})


def shuttle():
    from river import datasets

    return pl.DataFrame([features | {"y": outcome} for features, outcome in datasets.Shuttle()])


def table(x, y):
    return pl.DataFrame({f"x{number}": column for number, column in enumerate(x.T)} | {"y": y})


def heavy_tails():
    random = np.random.default_rng(0)
    x = random.standard_t(1.5, (50_000, 8))
    return table(x, random.binomial(1, special.expit(x @ np.linspace(-1, 1, 8) - 1)))


def batch():
    print("| Data | Events | Terms | Coefficients | Standard errors |\n| --- | --- | --- | --- | --- |")
    for name, family, formula, frame in [
        ("Bank marketing", "logistic", BANK, bank()),
        ("The same, sorted by month", "logistic", BANK, bank().sort("month", maintain_order=True)),
        ("The same, sorted by duration", "logistic", BANK, bank().sort("duration", maintain_order=True)),
        ("Flights", "logistic", FLIGHTS + " + C(month)", flights()),
        ("Open Bandit", "logistic", BANDIT, open_bandit()),
        ("Shuttle", "logistic", SHUTTLE, shuttle()),
        ("Student-t features", "logistic", EIGHT, heavy_tails()),
        ("Bike rentals", "negbin", BIKES, read("bike_hour.csv").rename({"cnt": "y"})),
    ]:
        found = learned(family, frame, formula).posterior()
        mean, sd = distances(found, auto_fit(family, frame, found.terms))
        print(f"| {name} | {len(frame):,} | {len(found.terms)} | {mean:.2f} | {sd:.1%} |", flush=True)


def our_loss(formula, frame, **options):
    with tempfile.TemporaryDirectory() as folder, streamlearn.open(Path(folder, "glm.db")) as db:
        db.create("m", "logistic", formula, **options)
        db.feed("m", frame.select(name for name, _ in streamlearn.Model("logistic", formula).spec.reads))
        return -db.evaluate("m").log_density


def features(formula, frame):
    """Give the columns of the formula without the intercept, and which of them are numbers."""
    terms = learned("logistic", frame, formula).posterior().terms[1:]
    return design(frame, terms), np.array([not term.startswith("C(") for term in terms])


def log_loss(chances, y):
    chances = np.clip(chances, 1e-15, 1 - 1e-15)
    return -np.mean(np.log(np.where(y, chances, 1 - chances)))


def river(x, is_number, y, rate=None):
    from river import linear_model, optim, preprocessing

    scaler, chances = preprocessing.StandardScaler(), []
    model = linear_model.LogisticRegression(optim.SGD(rate) if rate else None)
    for row, outcome in zip(x.tolist(), y.tolist(), strict=True):
        numbers = {j: value for j, value in enumerate(row) if is_number[j]}
        scaler.learn_one(numbers)
        scaled = {j: 1.0 for j, value in enumerate(row) if value} | scaler.transform_one(numbers)
        chances.append(model.predict_proba_one(scaled)[True])
        model.learn_one(scaled, outcome)
    return log_loss(chances, y)


def vowpal_wabbit(x, is_number, y, rate=0.5):
    from vowpalwabbit import Workspace

    model, chances = Workspace(f"--quiet --loss_function logistic --link logistic -l {rate}"), []
    for row, outcome in zip(x.tolist(), y.tolist(), strict=True):
        text = "| " + " ".join(f"f{j}:{value}" for j, value in enumerate(row) if value)
        chances.append(model.predict(text))
        model.learn(f"{2 * outcome - 1} {text}")
    return log_loss(chances, y)


def bayesianbandits(x, is_number, y, alpha=1.0):
    """It is given numbers that are standardised by the whole table."""
    from bayesianbandits import BayesianGLM

    x = np.column_stack([np.ones(len(x)), np.where(is_number, (x - x.mean(axis=0)) / x.std(axis=0), x)])
    model, chances = BayesianGLM(alpha), []
    for event in range(len(y)):
        chances.append(model.predict(x[event : event + 1])[0])
        model.partial_fit(x[event : event + 1], y[event : event + 1])
    return log_loss(chances, y)


SETTINGS = {river: [0.003, 0.03, 0.1], vowpal_wabbit: [0.1, 2, 5], bayesianbandits: [0.1, 3, 10]}


def peers():
    print("| Data | streamlearn | river | Vowpal Wabbit | bayesianbandits | The best, tuned |\n" + "| --- " * 6 + "|")
    for name, formula, frame in [
        ("Bank marketing", BANK, bank()),
        ("Open Bandit", BANDIT, open_bandit()),
        ("10,000 random flights", FLIGHTS, flights().sample(10_000, shuffle=True, seed=0)),
        ("Shuttle, the first 10,000", SHUTTLE, shuttle().head(10_000)),
    ]:
        data = *features(formula, frame), frame["y"].to_numpy()
        defaults = [peer(*data) for peer in SETTINGS]
        tuned = [peer(*data, setting) for peer, settings in SETTINGS.items() for setting in settings]
        losses = our_loss(formula, frame), *defaults, min(*defaults, *tuned)
        print(f"| {name} | " + " | ".join(f"{loss:.4f}" for loss in losses) + " |", flush=True)


def drift():
    frame = flights().sort("time_hour", maintain_order=True)
    print(f"river: {river(*features(FLIGHTS, frame), frame['y'].to_numpy()):.4f}", flush=True)
    for half_life in None, 1000, 200:
        print(f"half-life {half_life}: {our_loss(FLIGHTS, frame, half_life=half_life):.4f}", flush=True)


def coverage(repeats=150, count=10_000):
    """Fit many seeded streams, and count how often intervals hold the coefficients and the mean at a random point."""
    random = np.random.default_rng(0)

    def successes(eta):
        return random.binomial(1, special.expit(eta))

    def counts(theta, eta):
        return random.poisson(np.exp(eta) * random.gamma(theta, 1 / theta, len(eta)))

    print("| Outcome | Coefficients | Means |\n| --- | --- | --- |")
    for name, family, intercept, draw, mean_of in [
        ("30% successes", "logistic", -1.0, successes, special.expit),
        ("0.1% successes", "logistic", -7.3, successes, special.expit),
        ("Counts, θ = 2", "negbin", 1.0, partial(counts, 2.0), np.exp),
        ("Poisson counts", "negbin", 1.0, partial(counts, 1e9), np.exp),
    ]:
        held, means = [], []
        for _ in range(repeats):
            truth, x = np.append(intercept, random.normal(0, 0.3, 8)), random.normal(size=(count + 10, 8))
            eta = truth[0] + x @ truth[1:]
            frame = table(x, draw(eta))
            model = learned(family, frame.head(count), EIGHT)
            held += [low < true < high for true, (low, high) in zip(truth, model.posterior().interval, strict=True)]
            ends = np.array([each.mean_interval for each in model.predict_many(frame[count:])])
            means += list((ends[:, 0] < mean_of(eta[count:])) & (mean_of(eta[count:]) < ends[:, 1]))
        print(f"| {name} | {np.mean(held):.1%} | {np.mean(means):.1%} |", flush=True)


if __name__ == "__main__":
    warnings.filterwarnings("ignore", module="bayesianbandits")  # With its defaults, some of its steps do not converge.
    for part in sys.argv[1:] or ["batch", "peers", "drift", "coverage"]:
        globals()[part]()
