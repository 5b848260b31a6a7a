"""Predictions of logged events, each from a posterior that has not seen it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from streamlearn.analysis.backlog import Backlog, BacklogBlock
from streamlearn.families.batches import joined
from streamlearn.families.contract import UNSEEN, Points, Steps
from streamlearn.families.sums import Peers
from streamlearn.model import answers
from streamlearn.model.answers import Query
from streamlearn.model.inputs import ModelInputs
from streamlearn.model.statistics import Statistics
from streamlearn.numerics import Floats, Ints, Mask

_BLOCK_EVENTS = 2**15
_BLOCK_BYTES = 2**25
_WIDE_COLUMNS = 64
_GROWTH = 8  # A prior that depends on the events is fitted anew when they have grown by one part in so many.


@dataclass(frozen=True)
class Forecasts:
    """A family's predictions of the usable events of a block."""

    block: BacklogBlock
    points: Points
    columns: dict[str, Floats]
    levels: list[list[str]]  # Of each factor, as the points number them


def held_out(statistics: Statistics, backlog: Backlog, query: Query) -> Iterator[Forecasts]:
    """Predict from these statistics, which learn nothing."""
    prior = answers.prior_of(statistics, query)
    while block := backlog.peek(_block_size(statistics)):
        backlog.drop(block)
        block.inputs.usable &= block.wanted
        yield _from_now(statistics, block, query, prior)


