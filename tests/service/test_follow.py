"""Following files: every line once, in order, through rotations and downtime."""

import gzip
import os
import shutil
import socket
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

import streamlearn
from streamlearn.errors import InputError
from streamlearn.sources.follow import lineage
from tests.program import sqlite_only, wait_until
from tests.service.events import lines, logged


class Log:
    """A program's log file, whose events are numbered."""

    def __init__(self, db, folder, size):
        self.db, self.folder, self.path, self.size, self.written = db, folder, folder / "app.log", size, 0
        db.create("s", "beta", "won")

    def text(self, count):
        self.written += count
        return lines({"n": n, "won": n % 2} for n in range(self.written - count, self.written))

    def write(self, path=None):
        with (path or self.path).open("a") as file:
            file.write(self.text(self.size))
        time.sleep(0.01)  # Longer than a tick of the file system's clock

    def rotate(self, how):
        for number in range(8, 0, -1):
            for suffix in ("", ".gz"):
                if (old := Path(f"{self.path}.{number}{suffix}")).exists():
                    old.rename(f"{self.path}.{number + 1}{suffix}")
        first = Path(f"{self.path}.1")
        if how == "copy":
            shutil.copy(self.path, first)
            os.truncate(self.path, 0)
        else:
            self.path.rename(first)
            self.path.touch()
        if how == "gzip":
            Path(f"{first}.gz").write_bytes(gzip.compress(first.read_bytes()))
            shutil.copystat(first, f"{first}.gz")
            first.unlink()

    @contextmanager
    def followed(self, pattern="app.log", **options):
        stop, errors = threading.Event(), []

        def follow():
            try:
                with streamlearn.open(self.db.name) as own:
                    own.feed("s", self.folder / pattern, follow=True, stop=stop, **options)
            except Exception as error:
                errors.append(error)

        (thread := threading.Thread(target=follow)).start()
        try:
            yield
            time.sleep(0.1)  # Long enough to count something twice
        finally:
            stop.set()
            thread.join()
            assert errors == []

    def wait(self, count=None):
        wait_until(lambda: self.db.posterior("s").position >= (count or self.written), 20)

    def numbers(self):
        return [int(event["n"]) for event in logged(self.db, self.folder.parent)]


@pytest.fixture(params=[3, 400], ids=["short", "long"])
def log(request, db, tmp_path, monkeypatch):
    """Files under 4 KiB cannot be told by their content alone."""
    monkeypatch.setattr(lineage, "GRACE_SECONDS", 0.3)
    monkeypatch.setattr(lineage, "_COPY_SECONDS", 0.3)
    (folder := tmp_path / "logs").mkdir()
    return Log(db, folder, request.param)


@pytest.mark.parametrize("how", ["rename", "gzip", "copy"])
def test_rotations_while_running_and_during_downtime(log, how):
    with log.followed():
        for _ in range(2):
            log.write()
            log.wait()
            log.write()
            log.rotate(how)
        log.write()
        log.wait()
    for _ in range(2):
        log.write()
        log.rotate(how)
    log.write()
    for _ in range(2):
        with log.followed():
            log.wait()
    assert log.numbers() == list(range(log.written))


def test_two_followers_share_a_file(log):
    with log.followed(), log.followed():
        for _ in range(3):
            log.write()
            log.wait()
            log.rotate("rename")
    assert log.numbers() == list(range(log.written))


