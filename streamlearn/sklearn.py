"""Bayesian regression and classification as scikit-learn estimators."""

import warnings
from collections import Counter
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
import polars as pl

from streamlearn.errors import InputError, QueryError, needing
from streamlearn.estimator import Estimator, centre_of
from streamlearn.memory import Model
from streamlearn.model.frames import from_array, from_frame, is_frame
from streamlearn.model.spec import Spec
from streamlearn.model.values import written
from streamlearn.numerics import Floats
from streamlearn.readable import counted

with needing("sklearn", "streamlearn.sklearn"):
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import (
        check_array,
        check_consistent_length,
        check_is_fitted,
        column_or_1d,
        validate_data,
    )


class _Adapter(Estimator, BaseEstimator):  # type: ignore[misc]
    """This turns scikit-learn's arguments into the frames that a `Model` takes."""

    _columns: list[str]  # What the model calls the columns of X

    def _read(self, X: Any, reset: bool) -> pl.DataFrame:
        """Check X as scikit-learn does. Its columns keep their names, or else are x0, x1 and so on."""
        if is_frame(X):
            frame = from_frame(X)
            validate_data(self, X, reset=reset, skip_check_array=True)
            if hasattr(X, "iloc"):  # A category of pandas may be spelt in numbers.
                frame = frame.with_columns(
                    written(column) for column, dtype in zip(frame, X.dtypes, strict=True) if dtype == "category"
                )
            if frame.is_empty():
                raise InputError(f"X must have a row and a column, but its shape is {frame.shape}.")
        else:
            array = validate_data(self, X, reset=reset, dtype="numeric" if self.formula is None else None)
            frame = pl.DataFrame([from_array(f"x{place}", column) for place, column in enumerate(array.T)])
        if reset:
            self._columns = list(getattr(self, "feature_names_in_", [f"x{place}" for place in range(frame.width)]))
        return pl.DataFrame([column.alias(name) for column, name in zip(frame, self._columns, strict=True)])

    def _named(self, frame: pl.DataFrame, spec: Spec) -> pl.DataFrame:
        """Let unnamed columns be the formula's inputs in order, unless it calls them x0, x1 and so on."""
        if hasattr(self, "feature_names_in_") or set(spec.raw_features) <= set(frame.columns):
            return frame
        if frame.width != len(spec.raw_features):
            raise InputError(
                f"X has {counted(frame.width, 'column')} without names, and the formula reads "
                f"{', '.join(spec.raw_features)}; give a data frame, or call the columns x0, x1 and so on."
            )
        return frame.rename(dict(zip(frame.columns, spec.raw_features, strict=True)))

    def _events(self, frame: pl.DataFrame, spec: Spec, sample_weight: Any) -> pl.DataFrame:
        """Add the weights to X, after a check that it has all that the model needs."""
        events = self._named(frame, spec)
        if sample_weight is not None:
            self._refuse_second_weight()
        if not self.weight:
            events = events.with_columns(pl.Series(spec.weight, _weights(sample_weight, len(events))))
        for name in spec.required:
            if name in events and name not in spec.raw_outcomes and not spec.where and _has_gaps(events[name]):
                raise InputError(f"The column {name!r} holds NaN, inf or a missing value; impute it or drop the row.")
        return events

    def _predicted(self, model: Model, frame: pl.DataFrame, figure: str) -> dict[str, Floats]:
        """Give the model's arrays, or say why a row lacks this figure."""
        points = self._named(frame, model.spec)
        points = points.drop(name for name in model.spec.raw_outcomes if name in points)
        arrays = model.predict_arrays(points)
        if (unknown := np.isnan(arrays[figure])).any():
            row = int(unknown.argmax())
            notes = model.predict_many(points[row])[0].notes
            raise QueryError(" ".join([f"Row {row} of X has no prediction.", *notes]))
        return arrays

    def _forget(self) -> None:
        for name in ("model_", "models_", "classes_"):
            self.__dict__.pop(name, None)


@dataclass(eq=False, repr=False)
class Regressor(RegressorMixin, _Adapter):  # type: ignore[misc]
    """A Bayesian regression. `family` may also be "negbin", for counts. Once fitted, its `Model` is `model_`.

    >>> regressor = Regressor("y ~ x - 1", prior="alpha=1,beta=4").fit([[1.0]], [2.0])
    >>> regressor.predict([[10.0]], return_std=True)
    (array([16.]), array([4.5]))
    """

    _: KW_ONLY
    family: str = "regression"

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn from these rows alone."""
        self._forget()
        return self.partial_fit(X, y, sample_weight)

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn from more rows. The result is that of one `fit` to all rows so far."""
        is_first = not hasattr(self, "model_")
        frame = self._read(X, reset=is_first)
        outcomes = _targets(y, frame, np.float64)
        model = self._new_model(self.family, _texts(frame)) if is_first else self.model_
        _learn(model, self._events(frame, model.spec, sample_weight), outcomes)
        self.model_: Model = model
        return self

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """Give the expected outcomes, and on request the standard deviation of each next outcome, noise included.

        A standard deviation that the data do not bound is infinite.
        """
        check_is_fitted(self, "model_")
        centre = centre_of(self.model_.spec)
        arrays = self._predicted(self.model_, self._read(X, reset=False), centre)
        if not return_std:
            return arrays[centre]
        return arrays[centre], np.sqrt(np.where(np.isnan(arrays["variance"]), np.inf, arrays["variance"]))

    @property
    def coef_(self) -> Floats:
        """The posterior means of the terms other than the intercept."""
        return _coefficients(self.model_)[1:]

    @property
    def intercept_(self) -> float:
        return float(_coefficients(self.model_)[0])


