"""The audit log page. Installation admins see every event; other users see their visible namespaces."""

from datetime import UTC, date, datetime, time, timedelta

from flask import request
from flask.typing import ResponseReturnValue

from control_plane import audit
from control_plane.access import tokens
from control_plane.access.audit_actors import resolve_actor_filter
from control_plane.access.permissions import OpenAccess, Permission
from control_plane.common.errors import InvalidInputError, Message
from control_plane.console import forms
from control_plane.console.blueprint import console, list_visible_namespaces
from control_plane.console.settings import render_settings_page
from control_plane.releases.audit_messages import describe_event
from control_plane.request_context import get_actor, get_control_plane, require_access

_PAGE_SIZE = 50
_FILTERS = ("in", "actor", "action", "from", "to")


@console.get("/settings/audit")
@require_access(OpenAccess.AUTHENTICATED)
def show_audit_log() -> ResponseReturnValue:
    """Render one page of audit events, filtered by the query parameters."""
    filters = {name: value for name in _FILTERS if (value := request.args.get(name, "").strip()[:200])}
    visible = list_visible_namespaces()
    context = {"filters": filters, "namespaces": visible, "describe_event": describe_event}
    try:
        event_filter = audit.AuditFilter(
            _resolve_namespace_filter(visible, filters.get("in")),
            filters.get("actor"),
            filters.get("action"),
            _parse_day_start(filters.get("from")),
            _parse_day_start(filters.get("to"), offset_days=1),
        )
    except InvalidInputError as error:
        return render_settings_page("settings_audit.html", error, events=[], **context)
    before = forms.parse_optional_int(request.args, "before")
    with get_control_plane().database.begin_read() as session:
        token_owners = tokens.get_owners_by_actor(session)
        event_filter = resolve_actor_filter(session, event_filter, include_owned_tokens=True)
        events = audit.list_events(session, event_filter, before, _PAGE_SIZE + 1)
    return render_settings_page(
        "settings_audit.html",
        None,
        events=events[:_PAGE_SIZE],
        has_more=len(events) > _PAGE_SIZE,
        token_owners=token_owners,
        **context,
    )


def _resolve_namespace_filter(visible: list[str], selected: str | None) -> list[str] | None:
    if selected:
        return [name for name in visible if name == selected]
    return None if get_actor().can(Permission.MANAGE) else visible


def _parse_day_start(day: str | None, offset_days: int = 0) -> datetime | None:
    if not day:
        return None
    try:
        return datetime.combine(date.fromisoformat(day) + timedelta(offset_days), time(), UTC)
    except ValueError, OverflowError:
        raise InvalidInputError(
            "invalid_date",
            Message(
                "A date must be year-month-day, such as 2027-01-31, got %(value)s.",
                value=forms.quote_input(day),
            ),
        ) from None
