"""Bayesian regression and classification as river estimators."""

import pickle
import warnings
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from math import sqrt
from typing import Any

import numpy as np

from streamlearn.errors import InputError, needing
from streamlearn.estimator import Estimator, centre_of
from streamlearn.families.contract import Prediction
from streamlearn.memory import Model

with needing("river", "streamlearn.river"):
    from river import base, proba
    from river.utils.dataframe import into_frame, into_series, to_native_frame, to_native_series

Features = Mapping[Any, Any]

_ABSENT_LEVEL = "(absent)"


@dataclass(eq=False, repr=False)
class _Adapter(Estimator):
    """This turns river's arguments into the events that a `Model` takes.

    A model's terms are fixed, but in river a feature may come at any time, and one that is absent counts as 0. So
    without a formula the first `warm_up` examples are kept, and a new feature among them makes the model anew.
    """

    _: KW_ONLY
    warm_up: int = 1000

    def __post_init__(self) -> None:
        self._defaults: dict[str, Any] = {}  # What each feature is when it is absent
        self._known: set[Hashable] = {*self._option_columns()}  # With all features so far, as river names them
        self._has_other_names = False  # Whether any of those names is not text
        self._examples: list[tuple[Features, Any, float]] | None = [] if self.formula is None else None
        self._model: Model | None = None

    @property
    def model(self) -> Model:
        """The `Model` that has learned the examples so far."""
        if self._model is None:
            is_text = {name: default == _ABSENT_LEVEL for name, default in sorted(self._defaults.items())}
            self._model = model = self._make(is_text)
            model.learn_many(self._event(*example) for example in self._examples or ())
        return self._model

    @property
    def _raw_memory_usage(self) -> int:
        """river asks for this size. Its own walk of all references would count numba's compiler, and can fail there."""
        return len(pickle.dumps(self))

    def _make(self, is_text: Mapping[str, bool]) -> Model:
        raise NotImplementedError

    def _learn_one(self, x: Features, y: Any, w: float) -> None:
        if self.formula is None and not self._known.issuperset(x):
            self._add_features(x)
        self.model.learn_one(self._event(x, y, w))
        if self._examples is not None:
            self._keep([(x, y, w)])

    def _learn_many(self, X: Any, outcomes: list[Any], w: Any) -> None:
        rows = into_frame(X).rows(named=True)
        if len(rows) != len(outcomes):
            raise InputError(f"X has {len(rows):,} rows, but y has {len(outcomes):,}.")
        examples = list(zip(rows, outcomes, np.broadcast_to(w, len(rows)).tolist(), strict=True))
        for x in rows:
            if self.formula is None and not self._known.issuperset(x):
                self._add_features(x)
        self.model.learn_many(self._event(*example) for example in examples)
        self._keep(examples)

    def _keep(self, examples: Sequence[tuple[Features, Any, float]]) -> None:
        if self._examples is None or len(self._examples) + len(examples) > self.warm_up:
            self._examples = None
        else:
            self._examples += [(dict(x), y, w) for x, y, w in examples]

    def _add_features(self, x: Features) -> None:
        """Give each new feature a term, or warn that it has come too late. Its first value tells its type."""
        new = {name: value for name, value in x.items() if name not in self._known and value is not None}
        if new and self._examples is None:
            warnings.warn(
                f"The model leaves out {', '.join(map(repr, new)):.200}, which none of its first {self.warm_up:,} "
                "examples had; raise warm_up, or give a formula.",
                stacklevel=4,
            )
        elif new:
            defaults = {str(name): _ABSENT_LEVEL if isinstance(value, str) else 0.0 for name, value in new.items()}
            self._defaults, self._model = self._defaults | defaults, None
        self._known.update(new)
        self._has_other_names |= not all(isinstance(name, str) for name in new)

    def _point(self, x: Features) -> dict[str, Any]:
        if self._has_other_names:
            x = {str(name): value for name, value in x.items()}
        return {**self._defaults, **x}

    def _event(self, x: Features, y: Any, w: float) -> dict[str, Any]:
        event, spec = self._point(x), self.model.spec
        event[spec.raw_outcomes[0]] = y
        if w != 1:
            self._refuse_second_weight()
        if spec.weight and not self.weight:
            event[spec.weight] = w
        return event

    def _prediction(self, x: Features) -> Prediction:
        return self.model.predict_one(self._point(x))

    def _centres(self, X: Any, default: float) -> Any:
        """Give the expected outcome at each row, or `default` where the model knows nothing yet."""
        rows = into_frame(X).rows(named=True)
        centres = self.model.predict_arrays(map(self._point, rows))[centre_of(self.model.spec)]
        for row in np.flatnonzero(np.isnan(centres)):
            centres[row] = self._centre(rows[row], default)  # It raises if the row is at fault.
        return centres

    def _centre(self, x: Features, default: float) -> float:
        centre = getattr(self._prediction(x), centre_of(self.model.spec))
        return default if centre is None else float(centre)


