"""The transactional outbox: enqueues one delivery per audit event and subscribed webhook."""

import html
import json
import re
import secrets

import sqlalchemy as sa
from sqlalchemy.orm import Session

from control_plane import audit
from control_plane.access.permissions import ALL_NAMESPACES
from control_plane.audit import AuditEvent, AuditView
from control_plane.db.engine import Database
from control_plane.releases.audit_messages import describe_event
from control_plane.webhooks import endpoints
from control_plane.webhooks.tables import Topic, Webhook, WebhookDelivery

FORMAT = 1
TEST_ACTION = "webhook.test"
_BATCH_SIZE = 200
_MAX_REASON_LENGTH = 500
_MENTION_PATTERN = re.compile(r"(?<!\w)@(?=\w)")


def enqueue_new_events(database: Database, console_url: str | None) -> None:
    """Enqueue the deliveries for one batch of unprocessed audit events, and mark them processed."""
    pending = sa.select(AuditEvent).where(AuditEvent.announced == sa.false()).order_by(AuditEvent.id)
    with database.begin_read() as session:
        if session.scalar(pending.limit(1)) is None:
            return
    with database.begin_write() as session:
        events = session.scalars(pending.limit(_BATCH_SIZE)).all()
        webhooks = session.scalars(sa.select(Webhook).where(~Webhook.paused)).all()
        for event in events:
            event.announced = True
            view = AuditView.model_validate(event)
            session.add_all(
                _build_delivery(webhook, view, console_url)
                for webhook in webhooks
                if _is_subscribed(webhook, view)
            )


def enqueue_test_event(
    session: Session, webhook: Webhook, actor: str, console_url: str | None
) -> WebhookDelivery:
    """Audit a test event and enqueue it for `webhook`. Raises ConflictError if that is paused."""
    endpoints.require_active(webhook)
    webhook.throttled_until = None
    event = audit.record_event(session, actor, TEST_ACTION, webhook=webhook.name)
    session.flush()
    session.add(delivery := _build_delivery(webhook, AuditView.model_validate(event), console_url))
    session.flush()
    return delivery


def _get_topics(event: AuditView) -> list[Topic]:
    prefix = event.action.partition(".")[0]
    if event.action == "release.rollback" and event.actor == audit.GUARD_ACTOR:
        return [Topic.RELEASES, Topic.AUTOMATIC_ROLLBACKS]
    if prefix == "alert" or event.action == "delivery.conflict":
        return [Topic.ALERTS]
    return {"release": [Topic.RELEASES], "approval": [Topic.APPROVALS]}.get(prefix, [])


def _is_subscribed(webhook: Webhook, event: AuditView) -> bool:
    return (
        event.at >= webhook.created_at
        and webhook.namespace in (ALL_NAMESPACES, event.namespace)
        and any(topic in webhook.topics for topic in _get_topics(event))
    )


def _build_delivery(webhook: Webhook, event: AuditView, console_url: str | None) -> WebhookDelivery:
    link = console_url and console_url + _get_console_path(event)
    payload = {
        "format": FORMAT,
        "type": event.action,
        "topics": _get_topics(event),
        "timestamp": event.at.isoformat(),
        "namespace": event.namespace,
        "actor": event.actor,
        "text": _format_text(event, link),
        "url": link,
        "data": event.details,
    }
    return WebhookDelivery(
        webhook_id=webhook.id,
        message_id=f"msg_{secrets.token_hex(16)}",
        type=event.action,
        body=json.dumps(payload),
    )


def _get_console_path(event: AuditView) -> str:
    if event.action.startswith("alert.budget_"):
        return f"/n/{event.namespace}/spend?by={event.details['kind']}"
    if "proposal" in event.details:
        return f"/n/{event.namespace}/proposals/{event.details['proposal']}"
    return f"/n/{event.namespace}" if event.namespace else ""


def _format_text(event: AuditView, link: str | None) -> str:
    text = f"[{event.namespace or 'Gearplane'}] {describe_event(event)}"
    if not event.actor.startswith("system:"):
        text += f" (by {event.actor})"
    if reason := " ".join(str(event.details.get("reason") or "").split()):
        text += f": {reason[:_MAX_REASON_LENGTH]}{'…' if len(reason) > _MAX_REASON_LENGTH else ''}"
    # Escape <!channel>, @all and [label](address), which chat tools interpret as markup.
    text = _MENTION_PATTERN.sub("@\u2060", html.escape(text, quote=False)).replace("](", "] (")
    return f"{text}\n{link}" if link else text
