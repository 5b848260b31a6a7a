"""Whatever is done to followed files, each line counts once, or `status` says why its file is stopped."""

import gzip
import json
import os
import shutil
from collections import Counter
from itertools import count
from pathlib import Path

from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule, run_state_machine_as_test

import streamlearn
from tests.following import Stepped, hurry
from tests.service.events import logged

EXAMPLES = int(os.getenv("STREAMLEARN_TEST_EXAMPLES", "30"))
NAMES = ["app.log", "app.1.log", "app-2027-01-01.log", "a b[1].log", os.fsdecode(b"caf\xe9.log")]
PATTERNS = [["**"], ["*.log", "old/*"]]
STYLES = ["rename", "copytruncate", "copytruncate without append", "date", "olddir"]
EDITS = {
    "drop the last line": lambda rows: rows[:-1],
    "drop the first line": lambda rows: rows[1:],
    "drop a middle line": lambda rows: rows[: len(rows) // 2] + rows[len(rows) // 2 + 1 :],
    "keep the last lines": lambda rows: rows[-3:],
    "reverse": lambda rows: rows[::-1],
    "change nothing": lambda rows: rows,
}

picks = st.integers(0, 20)


def content(path):
    data = path.read_bytes()
    return (gzip.decompress(data) if path.suffix == ".gz" else data).lstrip(b"\0")


class Logs(RuleBasedStateMachine):
    """Every line has a number of its own, so the files themselves say what the stream must hold."""

    def __init__(self, db, folder, monkeypatch):
        super().__init__()
        self.db, self.folder, self.monkeypatch = db, folder, monkeypatch
        self.numbers, self.serials, self.clock = count(), count(1), count(2 * 10**18, 10**6)
        self.follower, self.may_stop, self.halves, self.alike = None, False, {}, set()
        (folder / "old").mkdir(parents=True)
        db.create("s", "beta", "won")

    def files(self, plain=False):
        found = sorted(path for path in self.folder.rglob("*") if path.is_file() and not path.is_symlink())
        return [path for path in found if not plain or path.suffix != ".gz"]

    def pick(self, number, plain=False):
        files = self.files(plain) or [self.folder / NAMES[0]]
        path = files[number % len(files)]
        if not path.exists():
            self.write(path, b"")
        return path

    def write(self, path, data, mode="ab"):
        """The file system's own clock is too coarse for steps that follow each other this fast."""
        with path.open(mode) as file:
            file.write(data)
        os.utime(path, ns=(now := next(self.clock), now))

    def end_line(self, path):
        self.write(path, self.halves.pop(path, b""))

    def add_lines(self, path, lines):
        self.end_line(path)
        numbers = (next(self.numbers) for _ in range(lines))
        self.write(path, b"".join(b'{"n": %d, "won": %d}\n' % (n, n % 2) for n in numbers))
        self.may_stop |= lines < 3  # So few lines may be alike by chance.

    @initialize(patterns=st.sampled_from(PATTERNS))
    def first_start(self, patterns):
        self.patterns = [self.folder / pattern for pattern in patterns]
        self.look()

    @rule(name=st.sampled_from(NAMES), lines=st.sampled_from([1, 3, 3, 10, 400]), half=st.booleans())
    def append(self, name, lines, half):
        self.add_lines(path := self.folder / name, lines)
        if half:
            self.write(path, b'{"n": %d' % next(self.numbers))
            self.halves[path] = b', "won": 1}\n'

    @rule(number=picks, lines=st.sampled_from([3, 100]))
    def append_to_any(self, number, lines):
        self.add_lines(self.pick(number, plain=True), lines)

    @rule(name=st.sampled_from(NAMES), style=st.sampled_from(STYLES), compress=st.booleans())
    def rotate(self, name, style, compress):
        self.end_line(path := self.folder / name)
        if style == "date":
            target = path.with_name(f"{path.stem}-2027-01-02-{next(self.serials) + 7}.log")
        else:
            target = self.make_room(self.folder / "old" / name if style == "olddir" else path)
        if style.startswith("copytruncate"):
            self.write(target, data := path.read_bytes())
            self.write(path, b"" if style == "copytruncate" else bytes(len(data)), "wb")
        else:
            path.rename(target)
            self.write(path, b"")
        if compress:
            self.write(Path(f"{target}.gz"), gzip.compress(target.read_bytes()))
            target.unlink()

    def make_room(self, path):
        for number in range(30, 0, -1):
            for suffix in ("", ".gz"):
                if (old := Path(f"{path}.{number}{suffix}")).exists():
                    old.rename(f"{path}.{number + 1}{suffix}")
        return Path(f"{path}.1")

    @rule(number=picks, name=st.sampled_from(["a-copy.log", "z-copy.log"]))
    def copy(self, number, name):
        self.end_line(path := self.pick(number))
        self.may_stop |= (self.folder / name).exists()  # It may have been the last to hold what another is a part of.
        self.write(self.folder / name, content(path), "wb")
        self.note_if_tiny(content(path))

    def note_if_tiny(self, data):
        """Files that share one or two lines and then go on differently are taken to be alike by chance."""
        if len(rows := data.splitlines()) < 3:
            self.alike.update(json.loads(row)["n"] for row in rows)

    @rule(number=picks)
    def link(self, number):
        (self.folder / f"link-{next(self.serials)}.log").symlink_to(self.pick(number, plain=True))

    @rule(number=picks)
    def rename(self, number):
        self.end_line(path := self.pick(number, plain=True))
        path.rename(self.folder / f"moved-{next(self.serials)}.log")

    @rule(number=picks)
    def delete(self, number):
        self.halves.pop(path := self.pick(number), None)
        path.unlink()
        self.may_stop = True

    @rule(number=picks, edit=st.sampled_from(list(EDITS)), in_place=st.booleans())
    def edit(self, number, edit, in_place):
        self.end_line(path := self.pick(number, plain=True))
        draft = path if in_place else self.folder.parent / "draft"
        self.write(draft, b"".join(EDITS[edit](content(path).splitlines(keepends=True))), "wb")
        draft.replace(path)
        self.note_if_tiny(content(path))
        self.may_stop |= edit != "change nothing"

    @precondition(lambda self: self.follower)
    @rule()
    def stop(self):
        self.follower.stop()
        self.follower = None

    @rule()
    def look(self):
        self.follower = self.follower or Stepped(self.monkeypatch, self.db, *self.patterns)
        self.follower.settle()
        numbers = [int(event["n"]) for event in logged(self.db, self.folder.parent)]
        [stream] = self.db.status("s").streams
        assert {n for n, times in Counter(numbers).items() if times > 1} <= self.alike
        assert stream.rejected == 0
        assert self.may_stop or not stream.stopped
        for path in self.files():
            whole = {json.loads(line)["n"] for line in content(path).split(b"\n")[:-1]}
            assert whole <= set(numbers) or os.fsencode(path).decode(errors="backslashreplace") in stream.stopped

    def teardown(self):
        try:
            if hasattr(self, "patterns"):
                self.look()
        finally:
            if self.follower:
                self.stop()
            self.db.drop("s", stream=True)
            shutil.rmtree(self.folder)


def test_each_line_counts_once_or_its_file_is_stopped(tmp_path, monkeypatch):
    hurry(monkeypatch)
    with streamlearn.open(tmp_path / "test.db") as db:
        run_state_machine_as_test(
            lambda: Logs(db, tmp_path / "logs", monkeypatch),
            settings=settings(max_examples=EXAMPLES, stateful_step_count=30, phases=[Phase.generate]),
        )
