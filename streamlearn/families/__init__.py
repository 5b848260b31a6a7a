"""Statistics + prior → posterior and predictive. A family is a subclass of `Family` and one line here."""

from streamlearn.families.amount import Amount
from streamlearn.families.beta import Beta
from streamlearn.families.categorical import Categorical
from streamlearn.families.contract import Family
from streamlearn.families.gaussian import Gaussian
from streamlearn.families.glm import Logistic, NegativeBinomial
from streamlearn.families.poisson import Poisson
from streamlearn.families.regression import Regression

FAMILIES: dict[str, type[Family]] = {
    "beta": Beta,
    "regression": Regression,
    "gaussian": Gaussian,
    "poisson": Poisson,
    "categorical": Categorical,
    "amount": Amount,
    "logistic": Logistic,
    "negbin": NegativeBinomial,
}
