"""The daemon under load from wrk, on loopback; and what ids and small commits cost."""

import json
import shutil
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache, partial
from pathlib import Path

import httpx
import numpy as np
import polars as pl

import streamlearn
from benchmarks.data import numbers, path_of
from benchmarks.files import MODELS, feed
from benchmarks.measure import (
    STREAMLEARN,
    Timing,
    best_of_rounds,
    call,
    fresh_database,
    process,
    rate,
    report,
    report_growth,
)

EVENTS, PREDICT, NDJSON = "/streams/m/events", "/models/m/predict", "application/x-ndjson"
FAMILIES = {
    "beta": {"family": "beta", "formula": "won", "by": "shop"},
    "filtered-beta": {
        "family": "beta",
        "formula": "won",
        "by": "shop",
        "where": "shop != 'test'",
        "let": {"won": "won > 0"},
    },
    "poisson": {"family": "poisson", "formula": "count", "by": "shop"},
    "gaussian": {"family": "gaussian", "formula": "y", "by": "shop", "half_life": 10_000},
    "categorical": {"family": "categorical", "formula": "count", "by": "shop"},
}
SCRIPT = """
local requests, turn = {}, 0
function init()
  wrk.method, wrk.headers["Content-Type"] = "POST", os.getenv("TYPE")
  for body in io.open(os.getenv("BODIES")):read("*a"):gmatch("[^\\30]+") do
    requests[#requests + 1] = wrk.format(nil, nil, nil, body)
  end
end
function request()
  turn = turn % #requests + 1
  return requests[turn]
end
function done(summary, latency)
  local failed = summary.errors.status + summary.errors.timeout + summary.errors.read + summary.errors.connect
  print(summary.requests, summary.duration, latency:percentile(50), latency:percentile(99), failed)
end
"""


