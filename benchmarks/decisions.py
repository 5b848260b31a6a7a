"""Comparing keys and evaluating a model, in one process, with the database open."""

import logging
import os
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

import streamlearn
from benchmarks.data import NUMBERS, path_of
from benchmarks.files import MODELS
from benchmarks.measure import Timing, best_of_rounds, call, fresh_database, rate, report

TESTS = 4873
SAMPLED_TESTS = 500
SAMPLED_EVENTS = 100_000


def decisions(folder, rows):
    with streamlearn.open(fresh_database(folder / "bench.db")) as db:
        comparing(db)
        evaluating(db, path_of(folder, "numbers", "parquet", rows), rows)


def headline_tests():
    """The Upworthy Research Archive's tests if they are at hand, and else generated ones of the same sizes."""
    public = os.getenv("STREAMLEARN_TEST_DATA")
    if public and (path := Path(public, "upworthy.csv")).exists():
        return "Upworthy", pl.read_csv(path, schema_overrides={"test_id": pl.String})
    random = np.random.default_rng(0)
    arms = 2 + random.binomial(8, 0.33, TESTS)
    impressions = random.poisson(random.lognormal(8.1, 0.4, TESTS).repeat(arms))
    rates = random.beta(2, 130, TESTS).repeat(arms) * random.lognormal(0, 0.3, arms.sum())
    columns = {"test_id": np.arange(TESTS).repeat(arms), "arm": np.concatenate([np.arange(count) for count in arms])}
    return "generated", pl.DataFrame(
        columns | {"impressions": impressions, "clicks": random.binomial(impressions, rates)}
    )


def comparing(db):
    from bayesian_testing.experiments import BinaryDataTest

    logging.disable(logging.INFO)  # Importing the peer turns on every library's log.
    origin, frame = headline_tests()
    db.create("tests", "beta", "clicks", trials="impressions", by=["test_id", "arm"])
    db.feed("tests", frame)
    tests = frame.select("test_id", "arm", "impressions", "clicks").rows_by_key("test_id")

    def peer():
        for arms in tests.values():
            test = BinaryDataTest()
            for arm, impressions, clicks in arms:
                test.add_variant_data_agg(str(arm), impressions, clicks, a_prior=1, b_prior=1)
            test.evaluate()

    def one_by_one():
        sample = list(tests)[:SAMPLED_TESTS]
        seconds = sum(call(db.compare, "tests", {"test_id": test}).seconds for test in sample)
        return Timing(seconds * len(tests) / len(sample))

    together = partial(call, db.compare, "tests", within="test_id")
    best = best_of_rounds({"--within": together, "one call each": one_by_one, "peer": partial(call, peer)})
    theirs = best["peer"].seconds
    for way, target in [("--within", 30), ("one call each", None)]:
        work, ours = f"compare, {len(tests):,} {origin} tests, {way}", best[way].seconds
        report("", work, f"{ours:.2f} s", f"bayesian-testing {theirs:.1f} s", theirs / ours, target)


def evaluating(db, path, rows):
    from river.linear_model import BayesianLinearRegression

    db.create("m", **MODELS["numbers"], prior="alpha=1,beta=1")
    db.feed("m", path)
    sample = pl.read_parquet(path, n_rows=SAMPLED_EVENTS)
    events = list(zip(sample.select(NUMBERS).to_dicts(), sample["y"], strict=True))

    def loop():
        model = BayesianLinearRegression(alpha=1, beta=1)
        for x, y in events:
            model.predict_dist_one(x)
            model.learn_one(x, y)

    def peer():
        return Timing(call(loop).seconds * rows / len(events))

    priors = {"a fixed prior": partial(call, db.evaluate, "m"), "auto": partial(call, db.evaluate, "m", prior="auto")}
    best = best_of_rounds(priors | {"river": peer})
    for prior, target in [("a fixed prior", 20), ("auto", None)]:
        ours, theirs = best[prior], best["river"]
        work, beside = f"evaluate, 8 numbers, {prior}", f"river predict, then learn {rate(rows, theirs)}"
        report("", work, rate(rows, ours), beside, theirs.seconds / ours.seconds, target)
