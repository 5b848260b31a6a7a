"""How long a command takes when it has next to nothing to do, and the first time."""

import os
import sys
import tempfile
from functools import partial
from unittest import mock

import streamlearn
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
    """The first commands on the default regression, with no compiled code at hand."""
    with streamlearn.open(database := fresh_database(folder / "bench.db")) as db:
        db.create("m", **MODELS["numbers"])
    commands = [["feed", "m", path_of(folder, "numbers", "csv", 1000)], ["posterior", "m"], ["evaluate", "m"]]
    with tempfile.TemporaryDirectory() as empty, mock.patch.dict(os.environ, NUMBA_CACHE_DIR=empty):
        for words in commands:
            seconds = process(*STREAMLEARN, "--db", database, *words).seconds
            work, limit = f"the first {words[0]}, which compiles", f"{COMPILE_SECONDS} s"
            report("", work, f"{seconds:.1f} s", limit, seconds / COMPILE_SECONDS, 1, at_most=True)
