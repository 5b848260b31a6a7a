"""Windows and forgetting on a model's own time field, through the log."""

import random
from datetime import UTC, datetime, timedelta

import pytest

import streamlearn
from streamlearn.store import segments
from tests.program import digests

DAY = 86_400
START = 1_700_006_400  # Midnight on 15 November 2023, UTC


def days(count):
    return [
        {"t": START + day * DAY + hour * 3600, "won": (day + hour) % 3 == 0}
        for day in range(count)
        for hour in range(4)
    ]


def counts(db, **ask):
    [found] = db.posterior("m", **ask).posteriors
    return found.a - 1, found.b - 1


def expected(records, since=0, until=float("inf"), weight=lambda t: 1):
    inside = [record for record in records if since <= record["t"] < until]
    return tuple(sum(weight(r["t"]) for r in inside if r["won"] == won) for won in (True, False))


def test_a_window_is_half_open_whatever_the_order(db):
    db.create("m", "beta", "won", time="t")
    records = random.Random(0).sample(days(10), 40)
    for start in range(0, 40, 8):
        db.feed("m", records[start : start + 8])
    db.feed("m", {"won": True})
    inside = expected(records, START + 2 * DAY, START + 5 * DAY)
    until = datetime(2023, 11, 20, tzinfo=UTC)
    assert counts(db, since="2023-11-17", until="2023-11-20T01:00+01:00") == inside
    assert counts(db, since=START + 2 * DAY, until=str(START + 5 * DAY)) == inside
    assert counts(db, since="3d", until=until) == counts(db, since=timedelta(days=3), until=until) == inside
    assert counts(db, since="2023-11-17", until=until, at=16) == expected(
        records[:16], START + 2 * DAY, START + 5 * DAY
    )


def test_a_duration_counts_back_from_the_newest_live_event(db):
    db.create("m", "beta", "won", time="t")
    db.feed("m", [*(records := days(10)), {"t": START + 100 * DAY, "won": True}])
    assert counts(db, since="2d") == (1, 0)
    db.retract("m", 41)
    assert counts(db, since="2d") == expected(records[-8:])
    assert counts(db, since="2d", at=20) == expected(records[12:20])


def test_a_window_passes_over_the_segments_outside_it(db, monkeypatch):
    db.create("m", "beta", "won", time="t")
    records = days(5)
    for start in range(0, 20, 4):
        db.feed("m", records[start : start + 4])
    read, spans = segments.read, []
    monkeypatch.setattr(segments, "read", lambda c, s, *span: spans.append(span[:2]) or read(c, s, *span))
    assert counts(db, since="2023-11-16", until="2023-11-18") == expected(records[4:12])
    assert spans == [(4, 12)]


def test_a_later_model_windows_on_a_field_that_was_unread(db):
    db.create("first", "beta", "won", stream="s")
    records = days(5)
    db.feed("s", [record | {"t": datetime.fromtimestamp(record["t"], UTC).isoformat()} for record in records])
    db.create("m", "beta", "won", time="t", stream="s")
    assert counts(db, since="2023-11-18") == expected(records[12:])


def test_forgetting_ends_at_until_and_survives_retraction_and_export(db, tmp_path):
    db.create("m", "beta", "won", time="t", half_life="1d")
    records, now = days(6), START + 9 * DAY
    tomorrow = {"t": datetime.now(UTC) + timedelta(days=2), "won": True}
    fed = db.feed("m", [*records, tomorrow])
    assert (fed.skipped, fed.exit_status) == ({"m": 1}, 3)
    db.retract("m", 24)
    live, memory = records[:23], streamlearn.Model("beta", "won", time="t", half_life="1d")
    assert counts(db, until=now) == pytest.approx(expected(live, weight=lambda t: 2 ** ((t - now) / DAY)), rel=1e-13)
    last = live[-1]["t"]
    assert counts(db, since="1d") == pytest.approx(
        expected(live, last - DAY + 1, weight=lambda t: 2 ** ((t - last) / DAY))
    )
    memory.learn_many(live)
    db.export("m", tmp_path / "m.parquet")
    with streamlearn.open(tmp_path / "copy.db") as copy:
        copy.replay(from_file=tmp_path / "m.parquet")
        assert digests(copy) == digests(db) == {"m": memory.digest}
