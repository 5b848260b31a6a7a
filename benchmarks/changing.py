"""Replacing a model and giving ids to a long stream, and how long a writer waits meanwhile."""

import subprocess
import time
from itertools import count

import numpy as np
import polars as pl

import streamlearn
from benchmarks.measure import STREAMLEARN, call, fresh_database, process, report

REPEATS = 1000


def changing(folder, rows):
    random = np.random.default_rng(0)
    frame = pl.DataFrame({"id": random.permutation(rows), "x": random.normal(size=rows), "y": random.normal(size=rows)})
    database, fresh_ids = fresh_database(folder / "bench.db"), count(rows)
    command = [*STREAMLEARN, "--db", str(database)]
    with streamlearn.open(database) as db:
        db.create("m", "gaussian", "y")
        db.feed("m", frame, frame.sample(min(REPEATS, rows), seed=0))
        db.feed("m", {"id": next(fresh_ids), "x": 0, "y": 0})
        replay = process(*command, "replay", "m").seconds
        for option in ["--replace"], ["--id", "id"]:
            waits, start = [], time.perf_counter()
            create = [*command, "create", "m", "regression", "y ~ x", *option]
            with subprocess.Popen(create, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as changer:
                while changer.poll() is None:
                    waits.append(call(db.feed, "m", {"id": next(fresh_ids), "x": 0, "y": 0}).seconds)
                    time.sleep(0.01)
            assert changer.returncode == 0
            took = time.perf_counter() - start
            report("", f"create {option[0]}, {rows:,} events", f"{took:.1f} s", f"replay {replay:.1f} s", took / replay)
            report(
                "", "the slowest commit meanwhile", f"{max(waits) * 1000:.0f} ms", "1 s", max(waits), 1, at_most=True
            )
