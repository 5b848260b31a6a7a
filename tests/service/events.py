"""Seeded events, two models that read them, and the same models in memory to compare with."""

import json
import random

import streamlearn

MODELS = {
    "rate": {"family": "beta", "formula": "won", "by": "shop"},
    "line": {"family": "regression", "formula": "y ~ poly(x, 2) + C(shop)"},
}


def create(db, stream="s", **options):
    for name, model in MODELS.items():
        db.create(name, stream=stream, **model, **options)


def events(count, seed=0):
    draw = random.Random(seed)
    return [
        {
            "id": f"{seed}-{number}",
            "shop": f"shop{draw.randrange(5)}",
            "x": (x := round(draw.uniform(-3, 3), 6)),
            "y": round(x * x + draw.gauss(0, 1), 6),
            "won": int(draw.random() < 0.3),
        }
        for number in range(count)
    ]


def lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def in_memory(records):
    models = {name: streamlearn.Model(**model) for name, model in MODELS.items()}
    for model in models.values():
        model.learn_many(records)
    return models


def expected_digests(records):
    return {name: model.digest for name, model in in_memory(records).items()}


def logged(db, folder, stream="s"):
    """The live events, in the log's order."""
    db.export(stream, folder / "logged.jsonl")
    return [json.loads(line) for line in (folder / "logged.jsonl").read_text().splitlines()]
