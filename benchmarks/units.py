"""From raw events to a verdict: a model with units, beside a plain model and a batch query."""

import sys
from functools import partial

import duckdb
import numpy as np
import polars as pl

import streamlearn
from benchmarks.files import compare, feed
from benchmarks.measure import best_of_rounds, call, process, report

EVENTS_A_UNIT, MORE, DAY = 10, 1000, 86_400
UNITS = {
    "family": "beta",
    "formula": "bought",
    "by": "variant",
    "unit": "user_id",
    "start": "event == 'exposure'",
    "time": "ts",
    "horizon": "7d",
    "let": {"bought": "any(event == 'purchase')"},
    "where": "not is_bot",
}
PLAIN = {"family": "beta", "formula": "is_bot", "by": "event"}
QUERY = f"""
WITH starts AS (
    SELECT user_id, min(ts) AS start, arg_min(variant, ts) AS variant, arg_min(is_bot, ts) AS is_bot
    FROM read_parquet($path) WHERE event = 'exposure' GROUP BY user_id
), units AS (
    SELECT s.variant, count(p.ts) > 0 AS bought
    FROM starts s LEFT JOIN (SELECT * FROM read_parquet($path) WHERE event = 'purchase') p
        ON p.user_id = s.user_id AND p.ts BETWEEN start AND start + {7 * DAY}
    WHERE NOT s.is_bot AND start + {7 * DAY} <= (SELECT max(ts) FROM read_parquet($path))
    GROUP BY s.user_id, s.variant
)
SELECT variant, count(*), sum(bought::INT) FROM units GROUP BY variant ORDER BY variant
"""
_HELD_BYTES = """
import gc, sys, streamlearn, polars as pl
def resident():
    gc.collect()
    return int(open("/proc/self/statm").read().split()[1]) * 4096
count, options = int(sys.argv[1]), {"by": "variant", "unit": "user_id", "time": "ts", "horizon": "7d"}
def learn(model, first, paid):
    ids = pl.int_range(first, first + 50_000, eager=True)
    columns = {"user_id": "user-" + ids.cast(str), "variant": ids % 2, "ts": ids + 1.7e9, "paid": paid}
    model.learn_many(pl.DataFrame(columns))
    model.posteriors()
learn(streamlearn.Model("beta", "paid", **options), 0, 1)
model, sizes = streamlearn.Model("beta", "paid", **options), [resident()]
for paid in (0, 1):
    for first in range(0, count, 50_000):
        learn(model, first, paid)
    sizes.append(resident())
print((sizes[1] - sizes[0]) / count, (sizes[2] - sizes[1]) / count)
"""


def raw_events(rows, users, seed=0):
    """Exposures, views and purchases over 60 days, in the order of time. Each user is active for about ten days."""
    random = np.random.default_rng(seed)
    user = random.integers(users, size=rows)
    kind = random.choice(3, size=rows, p=[0.25, 0.7, 0.05])
    columns = {
        "user_id": "user-" + pl.Series(user * 2_654_435_761 % 2**32).cast(pl.String),
        "event": pl.Series(["exposure", "view", "purchase"]).gather(kind),
        "ts": (1.7e9 + user / users * 50 * DAY + random.random(rows) * 10 * DAY).astype(np.int64),
        "variant": pl.Series(["a", "b", None]).gather(np.where(kind == 0, user % 2, 2)),
        "is_bot": user % 101 == 0,
        "revenue": pl.Series(np.where(kind == 2, random.lognormal(3, 1, rows).round(2), np.nan), nan_to_null=True),
    }
    return pl.DataFrame(columns).sort("ts")


def raw_files(folder, rows):
    lines, parquet = folder / f"raw-{rows}.jsonl", folder / f"raw-{rows}.parquet"
    if not parquet.exists():
        events = raw_events(rows, rows // EVENTS_A_UNIT)
        events.write_ndjson(lines)
        events.write_parquet(parquet)
    return {"Parquet": parquet, "JSON Lines": lines}


def units(folder, rows):
    for name, path in raw_files(folder, rows).items():
        best = best_of_rounds(
            {"plain model": partial(feed, folder, PLAIN, path), "units": partial(feed, folder, UNITS, path)}
        )
        compare(
            rows, best, 19, f"feed {name}, {rows // EVENTS_A_UNIT:,} units with a filter", "units", "plain model", 0.6
        )


def verdict(folder, rows):
    users, parquet = rows // EVENTS_A_UNIT, raw_files(folder, rows)["Parquet"]
    feed(folder, UNITS, parquet)

    def recompute():
        with duckdb.connect() as connection:
            return connection.execute(QUERY, {"path": str(parquet)}).fetchall()

    with streamlearn.open(folder / "bench.db") as db:
        found = [(entry.key["variant"], entry.n, entry.a - 1) for entry in db.posterior("m").posteriors]
        assert found == recompute(), "the units differ from those of the query"
        db.compare("m")
        seeds = iter(range(1, 100))

        def after_more(are_recent):
            more = raw_events(100 * MORE if are_recent else MORE, users, next(seeds)).tail(MORE)
            db.feed("m", more.with_columns(pl.col("ts") + 3600) if are_recent else more)
            return call(db.compare, "m")

        contestants = {"the latest": partial(after_more, True), "late": partial(after_more, False)}
        best = best_of_rounds(contestants | {"DuckDB": partial(call, recompute)})
    for name in contestants:
        own, theirs = best[name].seconds, best["DuckDB"].seconds
        work = f"compare after {MORE:,} more events, {name if name != 'late' else 'of units of any age'}"
        report(20, work, f"{own * 1e3:.1f} ms", f"DuckDB {theirs:.2f} s", theirs / own, 20)

    unit, event = map(float, process(sys.executable, "-c", _HELD_BYTES, 3_000_000).output.split())
    report("", "memory for a unit, among 3M", f"{unit:.0f} bytes", "200 bytes", unit / 200, 1, at_most=True)
    report("", "memory for each event that it keeps", f"{event:.0f} bytes", "32 bytes", event / 32, 1, at_most=True)
