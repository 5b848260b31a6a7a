"""The choice of a kind of chart, and the computation of a whole chart of that kind.

The kinds that suit a model follow from what its family offers, and never from which family it is.
"""

from collections.abc import Callable

import numpy as np

from streamlearn.errors import QueryError, suggestion
from streamlearn.model import answers
from streamlearn.plots import words
from streamlearn.plots.chart import COLOURS, KINDS, Band, Chart, Kind, Panel
from streamlearn.plots.checks import calibration, evidence
from streamlearn.plots.context import ChartBody, ChartContext
from streamlearn.plots.curve import curve
from streamlearn.plots.density import density, ellipse
from streamlearn.plots.history import history
from streamlearn.plots.intervals import coefficients, intervals
from streamlearn.readable import counted

_FEW_INPUTS = 4
_MAX_NOTE_CHARACTERS = 500

_BODIES: dict[Kind, Callable[[ChartContext], ChartBody]] = {
    "density": density,
    "intervals": intervals,
    "curve": curve,
    "coefficients": coefficients,
    "ellipse": ellipse,
    "history": history,
    "calibration": calibration,
    "evidence": evidence,
}


def chart(context: ChartContext, model: str, kind: str | None, scope: list[str]) -> Chart:
    """Compute a chart of this kind, or of the default kind. `scope` has the query's options, for the subtitle."""
    answers.check_names(context.values, [*context.spec.by, *context.input_fields], "key field or input")
    if context.top is not None and context.top < 1:
        raise QueryError(f"--top must be at least 1, not {context.top}.")
    kinds = _suitable_kinds(context)
    if kind is not None and kind not in kinds:
        raise QueryError(_why_unsuitable(context, str(kind), kinds))
    chosen = kinds[0] if kind is None else kinds[kinds.index(kind)]
    given = [name for name in context.values if name not in context.spec.by]
    if given and chosen in ("coefficients", "calibration", "evidence"):
        context.notes.append(f"This kind of chart does not depend on {words.shorten(', '.join(given))}.")
    elif given and chosen == "history" and context.free_inputs:
        missing = words.shorten(", ".join(context.free_inputs))
        context.notes.append(f"Give {missing} too, for the history of a prediction.")
    with np.errstate(all="ignore"):
        body = _BODIES[chosen](context)
    panels = body.panels if any(map(_shows_something, body.panels)) else []
    events = int(context.event_counts.sum())
    if panels and not events:
        context.notes.append("There are no events to learn from, so this is the prior.")
    elif not panels and not context.notes:
        context.notes.append("The events so far are too few for a picture of this kind.")
    facts = [
        model,
        words.assignments(context.values),
        counted(events, "unit" if context.spec.unit else "event"),
        *scope,
    ]
    return Chart(
        model=model,
        position=context.position,
        kind=chosen,
        kinds=kinds,
        title=body.title,
        subtitle=" · ".join(fact for fact in facts if fact),
        notes=[words.shorten(note, _MAX_NOTE_CHARACTERS) for note in dict.fromkeys(context.notes)],
        columns=body.columns if panels else 1,
        panels=panels,
    )


def _suitable_kinds(context: ChartContext) -> list[Kind]:
    """List the kinds that suit the model, with the default first."""
    formula, posterior_fields = context.spec.parsed, context.family.posterior_type.model_fields
    suits: dict[Kind, bool] = {
        "curve": bool(context.free_numeric_inputs),
        "ellipse": len(formula.outcomes) > 1 and {"covariance", "scale", "df"} <= posterior_fields.keys(),
        "density": context.has_beliefs,
        "intervals": not context.free_inputs,
        "coefficients": formula.terms is not None and "terms" in posterior_fields,
    }
    kinds = [kind for kind in suits if suits[kind]]
    if _is_crowded(context, kinds[0]) and len(kinds) > 1:
        kinds[0], kinds[1] = kinds[1], kinds[0]
    kinds += ["history", "calibration"]
    if formula.order > 0 and "log_evidence" in posterior_fields:
        kinds.append("evidence")
    return kinds


def _is_crowded(context: ChartContext, kind: Kind) -> bool:
    """Tell whether a chart of this kind would show too many inputs or keys to be a good default."""
    if kind == "curve":
        return len(context.free_inputs) > _FEW_INPUTS
    if kind == "density":
        return min(len(context.matching_keys), context.top or np.inf) > len(COLOURS)
    return False


def _why_unsuitable(context: ChartContext, kind: str, kinds: list[Kind]) -> str:
    choices = f"choose from {', '.join(kinds)}"
    if kind not in KINDS:
        return f"There is no kind of chart {kind!r:.60}{suggestion(kind, KINDS)}; {choices}."
    if kind in ("density", "intervals") and context.free_inputs:
        return f"The {kind} chart of this model needs a value for {', '.join(context.free_inputs)}; or {choices}."
    if kind == "curve" and context.family.predictors:
        return f"A curve needs a number among the inputs that is given no value; leave one out, or {choices}."
    return f"The {kind} chart does not suit the {context.spec.family} model of {context.spec.formula!r}; {choices}."


def _shows_something(panel: Panel) -> bool:
    """Tell whether a panel has any known point besides those of its reference lines."""
    return any(
        None not in point
        for mark in panel.marks
        if mark.role != "reference"
        for point in zip(mark.x, mark.high if isinstance(mark, Band) else mark.y, strict=True)
    )
