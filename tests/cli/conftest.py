import pytest
from click.testing import CliRunner

from streamlearn.cli.main import cli as commands


@pytest.fixture
def call(location, tmp_path, monkeypatch):
    """A command in this process, which is a hundred times as quick as a new one."""
    monkeypatch.chdir(tmp_path)

    def run(*words, status=0, **options):
        result = CliRunner().invoke(commands, ["--db", location, *map(str, words)], catch_exceptions=False, **options)
        assert result.exit_code == status, result.output
        return result

    return run
