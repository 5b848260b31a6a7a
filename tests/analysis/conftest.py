import pytest

import streamlearn


@pytest.fixture
def db(tmp_path):
    """Decisions do not depend on the kind of database, so one will do."""
    with streamlearn.open(tmp_path / "decisions.db") as opened:
        yield opened
