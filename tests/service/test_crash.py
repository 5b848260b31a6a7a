"""Real processes: killed at random moments, and many at once."""

import random
import subprocess
import sys
import time

import pytest

import streamlearn
from tests.program import digests, wait_until
from tests.service.events import create, events, expected_digests, lines, logged
from tests.service.raw_logs import raw_log, units_by_sql

# Starting Python takes far longer than reaching a random moment of a feed, so each victim is a fork of this one.
# It has imported everything and started no thread. Small chunks make for many commits.
NURSERY = """
import os, signal, sys, time
import streamlearn.service.database, streamlearn.numerics.accumulate, streamlearn.numerics.lookup
import streamlearn.numerics.units
from streamlearn.sources import chunks
from streamlearn.store import snapshots
chunks.CHUNK_BYTES, snapshots.SPACING_BYTES = 2**12, 2**18
for line in sys.stdin:
    ready, tell = os.pipe()
    if (child := os.fork()) == 0:
        with streamlearn.open(sys.argv[1], progress=lambda *_: os.write(tell, b".")) as db:
            db.feed("s", sys.argv[2])
        os._exit(0)
    os.close(tell)
    os.read(ready, 1)
    time.sleep(float(line))
    os.kill(child, signal.SIGKILL)
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
    os.close(ready)
"""


@pytest.mark.parametrize(("location", "kills"), [("sqlite", 100), ("postgresql", 15)], indirect=["location"])
def test_a_feed_killed_at_random_moments_ends_as_an_undisturbed_one(db, location, tmp_path, kills):
    create(db)
    db.feed("s", first := events(1, seed=1))  # Compiles the kernels, should they not be cached.
    path, records, draw, killed = tmp_path / "events.jsonl", [], random.Random(0), 0
    command = [sys.executable, "-W", "ignore", "-c", NURSERY, location, path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as nursery:
        while killed < kills:
            if len(records) - db.posterior("rate").position < 10_000:  # The victim must have work left.
                records += (more := events(20_000, seed=len(records) + 2))
                with path.open("a") as file:
                    file.write(lines(more) + "junk\n")
            print(draw.uniform(0, 0.03), file=nursery.stdin, flush=True)
            status = int(nursery.stdout.readline())
            assert status in (0, -9)
            killed += status == -9
    db.feed("s", path)
    assert digests(db) == expected_digests(first + records)
    assert db.rejects("s").rejected == len(records) // 20_000
    assert db.replay("s").exit_status == 0


def test_units_outlive_kills(tmp_path):
    location, path, records = str(tmp_path / "test.db"), tmp_path / "events.jsonl", raw_log(0, users=500, events=6000)
    options = {"unit": "user", "start": "event == 'exposure'", "time": "ts", "horizon": "2d"}
    path.write_text(lines(records))
    with streamlearn.open(location) as db:
        db.create("s", "amount", "revenue", by="variant", **options)
        db.create("other", "amount", "revenue", by="variant", **options)
        db.feed("other", path)  # Compiles the kernels, should they not be cached.
        positions, delay = [0], 0.01
        command = [sys.executable, "-W", "ignore", "-c", NURSERY, location, path]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as nursery:
            while len(set(positions)) < 5 and positions[-1] < len(records):
                print(delay, file=nursery.stdin, flush=True)
                assert int(nursery.stdout.readline()) in (0, -9)
                positions.append(db.posterior("s").position)
                delay *= 1.3 if positions[-1] == positions[-2] else 1
        db.feed("s", path)
        expected = streamlearn.Model("amount", "spent", by="variant")
        expected.learn_many(units_by_sql(records, horizon_hours=48)[0])
        assert any(0 < position < len(records) for position in positions)
        check = db.replay("s").models["s"]
        assert check.matches and check.digest == expected.digest


def test_four_feeders_and_a_reader_lose_nothing(db, cli, tmp_path):
    create(db)
    parts, positions = [events(300, seed) for seed in range(4)], []
    feeders = [cli.start("feed", "s", "-", text=True) for _ in parts]
    for start in range(0, 300, 10):
        for feeder, part in zip(feeders, parts, strict=True):
            feeder.stdin.write(lines(part[start : start + 10]))
            feeder.stdin.flush()
        wait_until(lambda: db.posterior("rate").position >= 40)
        time.sleep(0.005)
        found = db.posterior("rate")
        assert sum(key.n for key in found.posteriors) == found.position
        positions.append(found.position)
    assert [(feeder.communicate()[1], feeder.returncode) for feeder in feeders] == [("", 0)] * 4

    log = logged(db, tmp_path)
    assert positions == sorted(positions)
    for seed, part in enumerate(parts):
        assert [event["id"] for event in log if event["id"].startswith(f"{seed}-")] == [event["id"] for event in part]
    assert digests(db) == expected_digests(log)
    assert db.replay("s").exit_status == 0


def test_feeders_of_one_file_count_it_once_between_them(db, location, tmp_path, monkeypatch):
    from concurrent.futures import ThreadPoolExecutor

    import streamlearn

    def feed(name):
        with streamlearn.open(location) as own:
            return own.feed("s", tmp_path / name).accepted

    monkeypatch.setattr("streamlearn.sources.chunks.CHUNK_BYTES", 2**13)
    create(db)
    records = events(3000)
    for name in ("a.jsonl", "copy.jsonl"):
        (tmp_path / name).write_text(lines(records))
    with ThreadPoolExecutor(3) as threads:
        assert sum(threads.map(feed, ["a.jsonl", "a.jsonl", "copy.jsonl"])) == 3000
    assert digests(db) == expected_digests(records)
