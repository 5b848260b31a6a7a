"""Every family, with and without keys, units and a half-life, in every operation and through every interface.

A cell's gap is its time over that of the quickest model in the same operation and interface. All cells go to grid.csv.
"""

import statistics
import time
from contextlib import ExitStack, suppress
from functools import partial
from itertools import product

import numpy as np
import polars as pl

import streamlearn
from benchmarks.daemon import listening
from benchmarks.measure import STREAMLEARN, call, fresh_database, process
from streamlearn.errors import QueryError
from tests import postgres

KEYS, EVENTS_A_UNIT, STEPS, STEP_SECONDS, WORST = 1000, 4, 100, 0.1, 12
TERMS = " ~ age + np.log(price) + C(device)"
FORMULAS = {  # For events, and for units
    "beta": ("won", "won"),
    "amount": ("revenue", "revenue"),
    "poisson": ("clicks", "clicks"),
    "gaussian": ("score", "mean(score)"),
    "categorical": ("colour", "last(colour)"),
    "regression": ("score" + TERMS, "mean(score)" + TERMS),
    "logistic": ("won" + TERMS, "won" + TERMS),
    "negbin": ("clicks" + TERMS, "clicks" + TERMS),
}
OPTIONS = {"keys": {"by": "shop"}, "units": {"unit": "user"}, "half-life": {"half_life": "30d"}}


def models():
    for family, chosen in product(FORMULAS, product([False, True], repeat=len(OPTIONS))):
        names = [name for name, is_on in zip(OPTIONS, chosen, strict=True) if is_on]
        model = {"family": family, "formula": FORMULAS[family]["units" in names], "time": "ts"}
        for name in names:
            model |= OPTIONS[name]
        yield ", ".join([family, *names]), model


