"""Adjusted means and the levels of a C() term, held against least squares and draws from its posterior."""

import numpy as np
import polars as pl
import pytest
from scipy import special, stats

from streamlearn import Model
from streamlearn.analysis import joint
from streamlearn.errors import QueryError
from streamlearn.families.linear import JointStudent


def events(count=600, seed=0, effect=0.15):
    random = np.random.default_rng(seed)
    arm, shop = random.choice(list("abc"), count), random.choice(list("uv"), count, p=[0.7, 0.3])
    x, u = random.gamma(4, 1, count) + 0.3 * (arm == "b"), random.normal(2, 1, count)
    y = 20 + x + 0.2 * x * u + (shop == "v") + effect * (arm == "b") + random.normal(size=count)
    return pl.DataFrame({"arm": arm, "shop": shop, "x": x, "u": u, "y": y, "w": random.uniform(0.5, 2, count)})


def learned(formula, frame, **options):
    model = Model("regression", formula, **options)
    model.learn_many(frame)
    return model


def design(terms, frame, **given):
    frame, columns = frame.with_columns(**{name: pl.lit(value) for name, value in given.items()}), []
    for term in terms:
        columns.append(np.ones(len(frame)))
        for part in term.split(":"):
            if part.startswith("C("):
                field, level = part[2:-1].split(")[")
                columns[-1] *= (frame[field] == level).to_numpy()
            elif part.startswith("log("):
                columns[-1] *= np.log(frame[part[4:-1]].to_numpy())
            elif part != "1":
                field, _, power = part.partition("^")
                columns[-1] *= frame[field].to_numpy() ** int(power or 1)
    return np.column_stack(columns)


def least_squares(terms, frame, weights=1.0):
    """Give the mean, scale matrix and degrees of freedom of the posterior under a flat prior."""
    weights = np.broadcast_to(weights, len(frame))
    features, y = design(terms, frame) * np.sqrt(weights)[:, np.newaxis], frame["y"].to_numpy() * np.sqrt(weights)
    inverse, df = np.linalg.pinv(features, 1e-10), weights.sum() - np.linalg.matrix_rank(features)
    return inverse @ y, np.sum((y - features @ inverse @ y) ** 2) / df * inverse @ inverse.T, df


def column(result, name):
    return np.array([getattr(entry, name) for entry in result.keys], dtype=float)


GIVEN = [{}, {"x": 3.5}, {"shop": "v"}, {"u": -1.0, "shop": "u"}]


@pytest.mark.parametrize("given", GIVEN, ids=str)
@pytest.mark.parametrize(
    "formula",
    ["y ~ poly(x, 2) * u + C(shop)", "y ~ log(x) * C(shop) + u", "y ~ x * u * C(shop)", "y ~ x:u + C(shop) - 1"],
)
def test_an_adjusted_mean_is_a_keys_average_prediction_over_all_events(formula, given):
    frame = events()
    model = learned(formula, frame, by="arm", prior="flat", weight="w")
    terms = model.posterior({"arm": "a"}).terms
    row = np.average(design(terms, frame, **given), axis=0, weights=frame["w"])
    for entry in model.compare(given).keys:
        own = frame.filter(arm=entry.key["arm"])
        mean, matrix, df = least_squares(terms, own, own["w"].to_numpy())
        assert entry.n == len(own)
        assert entry.interval == pytest.approx(stats.t.interval(0.95, df, row @ mean, np.sqrt(row @ matrix @ row)))


def test_a_note_names_the_inputs_that_are_held():
    frame = events()
    model = learned("y ~ x + log(w) + u + C(shop)", frame, by="arm")
    assert model.compare({"u": 1}).notes[:1] == [
        "Inputs that were not given are held at their means over the keys compared: "
        f"x ({frame['x'].mean():.3g}), w, shop."
    ]
    assert not any("held" in note for note in model.compare({"u": 1, "x": 1, "w": 1, "shop": "u"}).notes)


def test_each_group_is_held_at_its_own_means():
    frame = events().with_columns(pl.col("x") + 5 * (pl.col("shop") == "v"))
    model = learned("y ~ x", frame, by=["shop", "arm"])
    apart = [entry for shop in "uv" for entry in model.compare({"shop": shop}, against="a").keys]
    for together, alone in zip(model.compare(within="shop", against="a").keys, apart, strict=True):
        assert (together.key, together.p_best) == (alone.key, pytest.approx(alone.p_best))
        assert together.interval == pytest.approx(alone.interval)


