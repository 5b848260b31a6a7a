"""The quadrature, against closed forms and against integrals taken another way."""

from fractions import Fraction
from itertools import combinations, pairwise
from math import comb, pi, sqrt

import mpmath
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, special, stats

from streamlearn.analysis.lift import Pairs
from streamlearn.analysis.ranks import chances_among_first, chances_and_losses
from streamlearn.errors import QueryError
from streamlearn.families.beliefs import BetaBeliefs, GammaBeliefs, StudentBeliefs

INF = float("inf")
KINDS = {
    BetaBeliefs: stats.beta,
    GammaBeliefs: lambda shape, rate: stats.gamma(shape, scale=1 / rate),
    StudentBeliefs: lambda centre, scale, df: stats.t(df, centre, scale),
}


def beliefs(kind, *keys):
    return kind(*np.array(keys, float).T)


def ranked(kind, *keys, sign=1):
    return chances_and_losses(beliefs(kind, *keys), np.array([len(keys)]), sign)


def by_scipy(kind, keys, sign):
    """∫ fₖ·Π Fⱼ and ∫ Fₖ·(1 − Π Fⱼ), with scipy's own distribution functions, between the keys' quantiles."""
    law = KINDS[kind](*np.array(keys, float).T)
    tails = np.array([[1e-14], [1e-10], [1e-7], [1e-4], [0.02], [0.5]])
    edges = np.unique([law.ppf(tails), law.isf(tails)])
    others = ~np.eye(len(keys), dtype=bool)

    def integrands(x):
        x = x[..., np.newaxis]
        behind = law.cdf(x) if sign > 0 else law.sf(x)
        rest = np.where(others, behind[..., np.newaxis, :], 1).prod(axis=-1)
        return np.stack([law.pdf(x) * rest, behind * (1 - rest)]).swapaxes(1, 2)

    return sum(integrate.fixed_quad(integrands, *ends, n=150)[0] for ends in pairwise(edges))


@given(st.lists(st.integers(1, 40), min_size=4, max_size=4))
def test_two_betas_match_exact_fractions(counts):
    def beta(a, b):
        return Fraction(1, a * comb(a + b - 1, a))

    def beats(a, b, c, d):
        return sum(beta(c + i, b + d) / ((b + i) * beta(1 + i, b) * beta(c, d)) for i in range(a))

    a, b, c, d = counts
    loss = Fraction(c, c + d) * beats(c + 1, d, a, b) - Fraction(a, a + b) * beats(c, d, a + 1, b)
    chances, losses = ranked(BetaBeliefs, (a, b), (c, d))
    assert chances[0] == pytest.approx(float(beats(a, b, c, d)), abs=1e-12)
    assert losses[0] == pytest.approx(float(loss), abs=1e-12)


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(
    ("kind", "keys"),
    [
        (BetaBeliefs, [(1, 1), (3e8, 7e8), (31, 71), (3.0001e8, 7e8)]),
        (BetaBeliefs, [(1, 1e9), (2, 1e9), (4, 3e9)]),
        (GammaBeliefs, [(1, 1), (1e6, 1e6), (40, 39), (3, 5)]),
        (StudentBeliefs, [(0, 1, 5), (0.5, 1e-3, 4), (-3, 10, 30), (1, 0.1, 1e9)]),
    ],
)
def test_unlike_keys_match_scipy(kind, keys, sign):
    assert np.array(ranked(kind, *keys, sign=sign)) == pytest.approx(by_scipy(kind, keys, sign), abs=1e-9)


@given(st.floats(-3, 9), st.floats(-3, 9), st.floats(-3, 3))
def test_two_gammas_match_the_incomplete_beta_function(first, second, gap):
    a, b = 10**first, 10**second
    rate = b / a * np.exp(gap * min(1, sqrt(1 / a + 1 / b)))
    chances, _ = ranked(GammaBeliefs, (a, 1), (b, rate))
    expected = 1 - special.betainc(a, b, 1 / (1 + rate)) if rate > 1 else special.betainc(b, a, rate / (1 + rate))
    assert chances[0] == pytest.approx(expected, abs=1e-9)


def test_a_thousand_keys_of_every_size_match_a_closed_form():
    """Beta(a, 1) has the cdf xᵃ, so the largest is Beta(Σa, 1), and a key leads with probability a / Σa."""
    for a in (np.ones(1000), np.geomspace(0.5, 1e9, 1000), np.geomspace(1e-4, 1, 1000)):
        chances, losses = chances_and_losses(BetaBeliefs(a, np.ones(1000)), np.array([1000]))
        assert chances == pytest.approx(a / a.sum(), abs=1e-11)
        assert losses == pytest.approx(a.sum() / (a.sum() + 1) - a / (a + 1), abs=1e-11)


