"""Renaming models and streams."""

import pytest

import streamlearn
from streamlearn.errors import ConflictError, NotFoundError, SpecError
from tests.program import digests, sqlite_only, wait_until
from tests.server.daemon import Daemon, assert_problem
from tests.service.events import create, events, expected_digests, lines
from tests.service.test_publish import sql


def test_all_that_belongs_to_them_stays(db, location, tmp_path):
    create(db, id="id")
    (path := tmp_path / "a.jsonl").write_text(lines(records := events(100)))
    with streamlearn.open(location) as other:
        other.feed("s", path), other.publish("rate"), other.feed("s", records[0])
        db.rename("rate", "wins"), db.rename("s", "t", stream=True)
        for stale in lambda: other.posterior("rate"), lambda: other.feed("s", events(1, seed=1)[0]):
            with pytest.raises(NotFoundError):
                stale()
        assert (other.feed("t", path).read, other.feed("t", records[5]).duplicates) == (0, 1)
        assert list(digests(other, "t").items()) == list(
            zip(["wins", "line"], expected_digests(records).values(), strict=True)
        )
        assert sql(location, "SELECT DISTINCT model FROM posteriors") == [("wins",)]
        db.create("rate", "beta", "won", stream="s")
        assert (other.posterior("rate").position, other.feed("s", path).accepted) == (0, 100)


@sqlite_only
def test_mistakes_are_named(db, cli):
    create(db)
    db.create("cats", "beta", "won")
    for old, new, stream, error, words in [
        ("rate", "line", False, ConflictError, "already a model 'line'"),
        ("s", "cats", True, ConflictError, "already a stream 'cats'"),
        ("s", "t", False, NotFoundError, "add --stream"),
        ("rate", "t", True, NotFoundError, "is a model; its stream is 's'"),
        ("rte", "t", False, NotFoundError, "'rate'"),
        ("rate", ".hidden", False, SpecError, "cannot be a name"),
    ]:
        with pytest.raises(error, match=words):
            db.rename(old, new, stream=stream)
    done = cli.run("rename", "cats", "dogs")
    assert done.stdout == "Renamed the model cats to dogs.\n"
    assert "still called cats" in done.stderr


def test_a_daemon_follows_and_keeps_its_keys_and_a_client_can_change_things(db, cli):
    create(db)
    records, path = events(30), cli.folder / "a.jsonl"
    path.write_text(lines(records[:10]))
    with Daemon(cli, "--follow", f"s={path}") as daemon, streamlearn.open(daemon.url) as client:
        wait_until(lambda: db.posterior("rate").position == 10)
        first = daemon.post(records[10:20], idempotency_key="k").json()
        assert client.rename("s", "t", stream=True).kind == "stream"
        assert_problem(daemon.post(records[10:20], idempotency_key="k"), 404, "no stream 's'")
        assert daemon.post(records[10:20], stream="t", idempotency_key="k").json() == first | {"stream": "t"}
        db.create("other", "beta", "won", stream="s")
        with path.open("a") as file:
            file.write(lines(records[20:]))
        wait_until(lambda: db.posterior("rate").position == 30)
        assert (digests(db, "t"), db.posterior("other").position) == (expected_digests(records), 0)

        renaming = {"json": {"old": "rate", "new": "r"}, "headers": {"Idempotency-Key": "r"}}
        retries = [daemon.http.post("/renames", **renaming) for _ in range(2)]
        assert [reply.json()["new"] for reply in retries] == ["r", "r"]
        assert client.create("r", "poisson", "won", id="id", replace=True).replaced
        (cli.folder / "m.toml").write_text('[models.r]\nfamily = "gaussian"\nformula = "y"\n')
        with pytest.raises(ConflictError, match="add --replace"):
            client.apply(cli.folder / "m.toml")
        assert client.apply(cli.folder / "m.toml", replace=True).models[0].replaced
        assert (client.rename("r", "y").new, client.posterior("y").posteriors[0].n) == ("y", 30)
