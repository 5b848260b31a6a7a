"""Shell completion. It follows from each parameter's name, so a new command needs nothing of its own."""

import os
from collections.abc import Callable
from typing import TYPE_CHECKING

import click
from click.shell_completion import BashComplete, CompletionItem, add_completion_class

if TYPE_CHECKING:
    from streamlearn.store.names import Kind

Completer = Callable[[click.Context, str], list[CompletionItem]]

_BREAKS = "=:@"  # Bash cuts words at these too.


def attach(command: click.Command) -> None:
    """Give each parameter of a command the completer that suits its name, if there is one."""
    for parameter in command.params:
        if completer := _completer(command, parameter):
            parameter.shell_complete = completer  # type: ignore[assignment, method-assign]


def _completer(command: click.Command, parameter: click.Parameter) -> Completer | None:
    if isinstance(parameter, click.Option) and parameter.is_flag:
        return None
    if any(word in (parameter.metavar or parameter.name or "").upper() for word in ("FILE", "PATH")):
        return _files
    if parameter.name == "stream":
        return _streams
    if parameter.name in ("name", "names") and command.name != "create":
        return _models
    return None


def _files(context: click.Context, start: str) -> list[CompletionItem]:
    return [CompletionItem(start, type="file")]


def _streams(context: click.Context, start: str) -> list[CompletionItem]:
    return _stored_names(context, "streams", start)


def _models(context: click.Context, start: str) -> list[CompletionItem]:
    """Complete a model's name, except after `drop --stream`, where NAME is a stream."""
    return _stored_names(context, "streams" if context.params.get("stream") else "models", start)


def _stored_names(context: click.Context, kind: "Kind", start: str) -> list[CompletionItem]:
    from streamlearn.store.names import names

    given = context.find_root().params.get("db")
    location = os.path.expandvars(given) if given else os.getenv("STREAMLEARN_DB") or "streamlearn.db"
    try:
        return [CompletionItem(name) for name in names(location, kind) if name.startswith(start)]
    except Exception:  # A message would land in the middle of the user's line, and the command itself will give it.
        return []


@add_completion_class
class _Bash(BashComplete):
    """Completion for Bash, which hands over `--db=shop.db` or a URL in pieces that click would take for words."""

    def get_completion_args(self) -> tuple[list[str], str]:
        pieces, start = super().get_completion_args()
        if _is_break(start):
            pieces, start = [*pieces, start], ""
        words: list[str] = []
        after_break = False
        for piece in pieces:
            if words and (after_break or piece.startswith(tuple(_BREAKS))):
                words[-1] += piece
            else:
                words.append(piece)
            after_break = _is_break(piece)
        if after_break:  # The word being completed is the value of an option, or of a FIELD=.
            words[-1] = words[-1].removesuffix("=")
        return words, start


def _is_break(piece: str) -> bool:
    return bool(piece) and not piece.strip(_BREAKS)
