"""The commands that take events out of a log, or make it smaller."""

from typing import TYPE_CHECKING, Any

import click

from streamlearn.cli.options import split_pair
from streamlearn.cli.session import Session, command

if TYPE_CHECKING:
    from streamlearn.service.results import Erased, Expired
    from streamlearn.tabular import Result

_yes_option = click.option("--yes", "-y", is_flag=True, help="Do not ask.")
_dry_run_option = click.option("--dry-run", is_flag=True, help="Say what would go, and change nothing.")


def _parse_values(context: click.Context, parameter: click.Parameter, words: tuple[str, ...]) -> dict[str, list[str]]:
    values: dict[str, list[str]] = {}
    for name, value in map(split_pair, words):
        values.setdefault(name, []).append(value)
    return values


@command
@click.argument("stream")
@click.argument("values", metavar="FIELD=VALUE...", nargs=-1, required=True, callback=_parse_values)
@_yes_option
@_dry_run_option
def erase(session: Session, stream: str, values: dict[str, list[str]], yes: bool, dry_run: bool) -> "Result":
    """Remove the matching events for good, as if they had never come.

    Repeat a field to erase several of its values in one pass. With several fields, an event must match each of them.
    An event that starts a unit takes the unit's other events with it. Positions stay.

    \b
    Example:
      streamlearn erase site email=ann@example.com
      streamlearn erase site user_id=17 user_id=204 --yes
    """
    db = session.open()
    if not (yes or dry_run):
        _confirm(session, db.erase(stream, values, dry_run=True))
    return db.erase(stream, values, dry_run=dry_run)


@command
@click.argument("stream")
@click.option("--before", metavar="TIME", help="Expire the entries that arrived before this time.")
@click.option("--keep", metavar="90d", help="Expire those that arrived longer ago than this.")
@click.option("--at", type=int, metavar="POSITION", help="Expire those up to this position.")
@_yes_option
@_dry_run_option
def expire(session: Session, stream: str, yes: bool, dry_run: bool, **place: Any) -> "Result":
    """Replace the old part of a log with a checkpoint of its models.

    The models answer as before. What is gone for good are the events: no query can go back before the checkpoint, and
    a model that is created later cannot learn from them.

    \b
    Example:
      streamlearn expire site --keep 90d
      streamlearn expire site --before 2027-01-01 --yes
    """
    db = session.open()
    if not (yes or dry_run):
        planned = db.expire(stream, **place, dry_run=True)
        _confirm(session, planned)
        place = {"at": planned.checkpoint} if planned.expired else place  # No more goes than was agreed to.
    return db.expire(stream, **place, dry_run=dry_run)


def _confirm(session: Session, planned: "Erased | Expired") -> None:
    """Show what a dry run found, and ask whether to go on, unless it found nothing."""
    from streamlearn.cli.present import as_text

    session.end_progress()
    if not planned.is_empty:
        click.confirm(f"{as_text(planned)} This cannot be undone. Go on?", abort=True, err=True)


@command
@click.argument("stream", required=False)
def compact(session: Session, stream: str | None) -> "Result":
    """Compress the logs, and give free space back to the disk.

    No answer changes. A running daemon does this by itself.

    \b
    Example:
      streamlearn compact
    """
    return session.open().compact(stream)
