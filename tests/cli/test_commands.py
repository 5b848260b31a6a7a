"""The command line, as a user meets it."""

import fcntl
import json
import os
import pty
import signal
import subprocess
import sys
import termios
import time

import pytest

from streamlearn.cli.main import cli as commands
from streamlearn.service.database import Database
from tests.program import digests, sqlite_only, wait_until
from tests.service.events import create, events, expected_digests, lines

pytestmark = sqlite_only


def test_every_command_has_an_example_json_and_a_method(call):
    for name in commands.commands:
        text = call(name, "--help").stdout
        assert f"streamlearn {name}" in text.partition("Example:")[2] or f" {name} " in text.partition("Example:")[2]
        assert name == "serve" or ("--json" in text and "--csv" in text and hasattr(Database, name))


def test_help_imports_nothing_heavy(cli):
    script = "import sys, streamlearn.cli.main; print({'numpy', 'polars', 'pydantic', 'sqlalchemy'} & {*sys.modules})"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "set()\n"


def test_a_whole_session(call, tmp_path):
    (tmp_path / "models.toml").write_text(
        '[models.rate]\nfamily = "beta"\nformula = "won"\nby = "shop"\nstream = "s"\n'
        '[models.line]\nfamily = "regression"\nformula = "y ~ x"\nstream = "s"\nprior = "alpha=1,beta=4"\n'
    )
    (tmp_path / "a.csv").write_text("shop,won,x,y\na,1,1,2\na,1,2,4\nb,0,3,NA\nb,,\x1b[2J,1\n")
    (tmp_path / "points.csv").write_text("x,other\n1,a\n,b\n0,c\n")
    assert call("apply", "models.toml").stdout.count("Created") == 2
    assert (
        "Unchanged" in call("create", "line", "regression", "y~x", "--stream", "s", "--prior", "beta=4,alpha=1").stdout
    )

    fed = call("feed", "s", "a.csv", status=3)
    assert fed.stdout.splitlines()[2].split() == ["s", "4", "3", "0", "1", "3", "1"]
    assert fed.stderr == "Note: Rejected 1 record: x is not a number.\nNote: line skipped 1 event: y is missing.\n"
    assert "b,,\\x1b[2J,1" in call("rejects", "s").stdout

    assert call("posterior", "rate", "shop=a").stdout.splitlines()[4].split()[:5] == ["a", "2", "3", "1", "75.0%"]
    assert json.loads(call("posterior", "rate", "--top", 1, "--json").stdout)["posteriors"][0]["key"] == {"shop": "a"}
    # S⁻¹ = I + 4·[[2, 3], [3, 5]], and so m = S·4·(6, 10) = (24, 72) / 45.
    table = call("posterior", "line", "--matrix").stdout
    assert [line.split() for line in table.partition("S⁻¹")[2].splitlines()[2:4]] == [
        ["1", "9", "12"],
        ["x", "12", "21"],
    ]
    [prediction] = json.loads(call("predict", "line", "x=10", "--json").stdout)["predictions"]
    assert prediction["mean"] == pytest.approx(744 / 45, rel=1e-15)
    assert "log_density" not in prediction
    assert "log_density" in call("predict", "line", "x=10", "y=16").stdout
    call("predict", "line", "--input", "points.csv", "--output", "out.jsonl")
    means = [json.loads(line)["mean"] for line in (tmp_path / "out.jsonl").read_text().splitlines()]
    assert means == [pytest.approx(96 / 45), None, pytest.approx(24 / 45)]

    assert "Retracted 1 event" in call("retract", "s", 3).stdout
    assert "Wrote 2 events" in call("export", "s", "s.csv").stdout
    assert "Wrote 3 events" in call("export", "s", "s.parquet").stdout
    assert "regression y ~ x; prior alpha=1,beta=4" in call("status").stdout
    assert "bytes to copy.db" in call("backup", "copy.db").stdout
    before = call("replay", "s", "--json").stdout
    assert "Dropped the model rate" in call("drop", "rate").stdout
    call("drop", "s", "--stream", input="n\n", status=1)
    assert "Dropped the stream s, the model line" in call("drop", "s", "--stream", input="y\n").stdout
    after = call("replay", "--from", "s.parquet", "--json").stdout
    assert json.loads(after)["models"]["rate"]["digest"] == json.loads(before)["models"]["rate"]["digest"]