def test_powers_of_a_unix_time_keep_their_digits():
    frame = events().with_columns((pl.col("x") * 1000).round())
    near, far = (learned("y ~ poly(x, 4)", frame.with_columns(pl.col("x") + shift), by="arm") for shift in (0, 1.7e9))
    assert column(far.compare(), "interval") == pytest.approx(column(near.compare(), "interval"), rel=1e-12)


def test_levels_that_a_key_lacks_come_from_the_prior():
    frame = events().with_columns(shop=pl.when(arm="a").then(pl.lit("u")).otherwise(pl.col("shop") + pl.col("arm")))
    terms = ["1", *(f"C(shop)[{shop}]" for shop in frame["shop"].unique())]
    own, row = frame.filter(arm="a"), design(terms, frame).mean(axis=0)
    matrix = np.linalg.inv(0.1 * np.eye(len(terms)) + design(terms, own).T @ design(terms, own))
    mean = matrix @ (0.1 * 3 + design(terms, own).T @ own["y"].to_numpy())
    model = learned("y ~ C(shop)", frame, by="arm", prior="alpha=0.1,beta=1,mean=3")
    assert model.compare().keys[0].interval == pytest.approx(
        stats.norm.interval(0.95, row @ mean, np.sqrt(row @ matrix @ row))
    )
    assert model.compare(prior="flat").keys[0].mean is None


def test_derived_fields_are_held_unless_their_raw_fields_are_given():
    frame = events()
    lets = {"square": "x ** 2", "big": "u > 2", "both": "x * w"}
    derived = learned("y ~ x + square + C(big)", frame, by="arm", let={name: lets[name] for name in ("square", "big")})
    by_hand = learned(
        "y ~ x + square + C(big)", frame.with_columns(square=pl.col("x") ** 2, big=pl.col("u") > 2), by="arm"
    )
    for given, same in [({}, {}), ({"x": 2}, {"x": 2, "square": 4}), ({"u": 5}, {"big": True})]:
        assert column(derived.compare(given), "interval") == pytest.approx(column(by_hand.compare(same), "interval"))
    levels = [model.compare({"arm": "a"}, against={"big": False}) for model in (derived, by_hand)]
    assert levels[0].keys[1].lift_interval == pytest.approx(levels[1].keys[1].lift_interval)
    with pytest.raises(QueryError, match=r"both comes from x and w.*give w too"):
        learned("y ~ both", frame, by="arm", let={"both": lets["both"]}).compare({"x": 1})


def test_on_cdnow_earlier_spending_removes_35_percent_of_the_variance_as_cuped_does(data):
    later = pl.col("date") >= "1997-10-01"
    customers = (
        pl.read_csv(data / "cdnow.csv.gz")
        .group_by("customer_id", maintain_order=True)
        .agg(y=pl.col("dollar_value").filter(later).sum(), x=pl.col("dollar_value").filter(~later).sum())
    )
    customers = customers.with_columns(arm=np.random.default_rng(0).choice(["a", "b"], len(customers)))
    x, y, is_b = customers["x"].to_numpy(), customers["y"].to_numpy(), (customers["arm"] == "b").to_numpy()
    cuped = y - np.cov(x, y)[0, 1] / x.var(ddof=1) * (x - x.mean())
    expected = stats.ttest_ind(cuped[is_b], cuped[~is_b], equal_var=False).confidence_interval()
    plain = stats.ttest_ind(y[is_b], y[~is_b], equal_var=False).confidence_interval()
    for model in learned("y ~ x", customers, by="arm"), learned("y ~ x + C(arm)", customers):
        ends = model.compare(against={"arm": "a"}).keys[1].difference_interval
        assert ends == pytest.approx(expected, abs=0.01 * np.ptp(expected))
        assert 1 - (np.ptp(ends) / np.ptp(plain)) ** 2 == pytest.approx(0.35, abs=0.01)


def assert_matches_draws(result, draws, minimize=False):
    """Hold a comparison against its first rival to draws of the rivals' quantities, with a row for each draw."""
    sign, spread = -1 if minimize else 1, np.std(draws[:, 1] - draws[:, 0])
    wins = np.bincount((sign * draws).argmax(axis=1), minlength=draws.shape[1]) / len(draws)
    assert column(result, "p_best") == pytest.approx(wins, abs=4e-3)
    losses = ((sign * draws).max(axis=1, keepdims=True) - sign * draws).mean(axis=0)
    assert column(result, "expected_loss") == pytest.approx(losses, abs=0.01 * spread)
    for entry, own in zip(result.keys[1:], draws.T[1:], strict=True):
        assert entry.p_beats_control == pytest.approx(np.mean(sign * own > sign * draws[:, 0]), abs=4e-3)
        for values, ends in (
            (own - draws[:, 0], entry.difference_interval),
            (own / draws[:, 0] - 1, entry.lift_interval),
        ):
            assert [np.mean(values < end) for end in ends] == pytest.approx([0.025, 0.975], abs=1.5e-3)


