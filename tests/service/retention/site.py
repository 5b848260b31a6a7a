"""A small shop's stream, and a plain reference for what its models should answer."""

import random
import subprocess
from base64 import b64decode
from collections import Counter
from pathlib import Path

import polars as pl
import pyarrow.parquet as pq

import streamlearn
from tests.postgres import programs

HORIZON = 10
MODELS = {
    "arms": {"family": "beta", "formula": "bought", "by": "arm"},
    "people": {"family": "beta", "formula": "bought", "by": "user"},
    "line": {"family": "regression", "formula": "spend ~ x + C(arm)"},
    "paid": {"family": "beta", "formula": "bought", "by": "arm", "unit": "user", "time": "t", "horizon": f"{HORIZON}s"},
}
EPOCH = 1_700_000_000


def create(db, names=MODELS, **options):
    for name in names:
        db.create(name, stream="s", **MODELS[name], **options)


def user(number):
    return f"person-{number:04}@example.com"


def events(first, count, seed=0):
    """Events a second apart, of users who come and go. `note` is read by no model."""
    draw = random.Random(f"{first} {seed}")
    found = []
    for number in range(first, first + count):
        who = max(number // 4 - draw.choice([0, 0, 1, 2, 7]), 0)
        figures = {"bought": draw.random() < 0.3, "x": draw.randrange(100) / 10, "spend": draw.randrange(900) / 100}
        named = {"id": f"event-{number}-of-{user(who)}", "user": user(who), "note": f"a note by {user(who)}"}
        found.append({**named, "t": EPOCH + number, "arm": "ab"[who % 2], **figures})
    return found


def digest_of(name, records):
    model = streamlearn.Model(**MODELS[name])
    if records:
        model.learn_many(records)
    return model.digest


class Reference:
    """The log as a list. An entry is an event, the position of a retraction's target, or None for an erased event."""

    def __init__(self):
        self.log, self.expired = [], 0
        self.unnamed = {}  # For each model, the expired positions that an erasure took out of its checkpoint

    def live(self, position, model=None):
        void = {entry for entry in self.log[:position] if isinstance(entry, int)} | self.unnamed.get(model, set())
        return {at: each for at, each in enumerate(self.log[:position], 1) if isinstance(each, dict) and at not in void}

    def units(self, position):
        """Give each user's start, arm and outcome, and the stream's newest time."""
        units = {}
        for event in self.live(position, "paid").values():
            start, arm, bought = units.get(event["user"], (event["t"], event["arm"], False))
            units[event["user"]] = start, arm, bought or (event["bought"] and event["t"] <= start + HORIZON)
        return units, max((event["t"] for event in self.live(position).values()), default=0)

    def counts(self, name, position):
        """Give each key's number of observations and of successes."""
        if name == "paid":
            units, clock = self.units(position)
            pairs = [(arm, bought) for start, arm, bought in units.values() if start + HORIZON <= clock]
        else:
            pairs = [(event[MODELS[name]["by"]], event["bought"]) for event in self.live(position, name).values()]
        successes = Counter(key for key, bought in pairs if bought)
        return {key: (n, successes[key]) for key, n in Counter(key for key, _ in pairs).items()}

    def erase(self, name):
        """Return how many events go."""
        own = {at for at, entry in enumerate(self.log, 1) if isinstance(entry, dict) and entry["user"] == name}
        units, clock = self.units(self.expired)
        is_closed = name in units and units[name][0] + HORIZON <= clock
        for model in ["people"] if is_closed else ["people", "paid"]:
            self.unnamed.setdefault(model, set()).update(at for at in own if at <= self.expired)
        gone = [at for at in own if at > self.expired]
        for at in gone:
            self.log[at - 1] = None
        return len(gone)

    def expire(self, position):
        """Return where the checkpoint then stands."""
        units, clock = self.units(len(self.log))
        pending = {(name, start) for name, (start, _, _) in units.items() if start + HORIZON > clock}
        live = self.live(len(self.log), "paid")
        position = min([position, *(at - 1 for at, event in live.items() if (event["user"], event["t"]) in pending)])
        while any(isinstance(entry, int) and entry <= position for entry in self.log[position:]):
            position -= 1
        self.expired = max(self.expired, position)
        return self.expired

    def check(self, db, position):
        for name in "arms", "people", "paid":
            found = {next(iter(each.key.values())): each for each in db.posterior(name, at=position).posteriors}
            counts = {key: (each.n, round(each.a - 1)) for key, each in found.items() if each.n}
            assert counts == self.counts(name, position), (name, position)
        line = streamlearn.Model(**MODELS["line"])
        if records := list(self.live(position).values()):
            line.learn_many(records)
        assert db.posterior("line", at=position).posteriors == line.posteriors()


def stored_bytes(location):
    """All that a search of a database can see: its files, or else a dump with its blobs decoded."""
    if "://" not in location:
        # Another process reads them, since closing one of those files would drop this one's locks.
        files = [str(path) for path in Path(location).parent.glob(f"{Path(location).name}*")]
        return subprocess.run(["cat", *files], capture_output=True, check=True).stdout
    dump = subprocess.run([Path(programs(), "pg_dump"), location], capture_output=True, check=True).stdout
    blobs = [bytes.fromhex(word[3:].decode()) for word in dump.split() if word.startswith(b"\\\\x")]
    return b"".join([dump, *blobs])


def decoded_bytes(db):
    """The text of all segments, since compression hides a value from a search of the bytes."""
    with db._context.store.read() as connection:
        rows = connection.exec_driver_sql("SELECT typed, unread FROM segments").all()
    frames = [pl.read_parquet(bytes(blob)) for row in rows for blob in row if blob[:4] == b"PAR1"]
    return "".join(frame.write_json() for frame in frames).encode()


def copies(db, folder):
    """The bytes of a new backup and of each kind of export, with Parquet's also decoded."""
    folder.mkdir()
    db.backup(folder / "copy.db")
    for name in "s.jsonl", "s.csv", "s.parquet":
        db.export("s", folder / name)
    attached = pq.read_metadata(folder / "s.parquet").metadata
    decoded = [b64decode(value) for key, value in attached.items() if key.count(b".") > 1]
    decoded.append(pl.read_parquet(folder / "s.parquet").write_json().encode())
    return b"".join([*(path.read_bytes() for path in folder.iterdir()), *decoded])
