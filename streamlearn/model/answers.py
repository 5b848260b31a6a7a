"""Questions put to statistics: pick the keys, ask the family, and shape what it says."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import polars as pl

from streamlearn.errors import QueryError, suggestion
from streamlearn.families.beliefs import Beliefs
from streamlearn.families.borrowing import Outcomes, any_constant
from streamlearn.families.contract import (
    ABSENT,
    SEPARATOR,
    UNSEEN,
    Answer,
    KeyAnswers,
    Point,
    Points,
    Posterior,
    Prediction,
)
from streamlearn.families.sums import Peers, Sums, WeightedSums
from streamlearn.model.derived import field_function
from streamlearn.model.entries import entries, entry, key_fields, with_overflows
from streamlearn.model.events import Events
from streamlearn.model.expressions import Unusable
from streamlearn.model.frames import from_records, side_by_side
from streamlearn.model.inputs import MISSING, ModelInputs
from streamlearn.model.keys import canonical
from streamlearn.model.spec import Spec
from streamlearn.model.statistics import Statistics
from streamlearn.model.unknown import part_notes, point_notes, points_notes
from streamlearn.model.values import FEW, PROBLEMS, as_text
from streamlearn.model.vocabulary import Vocabulary
from streamlearn.numerics import Floats, Ints
from streamlearn.readable import from_percentage

_NO_PREDICTION = "There is no prediction, because {}."
_MAX_PREPARED = 32
_MAX_FIT_BYTES = 2**29
_MANY_POINTS = FEW**3  # Fewer are not worth fitting all keys for.
_FITTED_PRIOR = ("fitted prior",)  # In `Statistics.prepared`, where the text of a prior stands for its `KeyAnswers`
_GIVEN_OUTCOME = ("log_density", "cdf")


@dataclass(frozen=True)
class Query:
    """A query holds the options that all questions share.

    `prior` replaces the model's own. `level` is the probability that intervals hold, also given as "90%". `now`, in
    microseconds since 1970, is the time at which events are weighed; by default that of the newest.
    """

    prior: str | None = None
    level: float = 0.95
    now: int | None = None

    def __post_init__(self) -> None:
        level = from_percentage(self.level)
        if not (isinstance(level, float | Real) and 0 < float(level) < 1):
            raise QueryError(f"The level must lie between 0 and 1, such as 0.95 or 95%, not {self.level!r}.")
        object.__setattr__(self, "level", level)

    def prior_for(self, spec: Spec) -> Any:
        return spec.parsed_prior if self.prior is None else spec.likelihood.parse_prior(self.prior)


def needs_all_keys(spec: Spec, query: Query) -> bool:
    """Tell whether an answer about one key always depends on the others."""
    return spec.likelihood.needs_all_keys(query.prior_for(spec))


def may_borrow(spec: Spec, query: Query) -> bool:
    """Tell whether a key would borrow its spread from the others if its outcome had not varied."""
    return bool(spec.by) and spec.likelihood.borrows(query.prior_for(spec))


def lacks_keys(statistics: Statistics, query: Query) -> bool:
    """Tell whether these statistics hold only one key, and that key turns out to need the others.

    One without events needs them for the note that names the nearest.
    """
    if statistics.only is None:
        return False
    row = statistics.keys.code(statistics.only)
    if row < 0 or not may_borrow(statistics.spec, query):
        return row < 0 and statistics.has_learned
    sums = statistics.at(np.array([row]), query.now)
    return _any_constant(statistics.spec, sums)


def peers_of(statistics: Statistics, query: Query) -> Peers:
    """Give what all keys together lend to one whose outcome has not varied."""
    assert statistics.only is None and isinstance(statistics.state, WeightedSums)
    width, count = statistics.spec.likelihood.width, len(statistics.spec.parsed.outcomes)
    columns = np.array([0, *range(width - count, width)])
    sums = statistics.state.columns_at(len(statistics.keys), columns, statistics.now(query.now))
    return Outcomes.of(sums, 1 + count, count).peers()


def _any_constant(spec: Spec, sums: Sums) -> bool:
    return any_constant(sums, spec.likelihood.width, len(spec.parsed.outcomes))


def prior_of(statistics: Statistics, query: Query) -> Any:
    """Give the prior for the family, fitted across all keys if it is of that kind."""
    family, prior = statistics.spec.likelihood, query.prior_for(statistics.spec)
    if not family.needs_all_keys(prior):
        return prior
    assert statistics.only is None or not statistics.spec.by
    asked = statistics.version, prior, query.now
    last_asked, fitted = statistics.prepared.get(_FITTED_PRIOR, (None, None))
    if asked != last_asked:
        with np.errstate(all="ignore"):
            fitted = family.fit_prior(statistics.at(np.arange(len(statistics.keys)), query.now), prior)
        statistics.prepared[_FITTED_PRIOR] = asked, fitted
    return fitted


def key_answers(statistics: Statistics, query: Query) -> KeyAnswers | None:
    """Give what answers about one key at a time under the query's prior. The caller holds the statistics' lock."""
    answers: KeyAnswers | None = statistics.prepared.get(query.prior)
    if answers is None:
        if len(statistics.prepared) > _MAX_PREPARED:
            statistics.prepared.clear()
        answers = statistics.spec.likelihood.key_answers(statistics.state, prior_of(statistics, query))
        if answers is not None and not needs_all_keys(statistics.spec, query):
            answers.may_borrow = may_borrow(statistics.spec, query)
            statistics.prepared[query.prior] = answers
    return answers


def key_posterior(statistics: Statistics, key: Mapping[str, Any], query: Query) -> Posterior | None:
    """Give the posterior of one whole key by the short path, or None if that cannot."""
    return _key_entry(statistics, key, None, query) if len(key) == len(statistics.spec.by) else None


def key_prediction(statistics: Statistics, record: Mapping[str, Any], query: Query) -> Prediction | None:
    """Give the prediction at a plain point that names a whole key by the short path, or None if that cannot."""
    given, point = statistics.reader.plain_point(record)
    return None if point is None else _key_entry(statistics, given, point, query)


def _key_entry(statistics: Statistics, record: Mapping[str, Any], point: Point | None, query: Query) -> Any:
    by = statistics.spec.by
    key = statistics.reader.joined(record, by) if by else ""
    if key is None:
        return None
    with statistics.lock:
        answers = statistics.prepared.get(query.prior) or key_answers(statistics, query)
        if answers is None:
            return None
        row, now, level = statistics.keys.code(key), statistics.now(query.now), float(query.level)
        try:
            answer = answers.posterior(row, now, level) if point is None else answers.predict(row, now, point, level)
        except ArithmeticError:
            return None
        count = statistics.state.counts.item(row)
    if answer is None:
        return None
    if point is not None and (row < 0 or (point.levels and statistics.levels.any_new(point.levels))):
        unknown = point_notes(statistics, key if row < 0 else None, point.levels)
        answer.notes = dict.fromkeys(unknown, True) | answer.notes
    kind = answers.family.posterior_type if point is None else answers.family.prediction_type
    return entry(kind, key_fields(by, key) if by else {}, count, answer)


def sums_of(statistics: Statistics, keys: pl.Series, query: Query) -> Sums:
    """Give the sums of these distinct keys, which need have no events, as the family takes them."""
    return _with_peers(statistics, _own_sums(statistics, keys, query), query)


def _with_peers(statistics: Statistics, sums: Sums, query: Query) -> Sums:
    if may_borrow(statistics.spec, query) and _any_constant(statistics.spec, sums):
        return replace(sums, peers=peers_of(statistics, query))
    return sums


def _own_sums(statistics: Statistics, keys: pl.Series, query: Query) -> Any:
    if not statistics.spec.by:
        return statistics.at(np.full(len(keys), len(statistics.keys) - 1), query.now)
    if statistics.keys.worth_asking():
        return statistics.at(statistics.keys.codes(keys), query.now)
    found = places(statistics.keys.texts, keys)
    rows = np.full(len(keys), -1)
    rows[found[found >= 0]] = np.flatnonzero(found >= 0)
    return statistics.at(rows, query.now)


def key_parts(spec: Spec, values: Mapping[str, Any]) -> dict[str, str]:
    """Give those of `values` that are part of the key, spelt as keys are."""
    parts = {}
    for name in filter(values.__contains__, spec.by):
        try:
            text = as_text(values[name])
        except ValueError:
            raise QueryError(f"{name} {PROBLEMS['text']}.") from None
        if text is None:
            raise QueryError(f"{name}{MISSING}: give a value, or leave the field out for all keys.")
        parts[name] = canonical(text) if spec.canonical_keys else text
    return parts


def whole_key(spec: Spec, parts: Mapping[str, str]) -> str | None:
    """Give the one key that `parts` names, or None if they leave a field open."""
    return SEPARATOR.join(parts[name] for name in spec.by) if len(parts) == len(spec.by) else None


def check_names(given: Mapping[str, Any], known: list[str], role: str) -> None:
    for name in given:
        if name not in known:
            listed = f"its {role}s are {', '.join(known)}" if known else "it has none"
            raise QueryError(f"{name!r} is not a {role} of the model{suggestion(str(name), known) or '; ' + listed}.")


def matching_keys(statistics: Statistics, parts: Mapping[str, str]) -> pl.Series:
    """Give the keys that agree with `parts`, sorted. A whole key is always there, even without events."""
    if (key := whole_key(statistics.spec, parts)) is not None:
        return pl.Series([key])
    order = statistics.keys.order()
    keys = statistics.keys.texts.gather(order)
    if not parts:
        return keys
    matches = pl.all_horizontal(pl.col(name) == value for name, value in parts.items())
    return keys.filter(key_columns(statistics.spec, keys).select(matches).to_series())


def key_columns(spec: Spec, keys: pl.Series) -> pl.DataFrame:
    if len(spec.by) < 2:
        return side_by_side([keys.alias(name) for name in spec.by], len(keys))
    return keys.str.split_exact(SEPARATOR, len(spec.by) - 1).struct.rename_fields(spec.by).struct.unnest()


def posteriors(
    statistics: Statistics, key: Mapping[str, Any], query: Query, matrix: bool = False, top: int | None = None
) -> list[Posterior]:
    """Give the posterior of each matching key, in key order; or of the `top` keys by their events, most first."""
    if not matrix and top is None and (found := key_posterior(statistics, key, query)):
        return [found]
    spec, family = statistics.spec, statistics.spec.likelihood
    check_names(key, list(spec.by), "key field")
    if matrix and not family.has_matrix:
        raise QueryError(f"The {spec.family} family has no matrix to show.")
    if top is not None and not (isinstance(top, Integral) and top >= 1):
        raise QueryError(f"--top must be a whole number of at least 1, not {top!r}.")
    keys = matching_keys(statistics, key_parts(spec, key))
    if top is not None:
        keys = keys.gather(np.argsort(-_own_sums(statistics, keys, query).counts, kind="stable")[:top])
    return posteriors_of(statistics, keys, query, matrix)


def posteriors_of(statistics: Statistics, keys: pl.Series, query: Query, matrix: bool = False) -> list[Posterior]:
    """Give the posterior of each of these distinct keys, in their order."""
    spec, family, sums = statistics.spec, statistics.spec.likelihood, sums_of(statistics, keys, query)
    with np.errstate(all="ignore"):
        answer = family.posteriors(sums, prior_of(statistics, query), query.level, matrix)
    return entries(family.posterior_type, spec, keys, sums.counts, answer)


@dataclass(frozen=True)
class Predicted:
    """Predictions by column, one for each input and in its order; all unknown for an input that is of no use."""

    spec: Spec
    keys: pl.Series
    counts: Ints
    answer: Answer
    faults: dict[str, int]  # How many inputs were of no use, by reason
    scored: bool  # Whether any had its outcome

    def entries(self) -> list[Prediction]:
        columns = {
            name: values for name, values in self.answer.columns.items() if self.scored or name not in _GIVEN_OUTCOME
        }
        answer = replace(self.answer, columns=columns)
        return entries(self.spec.likelihood.prediction_type, self.spec, self.keys, self.counts, answer)

    def flat(self) -> dict[str, Floats]:
        """Give columns of one number an input: `interval_low`, or with terms `mean[red]` and `interval_low[red]`."""
        flat: dict[str, Floats] = {}
        for name, values in self.answer.columns.items():
            parts = {"": values}
            if self.answer.terms is not None and values.ndim > 1:
                parts = {f"[{term}]": values[:, j] for j, term in enumerate(self.answer.terms)}
            for term, part in parts.items():
                ends = {"": part} if part.ndim == 1 else {"_low": part[:, 0], "_high": part[:, 1]}
                flat |= {name + end + term: column for end, column in ends.items()}
        return flat


def points_of(inputs: ModelInputs, rows: Ints, levels: list[list[str]]) -> Points:
    """Give the usable events as points, given their rows of some sums that have these `levels`."""
    codes = np.empty((len(levels), len(rows)), np.int64)
    for row, values, names in zip(codes, inputs.factors(), levels, strict=True):
        row[:] = places(values.fill_null("") if values.has_nulls() else values, pl.Series(names, dtype=pl.String))
        if values.has_nulls():
            row[values.is_null().to_numpy()] = ABSENT
    return Points(rows, inputs.usable_numbers(), codes)


def prepare(statistics: Statistics, inputs: ModelInputs, query: Query) -> tuple[Sums, Points, Any]:
    """Give what a family needs to answer at the usable events: sums, points and a prior."""
    sums, rows = _sums_at_points(statistics, inputs, query)
    return sums, points_of(inputs, rows, sums.levels), prior_of(statistics, query)


def _sums_at_points(statistics: Statistics, inputs: ModelInputs, query: Query) -> tuple[Sums, Ints]:
    """Give the sums of the usable events' keys, and each event's row in them."""
    count = np.count_nonzero(inputs.usable)
    if not (statistics.spec.by and count):
        return sums_of(statistics, pl.Series([""]), query), np.zeros(count, np.int64)
    keys = inputs.usable_texts(inputs.keys())
    if count >= _MANY_POINTS and (sums := _all_fitted(statistics, keys, query)):
        rows = statistics.keys.codes(keys)
        return sums, np.where(rows < 0, len(statistics.keys), rows)
    distinct, rows = _numbered(keys)
    return sums_of(statistics, distinct, query), rows


@dataclass
class _Blocks:
    """This follows the blocks of points that are put to one version of some statistics, under one prior and time."""

    asked: tuple[Any, ...]
    keys: int = 0  # The distinct keys of each block, added up
    sums: Sums | None = None  # Of all keys, with their fits


_last_blocks: WeakKeyDictionary[Statistics, _Blocks] = WeakKeyDictionary()  # It has one entry, which bounds its memory.


def _all_fitted(statistics: Statistics, keys: pl.Series, query: Query) -> Sums | None:
    """Give the sums and fits of all keys, and last of one without events; or None while that would not pay.

    A long input comes in blocks, each of which would fit its keys anew. Once those fits number half of all keys, all
    are fitted and kept for the next blocks.
    """
    family, count = statistics.spec.likelihood, len(statistics.keys)
    size = count * family.fit_bytes(family.width + statistics.levels.size)
    if not 0 < size <= _MAX_FIT_BYTES or len(keys) * FEW**2 < count:
        return None
    asked, blocks = (statistics.version, query.prior, query.now), _last_blocks.get(statistics)
    if blocks is None or blocks.asked != asked:
        _last_blocks.clear()
        blocks = _last_blocks[statistics] = _Blocks(asked)
    if blocks.sums is None:
        blocks.keys += keys.n_unique()
        if 2 * blocks.keys >= count:
            sums = _with_peers(statistics, statistics.at(np.append(np.arange(count), -1), query.now), query)
            with np.errstate(all="ignore"):
                blocks.sums = family.with_fits(sums, prior_of(statistics, query))
    return blocks.sums


def _numbered(keys: pl.Series) -> tuple[pl.Series, Ints]:
    """Give the distinct keys, and where each of `keys` stands among them."""
    if len(keys) > FEW**4:  # Worth loading a kernel for
        vocabulary = Vocabulary()
        rows = vocabulary.codes(keys, add=True)
        return vocabulary.texts, rows
    texts = keys.to_list()
    numbers = {key: number for number, key in enumerate(dict.fromkeys(texts))}
    return pl.Series(list(numbers)), np.fromiter(map(numbers.__getitem__, texts), np.int64)


def predict(statistics: Statistics, events: Events, query: Query, malformed: Collection[int] = ()) -> Predicted:
    return _predicted(statistics, ModelInputs.at_points(statistics.spec, events, malformed), query)


def _predicted(statistics: Statistics, inputs: ModelInputs, query: Query) -> Predicted:
    spec, count = statistics.spec, len(inputs.usable)
    sums, points, prior = prepare(statistics, inputs, query)
    with np.errstate(all="ignore"):
        found = spec.likelihood.predict(sums, points, prior, query.level)
    found.notes = points_notes(statistics, inputs, points, sums.counts) | found.notes
    counts = np.zeros(count, np.int64)
    counts[inputs.usable] = sums.counts[points.rows]
    if inputs.faults:
        whole = Answer.of_parts(count, [(inputs.usable, found.columns, found.notes)])
        faults = {_NO_PREDICTION.format(reason): mask for reason, mask in inputs.faults.items()}
        found = Answer(whole.columns, whole.notes | faults, found.terms)
    return Predicted(spec, inputs.keys(), counts, with_overflows(found), inputs.skipped(), bool(inputs.scored().any()))


def predict_at(statistics: Statistics, point: Mapping[str, Any], query: Query) -> list[Prediction]:
    """Predict at one point, for each key that it matches. Unlike among many points, a fault here is an error."""
    if found := key_prediction(statistics, point, query):
        return [found]
    keys = matching_keys(statistics, key_parts(statistics.spec, with_derived_keys(statistics.spec, point)))
    predicted = _predicted(statistics, _repeated(statistics.spec, point, keys), query)
    _refuse(predicted.faults)
    return predicted.entries()


def why_no_key(statistics: Statistics, point: Mapping[str, Any]) -> list[str]:
    """Give the notes for a point whose part of a key matches none."""
    parts = key_parts(statistics.spec, with_derived_keys(statistics.spec, point))
    return part_notes(key_columns(statistics.spec, statistics.keys.texts), parts)


def beliefs_at(statistics: Statistics, keys: pl.Series, point: Mapping[str, Any], query: Query) -> tuple[Beliefs, Ints]:
    """Give what each of these whole keys expects at one point, and how many events each has."""
    spec = statistics.spec
    if len(keys) <= FEW**2:
        with statistics.lock:
            rows = np.array([statistics.keys.code(key) for key in keys.to_list()], np.int64)
        if beliefs := row_beliefs(statistics, rows, point, query):
            return beliefs, statistics.state.counts[rows]
    sums, points, prior = prepare(statistics, inputs_at(spec, keys, point), query)
    with np.errstate(all="ignore"):
        return spec.likelihood.beliefs(sums, points, prior), sums.counts[points.rows]


def row_beliefs(statistics: Statistics, rows: Ints, record: Mapping[str, Any], query: Query) -> Beliefs | None:
    """Give what the keys of these rows expect at a plain point by the short path, or None if that cannot."""
    _, point = statistics.reader.plain_point(record)
    if point is None:
        return None
    with statistics.lock:
        answers = key_answers(statistics, query)
        beliefs = None if answers is None else answers.beliefs(rows, statistics.now(query.now), point)
    if beliefs is not None:
        return beliefs
    sums, count = _with_peers(statistics, statistics.at(rows, query.now), query), len(rows)
    codes = [
        names.index(level) if level in names else UNSEEN for level, names in zip(point.levels, sums.levels, strict=True)
    ]
    numbers = {name: np.full(count, value) for name, value in point.numbers.items()}
    points = Points(np.arange(count), numbers, np.array(codes, np.int64)[:, np.newaxis].repeat(count, axis=1))
    with np.errstate(all="ignore"):
        return statistics.spec.likelihood.beliefs(sums, points, prior_of(statistics, query))


def with_derived_keys(spec: Spec, point: Mapping[str, Any]) -> Mapping[str, Any]:
    """Give a point with each derived key field for which it has raw fields."""
    found, raw = dict(point), dict(spec.reads)
    for name in spec.by:
        expression = spec.derivation.derived.get((name, "text"))
        if expression is None or expression.totals() or (name in point and name not in raw):
            continue
        if any(field.name in point for field in expression.fields()):
            try:
                found[name] = expression.function(field_function)(point)
            except Unusable as fault:
                raise _no_prediction(fault) from None
    return found


def inputs_at(spec: Spec, keys: pl.Series, point: Mapping[str, Any], left_open: Collection[str] = ()) -> ModelInputs:
    """Read one point for each of these whole keys, apart from the inputs that are `left_open`. A fault is an error."""
    inputs = _repeated(spec, point, keys, left_open)
    _refuse(inputs.faults)
    return inputs


def _repeated(spec: Spec, point: Mapping[str, Any], keys: pl.Series, left_open: Collection[str] = ()) -> ModelInputs:
    try:
        values = from_records([{name: value for name, value in point.items() if name not in spec.by}], point)
    except UnicodeError:
        raise _no_prediction("the point holds text that is not Unicode") from None
    columns = [column.new_from_index(0, len(keys)) for column in values]
    points = Events.untyped(side_by_side([*key_columns(spec, keys), *columns], len(keys)))
    return ModelInputs.at_points(spec, points, given=spec.by, left_open=left_open)


def _refuse(faults: Collection[str]) -> None:
    if faults:
        raise _no_prediction(next(iter(faults)))


def _no_prediction(reason: object) -> QueryError:
    return QueryError(_NO_PREDICTION.format(reason), has_cause=True)


def places(texts: pl.Series, among: pl.Series) -> Ints:
    """Find where each text stands among distinct others, or −1."""
    if len(among) < 2 or not len(texts):
        return np.where(texts == among[0], 0, -1) if len(among) else np.full(len(texts), -1)
    if len(texts) <= FEW and len(among) <= FEW**3:
        found = {text: place for place, text in enumerate(among.to_list())}
        return np.array([found.get(text, -1) for text in texts.to_list()], np.int64)
    return texts.replace_strict(among, np.arange(len(among)), default=-1, return_dtype=pl.Int64).to_numpy(writable=True)
