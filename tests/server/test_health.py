"""What a daemon says of its sources and models, in `status` and to Prometheus."""

from prometheus_client.parser import text_string_to_metric_families

import streamlearn
from tests.program import sqlite_only, wait_until
from tests.server.daemon import Daemon


def samples(daemon, name):
    families = text_string_to_metric_families(daemon.http.get("/metrics").text)
    return [sample for family in families for sample in family.samples if sample.name == f"streamlearn_{name}"]


def values(daemon, name):
    return [sample.value for sample in samples(daemon, name)]


def test_refused_bodies_and_duplicates_are_seen_at_once_and_soon_from_elsewhere(daemon, served):
    served.create("s", "beta", "y", id="id")
    daemon.post({"id": 1, "y": 1})
    for _ in range(3):
        daemon.post({"id": 1, "y": 1})
    (source,) = daemon.http.get("/streams/s").json()["streams"][0]["sources"]
    assert (source["kind"], source["accepted"], source["duplicates"]) == ("http", 1, 3)
    assert source["warning"].startswith("The last 3 records from HTTP were all duplicates")

    assert daemon.post("id,why\n2,secret\n", "text/csv").status_code == 422
    assert daemon.post({"y": 1}, stream="nowhere").status_code == 404
    (error,) = samples(daemon, "source_error_timestamp_seconds")
    assert "has no field 'y'" in error.labels["error"]
    assert values(daemon, "source_warning") == values(daemon, "source_refusals_total") == [1]
    assert values(daemon, "source_records_total") == [1, 3, 0]

    wait_until(lambda: any("A request was refused" in note for note in served.status().notes))
    (source,) = served.status().streams[0].sources
    assert (source.accepted, source.duplicates, source.refused) == (1, 3, 1)


def test_a_model_that_skips_or_ignores_shows_in_every_interface(daemon, served):
    served.create("t", "beta", "y", where="not bot")
    served.feed("t", [{"y": 1}] * 50 + [{"y": 1, "bot": True}] * 2)
    wait_until(lambda: values(daemon, "model_ignored") == [2])
    assert values(daemon, "model_warning") == [0]
    for _ in range(5):
        daemon.post({"Y2": 1}, stream="t")
    wait_until(lambda: values(daemon, "model_skipped") == [5])
    assert values(daemon, "model_warning") == [1]
    with streamlearn.open(daemon.url) as remote:
        assert remote.skipped("t", limit=3) == served.skipped("t", limit=3)
        assert [event.position for event in remote.skipped("t", limit=3).events] == [55, 56, 57]


def test_huge_rejects_can_be_cut(daemon, served):
    served.create("u", "beta", "y")
    served.feed("u", {"y": 1})
    for _ in range(3):
        daemon.post('{"y": "' + "é" * 400_000, "application/x-ndjson", stream="u")
    reply = daemon.http.get("/streams/u/rejects?characters=10")
    assert [reject["record"] for reject in reply.json()["rejects"]] == ['{"y": "ééé…'] * 3
    assert len(reply.content) < 2000
    assert len(served.rejects("u").rejects[0].record) > 400_000


@sqlite_only
def test_the_command_line_shows_a_followed_file_that_cannot_be_read(cli, db, tmp_path):
    db.create("s", "beta", "y")
    with Daemon(cli, "--follow", f"s={tmp_path}/a.csv", "--follow", f"s={tmp_path}/typo.csv") as daemon:
        (tmp_path / "a.csv").write_bytes(b"y,caf\xe9\n1,1\n")
        wait_until(lambda: sum(bool(source.warning) for source in db.status().streams[0].sources) == 2)
        done = cli.run("status")
        assert values(daemon, "source_warning") == [1, 1]
    assert "is not UTF-8" in done.stderr
    assert f"No file matches {tmp_path}/typo.csv." in done.stderr
    assert done.stdout.count("  followed  none  ") == 2
