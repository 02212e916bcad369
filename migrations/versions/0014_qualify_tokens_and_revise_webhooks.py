"""Let owners share a token name, give webhooks a revision, and count manual retries separately."""

import sqlalchemy as sa
from alembic import op

revision = "0014"
down_revision = "0013"


def upgrade() -> None:
    """Add the columns."""
    op.add_column("tokens", sa.Column("qualifier", sa.Text(), nullable=True))
    op.add_column("webhooks", sa.Column("revision", sa.Integer(), nullable=False, server_default="1"))
    op.add_column(
        "webhook_notices", sa.Column("manual_attempts", sa.Integer(), nullable=False, server_default="0")
    )
    op.add_column("webhook_notices", sa.Column("automatic_due_at", sa.DateTime(), nullable=True))
