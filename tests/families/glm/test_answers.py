"""Logistic and count regression against batch fits and numerical integrals."""

import numpy as np
import polars as pl
import pytest
from scipy import integrate, special, stats

from streamlearn import Model
from streamlearn.analysis.ranks import chances_and_losses
from streamlearn.errors import QueryError, SpecError
from streamlearn.families.glm.beliefs import LogitNormalBeliefs, LogNormalBeliefs, logit_normal_moments
from tests.families.glm.batch_fit import batch_fit, design
from tests.families.glm.events import FAMILIES, SIZE, auto_fit, distances, events, learned

every_family = pytest.mark.parametrize("family", FAMILIES)
POINT = {"x": 1.5, "price": 5400.0, "shop": "east"}


@every_family
@pytest.mark.parametrize("count", [15, 1000])
def test_up_to_a_thousand_events_the_posterior_is_the_batch_fit(family, count):
    frame = events(family, count)
    found = learned(family, frame).posterior(matrix=True)
    expected = auto_fit(family, frame, found.terms)
    assert distances(found, expected) == pytest.approx((0, 0), abs=1e-6)
    assert found.covariance == pytest.approx(expected.covariance, rel=1e-5)
    assert found.shrinkage == pytest.approx(expected.shrinkage, rel=1e-6)
    assert found.theta == (pytest.approx(expected.theta, rel=1e-6) if family == "negbin" else None)


@every_family
@pytest.mark.parametrize("formula", ["y ~ poly(x, 2) + price + x:price", "y ~ C(shop) + x:C(shop) - 1", "y ~ 1"])
def test_a_flat_prior_gives_maximum_likelihood_with_weights_and_sizes(family, formula):
    frame = events(family, 600, sized=True)
    found = learned(family, frame, formula, weight="w", prior="flat", **{SIZE[family]: "size"}).posterior()
    columns = (frame[name].to_numpy() for name in ("y", "size", "w"))
    assert distances(found, batch_fit(family, design(frame, found.terms), *columns)) == pytest.approx((0, 0), abs=1e-5)


@pytest.mark.parametrize("count", [300, 2000])
def test_huge_weights_change_only_the_spread(count):
    frame = events("logistic", count).with_columns(w=1e24)
    plain, heavy = (
        learned("logistic", frame, "y ~ x + price", prior="flat", weight=w).posterior() for w in (None, "w")
    )
    assert heavy.mean == pytest.approx(plain.mean, rel=0.002)
    assert np.array(heavy.sd) * 1e12 == pytest.approx(plain.sd, rel=0.01)


def test_one_factor_gives_the_log_odds_ratio_and_its_standard_error_by_woolf():
    table = [{"arm": "a", "y": 30, "n": 100}, {"arm": "b", "y": 45, "n": 90}]
    found = learned("logistic", table, "y ~ C(arm)", trials="n", prior="flat").posterior()
    assert found.reference == [False, True, False]
    assert found.effect == pytest.approx([np.log(30 / 70), 0, np.log(70 / 30)], abs=1e-7)
    assert found.effect_sd[2] == pytest.approx(np.sqrt(1 / 30 + 1 / 70 + 2 / 45))
    assert found.mean == [None] * 3
    assert "effect against a reference" in found.notes[0]


@every_family
@pytest.mark.parametrize("order", ["t", "x", "shop", "y"])
def test_a_long_stream_in_any_order_stays_near_the_batch_fit(family, order):
    frame = events(family, 20_000).sort(order, maintain_order=True)
    found = learned(family, frame).posterior()
    mean, sd = distances(found, auto_fit(family, frame, found.terms))
    assert mean < (0.35 if family == "logistic" else 0.75)
    assert sd < 0.07


@every_family
def test_a_flat_prior_on_a_query_is_near_maximum_likelihood_after_a_long_stream(family):
    frame = events(family, 8000)
    found = learned(family, frame, "y ~ x + price").posterior(prior="flat")
    assert found == learned(family, frame, "y ~ x + price", prior="flat").posterior()
    assert max(distances(found, batch_fit(family, design(frame, found.terms), frame["y"].to_numpy()))) < 0.05


@every_family
@pytest.mark.parametrize("count", [300, 5000])
def test_units_and_offsets_move_no_prediction(family, count):
    frame, formula, options = events(family, count, sized=True), "y ~ x * price + C(shop)", {SIZE[family]: "size"}
    hours = 3600 if family == "negbin" else 1

    def other_units(table):
        return table.with_columns(pl.col("x") * 1e-7 + 3, pl.col("price") * 1234.5 + 1.7e9, pl.col("size") * hours)

    one = learned(family, frame, formula, **options).predict_many(frame.head(20))
    other = learned(family, other_units(frame), formula, **options).predict_many(other_units(frame).head(20))
    for name in "mean", "model_variance":
        assert [getattr(each, name) for each in other] == pytest.approx([getattr(each, name) for each in one], rel=1e-5)


