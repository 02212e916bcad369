"""Issue gateway keys"""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    """Add gateway keys, team budgets, and the state of each namespace's keys document."""
    op.create_table(
        "gateway_keys",
        sa.Column("namespace", sa.Text(), sa.ForeignKey("namespaces.name"), primary_key=True),
        sa.Column("name", sa.Text(), primary_key=True),
        sa.Column("revision", sa.Integer(), nullable=False),
        sa.Column("hash", sa.Text(), nullable=False),
        sa.Column("secret_suffix", sa.Text(), nullable=False),
        sa.Column("old_hashes", sa.JSON(), nullable=False),
        sa.Column("team", sa.Text(), nullable=True),
        sa.Column("labels", sa.JSON(), nullable=False),
        sa.Column("intents", sa.JSON(), nullable=False),
        sa.Column("rpm", sa.Integer(), nullable=True),
        sa.Column("tpm", sa.Integer(), nullable=True),
        sa.Column("budgets", sa.JSON(), nullable=False),
        sa.Column("created_by", sa.Text(), nullable=False),
        sa.Column("created_at", sa.DateTime(), nullable=False),
        sa.Column("expires_at", sa.DateTime(), nullable=True),
        sa.Column("revoked_at", sa.DateTime(), nullable=True),
    )
    op.create_table(
        "teams",
        sa.Column("namespace", sa.Text(), sa.ForeignKey("namespaces.name"), primary_key=True),
        sa.Column("name", sa.Text(), primary_key=True),
        sa.Column("revision", sa.Integer(), nullable=False),
        sa.Column("budgets", sa.JSON(), nullable=False),
    )
    op.create_table(
        "key_documents",
        sa.Column("namespace", sa.Text(), sa.ForeignKey("namespaces.name"), primary_key=True),
        sa.Column("sequence", sa.BigInteger(), nullable=False),
        sa.Column("changed_at", sa.DateTime(), nullable=False),
        sa.Column("state_secret", sa.Text(), nullable=False),
    )
