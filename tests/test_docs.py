"""The README's commands and the pages' examples run, and give what they show."""

import doctest
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from streamlearn.cli.main import cli
from streamlearn.limits import Settings
from tests.program import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
ENVIRONMENT = os.environ | {
    "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
    "PYTHONPATH": str(ROOT),
}


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def shell(command, folder):
    done = subprocess.run(command, shell=True, cwd=folder, env=ENVIRONMENT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "pycon")], ids=lambda page: page.name)
def test_python_examples(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    examples = doctest.DocTestParser().get_doctest("\n".join(blocks(page, "pycon")), {}, page.name, str(page), 0)
    result = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE).run(examples)
    assert result.attempted > 0 == result.failed


def test_the_readmes_commands(tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    steps = re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", "".join(blocks(ROOT / "README.md", "console")), re.MULTILINE)
    assert steps
    for command, shown in steps:
        output = shell(command, tmp_path)
        assert not shown or output == shown


def test_the_demo(tmp_path):
    assert shell(f"sh {ROOT}/examples/demo.sh", tmp_path).count(" yes\n") == 2


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_every_page_command_and_setting_is_listed():
    readme, commands, limits = (
        (ROOT / name).read_text() for name in ("README.md", "docs/commands.md", "docs/limits.md")
    )
    assert [page for page in PAGES[1:] if f"({page.relative_to(ROOT)})" not in readme] == []
    assert [name for name in cli.commands if f"`{name}" not in commands] == []
    assert [name for name in Settings.model_fields if f"STREAMLEARN_{name.upper()}" not in limits] == []
