"""Circuit breaker state changes reported by agents."""

from datetime import datetime

import sqlalchemy as sa

from control_plane.common.views import View
from control_plane.db.engine import get_utc_now
from control_plane.insights.periods import TimeWindow
from control_plane.telemetry.pipeline import BREAKER_EVENT_RETENTION
from control_plane.telemetry.tables import BreakerEvent
from runtime_agent.protocol.records import BreakerState


class BreakerView(View):
    """A state change of one circuit breaker. Each agent process has its own breakers."""

    at: datetime
    service: str
    host: str
    model: str
    provider: str
    version: int
    canary: bool
    previous: BreakerState
    state: BreakerState
    fault: str | None
    """The kind of fault that opened the breaker."""
    status: int | None
    """That fault's HTTP status."""


class BreakerChanges(View):
    """A page of breaker state changes. `more` is true if older ones were omitted."""

    changes: list[BreakerView]
    """Newest first."""
    more: bool
    retention_days: int | None = None
    """Set if the period starts so long ago that its first changes have expired."""


def list_breaker_changes(window: TimeWindow, limit: int = 50) -> BreakerChanges:
    """Return up to `limit` state changes within the window, newest first."""
    query = sa.select(BreakerEvent).where(
        BreakerEvent.namespace == window.namespace,
        BreakerEvent.at >= window.start_time,
        BreakerEvent.at < window.end_time,
    )
    events = window.session.scalars(query.order_by(BreakerEvent.at.desc()).limit(limit + 1)).all()
    has_expired = window.start_time < get_utc_now() - BREAKER_EVENT_RETENTION
    return BreakerChanges(
        retention_days=BREAKER_EVENT_RETENTION.days if has_expired else None,
        changes=[BreakerView.model_validate(event) for event in events[:limit]],
        more=len(events) > limit,
    )
