"""The presentation of each kind of result as readable text, or as CSV."""

from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from datetime import datetime
from functools import singledispatch
from io import BytesIO
from typing import Any

from streamlearn.analysis.contenders import spelt
from streamlearn.analysis.verdicts import Verdict
from streamlearn.cli.changes import changes_text
from streamlearn.cli.tables import (
    Writer,
    difference_writer,
    figure,
    key_table,
    log_evidence,
    signed_percent,
    table,
    told_apart,
)
from streamlearn.families.contract import Entry
from streamlearn.model.spec import Spec
from streamlearn.plots.words import term_order
from streamlearn.readable import cell, chance, counted, number, percent, percentage, printable, spread_of, truncate
from streamlearn.service import results
from streamlearn.service.asking import choices, decisions
from streamlearn.service.asking.changes import Changes
from streamlearn.service.asking.policy import PolicyValue
from streamlearn.service.asking.report import Metric, Report
from streamlearn.sources.output import write_delimited
from streamlearn.tabular import Result

FamilyOf = Callable[[str], str | None]  # It names the family of a model.

_RECORD_CHARACTERS = 100
_FILES_SHOWN = 5
_RATE_FAMILIES = ("beta", "logistic", "categorical")
_MATRICES = {
    "precision": "precision S⁻¹",
    "covariance": "covariance",
    "covariance_ml": "ML covariance",
    "covariance_unbiased": "Unbiased covariance",
}


def as_csv(result: Result, terminal: bool) -> bytes:
    """Write a result as CSV in UTF-8. Users' text is kept as it is, except what could steer a `terminal`."""
    frame, file = result.to_polars(), BytesIO()
    write_delimited(file, [frame], frame.clear(), ",")
    text = file.getvalue().removesuffix(b"\n")
    return "\n".join(map(printable, text.decode().split("\n"))).encode() if terminal else text


def as_text(result: Result, family_of: FamilyOf = lambda model: None) -> str:
    """Write a result as readable text. The estimates of a model of rates are written as percentages."""
    return _estimates(result, lambda model: percent if family_of(model) in _RATE_FAMILIES else number)


@singledispatch
def _estimates(result: Result, writer_of: Callable[[str], Writer]) -> str:
    """Write a result that holds estimates, with the function below that is registered for its class."""
    return _text(result)


@singledispatch
def _text(result: Result) -> str:
    """Write any other result, with the function below that is registered for its class."""
    raise TypeError(type(result))


@_text.register
def _created(result: results.Created) -> str:
    verb = "Created" if result.created else "Unchanged:"
    if result.replaced:
        verb = "Replaced"
    spec = _spec_text(result.spec)
    return f"{verb} {result.model} ({spec}) on the stream {result.stream}, at position {result.position:,}."


@_text.register
def _applied(result: results.Applied) -> str:
    return "\n".join(map(_created, result.models))


@_text.register
def _fed(result: results.Fed) -> str:
    counts = {
        "stream": result.stream,
        "read": result.read,
        "accepted": result.accepted,
        "duplicates": result.duplicates,
        "rejected": result.rejected,
        "position": result.position,
    }
    if result.conflicts:
        counts["duplicates with other values"] = result.conflicts
    counts |= {f"skipped by {name}": count for name, count in result.skipped.items() if count}
    hint = f"\n\nTo see the rejected records: streamlearn rejects {result.stream}" if result.rejected else ""
    return table(list(counts), [list(counts.values())]) + hint


@_text.register
def _backfilled(result: results.Backfilled) -> str:
    lines = []
    if result.caught_up:
        lines.append(f"Brought {', '.join(result.caught_up)} up to date.")
    if not result.files:
        return "\n".join([*lines, f"Nothing is new; {result.stream} stays at position {result.position:,}."])
    lines.append(f"Backfilled {counted(result.files, 'file')} in {counted(result.parts, 'part')}.")
    return "\n".join([*lines, "", _fed(result)])


