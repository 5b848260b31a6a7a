"""Feeding files, replaying them and querying the past."""

import os
from functools import partial

import numpy as np
import polars as pl

import streamlearn
from benchmarks.data import FACTORS, NUMBERS, path_of
from benchmarks.measure import (
    PEERS,
    STREAMLEARN,
    Timing,
    best_of_rounds,
    call,
    fresh_database,
    process,
    rate,
    report,
    report_growth,
)

MODELS = {
    "numbers": {"family": "regression", "formula": "y ~ " + " + ".join(NUMBERS)},
    "keys": {"family": "beta", "formula": "y", "by": "user"},
    "levels": {"family": "regression", "formula": "y ~ " + " + ".join(f"C({name})" for name in FACTORS)},
}


def feed(folder, model, path):
    database = fresh_database(folder / "bench.db")
    with streamlearn.open(database) as db:
        db.create("m", **model)
    return process(*STREAMLEARN, "--db", database, "feed", "m", path)


def peer(name, path):
    return process(*PEERS, name, path)


def slow_peer(name, path, sample, rows):
    """The time that all rows would take, from the peer's loop over a sample."""
    sample = min(sample, rows)
    return Timing(float(process(*PEERS, name, path, sample).output) * rows / sample)


def ours(rows, timing):
    return f"{rate(rows, timing)}, {timing.megabytes:.0f} MB, {timing.cpu_seconds / timing.seconds:.1f} cores"


def compare(rows, best, row, work, us, them, target=None):
    report(
        row,
        work,
        ours(rows, best[us]),
        f"{them} {rate(rows, best[them])}",
        best[them].seconds / best[us].seconds,
        target,
    )


def regression(folder, rows):
    for unread in (False, True):
        paths = {suffix: path_of(folder, "numbers", suffix, rows, unread) for suffix in ("csv", "parquet", "jsonl")}
        contestants = {"Vowpal Wabbit": partial(peer, "vowpal_wabbit", path_of(folder, "numbers", "vw", rows))}
        for suffix, path in paths.items():
            contestants[suffix] = partial(feed, folder, MODELS["numbers"], path)
            contestants[f"polars parsing {suffix}"] = partial(peer, "polars_frame", path)
        contestants["replay"] = partial(process, *STREAMLEARN, "--db", folder / "bench.db", "replay", "m")
        contestants["river"] = partial(slow_peer, "river_regression", paths["jsonl"], 300_000, rows)
        contestants["polars + river learn_many"] = partial(peer, "river_many", paths["jsonl"])
        show, more = partial(compare, rows, best_of_rounds(contestants)), ", 3 unread fields" * unread
        for row, work, us, them, target in [
            (13, "feed JSON Lines", "jsonl", "Vowpal Wabbit", 2),
            ("", "feed JSON Lines", "jsonl", "polars parsing jsonl", 0.65),
            ("", "feed JSON Lines", "jsonl", "polars + river learn_many", None),
            (14, "feed CSV", "csv", "Vowpal Wabbit", 3),
            ("", "feed CSV", "csv", "polars parsing csv", None),
            (14, "feed Parquet", "parquet", "Vowpal Wabbit", 3),
            ("", "feed Parquet", "parquet", "polars parsing parquet", None),
            ("", "feed JSON Lines", "jsonl", "river", 20),
            (15, "replay", "replay", "Vowpal Wabbit", 6),
        ]:
            # Vowpal Wabbit's input has no unread fields, so no target is set against it for ours that has.
            show(row, work + more, us, them, None if unread and them == "Vowpal Wabbit" else target)


def categories(folder, rows):
    for row, shape, work, name, sample, target in [
        ("", "keys", "feed, Beta, 100,000 keys", "river_betas", 3_000_000, 8),
        ("", "levels", "feed, 5 fields of 100 levels", "river_one_hot", 10_000, 400),
    ]:
        for unread in (False, True):
            path = path_of(folder, shape, "jsonl", rows, unread)
            best = best_of_rounds(
                {
                    "us": partial(feed, folder, MODELS[shape], path),
                    "river": partial(slow_peer, name, path, sample, rows),
                }
            )
            compare(rows, best, row, work + ", 3 unread fields" * unread, "us", "river", target)


def past(folder, rows):
    feed(folder, MODELS["numbers"], path_of(folder, "numbers", "jsonl", rows))
    positions = np.random.default_rng(0).integers(rows, size=40).tolist()
    with streamlearn.open(folder / "bench.db") as db:
        db.posterior("m")
        queries = {position: partial(call, db.posterior, "m", at=position) for position in positions}
        best = best_of_rounds({"refold": partial(call, db.replay, "m"), **queries})
    refold, slowest = best.pop("refold").seconds, max(timing.seconds for timing in best.values())
    report(
        "",
        "query --at, the slowest of 40 positions",
        f"{slowest * 1e3:.1f} ms",
        f"refolding {refold:.2f} s",
        refold / slowest,
        30,
    )


def growth(folder, rows):
    paths = {size: path_of(folder, "numbers", "jsonl", size) for size in (rows // 10, rows)}
    small, large = best_of_rounds(
        {size: partial(feed, folder, MODELS["numbers"], path) for size, path in paths.items()}
    ).values()
    report_growth("", "feed", small, large)

    size = float(process(STREAMLEARN[0], "-m", "benchmarks.files").output)
    report("", "memory for a Beta key, among 3M", f"{size:.0f} bytes", "120 bytes", size / 120, 1, at_most=True)


def _bytes_a_key(pieces=60, piece=50_000):
    def resident():
        with open("/proc/self/statm") as figures:  # noqa: PTH123
            return int(figures.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")

    model, before = streamlearn.Model(**MODELS["keys"]), 0
    for start in range(0, (pieces + 1) * piece, piece):
        users = "user" + pl.int_range(start, start + piece, eager=True).cast(pl.String)
        model.learn_many(pl.DataFrame({"user": users, "y": 1}))
        before = before or resident()
    return (resident() - before) / (pieces * piece)


if __name__ == "__main__":
    print(_bytes_a_key())
