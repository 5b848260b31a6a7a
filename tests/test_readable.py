"""Numbers as people read them."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamlearn.readable import cell, number, percent


@pytest.mark.parametrize("write", [number, percent])
@given(low=st.floats(1e-6, 1e9), ratio=st.floats(1e-9, 100), sign=st.sampled_from([-1, 1]))
def test_an_intervals_ends_differ_and_are_near_the_truth(write, low, ratio, sign):
    ends = tuple(sorted([sign * low, sign * low * (1 + ratio)]))
    texts = cell(ends, write=write)[1:-1].split(", ")
    units = {"%": 0.01, "M": 1e6, "B": 1e9, "T": 1e12}
    for text, end in zip(texts, ends, strict=True):
        digits, suffixes = re.fullmatch(r"(-?[\d,.]+)([MBT]?%?)", text).groups()
        value = float(digits.replace(",", ""))
        for suffix in suffixes:
            value *= units[suffix]
        assert abs(value - end) <= 0.1251 * (ends[1] - ends[0])
    assert texts[0] != texts[1]
