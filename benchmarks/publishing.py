"""Publishing a model of many keys, and how long a writer waits meanwhile."""

import subprocess
from functools import partial

import numpy as np
import polars as pl

import streamlearn
from benchmarks.measure import STREAMLEARN, best_of_rounds, call, fresh_database, process, report

KEYS = 1_000_000


def publishing(folder, rows):
    random, keys = np.random.default_rng(0), min(rows, KEYS)
    sizes = random.integers(1, 1000, keys)
    frame = pl.DataFrame({"key": np.arange(keys), "size": sizes, "y": random.binomial(sizes, 0.3)})
    frame.write_parquet(path := folder / "published.parquet")
    database = fresh_database(folder / "bench.db")
    command = [*STREAMLEARN, "--db", str(database)]
    with streamlearn.open(database) as db:
        db.create("rate", "beta", "y", trials="size", by="key")
        db.create("other", "beta", "y")
        db.feed("rate", path)
        db.feed("other", [{"y": 1}])
        db.publish("rate")
        best = best_of_rounds(
            {
                "publish": partial(process, *command, "publish", "rate", "--again"),
                "ask": partial(process, *command, "posterior", "rate", "--json"),
            }
        )
        waits = []
        with subprocess.Popen([*command, "publish", "rate", "--again"], stdout=subprocess.DEVNULL) as publisher:
            while publisher.poll() is None:
                waits.append(call(db.feed, "other", [{"y": 1}]).seconds)
    ours, asked = best["publish"], best["ask"]
    took = f"{ours.seconds:.1f} s, {ours.megabytes:.0f} MB"
    report("", f"publish, {keys:,} keys", took, f"posterior --json {asked.seconds:.1f} s", ours.seconds / asked.seconds)
    report("", "the slowest commit meanwhile", f"{max(waits) * 1000:.0f} ms", "1 s", max(waits), 1, at_most=True)
