"""How often `compare` objects to dependent events, and to independent ones: python -m tests.stress.dependence DRAWS."""

import os
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl

import streamlearn


def at_random(events, field, random):
    """Assign the values of a field to two arms."""
    numbers = events[field].rank("dense").to_numpy()
    return events.with_columns(arm=random.integers(2, size=numbers.max() + 1)[numbers])


def independent(random, size=3000):
    """Users and sessions repeat to no effect, a country predicts the outcome, and a price restates it."""
    user, country = random.zipf(1.3, size) % 1000, random.integers(30, size=size)
    y = random.random(size) < 0.02 + 0.005 * country
    fields = {"user_id": user, "session": 10 * user + random.integers(3, size=size), "country": country}
    return at_random(pl.DataFrame(fields | {"y": y, "cents": y * random.integers(100, 150, size)}), "user_id", random)


def bots(random):
    """Of 1,000 users with five events each, two have 100 more, all clicks."""
    user = np.concatenate([np.arange(5000) // 5, np.arange(200) // 100])
    y = np.concatenate([random.random(5000) < 0.1, np.ones(200, bool)])
    return at_random(pl.DataFrame({"user_id": user, "y": y})[random.permutation(5200)], "user_id", random)


def counts(random, size=200):
    views = random.geometric(0.01, size)
    return pl.DataFrame({"arm": random.integers(2, size=size), "views": views, "y": random.binomial(views, 0.03)})


def cases(data):
    """Yield each case's name, family, formula and options, and what draws its events."""
    yield "independent, with users", "beta", "y", {}, independent
    yield "independent counts", "beta", "y", {"trials": "views"}, counts
    yield "two bots", "beta", "y", {}, bots
    if data is None:
        return
    cdnow, hillstrom = pl.read_csv(data / "cdnow.csv.gz"), pl.read_csv(data / "hillstrom.csv.gz").with_row_index()
    yield "CDNOW", "gaussian", "dollar_value", {}, lambda random: at_random(cdnow, "customer_id", random)

    def shuffled(random):
        values = random.permutation(cdnow["dollar_value"].to_numpy())
        return at_random(cdnow.with_columns(dollar_value=values), "customer_id", random)

    yield "CDNOW, values shuffled", "gaussian", "dollar_value", {}, shuffled
    yield "Hillstrom", "amount", "spend", {}, lambda random: at_random(hillstrom, "index", random)


def main(draws, chosen):
    folder, random = os.getenv("STREAMLEARN_TEST_DATA"), np.random.default_rng(0)
    for name, family, formula, options, draw in cases(Path(folder) if folder else None):
        if chosen and name not in chosen:
            continue
        objections = winners = 0
        with TemporaryDirectory() as scratch, streamlearn.open(Path(scratch, "test.db")) as db:
            for _ in range(draws):
                db.create("m", family, formula, by="arm", **options)
                db.feed("m", draw(random))
                [verdict] = db.compare("m").verdicts
                objections += "too narrow" in verdict.text
                winners += verdict.winner is not None
                db.drop("m", stream=True)
        print(f"{name}: {objections} objections and {winners} winners in {draws} draws")


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2:])
