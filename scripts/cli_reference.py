"""Write docs/cli.md from the commands' own --help. `make docs` runs this."""

from pathlib import Path

import click

from streamlearn.cli.main import cli

PAGE = Path(__file__).parents[1] / "docs" / "cli.md"

_START = """\
# Command-line reference

`make docs` writes this page from `--help`. [Commands](commands.md) is the overview, and [results](results.md) describes
the columns of `--csv`.

## Completion

With one of these lines in the shell's start-up file, Tab completes commands, options, files, and the names of models
and streams.

```sh
eval "$(_STREAMLEARN_COMPLETE=bash_source streamlearn)"    # ~/.bashrc, for bash 4.4 or later
eval "$(_STREAMLEARN_COMPLETE=zsh_source streamlearn)"     # ~/.zshrc
_STREAMLEARN_COMPLETE=fish_source streamlearn | source     # ~/.config/fish/config.fish
```

The names come from the database that the line names with `--db`, or else from the default one. Completion only reads.
Where the database is missing or out of reach, it offers no names and says nothing.
"""


def reference() -> str:
    top = click.Context(cli, info_name="streamlearn", terminal_width=110, **cli.context_settings)
    commands = [click.Context(command, top, name) for name, command in sorted(cli.commands.items())]
    sections = (f"## {each.info_name}\n\n```text\n{each.get_help()}\n```\n" for each in [top, *commands])
    return "\n".join([_START, *sections])


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8")
