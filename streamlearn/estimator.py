"""What the estimators for scikit-learn and river share: their parameters, and the model that these define."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, fields
from datetime import timedelta

from streamlearn.errors import InputError, SpecError
from streamlearn.memory import Model
from streamlearn.model.expression_parser import spell_name
from streamlearn.model.names import folded
from streamlearn.model.spec import Spec


@dataclass(eq=False, repr=False)
class Estimator:
    """An estimator has the parameters of `Model`. Its formula may leave out the outcome, which is given as y."""

    formula: str | None = None
    _: KW_ONLY
    by: str | Sequence[str] | None = None
    prior: str | None = None
    weight: str | None = None
    trials: str | None = None
    exposure: str | None = None
    time: str | None = None
    half_life: str | float | None = None
    where: str | None = None
    let: Mapping[str, str] | None = None
    unit: str | None = None
    start: str | None = None
    horizon: str | timedelta | None = None

    def _new_model(self, family: str, is_text: Mapping[str, bool]) -> Model:
        """Make a model for these columns. It always has a weight, since any later call may bring one."""
        formula = self._terms(is_text) if self.formula is None else self.formula
        if isinstance(formula, str):
            outcome, _, terms = formula.rpartition("~")
            formula = f"{outcome.strip() or _unused('y', is_text)} ~ {terms}"
        options = {field.name: getattr(self, field.name) for field in fields(Estimator) if field.kw_only}
        options |= {"by": self.by or (), "weight": self.weight or _unused("sample_weight", is_text)}
        model = Model(family, formula, **options)
        _check_outcome(model.spec)
        return model

    def _new_classifier(self, is_text: Mapping[str, bool]) -> Model:
        if self.trials:
            raise SpecError("A label is one trial. For counts, use Regressor(family='logistic', trials=...).")
        return self._new_model("logistic", is_text)

    def _option_columns(self) -> set[str]:
        """Name the columns to which an option gives a role."""
        keys = [self.by] if isinstance(self.by, str) else self.by or ()
        return {name for name in (*keys, self.weight, self.trials, self.exposure, self.time, self.unit) if name}

    def _terms(self, is_text: Mapping[str, bool]) -> str:
        """Make a term of each column that has no other role."""
        roles, terms = self._option_columns(), []
        for name in is_text:
            if "`" in name:
                raise InputError(f"A formula cannot name the column {name!r}; rename it without the backtick.")
            if name not in roles:
                terms.append(f"C({spell_name(name)})" if is_text[name] else spell_name(name))
        return " + ".join(terms) or "1"

    def _refuse_second_weight(self) -> None:
        if self.weight:
            raise InputError(f"The weights come from the column {self.weight!r}, so they cannot be given apart too.")


def centre_of(spec: Spec) -> str:
    """Name the figure of a prediction that stands for y. A model of log(y) has no mean as a rule."""
    return "median" if spec.parsed.logged else "mean"


def _check_outcome(spec: Spec) -> None:
    """Refuse an outcome whose predictions would not be of y, since a score would compare them with y all the same."""
    is_total = spec.unit is not None and len(spec.raw_outcomes) == 1
    is_derived = any(name == spec.parsed.outcome for name, _ in spec.derivation.derived)
    if is_derived and not is_total:
        raise SpecError(
            f"An estimator predicts y itself, so its outcome is a name or log(name), not {spec.parsed.outcome}; "
            "transform y beforehand."
        )


def _unused(name: str, taken: Iterable[str]) -> str:
    """Lengthen a name until no column could be read as it."""
    spellings = set(map(folded, taken))
    while folded(name) in spellings:
        name += "0"
    return name
