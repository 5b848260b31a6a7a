"""The amount family against its formulas on the events themselves, the delta method, and the truth of simulations."""

import numpy as np
import polars as pl
import pytest
from scipy import integrate, stats

from streamlearn import Model, Spec
from tests.families.reference import close, learned, noted
from tests.stress import amounts

CONTROL = {"k": "a"}


def users(count, seed=0, key="a", buying=0.3, size=40.0):
    """Most users order nothing, and a few order several times."""
    random = np.random.default_rng(seed)
    orders = (random.random(count) < buying) * random.geometric(0.6, count)
    revenue = size * orders * random.lognormal(0, 0.7, count)
    return pl.DataFrame({"k": key, "orders": orders.astype(float), "revenue": revenue})


def keyed(*frames, **options):
    return learned("amount", "revenue", pl.concat(frames), by="k", **options)


def arrays(frame, exposure):
    return frame["revenue"].to_numpy(), frame[exposure].to_numpy() if exposure else np.ones(len(frame))


def own_dispersion(y, e):
    return (((y - y.sum() / e.sum() * e) ** 2).sum() + y[y > 0].mean() ** 2) / y.sum()


either = pytest.mark.parametrize("exposure", [None, "orders"])


@either
def test_the_posterior_is_a_gamma_with_the_dispersion_of_the_residuals(exposure):
    frame = users(200)
    (y, e), found = arrays(frame, exposure), learned("amount", "revenue", frame, exposure=exposure).posterior()
    phi = own_dispersion(y, e)
    law = stats.gamma(y.sum() / phi + 0.5, scale=phi / e.sum())
    assert [found.dispersion, found.ml, found.nonzero] == close([phi, y.sum() / e.sum(), (y > 0).sum()], 12)
    assert [found.mean, found.sd, *found.interval] == close([law.mean(), law.std(), *law.interval(0.95)], 12)
    assert (found.n, found.notes) == (200, [])


@either
@pytest.mark.parametrize("count", [3, 20])
def test_a_lower_dispersion_is_raised_toward_the_shared_one_and_a_higher_is_kept(exposure, count):
    frames = [users(60, seed, f"{seed:02}", size=20 + 30 * (seed % 3)) for seed in range(count)]
    ys, es = zip(*(arrays(frame, exposure) for frame in frames), strict=True)
    own, buyers = np.array(list(map(own_dispersion, ys, es))), np.array([(y > 0).sum() for y in ys])
    unevenness = sum(((y / y[y > 0].mean()) ** 2).sum() for y in ys) / buyers.sum()
    gap, evidence = np.log(np.average(own, weights=[y.sum() for y in ys]) / own), buyers / unevenness**2
    expected = own * np.exp(np.maximum(gap, 0) / (1 + evidence / 25 + (gap**2 * evidence / 20) ** 2))
    model = keyed(*frames, exposure=exposure)
    assert gap.min() < 0 < gap.max()
    assert [each.dispersion for each in model.posteriors()] == close(expected, 12)
    assert [each.dispersion for each in model.posteriors(prior="separate")] == close(own, 12)
    assert keyed(*frames[::-1], exposure=exposure).posteriors() == model.posteriors()


def test_a_key_of_far_smaller_amounts_soon_stands_on_its_own():
    model = keyed(users(5000, size=1000), users(40, 1, "b", size=1))
    shared, separate = (model.posterior({"k": "b"}, prior=prior) for prior in ("shared", "separate"))
    assert shared.nonzero < 15
    assert separate.sd < shared.sd < 1.15 * separate.sd


@either
@pytest.mark.parametrize("unit", [1e-30, 0.01, 1e30])
def test_the_unit_of_money_changes_nothing(exposure, unit):
    frame = pl.concat([users(300), users(30, 1, "b"), users(20, 2, "c").with_columns(revenue=0.0)])
    models = [keyed(frame.with_columns(pl.col("revenue") * factor), exposure=exposure) for factor in (1, unit)]
    for plain, scaled in zip(*(model.compare(against=CONTROL).keys[1:] for model in models), strict=True):
        assert [scaled.p_best, scaled.lift, *scaled.lift_interval] == pytest.approx(
            [plain.p_best, plain.lift, *plain.lift_interval], rel=1e-7, abs=1e-10
        )
        assert (scaled.mean, scaled.notes) == (close(unit * plain.mean, 12), plain.notes)
    plain, scaled = (model.predict_one({"k": "b"}) for model in models)
    assert [scaled.p_zero, scaled.interval[1]] == close([plain.p_zero, unit * plain.interval[1]], 11)


