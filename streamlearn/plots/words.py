"""The words with which a chart names a model's fields, keys and levels."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

from streamlearn.model.spec import Spec
from streamlearn.plots.chart import Axis
from streamlearn.readable import shared_start, truncate

_MAX_CHARACTERS = 44
_ALIKE_CHARACTERS = 20  # Texts that agree in so many characters could hardly be told apart by their starts.
_WORD = 9  # About so many characters stay at each end of a start that texts share.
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
    """Shorten the texts so that each keeps the place where it parts from those that start as it does.

    Those that would still look alike are numbered.

    >>> distinct_labels([f"https://example.com/campaigns/spring/{page}/index.html?from=newsletter" for page in "ab"])
    ['https://…a/index.html?from=newsletter', 'https://…b/index.html?from=newsletter']
    >>> distinct_labels([f"You will never guess what a teacher {did} with her whole class" for did in ("did", "ate")])
    ['You will …did with her whole class', 'You will …ate with her whole class']
    >>> distinct_labels(f"https://example.com/{page}/index.html?from=our-weekly-letter" for page in ("hats", "caps"))
    ['https://…hats…', 'https://…caps…']
    """
    texts = list(texts)
    alike: dict[str, set[str]] = defaultdict(set)
    for text in texts:
        alike[text[:_ALIKE_CHARACTERS]].add(text)
    short = {text: label for group in alike.values() for text, label in _shorten_alike(sorted(group)).items()}
    seen: Counter[str] = Counter()
    labels = []
    for label in map(short.__getitem__, texts):
        seen[label] += 1
        labels.append(label if seen[label] == 1 else f"{label} ({seen[label]})")
    return labels


def _shorten_alike(texts: list[str]) -> dict[str, str]:
    """Shorten texts that start alike, by dropping all but the first words of that start, and then a shared end."""
    if len(texts) < 2 or max(map(len, texts)) <= _MAX_CHARACTERS:
        return {text: shorten(text) for text in texts}
    shared = shared_start(texts)
    first_words = re.match(rf".{{0,{_WORD}}}[\W_]|.{{{_WORD}}}", shared, re.DOTALL)
    last_word = re.search(rf"[^\W_]{{0,{_WORD}}}\Z", shared)
    assert first_words and last_word
    start = shorten(first_words[0]) + "…"
    rests, room = [text[last_word.start() :] for text in texts], _MAX_CHARACTERS - len(start)
    shared_end = re.search(r"[\W_].+", shared_start([rest[::-1] for rest in rests])[::-1], re.DOTALL)
    if shared_end and max(map(len, rests)) > room:
        rests = [rest.removesuffix(shared_end[0]) + "…" for rest in rests]
    if len({rest[: room - 1] for rest in rests}) == len(rests):
        rests = [truncate(rest, room - 1) for rest in rests]
    return {text: start + shorten(rest, room) for text, rest in zip(texts, rests, strict=True)}


def long_labels(texts: Iterable[str]) -> dict[str, str]:
    """Give a label to each text that is too long to show as it is."""
    texts = sorted(set(texts))
    labels = zip(texts, distinct_labels(texts), strict=True)
    return {text: label for text, label in labels if len(text) > _MAX_CHARACTERS}


def natural_order(text: str) -> list[str | tuple[int, str]]:
    """Return a sort key that takes each run of digits as a number.

    >>> sorted(["hour 10", "hour 9"], key=natural_order)
    ['hour 9', 'hour 10']
    """
    return [(len(part), part) if place % 2 else part for place, part in enumerate(re.split("([0-9]+)", text))]


def term_order(terms: list[str]) -> list[int]:
    """Return the places of the terms in the formula's order, with each factor's levels sorted as a reader would.

    >>> term_order(["x", "C(hour)[10]", "C(hour)[9]", "a"])
    [0, 2, 1, 3]
    """
    stems = [re.sub(r"\)\[.*\]", ")", term, flags=re.DOTALL) for term in terms]
    ranks = {stem: rank for rank, stem in enumerate(dict.fromkeys(stems))}
    return sorted(range(len(terms)), key=lambda place: (ranks[stems[place]], natural_order(terms[place])))


def assignments(values: Mapping[str, object], short: bool = True) -> str:
    """Write values as FIELD=VALUE pairs. Unless they are to be `short`, the values stay whole.

    >>> assignments({"shop": "a", "x": 2})
    'shop=a, x=2'
    """
    return ", ".join(f"{shorten(name)}={shorten(str(value)) if short else value}" for name, value in values.items())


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
