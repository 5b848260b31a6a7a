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
        self.number, self.port, self.stream = number, port, "ids" if number % 2 else "keys"
        self.acknowledged, self.retries, self.done = [], 0, False

    def run(self):
        connection, seed = HTTPConnection("127.0.0.1", self.port, timeout=60), self.number
        while not self.done:
            batch, seed = events(1 if self.number < 4 else 3, seed), seed + 100
            headers = {"Content-Type": "application/json"} | (
                {"Idempotency-Key": str(seed)} if self.stream == "keys" else {}
            )
            while not self._send(connection, json.dumps(batch if len(batch) > 1 else batch[0]), headers):
                self.retries += 1
                time.sleep(0.02)
            self.acknowledged += batch
        connection.close()

    def _send(self, connection, body, headers):
        with suppress(OSError, HTTPException):
            connection.request("POST", f"/streams/{self.stream}/events", body, headers)
            with connection.getresponse() as response:
                return response.read() and response.status == 200
        connection.close()
        return False


def run(cli, kills, server=None):
    """With a `server`, every fourth victim is PostgreSQL, with or without the daemon."""
    with streamlearn.open(cli.location) as db:
        create(db, "ids", id="id")
        db.create("keys", "beta", "won", by="shop")
    port, draw = free_port(), random.Random(0)
    clients = [Client(number, port) for number in range(6)]
    command = [sys.executable, "-W", "ignore", "-c", NURSERY, "--db", cli.location, "serve", "--port", str(port)]

    def await_progress():
        before = sum(len(client.acknowledged) for client in clients)
        wait_until(lambda: sum(len(client.acknowledged) for client in clients) > before + 12)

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