def test_decisions_previews_and_every_family_have_tables(db, call, tmp_path):
    create(db)
    for family, formula in [("gaussian", "x + y"), ("poisson", "won"), ("categorical", "shop")]:
        call("create", family, family, formula, "--stream", "s", "--half-life", 20)
    (tmp_path / "a.jsonl").write_text(lines(events(80)) + "junk\n")
    assert "Of 81 records, 80 would be accepted" in call("feed", "s", "a.jsonl", "--dry-run", status=3).stdout
    call("feed", "s", "a.jsonl", status=3)
    for words, heading in [
        ("posterior gaussian", "covariance"),
        ("predict gaussian x=1", "interval"),
        ("posterior poisson", "interval"),
        ("predict categorical", "shop4"),
        ("compare rate --against shop=shop1", "p_best"),
        ("choose rate --among shop1,shop2 --seed 1", "propensity"),
        ("evaluate line", "coverage"),
        ("select line", "log_evidence"),
    ]:
        assert heading in call(*words.split()).stdout
    chosen = json.loads(call("choose", "rate", "--among", "shop=new,newer", "--top", 2, "--json").stdout)
    assert {choice["key"]["shop"] for choice in chosen["choices"]} == {"new", "newer"}
    call("predict", "categorical", "--input", "a.jsonl", "--output", "out.csv", status=3)
    assert "mean[shop4]" in (tmp_path / "out.csv").read_text()


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        ("posterior lime", 1, "There is no model 'lime' (did you mean 'line'?)"),
        ("posterior line --at 4", 1, "past the end"),
        ("posterior line --level 95", 1, "between 0 and 1"),
        ("posterior line --prior a=1", 1, "prior"),
        ("posterior rate shp=a", 1, "did you mean 'shop'"),
        ("posterior rate shop", 2, "has no '='"),
        ("predict line shop=a", 1, "x is missing"),
        ("predict line shop=a x=1 z=1", 1, "'z' is not a field"),
        ("predict line --output a.csv", 2, "goes with --input"),
        ("feed line a.csv", 1, "No such file"),
        ("feed s .", 1, "Is a directory"),
        ("status line", 1, "'line' is a model; its stream is 's'"),
        ("create line beta won", 1, "already exists with another definition"),
        ("create m bayes won", 1, "no family 'bayes'"),
        ("create a/b beta won", 1, "cannot be a name"),
        ("export s a.xlsx", 1, "end its name in"),
        ("export s nowhere/a.csv", 1, "No such file"),
        ("replay", 2, "Give STREAM"),
        ("replay --from other.bin", 1, "not a Parquet file"),
        ("apply other.bin", 1, "not valid TOML"),
    ],
)
def test_a_mistake_gets_one_sentence(db, call, tmp_path, words, status, message):
    (tmp_path / "other.bin").write_bytes(bytes(range(256)))
    create(db)
    db.feed("s", events(3))
    result = call(*words.split(), status=status)
    assert message in result.stderr
    assert result.stdout == ""
    assert status == 2 or result.stderr.count("\n") == 1


@pytest.mark.parametrize(
    "words", ["status", "posterior m", "feed m -", "create m beta y~x", "apply no.toml", "replay --from no"]
)
def test_only_a_sound_definition_makes_a_database(call, tmp_path, words):
    call(*words.split(), status=1)
    assert not list(tmp_path.iterdir())


def test_apply_defines_all_or_none(db, call, tmp_path):
    create(db)
    (tmp_path / "m.toml").write_text(
        "".join(f'[models.{name}]\nfamily="beta"\nformula="z"\n' for name in ("new", "line"))
    )
    call("apply", "m.toml", status=1)
    assert [model.model for model in db.models().models] == ["line", "rate"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_slow_pipe_is_committed_as_it_comes_and_a_signal_ends_it(db, cli, number):
    create(db)
    records = events(5)
    with cli.start("feed", "s", "-", "--json", text=True) as feeder:
        for position, record in enumerate(records, start=1):
            print(json.dumps(record), file=feeder.stdin, flush=True)
            wait_until(lambda position=position: db.posterior("rate").position == position)
        print('{"x": 1.2', end="", file=feeder.stdin, flush=True)
        wait_until(lambda: fcntl.ioctl(feeder.stdin, termios.FIONREAD, b"    ") == bytes(4))
        feeder.send_signal(number)
        assert feeder.wait(60) == 3
        assert json.load(feeder.stdout).items() >= {"read": 6, "accepted": 5, "rejected": 1}.items()
    assert db.rejects("s").rejects[0].record == '{"x": 1.2'
    assert digests(db) == expected_digests(records)


def test_long_work_shows_progress_on_a_terminal(db, cli):
    create(db)
    screen, terminal = pty.openpty()
    os.set_blocking(screen, False)
    with cli.start("feed", "s", "-", stderr=terminal, text=True, env=os.environ | {"TERM": "xterm"}) as feeder:

        def shows_progress():
            print(lines(events(1)), end="", file=feeder.stdin, flush=True)
            time.sleep(0.1)
            try:
                return b"standard input: " in os.read(screen, 2**16)
            except BlockingIOError:
                return False

        assert wait_until(shows_progress)
        assert "accepted" in feeder.communicate()[0]
    os.close(screen)
    os.close(terminal)
