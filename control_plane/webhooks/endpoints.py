"""Webhook administration and the delivery log."""

import base64
import json
import secrets
from collections.abc import Sequence
from datetime import datetime
from typing import Any

import sqlalchemy as sa
from sqlalchemy.orm import Session
from urllib3.exceptions import LocationParseError
from urllib3.util import Url, parse_url

from control_plane import audit, namespaces
from control_plane.access.permissions import ALL_NAMESPACES
from control_plane.common.errors import ConflictError, InvalidInputError, Message, NotFoundError
from control_plane.common.views import View
from control_plane.db.engine import get_utc_now
from control_plane.webhooks.tables import Topic, Webhook, WebhookDelivery, WebhookDeliveryState

MAX_WEBHOOKS = 100
MAX_NAME_LENGTH = 100
MAX_URL_LENGTH = 2000
SECRET_PREFIX = "whsec_"


class DeliveryView(View):
    """One event's delivery to one webhook."""

    id: int
    type: str
    payload: dict[str, Any]
    created_at: datetime
    state: WebhookDeliveryState
    attempts: int
    next_attempt_at: datetime | None
    status: int | None
    """The HTTP status of the last attempt, if it received a response."""
    fault: str | None
    """The error of the last attempt, if it received no response or a chat tool rejected it."""


class WebhookView(View):
    """A webhook, without its secret."""

    id: int
    name: str
    origin: str
    """The URL's scheme, host and port. The rest is omitted, since chat tools embed a secret in it."""
    topics: list[Topic]
    namespace: str
    paused: bool
    created_by: str
    created_at: datetime
    last_delivery: DeliveryView | None


def get_webhook(session: Session, webhook_id: int) -> Webhook:
    """Return the webhook, or raise NotFoundError."""
    webhook = session.get(Webhook, webhook_id)
    if webhook is None:
        raise NotFoundError("no_webhook", Message("There is no such webhook."))
    return webhook


def build_view(session: Session, webhook: Webhook) -> WebhookView:
    """Return the read model of `webhook`, with its latest delivery."""
    return WebhookView(
        id=webhook.id,
        name=webhook.name,
        origin=_get_origin(webhook.url),
        topics=[Topic(topic) for topic in webhook.topics],
        namespace=webhook.namespace,
        paused=webhook.paused,
        created_by=webhook.created_by,
        created_at=webhook.created_at,
        last_delivery=next(iter(list_deliveries(session, webhook, limit=1)), None),
    )


def list_webhooks(session: Session) -> list[WebhookView]:
    """Return all webhooks in creation order."""
    return [
        build_view(session, webhook) for webhook in session.scalars(sa.select(Webhook).order_by(Webhook.id))
    ]


def create_webhook(
    session: Session, actor: str, *, name: str, url: str, topics: Sequence[str], namespace: str
) -> Webhook:
    """Create and audit a webhook. Raises ConflictError if MAX_WEBHOOKS already exist."""
    if (session.scalar(sa.select(sa.func.count(Webhook.id))) or 0) >= MAX_WEBHOOKS:
        raise ConflictError(
            "too_many_webhooks", Message("The limit is %(most)d webhooks.", most=MAX_WEBHOOKS)
        )
    webhook = Webhook(secret=_generate_secret(), created_by=actor, paused=False)
    _set_fields(session, webhook, name, url, topics, namespace)
    session.add(webhook)
    session.flush()
    _record_event(session, actor, "webhook.create", webhook)
    return webhook


def update_webhook(
    session: Session,
    webhook: Webhook,
    actor: str,
    *,
    name: str | None = None,
    url: str | None = None,
    topics: Sequence[str] | None = None,
    namespace: str | None = None,
    paused: bool | None = None,
) -> None:
    """Update and audit `webhook`. An argument that is None leaves its field unchanged."""
    old_settings = _get_settings(webhook)
    _set_fields(session, webhook, name, url, topics, namespace)
    if _get_settings(webhook) != old_settings:
        webhook.revision += 1
        _record_event(session, actor, "webhook.change", webhook)
    if paused is not None and paused != webhook.paused:
        webhook.paused = paused
        _record_event(session, actor, "webhook.pause" if paused else "webhook.resume", webhook)


def require_revision(webhook: Webhook, revision: int) -> None:
    """Raise ConflictError if the settings of `webhook` have changed since `revision`."""
    if webhook.revision != revision:
        raise ConflictError(
            "stale_revision",
            Message("This webhook was changed after you opened the form, so your entries are not saved."),
        )


def replace_secret(session: Session, webhook: Webhook, actor: str) -> None:
    """Generate a new signing secret, which invalidates the old one immediately."""
    webhook.secret = _generate_secret()
    audit.record_event(session, actor, "webhook.new_secret", webhook=webhook.name)


