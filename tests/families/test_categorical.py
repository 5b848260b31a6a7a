import numpy as np
import polars as pl
from scipy import stats

from streamlearn import Model
from streamlearn.model import answers
from streamlearn.model.events import Events
from streamlearn.model.statistics import Statistics
from tests.families.reference import close, learned, noted

EVENTS = [{"c": c} for c in "rgrrbg"]


def test_the_posterior_is_a_dirichlet():
    found, exact = learned("categorical", "c", EVENTS, prior="a=0.5").posterior(), stats.dirichlet([1.5, 2.5, 3.5])
    assert (found.terms, found.a, found.ml) == (["b", "g", "r"], [1.5, 2.5, 3.5], close([1 / 6, 2 / 6, 3 / 6]))
    assert (found.mean, found.sd) == (close(exact.mean()), close(exact.var() ** 0.5))
    assert found.interval == close([stats.beta(a, 7.5 - a).interval(0.95) for a in found.a])
    assert found.log_evidence == close(stats.dirichlet_multinomial([0.5] * 3, 6).logpmf([1, 2, 3]) - np.log(60))


def test_a_prediction_scores_known_new_and_absent_outcomes():
    known, new, absent = learned("categorical", "c", EVENTS).predict_many([{"c": "r"}, {"c": "pink"}, {}])
    assert known.mean == absent.mean == close([2 / 9, 3 / 9, 4 / 9])
    assert [known.log_density, new.log_density] == close(np.log([4 / 9, 1 / 10]))
    assert (absent.log_density, absent.notes, noted(new, "new level")) == (None, [], True)


def test_a_level_of_one_key_is_a_level_of_all():
    model = learned("categorical", "c", [{"k": "a", "c": "r"}, {"k": "b", "c": 7}, {"k": "b"}], by="k")
    assert [(found.terms, found.a) for found in model.posteriors()] == [(["7", "r"], [1, 2]), (["7", "r"], [2, 1])]
    assert model.skipped == {"c is missing": 1}


def test_with_fewer_than_two_levels_it_says_so():
    empty, single = Model("categorical", "c").posterior(), learned("categorical", "c", EVENTS[:1]).posterior()
    assert (empty.terms, single.mean, single.interval) == ([], [1], [(1, 1)])
    assert noted(empty, "Fewer than two") and noted(single, "Fewer than two")


def test_a_rare_level_keeps_its_digits_beside_a_huge_count():
    found = learned("categorical", "c", [{"c": "a", "w": 1e20}, {"c": "b", "w": 3}], weight="w").posterior()
    assert found.sd == close([2e-20, 2e-20])
    assert found.log_evidence == close(np.log(6e-80))


def test_predictions_flatten_to_one_column_a_level():
    statistics, events = Statistics(Model("categorical", "c").spec), Events.untyped(pl.DataFrame(EVENTS))
    statistics.fold(events)
    flat = answers.predict(statistics, events, answers.Query()).flat()
    assert flat["mean[g]"] == close([1 / 3] * 6)
    assert [flat["interval_low[r]"][0], flat["interval_high[r]"][0]] == close(stats.beta(4, 5).interval(0.95))
