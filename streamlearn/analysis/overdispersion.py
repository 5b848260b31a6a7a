"""The objection to a verdict on a logistic regression whose rows vary more than binomial counts do."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from streamlearn.analysis import contenders
from streamlearn.analysis.rules import Objection
from streamlearn.families.glm import Logistic
from streamlearn.families.glm.state import Keys
from streamlearn.model import answers
from streamlearn.model.answers import Query
from streamlearn.model.statistics import Statistics


def overdispersed(statistics: Statistics, values: Mapping[str, Any], query: Query) -> list[Objection]:
    """Object to the group of each overdispersed key that matches `values`."""
    family = statistics.spec.likelihood
    if not (isinstance(family, Logistic) and family.checks_dispersion):
        return []
    keys = contenders.matching(statistics, values)
    sums, columns = answers.sums_of(statistics, keys, query), answers.key_columns(statistics.spec, keys)
    assert isinstance(sums, Keys)
    with np.errstate(all="ignore"):
        reasons = [family.overdispersion(sums.fitted(key, flat=False)) for key in range(len(keys))]
    groups = columns.to_dicts() if columns.width else [{}] * len(keys)
    return [Objection(reason, group) for reason, group in zip(reasons, groups, strict=True) if reason]