@sqlite_only
class TestOneDatabase:
    def test_a_half_written_line_is_waited_for(self, log):
        text = log.text(3)
        log.path.write_text(text[:-6])
        for _ in range(2):
            with log.followed():
                log.wait(2)
        assert (log.numbers(), log.db.rejects("s").rejected) == ([0, 1], 0)
        log.path.write_text(text)
        with log.followed():
            log.wait()
        assert log.numbers() == [0, 1, 2]

    def test_a_renamed_file_is_drained_and_then_closed(self, log):
        def is_open():
            return any(os.path.realpath(link).startswith(f"{log.path}.1") for link in Path("/proc/self/fd").iterdir())

        with log.followed():
            log.write()
            log.wait()
            log.rotate("rename")
            log.write()
            with Path(f"{log.path}.1").open("a") as old:
                old.write(log.text(2).rstrip())
            Path(f"{log.path}.1").unlink()
            log.wait()
            wait_until(lambda: not is_open())
        assert sorted(log.numbers()) == list(range(log.written))

    @pytest.mark.parametrize("successor", [False, True], ids=["quiet before", "quiet after"])
    def test_a_quiet_writer_may_go_on_in_a_rotated_file(self, log, monkeypatch, successor):
        with log.followed():
            log.write()
            log.wait()
            time.sleep(0 if successor else 1.2)
            monkeypatch.setattr(lineage, "GRACE_SECONDS", 0.3 if successor else 1.2)
            log.rotate("rename") if successor else log.path.rename(f"{log.path}.1")
            time.sleep(0.6 if successor else 0.1)
            log.write(Path(f"{log.path}.1"))
            log.wait()
        assert log.numbers() == list(range(log.written))

    def test_a_second_writer_may_keep_to_a_rotated_file_for_long(self, log):
        rotated = Path(f"{log.path}.1")
        with log.followed():
            log.write()
            log.wait()
            log.rotate("rename")
            for path in log.path, rotated, log.path:
                log.write(path)
                log.wait()
                time.sleep(0.45)
        log.write(rotated)
        with log.followed():
            log.wait()
        assert log.numbers() == list(range(log.written))

    def test_a_file_may_be_renamed_over_another_that_is_followed(self, log):
        with log.followed("*.log"):
            log.write()
            for _ in range(3):
                log.wait()
                log.path.replace(log.folder / "previous.log")
                log.write()
                time.sleep(0.5)
            log.wait()
        assert log.numbers() == list(range(log.written))

    def test_a_link_to_the_newest_file_doubles_nothing(self, log, monkeypatch):
        monkeypatch.setattr(lineage, "_IDLE_SECONDS", 0.1)
        with log.followed("*.log"):
            for name in ("x.log", "y.log", "z.log"):
                log.write(log.folder / name)
                (log.folder / "link").symlink_to(name)
                (log.folder / "link").replace(log.path)
                for _ in range(2):
                    log.wait()
                    time.sleep(0.25)
                    log.write()
            log.wait()
        assert sorted(log.numbers()) == list(range(log.written))

    def test_hosts_keep_their_own_places_in_files_of_one_path(self, log, monkeypatch, caplog):
        for host in "ababab":
            monkeypatch.setattr(socket, "gethostname", lambda host=host: host)
            log.write(disk := log.folder.parent / host)
            disk.rename(log.path)
            with log.followed():
                log.wait()
            log.path.rename(disk)
        monkeypatch.setattr(socket, "gethostname", lambda: "b, in a new container")
        log.write(disk)
        disk.rename(f"{log.path}.1")
        log.write()
        with log.followed():
            log.wait()
        assert (log.numbers(), caplog.messages) == (list(range(log.written)), [])

    def test_two_stars_reach_into_folders(self, log):
        (log.folder / "a" / "b").mkdir(parents=True)
        with log.followed("**/*.log"):
            for path in log.path, log.folder / "a" / "b" / "c.log":
                log.write(path)
                log.wait()
        assert log.numbers() == list(range(log.written))

    def test_lines_that_are_gone_are_reported_once(self, log, caplog):
        with log.followed():
            log.write()
            log.wait()
        log.write()
        log.path.unlink()
        log.write()
        for _ in range(2):
            with log.followed():
                log.wait(2 * log.size)
        assert log.numbers() == [*range(log.size), *range(2 * log.size, 3 * log.size)]
        assert [f"after line {log.size} were never read" in message for message in caplog.messages] == [True]

    def test_files_that_hold_the_same_lines_are_not_taken_for_each_other(self, log):
        def write(count):
            with log.path.open("a") as file:
                file.write('{"n": 0, "won": 1}\n' * count * log.size)

        write(1)
        with log.followed():
            log.wait(log.size)
            log.rotate("rename")
            write(2)
            log.wait(3 * log.size)
        log.rotate("gzip")
        time.sleep(0.01)
        write(3)
        with log.followed():
            log.wait(6 * log.size)
        assert len(log.numbers()) == 6 * log.size

    def test_history_counts_only_if_the_pattern_names_it(self, log):
        log.write()
        log.rotate("gzip")
        log.write()
        with log.followed("app.log"):
            log.wait(log.size)
        assert log.numbers() == list(range(log.size, log.written))
        log.db.drop("s", stream=True)
        log.db.create("s", "beta", "won")
        with log.followed("app.log*"):
            log.wait()
            log.rotate("gzip")
            log.write()
            log.wait()
        assert log.numbers() == list(range(log.written))

    def test_a_pattern_takes_in_new_files_but_not_renamed_ones(self, log):
        with log.followed("*.jsonl"):
            for name in ("a", "b"):
                log.write(log.folder / f"{name}.jsonl")
                log.wait()
            (log.folder / "a.jsonl").rename(log.folder / "c.jsonl")
            log.write(log.folder / "c.jsonl")
            log.wait()
            time.sleep(0.5)
        (log.folder / "b.jsonl").rename(log.folder / "a0.jsonl")
        log.write(log.folder / "a0.jsonl")
        with log.followed("*.jsonl"):
            log.wait()
        assert log.numbers() == list(range(log.written))

    @pytest.mark.parametrize(
        ("name", "older", "newer", "pattern"),
        [
            ("events", "events.2", "events.1", "events"),
            ("app.log", "app.log.1", "app.log.2", "app.log"),
            ("app.log", "app.log-20270101", "app.log-20270102", "app.log"),
            ("a.jsonl", "a.2.jsonl", "a.1.jsonl", "*.jsonl"),
        ],
    )
    def test_other_names_for_rotated_files(self, log, name, older, newer, pattern):
        log.path = log.folder / name
        with log.followed(pattern):
            log.write()
            log.wait()
        for rotated in (older, newer):
            log.write()
            shutil.copy(log.path, log.folder / rotated)
            os.truncate(log.path, 0)
        log.write()
        with log.followed(pattern):
            log.wait()
        assert log.numbers() == list(range(log.written))

    def test_a_finished_generation_claims_no_later_one_that_starts_alike(self, log):
        same = '{"n": 0, "won": 1}\n' * log.size
        log.path.write_text(same)
        with log.followed():
            log.wait(log.size)
            log.rotate("rename")
            log.write()
            log.wait(2 * log.size)
            time.sleep(0.6)
        Path(f"{log.path}.1").unlink()
        for _ in range(2):
            log.rotate("rename")
            log.path.write_text(same)
            log.write()
        with log.followed():
            log.wait(6 * log.size)
        assert len(log.numbers()) == 6 * log.size

    def test_a_longer_copy_may_take_the_files_place(self, log):
        with log.followed():
            log.write()
            log.wait()
            shutil.copy(log.path, draft := log.folder / "draft")
            log.write(draft)
            draft.replace(log.path)
            log.wait()
        assert log.numbers() == list(range(log.written))

    def test_one_bad_file_holds_up_no_other(self, log, caplog):
        (log.folder / "a.json").write_text('[{"won": 1}]\n')
        log.write(log.folder / "b.json")
        with log.followed("*.json"):
            log.wait()
        assert ["a.json cannot be followed" in message for message in caplog.messages] == [True]

    def test_a_last_line_that_grew_after_a_plain_feed_is_refused(self, log):
        (path := log.folder / "a.csv").write_text("won,n\n1,2")
        log.db.feed("s", path)
        path.write_text("won,n\n1,25\n")
        with pytest.raises(InputError, match="line 2 was half written"):
            log.db.feed("s", path, follow=True)

    def test_a_quiet_file_is_closed_and_opened_again(self, log, monkeypatch):
        monkeypatch.setattr(lineage, "_IDLE_SECONDS", 0.05)
        with log.followed():
            for _ in range(3):
                log.write()
                log.wait()
                time.sleep(0.15)
        assert log.numbers() == list(range(log.written))

    def test_following_goes_on_from_a_plain_feed(self, log):
        log.write()
        log.db.feed("s", log.path)
        log.write()
        with log.followed():
            log.wait()
        assert (log.db.feed("s", log.path).read, log.numbers()) == (0, list(range(log.written)))


