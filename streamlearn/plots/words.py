"""How a chart speaks of a model's fields, keys and levels."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping

from streamlearn.model.spec import Spec
from streamlearn.plots.chart import Axis

_LONGEST = 44
_JOINERS = "\u200c\u200d"  # Invisible, but part of the spelling of Persian words and of emoji


def short(text: str, longest: int = _LONGEST) -> str:
    r"""A user's text on one line, without its middle if it is long. Control characters are spelt out.

    >>> short("a" * 1000 + "z", 10), short("one\ntwo")
    ('aaaaaa…aaz', 'one\\ntwo')
    """
    text = "".join(c if c.isprintable() or c in _JOINERS else ascii(c)[1:-1] for c in text)
    tail = longest // 3
    return text if len(text) <= longest else f"{text[: longest - tail - 1]}…{text[-tail:]}"


def distinct(texts: Iterable[str]) -> list[str]:
    """Shortened, with a number on those that would then look alike.

    >>> [label[-9:] for label in distinct(["a" * 50 + middle + "z" * 50 for middle in "bc"])]
    ['zzzzzzzzz', 'zzzzz (2)']
    """
    seen, labels = Counter[str](), []
    for label in map(short, texts):
        seen[label] += 1
        labels.append(label if seen[label] == 1 else f"{label} ({seen[label]})")
    return labels


def natural(text: str) -> list[str | tuple[int, str]]:
    """A sort key that takes a run of digits as a number.

    >>> sorted(["hour 10", "hour 9"], key=natural)
    ['hour 9', 'hour 10']
    """
    return [(len(part), part) if place % 2 else part for place, part in enumerate(re.split("([0-9]+)", text))]


def spelt(values: Mapping[str, object]) -> str:
    return ", ".join(f"{short(name)}={short(str(value))}" for name, value in values.items())


def percent(level: float) -> str:
    return f"{100 * level:.10g}%"


def outcomes(spec: Spec) -> str:
    return short(", ".join(map(str, spec.parsed.outcomes)))


def term(name: str) -> str:
    return "intercept" if name == "1" else short(name)


def quantity(spec: Spec) -> Axis:
    """The axis of what a model of one outcome estimates."""
    family, outcome, per = spec.likelihood, outcomes(spec), spec.trials or spec.exposure
    if spec.parsed.outcome not in family.fields:
        return Axis(label="share of events", scale="percent")
    if "probability" in family.prediction_type.model_fields:
        return Axis(label=f"{outcome} / {short(per)}" if per else f"probability of {outcome}", scale="percent")
    if family.discrete:
        return Axis(label=f"{outcome} per {short(per or 'event')}")
    return Axis(label=family.quantity.format(outcome))
