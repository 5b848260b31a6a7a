"""How well a model predicts events that it has not seen."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import polars as pl

from streamlearn.analysis import forecasts
from streamlearn.analysis.backlog import Backlog, EventRun
from streamlearn.analysis.calibration import warnings
from streamlearn.analysis.forecasts import Forecasts, weights_of
from streamlearn.analysis.scorecard import Period, Scorecard, Scored, Scores
from streamlearn.model import answers
from streamlearn.model.answers import Query
from streamlearn.model.spec import Spec
from streamlearn.model.statistics import Statistics
from streamlearn.numerics import Floats, Ints


class Evaluation(Scores, frozen=True):
    """The scores of all events, and of consecutive `periods`.

    `unscored` counts the events that had no proper prediction, and `skipped` those of no use to the model. `method`
    says what each prediction knew, and `calibrated` is false if a note warns of them.
    """

    level: float
    unscored: int
    skipped: int
    method: str
    calibrated: bool | None
    periods: list[Period]
    notes: list[str]


def evaluate(
    statistics: Statistics,
    runs: Iterable[EventRun],
    values: Mapping[str, Any],
    query: Query,
    *,
    learn: bool,
    write: Callable[[Iterator[pl.DataFrame]], None] | None = None,
) -> Evaluation:
    """Score the events of the keys that match `values`. If they are to `learn`, the statistics take in every event.

    `write` is given tables with a row for each event, and must take them all.
    """
    spec, scorecard, unscored, skipped = statistics.spec, Scorecard(query.level), 0, 0
    answers.check_names(values, list(spec.by), "key field")
    parts, predict = answers.key_parts(spec, values), forecasts.one_step_ahead if learn else forecasts.held_out

    def score_blocks() -> Iterator[tuple[Forecasts, Scored]]:
        nonlocal unscored, skipped
        for found in predict(statistics, Backlog(spec, runs, parts), query):
            inputs, wanted = found.block.inputs, found.block.wanted
            skipped += int(np.count_nonzero(wanted & ~inputs.usable))
            if (wanted & inputs.usable).any():
                scored = _scored(spec, found)
                counted, proper = wanted[inputs.usable] & (scored.weights > 0), np.isfinite(scored.log_density)
                unscored += int(np.count_nonzero(counted & ~proper))
                scorecard.add(scored if (counted & proper).all() else scored[counted & proper])
                yield found, scored

    with np.errstate(all="ignore"):
        if write:
            write(_table(spec, *block) for block in score_blocks())
        else:
            deque(score_blocks(), maxlen=0)

    totals, periods = scorecard.totals(), scorecard.periods()
    scores, notes = totals.scores(), warnings(spec, query, totals, [each for _, _, each in periods])
    calibrated = not notes if scores.n else None
    if totals.mean("placed") not in (None, 1):
        notes.append("Coverage leaves out the events for which the family computes no interval.")
    if not np.isfinite(totals.get("squared_error", 0)):
        notes.append("A prediction has no mean, or passes the range of float64, so rmse is unknown.")
    return Evaluation(
        **dict(scores),
        level=query.level,
        unscored=unscored,
        skipped=skipped,
        method=forecasts.method(statistics, query) if learn else "Every event is scored by the same posterior.",
        calibrated=calibrated,
        periods=[Period(**dict(each.scores()), first=first, last=last) for first, last, each in periods],
        notes=notes,
    )


def _scored(spec: Spec, found: Forecasts) -> Scored:
    """Give the scores that the columns of a family's predictions allow."""
    inputs, columns, numbers = found.block.inputs, found.columns, found.points.numbers
    log_density, outcome = columns["log_density"], numbers.get(spec.parsed.outcome)
    if outcome is None:
        scores = {"bets": _level_bets(columns["mean"], found.points.levels[0])}
    else:
        outcomes = np.array([numbers[each.field] for each in spec.parsed.outcomes]).T
        errors = outcomes - columns["median" if spec.parsed.logged else "mean"].reshape(outcomes.shape)
        scores = {"squared_error": (errors**2).mean(axis=1), "sign": np.sign(outcome), "cdf": columns["cdf"]}
        if spec.likelihood.discrete:
            scores["below"] = np.maximum(columns["cdf"] - np.exp(log_density), 0)
        elif "below" in columns:
            scores["below"] = columns["below"]
        if "probability" in columns:
            trials = numbers[spec.trials] if spec.trials else np.ones(len(outcome))
            scores["bets"] = _trial_bets(columns["probability"], outcome, trials, columns["variance"])
    weights = weights_of(inputs)
    if "below" in scores:  # Without trials or exposure, an event's outcome is no news.
        weights = np.where(columns["mean"] == 0, 0, weights)
    return Scored(found.block.positions[inputs.usable], weights, log_density, **scores)


