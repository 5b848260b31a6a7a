"""Write docs/cli.md from the commands' own --help. `make docs` runs this."""

from pathlib import Path

import click

from streamlearn.cli.main import cli

PAGE = Path(__file__).parents[1] / "docs" / "cli.md"

_START = """\
# Command-line reference

`make docs` writes this page from `--help`. [Commands](commands.md) has what they share: output, windows of time, and
completion in the shell.
"""


def reference() -> str:
    top = click.Context(cli, info_name="streamlearn", terminal_width=110, **cli.context_settings)
    commands = [click.Context(command, top, name) for name, command in sorted(cli.commands.items())]
    sections = (f"## {each.info_name}\n\n```text\n{each.get_help()}\n```\n" for each in [top, *commands])
    return "\n".join([_START, *sections])


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8")
