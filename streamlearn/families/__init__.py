"""Statistics + prior → posterior and predictive. A family is a subclass of `Family` and one line here."""

from streamlearn.families.beta import Beta
from streamlearn.families.contract import Family
from streamlearn.families.regression import Regression

FAMILIES: dict[str, type[Family]] = {
    "beta": Beta,
    "regression": Regression,
}
