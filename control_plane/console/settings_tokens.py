"""API token views. Users manage their own tokens, and admins also those of their namespaces."""

from flask import flash, redirect, request, url_for
from flask.typing import ResponseReturnValue

from control_plane.access import tokens
from control_plane.access.permissions import ALL_NAMESPACES, OpenAccess, Role
from control_plane.access.tokens import NewToken
from control_plane.common.errors import DomainError
from control_plane.console import forms
from control_plane.console.blueprint import console, list_visible_namespaces
from control_plane.console.localization import gettext
from control_plane.console.settings import FORM_ERRORS, parse_role, render_settings_page
from control_plane.request_context import get_actor, get_control_plane, require_access


@console.get("/settings/tokens")
@require_access(OpenAccess.AUTHENTICATED)
def list_tokens() -> ResponseReturnValue:
    """Render the tokens that the current actor may manage."""
    return _render_page()


@console.post("/settings/tokens")
@require_access(OpenAccess.AUTHENTICATED)
def create_token() -> ResponseReturnValue:
    """Create a token and display its secret once."""
    form = request.form
    try:
        role = parse_role(form["role"]) or Role.VIEWER
        days = None if form["days"] == "never" else forms.parse_int(form, "days")
        with get_control_plane().database.begin_write() as session:
            new_token = tokens.create_token(session, form["name"], role, form["scope"], days, get_actor())
    except FORM_ERRORS as error:
        return _render_page(error)
    return _render_page(new_token=new_token)


@console.post("/settings/tokens/<int(max=2147483647):token_id>/revoke")
@require_access(OpenAccess.AUTHENTICATED)
def revoke_token(token_id: int) -> ResponseReturnValue:
    """Revoke a token and redirect to the token list."""
    with get_control_plane().database.begin_write() as session:
        token = tokens.revoke_token(session, token_id, get_actor())
    flash(gettext("The token %(name)s no longer works.", name=token.name), "success")
    return redirect(url_for("console.list_tokens"))


def _render_page(error: DomainError | None = None, new_token: NewToken | None = None) -> ResponseReturnValue:
    with get_control_plane().database.begin_read() as session:
        visible_tokens = tokens.list_tokens(session, get_actor())[::-1]
    scopes = list_visible_namespaces() + ([ALL_NAMESPACES] if ALL_NAMESPACES in get_actor().roles else [])
    return render_settings_page(
        "settings_tokens.html",
        error,
        new_token=new_token,
        active_tokens=[token for token in visible_tokens if not token.has_ended],
        inactive_tokens=[token for token in visible_tokens if token.has_ended],
        scopes=scopes,
        roles=[role for role in Role if any(get_actor().has_role(role, scope) for scope in scopes)],
    )
