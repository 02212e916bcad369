"""Throttle webhooks"""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    """Add the time before which a webhook's receiver has asked not to be called."""
    op.add_column("webhooks", sa.Column("throttled_until", sa.DateTime(), nullable=True))
