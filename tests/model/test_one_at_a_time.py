"""Single events and batches, of plain and odd values, give one digest and the same answers."""

from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal

import numpy as np
import pytest

from streamlearn import Model, Spec
from streamlearn.errors import LimitError
from streamlearn.model import answers, snapshot
from streamlearn.model.events import Events
from streamlearn.model.frames import from_records
from streamlearn.model.statistics import Statistics
from streamlearn.model.vocabulary import Vocabulary
from tests.families.test_contract import CASES, POINT, every_case, every_memory, leaves, stream

ARRIVAL = 3_000_000_000  # Some of the events' times lie too far ahead of it.
NUMBERS = [
    None,
    float("nan"),
    float("inf"),
    -1e61,
    -2,
    0.5,
    10**400,
    "1",
    " 2.0",
    "NA",
    "abc",
    True,
    Decimal(3),
    np.int64(2),
]
TEXTS = [None, "", " a ", "p ", 7, 7.0, "7.0", "TRUE", True, "x" * 2000, np.str_("b")]
TIMES = [
    *[None, "soon", -5.5, 12, 1.7e12, "1970-01-01 00:10:00", datetime(1970, 1, 1, 0, 7)],
    datetime(1970, 1, 1, 0, 20, 0, 123456, UTC),
    datetime(1970, 1, 1, 1, 30, tzinfo=timezone(timedelta(hours=1))),
]


def with_odd_values(events, random):
    for event in events:
        if random.random() < 0.3:
            name = str(random.choice(list(event)))
            values = TEXTS if name in "kc" else TIMES if name == "t" else NUMBERS
            event[name] = values[random.integers(len(values))]
    return events


def batch(events):
    return Events.untyped(from_records(events, POINT))


def fold(statistics, events):
    return statistics.fold(batch(events), np.array([[len(events), ARRIVAL]]))


def assert_same(found, expected):
    assert type(found) is type(expected)
    found, expected = (entry.model_dump(exclude_unset=True) for entry in (found, expected))
    assert found.keys() == expected.keys()
    assert leaves(found) == [pytest.approx(x, rel=1e-12, abs=0) if type(x) is float else x for x in leaves(expected)]


@every_memory
@every_case
@pytest.mark.parametrize("seed", range(2))
def test_any_mix_of_single_events_and_batches_gives_one_state_and_the_same_answers(case, memory, seed):
    random, spec = np.random.default_rng(seed), case.model(weight="w" if seed else None, **memory).spec
    events, mixed, whole = with_odd_values(stream(seed, 300), random), Statistics(spec), Statistics(spec)
    reasons = {int(place): reason for reason, mask in fold(whole, events).items() for place in np.flatnonzero(mask)}
    start = 0
    while start < len(events):
        count = 1 if random.random() < 0.95 else int(random.integers(2, 20))
        if count == 1:
            assert mixed.fold_one(events[start], ARRIVAL) == reasons.get(start), events[start]
        else:
            fold(mixed, events[start : start + count])
        start += count
        if start < 12 or random.random() < 0.03:
            assert_one_key_is_answered_as_many_are(mixed, answers.Query(str(random.choice(case.priors)), 0.9))
    assert (snapshot.digest(mixed), mixed.skipped, mixed.newest) == (
        snapshot.digest(whole),
        whole.skipped,
        whole.newest,
    )


def assert_one_key_is_answered_as_many_are(statistics, query):
    for expected in answers.posteriors(statistics, {}, query):
        assert_same(answers.posteriors(statistics, expected.key, query)[0], expected)
    unscored = {name: value for name, value in POINT.items() if name != statistics.spec.parsed.outcome}
    for point in [POINT, unscored, POINT | {"k": "new"}, POINT | {"c": "new"}]:
        expected = answers.predict(statistics, batch([point]), query).entries()[0]
        assert_same(answers.predict_at(statistics, point, query)[0], expected)


@every_memory
@every_case
def test_a_plain_event_and_a_query_of_one_key_need_no_frame(case, memory, monkeypatch):
    model = case.model(stream(0, 200), **memory)
    for _ in range(20):
        model.posterior({"k": "a"})
    expected = model.posterior({"k": "a"}).n + 1
    monkeypatch.delattr("polars.Series")
    monkeypatch.delattr("polars.DataFrame")
    model.learn_one(POINT)
    assert model.predict_one(POINT).n == model.posterior({"k": "a"}).n == expected


@pytest.mark.parametrize("counts", [(3e5, 40), (1e7, 2e9), (1e17, 3e16), (2, 0)])
@pytest.mark.parametrize("case", CASES[:2], ids=lambda case: case.family)
def test_one_key_with_huge_counts(case, counts):
    statistics, (hits, more) = Statistics(case.model().spec), counts
    statistics.fold_one(POINT | {"y": hits, "m": hits + more, "x": 1 + more}, ARRIVAL)
    assert_one_key_is_answered_as_many_are(statistics, answers.Query())


def test_a_key_past_the_memory_limit_is_refused_and_the_others_go_on(monkeypatch):
    monkeypatch.setenv("STREAMLEARN_MAX_MODEL_BYTES", "100")
    model = Model("beta", "y", by="k")
    model.learn_many([{"k": key, "y": 1} for key in "ab"])
    with pytest.raises(LimitError, match="STREAMLEARN_MAX_MODEL_BYTES"):
        model.learn_one({"k": "c", "y": 1})
    model.learn_one({"k": "a", "y": 1})
    assert [entry.n for entry in model.posteriors()] == [2, 1]


def test_only_the_key_that_is_held_is_learned_but_all_levels_are():
    statistics = Statistics(Spec.of("categorical", "c", by="k"), only="a")
    for key, level in ["ap", "bq", "ap"]:
        statistics.fold_one({"k": key, "c": level}, ARRIVAL)
    (found,) = answers.posteriors(statistics, {"k": "a"}, answers.Query())
    assert (len(statistics.keys), found.terms, found.a) == (1, ["p", "q"], [3, 1])


@pytest.mark.parametrize("known", [0, 5_000, 140_000])
def test_texts_keep_their_numbers_whether_they_come_alone_or_in_columns(known):
    vocabulary, random = Vocabulary(), np.random.default_rng(0)
    expected = {str(number): number for number in range(known)}
    vocabulary.codes(batch([{"k": text} for text in [*expected, "0"]]).read("k", "text")[0], add=True)
    expected.setdefault("0", 0)
    for texts in random.integers(2 * known + 300, size=(20, 30)).astype(str).tolist():
        for text in texts[:20]:
            assert vocabulary.code(text) == expected.get(text, -1)
            if text not in expected:
                assert vocabulary.append(text) == expected.setdefault(text, len(expected))
        codes = vocabulary.codes(batch([{"k": text} for text in texts[10:]]).read("k", "text")[0], add=True)
        assert codes.tolist() == [expected.setdefault(text, len(expected)) for text in texts[10:]]
    assert vocabulary.texts.to_list() == list(expected)
