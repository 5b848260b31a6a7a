"""Clients that send too much, too slowly or nothing at all, and that take no answers."""

import json
import os
import resource
import select
import socket
from contextlib import ExitStack, suppress
from http.client import HTTPResponse

import pytest

import streamlearn
from tests.program import Program, wait_until
from tests.server.daemon import Daemon, assert_problem

BODY_BYTES = 2**20
HEALTH = b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n"


def post(path, length, kind="application/json"):
    return (
        f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Type: {kind}\r\nContent-Length: {length}\r\n\r\n".encode()
    )


def start(folder, settings, **process):
    with streamlearn.open(location := str(folder / "test.db")) as db:
        db.create("s", "beta", "won")
    variables = {f"STREAMLEARN_{name}": str(value) for name, value in settings.items()}
    return Daemon(Program(location, folder), env=os.environ | variables, **process)


@pytest.fixture(scope="module")
def patient(tmp_path_factory):
    """A daemon that closes no connection for its age during a test, and may open only 256 files."""

    def limit_files():
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))

    settings = dict.fromkeys(["HEADER_SECONDS", "BODY_SECONDS", "KEEP_ALIVE_SECONDS"], 600)
    settings["MAX_BODY_BYTES"] = BODY_BYTES
    with start(tmp_path_factory.mktemp("patient"), settings, preexec_fn=limit_files) as daemon:
        yield daemon


@pytest.fixture
def connect():
    with ExitStack() as sockets:

        def connect(daemon, data=b""):
            client = sockets.enter_context(socket.socket())
            client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2**16)
            client.settimeout(30)
            client.connect(("127.0.0.1", daemon.port))
            client.sendall(data)
            return client

        yield connect


def answer(client):
    with HTTPResponse(client) as response:
        response.begin()
        return response.status, json.loads(response.read())


def rest(client):
    """All that comes until the daemon ends the connection."""
    pieces = []
    with suppress(ConnectionResetError):
        while piece := client.recv(2**20):
            pieces.append(piece)
    return b"".join(pieces)


def is_readable(client):
    return bool(select.select([client], [], [], 0)[0])


@pytest.mark.parametrize(
    "head",
    [
        HEALTH[:-2] + b"Cookie: " + b"a" * 70_000 + b"\r\n\r\n",
        HEALTH[:-2] + b"Cookie: " + b"a" * 2**22,
        HEALTH[:-2] + b"A: b\r\n" * 20_000 + b"\r\n",
        b"GET /" + b"a" * 70_000,
    ],
    ids=["a header", "an endless header", "many headers", "a URL"],
)
def test_large_headers_are_refused(patient, connect, head):
    status, problem = answer(connect(patient, head))
    assert (status, "65,536 bytes" in problem["detail"]) == (431, True)


def test_headers_within_the_limit_pass_beside_any_body(patient, connect):
    body = b'{"won": 1}\n' * 20_000
    head = post("/streams/s/events", len(body), "application/x-ndjson")[:-2] + b"Cookie: " + b"a" * 65_000 + b"\r\n\r\n"
    client = connect(patient)
    for _ in range(3):
        client.sendall(head + body)
        assert answer(client)[1]["accepted"] == 20_000


def test_endless_trailers_end_the_connection(patient, connect):
    client = connect(patient, HEALTH[:-2] + b"Transfer-Encoding: chunked\r\n\r\n0\r\n")
    with suppress(ConnectionError):
        client.sendall(b"A: b\r\n" * 200_000)
    assert b"200 OK" not in rest(client)


def test_what_is_not_http_gets_a_problem_document(patient, connect):
    assert answer(connect(patient, b"hello\r\n\r\n"))[1]["status"] == 400


def test_a_long_pipeline_is_answered_in_part_and_closed(patient, connect):
    answers = rest(connect(patient, HEALTH * 1000))
    assert (answers.count(b"HTTP/1.1 "), answers.count(b"200 OK"), answers.count(b"connection: close")) == (33, 33, 1)


@pytest.mark.parametrize("sent", [b"", HEALTH[:20], HEALTH, post("/streams/s/events", 10)])
def test_silent_connections_give_way(patient, connect, sent):
    silent = [connect(patient, sent) for _ in range(300)]
    client = connect(patient, post("/streams/s/events", 10) + b'{"won": 1}')
    assert answer(client)[1]["accepted"] == 1
    assert sent == HEALTH or rest(silent[0]) == b""


def test_slow_connections_end_in_time(tmp_path, connect):
    settings = {"HEADER_SECONDS": 0.5, "BODY_SECONDS": 0.5, "KEEP_ALIVE_SECONDS": 600}
    with start(tmp_path, settings) as daemon:
        idle, silent, trickling = connect(daemon, HEALTH), connect(daemon), connect(daemon, HEALTH[:-2] + b"A: ")
        second = connect(daemon, HEALTH)
        assert answer(idle)[0] == answer(second)[0] == 200
        second.sendall(HEALTH[:20])
        bodies = [connect(daemon, post("/streams/s/events", 10) + begun) for begun in (b"", b"{")]
        with suppress(ConnectionError):
            wait_until(lambda: is_readable(trickling) or trickling.sendall(b"a"))
        assert [answer(client)[0] for client in (trickling, second, *bodies)] == [408] * 4
        assert rest(silent) == b""
        idle.sendall(HEALTH)
        assert answer(idle)[0] == 200


def test_the_keep_alive_time_is_a_setting(tmp_path, connect):
    with start(tmp_path, {"KEEP_ALIVE_SECONDS": 1, "HEADER_SECONDS": 600}) as daemon:
        assert rest(connect(daemon, HEALTH)).count(b"200 OK") == 1


def test_the_daemon_can_be_watched_while_all_its_threads_wait(patient, connect):
    body = b'{"positions": [1000000000]}'
    with streamlearn.open(patient.location) as db, db._context.store.write():
        waiting = [connect(patient, post("/streams/s/retractions", len(body)) + body) for _ in range(45)]
        wait_until(lambda: "streamlearn_requests_in_flight 46" in patient.http.get("/metrics").text)
        assert patient.http.get("/healthz").status_code == 200
        assert not any(map(is_readable, waiting))
    assert {answer(client)[0] for client in waiting} == {422}


def test_uploads_that_trickle_give_way(patient, connect):
    begun = post("/streams/s/events", BODY_BYTES) + b" " * (BODY_BYTES - 20_000)
    uploads = [connect(patient, begun) for _ in range(4)]

    def trickle():
        for upload in uploads:
            if not is_readable(upload):
                upload.sendall(b" ")

    def post_large():
        trickle()
        return patient.post([{"won": 1}] * 20_000)

    assert_problem(wait_until(lambda: (response := post_large()).is_error and response), 503, "large bodies")
    wait_until(lambda: post_large().is_success, 30)
    assert answer(wait_until(lambda: next(filter(is_readable, uploads), None)))[0] == 408


def test_answers_that_nobody_takes_give_way(patient, connect):
    body = json.dumps({"inputs": [{}] * 60_000}).encode()
    first, second = (connect(patient) for _ in range(2))
    for client in first, second:
        client.sendall(post("/models/s/predict", len(body)) + body)
        wait_until(lambda client=client: is_readable(client))

    def is_reset():
        try:
            first.sendall(b"\r\n")
        except ConnectionError:
            return True

    wait_until(is_reset, 30)
    assert len(answer(second)[1]["predictions"]) == 60_000
