"""Files are read as `feed` reads them, and count once."""

import gzip
import json
import zipfile
from functools import partial
from itertools import islice

import fsspec
import polars as pl
import pytest
from fsspec.implementations.memory import MemoryFileSystem

import streamlearn
from streamlearn.errors import InputError, LimitError
from streamlearn.sources.locations import locations, public
from streamlearn.sources.tables import from_frames
from tests.program import digests, sqlite_only
from tests.service.backfill.history import assert_as_fed, counts, create, parquet, rows

RATE = {"rate": {"family": "beta", "formula": "won", "by": "shop"}}


def untidy_csv(frame):
    frame = frame.with_columns(note=pl.when(pl.int_range(pl.len()) % 7 == 0).then(pl.lit('two\n"lines"')))
    lines = frame.write_csv().splitlines(keepends=True)
    plain = [number for number, line in enumerate(lines) if '"' not in line][50::97]
    for place, number in enumerate(plain):
        lines[number] = ["1,2\n", '"' + lines[number], lines[number].replace(".", "x", 1), "\n"][place % 4]
    return ("\ufeffSales\n\n" + "".join(lines).rstrip()).encode()


def untidy_jsonl(frame):
    lines = frame.write_ndjson().splitlines(keepends=True)
    lines[40::111] = [line[:30] + "\n" for line in lines[40::111]]
    return "".join(lines).encode()


def late_conventions(frame):
    """Nothing in the first parts tells the order of day and month, or the decimal mark."""
    late = pl.int_range(pl.len()) > 600
    return (
        frame.with_columns(
            t=pl.when(late).then(pl.lit("25/03/2024")).otherwise(pl.lit("01/03/2024")),
            y=pl.when(late)
            .then("y")
            .otherwise(pl.col("y").round().cast(pl.Int64).cast(pl.String))
            .str.replace(r"\.", ","),
            year=pl.col("year").round().cast(pl.Int64),
        )
        .write_csv(separator=";", line_terminator="\r")
        .encode()
    )


def wrong_values(frame):
    won = pl.when(pl.int_range(pl.len()) % 150 == 149).then(pl.lit("maybe")).otherwise(pl.col("won").cast(pl.String))
    return frame.with_columns(won=won, y=pl.when(pl.int_range(pl.len()) % 300 != 299).then("y"))


FORMS = {
    "a.csv": lambda frame, path: path.write_bytes(untidy_csv(frame)),
    "a.jsonl": lambda frame, path: path.write_bytes(untidy_jsonl(frame)),
    "a.txt": lambda frame, path: path.write_bytes(late_conventions(frame)),
    "a.json": lambda frame, path: path.write_text(json.dumps(wrong_values(frame).to_dicts(), indent=1)),
    "a.parquet": lambda frame, path: wrong_values(frame).write_parquet(path, row_group_size=100),
    "a.arrow": lambda frame, path: wrong_values(frame).write_ipc(path),
}


@sqlite_only
@pytest.mark.parametrize("name", FORMS)
def test_a_file_gives_what_feed_gives_and_the_same_bits_when_compressed(db, tmp_path, name):
    FORMS[name](rows(900), path := tmp_path / name)
    (packed := tmp_path / f"{name}.gz").write_bytes(gzip.compress(path.read_bytes()))
    for stream in "s", "fed", "packed":
        create(db, stream)
    ours, fed = db.backfill("s", path), db.feed("fed", path)
    assert ours.parts >= 3 or name == "a.arrow"
    assert (ours.read, ours.accepted, ours.rejected, ours.position) == (fed.read, fed.accepted, fed.rejected, 1)
    assert fed.rejected or name == "a.txt"
    kept = [[(r.source, r.line, r.reason, r.record) for r in db.rejects(stream).rejects] for stream in ("s", "fed")]
    assert kept[0] == kept[1]
    assert_as_fed(db)
    assert db.backfill("packed", packed).parts == ours.parts
    assert list(digests(db, "packed").values()) == list(digests(db, "s").values())
    assert db.feed("s", packed).read == db.backfill("fed", path).read == 0
    assert db.replay("s", files=True).exit_status == 0


