"""Which kinds of chart suit a model. That follows from what its family offers, never from which family it is."""

from collections.abc import Callable

import numpy as np

from streamlearn.errors import QueryError, suggestion
from streamlearn.model import answers
from streamlearn.plots import words
from streamlearn.plots.chart import COLOURS, KINDS, Band, Chart, Kind, Panel
from streamlearn.plots.checks import calibration, evidence
from streamlearn.plots.curve import curve
from streamlearn.plots.density import density
from streamlearn.plots.domain import axes_of
from streamlearn.plots.ellipse import ellipse
from streamlearn.plots.estimates import has_beliefs, has_terms
from streamlearn.plots.history import history
from streamlearn.plots.intervals import coefficients, intervals
from streamlearn.plots.scene import Drawing, Scene, inputs_of

_FEW_INPUTS = 4
_LONGEST_NOTE = 500

_DRAW: dict[Kind, Callable[[Scene], Drawing]] = {
    "density": density,
    "intervals": intervals,
    "curve": curve,
    "coefficients": coefficients,
    "ellipse": ellipse,
    "history": history,
    "calibration": calibration,
    "evidence": evidence,
}


def suitable(scene: Scene) -> list[Kind]:
    """The default comes first."""
    formula, fields = scene.spec.parsed, scene.family.posterior_type.model_fields
    defaults: dict[Kind, bool] = {
        "curve": bool(axes_of(scene)),
        "ellipse": len(formula.outcomes) > 1 and {"covariance", "scale", "df"} <= fields.keys(),
        "density": has_beliefs(scene),
        "intervals": not scene.free,
        "coefficients": formula.terms is not None and has_terms(scene),
    }
    kinds = [kind for kind, suits in defaults.items() if suits]
    crowded = len(scene.free) > _FEW_INPUTS if kinds[0] == "curve" else kinds[0] == "density" and _many_keys(scene)
    if crowded and len(kinds) > 1:
        kinds[:2] = kinds[1], kinds[0]
    others: dict[Kind, bool] = {"history": True, "calibration": True, "evidence": formula.order > 0}
    return kinds + [kind for kind, suits in others.items() if suits]


def _many_keys(scene: Scene) -> bool:
    return min(len(scene.matching[0]), scene.top or np.inf) > len(COLOURS)


def chart(scene: Scene, model: str, kind: str | None, scope: list[str]) -> Chart:
    """`scope` holds the query's options, in words."""
    answers.check_names(scene.values, [*scene.spec.by, *inputs_of(scene.spec)], "key field or input")
    if scene.top is not None and scene.top < 1:
        raise QueryError(f"--top must be at least 1, not {scene.top}.")
    kinds = suitable(scene)
    chosen = next((each for each in kinds if kind in (None, each)), None)
    if chosen is None:
        raise QueryError(_refusal(scene, str(kind), kinds))
    given = [name for name in scene.values if name not in scene.spec.by]
    if given and chosen in ("coefficients", "calibration", "evidence"):
        scene.notes.append(f"This kind of chart does not depend on {words.short(', '.join(given))}.")
    elif given and chosen == "history" and scene.free:
        scene.notes.append(f"Give {words.short(', '.join(scene.free))} too, for the history of a prediction.")
    with np.errstate(all="ignore"):
        drawing = _DRAW[chosen](scene)
    panels = drawing.panels if any(map(_shows_something, drawing.panels)) else []
    events = int(scene.matching[1].sum())
    if panels and not events:
        scene.notes.append("There are no events to learn from, so this is the prior.")
    elif not panels and not scene.notes:
        scene.notes.append("The events so far are too few for a picture of this kind.")
    facts = [model, words.spelt(scene.values), f"{events:,} event{'s' * (events != 1)}", *scope]
    return Chart(
        model=model,
        position=scene.position,
        kind=chosen,
        kinds=kinds,
        title=drawing.title,
        subtitle=" · ".join(filter(None, facts)),
        notes=[words.short(note, _LONGEST_NOTE) for note in dict.fromkeys(scene.notes)],
        columns=drawing.columns if panels else 1,
        panels=panels,
    )


def _refusal(scene: Scene, kind: str, kinds: list[Kind]) -> str:
    choices = f"choose from {', '.join(kinds)}"
    if kind not in KINDS:
        return f"There is no kind of chart {kind!r:.60}{suggestion(kind, KINDS)}; {choices}."
    if kind in ("density", "intervals") and scene.free:
        return f"The {kind} chart of this model needs a value for {', '.join(scene.free)}; or {choices}."
    if kind == "curve" and scene.family.predictors:
        return f"A curve needs a number among the inputs that is given no value; leave one out, or {choices}."
    return f"The {kind} chart does not suit the {scene.spec.family} model of {scene.spec.formula!r}; {choices}."


def _shows_something(panel: Panel) -> bool:
    return any(
        None not in point
        for mark in panel.marks
        if mark.role != "reference"
        for point in zip(mark.x, mark.high if isinstance(mark, Band) else mark.y, strict=True)
    )
