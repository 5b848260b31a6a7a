"""--csv, read back by Python's own csv module."""

import csv
import io
import json

import pytest

from streamlearn.cli.present import as_csv
from tests.program import sqlite_only
from tests.service.events import create, events, lines

pytestmark = sqlite_only


def parsed(result):
    return list(csv.DictReader(io.StringIO(result.stdout_bytes.decode(), newline="")))


def test_numbers_keep_every_digit(db, call):
    create(db)
    db.feed("s", events(50))
    [entry] = json.loads(call("posterior", "line", "--json").stdout)["posteriors"]
    found = [
        (row["term"], float(row["mean"]), [float(row["interval_low"]), float(row["interval_high"])])
        for row in parsed(call("posterior", "line", "--csv"))
    ]
    assert found == list(zip(entry["terms"], entry["mean"], entry["interval"], strict=True))


def test_text_stays_text_in_a_spreadsheet(db, call):
    keys = {"=1+1": "'=1+1", "@x": "'@x", "-5": "-5", 'a,"b"\nc': 'a,"b"\nc', "\x1b[2Jé": "\x1b[2Jé"}
    db.create("m", "categorical", "colour", by="=f")
    db.feed("m", [{"=f": key, "colour": "+red"} for key in keys])
    found = parsed(call("posterior", "m", "--csv"))
    assert {(row["'=f"], row["term"]) for row in found} == {(key, "'+red") for key in keys.values()}
    assert b"\\x1b[2J" in as_csv(db.posterior("m"), terminal=True)


def test_every_table_has_its_csv(db, call, tmp_path):
    create(db)
    (tmp_path / "a.jsonl").write_text(lines(events(80)) + "junk\n")
    for words, status, height, column in [
        ("create other beta won --stream s", 0, 1, "formula"),
        ("feed s a.jsonl --dry-run", 3, 5, "shop"),
        ("feed s a.jsonl", 3, 1, "skipped[rate]"),
        ("posterior rate", 0, 5, "interval_high"),
        ("posterior line --matrix", 0, 8, "covariance[x^2]"),
        ("predict line --input a.jsonl", 3, 81, "mean_interval_low"),
        ("compare rate --against shop=shop1", 0, 5, "lift_interval_low"),
        ("choose rate --top 2", 0, 2, "propensity"),
        ("evaluate rate", 0, 4, "brier"),
        ("select line", 0, 3, "order"),
        ("publish", 0, 3, "written"),
        ("status", 0, 3, "digest"),
        ("rejects s", 0, 1, "arrival"),
        ("replay s", 0, 3, "matches"),
        ("retract s 1 2", 0, 1, "retracted"),
        ("drop other", 0, 1, "models"),
    ]:
        found = parsed(call(*words.split(), "--csv", status=status))
        assert (len(found), column in found[0]) == (height, True), words


def test_no_rows_leave_a_heading_and_notes_go_elsewhere(db, call):
    create(db)
    result = call("posterior", "rate", "--csv")
    assert (result.stdout, result.stderr) == ("model,position,n,notes\n", "Note: No key that matches has events.\n")


@pytest.mark.parametrize("words", ["create m beta won", "status"])
def test_csv_and_json_together_do_nothing(call, tmp_path, words):
    assert "not both" in call(*words.split(), "--csv", "--json", status=2).stderr
    assert not list(tmp_path.iterdir())


def test_a_seed_of_any_size_keeps_its_digits(db, call):
    create(db)
    db.feed("s", events(5))
    assert parsed(call("choose", "rate", "--seed", str(2**63), "--csv"))[0]["seed"] == str(2**63)
