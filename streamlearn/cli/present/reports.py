"""What a command did, or what the database holds, as readable text."""

from streamlearn.cli.present.tables import table
from streamlearn.cli.present.text import origin, present
from streamlearn.model.spec import Spec
from streamlearn.readable import printable, truncate
from streamlearn.service import results
from streamlearn.service.results import counted

_RECORD_CHARACTERS = 100


@present.register
def _created(result: results.Created) -> str:
    verb = "Created" if result.created else "Unchanged:"
    return (
        f"{verb} {result.model} ({_spec(result.spec)}) on the stream {result.stream}, at position {result.position:,}."
    )


@present.register
def _applied(result: results.Applied) -> str:
    return "\n".join(map(_created, result.models))


@present.register
def _fed(result: results.Fed) -> str:
    counts = {
        name: getattr(result, name) for name in ("stream", "read", "accepted", "duplicates", "rejected", "position")
    }
    counts |= {f"skipped by {name}": count for name, count in result.skipped.items() if count}
    hint = f"\n\nTo see the rejected records: streamlearn rejects {result.stream}" if result.rejected else ""
    return table(list(counts), [list(counts.values())]) + hint


@present.register
def _backfilled(result: results.Backfilled) -> str:
    lines = [f"Brought {', '.join(result.caught_up)} up to date."] * bool(result.caught_up)
    if not result.files:
        return "\n".join([*lines, f"Nothing is new; {result.stream} stays at position {result.position:,}."])
    lines.append(f"Backfilled {counted(result.files, 'file')} in {counted(result.parts, 'part')}.")
    return "\n".join([*lines, "", _fed(result)])


@present.register
def _preview(result: results.Preview) -> str:
    how = {
        name: getattr(result, name)
        for name in ("format", "separator", "header_line", "decimal", "time_format", "timezone")
    }
    facts = {name: value for name, value in how.items() if value is not None} | {
        "unread fields": ", ".join(result.unread) or "none"
    }
    rows = [[value or "" for value in row.values()] for row in result.rows]
    parts = [
        table([result.source, "is read as"], facts.items(), left=2),
        table([f"{name} ({kind})" for name, kind in result.fields.items()], rows, left=len(result.fields)),
        table(
            ["line", "would be rejected", "record"],
            [[r.line, r.reason, truncate(r.record, _RECORD_CHARACTERS)] for r in result.rejects],
            left=3,
        )
        * bool(result.rejects),
        f"Of {counted(result.read, 'record')}, {result.accepted:,} would be accepted. Nothing was stored.",
    ]
    return "\n\n".join(filter(None, parts))


@present.register
def _replayed(result: results.Replayed) -> str:
    rows = [[name, check.digest, check.snapshots, check.matches] for name, check in result.models.items()]
    rebuilt = ", and rebuilt the snapshots" if result.rebuilt else ""
    heading = f"Replayed {result.stream} up to position {result.position:,}{rebuilt}."
    return f"{heading}\n\n{table(['model', 'digest', 'snapshots compared', 'matches'], rows, left=2)}"


@present.register
def _retracted(result: results.Retracted) -> str:
    return f"Retracted {counted(len(result.retracted), 'event')}; {result.stream} is at position {result.position:,}."


@present.register
def _exported(result: results.Exported) -> str:
    return f"Wrote {counted(result.events, 'event')} of {result.stream} to {printable(result.file)}."


@present.register
def _status(result: results.Status) -> str:
    streams = [
        [
            s.stream,
            ", ".join(f"{name}: {kind}" for name, kind in s.fields.items()),
            s.position,
            sum(backfill.events for backfill in s.backfills),
            s.rejected,
            len(s.files),
            s.bytes,
        ]
        for s in result.streams
    ]
    models = [
        [
            m.model,
            s.stream,
            _spec(m.spec),
            m.n,
            (m.skipped and sum(m.skipped.values())) or 0,
            m.keys,
            m.digest and m.digest[:12],
        ]
        for s in result.streams
        for m in s.models
    ]
    topics = [
        [t.topic, s.stream, t.cluster, f"{t.checked:%Y-%m-%d %H:%M:%S} UTC", len(t.partitions), t.lag]
        for s in result.streams
        for t in s.topics
    ]
    return "\n\n".join(
        [
            table(["stream", "fields", "position", "backfilled", "rejected", "files", "bytes"], streams, left=2),
            table(["model", "stream", "definition", "n", "skipped", "keys", "digest"], models, left=3),
            *[table(["topic", "stream", "cluster", "checked", "partitions", "lag"], topics, left=4)] * bool(topics),
        ]
    )


@present.register
def _rejects(result: results.Rejects) -> str:
    if not result.rejected:
        return f"No record of {result.stream} has been rejected."
    rows = [[r.source, r.line, r.reason, truncate(r.record, _RECORD_CHARACTERS)] for r in result.rejects]
    reasons = table(["reason", "records"], result.reasons.items())
    return f"{reasons}\n\n{table(['source', 'line', 'reason', 'record'], rows, left=4)}"


@present.register
def _dropped(result: results.Dropped) -> str:
    names = [f"the stream {result.stream}"] * bool(result.stream) + [f"the model {name}" for name in result.models]
    return f"Dropped {', '.join(names)}."


@present.register
def _backed_up(result: results.BackedUp) -> str:
    return f"Wrote {counted(result.bytes, 'byte')} to {printable(result.file)}."


@present.register
def _plotted(result: results.Plotted) -> str:
    return f"Drew the {result.kind} of {origin(result)} in {printable(result.file)}."


@present.register
def _published(result: results.Published) -> str:
    rows = [[m.model, "published" if m.written else "unchanged", m.position, m.rows, m.level] for m in result.models]
    return table(["model", "state", "position", "rows", "level"], rows, left=2)


def _spec(spec: Spec) -> str:
    options = spec.model_dump(exclude={"family", "formula", "max_columns", "max_half_lives_ahead", "canonical_keys"})
    words = [f"{name} {', '.join(value) if name == 'by' else value}" for name, value in options.items() if value]
    return printable("; ".join([f"{spec.family} {spec.formula}", *words]))
