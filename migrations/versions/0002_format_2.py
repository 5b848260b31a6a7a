"""Bring format 1 to format 2."""

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    """Add the tables and columns of format 2."""
