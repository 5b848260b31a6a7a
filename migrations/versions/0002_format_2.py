"""Bring format 1 to format 2."""

import json
import secrets
from collections import Counter

import polars as pl
import sqlalchemy as sa
from alembic import op

from streamlearn.store import ids
from streamlearn.store.checksum import checksum

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    _chain_streams()
    _checksum_models()
    _respell_ids()
    _extend_cursors()
    _shorten_replies()
    op.add_column("snapshots", sa.Column("chain", sa.BigInteger))
    op.add_column("topics", sa.Column("group_id", sa.Text, nullable=False, server_default=""))
    op.add_column("rejects", sa.Column("reading", sa.Text))
    op.create_table(
        "reject_readings",
        sa.Column("stream_id", sa.Integer, sa.ForeignKey("streams.id", ondelete="CASCADE"), primary_key=True),
        sa.Column("hash", sa.Text, primary_key=True),
        sa.Column("reading", sa.JSON, nullable=False),
    )
    op.create_table(
        "currencies",
        sa.Column("stream_id", sa.Integer, sa.ForeignKey("streams.id", ondelete="CASCADE"), primary_key=True),
        sa.Column("field", sa.Text, primary_key=True),
        sa.Column("code", sa.Text, nullable=False),
    )
    op.create_table(
        "row_samples",
        sa.Column("stream_id", sa.Integer, sa.ForeignKey("streams.id", ondelete="CASCADE"), primary_key=True),
        sa.Column("stop", sa.BigInteger, primary_key=True),
        sa.Column("start", sa.BigInteger, nullable=False),
        sa.Column("sample", sa.Text, nullable=False),
    )


def _chain_streams() -> None:
    """A field's type no longer outlives its models. In format 1, a commit's arrival stands in for its chain hash."""
    connection = op.get_bind()
    last_id = None
    if connection.dialect.name == "sqlite":  # It makes the table anew, and would forget the ids of dropped streams.
        last_id = connection.scalar(sa.text("SELECT seq FROM sqlite_sequence WHERE name = 'streams'"))
    with op.batch_alter_table("streams", table_kwargs={"sqlite_autoincrement": True}) as streams:
        streams.drop_column("fields")
        streams.add_column(sa.Column("chain", sa.BigInteger, nullable=False, server_default="0"))
        streams.add_column(sa.Column("version", sa.BigInteger, nullable=False, server_default="0"))
        streams.add_column(sa.Column("backfills", sa.BigInteger, nullable=False, server_default="0"))
        streams.add_column(sa.Column("conflicts", sa.BigInteger, nullable=False, server_default="0"))
        streams.add_column(sa.Column("secret", sa.LargeBinary, nullable=False, server_default=""))
    for stream_id in connection.scalars(sa.text("SELECT id FROM streams")).all():
        change = sa.text("UPDATE streams SET secret = :secret WHERE id = :id")
        connection.execute(change, {"id": stream_id, "secret": secrets.token_bytes(16)})
    if last_id:
        op.execute("DELETE FROM sqlite_sequence WHERE name = 'streams'")
        op.execute(f"INSERT INTO sqlite_sequence VALUES ('streams', {int(last_id)})")
    op.execute(
        """
        UPDATE streams SET
            chain = (SELECT coalesce(max(last_arrival), 0) FROM segments s WHERE s.stream_id = streams.id),
            backfills = (SELECT count(*) FROM segments s WHERE s.stream_id = streams.id AND s.kind = 'backfill')
        """
    )


def _extend_cursors() -> None:
    op.add_column("cursors", sa.Column("sample", sa.Text, nullable=False, server_default=""))
    op.add_column("cursors", sa.Column("copied", sa.Boolean, nullable=False, server_default=sa.false()))
    op.add_column("cursors", sa.Column("stopped", sa.Text))
    op.add_column("cursors", sa.Column("open_start", sa.BigInteger))
    op.add_column("cursors", sa.Column("open_entries", sa.JSON, nullable=False, server_default="{}"))
    op.create_index("cursors_by_size", "cursors", ["stream_id", "size"])


def _checksum_models() -> None:
    connection = op.get_bind()
    op.add_column("models", sa.Column("checksum", sa.Text, nullable=False, server_default=""))
    for model_id, stream_id, spec in connection.execute(sa.text("SELECT id, stream_id, spec FROM models")).all():
        change = sa.text("UPDATE models SET checksum = :checksum WHERE id = :id")
        connection.execute(change, {"id": model_id, "checksum": checksum((stream_id, spec))})


def _shorten_replies() -> None:
    """The reply to a request with events now holds the position, the counts and the first rejects alone."""
    connection = op.get_bind()
    change = sa.text("UPDATE replies SET reply = :reply WHERE stream_id = :stream AND key = :key")
    for stream_id, key, text in connection.execute(
        sa.text("SELECT stream_id, key, reply FROM replies WHERE stream_id > 0")
    ).all():
        reply = json.loads(text)
        counts, shown = reply.get("tally", reply), reply.get("rejects", [])
        rejected = counts["rejected"]
        if isinstance(rejected, int):
            rejected = Counter(shown[min(number, len(shown) - 1)]["reason"] for number in range(rejected))
        facts = [reply["position"], counts["accepted"], counts["duplicates"], rejected, shown]
        connection.execute(change, {"stream": stream_id, "key": key, "reply": json.dumps(facts)})


def _respell_ids() -> None:
    """Ids get their canonical spelling. Where both `7` and `7.0` were taken, one of them keeps the id."""
    connection = op.get_bind()
    page = sa.text(
        "SELECT stream_id, id, position FROM event_ids WHERE (stream_id, id) > (:stream, :id) "
        "ORDER BY stream_id, id LIMIT 50000"
    )
    after = {"stream": 0, "id": ""}
    while rows := connection.execute(page, after).all():
        pairs = zip(rows, ids.of_stored(pl.Series([row.id for row in rows])), strict=True)
        spelt = ({"stream": row.stream_id, "old": row.id, "new": new, "position": row.position} for row, new in pairs)
        if changed := [row for row in spelt if row["new"] != row["old"]]:
            connection.execute(sa.text("DELETE FROM event_ids WHERE stream_id = :stream AND id = :old"), changed)
            add = sa.text("INSERT INTO event_ids VALUES (:stream, :new, :position) ON CONFLICT DO NOTHING")
            connection.execute(add, changed)
        after = {"stream": rows[-1].stream_id, "id": rows[-1].id}
