"""Review traffic"""

import sqlalchemy as sa
from alembic import op

revision = "0012"
down_revision = "0011"


def upgrade() -> None:
    """Add the counters of splits, and the columns that link insights to stored requests."""
    op.create_table(
        "split_counters",
        sa.Column("namespace", sa.Text(), nullable=False),
        sa.Column("rule", sa.Text(), nullable=False),
        sa.Column("release", sa.BigInteger(), nullable=False),
        sa.Column("counts", sa.LargeBinary(), nullable=False),
        sa.Column("format", sa.Integer(), nullable=False),
        sa.PrimaryKeyConstraint("namespace", "rule", "release", name=op.f("pk_split_counters")),
    )
    op.add_column("requests", sa.Column("nonce", sa.LargeBinary(), nullable=True))
    op.add_column("requests", sa.Column("score", sa.Double(), nullable=True))
    op.add_column("requests", sa.Column("faults", sa.Text(), nullable=True))
