"""Keys, levels, limits and the digest."""

import numpy as np
import polars as pl
import pytest

from streamlearn import Model, Spec
from streamlearn.errors import LimitError, SpecError
from streamlearn.model.vocabulary import Vocabulary
from tests.families.reference import close, learned, noted


def test_values_past_the_limit_are_skipped_and_those_at_it_are_safe():
    events = [{"x": x, "y": y, "w": 1e60} for x, y in [(1e20, 1e60), (-1e20, -1e60), (0, 0), (2e20, 1), (1, np.inf)]]
    model = learned("regression", "y ~ poly(x, 3)", events, weight="w", prior="flat")
    assert sorted(model.skipped.values()) == [1, 1]
    assert all("past the limit" in reason for reason in model.skipped)
    assert model.predict_one({"x": 1e20}).mean == close(1e60)


def test_tiny_values_get_a_note():
    model = learned("regression", "y ~ x", [{"x": x * 1e-70, "y": x % 3} for x in range(9)])
    assert noted(model.posterior(), "Every value of x is below 1e-60")


def test_levels_past_the_column_limit_are_skipped_whatever_the_batching(monkeypatch):
    monkeypatch.setenv("STREAMLEARN_MAX_COLUMNS", "4")
    events = [{"a": pair[0], "b": pair[1], "y": 1} for pair in ["px", "qy", "py", "qx", "px"]]
    whole, single = learned("regression", "y ~ C(a) + C(b)", events), Model("regression", "y ~ C(a) + C(b)")
    for event in events:
        single.learn_many([event])
    assert whole.digest == single.digest
    assert whole.skipped == {"a new level is past the limit of 4 columns": 2}
    assert whole.posterior().terms == ["1", "C(a)[p]", "C(b)[x]", "C(b)[y]"]
    with pytest.raises(LimitError, match="limit of 4 columns"):
        whole.merge(learned("regression", "y ~ C(a) + C(b)", [{"a": "r", "b": "x", "y": 0}]))
    with pytest.raises(SpecError, match="STREAMLEARN_MAX_COLUMNS"):
        Spec.of("regression", "y ~ poly(x, 4)")


def test_the_memory_limit_is_named(monkeypatch):
    monkeypatch.setenv("STREAMLEARN_MAX_MODEL_BYTES", "1000")
    with pytest.raises(LimitError, match="STREAMLEARN_MAX_MODEL_BYTES"):
        learned("beta", "y", [{"k": k, "y": 1} for k in range(100)], by="k")


def test_keys_of_several_fields_do_not_run_together():
    events = [{"a": a, "b": b, "y": 1} for a, b in [("x", "yz"), ("xy", "z"), ("x", 7), ("x", "7"), ("x", "007")]]
    model = learned("beta", "y", events, by=["a", "b"])
    assert [(found.key["b"], found.n) for found in model.posteriors({"a": "x"})] == [("007", 1), ("7", 2), ("yz", 1)]


def test_only_like_models_merge():
    with pytest.raises(SpecError, match="nothing but their priors"):
        Model("regression", "y ~ x").merge(Model("regression", "y ~ u"))


def test_the_vocabulary_numbers_texts_as_a_dict_would():
    vocabulary, expected = Vocabulary(), {}
    for batch in np.random.default_rng(0).integers(3000, size=(50, 100)).astype(str).tolist():
        numbers = [expected.setdefault(text, len(expected)) for text in batch]
        assert vocabulary.codes(pl.Series(batch), add=True).tolist() == numbers
    assert vocabulary.texts.to_list() == list(expected)


@pytest.mark.parametrize("known", [[], ["a"], ["a", "b"]])
def test_colliding_hashes_never_merge_two_texts(monkeypatch, known):
    real = pl.Series.hash
    monkeypatch.setattr(pl.Series, "hash", lambda texts, seed: real(texts.str.len_bytes() if seed < 2 else texts, seed))
    vocabulary = Vocabulary(pl.Series(known, dtype=pl.String))
    assert vocabulary.codes(pl.Series(["c"])).tolist() == [-1]
    assert vocabulary.codes(pl.Series(["a", "b", "c", "a"]), add=True).tolist() == [0, 1, 2, 0]


def test_the_digest_ignores_the_order_of_keys_and_levels_and_the_sign_of_zero():
    events = [{"k": k, "c": c, "x": 0.0, "y": 1} for k in "ab" for c in "pq"]
    mirrored = [event | {"x": -0.0} for event in reversed(events)]
    one, other = (learned("regression", "y ~ x + C(c)", each, by="k") for each in (events, mirrored))
    assert one.digest == other.digest != learned("regression", "y ~ x + C(c)", events[1:], by="k").digest


FIXED = [{"k": i % 2, "c": i % 3, "x": 1 + i / 7, "y": i * i % 5, "w": 1 + i / 3, "t": 1000 * i} for i in range(40)]


@pytest.mark.parametrize(
    ("family", "formula", "options", "digest"),
    [
        ("beta", "y", {"trials": "t"}, "0cdd177db5a6d80b"),
        ("regression", "y ~ poly(x, 3) + C(c)", {}, "1c432f68f4928ee9"),
        ("regression", "log(x) ~ fourier(t, 7, 2) + y * C(c)", {"time": "t", "half_life": "7m"}, "5a0c6a0275c01815"),
        ("gaussian", "x + y", {"half_life": 3.3}, "b1752ee7e9e58fc4"),
        ("poisson", "t", {"exposure": "x"}, "420a0de56016aa4c"),
        ("categorical", "c", {}, "dffc39847b0359b9"),
    ],
)
def test_digests_are_the_same_on_every_machine(family, formula, options, digest):
    """A change here needs a new FOLD_VERSION."""
    assert learned(family, formula, FIXED, by="k", weight="w", **options).digest[:16] == digest
