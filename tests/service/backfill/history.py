"""Seeded history with keys, late levels, a polynomial in raw years and times; and its comparison with a feed."""

import numpy as np
import polars as pl
import pytest

START, STEP = 1_700_000_000, 600

MODELS = {
    "rate": {"family": "beta", "formula": "won", "by": "shop"},
    "curve": {
        "family": "regression",
        "formula": "y ~ poly(year, 3) + C(colour)",
        "by": "shop",
        "time": "t",
        "half_life": "7d",
    },
}


def create(db, stream="s", models=MODELS):
    for name, model in models.items():
        db.create(name if stream == "s" else f"{stream}.{name}", stream=stream, **model)


def rows(count, first=0):
    """Those from number `first` on. A new colour appears every 500 rows."""
    random, numbers = np.random.default_rng(first), first + np.arange(count)
    year, colour = np.round(random.uniform(1990, 2025, count), 3), random.integers(2 + numbers // 500)
    return pl.DataFrame(
        {
            "t": START + STEP * numbers,
            "shop": [f"shop{number}" for number in random.integers(3, size=count)],
            "colour": [f"c{number}" for number in colour],
            "year": year,
            "y": np.round(((year - 2000) / 10) ** 3 + colour + random.normal(size=count), 6),
            "won": random.integers(2, size=count),
        }
    )


def parquet(path, count, first=0):
    rows(count, first).write_parquet(path, row_group_size=100)
    return path


def figures(db, model, **ask):
    found = db.posterior(model, **ask).posteriors
    return [(p.key, p.n, np.hstack([p.mean, p.sd, p.log_evidence]).tolist()) for p in found]


def assert_as_fed(db, models=MODELS, **ask):
    """Each model of the stream "s" agrees to 12 digits with its twin on the stream "fed"."""
    for name in models:
        expected = figures(db, f"fed.{name}", **ask)
        assert expected
        assert figures(db, name, **ask) == [
            (key, n, pytest.approx(rest, rel=1e-12, abs=0)) for key, n, rest in expected
        ]


def counts(db, model="rate", **ask):
    return sum(posterior.n for posterior in db.posterior(model, **ask).posteriors)
