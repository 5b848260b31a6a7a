"""Keys that are fitted together answer as each would alone, unless they must borrow their spread."""

import numpy as np
import polars as pl
import pytest

from streamlearn import Model
from streamlearn.families import batches
from streamlearn.model import answers

CONJUGATE = "alpha=1,a=1,b=2,mean=0.5"
FORMULAS = ["y ~ x + u", "y ~ poly(x, 2) + x:u - 1", "log(y) ~ x + C(shop) + x:C(side)"]
PRIORS = ["auto", "flat", "alpha=1,beta=2", CONJUGATE]
MODELS = [("regression", formula, prior) for formula in FORMULAS for prior in PRIORS]
MODELS += [("gaussian", formula, prior) for formula in ("y", "x + u + y") for prior in ("flat", CONJUGATE)]


def events(size=150):
    """Keys differ in their sizes and levels. One each has a constant x, a constant y, u = 2x, and no weight."""
    random = np.random.default_rng(3)
    key, (x, u, noise) = np.minimum(random.geometric(0.15, size), 14), random.normal(size=(3, size))
    columns = {
        "key": key.astype(str),
        "x": np.where(key == 2, 1.5, x),
        "u": np.where(key == 3, 2 * x, u),
        "y": np.where(key == 4, 2.0, np.exp(x + noise)),
        "w": np.where(key == 5, 0, random.choice([0.5, 1, 3], size)),
        "shop": random.choice(list("abcde"), size),
        "side": random.choice(["left", "right"], size),
    }
    return pl.DataFrame(columns)


def figures(entry):
    """Which levels are known, and so which is nearest, depends on all keys."""
    notes = [note for note in entry.notes if "the nearest known is" not in note]
    return entry.model_dump(exclude={"key"}) | {"notes": sorted(notes)}


def assert_same(found, expected):
    if isinstance(expected, dict):
        assert found.keys() == expected.keys()
        found, expected = list(found.values()), list(expected.values())
    if isinstance(expected, list | tuple):
        for pair in zip(found, expected, strict=True):
            assert_same(*pair)
    else:
        assert found == (pytest.approx(expected, rel=1e-11, abs=1e-13) if isinstance(expected, float) else expected)


@pytest.mark.parametrize("options", [{}, {"weight": "w", "half_life": 8}], ids=["plain", "fading"])
@pytest.mark.parametrize(("family", "formula", "prior"), MODELS)
def test_posteriors_and_predictions_are_those_of_each_key_alone(monkeypatch, family, formula, prior, options):
    monkeypatch.setattr(batches, "_CELLS", 500 if "C(" in formula else 60)
    frame, matrix = events(), formula != "y"
    points = frame[:40].to_dicts() + [row | {"x": 7.0, "shop": "new", "y": None} for row in frame[:20].to_dicts()]
    together = Model(family, formula, by="key", prior=prior, **options)
    together.learn_many(frame)
    predictions = together.predict_many(points)
    for posterior in together.posteriors(matrix=matrix):
        alone, key = Model(family, formula, prior=prior, **options), posterior.key["key"]
        alone.learn_many(frame.filter(key=key))
        if any("borrowed" in note for note in posterior.notes):
            weighty = frame.filter(pl.col("w") > 0) if options else frame
            assert 1 in [weighty.filter(key=key)[field].n_unique() for field in together.spec.likelihood.fields]
            assert_same(posterior.mean, alone.posterior().mean)
            continue
        assert_same(figures(posterior), figures(alone.posterior(matrix=matrix)))
        own = [place for place, point in enumerate(points) if point["key"] == key]
        expected = alone.predict_many([points[place] for place in own])
        assert_same([figures(predictions[place]) for place in own], list(map(figures, expected)))


@pytest.mark.parametrize(("family", "formula", "prior"), MODELS[::3])
def test_an_evaluation_adds_up_those_of_the_keys(db, family, formula, prior):
    db.create("m", family, formula, by="key", prior=prior, half_life=8)
    db.feed("m", frame := events(60))
    whole, parts = db.evaluate("m"), [db.evaluate("m", {"key": key}) for key in frame["key"].unique()]
    assert whole.n == sum(part.n for part in parts)
    assert whole.n * whole.log_density == pytest.approx(sum(p.n * p.log_density for p in parts if p.n), rel=1e-11)


@pytest.mark.parametrize(("family", "formula", "prior"), MODELS[::3])
def test_no_keys_and_no_points_give_no_answers(family, formula, prior):
    model = Model(family, formula, by="key", prior=prior)
    assert model.posteriors() == model.predict_many([]) == []


def test_a_constant_feature_stays_undetermined_beside_its_interactions():
    """The rounding of the prior on x:C(side) must not pass for knowledge of x."""
    model = Model("regression", "y ~ x + C(shop) + x:C(side)")
    model.learn_many(events().filter(key="2"))
    found = model.posterior()
    assert [term for term, mean in zip(found.terms, found.mean, strict=True) if mean is None] == ["1", "x"]
    assert found.notes == ["A feature has been constant so far, so the data do not determine 1, x."]


@pytest.mark.parametrize(
    ("formula", "x", "u", "named"),
    [
        ("y ~ x:u", 1e-50, 1e-50, "u:x"),
        ("y ~ poly(x, 2) + u", 1e-50, 1, "x^2"),
        ("y ~ x + u", 1e-100, 1, "x"),
        ("y ~ x:u", 1e-50, 1, None),
    ],
)
def test_the_note_on_tiny_values_names_the_product(formula, x, u, named):
    model = Model("regression", formula)
    model.learn_many(events(20).with_columns(pl.col("x") * x, pl.col("u") * u))
    notes = [note.split(" is below")[0] for note in model.posterior().notes if "rescale" in note]
    assert notes == [f"Every value of {named}"] * bool(named)


@pytest.mark.parametrize(
    ("family", "formula", "prior"),
    [
        ("regression", FORMULAS[0], "auto"),
        ("regression", FORMULAS[2], "flat"),
        ("logistic", "y > 1 ~ x + C(side)", "auto"),
        ("negbin", "floor(y) ~ x", "flat"),
    ],
)
def test_blocks_of_points_share_their_fits_until_the_model_or_the_prior_changes(monkeypatch, family, formula, prior):
    monkeypatch.setattr(batches, "_CELLS", 60)
    frame, model = events(), Model(family, formula, by="key", prior=prior, weight="w")
    blocks = [frame, frame[:3], frame[:9].with_columns(key=pl.lit("new")), frame[50:90].with_columns(shop=pl.lit("z"))]

    def predictions(asked, many_points):
        monkeypatch.setattr(answers, "_MANY_POINTS", many_points)
        return [figures(entry) for block in blocks for entry in model.predict_many(block, prior=asked)]

    for events_to_learn, asked in (frame[:100], None), (frame[100:], None), (frame[:0], "flat"), (frame[:0], "auto"):
        model.learn_many(events_to_learn)
        assert_same(predictions(asked, many_points=1), predictions(asked, many_points=1000))
        assert [kept.sums is not None for kept in answers._last_blocks.values()] == [True]
