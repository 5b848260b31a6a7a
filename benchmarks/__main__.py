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
    changing,
    daemon,
    dashboard,
    decisions,
    durable,
    estimators,
    families,
    files,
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

PARTS = {
    part.__name__: part
    for part in [
        *(files.regression, files.categories, files.past, files.growth),
        *(one_at_a_time.one_at_a_time, memory.memory, startup.startup, startup.compiling),
        *(
            durable.durable,
            daemon.pipe,
            daemon.http,
            daemon.http_bulk,
            daemon.ids,
            daemon.small_commits,
            dashboard.dashboard,
        ),
        *(units.units, units.verdict, families.families, families.pooling, decisions.decisions, untidy.untidy),
        logistic.logistic,
        estimators.estimators,
        *(kafka.kafka, backfill.backfill, publishing.publishing, changing.changing),
        *(retention.at_rest, retention.erasing),
        *(shapes.shapes, shapes.tenfold),
    ]
}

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
    for name in arguments.parts or PARTS:
        PARTS[name](folder, arguments.rows)
