"""Seeded inputs, written in pieces so that memory stays small."""

from contextlib import ExitStack

import numpy as np
import polars as pl
import pyarrow.parquet as pq

NUMBERS = [f"x{i}" for i in range(8)]
FACTORS = [f"c{i}" for i in range(5)]
PIECE = 250_000


def numbers(random, size):
    x = random.normal(size=(len(NUMBERS), size))
    y = np.arange(len(NUMBERS)) @ x + random.normal(size=size)
    return pl.DataFrame(dict(zip([*NUMBERS, "y"], np.round([*x, y], 6), strict=True)))


def clicks(random, size):
    x = np.round(random.normal(size=(len(NUMBERS), size)), 6)
    chances = 1 / (1 + np.exp(1 - np.linspace(-1, 1, len(NUMBERS)) @ x))
    return pl.DataFrame(dict(zip(NUMBERS, x, strict=True)) | {"y": random.binomial(1, chances)})


def ids(random, size):
    return numbers(random, size).with_columns(id=pl.Series(random.integers(10**15, 10**16, size=size)).cast(pl.String))


def keys(random, size, count=100_000):
    user = "user" + pl.Series(random.integers(count, size=size)).cast(pl.String)
    return pl.DataFrame({"user": user, "y": (random.random(size) < 0.3).astype(int)})


def levels(random, size):
    codes = random.integers(100, size=(len(FACTORS), size))
    columns = {name: "v" + pl.Series(code).cast(pl.String) for name, code in zip(FACTORS, codes, strict=True)}
    return pl.DataFrame({**columns, "y": np.round(np.sin(codes).sum(axis=0) + random.normal(size=size), 6)})


def with_unread(frame, random):
    """Three fields that no model reads: an id, a time and a word."""
    size = len(frame)
    seconds = pl.Series(random.integers(1_700_000_000, 1_800_000_000, size=size))
    return frame.with_columns(
        id=pl.Series(random.integers(2**40, size=size)),
        at=pl.from_epoch(seconds).dt.strftime("%Y-%m-%dT%H:%M:%SZ"),
        country=pl.Series(["de", "fr", "us", "jp"]).gather(random.integers(4, size=size)),
    )


SHAPES = {"numbers": numbers, "clicks": clicks, "ids": ids, "keys": keys, "levels": levels}


def path_of(folder, shape, suffix, rows, unread=False):
    """The file, generated unless it is there. The same shape has the same rows in every format."""
    path = folder / f"{shape}{'-unread' * unread}-{rows}.{suffix}"
    if path.exists():
        return path
    random, extra, draft = np.random.default_rng(0), np.random.default_rng(1), path.with_name("draft")
    with ExitStack() as stack:
        file, parquet = stack.enter_context(draft.open("wb")), None
        for start in range(0, rows, PIECE):
            frame = SHAPES[shape](random, min(PIECE, rows - start))
            frame = with_unread(frame, extra) if unread else frame
            if suffix == "jsonl":
                frame.write_ndjson(file)
            elif suffix == "csv":
                frame.write_csv(file, include_header=start == 0)
            elif suffix == "vw":
                line = pl.format("{} | " + " ".join(f"{name}:{{}}" for name in NUMBERS), "y", *NUMBERS)
                frame.select(line).write_csv(file, include_header=False, quote_style="never")
            else:
                parquet = parquet or stack.enter_context(pq.ParquetWriter(file, frame.to_arrow().schema))
                parquet.write_table(frame.to_arrow())
    return draft.rename(path)
