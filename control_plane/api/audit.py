"""The audit log."""

from datetime import UTC, datetime
from typing import Annotated

from pydantic import AwareDatetime, Field
from sqlalchemy.orm import Session

from control_plane import audit, namespaces
from control_plane.access.audit_actors import resolve_actor_filter
from control_plane.access.permissions import Permission
from control_plane.api.blueprint import PageQuery, api
from control_plane.audit import AuditView
from control_plane.common.views import View
from control_plane.request_context import get_control_plane, require_access

# The bounds prevent an overflow in the conversion to UTC.
_Timestamp = Annotated[
    AwareDatetime, Field(ge=datetime(1970, 1, 1, tzinfo=UTC), le=datetime(9999, 1, 1, tzinfo=UTC))
]


class AuditQuery(PageQuery):
    """Filters and pagination for the audit log."""

    actor: Annotated[str, Field(max_length=200)] | None = None
    """The full name of a user or a token selects exactly that actor. Other text is a substring of a name."""
    action: Annotated[str, Field(max_length=200)] | None = None
    """An action such as `release.rollback`, or a prefix such as `release`."""
    since: _Timestamp | None = None
    until: _Timestamp | None = None


class AuditList(View):
    """A page of audit events."""

    events: list[AuditView]


@api.get("/namespaces/<namespace>/audit")
@require_access(Permission.VIEW)
@api.input(AuditQuery, location="query", arg_name="page")
@api.output(AuditList)
def list_namespace_events(namespace: str, page: AuditQuery) -> AuditList:
    """List a namespace's audit events, newest first"""
    with get_control_plane().database.begin_read() as session:
        namespaces.get_namespace(session, namespace)
        return _query_events(session, page, [namespace])


@api.get("/audit")
@require_access(Permission.MANAGE)
@api.input(AuditQuery, location="query", arg_name="page")
@api.output(AuditList)
def list_events(page: AuditQuery) -> AuditList:
    """List all audit events, newest first"""
    with get_control_plane().database.begin_read() as session:
        return _query_events(session, page, None)


def _query_events(session: Session, page: AuditQuery, namespace_names: list[str] | None) -> AuditList:
    event_filter = resolve_actor_filter(
        session, audit.AuditFilter(namespace_names, page.actor, page.action, page.since, page.until)
    )
    return AuditList(events=audit.list_events(session, event_filter, page.before, page.limit))
