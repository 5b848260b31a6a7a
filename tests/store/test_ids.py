"""With --id, an event counts once, however it comes and however often."""

import numpy as np
import pytest

import streamlearn
from streamlearn.errors import ConflictError
from tests.program import digests
from tests.service.events import create, events, expected_digests, lines


def test_repeats_are_dropped_within_a_batch_and_across_processes(db, location):
    create(db, id="id")
    records = events(30)
    first = db.feed("s", records[:20] + records[5:10])
    with streamlearn.open(location) as other:
        second = other.feed("s", [*records[10:], {"x": 1, "y": 1}])
    assert (first.read, first.accepted, first.duplicates, first.rejected, first.position) == (25, 20, 5, 0, 20)
    assert (second.read, second.accepted, second.duplicates, second.rejected, second.position) == (21, 10, 10, 1, 30)
    assert "id is missing" in db.rejects("s").rejects[0].reason
    assert digests(db) == expected_digests(records)


def test_an_id_is_text_that_keeps_every_digit(db, tmp_path):
    db.create("m", "beta", "won", id="id")
    ids = [7, "7", 7.0, "007", 2**64, 2**64 + 1, 'a"\\ö', "a.b", "$", "x" * 1024]
    assert db.feed("m", [{"id": id, "won": 1} for id in ids]).duplicates == 2
    (path := tmp_path / "again.csv").write_text(f'id,won\n7,1\n{2**64 + 1},1\n"a""\\ö",1\n8,1\n')
    assert db.feed("m", path).duplicates == 3


def test_a_rejected_record_does_not_take_its_id(db):
    db.create("m", "beta", "won", id="id")
    assert db.feed("m", [{"id": 1, "won": "maybe"}, {"id": 1, "won": 1}]).accepted == 1


def test_a_changed_file_is_read_anew(db, tmp_path):
    create(db, id="id")
    records, path = events(30), tmp_path / "latest.jsonl"
    for part in (records[:20], records[10:]):
        path.write_text(lines(part))
        db.feed("s", path)
    assert digests(db) == expected_digests(records)


def test_the_id_field_is_set_once(db):
    db.create("a", "beta", "won", stream="s")
    db.create("b", "beta", "won", stream="s", id="id")
    with pytest.raises(ConflictError, match="already has the id field 'id'"):
        db.create("c", "beta", "won", stream="s", id="other")


def test_a_dropped_stream_frees_its_ids(db):
    for _ in range(2):
        create(db, id="id")
        assert db.feed("s", events(3)).accepted == 3
        db.drop("s", stream=True)


@pytest.mark.parametrize("size", [40, 3000])
def test_awkward_ids_in_small_and_large_batches(db, size):
    db.create("m", "gaussian", "x", id="id")
    marks = ['"', "\\", "}", "é", "😀", "\x01", '{"i":', "\u2028x"]
    ids = [
        f"{marks[number % 8]}{number}{marks[number % 7]}"
        for number in np.random.default_rng(0).integers(size, size=size)
    ]
    firsts = list(dict.fromkeys(ids))
    for part in (ids[: size // 2], ids):
        db.feed("m", [{"id": name, "x": 1.0} for name in part])
    assert db.status().streams[0].position == len(firsts)
    assert db.retract("m", id=firsts[::2]).retracted == list(range(1, len(firsts) + 1, 2))