def delete_webhook(session: Session, webhook: Webhook, actor: str) -> None:
    """Delete `webhook` and its deliveries."""
    session.execute(sa.delete(WebhookDelivery).where(WebhookDelivery.webhook_id == webhook.id))
    session.delete(webhook)
    _record_event(session, actor, "webhook.delete", webhook)


def list_deliveries(
    session: Session, webhook: Webhook, before: int | None = None, limit: int = 50
) -> list[DeliveryView]:
    """Return up to `limit` deliveries with an id below `before`, newest first."""
    query = (
        sa.select(WebhookDelivery)
        .where(WebhookDelivery.webhook_id == webhook.id)
        .order_by(WebhookDelivery.id.desc())
        .limit(limit)
    )
    if before is not None:
        query = query.where(WebhookDelivery.id < before)
    return [build_delivery_view(delivery, webhook.throttled_until) for delivery in session.scalars(query)]


def build_delivery_view(delivery: WebhookDelivery, throttled_until: datetime | None = None) -> DeliveryView:
    """Return the read model of `delivery`, whose webhook sends nothing before `throttled_until`."""
    due_at = max(delivery.due_at, throttled_until or delivery.due_at)
    return DeliveryView(
        id=delivery.id,
        type=delivery.type,
        payload=json.loads(delivery.body),
        created_at=delivery.created_at,
        state=WebhookDeliveryState(delivery.state),
        attempts=delivery.attempts,
        next_attempt_at=due_at if delivery.state == WebhookDeliveryState.PENDING else None,
        status=delivery.status,
        fault=delivery.fault,
    )


def retry_delivery(session: Session, webhook: Webhook, delivery_id: int) -> DeliveryView:
    """Make a delivery due immediately, whatever its state. The automatic retries keep their schedule."""
    require_active(webhook)
    delivery = session.get(WebhookDelivery, delivery_id)
    if delivery is None or delivery.webhook_id != webhook.id:
        raise NotFoundError("no_delivery", Message("There is no such delivery."))
    delivery.automatic_due_at = delivery.automatic_due_at or delivery.due_at
    delivery.state, delivery.due_at = WebhookDeliveryState.PENDING, get_utc_now()
    webhook.throttled_until = None
    return build_delivery_view(delivery)


def require_active(webhook: Webhook) -> None:
    """Raise ConflictError if `webhook` is paused."""
    if webhook.paused:
        raise ConflictError("webhook_paused", Message("The webhook is paused. Resume it first."))


def _get_settings(webhook: Webhook) -> tuple[object, ...]:
    return webhook.name, webhook.url, webhook.topics, webhook.namespace


def _set_fields(
    session: Session,
    webhook: Webhook,
    name: str | None,
    url: str | None,
    topics: Sequence[str] | None,
    namespace: str | None,
) -> None:
    if name is not None:
        webhook.name = " ".join(name.split())
        if not (0 < len(webhook.name) <= MAX_NAME_LENGTH and webhook.name.isprintable()):
            raise InvalidInputError(
                "invalid_name",
                Message(
                    "A webhook's name must be 1 to %(max_length)d printable characters, got %(name)s.",
                    name=repr(name[:200]),
                    max_length=MAX_NAME_LENGTH,
                ),
            )
    if url is not None:
        webhook.url, webhook.throttled_until = _validate_url(url.strip()), None
    if topics is not None:
        webhook.topics = [topic for topic in Topic if topic in topics]
        if not webhook.topics:
            raise InvalidInputError("no_topics", Message("Choose at least one kind of event."))
    if namespace is not None:
        is_install_wide = namespace == ALL_NAMESPACES
        webhook.namespace = (
            namespace if is_install_wide else namespaces.get_namespace(session, namespace).name
        )


def _validate_url(text: str) -> str:
    try:
        url = parse_url(text) if len(text) <= MAX_URL_LENGTH and text.isprintable() else Url()
    except LocationParseError:
        url = Url()
    if url.scheme not in ("http", "https") or not url.host or " " in text:
        raise InvalidInputError(
            "invalid_url",
            Message("The URL must be absolute, start with https:// or http://, and contain no space."),
        )
    return url.url


def _get_origin(url: str) -> str:
    parsed = parse_url(url)
    return f"{parsed.scheme}://{parsed.netloc}"


def _generate_secret() -> str:
    return SECRET_PREFIX + base64.b64encode(secrets.token_bytes(24)).decode()


def _record_event(session: Session, actor: str, action: str, webhook: Webhook) -> None:
    details: dict[str, Any] = {"topics": webhook.topics, "scope": webhook.namespace, "paused": webhook.paused}
    audit.record_event(
        session, actor, action, webhook=webhook.name, origin=_get_origin(webhook.url), **details
    )
