"""Numbers come back from the log with the bits that they had, however they are stored."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import streamlearn
from streamlearn.store.decimals import FEWEST_ROWS, packed, unpacked
from tests.program import digests

DECIMALS = st.builds(
    lambda whole, digits: float(f"{whole}e-{digits}"), st.integers(-(2**32), 2**32), st.integers(0, 16)
)


def bits(frame):
    return [None if value is None else value.hex() for value in frame["x"]]


@given(
    st.sampled_from([0.0, 1.0, 0.25, 17.3, None]),
    st.lists(DECIMALS | st.floats(allow_nan=False) | st.none(), max_size=3),
)
def test_any_values_after_plain_ones(usual, odd):
    frame = pl.DataFrame({"x": [usual] * FEWEST_ROWS + odd}, {"x": pl.Float64})
    assert bits(unpacked(*packed(frame))) == bits(frame)


@pytest.mark.parametrize(
    ("last", "dtype", "decimals"),
    [
        *[(127.0, pl.Int8, 0), (-128.0, pl.Int8, 0), (128.0, pl.Int16, 0), (None, pl.Int8, 0), (0.01, pl.Int8, 2)],
        *[(-1.234567, pl.Int32, 6), (2.0**31 - 1, pl.Int32, 0)],
        *[(last, pl.Float64, None) for last in (2.0**31, -0.0, 0.1 + 0.2, float("inf"), 1e-300)],
    ],
)
def test_the_narrowest_type_that_loses_nothing(last, dtype, decimals):
    stored, found = packed(frame := pl.DataFrame({"x": [1.0] * FEWEST_ROWS + [last]}))
    assert (stored["x"].dtype, found.get("x")) == (dtype, decimals)
    assert bits(unpacked(stored, found)) == bits(frame)


def test_a_log_of_them_is_smaller_and_replays(db, tmp_path):
    random, count = np.random.default_rng(0), 2 * FEWEST_ROWS
    x = np.where(random.random(count) < 0.1, np.nan, random.integers(-999, 999, count) / 100)
    frame = pl.DataFrame(
        {"x": x, "y": random.normal(size=count), "flag": random.integers(2, size=count) + 0.0}
    ).fill_nan(None)
    db.create("m", "regression", "y ~ x + flag")
    db.feed("m", frame)
    (model := streamlearn.Model("regression", "y ~ x + flag")).learn_many(frame)
    assert db.replay("m").models["m"].digest == digests(db)["m"] == model.digest
    assert db.status().streams[0].bytes < 12 * count
    db.export("m", tmp_path / "out.parquet")
    assert pl.read_parquet(tmp_path / "out.parquet").select(frame.columns).equals(frame)
