"""Public files, against pandas' reading of them."""

import json

import pandas as pd
import pytest

from tests.sources.expected import digest_of

AIR = {"sep": ";", "decimal": ",", "na_values": ["-200", "-200,0"], "parse_dates": ["Date"], "dayfirst": True}
SEOUL = {"encoding": "latin-1", "parse_dates": ["Date"], "dayfirst": True}
DATED = {"time": "Date", "half_life": "90d"}


@pytest.mark.parametrize(
    ("name", "options", "theirs", "model"),
    [
        ("AirQualityUCI.csv", {"missing": "-200"}, AIR, {"formula": "`CO(GT)` ~ T + AH + `PT08.S1(CO)`", **DATED}),
        ("winequality-red.csv", {}, {"sep": ";"}, {"formula": "quality ~ `fixed acidity` + density + pH"}),
        ("bank.csv", {}, {"sep": ";", "true_values": ["yes"], "false_values": ["no"]}, {"formula": "y ~ age + C(job)"}),
        ("SeoulBikeData.csv", {"encoding": "latin-1"}, SEOUL, {"formula": "Hour ~ `Temperature(°C)`", **DATED}),
        (
            "open_bandit.csv.gz",
            {},
            {"parse_dates": ["timestamp"], "date_format": "ISO8601"},
            {"family": "beta", "formula": "click", "by": "item_id", "time": "timestamp", "half_life": "1d"},
        ),
    ],
)
def test_a_public_file(bench, data, name, options, theirs, model):
    frame = pd.read_csv(data / name, **theirs).dropna(how="all")
    fed = bench.feed(data / name, model=model, **options)
    assert (fed.read, fed.rejected) == (len(frame), 0)
    assert bench.digest(fed.stream) == digest_of(frame.iloc[:, :17].to_dict("records"), **model)


def test_csv_spectrum(bench, data):
    paths = sorted((data / "csv_spectrum" / "csvs").glob("*.csv"))
    assert len(paths) == 11
    for path in paths:
        stream = bench.stream()
        bench.db.drop(stream)  # With no model, every field is kept as it was written.
        bench.db.feed(stream, path)
        bench.db.export(stream, export := bench.folder / "export.jsonl")
        rows = [json.loads(line) for line in export.read_text("utf-8").splitlines()]
        expected = json.loads(next((data / "csv_spectrum").glob(f"*/{path.stem}.json")).read_text("utf-8"))
        assert [{name: row[name] or "" for name in row if name != "_position"} for row in rows] == expected
