"""python -m benchmarks [--rows N] [--folder DIR] [PART]..."""

import argparse
import compileall
import os
import platform
import tempfile
from pathlib import Path

import streamlearn
from benchmarks import (
    backfill,
    changes,
    changing,
    daemon,
    dashboard,
    decisions,
    durable,
    estimators,
    families,
    files,
    grid,
    health,
    kafka,
    logistic,
    memory,
    one_at_a_time,
    publishing,
    retention,
    shapes,
    startup,
    units,
    untidy,
)
from benchmarks.measure import heading

GROUPS = {
    "targets": [
        *(one_at_a_time.one_at_a_time, durable.durable, daemon.http, daemon.pipe),
        *(files.regression, daemon.http_bulk, daemon.ids, shapes.many_keys),
        *(units.units, units.verdict, logistic.logistic, changes.changes, retention.at_rest),
    ],
    "others": [
        *(files.categories, files.past, files.growth, memory.memory, startup.startup, startup.compiling),
        *(families.families, families.pooling, decisions.decisions, untidy.untidy, estimators.estimators),
        *(daemon.small_commits, dashboard.dashboard, health.health, kafka.kafka, backfill.backfill),
        *(publishing.publishing, changing.changing, retention.erasing),
    ],
    "sweeps": [grid.grid, shapes.shapes, shapes.tenfold],
}
PARTS = {part.__name__: [part] for parts in GROUPS.values() for part in parts} | GROUPS

parser = argparse.ArgumentParser(description="Time streamlearn beside its peers, and print a Markdown table.")
parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}; by default all")
parser.add_argument("--rows", type=int, default=10_000_000)
parser.add_argument("--folder", type=Path, help="keep the inputs here (about 20 GB) for the next run")
arguments = parser.parse_args()
compileall.compile_dir(Path(streamlearn.__file__).parent, quiet=1)  # An installed package has its bytecode.

print(f"{arguments.rows:,} events; {os.cpu_count()} cores, {platform.machine()}; Python {platform.python_version()}\n")
heading()
with tempfile.TemporaryDirectory() as scratch:
    folder = arguments.folder or Path(scratch)
    folder.mkdir(parents=True, exist_ok=True)
    for name in arguments.parts or GROUPS:
        for part in PARTS[name]:
            part(folder, arguments.rows)
