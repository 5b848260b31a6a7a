"""A comparison of dependent events decides nothing, and gives a command that mends it."""

import re
import shlex
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest
from click.testing import CliRunner

import streamlearn
from streamlearn.cli.main import cli as command_line
from streamlearn.errors import QueryError
from streamlearn.service.asking import dependence


@pytest.fixture
def db(tmp_path):
    with streamlearn.open(tmp_path / "test.db") as opened:
        yield opened


@pytest.fixture
def on_either(location):
    with streamlearn.open(location) as opened:
        yield opened


def visits(users=2000, each=6, spread=1.0, seed=0):
    """Shuffled events of users who differ by `spread`, with fields that predict or restate the outcome. B is better."""
    random = np.random.default_rng(seed)
    user = random.permutation(users * each) // each
    country, day = random.integers(40, size=users)[user], random.integers(60, size=len(user))
    level = spread * random.normal(size=users)[user] + 0.3 * (user % 2)
    bought = random.random(len(user)) < 1 / (1 + np.exp(1 - level - (day % 7) / 7))
    quantity = bought * random.geometric(0.3, len(user))
    return pl.DataFrame(
        {
            "who": np.char.add("u", user.astype(str)),
            "variant": np.array(["a", "b"])[user % 2],
            "country": country,
            "day": pl.Series(day + 20_000, dtype=pl.Int32).cast(pl.Date),
            "event": np.where(bought, "purchase", "view"),
            "bought": bought,
            "quantity": quantity,
            "revenue": quantity * 9.99,
            "score": level + random.normal(size=len(user)),
            "x": random.normal(size=users)[user],
        }
    )


def verdict(db, name="m", *values, **options):
    return db.compare(name, *values, **options).verdicts[0]


def is_doubted(found):
    return "too narrow" in found.text and not found.decided and found.winner is None


def widening(found):
    return float(re.search(r"about ([\d.]+) times", found.text)[1])


def paste(db, found, tmp_path):
    """Run a verdict's command, and return the new model's name."""
    words = shlex.split(found.text[found.text.index("streamlearn create") :])
    done = CliRunner().invoke(command_line, ["--db", str(tmp_path / "test.db"), *words[1:]])
    assert done.exit_code == 0, done.output
    return words[2]


@pytest.mark.parametrize(
    ("family", "formula", "options"),
    [
        ("beta", "bought", {}),
        ("beta", "won", {"let": {"won": "event == 'purchase'"}, "where": "country > 3", "time": "day"}),
        ("poisson", "quantity", {"weight": "country"}),
        ("amount", "revenue", {"exposure": "size", "let": {"size": "1 + country % 2"}, "where": "country > 3"}),
        ("gaussian", "score", {}),
        ("gaussian", "score", {"where": "event == 'view'"}),
        ("regression", "score ~ x", {}),
    ],
)
def test_the_command_makes_a_model_of_the_same_quantity_with_wider_intervals(db, tmp_path, family, formula, options):
    db.create("m", family, formula, by="variant", **options)
    db.feed("m", visits())
    point = {"x": 0} if family == "regression" else {}
    before = db.compare("m", point)
    assert is_doubted(before.verdicts[0])
    assert "--unit who " in before.verdicts[0].text
    after = db.compare(paste(db, before.verdicts[0], tmp_path), point)
    assert after.verdicts[0].winner == {"variant": "b"}
    if formula != "score" or not options:  # A mean of the users' means weighs them otherwise.
        assert [key.mean for key in after.keys] == pytest.approx([key.mean for key in before.keys], abs=0.002)
    widths = [np.diff(found.keys[0].interval).item() for found in (before, after)]
    assert widths[1] / widths[0] == pytest.approx(widening(before.verdicts[0]), rel=0.15)


@pytest.mark.parametrize(("family", "formula"), [("beta", "bought"), ("amount", "revenue"), ("gaussian", "quantity")])
def test_fields_that_predict_or_restate_the_outcome_are_no_objection(db, family, formula):
    events = visits(spread=0).with_columns(cents=pl.col("quantity") * (999 + (pl.col("variant") == "b")))
    db.create("m", family, formula, by="variant")
    db.feed("m", events)
    assert verdict(db).winner == {"variant": "b"}


