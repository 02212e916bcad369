"""The tables of webhooks, their deliveries and recorded alerts."""

from datetime import date, datetime
from enum import StrEnum, auto

import sqlalchemy as sa
from sqlalchemy.orm import Mapped, mapped_column

from control_plane.db.engine import BaseTable, get_utc_now


class Topic(StrEnum):
    """A category of events to which a webhook can subscribe."""

    RELEASES = auto()
    AUTOMATIC_ROLLBACKS = auto()
    ALERTS = auto()
    APPROVALS = auto()


class WebhookDeliveryState(StrEnum):
    """The state of a delivery. `failed` means that no automatic retry remains."""

    PENDING = auto()
    DELIVERED = auto()
    FAILED = auto()


class Webhook(BaseTable):
    """An HTTP endpoint that subscribes to events."""

    __tablename__ = "webhooks"

    id: Mapped[int] = mapped_column(primary_key=True)
    name: Mapped[str]
    url: Mapped[str]
    secret: Mapped[str]
    topics: Mapped[list[str]] = mapped_column(sa.JSON)
    namespace: Mapped[str]
    paused: Mapped[bool] = mapped_column(default=False)
    # The receiver has asked for no request before this time.
    throttled_until: Mapped[datetime | None]
    # Increases when the name, URL, topics or namespace changes.
    revision: Mapped[int] = mapped_column(default=1, server_default="1")
    created_by: Mapped[str]
    created_at: Mapped[datetime] = mapped_column(default=get_utc_now)


class WebhookDelivery(BaseTable):
    """One event's delivery to one webhook, with the result of its latest attempt."""

    __tablename__ = "webhook_notices"
    __table_args__ = (sa.Index(None, "webhook_id", "id"), sa.Index(None, "state", "due_at"))

    id: Mapped[int] = mapped_column(primary_key=True)
    webhook_id: Mapped[int] = mapped_column(sa.ForeignKey("webhooks.id"))
    # Random, because row ids can repeat after a restore and receivers deduplicate by this value.
    message_id: Mapped[str]
    type: Mapped[str]
    body: Mapped[str]
    created_at: Mapped[datetime] = mapped_column(default=get_utc_now)
    state: Mapped[str] = mapped_column(default=WebhookDeliveryState.PENDING)
    attempts: Mapped[int] = mapped_column(default=0)
    due_at: Mapped[datetime] = mapped_column(default=get_utc_now)
    # The number of `attempts` that were manual retries, which do not count against the automatic ones.
    manual_attempts: Mapped[int] = mapped_column(default=0, server_default="0")
    # While a manual retry is pending, the `due_at` that it replaced.
    automatic_due_at: Mapped[datetime | None]
    status: Mapped[int | None]
    fault: Mapped[str | None]


class RaisedAlert(BaseTable):
    """A deduplication record for an alert about a release."""

    __tablename__ = "raised_alerts"

    namespace: Mapped[str] = mapped_column(sa.ForeignKey("namespaces.name"), primary_key=True)
    sequence: Mapped[int] = mapped_column(sa.BigInteger, primary_key=True)
    action: Mapped[str] = mapped_column(primary_key=True)


class BudgetAlert(BaseTable):
    """A deduplication record for an alert about one amount of a budget, in the period from `start`."""

    __tablename__ = "budget_alerts"

    namespace: Mapped[str] = mapped_column(primary_key=True)
    kind: Mapped[str] = mapped_column(primary_key=True)
    name: Mapped[str] = mapped_column(primary_key=True)
    period: Mapped[str] = mapped_column(primary_key=True)
    start: Mapped[date] = mapped_column(primary_key=True)
    budget: Mapped[float] = mapped_column(sa.Double, primary_key=True)
    is_spent: Mapped[bool]