def _table(spec: Spec, found: Forecasts, scored: Scored) -> pl.DataFrame:
    """Give each wanted event's position and inputs, its prediction and its scores. What is unknown is null.

    `p_value` is twice the predicted chance of the outcome's nearer tail. Of a level, it is the chance of any level
    that is no likelier.
    """
    inputs, columns, outcomes = found.block.inputs, found.columns, spec.parsed.outcomes
    figures: dict[str, Any] = {}
    if scored.cdf is None:
        chances, chance = np.pad(columns["mean"], [(0, 0), (0, 1)]), np.exp(scored.log_density)
        figures["likeliest"] = pl.Series([*found.levels[0], None], dtype=pl.String).gather(chances.argmax(axis=1))
        p_values = 1 - (chances * (chances > chance[:, np.newaxis] * (1 + 1e-9))).sum(axis=1)
    else:
        centre = "median" if spec.parsed.logged else "mean"
        names = [f"{centre}[{each.field}]" for each in outcomes] if len(outcomes) > 1 else [centre]
        centres = np.where(np.isnan(scored.log_density), np.nan, columns[centre].reshape(-1, len(names)).T)
        figures |= zip(names, centres, strict=True)
        p_values = 2 * np.minimum(scored.cdf, 1 - (scored.cdf if scored.below is None else scored.below))
    figures["log_density"] = scored.log_density
    if scored.cdf is not None:
        figures["cdf"] = scored.cdf
    figures["p_value"] = np.where(np.isnan(scored.log_density), np.nan, np.clip(p_values, 0, 1))
    scores = pl.DataFrame(figures).with_columns(pl.when(pl.col(pl.Float64).is_finite()).then(pl.col(pl.Float64)))
    taken = {"position", *figures}
    fields = {f"input_{name}" if name in taken else name: column for (name, _), column in inputs.columns.items()}
    events = pl.DataFrame({"position": found.block.positions, **fields}).filter(inputs.usable)
    return events.hstack(scores).filter(found.block.wanted[inputs.usable])


def _trial_bets(chance: Floats, hits: Floats, trials: Floats, variance: Floats) -> Floats:
    """Each trial's Brier score is (chance − outcome)²."""
    brier = hits * (1 - chance) ** 2 + (trials - hits) * chance**2
    return np.stack([trials, trials * chance, hits, variance, brier], axis=1)


def _level_bets(chances: Floats, outcomes: Ints) -> Floats:
    """The Brier score is the sum over the levels of (chance − outcome)². Calibration is of the likeliest level.

    While fewer than two levels are known there is no choice among them, and the hits expected are NaN.
    """
    known = 1.0 if chances.shape[1] > 1 else np.nan
    chances, events = np.pad(chances, [(0, 0), (0, 1)]), np.arange(len(outcomes))  # UNSEEN selects the last column.
    likeliest, brier = chances.argmax(axis=1), (chances**2).sum(axis=1) - 2 * chances[events, outcomes] + 1
    chance = chances[events, likeliest]
    return np.stack([np.ones(len(events)), chance * known, likeliest == outcomes, chance * (1 - chance), brier], axis=1)