def test_a_field_that_is_spread_over_the_keys_is_no_objection_even_where_their_effects_differ(db):
    random = np.random.default_rng(0)
    country, is_b = random.integers(50, size=10_000), random.integers(2, size=10_000)
    y = random.normal(size=(50, 2))[country, is_b] + 2 * is_b + random.normal(size=10_000)
    db.create("m", "gaussian", "y", by="variant")
    db.feed("m", pl.DataFrame({"variant": is_b, "country": country, "y": y}))
    assert verdict(db).decided


@pytest.mark.parametrize(
    ("location", "users"), [("sqlite", 1000), ("sqlite", 20_000), ("postgresql", 20_000)], indirect=["location"]
)
def test_two_bots_at_the_end_of_the_log_are_found_until_they_are_retracted(on_either, users):
    db = on_either
    random = np.random.default_rng(0)
    db.create("m", "beta", "clicked", by="variant")
    clicks = (random.random(users) < 0.1).tolist()
    db.feed(
        "m", [{"variant": n % 2, "clicked": click, "context": {"user": {"n": n}}} for n, click in enumerate(clicks)]
    )
    assert not is_doubted(verdict(db))
    db.feed("m", [{"variant": 1, "clicked": True, "context": {"user": {"n": f"bot {n % 2}"}}} for n in range(120)])
    assert is_doubted(verdict(db))
    assert "--unit context.user.n " in verdict(db).text
    assert not is_doubted(verdict(db, at=users))
    db.retract("m", *range(users + 1, users + 121))
    assert not is_doubted(verdict(db))


@pytest.mark.parametrize("order", ["who", "day", "variant"])
def test_a_sample_of_a_long_log_finds_the_effect_of_the_whole(db, monkeypatch, order):
    events = visits(users=30_000, each=8).select("who", "day", "variant", "score").sort(order, maintain_order=True)
    db.create("m", "gaussian", "score", by="variant")
    db.feed("m", events)
    monkeypatch.setattr(dependence, "_MAX_BLOCKS", 8)
    assert "--unit who " in verdict(db).text
    assert widening(verdict(db)) == pytest.approx(np.sqrt(1 + 7 / 2), abs=0.15)


def test_the_answer_at_a_position_does_not_depend_on_batches_or_earlier_questions(db):
    events = visits(users=4000, spread=0.5).select("who", "variant", "bought")
    for name in "whole", "parts":
        db.create(name, "beta", "bought", by="variant")
    db.feed("whole", events)
    for stop, part in enumerate(events.iter_slices(3000), 1):
        db.feed("parts", part)
        assert verdict(db, "parts").text.replace("parts", "whole") == verdict(db, "whole", at=3000 * stop).text
    assert is_doubted(verdict(db, "parts"))


def test_only_the_events_that_are_compared_are_checked(db):
    old = visits().with_columns(test=pl.lit("old"), at=pl.datetime(2024, 1, 1))
    new = visits(spread=0, seed=1).with_columns(test=pl.lit("new"), at=pl.datetime(2024, 2, 1))
    db.create("m", "beta", "bought", by=["test", "variant"], time="at")
    db.feed("m", old, new)
    assert is_doubted(verdict(db, "m", {"test": "old"}))
    assert is_doubted(verdict(db, within="test", until="2024-01-15"))
    assert verdict(db, "m", {"test": "new"}).decided
    assert verdict(db, within="test", since="2024-01-15").decided


def test_a_regression_is_judged_by_its_residuals(db):
    events = visits(spread=0).with_columns(score=pl.col("score") + 3 * pl.col("x"))
    db.create("plain", "gaussian", "score", by="variant", stream="s")
    db.create("adjusted", "regression", "score ~ x", by="variant", stream="s")
    db.feed(
        "s", events, visits(spread=0, seed=1).with_columns(pl.col("who") + "b", score=pl.col("score") + 3 * pl.col("x"))
    )
    assert is_doubted(verdict(db, "plain"))
    assert verdict(db, "adjusted", {"x": 0}).decided


