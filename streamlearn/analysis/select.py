"""Polynomial orders ranked by their evidence (Bishop, section 3.5.1). A lower order reads a part of the same sums."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from pydantic import BaseModel

from streamlearn.errors import QueryError
from streamlearn.families.contract import Answer, Entry
from streamlearn.model import answers
from streamlearn.model.answers import Query
from streamlearn.model.entries import entries
from streamlearn.model.statistics import Statistics
from streamlearn.numerics import Floats, Ints


class Order(BaseModel, frozen=True, defer_build=True):
    """`probability` is the order's posterior one, if all orders were equally likely beforehand."""

    order: int
    log_evidence: float | None
    probability: float | None


class Ranking(Entry, frozen=True):
    """`orders` starts with the `best`."""

    best: int | None
    orders: list[Order]


def select(statistics: Statistics, values: Mapping[str, Any], query: Query) -> list[Ranking]:
    """Rank for each key that matches the models whose `poly()` terms are cut at each order up to the highest."""
    spec, family = statistics.spec, statistics.spec.likelihood
    prior = answers.prior_of(statistics, query)
    models = family.lower_orders(prior)
    if not models:
        raise QueryError(
            "select ranks the orders of a regression with a poly() of order 2 or more, as in 'y ~ poly(x, 9)'; "
            f"this is the {spec.family} model of {spec.formula!r}."
        )
    answers.check_names(values, list(spec.by), "key field")
    keys = answers.matching_keys(statistics, answers.key_parts(spec, values))
    if not len(keys):
        return []
    sums = answers.sums_of(statistics, keys, query)
    orders = list(models)
    with np.errstate(all="ignore"):
        fits = [models[order].posteriors(sums, prior, query.level, matrix=False) for order in orders]
    evidence = np.array([fit.columns["log_evidence"] for fit in fits]).T
    known = np.isfinite(evidence).all(axis=1)
    ranked = [_ranked(np.array(orders), row) for row in evidence]
    best = [
        each[0].order if sure and np.ptp(row) else None for each, sure, row in zip(ranked, known, evidence, strict=True)
    ]
    notes = fits[-1].notes | {
        "The events so far cannot rank the orders.": np.array([order is None for order in best]),
        "The highest order is the best; a model of a higher one may be better still.": np.array(best) == orders[-1],
    }
    return entries(Ranking, spec, keys, sums.counts, Answer({"best": best, "orders": ranked}, notes))


def _ranked(orders: Ints, evidence: Floats) -> list[Order]:
    if not np.isfinite(evidence).all():
        return [Order(order=order, log_evidence=None, probability=None) for order in orders.tolist()]
    odds = np.exp(evidence - evidence.max())
    return [
        Order(order=orders[place], log_evidence=evidence[place], probability=odds[place] / odds.sum())
        for place in np.argsort(-evidence, kind="stable")
    ]
