"""Feeding a file twice counts it once."""

import gzip
from threading import Event

import polars as pl
import pytest

import streamlearn
from streamlearn.errors import InputError
from streamlearn.service.feeding.destination import LocalDestination
from tests.sources.expected import pairs


def table(rows, first=0):
    return "x,y\n" + "".join(f"{row},{row % 7}.5\n" for row in range(first, rows))


@pytest.fixture
def feed(bench):
    stream = bench.stream()
    return lambda content, name="a.csv", **options: bench.db.feed(stream, bench.file(content, name), **options).accepted


def test_grown_renamed_and_compressed_files_resume(bench, feed):
    assert [feed(table(900)), feed(table(900)), feed(table(950)), feed(table(960), "b.csv")] == [900, 0, 50, 10]
    assert feed(gzip.compress(table(1000).encode()), "c.csv.gz") == 40
    assert bench.digest("s0") == pairs(*((row, row % 7 + 0.5) for row in range(1000)))


@pytest.mark.parametrize(
    ("first", "second", "name", "cause"),
    [
        (table(900), table(900, 1), "a.csv", "has changed"),
        (table(900), table(800), "a.csv", "has changed"),
        (table(900), table(800) + "1,1\n", "b.csv", "ends otherwise"),
        (table(9), table(10), "b.csv", "may be chance"),
    ],
    ids=range(4),
)
def test_what_is_ambiguous_is_refused_until_it_is_fed_again(feed, first, second, name, cause):
    feed(first)
    with pytest.raises(InputError, match=f"{cause}.*--again"):
        feed(second, name)
    assert [feed(second, name, again=True), feed(second, name)] == [second.count("\n") - 1, 0]


def test_a_last_line_may_get_its_end_and_an_array_more_elements(feed):
    assert [feed("x,y\n1,2"), feed("x,y\n1,2\n3,4\n")] == [1, 1]
    assert [feed('[{"x":1,"y":2}]', "a.json"), feed('[{"x":1,"y":2},{"x":3,"y":4}]', "a.json")] == [1, 1]


def test_a_table_counts_once(bench):
    pl.DataFrame({"x": range(50), "y": 1}).write_parquet(path := bench.folder / "a.parquet")
    stream = bench.stream()
    assert [bench.db.feed(stream, path, again=again).accepted for again in (False, False, True)] == [50, 0, 50]


def test_with_ids_a_changed_file_is_read_from_its_start(bench):
    stream = bench.stream(id="id")
    bench.db.feed(stream, bench.file("id,x,y\na,1,2\nb,3,4\n"))
    fed = bench.db.feed(stream, bench.file("id,x,y\nb,3,4\nc,5,6\n,7,8\n"))
    assert (fed.accepted, fed.duplicates, fed.rejected) == (1, 1, 1)


def test_conventions_and_line_numbers_stay_with_the_cursor(bench):
    stream, start = bench.stream(), "Title\rx;y\r1,5;1\r"
    bench.db.feed(stream, bench.file(start), missing="-9")
    fed = bench.db.feed(stream, bench.file(start + "1.234;2\r-9;3\rz;4\r"))
    assert (bench.digest(stream), bench.rejects(fed)) == (pairs((1.5, 1), (1234, 2)), [(6, "x is not a number", "z;4")])


def test_an_interrupted_again_resumes(bench, block_size, feed):
    feed(table(2000))
    block_size(200)
    stop, path = Event(), bench.file(table(2000), "a.csv")
    with streamlearn.open(bench.folder / "reading.db", progress=lambda *_: stop.set()) as db:
        with pytest.raises(InputError, match="Stopped"):
            db.feed("s0", path, again=True, stop=stop)
        assert 2000 < db.status().streams[0].position < 4000
    block_size(2**23)
    assert bench.db.feed("s0", path, again=True).position == 4000


def test_the_cursors_of_other_small_files_are_not_fetched(bench, monkeypatch):
    def noted(*given):
        fetched.append(len((found := look_up(*given)).cursors))
        return found

    fetched, look_up, stream = [], LocalDestination.look_up, bench.stream()
    monkeypatch.setattr(LocalDestination, "look_up", noted)
    files = [bench.file(table(row + 1, row), f"{row}.csv") for row in range(30)]
    assert [bench.db.feed(stream, *files).accepted for _ in range(2)] == [30, 0]
    assert max(fetched) == 1
