"""The tables of gateway keys and team budgets."""

from datetime import datetime

import sqlalchemy as sa
from sqlalchemy.orm import Mapped, mapped_column

from control_plane.db.engine import BaseTable, get_utc_now
from runtime_agent.protocol.keys import BudgetPeriod


class GatewayKey(BaseTable):
    """A gateway key. Only the hash of its secret is stored. Rows are never deleted."""

    __tablename__ = "gateway_keys"

    namespace: Mapped[str] = mapped_column(sa.ForeignKey("namespaces.name"), primary_key=True)
    name: Mapped[str] = mapped_column(primary_key=True)
    revision: Mapped[int] = mapped_column(default=1)
    hash: Mapped[str]
    secret_suffix: Mapped[str]
    # The Unix time at which each secret that a rotation replaced stops working, by hash.
    old_hashes: Mapped[dict[str, float]] = mapped_column(sa.JSON, default=dict)
    team: Mapped[str | None]
    labels: Mapped[dict[str, str]] = mapped_column(sa.JSON)
    intents: Mapped[list[str]] = mapped_column(sa.JSON)
    rpm: Mapped[int | None]
    tpm: Mapped[int | None]
    budgets: Mapped[dict[BudgetPeriod, float]] = mapped_column(sa.JSON)
    created_by: Mapped[str]
    created_at: Mapped[datetime] = mapped_column(default=get_utc_now)
    expires_at: Mapped[datetime | None]
    revoked_at: Mapped[datetime | None]


class Team(BaseTable):
    """A team's budgets. A team that never had a budget has no row."""

    __tablename__ = "teams"

    namespace: Mapped[str] = mapped_column(sa.ForeignKey("namespaces.name"), primary_key=True)
    name: Mapped[str] = mapped_column(primary_key=True)
    revision: Mapped[int]
    budgets: Mapped[dict[BudgetPeriod, float]] = mapped_column(sa.JSON)


class KeyDocument(BaseTable):
    """The state of a namespace's keys document. It exists from the first change to a key or a team."""

    __tablename__ = "key_documents"

    namespace: Mapped[str] = mapped_column(sa.ForeignKey("namespaces.name"), primary_key=True)
    sequence: Mapped[int] = mapped_column(sa.BigInteger)
    changed_at: Mapped[datetime]
    state_secret: Mapped[str]
