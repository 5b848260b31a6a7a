"""The pages' examples and the programs in examples/ run, and give what they show."""

import re

import pytest

from streamlearn.cli.main import cli
from streamlearn.limits import Settings
from tests.pages import blocks, follow, shell
from tests.program import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
NEW_FAMILY = ROOT / "docs" / "families.md"


def output_of(command, folder):
    done = shell(command, folder)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, "pycon|console") and page != NEW_FAMILY], ids=lambda page: page.name
)
def test_a_pages_examples(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    follow(page)


def mirror(source, target, but):
    target.mkdir(exist_ok=True)
    for entry in source.iterdir():
        if entry.name not in (but, "__pycache__") and not entry.name.startswith("."):
            (target / entry.name).symlink_to(entry)


def test_a_new_family_needs_only_what_its_page_shows(tmp_path, monkeypatch):
    """It is added to a mirror of the checkout, in which the laws of every family then run, and tests/new_family.py."""
    families = tmp_path / "streamlearn" / "families"
    mirror(ROOT, tmp_path, but="streamlearn")
    mirror(ROOT / "streamlearn", families.parent, but="families")
    mirror(ROOT / "streamlearn" / "families", families, but="__init__.py")

    (_, module), (_, change) = blocks(NEW_FAMILY, "python|diff")
    importing, registering = re.findall(r"^\+(.*\n)", change, re.MULTILINE)
    registry = (ROOT / "streamlearn" / "families" / "__init__.py").read_text()
    with (families / "exponential.py").open("x") as file:
        file.write(module)
    (families / "__init__.py").write_text(importing + registry.replace("}\n", registering + "}\n"))

    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    files = ["tests/new_family.py", "tests/families/test_contract.py", "tests/analysis/test_evaluate.py"]
    options = "-v --tb=short --basetemp=temp -k 'exponential and not postgresql'"
    report = output_of(f"python -m pytest {options} {' '.join(files)}", tmp_path)
    assert [file for file in files if not re.search(rf"{file}::.* PASSED", report)] == []


def test_the_demo(tmp_path):
    assert output_of(f"sh '{ROOT}/examples/demo.sh'", tmp_path).count(" yes\n") == 2


def test_the_curve_example_closes_in_on_the_truth(tmp_path):
    report = output_of(f"python '{ROOT}/examples/curve.py'", tmp_path)
    first, *_, last = ((float(low), float(high)) for low, high in re.findall(r"\((.*) to (.*)\)", report))
    assert first[0] < last[0] < 1 < last[1] < first[1]
    assert (tmp_path / "curve.png").read_bytes().startswith(b"\x89PNG")


def test_the_bandit_example_serves_every_reader(tmp_path):
    report = output_of(f"python '{ROOT}/examples/bandit.py' 100", tmp_path)
    assert "from each of 100 readers" in report


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)


def test_every_page_example_command_and_setting_is_listed():
    readme, commands, limits = (
        (ROOT / name).read_text() for name in ("README.md", "docs/commands.md", "docs/limits.md")
    )
    files = [*PAGES[1:], *(ROOT / "examples").glob("*.*")]
    assert [file for file in files if str(file.relative_to(ROOT)) not in readme] == []
    assert [name for name in cli.commands if f"`{name}`" not in commands] == []
    assert [name for name in Settings.model_fields if f"STREAMLEARN_{name.upper()}" not in limits] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_modules_that_a_page_names_exist(page):
    modules = set(re.findall(r"`(\w+/[\w/]*\.py)`", page.read_text())) - {"streamlearn/families/exponential.py"}
    assert [name for name in modules if not (ROOT / name).exists() and not (ROOT / "streamlearn" / name).exists()] == []