@sqlite_only
def test_reading_options_apply_and_are_remembered(db, tmp_path):
    (path := tmp_path / "a.dat").write_bytes(("shop|won\n" + "café|1\nthé|?\n" * 2000).encode("latin-1"))
    create(db, models=RATE)
    done = db.backfill("s", path, encoding="latin-1", missing="?", separator="|")
    assert (done.accepted, done.skipped, done.parts > 1) == (4000, {"rate": 2000}, True)
    db.create("all", "beta", "won", stream="s")
    db.backfill("s")
    assert counts(db, "all") == counts(db, key={"shop": "café"}) == 2000


def test_a_file_counts_once(db, tmp_path):
    create(db, models=RATE)
    first, _ = parquet(tmp_path / "a.parquet", 500), parquet(tmp_path / "b.parquet", 400, 500)
    (tmp_path / "copy.parquet").write_bytes(first.read_bytes())
    done = db.backfill("s", tmp_path / "[ab].parquet", tmp_path / "*.parquet", first)
    assert (done.files, done.accepted) == (2, 900)
    assert db.backfill("s", first.rename(tmp_path / "renamed.parquet")).position == 1
    assert db.feed("s", tmp_path / "b.parquet").accepted == 0
    assert db.feed("s", parquet(tmp_path / "c.parquet", 600, 900)).position == 601
    parquet(tmp_path / "d.parquet", 450, 1500)
    assert db.backfill("s", tmp_path / "*.parquet").accepted == 450
    assert counts(db) == 1950
    assert db.backfill("s", tmp_path / "d.parquet", again=True).accepted == 450
    parquet(tmp_path / "d.parquet", 450, 7)
    with pytest.raises(InputError, match=r"d\.parquet has changed"):
        db.backfill("s", tmp_path / "d.parquet")


@sqlite_only
def test_a_growing_file_goes_on_where_either_left_off(db, tmp_path):
    lines, path = rows(2000).write_csv().splitlines(keepends=True), tmp_path / "a.csv"
    create(db), create(db, "fed")
    for stop, command in (400, db.feed), (900, db.backfill), (1200, db.feed):
        path.write_text("".join(lines[: stop + 1]))
        command("s", path)
        assert counts(db) == stop
    (tmp_path / "b.csv").write_text("".join(lines[:1601]))
    (tmp_path / "c.csv").write_text("".join(lines))
    assert db.backfill("s", tmp_path / "*.csv").accepted == 800
    db.feed("fed", tmp_path / "c.csv")
    assert_as_fed(db)
    assert db.replay("s", files=True).exit_status == 0


@sqlite_only
def test_a_table_whose_feed_was_cut_short_goes_on_within_a_row_group(db, tmp_path, monkeypatch):
    def cut_short(*arguments):
        yield from islice(from_frames(*arguments), 3)

    path = parquet(tmp_path / "a.parquet", 900)
    create(db), create(db, "fed")
    with monkeypatch.context() as patch:
        patch.setattr("streamlearn.sources.tables._CELLS_AT_ONCE", 6 * 70)
        patch.setattr("streamlearn.sources.inputs.from_frames", cut_short)
        fed = db.feed("s", path).accepted
    assert fed % 100 and db.backfill("s", path).accepted == 900 - fed
    db.feed("fed", path)
    assert_as_fed(db)
    assert db.replay("s", files=True).exit_status == 0


@pytest.mark.parametrize("rival", ["backfill", "feed"])
def test_of_two_that_race_one_counts(db, location, tmp_path, rival):
    def overtake(task, share):
        if task.endswith("b.parquet") and not db.status().streams[0].position:
            getattr(db, rival)("s", tmp_path / "a.parquet")

    create(db, models=RATE)
    paths = parquet(tmp_path / "a.parquet", 500), parquet(tmp_path / "b.parquet", 400, 500)
    with streamlearn.open(location, progress=overtake) as slow:
        assert slow.backfill("s", *paths).accepted == 400
    assert counts(db) == 900


