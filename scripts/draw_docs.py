"""Draw the pictures in docs/images from generated events: python scripts/draw_docs.py"""

import runpy
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl
from matplotlib.figure import Figure
from PIL import Image

import streamlearn
from streamlearn.plots.chart import Chart
from streamlearn.plots.figure import draw

ROOT = Path(__file__).parents[1]
IMAGES = ROOT / "docs" / "images"
FORMULA = "load ~ fourier(hour, 24, 3)"


def learn(db: streamlearn.Database) -> None:
    random = np.random.default_rng(11)
    page = random.integers(0, 3, 12_000)
    bought = random.random(len(page)) < np.array([0.050, 0.064, 0.055])[page]
    db.create("signup", "beta", "bought", by="page")
    db.feed("signup", pl.DataFrame({"page": np.array(["plain", "short", "video"])[page], "bought": bought}))

    shop = random.choice(12, 600, p=random.dirichlet(np.full(12, 3)))
    db.create("returns", "poisson", "returns", by="shop", prior="pooled")
    db.feed("returns", pl.DataFrame({"shop": shop + 1, "returns": random.poisson(random.gamma(9, 0.4, 12)[shop])}))

    hour = np.append([3, 10.5, 18.5, 7.5, 21, 13, 1, 16], random.uniform(0, 24, 192))
    turn = 2 * np.pi * hour / 24
    load = -0.8 * np.cos(turn - 0.7) - 0.55 * np.sin(2 * turn + 0.6) + random.normal(0, 0.22, len(hour))
    db.create("wave", "regression", FORMULA, prior="alpha=5,beta=20")
    db.feed("wave", pl.DataFrame({"hour": hour, "load": load}))


def save(picture: Chart | Figure, name: str, dpi: int = 100) -> None:
    """Save a picture with a palette, which makes the file a third of the size."""
    buffer = BytesIO()
    figure = draw(picture) if isinstance(picture, Chart) else picture
    figure.savefig(buffer, format="png", dpi=dpi)
    Image.open(buffer).convert("RGB").quantize(255, Image.Quantize.MAXCOVERAGE).save(IMAGES / name, optimize=True)


def learning(db: streamlearn.Database) -> Chart:
    """Chart one model at three positions, side by side."""
    charts = [db.chart("wave", {"hour": "0..24"}, at=position) for position in (3, 12, 200)]
    axis = charts[0].panels[0].y.model_copy(update={"low": -2.5, "high": 2.5})
    panels = [
        each.panels[0].model_copy(update={"title": f"After {each.position} events", "y": axis}) for each in charts
    ]
    words = {"title": "What one model knew at three positions of its log", "subtitle": FORMULA}
    return charts[-1].model_copy(update={**words, "panels": panels, "columns": 3})


if __name__ == "__main__":
    with TemporaryDirectory() as folder, streamlearn.open(f"{folder}/docs.db") as db:
        learn(db)
        save(learning(db), "readme.png", dpi=125)
        save(db.chart("signup"), "density.png")
        save(db.chart("signup", kind="history"), "history.png")
        save(db.chart("returns"), "intervals.png")
        save(db.chart("wave", at=12), "curve.png")
    for name, figure in runpy.run_path(str(ROOT / "examples" / "bishop.py"))["pictures"]().items():
        save(figure, f"bishop-{name}.png")
