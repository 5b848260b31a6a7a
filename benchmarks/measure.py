"""Timing whole processes side by side, and printing the ratios."""

import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

STREAMLEARN = [sys.executable, "-m", "streamlearn"]
PEERS = [sys.executable, str(Path(__file__).with_name("peers.py"))]
ROUNDS = 3

# A child's peak memory starts from its parent's, so a small launcher stands between this process and the command.
_LAUNCHER = """
import os, subprocess, sys, time
start = time.perf_counter()
_, status, usage = os.wait4(subprocess.Popen(sys.argv[1:]).pid, 0)
print(time.perf_counter() - start, usage.ru_maxrss, usage.ru_utime + usage.ru_stime)
sys.exit(status != 0)
"""


@dataclass
class Timing:
    seconds: float
    megabytes: float = 0
    cpu_seconds: float = 0
    output: str = ""


def process(*command):
    os.sync()
    for path in (word for word in command if isinstance(word, Path)):  # Every contestant finds its input in memory.
        subprocess.run(["cat", path], stdout=subprocess.DEVNULL, check=True)
    launch = [sys.executable, "-S", "-c", _LAUNCHER, *map(str, command)]
    *output, figures = subprocess.run(launch, capture_output=True, text=True, check=True).stdout.splitlines()
    seconds, peak, cpu = map(float, figures.split())
    return Timing(seconds, peak / (2**20 if sys.platform == "darwin" else 2**10), cpu, "\n".join(output))


def call(function, *arguments, **options):
    start = time.perf_counter()
    function(*arguments, **options)
    return Timing(time.perf_counter() - start)


def best_of_rounds(contestants):
    """The contestants take turns, so that a slow spell of the machine falls on all."""
    rounds = [{name: run() for name, run in contestants.items()} for _ in range(ROUNDS)]
    return {name: min((timings[name] for timings in rounds), key=lambda timing: timing.seconds) for name in contestants}


def fresh_database(path):
    for suffix in ("", "-wal", "-shm", "-lock"):
        Path(f"{path}{suffix}").unlink(missing_ok=True)
    return path


def rate(count, timing):
    per_second = count / timing.seconds
    return f"{per_second / 1e6:.2f}M/s" if per_second >= 1e5 else f"{per_second / 1e3:.1f}k/s"


def heading():
    print("| Row | Work | streamlearn | Beside | Ratio | Target |\n| --- | --- | --- | --- | --- | --- |")


def report(row, work, ours, beside, ratio, target=None, at_most=False):
    met = target is None or (ratio <= target if at_most else ratio >= target)
    goal = "" if target is None else f"{'≤' if at_most else '≥'} {target:g}×{'' if met else ' **missed**'}"
    print(f"| {row} | {work} | {ours} | {beside} | {ratio:.3g}× | {goal} |".replace("e+03×", "k×"), flush=True)


def report_growth(row, work, small, large):
    ours, tenth = (f"{timing.seconds:.1f} s, {timing.megabytes:.0f} MB" for timing in (large, small))
    report(
        row, f"{work}, ten times the rows", ours, f"a tenth: {tenth}", large.seconds / small.seconds, 11, at_most=True
    )
