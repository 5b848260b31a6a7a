"""Formulas as statsmodels and R users type them give the fits of least squares, or say what to type."""

import re

import numpy as np
import pandas as pd
import pytest

from streamlearn import Model, Spec
from streamlearn.errors import SpecError


@pytest.fixture(scope="module")
def frame():
    random = np.random.default_rng(0)
    numbers = {name: random.uniform(1, 10, 300) for name in ["x", "z", "a b", "y"]}
    return pd.DataFrame(numbers | {"g": random.choice(list("uvw"), 300), "result": random.choice(["won", "lost"], 300)})


def by_level(frame, *columns):
    return [(frame.g == level) * column for level in "uvw" for column in columns]


@pytest.mark.parametrize(
    ("formula", "design"),
    [
        ("y ~ x + I(x**2)", lambda d: [d.y, 1, d.x, d.x**2]),
        ("np.log(y + 1) ~ np.log(x) + sqrt(z)", lambda d: [np.log1p(d.y), 1, np.log(d.x), np.sqrt(d.z)]),
        ("y ~ (x + z)*C(g)", lambda d: [d.y, *by_level(d, 1, d.x, d.z)]),
        ("y ~ factor(g)/x", lambda d: [d.y, *by_level(d, 1, d.x)]),
        ("y ~ (x + z + Q('a b'))^2 - x:z", lambda d: [d.y, 1, d.x, d.z, d["a b"], d.x * d["a b"], d.z * d["a b"]]),
        ("I(y/z) ~ C(x > 5) + pmax(x - 5, 0)", lambda d: [d.y / d.z, 1, d.x > 5, np.maximum(d.x - 5, 0)]),
        ("result[won] ~ I(g == 'u'):log10(x) - 1", lambda d: [d.result == "won", (d.g == "u") * np.log10(d.x)]),
        ("y ~ poly(x - z, 2, raw=TRUE)", lambda d: [d.y, 1, d.x - d.z, (d.x - d.z) ** 2]),
    ],
)
def test_predictions_from_raw_fields_are_those_of_least_squares(frame, formula, design):
    outcome, *columns = (np.ones(len(frame)) * column for column in design(frame))
    columns = np.column_stack(columns)
    expected = columns @ np.linalg.lstsq(columns, outcome, rcond=None)[0]
    model = Model("regression", formula, prior="flat")
    model.learn_many(frame)
    points = frame.drop(columns=["y", "result"])
    found = [*model.predict_many(points), model.predict_one(points.iloc[0].to_dict())]
    centres = [np.log(each.median) if model.spec.parsed.logged else each.mean for each in found]
    assert centres == pytest.approx([*expected, expected[0]], rel=1e-9, abs=1e-12)


@pytest.mark.parametrize(
    ("written", "spelt"),
    [
        ("y ~ I(x^2) + np.power(z, 2) + I((x)**2)", "y ~ I(x ** 2) + I(z ** 2)"),
        ("np.log(y) ~ np.log(x) + I(z) + I(log(u))", "log(y) ~ log(x) + z + log(u)"),
        ("log1p(y) ~ log(I(x+1)) + I(np.sqrt(x))", "log(y + 1) ~ log(x + 1) + sqrt(x)"),
        ("y ~ factor(a) + as.factor(b) + C(I(x>5))", "y ~ C(a) + C(b) + C(x > 5)"),
        ("""Q("a b") ~ C(Q('c d')) + I(Q("in")*2)""", "`a b` ~ C(`c d`) + I(`in` * 2)"),
        ("y ~ (a + b + c)**2 - b:a", "y ~ a + b + c + a:c + b:c"),
        ("y ~ (a + b):(c + d)", "y ~ a:c + a:d + b:c + b:d"),
        ("y ~ C(a)/C(b)/x + z %in% C(a)", "y ~ C(a) + C(a):C(b) + C(a):C(b):x + z:C(a)"),
        ("y ~ x + sqrt(z) - sqrt(z)", "y ~ x"),
        ("y ~ poly(x-1, degree=2) + fourier(hour(t), 24, 1)", "y ~ poly(I(x - 1), 2) + fourier(hour(t), 24, 1)"),
        ('I(y=="it\'s") ~ x', r"y == 'it\'s' ~ x"),
        ('y["won"] ~ x', "y[won] ~ x"),
        ("y[not sure] ~ x", "y['not sure'] ~ x"),
        ("(y - z) ~ x", "I(y - z) ~ x"),
        ("in ~ I + Q + scale + None + log(2x) + C(not) + `x + 1`", None),  # Names that are only names
    ],
)
def test_a_formula_has_one_spelling(written, spelt):
    spelt = spelt or written
    assert Spec.of("regression", written).formula == Spec.of("regression", spelt).formula == spelt


