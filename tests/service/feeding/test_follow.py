"""Following files: every line once, in order, through rotations and downtime."""

import gzip
import os
import random
import shutil
import socket
import subprocess
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

import streamlearn
from streamlearn.errors import InputError
from streamlearn.sources.follow import source
from tests.following import Stepped, hurry
from tests.program import sqlite_only, wait_until
from tests.service.events import lines, logged
from tests.store.test_store import sql
from tests.stress.rotate import LOGROTATE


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
    monkeypatch.setattr(source, "GRACE_SECONDS", 0.3)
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
            monkeypatch.setattr(source, "GRACE_SECONDS", 0.3 if successor else 1.2)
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
        monkeypatch.setattr(source, "IDLE_SECONDS", 0.1)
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
            wait_until(lambda: log.db.status("s").streams[0].stopped)
        assert ["a.json cannot be followed" in message for message in caplog.messages] == [True]

    def test_a_quiet_file_is_closed_and_opened_again(self, log, monkeypatch):
        monkeypatch.setattr(source, "IDLE_SECONDS", 0.05)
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
    for given, error in refused:
        with pytest.raises(InputError, match=error):
            db.feed("s", given, follow=True)


def numbered(start, stop):
    return lines({"n": n, "won": n % 2} for n in range(start, stop))


def flips(count, seed):
    """Lines that are all much alike, so that only their order tells one file from another."""
    draw = random.Random(seed)
    return lines({"won": draw.randrange(2)} for _ in range(count))


class Folder:
    def __init__(self, db, path, monkeypatch):
        self.db, self.path, self._monkeypatch = db, path, monkeypatch

    def write(self, name, text, mode="a"):
        time.sleep(0.01)  # Longer than a tick of the file system's clock
        with (self.path / name).open(mode) as file:
            file.write(text)

    def move(self, name, target):
        (self.path / name).rename(self.path / target)

    def follow(self, pattern):
        return Stepped(self._monkeypatch, self.db, self.path / pattern)

    def catch_up(self, pattern):
        """Start a follower and stop it again; return the stream's live events, and the names of the stopped files."""
        with self.follow(pattern) as follower:
            follower.settle()
        [stream] = self.db.status("s").streams
        return stream.models[0].n, [Path(path).name for path in stream.stopped]

    def numbers(self):
        return [int(event["n"]) for event in logged(self.db, self.path.parent)]


