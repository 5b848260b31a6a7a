"""Three consumer processes on PostgreSQL, killed and paused at random while a producer runs.

The test suite runs a short version. In full: `python -m tests.stress.kafka 200`.
"""

import os
import random
import signal
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import streamlearn
from tests.kafka import Cluster
from tests.postgres import Server
from tests.program import Program, digests
from tests.service.events import create, events, expected_digests, logged

SESSION_SECONDS = 2
QUICK = f"session.timeout.ms={SESSION_SECONDS * 1000}\nheartbeat.interval.ms=100\n"  # Only the mock allows so little.

# Each consumer is a fork of this process, which has imported everything and started no thread.
NURSERY = """
import os, sys
import streamlearn.cli.main, streamlearn.service.database, streamlearn.service.feeding.topics
import streamlearn.numerics.accumulate, streamlearn.numerics.lookup
import streamlearn.store.postgres, sqlalchemy.dialects.postgresql.psycopg
for _ in sys.stdin:
    if (child := os.fork()) == 0:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        streamlearn.cli.main.run()
    print(child, flush=True)
"""


class Sender(threading.Thread):
    """Each round has one message for each of 12 partitions: ten events, a bad message and a tombstone."""

    def __init__(self, cluster):
        super().__init__(daemon=True)
        self.cluster, self.sent, self.rounds, self.done = cluster, [], 0, threading.Event()

    def run(self):
        while not self.done.wait(0.03):
            self.cluster.send([*(batch := events(10, self.rounds)), f"junk {self.rounds}", None])
            self.sent += batch
            self.rounds += 1


@contextmanager
def consumers(cli, url):
    """A function that starts one, and returns its id. None may complain, but of a request that a pause outlasted."""
    (config := cli.folder / "kafka.properties").write_text(QUICK + "fetch.wait.max.ms=20")
    words = ["--db", cli.location, "feed", "s", "--follow", url, "--kafka-config", config]
    started, complaints = [], cli.folder / "complaints"
    with (
        complaints.open("w") as errors,
        subprocess.Popen(
            [sys.executable, "-W", "ignore", "-c", NURSERY, *words],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=errors,
            text=True,
        ) as nursery,
    ):

        def start():
            print(file=nursery.stdin, flush=True)
            started.append(int(nursery.stdout.readline()))
            return started[-1]

        try:
            yield start
        finally:
            for process in started:  # The nursery waits for none, so no id has been reused.
                os.kill(process, signal.SIGKILL)
    assert [line for line in complaints.read_text().splitlines() if "Cannot reach" not in line] == []


def run(cli, blows):
    draw = random.Random(0)
    with streamlearn.open(cli.location) as db, Cluster(partitions=12) as cluster:
        create(db)
        db.feed("s", first := events(1, seed=-1))  # Compiles the kernels, should they not be cached.

        def await_all_sent(seconds=120):
            """Whether what has been sent so far was read in time, which takes an owner for every partition."""
            goal, deadline = sender.rounds, time.monotonic() + seconds
            while not goal or min((p.offset for p in _partitions(db)), default=0) < goal:
                goal = goal or sender.rounds
                if time.monotonic() > deadline:
                    return False
            return True

        with consumers(cli, cluster.url) as start:
            running = [start() for _ in range(3)]
            (sender := Sender(cluster)).start()
            try:
                for blow in range(blows):
                    assert await_all_sent()
                    time.sleep(draw.uniform(0, 0.3))
                    victim = draw.randrange(3)
                    if blow % 2:
                        os.kill(running[victim], signal.SIGKILL)
                        running[victim] = start()
                    else:  # It wakes with messages in hand that others have read, unless it held the stream's lock.
                        os.kill(running[victim], signal.SIGSTOP)
                        time.sleep(0.2)
                        await_all_sent(5 * SESSION_SECONDS)
                        os.kill(running[victim], signal.SIGCONT)
            finally:
                sender.done.set()
                sender.join()
            assert await_all_sent()

        log = logged(db, cli.folder)
        assert sorted(event["id"] for event in log) == sorted(event["id"] for event in first + sender.sent)
        rejects = db.rejects("s", limit=10**6).rejects
        assert [reject.record for reject in rejects] == [f"junk {number}" for number in range(sender.rounds)]
        assert sum(partition.tombstones for partition in _partitions(db)) == sender.rounds
        assert digests(db) == expected_digests(log)
        assert db.replay("s").exit_status == 0
    return 12 * sender.rounds


def _partitions(db):
    time.sleep(0.1)  # A status folds, and would take the consumers' share of the processor.
    return [partition for topic in db.status("s").streams[0].topics for partition in topic.partitions]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, Server() as postgres:
        count = run(Program(postgres.url(), Path(folder)), int(sys.argv[1]))
    print(f"{sys.argv[1]} kills and pauses, {count:,} messages: none lost, none doubled, and replay matches.")