@_text.register
def _preview(result: results.Preview) -> str:
    reading = {
        "format": result.format,
        "separator": result.separator,
        "header_line": result.header_line,
        "decimal": result.decimal,
        "time_format": result.time_format,
        "timezone": result.timezone,
        "unread fields": ", ".join(result.unread) or "none",
    }
    facts = [(name, value) for name, value in reading.items() if value is not None]
    rows = [[value or "" for value in row.values()] for row in result.rows]
    parts = [
        table([result.source, "is read as"], facts, left=2),
        table([f"{name} ({kind})" for name, kind in result.fields.items()], rows, left=len(result.fields)),
    ]
    if result.rejects:
        rejects = [[r.line, r.reason, truncate(r.record, _RECORD_CHARACTERS)] for r in result.rejects]
        parts.append(table(["line", "would be rejected", "record"], rejects, left=3))
    parts.append(f"Of {counted(result.read, 'record')}, {result.accepted:,} would be accepted. Nothing was stored.")
    return "\n\n".join(part for part in parts if part)


@_text.register
def _replayed(result: results.Replayed) -> str:
    rows = [[name, check.digest, check.snapshots, check.matches] for name, check in result.models.items()]
    rebuilt = ", and rebuilt the snapshots" if result.rebuilt else ""
    heading = f"Replayed {result.stream} up to position {result.position:,}{rebuilt}."
    return f"{heading}\n\n{table(['model', 'digest', 'snapshots compared', 'matches'], rows, left=2)}"


@_text.register
def _retracted(result: results.Retracted) -> str:
    events, backfills = len(result.retracted) - len(result.backfills), len(result.backfills)
    kinds = [counted(count, kind) for kind, count in (("event", events), ("backfill", backfills)) if count]
    return f"Retracted {' and '.join(kinds) or '0 events'}; {result.stream} is at position {result.position:,}."


@_text.register
def _renamed(result: results.Renamed) -> str:
    return f"Renamed the {result.kind} {result.old} to {result.new}."


@_text.register
def _erased(result: results.Erased) -> str:
    if result.is_empty:
        return f"Nothing in {result.stream} matches, so nothing {'would be' if result.dry_run else 'was'} erased."
    parts = [counted(result.erased, "event")]
    if result.with_units:
        parts[0] += f" ({result.with_units:,} of them as part of a unit that a matching event started)"
    if result.rejects:
        parts.append(counted(result.rejects, "rejected record"))
    if result.summaries:
        parts.append("those names in its checkpoint or backfills")
    return f"{'This erases' if result.dry_run else 'Erased'} {' and '.join(parts)} from {result.stream}."


@_text.register
def _expired(result: results.Expired) -> str:
    if result.is_empty:
        return f"Nothing in {result.stream} is due to expire."
    entries = counted(result.expired, "entry", "entries")
    verb, left = "This replaces" if result.dry_run else "Replaced", result.position - result.checkpoint
    place = f"a checkpoint at position {result.checkpoint:,}"
    return f"{verb} {entries} of {result.stream} with {place}; the log keeps {left:,}."


@_text.register
def _compacted(result: results.Compacted) -> str:
    logs = counted(len(result.streams), "log")
    return f"Compacted {logs} from {result.bytes_before:,} to {counted(result.bytes, 'byte')}."


@_text.register
def _exported(result: results.Exported) -> str:
    return f"Wrote {counted(result.events, 'event')} of {result.stream} to {printable(result.file)}."


@_text.register
def _status(result: results.Status) -> str:
    streams: list[list[Any]] = []
    models: list[list[Any]] = []
    sources: list[list[Any]] = []
    topics: list[list[Any]] = []
    for stream in result.streams:
        name = stream.stream
        fields = ", ".join(f"{field}: {kind}" for field, kind in stream.fields.items())
        backfilled = sum(backfill.events for backfill in stream.backfills)
        streams.append([name, fields, stream.position, backfilled, stream.rejected, len(stream.files), stream.bytes])
        for model in stream.models:
            counts = [model.n, sum((model.skipped or {}).values()), model.ignored or 0, model.keys]
            models.append([model.model, name, _spec_text(model.spec), *counts, model.digest and model.digest[:12]])
        sources += [_source_row(name, source) for source in _sources_shown(stream.sources)]
        for topic in stream.topics:
            topics.append([topic.topic, name, topic.cluster, _time(topic.checked), len(topic.partitions), topic.lag])
    tables = [
        table(["stream", "fields", "position", "backfilled", "rejected", "files", "bytes"], streams, left=2),
        table(["model", "stream", "definition", "n", "skipped", "ignored", "keys", "digest"], models, left=3),
    ]
    if sources:
        headings = ["source", "stream", "kind", "last event", "accepted", "duplicates", "rejected", "lag", "last error"]
        tables.append(table(headings, sources, left=4, ends_with_text=True))
    if topics:
        tables.append(table(["topic", "stream", "cluster", "checked", "partitions", "lag"], topics, left=4))
    removals = [line for stream in result.streams for line in _removals(stream)]
    return "\n\n".join([*tables, "\n".join(removals)]).rstrip()


