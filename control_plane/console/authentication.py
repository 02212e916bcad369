"""Password sign-in, sign-out, and the one-time links that set a password."""

import re

from flask import redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue

from control_plane.access import accounts, passwords, tickets
from control_plane.access.permissions import OpenAccess
from control_plane.access.tickets import TicketPurpose
from control_plane.common.errors import (
    ConflictError,
    InvalidInputError,
    TooManyRequestsError,
    UnauthenticatedError,
)
from control_plane.console import sessions, unsent_forms
from control_plane.console.blueprint import console
from control_plane.request_context import get_control_plane, require_access

_LOCAL_PATH_PATTERN = re.compile(r"/(?!/)[\w\-./%?=&+:@]*", re.ASCII)

console.add_app_template_global(unsent_forms.list_carried_fields)


@console.route("/sign-in", methods=["GET", "POST"])
@require_access(OpenAccess.ANONYMOUS)
def sign_in() -> ResponseReturnValue:
    """Render the sign-in form, or verify the posted credentials and start a session."""
    if request.method != "POST":
        return render_template("sign_in.html")
    name, password = request.form["name"], request.form["password"]
    try:
        ticket = passwords.sign_in(
            get_control_plane().database, name, password, sessions.identify_client(name)
        )
    except UnauthenticatedError as error:
        return render_template("sign_in.html", error=error.message), 422
    except TooManyRequestsError as error:
        headers = {"Retry-After": str(error.details["retry_after"])}
        return render_template("sign_in.html", error=error.message), 429, headers
    return complete_sign_in(ticket, request.args.get("next"))


@console.get("/demo/<secret>")
@require_access(OpenAccess.ANONYMOUS)
def sign_in_to_demo(secret: str) -> ResponseReturnValue:
    """Start a session with the secret of a demo link."""
    return complete_sign_in(
        accounts.sign_in_to_demo(get_control_plane().database, secret), request.args.get("next")
    )


@console.route("/setup/<secret>", methods=["GET", "POST"])
@require_access(OpenAccess.ANONYMOUS)
def create_first_account(secret: str) -> ResponseReturnValue:
    """Render the setup form, or create the first admin account and sign in."""
    with get_control_plane().database.begin_read() as session:
        tickets.require_ticket(session, TicketPurpose.FIRST_ACCOUNT, secret)
    context = {"min_password_length": passwords.MIN_LENGTH}
    if request.method != "POST":
        return render_template("first_account.html", **context)
    name, password = request.form["name"], request.form["password"]
    try:
        return complete_sign_in(
            passwords.create_first_account(get_control_plane().database, secret, name, password)
        )
    except (InvalidInputError, ConflictError) as error:
        return render_template("first_account.html", error=error.message, **context), 422


@console.route("/password/<secret>", methods=["GET", "POST"])
@require_access(OpenAccess.ANONYMOUS)
def choose_password(secret: str) -> ResponseReturnValue:
    """Render the password form of a one-time link, or set the password and sign in.

    A GET does not consume the link, because chat and mail clients fetch links to preview them.
    """
    with get_control_plane().database.begin_read() as session:
        user = tickets.require_ticket(session, TicketPurpose.PASSWORD, secret).user
        assert user is not None
        context = {
            "name": user.name,
            "is_new": user.last_sign_in_at is None,
            "min_password_length": passwords.MIN_LENGTH,
        }
    if request.method != "POST":
        return render_template("choose_password.html", **context)
    try:
        return complete_sign_in(
            passwords.set_password(get_control_plane().database, secret, request.form["password"])
        )
    except InvalidInputError as error:
        return render_template("choose_password.html", error=error.message, **context), 422


@console.post("/sign-out")
@require_access(OpenAccess.AUTHENTICATED)
def sign_out() -> ResponseReturnValue:
    """End the session and redirect to the sign-in page."""
    sessions.end_session()
    return redirect(url_for("console.sign_in"))


def complete_sign_in(ticket: str, next_path: str | None = None) -> ResponseReturnValue:
    """Start the session, and redirect to `next_path` if it is a local path, otherwise to the home page."""
    sessions.start_session(ticket)
    response = redirect(
        next_path
        if next_path and _LOCAL_PATH_PATTERN.fullmatch(next_path)
        else url_for("console.redirect_to_overview")
    )
    with get_control_plane().database.begin_read() as session:
        if session_actor := accounts.find_session_actor(session, ticket):
            sessions.set_device_cookie(response, session_actor.name)
    return response
