"""HTTP gives what Python and the command line give."""

import gzip
import io
import json
import socket
from concurrent.futures import ThreadPoolExecutor

import polars as pl
import pyarrow as pa
import pytest
import schemathesis
from hypothesis import Phase, given, settings
from prometheus_client.parser import text_string_to_metric_families
from schemathesis import checks
from schemathesis.specs.openapi import checks as openapi

from streamlearn.model.events import Events
from streamlearn.service.wire import ArrowEvents
from tests.program import Program, digests, wait_until
from tests.server.daemon import assert_problem
from tests.service.events import MODELS, create, events, expected_digests, lines, logged


def arrow(frame, **options):
    return frame.write_ipc_stream(None, **options).getvalue()


def plain(result):
    return json.loads(result.model_dump_json(exclude_unset=True))


def figures(daemon):
    families = text_string_to_metric_families(daemon.http.get("/metrics").text)
    return {(sample.name, *sample.labels.values()): sample.value for family in families for sample in family.samples}


def test_every_door_and_body_gives_one_digest(daemon, served, tmp_path):
    create(served)
    records, cli = events(180), Program(served.name, tmp_path)
    parts = [records[start : start + 20] for start in range(0, 180, 20)]
    for record in parts[0]:
        daemon.post(record)
    daemon.post(parts[1])
    daemon.post(lines(parts[2]), "application/x-ndjson")
    daemon.post(pl.DataFrame(parts[3]).write_csv(), "text/csv; charset=utf-8")
    daemon.post(arrow(pl.DataFrame(parts[4])), "application/vnd.apache.arrow.stream")
    (tmp_path / "a.jsonl").write_text(lines(parts[5]))
    served.feed("s", tmp_path / "a.jsonl")
    cli.run("feed", "s", input=lines(parts[6]))
    for record in parts[7]:
        daemon.post(json.dumps(record, indent=2))
    reply = daemon.post(gzip.compress(lines(parts[8]).encode()), "application/x-ndjson", content_encoding="gzip").json()
    assert (reply["read"], reply["accepted"], reply["position"], reply["skipped"]) == (
        20,
        20,
        180,
        {"rate": 0, "line": 0},
    )
    assert digests(served) == expected_digests(records)
    assert served.replay("s").exit_status == 0


def test_queries_answer_as_python_does(daemon, served):
    for name, model in MODELS.items():
        statuses = [
            daemon.http.post("/models", json={"name": name, "stream": "s", **model}).status_code for _ in range(2)
        ]
        assert statuses == [201, 200]
    served.feed("s", events(50))
    http, points = daemon.http, [{"x": 1, "shop": "shop1"}, {"x": 2, "shop": "new", "y": 3}]
    assert http.get("/models").json() == plain(served.models())
    # The daemon stores its sources' counts once a second.
    wait_until(lambda: http.get("/streams").json()["streams"] == plain(served.status())["streams"], seconds=10)
    assert http.get("/models/line/posterior?at=9&matrix=true&prior=flat").json() == plain(
        served.posterior("line", at=9, matrix=True, prior="flat")
    )
    for query in ("shop=shop1", "key=shop%3Dshop1"):
        assert http.get(f"/models/rate/posterior?{query}").json() == plain(served.posterior("rate", {"shop": "shop1"}))
    for inputs in (points, points[:1], points[1:], [{"x": "many", "shop": "a"}]):
        assert http.post("/models/line/predict", json={"inputs": inputs, "at": 30}).json() == plain(
            served.predict("line", inputs, at=30)
        )
    assert http.post("/models/rate/predict", json={}).json() == plain(served.predict("rate"))
    assert http.post("/streams/s/retractions", json={"positions": [1]}).json()["position"] == 51
    assert daemon.post(events(1, 1)[0]).json()["position"] == 52
    assert digests(served) == expected_digests(events(50)[1:] + events(1, 1))