def one_step_ahead(
    statistics: Statistics, backlog: Backlog, query: Query, with_cdf: bool = True
) -> Iterator[Forecasts]:
    """Predict each event from these statistics and all the events before it, which they learn."""
    family, query, due = statistics.spec.likelihood, replace(query, now=None), backlog.taken
    prior, peers, borrows = query.prior_for(statistics.spec), None, answers.may_borrow(statistics.spec, query)
    while True:
        size = _block_size(statistics)
        if borrows or family.refits(prior):
            if backlog.taken == due:
                prior = answers.prior_of(statistics, query)
                peers = answers.peers_of(statistics, query) if borrows else None
                due += min(max(due // _GROWTH, 1), max(_BLOCK_EVENTS, _GROWTH * len(statistics.keys)))
            size = min(size, due - backlog.taken)
        if not (block := backlog.peek(size)):
            return
        if family.incremental:
            statistics.admit(block.inputs)
            if (room := _block_size(statistics)) < size:  # Its own levels have made the block too wide for its length.
                block = backlog.peek(room) or block
            yield _in_turn(statistics, block, prior, peers, with_cdf)
        elif (known := _before_new_level(statistics, block.inputs)) is None:
            yield _by_trace(statistics, block, prior, peers)
        else:  # The number of levels is part of the posterior, so no prediction may know of one that is yet to come.
            block = backlog.peek(max(known, 1)) or block
            if known:
                yield _by_trace(statistics, block, prior, peers)
            else:
                yield _first_of_level(statistics, block, query, prior)
        backlog.drop(block)


def method(statistics: Statistics, query: Query) -> str:
    """Say what `one_step_ahead` did to leave these statistics."""
    spec, family = statistics.spec, statistics.spec.likelihood
    sentences = ["Each event is scored by the posterior of all events before it."]
    if family.in_turn:
        sentences.append(family.in_turn)
    if family.refits(query.prior_for(spec)):
        sentences.append("The prior is fitted to earlier events, and again before they have grown by an eighth.")
    if answers.may_borrow(spec, query):
        sentences.append(
            "A key that has not varied borrows its spread from earlier events, pooled anew as they grow by an eighth."
        )
    if slack := _slack(statistics):
        sentences.append(f"As the model is wide, its prior may fade by {slack:.0%} before it is restored.")
    return " ".join(sentences)


def _slack(statistics: Statistics) -> float:
    """Give the share of its prior that a fit may lose to fading. Restoring it costs the cube of the columns."""
    family = statistics.spec.likelihood
    wide = family.incremental and family.width + statistics.levels.size > _WIDE_COLUMNS
    return 0.01 if wide and statistics.spec.forgetting else 0.0


def _block_size(statistics: Statistics) -> int:
    family = statistics.spec.likelihood
    each = 16 * (family.width + statistics.levels.size) if family.incremental else statistics.nbytes(1)
    return max(1, min(_BLOCK_EVENTS, _BLOCK_BYTES // each))


def _from_now(statistics: Statistics, block: BacklogBlock, query: Query, prior: Any) -> Forecasts:
    keys = block.inputs.usable_texts(block.inputs.keys())
    distinct = keys.unique() if len(keys) else pl.Series([""])
    sums = answers.sums_of(statistics, distinct, query)
    points = answers.points_of(block.inputs, answers.places(keys, distinct), sums.levels)
    return Forecasts(block, points, statistics.spec.likelihood.scores(sums, points, prior), sums.levels)


def _before_new_level(statistics: Statistics, inputs: ModelInputs) -> int | None:
    """Count the events before the first that brings a level, or give None if none does."""
    if not statistics.spec.likelihood.blocks or statistics.levels.size >= statistics.spec.level_room:
        return None
    usable = np.flatnonzero(inputs.usable)
    new = (answers.points_of(inputs, usable, statistics.levels.sorted()).levels == UNSEEN).any(axis=0)
    return int(usable[new][0]) if new.any() else None


def _first_of_level(statistics: Statistics, block: BacklogBlock, query: Query, prior: Any) -> Forecasts:
    forecasts = _from_now(statistics, block, query, prior)
    statistics.trace(block.inputs)
    return forecasts


def _by_trace(statistics: Statistics, block: BacklogBlock, prior: Any, peers: Peers | None) -> Forecasts:
    """The fold tells which sums each event met, and the family predicts from those as if each were a key."""
    sums = statistics.trace(block.inputs)
    if peers is not None:
        sums = replace(sums, peers=peers)
    points = answers.points_of(block.inputs, np.arange(len(sums.counts)), sums.levels)
    return Forecasts(block, points, statistics.spec.likelihood.scores(sums, points, prior), sums.levels)


def _in_turn(statistics: Statistics, block: BacklogBlock, prior: Any, peers: Peers | None, with_cdf: bool) -> Forecasts:
    """An incremental family is fitted at a few of a key's events, and carried on from each to the next."""
    spec, family, inputs = statistics.spec, statistics.spec.likelihood, block.inputs
    statistics.admit(inputs)
    keys = statistics.rows(inputs.usable_texts(inputs.keys())) if spec.by else np.zeros(inputs.usable.sum(), np.int64)
    order = np.argsort(keys, kind="stable")
    fitted = _scheduled(statistics.ranks(inputs)) if spec.by and family.refits(prior) else np.zeros(len(keys), bool)
    fitted[order[np.diff(keys[order], prepend=-1) > 0]] = True
    wanted = block.wanted[inputs.usable]
    fitted, order = fitted & wanted, order[wanted[order]]
    times, nows = statistics.clock(inputs) if spec.forgetting else np.zeros((2, len(keys)))
    half_life = spec.forgetting.half_life if spec.forgetting else 1.0

    sums = replace(statistics.trace(inputs, fitted), peers=peers)
    points = answers.points_of(inputs, np.cumsum(fitted, dtype=np.int64) - 1, sums.levels)
    last_fits = points.rows[order[fitted[order]]][np.cumsum(fitted[order]) - 1]  # Of each event's key
    waits = np.diff(nows[order], prepend=0) / half_life
    steps = Steps(weights_of(inputs)[order], (times - nows)[order] / half_life, waits, _slack(statistics), with_cdf)
    found = family.scores_in_turn(sums, points.some(order, last_fits), steps, prior)
    return Forecasts(block, points, joined(len(keys), [(order, found)]), sums.levels)


def _scheduled(ranks: Ints) -> Mask:
    """Give a key's own schedule of fits, without which one that starts late would wait long for its first fit.

    >>> np.flatnonzero(_scheduled(np.arange(45)))[14:].tolist()
    [14, 15, 16, 18, 20, 22, 24, 26, 28, 30, 32, 36, 40, 44]
    """
    return np.asarray(np.frexp(ranks)[0] * 2 * _GROWTH % 1 == 0)


def weights_of(inputs: ModelInputs) -> Floats:
    weight = inputs.spec.weight
    return inputs.numbers[weight][inputs.usable] if weight else np.ones(np.count_nonzero(inputs.usable))
