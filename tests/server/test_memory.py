"""Small bodies that would take gigabytes to decode or to answer, sent to a daemon whose memory is capped."""

import json
import os

import polars as pl
import pytest

import streamlearn
from streamlearn.errors import LimitError
from streamlearn.server.memory import MemoryBudget
from streamlearn.server.problems import HttpError
from streamlearn.service.asking import sizes
from tests.program import Program
from tests.server.daemon import Daemon, assert_problem
from tests.test_limits import CAPPED

SETTING = "STREAMLEARN_MAX_REQUEST_BYTES"


@pytest.fixture(scope="module")
def cli(tmp_path_factory):
    folder = tmp_path_factory.mktemp("memory")
    with streamlearn.open(location := str(folder / "test.db")) as db:
        db.create("line", "regression", "y ~ x")
        db.feed("line", [{"x": x, "y": x % 7} for x in range(20)])
        db.create("colours", "categorical", "c")
        db.feed("colours", [{"c": level} for level in range(2000)])
        db.create("wide", "regression", "y ~ C(c)", by="k")
        db.feed("wide", [{"k": 0, "c": level, "y": level % 5} for level in range(500)])
        db.create("many", "regression", "y ~ poly(x, 2)", by=["shop", "k"])
        db.feed("many", [{"shop": k % 100, "k": k, "x": 1, "y": 1} for k in range(2000)])
    return Program(location, folder)


@pytest.fixture(scope="module")
def capped(cli):
    with Daemon(cli, **CAPPED) as daemon:
        yield daemon


@pytest.fixture(scope="module")
def frugal(cli):
    with Daemon(cli, env=os.environ | {SETTING: str(2**21)}) as daemon:
        yield daemon


def post(daemon, path, body, kind="application/json"):
    content = json.dumps(body) if isinstance(body, dict) else body
    return daemon.http.post(path, content=content, headers={"content-type": kind})


@pytest.mark.parametrize(
    ("path", "field", "item", "count"),
    [
        ("/models/line/predict", "inputs", {"x": 1}, 10**6),
        ("/models/line/predict", "inputs", {}, 2 * 10**6),
        ("/models/colours/predict", "inputs", {}, 1000),
        ("/models/colours/predict_each", "inputs", {}, 10_000),
        ("/models/line/predict_each", "inputs", {}, 2 * 10**6),
        ("/models/line/posterior", "inputs", {}, 2 * 10**6),
        ("/models/line/figures", "key", [], 2 * 10**6),
        ("/streams/line/retractions", "ids", [], 2 * 10**6),
        ("/streams/line/parcels", "rejects", [], 2 * 10**6),
        ("/models", "by", [], 2 * 10**6),
    ],
)
def test_long_lists_are_refused(capped, path, field, item, count):
    assert_problem(post(capped, path, {field: [item] * count}), 413, SETTING)


def test_keys_that_a_wide_model_lacks_are_refused(capped):
    keys = [str(k) for k in range(5000)]
    assert_problem(post(capped, "/models/wide/predict", {"inputs": [{"k": k, "c": 1} for k in keys]}), 413, SETTING)
    assert_problem(post(capped, "/models/wide/choose", {"inputs": [{"c": 1}], "among": keys}), 413, SETTING)
    assert post(capped, "/models/wide/predict", {"inputs": [{"k": 0, "c": 1}] * 5000}).status_code == 200


def test_points_without_fields_are_refused(capped):
    points = {"count": 2**24, "typed": "", "unread": "", "conventions": {}}
    assert_problem(post(capped, "/models/line/predict_rows", {"points": points}), 413, SETTING)


def test_many_faults_are_told_as_one(capped):
    assert_problem(post(capped, "/models/line/predict", {"inputs": [1] * 2 * 10**6}), 422, "inputs.0")
    assert_problem(post(capped, "/models/line/predict", dict.fromkeys(range(20_000))), 422, "its form is")


def test_files_that_would_unpack_to_too_much_are_refused(frugal, tmp_path):
    assert_problem(post(frugal, "/definitions", "[[a]]\n" * 10_000, "application/toml"), 413, SETTING)
    with streamlearn.open(tmp_path / "other.db") as db:
        db.create("long", "beta", "won")
        db.feed("long", [{"won": 1, "text": "a" * 800_000}])
        db.export("long", path := tmp_path / "long.parquet")
    assert_problem(post(frugal, "/streams", path.read_bytes(), "application/vnd.apache.parquet"), 413, SETTING)


@pytest.mark.parametrize(
    ("route", "point"), [("posterior", {}), ("select", {}), ("predict_at", {"x": 1}), ("compare", {"x": 1})]
)
def test_an_answer_about_too_many_keys_is_refused_and_one_about_fewer_is_given(frugal, route, point):
    assert_problem(post(frugal, f"/models/many/{route}", {"inputs": [point]}), 413, "fewer keys")
    assert post(frugal, f"/models/many/{route}", {"inputs": [point | {"shop": 7}]}).status_code == 200


def test_many_rejects_are_neither_taken_nor_listed_at_once(frugal):
    def send(lines):
        return post(frugal, "/streams/line/events", lines, "application/x-ndjson")

    assert_problem(send('{"x": 1, "y": 1}\n' * 1000 + "?\n" * 5000), 413, "send smaller bodies")
    assert frugal.http.get("/streams/line").json()["streams"][0]["position"] == 20
    assert send('{"x": 1, "y": 1}\n' + ("?" * 50_000 + "\n") * 4).json()["rejected"] == 4
    assert_problem(frugal.http.get("/streams/line/rejects"), 413, "lower the limit")
    assert len(frugal.http.get("/streams/line/rejects?limit=2").json()["rejects"]) == 2


def test_top_and_matrix_count(frugal):
    assert len(frugal.http.get("/models/many/posterior?top=5").json()["posteriors"]) == 5
    assert post(frugal, "/models/many/choose", {"inputs": [{"x": 1}]}).status_code == 200
    assert frugal.http.get("/models/wide/posterior").status_code == 200
    assert_problem(frugal.http.get("/models/wide/posterior?matrix=true"), 413, SETTING)


def test_the_client_asks_in_parts(cli, frugal):
    points = pl.DataFrame({"x": range(3000)})
    with streamlearn.open(cli.location) as local, streamlearn.open(frugal.url) as remote:
        assert remote.predict("line", points) == local.predict("line", points)
        assert len(local.posterior("many").posteriors) == 2000
        with pytest.raises(LimitError, match=SETTING):
            remote.posterior("many")


def test_requests_share_the_memory_and_give_it_back(monkeypatch):
    monkeypatch.setenv(SETTING, str(2**23))
    budget = MemoryBudget()
    for _ in range(2):
        with budget.request():
            sizes.reserve(2**23, "")
            with budget.request():
                sizes.reserve(2**23, "")
                with budget.request():
                    sizes.reserve(2**10, "")
                    with pytest.raises(HttpError, match="Other large requests"):
                        sizes.reserve(2**22, "")
