"""Effects against a reference level, held against least squares on designs that are coded by hand."""

import numpy as np
import polars as pl
import pytest
from scipy import stats

from streamlearn import Model


def events(count=400, seed=0):
    random = np.random.default_rng(seed)
    g, h = random.choice(list("abc"), count), random.choice(list("uv"), count)
    x = random.normal(50, 3, count)
    y = 2 + 0.3 * x + (g == "b") - 0.5 * (h == "v") + 0.1 * x * (g == "c") + random.normal(size=count)
    return pl.DataFrame({"g": g, "h": h, "x": x, "y": y})


def learned(formula, frame, **options):
    model = Model("regression", formula, **options)
    model.learn_many(frame)
    return model


def column_of(term, frame):
    column = np.ones(len(frame))
    for part in term.split(":"):
        if part.startswith("C("):
            column = column * (frame[part[2]] == part[5:-1]).to_numpy()
        elif part != "1":
            column = column * frame[part].to_numpy()
    return column


def assert_least_squares(found, frame, references):
    assert [term for term, is_one in zip(found.terms, found.reference, strict=True) if is_one] == references
    kept = [place for place, term in enumerate(found.terms) if term not in references]
    design, y = np.column_stack([column_of(found.terms[place], frame) for place in kept]), frame["y"].to_numpy()
    weights, (squares,), *_ = np.linalg.lstsq(design, y, rcond=None)
    df = len(y) - len(kept)
    scales = np.sqrt(squares / df * np.diag(np.linalg.inv(design.T @ design)))
    assert np.take(found.effect, kept) == pytest.approx(weights, rel=1e-7)
    assert np.take(found.effect_sd, kept) == pytest.approx(scales * np.sqrt(df / (df - 2)), rel=1e-7)
    ends = np.transpose(stats.t.interval(0.95, df, weights, scales))
    assert np.take(found.effect_interval, kept, axis=0) == pytest.approx(ends, rel=1e-6)
    assert [found.effect[found.terms.index(term)] for term in references] == [0] * len(references)


CROSSED = ["C(g)[a]:C(h)[u]", "C(g)[a]:C(h)[v]", "C(g)[b]:C(h)[u]", "C(g)[c]:C(h)[u]"]


@pytest.mark.parametrize(
    ("formula", "references"),
    [
        ("y ~ x + C(g)", ["C(g)[a]"]),
        ("y ~ C(g) + C(h)", ["C(g)[a]", "C(h)[u]"]),
        ("y ~ x * C(g)", ["C(g)[a]", "x:C(g)[a]"]),
        ("y ~ x:C(g)", []),
        ("y ~ x + x:C(g)", ["x:C(g)[a]"]),
        ("y ~ C(g) - 1", []),
        ("y ~ C(g) + C(h) - 1", ["C(h)[u]"]),
        ("y ~ C(g) * C(h)", ["C(g)[a]", "C(h)[u]", *CROSSED]),
        ("y ~ C(g):C(h)", CROSSED[:1]),
        ("y ~ C(g) + C(g):C(h)", ["C(g)[a]", CROSSED[0], *CROSSED[2:]]),
    ],
)
def test_under_a_flat_prior_effects_are_treatment_coded_least_squares(formula, references):
    frame = events()
    assert_least_squares(learned(formula, frame, prior="flat").posterior(), frame, references)


def test_a_missing_combination_moves_the_reference_and_leaves_every_effect_determined():
    frame = events().filter((pl.col("g") != "b") | (pl.col("h") != "u"))
    found = learned("y ~ C(g) * C(h)", frame, prior="flat").posterior()
    assert_least_squares(found, frame, ["C(g)[a]", "C(h)[u]", *CROSSED[:2], "C(g)[b]:C(h)[v]", CROSSED[3]])


@pytest.mark.parametrize("prior", ["auto", "alpha=0.01,beta=2", "alpha=0.1,a=2,b=2,mean=1"])
def test_under_any_prior_an_effect_is_the_difference_of_two_coefficients(prior):
    model = learned("y ~ x + C(g)", events(), prior=prior)
    whole, quick = model.posterior(matrix=True), model.posterior()
    contrasts = np.array([[1, 0, 1, 0, 0], [0, 1, 0, 0, 0], [0] * 5, [0, 0, -1, 1, 0], [0, 0, -1, 0, 1]])
    scales = np.sqrt(np.diag(contrasts @ whole.covariance @ contrasts.T))
    assert whole.effect == pytest.approx(contrasts @ whole.mean)
    assert whole.effect_sd == pytest.approx(scales * whole.sd[0] / whole.scale[0])
    assert whole.effect_sd[3] < whole.sd[3] / 2
    for name in "effect", "effect_sd", "effect_interval", "reference":
        assert np.array(getattr(quick, name)) == pytest.approx(np.array(getattr(whole, name)), rel=1e-13)


@pytest.mark.parametrize("formula", ["y ~ x + C(g)", "y ~ C(g) * C(h)"])
def test_each_key_has_the_effects_of_its_own_levels(formula):
    lacking = [("a", "u"), ("b", "u"), ("c", "v")]
    frames = [events(seed=n).filter((pl.col("g") != g) | (pl.col("h") != h)) for n, (g, h) in enumerate(lacking)]
    frames.append(events(seed=3).filter(pl.col("g") != "a"))
    together = pl.concat(frame.with_columns(shop=pl.lit(f"s{n}")) for n, frame in enumerate(frames))
    for found, frame in zip(learned(formula, together, by="shop", prior="flat").posteriors(), frames, strict=True):
        alone = learned(formula, frame, prior="flat").posterior()
        assert found.reference == alone.reference
        assert None not in found.effect and found.effect == pytest.approx(alone.effect)


def test_factors_that_always_agree_have_no_effects_under_a_flat_prior():
    found = learned("y ~ x + C(g) + C(h)", events().with_columns(h="g"), prior="flat").posterior()
    assert [term for term, effect in zip(found.terms, found.effect, strict=True) if effect is not None] == [
        "1",
        "x",
        "C(g)[a]",
        "C(h)[a]",
    ]
    assert "do not determine C(g)[b]" in found.notes[0]


def test_only_a_formula_with_levels_has_effects():
    assert "effect" not in learned("y ~ x", events()).posterior().to_polars().columns
    table = learned("y ~ C(h)", events()).posterior().to_polars()
    assert table["reference"].to_list() == [False, True, False]
    assert table["effect_interval_high"][2] < 0
    assert Model("regression", "y ~ C(h)").posterior().effect == [None]