@every_family
@pytest.mark.parametrize(("count", "error"), [(500, 1e-5), (6000, 0.05)])
@pytest.mark.parametrize("memory", [{"half_life": 400}, {"half_life": "400m", "time": "t"}])
def test_a_half_life_is_a_weight_on_each_event(family, count, error, memory):
    frame = events(family, count)
    found = learned(family, frame, "y ~ x + price", prior="flat", **memory).posterior()
    weights = 0.5 ** (np.arange(count)[::-1] / 400)
    expected = batch_fit(family, design(frame, found.terms), frame["y"].to_numpy(), weights=weights)
    assert max(distances(found, expected)) < error


@pytest.mark.parametrize("count", [200, 4000])
def test_an_idle_key_returns_to_its_prior(count):
    model = learned(
        "logistic", events("logistic", count).with_columns(key=pl.lit("a")), by="key", time="t", half_life="1d"
    )
    before = model.predict_one(POINT | {"key": "a"})
    model.learn_one(POINT | {"key": "b", "y": 1, "t": 1e8})
    after = model.predict_one(POINT | {"key": "a"})
    assert before.mean_interval[1] - before.mean_interval[0] < 0.5
    assert after.probability == pytest.approx(0.5, abs=0.01)
    assert after.mean_interval[1] - after.mean_interval[0] > 0.95


@pytest.mark.parametrize("count", [25, 30_000])
def test_a_probability_is_the_integral_over_the_posterior(count):
    model = learned("logistic", events("logistic", count))
    posterior, found = model.posterior(matrix=True), model.predict_one(POINT)
    features = design(pl.DataFrame([POINT]), posterior.terms)[0]
    eta = stats.norm(features @ posterior.mean, np.sqrt(features @ posterior.covariance @ features))
    mean = eta.expect(special.expit)
    assert found.probability == pytest.approx(mean, rel=1e-7)
    assert found.model_variance == pytest.approx(eta.expect(lambda u: (special.expit(u) - mean) ** 2), rel=1e-4)
    assert found.mean_interval == pytest.approx(special.expit(eta.interval(0.95)), rel=1e-7)
    many = model.predict_many([POINT])[0]
    assert (many.variance, many.noise_variance, many.interval) == (
        pytest.approx(found.variance),
        pytest.approx(found.noise_variance),
        found.interval,
    )


@pytest.mark.parametrize("eta", [-25.0, -4.0, 0.3, 9.0])
@pytest.mark.parametrize("sd", [0.01, 0.14, 0.16, 1.0, 7.0, 99.0, 101.0])
def test_the_moments_of_a_probability_match_quadrature(eta, sd):
    z = np.linspace(-15, 15, 300_001)
    weights, p, q = stats.norm.pdf(z) * 1e-4, special.expit(eta + sd * z), special.expit(-eta - sd * z)
    expected = weights @ p, weights @ q, weights @ (p - weights @ p) ** 2
    assert logit_normal_moments(eta, sd * sd) == pytest.approx(expected, rel=1e-5, abs=0)


def test_a_count_has_the_moments_of_its_mixture_and_nearly_its_distribution():
    model = learned("negbin", events("negbin", 100, sized=True), exposure="size")
    posterior, found = model.posterior(matrix=True), model.predict_one(POINT | {"size": 2.5, "y": 12})
    features, theta = design(pl.DataFrame([POINT]), posterior.terms)[0], posterior.theta
    mu = stats.lognorm(
        np.sqrt(features @ posterior.covariance @ features), scale=2.5 * np.exp(features @ posterior.mean)
    )
    assert (found.mean, found.model_variance) == pytest.approx((mu.mean(), mu.var()))
    assert found.noise_variance == pytest.approx(mu.mean() + mu.moment(2) / theta)
    assert found.mean_interval == pytest.approx(mu.interval(0.95))
    assert found.cdf == pytest.approx(mu.expect(lambda m: stats.nbinom.cdf(12, theta, theta / (theta + m))), abs=0.01)


