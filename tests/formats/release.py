"""A program for streamlearn 0.1.0, which test_release.py runs under that version's own code.

It fills a database, exports it, and prints what it holds. After a line of input it tries every way to write, and prints
how each one ended.
"""

import json
import sys
from pathlib import Path
from threading import Event

import streamlearn
from streamlearn.errors import StreamlearnError
from streamlearn.families import FAMILIES
from streamlearn.store import decimals
from streamlearn.store.compact import compact
from tests.formats import sample

IDS = 5000


def fill(db):
    """Add what the stored sample lacks: merged segments, mistyped values, a field that changes type, and many ids."""
    sample.build(db, Path())
    db.create("late", "gaussian", "x", stream="shop")
    db.backfill("shop", "history.csv")
    for event in sample.events(300, 340):
        db.feed("shop", event)
    merge_all(db)
    db.feed("shop", [*sample.events(340, 400), {"shop": "north", "won": 1, "x": "unknown"}])
    db.feed("orders", [{"id": f"order {number}", "y": number, "z": number % 3} for number in range(IDS)])
    db.create("kinds", "categorical", "z", stream="orders")
    db.feed("orders", {"id": "last", "y": 1, "z": "other"})
    db.retract("orders", id="order 7")
    merge_all(db)  # Otherwise the daemon would, and a merge that the migration overtakes still notes how far it came.


def merge_all(db):
    for stream_id in (1, 2):
        while compact(db._context.store, stream_id):
            pass


def answers(db):
    ends = {stream.stream: stream.position for stream in db.status().streams}
    return [
        [model.model, at, db.posterior(model.model, at=at).model_dump(mode="json", exclude_unset=True)["posteriors"]]
        for model in db.models().models
        for at in [*sample.POSITIONS[model.stream], ends[model.stream] - 9, ends[model.stream]]
    ]


def outcome(write):
    try:
        write()
    except StreamlearnError as error:
        return str(error)
    return None


def post(daemon):
    from streamlearn.service.serving.intake import JSON, Submission  # Only the release has this module.

    [reply] = daemon.intake.commit("orders", [Submission(b'{"id": "i", "y": 7}', JSON, key="twice")])
    if isinstance(reply, Exception):
        raise reply


def try_to_write(db, daemon):
    Path("more.csv").write_text(sample.spreadsheet(500, 520), "utf-8")
    writes = {
        "feed": lambda: db.feed("orders", {"id": "new", "y": 1}),
        "feed a file": lambda: db.feed("shop", "more.csv"),
        "post": lambda: post(daemon),
        "backfill": lambda: db.backfill("shop", "more.csv"),
        "retract": lambda: db.retract("shop", 1),
        "create": lambda: db.create("new", "beta", "won"),
        "drop": lambda: db.drop("rate"),
        "drop a stream": lambda: db.drop("shop", stream=True),
        "publish": lambda: db.publish(again=True),
        "rebuild": lambda: db.replay("shop", rebuild=True),
        "import": lambda: db.replay(from_file="shop.parquet"),
        "merge": lambda: compact(db._context.store, 2),
        "open": lambda: streamlearn.open(sys.argv[1]),
    }
    return {name: outcome(write) for name, write in writes.items()}


if __name__ == "__main__":
    decimals.FEWEST_ROWS = 20
    with streamlearn.open(sys.argv[1]) as db:
        fill(db)
        for stream in sample.POSITIONS:
            db.export(stream, f"{stream}.parquet")
        digests = {model.model: model.digest for stream in db.status().streams for model in stream.models}
        held = {"code": streamlearn.__file__, "families": [*FAMILIES], "digests": digests, "answers": answers(db)}
        with (daemon := db.daemon()).running(Event()):
            print(json.dumps(held), flush=True)
            input()
            print(json.dumps(try_to_write(db, daemon)))
