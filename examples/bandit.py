"""A bandit that learns through a daemon, to watch on the dashboard: `python examples/bandit.py [ROUNDS]`.

Each round shows a banner to 20 generated readers. By default it runs for about two minutes; Ctrl-C ends it sooner.
"""

import json
import random
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from tempfile import TemporaryDirectory

import streamlearn

RATES = {"red": 0.10, "green": 0.14, "blue": 0.11}
ROUNDS = int(sys.argv[1]) if len(sys.argv) > 1 else 1000


@contextmanager
def daemon() -> Iterator[str]:
    """The URL of a daemon on a free port, with a database that is removed afterwards."""
    with TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "streamlearn", "--db", f"{folder}/bandit.db", "serve", "--port", "0"]
        with subprocess.Popen(command, stderr=subprocess.PIPE) as process:
            try:
                yield json.loads(process.stderr.readline())["url"]
            finally:
                process.terminate()
                process.communicate()


random.seed(1)
with suppress(KeyboardInterrupt), daemon() as url, streamlearn.open(url) as db:
    db.create("banners", "beta", "clicked", by="banner")
    print(f"Watch it learn at {url}/#model=banners", flush=True)
    for turn in range(ROUNDS):
        banner = db.choose("banners", among=list(RATES), seed=turn).key["banner"]
        db.feed("banners", [{"banner": banner, "clicked": random.random() < RATES[banner]} for _ in range(20)])
        time.sleep(0.1)
    for each in db.compare("banners").keys:
        print(f"{each.key['banner']:5}  readers {each.n:5}  rate {each.mean:.3f}  P(best) {each.p_best:.2f}")