def test_users_without_orders_count_as_events_and_leave_a_ratio_as_it_is():
    frame = users(500)
    everyone, buyers = (keyed(each, exposure="orders") for each in (frame, frame.filter(pl.col("orders") > 0)))
    assert (everyone.skipped, everyone.posterior(CONTROL).n) == ({}, 500)
    assert everyone.posterior(CONTROL).interval == buyers.posterior(CONTROL).interval
    nothing = everyone.predict_one({"k": "a", "orders": 0, "revenue": 0})
    assert (nothing.mean, nothing.interval, nothing.p_zero, nothing.log_density) == (0, (0, 0), 1, 0)
    assert nothing.to_scipy().mean() == 0


def test_an_amount_without_exposure_counts_in_the_ratio_and_a_negative_one_is_skipped():
    rows = [("a", 6, 2), ("a", 4, 0), ("a", -1, 1), ("a", 1, -1), ("b", 5, 0)]
    model = keyed(pl.DataFrame(rows, ["k", "revenue", "orders"], orient="row"), exposure="orders")
    known, unexposed = model.posteriors()
    assert (known.ml, model.skipped) == (5, {"revenue is negative": 1, "orders is negative": 1})
    assert known.dispersion == close(own_dispersion(np.array([6, 4]), np.array([2, 0])))
    assert unexposed.mean is None and noted(unexposed, "exposure")
    impossible = model.predict_one({"k": "a", "orders": 0, "revenue": 1})
    assert impossible.log_density is None and noted(impossible, "no density")


def test_a_key_of_zeros_takes_the_size_of_an_amount_from_the_others():
    def with_zeros(count):
        return keyed(users(2000, buying=0.02), users(count, key="b", buying=0))

    few, many = (with_zeros(count).compare(against=CONTROL).keys[1] for count in (10, 2000))
    assert few.p_best > 0.3 and few.lift_interval[0] < 0 < few.lift_interval[1]
    assert many.p_best < 1e-6 and many.lift_interval[1] < -0.8
    buying, zeros = with_zeros(10).posteriors()
    assert [zeros.a, zeros.mean] == close([0.25, buying.dispersion / 2 / 10])
    assert noted(zeros, "taken from the other keys")


def test_while_every_amount_is_0_nothing_is_known_and_all_keys_are_explored():
    model = keyed(users(50, buying=0), users(5, key="b", buying=0))
    found = model.posterior(CONTROL)
    assert (found.mean, found.ml) == (None, 0) and noted(found, "Every amount so far is 0")
    assert [each.p_best for each in model.compare().keys] == [None, None]
    assert model.choose(seed=1).choices[0].propensity == 0.5


def test_one_early_zero_does_not_starve_a_key_among_amounts_that_hardly_vary():
    model = learned("amount", "y", [{"k": "a", "y": 9.99}] * 1000 + [{"k": "b", "y": 0}], by="k")
    assert model.compare().keys[1].p_best > 0.1


def test_a_bandit_usually_finds_the_key_that_earns_most_though_it_sells_least_often():
    """It can be slow to, if the first dozens of its events are all 0."""
    offers, shares = {"cheap": (0.2, 5), "dear": (0.08, 40), "dead": (0, 1)}, []
    for seed in range(8):
        random, model, chosen = np.random.default_rng(seed), Model("amount", "y", by="k"), []
        for turn in range(600):
            chosen.append(model.choose(among=list(offers), seed=1000 * seed + turn).key["k"])
            chance, size = offers[chosen[-1]]
            model.learn_one({"k": chosen[-1], "y": float(random.random() < chance) * random.gamma(4, size / 4)})
        shares.append([chosen[300:].count(key) / 300 for key in ("dear", "dead")])
    dear, dead = np.array(shares).T
    assert np.median(dear) > 2 / 3 and dead.mean() < 0.05  # By chance each would have a third.


@pytest.mark.parametrize(
    ("values", "weight", "words"),
    [
        ([0, 3, 8], 1, "Fewer than 30 amounts"),
        ([9.99], 100, "hardly vary"),
        ([9.99], 1e6, "fewer than 11 correct digits"),
        ([0, 1e-200, 3e-200], 100, "rescale"),
    ],
)
def test_a_note_says_where_the_spread_is_in_doubt(values, weight, words):
    assert noted(learned("amount", "y", [{"y": y, "w": weight} for y in values], weight="w").posterior(), words)


def test_equal_amounts_are_as_uncertain_as_by_the_rule_of_succession():
    assert learned("amount", "y", [{"y": 5}] * 100).posterior().sd == pytest.approx(5 / 100, rel=1e-3)


def test_a_key_whose_amounts_have_faded_is_as_one_that_had_none():
    zeros = users(3000, key="b", buying=0)
    faded, never = (keyed(users(300), *old, zeros, half_life=50) for old in ([users(100, 1, "b", size=10)], []))
    assert faded.posterior({"k": "b"}).interval == pytest.approx(never.posterior({"k": "b"}).interval, rel=0.05)


