"""The SQL table of config versions."""

from datetime import datetime
from enum import StrEnum, auto

import sqlalchemy as sa
from sqlalchemy.orm import Mapped, mapped_column

from control_plane.db.engine import BaseTable, get_utc_now


class VersionStanding(StrEnum):
    """A version's state. Stable versions, ordered by number, form the rollback stack; the highest is live."""

    STABLE = auto()
    CANARY = auto()
    ROLLED_BACK = auto()


class Version(BaseTable):
    """A published config. Every column except `standing` is immutable."""

    __tablename__ = "versions"
    __table_args__ = (
        sa.Index(None, "namespace", "standing", "number"),
        sa.Index(None, "namespace", "hash", "number"),
        sa.Index(None, "namespace", "author", "number"),
    )

    namespace: Mapped[str] = mapped_column(sa.ForeignKey("namespaces.name"), primary_key=True)
    number: Mapped[int] = mapped_column(primary_key=True)
    standing: Mapped[str]
    hash: Mapped[str]
    author: Mapped[str]
    approved_by: Mapped[str | None]
    reason: Mapped[str]
    created_at: Mapped[datetime] = mapped_column(default=get_utc_now)
    base: Mapped[int | None]
    summary: Mapped[str]
    changes_models: Mapped[bool]
    changes_rules: Mapped[bool]
    # The large columns are last, so that SQLite reads the metadata without loading overflow pages.
    changes: Mapped[str] = mapped_column(deferred=True)
    config: Mapped[str] = mapped_column(deferred=True)
    source: Mapped[str] = mapped_column(deferred=True)
    # The encoded PublishOrigin of a version that was published with a shared token.
    origin: Mapped[str | None] = mapped_column(deferred=True)
