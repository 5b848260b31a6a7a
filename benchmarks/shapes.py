"""Other shapes of data and of work, through each interface and on both databases.

Each stands beside its bare parts, done one after another with no checks: polars parsing, the fold in memory, the
standard library's sqlite3 storing the bytes, scipy's functions.
"""

import io
import sqlite3
from collections.abc import Callable
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl
from scipy import special

import streamlearn
from benchmarks.daemon import listening
from benchmarks.measure import STREAMLEARN, best_of_rounds, call, fresh_database, process, report_growth
from tests import postgres

SINGLE_CALLS = 500

random = np.random.default_rng(1)


def texts(numbers, prefix="user"):
    return prefix + pl.Series(numbers).cast(pl.String)


def numbers(count, rows):
    return pl.DataFrame({name: random.normal(size=rows).round(5) for name in [*features(count), "y"]})


def features(count):
    return [f"x{j}" for j in range(count)]


def flags(keys):
    return pl.DataFrame({"key": keys, "y": random.integers(2, size=len(keys))})


def regression(count, **options):
    return {"family": "regression", "formula": f"y ~ {' + '.join(features(count))}", **options}


def wide(rows):
    notes = {f"note{j}": texts(random.integers(10**9, size=rows), "some free text, ") for j in range(30)}
    return numbers(3, rows).with_columns(**notes)


def timed(rows):
    return numbers(3, rows).with_columns(t=pl.from_epoch(pl.int_range(rows)).dt.strftime("%Y-%m-%dT%H:%M:%SZ"))