def test_decisions_and_every_family_are_served(daemon, served):
    create(served)
    for family, formula in [("gaussian", "x + y"), ("poisson", "won"), ("categorical", "shop")]:
        definition = {"name": family, "family": family, "formula": formula, "stream": "s", "half_life": 20}
        assert daemon.http.post("/models", json=definition).status_code == 201
    daemon.post(events(80))
    for name in ("gaussian", "poisson", "categorical"):
        assert daemon.http.get(f"/models/{name}/posterior").json() == plain(served.posterior(name))
        assert daemon.http.post(f"/models/{name}/predict", json={"inputs": [{}]}).json() == plain(
            served.predict(name, [{}])
        )
    for name, query, options in [
        ("rate", "compare", {"against": {"shop": "shop1"}, "at": 60}),
        ("rate", "choose", {"seed": 3, "among": ["shop1", "new"]}),
        ("line", "evaluate", {"at": 40, "next": 30}),
        ("rate", "evaluate", {"policy": "best", "propensity": "x"}),
        ("line", "select", {}),
    ]:
        reply = daemon.http.post(f"/models/{name}/{query}", json={"inputs": [{}], **options})
        assert reply.json() == plain(getattr(served, query)(name, **options))


def test_concurrent_predictions_each_get_their_own(daemon, served):
    create(served)
    served.feed("s", events(50))
    points = [{"x": "?" if x == 7 else x, "shop": f"shop{x % 7}"} for x in range(64)]
    with ThreadPoolExecutor(16) as threads:
        replies = list(
            threads.map(lambda point: daemon.http.post("/models/line/predict", json={"inputs": [point]}), points)
        )
    for point, reply in zip(points, replies, strict=True):
        [found], [expected] = reply.json()["predictions"], served.predict("line", [point]).predictions
        assert (found["mean"], found["variance"], found["notes"]) == (
            pytest.approx(expected.mean),
            pytest.approx(expected.variance),
            expected.notes,
        )


def test_concurrent_requests_share_commits_and_each_gets_its_own_account(daemon, served, tmp_path):
    create(served, id="id")
    records, before = events(200), figures(daemon).get(("streamlearn_commit_seconds_count", "s"), 0)
    for record in records[::10]:
        record["won"] = 0.5
    for record in records[1::10]:
        record |= {"x": "many", "won": None}
    with ThreadPoolExecutor(32) as threads:
        replies = [reply.json() for reply in threads.map(daemon.post, records + records[2::10])]
    log = logged(served, tmp_path)
    for number, (record, reply) in enumerate(zip(records, replies, strict=False)):
        assert (reply["read"], reply["rejected"], reply["skipped"]["rate"]) == (1, number % 10 == 1, number % 10 == 0)
        if reply["accepted"]:
            assert log[reply["position"] - 1]["id"] == record["id"]
        elif reply["rejected"]:
            assert reply["rejects"] == [{"line": 1, "reason": "x is not a number", "record": json.dumps(record)}]
    assert [sum(reply[count] for reply in replies) for count in ("accepted", "duplicates", "rejected")] == [180, 20, 20]
    assert figures(daemon)["streamlearn_commit_seconds_count", "s"] - before < 220
    assert digests(served) == expected_digests(log)


def test_a_bad_record_is_rejected_alone(daemon, served):
    create(served, stream="bad")
    reply = daemon.post(lines(events(1)) + "{oops\n" + lines([{"x": 1}]), "application/x-ndjson", "bad").json()
    assert (reply["read"], reply["accepted"], reply["skipped"]) == (3, 2, {"rate": 1, "line": 1})
    assert reply["rejects"] == [{"line": 2, "reason": "the record is not valid JSON", "record": "{oops"}]
    assert daemon.http.get("/streams/bad/rejects").json()["rejects"][0]["record"] == "{oops"
    counted = figures(daemon)
    names = [("events_total", "bad"), ("rejects_total", "bad"), ("skips_total", "line", "bad"), ("position", "bad")]
    assert [counted[f"streamlearn_{name}", *labels] for name, *labels in names] == [2, 1, 1, 2]


