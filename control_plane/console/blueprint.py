"""The console's blueprint, its access check, its navigation and its shared template globals."""

from typing import Any, NamedTuple

from apiflask import APIBlueprint
from flask import g, request

from control_plane import namespaces
from control_plane.access.permissions import Permission
from control_plane.common.errors import Message
from control_plane.console import sessions
from control_plane.request_context import enforce_access, get_actor, get_control_plane

console = APIBlueprint(
    "console", __name__, enable_openapi=False, static_folder="static", template_folder="templates"
)


class NavigationTab(NamedTuple):
    """An item in a namespace's navigation bar. Tabs are sorted by `position`."""

    position: int
    label: Message
    endpoint: str
    permission: Permission = Permission.VIEW


NAVIGATION_TABS: list[NavigationTab] = []


def list_visible_namespaces() -> list[str]:
    """Return the names of the namespaces that the current actor may view."""
    with get_control_plane().database.begin_read() as session:
        return [name for name in namespaces.list_names(session) if get_actor().can(Permission.VIEW, name)]


@console.before_request
def _check_access() -> None:
    if request.endpoint == "console.static":
        return
    enforce_access(sessions.require_session_actor)
    sessions.csrf.protect()
    if name := (request.view_args or {}).get("namespace"):
        with get_control_plane().database.begin_read() as session:
            g.namespace = namespaces.get_namespace(session, name).name


@console.app_template_global()
def has_permission(permission: str) -> bool:
    """Return whether the current actor has `permission` in the page's namespace."""
    return get_actor().can(Permission(permission), g.get("namespace"))


@console.app_template_global()
def build_navigation() -> dict[str, Any]:
    """Return the visible namespaces, the current namespace and its permitted tabs."""
    names = list_visible_namespaces()
    current = g.get("namespace") or sessions.select_default_namespace(names)
    tabs = [tab for tab in sorted(NAVIGATION_TABS) if current and get_actor().can(tab.permission, current)]
    return {"namespaces": names, "namespace": current, "tabs": tabs}
