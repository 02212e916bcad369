"""The audit log. Each event is written in the same transaction as the change that it records."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import sqlalchemy as sa
from sqlalchemy.orm import Mapped, Session, mapped_column

from control_plane.common.views import View
from control_plane.db.engine import BaseTable, get_utc_now

# These cannot collide with a user name, which never contains a colon.
SYSTEM_ACTOR = "system:gearplane"
GUARD_ACTOR = "system:guard"


class AuditEvent(BaseTable):
    """A row of the audit log."""

    __tablename__ = "audit_events"
    __table_args__ = (sa.Index(None, "namespace", "id"),)

    id: Mapped[int] = mapped_column(primary_key=True)
    at: Mapped[datetime] = mapped_column(default=get_utc_now)
    actor: Mapped[str]
    action: Mapped[str]
    namespace: Mapped[str | None]
    details: Mapped[dict[str, Any]] = mapped_column(sa.JSON)
    # True once the outbox has enqueued the event's webhook deliveries.
    announced: Mapped[bool] = mapped_column(default=False, server_default=sa.true(), index=True)


class AuditView(View):
    """An audit event: who did what, when, and in which namespace."""

    id: int
    at: datetime
    actor: str
    action: str
    namespace: str | None
    details: dict[str, Any]


@dataclass(frozen=True)
class AuditFilter:
    """Criteria for `list_events`. A field that is None matches every event."""

    namespaces: Collection[str] | None = None
    actor: str | None = None
    action: str | None = None
    """An action such as `release.rollback`, or a prefix such as `release`."""
    since: datetime | None = None
    until: datetime | None = None
    exact_actors: Collection[str] | None = None
    """Complete actor names, whereas `actor` is a substring."""


def record_event(
    session: Session, actor: str, action: str, namespace: str | None = None, **details: Any
) -> AuditEvent:
    """Add an event to `session`. `namespace` is None for an install-wide event."""
    session.add(event := AuditEvent(actor=actor, action=action, namespace=namespace, details=details))
    return event


def list_events(
    session: Session, event_filter: AuditFilter, before: int | None = None, limit: int = 50
) -> list[AuditView]:
    """Return up to `limit` matching events with an id below `before`, newest first."""
    query = sa.select(AuditEvent).order_by(AuditEvent.id.desc()).limit(limit)
    if event_filter.namespaces is not None:
        query = query.where(AuditEvent.namespace.in_(event_filter.namespaces))
    if event_filter.actor:
        query = query.where(AuditEvent.actor.icontains(event_filter.actor, autoescape=True))
    if event_filter.exact_actors is not None:
        query = query.where(AuditEvent.actor.in_(event_filter.exact_actors))
    if event_filter.action:
        has_prefix = AuditEvent.action.startswith(f"{event_filter.action}.", autoescape=True)
        query = query.where(has_prefix | (AuditEvent.action == event_filter.action))
    if event_filter.since:
        query = query.where(AuditEvent.at >= event_filter.since)
    if event_filter.until:
        query = query.where(AuditEvent.at < event_filter.until)
    if before is not None:
        query = query.where(AuditEvent.id < before)
    return [AuditView.model_validate(event) for event in session.scalars(query)]
