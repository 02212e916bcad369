"""Store requests"""

import sqlalchemy as sa
from alembic import op

revision = "0010"
down_revision = "0009"


def upgrade() -> None:
    """Add the request log."""
    op.create_table(
        "requests",
        sa.Column("digest", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("namespace", sa.Text(), nullable=False),
        sa.Column("time_us", sa.BigInteger(), nullable=False),
        sa.Column("is_priority", sa.Boolean(), nullable=False),
        sa.Column("is_failed", sa.Boolean(), nullable=False),
        sa.Column("owner", sa.Text(), nullable=False),
        sa.Column("task_digest", sa.BigInteger(), nullable=True),
        sa.Column("is_task_incomplete", sa.Boolean(), nullable=False),
        sa.Column("rule", sa.Text(), nullable=False),
        sa.Column("intent", sa.Text(), nullable=True),
        sa.Column("key", sa.Text(), nullable=True),
        sa.Column("team", sa.Text(), nullable=True),
        sa.Column("gear", sa.Text(), nullable=True),
        sa.Column("models", sa.Text(), nullable=False),
        sa.Column("failed_models", sa.Text(), nullable=False),
        sa.Column("service", sa.Text(), nullable=False),
        sa.Column("host", sa.Text(), nullable=False),
        sa.Column("entry", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("digest", name=op.f("pk_requests")),
    )
    for columns in (
        ["namespace", "time_us"],
        ["namespace", "is_priority", "owner", "time_us"],
        ["task_digest"],
    ):
        op.create_index(op.f(f"ix_requests_{'_'.join(columns)}"), "requests", columns)
    op.create_table(
        "request_provider_ids",
        sa.Column("digest", sa.BigInteger(), nullable=False),
        sa.Column("request_digest", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("digest", "request_digest", name=op.f("pk_request_provider_ids")),
    )
    op.create_index(
        op.f("ix_request_provider_ids_request_digest"), "request_provider_ids", ["request_digest"]
    )
    op.create_table(
        "request_gaps",
        sa.Column("namespace", sa.Text(), nullable=False),
        sa.Column("interval_index", sa.BigInteger(), nullable=False),
        sa.Column("sample_rate", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("namespace", "interval_index", name=op.f("pk_request_gaps")),
    )
