"""Looking for changes in a whole log, beside replaying it."""

from functools import partial

from benchmarks.data import path_of
from benchmarks.files import MODELS, compare, feed
from benchmarks.measure import STREAMLEARN, best_of_rounds, process

WATCHED = {
    "a mean": ("numbers", {"family": "gaussian", "formula": "y"}),
    "the rates of 100,000 keys": ("keys", MODELS["keys"]),
    "a regression's errors": ("numbers", MODELS["numbers"]),
}


def changes(folder, rows):
    for work, (shape, model) in WATCHED.items():
        feed(folder, model, path_of(folder, shape, "jsonl", rows))
        run = partial(process, *STREAMLEARN, "--db", folder / "bench.db")
        best = best_of_rounds({command: partial(run, command, "m") for command in ("changes", "replay")})
        compare(rows, best, 24, f"`changes`, {work}", "changes", "replay", 0.2)
