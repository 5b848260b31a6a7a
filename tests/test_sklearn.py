"""The estimators for scikit-learn pass its own checks, and agree with its linear models."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from pytest import approx
from scipy.special import expit
from sklearn.datasets import load_iris
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency, check_estimator

from streamlearn import Model
from streamlearn.errors import InputError, QueryError, SpecError
from streamlearn.sklearn import Classifier, Regressor

NOT_RUN = {"check_array_api_input": "It is for arrays on a GPU, and scikit-learn skips it unless scipy is set up so."}

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(300, 3))
Y = X @ [1, -2, 0] + 5 + RANDOM.normal(size=len(X))
FRAME = pd.DataFrame({"price": X[:, 0], "shelf space": X[:, 1], "shop": np.where(X[:, 2] > 0, "north", "south")})


@pytest.mark.parametrize("estimator", [Regressor(), Regressor(prior="lambda=0.01"), Classifier()], ids=repr)
def test_the_checks_of_scikit_learn(estimator):
    results = check_estimator(estimator, on_skip=None)
    assert len(results) > 50
    assert {result["check_name"] for result in results if result["status"] != "passed"} <= NOT_RUN.keys()
    check_dataframe_column_names_consistency(type(estimator).__name__, estimator)


def test_a_flat_prior_is_least_squares():
    weights = RANDOM.random(len(X))
    ours, theirs = Regressor(prior="flat").fit(X, Y, weights), LinearRegression().fit(X, Y, weights)
    assert [ours.intercept_, *ours.coef_] == approx([theirs.intercept_, *theirs.coef_])
    pipeline = make_pipeline(StandardScaler(), Regressor(prior="flat"))
    assert cross_val_score(pipeline, X, Y) == approx(cross_val_score(LinearRegression(), X, Y))


def test_lambda_is_the_alpha_of_ridge():
    ours = GridSearchCV(Regressor("x0 + x1 + x2 - 1"), {"prior": ["lambda=1", "lambda=300"]}).fit(X, Y)
    theirs = GridSearchCV(Ridge(fit_intercept=False), {"alpha": [1, 300]}).fit(X, Y)
    assert ours.cv_results_["mean_test_score"] == approx(theirs.cv_results_["mean_test_score"])


def test_the_standard_deviation_is_that_of_the_next_outcome():
    _, found = Regressor("x0 + x1 + x2 - 1", prior="alpha=2,beta=4").fit(X, Y).predict(3 * X, return_std=True)
    covariance = np.linalg.inv(2 * np.eye(3) + 4 * X.T @ X)
    assert found == approx(np.sqrt(1 / 4 + 9 * np.sum(X @ covariance * X, axis=1)))
    assert Regressor().fit(X[:2], Y[:2]).predict(X[:1], return_std=True)[1] == [np.inf]


@pytest.mark.parametrize("frame", [FRAME, FRAME.astype({"shop": "category"}), pl.from_pandas(FRAME)], ids=type)
def test_each_column_is_a_term_and_parts_add_up(frame):
    model = Model("regression", "y ~ price + `shelf space` + C(shop)")
    model.learn_many(FRAME, Y)
    regressor = Regressor().partial_fit(frame[:100], Y[:100]).partial_fit(frame[100:], Y[100:])
    assert regressor.model_.digest == model.digest
    assert regressor.fit(frame[:100], Y[:100]).model_.posterior().n == 100


def test_a_category_may_be_spelt_in_numbers():
    frame = pd.DataFrame({"shop": pd.Categorical([1, 5, 9] * 100)})
    assert Regressor().fit(frame, Y).model_.posterior().terms == ["1", "C(shop)[1]", "C(shop)[5]", "C(shop)[9]"]


def test_a_column_with_another_role_is_no_term():
    assert Regressor(by="shop").fit(FRAME, Y).model_.spec.formula == "y ~ price + `shelf space`"


def test_a_column_is_never_taken_for_the_outcome():
    frame = pd.DataFrame({"Y": X[:, 0], "sample_weight": X[:, 1]})
    assert Classifier().fit(frame, Y > 5).predict_proba(frame) == approx(
        Classifier().fit(X[:, :2], Y > 5).predict_proba(X[:, :2])
    )


def test_a_formula_names_the_columns_of_an_array_in_order():
    fitted = Regressor("t ~ poly(x, 3)", prior="flat").fit(X[:, :1], Y)
    assert fitted.predict(X[:, :1]) == approx(np.polyval(np.polyfit(X[:, 0], Y, 3), X[:, 0]))


def test_a_logged_outcome_is_predicted_by_its_median():
    found = Regressor("log(y) ~ x0 + x1 + x2", prior="flat").fit(X, np.exp(Y)).predict(X)
    assert found == approx(np.exp(LinearRegression().fit(X, Y).predict(X)))


def test_a_classifier_under_a_flat_prior_finds_the_maximum_likelihood():
    classifier = Classifier(prior="flat").fit(X, np.where(Y > 5, "yes", "no"))
    fitted = expit(X @ classifier.coef_[0] + classifier.intercept_[0])
    gradient = np.column_stack([np.ones(len(X)), X]).T @ ((Y > 5) - fitted)
    assert gradient == approx(np.zeros(4), abs=1e-6)
    assert classifier.predict_proba(X)[:, 1] == approx(fitted, abs=0.02)


def test_several_classes_may_come_one_at_a_time():
    inputs, labels = load_iris(return_X_y=True)
    classifier = Classifier()
    for label in range(3):
        classifier.partial_fit(inputs[labels == label], labels[labels == label], classes=[0, 1, 2])
    assert classifier.predict_proba(inputs) == approx(Classifier().fit(inputs, labels).predict_proba(inputs))
    assert classifier.score(inputs, labels) > 0.95
    with pytest.raises(InputError, match="label 7 is new"):
        classifier.partial_fit(inputs[:1], [7])


@pytest.mark.parametrize(
    ("regressor", "frame", "error", "message"),
    [
        (Regressor(), FRAME.assign(price=FRAME.price.shift()), InputError, "'price' holds NaN"),
        (Regressor("prize"), FRAME, InputError, "did you mean 'price'"),
        (Regressor("price"), X, InputError, "3 columns without names"),
        (Regressor("sqrt(y) ~ price"), FRAME, SpecError, "predicts y itself"),
        (Regressor(family="negbin"), X, InputError, "skipped every row"),
        (Regressor(), FRAME.rename(columns={"price": "a` + `b"}), InputError, "backtick"),
    ],
)
def test_what_would_mislead_is_refused(regressor, frame, error, message):
    with pytest.raises(error, match=message):
        regressor.fit(frame, Y)


def test_rows_that_cannot_be_used_are_named():
    with pytest.warns(UserWarning, match=f"skipped {np.sum(X[:, 0] <= 0)} rows"):
        Regressor("log(price)").fit(FRAME, Y)
    with pytest.raises(QueryError, match="Row 0 of X has no prediction"):
        Regressor(by="shop").fit(FRAME, Y).predict(FRAME.assign(shop="west"))