@either
def test_a_prediction_is_a_distribution_with_the_stated_mean_and_variance(exposure):
    model = learned("amount", "revenue", users(300), exposure=exposure)
    found, posterior, e = model.predict_one({"orders": 2}), model.posterior(), 2 if exposure else 1

    def moment(power):
        def term(y):
            return y**power * np.exp(model.predict_one({"orders": 2, "revenue": y}).log_density)

        return integrate.quad(term, 0, 5000, points=[1, 100], epsabs=1e-7)[0]

    assert [found.p_zero + moment(0), moment(1), moment(2)] == pytest.approx(
        [1, e * posterior.mean, found.mean**2 + e * posterior.mean * posterior.dispersion + (e * posterior.sd) ** 2]
    )
    zero, law = model.predict_one({"orders": 2, "revenue": 0}), found.to_scipy()
    assert [zero.cdf, np.exp(zero.log_density), law.cdf(0), 1 - law.sf(0)] == pytest.approx([found.p_zero] * 4)
    assert np.mean(law.rvs(4000, random_state=0) == 0) == pytest.approx(found.p_zero, abs=0.02)


def test_predictions_of_amounts_that_are_mostly_0_are_calibrated(db):
    random = np.random.default_rng(0)
    db.create("m", "amount", "y")
    db.feed("m", pl.DataFrame({"y": random.gamma(2, 30, 5000) * (random.random(5000) < 0.2)}))
    found = db.evaluate("m")
    assert found.calibrated
    assert all(abs(row.observed - row.expected) < 0.015 for row in found.calibration)


@either
def test_the_lift_of_a_large_sample_is_the_delta_methods(exposure):
    frames = users(100_000), users(50_000, 1, "b", buying=0.32, size=44)
    ratios, variances = [], []
    for y, e in (arrays(frame, exposure) for frame in frames):
        slopes = np.array([1 / y.mean(), -1 / e.mean()])  # Of log(mean y / mean e)
        ratios.append(y.mean() / e.mean())
        variances.append(slopes @ np.cov(y, e) @ slopes / len(y))
    expected = ratios[1] / ratios[0] * np.exp(np.array([0, -1.96, 1.96]) * np.sqrt(sum(variances))) - 1
    found = keyed(*frames, exposure=exposure).compare(against=CONTROL).keys[1]
    assert [found.lift, *found.lift_interval] == pytest.approx(expected, abs=2e-4)


@either
def test_the_simulations_below_judge_the_interval_that_compare_gives(exposure):
    frames, spec = (users(900), users(40, 1, "b")), Spec.of("amount", "revenue", by="k", exposure=exposure)
    observed = [spec.likelihood.observe({name: each[name].to_numpy() for name in spec.numbers}) for each in frames]
    totals = np.array([np.sum(columns, axis=1) for columns in observed]).T
    ends = keyed(*frames, exposure=exposure).compare(against=CONTROL).keys[1].lift_interval
    assert [amounts.chances_below(spec, [totals], 1 + end)[0] for end in ends] == pytest.approx([0.025, 0.975])


def test_a_small_key_of_hillstroms_customers_seldom_loses_to_its_equal(data):
    spend = amounts.hillstrom(data)
    assert max(amounts.resampled(spend, [9000, 1000], 3000)) <= 0.035
    assert max(amounts.resampled(spend, [9000, 1000], 3000, prior="separate")) > 0.05


@pytest.mark.parametrize("effect", [(2, 1), (0.5, 1), (1, 1.5)])
def test_lift_intervals_cover_real_effects(data, effect):
    spend = amounts.hillstrom(data)
    assert 0.93 <= amounts.coverage(spend, (1800, 200), 2500, effect) <= 0.97
    assert amounts.coverage(spend, (81, 9), 1000, effect) >= 0.88


@pytest.mark.parametrize("exposure", [None, "orders"])
def test_two_halves_of_cdnows_customers_differ_as_often_as_they_should(data, exposure):
    assert 0.04 <= amounts.halved(amounts.cdnow(data), "spent", exposure, 3000) <= 0.065


def test_cdnows_purchases_by_unit_give_the_answers_of_its_customers_totals(data):
    options = {"by": "k", "exposure": "orders"}
    purchases = pl.read_csv(data / "cdnow.csv.gz").with_columns(k=pl.col("customer_id") % 2)
    raw = learned("amount", "dollar_value", purchases, unit="customer_id", let={"orders": "count()"}, **options)
    totals = learned("amount", "spent", amounts.cdnow(data).with_columns(k=pl.col("customer_id") % 2), **options)
    for found, expected in zip(raw.posteriors(), totals.posteriors(), strict=True):
        assert [found.n, *found.interval] == close([expected.n, *expected.interval], 12)
