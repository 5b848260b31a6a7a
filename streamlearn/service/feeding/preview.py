"""Shows how a source would be read, and stores nothing."""

from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from threading import Event

from streamlearn.errors import InputError
from streamlearn.model.conventions import COMMA, EITHER, POINT
from streamlearn.model.values import PROBLEMS, written
from streamlearn.readable import counted
from streamlearn.service.feeding.destination import Committer, Destination
from streamlearn.service.feeding.feedable import Feedable, reading_of
from streamlearn.service.feeding.readings import Admitted, Reading
from streamlearn.service.feeding.repeats import RepeatGuard
from streamlearn.service.feeding.updates import CursorMoved
from streamlearn.service.results import Preview, RejectedRecord, reason_notes
from streamlearn.sources.inputs import ReadRequest
from streamlearn.sources.options import Options

_SHOWN = 5
_MARKS = {POINT: POINT, COMMA: COMMA, EITHER: None, None: POINT}


def preview(
    destination: Destination, source: Feedable, options: Options, again: bool = False, stop: Event | None = None
) -> Preview:
    """Read all that `feed` would. A source that it would refuse is refused in the same words."""
    types, stored = destination.types(), destination.stream
    reading, known = reading_of(source, destination, dry=True), Committer(destination).known
    request = ReadRequest(destination.fitted(options), lambda: types, stop or Event(), known, again)
    rows, rejects, unread = list[dict[str, str | None]](), list[RejectedRecord](), list[str]()
    accepted, reasons, missing, last = 0, Counter[str](), Counter[str](), None
    invalid, read_notes = Counter[str](), dict[str, None]()

    admitted = _admitted(reading, request, destination)
    for step, records, batch, _ in RepeatGuard(destination, dry=True).screened(reading, request, admitted):
        last = records
        read_notes |= dict.fromkeys(records.notes)
        first = batch.events.typed.head(_SHOWN - len(rows))
        rows += first.with_columns(map(written, first)).to_dicts()
        rejects += map(RejectedRecord.of, batch.rejects[: _SHOWN - len(rejects)])
        accepted, unread = accepted + batch.events.count, unread or batch.events.unread.columns
        reasons.update(reject.reason for reject in batch.rejects)
        missing.update({column.name: column.null_count() for column in batch.events.typed})
        invalid.update({column.name: column.count() for column in batch.events.invalid})
        destination.report(f"{reading.name}: {counted(accepted, 'event')}", step.share)
        if request.stop.is_set():
            break
    kept = last.kept if last else {}
    layout, notes = kept.get("layout") or {}, [*read_notes, *reason_notes("Would reject", "record", reasons)]
    for name, count in (+invalid).items():
        notes.append(f"The models that read {name} would skip {counted(count, 'event')}: it {PROBLEMS[types[name]]}.")
    if reading.resumed:
        notes.insert(0, f"What has been fed of {reading.name} before was left out.")
    return Preview(
        stream=stored.name,
        source=reading.name,
        format=kept.get("format"),
        separator=layout.get("separator"),
        header_line=layout.get("header_line"),
        decimal=_MARKS[last.conventions.decimal] if last else None,
        time_format=kept.get("time_format"),
        timezone=kept.get("timezone") or "UTC",
        fields=dict(types),
        unread=unread,
        rows=rows,
        read=accepted + reasons.total(),
        accepted=accepted,
        rejected=reasons.total(),
        missing={name: count - invalid[name] for name, count in missing.items()},
        invalid=dict(+invalid),
        rejects=rejects,
        notes=notes,
    )


def _admitted(reading: Reading, request: ReadRequest, destination: Destination) -> Iterator[Admitted]:
    """Admit the reading's steps once. Since nothing is stored, a reading cannot start over without repeating itself."""
    definition, started = destination.definition, False
    validator = definition.validator(reading.name, request.options.missing)
    with closing(reading):
        try:
            for step in reading.steps(request, Committer(destination)):
                records = step.parse(definition.types)
                if len(records.frame) and not started:
                    started = True
                    reading.screen(records, validator, definition)
                yield step.parsed(records).admit(validator, definition.types)
        except CursorMoved:
            raise InputError(f"{reading.name} changed while it was being read; try again.") from None
