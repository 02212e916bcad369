"""Distinguish the end of a shadow run from a rollback that changes live traffic."""

import sqlalchemy as sa
from alembic import op

revision = "0015"
down_revision = "0014"


def upgrade() -> None:
    """Add the column."""
    op.add_column("releases", sa.Column("ended_shadow", sa.Integer(), nullable=True))