@pytest.mark.parametrize(
    ("formula", "given", "count", "minimize"),
    [
        ("y ~ x + C(arm)", {}, 600, False),
        ("y ~ x + C(arm)", {"x": 40}, 12, True),
        ("y ~ x * C(arm) + u", {"u": 0}, 600, False),
        ("y ~ x + x:C(arm)", {}, 600, True),
        ("y ~ x + C(shop) * C(arm)", {}, 600, False),
        ("y ~ x * C(shop) * C(arm)", {"shop": "v"}, 600, False),
        ("y ~ x * C(shop) * C(arm)", {"x": 2}, 600, False),
    ],
)
def test_levels_are_compared_by_their_joint_posterior(formula, given, count, minimize):
    frame = events(count)
    model = learned(formula, frame, prior="flat")
    terms = model.posterior().terms
    mean, matrix, df = least_squares(terms, frame)
    rows = np.array([design(terms, frame, arm=arm, **given).mean(axis=0) for arm in "abc"])
    result = model.compare(given, against={"arm": "a"}, minimize=minimize)
    assert [entry.key for entry in result.keys] == [{"arm": arm} for arm in "abc"]
    assert column(result, "mean") == pytest.approx(rows @ mean)
    lead = rows[1] - rows[0]
    assert result.keys[1].difference_interval == pytest.approx(
        stats.t.interval(0.95, df, lead @ mean, np.sqrt(lead @ matrix @ lead))
    )
    draws = stats.multivariate_t(rows @ mean, rows @ matrix @ rows.T, df, allow_singular=True).rvs(300_000, 0)
    assert_matches_draws(result, draws, minimize)


@pytest.mark.parametrize("prior", ["auto", "flat", "alpha=1e-9,beta=1", "alpha=1,a=2,b=2"])
def test_under_every_prior_the_difference_of_levels_is_the_effect(prior):
    frame = events().filter(pl.col("arm") != "c")
    model = learned("y ~ x + C(arm)", frame, prior=prior)
    a, b = model.compare(against="a").keys
    assert (a.n, b.n) == (len(frame.filter(arm="a")), len(frame.filter(arm="b")))
    assert b.difference_interval == pytest.approx(model.posterior().effect_interval[3])
    assert b.p_best == pytest.approx(b.p_beats_control, abs=1e-12)


def test_a_logged_outcome_compares_medians():
    model = learned("log(y) ~ x + C(arm)", events())
    assert model.compare(against="a").keys[1].lift_interval == pytest.approx(
        np.expm1(model.posterior().effect_interval[3])
    )


def test_each_key_compares_its_own_levels(db):
    frame = events(effect=2).filter((pl.col("shop") == "u") | (pl.col("arm") != "c"))
    db.create("m", "regression", "y ~ x + C(arm)", by="shop")
    db.feed("m", frame)
    result = db.compare("m", against={"arm": "a"})
    assert result == db.compare("m", against={"arm": "a"}, within="shop")
    assert [tuple(entry.key.values()) for entry in result.keys] == [*map(tuple, ["ua", "ub", "uc", "va", "vb"])]
    assert [(each.group, each.winner) for each in result.verdicts] == [({"shop": shop}, {"arm": "b"}) for shop in "uv"]
    alone = learned("y ~ x + C(arm)", frame.filter(shop="v")).compare(against="a").keys[1]
    for found in result.keys[-1], db.compare("m", {"shop": "v"}, against={"arm": "a"}).keys[1]:
        assert found.lift_interval == pytest.approx(alone.lift_interval)


def test_a_verdict_on_levels_uses_the_error_of_their_difference(db):
    """Far from the events each level's mean is vague, but the difference is known as well as anywhere."""
    db.create("m", "regression", "y ~ x + C(arm)")
    db.feed("m", events(effect=1.2))
    assert db.compare("m", {"x": 1000}, against={"arm": "a"}).verdicts[0].winner == {"arm": "b"}
    assert not db.compare("m", against={"arm": "a"}, at=30).verdicts[0].decided
    assert "traffic" in db.compare("m", against={"arm": "a"}, split="a=1,b=1,c=4").verdicts[0].text


