"""The Flask application: the API, the console and the health checks."""

from pathlib import Path
from typing import Any, override

import sqlalchemy as sa
from apiflask import APIFlask
from flask import Response, g, jsonify, request
from flask.typing import ResponseReturnValue
from werkzeug.exceptions import HTTPException

from control_plane import api, console
from control_plane.access.single_sign_on import OidcProvider
from control_plane.api.errors import build_error_response
from control_plane.common.errors import DomainError
from control_plane.console import single_sign_on
from control_plane.db.engine import DatabaseUnavailableError
from control_plane.drafts import review_forms as _review_forms  # noqa: F401  registers its table
from control_plane.drafts import store as _drafts  # noqa: F401  registers its table for migrations
from control_plane.server import logs
from control_plane.services import ControlPlane
from runtime_agent.errors import ConfigError
from runtime_agent.rules.document import MAX_TEXT_BYTES

# Form encoding can expand each byte of the largest config to three.
MAX_REQUEST_BYTES = 4 * MAX_TEXT_BYTES

_SECURITY_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class _GearplaneApp(APIFlask):
    @override
    def log_exception(self, exc_info: Any) -> None:
        # Flask's implementation logs the request path, which may contain the secret of a one-time link.
        logs.log_request_failure(exc_info)


def create_app(plane: ControlPlane, sign_on: OidcProvider | None = None) -> APIFlask:
    """Create the application. `sign_on` enables single sign-on with that provider."""
    app = _GearplaneApp(
        __name__,
        title="Gearplane",
        version="1",
        spec_path=None,
        docs_path=None,
        static_folder=None,  # type: ignore[arg-type]
        json_errors=False,
    )
    app.extensions["gearplane"] = plane
    app.config.update(MAX_CONTENT_LENGTH=MAX_REQUEST_BYTES, MAX_FORM_MEMORY_SIZE=MAX_REQUEST_BYTES)
    app.config["AGENT_ENV_PATH"] = Path("agent.env")
    api.register_api(app)
    console.register_console(app, plane)
    single_sign_on.register_single_sign_on(app, sign_on)
    app.error_processor(_handle_error)  # type: ignore[arg-type]
    for error_type in (DomainError, ConfigError, HTTPException):
        app.register_error_handler(error_type, _handle_error)
    app.register_error_handler(DatabaseUnavailableError, _handle_database_outage)
    app.after_request(_add_security_headers)
    logs.log_requests(app)

    @app.get("/healthz")
    @app.doc(hide=True)
    def check_liveness() -> ResponseReturnValue:
        return jsonify(status="ok")

    @app.get("/readyz")
    @app.doc(hide=True)
    def check_readiness() -> ResponseReturnValue:
        # etcd is not checked: without it, changes are still saved and reports are still accepted.
        try:
            with plane.database.begin_read() as session:
                session.execute(sa.select(1))
        except DatabaseUnavailableError:
            return jsonify(status="the database is not answering"), 503
        return jsonify(status="ok")

    return app


def _handle_error(error: Exception) -> ResponseReturnValue:
    try:
        return (
            build_error_response(error)
            if request.path.startswith("/api/")
            else console.render_error_page(error)
        )
    except DatabaseUnavailableError as outage:
        return _handle_database_outage(outage)


def _handle_database_outage(outage: DatabaseUnavailableError) -> ResponseReturnValue:
    g.pop("actor", None)  # rendering an authenticated user's navigation queries the database
    return _handle_error(outage)


def _add_security_headers(response: Response) -> Response:
    for name, value in _SECURITY_HEADERS.items():
        response.headers.setdefault(name, value)
    if request.is_secure:
        response.headers.setdefault("Strict-Transport-Security", "max-age=31536000")
    if response.status_code == 503:
        response.headers.setdefault("Retry-After", "2")
    response.headers.setdefault("Cache-Control", "no-store")
    return response
