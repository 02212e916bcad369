"""Keep review forms"""

import sqlalchemy as sa
from alembic import op

revision = "0013"
down_revision = "0012"


def upgrade() -> None:
    """Add the state of Review pages, and the time and the notice of a proposal's decision."""
    op.create_table(
        "review_forms",
        sa.Column("namespace", sa.Text(), nullable=False),
        sa.Column("owner", sa.Text(), nullable=False),
        sa.Column("tag", sa.Text(), nullable=False),
        sa.Column("base", sa.Integer(), nullable=False),
        sa.Column("saved_at", sa.DateTime(), nullable=False),
        sa.Column("is_submitted", sa.Boolean(), nullable=False),
        sa.Column("entries", sa.JSON(), nullable=False),
        sa.Column("source", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(["namespace"], ["namespaces.name"], name=op.f("fk_review_forms_namespace")),
        sa.PrimaryKeyConstraint("namespace", "owner", "tag", name=op.f("pk_review_forms")),
    )
    op.add_column("proposals", sa.Column("decided_at", sa.DateTime(), nullable=True))
    op.add_column(
        "proposals", sa.Column("is_decline_unread", sa.Boolean(), server_default=sa.false(), nullable=False)
    )
