"""The real logrotate turns a file over while a writer runs and the daemon is restarted."""

import json
import random
import shutil
import signal
import subprocess
import threading
import time

import streamlearn
from tests.program import wait_until
from tests.server.daemon import Daemon
from tests.service.events import logged

LOGROTATE = shutil.which("logrotate") or shutil.which("logrotate", path="/usr/sbin")
MODES = ["nocompress", "compress", "compress\ndelaycompress"]


class Writer(threading.Thread):
    """Keeps its file open, and opens the path anew when it is told to, as on SIGHUP."""

    def __init__(self, path):
        super().__init__(daemon=True)
        self.path, self.written, self.done = path, 0, False

    def run(self):
        signal_file = self.path.with_name("reopen")
        while not self.done:
            with self.path.open("ab", buffering=0) as file:
                signal_file.unlink(missing_ok=True)
                while not self.done and not signal_file.exists():
                    line = json.dumps({"n": self.written, "won": self.written % 2}).encode() + b"\n"
                    file.write(line[:7])
                    time.sleep(0.0005)
                    file.write(line[7:])
                    self.written += 1


def run(cli, mode, restarts):
    (folder := cli.folder / "logs").mkdir(mode=0o755)
    writer, draw, config = Writer(folder / "app.log"), random.Random(0), cli.folder / "logrotate.conf"
    tell_writer = f"touch {folder}/reopen; while [ -e {folder}/reopen ]; do sleep 0.005; done"
    config.write_text(f"{writer.path} {{\nrotate 1000\ncreate\n{mode}\npostrotate\n{tell_writer}\nendscript\n}}\n")
    config.chmod(0o644)

    def rotate(times):
        for _ in range(times):
            time.sleep(draw.choice([0.005, 0.03, 0.2]))
            subprocess.run([LOGROTATE, "--force", "--state", cli.folder / "state", config], check=True)

    with streamlearn.open(cli.location) as db:
        db.create("s", "beta", "won")
        writer.start()
        for restart in range(restarts + 1):
            with Daemon(cli, "--follow", f"s={writer.path}") as daemon:
                wait_until(lambda: db.posterior("s").position)
                rotate(4)
                if restart == restarts:
                    writer.done = True
                    writer.join()
                    wait_until(lambda: db.posterior("s").position >= writer.written)
                    assert "streamlearn_lag_bytes" in daemon.http.get("/metrics").text
                daemon.stop(signal.SIGKILL if restart % 2 else signal.SIGTERM)
            assert [line for line in daemon.log() if line["level"] != "info"] == []
            rotate(3 * (restart < restarts))
        assert sorted(event["n"] for event in logged(db, cli.folder)) == list(range(writer.written))
        assert db.rejects("s").rejected == 0