def test_an_idempotency_key_appends_once(daemon, served):
    create(served)
    for key, body in [("one", events(1)[0]), ("many", [*events(5), {"won": 2}])]:
        with ThreadPoolExecutor(8) as threads:
            replies = list(
                threads.map(lambda _, key=key, body=body: daemon.post(body, idempotency_key=key).text, range(8))
            )
        assert {*replies} == {daemon.post(body, idempotency_key=key).text}
        assert_problem(daemon.post(events(2, 9), idempotency_key=key), 422, "another body")
    assert served.posterior("rate").position == 7


def test_a_key_is_for_one_way_of_reading_a_body(daemon, served):
    create(served)
    body, headers = "won,shop\n1,a\n", {"content-type": "text/csv", "idempotency-key": "k"}
    first = daemon.post(body, "text/csv", idempotency_key="k").text
    assert daemon.post(body, "Text/CSV; charset=utf-8", idempotency_key="k").text == first
    for kind in ("text/tab-separated-values", "text/csv; charset=latin-1"):
        assert_problem(daemon.post(body, kind, idempotency_key="k"), 422, "another body, type or options")
    assert_problem(daemon.http.post("/streams/s/events?missing=1", content=body, headers=headers), 422, "options")
    assert served.posterior("rate").position == 1


def test_a_key_makes_the_other_writes_happen_once(daemon, served):
    def send(verb, path, key, **body):
        return daemon.http.request(verb, path, headers={"idempotency-key": key}, json=body)

    create(served, id="id")
    for key, request, body in [
        ("retract", ("POST", "/streams/s/retractions"), {"ids": ["0-0"]}),
        ("create", ("POST", "/models"), {"name": "new", "family": "beta", "formula": "won"}),
        ("drop", ("DELETE", "/models/line"), {}),
    ]:
        served.feed("s", events(1))
        with ThreadPoolExecutor(4) as threads:
            replies = [threads.submit(send, *request, key, **body) for _ in range(4)]
        create(served, id="id")  # What a late retry must leave alone
        served.feed("s", events(1))
        replies = [*(reply.result() for reply in replies), send(*request, key, **body)]
        assert len({(reply.raise_for_status().status_code, reply.text) for reply in replies}) == 1
        assert digests(served, "s") == expected_digests(events(1))
    assert_problem(send("DELETE", "/models/rate", "drop"), 422, "already used")
    assert_problem(send("DELETE", "/models/none", "spare"), 404, "no model")
    assert send("DELETE", "/models/rate", "spare").json()["models"] == ["rate"]


def test_a_parcel_is_checked_before_it_is_logged(daemon, served):
    create(served)
    stream_id, frame = daemon.http.get("/streams/s/readers").json()["stream"]["id"], pl.DataFrame

    def send(values, types, unread=None, conventions=None, rejects=(), **changes):
        columns = ArrowEvents.of(Events(1, frame(values), frame(unread), conventions or {})).model_dump(mode="json")
        body = {"stream_id": stream_id, "events": columns | changes, "types": types, "rejects": rejects, "claim": None}
        return daemon.http.post("/streams/s/parcels", json=body)

    sound = {"x": [1.0]}, {"x": "number"}
    for words, reply in [
        ("not of its type", send({"x": [float("nan")]}, {"x": "number"})),
        ("not of its type", send({"shop": [" a"]}, {"shop": "text"})),
        ("not those that its types name", send({"x": ["1"]}, {"x": "number"})),
        ("a row for each event", send(*sound, count=2)),
        ("names of their own", send(*sound, {"_position": [1]})),
        ("as a table", send(*sound, typed="QVJST1cx")),
        ("typed one of integers", send(*sound, decimals={"x": 2})),
        ("no time zone", send(*sound, conventions={"timezone": "Mars"})),
        ("conventions of a source", send(*sound, conventions={"format": "csv"})),
        ("cannot be stored", send(*sound, rejects=[["a", 2**63, "b", ""]])),
    ]:
        assert_problem(reply, 422, words)
    assert send(*sound).json()["position"] == 1


