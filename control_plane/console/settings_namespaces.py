"""Views that create namespaces and manage their members."""

from flask import flash, redirect, request, url_for
from flask.typing import ResponseReturnValue

from control_plane import namespaces
from control_plane.access import accounts, users
from control_plane.access.permissions import OpenAccess, Permission
from control_plane.common.errors import DomainError
from control_plane.console.blueprint import console, list_visible_namespaces
from control_plane.console.localization import gettext
from control_plane.console.settings import FORM_ERRORS, parse_role, render_settings_page
from control_plane.releases import release_log
from control_plane.request_context import get_actor, get_control_plane, require_access


@console.get("/settings/namespaces")
@require_access(OpenAccess.AUTHENTICATED)
def list_namespaces() -> ResponseReturnValue:
    """Render the visible namespaces, each with its latest release."""
    return _render_list_page()


@console.post("/settings/namespaces")
@require_access(Permission.MANAGE)
def create_namespace() -> ResponseReturnValue:
    """Create a namespace and redirect to its overview."""
    name = request.form["name"].strip()
    try:
        with get_control_plane().database.begin_write() as session:
            namespaces.create_namespace(session, name, get_actor().name)
    except FORM_ERRORS as error:
        return _render_list_page(error)
    flash(gettext("The namespace %(name)s is ready for its first config.", name=name), "success")
    return redirect(url_for("console.show_overview", namespace=name))


@console.get("/settings/namespaces/<namespace>")
@require_access(Permission.MANAGE)
def list_members(namespace: str) -> ResponseReturnValue:
    """Render the users who have a role in `namespace`."""
    return _render_members_page(namespace)


@console.post("/settings/namespaces/<namespace>")
@require_access(Permission.MANAGE)
def set_member(namespace: str) -> ResponseReturnValue:
    """Add a member to `namespace`, or set or remove a member's role."""
    save_role = users.add_member if "add" in request.form else users.set_role
    try:
        with get_control_plane().database.begin_write() as session:
            user = users.get_user(session, request.form["name"])
            save_role(session, user, namespace, parse_role(request.form["role"]), get_actor())
    except FORM_ERRORS as error:
        return _render_members_page(namespace, error)
    flash(gettext("The role of %(name)s is saved.", name=user.name), "success")
    if user.name == get_actor().name and not accounts.build_actor(user).can(Permission.MANAGE, namespace):
        return redirect(url_for("console.list_namespaces"))
    return redirect(url_for("console.list_members", namespace=namespace))


def _render_list_page(error: DomainError | None = None) -> ResponseReturnValue:
    names = list_visible_namespaces()
    with get_control_plane().database.begin_read() as session:
        releases = {
            name: next(iter(release_log.list_releases(session, name, limit=1)), None) for name in names
        }
    return render_settings_page("settings_namespaces.html", error, releases=releases)


def _render_members_page(namespace: str, error: DomainError | None = None) -> ResponseReturnValue:
    with get_control_plane().database.begin_read() as session:
        members = users.list_members(session, namespace)
        # Only installation admins may list all users.
        all_users = users.list_users(session) if get_actor().can(Permission.MANAGE) else []
    suggestions = [user.name for user in all_users if namespace not in user.roles and not user.disabled]
    return render_settings_page("settings_members.html", error, members=members, suggestions=suggestions)
