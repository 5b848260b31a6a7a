"""Bring format 1 to format 2."""

import json
import secrets
from collections import Counter

import sqlalchemy as sa
from alembic import context, op

from streamlearn.store import migration
from streamlearn.store.checksum import checksum
from streamlearn.store.replies import stored_key

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    _chain_streams()
    _checksum_models()
    _hash_ids()
    _count_rejects()
    _extend_cursors()
    _shorten_replies()
    _hash_idempotency_keys()
    _add_retention()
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
        "logged_changes",
        sa.Column("model_id", sa.Integer, sa.ForeignKey("models.id", ondelete="CASCADE"), primary_key=True),
        sa.Column("key_hash", sa.Text, primary_key=True),
        sa.Column("noticed_at", sa.BigInteger, nullable=False),
        sa.Column("logged", sa.Double, nullable=False),
    )
    op.create_table(
        "currencies",
        sa.Column("stream_id", sa.Integer, sa.ForeignKey("streams.id", ondelete="CASCADE"), primary_key=True),
        sa.Column("field", sa.Text, primary_key=True),
        sa.Column("code", sa.Text, nullable=False),
    )
    op.create_table(
        "sources",
        sa.Column("stream_id", sa.Integer, sa.ForeignKey("streams.id", ondelete="CASCADE"), primary_key=True),
        sa.Column("kind", sa.Text, primary_key=True),
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("activity", sa.JSON, nullable=False),
    )
    op.create_table(
        "row_samples",
        sa.Column("stream_id", sa.Integer, sa.ForeignKey("streams.id", ondelete="CASCADE"), primary_key=True),
        sa.Column("stop", sa.BigInteger, primary_key=True),
        sa.Column("start", sa.BigInteger, nullable=False),
        sa.Column("sample", sa.Text, nullable=False),
    )


def _add_retention() -> None:
    op.create_table(
        "checkpoints",
        sa.Column("stream_id", sa.Integer, sa.ForeignKey("streams.id", ondelete="CASCADE"), primary_key=True),
        sa.Column("spec_hash", sa.Text, primary_key=True),
        sa.Column("part", sa.Integer, primary_key=True),
        sa.Column("checksum", sa.Text, nullable=False),
        sa.Column("data", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "erasures",
        sa.Column("stream_id", sa.Integer, sa.ForeignKey("streams.id", ondelete="CASCADE"), primary_key=True),
        sa.Column("number", sa.Integer, primary_key=True),
        sa.Column("position", sa.BigInteger, nullable=False),
        sa.Column("arrival", sa.BigInteger, nullable=False),
        sa.Column("events", sa.BigInteger, nullable=False),
        sa.Column("finished", sa.Boolean, nullable=False),
        sa.Column("checksum", sa.Text, nullable=False),
        sa.Column("targets", sa.LargeBinary, nullable=False),
    )


def _hash_idempotency_keys() -> None:
    connection = op.get_bind()
    keys = connection.execute(sa.text("SELECT stream_id, key FROM replies")).all()
    if changed := [{"stream": stream_id, "old": key, "new": stored_key(key)} for stream_id, key in keys]:
        connection.execute(sa.text("UPDATE replies SET key = :new WHERE stream_id = :stream AND key = :old"), changed)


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


def _count_rejects() -> None:
    op.create_table(
        "reject_counts",
        sa.Column("stream_id", sa.Integer, sa.ForeignKey("streams.id", ondelete="CASCADE"), primary_key=True),
        *(sa.Column(name, sa.BigInteger, nullable=False) for name in ("kept", "peak", "size", "dropped")),
    )
    op.execute(
        "INSERT INTO reject_counts "
        "SELECT stream_id, count(*), count(*), sum(length(record)), 0 FROM rejects GROUP BY stream_id"
    )


def _hash_ids() -> None:
    """Ids are now kept as keyed hashes of their canonical spelling."""
    connection = op.get_bind()
    op.rename_table("event_ids", "text_ids")
    op.create_table(
        "event_ids",
        sa.Column("stream_id", sa.Integer, primary_key=True),
        sa.Column("hash", sa.LargeBinary, primary_key=True),
        sa.Column("position", sa.BigInteger, nullable=False),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "id_runs",
        sa.Column("id", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("stream_id", sa.Integer, sa.ForeignKey("streams.id", ondelete="CASCADE"), nullable=False),
        *(
            sa.Column(name, sa.BigInteger, nullable=False)
            for name in ("node", "entries", "width", "median", "forgotten")
        ),
    )
    op.create_index("id_runs_by_node", "id_runs", ["stream_id", "node", "width", "id"])
    op.create_table(
        "id_pages",
        sa.Column("run", sa.BigInteger, sa.ForeignKey("id_runs.id", ondelete="CASCADE"), primary_key=True),
        sa.Column("page", sa.BigInteger, primary_key=True),
        sa.Column("data", sa.LargeBinary, nullable=False),
    )
    if connection.dialect.name == "postgresql":  # Hashes do not compress, and a page is quicker to read in its row.
        op.execute("ALTER TABLE id_pages SET (toast_tuple_target = 8160), ALTER data SET STORAGE EXTERNAL")
    migration.hash_ids(connection, context.config.attributes.get("report", lambda share: None))
    op.drop_table("text_ids")
