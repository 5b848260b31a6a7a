"""Formulas, priors and options: their one spelling, and their refusals."""

import re

import pytest

from streamlearn import Model, Spec
from streamlearn.errors import QueryError, SpecError


def refused(words, *arguments, **options):
    with pytest.raises(SpecError, match=re.escape(words)):
        Spec.of(*arguments, **options)


@pytest.mark.parametrize(
    ("written", "spelt"),
    [
        ("y~1+x", "y ~ x"),
        ("y ~ -1 + poly(x,1)", "y ~ x - 1"),
        ("y ~ 0 + C(x) + x", "y ~ C(x) + x - 1"),
        ("y ~ poly(x, 0)", "y ~ 1"),
        ("y ~ a*b + b*c:d + b:a", "y ~ a + b + a:b + c:d + b:c:d"),
        ("log(y)~fourier(t,1w,2)+fourier(t,24.0,1)", "log(y) ~ fourier(t, 7d, 2) + fourier(t, 24, 1)"),
        ("`y` ~ `a+b` + `2` + größe.cm + log", "y ~ `a+b` + `2` + größe.cm + log"),
    ],
)
def test_a_formula_has_one_spelling(written, spelt):
    assert Spec.of("regression", written).formula == Spec.of("regression", spelt).formula == spelt


@pytest.mark.parametrize(
    ("formula", "words"),
    [
        ("", "ends where it needs a field's name"),
        ("y", "as in 'y ~ x'"),
        ("y ~", "ends where it needs a field's name"),
        ("y ~ shop name", "backticks"),
        ("y ~ a-b", "takes away b, which is not among its terms"),
        ("y ~ expo(x)", "calls expo(), which is no function (did you mean 'exp'?)"),
        ("y ~ poly(x)", "as in poly(x, 3)"),
        ("y ~ poly(x, 21)", "at most 20"),
        ("y ~ C(x", "needs ')'"),
        ("y ~ x + poly(x, 2)", "uses 'x' twice"),
        ("y ~ x:x", "use poly()"),
        ("y ~ a*b*c*d*e*f", "more than 5 parts"),
        ("y ~ poly(a, 20):b", "add up to more than 20"),
        ("y ~ fourier(t, 0, 2)", "a positive period"),
        ("y ~ fourier(t, 24)", "a number of harmonics"),
        ("y + z ~ x", "several outcomes"),
        ("log(y) ~ y", "its outcome 'y'"),
        ("y ~ y", "its outcome 'y'"),
        ("y ~ 0", "no terms"),
        ("y ~ _position", "cannot read a field named '_position'"),
    ],
)
def test_a_bad_formula_is_explained(formula, words):
    refused(words, "regression", formula)


@pytest.mark.parametrize(
    ("family", "prior", "words"),
    [
        ("beta", "flat", "a=A,b=B; jeffreys"),
        ("poisson", "a=1,b=0", "b must be a positive number"),
        ("gaussian", "pooled", "flat; alpha=A,a=A,b=B"),
        ("categorical", "a=-1", "a must be a positive number"),
        ("beta", "a=1", "is not one that this family takes"),
        ("beta", "a=1,b=1,a=2", "is not one that this family takes"),
        ("beta", "a=0,b=1", "a must be a positive number"),
        ("beta", "a=1,b=nan", "b must be a positive number"),
        ("regression", "alpha=1,beta=1,mean=x", "mean must be a number"),
        ("regression", "alpha=1e61,beta=1", "to 1e+60"),
    ],
)
def test_a_bad_prior_is_explained(family, prior, words):
    refused(words, family, "y ~ x" if family == "regression" else "y", prior=prior)


@pytest.mark.parametrize(
    ("family", "formula", "options", "words"),
    [
        ("betta", "y", {}, "did you mean 'beta'"),
        ("poisson", "a + b", {}, "one field"),
        ("categorical", "log(c)", {}, "one field"),
        ("gaussian", "y ~ x", {}, "use a regression"),
        ("gaussian", "x + x", {}, "names a field twice"),
        ("beta", "y", {"exposure": "e"}, "no use for --exposure"),
        ("beta", "y", {"half_life": "7d"}, "needs --time"),
        ("beta", "y", {"half_life": "7 days"}, "such as 7d"),
        ("beta", "y", {"half_life": 0}, "from 0.001"),
        ("beta", "y ~ x", {}, "one field"),
        ("beta", "y", {"by": ["a", "a"]}, "twice"),
        ("beta", "y", {"wieght": "w"}, "'wieght' is not valid"),
        ("regression", "y ~ x", {"trials": "m"}, "no use for --trials"),
    ],
)
def test_a_bad_option_is_explained(family, formula, options, words):
    refused(words, family, formula, **options)


def test_a_bad_query_is_explained():
    model = Model("beta", "y", by="shop")
    for words, options in [("no matrix", {"matrix": True}), ("between 0 and 1", {"level": 95})]:
        with pytest.raises(QueryError, match=words):
            model.posterior({"shop": "a"}, **options)
    with pytest.raises(QueryError, match="did you mean 'shop'"):
        model.posteriors({"shopp": "a"})


def test_a_spec_survives_its_own_dump_and_equal_half_lives_are_equal():
    spec = Spec.of("poisson", "y", exposure="e", time="t", half_life="168h")
    assert spec == Spec.of(**spec.model_dump()) == Spec.of("poisson", "y", exposure="e", time="t", half_life="1w")
