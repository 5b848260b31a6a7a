"""Steady load on a daemon with --keep: `python -m tests.stress.retention MINUTES` prints its disk and memory.

It fails if either grows in the second half of the run by more than a little, besides the hashes of new units.
"""

import sys
import tempfile
import time
from pathlib import Path

import streamlearn
from tests.program import Program, digests
from tests.server.daemon import Daemon
from tests.service.retention.site import MODELS, create, events

KEEP, REPORT_SECONDS = "10s", 15
BATCH, BATCHES_A_SECOND = 500, 10
NAMES = ["arms", "line", "paid"]  # None of them gets new keys.
SLACK_MB = 15  # Both swing by about so much, as the WAL fills and is cut, and as batches come and go.
# Four events make a unit, whose 8 bytes are held by the checkpoint, snapshots, drafts and their copies in the WAL.
MB_AN_EVENT = 16 * 8 / 4 / 1e6


def main(minutes):
    with tempfile.TemporaryDirectory() as folder:
        cli = Program(f"{folder}/s.db", Path(folder))
        models = {name: streamlearn.Model(**MODELS[name]) for name in NAMES}
        with streamlearn.open(cli.location) as db:
            create(db, NAMES, id="id")
        with Daemon(cli, "--keep", f"s={KEEP}") as daemon, streamlearn.open(daemon.url) as remote:
            print("seconds  events  checkpoint  disk MB  memory MB")
            began, fed, reports = time.monotonic(), 0, []
            while (seconds := time.monotonic() - began) < 60 * minutes:
                batch = events(fed, BATCH)
                daemon.post(batch).raise_for_status()
                for model in models.values():
                    model.learn_many(batch)
                fed += BATCH
                time.sleep(max(fed / BATCH / BATCHES_A_SECOND - seconds, 0))
                if seconds // REPORT_SECONDS > len(reports):
                    disk = sum(path.stat().st_size for path in Path(folder).glob("s.db*")) / 1e6
                    memory = int(Path(f"/proc/{daemon.process.pid}/statm").read_text().split()[1]) * 4096 / 1e6
                    checkpoint = remote.status("s").streams[0].checkpoint
                    print(f"{seconds:7.0f} {fed:7} {checkpoint:11} {disk:8.1f} {memory:10.0f}", flush=True)
                    reports.append((disk, memory))
            assert digests(remote) == {name: model.digest for name, model in models.items()}
            warnings = [line for line in daemon.log() if line["level"] != "info" and "Compiling" not in line["message"]]
            assert not warnings, warnings
    for sizes in zip(*reports, strict=True):
        half = len(sizes) // 2
        assert max(sizes[half:]) <= max(sizes[:half]) + SLACK_MB + MB_AN_EVENT * fed / 2, sizes
    print("The digests are right, and disk and memory stayed flat.")


if __name__ == "__main__":
    main(float(sys.argv[1]))
