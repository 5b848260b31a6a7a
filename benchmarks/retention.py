"""The size of a log at rest, and the time that erasing one user takes."""

import gzip
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import polars as pl

import streamlearn
from benchmarks.data import path_of
from benchmarks.files import MODELS, feed
from benchmarks.measure import STREAMLEARN, best_of_rounds, process, rate, report
from benchmarks.units import PLAIN, UNITS, raw_files

ZIPPED_BYTES = 2**26  # The size under gzip is scaled up from so much of a file.


def zipped_size(path):
    with path.open("rb") as file:
        sample = file.read(ZIPPED_BYTES)
    return len(gzip.compress(sample, 6)) * path.stat().st_size / len(sample)


def at_rest(folder, rows):
    database = folder / "bench.db"
    replay = partial(process, *STREAMLEARN, "--db", database, "replay", "m")
    for work, model, path in [
        ("8 numbers", MODELS["numbers"], path_of(folder, "numbers", "jsonl", rows)),
        ("8 numbers, 3 unread fields", MODELS["numbers"], path_of(folder, "numbers", "jsonl", rows, unread=True)),
        ("raw events", PLAIN, raw_files(folder, rows)["JSON Lines"]),
    ]:
        feed(folder, model, path)
        fresh = best_of_rounds({"replay": replay})["replay"]
        process(*STREAMLEARN, "--db", database, "compact")
        size, zipped = database.stat().st_size, zipped_size(path)
        sizes = f"{size / 1e6:.0f} MB", f"JSON Lines under gzip {zipped / 1e6:.0f} MB"
        report(25, f"A database at rest: {work}", *sizes, size / zipped, 1.5, at_most=True)
        rested = best_of_rounds({"replay": replay})["replay"]
        report(
            "", "Its replay", rate(rows, rested), f"uncompressed {rate(rows, fresh)}", fresh.seconds / rested.seconds
        )


def erasing(folder, rows):
    database, parquet = folder / "bench.db", raw_files(folder, rows)["Parquet"]
    users = pl.read_parquet(parquet, columns=["user_id"], n_rows=rows // 10)["user_id"]
    for work, model in ("a plain model", PLAIN), ("a model with units", UNITS):
        feed(folder, model, parquet)
        for state in "just fed", "at rest":
            if state == "at rest":
                process(*STREAMLEARN, "--db", database, "compact")
            contestants = {
                "replay": partial(process, *STREAMLEARN, "--db", database, "replay", "m"),
                "erase": partial(erase_from_copy, database, users[-1]),
            }
            best = best_of_rounds(contestants)
            ours, replay = best["erase"].seconds, best["replay"].seconds
            timed = f"{ours:.1f} s, {best['erase'].megabytes:.0f} MB", f"replay {replay:.1f} s"
            report("", f"Erase one user: {work}, {state}", *timed, ours / replay, 3, at_most=True)
            wait = longest_commit(database, users[-1])
            report("", "The longest commit meanwhile", f"{wait:.2f} s", "1 s", wait, 1, at_most=True)


def erase_from_copy(database, user, fresh=True):
    copy = database.with_name("erased.db")
    if fresh:
        shutil.copy(database, copy)
    return process(*STREAMLEARN, "--db", str(copy), "erase", "m", f"user_id={user}", "--yes")


def longest_commit(database, user):
    """Feed one event after another from this process, while another erases."""
    event = {"user_id": "new", "event": "view", "ts": 1.7e9, "is_bot": False}
    copy, waits = shutil.copy(database, database.with_name("erased.db")), []
    with streamlearn.open(copy) as db, ThreadPoolExecutor() as threads:
        db.feed("m", event)
        erased = threads.submit(erase_from_copy, database, user, fresh=False)
        while not erased.done():
            start = time.perf_counter()
            db.feed("m", event)
            waits.append(time.perf_counter() - start)
            time.sleep(0.01)
        erased.result()
    return max(waits)
