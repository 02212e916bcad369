"""Webhooks and their deliveries."""

from typing import Annotated

from pydantic import Field

from control_plane.access.permissions import ALL_NAMESPACES, Permission
from control_plane.api.blueprint import PageQuery, RequestBody, api
from control_plane.common.views import View
from control_plane.request_context import get_actor, get_control_plane, require_access
from control_plane.webhooks import endpoints, outbox
from control_plane.webhooks.endpoints import DeliveryView, WebhookView
from control_plane.webhooks.tables import Topic

_WEBHOOK_PATH = "/webhooks/<int(max=2147483647):webhook_id>"
_Topics = list[Annotated[Topic, Field(strict=False)]]


class WebhookBody(RequestBody):
    """A request to create a webhook."""

    name: str
    url: str
    topics: _Topics = list(Topic)  # noqa: RUF012  pydantic copies defaults
    namespace: str = ALL_NAMESPACES


class WebhookChangeBody(RequestBody):
    """Changes to a webhook. Omitted fields are unchanged."""

    name: str | None = None
    url: str | None = None
    topics: _Topics | None = None
    namespace: str | None = None
    paused: bool | None = None


class WebhookWithSecret(WebhookView):
    """A webhook with its signing secret."""

    secret: str
    """The key that signs each delivery. Returned only when it is generated."""


class WebhookList(View):
    """A list of webhooks."""

    webhooks: list[WebhookView]


class DeliveryList(View):
    """A page of webhook deliveries."""

    deliveries: list[DeliveryView]


@api.get("/webhooks")
@require_access(Permission.MANAGE)
@api.output(WebhookList)
def list_webhooks() -> WebhookList:
    """List webhooks, without their secrets"""
    with get_control_plane().database.begin_read() as session:
        return WebhookList(webhooks=endpoints.list_webhooks(session))


@api.post("/webhooks")
@require_access(Permission.MANAGE)
@api.input(WebhookBody, arg_name="body")
@api.output(WebhookWithSecret, status_code=201)
def create_webhook(body: WebhookBody) -> WebhookWithSecret:
    """Add a webhook"""
    with get_control_plane().database.begin_write() as session:
        webhook = endpoints.create_webhook(session, get_actor().name, **body.model_dump())
        return WebhookWithSecret(**dict(endpoints.build_view(session, webhook)), secret=webhook.secret)


@api.patch(_WEBHOOK_PATH)
@require_access(Permission.MANAGE)
@api.input(WebhookChangeBody, arg_name="body")
@api.output(WebhookView)
def change_webhook(webhook_id: int, body: WebhookChangeBody) -> WebhookView:
    """Change, pause or resume a webhook"""
    with get_control_plane().database.begin_write() as session:
        webhook = endpoints.get_webhook(session, webhook_id)
        endpoints.update_webhook(session, webhook, get_actor().name, **body.model_dump())
        return endpoints.build_view(session, webhook)


@api.delete(_WEBHOOK_PATH)
@require_access(Permission.MANAGE)
@api.output(WebhookList)
def delete_webhook(webhook_id: int) -> WebhookList:
    """Delete a webhook and its deliveries"""
    with get_control_plane().database.begin_write() as session:
        endpoints.delete_webhook(session, endpoints.get_webhook(session, webhook_id), get_actor().name)
        return WebhookList(webhooks=endpoints.list_webhooks(session))


@api.post(f"{_WEBHOOK_PATH}/secret")
@require_access(Permission.MANAGE)
@api.output(WebhookWithSecret)
def replace_webhook_secret(webhook_id: int) -> WebhookWithSecret:
    """Replace a webhook's secret"""
    with get_control_plane().database.begin_write() as session:
        webhook = endpoints.get_webhook(session, webhook_id)
        endpoints.replace_secret(session, webhook, get_actor().name)
        return WebhookWithSecret(**dict(endpoints.build_view(session, webhook)), secret=webhook.secret)


@api.post(f"{_WEBHOOK_PATH}/test")
@require_access(Permission.MANAGE)
@api.output(DeliveryView, status_code=202)
def send_webhook_test(webhook_id: int) -> DeliveryView:
    """Send a test event, whose outcome appears among the deliveries"""
    with get_control_plane().database.begin_write() as session:
        webhook = endpoints.get_webhook(session, webhook_id)
        delivery = outbox.enqueue_test_event(
            session, webhook, get_actor().name, get_control_plane().webhooks.console_url
        )
        return endpoints.build_delivery_view(delivery)


@api.get(f"{_WEBHOOK_PATH}/deliveries")
@require_access(Permission.MANAGE)
@api.input(PageQuery, location="query", arg_name="page")
@api.output(DeliveryList)
def list_deliveries(webhook_id: int, page: PageQuery) -> DeliveryList:
    """List a webhook's deliveries, newest first"""
    with get_control_plane().database.begin_read() as session:
        webhook = endpoints.get_webhook(session, webhook_id)
        return DeliveryList(deliveries=endpoints.list_deliveries(session, webhook, page.before, page.limit))


@api.post(f"{_WEBHOOK_PATH}/deliveries/<int(max=2147483647):delivery_id>/retry")
@require_access(Permission.MANAGE)
@api.output(DeliveryView, status_code=202)
def retry_delivery(webhook_id: int, delivery_id: int) -> DeliveryView:
    """Retry a delivery immediately"""
    with get_control_plane().database.begin_write() as session:
        return endpoints.retry_delivery(session, endpoints.get_webhook(session, webhook_id), delivery_id)
