"""Charts as figures and files. Any warning of matplotlib's, such as of a missing glyph, fails a test."""

import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import pytest
from click.testing import CliRunner
from matplotlib.figure import Figure
from matplotlib.text import Text

from streamlearn.cli.main import cli as commands
from streamlearn.errors import ExtraError, InputError
from streamlearn.plots.chart import KINDS
from tests.program import sqlite_only
from tests.service.events import create, events

pytestmark = sqlite_only

AWKWARD = ["<script>alert(1)</script>", "$x^$", "שלום مرحبا", "日本語\U000f0000", "W" * 1000, "_a\u202eb\nc"]


@pytest.fixture
def fed(db):
    create(db)
    db.feed("s", events(60))
    return db


def texts(figure):
    figure.draw_without_rendering()
    return [text for text in figure.findobj(Text) if text.get_visible() and text.get_text()]


@pytest.mark.parametrize(("suffix", "start"), [("png", b"\x89PNG"), ("SVG", b"<?xml"), ("pdf", b"%PDF")])
def test_the_name_chooses_the_format(fed, tmp_path, suffix, start):
    figure = fed.plot("rate", output=tmp_path / f"rate.{suffix}")
    assert (tmp_path / f"rate.{suffix}").read_bytes().startswith(start)
    assert isinstance(figure, Figure)
    assert figure.canvas.manager is None  # pyplot does not hold it.


def test_a_figure_draws_its_chart(fed):
    figure = fed.plot("line", {"shop": "shop1"})
    (axes,), (panel,) = figure.axes, figure.chart.panels
    assert (axes.get_xlabel(), axes.get_ylabel(), axes.get_ylim()) == ("x", "y", (panel.y.low, panel.y.high))
    assert axes.lines[-1].get_xydata().T.tolist() == [panel.marks[-1].x, panel.marks[-1].y]
    labels = [text.get_text() for text in figure.legends[0].get_texts()]
    assert labels == ["next observation, 95%", "mean, 95%", "posterior draws", "events", "mean"]
    assert figure._repr_png_().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("family", "formula", "by", "kind"),
    [
        ("beta", "`$w^$`", "_key", "density"),
        ("beta", "`$w^$`", "_key", "intervals"),
        ("regression", "y ~ x", "_key", "curve"),
        ("regression", "y ~ C(_key)", (), "coefficients"),
    ],
)
def test_awkward_text_stays_text_and_inside_the_figure(db, tmp_path, family, formula, by, kind):
    db.create("m", family, formula, by=by)
    db.feed("m", [{"_key": AWKWARD[n % 6], "$w^$": n % 5 < 2, "x": n, "y": np.sin(n)} for n in range(36)])
    figure = db.plot("m", kind=kind, output=tmp_path / "m.svg")
    shown = texts(figure)
    for part in "<script>alert(1)</script>", "$x^$", "שלום مرحبا", "\\U000f0000", "WW…WW", "_a\\u202eb\\nc":
        box = next(text for text in shown if part in text.get_text()).get_window_extent()
        assert 0 <= box.x0 < box.x1 <= figure.bbox.x1
    assert "script" not in {element.tag.rpartition("}")[2] for element in ElementTree.parse(tmp_path / "m.svg").iter()}


def test_every_scale_is_drawn_even_at_the_ends_of_float64(db):
    db.create("m", "regression", "log(y) ~ poly(x, 5)", prior="alpha=1e-6,a=1,b=1", time="t")
    assert db.plot("m").axes[0].get_yscale() == "log"
    db.feed("m", [{"x": day / 9, "y": 1 + day % 3, "t": f"2024-03-{day:02}"} for day in range(1, 10)])
    assert "2024-Mar" in {text.get_text() for text in texts(db.plot("m", {"x": 0.5}, kind="history"))}
    assert "100%" in {text.get_text() for text in texts(db.plot("m", kind="evidence"))}
    assert "perfect calibration" in {text.get_text() for text in texts(db.plot("m", kind="calibration"))}


def test_a_figure_with_nothing_to_draw_says_why(fed):
    figure = fed.plot("line", at=0)
    assert figure.axes == []
    assert "the auto prior needs some" in texts(figure)[-1].get_text()


def test_a_file_that_cannot_be_written_is_refused(fed, tmp_path):
    with pytest.raises(InputError, match=r"end its name in \.png, \.svg or \.pdf"):
        fed.plot("rate", output=tmp_path / "rate.jpg")
    with pytest.raises(InputError, match="No such file or directory"):
        fed.plot("rate", output=tmp_path / "absent" / "rate.png")
    assert list(tmp_path.glob("*rate*")) == []


def test_only_a_figure_needs_the_extra(fed, monkeypatch):
    script = "import sys, streamlearn.plots.kinds, streamlearn.service.database; print('matplotlib' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "False\n"
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(ExtraError, match=r"pip install 'streamlearn\[plot\]'"):
        fed.plot("rate")


def test_the_command(fed, cli, tmp_path):
    assert f"[{'|'.join(KINDS)}]" in CliRunner().invoke(commands, ["plot", "--help"]).output
    assert cli.json("plot", "rate", "--kind", "history", "--top", 2, "--at", 40, "--output", "rate.png") == {
        "model": "rate",
        "position": 40,
        "kind": "history",
        "file": "rate.png",
        "notes": [
            "Of 5 keys, the 2 with the most events are drawn; --top shows others.",
            "The probability of being best is among the keys that are drawn.",
        ],
    }
    assert (tmp_path / "rate.png").read_bytes().startswith(b"\x89PNG")