def _removals(stream: results.StreamStatus) -> Iterator[str]:
    if stream.checkpoint:
        yield f"{stream.stream} has expired up to position {stream.checkpoint:,}."
    if stream.erasures:
        events = counted(sum(erasure.events for erasure in stream.erasures), "event")
        yield f"{stream.stream} has had {events} erased, last on {_time(stream.erasures[-1].time)}."


def _sources_shown(sources: Sequence[results.SourceStatus]) -> list[results.SourceStatus]:
    """Leave out the fed files that are neither among the last few nor in need of attention."""
    older = [source for source in sources if source.kind == "file"][_FILES_SHOWN:]
    return [source for source in sources if source.warning or source not in older]


def _source_row(stream: str, source: results.SourceStatus) -> list[Any]:
    last_event = _time(source.last_event) if source.last_event else "none"
    lag = "" if source.lag is None else f"{source.lag:,} {source.lag_unit}"
    counts = source.accepted, source.duplicates, source.rejected
    return [source.name, stream, source.kind, last_event, *counts, lag, source.error or ""]


def _time(time: datetime) -> str:
    return f"{time:%Y-%m-%d %H:%M:%S} UTC"


@_text.register
def _skipped(result: results.Skipped) -> str:
    if not (result.skipped or result.events):
        return f"{result.model} has skipped no event."
    rows = [[event.position, event.reason, truncate(event.record, 2 * _RECORD_CHARACTERS)] for event in result.events]
    reasons = table(["reason", "skipped"], result.reasons.items())
    return f"{reasons}\n\n{table(['position', 'reason', 'event'], rows, left=3)}" if rows else reasons


@_text.register
def _rejects(result: results.Rejects) -> str:
    if not result.rejected:
        return f"No record of {result.stream} has been rejected."
    rows = [[r.source, r.line, r.reason, truncate(r.record, _RECORD_CHARACTERS)] for r in result.rejects]
    reasons = table(["reason", "records"], result.reasons.items())
    return f"{reasons}\n\n{table(['source', 'line', 'reason', 'record'], rows, left=4)}"


@_text.register
def _dropped(result: results.Dropped) -> str:
    names = [f"the model {name}" for name in result.models]
    if result.stream:
        names.insert(0, f"the stream {result.stream}")
    return f"Dropped {', '.join(names)}."


@_text.register
def _backed_up(result: results.BackedUp) -> str:
    return f"Wrote {counted(result.bytes, 'byte')} to {printable(result.file)}."


@_text.register
def _plotted(result: results.Plotted) -> str:
    return f"Drew the {result.kind} of {_model_at(result)} in {printable(result.file)}."


@_text.register
def _published(result: results.Published) -> str:
    rows = [
        [m.model, "published" if m.written else "unchanged", m.position, m.rows, percentage(m.level)]
        for m in result.models
    ]
    return table(["model", "state", "position", "rows", "level"], rows, left=2)


def _spec_text(spec: Spec) -> str:
    options = spec.model_dump(exclude={"family", "formula", "max_columns", "max_half_lives_ahead", "canonical_keys"})
    options |= {"by": ", ".join(spec.by), "let": ", ".join(f"{name}={text}" for name, text in (spec.let or {}).items())}
    words = [f"{name} {value}" for name, value in options.items() if value]
    return printable("; ".join([f"{spec.family} {spec.formula}", *words]))


@_estimates.register
def _posteriors(result: results.Posteriors, writer_of: Callable[[str], Writer]) -> str:
    has_coefficients = any(hasattr(entry, "effect") for entry in result.posteriors[:1])
    write = number if has_coefficients else writer_of(result.model)
    return f"{_model_at(result)}\n\n{_entries(result.posteriors, write)}".rstrip()


@_estimates.register
def _predictions(result: results.Predictions, writer_of: Callable[[str], Writer]) -> str:
    has_trials = any(entry.mean != getattr(entry, "probability", entry.mean) for entry in result.predictions)
    write = number if has_trials else writer_of(result.model)
    return f"{_model_at(result)}\n\n{_entries(result.predictions, write, {'scale', 'df'})}".rstrip()


@_text.register
def _written(result: results.PredictionsWritten) -> str:
    return f"Wrote {counted(result.rows, 'prediction')} of {_model_at(result)} to {printable(result.file)}."


