"""A small database with every family and every kind of entry, as a released format keeps it.

`python -m tests.formats.sample FOLDER` builds one there, and stores it beside this file under the current format's
number. A stored sample never changes.
"""

import gzip
import json
import sys
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path
from random import Random

import streamlearn
from streamlearn.service.serving.events import JSON, PostedEvents
from streamlearn.store import decimals
from streamlearn.store.tables import REVISION
from tests.kafka import Cluster

MODELS = {
    "rate": {"family": "beta", "formula": "won", "by": ["shop", "size"]},
    "pooled": {"family": "beta", "formula": "calls", "trials": "hours", "by": "shop", "prior": "pooled"},
    "line": {"family": "regression", "formula": "y ~ x", "prior": "flat"},
    "curve": {
        "family": "regression",
        "formula": "log(y) ~ poly(x, 2) + C(shop) + x:C(shop) + fourier(t, 1d, 1)",
        "weight": "hours",
    },
    "recent": {"family": "regression", "formula": "y ~ x", "by": "shop", "time": "t", "half_life": "1d"},
    "level": {"family": "gaussian", "formula": "y", "prior": "alpha=1,a=2,b=3"},
    "joint": {"family": "gaussian", "formula": "x + y"},
    "calls": {"family": "poisson", "formula": "calls", "exposure": "hours"},
    "shares": {"family": "categorical", "formula": "shop"},
}
BY_USER = {"by": "page", "unit": "user", "time": "t", "horizon": "9m"}
VISIT_MODELS = {
    "buyers": {"family": "beta", "formula": "bought", "let": {"bought": "any(price > 0)"}, **BY_USER},
    "revenue": {"family": "amount", "formula": "spent", "let": {"spent": "sum(price)"}, **BY_USER},
    "chance": {"family": "logistic", "formula": "paid ~ x + C(page)", "let": {"paid": "price > 0"}},
    "clicks": {"family": "negbin", "formula": "clicks ~ x", "where": "page == 'new'"},
}
# Format 1 has the first two streams only.
POSITIONS = {
    "shop": [0, 30, 41, 52, 54, 65],
    "orders": [6, 8],
    "visits": [100, 200, 304],
    "banners": [9, 10],
    "undone": [1, 2, 7],
}
CHECKPOINT, ERASED_USER = 100, "user-50@example.com"
RETRACTED = [3, 45]
REJECTED = {1: "a;1;1;broken;1;1;1;;", 2: "a;1;1;1;1;1;1;;;one too many"}  # By format
FILE = "shop;size;won;x;y;calls;hours;t;note\n"


def events(start, stop):
    """The same on every machine: only `random()` is promised to stay as it is."""
    for number in range(start, stop):
        draw = Random(number).random
        x, hours = round(4 * draw(), 3), 3 + int(5 * draw())
        yield {
            "shop": ["north", "south", "café"][int(3 * draw())],
            "size": 1 + number % 2,
            "won": int(draw() < 0.4),
            "x": x,
            "y": round(2 + x + draw(), 3),
            "calls": int(hours * draw()),
            "hours": hours,
            "t": (datetime(2024, 3, 1, tzinfo=UTC) + timedelta(minutes=47 * number)).isoformat(),
            "note": f"{number} é",
        }


def spreadsheet(start, stop):
    """With semicolons and decimal commas."""
    return FILE + "".join(";".join(map(str, event.values())).replace(".", ",") + "\n" for event in events(start, stop))


def visits(start, stop):
    """Each user makes three in a row, a minute apart."""
    for number in range(start, stop):
        draw, user = Random(number).random, number // 3
        yield {
            "id": f"visit {number}",
            "user": f"user-{user}@example.com",
            "page": ["old", "new"][user % 2],
            "t": (datetime(2024, 3, 1, tzinfo=UTC) + timedelta(minutes=number)).isoformat(),
            "x": round(draw(), 2),
            "clicks": int(6 * draw()),
            "price": round(50 * draw(), 2) if draw() < 0.2 else 0,
        }


def build(db, folder):
    build_shop_and_orders(db, folder)
    build_visits(db)
    build_banners(db)
    build_undone(db, folder)
    db.publish()


def build_shop_and_orders(db, folder):
    for name, model in MODELS.items():
        db.create(name, stream="shop", **model)
    (fed := folder / "fed.csv").write_text(spreadsheet(0, 40) + REJECTED[int(REVISION)] + "\n", "utf-8")
    (history := folder / "history.csv").write_text(spreadsheet(40, 140), "utf-8")
    db.feed("shop", fed)
    db.backfill("shop", history)
    db.feed("shop", events(140, 151))
    db.retract("shop", *RETRACTED)
    with Cluster(partitions=1) as cluster:
        cluster.send(events(151, 161))
        db.feed("shop", cluster.url)
    db.feed("shop", {"shop": "north", "won": 0.5, "x": "unknown"})

    db.create("fading", "gaussian", "y", stream="orders", id="id", half_life=4)
    db.feed("orders", [{"id": name, "y": y} for y, name in enumerate("abcdefa")])
    db.retract("orders", id="b")
    db.daemon().writer.commit("orders", [PostedEvents(b'{"id": "h", "y": 7}', JSON, key="once")])


def build_visits(db):
    """This stream has units, ids in a run and in rows, an erasure, a checkpoint and a compressed segment."""
    for name, model in VISIT_MODELS.items():
        db.create(name, stream="visits", id="id", **model)
    db.feed("visits", visits(0, 300))
    db.erase("visits", {"user": ERASED_USER})
    db.expire("visits", at=CHECKPOINT)
    db.compact("visits")
    db.feed("visits", visits(300, 303))
    db.retract("visits", 303)


def build_banners(db):
    """Of six logged decisions, three are rewarded. A seventh is pending."""
    db.create("banners", "beta", "clicked", by="banner", unit="decision", horizon="2s")
    choices = [db.choose("banners", among=["red", "blue"], seed=seed, log=True).choices[0] for seed in range(6)]
    db.feed("banners", [{"decision": choice.decision, "clicked": True} for choice in choices[:3]])
    time.sleep(2.1)
    db.choose("banners", among=["red", "blue"], seed=6, log=True)


def build_undone(db, folder):
    """This stream starts with a backfill, which is retracted."""
    db.create("undone", "poisson", "calls")
    db.backfill("undone", folder / "history.csv")
    db.retract("undone", 1)
    db.feed("undone", events(0, 5))


def answers(db):
    return {
        f"{model.model} at {at}": db.posterior(model.model, at=at).model_dump(mode="json", exclude_unset=True)[
            "posteriors"
        ]
        for model in db.models().models
        for at in POSITIONS[model.stream]
    }


if __name__ == "__main__":
    folder, target = Path(sys.argv[1]), Path(__file__).with_name(str(int(REVISION)))
    target.mkdir()
    decimals.FEWEST_ROWS = 20  # So that even this log holds numbers as integers
    with streamlearn.open(folder / "sample.db") as db:
        build(db, folder)
        for stream in POSITIONS:
            db.export(stream, target / f"{stream}.parquet")
        digests = {model.model: model.digest for stream in db.status().streams for model in stream.models}
        lines = (
            f"{json.dumps(name)}: {json.dumps(value)}" for name, value in ({"digests": digests} | answers(db)).items()
        )
        (target / "answers.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
        db.backup(folder / "copy.db")
    (target / "sample.db.gz").write_bytes(gzip.compress((folder / "copy.db").read_bytes(), mtime=0))
