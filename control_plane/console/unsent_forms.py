"""Pages for a form that was refused because its session had ended. Nothing is stored or submitted again."""

import re
from contextlib import suppress
from urllib.parse import urlsplit

from flask import current_app, render_template, request
from flask.typing import ResponseReturnValue
from werkzeug.exceptions import HTTPException

_UNSENT_PREFIX = "unsent:"  # as in unsent_form.html
# Tells forms.js to restore the entries, even if the user leaves the refusal's page before it has loaded.
_RESTORE_PARAMETER = "unsent=1"
# Credentials, and the hidden preconditions that a fresh page supplies again.
_OMITTED_FIELD_PATTERN = re.compile(
    r"password|secret|^(current|new|csrf_token)$"
    r"|^(base|canary|confirmed|expect|hash|needs_approval|reviewed_.*|seen)$"
)


def is_form_submission() -> bool:
    """Return whether the request is a browser's submission of one of the console's own forms."""
    return (
        request.method == "POST"
        and "text/html" in request.accept_mimetypes.values()
        and "HX-Request" not in request.headers
        and request.origin == request.host_url.rstrip("/")
        and request.endpoint != "console.sign_out"
    )


def render_unsent_form(template: str, status: int) -> ResponseReturnValue:
    """Render `template` with the posted fields, and the path of the page that they came from."""
    fields = [
        (name.removeprefix(_UNSENT_PREFIX), value)
        for name, value in request.form.items(multi=True)
        if value and not _OMITTED_FIELD_PATTERN.search(name)
    ]
    return render_template(template, unsent_fields=fields, next_path=_find_referrer_path()), status


def list_carried_fields() -> list[tuple[str, str]]:
    """Return the unsent fields that the sign-in form posted back, so that a wrong password keeps them."""
    return [
        (name.removeprefix(_UNSENT_PREFIX), value)
        for name, value in request.form.items(multi=True)
        if name.startswith(_UNSENT_PREFIX)
    ]


def _find_referrer_path() -> str | None:
    """Return the referrer's local path with `_RESTORE_PARAMETER`, or None if no view answers a GET of it."""
    with suppress(HTTPException, ValueError):
        url = urlsplit(request.referrer or "")
        if url.netloc == request.host and not url.path.startswith("//"):
            current_app.url_map.bind(request.host).match(url.path.removeprefix(request.script_root), "GET")
            parameters = dict.fromkeys([*filter(None, url.query.split("&")), _RESTORE_PARAMETER])
            return f"{url.path}?{'&'.join(parameters)}"
    return None
