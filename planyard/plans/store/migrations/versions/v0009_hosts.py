"""Adds what lets a plan outlive its host."""

import secrets
from datetime import UTC, datetime

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"


def upgrade() -> None:
    op.create_table(
        "parcels",
        sa.Column("plan_id", sa.Text, sa.ForeignKey("plans.id", ondelete="CASCADE"), primary_key=True),
        sa.Column("kind", sa.Text, primary_key=True),
        sa.Column("digest", sa.Text, nullable=False),
        sa.Column("created_at", sa.DateTime, nullable=False),
    )
    op.add_column("requests", sa.Column("frozen", sa.Text))
    rounds = op.create_table(
        "store_rounds",
        sa.Column("number", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("fleet", sa.Text, nullable=False),
        sa.Column("digests", sa.JSON, nullable=False),
        sa.Column("listed_at", sa.DateTime),
    )
    moment = datetime.now(UTC).replace(tzinfo=None)
    op.bulk_insert(rounds, [{"number": 1, "fleet": secrets.token_hex(8), "digests": [], "listed_at": moment}])
    op.add_column("hosts", sa.Column("store", sa.JSON))
    op.add_column("plans", sa.Column("moves", sa.Integer, nullable=False, server_default="0"))
    op.add_column("plans", sa.Column("move", sa.JSON))
    op.add_column("plans", sa.Column("kept_work", sa.JSON, nullable=False, server_default="[]"))
    op.add_column("hosts", sa.Column("lost_at", sa.DateTime))
    op.create_table(
        "left_sites",
        sa.Column("plan_id", sa.Text, sa.ForeignKey("plans.id", ondelete="CASCADE"), primary_key=True),
        sa.Column("key", sa.Text, primary_key=True),
        sa.Column("host", sa.Text, nullable=False),
        sa.Column("site", sa.JSON, nullable=False),
    )
    op.create_index("left_sites_by_key", "left_sites", ["key"])
    op.create_table(
        "id_ranges",
        sa.Column("plan_id", sa.Text, sa.ForeignKey("plans.id", ondelete="CASCADE"), primary_key=True),
        sa.Column("source", sa.Text, primary_key=True),
        sa.Column("ranges", sa.JSON, nullable=False),
    )
    op.add_column("line", sa.Column("passed_at", sa.Text))
    op.add_column("line", sa.Column("pace", sa.JSON))
