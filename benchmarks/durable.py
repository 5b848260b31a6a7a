"""One durable event and one stored answer at a time, beside the bare database and river."""

import json
import sqlite3
import time
from contextlib import closing
from functools import partial

import numpy as np
import psycopg
from river.linear_model import BayesianLinearRegression

import streamlearn
from benchmarks.measure import Timing, best_of_rounds, call, fresh_database, report
from tests import postgres

EVENTS = 3_000
NUMBERS = [f"x{j}" for j in range(8)]
MODELS = {
    "regression on 8 numbers": {"family": "regression", "formula": "y ~ " + " + ".join(NUMBERS)},
    "Beta with 1,000 keys": {"family": "beta", "formula": "won", "by": "key"},
    "the same with --where and --let": {
        "family": "beta",
        "formula": "won",
        "by": "key",
        "where": "key != 'test' and x0 < 9",
        "let": {"won": "y > 0"},
    },
}


def varied_events():
    random = np.random.default_rng(0)
    x = random.normal(size=(EVENTS, len(NUMBERS)))
    y = x @ random.normal(size=len(NUMBERS)) + random.normal(size=EVENTS)
    keys = random.integers(1000, size=EVENTS).tolist()
    return [
        {**dict(zip(NUMBERS, row, strict=True)), "y": outcome, "key": f"k{key}", "won": int(outcome > 0)}
        for row, outcome, key in zip(x.tolist(), y.tolist(), keys, strict=True)
    ]


def each(function, events):
    for event in events:
        function(event)


def after_each_write(write, ask, events):
    """Time the questions alone."""
    seconds = 0
    for event in events:
        write(event)
        start = time.perf_counter()
        ask(event)
        seconds += time.perf_counter() - start
    return Timing(seconds)


def rivers_steps(events):
    model = BayesianLinearRegression()
    pairs = [({name: event[name] for name in NUMBERS}, event["y"]) for event in events]
    start = time.perf_counter()
    for x, y in pairs:
        model.predict_dist_one(x)
        model.learn_one(x, y)
    return Timing(time.perf_counter() - start)


def microseconds(timing):
    return f"{timing.seconds / EVENTS * 1e6:.0f} µs"


def compare(rows, place, db, insert, peer_name, peer, peer_target):
    events = varied_events()
    for number, (label, model) in enumerate(MODELS.items()):
        name, inputs = f"m{number}", ["key"] if "by" in model else NUMBERS
        db.create(name, **model)
        db.feed(name, events)
        write = partial(db.feed, name)
        points = {id(event): {field: event[field] for field in inputs} for event in events}
        keys = {id(event): {"key": event["key"]} if "by" in model else {} for event in events}
        questions = {
            "predict": lambda event, name=name, points=points: db.predict(name, points[id(event)]),
            "posterior": lambda event, name=name, keys=keys: db.posterior(name, keys[id(event)]),
        }
        best = best_of_rounds(
            {"feed": partial(call, each, write, events), "insert": partial(call, each, insert, events)}
            | {verb: partial(after_each_write, write, ask, events) for verb, ask in questions.items()}
            | {"peer": partial(peer, events)}
        )
        ours, bare = best["feed"], best["insert"]
        beside = f"a bare synced insert, {microseconds(bare)}"
        report(rows[0], f"`db.feed`, {label}, {place}", microseconds(ours), beside, bare.seconds / ours.seconds, 0.5)
        for verb in questions:
            ours, beside = best[verb], f"{peer_name}, {microseconds(best['peer'])}"
            work = f"`db.{verb}` after a write, {label}, {place}"
            report(rows[1], work, microseconds(ours), beside, best["peer"].seconds / ours.seconds, peer_target)


def durable(folder, rows):
    with (
        closing(sqlite3.connect(fresh_database(folder / "bare.db"), isolation_level=None)) as bare,
        streamlearn.open(fresh_database(folder / "durable.db")) as db,
    ):
        bare.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; CREATE TABLE events (body TEXT)")

        def insert(event):
            bare.execute("INSERT INTO events VALUES (?)", [json.dumps(event)])

        compare((4, 5), "SQLite", db, insert, "river's step", rivers_steps, 0.7)

    with (
        postgres.Server(fsync=True) as server,
        psycopg.connect(server.url(), autocommit=True) as bare,
        streamlearn.open(server.url()) as db,
    ):
        bare.execute("CREATE TABLE events (id bigserial PRIMARY KEY, body text)")

        def insert_remotely(event):
            bare.execute("INSERT INTO events (body) VALUES (%s)", [json.dumps(event)], prepare=True)

        def select(event):
            bare.execute("SELECT id FROM events WHERE id = %s", [1], prepare=True).fetchone()

        selects = partial(after_each_write, insert_remotely, select)
        compare((6, 6), "PostgreSQL", db, insert_remotely, "a bare select", selects, 0.5)
