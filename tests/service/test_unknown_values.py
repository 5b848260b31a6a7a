"""A prediction at a key or level that the model has never met says so, in the same words in every interface."""

import json

import numpy as np
import polars as pl
import pytest

import streamlearn
from streamlearn import Model
from tests.program import sqlite_only
from tests.server.daemon import Daemon

ARMS = [{"version": f"gate_{30 + 10 * (n % 2)}", "hr": n % 24, "y": n % 7} for n in range(200)]
KEY = "The model has learned nothing about version='Gate_30'; the nearest known is version='gate_30'."
LEVEL = "The model has learned nothing about hr='08'; the nearest known is hr='8'."


def learned(family, formula, events=ARMS, **options):
    model = Model(family, formula, **options)
    model.learn_many(events)
    return model


def unknown(entry):
    return [note for note in entry.notes if "learned nothing" in note]


@pytest.mark.parametrize(
    ("family", "formula", "notes"),
    [
        ("poisson", "y", [KEY]),
        ("gaussian", "y", [KEY]),
        ("amount", "y", [KEY]),
        ("categorical", "y", [KEY]),
        ("regression", "y ~ C(hr)", [KEY, LEVEL]),
        ("negbin", "y ~ C(hr)", [KEY, LEVEL]),
    ],
)
def test_one_point_and_many_get_the_same_notes(family, formula, notes):
    model = learned(family, formula, by="version")
    slip, sound = {"version": "Gate_30", "hr": "08"}, {"version": "gate_30", "hr": 8}
    assert [unknown(model.predict_one(point)) for point in (slip, sound)] == [notes, []]
    assert list(map(unknown, model.predict_many([slip, {}, sound]))) == [notes, [], []]


def test_an_interaction_is_named_only_if_its_factors_are_known():
    model = learned("regression", "y ~ C(hr) + C(hr):C(version)")
    points = [{"version": "gate_30", "hr": "08"}, {"version": "gate_40", "hr": 8}]
    for slip, combination in model.predict_many(points), map(model.predict_one, points):
        assert unknown(slip) == [LEVEL]
        assert "nothing about hr='8', version='gate_40'; the nearest known is hr=" in unknown(combination)[0]


def test_a_model_without_events_names_nothing_and_a_value_is_known_once_learned():
    model = Model("poisson", "y", by="version")
    assert unknown(model.predict_one({"version": "a"})) == []
    for known, asked in ("control", "kontrol"), ("New York", "new_york"), ("item 007", "item 7"):
        model.learn_one({"version": known, "y": 1})
        assert unknown(model.predict_one({"version": known})) == []
        assert unknown(model.predict_one({"version": asked}))[0].endswith(f"version={known!r}.")


@pytest.mark.parametrize("count", [5000, 50_000, 150_000])
def test_the_usual_slips_are_found_among_many_keys(count):
    keys = pl.select(user=pl.format("user_{}", pl.int_range(count)), y=pl.lit(1))
    model, last = learned("poisson", "y", keys, by="user"), count - 1
    for slip in [f"User_{last}", f"user-{last}", f"user_0{last}", f"user_{last}x", f"uesr_{last}"] * 3:
        assert unknown(model.predict_one({"user": slip}))[0].endswith(f"is user='user_{last}'.")


def test_of_many_unknown_values_the_commonest_are_named():
    asked = np.array([*(f"new{n}" for n in range(500)), "Gate_30", "Gate_30", "gate_30"])
    found = learned("poisson", "y", by="version").predict_many(pl.DataFrame({"version": asked}))
    assert [len(unknown(entry)) for entry in found] == [1] * 502 + [0]
    assert unknown(found[500]) == [KEY]
    assert len({note for entry in found for note in unknown(entry)}) == 33


@sqlite_only
def test_a_fresh_process_that_loads_one_key_still_finds_the_nearest(db, location):
    db.create("m", "poisson", "y", by="user")
    db.feed("m", pl.select(user=pl.format("user_{}", pl.int_range(120_000)), y=pl.lit(1)))
    with streamlearn.open(location) as fresh:
        assert fresh.predict("m", {"user": "USER_119999"}).notes[0].endswith("is user='user_119999'.")


@sqlite_only
def test_part_of_a_key_that_matches_none_is_named(db):
    db.create("m", "poisson", "y", by=["version", "hr"])
    db.feed("m", ARMS)
    assert db.predict("m", {"version": "Gate_30"}).notes == ["No key that matches has events.", KEY]


@sqlite_only
def test_every_interface_gives_the_notes(cli, db, tmp_path):
    db.create("m", "regression", "y ~ C(hr)", by="version")
    db.feed("m", ARMS)
    point = {"version": "gate_30", "hr": "08"}
    (tmp_path / "points.jsonl").write_text(f"{json.dumps(point)}\n{json.dumps(point | {'hr': 8})}\n")
    assert unknown(db.predict("m", point)) == [LEVEL]
    assert cli.run("predict", "m", "version=gate_30", "hr=08").stderr.startswith(f"Note: {LEVEL}\n")
    with Daemon(cli) as daemon, streamlearn.open(daemon.url) as remote:
        for _ in range(3):  # Later requests are answered on the event loop.
            assert daemon.http.post("/models/m/predict", json={"inputs": [point]}).json()["notes"][0] == LEVEL
            assert unknown(remote.predict("m", point)) == [LEVEL]
        for database in db, remote:
            written = database.predict("m", tmp_path / "points.jsonl", output=tmp_path / "out.csv")
            assert unknown(written) == [f"For 1 of 2 rows: {LEVEL}"]