def test_a_thousand_narrow_gaussians_lose_the_expected_maximum():
    expected = mpmath.quad(lambda x: 1000 * x * mpmath.npdf(x) * mpmath.ncdf(x) ** 999, [0, 2, 3, 4, 6, 10])
    chances, losses = ranked(StudentBeliefs, *[(1e9, 1e-3, INF)] * 1000)
    assert chances == pytest.approx(1e-3, abs=1e-12)
    assert losses == pytest.approx(float(expected) * 1e-3, rel=1e-10)


def test_cauchy_beliefs_have_chances_but_no_loss():
    chances, losses = ranked(StudentBeliefs, (0, 1, 1), (1, 1e-3, 1))
    assert chances[1] == pytest.approx(0.5 + np.arctan(1 / 1.001) / pi, abs=1e-11)
    assert np.isnan(losses).all()


def test_the_loss_holds_where_the_mean_barely_exists():
    df, g = mpmath.mpf("1.05"), mpmath.gamma
    half_gini = 2 * mpmath.sqrt(df / pi) * g((df + 1) / 2) ** 2 * g(df - 0.5) / ((df - 1) * g(df / 2) ** 2 * g(df))
    assert ranked(StudentBeliefs, (0, 1, 1.05), (0, 1, 1.05))[1] == pytest.approx(float(half_gini), abs=1e-9)


def test_contests_side_by_side_are_as_they_are_alone():
    random = np.random.default_rng(0)
    sizes = random.integers(2, 9, 300)
    keys = BetaBeliefs(*10 ** random.uniform(-1, 6, (2, sizes.sum())))
    together = np.array(chances_and_losses(keys, sizes))
    for start, stop in list(pairwise([0, *sizes.cumsum()]))[::13]:
        alone = np.array(chances_and_losses(keys[start:stop], np.array([stop - start])))
        assert together[:, start:stop] == pytest.approx(alone, abs=1e-12)


def test_beliefs_narrower_than_float64_are_refused():
    with pytest.raises(QueryError, match="too narrow"), np.errstate(all="ignore"):
        ranked(BetaBeliefs, (1e50, 3e50), (1e50, 3e50))


@pytest.mark.parametrize("rows", list(combinations(range(4), 2)))
def test_the_first_two_of_exponentials_follow_from_their_rates(rows):
    rates = np.array([1.0, 2, 5, 300])
    total = rates.sum()
    expected = [r / total + sum(s / total * r / (total - s) for s in rates if s != r) for r in rates[list(rows)]]
    found = chances_among_first(GammaBeliefs(np.ones(4), rates), np.array(rows), sign=-1)
    assert found == pytest.approx(expected, abs=1e-11)


def test_the_first_forty_of_equals_are_equally_likely():
    found = chances_among_first(beliefs(BetaBeliefs, *[(30, 70)] * 200), np.arange(40))
    assert found == pytest.approx(0.2, abs=1e-10)


@pytest.mark.parametrize(
    ("kind", "x", "y", "law"),
    [
        (BetaBeliefs, (1, 1), (1, 1), stats.triang(0.5, -1, 2)),
        (GammaBeliefs, (1, 2), (1, 2), stats.laplace(0, 0.5)),
        (StudentBeliefs, (5, 3, INF), (1, 4, INF), stats.norm(4, 5)),
        (StudentBeliefs, (5, 1e-6, INF), (1, 4, INF), stats.norm(4, 4)),
        (StudentBeliefs, (0, 1, 1), (2, 0.01, 1), stats.cauchy(-2, 1.01)),
    ],
)
def test_a_difference_has_its_known_interval(kind, x, y, law):
    with np.errstate(all="ignore"):
        found = Pairs(beliefs(kind, x), beliefs(kind, y)).difference_interval(0.9)
    assert found[0] == pytest.approx(law.interval(0.9), rel=1e-7)


@pytest.mark.parametrize(("a", "b"), [(0.5, 0.5), (3, 1e6), (1e6, 3), (250, 300)])
def test_a_ratio_of_gammas_is_an_f_variable(a, b):
    with np.errstate(all="ignore"):
        found = Pairs(beliefs(GammaBeliefs, (a, a)), beliefs(GammaBeliefs, (b, 2 * b))).ratio_interval(0.95)
    assert found[0] / 2 == pytest.approx(stats.f(2 * a, 2 * b).interval(0.95), rel=1e-7)


@pytest.mark.parametrize("x", [(-5, 0.01), (0.2, 3)])
def test_a_ratio_of_gaussians_follows_fieller(x):
    with np.errstate(all="ignore"):
        ends = Pairs(beliefs(StudentBeliefs, (*x, INF)), beliefs(StudentBeliefs, (10, 1, INF))).ratio_interval(0.95)[0]
    assert stats.norm.cdf((10 * ends - x[0]) / np.hypot(x[1], ends)) == pytest.approx([0.025, 0.975], abs=1e-9)
