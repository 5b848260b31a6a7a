"""Each limit from both sides, through real processes whose memory and processor time are capped."""

import gzip
import json
import os
import resource
import time

import pytest

from tests.program import sqlite_only
from tests.server.daemon import Daemon, assert_problem
from tests.service.events import lines

pytestmark = sqlite_only


def cap():
    resource.setrlimit(resource.RLIMIT_DATA, (2 * 2**30,) * 2)
    resource.setrlimit(resource.RLIMIT_CPU, (40, 40))


CAPPED = {"preexec_fn": cap, "env": os.environ | {"POLARS_MAX_THREADS": "2", "OPENBLAS_NUM_THREADS": "1"}}


def padded(size):
    """A record of exactly so many bytes."""
    return '{"y": 1, "k": "a", "pad": "'.ljust(size - 2, "x") + '"}\n'


def nested(levels):
    return '{"y": 1, "k": "a", "deep": ' + "[" * (levels - 1) + "]" * (levels - 1) + "}\n"


def test_records(db, cli):
    db.create("m", "beta", "y", by="k")
    within = [padded(2**20), nested(32), lines([{"y": 1, "k": "é" * 512}])]
    past = [padded(2**20 + 1), nested(33), lines([{"y": 1, "k": "é" * 512 + "e"}]), nested(100_000)]
    (cli.folder / "a.jsonl").write_text("".join(within + past))
    assert cli.json("feed", "m", "a.jsonl", status=3, **CAPPED)["accepted"] == 3
    reasons = [reject.reason for reject in db.rejects("m").rejects]
    assert [limit in reason for limit, reason in zip(["1,048,576", "32", "1,024", "32"], reasons, strict=True)] == [
        True
    ] * 4


def test_magnitudes_and_times(db, cli):
    db.create("size", "regression", "y ~ poly(x, 2)", weight="w", stream="s")
    db.create("ahead", "beta", "won", time="t", half_life="1h", stream="s")
    plain = {"x": 1, "y": 1, "w": 1, "won": 1, "t": time.time()}
    within = [{"x": 0.999e30}, {"y": -1e60}, {"w": 1e60}, {"t": time.time() + 3500}]
    past = [{"x": 1.001e30}, {"y": -1.001e60}, {"w": 1.001e60}, {"t": time.time() + 3900}]
    for changes, skipped, status in [(within, {"size": 0, "ahead": 0}, 0), (past, {"size": 3, "ahead": 1}, 3)]:
        text = lines(plain | change for change in changes)
        assert cli.json("feed", "s", input=text, status=status, **CAPPED)["skipped"] == skipped


def test_order_and_columns(db, cli):
    cli.run("create", "m", "regression", "y ~ poly(x, 20) + C(c)", **CAPPED)
    assert "at most 20" in cli.error("create", "n", "regression", "y ~ poly(x, 21)", **CAPPED)
    records = [{"x": level % 7, "y": level, "c": level} for level in range(2048 - 21 + 1)]
    (cli.folder / "all.jsonl").write_text(lines(records))
    assert "2,048 columns" in cli.error("feed", "m", "all.jsonl", **CAPPED)
    assert cli.json("feed", "m", input=lines(records[:-1]), **CAPPED)["skipped"] == {"m": 0}
    fed = cli.json("feed", "m", input=lines(records[-2:]), status=3, **CAPPED)
    assert (fed["skipped"], "2,048 columns" in fed["notes"][0]) == ({"m": 1}, True)


def test_a_models_memory(db, cli):
    """At 2,000 levels a key takes 32 MB, so 140 keys are past 4 GiB: that is refused before it is allocated."""
    db.create("m", "regression", "y ~ C(c)", by="k")
    wide = [{"k": 0, "c": level, "y": 1} for level in range(2000)]
    assert cli.json("feed", "m", input=lines(wide), **CAPPED)["accepted"] == 2000
    many = [{"k": key, "c": 0, "y": 1} for key in range(140)]
    assert "4,294,967,296 bytes" in cli.run("feed", "m", input=lines(many), status=3, **CAPPED).stderr
    assert db.posterior("m", {"k": 0}, at=10).posteriors[0].n == 10


@pytest.mark.parametrize("pack", [bytes, lambda body: gzip.compress(body, 1)], ids=["plain", "gzip"])
def test_a_body(db, cli, pack):
    db.create("m", "beta", "y")
    body = padded(2**16 - 1).encode() * 2**10
    with Daemon(cli, **CAPPED) as daemon:
        assert_problem(daemon.post(pack(body + b"\n"), "application/x-ndjson", "m"), 413, "67,108,864")
        assert json.loads(daemon.post(pack(body), "application/x-ndjson", "m").text)["position"] == 2**10