def shop_log(rows):
    """Return a log in which a few shops have most of the users, and each user's events lie near each other."""
    random = np.random.default_rng(7)
    users = np.maximum(np.arange(rows) // EVENTS_A_UNIT - random.geometric(0.01, rows), 0)
    shops = (KEYS ** random.random(rows)).astype(int)[users]
    age, price = random.integers(18, 80, rows), random.lognormal(3, 1, rows).round(2) + 0.01
    won = random.random(rows) < 0.02 + age / 800
    return pl.DataFrame(
        {
            "ts": pl.from_epoch(pl.Series(1_790_000_000 + 5 * np.arange(rows))).dt.strftime("%Y-%m-%d %H:%M:%S"),
            "user": "u" + pl.Series(users * 7919 % 10**9).cast(pl.String),
            "shop": "Shop no. " + pl.Series(shops).cast(pl.String),
            "device": random.choice(["phone", "tablet", "desktop"], rows),
            "colour": random.choice(["red", "green", "blue", "black", "white"], rows),
            "age": age,
            "price": price,
            "won": won,
            "revenue": price * won,
            "clicks": random.negative_binomial(2, 0.5, rows),
            "score": (age / 10 + random.standard_t(5, rows)).round(3),
        }
    )


def after_each_event(write, questions, events):
    """Yield the median times of a write, and of each question that follows one."""
    for name, ask in {"feed one": None, **questions}.items():
        times, deadline = [], time.perf_counter() + STEP_SECONDS
        with suppress(QueryError):
            while len(times) < 3 or (len(times) < STEPS and time.perf_counter() < deadline):
                written = call(write, event := next(events))
                times.append((call(ask, event) if ask else written).seconds)
            yield name, statistics.median(times)


def timed(operations):
    """Yield the time of each operation that the model allows."""
    for name, operation in operations.items():
        with suppress(QueryError):
            yield name, call(operation).seconds


def pick(event, names):
    return {name: event[name] for name in names}


def fields_of(model):
    """Return the names in a model's keys, and in its points."""
    keys = ["shop"] if "by" in model else []
    return keys, keys + (["age", "price", "device"] if "~" in model["formula"] else [])


def in_memory(model, path, events):
    learner, frame, (keys, inputs) = streamlearn.Model(**model), pl.read_csv(path), fields_of(model)
    yield from timed(
        {
            "feed all": lambda: learner.learn_many(frame),
            "posterior of all keys": learner.posteriors,
            "predict at all": lambda: learner.predict_arrays(frame.select(inputs or "age")),
        }
    )
    questions = {
        "posterior of one key": lambda event: learner.posterior(pick(event, keys)),
        "predict at one": lambda event: learner.predict_one(pick(event, inputs)),
        "choose": lambda event: learner.choose(pick(event, inputs[1:])),
    }
    yield from after_each_event(learner.learn_one, questions, events)


def define(db, model):
    for stream in db.status().streams:
        db.drop(stream.stream, stream=True)
    db.create("m", **model)


def in_database(db, model, path, events, reads_log=True):
    define(db, model)
    keys, inputs = fields_of(model)
    operations = {
        "feed all": lambda: db.feed("m", path),
        "posterior of all keys": lambda: db.posterior("m"),
        "predict at all": lambda: db.predict("m", path, output=path.with_name("output.parquet")),
    }
    yield from timed(operations)
    if reads_log:
        middle = db.status().streams[0].position // 2
        operations = {
            "compare": lambda: db.compare("m", {"age": 30, "price": 20, "device": "phone"} if inputs[1:] else {}),
            "chart": lambda: db.chart("m"),
            "a past position": lambda: db.posterior("m", at=middle),
            "a window": lambda: db.posterior("m", since="10d"),
            "evaluate": lambda: db.evaluate("m"),
            "changes": lambda: db.changes("m"),
            "replay": lambda: db.replay("m"),
            "retract": lambda: (db.retract("m", middle), db.posterior("m", top=1)),
        }
        yield from timed(operations)
    questions = {
        "posterior of one key": lambda event: db.posterior("m", pick(event, keys)),
        "predict at one": lambda event: db.predict("m", pick(event, inputs)),
        "choose": lambda event: db.choose("m", pick(event, inputs[1:])),
    }
    yield from after_each_event(partial(db.feed, "m"), questions, events)


def by_command(database, model, path, events):
    with streamlearn.open(database) as db:
        define(db, model)
    for name, words in {"feed all": ["feed", "m", path], "posterior of all keys": ["posterior", "m"]}.items():
        yield name, process(*STREAMLEARN, "--db", str(database), *words).seconds


def cells(interfaces, folder, rows, chosen):
    """Yield a row for each cell. A family first runs on a few events, here and in the daemon, to load its kernels."""
    log = shop_log(rows + 5 * STEPS)
    log.head(rows).write_csv(path := folder / "grid-events.csv")
    log.head(300).write_csv(few := folder / "grid-few.csv")
    events = log.slice(rows).to_dicts()
    for (label, model), (interface, run) in product(chosen, interfaces.items()):
        if "half_life" not in model and "unit" not in model and interface in ("SQLite", "HTTP client"):
            list(run(model, few, iter(events)))
        for operation, seconds in run(model, path, iter(events)):
            yield {"operation": operation, "interface": interface, "model": label, "seconds": seconds}


def duration(seconds):
    if seconds < 1e-3:
        return f"{seconds * 1e6:.0f} µs"
    return f"{seconds * 1e3:.3g} ms" if seconds < 1 else f"{seconds:.1f} s"


def show(grid):
    interfaces = grid["interface"].unique(maintain_order=True).to_list()
    print(f"\n| Operation | {' | '.join(interfaces)} |\n" + "| --- " * (len(interfaces) + 1) + "|")
    for (operation,), row in grid.group_by("operation", maintain_order=True):
        columns = [row.filter(interface=interface)["seconds"] for interface in interfaces]
        texts = [", ".join(map(duration, [c.min(), c.median(), c.max()])) if len(c) else "" for c in columns]
        print(f"| {operation} | {' | '.join(texts)} |")

    quickest = pl.col("seconds").min().over("operation", "interface")
    worst = grid.with_columns(gap=pl.col("seconds") / quickest).sort("gap", descending=True)
    print("\n| Operation | Its worst cell | Interface | Time | Gap |\n" + "| --- " * 5 + "|")
    for operation, interface, model, seconds, gap in worst.unique("operation", maintain_order=True).iter_rows():
        print(f"| {operation} | {model} | {interface} | {duration(seconds)} | {gap:.0f}× |", flush=True)


def grid(folder, rows):
    with ExitStack() as stack:
        local, command, served = (fresh_database(folder / f"{name}.db") for name in ("python", "cli", "served"))
        port, _ = stack.enter_context(listening([*STREAMLEARN, "--db", served, "serve", "--port"]))
        places = [local, stack.enter_context(postgres.Server(fsync=True)).url(), f"http://127.0.0.1:{port}"]
        sqlite, server, client = (stack.enter_context(streamlearn.open(place)) for place in places)
        interfaces = {
            "SQLite": partial(in_database, sqlite),
            "Model": in_memory,
            "PostgreSQL": partial(in_database, server, reads_log=False),
            "HTTP client": partial(in_database, client, reads_log=False),
            "CLI": partial(by_command, command),
        }
        found = pl.DataFrame(cells(interfaces, folder, rows // 10, models()))
    found.write_csv(folder / "grid.csv")
    show(found)
