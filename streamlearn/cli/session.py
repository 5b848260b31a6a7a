"""The running of a command: its database, its progress bar, its signals, and the output of its result or error."""

import logging
import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from threading import Event
from typing import TYPE_CHECKING, Any

import click

from streamlearn.cli import completion
from streamlearn.errors import StreamlearnError
from streamlearn.readable import printable

if TYPE_CHECKING:
    from rich.progress import Progress

    from streamlearn.service.database import Database
    from streamlearn.tabular import Result

_QUIET_SECONDS = 0.7  # Work that ends sooner shows no bar.


class Session:
    """The database and the progress bar of one run of a command. Leaving `resources` closes both."""

    def __init__(self, location: str | None) -> None:
        self._location = location
        self._opened = time.monotonic()
        self._bar: Progress | None = None
        self._db: Database | None = None
        self.resources = ExitStack()

    def open(self, create: bool = False, progress: bool = True) -> "Database":
        """Open the database or the daemon that --db names, until the command ends."""
        from streamlearn import client

        report = self._show_progress if progress and sys.stderr.isatty() else None
        db = self.resources.enter_context(client.open(self._location, create=create, progress=report))
        self.resources.callback(self.end_progress)
        logging.basicConfig(format="Note: %(message)s")
        self._opened = time.monotonic()
        self._db = db
        return db

    @cached_property
    def families(self) -> dict[str, str]:
        """Name the family of each model. It only decides how numbers are written, so a failure is no error."""
        with suppress(StreamlearnError):
            return {model.model: model.spec.family for model in self._db.models().models} if self._db else {}
        return {}

    def _show_progress(self, task: str, share: float | None) -> None:
        if self._bar is None and time.monotonic() - self._opened > _QUIET_SECONDS:
            from rich.console import Console
            from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

            columns = (
                TextColumn("{task.description}", markup=False),
                BarColumn(),
                TaskProgressColumn(),
                TimeElapsedColumn(),
            )
            self._bar = Progress(*columns, console=Console(stderr=True), transient=True, refresh_per_second=5)
            self._bar.add_task(printable(task), total=None)
            self._bar.start()
        if self._bar:
            total = None if share is None else 1.000001  # A bar that has once been full stops its clock.
            self._bar.update(self._bar.task_ids[0], description=printable(task), completed=share, total=total)

    def end_progress(self) -> None:
        if self._bar:
            self._bar.stop()
            self._bar = None


class Command(click.Command):
    """A command whose function returns a result. Results and errors take their form here, and nowhere else."""

    def __init__(self, *args: Any, has_csv: bool = True, **options: Any) -> None:
        super().__init__(*args, **options)
        self.params.append(click.Option(["--json", "as_json"], is_flag=True, help="Print JSON, at full precision."))
        if has_csv:
            self.params.append(click.Option(["--csv", "as_csv"], is_flag=True, help="Print CSV, at full precision."))
        completion.attach(self)

    def invoke(self, ctx: click.Context) -> None:
        as_json, as_csv = ctx.params.pop("as_json"), ctx.params.pop("as_csv", False)
        if as_json and as_csv:
            raise click.UsageError("Give --json or --csv, not both.")
        try:
            with ctx.obj.resources:
                result = super().invoke(ctx)
                if result is None:
                    return
                output = _output(ctx.obj, result, as_json, as_csv)
        except StreamlearnError as error:
            raise click.ClickException(printable(str(error))) from None
        except MemoryError:
            raise click.ClickException("There is not enough memory; all that was committed is safe.") from None
        try:
            click.echo(output)
        except BrokenPipeError:
            pass  # The reader, such as head, has seen enough.
        except OSError as error:
            raise click.ClickException(
                f"The work is done, but its result cannot be written: {error.strerror}."
            ) from None
        if not as_json:
            for note in result.notes:
                click.echo(f"Note: {printable(note)}", err=True)
        ctx.exit(result.exit_status)


def command(function: Callable[..., "Result"]) -> click.Command:
    """Make a command of a function that takes the Session and its options, and returns a result."""
    return click.command(cls=Command)(click.pass_obj(function))


def _output(session: Session, result: "Result", as_json: bool, as_csv: bool) -> str | bytes:
    if as_json:
        return result.model_dump_json(exclude_unset=True)
    from streamlearn.cli import present

    if as_csv:
        return present.as_csv(result, terminal=sys.stdout.isatty())
    return present.as_text(result, lambda model: session.families.get(model))


@contextmanager
def stop_on_signals() -> Iterator[Event]:
    """Yield an event that the first SIGINT or SIGTERM sets. A second signal acts as usual."""
    stop = Event()
    before = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}

    def restore() -> None:
        for number, handler in before.items():
            signal.signal(number, handler)

    def handle(*_: object) -> None:
        stop.set()
        restore()

    for number in before:
        signal.signal(number, handle)
    try:
        yield stop
    finally:
        restore()
