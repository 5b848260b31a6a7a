"""What several commands have in common."""

import threading
from collections.abc import Callable
from typing import Any

import click

from streamlearn.cli.door import Command

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


def command(function: Callable[..., Any]) -> click.Command:
    """A command from a function of the Door and its options, which returns a result."""
    return click.command(cls=Command)(click.pass_obj(function))


def _all(*decorators: Decorator) -> Decorator:
    def apply(function: Callable[..., Any]) -> Callable[..., Any]:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return apply


def pairs(context: click.Context, parameter: click.Parameter, words: tuple[str, ...]) -> dict[str, str]:
    found: dict[str, str] = {}
    for word in words:
        name, equals, value = word.partition("=")
        if not equals or name in found:
            raise click.BadParameter(f"{name!r} is given twice." if equals else f"{word!r} has no '='.")
        found[name] = value
    return found


def seconds(context: click.Context, parameter: click.Parameter, text: str | None) -> float | None:
    """A duration, or a number of seconds."""
    if text is None or context.resilient_parsing:
        return None
    from streamlearn.families.spans import parse_span

    span = parse_span(text.lower())
    if span is None or not span.size:
        raise click.BadParameter(f"{text!r} is not a duration above 0, such as 30s, 5m or 1h.")
    return min(span.size, threading.TIMEOUT_MAX)


query_options = _all(
    click.argument("name"),
    click.argument("values", metavar="[FIELD=VALUE]...", nargs=-1, callback=pairs),
    click.option("--at", type=int, metavar="POSITION", help="Answer as of this many events; 0 is the prior."),
    click.option(
        "--since", metavar="TIME", help="Only events from this time on; 30d counts back from the window's end."
    ),
    click.option("--until", metavar="TIME", help="Only events before this time."),
    click.option("--prior", help="Answer under this prior instead of the model's own."),
    click.option("--level", type=float, default=0.95, show_default=True, help="The probability that intervals hold."),
)
reading_options = _all(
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
