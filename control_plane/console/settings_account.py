"""The current user's account page: roles and password."""

from flask import flash, redirect, request, url_for
from flask.typing import ResponseReturnValue

from control_plane.access import passwords, users
from control_plane.access.permissions import OpenAccess
from control_plane.common.errors import DomainError
from control_plane.console import sessions
from control_plane.console.blueprint import console
from control_plane.console.localization import gettext
from control_plane.console.settings import FORM_ERRORS, render_settings_page
from control_plane.request_context import get_actor, get_control_plane, require_access


@console.get("/settings")
@require_access(OpenAccess.AUTHENTICATED)
def show_account() -> ResponseReturnValue:
    """Render the current user's roles and the password form."""
    return _render_account_page()


@console.post("/settings")
@require_access(OpenAccess.AUTHENTICATED)
def change_password() -> ResponseReturnValue:
    """Change the current user's password, which ends their other sessions."""
    name, form = get_actor().name, request.form
    try:
        ticket = passwords.change_password(
            get_control_plane().database, name, form["current"], form["new"], sessions.identify_client(name)
        )
    except FORM_ERRORS as error:
        return _render_account_page(error)
    sessions.start_session(ticket)
    flash(gettext("Your password is changed, and your other browsers are signed out."), "success")
    return redirect(url_for("console.show_account"))


def _render_account_page(error: DomainError | None = None) -> ResponseReturnValue:
    with get_control_plane().database.begin_read() as session:
        user = users.build_view(users.get_user(session, get_actor().name))
    return render_settings_page(
        "settings_account.html", error, user=user, min_password_length=passwords.MIN_LENGTH
    )
