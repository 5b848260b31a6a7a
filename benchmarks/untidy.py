"""Feeding files that are not clean, beside their clean forms."""

from functools import partial
from itertools import islice

import streamlearn
from benchmarks.data import PIECE, path_of
from benchmarks.files import MODELS, compare, feed, ours
from benchmarks.measure import STREAMLEARN, best_of_rounds, fresh_database, process, report

_CONTINENTAL = bytes.maketrans(b",.", b";,")
_HARMS = [lambda line: line[:25] + b"\n", lambda line: b'"' + line, lambda line: line.replace(b".", b"x", 1)]


def rewritten(clean, name, change):
    """A copy with each piece of lines changed, but for a CSV file's header."""
    path, draft = clean.with_name(f"{name}-{clean.name}"), clean.with_name("draft")
    if not path.exists():
        with clean.open("rb") as source, draft.open("wb") as target:
            if clean.suffix == ".csv":
                target.write(source.readline().translate(_CONTINENTAL if change is continental else None))
            while lines := list(islice(source, PIECE)):
                target.writelines(change(lines))
        draft.rename(path)
    return path


def continental(lines):
    return (line.translate(_CONTINENTAL) for line in lines)


def one_percent_bad(lines):
    return (_HARMS[row // 100 % 3](line) if row % 100 == 50 else line for row, line in enumerate(lines))


def all_bad(lines):
    return (_HARMS[row % 2](line) for row, line in enumerate(lines))


def feed_with_rejects(folder, path):
    database = fresh_database(folder / "bench.db")
    with streamlearn.open(database) as db:
        db.create("m", **MODELS["numbers"])
    return process("sh", "-c", '"$@"; test $? = 3', "sh", *STREAMLEARN, "--db", database, "feed", "m", path)


def untidy(folder, rows):
    run = partial(feed_with_rejects, folder)
    for suffix in ("csv", "jsonl"):
        clean = path_of(folder, "numbers", suffix, rows)
        contestants = {
            "clean": partial(feed, folder, MODELS["numbers"], clean),
            "bad": partial(run, rewritten(clean, "bad", one_percent_bad)),
        }
        if suffix == "csv":
            contestants["commas"] = partial(feed, folder, MODELS["numbers"], rewritten(clean, "commas", continental))
        sizes = rows // 100, rows // 10
        for size in sizes:
            contestants[size] = partial(run, rewritten(path_of(folder, "numbers", suffix, size), "all-bad", all_bad))
        best = best_of_rounds(contestants)
        if suffix == "csv":
            compare(rows, best, "", "feed CSV, semicolons and decimal commas", "commas", "clean", 0.5)
        for work, us, them, size, beside, target in [
            ("1% of lines bad", "bad", "clean", rows, "clean", 3),
            ("ten times as many lines, all bad", sizes[1], sizes[0], sizes[1], "a tenth", 11),
        ]:
            beside += f": {best[them].seconds:.2f} s, {best[them].megabytes:.0f} MB"
            ratio = best[us].seconds / best[them].seconds
            report("", f"feed {suffix}, {work}", ours(size, best[us]), beside, ratio, target, at_most=True)
