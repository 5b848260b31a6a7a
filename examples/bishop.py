"""Draw Bishop's coin and curve (Pattern Recognition and Machine Learning, 1.1, 1.2.6, 2.1.1 and 3.3.2).

    python examples/bishop.py [POINTS.csv]

It writes four pictures, and so needs the extra `plot`. The file has the columns x and t. Without one, the points are
drawn as the book's were: ten values of sin(2πx), with noise of sd 0.3.
"""

import sys

import numpy as np
import polars as pl
from matplotlib.figure import Figure

from streamlearn import Model

BLUE, RED, GREEN = "#0072B2", "#D55E00", "#009E73"
GRID = np.linspace(0, 1, 401)
ALPHA, BETA = 0.005, 11.1  # The precisions of the weights' prior and of the noise, as in figure 1.17


def truth(x):
    return np.sin(2 * np.pi * x)


def noisy_points(x, seed):
    return pl.DataFrame({"x": x, "t": truth(x) + np.random.default_rng(seed).normal(0, 0.3, len(x))})


def panels(title, rows, columns, x_label, y_limits):
    figure = Figure(figsize=(3.2 * columns, 2.3 * rows + 0.9), layout="constrained")
    figure.suptitle(title)
    grid = figure.subplots(rows, columns, sharex=True, sharey=True, squeeze=False)
    for axes in grid.flat:
        axes.set(xlim=(-0.02, 1.02), ylim=y_limits)
        axes.spines[["top", "right"]].set_visible(False)
    for axes in grid[-1]:
        axes.set_xlabel(x_label)
    return figure, grid


def add_legend(figure):
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)


def draw_density(axes, posterior, title, colour):
    axes.plot(GRID, posterior.to_scipy().pdf(GRID), color=colour)
    axes.set_title(f"{title}Beta({posterior.a:g}, {posterior.b:g})", fontsize=10)


def densities():
    """Figure 2.2. A model without events answers with its prior, which any question may replace."""
    figure, grid = panels("The Beta distribution", 1, 4, "μ", (0, 3.2))
    coin = Model("beta", "heads")
    for axes, prior in zip(grid.flat, ["a=0.1,b=0.1", "a=1,b=1", "a=2,b=3", "a=8,b=4"], strict=True):
        draw_density(axes, coin.posterior(prior=prior), "", BLUE)
    return figure


def updates(tosses=(1, 1, 0)):
    """Figure 2.3, for several tosses. Each posterior is the prior of the next toss."""
    figure, grid = panels("prior × likelihood ∝ posterior, one toss at a time", len(tosses), 3, "μ", (0, 2.6))
    coin = Model("beta", "heads", prior="a=2,b=2")
    for (before, likelihood, after), heads in zip(grid, tosses, strict=True):
        draw_density(before, coin.posterior(), "prior: ", RED)
        likelihood.plot(GRID, GRID if heads else 1 - GRID, color=GREEN)
        likelihood.set_title("likelihood of heads: μ" if heads else "likelihood of tails: 1 − μ", fontsize=10)
        coin.learn_one({"heads": heads})
        draw_density(after, coin.posterior(), "posterior: ", BLUE)
    return figure


def polynomial(points, order, prior):
    model = Model("regression", f"t ~ poly(x, {order})" if order else "t ~ 1", prior=prior)
    model.learn_many(points)
    return model


def draw_curve(axes, points, mean, title):
    axes.plot(GRID, truth(GRID), color=GREEN, label="the truth, sin(2πx)")
    axes.plot(GRID, mean, color=RED, label="the fitted curve")
    axes.scatter(points["x"], points["t"], facecolors="none", edgecolors=BLUE, zorder=1.5, label="the points")
    axes.set_title(title, fontsize=10)


def fits(points):
    """Figures 1.4 and 1.7, and table 1.1. A flat prior gives least squares, and `lambda` gives ridge regression."""
    figure, grid = panels("Polynomials of order M, by least squares and with the penalty λ", 2, 3, "x", (-1.8, 1.8))
    cases = [(f"M = {order}", order, "flat") for order in (0, 1, 3, 9)]
    cases += [(f"M = 9, ln λ = {power}", 9, f"lambda={np.exp(power)}") for power in (-18, 0)]
    for axes, (title, order, prior) in zip(grid.flat, cases, strict=True):
        model = polynomial(points, order, prior)
        draw_curve(axes, points, model.predict_arrays({"x": GRID})["mean"], title)
        print(f"{title}:", *(f"{weight:.2f}" for weight in np.array(model.posterior().mean, float)))
    add_legend(figure)
    return figure


def bands(points):
    """Figures 1.17 and 3.8. The band narrows where points arrive, but never below the noise."""
    figure, grid = panels("The predictive distribution, for M = 9", 1, 4, "x", (-1.8, 1.8))
    more = noisy_points(np.random.default_rng(1).random(90), seed=2)
    stream = pl.concat([points.select("x", "t").cast(pl.Float64).sample(fraction=1, shuffle=True, seed=3), more])
    for axes, count in zip(grid.flat, (2, 4, len(points), len(stream)), strict=True):
        found = polynomial(stream[:count], 9, f"alpha={ALPHA},beta={BETA}").predict_arrays(GRID)
        mean, sd = found["mean"], np.sqrt(found["variance"])
        draw_curve(axes, stream[:count], mean, f"after {count} points")
        axes.fill_between(GRID, mean - sd, mean + sd, color=RED, alpha=0.2, linewidth=0, label="the next t, ± 1 sd")
    add_legend(figure)
    return figure


def pictures(file=None):
    points = pl.read_csv(file) if file else noisy_points(np.linspace(0, 1, 10), seed=4)
    return {"densities": densities(), "updates": updates(), "fits": fits(points), "bands": bands(points)}


if __name__ == "__main__":
    for name, figure in pictures(*sys.argv[1:2]).items():
        figure.savefig(f"bishop-{name}.png", dpi=100)
        print(f"Wrote bishop-{name}.png.")
