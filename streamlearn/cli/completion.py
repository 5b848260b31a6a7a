"""What the shell offers at Tab. It follows from each parameter's name, so a new command needs nothing of its own."""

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
    for parameter in command.params:
        if completer := _completer(command, parameter):
            parameter.shell_complete = completer  # type: ignore[assignment, method-assign]


def _completer(command: click.Command, parameter: click.Parameter) -> Completer | None:
    if isinstance(parameter, click.Option) and parameter.is_flag:
        return None
    if any(word in (parameter.metavar or parameter.name or "").upper() for word in ("FILE", "PATH")):
        return lambda context, start: [CompletionItem(start, type="file")]
    if parameter.name == "stream":
        return lambda context, start: _stored(context, "streams", start)
    if parameter.name in ("name", "names") and command.name != "create":  # With `drop --stream`, NAME is a stream.
        return lambda context, start: _stored(context, "streams" if context.params.get("stream") else "models", start)
    return None


def _stored(context: click.Context, kind: "Kind", start: str) -> list[CompletionItem]:
    from streamlearn.store.names import names

    given = context.find_root().params.get("db")
    location = os.path.expandvars(given) if given else os.getenv("STREAMLEARN_DB") or "streamlearn.db"
    try:
        return [CompletionItem(name) for name in names(location, kind) if name.startswith(start)]
    except Exception:  # A message would land in the middle of the user's line, and the command itself will give it.
        return []


@add_completion_class
class _Bash(BashComplete):
    """Bash hands over `--db=shop.db` or a URL in pieces, which click would take for words of their own."""

    def get_completion_args(self) -> tuple[list[str], str]:
        pieces, start = super().get_completion_args()
        words: list[str] = []
        glue = False
        for piece in [*pieces, start] if _is_break(start) else pieces:
            if words and (glue or piece.startswith(tuple(_BREAKS))):
                words[-1] += piece
            else:
                words.append(piece)
            glue = _is_break(piece)
        if glue:  # The word being completed is the value of an option, or of a FIELD=.
            words[-1] = words[-1].removesuffix("=")
        return words, "" if _is_break(start) else start


def _is_break(piece: str) -> bool:
    return bool(piece) and not piece.strip(_BREAKS)
