"""Every metric of an experiment against one control, at one position."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from streamlearn.analysis.compare import Compared
from streamlearn.analysis.rules import parse_margin, parse_split
from streamlearn.errors import BackfilledError, QueryError, SpecError, suggestion
from streamlearn.families.contract import Interval
from streamlearn.model.spec import Spec
from streamlearn.service.asking import decisions
from streamlearn.service.requests import CompareRequest, ReportRequest
from streamlearn.service.state.context import Context
from streamlearn.service.state.view import locate
from streamlearn.tabular import Result, Tabular


class Metric(Tabular, frozen=True):
    """One key of one model, against its control. `winner` is a value of the control's field.

    A model that cannot be compared has one row, with no key and no figures, whose `verdict` says why.
    """

    model: str
    key: dict[str, str]
    minimize: bool
    n: int | None
    control_n: int | None
    value: float | None
    control_value: float | None
    lift: float | None
    lift_interval: Interval
    difference: float | None
    difference_interval: Interval
    beats_control: bool | None
    decided: bool
    winner: str | None
    verdict: str


class Report(Result, frozen=True):
    stream: str
    position: int
    against: dict[str, str]
    metrics: list[Metric]


def report(context: Context, stream: str, request: ReportRequest, too_large: Collection[str] = ()) -> Report:
    """Compare every model that has the control's field, but for those named as `too_large`."""
    if not isinstance(request.against, Mapping) or len(request.against) != 1:
        raise QueryError("A report needs one control, as in --against variant=a.")
    ((field, control),) = request.against.items()
    specs = {name: model.spec for name, model in sorted(context.stream_named(stream).definition.named.items())}
    with_field = _models_with(field, specs, stream)
    names = [name for name in with_field if name not in too_large]
    minimized = request.minimize
    for name in minimized:
        if name not in names:
            hint = suggestion(str(name), names) or f"; they are {', '.join(names)}"
            raise QueryError(f"--minimize {name} is not one of the models in this report{hint}.")
    _, position = locate(context, names[0], request)
    shared = CompareRequest(
        inputs=request.inputs,
        against=dict(request.against),
        margin=request.margin,
        split=parse_split(request.split),
        **replace(request, at=position).options(),
    )
    parse_margin(request.margin)

    metrics: list[Metric] = []
    noted: dict[str, list[str]] = defaultdict(list)  # The models that each note is about
    errors: list[Exception] = []
    for name in names:
        within = [other for other in specs[name].by if other != field and other not in request.values]
        try:
            compared = decisions.compare(context, name, replace(shared, minimize=name in minimized, within=within))
        except (QueryError, SpecError, BackfilledError) as error:
            errors.append(error)
            metrics.append(_not_compared(name, name in minimized, str(error)))
        else:
            metrics += _metrics(compared, field, within)
            for note in compared.notes:
                noted[note].append(name)
    if len(errors) == len(names):  # The fault then lies in the question, such as a misspelt control.
        raise max(errors, key=lambda error: sum(str(error) == str(other) for other in errors))
    notes = [f"{', '.join(models)}: {note}" for note, models in noted.items()]
    if others := [name for name in specs if name not in with_field]:
        notes.append(f"Left out, since {field} is not among their keys: {', '.join(others)}.")
    if others := [name for name in with_field if name in too_large]:
        notes.append(f"Left out, since they have too many keys: {', '.join(others)}.")
    return Report(stream=stream, position=position, against={field: str(control)}, metrics=metrics, notes=notes)


def _models_with(field: str, specs: Mapping[str, Spec], stream: str) -> list[str]:
    """Name the models that have this field as a key, or as a C() term."""
    fields = {name: [*spec.by, *spec.parsed.factors] for name, spec in specs.items()}
    names = [name for name in specs if field in fields[name]]
    if not names:
        hint = suggestion(str(field), {each for known in fields.values() for each in known})
        raise QueryError(f"No model of {stream!r} has the key field {field!r}{hint or '; define one with --by'}.")
    return names


def _metrics(compared: Compared, field: str, within: list[str]) -> list[Metric]:
    """Give a row for each key that is not a control."""

    def group(key: Mapping[str, str]) -> tuple[str, ...]:
        return tuple(key[name] for name in within)

    verdicts = {group(verdict.group): verdict for verdict in compared.verdicts}
    controls = {group(entry.key): entry for entry in compared.keys if entry.control}
    metrics = []
    for entry in compared.keys:
        if entry.control:
            continue
        verdict, control = verdicts[group(entry.key)], controls.get(group(entry.key))
        figures = {"key", "n", "lift", "lift_interval", "difference", "difference_interval", "beats_control"}
        metrics.append(
            Metric(
                model=compared.model,
                minimize=compared.minimize,
                value=entry.mean,
                control_n=None if control is None else control.n,
                control_value=None if control is None else control.mean,
                decided=verdict.decided,
                winner=None if verdict.winner is None else verdict.winner[field],
                verdict=verdict.text,
                **entry.model_dump(include=figures),
            )
        )
    return metrics


def _not_compared(name: str, minimize: bool, reason: str) -> Metric:
    unknown: dict[str, Any] = dict.fromkeys(Metric.model_fields)
    unknown |= {"lift_interval": (None, None), "difference_interval": (None, None)}
    known = {"model": name, "key": {}, "minimize": minimize, "decided": False, "verdict": reason}
    return Metric.model_validate(unknown | known)