def _figures(entry: Entry) -> dict[str, Any]:
    return {name: value for name, value in entry if name in entry.model_fields_set and name not in ("key", "notes")}


def _entries(entries: Sequence[Entry], write: Writer, hidden: Container[str] = ()) -> str:
    if not entries or hasattr(entries[0], "terms"):
        return "\n\n".join(_term_table(entry, write) for entry in entries)
    fullest = max(entries, key=lambda entry: len(entry.model_fields_set))
    return key_table(entries, [name for name in _figures(fullest) if name not in hidden], write)


def _term_table(entry: Entry, write: Writer) -> str:
    """Write a line of an entry's single figures, a table with a row for each term, and any matrices."""
    fields = _figures(entry)
    names = [name for name, value in fields.items() if not isinstance(value, list) and (name != "df" or value)]
    single = [*entry.key.items(), *((name, figure(entry, name)) for name in names)]
    parts = [
        "  ".join(f"{printable(name)}={printable(text)}" for name, text in single),
        table(["term", "effect" if "effect" in fields else "mean", "sd", "interval"], _term_rows(entry, write)),
    ]
    for name, heading in _MATRICES.items():
        if name in fields:
            matrix = ([term, *row] for term, row in zip(entry.terms, fields[name], strict=True))
            parts += ["", table([heading, *entry.terms], matrix)]
    return "\n".join(parts)


def _term_rows(entry: Entry, write: Writer) -> Iterator[list[Any]]:
    """Give each term's figures. The coefficient of a level is arbitrary, so its effect takes its place."""
    columns: tuple[list[Any], ...]
    if getattr(entry, "effect", None) is None:
        columns = entry.mean, entry.sd, entry.interval, [False] * len(entry.terms)
    else:
        columns = entry.effect, entry.effect_sd, entry.effect_interval, entry.reference
    order = term_order(entry.terms)
    terms, means, sds, intervals, references = ([column[j] for j in order] for column in (entry.terms, *columns))
    spreads = told_apart(means, list(map(spread_of, intervals)), write)
    rows = zip(terms, means, sds, intervals, references, spreads, strict=True)
    for term, mean, sd, ends, is_reference, spread in rows:
        figures = [write(mean, spread), write(sd, None), cell(ends, spread, write)]
        yield [term, "reference", "", ""] if is_reference else [term, *figures]


@_estimates.register
def _compared(result: decisions.Compared, writer_of: Callable[[str], Writer]) -> str:
    write = writer_of(result.model)
    parts = [
        f"{_model_at(result)}; the {'lowest' if result.minimize else 'highest'} is best",
        _verdicts(result.verdicts),
        key_table(result.keys, ["n", "mean", "interval", "p_best", "expected_loss"], write),
    ]
    rivals = [entry for entry in result.keys if not getattr(entry, "control", True)]
    if rivals:
        names = ["p_beats_control", "difference", "difference_interval", "lift", "lift_interval"]
        parts += ["Against the control", key_table(rivals, names, write)]
    return "\n\n".join(parts)


def _verdicts(verdicts: Iterable[Verdict]) -> str:
    """Write each verdict on a line of its own, after the name of its group."""
    return "\n".join(_labelled(spelt(verdict.group), verdict.text) for verdict in verdicts)


def _labelled(label: str, text: str) -> str:
    return printable(f"{label}: {text}" if label else text)


@_estimates.register
def _report(result: Report, writer_of: Callable[[str], Writer]) -> str:
    """Write a table with each verdict in a word or two, and below it the verdicts in full."""
    (field,) = result.against
    rows: list[list[Any]] = []
    sentences = []
    for metric in result.metrics:
        group = spelt({name: value for name, value in metric.key.items() if name != field})
        name = f"{metric.model} {group}".rstrip()
        sentences.append(_labelled(name, metric.verdict))
        if not metric.key:
            rows.append([name, "", "not compared", "", "", "", "", ""])
            continue
        word = _short_verdict(metric, metric.key[field], result.against[field])
        figures = _metric_figures(metric, writer_of(metric.model))
        rows.append([name, metric.key[field], word, metric.n, *figures])
    heading = printable(f"{result.stream} at position {result.position:,}, against {spelt(result.against)}")
    headings = ["model", field, "verdict", "n", "control", "value", "lift", "lift_interval"]
    return "\n\n".join([heading, table(headings, rows, left=3), "\n".join(dict.fromkeys(sentences))])


