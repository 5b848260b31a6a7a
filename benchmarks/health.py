"""What it costs to watch a stream: the note on an unknown key, `skipped`, and the check of a model's last events."""

from functools import partial

import polars as pl

import streamlearn
from benchmarks.measure import best_of_rounds, call, fresh_database, report

ASKED = 2000


def predictions(model, keys):
    return call(lambda: [model.predict_one({"user": key}) for key in keys])


def unknown_keys(size):
    model = streamlearn.Model("beta", "y", by="user")
    model.learn_many(pl.select(user=pl.format("user_{}", pl.int_range(size)), y=pl.lit(1)))
    keys = {name: [f"{name}_{n * 7919 % size}" for n in range(ASKED)] for name in ("user", "User")}
    best = best_of_rounds({name: partial(predictions, model, asked) for name, asked in keys.items()})
    known, unknown = (1e6 * timing.seconds / ASKED for timing in best.values())
    work = f"Predict at an unknown key among {size:,}"
    report("", work, f"{unknown:.0f} µs", f"a known key: {known:.1f} µs", unknown / known)


def health(folder, rows):
    for size in 10_000, 1_000_000:
        unknown_keys(size)
    with streamlearn.open(fresh_database(folder / "health.db")) as db:
        db.create("m", "beta", "y")
        position = pl.int_range(rows)
        db.feed("m", pl.select(n=position, y=pl.when(position != 1).then(position % 2)))
        best = best_of_rounds({"skipped": partial(call, db.skipped, "m"), "status": partial(call, db.status)})
        replay = call(db.replay, "m").seconds
    for work, timing in zip([f"`skipped`, for the second of {rows:,} events", "`status`"], best.values(), strict=True):
        report("", work, f"{1e3 * timing.seconds:.0f} ms", f"`replay`: {1e3 * replay:.0f} ms", timing.seconds / replay)
