"""Tables as reports, spreadsheets and R save them give their events, and nothing else, by every way in."""

import gzip
import sys
from subprocess import run

import pytest

from streamlearn import Model
from streamlearn.errors import InputError
from tests.program import Program
from tests.server.daemon import Daemon

ADS = """Campaign report
"March 1, 2025 - March 31, 2025"
Campaign status,Campaign,Device,Clicks,v
{}Enabled,Spring,Mobile,10,20.00
Enabled,Summer,Mobile,30,40.00
{}"""
ADS_TOTALS = "Total: Campaigns, --,,40,60.00\nTotal: Account,,,95,160.00\n"
ANALYTICS = """# ----------
# Reports snapshot
# ----------

# Start date: 20250301
Nth day,{}
0000,{}
0001,{}

# Start date: 20250301
Nth day,{}
0000,{}
0001,{}
"""
DAYS = "".join(f"{day:04},{day % 7}\n" for day in range(300))

# Each file has its values of v, and its number of rejects.
FILES = {
    "totals last": (ADS.format("", ADS_TOTALS), [20, 40], 2),
    "totals first": (ADS.format(ADS_TOTALS, ""), [20, 40], 2),
    "totals of segments": ("d,s,v\nPC,On,30\nTV,On,60\nPC,Total: Account,80\nTV,Total: Account,70\n", [30, 60], 2),
    "total in the last column": ("k,v,note\na,3,\nb,5,\n,8,Grand total\n", [3, 5], 1),
    "total among the keys": ("k,v\na,3\nb,5\nTotal,8", [3, 5], 1),
    "total of distinct users": ("k,v\nTOTAL,70\na,30\nb,50\n", [30, 50], 1),
    "total in German": ("k;v\na;3,5\nb;5,5\nGesamt: Konto;9,0\n", [3.5, 5.5], 1),
    "a sum with points for thousands": ("k;v;w\na;1.200;0,5\nb;900;0,5\n;2.100;0,5\n", [1200, 900], 1),
    "subtotals": ("k,v\nEast,4\nEast,7\nEast Total,11\nWest,20\nWest Total,20\nGrand Total,31\n", [4, 7, 20], 3),
    "unlabelled first": ("day,k,n,v\n2025-03-01,,400,40\n2025-03-01,a,100,10\n2025-03-01,b,300,30\n", [10, 30], 1),
    "unlabelled last": ('k,v\na,"1,200.10"\nb,300.21\n,"1,500.30"', [1200.1, 300.21], 1),
    "a shop": ("k,v\nAldi,10\nLidl,20\nTotal Wine,30\n", [10, 20, 30], 0),
    "a brand": ("k,v\nShell,5\nTotal,7\nBP,6\nTotal,4\nEsso,3\nTotal,19\n", [5, 7, 6, 4, 3, 19], 0),
    "an unread value": ("k,kind,v\na,Partial,5\nb,Total,7\nc,Annular,6\n", [5, 7, 6], 0),
    "a missing key": ("k,v\na,1\nb,0\n,1\n", [1, 0, 1], 0),
    "first table": (ANALYTICS.format("v", 10, 12, "Total revenue", 900, 1100), [10, 12], 2),
    "second table": (ANALYTICS.format("Users", 10, 12, "v", 900, 1100), [900, 1100], 0),
    "far table": (f"Nth day,Users\n{DAYS}\nk,Users,v\na,1,2\nb,3,4\n\nk,w\nc,5\n", [2, 4], 1),
    "a header of two lines": ('k,v\na,1\n\n# Revenue\nk,"Total\nrevenue"\na,900\n', [1], 1),
    "two breakdowns": ("k,v\na,1\nb,2\n\nDevice,v\nPC,3\n", [1, 2], 1),
    "tables under titles": ("k,v,\r\na,1,\r\n,,\r\nPages,,\r\nPage,Views,\r\n/,30,\r\n", [1], 1),
    "a table that goes on": ("k,v\na,1\n\nPage,Views\n/,30\n\n# More\nv,k\n2,b\n", [1, 2], 1),
    "a bad row among blank lines": ("k,v\n\na,1\n\nb,oops\n\nc,3\n\n", [1, 3], 1),
    "paragraphs": ('k,v,text\na,1,"One\n\nk,w,z\nb,9,c"\nd,2,e\n', [1, 2], 0),
    "row names": ('"k","v"\n"1","a",20.5\n"2","b",21.5\n', [20.5, 21.5], 0),
    "row names and empty ends": ("w,v,\n1,5,20,\n2,6,21.5,\n", [20, 21.5], 0),
    "row names with tabs": ("v\tw\nBRCA1\t3\t4\nTP53\t5\t6\n", [3, 5], 0),
    "row names with spaces": ('"k" "v"\n"1" "a b" 2\n"2" "c" 3\n', [2, 3], 0),
    "unquoted decimal commas": ("k,v\n1,2,5\n2,3,5\n" + "".join(f"{k},1,5\n" for k in range(3, 20)) + "a,4\n", [4], 19),
    "row names before two numbers": ('"x" "v"\n"1" 5 100\n"2" 6 200\n"3" 7 300\n', [100, 200, 300], 0),
    "a word for no number after a gap": ("k,v\na,10\nb,12\n\nc,pending\nd,14\ne,16\n", [10, 12, 14, 16], 1),
    "an amount after a gap": ("k,v\na,USD 10\n\nc,USD 12\nd,USD 14\n", [10, 12, 14], 0),
    "tables of one column": ("v\n10\n12\n\nRevenue\n1000\n2000\n", [10, 12], 2),
    "accounts": ("k,v\na,20\nb,35\nTotal Income,55\nc,10\nd,20\nTotal Expenses,30\n", [20, 35, 10, 20], 2),
    "overall": ("k,v\na,10\nb,20\nc,60\nOverall,90\n", [10, 20, 60], 1),
    "a rollup": ("k,w,v\nE,a,10\nE,b,20\nE,,30\nW,a,5\nW,b,7\nW,,12\n,,42\n", [10, 20, 5, 7], 3),
    "a kind of surgery": ("w,k,v\na,Part,10\nb,Total,30\nc,Part,4\nd,Total,33\ne,Total,12\n", [10, 30, 4, 33, 12], 0),
    "aligned": ("  k    day      v\n  001  1997-01-01  11.75\n  002  1997-01-12  12.00\n", [11.75, 12], 0),
    "aligned under a rule": (
        "k         No. of  v\n--------  ------  --\nNew York       1  10\nRome" + " " * 14 + "20\n",
        [10, 20],
        0,
    ),
    "printed by pandas": ("       k  New users   v\nNew York         10 1.5\n    Rome        200 2.5\n", [1.5, 2.5], 0),
    "printed by R": ("              v cyl\nMazda RX4  21.0   6\nValiant    18.1   6\n", [21, 18.1], 0),
    "single spaces": ("k v\r\na 1\r\nb 2\r\n", [1, 2], 0),
    "stray quotes": (
        'k,item,v\na,12" pizza,1\nb,"big" one,2\nc,"open,3\nd,"say "hi"",4\ne,"f,g",5\n',
        [1, 2, 3, 4, 5],
        0,
    ),
    "a stray quote in a number": ('k,item,v\na,b,1"\nc,d,2\n', [2], 1),
}
ENCODINGS = ["utf-8-sig", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"]


def learned(db, stream):
    (found,) = db.posterior(stream).posteriors
    return found.n, found.mean


def expected(values):
    return len(values), pytest.approx(sum(values) / len(values))


@pytest.mark.parametrize("name", FILES)
def test_an_export_gives_its_events_by_every_way_in(bench, block_size, name):
    text, values, rejected = FILES[name]
    path, db = bench.file(text), bench.db

    def stream():
        name = bench.stream("v", "gaussian")
        if "k" in text.split("\n")[0].split(","):
            db.create(f"{name}_keys", "gaussian", "v", by="k", stream=name)
        return name

    shown = db.preview(stream(), path)
    assert (shown.accepted, shown.rejected) == (len(values), rejected)
    for way, size in ((db.backfill, 2**23), (db.feed, 2**23), (db.feed, 7)):
        block_size(size)
        fed = way(stream(), path)
        assert (learned(db, fed.stream), fed.rejected) == (expected(values), rejected)
    assert db.rejects(fed.stream, retry=True).accepted == 0
    assert len(db.rejects(fed.stream).rejects) == rejected


def test_an_export_gives_its_events_over_http(bench):
    with Daemon(Program(str(bench.folder / "reading.db"), bench.folder)) as daemon:
        for name, (text, values, rejected) in FILES.items():
            stream = bench.stream("v", "gaussian")
            if name != "a brand":  # Only as a key can "Total" start a row that counts.
                answer = daemon.post(text.encode("utf-16"), "text/csv", stream).json()
                assert (name, learned(bench.db, stream), answer["rejected"]) == (name, expected(values), rejected)
        text = ANALYTICS.format("Users", 10, 12, "v", 900, 1100)
        assert "Passed over" in daemon.post(text, "text/csv", stream).json()["notes"][0]


def test_aligned_keys_keep_their_spaces(bench):
    text = "    city  New users   v\nNew York         10 1.5\n    Rome        200 2.5\nSan Jose       3000 3.5\n"
    fed = bench.feed(text, model={"family": "gaussian", "formula": "v", "by": "city"})
    means = {entry.key["city"]: entry.mean for entry in bench.db.posterior(fed.stream).posteriors}
    assert means == {"New York": 1.5, "Rome": 2.5, "San Jose": 3.5}


@pytest.mark.parametrize("end", ["", "\n"])
def test_the_total_of_a_long_table_is_no_key(bench, block_size, end):
    block_size(2**17)
    rows = "".join(f"shop {row % 9},{row % 5}\n" for row in range(40_000))
    fed = bench.feed(f"k,v\n{rows}Total,80000{end}", model={"family": "gaussian", "formula": "v", "by": "k"})
    assert bench.rejects(fed) == [(40_002, "the row is a total of others", "Total,80000")]


def test_a_row_that_may_be_a_total_is_named(bench):
    model = {"family": "gaussian", "formula": "v"}
    assert "line 2 may be a total" in bench.feed("k,v\n,40\na,10\nb,30\n", model=model).notes[0]
    fed = bench.feed("k,n,v\na,100,10\nb,300,30\nAll,400,40\n", model=model)
    assert (fed.accepted, fed.notes[0][:9]) == (3, "Line 4 of")


def test_a_word_that_is_named_as_missing_begins_no_table(bench):
    stream, path = bench.stream("v", "gaussian"), bench.file("k,v\na,10\n\nb,lost\nc,14\n")
    bench.db.feed(stream, path, missing=["lost"])
    assert learned(bench.db, stream) == (2, 12)


def test_an_amount_whose_point_may_mark_thousands_is_not_guessed(bench):
    stream, path = bench.stream("v", "gaussian"), bench.file("k,v\na,950 €\nb,1.200 €\nc,12.400 €\n")
    for way in (bench.db.feed, bench.db.backfill):
        with pytest.raises(InputError, match=r"ambiguous.*--decimal"):
            way(stream, path)
    bench.db.feed(stream, path, decimal=",")
    assert learned(bench.db, stream) == (3, 4850)
    assert bench.db.feed(stream, {"v": "1.200 €"}).rejected == 1
    for learn in (Model("gaussian", "v").learn_one, lambda event: Model("gaussian", "v").learn_many([event])):
        with pytest.raises(InputError, match=r"ambiguous.*give a number"):
            learn({"v": "Rp 15.000"})


def test_what_is_passed_over_is_said(bench):
    path = bench.file(ANALYTICS.format("Users", 10, 12, "v", 900, 1100))
    for way in (bench.db.preview, bench.db.feed, bench.db.backfill):
        assert "table of 'Nth day', 'Users' at line 6" in way(bench.stream("v", "gaussian"), path).notes[0]
        assert "table of 'Nth day', 'v' at line 11" in way(bench.stream("users", "gaussian"), path).notes[0]


def test_each_model_learns_from_its_own_table_as_the_file_grows(bench):
    stream, text = bench.stream("users", "gaussian"), ANALYTICS.format("Users", 10, 12, "v", 900, 1100)
    bench.db.create("revenue", "gaussian", "v", stream=stream)
    for grown in (text, text + "0002,1300\n0003,none\n"):
        bench.db.feed(stream, bench.file(grown))
    assert bench.db.rejects(stream, retry=True, missing=["none"]).accepted == 1
    assert (learned(bench.db, stream), learned(bench.db, "revenue")) == ((2, 11), (3, 1100))


def test_another_header_without_a_gap_is_refused(bench):
    with pytest.raises(InputError, match="second header with other columns"):
        bench.feed("day,v\n1,10\nday,revenue\n1,900\n", model={"family": "gaussian", "formula": "v"})


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_a_byte_order_mark_decides_the_encoding(bench, encoding):
    data = (("" if encoding == "utf-8-sig" else "\ufeff") + "é\tv\r\nü\t5\r\nß\t7\r\n").encode(encoding)
    for path in (bench.file(data), bench.file(gzip.compress(data), "a.csv.gz")):
        for way, options in ((bench.db.feed, {}), (bench.db.backfill, {}), (bench.db.feed, {"encoding": "latin-1"})):
            fed = way(bench.stream("v", "gaussian", by="é"), path, **options)
            assert {entry.key["é"]: entry.n for entry in bench.db.posterior(fed.stream).posteriors} == {"ü": 1, "ß": 1}


@pytest.mark.parametrize("name", ["totals last", "unlabelled first", "first table", "aligned"])
def test_an_export_may_come_through_a_pipe(bench, name):
    text, values, _ = FILES[name]
    stream = bench.stream("v", "gaussian")
    command = [sys.executable, "-m", "streamlearn", "--db", bench.folder / "reading.db", "feed", stream, "-"]
    run(command, input=text.encode("utf-16"), capture_output=True, check=False)
    assert learned(bench.db, stream) == expected(values)
