"""Run shadow stages"""

import sqlalchemy as sa
from alembic import op

revision = "0011"
down_revision = "0010"


def upgrade() -> None:
    """Add the settings, counts and spending grants of shadow runs."""
    for table in ("releases", "proposals"):
        op.add_column(table, sa.Column("shadow", sa.JSON(none_as_null=True), nullable=True))
    op.add_column("guardings", sa.Column("alerted_sequence", sa.BigInteger(), nullable=True))
    op.create_table(
        "shadow_totals",
        sa.Column("namespace", sa.Text(), nullable=False),
        sa.Column("version", sa.Integer(), nullable=False),
        sa.Column("counts", sa.LargeBinary(), nullable=False),
        sa.Column("recent_skips", sa.JSON(), nullable=False),
        sa.Column("is_closed", sa.Boolean(), nullable=False),
        sa.PrimaryKeyConstraint("namespace", "version", name=op.f("pk_shadow_totals")),
    )
    op.create_table(
        "shadow_grants",
        sa.Column("namespace", sa.Text(), nullable=False),
        sa.Column("version", sa.Integer(), nullable=False),
        sa.Column("instance", sa.Text(), nullable=False),
        sa.Column("amount", sa.Double(), nullable=False),
        sa.Column("spent", sa.Double(), nullable=False),
        sa.Column("denied_cap", sa.Double(), nullable=True),
        sa.PrimaryKeyConstraint("namespace", "version", "instance", name=op.f("pk_shadow_grants")),
    )