@pytest.mark.parametrize(("kind", "quantity"), [(LogitNormalBeliefs, special.expit), (LogNormalBeliefs, np.exp)])
def test_chances_and_losses_match_quadrature(kind, quantity):
    centres, scales = np.array([-1.0, -0.6, -2.0]), np.array([0.2, 0.5, 1.5])
    chances, losses = chances_and_losses(kind(centres, scales), np.array([3]))
    u = np.linspace(-14, 14, 56_001)
    densities, cdfs = (each(u[:, np.newaxis], centres, scales) for each in (stats.norm.pdf, stats.norm.cdf))
    leads = densities * cdfs.prod(axis=1, keepdims=True) / np.maximum(cdfs, 1e-300)
    best, means = (
        integrate.trapezoid(quantity(u) * leads.sum(axis=1), u),
        integrate.trapezoid(quantity(u) * densities.T, u),
    )
    assert chances == pytest.approx(integrate.trapezoid(leads.T, u), rel=1e-7)
    assert losses == pytest.approx(best - means, rel=1e-6)


@every_family
@pytest.mark.parametrize("count", [400, 5000])
def test_keys_are_compared_at_the_mean_of_the_inputs_left_open(family, count):
    frame = events(family, count)
    model = learned(family, frame, "y ~ x + price", by="key")
    held, given = model.compare({"x": 1.0}), model.compare({"x": 1.0, "price": frame["price"].mean()})
    for name in "mean", "p_best":
        assert [getattr(key, name) for key in held.keys] == pytest.approx([getattr(key, name) for key in given.keys])
    predicted = model.predict_one({"x": 1.0, "price": frame["price"].mean(), "key": "a"})
    assert (held.keys[0].mean, *held.keys[0].interval) == pytest.approx((predicted.mean, *predicted.mean_interval))


@every_family
def test_levels_are_compared_by_their_joint_posterior(family):
    model = learned(family, events(family, 300))
    posterior, compared = model.posterior(), model.compare(against={"shop": "east"})
    west = posterior.terms.index("C(shop)[west]")
    assert [key.key["shop"] for key in compared.keys] == ["east", "north", "west"]
    assert compared.keys[2].p_beats_control == pytest.approx(
        special.ndtr(posterior.effect[west] / posterior.effect_sd[west])
    )


def test_thompson_sampling_picks_an_arm_as_often_as_its_propensity_says():
    model = learned("logistic", events("logistic", 200), by="key")
    choices = [model.choose(POINT, seed=seed, among=["a", "b", "new"]).choices[0] for seed in range(1500)]
    for key in "a", "b", "new":
        own = [choice for choice in choices if choice.key == {"key": key}]
        assert len(own) / 1500 == pytest.approx(own[0].propensity, abs=0.04)


@pytest.mark.parametrize("count", [60, 4000])
def test_separable_data_give_finite_answers_and_a_flat_prior_says_why_not(count):
    frame = events("logistic", count).with_columns(y=pl.col("x") > 0)
    model = learned("logistic", frame, "y ~ x")
    assert 0 < model.posterior().interval[1][0] < model.posterior().interval[1][1] < np.inf
    assert 0.95 < model.predict_one({"x": 1.0}).probability < 1
    assert model.posterior(prior="flat").mean[1] is None
    assert "separate the outcomes" in model.posterior(prior="flat").notes[0]


@every_family
@pytest.mark.parametrize("count", [100, 4000])
def test_a_key_without_a_success_expects_about_one_in_its_events(family, count):
    found = learned(family, events(family, count).with_columns(y=0), "y ~ x").predict_one({"x": 0.0})
    assert 0.5 / count < found.mean < 2 / count
    assert 3 / count < found.mean_interval[1] < 10 / count  # The rule of three is the least that is honest.


@every_family
@pytest.mark.parametrize("count", [100, 3000])
def test_a_constant_feature_and_a_new_level_change_nothing_until_a_point_needs_them(family, count):
    frame = events(family, count).with_columns(price=7.0)
    model, without = learned(family, frame), learned(family, frame, "y ~ x + C(shop)")
    assert model.posterior().mean[2] is None
    assert "do not determine price" in model.posterior().notes[0]
    usual = model.predict_one(POINT | {"price": 7.0})
    assert usual.mean == pytest.approx(without.predict_one(POINT).mean, rel=1e-3)
    for point, note in (POINT, "constant so far"), (POINT | {"price": 7.0, "shop": "new"}, "no events yet"):
        for found in model.predict_one(point), model.predict_many([point])[0]:
            assert found.model_variance > 2 * usual.model_variance
            assert note in found.notes[-1]


