import mpmath
import numpy as np
import polars as pl
import pytest

from streamlearn.errors import QueryError


def test_bishops_curve_has_the_evidence_of_a_gaussian_process(db, data):
    """Before any data, t is N(0, I/β + ΦΦᵀ/α)."""
    curve = pl.read_csv(data / "prml/curvefitting.csv")
    db.create("m", "regression", "t ~ poly(x, 9)")
    db.feed("m", curve)
    expected = {}
    with mpmath.workdps(40):
        t = mpmath.matrix(curve["t"].to_list())
        for order in range(10):
            design = mpmath.matrix([[mpmath.mpf(x) ** k for k in range(order + 1)] for x in curve["x"]])
            covariance = mpmath.eye(10) / 11.1 + design * design.T / 0.005
            distance = (t.T * mpmath.lu_solve(covariance, t))[0]
            expected[order] = float(-(distance + mpmath.log(mpmath.det(2 * mpmath.pi * covariance))) / 2)
    (ranking,) = db.select("m", prior="alpha=0.005,beta=11.1").keys
    assert {each.order: each.log_evidence for each in ranking.orders} == pytest.approx(expected, rel=1e-12)
    assert [each.order for each in ranking.orders] == sorted(expected, key=expected.get, reverse=True)
    assert ranking.orders[0].probability == pytest.approx(
        1 / np.exp(np.array([*expected.values()]) - max(expected.values())).sum()
    )


@pytest.mark.parametrize("prior", ["auto", "alpha=0.1,a=1,b=1"])
@pytest.mark.parametrize("rest", [" + u + C(shop)", " + u - 1"])
def test_each_order_has_the_evidence_of_a_model_of_that_order(db, prior, rest):
    random = np.random.default_rng(0)
    x, u, noise = random.normal(size=(3, 200))
    db.create("m", "regression", "y ~ poly(x, 4)" + rest, prior=prior)
    db.feed("m", pl.DataFrame({"x": x, "u": u, "shop": random.choice(["a", "b"], 200), "y": x**2 + u + noise}))
    (ranking,) = db.select("m").keys
    assert ranking.best == 2
    for each in ranking.orders:
        db.create(f"m{each.order}", "regression", f"y ~ poly(x, {each.order}){rest}", prior=prior, stream="m")
        assert each.log_evidence == pytest.approx(db.posterior(f"m{each.order}").posteriors[0].log_evidence)


def test_each_key_has_its_own_ranking(db):
    x, noise = np.random.default_rng(0).normal(size=(2, 100))
    db.create("m", "regression", "y ~ poly(x, 3) - 1", by="k")
    for key, y in [("line", 3 * x + noise), ("cubic", x**3 + noise)]:
        db.feed("m", pl.DataFrame({"k": key, "x": x, "y": y}))
    cubic, line = db.select("m").keys
    assert (cubic.best, line.best, len(line.orders)) == (3, 1, 3)
    assert "a higher one may be better" in cubic.notes[0]
    (empty,) = db.select("m", {"k": "none"}).keys
    assert empty.best is None
    assert "The events so far cannot rank the orders." in empty.notes


@pytest.mark.parametrize(
    ("definition", "prior", "message"),
    [
        (("beta", "y"), None, "this is the beta model"),
        (("regression", "y ~ x"), None, r"poly\(\) of order 2 or more"),
        (("regression", "y ~ poly(x, 2)"), "flat", "arbitrary factor"),
    ],
)
def test_orders_that_cannot_be_ranked_say_why(db, definition, prior, message):
    db.create("m", *definition, prior=prior)
    with pytest.raises(QueryError, match=message):
        db.select("m")