BETA = {"family": "beta", "formula": "y", "by": "key"}
SHAPES = {  # How many times fewer rows than usual, the rows, and the models
    "3 numbers": (1, partial(numbers, 3), [regression(3)]),
    "300 numbers": (20, partial(numbers, 300), [regression(300)]),
    "1 key": (1, lambda rows: flags(texts(np.zeros(rows, int))), [BETA]),
    "a key a row": (1, lambda rows: flags(texts(random.permutation(rows))), [BETA]),
    "long, skewed keys": (2, lambda rows: flags(texts(random.zipf(1.3, rows), "https://é.example/" * 9)), [BETA]),
    "30 unread texts": (10, wide, [regression(3)]),
    "random ids": (
        1,
        lambda rows: numbers(3, rows).with_columns(id=texts(random.integers(2**60, size=rows))),
        [regression(3, id="id")],
    ),
    "a half-life": (1, timed, [regression(3, time="t", half_life="1d")]),
    "a regression for each 50 rows": (
        1,
        lambda rows: numbers(3, rows).with_columns(key=texts(random.integers(rows // 50, size=rows))),
        [regression(3, by="key")],
    ),
    "20 models": (4, partial(numbers, 20), [regression(count + 1) for count in range(20)]),
}


@dataclass
class Work:
    """The same work as a call of the database and as a command, and its bare parts."""

    name: str
    method: Callable
    words: list | None
    bare: Callable


def works(shape, folder, frame, models):
    """The feed, then what is worth asking of this shape."""
    frame.write_csv(path := folder / "shape.csv")
    output, rows = folder / "output.parquet", f"{len(frame):,} rows"

    def fold(frame):
        for model in models:
            streamlearn.Model(**{name: model[name] for name in model if name != "id"}).learn_many(frame)

    def feed():
        fold(parsed := pl.read_csv(path))
        with bare_database(folder) as connection:
            for part in parsed.iter_slices(max(len(parsed) * 2**23 // path.stat().st_size, 1)):
                connection.execute("INSERT INTO blobs VALUES (?)", [part.write_ipc(None).getvalue()])
                if "id" in part:
                    connection.executemany("INSERT INTO ids VALUES (?, 0)", part.select("id").sort("id").iter_rows())
                connection.commit()

    def predict():
        points = pl.read_csv(path)
        x = points.select(pl.exclude("y", "key")).to_numpy()
        variance = (x @ np.eye(x.shape[1]) * x).sum(axis=1)
        columns = {f"figure{j}": np.sqrt(variance + j) for j in range(11)}
        points.with_columns(cdf=special.stdtr(50, points["y"].to_numpy()), **columns).write_parquet(output)

    def posteriors():
        ends = special.betaincinv(2, [[1], [2]], [0.025, 0.975])[frame["y"].to_numpy()].tolist()
        rows = frame.with_columns(**{f"figure{j}": pl.col("y") + 0.5 for j in range(7)}).to_dicts()
        return [
            row | {"key": {"key": row["key"]}, "interval": end, "notes": []}
            for row, end in zip(rows, ends, strict=True)
        ]

    def refold():
        fold(pl.read_ipc(io.BytesIO(stored)))

    yield Work(f"feed, {shape}, {rows}", lambda db: db.feed("s", path), ["feed", "s", path], feed)
    stored = frame.write_ipc(None).getvalue()
    if shape in ("3 numbers", "300 numbers", "a regression for each 50 rows"):
        words = ["predict", "m0", "--input", path, "--output", str(output)]
        yield Work("predict --input at them", lambda db: db.predict("m0", path, output=output), words, predict)
    if shape == "a key a row":
        yield Work(
            "the posterior of every key", lambda db: db.posterior("m0"), ["posterior", "m0", "--json"], posteriors
        )
    if shape == "a half-life":
        words = ["posterior", "m0", "--since", "1000d"]
        yield Work("a window over them", lambda db: db.posterior("m0", since="1000d"), words, refold)
    if shape == "20 models":
        yield Work("replay of them", lambda db: db.replay("s"), ["replay", "s"], refold)
    if shape == "3 numbers":
        yield from single_calls(folder, frame.head(SINGLE_CALLS).to_dicts())


def single_calls(folder, events):
    def commits():
        with bare_database(folder) as connection:
            for event in events:
                connection.execute(
                    "INSERT INTO blobs VALUES (?)", [pl.DataFrame([event]).write_ipc_stream(None).getvalue()]
                )
                connection.commit()

    def predictions():
        with bare_database(folder) as connection:
            for event in events:
                connection.execute("SELECT count(*) FROM ids").fetchall()
                x = np.array([*event.values()])
                special.stdtr(50, x @ np.eye(len(x)) @ x), special.stdtrit(50, 0.025)

    yield Work(f"{len(events)} commits of one event", lambda db: [db.feed("s", e) for e in events], None, commits)
    yield Work(f"{len(events)} single predictions", lambda db: [db.predict("m0", e) for e in events], None, predictions)


@contextmanager
def bare_database(folder):
    with closing(sqlite3.connect(fresh_database(folder / "bare.db"))) as connection:
        connection.executescript(
            "PRAGMA page_size = 16384; PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; CREATE TABLE blobs (data);"
            "CREATE TABLE ids (id PRIMARY KEY, position) WITHOUT ROWID;"
        )
        yield connection


def define(db, models, warm_up=None):
    for stream in db.status().streams:
        db.drop(stream.stream, stream=True)
    for number, model in enumerate(models):
        db.create(f"m{number}", stream="s", **model)
    if warm_up is not None:  # Loads the kernels
        db.feed("s", warm_up)
        db.posterior("m0", top=1)


def command(database, words):
    return process(*STREAMLEARN, "--db", str(database), *words)


def shapes(folder, rows):
    """A command's start-up, which the same command shows on a few rows, is left out of its gap."""
    print(
        "\n| Work | Bare parts | Python | CLI | HTTP client | Python, PostgreSQL | Worst gap |\n" + "| --- " * 7 + "|"
    )
    with ExitStack() as stack:
        files = [fresh_database(folder / f"{name}.db") for name in ("python", "cli", "served")]
        port, _ = stack.enter_context(listening([*STREAMLEARN, "--db", files[2], "serve", "--port"]))
        places = [*files[:2], f"http://127.0.0.1:{port}", stack.enter_context(postgres.Server(fsync=True)).url()]
        python, cli, http, server = (stack.enter_context(streamlearn.open(place)) for place in places)
        for shape, (fewer, make, models) in SHAPES.items():
            define(cli, models)
            few = make(100)
            starts = [
                work.words and command(files[1], work.words).seconds for work in works(shape, folder, few, models)
            ]
            for db in python, cli, http, server:
                define(db, models, few)
            for work, start in zip(works(shape, folder, make(rows // 10 // fewer), models), starts, strict=True):
                bare = min(call(work.bare).seconds for _ in range(2))
                first, *others = (call(work.method, db).seconds for db in (python, http, server))
                whole = work.words and command(files[1], work.words).seconds
                cells = [f"{seconds:.2f} s" if seconds else "" for seconds in (bare, first, whole, *others)]
                gap = max(first, *others, whole - start if whole else 0) / bare
                print(f"| {work.name} | {' | '.join(cells)} | {gap:.1f}× |", flush=True)


def many_keys(folder, rows):
    """Predict at each row of a file, which has a regression for each 50 rows, and then at ten times as many."""
    _, make, models = SHAPES["a regression for each 50 rows"]
    predictions = {}
    for size in rows // 10, rows:
        make(size).write_csv(path := folder / f"keyed-{size}.csv")
        with streamlearn.open(database := fresh_database(folder / f"keyed-{size}.db")) as db:
            define(db, models)
            db.feed("s", path)
        words = ["predict", "m0", "--input", path, "--output", str(folder / "output.parquet")]
        predictions[size] = partial(command, database, words)
    report_growth(18, "predict --input, a regression for each 50 rows", *best_of_rounds(predictions).values())


def tenfold(folder, rows):
    """Each command at its usual size and at ten times that."""
    print("\n| Work | Usual size | Ten times that | Time | Memory |\n" + "| --- " * 5 + "|")
    for shape, (fewer, make, models) in SHAPES.items():
        found = []
        for size in (rows // 10 // fewer, rows // fewer):
            with streamlearn.open(database := fresh_database(folder / "cli.db")) as db:
                define(db, models)
            asked = (work for work in works(shape, folder, make(size), models) if work.words)
            found.append({work.name: command(database, work.words) for work in asked if "every key" not in work.name})
        for (name, small), large in zip(found[0].items(), found[1].values(), strict=True):
            cells = " | ".join(f"{timing.seconds:.1f} s, {timing.megabytes:.0f} MB" for timing in (small, large))
            growth = f"{large.seconds / small.seconds:.1f}× | {large.megabytes / small.megabytes:.1f}×"
            print(f"| {name} | {cells} | {growth} |", flush=True)