@sqlite_only
def test_a_failure_names_the_file_and_commits_nothing(db, location, tmp_path):
    create(db)
    good, bad = parquet(tmp_path / "good.parquet", 500), parquet(tmp_path / "bad.parquet", 500, 500)
    whole = bad.read_bytes()
    middle = len(whole) // 2
    for content in whole[:-50], whole[:middle] + bytes(1500) + whole[middle + 1500 :]:
        bad.write_bytes(content)
        with pytest.raises(InputError, match=r"bad\.parquet"):
            db.backfill("s", good, bad)
    (tmp_path / "other.csv").write_text("a,b\n1,2\n")
    for name, message in ("other.csv", "has no field"), ("none.csv", "No such file"), ("*.xyz", "No file matches"):
        with pytest.raises(InputError, match=message):
            db.backfill("s", good, tmp_path / name)
    with pytest.raises(InputError, match="name is empty"):
        db.backfill("s", good, "")

    def rewrite(task, share):
        if task == str(text):
            text.write_text(text.read_text().replace("shop1", "shop2"))

    rows(500).write_csv(text := tmp_path / "a.csv")
    with streamlearn.open(location, progress=rewrite) as slow, pytest.raises(InputError, match=r"a\.csv changed while"):
        slow.backfill("s", good, text)
    (stream,) = db.status().streams
    assert (stream.position, stream.files, stream.bytes) == (0, [], 0)


@sqlite_only
def test_levels_past_the_limit_are_refused(db, tmp_path, monkeypatch):
    monkeypatch.setenv("STREAMLEARN_MAX_COLUMNS", "5")
    db.create("s", "regression", "y ~ C(colour)")
    db.feed("s", [{"y": 1, "colour": colour} for colour in ("red", "green")])
    with pytest.raises(LimitError, match="past its limit"):
        db.backfill("s", parquet(tmp_path / "a.parquet", 900))
    assert counts(db, "s") == 2


@sqlite_only
def test_all_rejects_are_counted_and_the_first_kept(db, tmp_path, monkeypatch):
    monkeypatch.setattr("streamlearn.service.backfill.tasks.KEPT_REJECTS", 4)
    create(db, models=RATE)
    FORMS["a.parquet"](rows(900), path := tmp_path / "a.parquet")
    assert db.backfill("s", path).exit_status == 3
    found = db.rejects("s")
    assert (found.rejected, sum(found.reasons.values())) == (6, 6)
    assert ([reject.line for reject in found.rejects], found.notes) == ([150, 300, 450, 600], [])


@sqlite_only
def test_rejects_that_were_not_kept_hide_no_others(db, tmp_path, monkeypatch):
    monkeypatch.setattr("streamlearn.service.backfill.tasks.KEPT_REJECTS", 2)
    create(db, models=RATE)
    db.feed("s", [{"shop": "a", "won": 1}, {"shop": "a", "won": "before"}])
    FORMS["a.parquet"](rows(900), path := tmp_path / "a.parquet")
    db.backfill("s", path)
    db.feed("s", [{"shop": "a", "won": 1}] * 2 + [{"shop": "a", "won": "after"}])
    assert [reject.line for reject in db.rejects("s", limit=4).rejects] == [2, 150, 300, 3]
    assert db.rejects("s", limit=3).notes == ["These are the last 3 of the 4 that were kept; --limit shows more."]


