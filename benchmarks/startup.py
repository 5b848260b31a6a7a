"""How long a command takes when it has next to nothing to do, and the first time."""

import os
import sys
import tempfile
from functools import partial
from unittest import mock

import streamlearn
from benchmarks import grid
from benchmarks.data import NUMBERS, path_of
from benchmarks.files import MODELS, feed
from benchmarks.measure import STREAMLEARN, best_of_rounds, fresh_database, process, report

COMPILE_SECONDS = 10


def startup(folder, rows):
    streamlearn_on = partial(process, *STREAMLEARN, "--db", str(folder / "bench.db"))
    river = partial(process, sys.executable, "-c", "import river.linear_model")
    for work, shape, words, target in [
        ("a Beta's posterior, one key of 100,000", "keys", ["posterior", "m", "user=user7"], 1),
        ("a regression's prediction", "numbers", ["predict", "m", *(f"{name}=1" for name in NUMBERS)], 1.6),
        ("--help", None, ["--help"], 0.25),
    ]:
        if shape:
            feed(folder, MODELS[shape], path_of(folder, shape, "jsonl", rows))
        us, them = best_of_rounds({"us": partial(streamlearn_on, *words), "river": river}).values()
        beside = f"importing river {them.seconds:.2f} s"
        report("", f"CLI, {work}", f"{us.seconds:.2f} s", beside, us.seconds / them.seconds, target, at_most=True)


def compiling(folder, rows):
    """Time the first commands on some models, each model with no compiled code at hand."""
    grid.shop_log(5000).write_csv(path := folder / "first.csv")
    commands = [["feed", "m", path], ["posterior", "m"], ["evaluate", "m"], ["changes", "m"]]
    for label in "beta, keys, units", "regression", "logistic":
        with streamlearn.open(database := fresh_database(folder / "bench.db")) as db:
            db.create("m", **dict(grid.models())[label])
        with tempfile.TemporaryDirectory() as empty, mock.patch.dict(os.environ, NUMBA_CACHE_DIR=empty):
            times = {words[0]: process(*STREAMLEARN, "--db", database, *words).seconds for words in commands}
        each = ", ".join(f"{command} {seconds:.1f} s" for command, seconds in times.items())
        share = max(times.values()) / COMPILE_SECONDS
        report("", f"the first commands, which compile: {label}", each, f"{COMPILE_SECONDS} s", share, 1, at_most=True)
