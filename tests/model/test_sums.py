"""Edges of the fold: which events count, and what a late one leaves as it was."""

import polars as pl
import pytest

import streamlearn


def test_a_late_batch_does_not_turn_back_now():
    model = streamlearn.Model("beta", "won", time="t", half_life="1h")
    for hour in (10, 8):
        model.learn_many(pl.DataFrame({"won": [1], "t": [f"2024-01-01T{hour:02}:00:00Z"]}))
        model.posterior()
    assert model.posterior().a == pytest.approx(1 + 1 + 2**-2, rel=1e-14)


def test_a_weight_of_zero_is_no_fault():
    model = streamlearn.Model("beta", "won", weight="w")
    model.learn_many([{"won": 1, "w": weight} for weight in (0, -1, 2)])
    assert (model.skipped, model.posterior().n, model.posterior().a) == ({"the weight w is negative": 1}, 2, 3)


def test_an_event_with_several_faults_is_skipped_once():
    model = streamlearn.Model("regression", "y ~ x", weight="w")
    model.learn_many([{"w": -1}, {"x": 1e99, "y": 1e99, "w": 1}])
    assert sum(model.skipped.values()) == 2
