"""Fit a polynomial to noisy points of sin(2πx), as in Bishop's section 1.2: `python examples/curve.py`.

It writes curve.png, and so needs the extra `plot`.
"""

from tempfile import TemporaryDirectory

import numpy as np
import polars as pl

import streamlearn

random = np.random.default_rng(0)
x = random.random(200)
points = pl.DataFrame({"x": x, "t": np.sin(2 * np.pi * x) + random.normal(0, 0.3, len(x))})

with TemporaryDirectory() as folder, streamlearn.open(f"{folder}/curve.db") as db:
    db.create("curve", "regression", "t ~ poly(x, 9)", prior="alpha=0.005,beta=11.1")
    db.feed("curve", points)

    print("The curve at x = 0.25, where the truth is 1:")
    for position in (2, 10, 50, 200):
        (prediction,) = db.predict("curve", {"x": 0.25}, at=position).predictions
        low, high = prediction.mean_interval
        print(f"  after {position:3} points  {prediction.mean:5.2f}  ({low:5.2f} to {high:5.2f})")

    print("The order that the evidence favours:", db.select("curve").keys[0].best)
    db.plot("curve", at=10, output="curve.png")
    print("curve.png shows what the model knew after 10 points.")
