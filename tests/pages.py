"""Following a page of the manual, as its reader would."""

import doctest
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

from click.testing import CliRunner

from streamlearn.cli.main import cli
from tests.program import ROOT

_FLAGS = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
_NOTE = re.compile(r"^Note: .*\n", re.MULTILINE)


def blocks(page, languages):
    """The language and text of each fenced block in one of these languages, which are parted by `|`."""
    return re.findall(rf"^```({languages})\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def shell(command, folder=None):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    return subprocess.run(
        command, shell=True, cwd=folder, env=os.environ | {"PATH": path}, capture_output=True, text=True, timeout=600
    )


def follow(page):
    """Run its `pycon` and `console` blocks in turn, in the current folder."""
    Path("examples").symlink_to(ROOT / "examples")
    names = {}
    for language, text in blocks(page, "pycon|console"):
        if language == "pycon":
            examples = doctest.DocTestParser().get_doctest(text, names, page.name, str(page), 0)
            result = doctest.DocTestRunner(optionflags=_FLAGS).run(examples, clear_globs=False)
            assert result.attempted > 0 == result.failed
            names = examples.globs
        else:
            assert text.startswith("$ ")
            for command, shown in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", text, re.MULTILINE):
                _check(command, shown)


def _check(command, shown):
    """A page may leave out the notes, or all the output. Only one that shows a rejection may have exit status 3."""
    status, output, notes = _run(command)
    assert status == (3 if re.search("Note: (Rejected|Would reject)", shown) else 0), f"{command}\n{notes}"
    assert [note for note in _NOTE.findall(shown) if note not in notes] == [], f"{command}\n{notes}"
    assert not shown or doctest.OutputChecker().check_output(_NOTE.sub("", shown), output, _FLAGS), output


def _run(command):
    """A plain command of ours runs in this process, which is a hundred times as quick as a new one."""
    program, *words = shlex.split(command, comments=True)
    if program == "streamlearn" and not {"|", "<", ">", ">>", "&&"} & {*words}:
        result = CliRunner().invoke(cli, words, catch_exceptions=False)
        return result.exit_code, result.stdout, result.stderr
    done = shell(command)
    return done.returncode, done.stdout, done.stderr