def test_files_pass_without_a_path_on_the_server(daemon, served):
    create(served)
    for path, kind, words in [
        ("/definitions", "application/toml", "The request is not valid TOML"),
        ("/streams", "application/vnd.apache.parquet", "The request is not a Parquet file"),
    ]:
        assert_problem(daemon.http.post(path, content="a.toml", headers={"content-type": kind}), 422, words)
        assert_problem(daemon.http.post(path, content="", headers={"content-type": "text/plain"}), 415, kind)
    assert_problem(daemon.http.post("/streams/s/export", json={"format": "/a.csv"}), 422, "not valid at format")
    assert_problem(daemon.http.post("/streams/s/replay", json={"from_file": "a"}), 422, "not valid at from_file")
    assert json.loads(daemon.http.post("/backup").headers["streamlearn-result"])["file"] == "backup.db"


def test_errors_are_problem_documents(daemon, served):
    create(served)
    http = daemon.http
    assert_problem(http.get("/models/lime/posterior"), 404, "did you mean 'line'")
    kinds = [http.get(path).json()["type"] for path in ("/models/line/posterior?at=1", "/nowhere")]
    assert kinds == ["urn:streamlearn:PositionError", "about:blank"]
    assert_problem(daemon.post({}, stream="none"), 404, "no stream 'none'")
    assert_problem(http.get("/nowhere"), 404, "no route GET /nowhere")
    assert_problem(http.put("/models"), 405, "no route PUT /models")
    assert_problem(http.get("/models/line/posterior?at=1"), 422, "past the end")
    assert_problem(http.get("/models/line/posterior?at=x"), 422, "not valid at at")
    assert_problem(http.post("/models/line/predict", json={"inputs": [{"xx": 1, "shop": "a"}]}), 422, "no field 'x'")
    assert_problem(http.post("/models/line/predict", json={"inputs": "/etc/passwd"}), 422, "not valid at inputs")
    assert_problem(
        http.post("/models/line/predict", json={"inputs": [], "output": "a.csv"}), 422, "not valid at output"
    )
    assert_problem(http.post("/models", json={"name": "line", "family": "beta", "formula": "x"}), 409, "already exists")
    assert_problem(http.post("/models", json={"name": "m", "family": "beta", "formula": "x y"}), 422, "formula")
    for route in ("predict", "posterior"):
        assert_problem(http.post(f"/models/line/{route}", json={"x": 1}), 422, "at x: there is no such option")
        broken = {"content": "{x: 1}", "headers": {"content-type": "application/json"}}
        assert_problem(http.post(f"/models/line/{route}", **broken), 422, "not valid JSON")
    assert_problem(http.post("/models/rate/choose", json={"among": [[1]]}), 422, "at among: a value of this type")
    half = {"content": '{"inputs": [{"x": "\\ud800"}]}', "headers": {"content-type": "application/json"}}
    assert_problem(http.post("/models/line/predict_at", **half), 422, "not valid JSON")
    assert_problem(http.post("/models/line/compare", **half), 422, "unicode")
    assert_problem(daemon.post([{"wrong": 1}] * 100), 422, "has no field")
    assert daemon.post('"/etc/passwd"').json()["rejected"] == 1


def test_no_part_of_a_request_is_ignored(daemon, served):
    create(served, id="id")
    served.feed("s", events(3))
    before = served.status()
    for verb, path, body, words in [
        ("DELETE", "/streams/s?id=0-0", None, "no query string"),
        ("DELETE", "/streams/s", {"positions": [1]}, "no body"),
        ("DELETE", "/models/rate?shop=shop1", None, "no query string"),
        ("POST", "/models/rate/predict?at=1", {}, "options go in its JSON body"),
        ("POST", "/models/rate/posterior?shop=shop1", {}, "options go in its JSON body"),
        ("GET", "/models/rate/posterior", {"at": 1}, "no body"),
        ("GET", "/streams/s?at=1", None, "no query string"),
        ("GET", "/streams/s/rejects?since=1d", None, "no such option"),
    ]:
        assert_problem(daemon.http.request(verb, path, json=body), 422, words)
    assert served.status() == before
    assert daemon.http.head("/healthz?probe=1").status_code == 200