def _metric_figures(metric: Metric, write: Writer) -> list[str]:
    """Write the control's value, the key's, and the lift with its interval; without a lift, the difference."""
    values = [metric.control_value, metric.value]
    spreads = told_apart(values, [spread_of(metric.difference_interval)] * 2, write)
    write_change: Writer = signed_percent
    change, ends = metric.lift, metric.lift_interval
    if metric.lift is None and metric.difference is not None:
        change, ends, write_change = metric.difference, metric.difference_interval, difference_writer(write)
    return [*map(write, values, spreads), write_change(change, spread_of(ends)), cell(ends, write=write_change)]


def _short_verdict(metric: Metric, own: str, control: str) -> str:
    """Say how a key stands. Where a third key has won or none has, what is known against the control comes first."""
    if metric.beats_control is not None and metric.winner not in (own, control):
        return "beats control" if metric.beats_control else "trails control"
    if metric.winner is not None:
        return f"{metric.winner} wins"
    return "equivalent" if metric.decided else "undecided"


@_estimates.register
def _chosen(result: choices.Chosen, writer_of: Callable[[str], Writer]) -> str:
    heading = f"{_model_at(result)}, with the seed {result.seed}"
    names = ["n", "draw", "propensity", *(["decision"] if result.choices[0].decision else [])]
    return f"{heading}\n\n{key_table(result.choices, names, writer_of(result.model))}"


@_estimates.register
def _evaluated(result: decisions.Evaluated, writer_of: Callable[[str], Writer]) -> str:
    if result.policy is None:
        return _scores(result)
    return f"{_policy_line(result.policy, result.level, writer_of(result.model))}\n\n{_scores(result)}"


_estimates.register(Changes, changes_text)


def _policy_line(policy: PolicyValue, level: float, write: Writer) -> str:
    each = f"for each unit of {printable(policy.per)}" if policy.per else "a decision"
    low, high = policy.interval
    if low is None or high is None:
        logged = "" if policy.logged is None else f" The log earned {write(policy.logged, None)} {each}."
        return f"policy {policy.name}: declined, because {printable(policy.declined or '')}.{logged}"
    value, interval, logged = (
        cell(each, spread_of(policy.interval), write) for each in (policy.value, policy.interval, policy.logged)
    )
    return (
        f"policy {policy.name}: {value} {each}, {percentage(level)} interval {interval}; the log earned {logged}; "
        f"effective n {policy.effective_n:,.0f} of {policy.n:,}"
    )


def _scores(result: decisions.Evaluated) -> str:
    heading = f"{result.model}: {counted(result.n, 'event')} scored, up to position {result.position:,}"
    if result.file:
        heading += f", and written to {printable(result.file)}"
    if not result.n:
        return heading
    names = [name for name in ("n", "log_density", "rmse", "brier", "coverage") if getattr(result, name) is not None]
    if result.calibrated_coverage != result.coverage:
        names.append("calibrated_coverage")
    labels = [*(f"{period.first:,} to {period.last:,}" for period in result.periods), "all"]
    columns = [_score_column(name, [getattr(each, name) for each in [*result.periods, result]]) for name in names]
    calibration = [[percent(row.expected), percent(row.observed), round(row.n)] for row in result.calibration]
    headings = ["interval", "held", "events"] if result.brier is None else ["chance given", "happened", "trials"]
    parts = [
        f"{heading}\n{result.method}",
        table(["positions", *names], zip(labels, *columns, strict=True)),
    ]
    if calibration:
        parts.append(table(headings, calibration, left=0))
    return "\n\n".join(parts)


def _score_column(name: str, scores: list[Any]) -> list[str]:
    if name.endswith("coverage"):
        return list(map(percent, scores))
    finest = min(filter(None, told_apart(scores, [None] * len(scores))), default=None)
    return [cell(score, finest) for score in scores]


@_text.register
def _selected(result: decisions.Selected) -> str:
    parts = [_model_at(result)]
    for entry in result.keys:
        key = "".join(printable(f"{name}={value}  ") for name, value in entry.key.items())
        rows = ([order.order, log_evidence(order.log_evidence), chance(order.probability)] for order in entry.orders)
        parts.append(f"{key}n={entry.n:,}\n{table(['order', 'log_evidence', 'probability'], rows, left=0)}")
    return "\n\n".join(parts)


def _model_at(answer: Any) -> str:
    return f"{answer.model} at position {answer.position:,}"