@sqlite_only
@pytest.mark.parametrize(
    "write", [partial(pl.DataFrame.write_parquet, compression="uncompressed"), pl.DataFrame.write_ipc]
)
def test_tables_that_only_start_alike_are_different_files(db, tmp_path, write):
    paths = [tmp_path / f"{day}.table" for day in range(3)]
    for day, path in enumerate(paths):
        write(rows(2000, day).select(pl.int_range(pl.len()).alias("id"), shop=pl.lit("a"), won="won"), path)
    assert len({path.read_bytes()[:4096] for path in paths}) == 1
    (tmp_path / "copy.table").write_bytes(paths[1].read_bytes())
    create(db, models=RATE), create(db, "fed", RATE)
    assert db.feed("s", paths[0]).accepted == 2000
    assert db.backfill("s", tmp_path / "*.table").accepted == 4000
    assert db.feed("fed", *paths, tmp_path / "copy.table").accepted == 6000
    assert db.backfill("fed", tmp_path / "*.table").accepted == 0
    assert_as_fed(db, RATE)
    paths[2].rename(tmp_path / "yesterday.table"), paths[0].rename(paths[2])
    assert db.replay("s", files=tmp_path / "*.table").exit_status == 0


@sqlite_only
def test_a_later_model_catches_up_beside_files_in_another_encoding(db, tmp_path):
    (old := tmp_path / "old.csv").write_text("shop,won\na,1\n", "utf-16")
    (new := tmp_path / "new.csv").write_text("shop,won\nb,0\nb,10\n")
    create(db, models=RATE)
    db.backfill("s", old, encoding="utf-16")
    db.create("all", "gaussian", "won", stream="s")
    assert db.backfill("s", new).accepted == 2
    assert (db.backfill("s").caught_up, counts(db, "all")) == (["all"], 3)


@sqlite_only
@pytest.mark.parametrize("scheme", ["", "local://"])
def test_a_folder_that_a_pattern_matches_gives_its_files(db, tmp_path, scheme):
    for number, name in enumerate(["a.parquet", "b.parquet/part-0.parquet", "_temporary/part-0.parquet"]):
        (path := tmp_path / "set" / name).parent.mkdir(parents=True, exist_ok=True)
        parquet(path, 10**number, number)
    create(db, models=RATE)
    assert db.backfill("s", f"{scheme}{tmp_path}/set/*").accepted == 11
    (tmp_path / "set" / "_delta_log").mkdir(), (tmp_path / "set" / "_delta_log" / "0.json").touch()
    with pytest.raises(InputError, match="Delta Lake table also hold rows that were since changed"):
        db.backfill("s", f"{scheme}{tmp_path}/set")


@sqlite_only
def test_nothing_in_a_folder_is_passed_over_in_silence(db, tmp_path):
    (folder := tmp_path / "set").mkdir(), (elsewhere := tmp_path / "elsewhere").mkdir()
    parquet(folder / "a.parquet", 5), parquet(elsewhere / "b.parquet", 7, 5)
    (folder / "linked").symlink_to(elsewhere), (elsewhere / "back").symlink_to(folder)
    (broken := folder / "c.parquet").symlink_to(tmp_path / "gone.parquet")
    create(db, models=RATE)
    for pattern in folder, folder / "*.parquet":
        with pytest.raises(InputError, match=r"c\.parquet: No such file"):
            db.backfill("s", pattern)
    broken.unlink()
    assert db.backfill("s", folder).accepted == 12


@sqlite_only
def test_a_folder_is_its_data_files(db, tmp_path, monkeypatch):
    create(db, models=RATE)
    (folder := tmp_path / "set" / "day=1").mkdir(parents=True)
    parquet(folder / "a.parquet", 500), parquet(folder / "_draft.parquet", 10), (folder / ".a.crc").write_text("?")
    for name in "empty.parquet", "empty2.parquet":
        rows(5).clear().write_parquet(folder / name)
    (folder / "header.csv").write_text("shop,won\n"), (folder / "nothing.csv").touch()
    done = db.backfill("s", tmp_path / "set")
    assert (done.files, done.accepted) == (1, 500)
    monkeypatch.setattr("streamlearn.service.backfill.run.MAX_FILES", 2)
    with pytest.raises(LimitError, match="at most 2 files"):
        db.backfill("s", folder)


