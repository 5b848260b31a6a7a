"""The pictures of Bishop's chapter show what the book's formulas and tables give."""

import runpy

import numpy as np
import pytest
from pytest import approx
from scipy import stats

import streamlearn
from tests.pages import shell
from tests.program import ROOT

EXAMPLE = ROOT / "examples" / "bishop.py"


@pytest.fixture(scope="module")
def bishop():
    return runpy.run_path(str(EXAMPLE))


def test_the_books_points_give_its_table_of_weights(data, tmp_path):
    report = shell(f"python '{EXAMPLE}' '{data}/prml/curvefitting.csv'", tmp_path).stdout
    assert "M = 1: 0.82 -1.27\nM = 3: 0.31 7.99 -25.43 17.37\nM = 9: 0.35 232.37 -5321.83 48568.31" in report
    assert len(list(tmp_path.glob("bishop-*.png"))) == 4


def test_each_posterior_is_its_prior_times_the_likelihood(bishop):
    curves = np.array([axes.lines[0].get_ydata() for axes in bishop["updates"]().axes]).reshape(3, 3, -1)
    for prior, likelihood, posterior in curves:
        product = prior * likelihood
        assert posterior == approx(product / np.trapezoid(product, bishop["GRID"]), rel=1e-4)


def test_the_band_is_that_of_equations_1_70_to_1_72(bishop):
    points = bishop["noisy_points"](np.linspace(0, 1, 10), seed=0)
    axes, design = bishop["bands"](points).axes[2], np.vander(points["x"], 10)
    covariance = np.linalg.inv(0.005 * np.eye(10) + 11.1 * design.T @ design)
    at = np.vander([0.5], 10)[0]
    mean, sd = 11.1 * at @ covariance @ design.T @ points["t"].to_numpy(), np.sqrt(1 / 11.1 + at @ covariance @ at)
    outline = axes.collections[1].get_paths()[0].vertices
    assert sorted(outline[outline[:, 0] == 0.5, 1]) == approx([mean - sd, mean + sd])


@pytest.mark.parametrize("zeros", [0, 5])
def test_a_chart_shows_the_body_of_a_density_that_is_infinite_at_its_end(tmp_path, zeros):
    with streamlearn.open(tmp_path / "a.db") as db:
        db.create("coin", "beta", "heads", prior="a=0.1,b=0.1")
        db.feed("coin", [{"heads": 0}] * zeros)
        (panel,) = db.chart("coin").panels
    belief = stats.beta(0.1, 0.1 + zeros)
    assert panel.x.low == 0 and panel.x.high >= belief.ppf(0.975)
    assert 0.05 < belief.pdf(panel.x.high / 4) / panel.y.high < 1
