"""Backfilling Parquet on one Dask worker and on two."""

import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

import numpy as np
import psutil
import pyarrow.parquet as pq

import streamlearn
from benchmarks.data import PIECE, numbers
from benchmarks.files import MODELS
from benchmarks.measure import STREAMLEARN, Timing, best_of_rounds, fresh_database, rate, report

FILES = 10


def history(folder, rows):
    """Files of so many rows each. Drawing numbers is slow, so each row group is one sample, shifted."""
    sample = numbers(np.random.default_rng(0), min(PIECE, rows))

    def write(number):
        path = folder / f"history-{rows}-{number}.parquet"
        if not path.exists():
            draft, random = path.with_suffix(".draft"), np.random.default_rng(number)
            with pq.ParquetWriter(draft, sample.to_arrow().schema, use_dictionary=False) as writer:
                for start in range(0, rows, PIECE):
                    piece = (sample + random.normal()).head(rows - start)
                    writer.write_table(piece.to_arrow())
            draft.rename(path)
        return path

    with ThreadPoolExecutor() as pool:
        return list(pool.map(write, range(FILES)))


def run(folder, paths, workers):
    """The whole command, with the cluster's start. Its memory is that of all its processes together."""
    database = fresh_database(folder / "bench.db")
    with streamlearn.open(database) as db:
        db.create("m", **MODELS["numbers"])
    subprocess.run(["cat", *paths], stdout=subprocess.DEVNULL, check=True)
    command = [*STREAMLEARN, "--db", database, "backfill", "m", *paths, "--dask", "local", "--workers", str(workers)]
    start, peak = time.perf_counter(), 0
    with psutil.Popen(command, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with suppress(psutil.Error):
                peak = max(peak, sum(each.memory_info().rss for each in (process, *process.children(recursive=True))))
                process.wait(0.1)
    timing = Timing(time.perf_counter() - start, peak / 2**20)
    with streamlearn.open(database) as db:
        (stream,) = db.status().streams
        assert stream.backfills, "the backfill failed"
        timing.output = stream.models[0].digest
    return timing


def backfill(folder, rows):
    paths, total = history(folder, rows), FILES * rows
    best = best_of_rounds(
        {
            "one": partial(run, folder, paths, 1),
            "two": partial(run, folder, paths, 2),
            "tenth": partial(run, folder, paths[:1], 2),
        }
    )
    one, two, tenth = best.values()
    assert one.output == two.output, "the digests differ"
    work = f"backfill of {total:,} Parquet rows"
    ours, beside = (f"{rate(total, timing)}, {timing.seconds:.1f} s" for timing in (two, one))
    report("", f"{work}, two single-threaded workers", ours, f"one: {beside}", one.seconds / two.seconds, 1.6)
    ours, beside = f"{two.megabytes:.0f} MB", f"a tenth of the rows: {tenth.megabytes:.0f} MB"
    report("", "its peak memory, all processes", ours, beside, two.megabytes / tenth.megabytes, 1.2, at_most=True)
