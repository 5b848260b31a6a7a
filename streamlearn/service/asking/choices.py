"""Choices by Thompson sampling, which may be logged as decisions before they are returned."""

from collections.abc import Mapping
from threading import Event
from typing import Any, NamedTuple, cast

from streamlearn.analysis import choose as choosing
from streamlearn.analysis.choose import Choice
from streamlearn.analysis.choose import Chosen as Chosen
from streamlearn.errors import QueryError
from streamlearn.model.entries import entry_notes
from streamlearn.service.asking import sizes
from streamlearn.service.requests import ChooseRequest
from streamlearn.service.state import appending
from streamlearn.service.state.appending import AppendRequest, IdempotencyKey
from streamlearn.service.state.context import Context
from streamlearn.service.state.stream import ResidentStream, StreamDefinition
from streamlearn.service.state.view import View, statistics_at
from streamlearn.sources.inputs import ReadRequest, Values
from streamlearn.sources.options import Options
from streamlearn.store.segments import Blobs

LOGGED_EXPLORATION = 0.02  # This share of logged decisions is uniform, so that any other policy can be judged later.


class Draft(NamedTuple):
    """This is an answer that must not be given until its events are in the stream."""

    chosen: Chosen
    stream: ResidentStream
    events: list[dict[str, Any]]

    def plain_request(self, key: IdempotencyKey | None = None) -> AppendRequest | None:
        """Return the request that appends the events as rows, unless they need the full parser."""
        rows = self.stream.definition.plain_reader.read(self.events)
        return rows and AppendRequest(rows, key=key)

    def request(self, key: IdempotencyKey | None = None) -> AppendRequest:
        return self.plain_request(key) or _parsed_request(self.stream.definition, self.events, key)


def choose(context: Context, name: str, request: ChooseRequest) -> Chosen:
    """Choose, and with `log` return only once the decisions are durable."""
    if not request.log:
        with statistics_at(context, name, request, request.values) as view:
            return _chosen(view, _choices(view, request, request.values, 0))
    with statistics_at(context, name, request, {}) as view:
        made = draft(context, view, request)
    appending.append(context, made.stream, [made.request()])
    appending.merge_now_and_then(made.stream)
    return made.chosen


def draft(context: Context, view: View, request: ChooseRequest) -> Draft:
    """Make the choices that are to be logged, and their events."""
    stream = context.stream(view.model.stream_id)
    writer = stream.definition.decision_events(view.model)
    shared = writer.context(request.values)
    point = writer.point(shared)
    drawn = _choices(view, request, point, LOGGED_EXPLORATION)
    events = writer.events(shared, drawn.eligible, [(choice.key, choice.propensity) for choice in drawn.choices])
    named = zip(drawn.choices, events, strict=True)
    choices = [choice.model_copy(update={"decision": event[writer.unit]}) for choice, event in named]
    return Draft(_chosen(view, drawn._replace(choices=choices)), stream, events)


class _Drawn(NamedTuple):
    seed: int
    choices: list[Choice]
    eligible: list[str]  # These are listed only for a log.


def _choices(view: View, request: ChooseRequest, point: Mapping[str, Any], usual_exploration: float) -> _Drawn:
    statistics, seed = view.statistics, choosing.checked_seed(request.seed)
    among = choosing.listed(cast(Any, request.among))
    sizes.reserve_for_keys(statistics, point, sizes.ENTRY_BYTES, request.top)
    if among is not None:
        sizes.reserve_for_named_keys(statistics, len(among))
    eligible = choosing.eligible_keys(statistics, point, among) if request.log else []
    sizes.reserve(sizes.FIGURE_BYTES * len(eligible) * request.top, "name fewer keys with --among")
    explore = usual_exploration if request.explore is None else request.explore
    options: dict[str, Any] = {"among": among, "top": request.top, "minimize": request.minimize, "explore": explore}
    options["propensity"] = "compiled" if request.log else "plain"
    return _Drawn(seed, choosing.choose(statistics, point, view.query, seed, **options), eligible)


def _chosen(view: View, drawn: _Drawn) -> Chosen:
    return Chosen(**view.heading(entry_notes(drawn.choices, "choice")), seed=drawn.seed, choices=drawn.choices)


def _parsed_request(
    definition: StreamDefinition, events: list[dict[str, Any]], key: IdempotencyKey | None
) -> AppendRequest:
    types, validator = definition.types, definition.validator(Values.name)
    parts = Values(events).parts(ReadRequest(Options(), lambda: types, Event()))
    batches = [validator.admit(part.parse(types), types) for part in parts]
    for reject in (reject for batch in batches for reject in batch.rejects):
        raise QueryError(f"Nothing was logged, since the stream would reject the decision: {reject.reason}.")
    return AppendRequest(None, [(batch, Blobs.of(batch.events)) for batch in batches], key=key)