@pytest.mark.parametrize(
    ("family", "options"), [("beta", {"trials": "views"}), ("poisson", {}), ("poisson", {"unit": "row"})]
)
def test_rows_that_spread_too_much_are_sent_to_the_amount_family(db, tmp_path, family, options):
    random, is_b = np.random.default_rng(0), np.arange(2000) % 2
    for name, rates in ("sound", 0.02), ("m", random.beta(2, 98, 2000)):
        db.create(name, family, "clicks", by="variant", **options)
        clicks = random.binomial(500, rates * (1 + 0.3 * is_b))
        db.feed(name, pl.DataFrame({"row": range(2000), "variant": is_b, "views": 500, "clicks": clicks}))
    assert verdict(db, "sound").decided
    assert is_doubted(found := verdict(db))
    assert " amount clicks " in found.text
    assert verdict(db, paste(db, found, tmp_path)).winner == {"variant": "1"}


@pytest.mark.parametrize("unit", [None, "row"])
def test_logistic_rows_that_spread_too_much_are_sent_to_a_regression_of_their_shares(db, tmp_path, unit):
    random, is_b = np.random.default_rng(0), np.arange(2000) % 2
    x = random.normal(size=2000)
    for name, noise in ("sound", 0), ("m", random.normal(0, 0.5, 2000)):
        db.create(name, "logistic", "clicks ~ x", by="variant", trials="views", unit=unit)
        clicks = random.binomial(200, 1 / (1 + np.exp(2 - x - 0.3 * is_b - noise)))
        db.feed(name, pl.DataFrame({"row": range(2000), "variant": is_b, "x": x, "views": 200, "clicks": clicks}))
    assert verdict(db, "sound").decided
    assert is_doubted(verdict(db))
    assert verdict(db, paste(db, verdict(db), tmp_path)).winner == {"variant": "1"}


def test_levels_are_checked_as_keys_are_and_so_is_each_metric_of_a_report(db, tmp_path):
    db.create("m", "regression", "log(y) ~ x + C(variant)", let={"y": "exp(score)"})
    db.feed("m", visits())
    found = verdict(db, against="a")
    assert is_doubted(found)
    name = paste(db, found, tmp_path)
    metrics = db.report("m", against={"variant": "a"}).metrics
    assert {metric.model: metric.winner for metric in metrics} == {"m": None, name: "b"}


def test_a_finding_is_a_note_where_another_objection_comes_first(db):
    db.create("m", "beta", "bought", by="variant", half_life=100_000)
    db.feed("m", visits())
    assert "--unit who " in db.compare("m").notes[0]


def test_a_model_in_memory_checks_the_spread_of_its_units():
    model = streamlearn.Model("poisson", "quantity", by="variant", unit="who")
    model.learn_many(visits())
    assert is_doubted(model.compare().verdicts[0])


def test_fields_of_any_type_and_number_do_not_hide_the_unit(db):
    events = visits(users=500, each=12, spread=2).select("variant", "bought", user=pl.col("who").str.slice(1).cast(int))
    row = pl.int_range(pl.len())
    odd = {
        "^a.*$": row % 7,
        "items": pl.concat_list(row),
        "nothing": None,
        "wait": pl.duration(seconds=row),
        "clock": pl.time(1, row % 60),
        "money": row.cast(pl.Decimal(10, 2)),
        "bytes": row.cast(pl.String).cast(pl.Binary),
        "kind": (row % 20).cast(pl.String).cast(pl.Categorical),
        "huge": pl.lit(np.inf),
        "inner": pl.struct(a=pl.lit(None), b=pl.struct(c=row)),
    }
    db.create("m", "beta", "bought", by="variant")
    db.feed("m", events[:2000].with_columns(**odd, **{f"noise{n}": row % (n + 2) for n in range(20)}))
    db.feed("m", events[2000:4000].with_columns(pl.col("user").cast(pl.Float64).cast(pl.String), inner=pl.lit("{no")))
    db.feed("m", [event | {f"rare{n}": n} for n, event in enumerate(events[4000:].to_dicts())])
    assert "--unit user " in verdict(db).text


def test_an_awkward_name_survives_the_shell(db, tmp_path):
    db.create("m", "beta", "`it's bought`", by="the variant")
    db.feed("m", visits().rename({"who": "User ID; $(x)", "bought": "it's bought", "variant": "the variant"}))
    assert verdict(db, paste(db, verdict(db), tmp_path)).decided