@contextmanager
def server(folder, ours):
    """Run a fresh daemon or baseline, and yield its port and process. The model "m" is a regression on 8 numbers."""
    if ours:
        database = fresh_database(folder / "served.db")
        with streamlearn.open(database) as db:
            for name, model in ({"m": MODELS["numbers"]} | FAMILIES).items():
                db.create(name, **model)
                for event in events_of(name)[:2]:  # These compile the kernels, should they not be cached.
                    db.feed(name, event)
                    db.predict(name, event)
        command = [*STREAMLEARN, "--db", database, "serve", "--port"]
    else:
        command = [sys.executable, Path(__file__).with_name("baseline.py"), fresh_database(folder / "baseline.db")]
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
    """Post one body, or a list of them in turn. Return the time a request, with the latency's p50 and p99 in ms."""
    name = route.rpartition("/")[2]
    (script := folder / f"{name}.lua").write_text(SCRIPT)
    (path := folder / f"{name}.bodies").write_text(body if isinstance(body, str) else "\x1e".join(body))
    options = "-t1", f"-c{connections}", f"-d{seconds}s", "--timeout=30s", f"-s{script}"
    command = [shutil.which("wrk"), *options, f"http://127.0.0.1:{port}{route}"]
    output = subprocess.run(
        command, env={"BODIES": path, "TYPE": kind}, capture_output=True, text=True, check=True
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


@cache
def events_of(name, count=2000):
    random = np.random.default_rng(0)
    if name == "m":
        return numbers(random, count).to_dicts()
    outcomes = {"won": random.random(count) < 0.3, "count": random.poisson(2, count), "y": random.normal(size=count)}
    shops, outcome = [f"shop{number}" for number in random.integers(100, size=count)], FAMILIES[name]["formula"]
    return pl.DataFrame({"shop": shops, outcome: outcomes[outcome]}).to_dicts()


def points_of(name):
    outcome = FAMILIES[name]["formula"] if name in FAMILIES else "y"
    return [{field: value for field, value in event.items() if field != outcome} for event in events_of(name)]


def write(folder, port, name, connections):
    return load(folder, port, f"/streams/{name}/events", list(map(json.dumps, events_of(name))), connections, 1)


def ask(folder, port, name, connections):
    questions = [json.dumps({"inputs": [point]}) for point in points_of(name)]
    return load(folder, port, f"/models/{name}/predict", questions, connections, 1)


def http(folder, rows):
    """Time one event or one prediction a request, beside the baseline and a bare ASGI application."""
    if not shutil.which("wrk"):
        sys.exit("The HTTP benchmarks need wrk, which Debian and Homebrew have under that name.")
    bare = [sys.executable, Path(__file__).with_name("floor.py"), fresh_database(folder / "floor.db")]
    with server(folder, True) as (ours, _), server(folder, False) as (baseline, _), listening(bare) as (floor, _):
        contestants = {"baseline": (baseline, "m"), "floor": (floor, "m")}
        contestants |= {name: (ours, name) for name in ["m", *FAMILIES]}
        for row, work, send, connections, target in [
            (7, "one durable event", write, 1, 1.1),
            (8, "one prediction", ask, 1, 1.4),
            (9, "one durable event", write, 64, 6),
            (9, "one prediction", ask, 64, 3),
        ]:
            runs = {name: partial(send, folder, *where, connections) for name, where in contestants.items()}
            timings = best_of_rounds(runs)
            them, least = timings.pop("baseline"), timings.pop("floor")
            beside = f"FastAPI + river {_shown(them)}; bare ASGI {rate(1, least)}"
            for name, us in timings.items():
                model = "regression" if name == "m" else f"{name} by key"
                label = f"HTTP, {work}, {model}, {'one connection' if connections == 1 else '64 connections'}"
                report(row, label, _shown(us), beside, them.seconds / us.seconds, target)
        _decisions(folder, ours, baseline)
        _mixed(folder, ours)
        _client(ours, baseline)


def _shown(timing):
    return f"{rate(1, timing)}, p50 {timing.output[0]:.2f} ms, p99 {timing.output[1]:.1f} ms"


def _decisions(folder, ours, baseline):
    """With so short a horizon, about one decision joins the posteriors for each that is made."""
    random, arms = np.random.default_rng(0), [f"arm{number}" for number in range(10)]
    shown = random.integers(10, size=20_000)
    history = {"decision": np.arange(len(shown)), "arm": np.array(arms)[shown], "propensity": 0.1}
    history["clicked"] = random.random(len(shown)) < 0.05 + 0.002 * shown
    with streamlearn.open(f"http://127.0.0.1:{ours}") as db:
        db.create("ads", "beta", "clicked", by="arm", unit="decision", horizon="0.1s")
        db.feed("ads", pl.DataFrame(history))
        for _ in range(300):  # These compile the kernels, should they not be cached.
            db.choose("ads", among=arms, log=True)
    decide = partial(load, folder, ours, "/models/ads/choose", json.dumps({"among": arms, "log": True}), 1, 1)
    us, them = best_of_rounds({"us": decide, "them": partial(write, folder, baseline, "m", 1)}).values()
    label, beside = "HTTP, one logged choice among 10 keys", f"FastAPI + river's durable event {_shown(them)}"
    report(23, f"{label}, one connection", _shown(us), beside, them.seconds / us.seconds, 0.7)


def _mixed(folder, port):
    def together():
        with ThreadPoolExecutor(2) as threads:
            loads = threads.submit(write, folder, port, "m", 32), threads.submit(ask, folder, port, "m", 8)
        return Timing(1 / sum(1 / each.result().seconds for each in loads))

    both, alone = best_of_rounds({"both": together, "alone": partial(write, folder, port, "m", 64)}).values()
    label = "HTTP, 32 connections writing beside 8 asking"
    report(10, label, rate(1, both), f"64 writing {rate(1, alone)}", alone.seconds / both.seconds, 0.8)


def _client(ours, baseline):
    def each(send, items):
        return Timing(call(lambda: [send(item) for item in items]).seconds / len(items))

    events, points = events_of("m"), points_of("m")
    with (
        streamlearn.open(f"http://127.0.0.1:{ours}") as db,
        httpx.Client(base_url=f"http://127.0.0.1:{baseline}", trust_env=False) as peer,
    ):
        feeds = partial(db.feed, "m"), lambda event: peer.post(EVENTS, json=event).json()
        asks = partial(db.predict, "m"), lambda point: peer.post(PREDICT, json={"inputs": [point]}).json()
        for work, sends, items in ("one durable event", feeds, events), ("one prediction", asks, points):
            us, them = best_of_rounds({send: partial(each, send, items) for send in sends}).values()
            beside = f"httpx calling FastAPI + river {them.seconds * 1e6:.0f} µs"
            report(11, f"The client, {work}", f"{us.seconds * 1e6:.0f} µs", beside, them.seconds / us.seconds, 1)


def http_bulk(folder, rows):
    """Time large requests, and a feed through the client, beside our own feed of a file."""
    path, many = path_of(folder, "numbers", "jsonl", rows), bodies()[2]
    with server(folder, ours=True) as (port, _):
        through_client = [*STREAMLEARN, "--db", f"http://127.0.0.1:{port}", "feed", "m", path, "--again"]
        posted, sent, fed = best_of_rounds(
            {
                "posted": partial(load, folder, port, EVENTS, many, 8, 3, NDJSON),
                "sent": partial(process, *through_client),
                "fed": partial(feed, folder, MODELS["numbers"], path),
            }
        ).values()
    beside, ratio = f"our feed {rate(rows, fed)}", fed.seconds / rows / (posted.seconds / 10_000)
    report(16, "HTTP, 10,000 events a request, 8 connections", rate(10_000, posted), beside, ratio, 0.8)
    report(16, "feed through the client", rate(rows, sent), beside, fed.seconds / sent.seconds, 0.8)


def ids(folder, rows):
    paths = {size: path_of(folder, "ids", "jsonl", size) for size in (rows, rows // 10)}
    with_ids = MODELS["numbers"] | {"id": "id"}
    us, tenth, plain = best_of_rounds(
        {
            "us": partial(feed, folder, with_ids, paths[rows]),
            "tenth": partial(feed, folder, with_ids, paths[rows // 10]),
            "plain": partial(feed, folder, MODELS["numbers"], paths[rows]),
        }
    ).values()
    ours = f"{rate(rows, us)}, {us.megabytes:.0f} MB"
    report(17, "feed with random ids", ours, f"without --id {rate(rows, plain)}", plain.seconds / us.seconds, 0.6)
    report_growth(17, "feed with random ids", tenth, us)


def small_commits(folder, rows):
    """One connection, so each event is a commit of its own."""
    event = bodies()[0]
    with server(folder, ours=True) as (port, _), streamlearn.open(folder / "served.db") as db:
        while (count := db.status("m").streams[0].position) < rows // 100:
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
        12,
        "a slow pipe's event, until a query sees it",
        f"median {median:.0f} ms, worst {worst:.0f} ms",
        "100 ms",
        worst / 100,
        1,
        at_most=True,
    )