@pytest.mark.parametrize(
    ("formula", "options", "question", "message"),
    [
        ("y ~ C(arm)", {}, {}, "--against arm=VALUE"),
        ("y ~ C(arm)", {}, {"against": {"arm": "z"}}, "arm=z is not among"),
        ("y ~ C(arm)", {}, {"against": {"armm": "a"}}, "did you mean 'arm'"),
        ("y ~ C(arm)", {}, {"against": "a", "values": {"arm": "b"}}, "in --against alone"),
        ("y ~ C(arm)", {}, {"against": "a", "at": 1}, "two levels of arm, but only one"),
        ("y ~ C(arm)", {}, {"against": "a", "at": 0}, "two levels of arm, but none"),
        ("y ~ C(arm)", {"weight": "w"}, {"against": "a", "split": "equal"}, "use --by arm"),
        ("y ~ C(arm) + C(shop)", {}, {"against": "a"}, "either a key or one level"),
        ("y ~ C(arm)", {"by": "shop"}, {"against": {"arm": "a", "shop": "u"}}, "either a key or one level"),
        ("y ~ x:C(arm)", {}, {"against": "a", "values": {"x": 0}}, "makes all levels of arm equal"),
        ("y ~ x:C(shop)", {"by": "arm"}, {"values": {"x": 1}}, "give shop too"),
        ("y ~ log(x) + u", {"by": "arm"}, {"values": {"x": -1}}, "x is not positive"),
    ],
)
def test_a_question_without_an_answer_says_why(db, formula, options, question, message):
    db.create("m", "regression", formula, **options)
    db.feed("m", events(60))
    options = dict(question)
    with pytest.raises(QueryError, match=message):
        db.compare("m", options.pop("values", {}), **options)


def independent_but_for_a_shared_part(centres, scales):
    return JointStudent(centres, np.column_stack([np.diag(scales), np.full(len(centres), 30.0)]), np.inf)


@pytest.mark.parametrize(("count", "error"), [(2, 1e-8), (3, 1e-4), (10, 1e-3), (40, 2e-3), (60, 5e-3)])
def test_chances_and_losses_match_a_quadrature_where_the_differences_allow_one(count, error):
    random, grid = np.random.default_rng(count), np.linspace(-30, 30, 6001)[:, np.newaxis]
    centres, scales = random.normal(size=count), random.uniform(0.5, 2, count)
    below = stats.norm.cdf(grid, centres, scales)
    leads = stats.norm.pdf(grid, centres, scales) * below.prod(axis=1, keepdims=True) / np.maximum(below, 1e-300) * 0.01
    chances, losses = joint.chances_and_losses(independent_but_for_a_shared_part(centres, scales), centres, None, 1)
    assert chances == pytest.approx(leads.sum(axis=0), abs=error)
    assert losses == pytest.approx((grid * leads).sum() - centres, abs=5 * error)


@pytest.mark.parametrize("link", [special.expit, np.exp])
def test_quantities_behind_a_link_match_draws(link):
    predictors = JointStudent(
        np.array([-2, -1.8, -2.1]), np.array([[0.5, 0, 0], [0.4, 0.2, 0], [0.3, 0.1, 0.6]]), np.inf
    )
    draws = link(predictors.centre + np.random.default_rng(0).normal(size=(400_000, 3)) @ predictors.root.T)
    chances, losses = joint.chances_and_losses(predictors, draws.mean(axis=0), link, -1)
    assert chances == pytest.approx(np.bincount(draws.argmin(axis=1)) / len(draws), abs=3e-3)
    assert losses == pytest.approx(draws.mean(axis=0) - draws.min(axis=1).mean(), rel=0.01)
    for find, operation in (joint.difference_interval, np.subtract), (joint.ratio_interval, np.divide):
        ends = find(predictors, np.array([1, 2]), np.array([0, 0]), 0.9, link)
        below = operation(draws[:, 1:], draws[:, :1])[..., np.newaxis] < ends
        assert below.mean(axis=0) == pytest.approx(np.array([[0.05, 0.95]] * 2), abs=1.5e-3)


def test_a_small_chance_keeps_its_digits():
    centres = np.array([0.0, 0.0, -7.0])
    chances, _ = joint.chances_and_losses(independent_but_for_a_shared_part(centres, np.ones(3)), centres, None, 1)
    grid = np.linspace(-15, 10, 2501)
    assert chances[2] == pytest.approx((stats.norm.pdf(grid + 7) * special.ndtr(grid) ** 2).sum() * 0.01, rel=1e-3)
