"""The commands that define models, and rename or remove models and streams."""

from contextlib import suppress
from itertools import zip_longest
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from streamlearn.cli.session import Command, Session, command
from streamlearn.errors import NotFoundError

if TYPE_CHECKING:
    from streamlearn.tabular import Result


class _CommandWithFamilies(Command):
    """A command whose help lists the families. They take long to import, so only its own help does that."""

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        from streamlearn.families import FAMILIES

        rows: list[tuple[str, ...]] = [("FAMILY", "FORMULA", "PRIOR (default first)")]
        for name, family in FAMILIES.items():
            rows += zip_longest([name], *(text.splitlines() for text in family.usage), fillvalue="")
        with formatter.section("Families"):
            formatter.write_text("\b\n" + "\n".join("{:12} {:31} {}".format(*row).rstrip() for row in rows))
        super().format_options(ctx, formatter)


def _as_lets(context: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> dict[str, str] | None:
    lets: dict[str, str] = {}
    for text in texts:
        name, equals, expression = (part.strip() for part in text.partition("="))
        if not (name and equals) or expression.startswith("=") or name[-1] in "<>!":
            raise click.BadParameter(f"{text!r} needs a name and '=' first, as in \"big=price > 100\".")
        if name in lets:
            raise click.BadParameter(f"{name} is defined twice.")
        lets[name] = expression
    return lets or None


_replace_option = click.option(
    "--replace", is_flag=True, help="Swap this in for a model of the same name, once it has caught up."
)


@click.command(cls=_CommandWithFamilies)
@click.pass_obj
@click.argument("name")
@click.argument("family")
@click.argument("formula")
@click.option("--by", metavar="FIELD", multiple=True, help="Keep a posterior for each value of FIELD. Repeatable.")
@click.option("--prior", help="The prior, if not the family's default.")
@click.option("--stream", help="The stream to learn from.  [default: NAME, or the model's present one]")
@click.option("--weight", metavar="FIELD", help="Count each event as this many copies.")
@click.option("--trials", metavar="FIELD", help="For beta: the outcome counts successes out of this many.")
@click.option("--exposure", metavar="FIELD", help="The time or size over which each count or amount was taken.")
@click.option("--time", metavar="FIELD", help="When each event happened, for windows and half-lives.")
@click.option("--half-life", metavar="7d|1000", help="Forget: a duration, which needs --time, or a number of events.")
@click.option("--where", metavar="EXPR", help="Read only the events that match, as in \"country == 'DE'\".")
@click.option(
    "--let", metavar="NAME=EXPR", multiple=True, callback=_as_lets, help="Derive a field from others. Repeatable."
)
@click.option("--unit", metavar="FIELD", help="Make one observation of each value of FIELD, such as a user.")
@click.option("--start", metavar="EXPR", help="The events that can start a unit.  [default: those with a key]")
@click.option(
    "--horizon",
    metavar="7d",
    help="How long after its start a unit's events count. Without --time, only choose --log starts units.",
)
@click.option(
    "--id", metavar="FIELD", help="Give the stream ids: repeats are dropped, and events without one rejected."
)
@_replace_option
def create(session: Session, /, replace: bool, **definition: Any) -> "Result":
    """Define a model. It learns from all that its stream already holds.

    \b
    Example:
      streamlearn create curve regression "t ~ poly(x, 9)" --prior alpha=0.005,beta=11.1
      streamlearn create paid beta bought --by variant --unit user_id --let "bought=any(event == 'purchase')"
    """
    from streamlearn.model.formula_advice import has_dot
    from streamlearn.service.define import Definition

    if has_dot(definition["formula"]):  # If the stream exists, its refusal names the fields.
        with suppress(NotFoundError):
            return session.open().create(replace=replace, **definition)
    Definition.of(**definition)  # A mistake should not leave an empty database behind.
    return session.open(create=True).create(replace=replace, **definition)


@command
@click.argument("file", type=Path)
@_replace_option
def apply(session: Session, file: Path, replace: bool) -> "Result":
    """Define all the models of a TOML file, or none.

    \b
    Each has a table, with the arguments and options of create:
      [models.cats]
      family = "beta"
      formula = "retained"
      by = ["version"]

    \b
    Example:
      streamlearn apply models.toml
    """
    from streamlearn.service.define import read_definitions

    read_definitions(file)  # A mistake should not leave an empty database behind.
    return session.open(create=True).apply(file, replace=replace)


@command
@click.argument("name", metavar="OLD")
@click.argument("new")
@click.option("--stream", is_flag=True, help="OLD is a stream.")
def rename(session: Session, name: str, new: str, stream: bool) -> "Result":
    """Rename a model or a stream. Its state stays, and nothing is learned again.

    \b
    Example:
      streamlearn rename cats retention
      streamlearn rename cats players --stream
    """
    return session.open().rename(name, new, stream=stream)


@command
@click.argument("name")
@click.option("--stream", is_flag=True, help="NAME is a stream: remove it, its events and its models, for good.")
@click.option("--yes", "-y", is_flag=True, help="Do not ask.")
def drop(session: Session, name: str, stream: bool, yes: bool) -> "Result":
    """Remove a model. Its stream's log stays.

    \b
    Example:
      streamlearn drop cats
    """
    db = session.open()
    if stream and not yes:
        events = db.status(name).streams[0].position
        session.end_progress()
        click.confirm(
            f"Remove the stream {name!r}, its {events:,} events and its models, for good?", abort=True, err=True
        )
    return db.drop(name, stream=stream)