def test_what_was_not_checked_is_said(db, tmp_path):
    events = visits(users=100)
    events.write_parquet(tmp_path / "old.parquet")
    db.create("m", "beta", "bought", by="variant")
    db.backfill("m", tmp_path / "old.parquet")
    assert any("no log" in note for note in db.compare("m").notes)
    model = streamlearn.Model("beta", "bought", by="variant")
    model.learn_many(events)
    assert any("no log" in note for note in model.compare().notes)


def test_a_comparison_says_when_most_events_were_skipped(db):
    db.create("m", "beta", "bought", by="variant")
    db.feed("m", [{"variant": n % 2, "bought": n % 3 == 0} for n in range(10)] + [{"variant": 0}] * 10)
    assert db.compare("m").notes == []
    db.feed("m", {"variant": 1})
    assert "Most events were skipped (11 of 21), chiefly because bought is missing" in db.compare("m").notes[0]


def test_no_winner_is_named_among_cdnow_s_purchases(db, data):
    purchases = pl.read_csv(data / "cdnow.csv.gz")
    for seed in range(3):
        arms = np.random.default_rng(seed).integers(2, size=purchases["customer_id"].max() + 1)
        db.create(f"m{seed}", "gaussian", "dollar_value", by="arm")
        db.feed(f"m{seed}", purchases.with_columns(arm=arms[purchases["customer_id"]]))
        assert is_doubted(found := verdict(db, f"m{seed}"))
        assert "--unit customer_id " in found.text


def sessions(**options):
    """A raw log of `visits`: each session has an exposure, and the purchases follow all of those."""
    events = visits(**options).with_row_index("session")
    purchases = events.filter("bought").select("session", "who", "country", "event", "revenue")
    exposures = events.select("session", "who", "country", "variant", "x", event=pl.lit("exposure"))
    return exposures, purchases


@pytest.mark.parametrize(
    ("family", "formula"), [("beta", "event == 'purchase'"), ("amount", "revenue"), ("regression", "sum(revenue) ~ x")]
)
def test_a_unit_that_is_too_fine_is_sent_to_the_coarser_one(db, tmp_path, family, formula):
    for name, spread in ("sound", 0), ("m", 1.5):
        db.create(name, family, formula, by="variant", unit="session")
        db.feed(name, *sessions(spread=spread))
    assert verdict(db, "sound").winner == {"variant": "b"}
    found = verdict(db)
    assert is_doubted(found)
    assert "--unit who " in found.text
    after = db.compare(paste(db, found, tmp_path))
    assert [key.n for key in after.keys] == [1000, 1000]
    assert not is_doubted(after.verdicts[0])


def test_no_coarser_unit_is_suggested_that_the_outcomes_lack(db):
    exposures, purchases = sessions(spread=1.5)
    db.create("m", "amount", "revenue", by="variant", unit="session")
    db.feed("m", exposures, purchases.drop("who"))
    found = verdict(db)
    assert is_doubted(found)
    assert "same who" in found.text
    assert "streamlearn create" not in found.text


def test_a_sample_of_the_units_of_a_long_log_finds_the_effect_of_the_whole(db, monkeypatch):
    db.create("m", "gaussian", "mean(score)", by="variant", unit="row")
    db.feed("m", visits(users=15_000, each=8).select("who", "variant", "score").with_row_index("row"))
    monkeypatch.setattr(dependence, "_MAX_BLOCKS", 8)
    assert widening(verdict(db)) == pytest.approx(np.sqrt(1 + 7 / 2), abs=0.15)


def test_the_log_of_units_is_read_seldom_and_the_answer_depends_on_the_position_alone(db, monkeypatch):
    events = visits(users=1500, spread=1.5).select("who", "variant", "bought").with_row_index("row")
    for name in "whole", "parts":
        db.create(name, "beta", "bought", by="variant", unit="row")
    db.feed("whole", events)
    stops = range(8000, 9001, 200)
    expected = [verdict(db, "whole", at=stop).text for stop in stops]
    searches, search = [], dependence._shared_fields
    monkeypatch.setattr(dependence, "_shared_fields", lambda *given: searches.append(given[-1]) or search(*given))
    for start, stop, text in zip([0, *stops], stops, expected, strict=False):
        db.feed("parts", events[start:stop])
        assert verdict(db, "parts").text.replace("parts", "whole") == text
    assert "--unit who " in text
    assert searches == [7680, 8192]