@pytest.mark.parametrize("wild", [1e9, 1e50])
@pytest.mark.parametrize("place", [0, 2900])
def test_a_wild_value_that_agrees_with_the_rest_moves_nothing_and_gets_a_note(wild, place):
    frame = events("logistic", 3000)
    expected = learned("logistic", frame).posterior()
    frame[place, "x"], frame[place, "y"] = wild, 1
    found = learned("logistic", frame).posterior()
    assert found.mean[1] == pytest.approx(expected.mean[1], abs=0.2 * expected.sd[1])
    assert found.notes[0].startswith("A value of x lay over 10,000 times")


@pytest.mark.parametrize(("field", "wild"), [("x", 1e12), ("y", 10**12)])
def test_a_wild_value_among_counts_gives_finite_answers_until_it_is_forgotten(field, wild):
    frame = events("negbin", 9000)
    expected = learned("negbin", frame, half_life=100).predict_one(POINT)
    frame[1500, field] = wild
    model = learned("negbin", frame.head(1600), half_life=100)
    assert np.isfinite(model.posterior().sd).all()
    assert f"A value of {field} lay" in model.posterior().notes[0]
    model.learn_many(frame[1600:])
    assert model.predict_one(POINT).mean == pytest.approx(expected.mean, rel=0.05)
    assert model.predict_one(POINT).notes == []


@pytest.mark.parametrize(
    ("family", "outcome", "reason"),
    [
        ("logistic", 2, "y is neither 0 nor 1"),
        ("negbin", -1, "y is negative"),
        ("negbin", 0.5, "y is not a whole number"),
    ],
)
def test_an_impossible_outcome_is_skipped_with_its_reason(family, outcome, reason):
    model = Model(family, "y ~ x")
    model.learn_one({"x": 1.0, "y": outcome})
    model.learn_many([{"x": 1.0, "y": outcome}])
    assert model.skipped == {reason: 2}
    with pytest.raises(QueryError, match=reason):
        model.predict_one({"x": 1.0, "y": outcome})


def test_before_any_event_a_probability_is_a_half_and_a_count_is_unknown():
    assert Model("logistic", "y ~ x").predict_one({"x": 3.0}).probability == pytest.approx(0.5)
    found = Model("negbin", "y ~ x").predict_one({"x": 3.0})
    assert (found.mean, found.interval, len(found.notes)) == (None, (None, None), 1)


@pytest.mark.parametrize(
    ("family", "formula", "options", "words"),
    [
        ("logistic", "y", {}, "then the features"),
        ("negbin", "log(y) ~ x", {}, "without log"),
        ("logistic", "y ~ x", {"exposure": "e"}, "no use for --exposure"),
        ("logistic", "y ~ x", {"prior": "alpha=1,beta=1"}, "auto; flat"),
        ("beta", "y ~ x", {}, "same formula to the logistic family"),
        ("poisson", "y ~ x", {}, "same formula to the negbin family"),
    ],
)
def test_a_wrong_definition_names_the_way_forward(family, formula, options, words):
    with pytest.raises(SpecError, match=words):
        Model(family, formula, **options)


@pytest.mark.parametrize("first", [0, 1])
def test_a_regression_of_zeros_and_ones_names_the_logistic_family(first):
    frame = events("logistic", 300)
    frame[0, "y"] = first
    model, far = learned("regression", frame), POINT | {"x": 9.0}
    for found in model.posterior(), model.posterior(matrix=True), model.predict_one(far), model.predict_many([far])[0]:
        assert "the logistic family" in found.notes[0]
    assert model.predict_one(POINT).notes == []
    assert learned("regression", events("negbin", 300)).posterior().notes == []


@pytest.mark.parametrize("mean", [0.05, 2, 40, 1e4])
def test_only_an_overdispersed_poisson_names_the_negbin_family(mean):
    random = np.random.default_rng(0)
    plain, spread = random.poisson(mean, 2000), random.poisson(mean * random.gamma(mean / 5, 5 / mean, 2000))
    assert learned("poisson", pl.DataFrame({"y": plain}), "y").posterior().notes == []
    if mean > 1:
        assert "The negbin family" in learned("poisson", pl.DataFrame({"y": spread}), "y").posterior().notes[0]


def test_a_rate_too_vague_for_float64_is_compared_without_a_warning_and_with_a_note():
    model = Model("negbin", "y ~ x", by="key")
    model.learn_many({"key": "narrow", "x": x / 1000, "y": y} for x, y in enumerate([1, 3, 0]))
    model.learn_many({"key": "wide", "x": x, "y": x % 3} for x in range(40))
    narrow, wide = model.compare({"x": 20}).keys
    assert narrow.mean is None
    assert "Some figures pass the range of float64." in narrow.notes
    assert wide.mean == pytest.approx(1, abs=0.05)