@sqlite_only
class TestContentDecides:
    @pytest.fixture
    def logs(self, db, tmp_path, monkeypatch):
        hurry(monkeypatch)
        db.create("s", "beta", "won")
        (tmp_path / "logs").mkdir()
        return Folder(db, tmp_path / "logs", monkeypatch)

    @pytest.mark.parametrize("others", [("sales-2027-01-01", "sales-2027-01-02"), ("sales.1", "sales.2")])
    def test_files_side_by_side_are_all_read_whatever_their_names(self, logs, others):
        with logs.follow("*.jsonl") as follower:
            for place, name in enumerate(2 * ["sales", *others]):
                logs.write(f"{name}.jsonl", numbered(10 * place, 10 * place + 10))
                follower.settle()
        assert logs.numbers() == list(range(60))

    def test_a_file_that_only_looks_rotated_is_left_out_unless_it_is_matched(self, logs):
        logs.write("app.log", numbered(0, 10))
        logs.catch_up("app.log")
        logs.write("app.1.log", numbered(10, 20))
        assert logs.catch_up("app.log") == (10, [])

    @pytest.mark.parametrize("at_shutdown", [0, 5], ids=["empty", "read"])
    def test_numbers_in_names_are_ordered_as_numbers(self, logs, at_shutdown):
        logs.write("app.log", numbered(0, at_shutdown))
        logs.catch_up("app.log")
        for place, number in enumerate([9, 10, 11]):
            logs.write("app.log", numbered(max(10 * place, at_shutdown), 10 * place + 10))
            logs.move("app.log", f"app-2027-01-02-{number}.log")
        logs.write("app.log", numbered(30, 40))
        logs.catch_up("app.log")
        assert logs.numbers() == list(range(40))

    @pytest.mark.parametrize("script", ["$d", "1d", "200d", "1,300d"])
    @pytest.mark.parametrize("text", [numbered(0, 400), flips(400, 1)], ids=["numbered", "alike"])
    def test_an_edited_file_is_stopped_until_it_is_mended(self, logs, text, script):
        logs.write("a.log", text)
        logs.catch_up("*.log")
        subprocess.run(["sed", "-i", script, logs.path / "a.log"], check=True)
        logs.write("b.log", numbered(400, 410))
        assert logs.catch_up("*.log") == (410, ["a.log"])
        logs.write("a.log", text + numbered(410, 420), "w")
        assert logs.catch_up("*.log") == (420, [])

    def test_any_process_can_ask_why_a_file_is_stopped(self, logs, cli):
        logs.write("a.log", numbered(0, 400))
        logs.catch_up("a.log")
        logs.write("a.log", numbered(1, 405), "w")
        logs.catch_up("a.log")
        result = cli.run("status")
        assert "a.log has changed since it was read" in result.stdout + result.stderr
        logs.db.feed("s", logs.path / "a.log", again=True)
        logs.write("a.log", numbered(405, 406))
        assert logs.catch_up("a.log") == (400 + 404 + 1, [])

    def test_with_ids_an_edited_file_is_read_again(self, logs):
        logs.db.drop("s", stream=True)
        logs.db.create("s", "beta", "won", id="n")
        logs.write("a.log", numbered(0, 400))
        logs.catch_up("a.log")
        logs.write("a.log", numbered(1, 405), "w")
        assert logs.catch_up("a.log") == (405, [])

    @pytest.mark.parametrize(
        ("text", "stopped"),
        [(numbered(0, 3), []), (flips(100, 1), []), (flips(10, 1), ["copy.log"]), (numbered(0, 1), ["copy.log"])],
        ids=["numbered", "many alike", "a few alike", "one line"],
    )
    def test_a_small_copy_or_a_link_doubles_nothing(self, logs, text, stopped):
        logs.write("app.log", text)
        logs.catch_up("*.log")
        logs.write("copy.log", text)
        (logs.path / "link.log").symlink_to("app.log")
        os.link(logs.path / "app.log", logs.path / "a-hard-link.log")
        assert logs.catch_up("*.log") == (text.count("\n"), stopped)

    def test_files_that_start_alike_by_chance_count_once_they_differ(self, logs):
        for name in ("a.log", "b.log"):
            logs.write(name, flips(5, 1))
        assert logs.catch_up("*.log") == (5, ["b.log"])
        for seed, name in enumerate(["a.log", "b.log"], start=2):
            logs.write(name, flips(20, seed))
        assert logs.catch_up("*.log") == (50, [])

    @pytest.mark.parametrize("text", [numbered(0, 3), flips(3, 1)], ids=["numbered", "alike"])
    @pytest.mark.skipif(not LOGROTATE, reason="needs logrotate")
    def test_logrotate_may_compress_into_another_folder(self, logs, text):
        (config := logs.path.parent / "conf").write_text(
            f"{logs.path}/app.log {{\nrotate 5\ncreate\ncompress\ncreateolddir\nolddir old\n}}\n"
        )
        config.chmod(0o644)
        logs.write("app.log", text)
        logs.catch_up("**/*")
        logs.write("app.log", numbered(3, 5))
        subprocess.run([LOGROTATE, "--force", "--state", config.with_name("state"), config], check=True)
        logs.write("app.log", numbered(5, 7))
        assert logs.catch_up("**/*") == (7, [])

    def test_a_writer_that_is_not_in_append_mode_leaves_nuls(self, logs):
        with logs.follow("app.log") as follower, (logs.path / "app.log").open("wb", buffering=0) as writer:
            for place in range(3):
                writer.write(numbered(10 * place, 10 * place + 10).encode())
                follower.settle()
                os.truncate(logs.path / "app.log", 0)
        assert (logs.numbers(), logs.db.rejects("s").rejected) == (list(range(30)), 0)

    @pytest.mark.parametrize("mode", ["wb", "ab"])
    def test_a_truncated_csv_file_goes_on_under_its_header(self, logs, mode):
        with (logs.path / "app.csv").open(mode, buffering=0) as writer:
            writer.write(b"n;won\n")
            for place in range(3):
                with logs.follow("app.csv") as follower:
                    for half in (10 * place, 10 * place + 5):
                        writer.write("".join(f"{n};{n % 2}\n" for n in range(half, half + 5)).encode())
                        follower.settle()
                        if half != 15:
                            os.truncate(logs.path / "app.csv", 0)
                            follower.settle()
        logs.write("app.csv", "won;n\n1;30\n", "w")
        assert logs.catch_up("app.csv") == (31, [])
        assert (logs.numbers(), logs.db.rejects("s").rejected) == (list(range(31)), 0)

    def test_a_name_need_not_be_utf8(self, logs):
        logs.write(os.fsdecode(b"caf\xe9.log"), numbered(0, 3) + "oops\n")
        assert logs.catch_up("*.log") == (3, [])
        assert logs.db.rejects("s").rejects[0].source.endswith("caf\\xe9.log")

    def test_a_new_file_under_an_old_inode_loses_no_line(self, logs):
        logs.write("a.log", '{"won": 1}\n')
        logs.catch_up("*.log")
        logs.move("a.log", "b.log")  # All that a follower can see of a file system that uses an inode again
        logs.write("b.log", '{"won": 1}\n{"won": 1}\n', "w")
        assert logs.catch_up("*.log") == (1, ["b.log"])

    def test_a_host_may_change_its_name_while_a_small_file_is_compressed(self, logs, monkeypatch):
        logs.write("app.log", numbered(0, 3))
        logs.catch_up("app.log")
        monkeypatch.setattr(socket, "gethostname", lambda: "a new container")
        logs.write("app.log", numbered(3, 6))
        logs.move("app.log", "app.log.1")
        subprocess.run(["gzip", logs.path / "app.log.1"], check=True)
        logs.write("app.log", numbered(6, 9))
        logs.catch_up("app.log")
        assert logs.numbers() == list(range(9))

    def test_a_file_of_other_records_holds_up_no_other(self, logs):
        logs.write("a.log", lines({"other": n} for n in range(200)))
        logs.write("b.log", numbered(0, 3))
        assert logs.catch_up("*.log") == (3, ["a.log"])

    def test_the_last_line_of_a_quiet_file_counts_and_may_still_grow(self, logs, monkeypatch):
        monkeypatch.setattr(source, "IDLE_SECONDS", 0)
        with logs.follow("a.csv") as follower:
            for text, numbers in [("won,n\n1,1", [1]), ("0", [10]), ("0\n0,7\n", [100, 7])]:
                logs.write("a.csv", text)
                follower.settle()
                assert logs.numbers() == numbers

    def test_the_databases_own_files_are_passed_over(self, logs):
        logs.write("../a.log", numbered(0, 3))
        (logs.path.parent / "link").symlink_to(logs.db.name)
        assert logs.catch_up("../*") == (3, [])

    @pytest.mark.parametrize("size", [3, 400])
    def test_a_cursor_of_format_1_resumes(self, logs, size):
        logs.write("app.log", numbered(0, size))
        logs.catch_up("app.log")
        sql(logs.db, "DELETE FROM cursors WHERE size = 0")
        sql(logs.db, "UPDATE cursors SET sample = ''")
        for place, name in enumerate(["app.log.2", "app.log.1", "app.log"], start=1):
            logs.write("app.log", numbered(place * size, place * size + size))
            logs.move("app.log", name)
        logs.catch_up("app.log")
        assert logs.numbers() == list(range(4 * size))


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32-le", "utf-8"])
def test_a_followed_file_is_read_in_the_encoding_of_its_byte_order_mark(db, tmp_path, monkeypatch, encoding):
    db.create("s", "beta", "won", by="town")
    path = tmp_path / "app.csv"
    path.write_bytes("\ufefftown,won\r\nZürich,1\r\n".encode(encoding))
    for line in ["Zürich,0\r\n", "Genève,1\r\n"]:
        with Stepped(monkeypatch, db, path) as follower:
            with path.open("ab") as file:
                file.write(line.encode(encoding))
            follower.settle()
    assert {entry.key["town"]: entry.n for entry in db.posterior("s").posteriors} == {"Genève": 1, "Zürich": 2}