@pytest.mark.parametrize(
    ("formula", "words"),
    [
        ("log(y) ~ .", "name them, as in 'log(y) ~ x + z + C(g)'"),
        ("y ~ x^2", "write I(x**2)"),
        ("y ~ (x - 5)**2", "go in I()"),
        ("y ~ x > 5", "go in I()"),
        ("y ~ a/b", "write a ratio as I(a / b)"),
        ("y/n ~ x", "write I(y/n)"),
        ("y = x", "write ~ before the terms"),
        ('y ~ "a b"', "write `a b`"),
        ('y ~ C("g")', "goes without quotes"),
        ('y ~ C(g, Treatment("a"))', "--against FIELD=LEVEL"),
        ("cbind(won, lost) ~ x", "--let 'n=won + lost' --trials n"),
        ("y ~ x + offset(log(t))", "--exposure"),
        ("y ~ scale(x)", "I((x - 50) / 10)"),
        ("y ~ bs(x, df=4)", "poly(x, 3)"),
        ("y ~ x + (1 | g)", "--by FIELD"),
        ("factor(y) ~ x", "y[won]"),
        ("y[] ~ x", "names no success"),
        ("y ~ I(x + lg(z))", "calls lg(), which is no function (did you mean 'log'?), at character 7"),
        ("y ~ log(x + 1) + `x + 1`", "both as a field and as an expression"),
        ("y ~ " + "(" * 100 + "x" + ")" * 100, "nested more than 64 deep"),
        ("y ~ (" + " + ".join(f"x{k}" for k in range(100)) + ")**5", "16,384 features"),
    ],
    ids=lambda text: text[:30],
)
def test_a_refusal_says_what_to_type(formula, words):
    with pytest.raises(SpecError, match=re.escape(words)):
        Spec.of("regression", formula)


@pytest.mark.parametrize(
    ("formula", "failures", "skipped"), [("result[won]", 2, {"result is missing": 1}), ("result == 'won'", 3, {})]
)
def test_a_named_success_skips_a_missing_outcome_which_a_condition_counts_as_a_failure(formula, failures, skipped):
    events = [{"result": result} for result in ["won", "lost", "drawn", None]]
    singly, together = Model("beta", formula), Model("beta", formula)
    together.learn_many(events)
    for event in events:
        singly.learn_one(event)
    for model in singly, together:
        assert (model.posterior().a, model.posterior().b, model.skipped) == (2, 1 + failures, skipped)


def test_an_expression_gives_the_posterior_of_its_values(frame):
    computed, given = Model("regression", "y ~ x + I(x*z)"), Model("regression", "y ~ x + p")
    computed.learn_many(frame)
    given.learn_many(frame.assign(p=frame.x * frame.z))
    assert computed.posterior().mean == pytest.approx(given.posterior().mean, rel=1e-13)


def test_the_totals_of_a_unit_may_stand_in_the_formula():
    model = Model("gaussian", "sum(x)", unit="user")
    model.learn_many([{"user": "a", "x": 1}, {"user": "b", "x": 5}, {"user": "a", "x": 2}])
    assert (model.posterior().n, model.posterior().mean) == (2, pytest.approx(4))
