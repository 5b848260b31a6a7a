"""The laws that every registered family obeys."""

import json
from dataclasses import dataclass, field

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamlearn import Model
from streamlearn.errors import QueryError
from streamlearn.families import FAMILIES
from streamlearn.families.contract import Prediction
from streamlearn.model import answers, snapshot
from streamlearn.model.events import Events
from streamlearn.model.statistics import Statistics
from tests.program import sqlite_only

FIELDS = {
    "k": st.sampled_from("ab"),
    "c": st.sampled_from("pqr"),
    "x": st.integers(1, 40).map(lambda x: x / 7),
    "u": st.integers(-9, 9).map(float),
    "y": st.integers(0, 4).map(float) | st.just(1.0) | st.none(),
    "m": st.integers(3, 9).map(float),
    "w": st.integers(0, 3).map(float),
    "t": st.integers(0, 3000).map(float),
}
SCHEMA = {name: pl.String if name in "kc" else pl.Float64 for name in FIELDS}


def stream(seed, count):
    """Give events like those of `FIELDS`, quickly enough for thousands."""
    random = np.random.default_rng(seed)
    columns = {
        "k": random.choice(["a", "b"], count),
        "c": random.choice(["p", "q", "r"], count),
        "x": random.integers(1, 41, count) / 7,
        "u": random.integers(-9, 10, count).astype(float),
        "y": np.where(random.random(count) < 0.05, None, random.integers(0, 5, count).astype(float)),
        "m": random.integers(3, 10, count).astype(float),
        "w": random.integers(0, 4, count).astype(float),
        "t": np.linspace(0, 3000, count).round() + random.integers(0, 60, count),
    }
    return [dict(zip(columns, row, strict=True)) for row in zip(*(c.tolist() for c in columns.values()), strict=True)]


SHORT = st.lists(st.fixed_dictionaries(FIELDS), max_size=14)
EVENTS = SHORT | st.builds(stream, st.integers(0, 2**32), st.sampled_from([100, 500, 2000]))
POINT = {"k": "a", "c": "q", "x": 2.0, "u": 1.0, "y": 1.0, "m": 5.0, "t": 7.0}
LEVELS = [POINT | {"c": c, "w": 1.0} for c in "pqr"]  # So that no level is new
NULL_BY_DEFINITION = {"df"}  # Of a Gaussian


@dataclass
class Case:
    family: str
    formula: str
    priors: list[str]  # The first is proper, if any is, and leaves the keys independent
    options: dict = field(default_factory=dict)
    is_iterated: bool = False  # Whether its answers come from Newton's method, and are exact only for few events

    def model(self, *batches, **options):
        model = Model(self.family, self.formula, by="k", prior=self.priors[0], **self.options, **options)
        for batch in batches:
            model.learn_many(batch)
        return model


REGRESSION_PRIORS = ["alpha=1,a=3,b=2", "alpha=1,beta=2", "flat", "auto"]
CASES = [
    Case("beta", "y", ["a=2,b=3", "jeffreys", "pooled"], {"trials": "m"}),
    Case("poisson", "y", ["a=2,b=3", "jeffreys", "pooled"], {"exposure": "x"}),
    Case("amount", "y", ["separate", "shared"]),
    Case("amount", "x", ["separate", "shared"], {"exposure": "y"}),
    Case("categorical", "c", ["a=0.5"]),
    Case("gaussian", "y", ["alpha=2,a=3,b=2,mean=1", "flat"]),
    Case("gaussian", "x + u + y", ["alpha=2,a=3,b=2,mean=1", "flat"]),
    Case("regression", "log(x) ~ u * C(c) + fourier(t, 24, 1) + log(m):u", REGRESSION_PRIORS),
    Case("regression", "y ~ poly(x, 2) + u + C(c)", REGRESSION_PRIORS),
    Case("regression", "y ~ x - 1", REGRESSION_PRIORS),
    Case("logistic", "y ~ u * C(c) + log(x)", ["auto", "flat"], {"trials": "m"}, is_iterated=True),
    Case("negbin", "y ~ poly(u, 2) + C(c)", ["auto", "flat"], {"exposure": "x"}, is_iterated=True),
]
CASES += [  # A family that has no case of its own is still under every law.
    Case(name, "y", [FAMILIES[name].default_prior])
    for name in sorted(FAMILIES.keys() - {each.family for each in CASES})
]
every_case = pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case.family} {case.formula}")
every_memory = pytest.mark.parametrize(
    "memory", [{}, {"half_life": 0.1}, {"half_life": "20s", "time": "t"}], ids=["whole", "by events", "by time"]
)
few = settings(max_examples=8)


