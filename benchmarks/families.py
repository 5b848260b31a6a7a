"""What each family and forgetting cost beside the plain feed of the same file, and a prior pooled over many keys."""

from functools import partial

import numpy as np
import polars as pl

import streamlearn
from benchmarks.data import NUMBERS, PIECE, numbers
from benchmarks.files import MODELS, feed, ours
from benchmarks.measure import STREAMLEARN, best_of_rounds, fresh_database, process, rate, report

PLAIN = MODELS["numbers"]
VARIANTS = {
    "beta": {"family": "beta", "formula": "clicked"},
    "gaussian, 9 fields": {"family": "gaussian", "formula": " + ".join([*NUMBERS, "y"])},
    "poisson with exposure": {"family": "poisson", "formula": "calls", "exposure": "hours"},
    "categorical, 100 levels": {"family": "categorical", "formula": "colour"},
    "log(), an interaction and fourier()": {
        "family": "regression",
        "formula": "y ~ x0 * x1 + x2 + log(hours) + fourier(t, 86400, 2)",
    },
    "a half-life in events": PLAIN | {"half_life": 1000},
    "a half-life in time": PLAIN | {"time": "t", "half_life": "1h"},
}
POOLED_KEYS = 1_000_000
_START_SECONDS = 1_600_000_000


def _mixed(folder, rows):
    """One file that every family can read, ten events a second."""
    path = folder / f"mixed-{rows}.jsonl"
    if not path.exists():
        random, draft = np.random.default_rng(0), path.with_name("draft")
        with draft.open("wb") as file:
            for start in range(0, rows, PIECE):
                size = min(PIECE, rows - start)
                hours = np.round(random.uniform(1, 9, size), 2)
                numbers(random, size).with_columns(
                    clicked=random.binomial(1, 0.3, size),
                    hours=hours,
                    calls=random.poisson(3 * hours),
                    colour="v" + pl.Series(random.integers(100, size=size)).cast(pl.String),
                    t=_START_SECONDS + (start + np.arange(size)) // 10,
                ).write_ndjson(file)
        draft.rename(path)
    return path


def families(folder, rows):
    path = _mixed(folder, rows)
    best = best_of_rounds({work: partial(feed, folder, model, path) for work, model in {"": PLAIN, **VARIANTS}.items()})
    plain = best.pop("")
    for work, timing in best.items():
        beside = f"plain regression {rate(rows, plain)}"
        report("", f"feed, {work}", ours(rows, timing), beside, timing.seconds / plain.seconds, 1.5, at_most=True)


def pooling(folder, rows):
    """A whole command that asks about one key. Sizes are spread widely, so that few keys share their sums."""
    random, keys = np.random.default_rng(0), min(rows, POOLED_KEYS)
    sizes = random.integers(1, 10_000, keys)
    frame = pl.DataFrame({"key": np.arange(keys), "size": sizes, "y": random.binomial(sizes, random.beta(6, 14, keys))})
    database = fresh_database(folder / "bench.db")
    with streamlearn.open(database) as db:
        db.create("beta", "beta", "y", trials="size", by="key", prior="pooled", stream="s")
        db.create("poisson", "poisson", "y", exposure="size", by="key", prior="pooled", stream="s")
        frame.write_parquet(path := folder / "pooled.parquet")
        db.feed("s", path)
    for family in ("beta", "poisson"):
        ask = partial(process, *STREAMLEARN, "--db", database, "posterior", family, "key=7")
        timing = best_of_rounds({family: ask})[family]
        took = f"{timing.seconds:.1f} s, {timing.megabytes:.0f} MB"
        report("", f"pooled {family}, {keys:,} keys", took, "10 s", timing.seconds / 10, 1, at_most=True)