class Vault(MemoryFileSystem):
    """Takes a password from its URL, as FTP does, and quotes it in its errors."""

    protocol, cachable = "vault", False

    def __init__(self, password=None):
        super().__init__()
        self.password = password

    @classmethod
    def _strip_protocol(cls, path):
        return fsspec.utils.infer_storage_options(path)["path"].rstrip("/")

    @staticmethod
    def _get_kwargs_from_urls(url):
        return {"password": fsspec.utils.infer_storage_options(url).get("password")}

    def _open(self, path, *arguments, **options):
        if self.password != "hunter2":
            raise RuntimeError(f"the password {self.password} is wrong")
        return super()._open(path, *arguments, **options)


@sqlite_only
def test_credentials_reach_no_row_and_no_message(db, location, tmp_path):
    fsspec.register_implementation("vault", Vault, clobber=True)
    Vault("hunter2").pipe({f"/{tmp_path.name}/{n}.csv": untidy_csv(rows(400, 400 * n)) for n in range(2)})
    create(db, models=RATE)
    with pytest.raises(InputError, match=rf"^Cannot read vault://host/{tmp_path.name}/0.csv: the password \*\*\* is"):
        db.backfill("s", f"vault://ann:hunter3@host/{tmp_path.name}/*.csv")
    with pytest.raises(InputError, match=r"^No file matches vault://host/none.csv, or access to it is denied"):
        db.backfill("s", "vault://ann:hunter2@host/none.csv")
    done = db.backfill("s", url := f"vault://ann:hunter2@host/{tmp_path.name}/*.csv")
    assert (done.files, done.rejected, counts(db)) == (2, 2, 796)  # A stray quote in an unread field is text.
    assert db.status().streams[0].files == [f"vault://host/{tmp_path.name}/{n}.csv" for n in range(2)]
    assert db.backfill("s", f"vault://ann:hunter2@host/{tmp_path.name}/").files == 0
    assert db.replay("s", files=url).exit_status == 0
    assert not any(b"hunter" in path.read_bytes() for path in tmp_path.glob("test.db*"))


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("s3://KEY:se/cr+et@bucket/a.csv", "s3://bucket/a.csv"),
        ("https://token@host:8443/a@b.csv?X-Amz-Signature=f00&x", "https://host:8443/a@b.csv"),
        ("az://logs/a?.csv?sv=1&sig=f00", "az://logs/a?.csv"),
        ("abfs://logs@shop.dfs.core.windows.net/a.csv", "abfs://logs@shop.dfs.core.windows.net/a.csv"),
        ("simplecache::ftp://ann:a::b@[::1]/a.csv", "simplecache::ftp://[::1]/a.csv"),
    ],
)
def test_what_a_url_shows(url, shown):
    assert public(url) == shown


@sqlite_only
def test_files_in_an_archive(db, tmp_path):
    with zipfile.ZipFile(archive := tmp_path / "a.zip", "w") as file:
        file.write(parquet(tmp_path / "a.parquet", 500), "a.parquet")
        file.writestr("b.csv.gz", gzip.compress(rows(400, 500).write_csv().encode()))
    create(db, models=RATE)
    assert [found.name for found in locations([f"zip://*::{archive}"])] == [
        f"zip://{name}::{archive}" for name in ("a.parquet", "b.csv.gz")
    ]
    assert db.backfill("s", f"zip://*::{archive}").accepted == 900
    assert db.feed("s", tmp_path / "a.parquet").accepted == 0
    assert db.replay("s", files=True).exit_status == 0


@sqlite_only
@pytest.mark.parametrize("name", ["a.csv", "a.csv.gz"])
def test_parts_in_different_currencies_are_not_added_up(db, tmp_path, name):
    db.create("s", "gaussian", "price")
    rows = [f"{n:06},{'USD' if n < 1023 else 'GBP'} 10.{n % 10}\n" for n in range(1500)]
    text = "".join(["article_n,price\n", *rows]).encode()  # Lines of 16 bytes: the pounds begin with a part.
    (tmp_path / name).write_bytes(gzip.compress(text) if name.endswith(".gz") else text)
    with pytest.raises(InputError, match="both USD and GBP"):
        db.backfill("s", tmp_path / name)