def answered(model, prior=None):
    return [model.posterior({"k": "a"}, prior=prior), model.predict_one(POINT, prior=prior)]


def leaves(value):
    if isinstance(value, dict | list | tuple):
        return [leaf for item in (value.values() if isinstance(value, dict) else value) for leaf in leaves(item)]
    return [value]


def assert_same_answers(one, other, error=1e-11):
    found, expected = (leaves([e.model_dump(exclude={"n", "notes"}) for e in answered(m)]) for m in (one, other))
    assert found == [pytest.approx(x, rel=error, abs=error) if isinstance(x, float) else x for x in expected]


@every_memory
@every_case
@few
@given(EVENTS, st.integers(2, 9))
def test_the_digest_ignores_batching_and_the_interface(case, memory, events, parts):
    size = len(events) // parts + 1
    single = case.model(weight="w", **memory)
    for event in events:
        single.learn_one(event)
    batched = case.model(*(events[start : start + size] for start in range(0, len(events), size)), weight="w", **memory)
    framed = case.model(pl.DataFrame(events, SCHEMA), weight="w", **memory)
    assert single.digest == batched.digest == framed.digest
    assert single.skipped == batched.skipped == framed.skipped


@every_memory
@every_case
@few
@given(EVENTS, EVENTS)
def test_a_snapshot_resumes_where_it_was_taken(case, memory, before, after):
    whole = case.model(before, after, **memory)
    first, second = (Events.untyped(pl.DataFrame(events, SCHEMA)) for events in (before, after))
    statistics = Statistics(whole.spec)
    statistics.fold(first)
    resumed, alone = (snapshot.unpack(whole.spec, *snapshot.pack(statistics), only) for only in (None, "a"))
    for each in (resumed, alone):
        each.fold(second)
        assert answers.posteriors(each, {"k": "a"}, answers.Query()) == [whole.posterior({"k": "a"})]
    assert (snapshot.digest(resumed), resumed.skipped) == (whole.digest, whole.skipped)


@every_case
@few
@given(EVENTS)
def test_a_weight_counts_as_copies(case, events):
    events, error = (events[:500], 1e-7) if case.is_iterated else (events, 1e-11)
    copies = [event for event in events for _ in range(int(event["w"]))]
    assert_same_answers(case.model(LEVELS, events, weight="w"), case.model(LEVELS, copies), error)


@every_memory
@pytest.mark.parametrize(
    "case", [case for case in CASES if FAMILIES[case.family].merges], ids=lambda case: f"{case.family} {case.formula}"
)
@few
@given(EVENTS, EVENTS)
def test_a_merge_equals_one_model_of_all_events(case, memory, ours, theirs):
    merged, whole = (
        case.model(ours, weight="w", **memory).merge(case.model(theirs, weight="w", **memory)),
        case.model(ours, theirs, weight="w", **memory),
    )
    assert_same_answers(merged, whole)
    assert (merged.skipped, answered(merged)[0].n) == (whole.skipped, answered(whole)[0].n)


@every_memory
@every_case
@few
@given(EVENTS)
def test_an_answer_is_strict_json_and_explains_what_is_unknown(case, memory, events):
    model = case.model(events, weight="w", **memory)
    for entry in (entry for prior in case.priors for entry in answered(model, prior)):
        fields = entry.model_dump(exclude_unset=True, exclude=NULL_BY_DEFINITION)
        json.dumps(fields, allow_nan=False)
        assert entry.notes or None not in leaves(fields)


