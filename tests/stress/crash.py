"""SIGKILL the daemon, and its PostgreSQL server, under clients that retry.

The test suite runs a short version. In full: `python -m tests.stress.crash sqlite|postgresql 1000`.
"""

import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from contextlib import nullcontext, suppress
from http.client import HTTPConnection, HTTPException
from pathlib import Path

import streamlearn
from tests.postgres import Server, free_port
from tests.program import Program, digests, wait_until
from tests.service.events import create, events, expected_digests, logged

# Each daemon is a fork of this process, which has imported everything and started no thread.
NURSERY = """
import os, sys
import streamlearn.cli.main, streamlearn.server.run, streamlearn.numerics.accumulate, streamlearn.numerics.lookup
import uvloop, uvicorn.protocols.http.httptools_impl
if "://" in sys.argv[2]:
    import streamlearn.store.postgres, sqlalchemy.dialects.postgresql.psycopg
for _ in sys.stdin:
    if (child := os.fork()) == 0:
        streamlearn.cli.main.run()
    print(child, flush=True)
    os.waitpid(child, 0)
"""


class Client(threading.Thread):
    """Sends each request until it is acknowledged: to the stream `ids` as it is, or to `keys` under a key."""

    def __init__(self, number, port):
        super().__init__(daemon=True)
        self.number, self.stream = number, "ids" if number % 2 else "keys"
        self.connection = HTTPConnection("127.0.0.1", port, timeout=60)
        self.acknowledged, self.done = [], False

    def run(self):
        seed = self.number
        while not self.done:
            self.acknowledged += self.take_turn(seed)
            seed += 100
        self.connection.close()

    def take_turn(self, seed):
        batch, key = events(1 if self.number < 4 else 3, seed), seed if self.stream == "keys" else None
        self.post(f"/streams/{self.stream}/events", batch if len(batch) > 1 else batch[0], key)
        return batch

    def post(self, path, body, key):
        headers = {"Content-Type": "application/json"} | ({} if key is None else {"Idempotency-Key": str(key)})
        while True:
            with suppress(OSError, HTTPException):
                self.connection.request("POST", path, json.dumps(body), headers)
                with self.connection.getresponse() as response:
                    if (answer := response.read()) and response.status == 200:
                        return json.loads(answer)
            self.connection.close()
            time.sleep(0.02)


class BanditClient(Client):
    """Asks for logged decisions, and rewards every other one."""

    def __init__(self, number, port):
        super().__init__(number, port)
        self.stream = "bandit"

    def take_turn(self, seed):
        (choice,) = self.post("/models/bandit/choose", {"among": ["a", "b", "c"], "log": True}, seed)["choices"]
        sent = [choice["key"] | {name: choice[name] for name in ("decision", "propensity")}]
        if seed // 100 % 2:
            sent.append({"decision": choice["decision"], "clicks": 1})
            self.post("/streams/bandit/events", sent[-1], f"reward {seed}")
        return sent


def check_bandit(db, folder, sent):
    def facts(event):
        return event["decision"], event.get("arm") or "", event.get("propensity") or 0, event.get("clicks") or 0

    assert sorted(map(facts, logged(db, folder, "bandit"))) == sorted(map(facts, sent))
    arms = {event["decision"]: event["arm"] for event in sent if "arm" in event}
    shown, clicks = Counter(arms.values()), Counter(arms[event["decision"]] for event in sent if "clicks" in event)
    found = db.posterior("bandit", until=time.time() + 3600).posteriors
    expected = {arm: (count, clicks[arm]) for arm, count in shown.items()}
    assert {each.key["arm"]: (each.n, each.a - 1) for each in found} == expected
    assert db.replay("bandit").exit_status == 0


def run(cli, kills, server=None):
    """With a `server`, every fourth victim is PostgreSQL, with or without the daemon."""
    with streamlearn.open(cli.location) as db:
        create(db, "ids", id="id")
        db.create("keys", "beta", "won", by="shop")
        db.create("bandit", "poisson", "clicks", by="arm", unit="decision", horizon="30m", prior="a=1,b=1")
    port, draw = free_port(), random.Random(0)
    clients = [Client(number, port) for number in range(6)] + [BanditClient(number, port) for number in (6, 7)]
    command = [sys.executable, "-W", "ignore", "-c", NURSERY, "--db", cli.location, "serve", "--port", str(port)]

    def await_progress():
        before = [len(client.acknowledged) for client in clients]
        wait_until(
            lambda: all(len(client.acknowledged) > count + 1 for client, count in zip(clients, before, strict=True))
        )

    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
    ) as nursery:

        def start():
            print(file=nursery.stdin, flush=True)
            return int(nursery.stdout.readline())

        daemon = start()
        try:
            for client in clients:
                client.start()
            for kill in range(kills):
                await_progress()
                time.sleep(draw.uniform(0, 0.02))
                if server and kill % 4 == 1:
                    server.kill()
                if not server or kill % 8 != 1:
                    os.kill(daemon, signal.SIGKILL)
                if server and kill % 4 == 1:
                    server.start()
                if not server or kill % 8 != 1:
                    daemon = start()
            for client in clients:
                client.done = True
            wait_until(lambda: not any(client.is_alive() for client in clients))
        finally:
            os.kill(daemon, signal.SIGKILL)

    with streamlearn.open(cli.location) as db:
        for stream in ("keys", "ids"):
            log = logged(db, cli.folder, stream)
            sent = [event["id"] for client in clients if client.stream == stream for event in client.acknowledged]
            assert sorted(event["id"] for event in log) == sorted(sent)
            assert db.replay(stream).exit_status == 0
        assert digests(db, "ids") == expected_digests(log)
        check_bandit(db, cli.folder, [event for client in clients[6:] for event in client.acknowledged])
    return sum(len(client.acknowledged) for client in clients)


if __name__ == "__main__":
    with (
        tempfile.TemporaryDirectory() as folder,
        Server(fsync=True) if sys.argv[1] == "postgresql" else nullcontext() as postgres,
    ):
        count = run(
            Program(postgres.url() if postgres else f"{folder}/crash.db", Path(folder)), int(sys.argv[2]), postgres
        )
    print(f"{sys.argv[2]} kills, {count:,} events acknowledged: none lost, none doubled, and replay matches.")
