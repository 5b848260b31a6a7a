"""The estimators for river pass its own checks, and take features as river gives them."""

import pickle

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from river import checks, datasets, evaluate, linear_model, metrics, multiclass, preprocessing

from streamlearn import Model
from streamlearn.errors import InputError, QueryError
from streamlearn.river import Classifier, Regressor

EXAMPLES = [({"x": n % 5, "u": n % 3}, n * n % 7) for n in range(40)]


def taught(estimator, examples):
    for x, y in examples:
        estimator.learn_one(x, y)
    return estimator


@pytest.mark.parametrize("kind", [Regressor, Classifier])
def test_the_checks_of_river(kind):
    assert not kind()._unit_test_skips()
    checks.check_estimator(kind())


def test_the_size_stays_level_on_a_long_stream():
    examples = list(datasets.Phishing())
    classifier = taught(Classifier(), examples)
    before = len(pickle.dumps(classifier))
    assert len(pickle.dumps(taught(classifier, examples * 10))) < 1.01 * before


def test_a_known_noise_gives_the_answers_of_rivers_bayesian_regression():
    ours = taught(Regressor("x + u - 1", prior="alpha=2,beta=3"), EXAMPLES).predict_dist_one({"x": 9, "u": 1})
    theirs = taught(linear_model.BayesianLinearRegression(alpha=2, beta=3), EXAMPLES).predict_dist_one({"x": 9, "u": 1})
    assert [ours.mu, ours.sigma] == approx([theirs.mu, theirs.sigma])
    assert Regressor().predict_dist_one({"x": 1}) is None


def test_a_pipeline_is_scored_progressively():
    ours, theirs = (
        evaluate.progressive_val_score(
            datasets.Phishing().take(300), preprocessing.StandardScaler() | model, metrics.LogLoss()
        ).get()
        for model in (Classifier(), linear_model.LogisticRegression())
    )
    assert ours < theirs


def test_a_feature_that_comes_later_was_zero_before():
    examples = [({n % 4: 1, "shop": "ab"[n % 2]} if n > 5 else {0: n}, n * n % 7) for n in range(40)]
    model = Model("regression", "y ~ `0` + `1` + `2` + `3` + C(shop)")
    model.learn_many(
        {str(n): x.get(n, 0) for n in range(4)} | {"shop": x.get("shop", "(absent)"), "y": y} for x, y in examples
    )
    expected = model.predict_one({"0": 0, "1": 0, "2": 1, "3": 0, "shop": "a"}).mean
    assert taught(Regressor(), examples).predict_one({2: 1, "shop": "a"}) == approx(expected)


def test_a_feature_that_comes_too_late_is_named_once():
    regressor = taught(Regressor(warm_up=10), EXAMPLES)
    with pytest.warns(UserWarning, match="leaves out 'late'") as caught:
        taught(regressor, [({"x": 1, "u": 1, "late": 1}, 2)] * 2)
    assert (len(caught), regressor.model.posterior().n) == (1, 42)


def test_a_feature_may_be_called_y():
    renamed = taught(Regressor(), [({"y": x["x"], "u": x["u"]}, y) for x, y in EXAMPLES])
    assert renamed.predict_one({"y": 9, "u": 1}) == approx(taught(Regressor(), EXAMPLES).predict_one({"x": 9, "u": 1}))


def test_an_absent_key_is_not_taken_for_zero():
    regressor = taught(Regressor(by="u"), [*EXAMPLES, ({"x": 1}, 5)])
    assert (regressor.model.spec.formula, regressor.model.skipped) == ("y ~ x", {"u is missing": 1})


def test_a_weight_counts_as_repeats():
    frame, outcomes = pd.DataFrame(x for x, _ in EXAMPLES), pd.Series(y for _, y in EXAMPLES)
    weighted = Regressor()
    weighted.learn_many(frame, outcomes, w=np.full(len(frame), 2))
    assert weighted.predict_many(frame).tolist() == approx(
        taught(Regressor(), EXAMPLES * 2).predict_many(frame).tolist()
    )


def test_other_labels_go_through_one_against_the_rest():
    examples = [({"x": n % 3 == 0, "u": n % 3 == 1}, "abc"[n % 3]) for n in range(30)]
    with pytest.raises(InputError, match="OneVsRestClassifier"):
        taught(Classifier(), examples)
    classifier = taught(multiclass.OneVsRestClassifier(Classifier()), examples)
    assert [classifier.predict_one(x) for x, _ in examples[:3]] == ["a", "b", "c"]


def test_a_formula_needs_its_inputs():
    with pytest.raises(QueryError, match="u is missing"):
        taught(Regressor("x + u"), EXAMPLES).predict_one({"x": 1})
