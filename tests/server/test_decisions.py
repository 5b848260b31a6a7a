"""Logged decisions over HTTP."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest

import streamlearn
from streamlearn.errors import AccessError
from tests.client.proxy import Proxy
from tests.program import sqlite_only
from tests.server.daemon import Daemon, assert_problem
from tests.service.events import logged

BANDIT = {"by": "arm", "unit": "decision", "horizon": "10m"}
LOG = {"among": ["a", "b", "c"], "log": True}
LARGE = LOG | {"among": [f"arm{number}" for number in range(1000)]}


def choose(daemon, body=LOG, key=None):
    return daemon.http.post("/models/ads/choose", json=body, headers={"Idempotency-Key": key} if key else {})


@pytest.mark.parametrize("body", [LOG, LARGE, LOG | {"top": 2}], ids=["small", "large", "two"])
def test_a_retry_gets_the_same_decision(daemon, served, body):
    served.create("ads", "beta", "clicked", **BANDIT)
    answers = [choose(daemon, body, f"key{turn}").content for turn in range(10)]
    assert [choose(daemon, body, f"key{turn}").content for turn in range(10)] == answers
    assert served.status("ads").streams[0].position == 10 * body.get("top", 1)
    assert_problem(choose(daemon, body | {"seed": 1}, "key0"), 422, "already used")
    assert_problem(daemon.post({"decision": "d"}, stream="ads", Idempotency_Key="key0"), 422, "already used")


def test_requests_that_share_a_commit_get_their_own_answers(daemon, served, tmp_path):
    served.create("ads", "beta", "clicked", **BANDIT)

    def send(number):
        body = LOG | {"top": 9} if number % 10 == 9 else LOG
        return choose(daemon, body, f"key{number // 2}" if number % 10 < 6 else None)

    with ThreadPoolExecutor(16) as threads:
        responses = list(threads.map(send, range(200)))
    assert [response.status_code for response in responses] == ([200] * 9 + [422]) * 20
    choices = [response.json()["choices"][0] for response in responses if response.is_success]
    given = {(choice["decision"], choice["key"]["arm"], choice["propensity"]) for choice in choices}
    events = [(event["decision"], event["arm"], event["propensity"]) for event in logged(served, tmp_path, "ads")]
    assert (sorted(events), len(events)) == (sorted(given), 120)


def test_a_retry_after_a_restart_gets_the_same_decision(cli, db):
    db.create("ads", "beta", "clicked", **BANDIT)
    with Daemon(cli) as first:
        answer = choose(first, key="k").json()
        first.stop(9)
    with Daemon(cli) as second:
        assert choose(second, key="k").json() == answer
    assert db.status("ads").streams[0].position == 1


@sqlite_only
def test_the_read_only_token_can_choose_but_not_log(cli, db):
    db.create("ads", "beta", "clicked", **BANDIT)
    tokens = {"STREAMLEARN_TOKEN": "w" * 32, "STREAMLEARN_READ_TOKEN": "r" * 32}
    with Daemon(cli, env=os.environ | tokens) as daemon:
        with streamlearn.open(daemon.url, token="r" * 32) as reader:
            assert reader.choose("ads", among=["a"]).key == {"arm": "a"}
            for body in LOG, LARGE:
                with pytest.raises(AccessError, match="may only read"):
                    reader.choose("ads", **body)
        assert db.status("ads").streams[0].position == 0
        with streamlearn.open(daemon.url, token="w" * 32) as writer:
            assert writer.choose("ads", **LOG).choices[0].decision
        assert db.status("ads").streams[0].position == 1


def test_a_decision_knows_what_another_process_has_done(daemon, served):
    for turn in range(2):
        served.create("ads", "beta", "clicked", by="arm", unit="decision")
        for _ in range(20):  # By now the daemon answers on its event loop.
            choose(daemon)
        served.feed("ads", {"decision": "other", "arm": "d", "clicked": True})
        answer = choose(daemon, LOG | {"among": ["d"]}).json()
        assert (answer["position"], answer["choices"][0]["n"]) == (21, 1), turn
        served.drop("ads", stream=True)
    assert_problem(choose(daemon), 404, "no model")


@pytest.mark.parametrize("fault", ["lost", "cut"])
def test_the_client_logs_once_though_it_must_ask_twice(daemon, served, tmp_path, fault):
    served.create("ads", "beta", "clicked", **BANDIT)
    with Proxy(daemon.url) as proxy, streamlearn.open(proxy.url) as client:
        proxy.fail_first_tries(fault)
        given = [client.choose("ads", **LOG).choices[0].decision for _ in range(3)]
    assert proxy.paths.count("/models/ads/choose") == 6
    assert [event["decision"] for event in logged(served, tmp_path, "ads")] == given
