"""Results as readable text."""

from streamlearn.cli.present import present
from tests.program import sqlite_only


@sqlite_only
def test_a_comparison_shows_the_digits_in_which_its_keys_differ(db):
    db.create("m", "gaussian", "y", by="arm", prior="flat")
    db.feed("m", [{"arm": arm, "y": 1e9 + shift + y} for arm, shift in [("a", 0), ("b", 0.5)] for y in (1, 2, 3.75)])
    assert [line.split()[2] for line in present(db.compare("m")).splitlines()[-2:]] == [
        "1000000002.25",
        "1000000002.75",
    ]
