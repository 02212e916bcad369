"""Sends due webhook deliveries, and schedules retries."""

import threading
from contextlib import suppress
from datetime import timedelta
from http import HTTPStatus

import sqlalchemy as sa
from sqlalchemy.orm import Session

from control_plane import audit
from control_plane.db.engine import Database, DatabaseUnavailableError, get_utc_now
from control_plane.webhooks import outbox
from control_plane.webhooks.tables import Webhook, WebhookDelivery, WebhookDeliveryState
from control_plane.webhooks.transport import AttemptResult, post_delivery
from runtime_agent.common.background import BackgroundLoop, log

TIMEOUT_S = 10
RETRY_DELAYS_S = (2, 10, 60, 300, 1800, 2 * 3600, 6 * 3600, 16 * 3600)
RETENTION = timedelta(days=30)
# A claimed delivery becomes due again after this time, in case its sender crashed.
_LEASE = timedelta(seconds=3 * TIMEOUT_S)
_INTERVAL_S = 0.5
_THROTTLE_S = 60  # after HTTP 429 with no Retry-After header


class WebhookSender:
    """Sends due deliveries on one thread per webhook, so that a slow receiver delays no other."""

    def __init__(self, database: Database) -> None:
        self.console_url: str | None = None
        self.loop = BackgroundLoop("webhooks", self._dispatch_deliveries)
        self._database = database
        self._threads: dict[int, threading.Thread] = {}

    def delete_expired(self) -> None:
        """Delete completed deliveries that are older than RETENTION."""
        statement = sa.delete(WebhookDelivery).where(
            WebhookDelivery.created_at < get_utc_now() - RETENTION,
            WebhookDelivery.state != WebhookDeliveryState.PENDING,
        )
        with self._database.begin_write() as session:
            session.execute(statement)

    def _dispatch_deliveries(self) -> float:
        outbox.enqueue_new_events(self._database, self.console_url)
        with self._database.begin_read() as session:
            due = set(session.scalars(_select_due().with_only_columns(WebhookDelivery.webhook_id).distinct()))
        self._threads = {key: thread for key, thread in self._threads.items() if thread.is_alive()}
        for webhook_id in due - self._threads.keys():
            thread = threading.Thread(
                target=self._drain_queue, args=(webhook_id,), name="gearplane-webhook", daemon=True
            )
            self._threads[webhook_id] = thread
            thread.start()
        return _INTERVAL_S

    def _drain_queue(self, webhook_id: int) -> None:
        with suppress(DatabaseUnavailableError):  # the delivery is retried when its lease expires
            while not self.loop.stopping and (claimed := self._claim_delivery(webhook_id)):
                self._record_attempt(*claimed, post_delivery(*claimed, TIMEOUT_S))

    def _claim_delivery(self, webhook_id: int) -> tuple[Webhook, WebhookDelivery] | None:
        oldest = (
            _select_due()
            .where(WebhookDelivery.webhook_id == webhook_id)
            .order_by(WebhookDelivery.id)
            .limit(1)
        )
        with self._database.begin_write() as session:
            delivery = session.scalar(oldest)
            if delivery is None:
                return None
            delivery.due_at = get_utc_now() + _LEASE
            return session.get_one(Webhook, webhook_id), delivery

    def _record_attempt(
        self, webhook: Webhook, claimed_delivery: WebhookDelivery, result: AttemptResult
    ) -> None:
        with self._database.begin_write() as session:
            delivery = session.get(WebhookDelivery, claimed_delivery.id)
            if (
                delivery is None or delivery.message_id != claimed_delivery.message_id
            ):  # the webhook was deleted
                return
            delivery.status, delivery.fault = result.status, result.error
            delivery.attempts += 1
            automatic_due_at, delivery.automatic_due_at = claimed_delivery.automatic_due_at, None
            if automatic_due_at:
                delivery.manual_attempts += 1
            automatic_attempts = delivery.attempts - delivery.manual_attempts
            if result.is_success:
                delivery.state = WebhookDeliveryState.DELIVERED
                return
            stored_webhook = session.get_one(Webhook, webhook.id)
            if (
                stored_webhook.url == webhook.url
            ):  # a response from a replaced URL does not apply to the new one
                _apply_response(session, stored_webhook, result)
            if (
                (stored_webhook.paused and result.status == HTTPStatus.GONE)
                or delivery.type == outbox.TEST_ACTION
                or automatic_attempts > len(RETRY_DELAYS_S)
            ):
                delivery.state = WebhookDeliveryState.FAILED
                log.warning(
                    "delivery of %s to the webhook %s failed permanently", delivery.type, webhook.name
                )
            elif automatic_due_at:
                delivery.due_at = automatic_due_at
            else:
                delivery.due_at = get_utc_now() + timedelta(seconds=RETRY_DELAYS_S[automatic_attempts - 1])


def _apply_response(session: Session, webhook: Webhook, result: AttemptResult) -> None:
    """Pause `webhook` after HTTP 410, and delay all its deliveries after HTTP 429 or a Retry-After header."""
    if result.status == HTTPStatus.GONE:
        if not webhook.paused:
            webhook.paused = True
            audit.record_event(session, audit.SYSTEM_ACTOR, "alert.webhook_gone", webhook=webhook.name)
    elif result.retry_after_s or result.status == HTTPStatus.TOO_MANY_REQUESTS:
        webhook.throttled_until = get_utc_now() + timedelta(seconds=result.retry_after_s or _THROTTLE_S)


def _select_due() -> sa.Select[WebhookDelivery]:
    now = get_utc_now()
    is_unthrottled = Webhook.throttled_until.is_(None) | (Webhook.throttled_until <= now)
    return sa.select(WebhookDelivery).where(
        WebhookDelivery.state == WebhookDeliveryState.PENDING,
        WebhookDelivery.due_at <= now,
        WebhookDelivery.webhook_id.in_(sa.select(Webhook.id).where(~Webhook.paused, is_unthrottled)),
    )
