"""The peers, each run as a process: `python benchmarks/peers.py NAME FILE [ROWS]`.

One that is too slow for a whole file reads its first ROWS, and prints the seconds of its loop alone.
"""

import json
import sys
import time
from collections import defaultdict
from itertools import islice
from pathlib import Path

NUMBERS = [f"x{i}" for i in range(8)]
FACTORS = [f"c{i}" for i in range(5)]


def vowpal_wabbit(path):
    import pylibvw  # The C++ driver itself, with its parser thread, and without the Python wrapper's imports

    workspace = pylibvw.vw(["--data", path, "--quiet", "--sgd", "--learning_rate", "0.01"])
    workspace.run_parser()
    workspace.finish()


def polars_frame(path):
    import polars as pl

    scan = {".jsonl": pl.scan_ndjson, ".csv": pl.scan_csv, ".parquet": pl.scan_parquet}[Path(path).suffix]
    return scan(path).collect()


def river_many(path):
    from river.linear_model import BayesianLinearRegression

    model = BayesianLinearRegression()
    for part in polars_frame(path).iter_slices(100_000):
        model.learn_many(part.select(NUMBERS).to_pandas(), part["y"].to_pandas())


def each_line(path, rows, learn):
    start = time.perf_counter()
    with Path(path).open() as lines:
        for line in islice(lines, int(rows)):
            learn(json.loads(line))
    print(time.perf_counter() - start)


def river_regression(path, rows):
    from river.linear_model import BayesianLinearRegression

    model = BayesianLinearRegression()

    def learn(event):
        y = event.pop("y")
        model.learn_one({name: event[name] for name in NUMBERS} if len(event) > len(NUMBERS) else event, y)

    each_line(path, rows, learn)


def river_logistic(path, rows):
    from river.linear_model import LogisticRegression
    from river.preprocessing import StandardScaler

    model = StandardScaler() | LogisticRegression()

    def learn(event):
        y = event.pop("y")
        model.learn_one(event, y)

    each_line(path, rows, learn)


def river_betas(path, rows):
    from river.proba import Beta

    betas = defaultdict(Beta)
    each_line(path, rows, lambda event: betas[event["user"]].update(event["y"]))


def river_one_hot(path, rows):
    from river.linear_model import BayesianLinearRegression

    model = BayesianLinearRegression()
    each_line(path, rows, lambda event: model.learn_one({name + event[name]: 1 for name in FACTORS}, event["y"]))


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