@dataclass(eq=False, repr=False)
class Regressor(_Adapter, base.Regressor):
    """A Bayesian regression. `family` may also be "negbin", for counts. It predicts 0 while it knows nothing.

    >>> regressor = Regressor("y ~ x - 1", prior="alpha=1,beta=4")
    >>> regressor.learn_one({"x": 1.0}, 2.0)
    >>> regressor.predict_one({"x": 10.0}), regressor.predict_dist_one({"x": 10.0})
    (16.0, 𝒩(μ=16.000, σ=4.500))
    """

    _: KW_ONLY
    family: str = "regression"

    def _make(self, is_text: Mapping[str, bool]) -> Model:
        return self._new_model(self.family, is_text)

    def learn_one(self, x: Features, y: Any, w: float = 1.0) -> None:
        self._learn_one(x, y, w)

    def learn_many(self, X: Any, y: Any, w: Any = 1.0) -> None:
        self._learn_many(X, into_series(y).to_list(), w)

    def predict_one(self, x: Features) -> float:
        return self._centre(x, 0.0)

    def predict_many(self, X: Any) -> Any:
        return to_native_series(self._centres(X, 0.0), name=None, like=into_frame(X))

    def predict_dist_one(self, x: Features) -> proba.Gaussian | None:
        """Give a Gaussian with the next outcome's mean and variance, or None while the data do not bound those."""
        prediction = self._prediction(x)
        if prediction.variance is None:
            return None
        gaussian, step = proba.Gaussian(), sqrt(prediction.variance / 2)
        for value in prediction.mean - step, prediction.mean + step:  # river's Gaussian is set only by a sample.
            gaussian.update(value)
        return gaussian


class Classifier(_Adapter, base.Classifier):
    """A Bayesian logistic regression of the labels True and False. It gives even odds while it knows nothing.

    >>> classifier = Classifier()
    >>> for x in range(6):
    ...     classifier.learn_one({"x": x}, x > 2)
    >>> classifier.predict_one({"x": 0}), classifier.predict_one({"x": 5})
    (False, True)
    """

    def _make(self, is_text: Mapping[str, bool]) -> Model:
        return self._new_classifier(is_text)

    def learn_one(self, x: Features, y: Any, w: float = 1.0) -> None:
        self._learn_one(x, _outcome(y), w)

    def learn_many(self, X: Any, y: Any, w: Any = 1.0) -> None:
        self._learn_many(X, [_outcome(label) for label in into_series(y).to_list()], w)

    def predict_proba_one(self, x: Features, **kwargs: Any) -> dict[Any, float]:
        probability = self._centre(x, 0.5)
        return {False: 1 - probability, True: probability}

    def predict_proba_many(self, X: Any) -> Any:
        probabilities = self._centres(X, 0.5)
        return to_native_frame({False: 1 - probabilities, True: probabilities}, like=into_frame(X))

    def predict_many(self, X: Any) -> Any:
        return to_native_series(self._centres(X, 0.5) > 0.5, name=None, like=into_frame(X))


def _outcome(label: Any) -> int:
    if label not in (False, True):
        raise InputError(
            f"A label must be True or False, not {label!r:.80}; for others, use river's multiclass.OneVsRestClassifier."
        )
    return int(label)
