"""Listing and creating namespaces."""

from control_plane import namespaces
from control_plane.access.permissions import OpenAccess, Permission
from control_plane.api.blueprint import RequestBody, api
from control_plane.common.views import View
from control_plane.releases.status import NamespaceStatus
from control_plane.request_context import get_actor, get_control_plane, require_access


class NamespaceBody(RequestBody):
    """A request to create a namespace."""

    name: str


class NamespaceList(View):
    """A list of namespace names."""

    namespaces: list[str]


@api.get("/namespaces")
@require_access(OpenAccess.AUTHENTICATED)
@api.output(NamespaceList)
def list_namespaces() -> NamespaceList:
    """List the namespaces that you may view"""
    with get_control_plane().database.begin_read() as session:
        names = namespaces.list_names(session)
    return NamespaceList(namespaces=[name for name in names if get_actor().can(Permission.VIEW, name)])


@api.post("/namespaces")
@require_access(Permission.MANAGE)
@api.input(NamespaceBody, arg_name="body")
@api.output(NamespaceStatus, status_code=201)
def create_namespace(body: NamespaceBody) -> NamespaceStatus:
    """Create a namespace"""
    with get_control_plane().database.begin_write() as session:
        namespaces.create_namespace(session, body.name, get_actor().name)
    return get_control_plane().get_status(body.name)