@sqlite_only
def test_a_copy_leaves_its_originals_cursor_alone(db, tmp_path):
    (folder := tmp_path / "logs").mkdir()
    log = Log(db, folder, 400)
    log.write()
    with log.followed("*.log"):
        log.wait()
        shutil.copy(log.path, draft := folder / "draft")
        log.write(draft)
        draft.rename(folder / "copy.log")
        log.wait()
    log.write()
    with log.followed("*.log"):
        log.wait()
    assert log.numbers() == list(range(log.written))


@sqlite_only
def test_csv_with_open_quotes_and_endless_lines(db, tmp_path, monkeypatch):
    monkeypatch.setenv("STREAMLEARN_MAX_RECORD_BYTES", "100")
    (folder := tmp_path / "logs").mkdir()
    log = Log(db, folder, 1)
    for pieces, position in [
        (["\ufeffn,won,note\n", '0,1,"a\n', 'b"\n1,0,c\n'], 2),
        (["x" * 150, "x" * 150, "\n2,1,d\n"], 3),
    ]:
        with log.followed("app.csv"):
            for piece in pieces:
                with (folder / "app.csv").open("a") as file:
                    file.write(piece)
                time.sleep(0.08)
            log.wait(position)
    assert [event["note"] for event in logged(db, tmp_path)] == ["a\nb", "c", "d"]
    assert [(reject.line, reject.source) for reject in db.rejects("s").rejects] == [(5, str(folder / "app.csv"))]


@sqlite_only
def test_what_cannot_be_followed(db, tmp_path):
    db.create("s", "beta", "won")
    (path := tmp_path / "a.json").write_text('[{"won": 1},\n')
    refused = [
        (path, "cannot be followed"),
        (tmp_path, "a folder"),
        ("-", "takes files"),
        ([{"won": 1}], "takes files"),
    ]
    for source, error in refused:
        with pytest.raises(InputError, match=error):
            db.feed("s", source, follow=True)
