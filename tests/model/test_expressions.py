"""Expressions mean what they do in pandas, and give the same bits for one event as for a column."""

import math
from datetime import UTC, datetime

import mpmath
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamlearn import Model
from streamlearn.errors import SpecError
from streamlearn.model.events import Events
from streamlearn.model.expression_builder import Builder
from streamlearn.model.expression_parser import Source
from streamlearn.model.frames import from_records
from streamlearn.model.spec import Spec
from tests.sources.fuzz.targets import values_in_a_column, values_one_by_one


def values_of(text, records, kind=None):
    """Give an expression's value for each record, or the reason why it has none. Both ways must agree on that."""
    spec = Spec.of("categorical", "y", let={"y": text})
    expression = Builder({}, {}).expression(Source("The expression", text), kind)
    singly = values_one_by_one(expression, records)
    assert singly == values_in_a_column(expression, spec, Events.untyped(from_records(records, ())))
    return singly


@pytest.mark.parametrize(
    "text",
    [
        "a + b * 2 - c / 4",
        "-a ** 2 + b % 3 + 2 ** c",
        "a > 0 and not b < 1 or c == 2",
        "a > 0 & b > 0 | ~(c > 1)",
        "0 < a <= b",
        "c in [1, 2] and g not in ['x', 'z']",
        "g == 'x' or g != \"y\"",
        "abs(a) + sqrt(c) + floor(b)",
        "`odd name` * 2 >= a",
        "g > 'x'",
        "a // 2 + b // 0.5",
    ],
)
def test_an_expression_means_what_it_does_in_pandas(text):
    random = np.random.default_rng(0)
    frame = pd.DataFrame({name: random.normal(size=200) * 3 for name in ["a", "b", "odd name"]})
    frame = frame.assign(c=random.integers(0, 4, 200), g=random.choice(list("xyz"), 200))
    expected = frame.eval(text, engine="python").astype(float)
    assert values_of(text, frame.to_dict("records")) == pytest.approx(expected.tolist(), rel=1e-15, abs=1e-14)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("x + 1", None),
        ("min(x, 1)", None),
        ("x ** 0", None),
        ("x == 1", 0),
        ("x < 1 or x >= 1", 0),
        ("x != 1", 1),
        ("g == 'a'", 0),
        ("g != 'a'", 1),
        ("g in ['a']", 0),
        ("g not in ['a']", 1),
        ("startswith(g, 'a') or contains(g, 'a')", 0),
        ("not flag", 1),
        ("1 if flag else 2", 2),
        ("missing(x) and missing(x + 1) and missing(lower(g))", 1),
    ],
)
def test_a_missing_value(text, expected):
    assert values_of(text, [{"other": 1}, {"x": None, "g": " ", "flag": None}]) == [expected] * 2


def test_only_the_branch_that_is_taken_can_be_at_fault():
    records = [{"x": 0, "g": "a"}, {"x": "n", "g": "a"}, {"x": 0, "g": "b"}, {"x": "n", "g": "b"}, {"x": 4, "g": "b"}]
    assert values_of("0 if g == 'a' else 1 / x", records) == [0, 0, "1 / x divides by 0", "x is not a number", 0.25]
    assert values_of("g == 'b' and x > 1", records) == [0, 0, 0, "x is not a number", 1]


def test_a_value_of_the_wrong_type_is_not_missing():
    assert values_of("missing(x)", [{"x": "word"}, {"x": "NA"}, {"x": 0}]) == [0, 1, 0]
    assert values_of("x != 1", [{"x": "word"}]) == ["x is not a number"]