@sqlite_only
def test_a_copy_that_fills_up_just_after_it_was_compared_counts_once(db, tmp_path, monkeypatch):
    path, rotated, archive = (tmp_path / name for name in ("app.log", "app.log.1", "app.log.1.gz"))
    path.write_text("".join(f'{{"n": {n}, "won": 1}}\n' for n in range(400)))
    db.create("s", "beta", "won")

    class Overtaken(source.Comparison):
        def counted(self, known):
            found = super().counted(known)
            if found.path == str(rotated) and not self.start:
                archive.write_bytes(gzip.compress(rotated.read_bytes()))
                rotated.unlink()
            return found

    monkeypatch.setattr(source, "Comparison", Overtaken)
    with Stepped(monkeypatch, db, path) as follower:
        path.rename(rotated)
        path.touch()
        archive.touch()
        follower.settle()
        follower.settle()
    assert not rotated.exists()
    assert db.posterior("s").position == 400


@sqlite_only
def test_lines_that_end_in_cr_are_read_as_they_come(db, tmp_path, monkeypatch):
    db.create("s", "beta", "won")
    path = tmp_path / "app.csv"
    path.write_text("n,won\r" + "".join(f"{n},{n % 2}\r" for n in range(20_000)))
    with Stepped(monkeypatch, db, path) as follower:
        with path.open("ab") as file:
            file.write(b"20000,0\r20001,")
        follower.settle()
        assert db.status("s").streams[0].position == 20_001
