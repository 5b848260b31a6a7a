"""Steady writes and queries for a long time: `python -m benchmarks.soak MINUTES` prints a line for each minute."""

import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.daemon import EVENTS, PREDICT, bodies, load, server

event, point, _ = bodies()
print("| Minute | Events/s | p50 ms | p99 ms | Predictions/s | p50 ms | p99 ms | MB |\n" + "| --- " * 8 + "|")
with tempfile.TemporaryDirectory() as name, server(folder := Path(name), ours=True) as (port, daemon):
    for minute in range(1, int(sys.argv[1]) + 1):
        with ThreadPoolExecutor() as threads:
            loads = [
                threads.submit(load, folder, port, *work, seconds=60)
                for work in [(EVENTS, event, 32), (PREDICT, point, 8)]
            ]
        figures = [
            f"{1 / t.seconds:,.0f} | {t.output[0]:.1f} | {t.output[1]:.1f}" for t in (done.result() for done in loads)
        ]
        kilobytes = Path(f"/proc/{daemon.pid}/status").read_text().partition("VmRSS:")[2].split()[0]
        print(f"| {minute} | {' | '.join(figures)} | {int(kilobytes) // 1024} |", flush=True)
