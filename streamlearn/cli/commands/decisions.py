"""The commands that turn posteriors into decisions."""

from typing import TYPE_CHECKING, Any

import click

from streamlearn.cli.options import (
    minimize_option,
    parse_pairs,
    query_options,
    query_options_after_name,
    verdict_options,
)
from streamlearn.cli.session import Session, command

if TYPE_CHECKING:
    from streamlearn.tabular import Result


@command
@query_options
@minimize_option
@click.option(
    "--against", metavar="FIELD=VALUE", multiple=True, callback=parse_pairs, help="Add each key's lift over this one."
)
@click.option("--within", metavar="FIELD", multiple=True, help="Compare apart for each value of this key field.")
@verdict_options
def compare(session: Session, name: str, values: dict[str, str], against: dict[str, str], **options: Any) -> "Result":
    """Say which key is best, and whether that is decided.

    The verdict stays valid however often you look. A regression is compared at the given inputs, and at the means of
    the others. --against may also name a level of one of its C() terms.

    p_best is the probability that a key is truly the best. expected_loss is what choosing it gives up on average,
    should another be better. lift is how far it lies above the control, as a share of the control.

    \b
    Example:
      streamlearn compare cats --against version=gate_30
    """
    return session.open().compare(name, values, against=against or None, **options)


@command
@click.argument("stream")
@query_options_after_name
@click.option(
    "--against", metavar="FIELD=VALUE", multiple=True, required=True, callback=parse_pairs, help="The control."
)
@click.option("--minimize", metavar="MODEL", multiple=True, help="Lower outcomes are better in this model. Repeatable.")
@verdict_options
def report(session: Session, stream: str, values: dict[str, str], **options: Any) -> "Result":
    """Show every metric of an experiment, with its lift and verdict.

    It compares each model of STREAM that has the control's field, all at one position.

    \b
    Example:
      streamlearn report site --against variant=a --minimize latency
    """
    return session.open().report(stream, values, **options)


@command
@query_options
@minimize_option
@click.option("--seed", type=click.IntRange(0), help="Makes the draw reproducible.")
@click.option(
    "--among", metavar="A,B,…", multiple=True, help="The eligible keys: values, or one key's FIELD=VALUE pairs."
)
@click.option("--top", type=click.IntRange(1), default=1, metavar="K", help="Draw K different keys.")
@click.option("--log", is_flag=True, help="Append each choice to the stream, with an id for its reward to carry.")
@click.option(
    "--explore", type=float, metavar="SHARE", help="Choose uniformly so often: by default 0.02 with --log, or else 0."
)
def choose(session: Session, name: str, values: dict[str, str], among: tuple[str, ...], **options: Any) -> "Result":
    """Pick a key by Thompson sampling, and show its propensity.

    \b
    Example:
      streamlearn choose cats --among gate_30,gate_40,gate_50 --seed 7
      streamlearn choose ads age=31 device=ios --among a,b,c --log
    """
    keys = [key for word in among for key in _parse_keys(word)]
    return session.open().choose(name, values, among=keys or None, **options)


def _parse_keys(word: str) -> list[str] | list[dict[str, str]]:
    """Parse one value of --among. A field that comes again begins the next key.

    >>> _parse_keys("a,b"), _parse_keys("arm=a,b"), _parse_keys("arm=a,size=2")
    (['a', 'b'], [{'arm': 'a'}, {'arm': 'b'}], [{'arm': 'a', 'size': '2'}])
    """
    if "=" not in word.partition(",")[0]:
        return word.split(",")
    keys: list[dict[str, str]] = [{}]
    field = ""
    for part in word.split(","):
        if "=" in part:
            field, value = part.split("=", 1)
        else:
            value = part
        if field in keys[-1]:
            keys.append({})
        keys[-1][field] = value
    return keys


@command
@query_options
@click.option(
    "--next", type=click.IntRange(1), metavar="M", help="Score the M events after --at with the posterior there."
)
@click.option(
    "--policy",
    type=click.Choice(["best", "thompson", "uniform"]),
    help="Estimate what this way of choosing would have earned on the logged decisions.",
)
@click.option(
    "--propensity", metavar="FIELD", help="The probability with which each key was chosen.  [default: propensity]"
)
@minimize_option
@click.option(
    "--output", metavar="FILE", type=click.Path(), help="Write each event's scores as .csv, .jsonl or .parquet."
)
def evaluate(session: Session, name: str, values: dict[str, str], **options: Any) -> "Result":
    """Score each event with a posterior that has not seen it.

    \b
    Example:
      streamlearn evaluate power
      streamlearn evaluate power --at 5000 --next 500
      streamlearn evaluate power --output scores.csv
      streamlearn evaluate ads --policy best
    """
    return session.open().evaluate(name, values, **options)


@command
@query_options
def changes(session: Session, name: str, values: dict[str, str], **options: Any) -> "Result":
    """Find where each key's rate or mean has changed.

    It gives the first position after each change with an interval, the position at which the change could first be
    noticed, and the means before and after. In a model with features, it finds where the errors of prediction grew.

    \b
    Example:
      streamlearn changes errors
      streamlearn changes errors host=web1 --since 30d
    """
    return session.open().changes(name, values, **options)


@command
@query_options
def select(session: Session, name: str, values: dict[str, str], **options: Any) -> "Result":
    """Rank the polynomial orders up to the model's own by evidence.

    \b
    Example:
      streamlearn select curve
    """
    return session.open().select(name, values, **options)
