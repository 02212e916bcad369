"""Disable models, and keep rollbacks from being undone"""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    """Add a release's disabled models and wire action, a version's origin and a proposal's overrides."""
    op.add_column("releases", sa.Column("model", sa.Text(), nullable=True))
    op.add_column("releases", sa.Column("disabled_models", sa.JSON(none_as_null=True), nullable=True))
    op.add_column("releases", sa.Column("wire_action", sa.Text(), nullable=True))
    op.add_column("versions", sa.Column("origin", sa.Text(), nullable=True))
    for name in ("reapply", "end_canary"):
        op.add_column("proposals", sa.Column(name, sa.Boolean(), server_default=sa.false(), nullable=False))