def test_texts_and_times():
    records = [{"url": "/Shop/é", "ts": "2024-03-03T23:30:00-02:00"}, {"url": "/home", "ts": 86_400 * 4}]
    assert values_of("lower(url)", records) == ["/shop/é", "/home"]
    assert values_of("startswith(lower(url), '/shop') and contains(url, 'é')", records) == [1, 0]
    assert values_of("hour(ts)", records) == [1, 0]
    assert values_of("weekday(ts)", records) == [datetime(2024, 3, 4, tzinfo=UTC).weekday(), 0]
    assert values_of("ts >= '2024-03-04'", records) == [1, 0]
    assert values_of("id == '7'", [{"id": 7}, {"id": "7.0"}, {"id": "07"}]) == [1, 1, 0]
    assert values_of("x > 1", [{"x": 2}, {"x": 0}], "text") == ["true", "false"]
    assert values_of("floor(x / 10) * 10", [{"x": 27}, {"x": -0.0}], "text") == ["20", "0"]


@pytest.mark.parametrize(
    ("written", "spelt"),
    [
        ("g <> 'a' AND NOT g IN ('b')", "g != 'a' and g not in ['b']"),
        ('g %in% c("a", "c") | !is.na(x)', "g in ['a', 'c'] or not missing(x)"),
        ("np.where(x > 1, np.log1p(x), np.square(x))", "log(x + 1) if x > 1 else x * x"),
        ("ifelse(notna(x), pmin(x, 2)^2, 0)", "0 if missing(x) else min(x, 2) ** 2"),
    ],
)
def test_the_words_of_numpy_r_and_sql(written, spelt):
    records = [{"g": "a", "x": 3}, {"g": "b", "x": -1}, {"g": "c"}, {"g": "b"}]
    assert values_of(written, records) == values_of(spelt, records)


def test_a_branch_may_be_none():
    records = [{"x": 2, "g": "a"}, {"x": -1, "g": "a"}]
    assert values_of("x if x > 0 else None", records) == [2, None]
    assert values_of("None if x > 0 else lower(g)", records) == [None, "a"]
    assert values_of("True and (None if x > 0 else True)", records) == [0, 1]


def test_a_logarithm_of_a_power_of_its_base_is_whole():
    assert values_of("log10(x)", [{"x": 10.0**k} for k in range(-3, 20)]) == list(range(-3, 20))
    assert values_of("log2(x)", [{"x": 2.0**k} for k in range(-60, 61)]) == list(range(-60, 61))
    assert values_of("log10(x)", [{"x": 7}, {}]) == [pytest.approx(math.log10(7), rel=1e-15), None]


def test_exp_and_powers_are_right_to_the_last_digits():
    x = np.random.default_rng(1).uniform(-700, 700, 300).tolist()
    records = [{"x": each} for each in x]
    assert values_of("exp(x)", records) == pytest.approx([float(mpmath.exp(each)) for each in x], rel=4e-16)
    assert values_of("abs(x) ** 1.7", records) == pytest.approx([abs(each) ** 1.7 for each in x], rel=5e-15)
    assert values_of("10 ** x", [{"x": 2}, {"x": -1}, {"x": 400}]) == [100, 0.1, "10 ** x passes the range of float64"]
    assert values_of("x ** 0.5", [{"x": -1}, {"x": 2}]) == ["x ** 0.5 is not defined", math.sqrt(2)]


def _numbers(inner):
    pairs = st.tuples(inner, st.sampled_from(["+", "-", "*", "/", "%", "**", "<", "==", "!=", "and", "or"]), inner)
    return st.one_of(
        pairs.map(lambda parts: "({} {} {})".format(*parts)),
        st.tuples(st.sampled_from(["log", "exp", "sqrt", "abs", "floor", "-", "missing"]), inner).map(
            "{0[0]}({0[1]})".format
        ),
        st.tuples(st.sampled_from(["min", "max"]), inner, inner).map("{0[0]}({0[1]}, {0[2]})".format),
        st.tuples(inner, inner, inner).map("({0[0]} if {0[1]} else {0[2]})".format),
    )


EXPRESSIONS = st.recursive(st.sampled_from(["x", "y", "2", "0.5", "(g == 'a')", "(not y)"]), _numbers, max_leaves=8)
ODD_NUMBERS = st.sampled_from([None, 0, -0.0, 1, -3, 0.1, 1e300, math.inf, "word", "2.5", True])