@every_case
def test_a_point_of_no_use_gets_an_unknown_prediction_in_its_place(case):
    model = case.model(LEVELS)
    unknown, known = model.predict_many([POINT | {"k": None}, POINT])
    assert set(leaves(unknown.mean)) == {None}
    assert "k is missing" in unknown.notes[0]
    assert known.log_density == pytest.approx(model.predict_one(POINT).log_density)


@pytest.mark.parametrize(
    "case",
    [case for case in CASES if "log_evidence" in case.model().spec.likelihood.posterior_type.model_fields],
    ids=lambda case: f"{case.family} {case.formula}",
)
@few
@given(EVENTS)
def test_a_density_is_a_ratio_of_evidences(case, events):
    model = case.model(LEVELS, events)
    before, predicted = answered(model)
    model.learn_one(POINT)
    orders = np.log(5) if case.family == "beta" else 0  # Its evidence is of one order of the trials.
    assert answered(model)[0].log_evidence - before.log_evidence + orders == pytest.approx(predicted.log_density)


def figures_of(found, outcome):
    """What a frozen distribution says of each column that an entry may have."""
    figures = {"mean": found.mean(), "median": found.median(), "sd": found.std()}
    figures["interval_low"], figures["interval_high"] = found.interval(0.95)
    if outcome is not None:
        density = found.logpmf if hasattr(found.dist, "pmf") else found.logpdf
        figures |= {"variance": found.var(), "cdf": found.cdf(outcome), "log_density": density(outcome)}
    if found.dist.name == "t" and found.args[0] <= 1:
        figures["mean"] = found.median()  # The centre of a distribution that has no mean
    return {"mean": found.mean()} if found.dist.name == "bernoulli" else figures  # A level's spread is of its chance.


@every_case
@pytest.mark.parametrize("count", [0, 1, 2, 4, 30])
def test_a_scipy_distribution_has_the_figures_of_its_entry(case, count):
    draw = np.random.default_rng(count)
    numbers = [{name: float(draw.integers(1, 4)) * (1 if name == "y" else 3) for name in "xuymt"} for _ in range(count)]
    model = case.model([LEVELS[i % 3] | each for i, each in enumerate(numbers)])
    outcomes = [variable.field for variable in model.spec.parsed.outcomes]
    point = {name: value for name, value in POINT.items() if name not in outcomes[1:]}
    for prior in case.priors:
        for entry in (model.posterior({"k": "a"}, prior=prior), model.predict_one(point, prior=prior)):
            parsed = type(entry).model_validate_json(entry.model_dump_json(exclude_unset=True))
            rows = parsed.to_polars().to_dicts()
            for row in rows[:2] + rows[2:][-1:]:
                if row["interval_low"] is None:
                    with pytest.raises(QueryError, match="not known"):
                        parsed.to_scipy(row.get("term"))
                    continue
                outcome = POINT[outcomes[0]] if isinstance(entry, Prediction) and "term" not in row else None
                figures = figures_of(parsed.to_scipy(row.get("term")), outcome)
                known = {name: row[name] for name in figures if row.get(name) is not None}
                assert known == pytest.approx({name: figures[name] for name in known}, rel=1e-9, abs=1e-12)


@sqlite_only
@every_case
def test_a_stored_model_answers_as_one_in_memory(db, case):
    memory = {"time": "t", "half_life": "20s"}
    events = [
        event | {"k": key, "t": 9.0 * i, "x": i + 1.0}
        for i, event in enumerate(LEVELS * 3)
        for key in "ab"[: 1 + i % 2]
    ]
    model = case.model(events, **memory)
    db.create("m", case.family, case.formula, by="k", **case.options, **memory)
    db.feed("m", events)
    assert db.replay("m").models["m"].digest == model.digest
    for prior in case.priors:
        stored = (
            db.posterior("m", {"k": "a"}, prior=prior).posteriors + db.predict("m", [POINT], prior=prior).predictions
        )
        assert stored == answered(model, prior)
