"""Keys that have seen different levels have different terms, and every table and chart must line them up by name."""

import io
import re
import sqlite3
from contextlib import closing

import numpy as np
import polars as pl
import pytest

from tests.program import sqlite_only

pytestmark = sqlite_only

MONTHS = {"autumn": [9, 10], "spring": [3, 4], "winter": [12, 1, 2, 3]}


def seasons():
    random = np.random.default_rng(0)
    rows = [(season, month) for season, months in MONTHS.items() for month in months * 10]
    frame = pl.DataFrame(rows, ["season", "month"], orient="row").with_columns(temp=random.random(len(rows)))
    return frame.with_columns(y=pl.col("month") ** 2 + 5 * pl.col("temp") + random.normal(size=len(rows)))


def ridge(season):
    """The terms of one key, with the mean and the precision that alpha = beta = 1 gives them."""
    events = seasons().filter(season=season)
    columns = {"1": np.ones(len(events)), "temp": events["temp"]}
    columns |= {f"C(month)[{month}]": events["month"] == month for month in MONTHS[season]}
    design = np.column_stack(list(columns.values()))
    precision = np.eye(len(columns)) + design.T @ design
    return list(columns), np.linalg.solve(precision, design.T @ events["y"].to_numpy()), precision


EXPECTED = {season: dict(zip(*ridge(season)[:2], strict=True)) for season in MONTHS}
MEANS = {(season, term): mean for season, means in EXPECTED.items() for term, mean in means.items()}
REFERENCES = {"autumn": "C(month)[10]", "spring": "C(month)[3]", "winter": "C(month)[1]"}
EFFECTS = {
    (season, term): mean + EXPECTED[season][REFERENCES[season]] * {"1": 1, "temp": 0}.get(term, -1)
    for (season, term), mean in MEANS.items()
}


def effects_in(cells):
    """Read the effects in a table's cells, which are given by season and term."""
    assert {name for name, cell in cells.items() if cell == "reference"} == set(REFERENCES.items())
    return {name: 0 if cell == "reference" else float(cell) for name, cell in cells.items()}


def create_seasons(db):
    db.create("seasons", "regression", "y ~ temp + C(month)", by="season", prior="alpha=1,beta=1")
    db.feed("seasons", seasons())


def test_frames_and_csv(db, cli):
    create_seasons(db)
    result = db.posterior("seasons", matrix=True)
    text = cli.run("posterior", "seasons", "--matrix", "--csv").stdout
    for frame in result.to_polars(), pl.from_pandas(result.to_pandas()), pl.read_csv(io.StringIO(text)):
        assert {(row[0], row[1]): row[2] for row in frame["season", "term", "mean"].rows()} == pytest.approx(MEANS)
        for row in frame.rows(named=True):
            terms, _, precision = ridge(row["season"])
            known = {name: cell for name, cell in row.items() if name.startswith("precision[") and cell is not None}
            line = precision[terms.index(row["term"])]
            assert known == pytest.approx({f"precision[{term}]": cell for term, cell in zip(terms, line, strict=True)})


def test_the_terminal(db, cli):
    create_seasons(db)
    shown = {}
    for block in cli.run("posterior", "seasons").stdout.split("season=")[1:]:
        heading, _, _, *lines = block.strip().splitlines()
        shown |= {(heading.split()[0], line.split()[0]): line.split()[1] for line in lines}
    assert effects_in(shown) == pytest.approx(EFFECTS, rel=5e-3)  # The terminal shows at least three digits.


def test_published_rows(db, location):
    create_seasons(db)
    db.publish("seasons")
    with closing(sqlite3.connect(location)) as connection:
        rows = connection.execute("SELECT key, term, mean FROM posteriors").fetchall()
    assert {(key, term): mean for key, term, mean in rows} == pytest.approx(MEANS)


def term_of(label):
    month = re.search(r"\d+", label)
    return f"C(month)[{month[0]}]" if month else {"intercept": "1"}.get(label, label)


def known(figures):
    return {name: value for name, value in figures.items() if value is not None and np.isfinite(value)}


def test_the_chart_of_coefficients(db):
    create_seasons(db)
    (panel,) = db.chart("seasons", kind="coefficients").panels
    drawn = {
        (season, term_of(label)): mean
        for season in MONTHS
        for mark in panel.marks
        if season in mark.label
        for label, mean in zip(panel.y.categories, mark.x, strict=True)
    }
    assert known(drawn) == pytest.approx(EFFECTS)


def test_the_chart_of_history(db):
    create_seasons(db)
    drawn = {
        (season, term_of(panel.title)): mark.y[-1]
        for panel in db.chart("seasons", kind="history").panels
        for mark in panel.marks
        for season in MONTHS
        if mark.mark == "line" and season in mark.label
    }
    terms = {term for _, term in drawn}
    assert len(terms) > 4
    assert known(drawn) == pytest.approx({name: mean for name, mean in EFFECTS.items() if name[1] in terms})