class Classifier(ClassifierMixin, _Adapter):  # type: ignore[misc]
    """A Bayesian logistic regression. Once fitted, `models_` holds the `Model` of the second of two `classes_`.

    With more classes, it holds a model of each class against the rest.

    >>> classifier = Classifier().fit([[0], [1], [2], [3]], ["no", "no", "yes", "yes"])
    >>> classifier.predict([[0], [3]]).tolist()
    ['no', 'yes']
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn from these rows alone."""
        self._forget()
        return self.partial_fit(X, y, sample_weight=sample_weight)

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Learn from more rows. The first call needs `classes`, unless its y holds every label."""
        is_first = not hasattr(self, "models_")
        frame = self._read(X, reset=is_first)
        labels = _targets(y, frame, None)
        check_classification_targets(labels)
        known = self._checked_classes(labels, classes)
        modelled = known[1:] if len(known) == 2 else known
        models = [self._new_classifier(_texts(frame)) for _ in modelled] if is_first else self.models_
        events = self._events(frame, models[0].spec, sample_weight)
        for model, label in zip(models, modelled, strict=True):
            _learn(model, events, labels == label)
        self.classes_: Any = known
        self.models_: list[Model] = models
        return self

    def _checked_classes(self, labels: Any, classes: Any) -> Any:
        known = self.classes_ if hasattr(self, "classes_") else np.unique(labels if classes is None else classes)
        if classes is not None and not np.array_equal(np.unique(classes), known):
            raise InputError(f"classes differs from those of the first call, which were {known.tolist()}.")
        if len(known) < 2:
            raise InputError("There is only one class; a classifier needs two, which partial_fit takes as classes=.")
        if new := np.setdiff1d(labels, known).tolist():
            raise InputError(f"The label {new[0]!r} is new; give all labels to the first partial_fit, as classes=.")
        return known

    def predict_proba(self, X: Any) -> Floats:
        """Give the probability of each of `classes_`, averaged over the posterior."""
        check_is_fitted(self, "models_")
        frame = self._read(X, reset=False)
        found = np.column_stack([self._predicted(model, frame, "mean")["mean"] for model in self.models_])
        if len(self.models_) == 1:
            return np.column_stack([1 - found, found])
        found = np.maximum(found, np.finfo(float).tiny)  # Far from the data, every class may have none.
        return np.asarray(found / found.sum(axis=1, keepdims=True))

    def predict(self, X: Any) -> Any:
        """Give the most probable class."""
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]

    @property
    def coef_(self) -> Floats:
        """The posterior means of the terms other than the intercept, with a row for each of `models_`."""
        return np.array([_coefficients(model)[1:] for model in self.models_])

    @property
    def intercept_(self) -> Floats:
        return np.array([_coefficients(model)[0] for model in self.models_])


def _texts(frame: pl.DataFrame) -> dict[str, bool]:
    return {name: dtype in (pl.String, pl.Categorical, pl.Enum) for name, dtype in frame.schema.items()}


def _has_gaps(column: pl.Series) -> bool:
    return column.has_nulls() or (column.dtype.is_float() and not column.is_finite().all())


def _targets(y: Any, frame: pl.DataFrame, dtype: Any) -> Any:
    if y is None:
        raise InputError("This estimator requires y to be passed, but the target y is None.")
    targets = check_array(column_or_1d(y, warn=True), ensure_2d=False, dtype=dtype, input_name="y")
    check_consistent_length(frame, targets)
    return targets


def _weights(sample_weight: Any, count: int) -> Floats:
    if sample_weight is None:
        return np.ones(count)
    given = np.full(count, sample_weight) if np.isscalar(sample_weight) else sample_weight
    weights = check_array(given, ensure_2d=False, dtype=np.float64, input_name="sample_weight")
    if weights.shape != (count,):
        raise InputError(f"sample_weight must have the shape ({count},), not {weights.shape}.")
    if weights.min() < 0 or not weights.any():
        raise InputError("No sample weight may be negative, and they cannot all be zero.")
    return np.asarray(weights)


def _learn(model: Model, events: pl.DataFrame, outcomes: Any) -> None:
    """Let a model learn, and tell of the rows that it could not use."""
    before = Counter(model.skipped)
    model.learn_many(events, outcomes)
    if skipped := Counter(model.skipped) - before:
        reasons = "; ".join(f"{count:,} because {reason}" for reason, count in skipped.most_common(3))
        if skipped.total() == len(events):
            raise InputError(f"The model skipped every row: {reasons}.")
        warnings.warn(f"The model skipped {counted(skipped.total(), 'row')}: {reasons}.", stacklevel=3)


def _coefficients(model: Model) -> Floats:
    """Give the intercept, which is 0 if the formula has none, and then the other terms' coefficients."""
    if model.spec.by:
        raise AttributeError("A model with keys has coefficients for each; see its posteriors().")
    means = np.array(model.posterior().mean, dtype=np.float64)
    return means if model.spec.parsed.intercept else np.append(0.0, means)