def test_what_a_logged_decision_says_of_its_choice_is_no_objection(db):
    events = visits(spread=1.5).with_row_index("id")
    said = {"eligible": pl.format('["{}"]', "who"), "propensity": pl.col("who")}
    db.create("m", "beta", "bought", by="variant", unit="id")
    db.feed("m", events.select("id", "variant", "bought", **said))
    assert verdict(db).decided


def test_a_model_in_memory_says_that_its_units_were_not_checked():
    model = streamlearn.Model("beta", "bought", by="variant", unit="who")
    model.learn_many(visits(users=100))
    assert any("no log" in note for note in model.compare().notes)


@pytest.mark.parametrize(("strays", "is_suggested"), [(0.01, True), (0.1, False)])
def test_a_unit_is_suggested_only_if_its_values_keep_to_one_key(db, strays, is_suggested):
    events = visits()
    is_stray = np.random.default_rng(1).random(len(events)) < strays
    db.create("m", "gaussian", "score", by="variant")
    db.feed("m", events.with_columns(variant=(pl.col("variant") == "b") ^ pl.Series(is_stray)))
    assert is_doubted(verdict(db))
    assert ("--unit who " in verdict(db).text) == is_suggested


def test_a_unit_must_keep_to_one_value_of_the_key_fields_that_are_not_compared_too(db):
    db.create("m", "gaussian", "score", by=["sign", "variant"])
    db.feed("m", visits(each=12).with_columns(sign=pl.int_range(pl.len()) % 2))
    for found in verdict(db, within="sign"), verdict(db, "m", {"sign": 1}):
        assert "who cannot be the unit" in found.text


def test_the_carriers_of_flights_are_not_suggested_as_units_of_their_airports(db, data):
    db.create("m", "gaussian", "arr_delay", by="origin")
    db.feed("m", data / "flights.csv.gz")
    assert is_doubted(verdict(db))
    assert "streamlearn create" not in verdict(db).text


def test_outcomes_without_a_key_are_sent_to_the_unit_that_joins_them(db, tmp_path):
    exposures, purchases = (each.drop("session") for each in sessions())
    db.create("m", "beta", "event == 'purchase'", by="variant")
    db.feed("m", pl.concat([exposures, purchases], how="diagonal"))
    assert "as they have no variant; join them by who " in verdict(db).text
    keys = db.posterior(paste(db, verdict(db), tmp_path)).posteriors
    assert sum(key.a - 1 for key in keys) == purchases["who"].n_unique()


@pytest.mark.parametrize(
    ("family", "formula", "options"),
    [
        ("amount", "revenue", {}),
        ("amount", "revenue", {"where": "event == 'purchase'"}),
        ("gaussian", "revenue", {}),
        ("regression", "revenue ~ x", {}),
    ],
)
def test_where_every_event_is_skipped_the_error_gives_the_unit_that_joins_them(db, tmp_path, family, formula, options):
    exposures, purchases = (each.drop("session") for each in sessions())
    db.create("m", family, formula, by="variant", **options)
    db.feed("m", pl.concat([exposures, purchases], how="diagonal"))
    with pytest.raises(QueryError, match="--unit who ") as raised:
        db.compare("m")
    keys = db.compare(paste(db, SimpleNamespace(text=str(raised.value)), tmp_path)).keys
    assert sum(key.n * key.mean for key in keys) == pytest.approx(purchases["revenue"].sum(), rel=0.01)


def test_no_unit_is_suggested_for_outcomes_that_share_no_user_with_a_key(db):
    exposures, purchases = sessions()
    db.create("m", "beta", "event == 'purchase'", by="variant")
    db.feed("m", pl.concat([exposures, purchases.drop("session", "who")], how="diagonal"))
    assert "as they have no variant; give them one" in verdict(db).text


def test_a_few_events_without_their_key_are_no_objection(db):
    db.create("m", "beta", "bought", by="variant")
    db.feed("m", visits(spread=0).with_columns(variant=pl.when(pl.int_range(pl.len()) % 10 > 0).then("variant")))
    assert verdict(db).decided


def test_the_events_of_users_outside_the_experiment_are_no_objection(db):
    events = visits(users=6000, spread=0)
    db.create("m", "beta", "bought", by="variant")
    db.feed("m", events.with_columns(variant=pl.when(pl.col("x") > 0.5).then("variant")))
    assert verdict(db).decided
