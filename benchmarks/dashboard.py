"""The dashboard on a model of 100,000 keys: its slowest request, and the whole view in a browser."""

import time

import httpx
import numpy as np

import streamlearn
from benchmarks.daemon import listening
from benchmarks.data import path_of
from benchmarks.measure import STREAMLEARN, Timing, best_of_rounds, call, fresh_database, report
from tests import browser

POSITIONS = 20
TARGET_SECONDS = 1

_SETTLED = """position => document.querySelector(".facts dd")?.textContent == position.toLocaleString("en-US")
    && document.querySelector(".panels .mark") && !document.querySelector(".waiting")"""


def dashboard(folder, rows):
    with streamlearn.open(database := fresh_database(folder / "bench.db")) as db:
        db.create("m", "beta", "y", by="user")
        db.feed("m", path_of(folder, "keys", "parquet", rows))
    positions = np.linspace(0, rows, POSITIONS + 2, dtype=int)[1:-1].tolist()
    with listening([*STREAMLEARN, "--db", database, "serve", "--port"]) as (port, _):
        url = f"http://127.0.0.1:{port}"
        with httpx.Client(base_url=url, trust_env=False, timeout=60) as http:
            slowest("the slowest request, at the head", requests(http, [None]))
            slowest(f"the slowest request, at {POSITIONS} positions", requests(http, positions))
        if browser.program():
            with browser.chromium() as chromium:
                views(chromium, url, rows, positions)


def slowest(work, contestants):
    seconds = max(timing.seconds for timing in best_of_rounds(contestants).values())
    ours, limit = f"{seconds:.2f} s", f"{TARGET_SECONDS} s"
    report("", f"dashboard, 100,000 keys, {work}", ours, limit, seconds / TARGET_SECONDS, 1, at_most=True)


def requests(http, positions):
    def timed(method, path, body=None):
        return lambda: call(lambda: http.request(method, path, json=body).raise_for_status())

    found = {"overview": timed("GET", "/overview")}
    for at in positions:
        found["figures", at] = timed("POST", "/models/m/figures", {"ask": {"at": at}})
        found["search", at] = timed("POST", "/models/m/figures", {"ask": {"at": at}, "search": "user12"})
        found["chart", at] = timed("POST", "/models/m/chart", {"at": at})
    return found


def views(chromium, url, rows, positions):
    """Until the tables and the picture are drawn."""
    page = chromium.new_page()

    def until_settled(action, position):
        start = time.perf_counter()
        action()
        page.wait_for_function(_SETTLED, arg=position)
        return Timing(time.perf_counter() - start)

    def opening():
        nonlocal page
        page.close()
        page = chromium.new_page()  # With an empty cache
        return until_settled(lambda: page.goto(f"{url}/#model=m"), rows)

    def moving(position):
        return lambda: until_settled(lambda: page.get_by_role("slider").fill(str(position)), position)

    slowest("a first visit in Chromium", {"open": opening})
    slowest(f"the slowest of {POSITIONS} moves of the slider in Chromium", {at: moving(at) for at in positions})