@settings(max_examples=150)
@given(
    EXPRESSIONS,
    st.lists(st.fixed_dictionaries({"x": ODD_NUMBERS, "y": ODD_NUMBERS, "g": st.sampled_from("ab")}), min_size=1),
)
def test_one_event_and_a_column_agree(text, records):
    assert len(values_of(f"{text} + 0", records)) == len(records)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("event = 'a'", r"has '=', at character 7; to compare, write =="),
        ("lg(x) > 1", r"calls lg\(\), which is no function \(did you mean 'log'\?\), at character 1"),
        ("x > 1 and strtswith(g, 'a')", r"did you mean 'startswith'\?\), at character 11"),
        ("g == 'a", "the quote is not closed"),
        ("(x > 1", "has '\\(', at character 1; it is not closed"),
        ("x > ", "ends too soon"),
        ("x is None", r"write missing\(FIELD\)"),
        ("x IS NOT NULL", r"write missing\(FIELD\)"),
        ("x == NaN", r"write missing\(FIELD\)"),
        ("x.isna()", r"write missing\(x\)"),
        ("g.str.contains('a')", r"write contains\(g, 'a'\)"),
        ("g NOT LIKE 'a%'", "has 'LIKE', at character 7; write startswith"),
        ("x BETWEEN 1 AND 5", "write 1 <= x <= 5"),
        ("CASE WHEN x THEN 1 END", "write A if CONDITION else B"),
        ("coalesce(x, 0) > 1", r"write 0 if missing\(x\) else x"),
        ("ts.dt.hour > 8", r"write hour\(ts\)"),
        ("ts > 2024-12-31", "a date goes in quotes"),
        ("price > '5'", "letter by letter"),
        ("\"event\" == 'view'", "compares two quoted texts"),
        ("unit price > 5", "at character 6; an operator is missing, or else a name with spaces"),
        ("g == ''", r"write missing\(FIELD\)"),
        ("'a' in g", r"use contains\(\)"),
        ("x ** 1000 > 1", "an exponent past the limit"),
        ("x / 0 > 1", "divides by 0"),
        ("1e999 > x", "past the limit"),
        ("lower(g) + 1 > 2", r"has the text lower\(g\), where it needs a number"),
        ("hour(ts, 2) > 1", "2 arguments, where it takes 1"),
        ("ts > '2024-13-45'", "not a time"),
        ("x[0] > 1", "not part of the language"),
        ("__import__('os')", "is no function"),
        ("(lambda: 1)()", "has ':'"),
        ("log(*x)", "not part of the language"),
        ("(" * 300 + "x" + ")" * 300, "nested more than 64 deep"),
        ("-" * 200 + "x", "nested more than 64 deep"),
        ("x or " * 1000 + "x", "longer than the limit"),
    ],
    ids=lambda text: text[:30],
)
def test_a_wrong_expression_is_refused_with_its_place(text, message):
    with pytest.raises(SpecError, match=message):
        Model("beta", "y", where=text)


def test_derived_fields_cannot_grow_without_bound():
    lets = {"v0": "x"} | {f"v{k}": f"v{k - 1} + v{k - 1}" for k in range(1, 25)}
    with pytest.raises(SpecError, match="too large"):
        Model("gaussian", "v24", let=lets)


@pytest.mark.parametrize(
    ("lets", "message"),
    [
        ({"y": "z + 1", "z": "x"}, "put its --let first"),
        ({"yy": "x > 1", "bought": "yy"}, None),
        ({"bought": "x > 1"}, r"Nothing uses --let bought, but the model reads a field 'bougth'"),
    ],
)
def test_slips_among_derived_fields(lets, message):
    formula = "y" if "y" in lets else "bougth" if message else "bought"
    if message is None:
        assert Model("beta", formula, let=lets).spec.reads == [("x", "number")]
        return
    with pytest.raises(SpecError, match=message):
        Model("beta", formula, let=lets)
