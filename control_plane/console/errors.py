"""Renders errors as console pages and flash messages."""

from collections.abc import Iterator
from contextlib import contextmanager

from flask import flash, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue
from flask_wtf.csrf import CSRFError

from control_plane.common.errors import ConflictError, DomainError, InvalidInputError
from control_plane.console import unsent_forms
from control_plane.console.localization import gettext, translate
from control_plane.db.engine import DatabaseUnavailableError


def render_error_page(error: Exception) -> ResponseReturnValue:
    """Render `error` as HTML, or redirect an unauthenticated page request to the sign-in page."""
    status = error.status if isinstance(error, DomainError) else getattr(error, "code", 422)
    if status == 401 and unsent_forms.is_form_submission():
        return unsent_forms.render_unsent_form("sign_in.html", status)
    if isinstance(error, CSRFError) and unsent_forms.is_form_submission():
        return unsent_forms.render_unsent_form("stale_form.html", status)
    # An htmx poll gets the 401 and marks its page as stale. A redirect would swap in the sign-in page.
    if status == 401 and "HX-Request" not in request.headers:
        next_path = request.full_path.rstrip("?") if request.method == "GET" else None
        return redirect(url_for("console.sign_in", next=next_path))
    if isinstance(error, DatabaseUnavailableError):
        return render_template("outage.html", is_disk_full=error.is_disk_full), status
    titles = {403: gettext("Not allowed"), 404: gettext("Not found"), 413: gettext("Too large")}
    title = titles.get(status, gettext("That did not work"))
    awaiting_role = isinstance(error, DomainError) and error.code == "no_role"
    return render_template(
        "error.html", title=title, message=_get_error_message(error, status), awaiting_role=awaiting_role
    ), status


@contextmanager
def flash_client_errors(ignored_code: str | None = None) -> Iterator[None]:
    """Suppress ConflictError and InvalidInputError. Flash the message, unless its code is `ignored_code`."""
    try:
        yield
    except (ConflictError, InvalidInputError) as error:
        if error.code != ignored_code:
            flash(translate(error.message)[:500], "error")


def _get_error_message(error: Exception, status: int) -> str:
    if isinstance(error, DomainError):
        return translate(error.message)
    if isinstance(error, CSRFError) and request.origin not in (None, request.host_url.rstrip("/")):
        return str(
            gettext("This form came from another address. The console is at %(url)s", url=request.host_url)
        )
    if isinstance(error, CSRFError):
        return str(
            gettext(
                "This form is from an earlier sign-in. Go back, copy what you typed, and reload the page."
            )
        )
    messages_by_status = {
        404: gettext("There is no page at this address."),
        413: gettext("What you sent is over the size limit."),
        500: gettext("The server failed. Its log has the details."),
    }
    return str(messages_by_status.get(status) or getattr(error, "description", None) or error)