def test_a_body_past_the_limit_is_refused_whole(daemon, served):
    create(served)
    line, zeros = lines(events(1)).encode(), pa.table({"won": pa.repeat(0, 2**22)})
    fits = line * (2**20 // len(line))
    packed = io.BytesIO()
    with pa.ipc.new_stream(packed, zeros.schema, options=pa.ipc.IpcWriteOptions(compression="zstd")) as writer:
        writer.write_table(zeros)
    for body, kind in [
        (fits + line, "application/x-ndjson"),
        (iter([fits, line]), "application/x-ndjson"),
        (gzip.compress(fits * 50), "application/x-ndjson"),
        (packed.getvalue(), "application/vnd.apache.arrow.stream"),
    ]:
        assert_problem(daemon.post(body, kind), 413, "STREAMLEARN_MAX_BODY_BYTES")
    assert daemon.post(fits, "application/x-ndjson").json()["position"] == 2**20 // len(line)


def test_a_web_page_can_neither_write_nor_read(daemon, served):
    create(served)
    assert_problem(daemon.post({}, origin="http://example.test"), 403, "other origins")
    assert_problem(daemon.post({}, origin="null"), 403, "other origins")
    assert_problem(daemon.http.get("/models", headers={"host": "example.test"}), 403, "Host")
    for kind in ("text/plain", "application/x-www-form-urlencoded", "multipart/form-data", ""):
        assert_problem(daemon.post({}, kind), 415, "Content-Type")
        for path in ("/models", "/models/rate/predict", "/streams/s/retractions"):
            assert_problem(daemon.http.post(path, content="{}", headers={"content-type": kind}), 415, "Content-Type")
    assert "access-control-allow-origin" not in daemon.http.options("/models").headers
    assert daemon.post(events(1), origin=daemon.url).json()["position"] == 1


def test_slow_and_vanished_clients_hold_up_nobody(daemon, served):
    create(served)
    body = lines(events(3)).encode()
    head = "POST /streams/s/events HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/x-ndjson\r\n"
    head += f"Content-Length: {len(body)}\r\n\r\n"
    with socket.create_connection(("127.0.0.1", daemon.port)) as slow:
        slow.sendall(head.encode() + body[:-1])
        assert daemon.post(events(1)).json()["position"] == 1
    assert daemon.post(events(1)).json()["position"] == 2


def test_small_commits_are_merged_in_the_background(daemon, served):
    create(served)
    for record in (records := events(80)):
        daemon.post(record)
    wait_until(lambda: served.status().streams[0].segments <= 32)
    assert {name: check.digest for name, check in served.replay("s").models.items()} == expected_digests(records)


@pytest.mark.parametrize("shared", ["sqlite"], indirect=True)
def test_the_schema_is_true(daemon, served):
    create(served, id="id")
    served.feed("s", events(30))
    schema = schemathesis.openapi.from_dict(daemon.http.get("/openapi.json").json())
    schemathesis.serializer.alias(["application/toml", "application/vnd.apache.parquet"], "application/octet-stream")
    wanted = [
        checks.not_a_server_error,
        openapi.status_code_conformance,
        openapi.content_type_conformance,
        openapi.response_schema_conformance,
    ]
    operations = [found.ok() for found in schema.get_all_operations()]
    for operation in sorted(operations, key=lambda operation: operation.method.upper() == "DELETE"):
        for name in MODELS if "{name}" in operation.path else [None]:
            known = {"name": name} if name else {"stream": "s"} if "{stream}" in operation.path else {}

            @settings(max_examples=12, phases=[Phase.generate])
            @given(operation.as_strategy(path_parameters=known))
            def check(case):
                case.call_and_validate(base_url=daemon.url, checks=wanted)

            check()
