"""The daemon under load from wrk, on loopback; and what ids and small commits cost."""

import json
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

import streamlearn
from benchmarks.data import numbers, path_of
from benchmarks.files import MODELS, feed
from benchmarks.measure import STREAMLEARN, Timing, best_of_rounds, fresh_database, process, rate, report

EVENTS, PREDICT = "/streams/m/events", "/models/m/predict"
SCRIPT = """
wrk.method, wrk.body = "POST", io.open(os.getenv("BODY")):read("*a")
wrk.headers["Content-Type"] = os.getenv("TYPE")
function done(summary, latency)
  local failed = summary.errors.status + summary.errors.timeout + summary.errors.read + summary.errors.connect
  print(summary.requests, summary.duration, latency:percentile(50), latency:percentile(99), failed)
end
"""


@contextmanager
def server(folder, ours):
    """A fresh one; yields its port and process."""
    database = fresh_database(folder / "served.db")
    command = [sys.executable, Path(__file__).with_name("baseline.py"), database]
    if ours:
        with streamlearn.open(database) as db:
            db.create("m", **MODELS["numbers"])
            db.feed("m", event := json.loads(bodies()[0]))  # Compiles the kernels, should they not be cached.
            db.predict("m", event)
        command = [*STREAMLEARN, "--db", database, "serve", "--port"]
    with listening(command) as started:
        yield started


