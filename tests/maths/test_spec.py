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
        ("y ~ a-b", "1 after '-'"),
        ("y ~ exp(x)", "calls exp()"),
        ("y ~ poly(x)", "as in poly(x, 3)"),
        ("y ~ poly(x, 21)", "at most 20"),
        ("y ~ C(x", "needs ')'"),
        ("y ~ x + poly(x, 2)", "uses 'x' twice"),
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
