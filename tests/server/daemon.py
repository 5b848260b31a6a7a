"""A real daemon on a loopback port."""

import json
import signal
import subprocess

import httpx

from tests.program import wait_until


class Daemon:
    def __init__(self, cli, *options, port=0, **process):
        self.location = cli.location
        self._log = cli.folder / f"daemon-{id(self)}.log"
        with self._log.open("w") as log:
            self.process = cli.start(
                "serve", "--port", port, *options, stdin=subprocess.DEVNULL, stdout=log, stderr=log, **process
            )
        wait_until(lambda: "Listening" in self._log.read_text() or self.process.poll() is not None)
        self.url = self.log()[0]["url"]
        self.port = int(self.url.rpartition(":")[2])
        self.http = httpx.Client(base_url=self.url, timeout=60, trust_env=False)

    def log(self):
        return [json.loads(line) for line in self._log.read_text().splitlines()]

    def post(self, content, kind="application/json", stream="s", **headers):
        headers = {"content-type": kind} | {name.replace("_", "-"): value for name, value in headers.items()}
        body = json.dumps(content) if isinstance(content, dict | list) else content
        return self.http.post(f"/streams/{stream}/events", content=body, headers=headers)

    def stop(self, number=signal.SIGTERM):
        self.http.close()
        self.process.send_signal(number)
        return self.process.wait(60)

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        if self.process.poll() is None:
            status = self.stop()
            assert failure or status == 0
        assert failure or not [line for line in self.log() if "exception" in line]


def assert_problem(response, status, words):
    assert (response.status_code, response.headers["content-type"]) == (status, "application/problem+json")
    assert response.json()["status"] == status
    assert words in response.json()["detail"]
