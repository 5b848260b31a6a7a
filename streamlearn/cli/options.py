"""The options that several commands share, and the parsers of their values."""

import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from streamlearn.readable import from_percentage

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


def _combine(*decorators: Decorator) -> Decorator:
    """Make one decorator that acts as these would, written one above the other."""

    def apply(function: Callable[..., Any]) -> Callable[..., Any]:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return apply


def parse_pairs(context: click.Context, parameter: click.Parameter, words: tuple[str, ...]) -> dict[str, str]:
    """Parse words of the form FIELD=VALUE."""
    found: dict[str, str] = {}
    for name, value in map(split_pair, words):
        if name in found:
            raise click.BadParameter(f"{name!r} is given twice.")
        found[name] = value
    return found


def split_pair(word: str) -> tuple[str, str]:
    name, equals, value = word.partition("=")
    if not equals:
        raise click.BadParameter(f"{word!r} has no '='; name its field too, as in FIELD={word}.")
    return name, value


def parse_seconds(context: click.Context, parameter: click.Parameter, text: str | None) -> float | None:
    """Parse a duration or a number of seconds."""
    if text is None or context.resilient_parsing:
        return None
    from streamlearn.families.spans import parse_span

    span = parse_span(text.lower())
    if span is None or not span.size:
        raise click.BadParameter(f"{text!r} is not a duration above 0, such as 30s, 5m or 1h.")
    return min(span.size, threading.TIMEOUT_MAX)


def level(text: str | float) -> float:
    """Parse a level, such as 0.9 or 90%. click shows this function's name as the option's type."""
    try:
        return float(from_percentage(text))
    except ValueError:
        raise click.BadParameter(f"{text!r} is not a probability, such as 0.9 or 90%.") from None


query_options_after_name = _combine(
    click.argument("values", metavar="[FIELD=VALUE]...", nargs=-1, callback=parse_pairs),
    click.option("--at", type=int, metavar="POSITION", help="Answer as of this many events; 0 is the prior."),
    click.option(
        "--since", metavar="TIME", help="Only events from this time on; 30d counts back from the window's end."
    ),
    click.option("--until", metavar="TIME", help="Only events before this time."),
    click.option("--prior", help="Answer under this prior instead of the model's own."),
    click.option("--level", type=level, default=0.95, show_default=True, help="The probability that intervals hold."),
)
query_options = _combine(click.argument("name"), query_options_after_name)
reading_options = _combine(
    click.option(
        "--format", metavar="FORMAT", help="jsonl, json, csv, tsv, parquet or arrow, if the name does not tell."
    ),
    click.option("--encoding", help="The text's encoding, if it is not UTF-8."),
    click.option("--missing", metavar="TEXT", multiple=True, help="Another spelling of a missing value. Repeatable."),
    click.option("--separator", metavar="CHAR", help="What parts the cells of a row, if the file does not tell."),
    click.option("--decimal", metavar=".|,", help="The decimal mark, if the file does not tell."),
    click.option(
        "--time-format",
        metavar="FORMAT",
        help="day-first, month-first, seconds, milliseconds, days, years, spreadsheet, or as in %d.%m.%Y.",
    ),
    click.option("--timezone", metavar="ZONE", help="The zone of times that name none.  [default: UTC]"),
)
minimize_option = click.option("--minimize", is_flag=True, help="Lower outcomes are better.")
verdict_options = _combine(
    click.option("--margin", metavar="LIFT", help="Also decide once no key can be this much better, such as 1%."),
    click.option("--split", metavar="A=50,B=50|equal", help="Decide nothing if the traffic is not split like this."),
)
dask_option = click.option(
    "--dask", metavar="local|ADDRESS", help="Run the parts on new processes here, or on this scheduler's workers."
)
kafka_config_option = click.option(
    "--kafka-config",
    type=Path,
    metavar="FILE",
    help="librdkafka properties, as for TLS and SASL.  [default: $STREAMLEARN_KAFKA_CONFIG]",
)