@contextmanager
def listening(command):
    """Run a command whose last word, still to come, is a free port; yields that and the process."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with subprocess.Popen([*command, str(port)], stderr=subprocess.DEVNULL) as running:
        try:
            while running.poll() is None:
                with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(0.05)
            yield port, running
        finally:
            running.terminate()


def load(folder, port, route, body, connections=64, seconds=5, kind="application/json"):
    """The time a request, with the median and the 99th percentile of the latency in milliseconds."""
    name = route.rpartition("/")[2]
    (script := folder / f"{name}.lua").write_text(SCRIPT)
    (path := folder / f"{name}.body").write_text(body)
    options = "-t1", f"-c{connections}", f"-d{seconds}s", "--timeout=30s", f"-s{script}"
    command = [shutil.which("wrk"), *options, f"http://127.0.0.1:{port}{route}"]
    output = subprocess.run(
        command, env={"BODY": path, "TYPE": kind}, capture_output=True, text=True, check=True
    ).stdout
    requests, microseconds, median, tail, failed = map(float, output.splitlines()[-1].split())
    assert not failed, output
    return Timing(microseconds / 1e6 / requests, output=(median / 1e3, tail / 1e3))


def bodies():
    frame = numbers(np.random.default_rng(0), 10_000)
    return (
        json.dumps(frame.row(0, named=True)),
        json.dumps({"inputs": frame.drop("y").head(1).to_dicts()}),
        frame.write_ndjson(),
    )


def http(folder, rows):
    if not shutil.which("wrk"):
        sys.exit("The HTTP benchmarks need wrk, which Debian and Homebrew have under that name.")
    event, point, many = bodies()

    def measure(ours, route, body, **options):
        with server(folder, ours) as (port, _):
            load(folder, port, EVENTS, event, seconds=1)
            if ours:
                load(folder, port, EVENTS, many, connections=1, seconds=1, kind="application/x-ndjson")
            load(folder, port, route, body, **options | {"seconds": 1})
            return load(folder, port, route, body, **options)

    def shown(timing):
        return f"{rate(1, timing)}, p50 {timing.output[0]:.1f} ms, p99 {timing.output[1]:.1f} ms"

    for row, work, route, body, target in [
        (10, "one durable event", EVENTS, event, 4),
        (11, "one prediction", PREDICT, point, 2),
    ]:
        for connections in (64, 1):
            us, them = best_of_rounds(
                {ours: partial(measure, ours, route, body, connections=connections) for ours in (True, False)}
            ).values()
            label, beside = (
                f"HTTP, {work} a request, {connections} connection{'s' * (connections > 1)}",
                f"FastAPI + river {shown(them)}",
            )
            report(row, label, shown(us), beside, them.seconds / us.seconds, target if connections > 1 else None)
            if row == 10 and connections > 1:
                report(
                    row,
                    "its p99",
                    f"{us.output[1]:.1f} ms",
                    f"{them.output[1]:.1f} ms",
                    us.output[1] / them.output[1],
                    1,
                    at_most=True,
                )

    bulk = partial(measure, True, EVENTS, many, connections=8, kind="application/x-ndjson")
    file = partial(feed, folder, MODELS["numbers"], path_of(folder, "numbers", "jsonl", rows))
    us, fed = best_of_rounds({"http": bulk, "file": file}).values()
    latency = f"p50 {us.output[0]:.0f} ms, p99 {us.output[1]:.0f} ms"
    report(
        12,
        "HTTP, 10,000 events a request, 8 connections",
        f"{rate(10_000, us)}, {latency}",
        f"our feed {rate(rows, fed)}",
        fed.seconds / rows / (us.seconds / 10_000),
        0.8,
    )


def ids(folder, rows):
    rows //= 5
    random = np.random.default_rng(0)
    frame = numbers(random, rows)
    for order, names in [("rising", np.arange(rows) + 10**15), ("random", random.integers(10**15, 10**16, size=rows))]:
        frame.with_columns(id=pl.Series(names).cast(pl.String)).write_ndjson(path := folder / "ids.jsonl")
        models = {"with": MODELS["numbers"] | {"id": "id"}, "without": MODELS["numbers"]}
        us, plain = best_of_rounds(
            {name: partial(feed, folder, model, path) for name, model in models.items()}
        ).values()
        ours = f"{rate(rows, us)}, {us.megabytes:.0f} MB"
        report(
            "",
            f"feed with --id, {rows:,} {order} ids",
            ours,
            f"without {rate(rows, plain)}",
            plain.seconds / us.seconds,
        )


def small_commits(folder, rows):
    """One connection, so each event is a commit of its own."""
    event = bodies()[0]
    with server(folder, ours=True) as (port, _), streamlearn.open(folder / "served.db") as db:
        while (count := db.models().models[0].position) < rows // 100:
            load(folder, port, EVENTS, event, connections=1)
        time.sleep(2)
    (path := folder / "same.jsonl").write_text(f"{event}\n" * count)
    feed(folder, MODELS["numbers"], path)
    replays = {
        name: partial(process, *STREAMLEARN, "--db", folder / name, "replay", "m") for name in ("served.db", "bench.db")
    }
    small, whole = best_of_rounds(replays).values()
    report(
        "",
        f"replay of {count:,} single commits",
        f"{small.seconds:.2f} s",
        f"of one file {whole.seconds:.2f} s",
        whole.seconds / small.seconds,
    )


def pipe(folder, rows):
    """From writing an event to a slow pipe until another process sees it."""
    database, event, delays = fresh_database(folder / "bench.db"), bodies()[0], []
    with streamlearn.open(database) as db:
        db.create("m", **MODELS["numbers"])
        command = [*STREAMLEARN, "--db", database, "feed", "m", "-"]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, text=True) as feeder:
            for position in range(1, 302):
                time.sleep(0.02)
                start = time.perf_counter()
                print(event, file=feeder.stdin, flush=True)
                while db.posterior("m").position < position:
                    time.sleep(0.001)
                delays.append(1e3 * (time.perf_counter() - start))
    median, worst = np.median(delays[1:]), max(delays[1:])  # The first waits for the feeder to start.
    report(
        "",
        "a slow pipe's event, until a query sees it",
        f"median {median:.0f} ms, worst {worst:.0f} ms",
        "100 ms",
        worst / 100,
        1,
        at_most=True,
    )
