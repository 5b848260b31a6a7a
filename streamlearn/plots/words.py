"""The words with which a chart names a model's fields, keys and levels."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping

from streamlearn.model.spec import Spec
from streamlearn.plots.chart import Axis

_MAX_CHARACTERS = 44
_JOINERS = "\u200c\u200d"  # These are invisible, but part of the spelling of Persian words and of emoji.


def shorten(text: str, limit: int = _MAX_CHARACTERS) -> str:
    r"""Put a user's text on one line, spell out its control characters, and drop its middle if it is long.

    >>> shorten("a" * 1000 + "z", 10), shorten("one\ntwo")
    ('aaaaaa…aaz', 'one\\ntwo')
    """
    text = "".join(c if c.isprintable() or c in _JOINERS else ascii(c)[1:-1] for c in text)
    tail = limit // 3
    return text if len(text) <= limit else f"{text[: limit - tail - 1]}…{text[-tail:]}"


def distinct_labels(texts: Iterable[str]) -> list[str]:
    """Shorten the texts, and number those that would then look alike.

    >>> [label[-9:] for label in distinct_labels(["a" * 50 + middle + "z" * 50 for middle in "bc"])]
    ['zzzzzzzzz', 'zzzzz (2)']
    """
    seen: Counter[str] = Counter()
    labels = []
    for label in map(shorten, texts):
        seen[label] += 1
        labels.append(label if seen[label] == 1 else f"{label} ({seen[label]})")
    return labels


def natural_order(text: str) -> list[str | tuple[int, str]]:
    """Return a sort key that takes each run of digits as a number.

    >>> sorted(["hour 10", "hour 9"], key=natural_order)
    ['hour 9', 'hour 10']
    """
    return [(len(part), part) if place % 2 else part for place, part in enumerate(re.split("([0-9]+)", text))]


def assignments(values: Mapping[str, object]) -> str:
    """Write values as FIELD=VALUE pairs.

    >>> assignments({"shop": "a", "x": 2})
    'shop=a, x=2'
    """
    return ", ".join(f"{shorten(name)}={shorten(str(value))}" for name, value in values.items())


def percent(level: float) -> str:
    return f"{100 * level:.10g}%"


def outcomes(spec: Spec) -> str:
    return shorten(", ".join(map(str, spec.parsed.outcomes)))


def term(name: str) -> str:
    return "intercept" if name == "1" else shorten(name)


def quantity_axis(spec: Spec, term: str = "") -> Axis:
    """Return the axis of what a model estimates. For a model of several outcomes, `term` names one of them."""
    if len(spec.parsed.outcomes) > 1:
        return Axis(label=f"mean of {shorten(term)}")
    family, outcome = spec.likelihood, outcomes(spec)
    per = spec.trials or spec.exposure
    if spec.parsed.outcome not in family.fields:
        return Axis(label="share of events", scale="percent")
    if "probability" in family.prediction_type.model_fields:
        return Axis(label=f"{outcome} / {shorten(per)}" if per else f"probability of {outcome}", scale="percent")
    if family.discrete or per:
        return Axis(label=f"{outcome} per {shorten(per or 'event')}")
    return Axis(label=family.quantity.format(outcome))
