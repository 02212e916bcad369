"""Views that invite users, assign their roles, and enable or disable them."""

from typing import Any

from flask import flash, redirect, request, url_for
from flask.typing import ResponseReturnValue

from control_plane.access import accounts, tickets, tokens, users
from control_plane.access.permissions import ALL_NAMESPACES, Permission
from control_plane.common.errors import DomainError
from control_plane.console.blueprint import console
from control_plane.console.errors import flash_client_errors
from control_plane.console.localization import gettext
from control_plane.console.settings import FORM_ERRORS, list_all_namespaces, parse_role, render_settings_page
from control_plane.request_context import get_actor, get_control_plane, require_access


@console.get("/settings/users")
@require_access(Permission.MANAGE)
def list_users() -> ResponseReturnValue:
    """Render all users and the invitation form."""
    return _render_list_page()


@console.post("/settings/users")
@require_access(Permission.MANAGE)
def invite_user() -> ResponseReturnValue:
    """Create a user and display their invitation link once."""
    form = request.form
    try:
        role = parse_role(form["role"])
        with get_control_plane().database.begin_write() as session:
            user, secret = users.invite_user(
                session, form["name"], {form["scope"]: role} if role else {}, get_actor()
            )
    except FORM_ERRORS as error:
        return _render_list_page(error)
    return _render_list_page(link=_build_password_link(user.name, secret))


@console.get("/settings/users/<name>")
@require_access(Permission.MANAGE)
def show_user(name: str) -> ResponseReturnValue:
    """Render a user's roles, active tokens and account actions."""
    return _render_user_page(name)


@console.post("/settings/users/<name>")
@require_access(Permission.MANAGE)
def create_password_link(name: str) -> ResponseReturnValue:
    """Create a one-time password link for a user and display it once."""
    with get_control_plane().database.begin_write() as session:
        secret = users.issue_password_link(session, user := users.get_user(session, name), get_actor())
    return _render_user_page(name, link=_build_password_link(user.name, secret))


@console.post("/settings/users/<name>/roles")
@require_access(Permission.MANAGE)
def set_roles(name: str) -> ResponseReturnValue:
    """Save only the edited roles, so that a stale form cannot revert another admin's change."""
    form = request.form
    with flash_client_errors():
        with get_control_plane().database.begin_write() as session:
            user = users.get_user(session, name)
            for scope, original_role, selected_role in zip(
                *map(form.getlist, ("scope", "shown", "role")), strict=False
            ):
                if selected_role != original_role:
                    users.set_role(session, user, scope, parse_role(selected_role), get_actor())
        flash(gettext("The roles of %(name)s are saved.", name=user.name), "success")
        if user.name == get_actor().name and not accounts.build_actor(user).can(Permission.MANAGE):
            return redirect(url_for("console.show_account"))
    return redirect(url_for("console.show_user", name=name))


@console.post("/settings/users/<name>/access")
@require_access(Permission.MANAGE)
def set_access(name: str) -> ResponseReturnValue:
    """Enable or disable a user."""
    disabled = request.form["access"] == "disable"
    with flash_client_errors():
        with get_control_plane().database.begin_write() as session:
            users.set_disabled(session, user := users.get_user(session, name), disabled, get_actor())
        if disabled:
            flash(
                gettext("%(name)s is signed out, and their tokens have stopped.", name=user.name), "success"
            )
        else:
            flash(gettext("%(name)s can sign in again.", name=user.name), "success")
    return redirect(url_for("console.show_user", name=name))


def _build_password_link(name: str, secret: str) -> dict[str, Any]:
    url = url_for("console.choose_password", secret=secret, _external=True)
    return {"name": name, "url": url, "days": tickets.LIFETIMES[tickets.TicketPurpose.PASSWORD].days}


def _render_list_page(error: DomainError | None = None, **context: Any) -> ResponseReturnValue:
    with get_control_plane().database.begin_read() as session:
        all_users = users.list_users(session)
    scopes = [*list_all_namespaces(), ALL_NAMESPACES]
    return render_settings_page("settings_users.html", error, users=all_users, scopes=scopes, **context)


def _render_user_page(name: str, **context: Any) -> ResponseReturnValue:
    with get_control_plane().database.begin_read() as session:
        user = users.build_view(users.get_user(session, name))
        user_tokens = [
            token for token in tokens.list_tokens(session, get_actor()) if token.person == user.name
        ]
    return render_settings_page(
        "settings_user.html",
        user=user,
        tokens=[token for token in user_tokens if not token.has_ended],
        scopes=[ALL_NAMESPACES, *list_all_namespaces()],
        **context,
    )
