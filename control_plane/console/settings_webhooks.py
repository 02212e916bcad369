"""Views for webhooks and their delivery logs."""

from typing import Any

from flask import flash, redirect, request, url_for
from flask.typing import ResponseReturnValue

from control_plane.access.permissions import ALL_NAMESPACES, Permission
from control_plane.common.errors import DomainError
from control_plane.console import forms
from control_plane.console.blueprint import console
from control_plane.console.errors import flash_client_errors
from control_plane.console.localization import gettext
from control_plane.console.settings import FORM_ERRORS, list_all_namespaces, render_settings_page
from control_plane.request_context import get_actor, get_control_plane, require_access
from control_plane.webhooks import endpoints, outbox

_WEBHOOK_PATH = "/settings/webhooks/<int(max=2147483647):webhook_id>"
_PAGE_SIZE = 25


@console.get("/settings/webhooks")
@require_access(Permission.MANAGE)
def list_webhooks() -> ResponseReturnValue:
    """Render all webhooks and the creation form."""
    return _render_list_page()


@console.post("/settings/webhooks")
@require_access(Permission.MANAGE)
def create_webhook() -> ResponseReturnValue:
    """Create a webhook and display its signing secret once."""
    try:
        with get_control_plane().database.begin_write() as session:
            webhook = endpoints.create_webhook(
                session, get_actor().name, url=request.form["url"], **_parse_webhook_form()
            )
    except FORM_ERRORS as error:
        return _render_list_page(error)
    return _render_webhook_page(webhook.id, secret=webhook.secret)


@console.get(_WEBHOOK_PATH)
@require_access(Permission.MANAGE)
def show_webhook(webhook_id: int) -> ResponseReturnValue:
    """Render a webhook's settings and one page of its deliveries."""
    return _render_webhook_page(webhook_id)


@console.post(_WEBHOOK_PATH)
@require_access(Permission.MANAGE)
def change_webhook(webhook_id: int) -> ResponseReturnValue:
    """Update a webhook. An empty `url` field leaves its URL unchanged."""
    try:
        with get_control_plane().database.begin_write() as session:
            webhook = endpoints.get_webhook(session, webhook_id)
            endpoints.require_revision(webhook, forms.parse_int(request.form, "revision"))
            endpoints.update_webhook(
                session, webhook, get_actor().name, url=request.form["url"] or None, **_parse_webhook_form()
            )
    except FORM_ERRORS as error:
        return _render_webhook_page(webhook_id, error)
    flash(gettext("The webhook is saved."), "success")
    return _redirect_to_webhook(webhook_id)


@console.post(f"{_WEBHOOK_PATH}/pause")
@require_access(Permission.MANAGE)
def pause_webhook(webhook_id: int) -> ResponseReturnValue:
    """Pause or resume a webhook."""
    paused = request.form["state"] == "paused"
    with get_control_plane().database.begin_write() as session:
        endpoints.update_webhook(
            session, endpoints.get_webhook(session, webhook_id), get_actor().name, paused=paused
        )
    return _redirect_to_webhook(webhook_id)


@console.post(f"{_WEBHOOK_PATH}/secret")
@require_access(Permission.MANAGE)
def replace_webhook_secret(webhook_id: int) -> ResponseReturnValue:
    """Rotate a webhook's signing secret and display the new one once."""
    with get_control_plane().database.begin_write() as session:
        endpoints.replace_secret(
            session, webhook := endpoints.get_webhook(session, webhook_id), get_actor().name
        )
    return _render_webhook_page(webhook_id, secret=webhook.secret)


@console.post(f"{_WEBHOOK_PATH}/test")
@require_access(Permission.MANAGE)
def send_webhook_test(webhook_id: int) -> ResponseReturnValue:
    """Enqueue a test event for a webhook."""
    with flash_client_errors(), get_control_plane().database.begin_write() as session:
        webhook = endpoints.get_webhook(session, webhook_id)
        outbox.enqueue_test_event(
            session, webhook, get_actor().name, get_control_plane().webhooks.console_url
        )
    get_control_plane().webhooks.loop.wake()
    return _redirect_to_webhook(webhook_id)


@console.post(f"{_WEBHOOK_PATH}/deliveries/<int(max=2147483647):delivery_id>")
@require_access(Permission.MANAGE)
def retry_delivery(webhook_id: int, delivery_id: int) -> ResponseReturnValue:
    """Schedule a delivery for an immediate retry."""
    with flash_client_errors(), get_control_plane().database.begin_write() as session:
        endpoints.retry_delivery(session, endpoints.get_webhook(session, webhook_id), delivery_id)
    get_control_plane().webhooks.loop.wake()
    return _redirect_to_webhook(webhook_id)


@console.post(f"{_WEBHOOK_PATH}/delete")
@require_access(Permission.MANAGE)
def delete_webhook(webhook_id: int) -> ResponseReturnValue:
    """Delete a webhook and its deliveries."""
    with get_control_plane().database.begin_write() as session:
        endpoints.delete_webhook(session, endpoints.get_webhook(session, webhook_id), get_actor().name)
    flash(gettext("The webhook is deleted."), "success")
    return redirect(url_for("console.list_webhooks"))


def _parse_webhook_form() -> dict[str, Any]:
    form = request.form
    return {"name": form["name"], "topics": form.getlist("topics"), "namespace": form["scope"]}


def _redirect_to_webhook(webhook_id: int) -> ResponseReturnValue:
    return redirect(url_for("console.show_webhook", webhook_id=webhook_id))


def _render_list_page(error: DomainError | None = None) -> ResponseReturnValue:
    with get_control_plane().database.begin_read() as session:
        webhooks = endpoints.list_webhooks(session)
    scopes = [ALL_NAMESPACES, *list_all_namespaces()]
    return render_settings_page("settings_webhooks.html", error, webhooks=webhooks, scopes=scopes)


def _render_webhook_page(
    webhook_id: int, error: DomainError | None = None, secret: str | None = None
) -> ResponseReturnValue:
    before = forms.parse_optional_int(request.args, "before")
    with get_control_plane().database.begin_read() as session:
        webhook = endpoints.get_webhook(session, webhook_id)
        webhook_view, revision = endpoints.build_view(session, webhook), webhook.revision
        deliveries = endpoints.list_deliveries(session, webhook, before, _PAGE_SIZE + 1)
    return render_settings_page(
        "settings_webhook.html",
        error,
        webhook=webhook_view,
        revision=revision,
        is_stale=error is not None and error.code == "stale_revision",
        secret=secret,
        deliveries=deliveries[:_PAGE_SIZE],
        before=before,
        has_more=len(deliveries) > _PAGE_SIZE,
        scopes=[ALL_NAMESPACES, *list_all_namespaces()],
    )
