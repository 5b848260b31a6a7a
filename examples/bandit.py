"""A bandit that learns through a daemon, to watch on the dashboard: `python examples/bandit.py [READERS]`.

Generated readers each get a banner, and a few click on it a moment later. The application keeps nothing between the
two but the decision's id. By default it runs for about a minute; Ctrl-C ends it sooner.
"""

import json
import random
import subprocess
import sys
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from tempfile import TemporaryDirectory

import streamlearn

RATES = {
    "phone": {"red": 0.04, "green": 0.12, "blue": 0.06},
    "desktop": {"red": 0.11, "green": 0.05, "blue": 0.06},
}
READERS = int(sys.argv[1]) if len(sys.argv) > 1 else 10_000
CLICK_SECONDS, HORIZON_SECONDS = 0.5, 2


@contextmanager
def daemon() -> Iterator[str]:
    """Give the URL of a daemon on a free port, with a database that is removed afterwards."""
    with TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "streamlearn", "--db", f"{folder}/bandit.db", "serve", "--port", "0"]
        with subprocess.Popen(command, stderr=subprocess.PIPE) as process:
            try:
                yield json.loads(process.stderr.readline())["url"]
            finally:
                process.terminate()
                process.communicate()


def serve_readers(db: streamlearn.Database) -> None:
    clicks: deque[tuple[float, str | None]] = deque()  # When each will come, and for which decision
    for _ in range(READERS):
        device = random.choice(list(RATES))
        (choice,) = db.choose("banners", {"device": device}, among=list(RATES[device]), log=True).choices
        if random.random() < RATES[device][choice.key["banner"]]:
            clicks.append((time.monotonic() + CLICK_SECONDS, choice.decision))
        while clicks and clicks[0][0] <= time.monotonic():
            db.feed("banners", {"decision": clicks.popleft()[1], "clicked": True})
        time.sleep(0.005)
    for _, decision in clicks:
        db.feed("banners", {"decision": decision, "clicked": True})


def report(db: streamlearn.Database) -> None:
    until = time.time() + HORIZON_SECONDS  # No more clicks will come, so the pending decisions may count.
    for device in RATES:
        for each in db.compare("banners", {"device": device}, until=until).keys:
            print(f"{device:7}  {each.key['banner']:5}  rate {each.mean:.3f}  P(best) {each.p_best:.2f}")
    for policy in "uniform", "best":
        found = db.evaluate("banners", policy=policy, until=until).policy
        if found.value is None:
            print(f"The policy {policy} cannot be judged: {found.declined}.")
        else:
            low, high = found.interval
            print(f"The policy {policy} would have earned {found.value:.3f} ({low:.3f} to {high:.3f}).")
    print(f"The bandit earned {found.logged or 0:.3f} from each of {found.n} readers.")


with suppress(KeyboardInterrupt), daemon() as url, streamlearn.open(url) as db:
    db.create("banners", "logistic", "clicked ~ C(device)", by="banner", unit="decision", horizon=f"{HORIZON_SECONDS}s")
    print(f"Watch it learn at {url}/#model=banners", flush=True)
    serve_readers(db)
    report(db)
