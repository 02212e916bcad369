"""The SQL tables of releases and guard records."""

from datetime import datetime
from enum import StrEnum, auto
from typing import Any

import sqlalchemy as sa
from sqlalchemy.orm import Mapped, mapped_column

from control_plane.db.engine import BaseTable, get_utc_now


class ReleaseAction(StrEnum):
    """The action that created a release."""

    PUBLISH = auto()
    CANARY = auto()
    SHADOW = auto()
    SHADOW_CHANGE = auto()
    RAMP = auto()
    PROMOTE = auto()
    ROLLBACK = auto()
    ADOPT = auto()
    REPLACE = auto()
    DISABLE = auto()
    ENABLE = auto()


class ReleaseRow(BaseTable):
    """A row of the append-only release log. The row with the highest sequence is live."""

    __tablename__ = "releases"
    __table_args__ = (
        sa.Index(None, "namespace", "created_at"),
        sa.Index(None, "namespace", "canary_version"),
    )

    namespace: Mapped[str] = mapped_column(sa.ForeignKey("namespaces.name"), primary_key=True)
    sequence: Mapped[int] = mapped_column(sa.BigInteger, primary_key=True)
    action: Mapped[str]
    author: Mapped[str]
    reason: Mapped[str]
    created_at: Mapped[datetime] = mapped_column(default=get_utc_now)
    stable_version: Mapped[int]
    canary_version: Mapped[int | None]
    canary_percent: Mapped[float | None] = mapped_column(sa.Double)
    salt: Mapped[str | None]
    last_version: Mapped[int]
    # SHA-256 of the encoded release, for comparison with the value in etcd.
    digest: Mapped[str]
    # The model that this release disabled or enabled.
    model: Mapped[str | None]
    disabled_models: Mapped[list[str] | None] = mapped_column(sa.JSON(none_as_null=True))
    # The action in the encoded release, if it differs from `action`.
    wire_action: Mapped[str | None]
    # The ShadowSettings, if `canary_version` runs as a shadow. `canary_percent` is then 0.
    shadow: Mapped[dict[str, Any] | None] = mapped_column(sa.JSON(none_as_null=True))
    # The version whose shadow run this rollback ended, if the stable version did not change.
    ended_shadow: Mapped[int | None]


class GuardRecord(BaseTable):
    """The guard settings of a canary version, and the evidence if the guard ended it."""

    __tablename__ = "guardings"

    namespace: Mapped[str] = mapped_column(sa.ForeignKey("namespaces.name"), primary_key=True)
    version: Mapped[int] = mapped_column(primary_key=True)
    settings: Mapped[dict[str, Any]] = mapped_column(sa.JSON)
    # The Judgement that ended the canary. It is stored here because the counters expire.
    evidence: Mapped[dict[str, Any] | None] = mapped_column(sa.JSON(none_as_null=True))
    # The last release for which an alert said that the guard waits for a person.
    alerted_sequence: Mapped[int | None] = mapped_column(sa.BigInteger)
